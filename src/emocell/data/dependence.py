"""The dependence among a catalog's rows, as design effects (Rao and Scott). `docs/method.md` has the formulas."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.encoded import Bins, EncodedFeatures
from emocell.io.shop_columns import find_shop_columns
from emocell.numerics.sampling import count_distinct, hash_to_uniform

MIN_GROUP_COUNT = 10  # A column of fewer groups is a confounder, and would hide every finding.

_MIN_SAMPLE_SIZE = 2**15
_SAMPLE_SIZE_PER_ROOT = 30  # Samples of 30√n rows contain the same number of pairs from small groups, for any n.
_SAMPLE_SEED = 7919
_BIN_COUNT = 8
_MAX_FEATURE_CANDIDATES = 4
_MIN_EXTRA_COPIES = 0.05  # Per row. Fewer do not justify hashing every row of a large base.
_YEAR_RANGE = (1800, 2100)

# The weight of a candidate rises from 0 to 1 between the two values.
_CORRELATION_RAMP = (0.2, 0.4)
_DESIGN_COUNT_RAMP = (120, 40)
_COLLISION_RATIO_RAMP = (2, 4)


class Groups(NamedTuple):
    """A group code for each case. `column` is None if the groups are the classes of identical rows."""

    column: str | None
    codes: IntArray

    @property
    def description(self) -> str:
        """A plural noun phrase for the members of one group."""
        return describe_groups(self.column)


def describe_groups(column: str | None) -> str:
    """Return a plural noun phrase for the rows that share a value of `column`, or all features if it is None."""
    return "identical rows" if column is None else f"rows of one {column}"


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of the rows that may mark the variants of one design."""

    column: str | None  # None for the classes of identical rows.
    correlations: FloatArray  # (n_schema_features,): the weighted intraclass correlation of each feature.
    mean_size: float  # Of a row's group.

    def get_codes(self, cases: Cases) -> IntArray:
        """Return the group of each of `cases`. The codes of non-missing values do not depend on the row order."""
        return cases.identical_row_codes if self.column is None else cases.get_group_codes(self.column)


class Outcomes(NamedTuple):
    """Outcomes that are 0 in most rows: row i has `values[i]` for outcome `indices[i]`, and 0 for the others."""

    values: FloatArray
    indices: IntArray  # From 0 to `outcome_count`, which stands for no outcome.
    outcome_count: int
    strata: IntArray  # Each outcome is centred within its stratum.
    weights: FloatArray | float = 1.0  # The inverse sampling rate of each row.


def compute_sample_fraction(case_count: int) -> float:
    """Return the proportion of `case_count` cases on which their dependence is measured."""
    return min(1.0, max(_MIN_SAMPLE_SIZE, _SAMPLE_SIZE_PER_ROOT * case_count**0.5) / max(case_count, 1))


def compute_dependence_mask(id_keys: IntArray, fraction: float) -> BoolArray:
    """Return which cases are in the sample of a `Dependence`."""
    return hash_to_uniform(id_keys, _SAMPLE_SEED) < fraction


