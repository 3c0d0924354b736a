import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emocell import CaseBase, between
from emocell.casebase import get_state
from emocell.data.filters import evaluate_filter


def build_cases(catalog, ratings=None):
    return get_state(CaseBase(catalog, ratings, weights="equal")).cases


CASES = build_cases(
    pl.DataFrame(
        {
            "id": [10, 11, 12, 13],
            "brand": ["Nokia", "Sony", "nokia", None],
            "year": [2001, 2005, 2010, None],
            "depth": pl.Series([0.1, 0.2, 0.3, 0.4], dtype=pl.Float32),
            "serial": [2**60, 2**60 + 1, 5, 6],
            "radio": [True, False, True, None],
            "uses": [["work"], ["work", "play"], ["play"], None],
            "sold": [dt.datetime(2020, 1, day, hour) for day, hour in [(1, 5), (2, 5), (3, 0), (3, 9)]],
        }
    ),
    {"id": [10, 10, 11, 12], "warm": [1, 3, 5, 7]},
)


@pytest.mark.parametrize(
    ("where", "expected_rows"),
    [
        ({"brand": "NOKIA "}, [0, 2]),
        ({"Brand": ["Sony", "Nokia"]}, [0, 1, 2]),
        ({"brand": "Nokia", "year": between(2005, None)}, [2]),
        ({"year": between(2001, 2005)}, [0, 1]),
        ({"year": between(-np.inf, 2004.5)}, [0]),
        ({"year": between(None, None)}, [0, 1, 2]),
        ({"year": ["2001", between(2006, 2020)]}, [0, 2]),
        ({"year": range(2000, 2006)}, [0, 1]),
        ({"depth": 0.1}, [0]),
        ({"depth": between(0.1, 0.3)}, [0, 1, 2]),
        ({"serial": 2**60}, [0]),
        ({"radio": False}, [1]),
        ({"radio": "true"}, [0, 2]),
        ({"uses": "Play"}, [1, 2]),
        ({"uses": ["play", "work"]}, [0, 1, 2]),
        ({"sold": dt.date(2020, 1, 3)}, [2, 3]),
        ({"sold": between("2020-01-01", "2020-01-02")}, [0, 1]),
        ({"sold": between(None, dt.datetime(2020, 1, 3))}, [0, 1, 2]),
        ({"id": [13, "10"]}, [0, 3]),
        ({"id": between(11, 12)}, [1, 2]),
        ({"warm": between(2, 5)}, [0, 1]),
    ],
)
def test_filter_matches_the_expected_rows(where, expected_rows):
    assert np.flatnonzero(evaluate_filter(CASES, where).is_match).tolist() == expected_rows


@pytest.mark.parametrize("where", [{"brand": "Sony"}, {"year": 2001}, {"uses": "work"}, {"warm": 7}])
def test_missing_value_is_not_present(where):
    assert evaluate_filter(CASES, where).is_present.tolist() == [True, True, True, False]


def test_text_filter_ignores_case():
    cases = build_cases({"model": [f"Model {number}" for number in range(30)], "size": range(30)})
    assert np.flatnonzero(evaluate_filter(cases, {"model": ["model 7", "MODEL 9"]}).is_match).tolist() == [7, 9]


NUMBERS = st.integers(-9, 9) | st.integers(-90, 90).map(lambda tenths: tenths / 10)


@given(st.lists(st.none() | NUMBERS), NUMBERS, st.builds(between, st.none() | NUMBERS, st.none() | NUMBERS))
def test_numeric_filter_agrees_with_python_comparisons(values, scalar, interval):
    values = [0, *values]
    actual = evaluate_filter(build_cases({"x": values}), {"x": [scalar, interval]}, allow_empty=True)
    expected = [value is not None and (value == scalar or value in interval) for value in values]
    assert actual.is_match.tolist() == expected
