import datetime as dt

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emocell as ec
from emocell.casebase import get_state
from emocell.data.columns import encode_new_column, get_level_sort_key
from emocell.data.terms import TERM_PRESENT, TermSets
from emocell.io.parsing import normalize_value


def encode_values(values, kind=None, dtype=None, **options):
    return encode_new_column(pl.Series("x", values, dtype), kind, **options)


def build_words(cardinality, copies=1):
    return [f"w{number}" for number in range(cardinality)] * copies


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["oak", "ash"], "category"),
        ([True, False], "category"),
        ([1, 2], "number"),
        ([dt.date(2020, 1, 1)], "number"),
        ([["a"], ["a", "b"]], "tags"),
        (["Lyon, France", "Turin, Italy", "Ghent, Belgium"], "category"),
        (build_words(20), "category"),
        (build_words(21), "text"),
        (build_words(21, copies=2), "category"),
        (build_words(200, copies=30), "category"),
        (build_words(201, copies=30), "text"),
    ],
)
def test_kind_follows_from_dtype_and_cardinality(values, kind):
    assert encode_values(values)[0].kind == kind


def test_required_feature_is_a_category_at_any_cardinality():
    assert len(encode_values(build_words(300), is_required=True)[0].levels) == 300


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_level_takes_its_most_frequent_spelling(dtype):
    column, codes = encode_values(["café", " CAFE\u0301 ", "Café", "Café", "tea", None, " ", ""], dtype=dtype)
    assert (column.levels, codes.to_list()) == (("Café", "tea"), [1, 1, 1, 1, 2, 0, 0, 0])


def test_levels_are_in_natural_order():
    assert encode_values(["A10", "b", "A2", "A1"])[0].levels == ("A1", "A2", "A10", "b")


def test_none_is_a_level_and_na_is_one_among_codes():
    columns = get_state(ec.CaseBase({"trim": ["None", "oak", "NA"], "region": ["NA", "EU", "EU"]})).cases.schema.columns
    assert columns["trim"].levels == ("None", "oak")
    assert columns["region"].levels == ("EU", "NA")


def test_numeric_levels_match_across_types():
    column, _ = encode_values([3.0, 1.0, float("nan")], "category")
    assert column.levels == (1, 3)
    assert column.encode_levels([3, "3", 3.0, "1.0", None]) == (column, [2, 2, 2, 1, 0])


def test_new_levels_are_appended():
    column, _ = encode_values(["oak", "elm"])
    extended, codes = column.encode(pl.Series(["ash", "OAK", None, "Ash"]))
    assert (column.levels, codes.to_list()) == (("elm", "oak"), [3, 2, 0, 3])
    assert list(map(normalize_value, extended.levels)) == ["elm", "oak", "ash"]


def test_tag_mask_ignores_case_and_position():
    column, codes = encode_values(["a, B", "b", "c,A", None], "tags")
    terms = TermSets.from_encoded("tags", column.levels, codes.to_numpy())
    assert (terms.get_term_codes("b") == TERM_PRESENT).tolist() == [True, True, False, False]
    assert list(column.tags) == ["a", "b", "c"]


@given(st.lists(st.none() | st.integers(-(2**63), 2**63 - 1)) | st.lists(st.none() | st.floats(-1e149, 1e149)))
def test_numbers_round_trip_exactly(values):
    column, encoded = encode_values(values, "number")
    assert column.decode(encoded).to_list() == values


@pytest.mark.parametrize("dtype", [pl.UInt64, pl.Int128])
def test_integers_beyond_int64_become_floats(dtype):
    column, encoded = encode_values([1, None, 2**64 - 1], dtype=dtype)
    assert column.decode(encoded).to_list() == [1, None, 2.0**64]


@given(st.lists(st.none() | st.text("aAbB é", max_size=3), min_size=1))
def test_codes_are_equal_iff_keys_are_equal(values):
    keys = [normalize_value(value) for value in values]
    codes = encode_values(values, "category", pl.String)[1].to_list()
    assert len(set(zip(keys, codes, strict=True))) == len(set(keys)) == len(set(codes))
    assert [code == 0 for code in codes] == [not key for key in keys]


def test_level_outside_the_sample_is_kept():
    column, codes = encode_values(["common"] * 9_998 + ["rare", "common"])
    assert column.decode(codes)[9_998] == "rare"


@pytest.mark.parametrize("year", [2010, 2010.0, "2010"])
def test_year_in_a_date_column_raises(year):
    base = ec.CaseBase({"launched": [dt.date(1975, 7, 4), dt.date(2010, 1, 1)]})
    assert base.retrieve({"launched": "2010-01-02"}, 1).ids.tolist() == [1]
    for designs in ({"launched": year}, pl.DataFrame({"launched": [year]})):
        with pytest.raises(ec.InputError, match="not a date"):
            base.retrieve(designs)
    with pytest.raises(ec.InputError, match="not a date"):
        base.style(where={"launched": ec.between(year, None)})


@given(st.lists(st.text("aB019 ", max_size=3)) | st.lists(st.integers(-20, 20)) | st.lists(st.floats(-9, 9)))
def test_level_sort_key_gives_the_order_of_a_new_column(values):
    levels = list(encode_values(values, "category")[0].levels)
    keys = list(map(get_level_sort_key, levels))
    assert keys == sorted(set(keys))
