"""Extraction of a `Style` from cases. `emocell.dask` calls the same steps with counts merged from partitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.designs import read_designs
from emocell.data.encoded import BinLayout, EncodedFeatures
from emocell.data.schema import TAG_PRESENT_CODE
from emocell.errors import InputError
from emocell.io.lists import join_list
from emocell.similarity.measures import Measures
from emocell.style.contingency import ContingencyTable, build_contingency_table, count_levels
from emocell.style.critical_features import (
    ContrastTests,
    StyleFeature,
    apply_average_rule,
    mark_redundant_features,
    match_level,
)
from emocell.style.membership import LogisticMembership, MembershipModel, PrototypeMembership, drop_label_levels
from emocell.style.ranges import PopulationCounter, refine_ranges
from emocell.style.selection import LabeledCases, StyleSpec, is_positive
from emocell.style.style import Style
from emocell.style.training import (
    MAX_MEMBERSHIP_BINS,
    SamplingRates,
    TrainingSample,
    compute_sample_mask,
    compute_sampling_rates,
)
from emocell.style.vocabulary import find_central_value, find_mean_vectors

_TYPICAL_CASE_COUNT = 3


@dataclass(frozen=True)
class ClassCounts:
    """The number of positive cases, the number of all cases in the comparison, and their mean degree."""

    positive_count: int
    case_count: int
    prevalence: float
    max_positive_rate: float = 1.0  # Limits the sample, where the samples of many styles must fit in memory.

    @classmethod
    def from_labeled(cls, labeled: LabeledCases) -> ClassCounts:
        prevalence = float(np.average(labeled.degrees, weights=labeled.weights))
        return cls(int(np.count_nonzero(is_positive(labeled.degrees))), len(labeled), prevalence)

    def compute_sampling_rates(self, labeled: LabeledCases) -> SamplingRates:
        """Return the rates for the training sample. `labeled` supplies only the features, so it may be a subset."""
        bin_count = sum(map(len, labeled.compute_bins(MAX_MEMBERSHIP_BINS)))
        rates = compute_sampling_rates(self.positive_count, self.case_count - self.positive_count, bin_count)
        return rates._replace(positive=min(rates.positive, self.max_positive_rate))


def extract_style(
    spec: StyleSpec,
    cases: Cases,
    measures: Measures,
    seed: int,
    n_jobs: int | None,
    features: list[StyleFeature] | None = None,
) -> Style:
    """Return the style that `spec` defines on `cases`. `features` is the result of `find_style_features`, if known."""
    labeled = spec.label_cases(cases)
    if features is None:
        features = find_style_features(spec, cases, labeled, measures, n_jobs)
    counts = ClassCounts.from_labeled(labeled)

    def count_population(layout: BinLayout) -> ContingencyTable:
        return count_levels(layout, labeled.encoded, labeled.to_outcomes(), n_jobs)

    return complete_style(
        spec, features, counts, cases, labeled, count_population, measures=measures, seed=seed, n_jobs=n_jobs
    )


def find_style_features(
    spec: StyleSpec, cases: Cases, labeled: LabeledCases, measures: Measures, n_jobs: int | None
) -> list[StyleFeature]:
    """Return the best level of every feature of `labeled`, the critical ones first. Ranges consist of whole bins."""
    return select_critical_features(spec, cases, labeled, build_contingency_table(labeled, n_jobs), measures)


def select_critical_features(
    spec: StyleSpec, cases: Cases, labeled: LabeledCases, table: ContingencyTable, measures: Measures
) -> list[StyleFeature]:
    """Apply the rule of `spec` to `table`, which counts all cases. Unless they are rated, `labeled` may be a sample."""
    schema = labeled.encoded.schema
    if spec.resolve_rule(labeled) == "average":
        return apply_average_rule(table, schema, measures)
    return run_contrast_tests(spec, labeled, table, spec.compute_p_values(cases, labeled)).build_features(0, schema)


def run_contrast_tests(
    spec: StyleSpec, labeled: LabeledCases, table: ContingencyTable, p_values: FloatArray | None
) -> ContrastTests:
    """Test the one style of `table` with the design effects of `labeled`, or else by its own `p_values`."""
    design_effects = labeled.design_effects[None, list(labeled.feature_indices)] if spec.is_testable else None
    return ContrastTests.from_table(table, design_effects, p_values)


def complete_style(
    spec: StyleSpec,
    features: list[StyleFeature],
    counts: ClassCounts,
    cases: Cases,
    labeled: LabeledCases,
    count_population: PopulationCounter | None,
    *,
    measures: Measures,
    seed: int,
    n_jobs: int | None,
) -> Style:
    """Draw the training sample, refine the ranges in `features`, and return the style.

    `labeled` is a subset of `cases` that contains the sample. `count_population` is None if the compared cases are
    not in memory.
    """
    rates = counts.compute_sampling_rates(labeled)
    indices = np.arange(len(labeled))
    if min(rates) < 1:
        indices = np.flatnonzero(compute_sample_mask(labeled.id_keys, labeled.degrees, rates, seed))
    sample = labeled.take(indices[np.argsort(labeled.id_keys[indices], kind="stable")])
    sample_ids = cases.select_encoded(sample.rows, cases.schema.id_columns)
    if spec.resolve_rule(sample) == "contrast":
        features = refine_ranges(features, sample, rates, count_population)

    style = build_style(spec, features, counts, sample, sample_ids, measures=measures, seed=seed, n_jobs=n_jobs)
    return replace(style, typical=tuple(cases.get_ids(find_typical_rows(style.features, labeled)).tolist()))


def build_style(
    spec: StyleSpec,
    features: list[StyleFeature],
    counts: ClassCounts,
    sample: LabeledCases,
    sample_ids: pl.DataFrame,
    *,
    measures: Measures,
    seed: int,
    n_jobs: int | None,
) -> Style:
    """Return the style with a membership model of `sample`. The caller sets `typical`."""
    rule = spec.resolve_rule(sample)
    if rule == "contrast":
        features = mark_redundant_features(features, sample.encoded)
    average_case = _build_average_case([feature for feature in features if feature.critical], sample)

    model: MembershipModel
    if sample.has_negatives:
        rates = counts.compute_sampling_rates(sample)
        model = LogisticMembership(
            TrainingSample(labeled=sample, ids=sample_ids, rates=rates, seed=seed, n_jobs=n_jobs)
        )
    else:
        prototype = (average_case or _build_average_case(features, sample)) | find_mean_vectors(sample)
        if not prototype:
            raise InputError("Every feature is missing in all the examples, so they define no style.")
        encoded_prototype = read_designs(prototype, sample.encoded.schema).encoded
        model = PrototypeMembership.fit(measures, encoded_prototype, sample.encoded)

    return Style(
        name=spec.name,
        candidates=tuple(features),
        average_case=average_case,
        size=counts.positive_count,
        compared=counts.case_count,
        cutoffs=sample.cutoffs,
        rule=rule,
        prevalence=counts.prevalence,
        grouping=sample.grouping,
        design_effect=float(sample.design_effects[list(sample.feature_indices)].mean()),
        restating=sample.restating_columns,
        spec=spec,
        schema=drop_label_levels(sample.encoded.schema),
        model=model,
        n_jobs=n_jobs,
    )


def _build_average_case(features: Sequence[StyleFeature], sample: LabeledCases) -> dict[str, Any]:
    """Return the levels of `features` as a design. A numeric range becomes its degree-weighted median in `sample`."""
    schema = sample.encoded.schema
    design: dict[str, Any] = {}
    for style_feature in features:
        bins = style_feature.bins
        feature = bins.feature
        first_bin, _ = style_feature.bin_range
        kind = schema.columns[feature.column].kind
        if kind == "color":
            design[feature.column] = find_central_value(feature.column, features, sample)
        elif kind == "hierarchy":
            design.setdefault(feature.column, feature.tag)
        elif feature.tag is not None:
            if first_bin == TAG_PRESENT_CODE:
                design[feature.column] = ", ".join(filter(None, [design.get(feature.column), join_list([feature.tag])]))
        elif bins.is_ordered and (weights := sample.degrees * match_level(style_feature, sample.encoded)).any():
            values = sample.encoded.get_values(feature)[weights > 0]
            median = np.quantile(values, 0.5, weights=weights[weights > 0], method="inverted_cdf")
            design[feature.column] = schema.decode_level(feature, median)
        else:
            design[feature.column] = schema.decode_level(feature, bins.lows[first_bin - 1])
    return design


def find_typical_rows(critical_features: Sequence[StyleFeature], labeled: LabeledCases) -> IntArray:
    """Return the rows of the positive cases whose critical levels have the largest sum of gaps, one per group."""
    positive_indices = np.flatnonzero(is_positive(labeled.degrees))
    encoded = labeled.encoded
    critical_arrays = {feature.feature: encoded.arrays[feature.feature] for feature in critical_features}
    positives = EncodedFeatures(encoded.schema, critical_arrays, len(encoded)).take(positive_indices)
    gap_sums = sum(feature.gap * match_level(feature, positives) for feature in critical_features)
    scores = 1e-3 * labeled.degrees[positive_indices] + gap_sums  # The degree breaks ties.
    groups = None if labeled.groups is None else labeled.groups[positive_indices]
    id_keys = labeled.id_keys[positive_indices]

    selected_indices: list[int] = []
    while len(selected_indices) < _TYPICAL_CASE_COUNT and scores.max(initial=-1) >= 0:
        tied_indices = np.flatnonzero(scores == scores.max())
        index = tied_indices[id_keys[tied_indices].argmin()]
        selected_indices.append(positive_indices[index])
        scores[index if groups is None else groups == groups[index]] = -1
    return labeled.rows.take(np.array(selected_indices, int))
