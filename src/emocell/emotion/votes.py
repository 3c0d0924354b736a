"""A panel's answers as votes from −1 to 1: support, agreement, respondent weights and collaborative filtering."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array

from emocell.arrays import Array, BoolArray, FloatArray, IntArray

MIN_WEIGHT = 0.05
MAX_NEIGHBORS = 300  # The number of other respondents that one prediction uses.
BIAS_PENALTY = 2.0
NEIGHBOR_PENALTY = 6.0

_MIN_BOUNDARY_COUNT = 10  # This many answers at an extreme value identify it as a bound of the scale.


def sum_by_group(values: Array, group_indices: IntArray) -> FloatArray:
    """Sum the rows of `values` within each group. The result has `group_indices.max() + 1` rows."""
    row_count = len(group_indices)
    indicators = csc_array((np.ones(row_count), group_indices, np.arange(row_count + 1)))
    sums: FloatArray = indicators @ values.astype(float, copy=False)
    return sums


def divide_or_default(numerators: Array, denominators: Array, default: float = np.nan) -> FloatArray:
    """Divide elementwise, with `default` where the denominator is not positive."""
    quotients = np.full(np.shape(numerators), default, float)
    np.divide(numerators, denominators, out=quotients, where=denominators > 0)
    return quotients


def infer_answer_limits(values: FloatArray) -> FloatArray:
    """Infer the scale bounds of each column of `values`, as an array of shape (2, n_scales).

    A column need not reach its bounds, so columns with similar ranges share theirs. Dissimilar ones do not, because a
    survey can mix checkboxes, 1 to 5, −3 to 3 and sliders.
    """
    low = np.nanmin(values, axis=0)
    high = np.nanmax(values, axis=0)
    spans = high - low
    limits = np.array([low, high])
    boundary_counts = np.minimum((values == low).sum(axis=0), (values == high).sum(axis=0))
    has_observed_bounds = (spans >= 4) & (boundary_counts >= _MIN_BOUNDARY_COUNT)

    is_binary = ((values == 0) | (values == 1) | np.isnan(values)).all(axis=0)
    is_ternary_survey = low.min() == -1 and high.max() == 1
    is_checkbox = is_binary & (not is_ternary_survey) & ((low == 0) | is_binary.all())
    limits[:, is_checkbox] = [[0], [1]]

    is_unassigned = ~is_checkbox
    while is_unassigned.any():
        widest = np.argmax(np.where(is_unassigned, spans, -1))
        is_contained = np.maximum(low[widest] - low, high - high[widest]) <= max(spans[widest] / 4, 1)
        is_similar = is_unassigned & is_contained & ((spans >= spans[widest] / 8) | (spans == 0))
        limits[:, is_similar & ~has_observed_bounds] = [[low[is_similar].min()], [high[is_similar].max()]]
        is_unassigned &= ~is_similar
    return limits


class Support(NamedTuple):
    """The panel's support for each vote. Each array has the shape of `VoteMatrix.votes`."""

    raw: FloatArray  # The vote, times the sum of the votes on the same product and word.
    normalized: FloatArray  # From 0 to 1, and 0 where not `is_comparable`.
    is_comparable: BoolArray  # Whether the vote is present and another respondent voted too.


