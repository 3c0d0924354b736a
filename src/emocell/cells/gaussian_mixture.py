"""Batched expectation-maximisation (EM): one Gaussian mixture for each group of weighted points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emocell.arrays import BoolArray, FloatArray, IntArray, as_readonly_array
from emocell.kernels.gaussian_mixture import accumulate_em_statistics, compute_precisions_cholesky
from emocell.parallel import map_chunks

_POINTS_PER_TASK = 1 << 15
_MAX_ITERATIONS = 100
_CONVERGENCE_TOLERANCE = 2e-4  # The gain in log likelihood per unit of weight.


@dataclass(frozen=True)
class GroupedPoints:
    """Weighted points, sorted by group. Group `g` is the non-empty row range `offsets[g]:offsets[g + 1]`."""

    points: FloatArray
    weights: FloatArray
    offsets: IntArray

    @cached_property
    def group_indices(self) -> IntArray:
        """The group of each point."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @cached_property
    def total_weights(self) -> FloatArray:
        """The sum of the weights in each group."""
        return np.add.reduceat(self.weights, self.offsets[:-1])

    def get_rows(self, group_index: int | np.intp) -> slice:
        return slice(self.offsets[group_index], self.offsets[group_index + 1])

    def compute_means(self, values: FloatArray) -> FloatArray:
        """Compute each group's weighted mean of `values`, which has one row per point."""
        return np.add.reduceat(values * self.weights[:, None], self.offsets[:-1]) / self.total_weights[:, None]


@dataclass(frozen=True)
class MixtureBatch:
    """Gaussian mixtures. Each array's leading shape is (n_mixtures, n_components); a weight of 0 marks padding."""

    weights: FloatArray
    means: FloatArray
    covariances: FloatArray

    @classmethod
    def from_diagonal_normals(cls, means: FloatArray, sds: FloatArray) -> MixtureBatch:
        """Build one-component mixtures from `means` and `sds` of shape (n_mixtures, n_axes)."""
        mixture_count, axis_count = means.shape
        covariances = sds[:, None] ** 2 * np.eye(axis_count)
        return cls(np.ones((mixture_count, 1)), means[:, None], covariances[:, None])

    @property
    def component_count(self) -> int:
        return int(self.weights.shape[1])

    def __getitem__(self, indices: IntArray | BoolArray) -> MixtureBatch:
        return MixtureBatch(self.weights[indices], self.means[indices], self.covariances[indices])

    def __setitem__(self, indices: IntArray, other: MixtureBatch) -> None:
        """Overwrite the mixtures at `indices` with `other`, which can have fewer components."""
        components = slice(other.component_count)
        self.weights[indices] = 0
        self.weights[indices, components] = other.weights
        self.means[indices, components] = other.means
        self.covariances[indices, components] = other.covariances

    def pad_components(self, component_count: int) -> MixtureBatch:
        """Return a copy with `component_count` components, padded with zero-weight copies of the last."""
        source_indices = np.minimum(np.arange(component_count), self.component_count - 1)
        weights = self.weights[:, source_indices] * (source_indices == np.arange(component_count))
        return MixtureBatch(weights, self.means[:, source_indices], self.covariances[:, source_indices])

    def factor_covariances(self) -> tuple[FloatArray, FloatArray]:
        """Return each component's Cholesky factor of the precision, and its log normaliser plus its log weight."""
        covariances = self.covariances.reshape(-1, *self.covariances.shape[2:])
        precisions_cholesky, log_normalizers = compute_precisions_cholesky(as_readonly_array(covariances))
        with np.errstate(divide="ignore"):
            log_normalizers = log_normalizers.reshape(self.weights.shape) + np.log(self.weights)
        return precisions_cholesky.reshape(self.covariances.shape), log_normalizers

    def compute_weighted_logpdf(self, points: FloatArray) -> FloatArray:
        """Map `points` (n_mixtures, n_points, n_axes) to log(weight · pdf) (n_mixtures, n_components, n_points)."""
        precisions_cholesky, log_normalizers = self.factor_covariances()
        whitened = (points[:, None] - self.means[:, :, None]) @ precisions_cholesky.mT
        return np.asarray(log_normalizers[:, :, None] - 0.5 * np.einsum("...a,...a", whitened, whitened))

    def compute_logpdf(self, points: FloatArray) -> FloatArray:
        """Map `points` (n_mixtures, n_points, n_axes) to log densities (n_mixtures, n_points)."""
        return np.asarray(np.logaddexp.reduce(self.compute_weighted_logpdf(points), axis=1))

    def split_widest_component(self, steps: FloatArray, axis_rank: int = 0) -> MixtureBatch:
        """Add a component to each mixture, by splitting its widest along a principal axis.

        Widths are measured in units of `steps`. An `axis_rank` of 0 is the longest axis.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(self.covariances / _compute_outer_steps(steps))
        rows = np.arange(len(self.weights))
        widest = (self.weights * eigenvalues[..., -1]).argmax(axis=1)
        shift_lengths = 0.9 * np.sqrt(eigenvalues[rows, widest, -1 - axis_rank, None])
        shifts = shift_lengths * eigenvectors[rows, widest, :, -1 - axis_rank] * steps
        means = self.means[rows, widest]
        covariances = self.covariances[rows, widest] - shifts[:, :, None] * shifts[:, None, :]

        result = self.pad_components(self.component_count + 1)
        for component, shifted_means in ((widest, means - shifts), (-1, means + shifts)):
            result.weights[rows, component] = self.weights[rows, widest] / 2
            result.means[rows, component] = shifted_means
            result.covariances[rows, component] = covariances
        return result


def _compute_outer_steps(steps: FloatArray) -> FloatArray:
    """Return the outer product of each row of `steps` with itself, broadcastable to a batch's covariances."""
    return steps[:, None, :, None] * steps[:, None, None, :]


