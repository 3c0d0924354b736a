"""The edits that a revision may use: those that `allowed` permits, to levels that the target's products favour."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import polars as pl

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.cycle.revision_constraints import CandidateEdits, CooccurrenceConstraints
from emocell.cycle.revision_goal import Objective, StyleObjective
from emocell.data.cases import Cases
from emocell.data.encoded import BinLayout, Bins, EncodedFeatures
from emocell.data.filters import Filter, evaluate_filter
from emocell.data.schema import TAG_PRESENT_CODE, resolve_name
from emocell.errors import InputError, format_value
from emocell.numerics.sampling import sample_rows
from emocell.style.selection import is_positive
from emocell.validation import as_list

_MAX_CASES_PER_CLASS = 20_000
_MIN_NEUTRAL_PROPORTION = 0.25
_TOP_SCORE_QUANTILE = 0.9


@dataclass(frozen=True, eq=False)
class AllowedValues:
    """One condition of `allowed`, with the numbers or codes that meet it in the base."""

    column: str
    condition: object
    values: Array

    def match_designs(self, designs: EncodedFeatures) -> BoolArray:
        """Return whether each of `designs` meets the condition. A missing value does not."""
        if self.column not in designs.arrays:
            return np.zeros(len(designs), bool)
        cases = Cases(designs.schema, pl.DataFrame({self.column: designs.arrays[self.column]}))
        return evaluate_filter(cases, {self.column: self.condition}, allow_empty=True).is_match


def parse_allowed(cases: Cases, allowed: Filter | None) -> tuple[AllowedValues, ...]:
    """Validate the argument `allowed`. A number that it names is a candidate even if no product has it."""
    if allowed is not None and not isinstance(allowed, Mapping):
        raise InputError(
            f'allowed must map features to values, such as {{"size": between(10, 12)}}, not {format_value(allowed)}.'
        )
    conditions = {}
    for key, condition in (allowed or {}).items():
        name = resolve_name(key, cases.schema.feature_column_names, "allowed", "feature")
        column = cases.schema.columns[name]
        if column.is_unstructured:
            raise InputError(f"allowed: revise never changes {format_value(name)}, which has the kind {column.kind}.")
        numbers = [value for value in as_list(condition) if column.kind == "number" and isinstance(value, Real | str)]
        is_match = evaluate_filter(cases, {name: condition}, "allowed", allow_empty=bool(numbers)).is_match
        values = cases.encoded.arrays[name]
        values = values[is_match & ~column.find_missing(values)]  # An `exclude` matches missing values.
        conditions[name] = AllowedValues(
            name, condition, np.append(values, column.encode_numbers(numbers)) if numbers else values
        )
    return tuple(conditions.values())


@dataclass(frozen=True, eq=False)
class LevelPreferences:
    """How the target's products differ from the others, for each bin of `layout`."""

    layout: BinLayout
    occurs: BoolArray  # Whether any of the target's products has the level.
    is_favoured: BoolArray  # Whether it is also at least as common among them as elsewhere.

    @classmethod
    def from_cases(cls, cases: Cases, objective: Objective, constraints: CooccurrenceConstraints) -> LevelPreferences:
        """Count the levels on a sample of each class."""
        encoded, degrees, strata = _sample_target_cases(cases, objective, constraints.sample)
        flags = [
            _compare_bins(bins, encoded, degrees, strata, objective.is_additive) for bins in constraints.layout.bins
        ]
        occurs, is_favoured = np.concatenate(flags, axis=1)
        return cls(constraints.layout, occurs, is_favoured)

    def check_edits(self, edits: CandidateEdits, design: EncodedFeatures, *, must_be_favoured: bool) -> BoolArray:
        """Return whether every level that each edit introduces is favoured or, otherwise, occurs in the target."""
        is_acceptable = self.is_favoured if must_be_favoured else self.occurs
        column_names = design.schema.feature_column_names
        is_valid = np.ones(len(edits), bool)
        for bins, offset in zip(self.layout.bins, self.layout.offsets, strict=False):
            rows = np.flatnonzero(edits.column_indices == column_names.index(bins.feature.column))
            bin_indices = bins.transform(edits.designs)[rows]
            is_new = True
            if bins.feature.tag is not None:
                is_new = (bin_indices == TAG_PRESENT_CODE) != (bins.transform(design) == TAG_PRESENT_CODE)
            is_valid[rows] &= is_acceptable[offset + bin_indices] | np.logical_not(is_new)
        return is_valid


