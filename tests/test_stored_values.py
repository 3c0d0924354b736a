"""Properties over generated catalogs, surveys and reader options: what was accepted is never lost or altered."""

import copy
import datetime as dt
import io
import pickle
import tempfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emocell as ec
from tests.fixtures import assert_bases_equal, assert_stored_values_equal, decode_cases, decode_ratings

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
QUERY = {"shape": "round"}


@dataclass
class Study:
    """Tables of unparsed cells, the options that read them, and the values that they denote."""

    catalog: pl.DataFrame
    survey: pl.DataFrame
    catalog_options: dict
    survey_options: dict
    kinds: dict
    expected_cases: dict
    expected_ratings: dict

    def build_base(self, catalog, survey):
        return ec.CaseBase(
            catalog, survey, kinds=self.kinds, catalog_options=self.catalog_options, survey_options=self.survey_options
        )


def draw_column(draw, values_by_cell, row_count):
    """Return cells and their values. The first cell is the mapping's first, which is never a missing value."""
    cells = draw(st.lists(st.sampled_from(list(values_by_cell)), min_size=row_count - 1, max_size=row_count - 1))
    cells = [next(iter(values_by_cell)), *cells]
    return pl.Series(cells, dtype=pl.String), [values_by_cell[cell] for cell in cells]


def list_catalog_columns(decimal, day_first):
    """Return the declared kind and the value of each cell, for columns that the default reader could misread."""
    dates = [dt.date(2024, 2, 1), dt.date(2024, 1, 2), dt.date(2023, 12, 25)]
    numbers = {f"1{decimal}250": 1.25, f"12{decimal}500": 12.5, f"0{decimal}5": 0.5, "7": 7}
    return {
        "shape": (None, {"round": "round", "square": "square"}),
        "weight": (None, numbers | {"n/a": None, None: None}),
        "launched": (None, {f"{date:%d/%m/%Y}" if day_first else f"{date:%m/%d/%Y}": date for date in dates}),
        "version": (None, {"4.1": "4.1", "4.10": "4.10", "007": "007", None: None}),
        "region": (None, {"NA": "NA", "EU": "EU", "-": "-", "n/a": "n/a"}),
        "gears": ("category", {"variable": "variable", "4": "4", "5": "5", None: None}),
        "uses": ("tags", {"home": "home", "home, work": "home, work", "toy": "toy", None: None}),
    }


def list_scales(is_reversed, missing_code):
    """Return the value of each cell, for scales that the default reader could misread or drop."""
    heavy = {str(answer): 10 - answer if is_reversed else answer for answer in (2, 1, 5, 9)}
    return {
        "heavy": heavy | {str(missing_code): None},
        "liking": {"9": 9, "1": 1, "3": 3, "5": 5, None: None},
        "age": {"3": 3, "4": 4},
        "modern": {answer: index for index, answer in enumerate(AGREEMENT, 1)},
    }


@st.composite
def studies(draw):
    decimal = draw(st.sampled_from([".", ","]))
    day_first = draw(st.booleans())
    columns = list_catalog_columns(decimal, day_first)
    names = ["shape", *draw(st.lists(st.sampled_from(list(columns)[1:]), unique=True))]
    row_count = draw(st.integers(2, 16))
    ids = draw(st.sampled_from([[*range(1, 17)], [f"P-{row}" for row in range(16)]]))[:row_count]
    catalog = {"id": list(map(str, ids))}
    expected_cases = {"id": ids}
    for name in names:
        catalog[name], expected_cases[name] = draw_column(draw, columns[name][1], row_count)
    text_names = [name for name in ("version", "region") if name in names]

    is_reversed = draw(st.booleans())
    missing_code = draw(st.sampled_from([0, -9, 99]))
    scales = list_scales(is_reversed, missing_code)
    scale_names = ["age", *draw(st.lists(st.sampled_from(["heavy", "liking", "modern"]), unique=True))]
    rater_count = draw(st.integers(1, 3))
    survey = {
        "respondent": [f"rater {rater}" for _ in ids for rater in range(rater_count)],
        "id": [str(case_id) for case_id in ids for _ in range(rater_count)],
    }
    expected_ratings = {"respondent": survey["respondent"]}
    for name in scale_names:
        survey[name], expected_ratings[name] = draw_column(draw, scales[name], row_count * rater_count)
    survey_options = {"scales": scale_names, "limits": (1, 9), "missing": [missing_code]}
    if is_reversed and "heavy" in scale_names:
        survey_options["reverse"] = ["heavy"]
    if "modern" in scale_names:
        survey_options["answers"] = {"modern": AGREEMENT}

    return Study(
        catalog=pl.DataFrame(catalog),
        survey=pl.DataFrame(survey),
        catalog_options={"decimal": decimal, "day_first": day_first, "text": text_names},
        survey_options=survey_options,
        kinds={name: columns[name][0] for name in names if columns[name][0]},
        expected_cases=expected_cases,
        expected_ratings=expected_ratings,
    )


