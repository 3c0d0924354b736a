"""Casts of text columns to `Enum`, which take most of the time of encoding a large frame."""

import struct
from collections.abc import Mapping

import numpy as np
import polars as pl

lazy from emocell.io.arrow_views import visit_string_views
lazy from emocell.kernels.string_lookup import look_up_views

_MIN_ROWS_FOR_KERNEL = 200_000  # Fewer do not repay loading it.
_MAX_KERNEL_CATEGORIES = 255
_MAX_INLINE_BYTES = 12


def cast_to_enums(frame: pl.DataFrame, dtypes: Mapping[str, pl.Enum]) -> dict[str, pl.Series]:
    """Cast the columns named in `dtypes`, and omit those that have a value outside their categories."""
    columns = {name: _try_cast_short_strings(frame.get_column(name), dtype) for name, dtype in dtypes.items()}
    casts = [
        pl.nth(frame.get_column_index(name)).cast(dtypes[name], strict=False)
        for name, column in columns.items()
        if column is None
    ]
    columns.update(frame.select(casts).to_dict())
    return {
        name: column
        for name, column in columns.items()
        if column is not None and column.null_count() == frame.get_column(name).null_count()
    }


def _try_cast_short_strings(series: pl.Series, dtype: pl.Enum) -> pl.Series | None:
    """Return `series.cast(dtype, strict=False)` several times faster than Polars, or None if the kernel cannot."""
    if len(series) < _MIN_ROWS_FOR_KERNEL or series.dtype != pl.String:
        return None
    categories = [category.encode() for category in dtype.categories]
    if not 0 < len(categories) <= _MAX_KERNEL_CATEGORIES or max(map(len, categories)) > _MAX_INLINE_BYTES:
        return None
    key_bytes = b"".join(struct.pack("=i12s", len(category), category) for category in categories)
    keys = np.frombuffer(key_bytes, np.uint64).reshape(-1, 2)
    codes = np.empty(len(series), np.uint8)
    if not visit_string_views(series, lambda rows, views: look_up_views(views, keys, codes[rows])):
        return None
    if series.has_nulls():
        np.maximum(codes, series.alias("").is_null().to_numpy() * np.uint8(len(keys)), out=codes)
    values = dtype.categories.cast(dtype)
    if codes.max() == len(keys):
        values = values.extend_constant(None, 1).rechunk()
    return values[pl.Series(codes)].alias(series.name)
