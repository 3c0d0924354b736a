"""Score tests of two conditions' interaction, from the residuals of an additive model. They need no kernel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.encoded import BinLayout
from emocell.numerics.sampling import hash_to_uniform
from emocell.parallel import map_chunks
from emocell.style.logistic import Observations

_SCREENING_LEVEL = 0.02
_SCREENING_RANGE_COUNT = 4
_MAX_SCREENED_CONDITIONS = 256
_MAX_SCREENED_ROWS = 2000
_MAX_SERIAL_SIZE = 2**15  # Conditions × rows.
_MAX_QUERY_ROWS = 200
_MIN_NEIGHBOR_SCORE = 2.5
MIN_CONDITION_PROPORTION = 0.05
_CELL_PENALTY = 1.0  # Added to the Hessian of each cell of a 2 × 2 table, so that a nearly empty cell is no evidence.


class Residuals(NamedTuple):
    """Each row's gradient and Hessian under an additive model. The variance of a gradient is its Hessian."""

    gradients: FloatArray
    hessians: FloatArray

    @classmethod
    def from_logits(cls, observations: Observations, logits: FloatArray) -> Residuals:
        weights = observations.positive_weights + observations.negative_weights
        probabilities = expit(logits)
        gradients = observations.positive_weights - weights * probabilities
        return cls(gradients, weights * probabilities * (1 - probabilities))

    def sample_rows(self, max_count: int, seed: int) -> tuple[IntArray, FloatArray]:
        """Sample about `max_count` rows by the size of their derivatives. Return them and their inverse rates."""
        importances = np.sqrt(self.gradients**2 + self.hessians) + 1e-12
        rates = np.minimum(importances * (max_count / importances.sum()), 1)
        if len(rates) <= max_count:
            rates[:] = 1
        rows = np.flatnonzero(hash_to_uniform(np.arange(len(rates)), seed) < rates)
        return rows, 1 / rates[rows]


@dataclass(frozen=True, eq=False)
class Conditions:
    """Levels, and ranges of numbers that are open at one end. Every array has one entry per condition."""

    feature_indices: IntArray  # In the layout.
    first_bins: IntArray  # Flat indices.
    last_bins: IntArray
    is_complement: Array  # Whether an earlier condition holds for exactly the other non-missing values.

    @classmethod
    def from_counts(
        cls, layout: BinLayout, bin_counts: FloatArray, feature_indices: IntArray, range_count: int
    ) -> Conditions:
        """List the occupied levels, and both sides of the quantiles that cut each number into `range_count` ranges."""
        blocks = [np.empty((4, 0), np.intp)]
        quantiles = np.arange(1, range_count) / range_count
        for index in feature_indices.tolist():
            start, stop = layout.offsets[index] + 1, layout.offsets[index + 1]
            occupied = start + np.flatnonzero(bin_counts[start:stop])
            if len(occupied) < 2:
                continue
            if layout.bins[index].is_ordered and len(occupied) > 2:
                cumulative_counts = bin_counts[occupied].cumsum()
                cuts = np.searchsorted(cumulative_counts, quantiles * cumulative_counts[-1]).clip(0, len(occupied) - 2)
                cuts = np.arange(len(occupied) - 1) if len(occupied) <= range_count else cuts
                cuts = cuts[np.diff(cuts, prepend=-1) > 0]
                first_bins = np.append(np.full(len(cuts), occupied[0]), occupied[cuts + 1])
                last_bins = np.append(occupied[cuts], np.full(len(cuts), occupied[-1]))
                is_complement = first_bins > occupied[0]
            else:
                first_bins = last_bins = occupied
                is_complement = (occupied > occupied[0]) & (len(occupied) == 2)
            blocks.append(np.array([np.full(len(first_bins), index), first_bins, last_bins, is_complement]))
        features, first_bins, last_bins, is_complement = np.hstack(blocks)
        return cls(features, first_bins, last_bins, is_complement > 0)

    def __len__(self) -> int:
        return len(self.feature_indices)

    def take(self, indices: Array) -> Conditions:
        return Conditions(*(array[indices] for array in vars(self).values()))

    def sum_bins(self, bin_values: FloatArray) -> FloatArray:
        """Return the sum of `bin_values` over the bins of each condition."""
        cumulative = np.append(0, bin_values.cumsum())
        return np.asarray(cumulative[self.last_bins + 1] - cumulative[self.first_bins])

    def match_rows(self, flat_bin_indices: Array) -> Array:
        """Return whether each row meets each condition, with shape (n_conditions, n_rows)."""
        bin_indices = flat_bin_indices[self.feature_indices]
        bin_indices -= self.first_bins.astype(np.uint32)[:, None]  # Lower bins wrap around to large numbers.
        return np.asarray(bin_indices <= (self.last_bins - self.first_bins).astype(np.uint32)[:, None])


def find_interacting_features(observations: Observations) -> IntArray:
    """Return the indices of the features that a conjunction may use.

    These vary within a stratum, since the intercepts explain the others, and are not a vector's unnamed components.
    """
    representatives = np.zeros(observations.training_rows.stratum_count, np.intp)
    representatives[observations.strata] = np.arange(len(observations))
    rows = representatives[observations.strata] if len(representatives) > 1 else representatives
    features = zip(observations.layout.bins, observations.flat_bin_indices, strict=True)
    return np.flatnonzero(
        [bins.feature.axis is None and (indices != indices[rows]).any() for bins, indices in features]
    )


