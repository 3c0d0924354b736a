"""A frame from `read_catalog` keeps its columns, dtypes and values when it is read again."""

import io
import pickle

import polars as pl
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.casebase import get_state

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

CELLS = [
    *("4", "5", "007", "4.1", "4.10", "1,5", "1,250", "5 kg", "2 GB", "７", "²", "inf", "1,2,3", "true", "FALSE"),
    *("2024-01-31", "03/02/2024", "May 2024", "variable", "oak", " oak ", "EU", "NA", "-", "+", "n/a", "#REF!", "UNK"),
    *("", None),
]
NAMES = ["x", "y", "model"]


def round_trip_parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return pl.read_parquet(buffer.getvalue())


COPIERS = [pl.DataFrame.clone, lambda frame: pickle.loads(pickle.dumps(frame)), round_trip_parquet]


@st.composite
def draw_catalogs(draw):
    row_count = draw(st.integers(1, 8))
    columns = {}
    for name in NAMES:
        vocabulary = draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
        columns[name] = draw(st.lists(st.sampled_from(vocabulary), min_size=row_count, max_size=row_count))
    return columns


OPTIONS = st.fixed_dictionaries(
    {"text": st.lists(st.sampled_from(NAMES)), "decimal": st.sampled_from(".,"), "day_first": st.booleans()}
)


def decode_base(base):
    cases = get_state(base).cases
    kinds = {name: column.kind for name, column in cases.schema.columns.items()}
    return kinds, cases.decode_rows(slice(None), tuple(cases.frame.columns)).rows()


@given(draw_catalogs(), OPTIONS, st.sets(st.integers(0, 7), min_size=1), st.sampled_from(COPIERS))
@example({"x": ["4", "5", "variable", "variable"]}, {}, {0, 1}, round_trip_parquet)
@example({"x": ["NA", "EU", "APAC"], "y": ["-", "+", "+"]}, {}, {0}, round_trip_parquet)
@example({"x": ["4.1", "4.10"], "y": ["n/a", "oak"]}, {"text": ["x", "y"]}, {0, 1}, round_trip_parquet)
def test_subset_of_a_read_frame_is_read_unchanged(columns, options, row_indices, copy_frame):
    subset = ec.read_catalog(columns, **options).filter(pl.int_range(pl.len()).is_in(row_indices))
    assume(len(subset))

    actual = ec.read_catalog(copy_frame(subset))

    has_values = [column.name for column in subset if column.count()]  # An all-null column has no type.
    assert actual.rows() == subset.rows()
    assert_frame_equal(actual.select(has_values), subset.select(has_values), check_exact=True)


@given(draw_catalogs(), OPTIONS, st.sampled_from(COPIERS))
def test_copies_of_a_read_frame_give_equal_bases(columns, options, copy_frame):
    frame = ec.read_catalog(columns, **options).with_columns(shape=pl.lit("round"))
    assume(not any(column.is_infinite().any() for column in frame if column.dtype.is_float()))
    base = ec.CaseBase(frame)

    assert decode_base(ec.CaseBase(copy_frame(frame))) == decode_base(base)
    cases = get_state(base).cases
    for column in frame:
        assert (cases.schema.columns[column.name].kind == "number") == (
            column.dtype.is_numeric() or column.dtype.is_temporal()
        )
        assert cases.decode_rows(slice(None), (column.name,)).to_series().null_count() == column.null_count()


@pytest.mark.parametrize("row_count", [30, 6000])
def test_frame_and_file_give_equal_bases(tmp_path, row_count):
    frame = pl.DataFrame(
        {
            "id": range(row_count),
            "wood": [" oak", "n/a", "elm"] * (row_count // 3),
            "weight": ["1,5", "-", "2"] * (row_count // 3),
            "title": [f"chair {index} " if index % 7 else "#N/A" for index in range(row_count)],
        }
    )
    frame.write_csv(tmp_path / "catalog.csv")

    kinds, rows = decode_base(ec.CaseBase(frame))

    assert (kinds, rows) == decode_base(ec.CaseBase(tmp_path / "catalog.csv"))
    assert kinds == {"wood": "category", "weight": "number", "title": "text"}
    assert rows[:2] == [(0, "oak", 1.5, None), (1, None, None, "chair 1")]


def test_parquet_file_of_a_read_frame_keeps_versions_distinct(tmp_path):
    ec.read_catalog({"os": ["4.1", "4.10"] * 3}, text=["os"]).write_parquet(tmp_path / "catalog.parquet")
    base = ec.CaseBase(tmp_path / "catalog.parquet")
    assert base.similarity({"os": "4.1"}, {"os": "4.10"}).item() == 0


@pytest.mark.parametrize("row_count", [3, 3000])
def test_only_columns_that_could_be_reinterpreted_are_categorical(row_count):
    titles = [f"chair {index}" for index in range(row_count)]
    frame = ec.read_catalog(
        {
            "id": [*titles[1:], "7"],
            "sku": [f"{index:05}" for index in range(row_count)],
            "title": titles,
            "model": [*titles[1:], "3310"],
            "size": [*titles[1:], "123456.789 kg"],
        }
    )
    assert [column.name for column in frame if column.dtype != pl.String] == ["model", "size"]
