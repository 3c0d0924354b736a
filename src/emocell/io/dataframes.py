"""Conversion of pandas and Arrow frames, and of Python containers, to Polars frames with a few simple dtypes."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from numbers import Integral, Real
from os import PathLike
from typing import Any
from uuid import UUID

import narwhals as nw
import numpy as np
import polars as pl
from narwhals.typing import IntoFrame

from emocell.errors import InputError, format_list, format_value, import_optional
from emocell.io.parsing import TEXT_DTYPES, format_as_text, map_values

type Table = str | PathLike[str] | IntoFrame | Mapping[str, Iterable[object]] | Sequence[Mapping[str, object]]
"""A path; a pandas, Polars or Arrow frame; a mapping from column name to values; or a list of records."""

_SIMPLE_DTYPES = (*TEXT_DTYPES, pl.Boolean, pl.Date, pl.Null, pl.Float64, pl.Float32)
_COLLECTION_TYPES = (list, tuple, set, frozenset, np.ndarray)
_MIN_ROWS_FOR_ENUM = 10_000


def is_pandas(value: object, class_name: str = "DataFrame") -> bool:
    """Return whether `value` is an instance of pandas' `class_name`, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, class_name))


def get_pandas_index(table: Any) -> Any:
    """Return the index of a pandas frame, or None for any other `table`.

    The index of a slice keeps the labels of the other rows. They are removed, since results are pickled with it.
    """
    return _remove_unused_labels(table.index) if is_pandas(table) else None


def _remove_unused_labels(index: Any) -> Any:
    if is_pandas(index, "MultiIndex"):
        index = index.remove_unused_levels()
        return index.set_levels([_remove_unused_labels(level) for level in index.levels])
    return index.remove_unused_categories() if is_pandas(index, "CategoricalIndex") else index


def to_polars(table: Any) -> pl.DataFrame:
    """Convert a frame, a mapping of columns or a list of records. Structs are flattened; lists hold floats or text."""
    if isinstance(table, pl.LazyFrame):
        table = table.collect()
    if isinstance(table, pl.DataFrame):
        frame = table
    elif is_pandas(table):
        index_names = [name for name in table.index.names if name and name not in table.columns]
        index_columns = [(name, table.index.get_level_values(name).to_series()) for name in index_names]
        frame = _build_frame([*index_columns, *table.items()])
    elif isinstance(table, Mapping):
        frame = _build_frame(table.items())
    elif isinstance(table, list | tuple) and all(isinstance(record, Mapping) for record in table):
        names = dict.fromkeys(name for record in table for name in record)
        frame = _build_frame((name, [record.get(name) for record in table]) for name in names)
    else:
        wrapped = nw.from_native(table, pass_through=True)
        if not isinstance(wrapped, nw.DataFrame):
            raise InputError(f"A table is a path, or a pandas, Polars or Arrow frame, not a {type(table).__name__}.")
        frame = wrapped.to_polars()
    if all(map(_is_simple_dtype, frame.dtypes)):
        return frame
    return _build_frame(pair for column in frame for pair in _simplify_column(column.name, column))


def copy_numeric_buffer(column: pl.Series) -> pl.Series:
    """Copy `column` if it may share memory with a NumPy array, which its owner could modify later."""
    if not column.dtype.is_numeric() or column.has_nulls():
        return column
    return pl.Series(column.name, column.to_numpy(writable=True))