def clip_eigenvalues(covariances: FloatArray, steps: FloatArray) -> FloatArray:
    """Raise the eigenvalues of `covariances` to at least step²/3, so that no component collapses onto a grid line."""
    units = _compute_outer_steps(steps) / 3
    scaled = covariances / units
    # A Cholesky factorisation of `scaled - I` finds the matrices to clip, and is much faster than `eigh`.
    shifted = (scaled - np.eye(steps.shape[1])).reshape(-1, *scaled.shape[2:])
    _, log_normalizers = compute_precisions_cholesky(as_readonly_array(shifted))
    needs_clipping = ~np.isfinite(log_normalizers).reshape(scaled.shape[:2])
    eigenvalues, eigenvectors = np.linalg.eigh(scaled[needs_clipping])
    scaled[needs_clipping] = (eigenvectors * np.maximum(eigenvalues, 1)[:, None, :]) @ eigenvectors.mT
    return scaled * units


def run_em(
    groups: GroupedPoints, group_indices: IntArray, initial: MixtureBatch, steps: FloatArray, n_jobs: int | None = None
) -> tuple[MixtureBatch, FloatArray]:
    """Run EM to convergence on each of `group_indices`, and return the fitted mixtures with their BIC.

    `initial` and `steps`, the grid step of each axis, have one row per entry of `group_indices`.
    """
    mixtures = MixtureBatch(initial.weights.copy(), initial.means.copy(), clip_eigenvalues(initial.covariances, steps))
    total_weights = groups.total_weights[group_indices]
    log_likelihoods = np.full(len(group_indices), -np.inf)
    active = np.arange(len(group_indices))
    for _ in range(_MAX_ITERATIONS):
        if not len(active):
            break
        mixtures[active], new_log_likelihoods = run_em_step(
            groups, group_indices[active], mixtures[active], steps[active], n_jobs
        )
        is_improving = new_log_likelihoods - log_likelihoods[active] > _CONVERGENCE_TOLERANCE * total_weights[active]
        log_likelihoods[active] = new_log_likelihoods
        active = active[is_improving]
    component_count, axis_count = mixtures.means.shape[1:]
    parameter_count = component_count * (axis_count + 1) * (axis_count + 2) / 2 - 1
    return mixtures, parameter_count * np.log(total_weights) - 2 * log_likelihoods


def run_em_step(
    groups: GroupedPoints, group_indices: IntArray, mixtures: MixtureBatch, steps: FloatArray, n_jobs: int | None = None
) -> tuple[MixtureBatch, FloatArray]:
    """Run one EM iteration, and return the updated mixtures with the log likelihoods before the update."""
    moments, log_likelihoods = _compute_em_statistics(groups, group_indices, mixtures, n_jobs)
    masses = np.maximum(moments[..., -1, -1], 1e-100)
    mean_shifts = moments[..., -1, :-1] / masses[..., None]
    second_moments = moments[..., :-1, :-1] / masses[..., None, None]
    covariances = second_moments - mean_shifts[..., :, None] * mean_shifts[..., None, :]
    weights = masses / masses.sum(axis=1, keepdims=True)
    return MixtureBatch(weights, mixtures.means + mean_shifts, clip_eigenvalues(covariances, steps)), log_likelihoods


def _compute_em_statistics(
    groups: GroupedPoints, group_indices: IntArray, mixtures: MixtureBatch, n_jobs: int | None
) -> tuple[FloatArray, FloatArray]:
    """Return each component's responsibility-weighted sum of z·zᵀ, z = (x − mean, 1), and each log likelihood.

    Large groups are split into segments and small ones share a task, so that the threads get similar loads.
    """
    group_starts = groups.offsets[group_indices]
    group_stops = groups.offsets[group_indices + 1]
    segment_counts = -((group_starts - group_stops) // _POINTS_PER_TASK)
    first_segments = np.cumsum(segment_counts) - segment_counts
    mixture_indices = np.repeat(np.arange(len(group_indices)), segment_counts)
    segment_count = len(mixture_indices)
    segment_ranks = np.arange(segment_count) - first_segments[mixture_indices]
    segment_starts = group_starts[mixture_indices] + segment_ranks * _POINTS_PER_TASK
    segment_stops = np.minimum(segment_starts + _POINTS_PER_TASK, group_stops[mixture_indices])
    segments = as_readonly_array(np.array([mixture_indices, segment_starts, segment_stops]).T, np.int64)

    component_count, axis_count = mixtures.means.shape[1:]
    moments = np.zeros((segment_count, component_count, axis_count + 1, axis_count + 1))
    log_likelihoods = np.zeros(segment_count)
    points = as_readonly_array(groups.points)
    weights = as_readonly_array(groups.weights)
    means = as_readonly_array(mixtures.means)
    precisions_cholesky, log_normalizers = map(as_readonly_array, mixtures.factor_covariances())

    def accumulate_chunk(chunk: slice) -> None:
        accumulate_em_statistics(
            points,
            weights,
            segments[chunk],
            means,
            precisions_cholesky,
            log_normalizers,
            moments[chunk],
            log_likelihoods[chunk],
        )

    point_count = int((group_stops - group_starts).sum())
    map_chunks(accumulate_chunk, segment_count, max(1, _POINTS_PER_TASK * segment_count // point_count), n_jobs)
    if segment_count > len(group_indices):
        moments = np.add.reduceat(moments, first_segments)
        log_likelihoods = np.add.reduceat(log_likelihoods, first_segments)
    # The kernel fills only the lower triangle.
    return np.where(np.tri(axis_count + 1, dtype=bool), moments, moments.mT), log_likelihoods
