"""A style in each period of a column, and the trend of each critical level."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import chdtrc, ndtr

from emocell.arrays import FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.columns import get_level_sort_key
from emocell.data.dependence import Outcomes
from emocell.data.filters import between
from emocell.data.schema import resolve_name
from emocell.display import TabularResult, concat_columns, format_cell
from emocell.errors import InputError, format_count, format_value
from emocell.similarity.measures import Measures
from emocell.style.critical_features import FALSE_DISCOVERY_RATE, StyleFeature, match_level
from emocell.style.evidence import Evidence
from emocell.style.extraction import find_style_features
from emocell.style.selection import LabeledCases, encode_strata, is_positive
from emocell.style.significance import compute_q_values
from emocell.style.style import Style, format_q_value

MAX_PERIODS = 200
_MIN_CHANGE = 0.1  # In the proportion: on the fitted line, or between two periods.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Trends(TabularResult):
    """How the critical levels of a style moved over the periods of a column. See `CaseBase.history`.

    Attributes
    ----------
    name : str
        The name of the style.
    over : str
        The column.
    periods : list
        Its values, or ranges of them, in which the style has products, in order.
    sizes : ndarray of shape (n_periods,)
        The number of the style's products in each period.
    features : tuple of StyleFeature
        The critical features of the whole style.
    in_style, elsewhere : ndarray of shape (n_features, n_periods)
        The proportion of products that have each level, or NaN if none has a value.
    changes : ndarray of shape (n_features,)
        The change in `in_style` from the first period to the last, on a least-squares line.
    q : ndarray of shape (n_features,)
        The q-value of a two-sided test for that trend.
    spreads : ndarray of shape (n_features,)
        The largest difference in `in_style` between two periods, after moving each a standard error toward the mean.
    variation_q : ndarray of shape (n_features,)
        The q-value of a test that `in_style` is the same in all periods.
    period_features : tuple of tuple of StyleFeature
        The critical features of the style among the products of each period alone. Their ranges are whole bins.
    """

    name: str
    over: str
    periods: list[Any]
    sizes: IntArray
    features: tuple[StyleFeature, ...]
    in_style: FloatArray
    elsewhere: FloatArray
    changes: FloatArray
    q: FloatArray
    spreads: FloatArray
    variation_q: FloatArray
    period_features: tuple[tuple[StyleFeature, ...], ...]

    _max_printed_rows = 20

    @property
    def trends(self) -> tuple[str, ...]:
        """For each feature "rose", "fell", "varied" or "held".

        A level rose or fell if `q` is under 0.05 and its change is at least 0.1. Otherwise it varied if `variation_q`
        is under 0.05 and its spread is at least 0.1.
        """
        has_trend = (self.q < FALSE_DISCOVERY_RATE) & (np.abs(self.changes) >= _MIN_CHANGE)
        has_varied = (self.variation_q < FALSE_DISCOVERY_RATE) & (self.spreads >= _MIN_CHANGE)
        conditions = [has_trend & (self.changes > 0), has_trend, has_varied]
        return tuple(np.select(conditions, ["rose", "fell", "varied"], "held").tolist())

    def to_polars(self) -> pl.DataFrame:
        """Convert the proportions to a frame.

        Returns
        -------
        polars.DataFrame
            One row per critical feature and period, with the column `over`, `size`, `feature`, `level`, `in_style`,
            `elsewhere`, and the feature's `trend`, `change`, `q`, `spread` and `variation_q`.
        """
        feature_indices, period_indices = np.indices(self.in_style.shape).reshape(2, -1)
        has_ranges = any(isinstance(period, between) for period in self.periods)
        periods = pl.Series(self.over, list(map(str, self.periods)) if has_ranges else self.periods, strict=False)
        levels = {
            "feature": [feature.feature for feature in self.features],
            "level": [str(feature.level) for feature in self.features],
        }
        trends = [pl.Series("trend", self.trends, pl.String), pl.Series("change", self.changes), pl.Series("q", self.q)]
        trends += [pl.Series("spread", self.spreads), pl.Series("variation_q", self.variation_q)]
        return concat_columns(
            periods.to_frame()[period_indices],
            pl.DataFrame({"size": self.sizes[period_indices]}),
            pl.DataFrame(levels, dict.fromkeys(levels, pl.String))[feature_indices],
            pl.DataFrame({"in_style": self.in_style.ravel(), "elsewhere": self.elsewhere.ravel()}, nan_to_null=True),
            pl.DataFrame(trends)[feature_indices],
        )

    def _format_heading(self) -> list[str]:
        span = f"{format_cell(self.periods[0])} to {format_cell(self.periods[-1])}"
        return [
            f"History of the style {self.name}, over {self.over} ({format_count(len(self.periods), 'period')}, {span})"
        ]

    def _build_display_table(self) -> pl.DataFrame:
        columns = {
            "level": [feature.label for feature in self.features],
            "trend": self.trends,
            "change": [f"{change:+z6.0%}" for change in self.changes],
            "q": list(map(format_q_value, self.q)),
            "spread": [f"{spread:6.0%}" for spread in self.spreads],
            "variation q": list(map(format_q_value, self.variation_q)),
        }
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))

    def _format_notes(self) -> list[str]:
        if not self.features:
            return ["It has no critical feature."]
        return [
            "The change is in the share of the style's products, from the first period to the last, on a fitted line.",
            "The spread is the largest difference in that share between two periods, less their standard errors.",
        ]


def compute_trends(style: Style, cases: Cases, over: object, measures: Measures, n_jobs: int | None) -> Trends:
    """Follow the critical levels of `style` through the periods of the column `over` of `cases`."""
    name = resolve_name(over, cases.schema.columns, "over")
    spec = style.spec
    labeled = spec.label_cases(cases)
    period_indices, periods = _assign_periods(cases, name, labeled)
    labeled = labeled.take(np.flatnonzero(period_indices >= 0))
    period_indices = period_indices[period_indices >= 0]

    features = tuple(feature for feature in style.features if feature.feature != name)
    encoded = labeled.encoded.recode(style.schema)
    sums = np.empty((2, 2, len(features), len(periods)))  # By class, the weight with a value and with the level.
    square_sums = np.empty((len(features), len(periods)))
    for index, feature in enumerate(features):
        is_present = encoded.is_present(feature.bins.feature)
        for class_sums, weights in zip(sums, (labeled.degrees, 1 - labeled.degrees), strict=True):
            for totals, mask in zip(class_sums, (is_present, match_level(feature, encoded)), strict=True):
                totals[index] = np.bincount(period_indices, weights * mask, len(periods))
        square_sums[index] = np.bincount(period_indices, labeled.degrees**2 * is_present, len(periods))
    in_style, elsewhere = sums[:, 1] / np.where(sums[:, 0] > 0, sums[:, 0], np.nan)

    effects = _compute_period_effects(style, cases, labeled, period_indices)
    feature_effects = np.array([effects.get(feature.bins.feature.name, 1.0) for feature in features])
    square_sums *= feature_effects[:, None]
    slopes, p_values = _test_trends(sums[0, 0], sums[0, 1], square_sums)
    spreads, variation_p_values = _test_homogeneity(in_style, sums[0, 0] ** 2 / np.maximum(square_sums, 1e-300))

    def find_period_features(period_index: int) -> tuple[StyleFeature, ...]:
        subset = labeled.take(np.flatnonzero(period_indices == period_index))
        if spec.resolve_rule(subset) != style.rule:
            return ()
        subset = spec.add_evidence(subset, cases, cases.dependence)
        return tuple(each for each in find_style_features(spec, cases, subset, measures, n_jobs) if each.critical)

    return Trends(
        name=style.name,
        over=name,
        periods=periods,
        sizes=np.bincount(period_indices[is_positive(labeled.degrees)]),
        features=features,
        in_style=in_style,
        elsewhere=elsewhere,
        changes=np.clip(slopes * (len(periods) - 1), -1, 1),
        q=compute_q_values(p_values),
        spreads=spreads,
        variation_q=compute_q_values(variation_p_values),
        period_features=tuple(map(find_period_features, range(len(periods)))),
    )


def _assign_periods(cases: Cases, name: str, labeled: LabeledCases) -> tuple[IntArray, list[Any]]:
    """Return each case's index among the periods in which the style has products, or -1, and those periods."""
    codes = encode_strata(cases, name)
    positive_codes = np.unique(codes[labeled.rows[is_positive(labeled.degrees)]])
    period_codes = positive_codes[positive_codes > 0]
    if not 2 <= len(period_codes) <= MAX_PERIODS:
        raise InputError(
            f"over: the style has products in {format_count(len(period_codes), 'value')} of {format_value(name)}, and "
            f"a history needs from 2 to {MAX_PERIODS}. Choose another column."
        )
    values = cases.decode_rows(slice(None), (name,)).to_series()
    frame = pl.DataFrame({"code": codes, "value": values}).filter(pl.col("code").is_in(period_codes.tolist()))
    bounds = frame.group_by("code").agg(low=pl.col("value").min(), high=pl.col("value").max()).sort("code").rows()
    if cases.schema.columns[name].kind == "number":
        periods = {code: low if low == high else between(low, high) for code, low, high in bounds}
    else:
        periods = {code: low for code, low, _ in sorted(bounds, key=lambda row: get_level_sort_key(row[1]))}
    indices_by_code = np.full(codes.max() + 1, -1)
    indices_by_code[list(periods)] = np.arange(len(periods))
    return indices_by_code[codes[labeled.rows]], list(periods.values())


