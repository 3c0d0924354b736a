"""Batched fitting of cell kernels, reaches and densities, from ratings or from means and standard deviations."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.cells.gaussian_mixture import GroupedPoints, MixtureBatch, run_em, run_em_step
from emocell.cells.reach import fit_truncated_normal
from emocell.parallel import map_chunks
from emocell.validation import check_option

MAX_COMPONENTS = 3
KERNEL_QUANTILE = 0.25  # The fraction of a component's ratings that its disc contains.

_MIN_MODE_WEIGHT = 0.1
_MAX_DIP_RATIO = 2 / 3  # The density between two modes, relative to the lower mode.

_DIP_TEST_POSITIONS = np.array([0, 1, 0.3, 0.4, 0.5, 0.6, 0.7])  # The two modes, then fractions of the way between.
_BANDWIDTH_DIVISOR = 8  # The dip test's bandwidth is the distance between the modes, divided by this.
_MIN_BANDWIDTH = 0.3  # In grid steps.
_CENSORED_WEIGHT = 0.4
# BIC often selects a spurious mode in a small sample, so the critical z is interpolated in the sample size.
_SAMPLE_SIZES = (100, 300)
_CRITICAL_Z_SCORES = (2.5, 1.5)


@dataclass(frozen=True)
class CellParameters:
    """The parameters of a batch of cells, one per row. The means of `density` are the centres of the kernel's discs."""

    kinds: Array
    density: MixtureBatch
    radii: FloatArray
    reach_centres: FloatArray
    reach_spreads: FloatArray


def fit_cell_parameters(
    points: FloatArray, weights: FloatArray, cell_indices: IntArray, kernel: str, n_jobs: int | None = None
) -> CellParameters:
    """Fit one cell to the points of each value of `cell_indices`, which are consecutive from 0. `weights` are > 0."""
    kernel = check_option(kernel, "kernel", ("auto", "point", "disc", "flat"))
    groups = _group_points(points, weights, cell_indices)
    grid_steps = _infer_grid_steps(points)
    means = groups.compute_means(groups.points)
    sds = np.sqrt(groups.compute_means((groups.points - means[groups.group_indices]) ** 2))
    steps = np.maximum(grid_steps, 1e-4 * sds)
    cell_count, axis_count = means.shape
    gaussians, _ = run_em_step(
        groups, np.arange(cell_count), MixtureBatch.from_diagonal_normals(means, steps), steps, n_jobs
    )

    starts = groups.offsets[:-1]
    spans = np.maximum.reduceat(groups.points, starts) - np.minimum.reduceat(groups.points, starts)
    is_within_one_step = (spans <= grid_steps * (1 + 1e-6)).all(axis=1)
    kinds = np.where(is_within_one_step, "point", "disc") if kernel == "auto" else np.full(cell_count, kernel, "U5")
    density = gaussians.pad_components(MAX_COMPONENTS)
    if kernel in ("auto", "flat"):
        force_flat = kernel == "flat"
        has_enough_ratings = groups.total_weights >= 8 * (axis_count + 1)
        candidates = np.flatnonzero(force_flat | (~is_within_one_step & has_enough_ratings))
        # Slider answers heap at round values too, so model selection uses at most the resolution of a 7-point scale.
        coarse_steps = np.maximum(steps, 0.6 * sds)[candidates]
        mixtures = _select_by_bic(groups, candidates, gaussians[candidates], coarse_steps, force_flat, n_jobs)
        is_flat = force_flat | _is_multimodal(groups, candidates, mixtures, coarse_steps)
        flat_indices = candidates[is_flat]
        kinds[flat_indices] = "flat"
        density[flat_indices], _ = run_em(groups, flat_indices, mixtures[is_flat], steps[flat_indices], n_jobs)

    radii, distances = _fit_radii(groups, density, kinds)
    reach_centres, reach_spreads = fit_truncated_normal(*_compute_positive_moments(groups, distances))
    rounding_sd = grid_steps.min() / np.sqrt(12)
    return CellParameters(kinds, density, radii, reach_centres, np.maximum(reach_spreads, rounding_sd))


def compute_normal_cell_parameters(means: FloatArray, sds: FloatArray, kernel: str) -> CellParameters:
    """Compute the large-sample limit of the fit to normal ratings. `means` and `sds` have shape (n_cells, n_axes)."""
    kernel = check_option(kernel, "kernel", ("point", "disc"))
    cell_count, axis_count = means.shape
    squared_samples = _generate_quasi_random_normals(2048, axis_count) ** 2
    kernel_sample_count = int(KERNEL_QUANTILE * len(squared_samples)) if kernel == "disc" else 0

    def compute_distance_statistics(rows: slice) -> FloatArray:
        distances = np.sqrt(sds[rows] ** 2 @ squared_samples.T)
        outer_distances = np.partition(distances, kernel_sample_count, axis=1)[:, kernel_sample_count:]
        radii = outer_distances[:, 0] if kernel == "disc" else np.zeros(len(distances))
        return np.array([radii, outer_distances.mean(axis=1) - radii, outer_distances.std(axis=1)])

    radii, distance_means, distance_sds = np.hstack(map_chunks(compute_distance_statistics, cell_count, 64))
    reach_centres, reach_spreads = fit_truncated_normal(distance_means, distance_sds)
    density = MixtureBatch.from_diagonal_normals(means, sds)
    return CellParameters(np.full(cell_count, kernel), density, radii[:, None], reach_centres, reach_spreads)


