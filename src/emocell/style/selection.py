"""Conversion of the arguments of `CaseBase.style` to a degree, a stratum and a group for each case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.dependence import Dependence, Grouping, Outcomes
from emocell.data.encoded import Bins, EncodedFeatures
from emocell.data.filters import Filter, between, evaluate_filter, exclude, format_filter
from emocell.data.schema import Feature, compute_bin_edges, count_distinct_numbers, resolve_names
from emocell.errors import Argument, InputError, format_count, format_list, format_value
from emocell.style.evidence import Evidence, find_groupings, find_restating_columns
from emocell.style.rare_terms import add_features, extend_design_effects, find_rare_terms
from emocell.validation import as_list, check_option
lazy from emocell.cells.concept import FuzzySet, format_fuzzy_set
lazy from emocell.style.rated_region import fit_region, shrink_means
lazy from emocell.style.rating_tests import compute_rating_p_values

RULES = ("contrast", "average")
_SELECTOR_NAMES = ("where", "examples", "word", "cell")
_MIN_EXAMPLE_DEGREE = 0.01
_MAX_EXACT_STRATA = 100  # A numeric column with more distinct values is cut at its quantiles.
_QUANTILE_STRATUM_COUNT = 20


def is_positive(degrees: FloatArray) -> BoolArray:
    """Return whether each degree or membership is at least 0.5. NaN is not positive."""
    return degrees >= 0.5


def is_negative(degrees: FloatArray) -> BoolArray:
    """Return whether each degree or membership is below 0.5. NaN is not negative."""
    return degrees < 0.5


@dataclass(frozen=True, eq=False)
class LabeledCases:
    """The cases that a style compares. Every array but `design_effects` has one entry per case."""

    encoded: EncodedFeatures
    rows: IntArray  # Row indices in the base.
    id_keys: IntArray  # See `Cases.id_keys`.
    degrees: FloatArray
    strata: IntArray  # Stratum indices, from 0.
    feature_indices: tuple[int, ...]  # The features that may be critical.
    design_effects: FloatArray  # (n_schema_features,)
    grouping: Grouping | None = None
    groups: IntArray | None = None  # The codes of `grouping`, which folds and bootstrap samples keep whole.
    weights: FloatArray | None = None  # Of the cases, in every count and in the membership fit.
    restating_columns: tuple[str, ...] = ()
    cutoffs: Mapping[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_negatives(self) -> bool:
        """Whether any degree is below 1, so that the style has something to contrast with."""
        return bool(self.degrees.min(initial=1) < 1)

    def take(self, indices: IntArray) -> LabeledCases:
        return replace(
            self,
            encoded=self.encoded.take(indices),
            rows=self.rows[indices],
            id_keys=self.id_keys[indices],
            degrees=self.degrees[indices],
            strata=self.strata[indices],
            groups=None if self.groups is None else self.groups[indices],
            weights=None if self.weights is None else self.weights[indices],
        )

    def get_weights(self) -> FloatArray | float:
        return 1.0 if self.weights is None else self.weights

    def to_outcomes(self) -> Outcomes:
        """Return the degrees as one outcome."""
        return Outcomes(self.degrees, np.zeros(len(self), np.uint8), 1, self.strata, self.get_weights())

    def with_evidence(self, evidence: Evidence, style_index: int = 0) -> LabeledCases:
        """Return these cases with the design effects and the groups of one style of `evidence`."""
        grouping, groups = evidence.select_groups(style_index)
        design_effects = extend_design_effects(evidence.design_effects[style_index], self.encoded.schema)
        return replace(self, design_effects=design_effects, grouping=grouping, groups=groups)

    def compute_bins(self, max_bins: int) -> tuple[Bins, ...]:
        """Return the bins of each feature in `feature_indices`, with at most `max_bins` for a numeric feature."""
        schema = self.encoded.schema
        return tuple(Bins.from_feature(schema.features[index], schema, max_bins) for index in self.feature_indices)

    def find_mixed_strata(self) -> BoolArray:
        """Return whether the degrees vary within each stratum."""
        sizes = np.bincount(self.strata)
        sums = np.bincount(self.strata, self.degrees)
        square_sums = np.bincount(self.strata, self.degrees**2)
        return np.asarray(square_sums * sizes - sums**2 > 1e-9 * sizes)


class SelectorResult(NamedTuple):
    """The value of `where`, `examples`, `word` or `cell` on a set of cases."""

    degrees: FloatArray  # NaN where the degree is undefined.
    columns: tuple[str, ...] = ()  # The columns that determine the degrees, and so cannot be features.
    cutoffs: Mapping[str, float] = {}


@dataclass(frozen=True, eq=False, kw_only=True)
class StyleSpec:
    """The arguments of `CaseBase.style`, which are validated and copied on construction."""

    where: Filter | None = None
    examples: Any = None
    word: str | None = None
    cell: FuzzySet | None = None
    against: Any = None
    within: str | Sequence[str] | None = None
    ignore: Any = ()
    rule: str | None = None

    is_testable: ClassVar[bool] = True  # False if the degrees are derived from the features.
    omits_restating_features: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if len(self._selector_names) > 1:
            first, second = map(Argument, self._selector_names[:2])
            raise InputError(t"{first} and {second} are mutually exclusive: a style has one selector.")
        if self.rule is not None:
            object.__setattr__(self, "rule", check_option(self.rule, "rule", RULES))
        if self.word is not None and not isinstance(self.word, str):
            raise InputError(
                t"word must be a string, not {format_value(self.word)}. For a cell, use {Argument('cell')}."
            )
        # Copy mutable arguments, so that the caller cannot change the style afterwards.
        if not isinstance(self.within, str):
            object.__setattr__(self, "within", tuple(as_list(self.within)) or None)
        for name in ("where", "examples", "against"):
            value = getattr(self, name)
            if hasattr(value, "columns"):
                raise InputError(f"{name} takes a filter or ids, not a table. Pass the table's column of ids.")
            if isinstance(value, Mapping):
                object.__setattr__(self, name, {column: as_list(values) for column, values in value.items()})
            elif name != "where" and value is not None and not isinstance(value, tuple):
                object.__setattr__(self, name, as_list(value))

    @property
    def name(self) -> str:
        """The display name of the style."""
        if self.where:
            return format_filter(self.where)
        if self.examples is not None:
            return f"like {format_list(self.examples, 3)}"
        if self.cell is not None:
            return format_fuzzy_set(self.cell)
        return self.word or "all products"

    @property
    def within_text(self) -> str:
        """The names in `within`, for display."""
        return " and ".join(map(str, as_list(self.within)))

    def resolve_rule(self, labeled: LabeledCases) -> str:
        """Return `rule`, or its default for `labeled`."""
        return self.rule or ("contrast" if labeled.has_negatives else "average")

    def label_cases(self, cases: Cases, *, allow_empty: bool = False) -> LabeledCases:
        """Return the cases that the style compares, with their design effects.

        Unless `allow_empty`, raise for an unknown filter value or id, and if the cases define no style.
        """
        labeled = self.select_cases(cases, allow_empty=allow_empty)
        if not allow_empty:
            self.check_labels(labeled, len(labeled))
        return self.add_evidence(add_features(labeled, self.search_vocabularies(labeled)), cases, cases.dependence)

    def search_vocabularies(self, labeled: LabeledCases) -> tuple[Feature, ...]:
        """Return the rare terms that may be critical, if the style is tested by its counts."""
        is_counted = self.is_testable and self.word is None and self.cell is None and self.rule != "average"
        return find_rare_terms(labeled) if is_counted else ()

    def add_evidence(
        self, labeled: LabeledCases, cases: Cases, dependence: Dependence, weights: FloatArray | float = 1.0
    ) -> LabeledCases:
        """Complete `labeled`, a result of `select_cases`. If it is a sample, `weights` are its inverse rates."""
        outcomes = labeled.to_outcomes()._replace(weights=weights)
        evidence = Evidence.measure(self.find_groupings(dependence), cases, labeled.rows, outcomes)
        return self.omit_restating_features(labeled, dependence).with_evidence(evidence)

    def find_groupings(self, dependence: Dependence) -> list[Grouping]:
        """Return the groupings that may make the style's cases dependent."""
        fixed_names = [
            name
            for name, values in (self.where or {}).items()
            if len(values) == 1 and not isinstance(values[0], between | exclude)
        ]
        return find_groupings(dependence, _resolve_catalog_columns(fixed_names, dependence))

    def omit_restating_features(self, labeled: LabeledCases, dependence: Dependence) -> LabeledCases:
        """Return `labeled` without the features that only restate the filter that defines the style."""
        defining_filter = self.where if self._selector_names else self.against
        if not isinstance(defining_filter, Mapping) or not self.omits_restating_features:
            return labeled
        features = labeled.encoded.schema.features
        columns = find_restating_columns(
            dependence.sample,
            _resolve_catalog_columns(list(defining_filter), dependence),
            [features[index] for index in labeled.feature_indices],
        )
        feature_indices = tuple(index for index in labeled.feature_indices if features[index].column not in columns)
        return replace(labeled, feature_indices=feature_indices, restating_columns=columns)

    def compute_p_values(self, cases: Cases, labeled: LabeledCases) -> FloatArray | None:
        """Return a p-value for each of `labeled.feature_indices`, or None if the levels' counts are to be tested."""
        if cases.ratings is None or (self.word is None and self.cell is None):
            return None
        region = fit_region(cases.ratings, self.word, self.cell)
        return compute_rating_p_values(cases, region, labeled.rows, labeled.strata, labeled.feature_indices)

    def compute_degrees(self, cases: Cases) -> FloatArray:
        """Return the degree of each of `cases`, or NaN for those that the comparison excludes."""
        labeled = self.select_cases(cases, allow_empty=True)
        degrees = np.full(len(cases), np.nan)
        degrees[labeled.rows] = labeled.degrees
        return degrees

    def select_cases(self, cases: Cases, *, allow_empty: bool) -> LabeledCases:
        """Return the cases that the style compares, without `check_labels` and `add_evidence`."""
        schema = cases.schema
        degrees, excluded_columns, cutoffs = self._evaluate_selector(cases, allow_empty)
        is_included = ~np.isnan(degrees)

        if self.against is not None:
            is_reference, filter_columns = _match_filter_or_ids(cases, self.against, "against", allow_empty)
            if self._selector_names:
                is_included &= is_reference | is_positive(degrees)
            else:
                degrees = np.asarray(~is_reference, float)
            excluded_columns += filter_columns

        stratum_codes: IntArray = np.ones(len(cases), np.uint32)
        if stratum_columns := resolve_names(self.within, schema.columns, "within"):
            stratum_codes = combine_codes([encode_strata(cases, name) for name in stratum_columns])
            is_included &= stratum_codes > 0
            excluded_columns += stratum_columns

        excluded_columns += resolve_names(self.ignore, schema.columns, "ignore")
        feature_indices = tuple(
            index for index, feature in enumerate(schema.features) if feature.column not in excluded_columns
        )
        if not feature_indices:
            raise InputError("No feature is left for this style: each one is ignored, or is used to define the style.")

        labeled = LabeledCases(
            encoded=cases.encoded,
            rows=np.arange(len(cases)),
            id_keys=cases.id_keys,
            degrees=degrees,
            strata=stratum_codes - np.uint32(1),
            feature_indices=feature_indices,
            design_effects=np.ones(len(schema.features)),
            cutoffs=cutoffs,
        )
        return labeled if is_included.all() else labeled.take(np.flatnonzero(is_included))

    def check_labels(self, labeled: LabeledCases, case_count: int) -> None:
        """Raise unless `labeled` defines a style. It may be a sample of `case_count` cases."""
        if not len(labeled) or labeled.degrees.max() < _MIN_EXAMPLE_DEGREE:
            raise InputError(f"No product in the comparison is an example of the style ({self.name}).")
        if not labeled.has_negatives and (self.against is not None or self.rule == "contrast"):
            raise InputError(
                f"All {format_count(case_count, 'product')} are in the style, so none is left to compare it with."
            )
        if self.within is not None and labeled.has_negatives and not labeled.find_mixed_strata().any():
            raise InputError(
                f"within: no value of {format_value(self.within_text)} has products both in and out of the style. "
                "Choose a coarser column, or omit it."
            )

    @property
    def _selector_names(self) -> list[str]:
        return [name for name in _SELECTOR_NAMES if getattr(self, name) is not None]

    def _evaluate_selector(self, cases: Cases, allow_empty: bool) -> SelectorResult:
        if self.where is not None:
            result = evaluate_filter(cases, self.where, allow_empty=allow_empty)
            degrees = result.is_match.astype(float)
            degrees[~result.is_present] = np.nan
            return SelectorResult(degrees, result.columns)
        if self.examples is not None:
            is_example, _ = _match_filter_or_ids(cases, self.examples, "examples", allow_empty)
            return SelectorResult(is_example.astype(float))
        if not self._selector_names:
            return SelectorResult(np.ones(len(cases)))

        ratings = cases.ratings
        if ratings is None:
            raise InputError(
                t"A style by word or cell needs ratings of products. Pass {Argument('ratings')} when building the base."
            )
        degrees = np.full(len(cases), np.nan)
        region = fit_region(ratings, self.word, self.cell)
        degrees[ratings.means.rows] = region.compute_degrees(shrink_means(ratings))
        return SelectorResult(degrees, cutoffs=region.cutoffs)


