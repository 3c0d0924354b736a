import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emocell as ec
from emocell.casebase import get_state
from tests.catalogs import build_base_quietly, make_messy_catalog, make_ratings
from tests.fixtures import (
    LAMP_OPTIONS,
    assert_bases_equal,
    build_lamp_base,
    decode_cases,
    decode_ratings,
    make_lamp_ratings,
    make_lamps,
)

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def get_kinds(base):
    return {name: column.kind for name, column in get_state(base).cases.schema.columns.items()}


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 1000), st.integers(1, 60), st.sets(st.integers(0, 79), max_size=10), st.booleans())
def test_retain_forget_and_refit_equal_one_build(seed, built_count, forgotten_ids, is_rated):
    catalog = make_messy_catalog(80, seed).with_columns(model=pl.format("model {}", pl.col("id") // 2))
    ratings = make_ratings(catalog)
    options = {"seed": seed, "labels": "model", "kinds": {"maker": "category", "uses": "tags", "model": "category"}}
    actual = ec.CaseBase(catalog[:built_count], ratings[:built_count] if is_rated else None, **options)
    for rows in (slice(built_count, 70), slice(70, 71), slice(71, 80)):
        actual.retain(catalog[rows], ratings[rows] if is_rated else None)
    actual.forget(forgotten_ids)
    actual.refit()

    is_remaining = ~pl.col("id").is_in(list(forgotten_ids))
    expected = ec.CaseBase(catalog.filter(is_remaining), ratings.filter(is_remaining) if is_rated else None, **options)
    assert repr(actual) == repr(expected)
    assert get_state(actual).cases.schema.columns == get_state(expected).cases.schema.columns
    assert_bases_equal(actual, expected, catalog[:5])


def test_refit_applies_every_build_option():
    actual = build_lamp_base()
    actual.refit()
    is_remaining = pl.col("id") != "L7"
    ratings = pl.concat([make_lamp_ratings(make_lamps()), make_lamp_ratings(make_lamps(40, 3))])
    expected = ec.CaseBase(make_lamps(0, 45).filter(is_remaining), ratings.filter(is_remaining), **LAMP_OPTIONS)
    assert_bases_equal(actual, expected, make_lamps(50, 5), {"maker": "Cato"})


@pytest.mark.parametrize(
    ("catalog_path", "ratings_path", "options", "where"),
    [
        ("robots/catalog.csv", "robots/ratings.csv", {"labels": ["year", "country_of_origin"]}, None),
        ("vibviz/catalog.csv", "vibviz/ratings.csv", {}, None),
        ("phones/catalog.csv", None, {"labels": ["brand", "year"]}, {"brand": "Nokia"}),
    ],
)
def test_real_catalog_in_batches_equals_one_build(data, tmp_path, catalog_path, ratings_path, options, where):
    catalog = ec.read_catalog(data / catalog_path)
    survey = ratings_path and ec.read_survey(data / ratings_path)
    batches = [catalog[:60], catalog[60:61], catalog[61:]]
    surveys = [ratings_path and survey.join(batch, "id", "semi", maintain_order="left") for batch in batches]
    all_ratings = ratings_path and pl.concat(surveys)
    kinds = {name: kind for name, kind in get_kinds(ec.CaseBase(catalog, **options)).items() if kind != "text"}

    ec.CaseBase(batches[0], surveys[0], kinds=kinds, **options).save(tmp_path / "base")
    base = ec.CaseBase.open(tmp_path / "base", write=True)
    for batch, batch_ratings in zip(batches[1:], surveys[1:], strict=True):
        base.retain(batch, batch_ratings)
    base.refit()
    expected = ec.CaseBase(catalog, all_ratings, kinds=kinds, **options)
    assert_bases_equal(ec.CaseBase.open(tmp_path / "base"), expected, catalog[:20], where)


def test_refit_keeps_ratings_that_look_like_codes_or_respondent_attributes(tmp_path):
    rng = np.random.default_rng(0)
    survey = pl.DataFrame(
        {
            "respondent": np.repeat(np.arange(10), 20),
            "id": np.tile(np.arange(20), 10),
            "age": rng.integers(1, 8, 200),
            "liking": rng.choice([1, 3, 5, 7, 9], 200),
        }
    )
    catalog = {"id": range(20), "shape": ["round", "square"] * 10}
    ec.CaseBase(catalog, survey, survey_options={"scales": ["age", "liking"], "limits": (1, 9)}).save(tmp_path / "base")
    ec.CaseBase.open(tmp_path / "base", write=True).refit()
    assert decode_ratings(ec.CaseBase.open(tmp_path / "base"))["age", "liking"].rows() == survey["age", "liking"].rows()


@pytest.mark.parametrize(
    ("values", "catalog_options"),
    [
        (["4.1", "4.10"] * 10, {"text": ["column"]}),
        (["variable"] * 4 + ["4", "5", "6"] * 10, None),
        (["EU", "NA", "AS", "NA"], None),
        (["oak", "n/a", "-", "elm"], {"text": ["column"]}),
    ],
)
def test_refit_keeps_kind_and_values_that_the_reader_would_now_reinterpret(values, catalog_options):
    base = ec.CaseBase({"id": range(len(values)), "column": values}, catalog_options=catalog_options)
    expected = decode_cases(base)["column"][1:].to_list()
    base.forget(0)
    base.refit()
    assert get_kinds(base) == {"column": "category"}
    assert decode_cases(base)["column"].to_list() == expected == values[1:]


@pytest.mark.parametrize(
    "values",
    [
        [40.0, 60.5, 25, 100],
        ["1,5", "2,5", "3,25", "4"],
        [dt.date(2020, 1, day) for day in (1, 2, 3, 4)],
        ["a, b", "b, c", "a, c", "a"],
    ],
    ids=["numbers", "numerals", "dates", "tags"],
)
def test_empty_column_takes_its_kind_from_its_first_values(tmp_path, values):
    catalog = pl.DataFrame({"id": range(6), "shade": ["cone", "drum"] * 3, "late": [None, None, *values]})
    ratings = {"id": [0, 1], "cosy": [2, 5]}
    ec.CaseBase(catalog[:2].with_columns(late=None), ratings).save(tmp_path / "base")
    writer = ec.CaseBase.open(tmp_path / "base", write=True)
    other_writer = ec.CaseBase.open(tmp_path / "base", write=True)
    writer.retain(catalog[2:])
    assert ec.CaseBase.open(tmp_path / "base").features == ("shade",)
    other_writer.refit()
    assert_bases_equal(other_writer, ec.CaseBase(catalog, ratings), catalog)


def test_refit_keeps_the_time_of_day():
    catalog = pl.DataFrame({"made": [dt.datetime(2020, 1, 1, hour, 7) for hour in range(6)]})
    base = ec.CaseBase(catalog[:3])
    base.retain(catalog[3:])
    base.refit()
    assert_bases_equal(base, ec.CaseBase(catalog), catalog)


def test_ratings_in_catalog_columns_are_retained_with_the_products():
    catalog = make_messy_catalog(60, missing_fraction=0)
    catalog = catalog.join(make_ratings(catalog), "id", maintain_order="left")
    base = build_base_quietly(catalog[:40], axes=["warm", "bold"])
    assert base.retain(catalog[40:]).answers == 20
    base.refit()
    assert_bases_equal(base, build_base_quietly(catalog, axes=["warm", "bold"]), catalog[:5])


def test_order_that_omits_a_new_level_can_be_replaced():
    base = ec.CaseBase({"size": ["S", "M"]}, measures={"size": ["S", "M"]})
    base.retain({"size": "L"})
    with pytest.raises(ec.InputError, match=r'"L".*refit\(measures='):
        base.refit()
    base.refit(measures={"size": ["S", "M", "L"]})
    assert base.similarity({"size": "S"}).tolist() == [[1, 0.5, 0]]


def test_custom_similarity_of_a_level_applies_again_when_the_level_returns():
    base = ec.CaseBase({"color": ["red", "pink", "blue"]}, measures={"color": {("red", "pink"): 0.75}})
    base.forget(1)
    base.refit()
    base.retain({"color": "pink"})
    base.refit()
    assert base.similarity({"color": "red"}).tolist() == [[1, 0, 0.75]]


def test_ratings_of_levels_and_tags_survive_their_last_product(tmp_path):
    actual = ec.CaseBase(make_lamps(), **LAMP_OPTIONS)
    expected_points = actual.points.to_polars().filter(level="hall")
    catalog = make_lamps()
    actual.forget(catalog.filter(pl.col("rooms").str.contains("hall") | (pl.col("shade") == "cone"))["id"])
    actual.refit()
    actual.retain(catalog.filter(shade="cone")[:1].with_columns(rooms=pl.lit("hall")))
    actual.refit()
    actual.save(tmp_path / "base")
    opened = ec.CaseBase.open(tmp_path / "base")
    assert len(get_state(opened).feature_ratings.ratings) == len(LAMP_OPTIONS["feature_ratings"])
    assert opened.points.to_polars().filter(level="hall").equals(expected_points)


def test_column_without_values_stops_being_a_feature():
    feature_ratings = {
        "feature": ["arms", "arms", "shade", "shade"],
        "level": ["2", "3", "cone", "drum"],
        "cosy": [1, 2, 3, 4],
    }
    catalog = {"shade": ["cone", "drum", "cone"], "arms": [2, None, None]}
    base = ec.CaseBase(catalog, feature_ratings=feature_ratings, weights={"arms": 2})
    base.forget(0)
    with (
        pytest.warns(ec.InputWarning, match='"arms" is no longer a feature'),
        pytest.warns(ec.InputWarning, match="2 ratings of columns that are no longer features"),
    ):
        base.refit()
    assert base.features == ("shade",)
