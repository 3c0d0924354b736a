import pickle
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import emocell as ec
from emocell.io.catalog import read_typed_frame
from emocell.io.dataframes import get_pandas_index

COLUMNS = {
    "id": ["007", "008", "009"],
    "shape": ["round", None, "None"],
    "wheels": [4, None, 2],
    "size": [1.5, 2.0, None],
    "numerals": ["1,5", "n/a", "3"],
    "lit": [True, None, False],
    "made": [datetime(2024, 1, 31), None, datetime(2024, 2, 1, 12)],
    "nothing": [None, None, None],
}
EXPECTED = COLUMNS | {"numerals": [1.5, None, 3]}


def to_column_lists(frame):
    return {column.name: (column.fill_nan(None) if column.dtype.is_float() else column).to_list() for column in frame}


@pytest.mark.parametrize(
    "build_table",
    [
        dict,
        pl.DataFrame,
        pl.LazyFrame,
        pd.DataFrame,
        lambda columns: pl.DataFrame(columns).to_dicts(),
        lambda columns: pl.DataFrame(columns).to_arrow(),
        lambda columns: pl.DataFrame(columns).cast({pl.String: pl.Categorical}),
        lambda columns: pd.DataFrame(columns, dtype=object),
        lambda columns: pd.DataFrame(columns).astype(object).fillna(np.nan),
        lambda columns: pd.DataFrame(columns).astype("category"),
        lambda columns: pd.DataFrame(columns).astype({"shape": "string[python]", "numerals": "string[pyarrow]"}),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        lambda columns: pd.DataFrame(columns).set_index("id"),
        lambda columns: pd.DataFrame(columns).set_index(["id", "shape"]),
        lambda columns: pd.DataFrame(columns).set_index("id", drop=False),
        lambda columns: pd.DataFrame(columns).iloc[:, ::-1],
    ],
)
@pytest.mark.filterwarnings("error::emocell.InputWarning")
def test_every_frame_type_gives_equal_values(build_table):
    assert to_column_lists(read_typed_frame(build_table(COLUMNS))) == EXPECTED


def test_pandas_frames_need_no_pyarrow():
    script = """
import sys; sys.modules["pyarrow"] = None
import pandas as pd, emocell as ec
frame = pd.DataFrame({"a": ["x", None], "b": pd.array([1, None]), "c": pd.Categorical([None, "y"])})
assert ec.read_catalog(frame).rows() == [("x", 1, None), (None, None, "y")]
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_mixed_objects_are_numbers_with_invalid_cells_reported():
    frame = pd.DataFrame({0: [1, "2", 3.5, "UNK", pd.NA], "code": [7, "A", 8.0, None, np.nan]})
    with pytest.warns(ec.InputWarning, match='row 4: "0" is "UNK"'):
        assert to_column_lists(read_typed_frame(frame)) == {
            "0": [1, 2, 3.5, None, None],
            "code": ["7", "A", "8", None, None],
        }


def test_other_dtypes_are_simplified():
    columns = {
        "a": [Decimal("1.5")],
        "b": [timedelta(minutes=1)],
        "c": [[1, 2]],
        "d": [{"e": date(2024, 1, 1)}],
        "f": [time(9)],
    }
    expected = {"a": [1.5], "c": [["1", "2"]], "d.e": [date(2024, 1, 1)], "f": ["09:00:00"], "b": [60]}
    assert (
        to_column_lists(read_typed_frame(pl.DataFrame(columns)))
        == to_column_lists(read_typed_frame(pd.DataFrame(columns)))
        == expected
    )


def test_numpy_dates_are_dates():
    assert read_typed_frame({"a": np.array(["2024-01-31"], "M8[ns]")}).item() == datetime(2024, 1, 31)


def test_long_categorical_keeps_levels_and_nulls():
    frame = pd.DataFrame({"a": pd.Categorical(["oak", None, "elm"] * 5000)})
    assert read_typed_frame(frame)["a"].to_list() == ["oak", None, "elm"] * 5000


def test_text_option_disables_parsing():
    assert to_column_lists(read_typed_frame({"a": ["1", "n/a"]}, text=["a", "b"])) == {"a": ["1", "n/a"]}


@pytest.mark.parametrize(
    "table", [3, None, np.zeros((2, 2)), {"a": 1}, {"a": [1], "b": [1, 2]}, pd.DataFrame([[1, 2]], columns=["a", "a"])]
)
def test_invalid_table_raises(table):
    with pytest.raises(ec.InputError):
        read_typed_frame(table)


def test_only_pandas_has_an_index():
    assert list(get_pandas_index(pd.DataFrame({"a": [1]}, index=["x"]))) == ["x"]
    assert get_pandas_index(pl.DataFrame({"a": [1]})) is None


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize("index_names", [["respondent"], ["respondent", "id"]])
def test_index_of_a_slice_omits_the_other_rows_labels(dtype, index_names):
    frame = pd.DataFrame({"respondent": pd.Series(["ann", "secret"], dtype=dtype), "id": [1, 2], "warm": [3, 4]})
    first_row = frame.set_index(index_names)[:1]
    index = get_pandas_index(first_row)
    assert index.tolist() == first_row.index.tolist()
    assert b"secret" not in pickle.dumps(index)