def _compare_bins(
    bins: Bins, encoded: EncodedFeatures, degrees: FloatArray, strata: IntArray, is_additive: bool
) -> BoolArray:
    """Return `occurs` and `is_favoured` of one feature, stacked. Missing values are left out of both classes."""
    bin_indices = bins.transform(encoded)
    is_present = bin_indices > 0
    bin_indices = bin_indices[is_present]
    degrees = degrees[is_present]
    strata = strata[is_present]
    residuals = degrees - (np.bincount(strata, degrees) / np.maximum(np.bincount(strata), 1))[strata]
    excess = np.bincount(bin_indices, residuals, len(bins))
    counts = np.bincount(bin_indices[is_positive(degrees)], minlength=len(bins))
    is_favoured = excess > -1e-9
    if not is_additive:  # A level that is common in the target and neutral alone can be favoured in a combination.
        standard_errors = np.sqrt(np.bincount(bin_indices, residuals**2, len(bins)))
        is_favoured |= (counts >= _MIN_NEUTRAL_PROPORTION * counts.sum()) & (excess > -2 * standard_errors)
    return np.stack([counts > 0, (counts > 0) & is_favoured])


def _sample_target_cases(
    cases: Cases, objective: Objective, sample: EncodedFeatures
) -> tuple[EncodedFeatures, FloatArray, IntArray]:
    """Return cases with their degrees and strata: the style's own comparison, or else the best-scoring of `sample`."""
    if isinstance(objective, StyleObjective):
        try:
            labeled = objective.style.spec.select_cases(cases, allow_empty=True)
        except InputError:  # The style is from a base with other columns or scales.
            pass
        else:
            if (is_member := is_positive(labeled.degrees)).any():
                classes = np.flatnonzero(is_member), np.flatnonzero(~is_member)
                labeled = labeled.take(np.concatenate([sample_rows(rows, _MAX_CASES_PER_CLASS, 0) for rows in classes]))
                return labeled.encoded, labeled.degrees, labeled.strata
    scores = objective.compute_scores(objective.compute_terms(sample))
    is_member = is_positive(objective.compute_memberships(scores)) | (
        scores >= np.quantile(scores, _TOP_SCORE_QUANTILE)
    )
    return sample, is_member.astype(float), np.zeros(len(sample), np.int64)


def list_candidate_edits(
    design: EncodedFeatures,
    constraints: CooccurrenceConstraints,
    preferences: LevelPreferences,
    *,
    locked_columns: tuple[str, ...],
    allowed: tuple[AllowedValues, ...],
    must_be_favoured: bool,
) -> CandidateEdits:
    """Return the edits of `design`. If `allowed` forces a change to a level that the target lacks, it prevails."""
    edits = constraints.generate_edits(design, locked_columns, {entry.column: entry.values for entry in allowed})
    is_valid = preferences.check_edits(edits, design, must_be_favoured=must_be_favoured)
    for entry in allowed:
        in_column = edits.column_indices == design.schema.feature_column_names.index(entry.column)
        is_match = entry.match_designs(edits.designs)
        is_valid &= is_match | ~in_column
        if not (is_valid & in_column).any() and not entry.match_designs(design)[0]:
            is_valid |= is_match & in_column
    return edits.take(np.flatnonzero(is_valid))
