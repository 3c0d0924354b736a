"""Kernels of the fuzzy classifiers: online data-cloud updates, Aizerman potentials and Gaussian KDE sums."""

import math
from typing import NamedTuple

import numpy as np

from emocell.arrays import FloatArray, IntArray, as_readonly_array
from emocell.kernels.jit import fastmath_kernel, inline_function, kernel
from emocell.kernels.nearest_neighbors import NeighborIndex
from emocell.kernels.simd import exp, log
from emocell.parallel import map_chunks

_BLOCK_SIZE = 256  # points whose coordinates stay in the L1 cache
_INITIAL_SQUARED_RADIUS = 1 - math.cos(math.radians(30))
_DENSITY_TOLERANCE = 1e-12  # the first two samples of a class have equal densities, up to rounding
_MAX_COORDINATES_PER_CALL = 2**26  # bounds the delay of KeyboardInterrupt
_MIN_ACCURATE_SUM = 1e-280  # in a smaller sum, the terms that underflow are not negligible


class _Clouds(NamedTuple):
    """The preallocated state of the data clouds of one class, updated in place."""

    focal_blocks: FloatArray  # focal points in the layout of `_transpose_blocks`; the last block is scratch
    sizes: IntArray
    squared_radii: FloatArray
    moments: FloatArray  # the mean of the class's samples, followed by their mean squared norm


class _Patterns(NamedTuple):
    """The parameters of Aizerman potentials. The last three have shape (n_patterns, n_axes, 2 sides)."""

    centers: FloatArray  # (n_patterns, n_dimensions)
    axes: FloatArray  # (n_patterns, n_dimensions, n_axes)
    extents: FloatArray
    border_odds: FloatArray  # 1/b − 1, where b is the membership at the extent
    exponents: FloatArray


def _transpose_blocks(points: FloatArray) -> FloatArray:
    """Rearrange `points` into zero-padded blocks of shape (n_blocks, n_dimensions, `_BLOCK_SIZE`)."""
    padded = np.concatenate([points, np.zeros((-len(points) % _BLOCK_SIZE, points.shape[1]))])
    return as_readonly_array(padded.reshape(-1, _BLOCK_SIZE, points.shape[1]).transpose(0, 2, 1))


@inline_function
def _fill_squared_distances(block: FloatArray, x: FloatArray, point_count: int, out: FloatArray) -> None:
    """Write the squared distances from `x` to the first `point_count` columns of `block`, four axes per pass."""
    remainder = len(x) % 4
    x0, x1, x2 = x[0], x[min(1, len(x) - 1)], x[min(2, len(x) - 1)]
    for i in range(point_count):
        partial_sum = (block[0, i] - x0) ** 2 if remainder > 0 else 0.0
        partial_sum += (block[1, i] - x1) ** 2 if remainder > 1 else 0.0
        out[i] = partial_sum + ((block[2, i] - x2) ** 2 if remainder > 2 else 0.0)
    for j in range(remainder, len(x), 4):
        x0, x1, x2, x3 = x[j], x[j + 1], x[j + 2], x[j + 3]
        for i in range(point_count):
            partial_sum = (block[j, i] - x0) ** 2 + (block[j + 1, i] - x1) ** 2
            out[i] += partial_sum + (block[j + 2, i] - x2) ** 2 + (block[j + 3, i] - x3) ** 2


@fastmath_kernel
def _assign_chunk(samples: FloatArray, focal_points: FloatArray, sizes: IntArray, assignments: IntArray) -> None:
    for i in range(len(samples)):
        nearest_cloud = 0
        min_squared_distance = np.inf
        for cloud in range(len(focal_points)):
            squared_distance = 0.0
            for j in range(focal_points.shape[1]):
                squared_distance += (samples[i, j] - focal_points[cloud, j]) ** 2
            if squared_distance < min_squared_distance:
                nearest_cloud = cloud
                min_squared_distance = squared_distance
        assignments[i] = nearest_cloud
        sizes[nearest_cloud] += 1
        learning_rate = 1 / sizes[nearest_cloud]
        for j in range(focal_points.shape[1]):
            focal_points[nearest_cloud, j] += (samples[i, j] - focal_points[nearest_cloud, j]) * learning_rate