def _generate_quasi_random_normals(point_count: int, axis_count: int) -> FloatArray:
    """Map Roberts' low-discrepancy sequence to standard normal points. It needs no seed, and has low variance."""
    golden_ratio = 2.0  # Converges to the generalised golden ratio for `axis_count` dimensions.
    for _ in range(50):
        golden_ratio = (1 + golden_ratio) ** (1 / (axis_count + 1))
    uniforms = (0.5 + np.arange(1, point_count + 1)[:, None] / golden_ratio ** np.arange(1, axis_count + 1)) % 1
    return np.asarray(ndtri(uniforms))


def _group_points(points: FloatArray, weights: FloatArray, cell_indices: IntArray) -> GroupedPoints:
    """Sort the points and merge duplicates, so that the fit is invariant to row order, and weights equal repeats.

    The weights of a cell are scaled up to a mean of at least 1.
    """
    mean_weights = np.bincount(cell_indices, weights) / np.bincount(cell_indices)
    weights = weights / np.minimum(mean_weights, 1)[cell_indices]
    order = np.lexsort((*points.T, cell_indices))
    points = points[order]
    cell_indices = cell_indices[order]
    differs_from_previous = (points[1:] != points[:-1]).any(axis=1) | (cell_indices[1:] != cell_indices[:-1])
    unique_rows = np.flatnonzero(np.append(True, differs_from_previous))
    offsets = np.searchsorted(cell_indices[unique_rows], np.arange(cell_indices[-1] + 2))
    return GroupedPoints(points[unique_rows], np.add.reduceat(weights[order], unique_rows), offsets)


def _infer_grid_steps(points: FloatArray) -> FloatArray:
    """Return the smallest difference between distinct values on each axis, capped at 1 if there are only two."""
    steps = np.full(points.shape[1], np.inf)
    for axis, values in enumerate(np.sort(points.T)):
        differences = np.diff(values)
        tolerance = max(1e-6 * (values[-1] - values[0]), 1e-14 * abs(values[0]), 1e-100)
        differences = differences[differences > tolerance]
        if len(differences):
            steps[axis] = differences.min() if len(differences) > 1 else min(differences[0], 1)
    return np.where(np.isfinite(steps), steps, min(steps.min(), 1))


def _select_by_bic(
    groups: GroupedPoints,
    group_indices: IntArray,
    gaussians: MixtureBatch,
    steps: FloatArray,
    force_split: bool,
    n_jobs: int | None,
) -> MixtureBatch:
    """Return each group's mixture of 1 to 3 components with the lowest BIC; of 2 or 3 if `force_split`."""
    best_mixtures = gaussians.pad_components(MAX_COMPONENTS)
    if not len(group_indices):
        return best_mixtures
    if force_split:
        best_bic = np.full(len(group_indices), np.inf)
    else:
        _, best_bic = run_em(groups, group_indices, gaussians, steps, n_jobs)

    def fit_candidate(initial: MixtureBatch) -> MixtureBatch:
        mixtures, bic = run_em(groups, group_indices, initial, steps, n_jobs)
        improved = np.flatnonzero(bic < best_bic)
        best_mixtures[improved] = mixtures[improved]
        best_bic[improved] = bic[improved]
        return mixtures

    two_components = fit_candidate(gaussians.split_widest_component(steps))
    fit_candidate(two_components.split_widest_component(steps))
    if steps.shape[1] > 1:  # Two elongated, parallel clusters separate along the second principal axis.
        fit_candidate(gaussians.split_widest_component(steps, axis_rank=1))
    return best_mixtures


def _is_multimodal(
    groups: GroupedPoints, group_indices: IntArray, mixtures: MixtureBatch, steps: FloatArray
) -> BoolArray:
    """Return whether each mixture's density dips between two large components, and its ratings confirm the dip."""
    is_multimodal = np.zeros(len(group_indices), bool)
    fractions = np.linspace(0, 1, 25)[:, None]
    for first, second in combinations(range(mixtures.component_count), 2):
        are_both_large = mixtures.weights[:, [first, second]].min(axis=1) >= _MIN_MODE_WEIGHT
        candidates = np.flatnonzero(~is_multimodal & are_both_large)
        means = mixtures.means[candidates]
        segment_points = means[:, first, None] * (1 - fractions) + means[:, second, None] * fractions
        log_densities = mixtures[candidates].compute_logpdf(segment_points)
        has_dip = log_densities.min(axis=1) < log_densities[:, [0, -1]].min(axis=1) + np.log(_MAX_DIP_RATIO)
        for index in candidates[has_dip]:
            rows = groups.get_rows(group_indices[index])
            first_mode, second_mode = mixtures.means[index, [first, second]] / steps[index]
            points = groups.points[rows] / steps[index] - first_mode
            is_multimodal[index] = _has_significant_dip(points, groups.weights[rows], second_mode - first_mode)
    return is_multimodal


