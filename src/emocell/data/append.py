"""Appending rows to a frame or an array, at an amortised cost that does not depend on its length."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from emocell.arrays import Array

_GROWTH_FACTOR = 8
_MIN_CHUNK_SIZE = 256


def find_merge_start(chunk_sizes: Sequence[int], max_size: float = np.inf) -> int:
    """Return the index from which to merge the last chunks, so that sizes decrease geometrically.

    The merged chunk does not exceed `max_size`, unless it is the last chunk alone.
    """
    start = len(chunk_sizes) - 1
    merged_size = chunk_sizes[-1]
    while start:
        previous_size = chunk_sizes[start - 1]
        is_large_enough = previous_size >= max(_GROWTH_FACTOR * merged_size, _MIN_CHUNK_SIZE)
        if is_large_enough or previous_size + merged_size > max_size:
            break
        start -= 1
        merged_size += previous_size
    return start


def append_frame(frame: pl.DataFrame, new_rows: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` followed by `new_rows`. A column is copied in full only if its dtype must be widened."""
    if frame.dtypes != new_rows.dtypes:
        column_pairs = list(map(cast_to_common_dtype, frame, new_rows, strict=True))
        frame = pl.DataFrame([column for column, _ in column_pairs])
        new_rows = pl.DataFrame([column for _, column in column_pairs])
    chunk_sizes = [*frame.to_series().chunk_lengths(), len(new_rows)]
    unchanged_count = sum(chunk_sizes[: find_merge_start(chunk_sizes)])
    merged = frame.slice(unchanged_count).vstack(new_rows).rechunk()
    return frame.slice(0, unchanged_count).vstack(merged) if unchanged_count else merged


def cast_to_common_dtype(stored: pl.Series, new: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Cast both series to the dtype of `stored` if it can represent `new`, and otherwise to a wider dtype."""
    if stored.dtype == new.dtype:
        return stored, new
    if pl.String in (stored.dtype, new.dtype):
        return stored.cast(pl.String), new.cast(pl.String)
    if stored.dtype.is_integer() and new.dtype.is_integer():
        is_unsigned = stored.dtype.is_unsigned_integer() and new.dtype.is_unsigned_integer()
        wider_dtypes = (pl.UInt16, pl.UInt32) if is_unsigned else (pl.Int16, pl.Int32)
        for dtype in (stored.dtype, *wider_dtypes, pl.Int64):
            if _can_cast(new, dtype) and _can_cast(stored, dtype):
                return stored.cast(dtype), new.cast(dtype)
    return _cast_to_float(stored), _cast_to_float(new)


def _can_cast(integers: pl.Series, dtype: pl.DataType | type[pl.DataType]) -> bool:
    return integers.dtype == dtype or integers.cast(dtype, strict=False).null_count() == integers.null_count()


def _cast_to_float(numbers: pl.Series) -> pl.Series:
    return numbers if numbers.dtype == pl.Float64 else numbers.cast(pl.Float64).fill_null(np.nan)


class _AppendBuffer(np.ndarray):
    """An over-allocated array. Views share its leading rows, which are never modified."""

    # Holds the number of used rows. `pop` is atomic, so only one caller can claim the unused rows.
    unclaimed_offsets: dict[int, bool]


def append_array(array: Array, new_rows: Array) -> Array:
    """Return `array` followed by `new_rows`, sharing the buffer of `array` if its unused rows are unclaimed."""
    buffer = array.base
    row_count = len(array) + len(new_rows)
    if not (
        isinstance(buffer, _AppendBuffer)
        and row_count <= len(buffer)
        and buffer.unclaimed_offsets.pop(len(array), False)
    ):
        capacity = row_count + row_count // _GROWTH_FACTOR + _MIN_CHUNK_SIZE
        buffer = _AppendBuffer((capacity, *array.shape[1:]), array.dtype)
        buffer[: len(array)] = array
    buffer[len(array) : row_count] = new_rows
    buffer.unclaimed_offsets = {row_count: True}
    return np.ndarray((row_count, *array.shape[1:]), array.dtype, buffer)