def _compute_period_effects(
    style: Style, cases: Cases, labeled: LabeledCases, period_indices: IntArray
) -> dict[str, float]:
    """Return each feature's design effect in a test against the period, among the style's products."""
    indices = np.flatnonzero(labeled.degrees)
    degrees = labeled.degrees[indices]
    scores = degrees * (period_indices[indices] - np.average(period_indices[indices], weights=degrees))
    zeros = np.zeros(len(indices), np.uint32)
    groupings = style.spec.find_groupings(cases.dependence)
    evidence = Evidence.measure(groupings, cases, labeled.rows[indices], Outcomes(scores, zeros, 1, zeros))
    return {
        feature.name: effect for feature, effect in zip(cases.schema.features, evidence.design_effects[0], strict=True)
    }


def _test_homogeneity(proportions: FloatArray, sizes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the spread and the p-value of Pearson's chi-squared test, for each row of the arguments.

    They have shape (n_features, n_periods). `sizes` are effective sample sizes, and 0 where `proportions` is NaN.
    """
    proportions = np.nan_to_num(proportions)
    means = (proportions * sizes).sum(axis=1, keepdims=True) / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
    errors = np.sqrt(np.maximum(means * (1 - means), 1e-12) / np.maximum(sizes, 1e-100))
    deviations = proportions - means
    statistics = np.square(deviations / errors).sum(axis=1)
    shrunk_deviations = np.sign(deviations) * np.maximum(np.abs(deviations) - errors, 0)
    return np.ptp(shrunk_deviations, axis=1), chdtrc(np.maximum(np.count_nonzero(sizes, axis=1) - 1, 1), statistics)


def _test_trends(totals: FloatArray, matches: FloatArray, square_sums: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the slope per period and the p-value of the Cochran-Armitage test, for each row of the arguments.

    They have shape (n_features, n_periods): the sums of the weights, of those that have the level, and of their
    squares times the design effect.
    """
    sizes = np.maximum(totals.sum(axis=1), 1e-300)
    periods = np.arange(totals.shape[1])
    deviations = periods - (totals @ periods / sizes)[:, None]
    statistics = (matches * deviations).sum(axis=1)
    proportions = matches.sum(axis=1) / sizes
    variances = proportions * (1 - proportions) * (square_sums * deviations**2).sum(axis=1)
    # The continuity correction is half a period.
    z_scores = np.maximum(np.abs(statistics) - 0.5, 0) / np.sqrt(np.maximum(variances, 1e-12))
    return statistics / np.maximum((totals * deviations**2).sum(axis=1), 1e-12), 2 * ndtr(-z_scores)
