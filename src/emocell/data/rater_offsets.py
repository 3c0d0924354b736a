"""Raters' offsets: the model rating = item + rater + error, in which a rater's term is a random intercept."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components

from emocell.arrays import FloatArray, IntArray
from emocell.numerics.conjugate_gradient import solve_conjugate_gradient

_MIN_PENALTY = 0.05
_MAX_PENALTY = 1e6
_TOLERANCE = 1e-6


class RaterCorrection(NamedTuple):
    """What removing the raters' offsets changes."""

    mean_shifts: FloatArray  # (n_items, n_axes): the mean offset of each item's raters
    noise_variance: FloatArray  # (n_axes,): the variance of an answer about its item's and its rater's terms


class RaterDesign:
    """The answers on one scale, by item and rater.

    Parameters
    ----------
    items, raters : ndarray of shape (n_answers,)
        The item index and the rater index of each answer.
    weights : ndarray of shape (n_answers,)
        The positive weight of each answer.
    residuals : ndarray of shape (n_answers,)
        Each answer minus the mean of its item.
    item_count : int
        The number of items, some of which may have no answer.
    """

    def __init__(
        self, items: IntArray, raters: IntArray, weights: FloatArray, residuals: FloatArray, item_count: int
    ) -> None:
        self.items = items
        self.raters = raters
        self.weights = weights
        self.residuals = residuals
        self.item_weights = np.maximum(np.bincount(items, weights, item_count), 1e-300)
        self.rater_weights = np.bincount(raters, weights)
        self.unit_weights = self.rater_weights / np.maximum(np.bincount(raters), 1)  # of one answer of each rater
        self.table = sparse.csr_array((weights, (items, raters)), shape=(item_count, len(self.rater_weights)))
        self.offset_variance, self.penalty = self._estimate_variances()

    def estimate_mean_shifts(self) -> tuple[FloatArray, float]:
        """Return the mean offset of each item's raters, and the fraction of the residual variance that is explained."""
        if not self.offset_variance:
            return np.zeros(len(self.item_weights)), 0.0
        residual_sums = np.bincount(self.raters, self.weights * self.residuals)
        offsets = self._fit_offsets(residual_sums[:, None])
        shifts = self._average_by_item(offsets)[:, 0]
        # The shifts of a complete design are rounding errors, which would break ties between means.
        shifts[np.abs(shifts) < _TOLERANCE * np.sqrt(self.offset_variance)] = 0
        return shifts, float(residual_sums @ offsets[:, 0] / (self.weights @ self.residuals**2))

    def simulate_shared_errors(self, draw_count: int) -> FloatArray:
        """Draw the errors that the estimated offsets leave in the item means, of shape (n_items, draw_count)."""
        is_complete = self.table.nnz == np.prod(self.table.shape)  # Then all items share the same error.
        if not self.offset_variance or is_complete:
            return np.zeros((len(self.item_weights), draw_count))
        rng = np.random.default_rng(0)
        # An estimate is off by the solution of the normal equations for the true offsets' shrinkage and the noise.
        perturbations = self.penalty * self.unit_weights * rng.normal(size=(draw_count, len(self.unit_weights)))
        for perturbation in perturbations:
            errors = rng.normal(0, np.sqrt(self.penalty), len(self.items))
            item_errors = np.bincount(self.items, self.weights * errors, len(self.item_weights)) / self.item_weights
            perturbation += np.bincount(self.raters, self.weights * (errors - item_errors[self.items]))
        return np.asarray(self._average_by_item(self._fit_offsets(perturbations.T.copy())) * self.offset_variance**0.5)

    def find_blocks(self) -> IntArray:
        """Number the sets of items that share no rater with another set. All items that stand alone are in block 0."""
        item_count = len(self.item_weights)
        graph = sparse.block_array([[None, self.table], [self.table.T, None]])
        components = connected_components(graph, directed=False)[1][:item_count]
        return np.where(np.bincount(components)[components] > 1, components + 1, 0)

    def _estimate_variances(self) -> tuple[float, float]:
        """Return the variance of the offsets, and the ratio of the errors' variance to it.

        The former is the covariance of one rater's residuals for different items.
        """
        indices = self.items, self.raters
        residual_table = sparse.csr_array((self.weights * self.residuals, indices), shape=self.table.shape)
        # An item's mean contains the rater's own answer, which attenuates the residual.
        attenuations = sparse.csr_array(self.table - self.table.power(2).multiply(1 / self.item_weights[:, None]))
        pair_weight = _sum_pair_products(attenuations)
        covariance = _sum_pair_products(residual_table)
        if covariance <= 0 or pair_weight <= 1e-9 * (self.rater_weights**2).sum():
            return 0.0, _MAX_PENALTY
        total_variance = float(self.weights @ self.residuals**2 / attenuations.sum())
        penalty = float(np.clip(total_variance * pair_weight / covariance - 1, _MIN_PENALTY, _MAX_PENALTY))
        return total_variance / (1 + penalty), penalty

    def _fit_offsets(self, residual_sums: FloatArray) -> FloatArray:
        """Return the offsets, from each rater's weighted sums of residuals, both of shape (n_raters, n_targets)."""
        diagonal = np.where(self.rater_weights > 0, self.rater_weights + self.penalty * self.unit_weights, 1)[:, None]
        transposed = self.table.T

        def multiply(offsets: FloatArray) -> FloatArray:
            return np.asarray(diagonal * offsets - transposed @ self._average_by_item(offsets))

        return solve_conjugate_gradient(multiply, residual_sums, diagonal, _TOLERANCE)

    def _average_by_item(self, offsets: FloatArray) -> FloatArray:
        return np.asarray(self.table @ offsets / self.item_weights[:, None])


def _sum_pair_products(table: sparse.csr_array) -> float:
    """Sum the products of all ordered pairs of different entries within each column."""
    return float((table.sum(axis=0) ** 2).sum() - (table.data**2).sum())
