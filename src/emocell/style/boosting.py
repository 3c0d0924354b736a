"""Boosting of rules on top of an additive membership model.

One booster runs on each training fold. Their held-out scores choose the number of rules, decide whether rules help at
all, and weight the rules against the additive terms. The model is the mean of the boosters, so nothing is refitted.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.kernels.rules import (
    OPEN_CODE,
    RARE_CODE,
    BoostingRows,
    BoostingSettings,
    RuleArrays,
    boost_rules,
    compute_pass_rates,
)
from emocell.numerics.sampling import hash_to_uniform
from emocell.parallel import map_chunks
from emocell.style.interactions import Residuals, center_within_strata, find_interacting_features
from emocell.style.logistic import LogisticParameters, Observations, fit_equal_prior_intercept
from emocell.style.rules import RuleCoding, RuleSet

_SETTINGS = BoostingSettings(
    learning_rate=0.8,
    l2_penalty=2.0,
    root_l2_penalty=24.0,
    feature_fraction=0.6,
    sampling_threshold=0.12,
    max_sampling_rate=0.6,
    max_sample_size=3000.0,
)
_MAX_CONDITIONS = 7
_BATCH_SIZES = (15, 15, 30, 60, 120, 240)  # Rules per fold between two evaluations.
_MIN_BATCH_COUNT = 3
_MIN_RELATIVE_IMPROVEMENT = 1e-3
_INITIAL_ADDITIVE_WEIGHT = 0.4  # From the whole additive fit, the rules would have too little residual to learn from.
_GROUP_SIZE_EXPONENT = 0.7  # A row's weight is its group's size to the negative of this, so variants do not dominate.
_MIN_GAIN_STANDARD_ERRORS = 1.0
_MAX_STACKING_ITERATIONS = 20
_STACKING_TOLERANCE = 0.01
_MAX_ROWS_FOR_PASS_RATES = 2048  # Per class.


class BoostedFit(NamedTuple):
    """A model with rules, whose `parameters` replace those of the additive fit."""

    parameters: LogisticParameters
    rules: RuleSet
    out_of_fold_logits: FloatArray


class _Stack(NamedTuple):
    """A logistic regression on the held-out additive scores and, if there are two `weights`, the rules' scores."""

    weights: FloatArray
    scores: FloatArray
    losses: FloatArray  # Of each row.


class _Booster:
    """The rules that are fitted without the rows of one fold."""

    def __init__(self, data: BoostingRows, initial_logits: FloatArray, seed: int) -> None:
        self.data = data
        self.odds = np.exp(initial_logits.clip(-20, 20)).astype(np.float32)
        self.scores = np.zeros(len(initial_logits), np.float32)
        self.state = np.array([seed % 2**64], np.uint64)
        self.batches: list[RuleArrays] = []

    def add_rules(self, count: int) -> None:
        rules = RuleArrays(np.zeros((count, _MAX_CONDITIONS, 3), np.int32), np.zeros(count, np.intp), np.zeros(count))
        boost_rules(self.data, _SETTINGS, self.state, self.odds, self.scores, rules)
        self.batches.append(rules)


