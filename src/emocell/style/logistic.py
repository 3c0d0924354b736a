"""Additive logistic regression on bins, with a ridge penalty and an unpenalised intercept for each stratum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.data.encoded import BinLayout
from emocell.kernels.histogram import gather_add, scatter_add
from emocell.kernels.logistic import Penalty, TrainingRows, add_intercepts, compute_log_loss, fit_newton_cg
from emocell.numerics.sampling import count_distinct, hash_to_uniform
from emocell.parallel import map_chunks, run_interruptible


class NumericPenalty(NamedTuple):
    """The penalties on a numeric feature's coefficients, relative to the L2 penalty on a level's."""

    l2: float
    smoothness: float  # On the difference between adjacent bins.


_WEAK_SMOOTHING = NumericPenalty(l2=0.3, smoothness=1.0)  # Suits discrete values, such as engine sizes.
_STRONG_SMOOTHING = NumericPenalty(l2=0.03, smoothness=30.0)  # Suits continuous values, such as heights.
_PENALTY_STRENGTHS = (60.0, 15.0, 4.0, 1.0, 0.3, 0.1)
_CALIBRATION_SCALES = 0.8 ** np.arange(10)
_RELATIVE_LOSS_TOLERANCE = 2e-3
_MIN_ROWS_TO_DEDUPLICATE = 500  # Fewer rows are faster to fit than to deduplicate.

# Thresholds on features × rows.
_MAX_SERIAL_SIZE = 2**14
_MAX_UNINTERRUPTIBLE_SIZE = 2**20


@dataclass(frozen=True, eq=False)
class Observations:
    """Binned training rows. Each row has one weight as a positive example and another as a negative example."""

    layout: BinLayout
    flat_bin_indices: Array  # (n_features, n_rows)
    positive_weights: FloatArray
    negative_weights: FloatArray
    strata: IntArray

    def __len__(self) -> int:
        return len(self.positive_weights)

    def take(self, rows: IntArray) -> Observations:
        return Observations(
            layout=self.layout,
            flat_bin_indices=as_readonly_array(self.flat_bin_indices.take(rows, axis=1), np.uint32),
            positive_weights=self.positive_weights[rows],
            negative_weights=self.negative_weights[rows],
            strata=self.strata[rows],
        )

    def reweight(self, factors: Array) -> Observations:
        """Return the observations with both weights of each row multiplied by its entry of `factors`."""
        return replace(
            self, positive_weights=self.positive_weights * factors, negative_weights=self.negative_weights * factors
        )

    def deduplicate(self) -> Observations:
        """Merge identical rows and sum their weights, if that at least halves the rows. The fit does not change."""
        if len(self) < _MIN_ROWS_TO_DEDUPLICATE:
            return self
        bin_hashes = hash_to_uniform(np.arange(len(self.layout)), 0)
        row_hashes = self.compute_scores(bin_hashes) + hash_to_uniform(self.strata, 1)
        if count_distinct(row_hashes) > len(self) // 2:
            return self
        _, unique_rows, inverse = np.unique(row_hashes, return_index=True, return_inverse=True)
        return replace(
            self.take(unique_rows),
            positive_weights=np.bincount(inverse, self.positive_weights),
            negative_weights=np.bincount(inverse, self.negative_weights),
        )

    def compute_scores(self, coefficients: FloatArray) -> FloatArray:
        """Return each row's sum of `coefficients`, which has one entry per bin."""
        scores = np.zeros(len(self))
        gather_add(self.flat_bin_indices, coefficients, scores)
        return scores

    def sum_by_bin(self, row_weights: FloatArray) -> FloatArray:
        sums = np.zeros(len(self.layout))
        scatter_add(self.flat_bin_indices, row_weights, sums)
        return sums

    def compute_logits(self, scores: FloatArray) -> FloatArray:
        """Return `scores` plus the maximum likelihood intercept of each row's stratum."""
        logits = scores.copy()
        add_intercepts(self.training_rows, logits)
        return logits

    @cached_property
    def training_rows(self) -> TrainingRows:
        """The observations in the form that the kernels take."""
        strata = as_readonly_array(self.strata, np.uint32)
        total_weights = self.positive_weights + self.negative_weights
        stratum_count = int(strata.max(initial=0)) + 1
        return TrainingRows(self.flat_bin_indices, self.positive_weights, total_weights, strata, stratum_count)


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """The penalty of a fit, and a factor on its coefficients.

    Near-duplicate cases make a fit overconfident. `calibration_scale` corrects that without changing the ranking,
    which a stronger penalty would degrade.
    """

    numeric_penalty: NumericPenalty = _WEAK_SMOOTHING
    penalty_strength: float = 1.0
    calibration_scale: float = 1.0
    warm_start: FloatArray | None = None


class LogisticParameters(NamedTuple):
    """The log odds at equal priors are `intercept` plus one entry of `coefficients` for each feature."""

    coefficients: FloatArray
    intercept: float


class _Split(NamedTuple):
    train: Observations
    test: Observations
    test_rows: IntArray


def fit_logistic(observations: Observations, hyperparameters: Hyperparameters) -> LogisticParameters:
    """Fit the coefficients, calibrate them and centre them within each feature."""
    layout = observations.layout
    penalty = _scale_penalty(_build_penalty(layout, hyperparameters.numeric_penalty), hyperparameters.penalty_strength)
    start = np.zeros(len(layout)) if hyperparameters.warm_start is None else hyperparameters.warm_start
    coefficients = _minimize_loss(observations.deduplicate(), penalty, start)
    return _center_at_equal_priors(observations, hyperparameters.calibration_scale * coefficients)