def assert_holds_study(base, study):
    assert decode_cases(base).to_dict(as_series=False) == study.expected_cases
    assert decode_ratings(base)[list(study.expected_ratings)].to_dict(as_series=False) == study.expected_ratings


@given(studies(), st.lists(st.sampled_from(["refit", "save and open", "commit a refit"]), min_size=1, max_size=3))
def test_refit_save_and_open_preserve_every_value(study, operations):
    original = study.build_base(study.catalog, study.survey)
    assert_holds_study(original, study)
    base = copy.copy(original)
    with tempfile.TemporaryDirectory() as output_directory:
        path = Path(output_directory, "base.emocell")
        for operation in operations:
            if operation == "refit":
                base.refit()
                continue
            base.save(path)
            if operation == "commit a refit":
                ec.CaseBase.open(path, write=True).refit()
            base = ec.CaseBase.open(path)
    assert_holds_study(base, study)
    assert_bases_equal(base, original, QUERY)


def clone_through_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return pl.read_parquet(buffer.getvalue())


CLONES = [
    pl.DataFrame.clone,
    lambda frame: frame.filter(pl.col("id").is_not_null()),
    lambda frame: pl.concat([frame[:1], frame[1:]], rechunk=False),
    lambda frame: pickle.loads(pickle.dumps(frame)),
    clone_through_parquet,
]


@given(studies(), st.sampled_from(CLONES))
def test_clone_of_unparsed_tables_gives_the_same_base(study, clone):
    actual = study.build_base(clone(study.catalog), clone(study.survey))
    assert_bases_equal(actual, study.build_base(study.catalog, study.survey), QUERY)


@given(studies(), st.sampled_from(CLONES))
def test_clone_of_reader_output_gives_the_same_base(study, clone):
    catalog_options = study.catalog_options | {"text": [*study.catalog_options["text"], *study.kinds]}
    catalog = ec.read_catalog(study.catalog, **catalog_options)
    survey = ec.read_survey(study.survey, **study.survey_options)
    options = {
        "kinds": study.kinds,
        "survey_options": {name: study.survey_options[name] for name in ("scales", "limits")},
    }
    actual = ec.CaseBase(clone(catalog), clone(survey), **options)
    assert_holds_study(actual, study)
    assert_bases_equal(actual, ec.CaseBase(catalog, survey, **options), QUERY)


@given(studies(), st.data(), st.booleans())
def test_two_batches_and_refit_equal_one_build(study, data, is_csv):
    built_count = data.draw(st.integers(1, len(study.catalog) - 1))
    built_answer_count = built_count * len(study.survey) // len(study.catalog)
    tables = [
        study.catalog[:built_count],
        study.survey[:built_answer_count],
        study.catalog[built_count:],
        study.survey[built_answer_count:],
    ]
    with tempfile.TemporaryDirectory() as output_directory:
        if is_csv:
            for index, table in enumerate(tables):
                tables[index] = Path(output_directory, f"{index}.csv")
                table.write_csv(tables[index])
        path = Path(output_directory, "base.emocell")
        study.build_base(*tables[:2]).save(path)
        actual = ec.CaseBase.open(path, write=True)
        actual.retain(*tables[2:])
        assert_holds_study(actual, study)
        actual.refit()
        assert_stored_values_equal(ec.CaseBase.open(path), actual)
    assert_bases_equal(actual, study.build_base(study.catalog, study.survey), QUERY)