def fit_rules(
    observations: Observations,
    additive: LogisticParameters,
    fold_scores: FloatArray,
    folds: IntArray,
    groups: IntArray,
    *,
    seed: int,
    n_jobs: int | None,
) -> BoostedFit | None:
    """Return the model with rules, or None unless it predicts held-out `groups` better than `additive`.

    `fold_scores` has shape (n_folds, n_rows): every row's score under the additive fit without each fold.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    coding = _build_coding(observations)
    codes = coding.transform(observations.flat_bin_indices)
    boosters = _create_boosters(observations, coding, codes, fold_scores, folds, group_indices, seed)

    def select_held_out(scores: FloatArray) -> FloatArray:
        # Centring over the same rows, without their labels, makes the folds' scores comparable.
        return np.asarray(scores[folds, np.arange(len(folds))] - scores.mean(axis=1)[folds])

    def add_rules(count: int, chunk: slice) -> None:
        boosters[chunk.start].add_rules(count)

    additive_scores = select_held_out(fold_scores)
    baseline = best = _fit_stack(observations, additive_scores[None], np.ones(1))
    best_batch_count = 0
    for batch_count, batch_size in enumerate(_BATCH_SIZES, 1):
        map_chunks(partial(add_rules, batch_size), len(boosters), 1, n_jobs)
        rule_scores = np.array([booster.scores for booster in boosters], float)
        start = best.weights if best_batch_count else np.append(best.weights, 0)
        stack = _fit_stack(observations, np.array([additive_scores, select_held_out(rule_scores)]), start)
        if stack.losses.sum() < best.losses.sum() * (1 - _MIN_RELATIVE_IMPROVEMENT):
            best = stack
            best_batch_count = batch_count
        elif batch_count >= _MIN_BATCH_COUNT:
            break

    gains = np.bincount(group_indices, baseline.losses - best.losses)
    if gains.mean() <= _MIN_GAIN_STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)) or not best.weights[-1]:
        return None

    additive_weight, rule_weight = best.weights
    batches = [batch for booster in boosters for batch in booster.batches[:best_batch_count]]
    rules = _build_rule_set(observations, coding, codes, batches, rule_weight / len(boosters))
    coefficients = additive_weight * additive.coefficients
    held_out_intercept = fit_equal_prior_intercept(observations, best.scores)
    scores = observations.compute_scores(coefficients) + rules.compute_scores(observations.flat_bin_indices)
    intercept = held_out_intercept - scores.mean()
    return BoostedFit(LogisticParameters(coefficients, float(intercept)), rules, best.scores + held_out_intercept)


def _build_coding(observations: Observations) -> RuleCoding:
    """Code the bins of numbers in order, and the most frequent levels. A level without a training row is open."""
    layout = observations.layout
    counts = observations.sum_by_bin(observations.positive_weights + observations.negative_weights)
    codes_by_bin = np.full(len(layout) + 1, OPEN_CODE, np.uint8)
    # Ties are broken by the levels' rows, so that the rules do not depend on how a base numbers its levels.
    row_hashes = observations.sum_by_bin(1 + hash_to_uniform(np.arange(len(observations)), 0))
    is_observed = row_hashes > 0
    for bins, start, stop in zip(layout.bins, layout.offsets, layout.offsets[1:], strict=False):
        if bins.is_ordered:
            codes_by_bin[start:stop] = np.arange(len(bins))
            is_observed[start + 1 : stop] = True
        else:
            ranks = np.argsort(np.lexsort((row_hashes[start:stop], -counts[start:stop])))
            codes_by_bin[start:stop] = np.minimum(ranks, RARE_CODE)
    codes_by_bin[:-1][~is_observed] = OPEN_CODE
    return RuleCoding(find_interacting_features(observations), codes_by_bin)


def _create_boosters(
    observations: Observations,
    coding: RuleCoding,
    codes: Array,
    fold_scores: FloatArray,
    folds: IntArray,
    group_indices: IntArray,
    seed: int,
) -> list[_Booster]:
    row_weights = np.bincount(group_indices)[group_indices] ** -_GROUP_SIZE_EXPONENT
    row_weights /= row_weights.mean()
    is_ordered = np.array([observations.layout.bins[index].is_ordered for index in coding.feature_indices])
    boosters = []
    for fold, scores in enumerate(fold_scores):
        training = observations.reweight(row_weights * (folds != fold))
        rows = training.training_rows
        data = BoostingRows(
            codes=as_readonly_array(codes, np.uint8),
            code_counts=codes.max(axis=1).astype(np.intp) + 1,
            is_ordered=is_ordered,
            positive_weights=rows.positive_weights.astype(np.float32),
            weights=rows.weights.astype(np.float32),
            strata=rows.strata,
            stratum_count=rows.stratum_count,
        )
        initial_logits = training.compute_logits(_INITIAL_ADDITIVE_WEIGHT * scores)
        boosters.append(_Booster(data, initial_logits, seed * len(fold_scores) + fold))
    return boosters


def _fit_stack(observations: Observations, scores: FloatArray, weights: FloatArray) -> _Stack:
    """Fit non-negative weights on the rows of `scores` by Newton's method from `weights`, with a unit ridge penalty."""
    for _ in range(_MAX_STACKING_ITERATIONS):
        gradients, hessians = Residuals.from_logits(observations, observations.compute_logits(weights @ scores))
        centered = center_within_strata(scores, hessians, observations.strata)
        gradient = centered @ gradients - weights
        is_free = (weights > 0) | (gradient > 0)
        hessian = (centered * hessians) @ centered.T * np.outer(is_free, is_free) + np.eye(len(weights))
        step = np.linalg.solve(hessian, gradient * is_free)
        step /= max(1, 2 * np.abs(step).max())  # An undamped step can overshoot where the classes are separable.
        weights = np.maximum(weights + step, 0)
        if np.abs(step).max() < _STACKING_TOLERANCE:
            break
    logits = observations.compute_logits(weights @ scores)
    rows = observations.training_rows
    return _Stack(weights, weights @ scores, rows.weights * np.logaddexp(0, logits) - rows.positive_weights * logits)


def _build_rule_set(
    observations: Observations, coding: RuleCoding, codes: Array, batches: list[RuleArrays], scale: float
) -> RuleSet:
    """Concatenate `batches`, multiply their weights by `scale`, and measure the pass rates at equal priors."""
    conditions, lengths, weights = map(np.concatenate, zip(*batches, strict=True))
    is_kept = lengths > 0
    arrays = RuleArrays(conditions[is_kept], lengths[is_kept], scale * weights[is_kept])
    class_rows = []
    class_weights = []
    for row_weights in (observations.positive_weights, observations.negative_weights):
        rows = np.flatnonzero(row_weights)
        rows = rows[:: -(-len(rows) // _MAX_ROWS_FOR_PASS_RATES)]
        class_rows.append(rows)
        class_weights.append(row_weights[rows] / (2 * row_weights[rows].sum()))
    pass_rates = np.ones(arrays.conditions.shape[:2])
    sample_codes = as_readonly_array(codes[:, np.concatenate(class_rows)], np.uint8)
    compute_pass_rates(sample_codes, np.concatenate(class_weights, dtype=np.float32), arrays, pass_rates)
    return RuleSet(coding, arrays, pass_rates)
