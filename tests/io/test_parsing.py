from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emocell.io.parsing import (
    infer_literal_tokens,
    is_missing_token,
    natural_sort_key,
    normalize_value,
    normalize_values,
    to_numbers,
)


@pytest.mark.parametrize(
    "variants",
    [
        [7, 7.0, "7", " 7 ", "7.0", np.int8(7), np.float32(7), "７"],
        [True, "true", "TRUE", np.True_],
        ["Café", "CAFE\u0301", "\xa0café "],
        ["Pig's", "Pig’s"],
        [date(2024, 1, 31), datetime(2024, 1, 31), "2024-01-31"],
        [2**60 + 1, str(2**60 + 1)],
    ],
)
def test_variants_of_one_value_have_one_key(variants):
    assert len(set(map(normalize_value, variants))) == 1


def test_distinct_ids_have_distinct_keys():
    ids = ["007", "07", 7, "1.1", "1.10", "1e5", 100000, True, 1, 2**60, 2**60 + 1]
    assert len(set(map(normalize_value, ids))) == len(ids)


@given(
    st.lists(st.text() | st.none())
    | st.lists(st.text("07. aZ-"))
    | st.lists(st.integers(-(2**62), 2**62))
    | st.lists(st.floats(allow_nan=False) | st.none())
    | st.lists(st.booleans())
    | st.lists(st.dates())
)
def test_vectorized_keys_equal_scalar_keys(values):
    assert normalize_values(pl.Series(values)).to_list() == [
        None if value is None else normalize_value(value) for value in values
    ]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["oak", "n/a", "#N/A", "NULL", "nan", "  ", "#REF!"], {"n/a", "#N/A", "NULL", "nan", "  ", "#REF!"}),
        (["None", "chrome", "unknown"], set()),
        (["NA", "EU", "APAC"], set()),
        (["NA", "oak", "elm"], {"NA"}),
        (["Na", "Li", "Nan"], set()),
        (["-", "+", "++"], set()),
        (["-", "oak"], {"-"}),
    ],
)
def test_missing_tokens_depend_on_the_other_levels(levels, expected):
    literal_tokens = infer_literal_tokens(levels)
    assert {level for level in levels if is_missing_token(level, literal_tokens)} == expected


@pytest.mark.parametrize(
    ("column", "numbers"),
    [
        (pl.Series([1.5, float("nan")]), [1.5, None]),
        (pl.Series([True, None]), [1, None]),
        (pl.Series([datetime(1970, 1, 2, 12)]), [1.5]),
        (pl.Series([date(1970, 1, 3)]), [2]),
        (pl.Series(["007", "1,234.5", "x", None], dtype=pl.Categorical), [7, 1234.5, None, None]),
        (pl.Series([None], dtype=pl.String), [None]),
        (pl.Series([["a"]]), [None]),
    ],
)
def test_to_numbers_accepts_any_dtype(column, numbers):
    assert to_numbers(column).to_list() == numbers


def test_natural_sort_key_orders_digits_by_value():
    assert sorted(["part-10", "part-2", "a"], key=natural_sort_key) == ["a", "part-2", "part-10"]
