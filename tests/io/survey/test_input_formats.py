"""A study gives the same results in every frame type and file format."""

import gzip
import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import emocell as ec
from emocell.casebase import get_state
from emocell.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def simulate_study():
    """Return a simulated catalog with columns of each dtype, and its ratings. Both have missing values."""
    study = ec.datasets.simulate(features=5, raters=6)
    rng = np.random.default_rng(0)
    is_planted = (study.catalog["brand"] == "Planted").to_numpy()
    row_count = len(is_planted)
    catalog = study.catalog.with_columns(
        price=(rng.normal(1200, 300, row_count) + 500 * is_planted).round(2),
        launched=pl.Series([date(2020, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 900, row_count)]),
        finish=np.where(rng.random(row_count) < 0.2 + 0.7 * is_planted, "crème", "grün"),
        doors=rng.integers(2, 6, row_count),
        lit=rng.random(row_count) < 0.5,
    )
    catalog = catalog.with_columns(
        catalog[name].clone().scatter([index, 40], None) for index, name in enumerate(["A", "price", "doors", "lit"])
    )
    return catalog, study.ratings.with_columns(study.ratings["arousal"].clone().scatter(3, None))


CATALOG, RATINGS = simulate_study()


def get_critical_features(style):
    return {feature.feature: (feature.level, feature.gap, feature.q) for feature in style.features}


def to_pandas_with_text_dtype(frame, dtype):
    return frame.to_pandas().astype(dict.fromkeys(frame.select(pl.col(pl.String)).columns, dtype))


FRAME_CONVERTERS = {
    "Polars": lambda frame: frame,
    "Polars categorical": lambda frame: frame.cast({pl.String: pl.Categorical}),
    "Arrow": lambda frame: frame.to_arrow(),
    "pandas": lambda frame: frame.to_pandas(),
    "pandas object": lambda frame: frame.to_pandas().astype(object),
    "pandas string": lambda frame: to_pandas_with_text_dtype(frame, "string"),
    "pandas category": lambda frame: to_pandas_with_text_dtype(frame, "category"),
    "pandas nullable": lambda frame: frame.to_pandas().convert_dtypes(),
    "pandas Arrow": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
}


@pytest.mark.parametrize("frame_type", FRAME_CONVERTERS)
def test_results_are_invariant_to_frame_type_and_column_order(frame_type):
    convert = FRAME_CONVERTERS[frame_type]
    expected = ec.CaseBase(CATALOG, RATINGS)
    rng = np.random.default_rng(1)
    for reorder in (list, lambda names: names[::-1], lambda names: rng.permutation(names).tolist()):
        catalog, ratings = (convert(frame[reorder(frame.columns)]) for frame in (CATALOG, RATINGS))
        actual = ec.CaseBase(catalog, ratings)
        np.testing.assert_array_equal(actual.similarity(catalog), expected.similarity(CATALOG))
        for selector in ({"word": "valence"}, {"where": {"brand": "Planted"}}):
            expected_features = get_critical_features(expected.style(**selector))
            assert expected_features
            assert get_critical_features(actual.style(**selector)) == expected_features


def test_panel_and_factor_ratings_are_stored_unchanged():
    ratings = RATINGS.with_columns(worth=pl.col("valence") * 100 + pl.col("respondent"), design=pl.col("arousal") > 5)
    weighted_ratings = ec.Panel(ratings).ratings
    assert {"worth", "design"} < set(weighted_ratings.columns)
    for table in (weighted_ratings, ec.factors(ratings).ratings):
        expected = table.drop("respondent", "id", "respondent_weight", strict=False)
        actual = get_state(ec.CaseBase(CATALOG, table)).cases.ratings
        assert actual.axes == tuple(expected.columns)
        np.testing.assert_array_equal(actual.values, expected.to_numpy())


def run_style_command(*arguments):
    """Return the critical features that `emocell style` prints."""
    result = CliRunner().invoke(main, ["style", *map(str, arguments), "--format", "json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["features"]


SERIALIZERS = {
    "german.csv": lambda frame: frame.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y").encode(
        "cp1252"
    ),
    "unicode.txt": lambda frame: frame.write_csv(separator="\t", line_terminator="\r\n", date_format="%m/%d/%Y").encode(
        "utf-16"
    ),
    "titled.csv.gz": lambda frame: gzip.compress(b"Spring range\n\n" + frame.write_csv(null_value="n/a").encode()),
    "exponents.csv": lambda frame: (
        frame.with_columns(id=pl.Series([f"{id_:e}" for id_ in frame["id"]])).write_csv().encode()
    ),
    "lines.jsonl": lambda frame: frame.write_ndjson().encode(),
}


@pytest.mark.parametrize("file_name", SERIALIZERS)
def test_style_is_invariant_to_file_format(tmp_path, file_name):
    for table_name, frame in {"catalog": CATALOG, "ratings": RATINGS}.items():
        frame.write_parquet(tmp_path / f"{table_name}.parquet")
        (tmp_path / f"{table_name} {file_name}").write_bytes(SERIALIZERS[file_name](frame))

    def extract_features(catalog_name, ratings_name):
        return run_style_command(tmp_path / catalog_name, "--ratings", tmp_path / ratings_name, "--word", "valence")

    expected = extract_features("catalog.parquet", "ratings.parquet")
    assert expected
    assert extract_features(f"catalog {file_name}", "ratings.parquet") == expected
    assert extract_features("catalog.parquet", f"ratings {file_name}") == expected


def test_published_studies_are_read_without_editing(data):
    robots = [data / "robots/catalog_as_published.csv", "--ratings", data / "robots/ratings.csv"]
    assert run_style_command(*robots, "--word", "scary")[0]["feature"] == "Industry?"
    beer_cans = [
        data / "beer_cans/as_published.csv",
        "--scale",
        "Bitter",
        "--scale",
        "High_Grade",
        "--scale",
        "Ambience",
    ]
    assert run_style_command(*beer_cans, "--word", "Bitter")[0]["feature"] == "Color"
