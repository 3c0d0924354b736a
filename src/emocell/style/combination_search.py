"""The search for conjunctions that an additive model underestimates, and their score tests."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.style.critical_features import FALSE_DISCOVERY_RATE
from emocell.style.interactions import Conditions, Residuals, center_within_strata, compute_interaction_scores

MIN_COMBINATION_GAP = 0.05
_MIN_SEARCHED_ROWS = 1500
_SEARCHED_ROW_FRACTION = 0.15
_BEAM_SIZE_BUDGET = 2 * 10**7  # Pairs × conditions × rows. A small study extends every pair.
_MIN_BEAM_SIZE = 64
_MIN_TESTED_COUNT = 48  # For each size.
_MIN_RELATIVE_EIGENVALUE = 1e-5  # The projection is in single precision.

type Conjunction = tuple[int, ...]  # Sorted indices of conditions.


@dataclass(frozen=True, eq=False)
class NullModel:
    """The hypothesis that a response is additive in the rows of `basis`, with an intercept for each stratum.

    A logistic model gives the `residuals` of its fit, and their `third_cumulants`. A linear model gives the weighted
    response and the weights, and None.
    """

    basis: Array  # (n_vectors, n_rows), float32
    strata: IntArray
    residuals: Residuals
    third_cumulants: FloatArray | None

    def remove_additive_part(self, vectors: Array) -> Array:
        """Return the residuals of each row of the float32 `vectors`, times the square roots of the Hessians."""
        scaled_basis, whitening = self._projection
        scaled = self._scale(vectors)
        return np.asarray(scaled - (scaled @ scaled_basis.T @ whitening) @ whitening.T @ scaled_basis)

    @cached_property
    def standardized_residuals(self) -> FloatArray:
        """The residuals after the projection, each of which has a variance of at most 1 under the hypothesis."""
        gradients, hessians = self.residuals
        if self.third_cumulants is not None:
            return np.asarray(gradients / self._sqrt_hessians)
        residuals = self.remove_additive_part((gradients / hessians).astype(np.float32)[None])[0].astype(float)
        # The floor keeps the rounding errors of an exactly additive response from looking like a pattern.
        square_sum = max(residuals @ residuals, 1e-6 * gradients @ (gradients / hessians), 1e-300)
        return np.asarray(residuals * np.sqrt(max(self.degrees_of_freedom, 0) / square_sum))

    @property
    def degrees_of_freedom(self) -> int:
        return int(len(self.strata) - np.count_nonzero(np.bincount(self.strata)) - self._projection[1].shape[1])

    def get_search_residuals(self) -> Residuals:
        return Residuals(self.standardized_residuals * self._sqrt_hessians, self.residuals.hessians)

    def compute_z_scores(self, vectors: Array) -> FloatArray:
        """Return the score statistic of each row of `vectors`, which are results of `remove_additive_part`.

        It is reduced for the skewness of rare outcomes or, in a linear model, for residuals of unequal variance.
        """
        residuals = self.standardized_residuals.astype(np.float32)
        squares = np.square(vectors)
        scores = (vectors @ residuals).astype(float).clip(0)
        variances = squares.sum(axis=1).astype(float) + 1e-3  # A vector in the additive span gets a score of 0.
        if self.third_cumulants is None:
            # The sandwich estimate, from the residuals after fitting each vector.
            fitted = vectors * (scores / variances).astype(np.float32)[:, None]
            robust_variances = (squares * np.square(residuals - fitted)).sum(axis=1)
            return np.asarray(scores / np.sqrt(np.maximum(variances, robust_variances)))
        # The signed root of the deviance of a scaled Poisson variable with the same first three cumulants.
        skews = (self.third_cumulants / self._sqrt_hessians**3).astype(np.float32)
        scales = np.maximum(squares * vectors * skews, 0).sum(axis=1) / variances + 1e-6
        excesses = scales * scores / variances
        return np.asarray(np.sqrt(2 * variances * ((1 + excesses) * np.log1p(excesses) - excesses).clip(0)) / scales)

    def compute_p_values(self, z_scores: FloatArray) -> FloatArray:
        if self.third_cumulants is not None:
            return np.asarray(ndtr(-z_scores))
        # `z_scores` use the variance under the hypothesis, which includes the effect. Convert them to t statistics.
        df = max(self.degrees_of_freedom, 2)
        return np.asarray(stdtr(df - 1, -z_scores * np.sqrt((df - 1) / np.maximum(df - z_scores**2, 1e-6))))

    @cached_property
    def _sqrt_hessians(self) -> FloatArray:
        return np.sqrt(self.residuals.hessians + 1e-12)

    def _scale(self, vectors: Array) -> Array:
        centered = center_within_strata(vectors, self.residuals.hessians, self.strata)
        centered *= self._sqrt_hessians.astype(np.float32)
        return centered

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        """The scaled basis, and the matrix that makes it orthonormal."""
        scaled_basis = self._scale(self.basis)
        gram = (scaled_basis @ scaled_basis.T).astype(float)
        norms = np.sqrt(gram.diagonal() + 1e-3)
        eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
        is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * max(eigenvalues[-1], 1)
        whitening = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]) / norms[:, None]
        return scaled_basis, whitening.astype(np.float32)


class SearchSpace(NamedTuple):
    """The conditions that may be combined. Every array has one entry or row per condition, except `gap_weights`."""

    conditions: Conditions
    indicators: BoolArray  # (n_conditions, n_rows)
    column_indices: IntArray  # A conjunction has at most one condition on each column.
    family_indices: IntArray  # The ranges on one side of a number are one family, and any other condition is its own.
    design_effects: FloatArray
    gap_weights: FloatArray  # (n_rows,): their sum over a conjunction's rows is its gap.

    def match_rows(self, conjunctions: list[Conjunction]) -> BoolArray:
        return np.array([self.indicators[list(conjunction)].all(axis=0) for conjunction in conjunctions])


def search_conjunctions(
    space: SearchSpace, model: NullModel, max_size: int, max_count: int, seed: int
) -> list[Conjunction]:
    """Return the conjunctions of each size with the largest interaction scores on a sample, by beam search."""
    residuals = model.get_search_residuals()
    row_count = max(_MIN_SEARCHED_ROWS, int(_SEARCHED_ROW_FRACTION * len(model.strata)))
    rows, inverse_rates = residuals.sample_rows(row_count, seed)
    gradients, hessians, gap_weights = (values[rows] * inverse_rates for values in (*residuals, space.gap_weights))
    indicators = space.indicators.take(rows, axis=1).astype(np.float32)
    beam_size = max(_MIN_BEAM_SIZE, _BEAM_SIZE_BUDGET // indicators.size)

    results: list[Conjunction] = []
    parents: IntArray = np.arange(len(indicators))[:, None]
    for size in range(2, max_size + 1):
        parent_indicators = indicators[parents].prod(axis=1)
        scores = compute_interaction_scores(parent_indicators, indicators, gradients, hessians)
        gaps = (parent_indicators * gap_weights.astype(np.float32)) @ indicators.T
        is_allowed = (space.column_indices[parents, None] != space.column_indices).all(axis=1)
        is_promising = is_allowed & (scores > 0) & (gaps > 0.8 * MIN_COMBINATION_GAP)  # These gaps are estimates.
        best = _select_best(space, parents, scores, is_promising, max(_MIN_TESTED_COUNT, 2 * max_count))
        results += map(tuple, best.tolist())
        if size < max_size:
            parents = _select_best(space, parents, scores, is_allowed, beam_size)
    return results


def _select_best(space: SearchSpace, parents: IntArray, scores: Array, is_allowed: BoolArray, count: int) -> IntArray:
    """Return the `count` best extensions of `parents`, with only the best one of each set of families."""
    flat_indices = np.flatnonzero(is_allowed)
    flat_indices = flat_indices[np.argsort(-scores.ravel()[flat_indices], kind="stable")[: 64 * count]]
    parent_indices, condition_indices = np.divmod(flat_indices, scores.shape[1])
    conjunctions = np.sort(np.column_stack([parents[parent_indices], condition_indices]))
    keys = space.family_indices[conjunctions] @ len(space.conditions) ** np.arange(conjunctions.shape[1])
    return np.asarray(conjunctions[np.sort(np.unique(keys, return_index=True)[1])[:count]])


def select_significant(
    space: SearchSpace, model: NullModel, candidates: list[Conjunction], test_counts: dict[int, float]
) -> list[tuple[Conjunction, float]]:
    """Return the significant `candidates` and their corrected p-values, the strongest first.

    `test_counts` has the Bonferroni factor of each size. A candidate must also add to each of its own pairs, and to the
    stronger results of at most its size that share rows with it.
    """
    if not candidates:
        return []
    is_match = space.match_rows(candidates)
    vectors = model.remove_additive_part(is_match.astype(np.float32))
    scales = np.array([space.design_effects[list(candidate)].max() ** -0.5 for candidate in candidates])
    z_scores = model.compute_z_scores(vectors) * scales
    factors = np.array([test_counts[len(candidate)] for candidate in candidates])
    q_values = model.compute_p_values(z_scores) * factors
    is_significant = (q_values < FALSE_DISCOVERY_RATE) & (is_match @ space.gap_weights >= MIN_COMBINATION_GAP)
    indices = [index for index in np.argsort(-z_scores, kind="stable").tolist() if is_significant[index]]

    def is_significant_given(index: int, others: Array, factor: float) -> bool:
        gram = (others @ others.T).astype(float) + 1e-3 * np.eye(len(others))
        remainder = vectors[index] - np.linalg.solve(gram, others @ vectors[index]).astype(np.float32) @ others
        p_value = model.compute_p_values(model.compute_z_scores(remainder[None]) * scales[index])[0]
        return bool(p_value * factor < FALSE_DISCOVERY_RATE)

    triples = [index for index in indices if len(candidates[index]) == 3]
    if triples:
        pairs: list[Conjunction] = [pair for index in triples for pair in combinations(candidates[index], 2)]
        pair_vectors = model.remove_additive_part(space.match_rows(pairs).astype(np.float32))
        for index, own_vectors in zip(triples, np.split(pair_vectors, len(triples)), strict=True):
            if not all(is_significant_given(index, vector[None], len(space.conditions)) for vector in own_vectors):
                indices.remove(index)

    selected: list[int] = []
    for index in indices:
        overlapping = [
            other
            for other in selected
            if len(candidates[other]) <= len(candidates[index]) and (is_match[other] & is_match[index]).any()
        ]
        if not overlapping or is_significant_given(index, vectors[overlapping], factors[index]):
            selected.append(index)
    return [(candidates[index], float(q_values[index])) for index in selected]
