"""Gaussian process regression on all rated cases.

The covariance is (1 − h)·linear + 2h·exp(−t·(1 − Sim)) + noise, where h is `nonlinear_weight` and t is `decay_rate`.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.data.encoded import EncodedFeatures
from emocell.kernels.kriging import fill_covariances, fill_posteriors, pack_panels
from emocell.kriging.grid import InterpolationGrid, interpolate_columns
from emocell.numerics.ridge import group_by_missing_pattern, nan_mean
from emocell.parallel import map_chunks
from emocell.similarity.measures import Measures
from emocell.thread_limits import with_serial_blas

# Pairs of nonlinear weight and decay rate. A nonlinear weight of 0 gives ridge regression.
_HYPERPARAMETER_GRID = [(0.0, 1.0), *product((0.3, 0.7, 0.95), (0.5, 1.5, 4.5))]
_NOISE_RATIOS = np.geomspace(0.003, 300, 41)
_MAX_TUNED_PATTERNS = 4
_INTERCEPT_VARIANCE = 4.0  # a weak prior on the mean rating
_COVARIANCES_PER_BLOCK = 2**16  # A block fits in the CPU cache.
_MAX_CHUNK_SIZE = 4096


class TrainingSet(NamedTuple):
    """The rated cases that a Gaussian process is fitted to."""

    encoded: EncodedFeatures
    targets: FloatArray  # (n_cases, n_axes) of mean ratings, NaN where unrated
    reliabilities: FloatArray  # (n_cases,), inversely proportional to the noise variance


@dataclass(frozen=True, eq=False)
class CovarianceTable:
    """Each feature's terms of the covariance with the rated cases, tabulated on its grid.

    `table` has a row for each position of each grid, and two blocks of n_cases + 1 columns: the linear term and the
    similarity. The last column of a block compares the position with itself.
    """

    grids: tuple[InterpolationGrid, ...]
    table: FloatArray

    @classmethod
    def from_cases(cls, encoded: EncodedFeatures, measures: Measures) -> CovarianceTable:
        """Tabulate the covariances with the rated cases `encoded`."""
        grids = tuple(InterpolationGrid.from_cases(feature, encoded) for feature in measures.schema.features)
        feature_tables = []
        mean_linear_variance = 0.0
        for feature_index, grid in enumerate(grids):
            node_weights = grid.compute_node_weights(encoded)
            positions = grid.compute_positions(encoded)
            linear = grid.build_linear_table(node_weights)
            similarity = grid.build_similarity_table(measures, feature_index, node_weights)
            blocks = [
                interpolate_columns(linear, positions),
                linear.diagonal(),
                interpolate_columns(similarity, positions),
                similarity.diagonal(),
            ]
            feature_tables.append(np.column_stack(blocks))
            mean_linear_variance += float(node_weights @ linear.diagonal()[1:])

        table = np.vstack(feature_tables)
        linear_block = table[:, : len(encoded) + 1]
        linear_block /= max(mean_linear_variance, 1e-6)
        linear_block[: len(grids[0])] += _INTERCEPT_VARIANCE  # Every design has one position in the first grid.
        return cls(grids, as_readonly_array(table))

    def compute_positions(self, encoded: EncodedFeatures) -> FloatArray:
        """Return the fractional row indices of `encoded` in `table`, of shape (n_designs, n_features)."""
        positions = np.empty((len(self.grids), len(encoded)))
        offset = 0
        for feature_positions, grid in zip(positions, self.grids, strict=True):
            np.add(grid.compute_positions(encoded), offset, out=feature_positions)
            offset += len(grid)
        return positions.T

    def compute_covariances(self, positions: FloatArray, nonlinear_weight: float, decay_rate: float) -> FloatArray:
        """Return each design's covariance with each rated case and, in a last column, its own variance."""
        covariances = np.empty((len(positions), self.table.shape[1] // 2))
        scratch = np.empty(self.table.shape[1])
        fill_covariances(
            as_readonly_array(positions),
            as_readonly_array(self.table),
            nonlinear_weight,
            decay_rate,
            scratch,
            covariances,
        )
        return covariances


@dataclass(frozen=True, eq=False, kw_only=True)
class _Posterior:
    """The posterior of the axes that are rated on the same cases. One eigendecomposition serves all noise ratios."""

    axis_indices: IntArray
    eigenvectors: FloatArray  # (n_cases, n_eigenvalues), weighted, and 0 for a case that is unrated on these axes
    inverse_eigenvalues: FloatArray  # (n_axes, n_eigenvalues), with each axis's noise ratio added before inverting
    dual_coefficients: FloatArray  # (n_axes, n_cases)
    noise_ratios: FloatArray
    amplitudes: FloatArray
    deviance: float

    @classmethod
    def fit(
        cls, covariances: FloatArray, centered: FloatArray, reliabilities: FloatArray, axis_indices: IntArray
    ) -> _Posterior:
        """Fit the columns `axis_indices` of `centered`, with the noise and amplitude of highest marginal likelihood."""
        is_rated = ~np.isnan(centered[:, axis_indices[0]])
        rated_count = int(is_rated.sum())
        degrees_of_freedom = max(rated_count - 1, 1)
        sqrt_weights = np.sqrt(reliabilities[is_rated, None])
        eigenvalues, rated_eigenvectors = np.linalg.eigh(
            covariances[is_rated, :-1][:, is_rated] * sqrt_weights * sqrt_weights.T
        )
        eigenvectors = np.zeros((len(is_rated), len(eigenvalues)))
        eigenvectors[is_rated] = rated_eigenvectors * sqrt_weights
        projections = eigenvectors.T @ np.nan_to_num(centered[:, axis_indices])

        inverse_eigenvalues = 1 / (np.maximum(eigenvalues, 0)[:, None] + _NOISE_RATIOS)
        amplitudes = inverse_eigenvalues.T @ projections**2 / degrees_of_freedom
        # The largest eigenvalue belongs to the intercept, about which centred targets carry no information.
        log_determinants = -np.log(inverse_eigenvalues[:-1]).sum(axis=0)
        deviances = degrees_of_freedom * np.log(amplitudes + 1e-300) + log_determinants[:, None]
        noise_indices = deviances.argmin(axis=0)
        optimum = noise_indices, np.arange(len(axis_indices))

        # The amplitude is estimated, so the predictive distribution is Student's t.
        t_variance = degrees_of_freedom / max(degrees_of_freedom - 2, 1) if rated_count > 1 else np.nan
        inverse_eigenvalues = inverse_eigenvalues[:, noise_indices]
        return cls(
            axis_indices=axis_indices,
            eigenvectors=eigenvectors,
            inverse_eigenvalues=as_readonly_array(inverse_eigenvalues.T),
            dual_coefficients=as_readonly_array((eigenvectors @ (projections * inverse_eigenvalues)).T),
            noise_ratios=_NOISE_RATIOS[noise_indices],
            amplitudes=amplitudes[optimum] * t_variance,
            deviance=float(deviances[optimum][amplitudes[optimum] > 0].sum()),
        )

    @cached_property
    def _eigenvector_panels(self) -> Array:
        return as_readonly_array(pack_panels(self.eigenvectors), np.float32)

    def predict(self, covariances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the centred predictive means and the variances, each of shape (n_designs, n_axes)."""
        output = np.empty((2, len(covariances), len(self.axis_indices)))
        fill_posteriors(
            as_readonly_array(covariances),
            self.dual_coefficients,
            self._eigenvector_panels,
            self.inverse_eigenvalues,
            output,
        )
        means, explained_variances = output
        return means, self.amplitudes * (np.maximum(covariances[:, -1:] - explained_variances, 0) + self.noise_ratios)


@dataclass(frozen=True, eq=False)
class ExactKriging:
    """A Gaussian process fitted to all rated cases, with one noise variance and one amplitude per axis."""

    covariance_table: CovarianceTable
    nonlinear_weight: float
    decay_rate: float
    intercept: FloatArray
    posteriors: list[_Posterior]
    variance_inflation: FloatArray | float = 1.0

    @classmethod
    def fit(cls, training: TrainingSet, measures: Measures, nonlinear_weight: float, decay_rate: float) -> ExactKriging:
        """Fit the process to `training`, with the similarity of `measures`."""
        table = CovarianceTable.from_cases(training.encoded, measures)
        covariances = table.compute_covariances(table.compute_positions(training.encoded), nonlinear_weight, decay_rate)
        centered, intercept = _center_targets(training.targets)
        posteriors = [
            _Posterior.fit(covariances, centered, training.reliabilities, axis_indices)
            for axis_indices in group_by_missing_pattern(training.targets)
        ]
        return cls(table, nonlinear_weight, decay_rate, intercept, posteriors)

    def predict(self, designs: EncodedFeatures, n_jobs: int | None) -> tuple[FloatArray, FloatArray]:
        """Return the predictive means and variances, each of shape (n_designs, n_axes)."""
        means, variances = np.full((2, len(designs), len(self.intercept)), np.nan)
        table = self.covariance_table
        block_size = 2 * _COVARIANCES_PER_BLOCK // table.table.shape[1]

        def predict_chunk(chunk: slice) -> None:
            positions = table.compute_positions(designs.take(chunk))
            for start in range(0, len(positions), block_size):
                rows = slice(start, start + block_size)
                covariances = table.compute_covariances(positions[rows], self.nonlinear_weight, self.decay_rate)
                for posterior in self.posteriors:
                    block = rows, posterior.axis_indices
                    means[chunk][block], variances[chunk][block] = posterior.predict(covariances)

        map_chunks(predict_chunk, len(designs), min(16 * block_size, _MAX_CHUNK_SIZE), n_jobs)
        return means + self.intercept, variances * self.variance_inflation

    def predict_means(self, designs: EncodedFeatures, n_jobs: int | None) -> FloatArray:
        """Return the predictive means, of shape (n_designs, n_axes)."""
        table = self.covariance_table
        coefficients = np.zeros((len(self.intercept), table.table.shape[1] // 2))
        for posterior in self.posteriors:
            coefficients[posterior.axis_indices, :-1] = posterior.dual_coefficients

        def predict_chunk(chunk: slice) -> FloatArray:
            positions = table.compute_positions(designs.take(chunk))
            return table.compute_covariances(positions, self.nonlinear_weight, self.decay_rate) @ coefficients.T

        return np.concatenate(map_chunks(predict_chunk, len(designs), _MAX_CHUNK_SIZE, n_jobs)) + self.intercept


@with_serial_blas
def maximize_marginal_likelihood(training: TrainingSet, measures: Measures) -> tuple[float, float]:
    """Return the nonlinear weight and decay rate on the grid with the highest marginal likelihood over all axes."""
    table = CovarianceTable.from_cases(training.encoded, measures)
    positions = table.compute_positions(training.encoded)
    centered, _ = _center_targets(training.targets)
    axis_groups = group_by_missing_pattern(training.targets)[:_MAX_TUNED_PATTERNS]

    def compute_deviance(parameters: tuple[float, float]) -> float:
        covariances = table.compute_covariances(positions, *parameters)
        return sum(
            _Posterior.fit(covariances, centered, training.reliabilities, axis_indices).deviance
            for axis_indices in axis_groups
        )

    return min(_HYPERPARAMETER_GRID, key=compute_deviance)


def _center_targets(targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the centred `targets` and their means. An axis that is constant up to rounding becomes exactly 0."""
    means = nan_mean(targets)
    centered = targets - means
    return np.where(np.abs(centered) <= 1e-12 * np.abs(means), 0, centered), means
