"""The public array functions, and the array validation that they share with `emocell.cells`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emocell.arrays import MAX_MAGNITUDE, FloatArray, as_readonly_array
from emocell.errors import InputError
from emocell.kernels.gaussian_mixture import compute_precisions_cholesky, fill_logpdf
from emocell.kernels.pairwise import TILE_SIZE, fill_fnn_similarities, fill_pseudodistances, has_valid_values
from emocell.parallel import map_chunks

_OPERATIONS_PER_CHUNK = 1 << 23  # approximate; large enough to amortise waking a thread
_MIN_OPERATIONS_FOR_CHUNKING = 4096
_MIN_SIGMA = 1e-300
_SYMMETRY_TOLERANCE = 1e-5  # in units of correlation
_NO_RADII = as_readonly_array([])


def pseudodistances(
    A: ArrayLike,
    B: ArrayLike,
    *,
    radii_a: ArrayLike | None = None,
    radii_b: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> FloatArray:
    """Compute the distance between each pair of balls: max(0, ‖a − b‖ − R_a − R_b).

    Parameters
    ----------
    A, B : array-like of shape (n, n_axes) and (m, n_axes)
        The centres.
    radii_a, radii_b : float or array-like of shape (n,) and (m,), optional
        The radii. The default, 0, gives the Euclidean distance.
    n_jobs : int, optional
        Number of threads. By default, one per CPU.

    Returns
    -------
    ndarray of shape (n, m)
        The pseudodistances, as float64.

    Raises
    ------
    InputError
        If the shapes are incompatible, a value is not finite or exceeds 1e150 in magnitude, or a radius is negative.

    Examples
    --------
    >>> pseudodistances([[0, 0]], [[3, 4], [0, 1]], radii_b=2)
    array([[3., 0.]])
    """
    a = as_real_array(A, "A")
    b = as_real_array(B, "B")
    if a.ndim != 2 or b.ndim != 2 or not 0 < a.shape[1] == b.shape[1]:
        raise InputError(f"A and B must have shapes (n, n_axes) and (m, n_axes); got {a.shape} and {b.shape}.")
    a_radii = _NO_RADII if radii_a is None else check_non_negative(radii_a, "radii_a", len(a), "row of A")
    b_radii = _NO_RADII if radii_b is None else check_non_negative(radii_b, "radii_b", len(b), "row of B")
    if n_jobs is None and a.size * len(b) < _MIN_OPERATIONS_FOR_CHUNKING:
        out = np.empty((len(a), len(b)))
        if fill_pseudodistances(a, b, a_radii, b_radii, 0, out):
            return out

    def fill_block(is_transposed: bool, rows: slice, columns: slice, out: FloatArray) -> bool:
        if is_transposed:
            return fill_pseudodistances(b[rows], a[columns], b_radii[rows], a_radii[columns], columns.start, out)
        return fill_pseudodistances(a[rows], b[columns], a_radii[rows], b_radii[columns], columns.start, out)

    return _compute_pairwise(fill_block, a, b, 16 + a.shape[1], n_jobs)


def fnn_similarity(
    A: ArrayLike, B: ArrayLike, weights: ArrayLike, sigma: ArrayLike, *, n_jobs: int | None = None
) -> FloatArray:
    """Compute the fuzzy nearest neighbour similarity of each pair of cases: Σ w_f·2Φ(−d_f/σ_f) / Σ w_f.

    Parameters
    ----------
    A, B : array-like of shape (n, n_features, n_axes) and (m, n_features, n_axes)
        One point per case and feature. d_f is the Euclidean distance between the points of two cases for feature f.
    weights : float or array-like of shape (n_features,)
        Non-negative feature weights.
    sigma : float or array-like of shape (n_features,)
        The positive length scale of each feature.
    n_jobs : int, optional
        Number of threads. By default, one per CPU.

    Returns
    -------
    ndarray of shape (n, m)
        Similarities in [0, 1], as float64. Equal cases score exactly 1.

    Raises
    ------
    InputError
        If the shapes are incompatible, a value is not finite or exceeds 1e150 in magnitude, a weight is negative, all
        weights are 0, or a sigma is not positive.

    Examples
    --------
    >>> case, other = [[0, 0], [1, 1]], [[0, 0], [1, 2]]
    >>> fnn_similarity([case], [case, other], weights=[1, 3], sigma=1).round(3)
    array([[1.   , 0.488]])
    """
    a = as_real_array(A, "A")
    b = as_real_array(B, "B")
    if a.ndim != 3 or a.shape[1:] != b.shape[1:] or 0 in a.shape[1:]:
        raise InputError(
            f"A and B must have shapes (n, n_features, n_axes) and (m, n_features, n_axes); got {a.shape} and "
            f"{b.shape}."
        )
    feature_count, axis_count = a.shape[1:]
    feature_weights = check_weights(weights, feature_count, "feature")
    sigmas = check_non_negative(sigma, "sigma", feature_count, "feature")
    if sigmas.min() < _MIN_SIGMA:
        raise InputError(
            f"sigma[{sigmas.argmin()}] is {sigmas.min():g}, but must be at least {_MIN_SIGMA:g}. "
            "To ignore a feature, set its weight to 0."
        )
    flat_a = a.reshape(len(a), feature_count * axis_count)
    flat_b = b.reshape(len(b), feature_count * axis_count)

    def fill_block(is_transposed: bool, rows: slice, columns: slice, out: FloatArray) -> bool:
        left, right = (flat_b, flat_a) if is_transposed else (flat_a, flat_b)
        return fill_fnn_similarities(left[rows], right[columns], feature_weights, sigmas, columns.start, out)

    return _compute_pairwise(fill_block, a, b, feature_count * (32 + axis_count), n_jobs)


def _compute_pairwise(
    fill_block: Callable[[bool, slice, slice, FloatArray], bool],
    a: FloatArray,
    b: FloatArray,
    operations_per_pair: int,
    n_jobs: int | None,
) -> FloatArray:
    """Compute the matrix of a symmetric function of `a[i]` and `b[j]`, in parallel blocks.

    `fill_block(is_transposed, rows, columns, out[rows])` returns False if its input has an invalid value.
    """
    is_transposed = len(b) < 16 < len(a)  # the kernels vectorise over the columns
    row_count, column_count = (len(b), len(a)) if is_transposed else (len(a), len(b))
    out = np.empty((row_count, column_count))
    # At least 64 rows, to amortise the transposition of a tile.
    block_height = max(64, _OPERATIONS_PER_CHUNK // (operations_per_pair * max(column_count, 1)))
    operations_per_column = operations_per_pair * max(min(block_height, row_count), 4)
    block_width = max(TILE_SIZE, 2 * _OPERATIONS_PER_CHUNK // operations_per_column // TILE_SIZE * TILE_SIZE)
    blocks_per_row = max(1, math.ceil(column_count / block_width))

    def process_block(chunk: slice) -> bool:
        block_row, block_column = divmod(chunk.start, blocks_per_row)
        rows = slice(block_row * block_height, (block_row + 1) * block_height)
        columns = slice(block_column * block_width, (block_column + 1) * block_width)
        return fill_block(is_transposed, rows, columns, out[rows])

    if not all(map_chunks(process_block, math.ceil(row_count / block_height) * blocks_per_row, 1, n_jobs)):
        check_finite(a, "A")
        check_finite(b, "B")
    return np.ascontiguousarray(out.T) if is_transposed else out


def gaussian_logpdf(X: ArrayLike, mean: ArrayLike, covariance: ArrayLike, *, n_jobs: int | None = None) -> FloatArray:
    """Compute the log density of a multivariate normal distribution at each point.

    Parameters
    ----------
    X : array-like of shape (n, n_axes)
        The points.
    mean : array-like of shape (n_axes,)
        The mean.
    covariance : array-like of shape (n_axes, n_axes)
        A symmetric positive definite matrix.
    n_jobs : int, optional
        Number of threads. By default, one per CPU.

    Returns
    -------
    ndarray of shape (n,)
        The log densities, as float64.

    Raises
    ------
    InputError
        If the shapes are incompatible, a value is not finite or exceeds 1e150 in magnitude, or `covariance` is not
        symmetric positive definite.

    Examples
    --------
    >>> gaussian_logpdf([[0, 0], [3, 4]], [0, 0], [[1, 0], [0, 1]]).round(3)
    array([ -1.838, -14.338])
    """
    points = _as_point_matrix(X)
    axis_count = points.shape[1]
    mean_vector = check_shape(mean, "mean", (axis_count,), "one value per column of X")
    matrix = check_shape(covariance, "covariance", (axis_count, axis_count), "one row and column per column of X")
    return _compute_logpdf(points, mean_vector[None], *factor_covariances(matrix[None], "covariance"), n_jobs)


def mixture_logpdf(
    X: ArrayLike, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, *, n_jobs: int | None = None
) -> FloatArray:
    """Compute the log density of a Gaussian mixture at each point.

    The components are summed in log space, so the result is accurate where the density itself underflows.

    Parameters
    ----------
    X : array-like of shape (n, n_axes)
        The points.
    weights : float or array-like of shape (n_components,)
        Non-negative mixture weights. They are normalised to sum to 1.
    means : array-like of shape (n_components, n_axes)
        The component means.
    covariances : array-like of shape (n_components, n_axes, n_axes)
        Symmetric positive definite matrices.
    n_jobs : int, optional
        Number of threads. By default, one per CPU.

    Returns
    -------
    ndarray of shape (n,)
        The log densities, as float64.

    Raises
    ------
    InputError
        If the shapes are incompatible, a value is not finite or exceeds 1e150 in magnitude, a weight is negative, all
        weights are 0, or a covariance is not symmetric positive definite.

    Examples
    --------
    >>> mixture_logpdf([[0], [100]], [0.5, 0.5], [[-1], [1]], [[[1]], [[1]]]).round(2).tolist()
    [-1.42, -4902.11]
    """
    points = _as_point_matrix(X)
    axis_count = points.shape[1]
    mean_matrix = as_real_array(means, "means")
    component_count = len(mean_matrix)
    check_shape(mean_matrix, "means", (component_count, axis_count), "one row per component, with the columns of X")
    mixture_weights = check_weights(weights, component_count, "component")
    matrices = check_shape(
        covariances, "covariances", (component_count, axis_count, axis_count), "one full matrix per component"
    )
    precisions_cholesky, log_normalizers = factor_covariances(matrices, "covariances")

    is_active = mixture_weights > 0
    log_normalizers = log_normalizers[is_active] + np.log(mixture_weights[is_active]) - math.log(mixture_weights.sum())
    return _compute_logpdf(points, mean_matrix[is_active], precisions_cholesky[is_active], log_normalizers, n_jobs)


def _as_point_matrix(X: ArrayLike) -> FloatArray:
    points = as_real_array(X, "X")
    if points.ndim != 2 or points.shape[1] == 0:
        raise InputError(f"X must have shape (n, n_axes); got {points.shape}. Pass a single point as [point].")
    return points


def _compute_logpdf(
    points: FloatArray,
    means: FloatArray,
    precisions_cholesky: FloatArray,
    log_normalizers: FloatArray,
    n_jobs: int | None,
) -> FloatArray:
    component_count, axis_count = means.shape
    parameters = as_readonly_array(means), as_readonly_array(precisions_cholesky), as_readonly_array(log_normalizers)
    out = np.empty(len(points))
    chunk_size = max(TILE_SIZE, _OPERATIONS_PER_CHUNK // (32 + component_count * (16 + axis_count**2)))
    if not all(
        map_chunks(lambda rows: fill_logpdf(points[rows], *parameters, out[rows]), len(out), chunk_size, n_jobs)
    ):
        check_finite(points, "X")
    return out


def as_real_array(values: Any, name: str) -> FloatArray:
    """Convert the argument `name` to a read-only C-contiguous float64 array. Masked elements become NaN."""
    try:
        if type(values) is not np.ndarray:
            values = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else np.asarray(values)
        if values.dtype.kind in "fiubO":
            return as_readonly_array(values)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from error
    raise InputError(f"{name} must contain real numbers; got dtype {np.asarray(values).dtype}.")


def check_finite(values: FloatArray, name: str) -> FloatArray:
    """Return `values`, or raise at the first element that is NaN or exceeds `MAX_MAGNITUDE` in absolute value."""
    if not has_valid_values(values.reshape(1, -1)):
        index = tuple(np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[0])
        raise InputError(
            f"{name}[{', '.join(map(str, index))}] is {values[index]}. Values must be finite and at most "
            f"{MAX_MAGNITUDE:g} in magnitude; drop or impute the others."
        )
    return values


def check_shape(values: ArrayLike, name: str, expected_shape: tuple[int, ...], description: str) -> FloatArray:
    """Return `values` as a finite array of `expected_shape`. `description` explains that shape in the error."""
    array = as_real_array(values, name)
    if array.shape != expected_shape:
        raise InputError(f"{name} has shape {array.shape}; expected {expected_shape}: {description}.")
    return check_finite(array, name)


def check_non_negative(values: ArrayLike, name: str, item_count: int, item_name: str) -> FloatArray:
    """Return `values` as `item_count` finite non-negative numbers. A scalar is broadcast."""
    array = as_real_array(values, name)
    if array.shape == (1,) and np.ndim(values) == 0:
        array = np.full(item_count, array[0])
    array = check_shape(array, name, (item_count,), f"one number for each {item_name}")
    if item_count and array.min() < 0:
        raise InputError(f"{name}[{array.argmin()}] is {array.min():g}, but {name} cannot be negative.")
    return array


def check_weights(values: ArrayLike, item_count: int, item_name: str) -> FloatArray:
    """Return `values` as `item_count` non-negative weights, of which at least one is positive."""
    weights = check_non_negative(values, "weights", item_count, item_name)
    if not weights.any():
        raise InputError(f"Every weight is 0. At least one {item_name} must have a positive weight.")
    return weights


def factor_covariances(covariances: FloatArray, name: str) -> tuple[FloatArray, FloatArray]:
    """Return `compute_precisions_cholesky(covariances)`, or raise unless all are symmetric positive definite."""
    if (covariances != covariances.mT).any():
        sd = np.sqrt(np.abs(covariances.diagonal(axis1=1, axis2=2)))
        if (np.abs(covariances - covariances.mT) > _SYMMETRY_TOLERANCE * sd[:, :, None] * sd[:, None, :]).any():
            raise InputError(f"{name} must be symmetric. For a Cholesky factor L, pass L @ L.T.")
    precisions_cholesky, log_normalizers = compute_precisions_cholesky(as_readonly_array(covariances))
    if math.isnan(log_normalizers.sum()):
        subscript = f"[{np.isnan(log_normalizers).argmax()}]" if len(log_normalizers) > 1 else ""
        raise InputError(
            f"{name}{subscript} is not positive definite. Drop collinear axes, or add a small constant to its diagonal."
        )
    return precisions_cholesky, log_normalizers
