"""A partitioned catalog: map and reduce over its partitions, and the encoding of their rows by a base's schema."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import batched
from operator import call
from os import PathLike
from typing import Any, TypeIs

import cloudpickle
import dask
import numpy as np
import polars as pl
from dask.delayed import Delayed
lazy import dask.dataframe as dd

from emocell.arrays import IntArray
from emocell.dask.parquet import ParquetPartition, scan_parquet
from emocell.data.batches import encode_batch, parse_partition
from emocell.data.cases import Cases
from emocell.errors import InputError
from emocell.io.categories import Categories, get_categories
from emocell.io.dataframes import to_polars
from emocell.io.parsing import VERBATIM_DTYPE
from emocell.io.shop_exports import has_option_columns

type PartitionedSource = str | PathLike[str] | dd.DataFrame
"""A Parquet file, a directory of Parquet files, or a Dask frame."""

ROW_INDEX = "\0catalog_row"  # The name of a column with each row's index in the whole catalog.
_REDUCTION_FAN_IN = 8
_HEAD_ROW_COUNT = 20


@dataclass(frozen=True, eq=False)
class PartitionedCatalog:
    """The non-empty partitions of a catalog, in order."""

    partitions: list[ParquetPartition | Delayed]
    locations: list[str]  # The name of each partition in error messages.
    offsets: list[int]  # The first row of each partition, followed by the row count.
    stored_names: Mapping[str, str]  # From each column's name to its name in the partitions, which may be ROW_INDEX.
    categories: Categories
    validated_ids: set[tuple[str, ...]] = field(default_factory=set)  # Id columns that are known to be unique.

    @classmethod
    def from_source(cls, source: PartitionedSource | PartitionedCatalog) -> PartitionedCatalog:
        if isinstance(source, PartitionedCatalog):
            return source
        if isinstance(source, str | PathLike):
            partitions, names, categories = scan_parquet(source)
            locations = list(map(str, partitions))
            sizes = [partition.row_count for partition in partitions]
        elif is_dask_frame(source):
            # Dask may repartition a frame for each column projection, so every pass uses these whole partitions.
            partitions = source.to_delayed()
            names = get_column_names(source)
            # The metadata of a frame that was read from files does not list the levels.
            has_order = any(get_categories(source._meta).values())
            categories = (
                dask.delayed(get_categories)(partitions[0]).compute() if has_order else get_categories(source._meta)
            )
            locations = [f"Partition {index:,}" for index in range(len(partitions))]
            sizes = dask.compute(*map(dask.delayed(len), partitions))
        else:
            raise InputError(
                "A partitioned catalog is a directory of Parquet files or a Dask frame, "
                f"not a {type(source).__name__}. Pass an in-memory table to ec.CaseBase."
            )
        if has_option_columns(names):
            raise InputError(
                "The catalog is a shop's export, whose variants depend on other rows. "
                "Read it with ec.read_catalog, and partition the result."
            )
        indices = np.flatnonzero(sizes).tolist()
        if not indices:
            raise InputError("The catalog is empty. It needs one row for each product.")
        return cls(
            partitions=[partitions[index] for index in indices],
            locations=[locations[index] for index in indices],
            offsets=np.cumsum([0, *filter(None, sizes)]).tolist(),
            stored_names={name: name for name in names},
            categories=categories,
        )

    def __len__(self) -> int:
        return self.offsets[-1]

    def format_location(self, row_index: int) -> str:
        """Return the partition and the row number, from 1, of a row of the whole catalog."""
        index = int(np.searchsorted(self.offsets, row_index, "right")) - 1
        return f"row {row_index - self.offsets[index] + 1:,} of {self.locations[index]}"

    def map_partitions[T](
        self, function: Callable[[pl.DataFrame], T], column_names: Collection[str] | None = None
    ) -> list[Delayed]:
        """Return a delayed `function(frame)` for each partition.

        The frame has `ROW_INDEX`, and those of `column_names` that exist. By default it has all columns.
        """
        stored_names = {
            name: stored_name
            for name, stored_name in self.stored_names.items()
            if column_names is None or name in column_names
        } | {ROW_INDEX: ROW_INDEX}

        def run_task(partition: Any, location: str, start: int, stop: int) -> T:
            if isinstance(partition, ParquetPartition):
                columns = partition.read_columns(stored_names.values())
            else:
                columns = to_polars(partition).to_dict()
            columns = {name.strip(): column for name, column in columns.items()}
            columns[ROW_INDEX] = pl.int_range(start, stop, eager=True)
            try:
                return function(pl.DataFrame({name: columns[stored] for name, stored in stored_names.items()}))
            except InputError as error:
                raise InputError(t"{location}: {error}", parameter=error.parameter) from None

        task = _make_graph_node(_TaskFunction(run_task))
        partitions = map(_make_graph_node, self.partitions)
        return [
            dask.delayed(call)(task, *arguments)
            for arguments in zip(partitions, self.locations, self.offsets, self.offsets[1:], strict=False)
        ]

    def map_reduce[T](
        self,
        function: Callable[[pl.DataFrame], T],
        merge: Callable[[list[T]], T],
        column_names: Collection[str] | None = None,
    ) -> T:
        """Compute `map_partitions`, and `merge` the results in a tree that preserves their order."""
        results = self.map_partitions(function, column_names)
        task = _make_graph_node(_TaskFunction(merge))
        while len(results) > 1:
            results = [
                dask.delayed(call)(task, list(batch)) for batch in batched(results, _REDUCTION_FAN_IN, strict=False)
            ]
        result: T = results[0].compute()
        return result

    def reduce_candidates(
        self,
        select_rows: Callable[[Cases], IntArray],
        template: Cases,
        encoded_names: Collection[str],
        column_names: Collection[str] | None = None,
    ) -> pl.DataFrame:
        """Return a few rows, in catalog order, on which `select_rows` gives the same result as on the whole catalog.

        `select_rows` reads the columns in `encoded_names`. A row that it rejects in a subset must also be rejected in
        every superset. The result has the columns in `column_names`.
        """

        def select_candidates(frame: pl.DataFrame) -> pl.DataFrame:
            return take_with_head(frame, select_rows(encode_rows(frame, template, encoded_names)))

        return self.map_reduce(select_candidates, lambda frames: select_candidates(concat_rows(frames)), column_names)


def is_dask_frame(source: object) -> TypeIs[dd.DataFrame]:
    return dask.is_dask_collection(source) and hasattr(source, "columns")


def get_column_names(frame: dd.DataFrame) -> list[str]:
    """Return the names that the columns and the named index of `frame` have after conversion to Polars."""
    return to_polars(frame._meta).rename(str.strip).columns


def make_template(cases: Cases) -> Cases:
    """Return the schema and the dtypes of `cases` without any rows, which is cheap to send to workers."""
    return Cases(cases.schema, cases.frame.clear())


def encode_rows(frame: pl.DataFrame, template: Cases, column_names: Collection[str] | None = None) -> Cases:
    """Parse and encode `frame` as the catalog of `template` was. Features not in `column_names` are zeros."""
    schema = template.schema
    if column_names is None:
        column_names = (*schema.id_columns, *schema.columns)
    id_columns = schema.id_columns if set(schema.id_columns) <= set(column_names) else ()
    columns = {name: column for name, column in schema.columns.items() if name in column_names}
    partial_schema = replace(
        schema, columns=columns, id_columns=id_columns or (ROW_INDEX,), has_serial_ids=not id_columns
    )
    frame = frame[[ROW_INDEX, *id_columns, *(name for name in columns if name in frame.columns)]]
    cases = encode_batch(parse_partition(frame, schema, row_numbers=frame[ROW_INDEX] + 1), partial_schema, n_jobs=1)

    # Text ids stay text, even if all of those in this frame look like integers.
    text_ids = [name for name in id_columns if template.frame[name].dtype == pl.String]
    arrays = cases.frame.cast(dict.fromkeys(text_ids, pl.String)).to_dict()
    arrays |= dict.fromkeys(set(schema.feature_column_names) - set(columns), pl.zeros(len(frame), pl.UInt8, eager=True))
    schema = replace(schema.with_columns(cases.schema.columns.values()), id_columns=partial_schema.id_columns)
    return Cases(schema, pl.DataFrame(arrays))


def decode_categoricals(frame: pl.DataFrame) -> pl.DataFrame:
    """Cast Enum and Categorical columns to String, so that frames from different partitions can be concatenated.

    Verbatim columns already share one dtype, which protects them from type inference.
    """
    names = [
        name
        for name, dtype in frame.schema.items()
        if isinstance(dtype, pl.Enum | pl.Categorical) and dtype != VERBATIM_DTYPE
    ]
    return frame.cast(dict.fromkeys(names, pl.String))


def take_with_head(frame: pl.DataFrame, rows: IntArray) -> pl.DataFrame:
    """Return `rows` and the first rows of `frame`, so that the result is not empty and errors can suggest values."""
    return decode_categoricals(frame[np.union1d(np.arange(min(len(frame), _HEAD_ROW_COUNT)), rows)])


def concat_rows(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal_relaxed", rechunk=True)


@dataclass(frozen=True, eq=False)
class _TaskFunction:
    """A function that a worker forwards as the bytes that it received.

    Pickling it again could fail, because running tasks mutate its caches.
    """

    function: Callable[..., Any]
    pickled_function: bytes | None = None

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_task_function, (self.pickled_function or cloudpickle.dumps(self.function),)


def _load_task_function(pickled_function: bytes) -> _TaskFunction:
    return _TaskFunction(cloudpickle.loads(pickled_function), pickled_function)


def _make_graph_node(value: object) -> Delayed:
    """Give `value` its own node in the task graph, so that it is sent once per worker and not once per task."""
    return dask.delayed(value, traverse=False)
