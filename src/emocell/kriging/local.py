"""Nearest-neighbour kriging of the additive model's residuals, for studies too large for exact kriging.

The covariance is h·exp(−t·(1 − Sim)) + (1 − h)·noise, where h is `nonlinear_weight` and t is `decay_rate`.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.data.cases import Cases
from emocell.data.encoded import EncodedFeatures
from emocell.data.ratings import RatingMeans
from emocell.emotion.level_points import LevelPoints, compute_reliability_weights, predict_linear
from emocell.emotion.scales import to_model_units
from emocell.kernels.kriging import add_pair_similarities, solve_local_kriging
from emocell.kriging.grid import InterpolationGrid
from emocell.numerics.ridge import nan_variance
from emocell.numerics.sampling import sample_rows
from emocell.parallel import map_chunks
from emocell.similarity.measures import Measures, has_weighted_feature
from emocell.similarity.search import Searcher

NEIGHBOR_COUNT = 32
_HYPERPARAMETER_GRID = [(0.0, 1.0), *product((0.2, 0.6, 0.9, 0.98), (1.0, 4.0, 16.0))]
_PREDICTION_BATCH_SIZE = 2**16  # The neighbours of one design take about 1 kB.
_CHUNK_SIZE = 96
_MAX_LEAVE_ONE_OUT_CASES = 600
_MIN_ERRORS_PER_AMPLITUDE = 30


class RatedCaseIndex:
    """Nearest-neighbour search among the rated cases, and the similarities within each neighbourhood."""

    def __init__(self, cases: Cases, measures: Measures, n_jobs: int | None) -> None:
        self.cases = cases
        self.measures = measures
        self._searcher = Searcher(n_jobs)
        self._grids = [InterpolationGrid.from_cases(feature, cases.encoded) for feature in measures.schema.features]
        self._similarity_tables = [
            as_readonly_array(grid.build_similarity_table(measures, index, grid.compute_node_weights(cases.encoded)))
            for index, grid in enumerate(self._grids)
        ]
        self.case_positions = self.round_to_grid(cases.encoded)

    def round_to_grid(self, encoded: EncodedFeatures) -> Array:
        """Return the nearest integer grid positions, of shape (n_features, n_rows)."""
        return np.stack([np.rint(grid.compute_positions(encoded)).astype(np.uint16) for grid in self._grids])

    def find_neighbors(self, designs: EncodedFeatures, k: int) -> IntArray:
        """Return the rows of the `k` rated cases that are most similar to each design."""
        queries = self.measures.build_queries(designs)
        return self._searcher.find_top_k(self.cases, self.measures, queries, min(k, len(self.cases)))[0]

    def compute_similarities(self, design_positions: Array, neighbor_rows: IntArray) -> FloatArray:
        """Return the similarities among each design's k neighbours and, last, the design itself.

        The shape is (k + 1, k + 1, n_designs), and only the lower triangles are filled.
        """
        design_count, k = neighbor_rows.shape
        similarities = np.zeros((k + 1, k + 1, design_count))
        neighbor_positions = self.case_positions.take(neighbor_rows.T, axis=1)
        positions = as_readonly_array(np.concatenate([neighbor_positions, design_positions[:, None]], 1), np.uint16)
        for feature_positions, table in zip(positions, self._similarity_tables, strict=True):
            add_pair_similarities(feature_positions, table, similarities)
        return similarities


class _Neighborhoods(NamedTuple):
    """The kriging systems of a batch of designs."""

    similarities: FloatArray  # (k + 1, k + 1, n_designs)
    residuals: FloatArray  # (n_designs, k, n_axes)
    noise_variances: FloatArray  # (n_designs, k)

    def solve(self, nonlinear_weight: float, decay_rate: float) -> tuple[FloatArray, FloatArray]:
        """Return the predicted residuals (n_designs, n_axes), and their variances at unit amplitude (n_designs, 1)."""
        noise_variances = np.vstack([self.noise_variances.T, np.ones(len(self.noise_variances))])
        solution = np.empty(self.similarities.shape)
        solve_local_kriging(
            as_readonly_array(self.similarities),
            as_readonly_array(noise_variances),
            nonlinear_weight,
            decay_rate,
            solution,
        )
        return np.einsum("ki,iks->is", solution[-1, :-1], self.residuals), solution[-1, -1, :, None]


class _Candidate(NamedTuple):
    """The leave-one-out result of one point of the hyperparameter grid."""

    deviance: float
    nonlinear_weight: float
    decay_rate: float
    amplitudes: FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalKriging:
    """The additive model, corrected by kriging the residuals of the `NEIGHBOR_COUNT` most similar rated cases."""

    index: RatedCaseIndex
    additive_model: LevelPoints
    residuals: FloatArray  # (n_cases, n_axes), 0 where unrated
    noise_variances: FloatArray
    nonlinear_weight: float
    decay_rate: float
    amplitudes: FloatArray
    generalization_gap: FloatArray  # the additive model's held-out minus in-sample mean squared error

    @classmethod
    def fit(
        cls,
        index: RatedCaseIndex,
        additive_model: LevelPoints,
        means: RatingMeans,
        parameters: tuple[float, float] | None,
        seed: int,
    ) -> LocalKriging:
        """Fit the amplitudes by leave-one-out prediction of a sample of the rated cases.

        `parameters` are the nonlinear weight and decay rate. If None, they maximise the leave-one-out likelihood.
        """
        targets = to_model_units(means.values, additive_model.is_logarithmic)
        masked_residuals = np.ma.masked_invalid(targets - predict_linear(additive_model, index.cases.encoded))
        residuals = masked_residuals.filled(0)
        training_mse = (masked_residuals**2).mean(axis=0).filled(np.nan)
        noise_variances = 1 / compute_reliability_weights(means)
        test_rows, neighbor_rows = _sample_leave_one_out_neighbors(index, seed)
        neighborhoods = _Neighborhoods(
            index.compute_similarities(index.case_positions[:, test_rows], neighbor_rows),
            residuals[neighbor_rows],
            noise_variances[neighbor_rows],
        )

        candidates = []
        for nonlinear_weight, decay_rate in _HYPERPARAMETER_GRID if parameters is None else [parameters]:
            predictions, unit_variances = neighborhoods.solve(nonlinear_weight, decay_rate)
            scaled_errors = (masked_residuals[test_rows] - predictions) ** 2 / unit_variances
            has_enough_errors = scaled_errors.count(axis=0) >= _MIN_ERRORS_PER_AMPLITUDE
            amplitudes = np.where(has_enough_errors, scaled_errors.mean(axis=0).filled(0), training_mse)
            deviance = float(np.nansum(np.log(amplitudes + 1e-300) + np.log(unit_variances).mean()))
            candidates.append(_Candidate(deviance, nonlinear_weight, decay_rate, amplitudes))
        best = min(candidates, key=lambda candidate: candidate.deviance)

        test_mse = (1 - np.asarray(additive_model.explained)) * nan_variance(targets)
        return cls(
            index=index,
            additive_model=additive_model,
            residuals=residuals,
            noise_variances=noise_variances,
            nonlinear_weight=best.nonlinear_weight,
            decay_rate=best.decay_rate,
            amplitudes=best.amplitudes,
            generalization_gap=np.maximum(test_mse - training_mse, 0),
        )

    def predict(self, designs: EncodedFeatures, n_jobs: int | None) -> tuple[FloatArray, FloatArray]:
        """Return the predictive means and variances, each of shape (n_designs, n_axes)."""
        means = predict_linear(self.additive_model, designs)
        unit_variances = np.ones((len(designs), 1))
        if self.nonlinear_weight:
            for start in range(0, len(designs), _PREDICTION_BATCH_SIZE):
                batch = slice(start, start + _PREDICTION_BATCH_SIZE)
                self._add_residuals(designs.take(batch), means[batch], unit_variances[batch], n_jobs)
        return means, self.amplitudes * unit_variances + self.generalization_gap

    def predict_means(self, designs: EncodedFeatures, n_jobs: int | None) -> FloatArray:
        """Return the predictive means, whose variances come at no extra cost."""
        return self.predict(designs, n_jobs)[0]

    def _add_residuals(
        self, designs: EncodedFeatures, means: FloatArray, unit_variances: FloatArray, n_jobs: int | None
    ) -> None:
        """Add the kriged residuals to `means` and overwrite `unit_variances`, both in place."""
        neighbor_rows = self.index.find_neighbors(designs, NEIGHBOR_COUNT)
        design_positions = self.index.round_to_grid(designs)

        def solve_chunk(chunk: slice) -> None:
            rows = neighbor_rows[chunk]
            similarities = self.index.compute_similarities(design_positions[:, chunk], rows)
            neighborhoods = _Neighborhoods(similarities, self.residuals[rows], self.noise_variances[rows])
            predicted_residuals, unit_variances[chunk] = neighborhoods.solve(self.nonlinear_weight, self.decay_rate)
            means[chunk] += predicted_residuals

        map_chunks(solve_chunk, len(designs), _CHUNK_SIZE, n_jobs)


def _sample_leave_one_out_neighbors(index: RatedCaseIndex, seed: int) -> tuple[IntArray, IntArray]:
    """Return the rows of a sample of the rated cases, and the rows of each one's neighbours without itself."""
    encoded = index.cases.encoded
    searchable_rows = np.flatnonzero(has_weighted_feature(index.measures, encoded))
    test_rows = sample_rows(searchable_rows, _MAX_LEAVE_ONE_OUT_CASES, seed)
    neighbor_rows = index.find_neighbors(encoded.take(test_rows), NEIGHBOR_COUNT + 1)
    self_last_order = np.argsort(neighbor_rows == test_rows[:, None], axis=1, kind="stable")
    return test_rows, np.take_along_axis(neighbor_rows, self_last_order, axis=1)[:, :-1]