@dataclass(frozen=True, eq=False)
class Dependence:
    """The groupings of a catalog, each measured on first use on a sample of its cases."""

    sample: Cases
    fraction: float
    scales: tuple[str, ...] = ()  # Columns that hold ratings, and so identify nothing.
    _groupings: dict[str | None, Grouping | None] = field(default_factory=dict, repr=False)

    @classmethod
    def from_cases(cls, cases: Cases) -> Dependence:
        fraction = compute_sample_fraction(len(cases))
        frame = cases.frame
        if fraction < 1:
            rows = np.flatnonzero(compute_dependence_mask(cases.id_keys, fraction))
            frame = cases.select_encoded(rows, tuple(frame.columns))
        return cls(Cases(cases.schema, frame), fraction, cases.ratings.axes if cases.ratings else ())

    @cached_property
    def candidate_columns(self) -> tuple[str, ...]:
        """The labels that may be keys, and the categorical features with the most levels; or the explicit group."""
        schema = self.sample.schema
        if not schema.infers_groups:
            return () if schema.group is None else (schema.group,)
        level_counts = {
            name: len(column.levels)
            for name, column in schema.feature_columns.items()
            if column.kind == "category" and len(column.levels) >= MIN_GROUP_COUNT
        }
        features = sorted(level_counts, key=lambda name: -level_counts[name])[:_MAX_FEATURE_CANDIDATES]
        shop = find_shop_columns([*schema.id_columns, *schema.columns])
        # Variants also share a price or a title, but an export states which rows are one product.
        labels = [name for name in schema.labels if name == shop.group or name not in shop.labels]
        return (*filter(self._is_possible_key, labels), *features)

    def find_groupings(self, excluded_columns: Collection[str] = ()) -> list[Grouping]:
        """Return the groupings that have an effect, the largest first. An explicit group is the only one."""
        columns: list[str | None] = [name for name in self.candidate_columns if name not in excluded_columns]
        if self.sample.schema.infers_groups:
            columns.append(None)
        for column in columns:
            if column not in self._groupings:
                self._groupings[column] = self._measure_copies() if column is None else self._measure_column(column)
        groupings = list(filter(None, map(self._groupings.__getitem__, columns)))
        if groupings and (copies := groupings[-1]).column is None:  # Drop them if a column accounts for them.
            larger = (each for each in groupings[:-1] if each.mean_size >= copies.mean_size - _MIN_EXTRA_COPIES)
            if any((each.correlations >= copies.correlations - 1e-9).all() for each in larger):
                groupings.pop()
        return sorted(groupings, key=lambda grouping: -grouping.correlations.mean() * (grouping.mean_size - 1))

    def find_default_grouping(self) -> Grouping | None:
        """Return the grouping whose groups folds and samples keep whole."""
        schema = self.sample.schema
        if schema.group is not None:  # A file of an earlier release also stores an inferred group.
            return Grouping(schema.group, np.ones(len(schema.features)), 1.0)
        return next(iter(self.find_groupings()), None)

    def compute_design_effects(self, cases: Cases, rows: IntArray, residuals: FloatArray) -> FloatArray:
        """Return each feature's design effect in a test against `residuals`, which has one entry per row in `rows`."""
        groupings = self.find_groupings()
        zeros = np.zeros(len(rows), np.uint32)
        outcomes = Outcomes(residuals, zeros, 1, zeros)
        clusterings = [compute_clusterings(grouping.get_codes(cases)[rows], outcomes) for grouping in groupings]
        effects = combine_design_effects(groupings, np.reshape(clusterings, (-1, 1)), len(cases.schema.features))
        return np.asarray(effects[0])

    def _is_possible_key(self, name: str) -> bool:
        column = self.sample.schema.columns[name]
        if name in self.scales or column.is_date or column.kind == "vector" or name not in self.sample.frame.columns:
            return False
        if column.kind != "number":
            return True
        values = self.sample.frame[name]
        return values.dtype.is_integer() and not _YEAR_RANGE[0] <= values.to_numpy().mean() <= _YEAR_RANGE[1]

    @cached_property
    def _row_hashes(self) -> Array:
        return hash_feature_rows(self.sample.encoded)

    def _measure_column(self, name: str) -> Grouping | None:
        schema = self.sample.schema
        codes = self.sample.get_value_codes(name).astype(np.int64)
        sizes = np.bincount(codes)
        sizes[0] = 0
        mean_size = 1 + float(sizes @ (sizes - 1)) / len(codes) / self.fraction
        weight = 1.0
        if schema.infers_groups:
            if np.count_nonzero(sizes) < MIN_GROUP_COUNT or mean_size == 1:
                return None
            weight = _interpolate_weight(np.log(self._count_designs(codes, sizes)), np.log(_DESIGN_COUNT_RAMP))
            if not weight:
                return None

        encoded = self.sample.encoded
        feature_bins = (Bins.from_feature(feature, schema, _BIN_COUNT) for feature in schema.features)
        correlations = np.array(
            [compute_intraclass_correlation(codes, bins.transform(encoded)) for bins in feature_bins]
        )
        if schema.infers_groups:
            others = correlations[[feature.column != name for feature in schema.features] & ~np.isnan(correlations)]
            weight *= _interpolate_weight(others.mean() if len(others) else 0, _CORRELATION_RAMP)
        return Grouping(name, weight * np.nan_to_num(correlations), mean_size) if weight else None

    def _count_designs(self, codes: IntArray, sizes: IntArray) -> float:
        """Estimate the number of distinct feature rows in a row's group, averaged over the rows that have one."""
        keys = self._row_hashes + codes.astype(np.uint64)
        _, first_rows, counts = np.unique(keys, return_index=True, return_counts=True)
        design_counts = np.bincount(codes[first_rows], minlength=len(sizes))
        # Each design that the sample has once, other than the row's own, stands for designs that it missed.
        singleton_counts = np.bincount(codes[first_rows], counts == 1, len(sizes))
        missed_count = singleton_counts @ np.maximum(sizes - 1, 0) * (1 / self.fraction - 1)
        return float((design_counts @ sizes + missed_count) / sizes.sum())

    def _measure_copies(self) -> Grouping | None:
        """Return the classes of identical rows, if they are commoner than independent features would make them."""
        hashes = self._row_hashes
        collision_rate = _compute_collision_rate(hashes)
        extra_copies = collision_rate * (len(hashes) - 1) / self.fraction
        if extra_copies <= _MIN_EXTRA_COPIES * (self.fraction < 1) or count_distinct(hashes) < MIN_GROUP_COUNT:
            return None
        encoded = self.sample.encoded
        expected_rate = np.prod([_compute_collision_rate(encoded.compute_value_keys(name)) for name in encoded.arrays])
        weight = _interpolate_weight(collision_rate / max(expected_rate, 1e-300), _COLLISION_RATIO_RAMP)
        return Grouping(None, np.full(len(self.sample.schema.features), weight), 1 + extra_copies) if weight else None


