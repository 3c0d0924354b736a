"""A Parquet file or directory as partitions of bounded size."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from emocell.errors import InputError
from emocell.io.categories import Categories
from emocell.io.dataframes import to_polars
from emocell.io.parquet import (
    HiveKeys,
    PandasMetadata,
    build_range_column,
    check_equal_columns,
    list_parquet_files,
    parse_hive_keys,
    read_categories,
)
from emocell.io.parsing import VERBATIM_DTYPE

MAX_PARTITION_CELLS = 25_000_000  # A single row group may exceed this.
_MAX_DICTIONARY_BYTES_PER_VALUE = 3


@dataclass(frozen=True)
class ParquetPartition:
    """Consecutive row groups of one file."""

    path: Path
    row_group_indices: tuple[int, ...]
    row_count: int
    hive_keys: HiveKeys
    index_ranges: Mapping[str, range]  # The values of a pandas index that the file stores only in its metadata.

    def __str__(self) -> str:
        first_index = self.row_group_indices[0]
        return f"{self.path} (from row group {first_index + 1})" if first_index else str(self.path)

    def read_columns(self, names: Collection[str]) -> dict[str, pl.Series]:
        """Read the columns in `names`. A struct's fields are the columns "struct.field"."""
        with _translate_read_errors(self.path):
            metadata = pq.read_metadata(self.path)
            field_names = [
                field_name
                for field_name in metadata.schema.to_arrow_schema().names
                if any(f"{name}.".startswith(f"{field_name.strip()}.") for name in names)
            ]
            # A column that is stored this compactly has few distinct values, so keep its dictionary encoding.
            row_group = metadata.row_group(self.row_group_indices[0])
            dictionary_names = {
                column.path_in_schema
                for column in map(row_group.column, range(row_group.num_columns))
                if column.total_uncompressed_size < _MAX_DICTIONARY_BYTES_PER_VALUE * column.num_values
            }
            with pq.ParquetFile(
                self.path, metadata=metadata, read_dictionary=dictionary_names & {*field_names}
            ) as file:
                table = file.read_row_groups(self.row_group_indices, field_names, use_threads=False)
        key_columns = {
            name: pl.repeat(value, self.row_count, eager=True)
            for name, value in self.hive_keys.items()
            if name in names
        }
        key_columns |= {name: build_range_column(values) for name, values in self.index_ranges.items()}
        dtypes = pl.DataFrame(table.schema.empty_table()).dtypes  # These include Polars' own field metadata.
        columns = map(_convert_column, table.columns, dtypes, strict=True)
        return key_columns | to_polars(pl.DataFrame(dict(zip(field_names, columns, strict=True)))).to_dict()


def _convert_column(column: pa.ChunkedArray, dtype: pl.DataType) -> pl.Series:
    """Convert an Arrow column. Dictionary-encoded text stays encoded: as an Enum, unless `dtype` is verbatim."""
    if not pa.types.is_dictionary(column.type):
        return pl.Series(column)
    array = column.combine_chunks()
    dictionary = pl.Series(array.dictionary)
    if dictionary.dtype == pl.String:
        dictionary = dictionary.cast(VERBATIM_DTYPE if dtype == VERBATIM_DTYPE else pl.Enum(dictionary))
    return dictionary.gather(pl.Series(array.indices))


def scan_parquet(path: str | PathLike[str]) -> tuple[list[ParquetPartition], list[str], Categories]:
    """Return the partitions under `path`, in the natural order of the file names, the columns and their categories."""
    root = Path(path).expanduser().absolute()
    if not root.exists():
        raise InputError(f"There is no file or directory {path}.")
    files = list_parquet_files(root)

    partitions: list[ParquetPartition] = []
    expected_names: list[str] = []
    categories: Categories = {}
    for file, hive_keys in zip(files, parse_hive_keys(root, files), strict=True):
        with _translate_read_errors(file), pq.ParquetFile(file) as reader:
            stored_names = to_polars(pl.DataFrame(reader.schema_arrow.empty_table())).columns
            sizes = np.array([reader.metadata.row_group(index).num_rows for index in range(reader.num_row_groups)], int)
            document = (reader.metadata.metadata or {}).get(b"pandas")
            metadata = PandasMetadata.from_json(document, int(sizes.sum()), root.name)
            if not partitions:
                categories = read_categories(file, metadata)
        names = [name.strip() for name in metadata.order_names([*stored_names, *hive_keys])]
        expected_names = expected_names or names
        check_equal_columns(files[0], expected_names, file, names)
        partition_indices = (np.cumsum(sizes) - 1) * len(names) // MAX_PARTITION_CELLS
        for partition_index in np.unique(partition_indices[sizes > 0]):
            indices = np.flatnonzero((partition_indices == partition_index) & (sizes > 0))
            start, row_count = int(sizes[: indices[0]].sum()), int(sizes[indices].sum())
            ranges = {name: values[start : start + row_count] for name, values in metadata.ranges.items()}
            partitions.append(ParquetPartition(file, tuple(indices.tolist()), row_count, hive_keys, ranges))
    return partitions, expected_names, categories


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path} cannot be read ({cause}). It must be a complete Parquet file, at this path on every worker."
        ) from None
