"""Declared dtypes: a Parquet file or directory gives the base of the frame that it was written from."""

import uuid
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import emocell as ec
from tests.io.helpers import decode_cases

pytestmark = pytest.mark.filterwarnings("error::emocell.InputWarning")

SIZES = ["S", "M", "L", "XL", "XXL"]
FRAME = pd.DataFrame(
    {
        "shape": pd.Categorical([1, 2, 3, 4]),
        "size": pd.Categorical(["M", "S", "XL", "L"], SIZES, ordered=True),
        "grade": pd.Categorical([1, 2, 10, 10], ordered=True),
        "launch": pd.date_range("2020-01-01", periods=4, tz="Asia/Tokyo"),
        "season": pd.period_range("2020", periods=4, freq="Y"),
    },
    index=pd.RangeIndex(10, 30, 5, name="id"),
)
PARTITIONED = pl.DataFrame(
    {"id": range(8), "legs": [3, 4] * 4, "series": ["007", "7", "a/b c=", None] * 2, "year": [2020] * 4 + [2021] * 4}
)
KEYS = ["series", "year"]


def write_parquet(frame, directory, **options):
    frame.to_parquet(directory / "catalog.parquet", **options)
    return directory / "catalog.parquet"


@pytest.mark.parametrize(
    "build_base",
    [
        lambda directory: ec.CaseBase(FRAME),
        lambda directory: ec.CaseBase(ec.read_catalog(FRAME)),
        lambda directory: ec.CaseBase(write_parquet(FRAME, directory)),
        lambda directory: ec.CaseBase(write_parquet(FRAME, directory, index=True)),
        lambda directory: ec.dask.fit(write_parquet(FRAME, directory, row_group_size=2)),
        lambda directory: ec.dask.fit(dd.from_pandas(FRAME, npartitions=2)),
    ],
)
def test_categories_orders_index_and_local_time_are_kept(tmp_path, build_base):
    base = build_base(tmp_path)
    assert decode_cases(base).equals(decode_cases(ec.CaseBase(FRAME)))
    assert decode_cases(base)["id"].to_list() == [10, 15, 20, 25]
    assert decode_cases(base)["launch"][0].isoformat() == "2020-01-01"
    assert base.similarity({"shape": 1})[0].tolist() == [1, 0, 0, 0]
    np.testing.assert_allclose(base.similarity({"size": "S"})[0], [0.75, 1, 0.25, 0.5], atol=1e-6)
    np.testing.assert_allclose(base.similarity({"grade": 1})[0], [1, 0.5, 0, 0], atol=1e-6)


@pytest.mark.parametrize(
    "convert", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_arrow, pl.DataFrame.to_dict]
)
def test_enum_order_is_saved_and_covers_later_levels(tmp_path, convert):
    catalog = pl.DataFrame({"id": [1, 2], "size": pl.Series(["S", "L"], dtype=pl.Enum(SIZES))})
    ec.CaseBase(convert(catalog)).save(tmp_path / "base.emocell")
    base = ec.CaseBase.open(tmp_path / "base.emocell")
    with pytest.warns(ec.InputWarning, match="no level"):
        base.retain({"id": 3, "size": "M"})
    base.refit()
    np.testing.assert_allclose(base.similarity({"size": "S"})[0], [1, 0.5, 0.75], atol=1e-6)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_long_text_column_has_no_order(dtype):
    base = ec.CaseBase(pl.DataFrame({"size": pl.Series(SIZES * 1000, dtype=dtype)}))
    assert base.similarity({"size": "S"})[0, :5].tolist() == [1, 0, 0, 0, 0]


def test_order_is_read_from_a_dask_frame_with_unknown_categories(tmp_path):
    base = ec.dask.fit(dd.read_parquet(write_parquet(FRAME[["size"]].reset_index(), tmp_path)))
    np.testing.assert_allclose(base.similarity({"size": "S"})[0], [0.75, 1, 0.25, 0.5], atol=1e-6)


def test_lost_order_of_a_partition_key_is_reported(tmp_path):
    FRAME[["size"]].reset_index().to_parquet(tmp_path, partition_cols=["size"])
    with pytest.warns(ec.InputWarning, match='"size" is ordered, but'):
        assert ec.read_catalog(tmp_path).height == 4


def test_arguments_override_declared_dtypes():
    base = ec.CaseBase(FRAME, kinds={"shape": "number"}, measures={"size": ["S", "XL", "M", "L"]})
    assert base.similarity({"shape": 1})[0, 1] > 0
    np.testing.assert_allclose(base.similarity({"size": "S"})[0], [1 / 3, 1, 2 / 3, 0], atol=1e-6)


UUIDS = [uuid.uuid5(uuid.NAMESPACE_DNS, name) for name in "ab"]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([value.bytes for value in UUIDS], pa.uuid()), list(map(str, UUIDS))),
        (pa.array([Decimal(2**60), Decimal(2**60 + 1)], pa.decimal128(38, 0)), [2**60, 2**60 + 1]),
        (pa.array([Decimal(10**30), Decimal(10**30 + 1)], pa.decimal128(38, 0)), [str(10**30), str(10**30 + 1)]),
    ],
)
def test_logical_id_types_keep_their_values(tmp_path, ids, expected):
    table = pa.table({"id": ids, "wood": ["oak", "elm"]})
    pq.write_table(table, path := tmp_path / "catalog.parquet")
    for base in (ec.CaseBase(table), ec.CaseBase(table.to_pydict()), ec.CaseBase(path), ec.dask.fit(path)):
        assert decode_cases(base)["id"].to_list() == expected


def write_with_duckdb(directory):
    with duckdb.connect() as connection:
        connection.from_arrow(PARTITIONED.to_arrow()).write_parquet(str(directory), partition_by=KEYS)


def write_like_spark(directory):
    """Imitate Spark's file names and its marker and checksum files."""
    PARTITIONED.to_pandas().to_parquet(directory, partition_cols=KEYS)
    for file in list(directory.rglob("*.parquet")):
        file.rename(file.with_name("part-00000-3f2a.c000.snappy.parquet"))
        file.with_name(".part-00000-3f2a.c000.snappy.parquet.crc").write_text("checksum")
    (directory / "_SUCCESS").touch()


def write_with_links(directory):
    PARTITIONED.write_parquet(target := directory.with_name("target"), partition_by=KEYS)
    directory.mkdir()
    for subdirectory in target.iterdir():
        (directory / subdirectory.name).symlink_to(subdirectory)
    (directory / "cycle").symlink_to(directory)


@pytest.mark.parametrize(
    "write_directory",
    [
        lambda directory: PARTITIONED.write_parquet(directory, partition_by=KEYS),
        write_with_duckdb,
        write_like_spark,
        write_with_links,
    ],
)
def test_partitioned_directory_equals_its_frame(tmp_path, write_directory):
    write_directory(tmp_path / "catalog")
    expected = decode_cases(ec.CaseBase(PARTITIONED))
    for base in (ec.CaseBase(tmp_path / "catalog"), ec.dask.fit(tmp_path / "catalog")):
        assert decode_cases(base).sort("id").equals(expected)


def test_delta_table_is_refused_by_name(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    PARTITIONED.write_parquet(tmp_path / "part.parquet")
    with pytest.raises(ec.InputError, match="Delta Lake"):
        ec.read_catalog(tmp_path)