def assign_to_clouds(samples: FloatArray, focal_points: FloatArray, sizes: IntArray) -> tuple[FloatArray, IntArray]:
    """Run online k-means from clouds of `sizes` samples. Return the new focal points and each sample's cloud index."""
    samples = as_readonly_array(samples)
    focal_points = np.array(focal_points, order="C")
    sizes = np.array(sizes, np.int64)
    assignments = np.empty(len(samples), np.int64)
    chunk_size = 1 + _MAX_COORDINATES_PER_CALL // focal_points.size
    for start in range(0, len(samples), chunk_size):
        rows = slice(start, start + chunk_size)
        _assign_chunk(samples[rows], focal_points, sizes, assignments[rows])
    return focal_points, assignments


@inline_function
def _find_min_distance_bits(block: FloatArray, point_count: int, x: FloatArray, squared_distances: FloatArray) -> int:
    """Fill `squared_distances`, and return the bit pattern of their minimum.

    Non-negative floats are ordered like their bit patterns, and only an integer minimum vectorises.
    """
    _fill_squared_distances(block, x, point_count, squared_distances)
    min_bits = np.iinfo(np.int64).max
    for i in range(point_count):
        min_bits = min(min_bits, int(np.float64(squared_distances[i]).view(np.int64)))
    return min_bits