def _interpolate_weight(value: float, ramp: Sequence[float] | FloatArray) -> float:
    return float(np.clip((value - ramp[0]) / (ramp[1] - ramp[0]), 0, 1))


def _compute_collision_rate(values: Array) -> float:
    """Return the probability that two different entries of `values` are equal."""
    _, counts = np.unique(values, return_counts=True)
    return float(counts @ (counts - 1)) / max(len(values) * (len(values) - 1), 1)


def hash_feature_rows(encoded: EncodedFeatures) -> Array:
    """Return a 64-bit hash of each row's features."""
    hashes = np.zeros(len(encoded), np.uint64)
    for array in map(encoded.compute_value_keys, encoded.arrays):
        if array.dtype.kind == "f":  # Equal values must have equal bits, so replace every NaN and -0.0.
            array = np.nan_to_num(array.astype(float) + 0.0, nan=np.inf).view(np.uint64)
        hashes ^= array.astype(np.uint64, copy=False)
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def compute_intraclass_correlation(groups: IntArray, levels: IntArray) -> float:
    """Return the chance-corrected probability that a row has the same level as another row of its group.

    Code 0 is missing in both arrays. The result is at least 0, or NaN if `levels` is constant or no group has a pair.
    """
    is_present = (groups > 0) & (levels > 0)
    groups = groups[is_present].astype(np.int64)
    levels = levels[is_present]
    sizes = np.bincount(groups)
    paired_count = sizes[sizes > 1].sum()
    level_counts = np.bincount(levels)
    if not paired_count or np.count_nonzero(level_counts) < 2:
        return np.nan
    cells, counts = np.unique(groups * len(level_counts) + levels, return_counts=True)
    agreement = (counts * (counts - 1) / np.maximum(sizes[cells // len(level_counts)] - 1, 1)).sum() / paired_count
    chance = level_counts @ (level_counts - 1) / (len(levels) * (len(levels) - 1))
    return max(0.0, float((agreement - chance) / (1 - chance)))


def compute_clusterings(groups: IntArray, outcomes: Outcomes) -> FloatArray:
    """Return each outcome's sum of squared group totals over its sum of squares, after centring within strata.

    It is near 1 if the outcome is independent of `groups`, and near the group size if it is constant within groups.
    For weighted rows it is the Horvitz-Thompson estimate.
    """
    values, indices, outcome_count, strata, weights = outcomes
    group_count = int(groups.max(initial=0)) + 1
    stratum_count = int(strata.max(initial=0)) + 1
    if outcome_count == 1 and not indices.any():  # A dense outcome needs only its residuals.
        means = np.bincount(strata, weights * values) / np.maximum(
            np.bincount(strata, np.ones(len(values)) * weights), 1e-300
        )
        residuals = values - (means[strata] if stratum_count > 1 else means)
        weighted = weights * residuals
        pair_sum = np.square(np.bincount(groups, weighted)).sum() - np.square(weighted).sum()
        return np.round([1 + pair_sum / max((weighted * residuals).sum(), 1e-9)], 9)

    row_weights = np.ones(len(values)) * weights
    shape = (outcome_count + 1, stratum_count)
    cells = indices.astype(np.intp) * stratum_count + strata

    def sum_by_cell(row_values: FloatArray) -> FloatArray:
        return np.bincount(cells, row_values, shape[0] * shape[1]).reshape(shape)

    means = sum_by_cell(row_weights * values) / np.maximum(sum_by_cell(row_weights).sum(axis=0), 1e-300)

    def sum_squared_residuals(factors: FloatArray) -> FloatArray:
        cross_terms = sum_by_cell(factors * values**2) - 2 * means * sum_by_cell(factors * values)
        return np.asarray((cross_terms + means**2 * sum_by_cell(factors).sum(axis=0)).sum(axis=1))

    # The group totals of the residuals are `totals - sizes @ means.T`, which is dense. Expand their squares instead.
    totals = sparse.csr_array((row_weights * values, (groups, indices)), (group_count, shape[0]))
    sizes = sparse.csr_array((row_weights, (groups, strata)), (group_count, stratum_count))
    mean_terms = (sizes.T @ sizes @ means.T).T - 2 * (totals.T @ sizes).toarray()
    squared_totals = totals.power(2).sum(axis=0) + (mean_terms * means).sum(axis=1)
    variations = sum_squared_residuals(row_weights)
    pair_sums = squared_totals - (variations if np.ndim(weights) == 0 else sum_squared_residuals(row_weights**2))
    return np.asarray(1 + pair_sums / np.maximum(variations, 1e-9))[:outcome_count].round(9)


def combine_design_effects(groupings: Sequence[Grouping], clusterings: FloatArray, feature_count: int) -> FloatArray:
    """Return design effects of shape (n_outcomes, feature_count), from `clusterings` of (n_groupings, n_outcomes)."""
    effects = np.ones((clusterings.shape[1], feature_count))
    for grouping, outcome_clusterings in zip(groupings, clusterings, strict=True):
        effects = np.maximum(effects, 1 + np.outer(outcome_clusterings - 1, grouping.correlations))
    return effects