def select_hyperparameters(observations: Observations, folds: IntArray, n_jobs: int | None) -> Hyperparameters:
    """Return the hyperparameters with the lowest cross-validated log loss. `folds` has each row's fold index."""
    splits = []
    for fold in range(folds.max() + 1):
        train = observations.take(np.flatnonzero(folds != fold)).deduplicate()
        test_rows = np.flatnonzero(folds == fold)
        splits.append(_Split(train, observations.take(test_rows), test_rows))

    numeric_penalties = [_WEAK_SMOOTHING]
    if any(bins.is_ordered and len(bins) > 9 for bins in observations.layout.bins):
        numeric_penalties.append(_STRONG_SMOOTHING)
    if observations.flat_bin_indices.size <= _MAX_SERIAL_SIZE:
        n_jobs = 1

    def fit_path(chunk: slice) -> tuple[float, Hyperparameters]:
        return _fit_regularization_path(observations, splits, numeric_penalties[chunk.start], n_jobs)

    _, hyperparameters = min(map_chunks(fit_path, len(numeric_penalties), 1, n_jobs), key=lambda result: result[0])
    return hyperparameters


def _fit_regularization_path(
    observations: Observations, splits: Sequence[_Split], numeric_penalty: NumericPenalty, n_jobs: int | None
) -> tuple[float, Hyperparameters]:
    """Decrease the penalty until the test loss stops improving. Return the lowest loss and its hyperparameters."""
    unit_penalty = _build_penalty(observations.layout, numeric_penalty)
    fold_coefficients = np.zeros((len(splits), len(observations.layout)))
    test_scores = np.empty(len(observations))

    def fit_fold(penalty: Penalty, chunk: slice) -> None:
        split = splits[chunk.start]
        coefficients = fold_coefficients[chunk.start]
        coefficients[:] = _minimize_loss(split.train, penalty, coefficients)
        test_scores[split.test_rows] = split.test.compute_scores(coefficients)

    best_loss = np.inf
    best_hyperparameters = Hyperparameters()
    for strength in _PENALTY_STRENGTHS:
        map_chunks(partial(fit_fold, _scale_penalty(unit_penalty, strength)), len(splits), 1, n_jobs)
        loss, scale = _select_calibration_scale(observations, test_scores)
        if loss > best_loss * 0.999 and strength < 4:
            break
        if loss < best_loss:
            best_loss = loss
            best_hyperparameters = Hyperparameters(numeric_penalty, strength, scale, fold_coefficients.mean(axis=0))
    return best_loss, best_hyperparameters


def _select_calibration_scale(observations: Observations, scores: FloatArray) -> tuple[float, float]:
    """Return the lowest log loss of `scale * scores`, and that scale."""
    best_loss = np.inf
    best_scale = 1.0
    for scale in _CALIBRATION_SCALES:
        loss = compute_log_loss(observations.training_rows, observations.compute_logits(scale * scores))
        if loss >= best_loss:
            break
        best_loss = loss
        best_scale = float(scale)
    return best_loss, best_scale


def _build_penalty(layout: BinLayout, numeric_penalty: NumericPenalty) -> Penalty:
    """Return the penalty of strength 1. A feature's first bin holds its missing values, and is not smoothed."""
    l2 = np.ones(len(layout))
    smoothness = np.zeros(len(layout) - 1)
    for bins, start, stop in zip(layout.bins, layout.offsets, layout.offsets[1:], strict=False):
        if bins.is_ordered and len(bins) > 3:
            l2[start + 1 : stop] = numeric_penalty.l2
            smoothness[start + 1 : stop - 1] = numeric_penalty.smoothness
    return Penalty(l2, smoothness)


def _scale_penalty(penalty: Penalty, strength: float) -> Penalty:
    return Penalty(strength * penalty.l2, strength * penalty.smoothness)


def _minimize_loss(observations: Observations, penalty: Penalty, start: FloatArray) -> FloatArray:
    """Return the coefficients that minimise the penalised log loss, iterating from `start`."""

    def run_solver() -> FloatArray:
        coefficients = start.copy()
        logits = observations.compute_logits(observations.compute_scores(coefficients))
        fit_newton_cg(observations.training_rows, penalty, coefficients, logits, _RELATIVE_LOSS_TOLERANCE)
        return coefficients

    is_large = observations.flat_bin_indices.size > _MAX_UNINTERRUPTIBLE_SIZE
    return run_interruptible(run_solver) if is_large else run_solver()


def fit_equal_prior_intercept(observations: Observations, scores: FloatArray) -> float:
    """Return the one intercept that converts `scores` to log odds, with both classes given the same total weight."""
    return float((_balance_classes(observations).compute_logits(scores) - scores)[0])


def _balance_classes(observations: Observations) -> Observations:
    """Return the observations in one stratum, with the weights of each class summing to the row count."""
    row_count = len(observations)
    positive_weights, negative_weights = (
        weights * row_count / max(weights.sum(), 1e-300)
        for weights in (observations.positive_weights, observations.negative_weights)
    )
    return replace(
        observations,
        positive_weights=positive_weights,
        negative_weights=negative_weights,
        strata=np.zeros(row_count, np.intp),
    )


def _center_at_equal_priors(observations: Observations, coefficients: FloatArray) -> LogisticParameters:
    """Centre each feature's `coefficients` and fit one intercept, with both classes given the same total weight."""
    balanced = _balance_classes(observations)
    offsets = observations.layout.offsets
    bin_proportions = balanced.sum_by_bin(balanced.positive_weights + balanced.negative_weights) / (2 * len(balanced))
    feature_means = np.add.reduceat(bin_proportions * coefficients, offsets[:-1])
    coefficients = np.where(bin_proportions > 0, coefficients - np.repeat(feature_means, np.diff(offsets)), 0)
    intercept = fit_equal_prior_intercept(observations, observations.compute_scores(coefficients))
    return LogisticParameters(coefficients, intercept)