@dataclass(frozen=True, eq=False)
class VoteMatrix:
    """One row per (respondent, product) pair, in sorted order, and one column per word. A missing vote is 0."""

    respondent_indices: IntArray
    product_indices: IntArray
    votes: FloatArray
    is_present: BoolArray

    @classmethod
    def from_answers(cls, respondent_indices: IntArray, product_indices: IntArray, votes: FloatArray) -> Self:
        """Build the matrix from `votes` with NaN for missing values, averaging the rows of a repeated pair."""
        product_count = int(product_indices.max()) + 1
        keys = respondent_indices.astype(np.int64) * product_count + product_indices
        unique_keys, pair_indices = np.unique(keys, return_inverse=True)
        vote_counts = sum_by_group(~np.isnan(votes), pair_indices)
        mean_votes = divide_or_default(sum_by_group(np.nan_to_num(votes), pair_indices), vote_counts, 0)
        return cls(unique_keys // product_count, unique_keys % product_count, mean_votes, vote_counts > 0)

    def sum_by_product(self, values: Array) -> FloatArray:
        return sum_by_group(values, self.product_indices)

    def sum_by_respondent(self, values: Array) -> FloatArray:
        return sum_by_group(values, self.respondent_indices)

    def compute_support(self) -> Support:
        vote_sums = self.sum_by_product(self.votes)[self.product_indices]
        voter_counts = self.sum_by_product(self.is_present)[self.product_indices]
        raw = vote_sums * self.votes
        is_comparable = self.is_present & (voter_counts > 1)
        normalized = divide_or_default(raw + voter_counts - 2, is_comparable * 2 * (voter_counts - 1), 0)
        return Support(raw, normalized.clip(0, 1), is_comparable)

    def compute_agreement(self) -> tuple[FloatArray, FloatArray]:
        """Return each respondent's correlation with the mean of the others, and its effective sample size."""
        # Centring each word leaves only the differences between products.
        centered = (self.votes - self.votes.sum(axis=0) / self.is_present.sum(axis=0)) * self.is_present
        voter_counts = self.sum_by_product(self.is_present)[self.product_indices]
        is_comparable = self.is_present & (voter_counts > 1)
        leave_one_out_sums = self.sum_by_product(centered)[self.product_indices] - centered
        x = centered * is_comparable
        y = divide_or_default(leave_one_out_sums, is_comparable * (voter_counts - 1), 0)
        uncentered = self.votes * is_comparable

        terms = is_comparable, x, y, x**2, y**2, x * y, uncentered, uncentered**2
        sums = self.sum_by_respondent(np.column_stack([term.sum(axis=1) for term in terms]))
        counts, sum_x, sum_y, sum_xx, sum_yy, sum_xy, sum_uncentered, sum_uncentered_squares = sums.T
        scatter_x = counts * sum_xx - sum_x**2
        scatter_y = counts * sum_yy - sum_y**2
        scatter_uncentered = counts * sum_uncentered_squares - sum_uncentered**2
        tolerance = 1e-9 * counts**2
        # A constant respondent has correlation 0, although centring the words makes their answers vary.
        is_varying = (scatter_x > tolerance) & (scatter_uncentered > tolerance)
        denominators = is_varying * np.sqrt(np.abs(scatter_x * scatter_y))
        correlations = divide_or_default(counts * sum_xy - sum_x * sum_y, denominators, 0).clip(-1, 1)
        is_defined = (counts >= 3) & (scatter_y > tolerance)
        return np.where(is_defined, correlations, np.nan), counts * _compute_effective_fraction(x)

    def predict(self, respondent_index: int, product_index: int, respondent_weights: FloatArray) -> FloatArray:
        """Predict the vote on each word as product mean + respondent bias + residual. A present vote is unchanged."""
        weights = self.is_present * respondent_weights[self.respondent_indices, None]
        word_means = divide_or_default((self.votes * weights).sum(axis=0), weights.sum(axis=0), 0)
        centered = self.votes - word_means
        product_effects = self.sum_by_product(centered * weights) / (self.sum_by_product(weights) + 1)
        residuals = (centered - product_effects[self.product_indices]) * self.is_present
        biases = self.sum_by_respondent(residuals) / (self.sum_by_respondent(self.is_present) + BIAS_PENALTY)
        residuals = (residuals - biases[self.respondent_indices]) * self.is_present

        baseline = word_means + product_effects[product_index] + biases[respondent_index]
        prediction = (baseline + self._predict_residual(respondent_index, product_index, residuals)).clip(-1, 1)
        is_target_pair = (self.respondent_indices == respondent_index) & (self.product_indices == product_index)
        for row in np.flatnonzero(is_target_pair):
            prediction = np.where(self.is_present[row], self.votes[row], prediction)
        return np.asarray(prediction)

    def _predict_residual(self, respondent_index: int, product_index: int, residuals: FloatArray) -> FloatArray:
        """Ridge-regress the respondent's residuals for other products on those of the product's raters."""
        is_target_respondent = self.respondent_indices == respondent_index
        is_target_product = self.product_indices == product_index
        is_training_row = is_target_respondent & ~is_target_product
        training_products = self.product_indices[is_training_row]
        is_training_product = np.isin(self.product_indices, training_products)

        # The neighbours are the product's raters with the most products in common with the respondent.
        overlap_counts = np.bincount(
            self.respondent_indices[is_training_product], minlength=self.respondent_indices[-1] + 1
        )
        rater_rows = np.flatnonzero(is_target_product & ~is_target_respondent)
        order = np.argsort(-overlap_counts[self.respondent_indices[rater_rows]], kind="stable")
        neighbor_rows = np.sort(rater_rows[order[:MAX_NEIGHBORS]])
        neighbors = self.respondent_indices[neighbor_rows]

        word_count = residuals.shape[1]
        is_predictor_row = is_training_product & np.isin(self.respondent_indices, neighbors)
        neighbor_residuals = np.zeros((len(neighbors), len(training_products), word_count))
        neighbor_residuals[
            neighbors.searchsorted(self.respondent_indices[is_predictor_row]),
            training_products.searchsorted(self.product_indices[is_predictor_row]),
        ] = residuals[is_predictor_row]
        predictors = neighbor_residuals.reshape(len(neighbors), len(training_products) * word_count)
        penalty = NEIGHBOR_PENALTY * (len(neighbors) + 10) * (residuals[self.is_present] ** 2).mean() + 1e-9
        coefficients = np.linalg.solve(
            predictors @ predictors.T + penalty * np.eye(len(neighbors)),
            predictors @ residuals[is_training_row].ravel(),
        )
        return np.asarray(coefficients @ residuals[neighbor_rows])


def _compute_effective_fraction(centered: FloatArray) -> float:
    """Return the effective rank of the covariance over its size m: 1 for independent words, 1/m for identical ones."""
    covariance = centered.T @ centered
    squared_norm = (covariance**2).sum()
    return float(np.trace(covariance) ** 2 / squared_norm / len(covariance)) if squared_norm else 1.0


def compute_respondent_weights(agreement: FloatArray, sample_sizes: FloatArray) -> FloatArray | None:
    """Return (agreement + its standard error) / median agreement, clipped; or None if the median is not significant."""
    is_defined = ~np.isnan(agreement)
    if not is_defined.any():
        return None
    median = np.median(agreement[is_defined])
    # Under independence, the standard error of the median correlation is about 1.8/√(total sample size).
    if median < 3.6 / np.sqrt(sample_sizes[is_defined].sum()):
        return None
    upper_bounds = agreement + 1 / np.sqrt(sample_sizes.clip(1))
    return np.where(is_defined, upper_bounds / median, 1).clip(MIN_WEIGHT, 1)
