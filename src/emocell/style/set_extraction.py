"""Extraction of a `StyleSet`: one counting pass and one vectorised test for all values of some columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.dependence import Dependence, Outcomes
from emocell.data.encoded import BinLayout, EncodedFeatures
from emocell.data.schema import Schema, resolve_names
from emocell.errors import Argument, InputError, format_count, format_list, format_value, warn_input
from emocell.numerics.sampling import hash_to_uniform
from emocell.similarity.measures import Measures
from emocell.style.contingency import (
    MAX_NUMERIC_BINS,
    MAX_TABLE_SIZE,
    ContingencyTable,
    check_table_size,
    count_levels,
)
from emocell.style.critical_features import (
    ContrastTests,
    StyleFeature,
    mark_correlated_features,
    match_level,
    pack_masks,
)
from emocell.style.evidence import Evidence
from emocell.style.extraction import ClassCounts, complete_style, extract_style
from emocell.style.ranges import SortedValues, can_trim_range
from emocell.style.rare_terms import find_unknown_terms, has_frequent_term
from emocell.style.selection import LabeledCases, StyleSpec, combine_codes
from emocell.style.style import Style
from emocell.style.style_set import StyleSet
from emocell.style.training import MAX_MEMBERSHIP_BINS, compute_sampling_rates
from emocell.validation import as_list, check_integer

_DISJOINT_KINDS = ("category", "number", "text", "color")
_SHRINKAGE_SIZE = 5  # The number of independent products at which a style's squared profile is halved.


@dataclass(frozen=True, kw_only=True)
class StyleSetSpec:
    """The validated arguments of `CaseBase.extract_styles`."""

    by: tuple[str, ...]
    min_size: int
    common: StyleSpec  # The arguments that all styles share, without a selector.

    @classmethod
    def from_arguments(cls, schema: Schema, by: object, min_size: int, common: StyleSpec) -> StyleSetSpec:
        names = resolve_names(by, schema.columns, "by")
        if not names:
            raise InputError('by must name a column, such as "brand".', parameter="by")
        for name in names:
            kind = schema.columns[name].kind
            if kind not in _DISJOINT_KINDS or (kind == "text" and name in schema.feature_columns):
                raise InputError(
                    t"by: {format_value(name)} holds {kind}, so its styles would overlap. Extract each one with "
                    t"{Argument('where')}."
                )
        return cls(by=names, min_size=check_integer(min_size, "min_size"), common=common)

    @property
    def population(self) -> StyleSpec:
        """A spec that selects the strata and the features of every style."""
        return replace(self.common, ignore=(*as_list(self.common.ignore), *self.by))

    def get_style_spec(self, values: Sequence[Any]) -> StyleSpec:
        """Return the spec of the style that has `values` in the columns `by`."""
        return replace(self.common, where=dict(zip(self.by, values, strict=True)))


class ValueCounts(NamedTuple):
    """The combinations of values of `by` that have a style, the largest first."""

    values: list[tuple[Any, ...]]
    sizes: IntArray
    case_count: int  # Of all compared cases, including those of smaller values.

    @classmethod
    def select(
        cls, spec: StyleSetSpec, values: Sequence[tuple[Any, ...]], sizes: IntArray, case_count: int
    ) -> tuple[ValueCounts, IntArray]:
        """Keep the `values` of at least `min_size`, and also return their indices. Raise if they define no style."""
        indices = sorted(
            np.flatnonzero(sizes >= spec.min_size).tolist(), key=lambda index: (-sizes[index], str(values[index]))
        )
        if not indices:
            raise InputError(
                t"No value of {format_list(spec.by)} has {format_count(spec.min_size, 'product')}. "
                t"Lower {Argument('min_size')}, or choose a coarser column."
            )
        if sizes[indices[0]] == case_count:
            raise InputError(f"by: all products have the same {format_list(spec.by)}, so none is left to compare with.")
        return cls([values[index] for index in indices], sizes[indices], case_count), np.array(indices)

    def compute_sampling_rates(
        self, labeled: LabeledCases, max_sample_size: float = np.inf
    ) -> tuple[FloatArray, FloatArray]:
        """Return for each style, and then for the other cases, the rate at which any training sample includes them.

        The first array is for a style's own sample, of at most `max_sample_size`, and the second for the others'.
        """
        bin_count = sum(map(len, labeled.compute_bins(MAX_MEMBERSHIP_BINS)))
        positive, negative = np.transpose(
            [compute_sampling_rates(size, self.case_count - size, bin_count) for size in self.sizes.tolist()]
        )
        background = np.full(len(self.sizes) + 1, negative[0])
        background[0] = negative[1:].max(initial=0)
        return np.append(np.minimum(positive, max_sample_size / self.sizes), 0), background


def select_population(spec: StyleSetSpec, cases: Cases, labeled: LabeledCases) -> tuple[LabeledCases, IntArray]:
    """Drop the cases of `labeled` that lack a value of `by`. Also return a code for the values of the others."""
    codes = combine_codes([_encode_values(cases, name) for name in spec.by])
    if len(labeled) < len(cases):
        codes = codes[labeled.rows]
    return (labeled, codes) if codes.all() else (labeled.take(np.flatnonzero(codes)), codes[codes > 0])


def _encode_values(cases: Cases, name: str) -> IntArray:
    if not cases.schema.columns[name].is_date:
        return cases.get_value_codes(name)
    return cases.decode_rows(slice(None), (name,)).to_series().rank("dense").fill_null(0).to_numpy()  # By day.


def count_values(
    spec: StyleSetSpec, cases: Cases, rows: IntArray, codes: IntArray, min_size: int = 1
) -> tuple[IntArray, list[tuple[Any, ...]], IntArray]:
    """Return the `codes` that at least `min_size` of `rows` have, their values of `by`, and their counts."""
    sizes = np.bincount(codes)
    distinct_codes = np.flatnonzero(sizes >= min_size)
    first_rows = np.full(len(sizes), len(cases))
    np.minimum.at(first_rows, codes, rows)
    columns = cases.decode_rows(first_rows[distinct_codes], spec.by)
    return distinct_codes, list(zip(*(column.to_list() for column in columns), strict=True)), sizes[distinct_codes]


def build_set_table(
    labeled: LabeledCases,
    style_indices: IntArray,
    style_count: int,
    n_jobs: int | None,
    stratum_count: int | None = None,
) -> ContingencyTable:
    """Count all styles in one pass. A case that is in none has the index `style_count`."""
    layout = BinLayout(labeled.compute_bins(MAX_NUMERIC_BINS))
    stratum_count = stratum_count or int(labeled.strata.max(initial=0)) + 1
    check_table_size(layout, stratum_count)
    if style_count * stratum_count * len(layout) > MAX_TABLE_SIZE:
        raise InputError(
            t"{style_count:,} styles by {stratum_count * len(layout):,} levels and strata is over the limit of "
            t"{MAX_TABLE_SIZE:,} counts. Raise {Argument('min_size')}, or ignore a feature with many levels."
        )
    outcomes = Outcomes(labeled.degrees, style_indices, style_count, labeled.strata, labeled.get_weights())
    return count_levels(layout, labeled.encoded, outcomes, n_jobs, stratum_count)


def extract_style_set(
    spec: StyleSetSpec,
    cases: Cases,
    measures: Measures,
    seed: int,
    n_jobs: int | None,
    weights: FloatArray | None = None,
) -> StyleSet:
    """Return the styles of `spec`. `weights` has one entry per case."""
    labeled = spec.population.select_cases(cases, allow_empty=True)
    if weights is not None:
        labeled = replace(labeled, weights=weights[labeled.rows])
    labeled, codes = select_population(spec, cases, labeled)
    distinct_codes, values, sizes = count_values(spec, cases, labeled.rows, codes, spec.min_size)
    counts, order = ValueCounts.select(spec, values, sizes, len(labeled))
    indices_by_code = np.full(codes.max() + 1, len(order), np.uint32)
    indices_by_code[distinct_codes[order]] = np.arange(len(order))
    style_indices = indices_by_code[codes]

    labeled = spec.get_style_spec(counts.values[0]).omit_restating_features(labeled, cases.dependence)
    return StyleSetBuilder(
        spec=spec,
        counts=counts,
        table=build_set_table(labeled, style_indices, len(order), n_jobs),
        cases=cases,
        labeled=labeled,
        style_indices=style_indices,
        dependence=cases.dependence,
        measures=measures,
        seed=seed,
        n_jobs=n_jobs,
    ).build_set()


@dataclass(frozen=True, eq=False, kw_only=True)
class StyleSetBuilder:
    """Tests all styles of a table at once, and assembles each `Style` on request."""

    spec: StyleSetSpec
    counts: ValueCounts
    table: ContingencyTable
    cases: Cases
    labeled: LabeledCases  # All compared cases or, if `max_sample_size` is finite, the union of the training samples.
    style_indices: IntArray  # Of each case in `labeled`.
    dependence: Dependence
    max_sample_size: float = np.inf
    measures: Measures
    seed: int
    n_jobs: int | None
    _background_bitsets: dict[tuple[str, tuple[int, int]], Array] = field(default_factory=dict, init=False)
    _sorted_values: dict[str, SortedValues] = field(default_factory=dict, init=False)

    def build_set(self) -> StyleSet:
        indices = self._find_comparable_styles()
        keys = [values if len(values) > 1 else values[0] for values in self.counts.values]
        return StyleSet(
            by=self.spec.by,
            sizes={keys[index]: int(self.counts.sizes[index]) for index in indices},
            _profiles=self._compute_profiles()[indices],
            _build_style=lambda position: self._build_style(indices[position]),
            _find_features=lambda position: self._find_features(indices[position]),
        )

    @property
    def _is_complete(self) -> bool:
        return bool(np.isinf(self.max_sample_size))

    @cached_property
    def _rates(self) -> tuple[FloatArray, FloatArray]:
        return self.counts.compute_sampling_rates(self.labeled, self.max_sample_size)

    @cached_property
    def _evidence(self) -> Evidence:
        labeled = self.labeled
        groupings = self.spec.get_style_spec(self.counts.values[0]).find_groupings(self.dependence)
        weights = 1.0 if self._is_complete else 1 / np.maximum(*self._rates)[self.style_indices]
        outcomes = Outcomes(labeled.degrees, self.style_indices, len(self.counts.sizes), labeled.strata, weights)
        return Evidence.measure(groupings, self.cases, labeled.rows, outcomes)

    @cached_property
    def _tests(self) -> ContrastTests:
        return ContrastTests.from_table(self.table, self._evidence.design_effects[:, self.labeled.feature_indices])

    @cached_property
    def _stratum_sizes(self) -> tuple[FloatArray, FloatArray]:
        """The weight of all cases in each stratum, and of each style's."""
        first_feature = slice(self.table.layout.offsets[1])
        return self.table.row_counts[:, first_feature].sum(axis=1), self.table.degree_sums[..., first_feature].sum(
            axis=2
        )

    def _find_comparable_styles(self) -> list[int]:
        """Return the styles that share a stratum with other cases, and report the others."""
        sizes, style_sizes = self._stratum_sizes
        is_comparable: BoolArray = ((style_sizes > 0) & (style_sizes < sizes * (1 - 1e-12))).any(axis=1)
        if not is_comparable.all():
            specs = (self.spec.get_style_spec(self.counts.values[index]) for index in np.flatnonzero(~is_comparable))
            problem = (
                f"within: no value of {format_value(self.spec.common.within_text)} has products both in and out of "
                f"{format_list([spec.name for spec in specs])}"
            )
            if not is_comparable.any():
                raise InputError(f"{problem}. Choose a coarser column, or omit it.")
            warn_input(f"{problem}, so those styles are omitted.")
        return np.flatnonzero(is_comparable).tolist()

    def _compute_profiles(self) -> FloatArray:
        """Return each style's vector of level gaps, whose length is under 1 and grows with the style's evidence."""
        candidates = self._tests.candidates
        is_level = candidates.bin_ranges[:, 0] == candidates.bin_ranges[:, 1]
        columns = [bins.feature.column for bins in self.table.layout.bins]
        _, column_indices, feature_counts = np.unique(columns, return_inverse=True, return_counts=True)
        level_weights = feature_counts[column_indices][candidates.feature_indices[is_level]] ** -0.5  # Tags share one.
        gaps = candidates.gaps[:, is_level] * level_weights
        effective_sizes = self.counts.sizes / self._evidence.design_effects[:, self.labeled.feature_indices].mean(
            axis=1
        )
        lengths = np.sqrt(effective_sizes / (effective_sizes + _SHRINKAGE_SIZE))
        return np.asarray(gaps * (lengths / np.maximum(np.linalg.norm(gaps, axis=1), 1e-300))[:, None])

    @cached_property
    def _indices_by_style(self) -> list[IntArray]:
        order = np.argsort(self.style_indices.astype(np.min_scalar_type(len(self.counts.sizes))), kind="stable")
        return np.split(order, np.bincount(self.style_indices).cumsum())

    @cached_property
    def _background_indices(self) -> IntArray:
        """The cases that some training sample has as negatives."""
        _, rates = self._rates
        return np.flatnonzero(self._uniforms < rates[self.style_indices])

    @cached_property
    def _uniforms(self) -> FloatArray:
        """The number that `compute_sample_mask` compares with the sampling rate, for each case."""
        return hash_to_uniform(self.labeled.id_keys, self.seed)

    @cached_property
    def _background(self) -> tuple[EncodedFeatures, IntArray, FloatArray]:
        """The features, style indices and `_uniforms` of the cases at `_background_indices`."""
        indices = self._background_indices
        return self.labeled.encoded.take(indices), self.style_indices[indices], self._uniforms[indices]

    @cached_property
    def _positives_by_style(self) -> list[EncodedFeatures]:
        """The features of the positive cases in each training sample. One gather has fewer cache misses than many."""
        rates, _ = self._rates
        samples = [
            indices if rate == 1 else indices[self._uniforms[indices] < rate]
            for indices, rate in zip(self._indices_by_style, rates[:-1], strict=False)
        ]
        encoded = self.labeled.encoded.take(np.concatenate(samples))
        return [encoded.take(slice(*bounds)) for bounds in pairwise(np.cumsum([0, *map(len, samples)]))]

    @cached_property
    def _bin_count(self) -> int:
        return sum(map(len, self.labeled.compute_bins(MAX_MEMBERSHIP_BINS)))

    @cached_property
    def _unknown_terms(self) -> dict[str, BoolArray]:
        return find_unknown_terms(self.labeled) if self._is_complete and self.labeled.weights is None else {}

    def _has_rare_terms(self, index: int) -> bool:
        """Return whether a term that `table` lacks may be critical in one style. Its own cases usually exclude that."""
        labeled = self.labeled
        indices = self._indices_by_style[index]
        masks = self._unknown_terms.items()
        if not any(has_frequent_term(labeled.encoded.get_terms(name)[indices], mask) for name, mask in masks):
            return False
        spec = self.spec.get_style_spec(self.counts.values[index])
        return bool(spec.search_vocabularies(replace(labeled, degrees=np.asarray(self.style_indices == index, float))))

    def _count_population(self, index: int, layout: BinLayout) -> ContingencyTable:
        """Return the table of one style for the numeric bins of `layout`, with a pass over only its own cases."""
        stratum_count = len(self.table.row_counts)
        row_counts = []
        for bins in layout.bins:
            name = bins.feature.name
            if name not in self._sorted_values:
                self._sorted_values[name] = SortedValues.from_labeled(self.labeled, bins.feature)
            row_counts.append(self._sorted_values[name].count_bins(bins, stratum_count))
        positives = self.labeled.take(self._indices_by_style[index])
        table = count_levels(layout, positives.encoded, positives.to_outcomes(), self.n_jobs, stratum_count)
        return ContingencyTable(layout, np.hstack(row_counts), table.row_counts[None])

    def _find_features(self, index: int) -> list[StyleFeature] | None:
        """Return the critical features of one style, or None if it has ranges to refine or rare terms.

        `repeats` is computed on the style's training sample, as bitsets, of which all styles share the background's.
        """
        features = self._tests.build_features(index, self.labeled.encoded.schema, critical_only=True)
        if any(map(can_trim_range, features)) or self._has_rare_terms(index):
            return None
        if len(features) < 2:
            return features

        size = int(self.counts.sizes[index])
        negative_rate = compute_sampling_rates(size, self.counts.case_count - size, self._bin_count).negative
        positives = self._positives_by_style[index]
        _, style_indices, uniforms = self._background
        is_sampled = (style_indices != index) & (uniforms < negative_rate)
        positive_bitsets = pack_masks(np.array([match_level(feature, positives) for feature in features]))
        negative_bitsets = np.array([self._match_background(feature) for feature in features]) & pack_masks(is_sampled)
        row_count = len(positives) + int(np.count_nonzero(is_sampled))
        return mark_correlated_features(features, np.hstack([positive_bitsets, negative_bitsets]), row_count)

    def _match_background(self, feature: StyleFeature) -> Array:
        """Return the bitset of the background cases that have the level of `feature`, which has whole bins."""
        key = (feature.bins.feature.name, feature.bin_range)
        if key not in self._background_bitsets:
            encoded, _, _ = self._background
            self._background_bitsets[key] = pack_masks(match_level(feature, encoded))
        return self._background_bitsets[key]

    def _build_style(self, index: int) -> Style:
        """Assemble one style from its own cases and the background, so that the cost does not grow with the base."""
        labeled = self.labeled.with_evidence(self._evidence, index)
        background = self._background_indices
        indices = np.append(self._indices_by_style[index], background[self.style_indices[background] != index])
        subset = replace(labeled.take(indices), degrees=np.asarray(self.style_indices[indices] == index, float))

        spec = self.spec.get_style_spec(self.counts.values[index])
        if self._has_rare_terms(index):
            return extract_style(spec, self.cases, self.measures, self.seed, self.n_jobs)

        sizes, style_sizes = self._stratum_sizes
        prevalence = float(style_sizes[index].sum() / sizes.sum())
        positive_rates, _ = self._rates
        return complete_style(
            spec,
            self._tests.build_features(index, labeled.encoded.schema),
            ClassCounts(
                int(self.counts.sizes[index]), self.counts.case_count, prevalence, float(positive_rates[index])
            ),
            self.cases,
            subset,
            partial(self._count_population, index) if self._is_complete else None,
            measures=self.measures,
            seed=self.seed,
            n_jobs=self.n_jobs,
        )
