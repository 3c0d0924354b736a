"""The dense kernels for one point or one pair, callable from Numba code and from Python.

They accept float32 and float64 arrays in any layout. They check shapes, since Numba does not check bounds, but not
values: NaN propagates, and a covariance that is not positive definite gives NaN.

Examples
--------
>>> import numba
>>> @numba.njit
... def compute_path_length(points):
...     return sum([pseudodistance(points[i - 1], points[i]) for i in range(1, len(points))])
>>> compute_path_length(np.array([[0.0, 0.0], [3.0, 4.0], [3.0, 5.0]]))
6.0
"""

import math

import numpy as np

from emocell.arrays import Array
from emocell.errors import InputError
from emocell.kernels.jit import interpretable_kernel

__all__ = ["fnn_similarity", "gaussian_logpdf", "membership", "mixture_logpdf", "pseudodistance"]


@interpretable_kernel
def pseudodistance(a: Array, b: Array, radius_a: float = 0.0, radius_b: float = 0.0) -> float:
    """Compute the distance between two balls.

    Parameters
    ----------
    a, b : ndarray of shape (n_axes,)
        The centres.
    radius_a, radius_b : float, default=0
        The radii.

    Returns
    -------
    float
        max(0, ‖a − b‖ − radius_a − radius_b).

    Raises
    ------
    InputError
        If `a` and `b` differ in length.
    """
    if len(a) != len(b):
        raise InputError("a and b must have the same number of axes.")
    squared_distance = 0.0
    for axis in range(len(a)):
        squared_distance += (np.float64(a[axis]) - b[axis]) ** 2
    distance = math.sqrt(squared_distance) - (radius_a + radius_b)
    return 0.0 if distance < 0 else distance


@interpretable_kernel
def membership(distance: float, centre: float, spread: float) -> float:
    """Compute the membership in a cell at a pseudodistance from its kernel.

    Parameters
    ----------
    distance : float
        The non-negative pseudodistance d.
    centre, spread : float
        The location c and the positive scale σ of the cell's reach, a normal distribution truncated at 0.

    Returns
    -------
    float
        Φ((c − d)/σ) / Φ(c/σ).
    """
    scale = math.sqrt(0.5) / spread
    return math.erfc((distance - centre) * scale) / math.erfc(-centre * scale)


@interpretable_kernel
def gaussian_logpdf(x: Array, mean: Array, covariance: Array) -> float:
    """Compute the log density of a multivariate normal distribution at one point.

    Parameters
    ----------
    x, mean : ndarray of shape (n_axes,)
        The point and the mean.
    covariance : ndarray of shape (n_axes, n_axes)
        Only its lower triangle is read. It is factorised on every call.

    Returns
    -------
    float
        The log density.

    Raises
    ------
    InputError
        If the shapes are incompatible.
    """
    axis_count = len(x)
    if len(mean) != axis_count or covariance.shape != (axis_count, axis_count):
        raise InputError("x, mean and covariance must have the same number of axes.")
    # The Cholesky recurrence, applied to x − mean as an extra row, also performs the forward substitution.
    cholesky = np.empty((axis_count + 1, axis_count))
    deviance = axis_count * math.log(2 * math.pi)
    for j in range(axis_count):
        for i in range(j, axis_count + 1):
            residual = np.float64(covariance[i, j]) if i < axis_count else np.float64(x[j]) - mean[j]
            for k in range(j):
                residual -= cholesky[i, k] * cholesky[j, k]
            cholesky[i, j] = np.sqrt(residual) if i == j else residual / cholesky[j, j]
        deviance += 2 * np.log(cholesky[j, j]) + cholesky[axis_count, j] ** 2
    return -0.5 * deviance


@interpretable_kernel
def mixture_logpdf(x: Array, weights: Array, means: Array, covariances: Array) -> float:
    """Compute the log density of a Gaussian mixture at one point.

    Parameters
    ----------
    x : ndarray of shape (n_axes,)
        The point.
    weights : ndarray of shape (n_components,)
        Mixture weights. They are normalised to sum to 1.
    means : ndarray of shape (n_components, n_axes)
        The component means.
    covariances : ndarray of shape (n_components, n_axes, n_axes)
        Only their lower triangles are read. They are factorised on every call.

    Returns
    -------
    float
        The log density.

    Raises
    ------
    InputError
        If the shapes are incompatible.
    """
    if not len(weights) == len(means) == len(covariances):
        raise InputError("weights, means and covariances must have the same number of components.")
    log_density = -np.inf
    total_weight = 0.0
    for k in range(len(weights)):
        log_term = np.log(np.float64(weights[k])) + gaussian_logpdf(x, means[k], covariances[k])
        log_density = np.logaddexp(log_density, log_term)
        total_weight += weights[k]
    return log_density - math.log(total_weight)


@interpretable_kernel
def fnn_similarity(a: Array, b: Array, weights: Array, sigma: Array) -> float:
    """Compute the fuzzy nearest neighbour similarity of two cases.

    Parameters
    ----------
    a, b : ndarray of shape (n_features, n_axes)
        One point per feature. d_f is the Euclidean distance between `a[f]` and `b[f]`.
    weights, sigma : ndarray of shape (n_features,)
        The weight and the length scale of each feature.

    Returns
    -------
    float
        Σ w_f·2Φ(−d_f/σ_f) / Σ w_f.

    Raises
    ------
    InputError
        If the shapes are incompatible.
    """
    if not len(a) == len(b) == len(weights) == len(sigma):
        raise InputError("a, b, weights and sigma must have the same number of features.")
    weighted_sum = 0.0
    total_weight = 0.0
    for feature_index in range(len(weights)):
        distance = pseudodistance(a[feature_index], b[feature_index], 0.0, 0.0)
        weighted_sum += weights[feature_index] * math.erfc(distance * math.sqrt(0.5) / sigma[feature_index])
        total_weight += weights[feature_index]
    return weighted_sum / total_weight
