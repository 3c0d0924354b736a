"""Combinations: conjunctions of levels that mark a style more than their parts explain."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.encoded import BinLayout
from emocell.data.filters import exclude, format_level, get_bin_level
from emocell.data.schema import Feature, Schema
from emocell.display import TabularResult
from emocell.errors import InputError, format_value
from emocell.style.combination_search import NullModel, SearchSpace, search_conjunctions, select_significant
from emocell.style.contingency import MAX_NUMERIC_BINS
from emocell.style.extraction import ClassCounts
from emocell.style.interactions import (
    MIN_CONDITION_PROPORTION,
    Conditions,
    Residuals,
    center_within_strata,
    find_interacting_features,
)
from emocell.style.logistic import Hyperparameters, Observations, fit_logistic
from emocell.style.selection import LabeledCases, StyleSpec
from emocell.style.style import format_q_value
from emocell.style.training import TrainingSample, compute_sample_mask
from emocell.validation import check_integer
lazy from emocell.style.rated_region import fit_region

_MAX_SIZE = 3
_MAX_CONDITIONS = 500
_NULL_HYPERPARAMETERS = Hyperparameters(penalty_strength=2.0)


@dataclass(frozen=True)
class Combination:
    """Levels that are more typical of a style together than their separate effects explain.

    Attributes
    ----------
    conditions : dict
        A filter, which maps two or three columns to a level, a tag, the `exclude` of a tag, or a `between`.
    in_style, elsewhere : float
        The proportion of products that meet every condition, in the style and outside it.
    gap : float
        `in_style - elsewhere`.
    lift : float
        How many times as common the style is among the products that meet the conditions as among all.
    q : float
        The p-value against the additive model, with a Bonferroni correction for every possible combination.
    features : tuple
        The feature of each condition.
    """

    conditions: dict[str, Any]
    in_style: float
    elsewhere: float
    gap: float
    lift: float
    q: float
    features: tuple[Feature, ...] = field(repr=False, compare=False)

    def __str__(self) -> str:
        levels = zip(self.features, self.conditions.values(), strict=True)
        return " and ".join(f"{feature.column}: {format_level(feature, level)}" for feature, level in levels)


class Combinations(TabularResult, list[Combination]):
    """A list of `Combination`, the strongest first, that prints as one table. See `CaseBase.find_combinations`.

    Attributes
    ----------
    name : str
        The name of the style.
    """

    def __init__(self, combinations: Iterable[Combination], name: str) -> None:
        super().__init__(combinations)
        self.name = name

    def to_polars(self) -> pl.DataFrame:
        """Convert the combinations to a frame.

        Returns
        -------
        polars.DataFrame
            One row per combination, with `conditions` as text, `in_style`, `elsewhere`, `gap`, `lift` and `q`.
        """
        names = ("in_style", "elsewhere", "gap", "lift", "q")
        statistics = [pl.Series(name, [getattr(each, name) for each in self], pl.Float64) for name in names]
        return pl.DataFrame([pl.Series("conditions", list(map(str, self)), pl.String), *statistics])

    def _format_heading(self) -> list[str]:
        if not self:
            return [f"No combination of levels marks the style {self.name} more than its parts explain."]
        return [f"Combinations that mark the style {self.name} more than their parts explain"]

    def _build_display_table(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "conditions": str(combination),
                "in style": f"{combination.in_style:8.0%}",
                "elsewhere": f"{combination.elsewhere:9.0%}",
                "gap": f"{combination.gap:.2f}",
                "lift": f"{combination.lift:4.1f}",
                "q": format_q_value(combination.q),
            }
            for combination in self
        )


def find_combinations(spec: StyleSpec, cases: Cases, *, max_size: int, n: int, seed: int) -> Combinations:
    """Search the cases that `spec` compares. See `CaseBase.find_combinations`."""
    if check_integer(max_size, "max_size", min_value=2) > _MAX_SIZE:
        raise InputError(f"max_size must be 2 or {_MAX_SIZE}, not {format_value(max_size)}.", parameter="max_size")
    max_count = check_integer(n, "n")
    labeled = spec.label_cases(cases)
    if not labeled.has_negatives:
        raise InputError("Every product is an example of the style, so no combination can distinguish it.")
    if not spec.is_testable:
        raise InputError("The style was discovered from these same features, so its combinations cannot be tested.")

    rates = ClassCounts.from_labeled(labeled).compute_sampling_rates(labeled)
    is_sampled = compute_sample_mask(labeled.id_keys, labeled.degrees, rates, seed)
    indices = np.flatnonzero(is_sampled & labeled.find_mixed_strata()[labeled.strata])
    if not len(indices):  # Every case has the same degree.
        return Combinations([], spec.name)
    sample = labeled.take(indices[np.argsort(labeled.id_keys[indices], kind="stable")])
    training = TrainingSample(labeled=sample, ids=pl.DataFrame(), rates=rates, seed=seed, n_jobs=1)
    observations = training.build_observations()
    layout = observations.layout

    all_conditions, conditions = _list_conditions(observations, cases.schema)
    column_indices = np.unique([bins.feature.column for bins in layout.bins], return_inverse=True)[1]
    if len(set(column_indices[conditions.feature_indices].tolist())) < 2:
        return Combinations([], spec.name)
    indicators = conditions.match_rows(observations.flat_bin_indices)
    model, design_effects = _fit_null_model(spec, cases, sample, observations, indicators)
    space = SearchSpace(
        conditions=conditions,
        indicators=indicators,
        column_indices=column_indices[conditions.feature_indices],
        family_indices=_assign_families(conditions, layout),
        design_effects=design_effects[list(sample.feature_indices)][conditions.feature_indices],
        gap_weights=np.subtract(*_compute_class_weights(sample)),
    )
    candidates = search_conjunctions(space, model, max_size, max_count, seed)
    test_counts = _count_tests(column_indices[all_conditions.feature_indices], max_size)
    results = select_significant(space, model, candidates, test_counts)[:max_count]

    class_weights = _compute_class_weights(labeled)
    return Combinations(
        (_build_combination(conditions.take(np.array(each)), layout, labeled, class_weights, q) for each, q in results),
        spec.name,
    )


def _list_conditions(observations: Observations, schema: Schema) -> tuple[Conditions, Conditions]:
    """Return all conditions that a filter can express, and those that are common enough to search."""
    layout = observations.layout
    feature_indices = find_interacting_features(observations)
    counts = observations.sum_by_bin(np.ones(len(observations)))
    conditions = Conditions.from_counts(layout, counts, feature_indices, MAX_NUMERIC_BINS)
    features = [layout.bins[index].feature for index in conditions.feature_indices]
    is_absence = np.array([feature.tag is not None for feature in features], bool) & ~conditions.is_complement
    is_tag = np.array([schema.columns[feature.column].kind == "tags" for feature in features], bool)
    # As in a filter, the absence of a tag includes a missing value. That of a word or a prefix is not worth naming.
    conditions = replace(conditions, first_bins=conditions.first_bins - is_absence).take(is_tag | ~is_absence)
    positive, negative = (
        conditions.sum_bins(observations.sum_by_bin(weights / weights.sum()))
        for weights in (observations.positive_weights, observations.negative_weights)
    )
    proportions = np.maximum(positive, negative)
    indices = np.argsort(-proportions, kind="stable")[:_MAX_CONDITIONS]
    return conditions, conditions.take(np.sort(indices[proportions[indices] >= MIN_CONDITION_PROPORTION]))


def _assign_families(conditions: Conditions, layout: BinLayout) -> IntArray:
    is_ordered = np.array([bins.is_ordered for bins in layout.bins])[conditions.feature_indices]
    is_new_side = np.diff(2 * conditions.feature_indices + conditions.is_complement, prepend=-1) > 0
    return np.asarray(np.cumsum(is_new_side | ~is_ordered) - 1)


def _count_tests(column_indices: IntArray, max_size: int) -> dict[int, float]:
    """Return the number of conjunctions of each size, times the number of sizes, which share the error rate."""
    counts = np.append(1.0, np.zeros(max_size))  # The elementary symmetric polynomials of the columns' counts.
    for condition_count in np.bincount(column_indices):
        counts[1:] += condition_count * counts[:-1]
    return {size: counts[size] * (max_size - 1) for size in range(2, max_size + 1)}


def _fit_null_model(
    spec: StyleSpec, cases: Cases, sample: LabeledCases, observations: Observations, indicators: BoolArray
) -> tuple[NullModel, FloatArray]:
    """Return the additive model of the degrees or, for a rated style, of the ratings, and the design effects."""
    strata = observations.strata
    ratings = cases.ratings
    if ratings is None or (spec.word is None and spec.cell is None):
        coefficients = fit_logistic(observations, _NULL_HYPERPARAMETERS).coefficients
        logits = observations.compute_logits(observations.compute_scores(coefficients))
        residuals = Residuals.from_logits(observations, logits)
        # With the logits in the basis, the penalty's shrinkage of strong levels does not look like an interaction.
        basis = np.vstack([indicators, logits], dtype=np.float32)
        return NullModel(basis, strata, residuals, residuals.hessians * (1 - 2 * expit(logits))), sample.design_effects

    region = fit_region(ratings, spec.word, spec.cell)
    items = np.searchsorted(ratings.means.rows, sample.rows)
    weights = ratings.compute_precisions()[items][:, region.axis_indices].min(axis=1)
    margins = center_within_strata(region.compute_margins(ratings.means.values[items])[None], weights, strata)[0]
    weights = weights / weights.mean()
    basis = np.vstack([indicators, *_list_number_vectors(sample, observations.layout)], dtype=np.float32)
    model = NullModel(basis, strata, Residuals(weights * margins / (margins.std() or 1), weights), None)
    return model, cases.dependence.compute_design_effects(cases, sample.rows, margins * np.sqrt(weights))


def _list_number_vectors(sample: LabeledCases, layout: BinLayout) -> list[Array]:
    """Return each numeric feature's standardised values, for its slope within the ranges of the conditions."""
    columns = [sample.encoded.get_values(bins.feature).astype(float) for bins in layout.bins if bins.is_ordered]
    columns = [values - np.nanmean(values) for values in columns if not np.isnan(values).all()]
    return [np.nan_to_num(values) / (np.nanstd(values) or 1) for values in columns]


