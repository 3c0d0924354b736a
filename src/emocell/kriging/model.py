"""The model behind `reuse`: the choice of exact or local kriging, and variance calibration on held-out folds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emocell.arrays import BoolArray, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.encoded import EncodedFeatures
from emocell.data.ratings import Ratings
from emocell.data.schema import Feature, NumericDistribution
from emocell.emotion.level_points import LevelPoints, compute_reliability_weights, fit_additive_model
from emocell.emotion.scales import get_answer_limits, to_model_units, to_rating_units
from emocell.kriging.extrapolation import RatedDomain
from emocell.numerics.ridge import group_by_missing_pattern, nan_mean, nan_variance
from emocell.numerics.sampling import assign_group_folds, count_distinct, sample_rows
from emocell.similarity.measures import Measures, compute_feature_weights
from emocell.thread_limits import with_serial_blas
lazy from emocell.kriging.exact import ExactKriging, TrainingSet, maximize_marginal_likelihood
lazy from emocell.kriging.local import LocalKriging, RatedCaseIndex

Z90 = 1.6448536269514722  # the half-width of a central 90% normal interval, in standard deviations
FOLD_COUNT = 5
MAX_TRAINING_CASES = 100_000
MAX_EXACT_CASES = 1_500  # Ctrl-C cannot interrupt their eigendecomposition.
_MAX_EXACT_VALUES = 400_000  # rated cases times features; each takes up to 1 kB of the covariance table
_MAX_TUNING_CASES = 300
_CALIBRATION_CASE_COUNT = 300


class Hyperparameters(NamedTuple):
    """The settings of a `KrigingModel`. A saved base stores them as `joint`, `h` and `t`."""

    is_exact: bool
    nonlinear_weight: float
    decay_rate: float


class Prediction(NamedTuple):
    """Predicted mean ratings, in the units of the ratings."""

    axes: tuple[str, ...]
    means: FloatArray  # (n_designs, n_axes)
    sds: FloatArray  # (n_designs, n_axes)
    intervals: FloatArray  # (n_designs, n_axes, 2): the ends of the central 90% intervals

    @classmethod
    def from_normal(
        cls, axes: tuple[str, ...], means: FloatArray, sds: FloatArray, limits: FloatArray, is_logarithmic: BoolArray
    ) -> Prediction:
        """Convert normal distributions in the model's units, and clip them to `limits` of shape (n_axes, 2)."""

        def get_quantile(z: float) -> FloatArray:
            return to_rating_units(means + z * sds if z else means, is_logarithmic)

        bounds = [np.clip(get_quantile(z), *limits.T) for z in (-Z90, Z90)]
        rating_sds = (
            np.where(is_logarithmic, (get_quantile(1) - get_quantile(-1)) / 2, sds) if is_logarithmic.any() else sds
        )
        return cls(axes, np.clip(get_quantile(0), *limits.T), rating_sds, np.stack(bounds, axis=-1))


