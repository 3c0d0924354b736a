"""Contingency tables by style, stratum and bin, and the candidate levels that are derived from them.

Every array has a leading axis of styles, so that one style and many share this code.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np

from emocell.arrays import FloatArray, IntArray, as_readonly_array
from emocell.data.dependence import Outcomes
from emocell.data.encoded import BinLayout, Bins, EncodedFeatures
from emocell.errors import InputError, format_value
from emocell.kernels.histogram import scatter_add
from emocell.parallel import map_chunks
from emocell.style.selection import LabeledCases
from emocell.style.significance import compute_upper_tails

MAX_NUMERIC_BINS = 8
MAX_TABLE_SIZE = 20_000_000  # Strata × bins of all features.
_CHUNK_VALUES = 2**19
_MIN_CHUNK_SIZE = 2**11
_MIN_BLOCK_SIZE = 2**15


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """The sufficient statistics of styles that compare the same cases. The tables of disjoint cases can be added."""

    layout: BinLayout  # The first bin of each feature holds its missing values.
    row_counts: FloatArray  # (n_strata, n_bins)
    degree_sums: FloatArray  # (n_styles, n_strata, n_bins)

    def __add__(self, other: ContingencyTable) -> ContingencyTable:
        return ContingencyTable(self.layout, self.row_counts + other.row_counts, self.degree_sums + other.degree_sums)

    def select_features(self, indices: Sequence[int], layout: BinLayout) -> ContingencyTable:
        """Return the counts of the features at `indices`, whose bins are `layout`."""
        offsets = self.layout.offsets
        bins = np.concatenate([np.arange(offsets[index], offsets[index + 1]) for index in indices])
        return ContingencyTable(layout, self.row_counts[:, bins], self.degree_sums[..., bins])


def build_contingency_table(
    labeled: LabeledCases, n_jobs: int | None = None, stratum_count: int | None = None
) -> ContingencyTable:
    """Return the table of one style. `stratum_count` defaults to the count in `labeled`."""
    layout = BinLayout(labeled.compute_bins(MAX_NUMERIC_BINS))
    return count_levels(layout, labeled.encoded, labeled.to_outcomes(), n_jobs, stratum_count)


def check_table_size(layout: BinLayout, stratum_count: int) -> None:
    """Raise if the table of one style would exceed `MAX_TABLE_SIZE`."""
    if stratum_count * len(layout) > MAX_TABLE_SIZE:
        largest_bins = max(layout.bins, key=len)
        raise InputError(
            f"within: {stratum_count:,} strata by {len(largest_bins) - 1:,} levels of "
            f"{format_value(largest_bins.feature.name)} is over the limit of {MAX_TABLE_SIZE:,} counts for all "
            "features. Ignore that feature, or choose a coarser column."
        )


def count_levels(
    layout: BinLayout,
    encoded: EncodedFeatures,
    outcomes: Outcomes,
    n_jobs: int | None = None,
    stratum_count: int | None = None,
) -> ContingencyTable:
    """Count the bins of `encoded` in one pass, for styles whose degrees are `outcomes`."""
    stratum_count = stratum_count or int(outcomes.strata.max(initial=0)) + 1
    check_table_size(layout, stratum_count)
    style_count = outcomes.outcome_count
    slab_size = stratum_count * len(layout)
    table_size = (style_count + 1) * slab_size  # The last slab sums the complements of the degrees.
    chunk_size = max(_CHUNK_VALUES // len(layout.bins), _MIN_CHUNK_SIZE)
    all_weights = np.broadcast_to(outcomes.weights, len(encoded))

    def count_chunk(rows: slice, sums: FloatArray) -> None:
        bin_indices = layout.transform(encoded.take(rows))
        stratum_offsets = outcomes.strata[rows].astype(np.intp) * len(layout)

        def accumulate(slabs: IntArray | int, weights: FloatArray) -> None:
            offsets = (slabs * slab_size + stratum_offsets).astype(np.uint32)
            scatter_add(as_readonly_array(bin_indices + offsets, np.uint32), weights * all_weights[rows], sums)

        degrees = outcomes.values[rows]
        complements = np.where(degrees > 0, 1 - degrees, 0)
        accumulate(np.where(degrees > 0, outcomes.indices[rows].astype(np.intp), style_count), 1 - complements)
        if complements.any():
            accumulate(style_count, complements)

    def count_block(block: slice) -> FloatArray:
        sums = np.zeros(table_size)
        for start in range(block.start, block.stop, chunk_size):
            count_chunk(slice(start, min(start + chunk_size, block.stop)), sums)
        return sums

    # Each block allocates its own table, so large tables get few blocks.
    block_count = int(np.clip(MAX_TABLE_SIZE // (4 * table_size), 1, max(8, len(encoded) // 2**22)))
    block_size = max(-(-len(encoded) // block_count), _MIN_BLOCK_SIZE)
    sums = reduce(np.add, map_chunks(count_block, len(encoded), block_size, n_jobs))
    sums = sums.reshape(style_count + 1, stratum_count, len(layout))
    return ContingencyTable(layout, sums.sum(axis=0), sums[:-1])


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidates:
    """The levels, or ranges of bins, that may be critical. All styles of a table have the same candidates."""

    table: ContingencyTable
    feature_slices: list[slice]  # The candidates of each feature of the table.
    feature_indices: IntArray  # (n_candidates,), into the table's features.
    bin_ranges: IntArray  # (n_candidates, 2): the first and the last bin of the feature.
    positive_proportions: FloatArray  # (n_styles, n_candidates)
    negative_proportions: FloatArray  # (n_styles, n_candidates)
    coverages: FloatArray  # (n_styles, n_features): the proportion of the style that has a value.
    gaps: FloatArray  # (n_styles, n_candidates)

    @classmethod
    def from_table(cls, table: ContingencyTable, *, use_ranges: bool) -> Candidates:
        """Return a candidate for each occupied bin. If `use_ranges`, a numeric feature also has ranges of bins."""
        layout = table.layout
        offsets = layout.offsets[:-1]  # Also the index of each feature's missing-value bin.
        total_degrees = np.add.reduceat(table.degree_sums.sum(axis=1), offsets, axis=1)
        is_present = np.ones(len(layout))
        is_present[offsets] = 0
        table = replace(table, row_counts=table.row_counts * is_present, degree_sums=table.degree_sums * is_present)
        proportions, present_degrees = _compute_proportions(table)
        coverages = present_degrees / np.maximum(total_degrees, 1e-300)

        occupied_bins = np.flatnonzero(table.row_counts.any(axis=0))
        occupied_offsets = np.searchsorted(occupied_bins, offsets)
        occupied_counts = np.diff(occupied_offsets, append=len(occupied_bins)).tolist()
        feature_ranges = [
            _list_ranges(count) if use_ranges and bins.is_ordered and count > 2 else _list_singletons(count)
            for count, bins in zip(occupied_counts, layout.bins, strict=True)
        ]
        candidate_counts = [len(ranges) for ranges in feature_ranges]
        stops = np.cumsum(candidate_counts).tolist()
        feature_indices = np.arange(len(offsets)).repeat(candidate_counts)
        flat_ranges = occupied_bins[np.concatenate(feature_ranges) + occupied_offsets[feature_indices, None]]

        # With interleaved starts and stops, the even entries of `reduceat` are the sums over the ranges.
        padded = np.concatenate([proportions, np.zeros((*proportions.shape[:2], 1))], axis=2)
        positive, negative = np.add.reduceat(padded, np.add(flat_ranges, [0, 1]).ravel(), axis=2)[..., ::2]
        return cls(
            table=table,
            feature_slices=list(map(slice, [0, *stops[:-1]], stops, strict=True)),
            feature_indices=feature_indices,
            bin_ranges=flat_ranges - offsets[feature_indices, None],
            positive_proportions=positive.round(12),
            negative_proportions=negative.round(12),
            coverages=coverages,
            gaps=np.nan_to_num((positive - negative) * coverages[:, feature_indices]).round(12),
        )

    def get_bins(self, index: int) -> Bins:
        """Return the bins of the feature of candidate `index`."""
        return self.table.layout.bins[int(self.feature_indices[index])]

    def find_largest_gaps(self) -> IntArray:
        """Return each style's candidate with the largest gap, for each feature that has two or more candidates."""
        spans = [span for span in self.feature_slices if span.stop > span.start + 1]
        indices = np.array([span.start + self.gaps[:, span].argmax(axis=1) for span in spans], int)
        return indices.reshape(len(spans), len(self.gaps)).T

    def compute_p_values(self, style_indices: IntArray, indices: IntArray, design_effects: FloatArray) -> FloatArray:
        """Test the candidates at `indices` in the styles at `style_indices`. Both have shape (n_tests,).

        All counts are divided by `design_effects`, of shape (n_styles, n_features). The p-values are
        Bonferroni-corrected within each feature.
        """
        if not len(indices):
            return np.empty(0)
        feature_indices = self.feature_indices[indices]
        offsets = self.table.layout.offsets
        first_bins, last_bins = self.bin_ranges[indices].T + offsets[feature_indices]
        effects = design_effects[style_indices, feature_indices, None]
        used_styles, style_positions = np.unique(style_indices, return_inverse=True)
        row_sums = self.table.row_counts.cumsum(axis=1).T
        degree_sums = self.table.degree_sums[used_styles].cumsum(axis=2)

        def sum_bins(first: IntArray, last: IntArray) -> tuple[FloatArray, FloatArray]:
            degrees = degree_sums[style_positions, :, last] - degree_sums[style_positions, :, first - 1]
            return (row_sums[last] - row_sums[first - 1]) / effects, degrees / effects

        sizes, positive_counts = sum_bins(offsets[feature_indices] + 1, offsets[feature_indices + 1] - 1)
        level_counts, joint_counts = sum_bins(first_bins, last_bins)
        tails = compute_upper_tails(sizes, positive_counts, level_counts, joint_counts)
        search_sizes = [bins.feature.search_size for bins in self.table.layout.bins]
        return np.minimum(
            tails * (np.bincount(self.feature_indices, minlength=len(search_sizes)) * search_sizes)[feature_indices], 1
        )


