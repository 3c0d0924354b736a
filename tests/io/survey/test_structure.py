"""Roles and answers that are inferred from values, on simulated surveys whose headers are not English."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.casebase import get_state
from emocell.io.survey.options import SurveyEncoding
from emocell.io.survey.reader import load_survey

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

PRODUCTS = [101, 102, 103, 104, 105]
CATALOG = {"id": PRODUCTS, "shape": ["round", "square", "round", "square", "oval"]}


def simulate_panel(judge_count=9, session_count=2, seed=0):
    """Return a sensory panel with Finnish headers: judge, session, serving order, product and two scales."""
    rng = np.random.default_rng(seed)
    rows = [
        (judge, session, order, product, *rng.integers(1, 8, 2).tolist())
        for judge in range(1, judge_count + 1)
        for session in range(1, session_count + 1)
        for order, product in enumerate(rng.permutation(PRODUCTS).tolist(), 1)
    ]
    return pl.DataFrame(rows, ["arvioija", "istunto", "vuoro", "näyte", "makea", "hapan"], orient="row")


PANEL = simulate_panel()
SURVEY = PANEL.select("makea", "hapan", respondent="arvioija", id="näyte").select("respondent", "id", "makea", "hapan")


def assert_same_ratings(actual, expected=SURVEY):
    assert_frame_equal(actual, expected, check_row_order=False, check_dtypes=False)


@pytest.mark.parametrize(
    "table",
    [
        PANEL,
        PANEL.cast(pl.String),
        pl.concat([PANEL.cast(pl.String), pl.DataFrame({"arvioija": "-", "makea": "-"})], how="diagonal"),
        PANEL.sample(fraction=1, shuffle=True, seed=0),
        PANEL.select("näyte", pl.exclude("näyte")).sort("näyte", "arvioija"),
        PANEL.with_columns(hinta=pl.col("näyte") % 3 + 2, rivi=pl.int_range(pl.len())),
    ],
    ids=["as served", "text", "row of dashes", "shuffled", "product first", "price and row number"],
)
def test_design_columns_are_not_scales(table):
    assert_same_ratings(ec.read_survey(table, products=PRODUCTS))


def test_design_columns_of_an_incomplete_panel_are_not_scales():
    is_kept = ~pl.int_range(pl.len()).is_in([3, 40])
    assert_same_ratings(ec.read_survey(PANEL.filter(is_kept), products=PRODUCTS), SURVEY.filter(is_kept))


@pytest.mark.parametrize("seed", range(5))
def test_random_ratings_get_no_other_role(seed):
    rng = np.random.default_rng(seed)
    table = {f"scale {letter}": rng.integers(1, 5, 20) for letter in "abcdefgh"} | {"id": PRODUCTS * 4}
    assert ec.read_survey(table).columns == ["id", *list(table)[:-1]]
    assert ec.read_survey(table | {"respondent": np.repeat(range(4), 5)}).width == 10


@pytest.mark.parametrize("dataset", ["robots", "animals", "rye_bread"])
def test_real_survey_with_other_key_names(data, dataset):
    expected = pl.read_csv(data / dataset / "ratings.csv", infer_schema_length=None)
    table = expected.rename({"respondent": "被験者", "id": "試料"})
    assert_same_ratings(ec.read_survey(table, products=expected["id"].unique()), expected)


def test_ranking_by_preference_is_a_scale():
    table = simulate_panel(session_count=1).select("makea", respondent="arvioija", id="näyte")
    table = table.with_columns(sija=pl.col("id") + np.random.default_rng(0).normal(0, 1, 45))
    assert "sija" in ec.read_survey(table.with_columns(pl.col("sija").rank().over("respondent"))).columns


def test_ambiguous_product_column_raises():
    with pytest.raises(ec.InputError, match=r'"arvioija".*"näyte".*product='):
        ec.read_survey(PANEL.with_columns(pl.col("näyte") - 100), products=range(1, 20))


@pytest.mark.parametrize("name", ["age", "time", "order"])
def test_scale_named_like_metadata_is_kept_if_it_holds_ratings(name):
    table = SURVEY.rename({"hapan": name})
    assert_same_ratings(ec.read_survey(table), table)
    assert name in ec.read_survey(table.group_by("id").agg(pl.col("makea", name).mean())).columns
    assert name not in ec.read_survey(table.with_columns(pl.col(name) * 1.37)).columns
    assert name not in ec.read_survey(table.with_columns(pl.col(name).first().over("respondent"))).columns


def test_one_row_per_rating_in_any_language():
    panel = simulate_panel(session_count=1).drop("istunto", "vuoro")
    table = panel.unpivot(index=["arvioija", "näyte"], variable_name="ominaisuus", value_name="arvo")
    assert_same_ratings(
        ec.read_survey(table, products=PRODUCTS), panel.rename({"arvioija": "respondent", "näyte": "id"})
    )


def test_error_in_one_row_per_rating_names_its_line():
    table = {"id": list("aabb"), "word": ["warm", "bold"] * 2, "rating": [1, 2, 3, 8]}
    with pytest.raises(ec.InputError, match=r"row 4.*bold.* is 8"):
        ec.read_survey(table, limits=(1, 7))


def test_numbered_consumers_are_one_scale_but_numbered_means_are_not():
    ratings = np.random.default_rng(0).integers(1, 10, (12, 5))
    table = {"id": PRODUCTS} | {f"Juge {number}": row for number, row in enumerate(ratings, 1)}
    survey = ec.read_survey(table, scales="liking")
    assert survey.columns == ["respondent", "id", "liking"]
    assert survey.filter(respondent="Juge 3")["liking"].to_list() == ratings[2].tolist()
    for prefix, values in (("Q", ratings), ("Mot ", ratings / 3)):
        assert ec.read_survey({"id": PRODUCTS} | {f"{prefix}{n}": row for n, row in enumerate(values)}).shape == (5, 13)
    later_batch = load_survey({"id": [101], "Juge 13": [4]}, encoding=load_survey(table).encoding)
    assert later_batch.frame.rows() == [("Juge 13", 101, 4)]


def test_retain_applies_the_inferred_roles_after_reopening(tmp_path):
    ec.CaseBase(CATALOG, PANEL).save(tmp_path / "base.emocell")
    base = ec.CaseBase.open(tmp_path / "base.emocell")
    base.retain(ratings=PANEL[:1].with_columns(arvioija=77))
    ratings = get_state(base).cases.ratings
    assert ratings.axes == ("makea", "hapan")
    assert ratings.respondents[-1] == "77"
    assert ratings.values[-1].tolist() == list(PANEL.row(0)[-2:])


@pytest.mark.parametrize(
    ("answers", "options", "expected"),
    [
        (["Not at all", *"123456789", "Extremely"], {}, range(11)),
        (["Strongly disagree", "2", "3", "Neutral", "5", "6", "Strongly agree"], {}, range(1, 8)),
        (["Very unpleasant", "-2", "-1", "0", "1", "2", "Very pleasant"], {}, range(-3, 4)),
        (["Not at all", "3", "4", "Very much"], {"limits": (1, 9)}, [1, 3, 4, 9]),
        (["gar nicht", "2", "3", "4", "sehr"], {"answers": ["gar nicht", "sehr"]}, range(1, 6)),
        (["gar nicht 1", "2", "3", "4 非常に", "5とても", "6 = kind", "9 - don't know"], {}, [*range(1, 7), None]),
    ],
)
def test_labels_agree_with_the_numerals(answers, options, expected):
    survey = ec.read_survey({"id": range(10 * len(answers)), "warm": answers * 10}, **options)
    assert survey["warm"].to_list() == list(expected) * 10


def test_ordered_dtype_gives_the_values_of_its_answers():
    answers = pl.Series(["viel", "kaum", "n/a", "kaum"], dtype=pl.Enum(["nie", "kaum", "etwas", "viel", "n/a"]))
    assert ec.read_survey(pl.DataFrame({"id": list("abcd"), "warm": answers}))["warm"].to_list() == [4, 2, None, 2]
    row_per_rating = pl.DataFrame({"id": list("aabb"), "word": ["warm", "bold"] * 2, "rating": answers})
    assert ec.read_survey(row_per_rating).rows() == [("a", 4, 2), ("b", None, 2)]


def test_labels_among_too_few_numerals_raise():
    with pytest.raises(ec.InputError, match="limits="):
        ec.read_survey({"id": range(40), "warm": ["Not at all", "3", "4", "Extremely"] * 10})


@pytest.mark.parametrize(("points", "code"), [(range(1, 6), 9), (range(1, 8), -1)])
def test_missing_code_is_judged_per_scale(points, code):
    table = {"id": range(60), "warm": ([*points, code] * 10)[:60], "slider": range(-30, 30)}
    survey = ec.read_survey(table)
    assert survey.null_count().row(0) == (0, table["warm"].count(code), 0)
    assert ec.read_survey(table | {"warm": [1, 3, 9] * 20})["warm"].max() == 9


def test_unchecked_declined_and_unshown_differ():
    table = {
        "a[liking]": [5, 6, None, 2],
        "a[dry]": ["x", None, None, "Don't know"],
        "b[liking]": [1, 2, 3, 4],
        "b[dry]": [None, "x", "x", None],
    }
    assert ec.read_survey(table).filter(id="a").drop("id").rows() == [(1, 5, 1), (2, 6, 0), (4, 2, None)]


def test_incomplete_blocks_of_checkboxes_are_not_shown():
    is_checked = np.random.default_rng(0).random((30, 3, 8)) < 0.6
    table = {
        f"{product}[{word}]": [
            "x" if row % 3 == index and is_checked[row, index, column] else None for row in range(30)
        ]
        for index, product in enumerate("abc")
        for column, word in enumerate("stuvwxyz")
    }
    survey, encoding = load_survey(table)
    assert len(survey) == 30
    encoding = SurveyEncoding.from_json(encoding.to_json())
    assert load_survey({name: cells[:1] for name, cells in table.items()}, encoding=encoding).frame.height == 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        pd.DataFrame.convert_dtypes,
        pl.from_pandas,
        lambda frame: frame.astype({"dry": "Float64", "soft": "Float64", "new": "Float64"}),
    ],
)
def test_checkboxes_from_pandas_are_accepted(convert):
    is_checked = np.random.default_rng(0).random((45, 3)) < 0.5
    keys = simulate_panel(session_count=1).select(respondent="arvioija", id="näyte").to_pandas()
    table = convert(keys.join(pd.DataFrame(np.where(is_checked, 1, np.nan), columns=["dry", "soft", "new"])))
    np.testing.assert_array_equal(get_state(ec.CaseBase(CATALOG, table)).cases.ratings.values, is_checked)
    np.testing.assert_array_equal(ec.Panel(table).ratings["dry", "soft", "new"], is_checked)
    assert len(ec.factors(table, 1).ratings) == 45


@pytest.mark.parametrize("respondents", [pl.col("respondent"), "r" + pl.col("respondent").cast(pl.String)])
@pytest.mark.parametrize(
    ("values", "options"),
    [
        (pl.when(pl.col("hapan") == 7).then(99).otherwise("hapan"), {"limits": (1, 99)}),
        (pl.col("hapan").first().over("respondent"), {"scales": ["makea", "hapan"]}),
    ],
    ids=["code within limits", "constant per respondent"],
)
def test_reader_output_keeps_its_values_without_its_options(respondents, values, options):
    table = SURVEY.with_columns(respondent=respondents, hapan=values, sex=pl.lit("f"))
    survey = ec.read_survey(table, segments="sex", **options)
    survey.write_parquet(buffer := io.BytesIO())
    expected = table["makea", "hapan"].to_numpy()
    for copy in (pickle.loads(pickle.dumps(survey)), pl.read_parquet(buffer.getvalue()), ec.Panel(survey).ratings):
        np.testing.assert_array_equal(get_state(ec.CaseBase(CATALOG, copy)).cases.ratings.values, expected)
    assert len(ec.factors(survey, 1).ratings) == len(table)


def test_table_of_means_carries_the_mark_in_its_ids():
    for ids in (PRODUCTS, list("abcde")):
        survey = ec.read_survey({"id": ids, "warm": [1, 2, 3, 4, 99]}, limits=(1, 99))
        base = ec.CaseBase(CATALOG | {"id": ids}, survey)
        assert get_state(base).cases.ratings.values[-1] == 99


def test_hashed_ids_are_not_a_mark():
    table = SURVEY.with_columns(pl.col("respondent").hash(), pl.col("makea", "hapan").replace(7, -99).cast(pl.Float64))
    with pytest.raises(ec.InputError, match="missing="):
        load_survey(table)
