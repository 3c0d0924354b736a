"""Log densities and EM sufficient statistics of Gaussian mixtures, computed over tiles of points.

A component is given by its mean, the lower triangular factor W of its precision matrix (WᵀW = Σ⁻¹), and its log
normaliser: the log of its mixture weight times its density at the mean.
"""

import math

import numpy as np

from emocell.arrays import FloatArray, IntArray
from emocell.kernels.jit import fastmath_kernel, inline_function, kernel
from emocell.kernels.pairwise import TILE_SIZE, load_tile
from emocell.kernels.simd import exp, log

_PIVOT_TOLERANCE = 1e-14  # relative to the variance; a smaller pivot is rounding error


@kernel
def compute_precisions_cholesky(covariances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the inverse Cholesky factor and the unweighted log normaliser of each covariance matrix.

    `covariances` has shape (n_components, n_axes, n_axes). The normaliser is NaN if a matrix is not positive definite.
    The factor is inverted row by row as it is computed; at these sizes that is faster than a LAPACK call.
    """
    component_count, axis_count, _ = covariances.shape
    precisions_cholesky = np.zeros((component_count, axis_count, axis_count))
    log_normalizers = np.zeros(component_count)
    cholesky = np.zeros((axis_count, axis_count))
    for k in range(component_count):
        for i in range(axis_count):
            precisions_cholesky[k, i, i] = 1.0
            for j in range(i + 1):
                residual = covariances[k, i, j]
                for column in range(j):
                    residual -= cholesky[i, column] * cholesky[j, column]
                if j < i:
                    cholesky[i, j] = residual / cholesky[j, j]
                    for column in range(j + 1):
                        precisions_cholesky[k, i, column] -= cholesky[i, j] * precisions_cholesky[k, j, column]
                else:
                    is_positive = residual > _PIVOT_TOLERANCE * covariances[k, i, i]
                    cholesky[i, i] = math.sqrt(residual) if is_positive else np.nan
            for column in range(i + 1):
                precisions_cholesky[k, i, column] /= cholesky[i, i]
            log_normalizers[k] -= math.log(math.sqrt(2 * math.pi) * cholesky[i, i])
    return precisions_cholesky, log_normalizers


@inline_function
def _fill_weighted_logpdf(
    tile: FloatArray,
    point_count: int,
    mean: FloatArray,
    precision_cholesky: FloatArray,
    log_normalizer: float,
    whitened: FloatArray,
    out: FloatArray,
) -> None:
    """Write one component's weighted log density at each point of `tile`. `whitened` is scratch, and stays zeroed."""
    if len(mean) == 2:  # single-pass specialisation for valence and arousal
        mean_x, mean_y = mean[0], mean[1]
        w00, w10, w11 = precision_cholesky[0, 0], precision_cholesky[1, 0], precision_cholesky[1, 1]
        for j in range(point_count):
            x = tile[0, j] - mean_x
            y = tile[1, j] - mean_y
            out[j] = log_normalizer - 0.5 * ((w00 * x) ** 2 + (w10 * x + w11 * y) ** 2)
        return
    for j in range(point_count):
        out[j] = log_normalizer
    for row in range(len(mean)):
        for axis in range(row + 1):
            coefficient = precision_cholesky[row, axis]
            axis_mean = mean[axis]
            for j in range(point_count):
                whitened[j] += coefficient * (tile[axis, j] - axis_mean)
        for j in range(point_count):
            out[j] -= 0.5 * whitened[j] * whitened[j]
            whitened[j] = 0.0


@fastmath_kernel
def _evaluate_mixture(
    tile: FloatArray,
    point_count: int,
    means: FloatArray,
    precisions_cholesky: FloatArray,
    log_normalizers: FloatArray,
    out: FloatArray,
) -> None:
    """Evaluate a mixture of K components at each point of `tile`, by log-sum-exp.

    `out` has K + 3 rows. The first K receive the unnormalised responsibilities, row K their sum, and row K + 1 the log
    density. The last row is scratch, and must be zeroed.
    """
    component_count = len(log_normalizers)
    totals = out[component_count]
    log_densities = out[component_count + 1]  # holds the maximum over the components until the last loop
    whitened = out[component_count + 2]
    for j in range(point_count):
        totals[j] = 0.0
        log_densities[j] = -1.7e308
    for k in range(component_count):
        terms = out[k]
        _fill_weighted_logpdf(tile, point_count, means[k], precisions_cholesky[k], log_normalizers[k], whitened, terms)
        for j in range(point_count):
            log_densities[j] = max(log_densities[j], terms[j])
    if component_count == 1:
        for j in range(point_count):
            log_densities[j] = out[0, j]
            out[0, j] = 1.0
            totals[j] = 1.0
        return
    for k in range(component_count):
        terms = out[k]
        for j in range(point_count):
            terms[j] = exp(terms[j] - log_densities[j])
            totals[j] += terms[j]
    for j in range(point_count):
        log_densities[j] += log(totals[j])


@fastmath_kernel
def fill_logpdf(
    points: FloatArray, means: FloatArray, precisions_cholesky: FloatArray, log_normalizers: FloatArray, out: FloatArray
) -> bool:
    """Write the mixture's log density at `points[i]` to `out[i]`, and return whether all the points are valid."""
    tile_width = min(TILE_SIZE, len(points))
    tile = np.zeros((points.shape[1], tile_width))
    scratch = np.zeros((len(log_normalizers) + 3, tile_width))
    is_valid = True
    for start in range(0, len(points), TILE_SIZE):
        point_count = min(TILE_SIZE, len(points) - start)
        is_valid &= load_tile(points, start, point_count, tile)
        _evaluate_mixture(tile, point_count, means, precisions_cholesky, log_normalizers, scratch)
        tile_out = out[start:]
        log_densities = scratch[len(log_normalizers) + 1]
        for j in range(point_count):
            tile_out[j] = log_densities[j]
    return is_valid


@inline_function
def _accumulate_moments(
    tile: FloatArray,
    point_count: int,
    mean: FloatArray,
    responsibilities: FloatArray,
    scales: FloatArray,
    moments: FloatArray,
) -> None:
    """Add Σ r·vvᵀ to the lower triangle of `moments`, where r = `responsibilities * scales` and v = (x − mean, 1).

    The last row of `tile` must be all ones. `responsibilities` may be overwritten.
    """
    axis_count = len(mean)
    if axis_count == 2:
        mean_x, mean_y = mean[0], mean[1]
        sum_weight = sum_x = sum_y = sum_xx = sum_xy = sum_yy = 0.0
        for j in range(point_count):
            weight = responsibilities[j] * scales[j]
            x = tile[0, j] - mean_x
            y = tile[1, j] - mean_y
            sum_weight += weight
            sum_x += weight * x
            sum_y += weight * y
            sum_xx += weight * x * x
            sum_xy += weight * x * y
            sum_yy += weight * y * y
        moments[0, 0] += sum_xx
        moments[1, 0] += sum_xy
        moments[1, 1] += sum_yy
        moments[2, 0] += sum_x
        moments[2, 1] += sum_y
        moments[2, 2] += sum_weight
        return
    for j in range(point_count):
        responsibilities[j] *= scales[j]
    for row in range(axis_count + 1):
        for column in range(row + 1):
            row_mean = mean[row] if row < axis_count else 0.0
            column_mean = mean[column] if column < axis_count else 0.0
            total = 0.0
            for j in range(point_count):
                total += responsibilities[j] * (tile[row, j] - row_mean) * (tile[column, j] - column_mean)
            moments[row, column] += total


@fastmath_kernel
def accumulate_em_statistics(
    points: FloatArray,
    weights: FloatArray,
    segments: IntArray,
    means: FloatArray,
    precisions_cholesky: FloatArray,
    log_normalizers: FloatArray,
    moments: FloatArray,
    log_likelihoods: FloatArray,
) -> None:
    """Run the E step of a batch of mixtures, each on segments of the weighted `points`.

    A row of `segments` is (mixture index, start, stop). The component parameters have the mixture as their first
    dimension. The sufficient statistics are added to `moments`, of shape (n_segments, n_components, n_axes + 1,
    n_axes + 1), and to `log_likelihoods`. Moments are centred on the current means, which avoids cancellation.
    """
    component_count = log_normalizers.shape[1]
    tile = np.zeros((points.shape[1] + 1, TILE_SIZE))
    for j in range(TILE_SIZE):
        tile[-1, j] = 1.0
    scratch = np.zeros((component_count + 3, TILE_SIZE))
    scales = scratch[component_count]
    log_densities = scratch[component_count + 1]

    for segment in range(len(segments)):
        mixture = segments[segment, 0]
        stop = segments[segment, 2]
        for start in range(segments[segment, 1], stop, TILE_SIZE):
            point_count = min(TILE_SIZE, stop - start)
            tile_weights = weights[start:]
            load_tile(points, start, point_count, tile)
            _evaluate_mixture(
                tile, point_count, means[mixture], precisions_cholesky[mixture], log_normalizers[mixture], scratch
            )
            log_likelihood = 0.0
            for j in range(point_count):
                log_likelihood += tile_weights[j] * log_densities[j]
                scales[j] = tile_weights[j] / scales[j]
            log_likelihoods[segment] += log_likelihood
            for k in range(component_count):
                _accumulate_moments(tile, point_count, means[mixture, k], scratch[k], scales, moments[segment, k])