def compute_stratum_weights(positive_totals: FloatArray, negative_totals: FloatArray) -> FloatArray:
    """Return the weights of a positive and of a negative case, stacked. The arguments' last axis is the stratum.

    Strata are averaged with the Mantel-Haenszel weights `n_positive * n_negative / n`, and each class sums to 1. If
    no stratum has both classes, the strata are pooled, and the negative weights are NaN.
    """
    sizes = np.maximum(positive_totals + negative_totals, 1e-300)
    weight_totals = (positive_totals * negative_totals / sizes).sum(axis=-1, keepdims=True)
    has_contrast = weight_totals > 1e-9
    pooled_totals = np.maximum(positive_totals.sum(axis=-1, keepdims=True), 1e-300)
    positive = np.where(has_contrast, negative_totals / sizes, 1) / np.where(has_contrast, weight_totals, pooled_totals)
    return np.array([positive, positive_totals / sizes / np.where(has_contrast, weight_totals, np.nan)])


def _compute_proportions(table: ContingencyTable) -> tuple[FloatArray, FloatArray]:
    """Return each bin's proportion of both classes, (2, n_styles, n_bins), and each feature's sum of degrees."""
    offsets = table.layout.offsets
    positive_totals = np.add.reduceat(table.degree_sums, offsets[:-1], axis=2)
    negative_totals = np.maximum(np.add.reduceat(table.row_counts, offsets[:-1], axis=1) - positive_totals, 0)
    weights = compute_stratum_weights(positive_totals.mT, negative_totals.mT).mT
    proportions = [
        np.einsum("ksb,ksb->kb", class_weights.repeat(np.diff(offsets), axis=2), sums)
        for class_weights, sums in zip(weights, (table.degree_sums, table.row_counts - table.degree_sums), strict=True)
    ]
    return np.array(proportions), positive_totals.sum(axis=1)


def _list_singletons(bin_count: int) -> IntArray:
    """Return the range (index, index) of each bin."""
    return np.arange(bin_count).repeat(2).reshape(-1, 2)


@cache
def _list_ranges(bin_count: int) -> IntArray:
    """Return (first, last) for every contiguous range of bins except the full range, the narrowest first."""
    return np.array([(first, first + width) for width in range(bin_count - 1) for first in range(bin_count - width)])
