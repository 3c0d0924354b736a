"""Grouped cross-validation of `reuse`, against simple baselines."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.cycle.reuse import PRECEDENT_COUNT, compute_fuzzy_weights, find_precedents, predict_by_vote
from emocell.cycle.state import State
from emocell.data.cases import Cases
from emocell.data.designs import Designs
from emocell.data.encoded import EncodedFeatures
from emocell.data.ratings import RatingMeans
from emocell.display import TabularResult, format_fixed_point
from emocell.emotion.scales import find_logarithmic_axes, to_model_units
from emocell.errors import Argument, InputError, InputWarning, format_count, format_list
from emocell.kriging.model import FOLD_COUNT, KrigingModel, count_groups, iterate_folds
from emocell.numerics.ridge import nan_mean, nan_variance
from emocell.similarity.measures import Measures, compute_feature_weights, has_weighted_feature
from emocell.similarity.search import Searcher

MAX_TEST_CASES = 2_000  # More would hardly change the scores.
BASELINES = ("mean", "ridge", "neighbours", "vote")

_r2_by_state = WeakKeyDictionary[State, dict[str, float]]()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(TabularResult):
    """Out-of-fold predictions of the rated cases, and their scores. Returned by `CaseBase.validate`.

    Attributes
    ----------
    axes : tuple of str
        The rated scales.
    ids : ndarray of shape (n_cases,)
        The ids of the held-out cases.
    observed : ndarray of shape (n_cases, n_axes)
        Their mean ratings, NaN where a case is not rated on a scale.
    predicted, sd : ndarray of shape (n_cases, n_axes)
        The predictions of `reuse`, and their standard deviations.
    interval : ndarray of shape (n_cases, n_axes, 2)
        The ends of their 90% intervals.
    baselines : dict of str to ndarray of shape (n_cases, n_axes)
        The predictions of "mean", "ridge", "neighbours" and "vote".
    r2, rmse, coverage : ndarray of shape (n_axes,)
        The R², the root mean square error, and the coverage of the 90% intervals. The R² of a skewed count is that of
        log(1 + y).
    ceiling : ndarray of shape (n_axes,)
        The highest R² that the noise between raters allows. NaN without individual answers.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> validation = ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"]).validate()
    >>> validation.predicted.shape, bool(validation.r2[0] > 0.8)
    ((78, 2), True)
    """

    axes: tuple[str, ...]
    ids: Array
    observed: FloatArray
    predicted: FloatArray
    sd: FloatArray
    interval: FloatArray
    is_logarithmic: BoolArray
    baselines: Mapping[str, FloatArray]
    ceiling: FloatArray
    rated_count: int
    group: str | None

    _max_printed_rows = 100

    @property
    def r2(self) -> FloatArray:
        """The fraction of the variance between cases that the predictions explain, for each scale."""
        return self._compute_r2(self.predicted)

    @property
    def rmse(self) -> FloatArray:
        """The root mean square error of each scale, in the units of the ratings."""
        return np.sqrt(nan_mean((self.observed - self.predicted) ** 2))

    @property
    def coverage(self) -> FloatArray:
        """The fraction of the cases whose mean rating is within its 90% interval, for each scale."""
        excess_errors = np.maximum(self.interval[..., 0] - self.observed, self.observed - self.interval[..., 1])
        return nan_mean(np.where(np.isnan(excess_errors), np.nan, excess_errors <= 1e-12 * np.abs(self.observed)))

    def to_polars(self) -> pl.DataFrame:
        """Convert the scores to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per scale: `scale`, `products`, `r2`, `rmse`, `coverage`, the R² of each baseline, and `ceiling`.
        """
        columns = {
            "scale": self.axes,
            "products": (~np.isnan(self.observed)).sum(axis=0),
            "r2": self.r2,
            "rmse": self.rmse,
            "coverage": self.coverage,
            **self._compute_baseline_r2(),
            "ceiling": self.ceiling,
        }
        return pl.DataFrame(columns).fill_nan(None)

    def _compute_r2(self, predicted: FloatArray) -> FloatArray:
        return _compute_r2(self.observed, predicted, self.is_logarithmic)

    def _compute_baseline_r2(self) -> dict[str, FloatArray]:
        return {name: self._compute_r2(predicted) for name, predicted in self.baselines.items()}

    def _format_heading(self) -> list[str]:
        suffix = "" if len(self.ids) == self.rated_count else f", of {self.rated_count:,} that are rated"
        return [f"Estimates of {format_count(len(self.ids), 'held-out product')}{suffix}"]

    def _build_display_table(self) -> pl.DataFrame:
        r2_columns = {"R²": self.r2, **self._compute_baseline_r2()}
        if not np.isnan(self.ceiling).all():
            r2_columns["ceiling"] = self.ceiling
        columns = {
            "scale": self.axes,
            **{name: format_fixed_point(r2, np.ones(1)) for name, r2 in r2_columns.items()},
            "error": format_fixed_point(self.rmse, self.observed),
            "in 90% interval": ["" if np.isnan(coverage) else f"{coverage:4.0%}" for coverage in self.coverage],
        }
        return pl.DataFrame(columns)

    def _format_notes(self) -> list[str]:
        notes = [
            f"The baselines are the R² of the mean, ridge regression, the {PRECEDENT_COUNT} nearest neighbours and the "
            "paper's vote.",
            "The error is the root mean square, in the ratings' units.",
        ]
        if counts := [axis for axis, is_count in zip(self.axes, self.is_logarithmic, strict=True) if is_count]:
            notes.append(f"The R² of {format_list(counts)} is that of log(1 + y), since the values are skewed.")
        if not np.isnan(self.ceiling).all():
            notes.append("The ceiling is the highest R² that the noise between raters allows.")
        if self.group:
            notes.append(f"Rows of one {self.group} were held out together.")
        return notes


def validate(state: State) -> Validation:
    """Refit on each training fold with the options of `state`, and predict the test fold. See `CaseBase.validate`."""
    cases = state.cases.select_rated()
    if cases is None or cases.ratings is None:
        raise InputError(
            t"Validation needs ratings of whole products. Pass {Argument('ratings')} when you build the base."
        )
    if (group_count := count_groups(cases)) < FOLD_COUNT:
        groups = cases.find_groups()
        unit = "products" if groups is None else f"groups of {groups.column or groups.description}"
        raise InputError(f"Validation needs ratings of at least {FOLD_COUNT} {unit}, and the base has {group_count}.")

    fold_rows = []
    fold_predictions = []
    for model, test_rows in _fit_folds(state, cases):
        fold_rows.append(test_rows)
        fold_predictions.append(_predict_fold(model, cases.encoded.take(test_rows), state.n_jobs))

    rows = np.concatenate(fold_rows)
    order = np.argsort(rows)
    rows = rows[order]
    predicted, sd, lows, highs, *baseline_predictions = np.concatenate(fold_predictions, axis=1)[:, order]
    is_logarithmic = find_logarithmic_axes(cases.ratings)
    return Validation(
        axes=cases.ratings.axes,
        ids=cases.get_ids(rows),
        observed=cases.ratings.means.values[rows],
        predicted=predicted,
        sd=sd,
        interval=np.stack([lows, highs], axis=-1),
        is_logarithmic=is_logarithmic,
        baselines=dict(zip(BASELINES, baseline_predictions, strict=True)),
        ceiling=np.where(is_logarithmic, np.nan, _compute_noise_ceiling(cases.ratings.means, rows)),
        rated_count=len(cases),
        group=cases.find_group_column(),
    )


def describe_held_out_r2(state: State) -> str | None:
    """Return a line with each scale's R² as `validate` gives it, or None if the base cannot be validated."""
    cases = state.cases.select_rated()
    if state.fit.kriging is None or cases is None or cases.ratings is None or count_groups(cases) < FOLD_COUNT:
        return None
    if state not in _r2_by_state:
        observed = cases.ratings.means.values
        predicted = np.full(observed.shape, np.nan)
        for model, test_rows in _fit_folds(state, cases):
            model.variance_inflation = np.ones(len(cases.ratings.axes))  # The means do not need the calibration.
            predicted[test_rows] = model.predict_means(cases.encoded.take(test_rows), state.n_jobs)
        r2 = _compute_r2(observed, predicted, find_logarithmic_axes(cases.ratings))
        _r2_by_state[state] = dict(zip(cases.ratings.axes, r2.tolist(), strict=True))
    texts = [f"{axis} {r2:z.2f}".replace(" -", " −") for axis, r2 in _r2_by_state[state].items() if not np.isnan(r2)]
    return f"R² on held-out products: {', '.join(texts)}" if texts else None


