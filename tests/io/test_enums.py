"""Casts to `Enum` by the string lookup kernel, against Polars' own cast."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import emocell as ec
from emocell.io import enums

SHORT_STRINGS = ["", "a", "a\0", "A", "é", "twelve bytes", "twelve byteS", "日本語"]


@pytest.fixture(autouse=True)
def enable_kernel(monkeypatch):
    monkeypatch.setattr(enums, "_MIN_ROWS_FOR_KERNEL", 0)


@pytest.mark.parametrize("categories", [SHORT_STRINGS, ["a"], [f"level {index}" for index in range(255)]])
@pytest.mark.parametrize("other_values", [[], [None], [None, "b", "twelve bytes and more"]])
def test_kernel_matches_polars(categories, other_values):
    values = pl.Series([*categories, *other_values])
    rng = np.random.default_rng(0)
    series = values.gather(rng.integers(len(values), size=3_000))
    chunked = pl.concat([series[5:70], series[:0], series[1_001:]], rechunk=False)
    masked = series.set(pl.Series(rng.random(len(series)) < 0.3), None)  # a null may keep its view
    dtype = pl.Enum(categories)
    for column in (series, series[13:], series[::-3], chunked, masked):
        result = enums._try_cast_short_strings(column.alias("^x.*$"), dtype)  # a name that is also a selector
        assert result.name == "^x.*$"
        assert_series_equal(result.alias(""), column.cast(dtype, strict=False))


def test_columns_with_unknown_values_are_omitted():
    long_string = "thirteen byte"
    frame = pl.DataFrame({"short": ["a", None], "unknown": ["a", "b"], "*": [long_string, "a"], "other": ["a", "a"]})
    dtypes = {"short": pl.Enum(["a"]), "unknown": pl.Enum(["a"]), "*": pl.Enum(["a", long_string])}
    columns = enums.cast_to_enums(frame, dtypes)
    assert list(columns) == ["short", "*"]
    for name, column in columns.items():
        assert column.dtype == dtypes[name]
        assert column.to_list() == frame.get_column(name).to_list()


def test_matches_do_not_depend_on_the_kernel(monkeypatch):
    catalog = ec.datasets.simulate(3_000).catalog

    def retrieve_matches():
        return ec.CaseBase(catalog, labels="brand").retrieve(catalog, 2).to_polars()

    matches = retrieve_matches()
    monkeypatch.setattr(enums, "_MIN_ROWS_FOR_KERNEL", len(catalog) + 1)
    assert_frame_equal(matches, retrieve_matches())