class KrigingModel:
    """Gaussian process regression of mean ratings on features, fitted on first use.

    The fit is a deterministic function of the arguments, so it needs no lock and is not pickled.

    Parameters
    ----------
    rated_cases : Cases
        The rated cases and their ratings, as they were when the base was fitted.
    measures : Measures
        The similarity on which the covariance is based.
    additive_model : LevelPoints
        The additive model of the same ratings.
    seed : int
        The seed of the samples and folds.
    limits : ndarray of shape (n_axes, 2) or None
        The range that each scale can take. None for a model that was saved without them, which keeps its estimates:
        they are clipped only to the range of individual answers, and have no extra variance for extrapolation.
    hyperparameters : Hyperparameters, optional
        By default, they are selected on first use.
    variance_inflation : ndarray of shape (n_axes,), optional
        The calibration of exact kriging. By default, it is estimated on first use from grouped folds.
    """

    def __init__(
        self,
        rated_cases: Cases,
        measures: Measures,
        additive_model: LevelPoints,
        seed: int,
        limits: FloatArray | None,
        hyperparameters: Hyperparameters | None = None,
        variance_inflation: FloatArray | None = None,
    ) -> None:
        self.rated_cases = rated_cases
        self.measures = measures
        self.additive_model = additive_model
        self.seed = seed
        self.limits = limits
        self.hyperparameters = hyperparameters
        self.variance_inflation = variance_inflation
        self._predictor: ExactKriging | LocalKriging | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_predictor": None}

    @property
    def ratings(self) -> Ratings:
        """The ratings of `rated_cases`."""
        return _get_ratings(self.rated_cases)

    def select_hyperparameters(self, n_jobs: int | None = None) -> Hyperparameters:
        """Return the hyperparameters, selecting them first if necessary."""
        if self.hyperparameters is not None:
            return self.hyperparameters
        if self._is_exact_fit_feasible():
            rows = sample_rows(self.ratings.means.rows, _MAX_TUNING_CASES, self.seed)
            encoded, targets, reliabilities = self._build_training_set(self.rated_cases)
            sample = TrainingSet(encoded.take(rows), targets[rows], reliabilities[rows])
            self.hyperparameters = Hyperparameters(True, *maximize_marginal_likelihood(sample, self.measures))
        else:
            self._predictor = predictor = self._fit_local(None, n_jobs)
            self.hyperparameters = Hyperparameters(False, predictor.nonlinear_weight, predictor.decay_rate)
        return self.hyperparameters

    def calibrate_variance(self, n_jobs: int | None = None) -> FloatArray | None:
        """Return the variance inflation of exact kriging, estimating it first if necessary. Local kriging has none."""
        is_exact, nonlinear_weight, decay_rate = self.select_hyperparameters(n_jobs)
        if is_exact and self.variance_inflation is None:
            self.variance_inflation = self._estimate_variance_inflation(nonlinear_weight, decay_rate)
        return self.variance_inflation

    def get_predictor(self, n_jobs: int | None = None) -> ExactKriging | LocalKriging:
        """Return the fitted Gaussian process, fitting it first if necessary."""
        is_exact, nonlinear_weight, decay_rate = self.select_hyperparameters(n_jobs)
        if self._predictor is None:
            parameters = nonlinear_weight, decay_rate
            self._predictor = self._fit_exact(*parameters) if is_exact else self._fit_local(parameters, n_jobs)
        return self._predictor

    def predict(self, designs: EncodedFeatures, n_jobs: int | None) -> Prediction:
        """Predict the mean ratings of `designs`."""
        means, variances = self.get_predictor(n_jobs).predict(designs, n_jobs)
        total_variance = nan_variance(self._targets)
        # With all features missing, the variance is that of a randomly drawn rated case.
        missing_fractions = np.zeros(means.shape)
        for feature, fractions in zip(self.measures.schema.features, self._effect_fractions, strict=True):
            if not (is_present := designs.is_present(feature)).all():
                missing_fractions[~is_present] += fractions
        variances += missing_fractions * np.maximum(total_variance - variances, 0)

        if self.limits is not None:
            # Nothing is known about an effect outside the rated values, so assume at least an average one.
            for domain, fractions in zip(self._domains, self._effect_fractions, strict=True):
                if (distances := domain.compute_distances(designs)).any():
                    variances += np.outer(distances**2, np.maximum(fractions, 1 / len(self._domains)) * total_variance)
        model = self.additive_model
        return Prediction.from_normal(model.axes, means, np.sqrt(variances), self.get_limits(), model.is_logarithmic)

    def predict_means(self, designs: EncodedFeatures, n_jobs: int | None) -> FloatArray:
        """Return `predict(designs).means`, up to rounding, without the cost of the variances."""
        means = self.get_predictor(n_jobs).predict_means(designs, n_jobs)
        return np.asarray(np.clip(to_rating_units(means, self.additive_model.is_logarithmic), *self.get_limits().T))

    def get_limits(self) -> FloatArray:
        """Return the range to which estimates are clipped, of shape (n_axes, 2)."""
        return get_answer_limits(self.ratings) if self.limits is None else self.limits

    def find_extrapolated_columns(self, designs: EncodedFeatures) -> tuple[str, ...]:
        """Return the columns in which a design has an unrated level, or a number outside the rated range."""
        # Nearly every vector is outside the rated range in one of its many components.
        domains = (domain for domain in self._domains if domain.feature.axis is None)
        names = (domain.feature.column for domain in domains if domain.compute_distances(designs).any())
        return tuple(dict.fromkeys(names))

    @cached_property
    def _targets(self) -> FloatArray:
        return to_model_units(self.ratings.means.values, self.additive_model.is_logarithmic)

    @cached_property
    def _domains(self) -> list[RatedDomain]:
        return [RatedDomain.from_cases(feature, self.rated_cases.encoded) for feature in self.measures.schema.features]

    def _build_training_set(self, rated_cases: Cases) -> TrainingSet:
        means = _get_ratings(rated_cases).means
        targets = to_model_units(means.values, self.additive_model.is_logarithmic)
        return TrainingSet(rated_cases.encoded, targets, compute_reliability_weights(means))

    def _is_exact_fit_feasible(self) -> bool:
        """Check the memory of the covariance table, and the cubic cost of a decomposition per missing pattern."""
        case_count = len(self.rated_cases)
        if case_count > MAX_EXACT_CASES or case_count * len(self.rated_cases.schema.features) > _MAX_EXACT_VALUES:
            return False
        return len(group_by_missing_pattern(self.ratings.means.values)) * case_count**3 <= MAX_EXACT_CASES**3

    @with_serial_blas
    def _fit_local(self, parameters: tuple[float, float] | None, n_jobs: int | None) -> LocalKriging:
        index = RatedCaseIndex(self.rated_cases, self.measures, n_jobs)
        return LocalKriging.fit(index, self.additive_model, self.ratings.means, parameters, self.seed)

    @with_serial_blas
    def _fit_exact(self, nonlinear_weight: float, decay_rate: float) -> ExactKriging:
        predictor = ExactKriging.fit(
            self._build_training_set(self.rated_cases), self.measures, nonlinear_weight, decay_rate
        )
        variance_inflation = self.calibrate_variance()
        assert variance_inflation is not None
        return replace(predictor, variance_inflation=variance_inflation)

    @with_serial_blas
    def _estimate_variance_inflation(self, nonlinear_weight: float, decay_rate: float) -> FloatArray:
        """Return the mean ratio of held-out squared error to predicted variance for each axis, or 1 if that is less.

        The similarity is learned from the ratings that it then predicts. With many levels and few cases, uncalibrated
        90% intervals cover as little as 60%. So each fold learns the similarity again, without its test cases.
        """
        cases = self.rated_cases
        measures = self.measures
        level_points = measures.level_points
        if not nonlinear_weight or level_points is None or level_points.explained is None:
            return np.ones(len(self.ratings.axes))
        if count_groups(cases) < FOLD_COUNT:
            return np.ones(len(self.ratings.axes))

        has_effect_weights = np.allclose(measures.weights, compute_feature_weights(measures.schema, level_points, None))
        error_ratios = []
        for training_cases, test_rows in iterate_folds(cases, _CALIBRATION_CASE_COUNT, self.seed):
            schema = training_cases.schema
            fold_points = fit_additive_model(
                training_cases, _get_ratings(training_cases), self.seed, self.additive_model.is_logarithmic
            )
            weights = compute_feature_weights(schema, fold_points, None) if has_effect_weights else measures.weights
            fold_measures = replace(measures, schema=schema, level_points=fold_points, weights=weights)
            predictor = ExactKriging.fit(
                self._build_training_set(training_cases), fold_measures, nonlinear_weight, decay_rate
            )
            means, variances = predictor.predict(cases.encoded.take(test_rows), n_jobs=1)
            squared_errors = (self._targets[test_rows] - means) ** 2
            error_ratios.append(squared_errors / np.where(variances > 0, variances, np.nan))
        return np.maximum(nan_mean(np.vstack(error_ratios), 1), 1)

    @cached_property
    def _effect_fractions(self) -> FloatArray:
        """Each feature's fraction of the variance of all effects, of shape (n_features, n_axes)."""
        variances = []
        for feature, effect in zip(self.measures.schema.features, self.additive_model.effects, strict=True):
            values, proportions = feature.support
            points = effect.evaluate(values)
            variances.append(proportions @ (points - proportions @ points) ** 2)
        return np.asarray(variances / (np.sum(variances, axis=0) + 1e-300))