def _compute_class_weights(labeled: LabeledCases) -> FloatArray:
    """Return each case's share of the style and of the rest, with Mantel-Haenszel weights on the strata."""
    classes = np.array([labeled.degrees, 1 - labeled.degrees])
    totals = np.array([np.bincount(labeled.strata, weights) for weights in classes])
    weights = classes * (totals[::-1] / np.maximum(totals.sum(axis=0), 1)).take(labeled.strata, axis=1)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _build_combination(
    conditions: Conditions, layout: BinLayout, labeled: LabeledCases, class_weights: FloatArray, q: float
) -> Combination:
    """Describe the conjunction of `conditions`, with its proportions among all of `labeled`."""
    levels = {}
    features = []
    is_match = np.ones(len(labeled), bool)
    for index, *flat_range in zip(conditions.feature_indices, conditions.first_bins, conditions.last_bins, strict=True):
        bins = layout.bins[index]
        first_bin, last_bin = (int(flat_index - layout.offsets[index]) for flat_index in flat_range)
        bin_indices = bins.transform(labeled.encoded)
        is_match &= (first_bin <= bin_indices) & (bin_indices <= last_bin)
        if (tag := bins.feature.tag) is None:
            levels[bins.feature.column] = get_bin_level(labeled.encoded.schema, bins, first_bin, last_bin)
        else:
            levels[bins.feature.column] = tag if first_bin else exclude(tag)
        features.append(bins.feature)
    in_style, elsewhere = (class_weights @ is_match).tolist()
    prevalence = float(labeled.degrees.mean())
    lift = in_style / (prevalence * in_style + (1 - prevalence) * elsewhere)
    return Combination(levels, in_style, elsewhere, in_style - elsewhere, lift, q, tuple(features))