def _has_significant_dip(points: FloatArray, weights: FloatArray, mode: FloatArray) -> bool:
    """Test whether a kernel-weighted count between the origin and `mode` is significantly below that at both.

    Coordinates are in grid steps. An answer at a scale bound is censored, so it is down-weighted: otherwise the two
    boundary heaps of one wide Gaussian would pass as two modes.
    """
    mode_distance = np.linalg.norm(mode)
    if mode_distance < 1e-9:  # A constant axis beside very large ones can produce a dip from rounding error.
        return False
    projections = points @ mode / mode_distance
    squared_residuals = np.sum(points**2, axis=1) - projections**2
    censored_axis_counts = np.sum((points == points.min(axis=0)) | (points == points.max(axis=0)), axis=1)
    positions = mode_distance * _DIP_TEST_POSITIONS[:, None]
    bandwidth = max(mode_distance / _BANDWIDTH_DIVISOR, _MIN_BANDWIDTH)
    windows = np.exp(-0.5 * ((projections - positions) / bandwidth) ** 2 - 2 * squared_residuals / mode_distance**2)
    windows *= _CENSORED_WEIGHT ** np.minimum(censored_axis_counts, 2)

    counts = windows @ weights
    dip_index = 2 + counts[2:].argmin()
    standard_errors = np.sqrt((windows[:2] - windows[dip_index]) ** 2 @ weights)
    margins = np.interp(weights.sum(), _SAMPLE_SIZES, _CRITICAL_Z_SCORES) * standard_errors
    return bool(np.all(counts[:2] - counts[dip_index] > np.maximum(margins, 0.2 * counts[:2])))


def _fit_radii(groups: GroupedPoints, density: MixtureBatch, kinds: Array) -> tuple[FloatArray, FloatArray]:
    """Return each component's radius, and each point's signed distance from its cell's kernel."""
    cell_indices = groups.group_indices
    component_count = density.component_count
    assignments = np.zeros(len(cell_indices), int)
    for cell_index in np.flatnonzero(kinds == "flat"):
        rows = groups.get_rows(cell_index)
        log_densities = density[np.array([cell_index])].compute_weighted_logpdf(groups.points[None, rows])
        assignments[rows] = log_densities[0].argmax(axis=0)
    centre_distances = np.array(
        [
            np.linalg.norm(groups.points - density.means[cell_indices, component], axis=1)
            for component in range(component_count)
        ]
    ).T
    assigned_distances = centre_distances[np.arange(len(cell_indices)), assignments]
    disc_indices = cell_indices * component_count + assignments
    radii = _compute_kernel_quantiles(assigned_distances, groups.weights, disc_indices, density.weights.size)
    # The margin keeps all equidistant grid points inside the disc despite rounding.
    radii = radii.reshape(-1, component_count) * (1 + 1e-9)
    radii[kinds == "point"] = 0
    disc_distances = np.where(density.weights[cell_indices] > 0, centre_distances - radii[cell_indices], np.inf)
    return radii, disc_distances.min(axis=1)


def _compute_kernel_quantiles(
    values: FloatArray, weights: FloatArray, group_indices: IntArray, group_count: int
) -> FloatArray:
    """Compute the weighted `KERNEL_QUANTILE` of `values` in each group, or 0 for an empty group."""
    order = np.argsort(values)
    order = order[np.argsort(group_indices[order], kind="stable")]
    total_weights = np.bincount(group_indices, weights, group_count)
    nonempty_groups = np.flatnonzero(total_weights)
    cumulative_weights = np.cumsum((weights / total_weights[group_indices])[order])  # Each group adds 1.
    ranks = np.searchsorted(cumulative_weights, np.arange(len(nonempty_groups)) + KERNEL_QUANTILE - 1e-7)
    quantiles = np.zeros(group_count)
    quantiles[nonempty_groups] = values[order[ranks]]
    return quantiles


def _compute_positive_moments(groups: GroupedPoints, distances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the weighted mean and standard deviation of each group's positive `distances`."""
    group_indices = groups.group_indices
    weights = groups.weights * (distances > 0)
    total_weights = np.maximum(np.bincount(group_indices, weights), 1e-300)
    means = np.bincount(group_indices, weights * distances) / total_weights
    variances = np.bincount(group_indices, weights * (distances - means[group_indices]) ** 2) / total_weights
    return means, np.sqrt(variances)