def count_groups(cases: Cases) -> int:
    """Count the groups of `cases`. Without groups, each case is a group."""
    return count_distinct(_get_group_codes(cases))


def iterate_folds(rated_cases: Cases, test_case_count: int, seed: int) -> Iterator[tuple[Cases, IntArray]]:
    """Yield the training cases and the test rows of grouped folds, until about `test_case_count` were held out."""
    rows = np.arange(len(rated_cases))
    folds = assign_group_folds(_get_group_codes(rated_cases), max(FOLD_COUNT, len(rows) // test_case_count), seed)
    held_out_count = 0
    for fold in range(min(folds.max() + 1, FOLD_COUNT)):
        test_rows = sample_rows(rows[folds == fold], test_case_count, seed)
        training_rows = sample_rows(rows[folds != fold], MAX_TRAINING_CASES, seed)
        yield _select_training_cases(rated_cases, training_rows), test_rows
        held_out_count += len(test_rows)
        if held_out_count >= 0.9 * test_case_count and len(rows) > test_case_count:
            return


def _select_training_cases(rated_cases: Cases, rows: IntArray) -> Cases:
    """Select the sorted `rows`, and recompute the feature statistics so that nothing leaks from the other cases."""
    ratings = _get_ratings(rated_cases)
    answer_mask = np.isin(ratings.rows, rows)
    training_ratings = Ratings(
        axes=ratings.axes,
        rows=np.searchsorted(rows, ratings.rows[answer_mask]),
        values=ratings.values[answer_mask],
        weights=ratings.weights[answer_mask],
        respondents=None if ratings.respondents is None else ratings.respondents[np.flatnonzero(answer_mask)],
        options=ratings.options,
    )
    encoded = rated_cases.encoded.take(rows)

    def recompute_statistics(feature: Feature) -> Feature:
        values = encoded.get_values(feature)
        if feature.counts is None:
            return replace(feature, distribution=NumericDistribution.from_values(values))
        return replace(feature, counts=np.bincount(values, minlength=len(feature.counts)).astype(float))

    schema = replace(rated_cases.schema, features=tuple(map(recompute_statistics, rated_cases.schema.features)))
    return Cases(schema, rated_cases.frame[rows], training_ratings)


def _get_group_codes(cases: Cases) -> IntArray:
    groups = cases.find_groups()
    return np.arange(len(cases)) if groups is None else groups.codes


def _get_ratings(rated_cases: Cases) -> Ratings:
    assert rated_cases.ratings is not None
    return rated_cases.ratings