def _is_simple_dtype(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_float():
        return True
    if isinstance(dtype, pl.Datetime):
        return dtype.time_zone is None
    return isinstance(dtype, _SIMPLE_DTYPES) or dtype.is_integer() or dtype == pl.List(pl.String)


def _simplify_column(name: str, column: pl.Series) -> list[tuple[str, pl.Series]]:
    """Convert `column` to (name, column) pairs with simple dtypes: one pair, or one for each field of a struct."""
    column = column.alias("cells")  # Polars treats names such as "*" as patterns.
    dtype = column.dtype
    if isinstance(dtype, pl.Struct):
        return [pair for field in column.struct.unnest() for pair in _simplify_column(f"{name}.{field.name}", field)]
    if isinstance(dtype, pl.Duration):
        column = column.dt.total_microseconds() / 1e6
    elif isinstance(dtype, pl.Datetime):
        column = column.dt.replace_time_zone(None)
    elif isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.period":
        column = _format_periods(column.ext.storage(), json.loads(dtype.ext_metadata() or "{}").get("freq"))
    elif isinstance(dtype, pl.Decimal) and dtype.scale == 0:
        integers = column.cast(pl.Int64, strict=False)
        column = integers if integers.null_count() == column.null_count() else column.cast(pl.String)
    elif not _is_simple_dtype(dtype):
        column = column.cast(pl.Float64) if dtype.is_numeric() else _convert_objects(column.to_list())
    return [(name, column)]


def _format_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Format pandas' periods, which Arrow stores as the number of periods since 1970, as pandas does."""
    values = ordinals.drop_nulls().unique()
    periods = import_optional("pandas", "dask").PeriodIndex.from_ordinals(values.to_numpy(), freq=frequency)
    return map_values(ordinals, values, pl.Series(list(map(str, periods)), dtype=pl.String))


def _build_frame(named_values: Iterable[tuple[Any, Any]]) -> pl.DataFrame:
    columns = [_convert_column(name, values).alias(format_as_text(name) or "") for name, values in named_values]
    name_counts = Counter(column.name for column in columns)
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        raise InputError(f"The table has more than one column called {format_list(duplicates)}. Rename or drop one.")
    if mismatched := [column for column in columns if len(column) != len(columns[0])]:
        raise InputError(
            f"The columns must have equal lengths, but {format_value(columns[0].name)} has {len(columns[0]):,} values "
            f"and {format_value(mismatched[0].name)} has {len(mismatched[0]):,}."
        )
    return pl.DataFrame(columns)


def _convert_column(name: object, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if is_pandas(values, "Series"):
        return _convert_pandas_column(values)
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biufU":
        return pl.Series(values)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind == "f":
        return pl.Series(values)
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "mM":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return pl.Series(values)
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"Column {format_value(name)} must be a list of values, not {format_value(values)}.")
    return _convert_objects(values.tolist() if isinstance(values, np.ndarray) else list(values))


def _convert_pandas_column(column: Any) -> pl.Series:
    """Convert a pandas series or index. Unlike `polars.from_pandas`, this needs pyarrow only for Arrow-backed data."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    if getattr(dtype, "storage", "").startswith("pyarrow"):
        return pl.Series(column.array.__arrow_array__())
    if dtype.name == "category":
        levels = _convert_pandas_column(dtype.categories)
        codes = column.array.codes
        # An Enum avoids materialising the strings, but costs more than that on a short column.
        if len(codes) > _MIN_ROWS_FOR_ENUM and levels.dtype == pl.String and levels.n_unique() == levels.count():
            levels = levels.cast(pl.Enum(levels))
        return levels.gather(pl.Series(codes).scatter(np.flatnonzero(codes < 0), None))
    if dtype.kind in "mM":
        times = column.array.tz_localize(None) if dtype.kind == "M" else column.array
        return pl.Series(times.as_unit("us").to_numpy())
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return pl.Series(column.to_numpy(dtype.numpy_dtype, na_value=0)).set(pl.Series(column.array.isna()), None)
    pandas = sys.modules["pandas"]
    cells = column.to_numpy(object)
    if pandas.api.types.infer_dtype(cells, skipna=True) == "string":
        return pl.Series(np.where(pandas.isna(cells), np.array(None), cells).tolist(), dtype=pl.String)
    return _convert_objects(cells.tolist())


def _convert_objects(values: Sequence[Any]) -> pl.Series:
    """Convert Python `values` to the dtype that they share, or else to strings."""
    value_types = set(map(type, values)) - {type(None)}
    if not value_types:
        return pl.Series(values, dtype=pl.Null)
    if value_types in ({str}, {bool}):
        return pl.Series(values, dtype=pl.String if str in value_types else pl.Boolean)
    if (
        not value_types.isdisjoint((list, tuple, np.ndarray))
        and (lists := _try_convert_float_lists(values)) is not None
    ):
        return lists
    values = [value if isinstance(value, str) or format_as_text(value) is not None else None for value in values]
    value_types = set(map(type, values)) - {type(None)}

    def are_all(*base_types: type) -> bool:
        return all(issubclass(value_type, base_types) for value_type in value_types)

    def convert_each(convert: Callable[[Any], object], dtype: Any) -> pl.Series:
        return pl.Series([None if value is None else convert(value) for value in values], dtype=dtype)

    if are_all(bool, np.bool_):
        return convert_each(bool, pl.Boolean if value_types else pl.Null)
    if are_all(Integral) or (
        are_all(Decimal) and all(value is None or value.as_tuple().exponent == 0 for value in values)
    ):
        fits_int64 = all(value is None or abs(value) < 2**63 for value in values)
        return convert_each(int, pl.Int64) if fits_int64 else convert_each(str, pl.String)
    if are_all(Real, Decimal):
        return convert_each(float, pl.Float64)
    if are_all(datetime):
        return convert_each(lambda timestamp: timestamp.replace(tzinfo=None), pl.Datetime("us"))
    if value_types == {date}:
        return pl.Series(values, dtype=pl.Date)
    if are_all(Mapping):
        return to_polars([value or {} for value in values]).to_struct()
    if any(issubclass(value_type, _COLLECTION_TYPES) for value_type in value_types):
        return convert_each(_convert_to_tags, pl.List(pl.String))
    return convert_each(_convert_to_text, pl.String)


def _try_convert_float_lists(values: Sequence[Any]) -> pl.Series | None:
    """Convert `values` if each is missing or a flat sequence of numbers, and some have floats. Else return None."""
    arrays = []
    for value in values:
        is_sequence = isinstance(value, list | tuple | np.ndarray)
        try:
            array = np.asarray(value if is_sequence else (), None if is_sequence else float)
        except ValueError:  # It is ragged.
            return None
        if array.ndim != 1 or array.dtype.kind not in "iuf" or not (is_sequence or format_as_text(value) is None):
            return None
        arrays.append(array)
    if not any(array.dtype.kind == "f" and len(array) for array in arrays):
        return None
    return pl.Series([pl.Series(array.astype(float)) if len(array) else None for array in arrays])


def _convert_to_text(value: object) -> str | None:
    """Format `value`. Bytes that are not text are an id: a UUID, whose Parquet type Polars drops, or hexadecimal."""
    if not isinstance(value, bytes):
        return format_as_text(value)
    text = value.decode(errors="surrogateescape")
    if "".join(text.split()).isprintable():
        return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


def _convert_to_tags(value: object) -> list[str]:
    items = value if isinstance(value, _COLLECTION_TYPES) else [value]
    tags = [tag for tag in map(format_as_text, items) if tag]
    return sorted(tags) if isinstance(value, set | frozenset) else tags