@inline_function
def _find_nearest_cloud(
    focal_blocks: FloatArray, cloud_count: int, x: FloatArray, scratch: FloatArray
) -> tuple[int, float]:
    """Return the index of the focal point nearest to `x`, the lowest among ties, and its squared distance."""
    best_start = 0
    min_bits = np.iinfo(np.int64).max
    for start in range(0, cloud_count if cloud_count > _BLOCK_SIZE else 0, _BLOCK_SIZE):
        point_count = min(_BLOCK_SIZE, cloud_count - start)
        block_min_bits = _find_min_distance_bits(focal_blocks[start // _BLOCK_SIZE], point_count, x, scratch)
        if block_min_bits < min_bits:
            best_start = start
            min_bits = block_min_bits

    point_count = min(_BLOCK_SIZE, cloud_count - best_start)
    min_bits = _find_min_distance_bits(focal_blocks[best_start // _BLOCK_SIZE], point_count, x, scratch)
    offset = _BLOCK_SIZE - 1
    for i in range(point_count):
        offset = min(offset, i if np.float64(scratch[i]).view(np.int64) == min_bits else _BLOCK_SIZE)
    return best_start + offset, scratch[offset]


@inline_function
def _get_focal_point(focal_blocks: FloatArray, cloud: int) -> FloatArray:
    return focal_blocks[cloud // _BLOCK_SIZE, :, cloud % _BLOCK_SIZE]


@inline_function
def _compute_cauchy_density(point: FloatArray, mean: FloatArray, variance: float) -> float:
    squared_distance = 0.0
    for j in range(len(point)):
        squared_distance += (point[j] - mean[j]) ** 2
    return 1 / (1 + squared_distance / variance)


@inline_function
def _has_extreme_density(
    x: FloatArray, focal_blocks: FloatArray, cloud_count: int, moments: FloatArray, extreme_clouds: IntArray
) -> bool:
    """Return whether the density at `x` is above or below that of every focal point.

    `extreme_clouds` caches the densest and the sparsest cloud of the last full pass. Most samples lie between the two,
    which avoids another pass.
    """
    variance = moments[-1]
    for j in range(len(x)):
        variance -= moments[j] ** 2
    if variance <= _DENSITY_TOLERANCE:  # all samples so far are equal
        return False
    sample_density = _compute_cauchy_density(x, moments, variance)
    max_density = _compute_cauchy_density(_get_focal_point(focal_blocks, extreme_clouds[0]), moments, variance)
    min_density = _compute_cauchy_density(_get_focal_point(focal_blocks, extreme_clouds[1]), moments, variance)
    if min_density <= sample_density <= max_density:
        return False
    for cloud in range(cloud_count):
        density = _compute_cauchy_density(_get_focal_point(focal_blocks, cloud), moments, variance)
        if density > max_density:
            max_density = density
            extreme_clouds[0] = cloud
        if density < min_density:
            min_density = density
            extreme_clouds[1] = cloud
    return sample_density > max_density + _DENSITY_TOLERANCE or sample_density < min_density - _DENSITY_TOLERANCE


@kernel
def _evolve_chunk(
    samples: FloatArray, previous_sample_count: int, clouds: _Clouds, cloud_count: int, assignments: IntArray
) -> int:
    """Update `clouds` with each sample in order, and return the new cloud count."""
    focal_blocks, sizes, squared_radii, moments = clouds
    scratch = focal_blocks[-1, 0]
    extreme_clouds = np.zeros(2, np.int64)
    for i in range(len(samples)):
        x = samples[i]
        sample_count = previous_sample_count + i + 1
        squared_norm = 0.0
        for j in range(len(x)):
            moments[j] += (x[j] - moments[j]) / sample_count
            squared_norm += x[j] ** 2
        moments[-1] += (squared_norm - moments[-1]) / sample_count

        cloud, squared_distance = _find_nearest_cloud(focal_blocks, cloud_count, x, scratch)
        if (
            not cloud_count
            or squared_distance / 2 > squared_radii[cloud]
            or _has_extreme_density(x, focal_blocks, cloud_count, moments, extreme_clouds)
        ):
            cloud = cloud_count
            cloud_count += 1
        assignments[i] = cloud
        sizes[cloud] += 1

        focal_point = _get_focal_point(focal_blocks, cloud)
        squared_norm = 0.0
        for j in range(len(x)):
            focal_point[j] += (x[j] - focal_point[j]) / sizes[cloud]
            squared_norm += focal_point[j] ** 2
        if sizes[cloud] == 1:
            squared_radii[cloud] = _INITIAL_SQUARED_RADIUS
        else:  # the radius of a cloud of equal samples tends to 0; without a floor, rounding would split it
            squared_radii[cloud] = max(squared_radii[cloud] / 2 + (1 - squared_norm) / 4, _DENSITY_TOLERANCE)
    return cloud_count


def evolve_clouds(
    samples: FloatArray,
    focal_points: FloatArray,
    sizes: IntArray,
    squared_radii: FloatArray,
    previous_sample_count: int,
    moments: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
    """Assign each unit-length sample of one class, in order, to the nearest data cloud or to a new one.

    `moments` holds the mean of the class's previous samples, followed by their mean squared norm. Return the new focal
    points, squared radii and moments, and each sample's cloud index.
    """
    samples = as_readonly_array(samples)
    sample_count, dimension_count = samples.shape
    cloud_count = len(sizes)

    # Allocate for one new cloud per sample; zeroed pages use no memory until they are written. Align to 64 bytes,
    # because a vector load across two cache lines is half as fast.
    buffer = np.zeros(((cloud_count + sample_count) // _BLOCK_SIZE + 2) * dimension_count * _BLOCK_SIZE + 8)
    offset = -buffer.ctypes.data % 64 // 8
    focal_blocks = buffer[offset : offset - 8].reshape(-1, dimension_count, _BLOCK_SIZE)
    initial_blocks = _transpose_blocks(focal_points)
    focal_blocks[: len(initial_blocks)] = initial_blocks
    clouds = _Clouds(
        focal_blocks=focal_blocks,
        sizes=np.append(sizes, np.zeros(sample_count, np.int64)),
        squared_radii=np.append(squared_radii, np.zeros(sample_count)),
        moments=moments.copy(),
    )

    assignments = np.empty(sample_count, np.int64)
    start = 0
    while start < sample_count:
        rows = slice(start, start + 1 + _MAX_COORDINATES_PER_CALL // ((cloud_count + 4096) * dimension_count))
        cloud_count = _evolve_chunk(
            samples[rows], previous_sample_count + start, clouds, cloud_count, assignments[rows]
        )
        start = rows.stop
    focal_points = focal_blocks[: cloud_count // _BLOCK_SIZE + 1].transpose(0, 2, 1).reshape(-1, dimension_count)
    return focal_points[:cloud_count], clouds.squared_radii[:cloud_count], clouds.moments, assignments


@inline_function
def _add_axis_terms(
    projections: FloatArray,
    point_count: int,
    extents: FloatArray,
    border_odds: FloatArray,
    exponents: FloatArray,
    totals: FloatArray,
) -> None:
    """Add `border_odds * abs(projection / extent) ** exponent` to `totals`, with each side's own parameters."""
    left_scale, right_scale = -1 / extents[0], 1 / extents[1]
    left_odds, right_odds = border_odds[0], border_odds[1]
    left_exponent, right_exponent = exponents[0], exponents[1]
    if left_exponent == 2 and right_exponent == 2:
        for i in range(point_count):
            ratio = projections[i] * (left_scale if projections[i] < 0 else right_scale)
            totals[i] += (left_odds if projections[i] < 0 else right_odds) * ratio * ratio
    else:
        for i in range(point_count):
            ratio = projections[i] * (left_scale if projections[i] < 0 else right_scale)
            exponent = left_exponent if projections[i] < 0 else right_exponent
            totals[i] += (left_odds if projections[i] < 0 else right_odds) * exp(exponent * log(ratio))


@fastmath_kernel
def _fill_log_potentials(X: FloatArray, patterns: _Patterns, out: FloatArray) -> None:
    centers, axes, extents, border_odds, exponents = patterns
    dimension_count = X.shape[1]
    tile = np.empty((dimension_count, _BLOCK_SIZE))
    projections = np.empty(_BLOCK_SIZE)
    totals = np.empty(_BLOCK_SIZE)
    min_totals = np.empty(_BLOCK_SIZE)
    for start in range(0, len(X), _BLOCK_SIZE):
        block = X[start : start + _BLOCK_SIZE]
        point_count = len(block)
        for i in range(point_count):
            min_totals[i] = 1 / _MIN_ACCURATE_SUM
            for j in range(dimension_count):
                tile[j, i] = block[i, j]
        for k in range(len(centers)):
            for i in range(point_count):
                totals[i] = 0.0
            for axis in range(dimension_count):
                for i in range(point_count):
                    projections[i] = 0.0
                for j in range(dimension_count):
                    center = centers[k, j]
                    cosine = axes[k, j, axis]
                    for i in range(point_count if cosine else 0):
                        projections[i] += (tile[j, i] - center) * cosine
                _add_axis_terms(
                    projections, point_count, extents[k, axis], border_odds[k, axis], exponents[k, axis], totals
                )
            for i in range(point_count):
                min_totals[i] = min(min_totals[i], totals[i])
        block_out = out[start : start + point_count]
        for i in range(point_count):
            block_out[i] = -log(1 + min_totals[i] / dimension_count)


def compute_log_potentials(
    X: FloatArray,
    centers: FloatArray,
    axes: FloatArray,
    extents: FloatArray,
    border_memberships: FloatArray,
    exponents: FloatArray,
    n_jobs: int | None = None,
) -> FloatArray:
    """Return the log of each row's maximum membership over the patterns. `_Patterns` gives the parameters' shapes."""
    X = as_readonly_array(X)
    patterns = _Patterns(*map(as_readonly_array, (centers, axes, extents, 1 / border_memberships - 1, exponents)))
    out = np.empty(len(X))
    chunk_size = _BLOCK_SIZE * min(1 + 2**17 // axes.size, 128)
    map_chunks(lambda rows: _fill_log_potentials(X[rows], patterns, out[rows]), len(X), chunk_size, n_jobs)
    return out


@fastmath_kernel
def _add_kde_sums(X: FloatArray, blocks: FloatArray, point_count: int, shifts: FloatArray, sums: FloatArray) -> None:
    """Add Σ_p exp(`shifts[i]` − ‖`X[i]` − p‖²/2), over the points p in `blocks`, to `sums[i]`."""
    squared_distances = np.empty(_BLOCK_SIZE)
    for block_index in range(len(blocks)):
        block_length = min(_BLOCK_SIZE, point_count - block_index * _BLOCK_SIZE)
        for i in range(len(X)):
            _fill_squared_distances(blocks[block_index], X[i], block_length, squared_distances)
            shift = shifts[i]
            total = 0.0
            for j in range(block_length):
                total += exp(shift - squared_distances[j] / 2)
            sums[i] += total


def compute_log_kde_sums(X: FloatArray, points: FloatArray, n_jobs: int | None = None) -> FloatArray:
    """Return ln Σ_p exp(−‖x − p‖²/2) over `points`, for each row x of `X`, without underflow."""
    point_count, dimension_count = points.shape
    blocks = _transpose_blocks(points)
    chunk_size = 16 + 2**21 // (point_count * (dimension_count + 4))

    def compute_shifted_sums(queries: FloatArray, shifts: FloatArray) -> FloatArray:
        queries = as_readonly_array(queries)
        shifts = as_readonly_array(shifts)
        sums = np.zeros(len(queries))

        def process_chunk(rows: slice) -> None:
            _add_kde_sums(queries[rows], blocks, point_count, shifts[rows], sums[rows])

        map_chunks(process_chunk, len(queries), chunk_size, n_jobs)
        return sums

    shifts = np.zeros(len(X))
    sums = compute_shifted_sums(X, shifts)
    if (has_underflow := sums < _MIN_ACCURATE_SUM).any():
        # Recompute relative to the nearest point, whose term is then 1 up to rounding.
        squared_distances, _ = NeighborIndex(points).find_nearest(X[has_underflow], 1, n_jobs)
        shifts[has_underflow] = squared_distances[:, 0] / 2
        sums[has_underflow] = compute_shifted_sums(X[has_underflow], shifts[has_underflow]).clip(1, point_count)
    return np.log(sums) - shifts