def _resolve_catalog_columns(names: Sequence[str], dependence: Dependence) -> list[str]:
    """Return the columns that the valid filter keys `names` refer to, without ids and rated scales."""
    schema = dependence.sample.schema
    resolved_names = resolve_names(names, [*schema.columns, *schema.id_columns, *dependence.scales], "where")
    return [name for name in resolved_names if name in schema.columns]


def _match_filter_or_ids(
    cases: Cases, filter_or_ids: object, parameter: str, allow_empty: bool
) -> tuple[BoolArray, tuple[str, ...]]:
    """Return the mask of the cases that `filter_or_ids` selects, and the columns of the filter."""
    if isinstance(filter_or_ids, Mapping):
        result = evaluate_filter(cases, filter_or_ids, parameter, allow_empty=allow_empty)
        return result.is_match, result.columns
    rows = cases.find_rows(filter_or_ids) if allow_empty else cases.resolve_ids(filter_or_ids, parameter)
    return np.bincount(rows[rows >= 0], minlength=len(cases)) > 0, ()


def combine_codes(code_arrays: Sequence[IntArray]) -> IntArray:
    """Return a code from 1 for each combination of `code_arrays` that occurs, or 0 where any of them is 0."""
    combined, *others = code_arrays
    for codes in others:
        pairs = (combined.astype(np.int64) * (int(codes.max(initial=0)) + 1) + codes) * (combined > 0) * (codes > 0)
        combined = np.unique(np.append(0, pairs), return_inverse=True)[1][1:]
    return combined.astype(np.uint32, copy=False)


def encode_strata(cases: Cases, column_name: str) -> IntArray:
    """Return a stratum code from 1 for each case, or 0 where the column is missing."""
    if cases.schema.columns[column_name].kind != "number":
        return cases.get_value_codes(column_name).astype(np.uint32)
    numbers = cases.frame[column_name].to_numpy()
    lower_bounds = compute_stratum_bounds(*count_distinct_numbers(numbers))
    return np.asarray(np.searchsorted(lower_bounds, numbers, "right") * ~np.isnan(numbers), np.uint32)


def compute_stratum_bounds(values: FloatArray, counts: Array) -> FloatArray:
    """Return the lower bound of each stratum of a numeric column, from its sorted distinct `values` and `counts`."""
    if len(values) <= _MAX_EXACT_STRATA:
        return values
    lower_bounds, _ = compute_bin_edges(values, counts, _QUANTILE_STRATUM_COUNT)
    return lower_bounds
