"""Conversion of arrays, mappings and tables to points in an emotion space."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from emocell.arrays import FloatArray, as_readonly_array
from emocell.errors import InputError, format_count, format_list, format_suggestion, format_value, warn_input
from emocell.fork_proxy import call_fork_safe
from emocell.io.catalog import Table, read_typed_frame
from emocell.kernels.dense import as_real_array, check_finite
from emocell.validation import as_list

type PointsLike = ArrayLike | Mapping[str, ArrayLike] | Table
"""An array with one point per row, a single point, or a table or mapping with one column per axis."""


def check_names(names: str | Sequence[str], parameter: str = "axes") -> tuple[str, ...]:
    """Return one or more distinct column names as a tuple, or raise."""
    name_list = as_list(names)
    if not name_list or not all(isinstance(name, str) for name in name_list) or len(set(name_list)) < len(name_list):
        raise InputError(f"{parameter} must be a name or a list of distinct names, not {format_value(names)}.")
    return tuple(map(str, name_list))


def read_points(
    X: PointsLike, axes: tuple[str, ...] | None, parameter: str, axis_count: int | None = None
) -> tuple[FloatArray, tuple[str, ...] | None]:
    """Convert `X` to a finite array of shape (n_points, n_axes), and return it with its axis names, if any.

    A 1-D array is a single point if `axis_count` or `axes` implies several axes, and otherwise a single axis.
    """
    columns = _get_named_columns(X, axes)
    if columns is not None:
        axes = axes or check_names(list(columns.keys()), f"The columns of {parameter}")
        return check_finite(_stack_numeric_columns(columns, axes, parameter), parameter), axes
    points = check_finite(as_real_array(X, parameter), parameter)
    if points.ndim == 1:
        points = points[None] if (axis_count or len(axes or ())) > 1 else points[:, None]
    if points.ndim != 2 or points.shape[1] == 0:
        raise InputError(f"{parameter} must have shape (n_points, n_axes), not {points.shape}.")
    return points, axes


def select_complete_rows(
    frame: pl.DataFrame, key_names: Sequence[str], value_names: Sequence[str]
) -> tuple[pl.DataFrame, FloatArray]:
    """Return the key columns and the value matrix of `frame`. Rows with a missing value are dropped, with a warning."""
    _require_columns(frame.to_dict(), key_names, "table")
    keys = frame[list(key_names)].fill_nan(None)
    values = _stack_numeric_columns(frame.to_dict(), value_names, "table")
    is_incomplete = np.isnan(values).any(axis=1) | np.any([column.is_null().to_numpy() for column in keys], axis=0)
    column_list = format_list([*key_names, *value_names])
    if is_incomplete.all():
        raise InputError(f"No row of the table has a value in each of {column_list}.")
    if is_incomplete.any():
        warn_input(f"Dropped {format_count(int(is_incomplete.sum()), 'row')} with a missing value in {column_list}.")
        keys = keys.filter(~is_incomplete)
        values = values[~is_incomplete]
    return keys, check_finite(as_readonly_array(values), "The table's ratings")


def _get_named_columns(X: Any, axes: tuple[str, ...] | None) -> Mapping[str, Any] | None:
    """Return the columns of `X` by name, or None if it has no column names."""
    if isinstance(X, Mapping):
        return X
    if isinstance(X, list) and X and all(isinstance(row, Mapping) for row in X):
        return {key: [row.get(key) for row in X] for key in X[0]}
    has_named_columns = hasattr(X, "columns") and not all(isinstance(name, int) for name in X.columns)
    if has_named_columns or isinstance(X, str | PathLike):
        return call_fork_safe(read_typed_frame, X).to_dict()
    is_named_row = hasattr(X, "keys") and axes is not None and any(axis in X for axis in axes)  # A pandas Series.
    return dict(X) if is_named_row else None


def _require_columns(columns: Mapping[str, Any], names: Sequence[str], parameter: str) -> None:
    for name in names:
        if name not in columns:
            raise InputError(f"{parameter} has no column {format_value(name)}. {format_suggestion(name, columns)}")


def _stack_numeric_columns(columns: Mapping[str, Any], names: Sequence[str], parameter: str) -> FloatArray:
    """Return the columns `names` as a matrix, with NaN for missing values."""
    _require_columns(columns, names, parameter)
    arrays = []
    for name in names:
        column = columns[name]
        values = column.to_numpy() if isinstance(column, pl.Series) else column
        arrays.append(as_real_array(values, f"{parameter}[{format_value(name)}]"))
    if any(array.shape != (len(arrays[0]),) for array in arrays):
        raise InputError(f"The columns {format_list(names)} of {parameter} must be 1-D and of equal length.")
    return as_real_array(np.column_stack(arrays), parameter)