def _fit_folds(state: State, cases: Cases) -> Iterator[tuple[KrigingModel, IntArray]]:
    """Yield the model of each training fold of the rated `cases`, and the test rows that it can predict."""
    for training_cases, test_rows in iterate_folds(cases, MAX_TEST_CASES, state.seed):
        # The result reports poor fits, so a warning per fold would add nothing.
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            model = state.fit_subset(training_cases).kriging
        assert model is not None
        searchable_rows = test_rows[has_weighted_feature(model.measures, cases.encoded.take(test_rows))]
        if len(searchable_rows):
            yield model, searchable_rows


def _compute_r2(observed: FloatArray, predicted: FloatArray, is_logarithmic: BoolArray) -> FloatArray:
    observed = to_model_units(np.where(np.isnan(predicted), np.nan, observed), is_logarithmic)
    squared_errors = (observed - to_model_units(predicted, is_logarithmic)) ** 2
    return 1 - nan_mean(squared_errors) / _compute_nonzero_variance(observed)


def _predict_fold(model: KrigingModel, test_cases: EncodedFeatures, n_jobs: int | None) -> FloatArray:
    """Stack the kriging means, SDs and interval ends, and the `BASELINES`, each of shape (n_cases, n_axes)."""
    training_cases = model.rated_cases
    means = model.ratings.means
    schema = training_cases.schema
    searcher = Searcher(n_jobs)
    designs = Designs(test_cases, is_single=False)
    equal_weights = compute_feature_weights(schema, None, None)
    gower_measures = Measures(schema, None, {}, equal_weights, None, model.measures.column_measures)
    neighbors = find_precedents(training_cases, gower_measures, searcher, designs)
    precedents = find_precedents(training_cases, model.measures, searcher, designs)
    prediction = model.predict(test_cases, n_jobs)
    return np.stack(
        [
            prediction.means,
            prediction.sds,
            *np.moveaxis(prediction.intervals, -1, 0),
            np.tile(nan_mean(means.values), (len(test_cases), 1)),
            model.additive_model.predict(test_cases),
            predict_by_vote(neighbors, means, np.ones(neighbors.rows.shape))[0],
            predict_by_vote(precedents, means, compute_fuzzy_weights(precedents))[0],
        ]
    )


def _compute_noise_ceiling(means: RatingMeans, rows: IntArray) -> FloatArray:
    """Return 1 minus the ratio of the sampling variance of the mean ratings of `rows` to their total variance."""
    answer_counts = np.where(means.counts[rows] > 0, means.counts[rows], np.nan)
    sampling_variance = means.noise_variance * nan_mean(1 / answer_counts)
    ceiling = np.maximum(1 - sampling_variance / _compute_nonzero_variance(means.values[rows]), 0)
    return np.where(means.noise_variance > 0, ceiling, np.nan)


def _compute_nonzero_variance(values: FloatArray) -> FloatArray:
    """Return the variance of each column, or NaN for a constant column, whose R² is undefined."""
    variance = nan_variance(values)
    return np.where(variance > 1e-24 * nan_mean(values**2), variance, np.nan)