def compute_interaction_scores(left: Array, right: Array, gradients: Array, hessians: Array) -> Array:
    """Return the z-score of the interaction of each row of `left` with each of `right`, given both main effects.

    `left` and `right` are float32 indicators of shape (n_conditions, n_rows). A positive score means that the rows that
    meet both conditions are in the style more often than the model expects.
    """

    def sum_cells(values: Array) -> Array:
        values = values.astype(np.float32)
        both = (left * values) @ right.T
        left_sums = (left @ values)[:, None]
        right_sums = right @ values
        return np.array([both, values.sum() - left_sums - right_sums + both, left_sums - both, right_sums - both])

    variances = 1 / (np.maximum(sum_cells(hessians), 0) + np.float32(_CELL_PENALTY))
    both, neither, left_only, right_only = sum_cells(gradients) * variances
    return np.asarray((both + neither - left_only - right_only) / np.sqrt(variances.sum(axis=0)))


def has_interaction(
    observations: Observations, coefficients: FloatArray, groups: IntArray, seed: int, n_jobs: int | None
) -> bool:
    """Return whether the residuals of the additive `coefficients` have a pattern that rules might learn.

    Many weak interactions make similar rows share their residuals, and a strong one shows in a pair of conditions.
    The test of pairs treats rows as independent: a false positive only costs time, and a false negative accuracy.
    """
    logits = observations.compute_logits(observations.compute_scores(coefficients))
    residuals = Residuals.from_logits(observations, logits)
    rows, inverse_rates = residuals.sample_rows(_MAX_SCREENED_ROWS, seed)
    sample = observations.take(rows).reweight(inverse_rates)
    classes = (sample.positive_weights, sample.negative_weights)
    if not all(weights.any() for weights in classes):
        return False
    bin_proportions = sample.sum_by_bin(np.mean([weights / weights.sum() for weights in classes], axis=0))
    features = find_interacting_features(sample)
    conditions = Conditions.from_counts(observations.layout, bin_proportions, features, _SCREENING_RANGE_COUNT)
    proportions = conditions.sum_bins(bin_proportions)
    minority_proportions = np.minimum(proportions, 1 - proportions) * ~conditions.is_complement
    indices = np.argsort(-minority_proportions, kind="stable")[:_MAX_SCREENED_CONDITIONS]
    conditions = conditions.take(indices[minority_proportions[indices] >= MIN_CONDITION_PROPORTION])
    is_pair = conditions.feature_indices[:, None] < conditions.feature_indices
    if not is_pair.any():
        return False

    indicators = conditions.match_rows(sample.flat_bin_indices).astype(np.float32)
    gradients, hessians = (values[rows] * inverse_rates for values in residuals)

    def run_test(chunk: slice) -> bool:
        if chunk.start:
            return _has_interacting_pair(indicators, is_pair, gradients, hessians)
        return _compute_neighbor_score(indicators, gradients, groups[rows]) > _MIN_NEIGHBOR_SCORE

    return any(map_chunks(run_test, 2, 1, n_jobs if indicators.size > _MAX_SERIAL_SIZE else 1))


def _has_interacting_pair(indicators: Array, is_pair: BoolArray, gradients: FloatArray, hessians: FloatArray) -> bool:
    scores = compute_interaction_scores(indicators, indicators, gradients, hessians)
    # The observed dispersion accounts for graded degrees, for the model's fit to these rows and for the sampling.
    dispersion = gradients @ gradients / max(hessians.sum(), 1e-12)
    return bool(np.square(scores[is_pair]).max() > dispersion * ndtri(_SCREENING_LEVEL / 2 / is_pair.sum()) ** 2)


def _compute_neighbor_score(indicators: Array, gradients: FloatArray, groups: IntArray) -> float:
    """Return a z-score of the residuals of the nearest neighbours, in other groups, of the most underestimated rows."""
    rows = np.flatnonzero(gradients > 0)
    rows = rows[np.argsort(-gradients[rows], kind="stable")[:_MAX_QUERY_ROWS]]
    similarities = (2 * indicators[:, rows].T - 1) @ indicators  # A constant minus the Hamming distance.
    similarities[groups[rows, None] == groups] = -np.inf
    neighbors = similarities.argmax(axis=1)
    # The rows of one group are not independent, and neither are those that share a neighbour.
    products = gradients[rows] * gradients[neighbors]
    variance = max(
        np.square(np.bincount(np.unique(groups[indices], return_inverse=True)[1], products)).sum()
        for indices in (rows, neighbors)
    )
    return float(products.sum() / np.sqrt(variance + 1e-12))


def center_within_strata(matrix: Array, weights: FloatArray, strata: IntArray) -> Array:
    """Subtract from each row of `matrix`, of shape (n_vectors, n_rows), its weighted mean within each stratum."""
    totals = np.maximum(np.bincount(strata, weights), 1e-300)
    if len(totals) == 1:
        return np.asarray(matrix - (matrix @ (weights / totals).astype(matrix.dtype))[:, None])
    means = np.array([np.bincount(strata, vector * weights) for vector in matrix]).reshape(-1, len(totals)) / totals
    return np.asarray(matrix - means.astype(matrix.dtype).take(strata, axis=1))
