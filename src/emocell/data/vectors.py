"""Columns of vectors, such as embeddings: their validation, their storage as float32, and their principal axes."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from emocell.arrays import Array, FloatArray
from emocell.errors import Argument, InputError, format_value

MAX_DIMENSION = 16_384
MAX_COMPONENTS = 32
MAX_COORDINATE = 1e30  # The projections of smaller coordinates are finite in float32.

_MIN_EQUAL_LENGTH_FRACTION = 0.9
_AXIS_SAMPLE_VALUES = 2**21
_MIN_AXIS_SAMPLE_SIZE = 1_000
_FLOAT_LIST_REGEX = re.compile(r"\[(?=.*\.)(?:[-+.,\deE\s]|nan|NaN|inf)+\]", re.DOTALL)
_COORDINATE_PATTERN = r"[^\s,;\[\]()]+"


def are_vectors(series: pl.Series) -> bool:
    """Return whether `series` holds lists of floats, or their text in brackets, that mostly have the same length."""
    dtype = series.dtype
    if isinstance(dtype, pl.List | pl.Array):
        has_floats = dtype.inner.is_float()
    else:
        has_floats = bool(series.count() and _FLOAT_LIST_REGEX.fullmatch(str(series.first(ignore_nulls=True))))
    if not has_floats:
        return False
    lengths = _count_coordinates(_split_cells(series))
    length_counts = np.bincount(lengths, minlength=2)[1:]
    return bool(length_counts.argmax() > 0 and length_counts.max() >= _MIN_EQUAL_LENGTH_FRACTION * length_counts.sum())


def parse_vectors(series: pl.Series, dimension: int) -> Array:
    """Convert lists, or their text, to a float32 array of shape (n_rows, dimension). An empty cell is a row of NaN.

    If `dimension` is 0, it is the most frequent length. Raise for any other length, and for a value that is not finite.
    """
    name = format_value(series.name)
    cells = _split_cells(series)
    lengths = _count_coordinates(cells)
    if not dimension:
        dimension = _choose_dimension(lengths, name)
    if len(invalid_rows := np.flatnonzero((lengths > 0) & (lengths != dimension))):
        row = invalid_rows[0]
        raise InputError(
            f"Row {row + 1:,}: {name} has the length {lengths[row]:,}; expected a vector of {dimension:,} numbers, or "
            "an empty cell."
        )

    present_rows = np.flatnonzero(lengths)
    vectors = np.full((len(series), dimension), np.nan, np.float32)
    if len(present_rows):
        coordinates = (cells if lengths.all() else cells.gather(present_rows)).explode()
        numbers = coordinates.cast(pl.Float32, strict=False).to_numpy()
        if not (numbers.min() >= -MAX_COORDINATE and numbers.max() <= MAX_COORDINATE):
            index = int(np.argmin(np.abs(numbers) <= MAX_COORDINATE))
            raise InputError(
                f"Row {present_rows[index // dimension] + 1:,}: coordinate {index % dimension + 1:,} of {name} is "
                f"{format_value(coordinates[index])}; expected a finite number of magnitude at most 1e30. For a "
                "missing vector, leave the cell empty."
            )
        vectors[present_rows] = numbers.reshape(-1, dimension)
    return vectors


def build_vector_series(name: str, values: Sequence[object]) -> pl.Series:
    """Convert Python `values`, each a sequence of numbers, its text or None, to an input of `parse_vectors`."""
    cells = []
    for row, value in enumerate(values, 1):
        try:
            numbers = re.findall(_COORDINATE_PATTERN, value) if isinstance(value, str) else value
            vector = np.empty(0) if value is None else np.asarray(numbers, float)
        except TypeError, ValueError:
            vector = np.empty(())
        if vector.ndim != 1:
            raise InputError(f"Row {row:,}: {format_value(name)} must be one list of numbers, not {value!s:.60}.")
        cells.append(vector.tolist())
    return pl.Series(name, cells, pl.List(pl.Float64))


def decode_vectors(encoded: pl.Series) -> pl.Series:
    """Replace the rows of NaN in a stored column with null."""
    is_present = pl.Series(~np.isnan(encoded.to_numpy()[:, 0]))
    return encoded if is_present.all() else encoded.zip_with(is_present, encoded.clear(len(encoded)))


def sample_vectors(vectors: Array) -> Array:
    """Return evenly spaced non-missing rows of `vectors`, enough to estimate their principal axes."""
    rows = np.flatnonzero(~np.isnan(vectors[:, 0]))
    sample_size = max(_AXIS_SAMPLE_VALUES // vectors.shape[1], _MIN_AXIS_SAMPLE_SIZE)
    return np.asarray(vectors[rows[:: len(rows) // sample_size + 1]])


def compute_principal_axes(sample: Array) -> FloatArray:
    """Return the leading principal axes of the non-empty `sample`: from 1 to `MAX_COMPONENTS` rows of unit length."""
    centered = sample - sample.mean(axis=0, dtype=float)
    is_wide = len(sample) < sample.shape[1]
    variances, eigenvectors = np.linalg.eigh(centered @ centered.T if is_wide else centered.T @ centered)
    if variances[-1] <= 0:
        return np.eye(1, sample.shape[1])
    axes = eigenvectors.T[variances > 1e-9 * variances[-1]][::-1][:MAX_COMPONENTS]
    axes = axes @ centered if is_wide else axes
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    return np.asarray(axes * (signs / np.linalg.norm(axes, axis=1))[:, None])


def project_vectors(vectors: Array, axis: FloatArray) -> FloatArray:
    """Return the coordinate of each row along `axis`. One dot product per row gives the same bits in every batch."""
    return np.asarray(np.vecdot(vectors, axis.astype(np.float32)), float)


def _split_cells(series: pl.Series) -> pl.Series:
    if isinstance(series.dtype, pl.List | pl.Array):
        return series
    return series.cast(pl.String).str.extract_all(_COORDINATE_PATTERN)


def _count_coordinates(cells: pl.Series) -> Array:
    lengths = cells.arr.len() if isinstance(cells.dtype, pl.Array) else cells.list.len()
    return np.asarray(lengths.fill_null(0).to_numpy() * cells.is_not_null().to_numpy())


def _choose_dimension(lengths: Array, name: str) -> int:
    if not lengths.any():
        raise InputError(t"{name} has no vector, so its dimension is unknown. Remove it from {Argument('kinds')}.")
    dimension = int(np.bincount(lengths[lengths > 0]).argmax())
    if dimension > MAX_DIMENSION:
        raise InputError(f"{name} has vectors of {dimension:,} numbers; the limit is {MAX_DIMENSION:,}.")
    return dimension
