"""The inverted index: cases partitioned into leaves of similar cases, so that a search can skip most of them."""

from dataclasses import dataclass

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.data.encoded import EncodedFeatures
from emocell.kernels.inverted_build import CODE_COUNT, SplitFeatures, fill_leaves, partition_rows
from emocell.kernels.inverted_search import MAX_LEAF_SIZE, InvertedLists, SearchInputs, search_lists
from emocell.kernels.loss_tables import PackedCases
from emocell.kernels.shuffle_lookup import LANE_COUNT
from emocell.parallel import map_chunks
from emocell.similarity.measures import Measures, Queries
from emocell.similarity.packing import PackedField, Packing, PackingLimits

_LIMITS = PackingLimits(single_feature=CODE_COUNT, shared=CODE_COUNT, numeric_bins=CODE_COUNT)
_FINE_LIMITS = PackingLimits(single_feature=256, shared=CODE_COUNT, numeric_bins=64)
_MAX_BRANCH_SIZE = 56 * MAX_LEAF_SIZE  # in cases, so that a branch seldom has over `LANE_COUNT` leaves
_MAX_SUBTREE_SIZE = 2**18  # a node of this size is partitioned to its leaves in one call
_LEAVES_PER_CHUNK = 2**12
_MIN_SPLIT_LOSS = 1e-12  # positive, so that a feature without weight can still split a node


@dataclass(eq=False)
class InvertedIndex:
    """An immutable index of the first cases of a base. It is exact under any measures, and fastest under its own."""

    lists: InvertedLists
    scan_cost_per_case: float  # of a scan of the flat index, which is higher with raw values to score
    _last_selection: tuple[IntArray, Array] | None = None  # the rows, and their mask

    @classmethod
    def build(cls, encoded: EncodedFeatures, measures: Measures, n_jobs: int | None) -> InvertedIndex:
        packing = Packing.from_cases(encoded, _LIMITS, n_jobs)
        codes = packing.pack_codes(encoded, n_jobs)
        rows, split_sizes = _partition_cases(codes, len(encoded), _describe_splits(packing, measures), n_jobs)
        leaf_starts = np.flatnonzero(split_sizes)
        branch_starts = np.flatnonzero(split_sizes[leaf_starts] > _MAX_BRANCH_SIZE)
        case_planes, leaf_sets = _build_leaves(codes, rows, leaf_starts, n_jobs)
        branch_sets = np.bitwise_or.reduceat(leaf_sets, branch_starts[:-1])
        leaf_rows = rows[leaf_starts[:-1]]
        branch_rows = np.minimum.reduceat(leaf_rows, branch_starts[:-1])

        lists = InvertedLists(
            layout=packing.layout,
            case_planes=case_planes,
            leaf_planes=_to_planes(leaf_sets, branch_starts),
            branch_planes=_to_planes(branch_sets, np.array([0, len(branch_sets)])),
            leaves=as_readonly_array(np.column_stack([leaf_starts, np.append(leaf_rows, 0)]), np.uint32),
            branches=as_readonly_array(np.column_stack([branch_starts, np.append(branch_rows, 0)]), np.uint32),
            max_branch_size=int(np.diff(branch_starts).max()),
            fine_cases=_pack_fine_cases(encoded, packing, rows, n_jobs),
        )
        return cls(lists, 1 + 2 * lists.fine_cases.raw_values.shape[1] / codes.shape[1])

    def __len__(self) -> int:
        return len(self.lists.fine_cases.rows)

    def get_row_mask(self, rows: IntArray) -> Array:
        """Return whether each indexed case is among the ascending `rows`. The last result is cached."""
        selection = self._last_selection
        if selection is None or selection[0] is not rows:
            mask = np.zeros(len(self), bool)
            mask[rows[: np.searchsorted(rows, len(self))]] = True
            selection = self._last_selection = rows, as_readonly_array(mask, np.bool_)
        return selection[1]

    def update_heaps(
        self, measures: Measures, queries: Queries, is_eligible: Array, group_ids: Array, heaps: Array, budget: int
    ) -> bool:
        """Push the best cases onto the empty `heaps`. Return False, with them incomplete, if that exceeds `budget`."""
        inputs = SearchInputs(measures.arrays, queries.values, queries.weights, is_eligible, group_ids)
        return search_lists(self.lists, inputs, heaps, budget)


def _pack_fine_cases(encoded: EncodedFeatures, packing: Packing, rows: Array, n_jobs: int | None) -> PackedCases:
    """Return `InvertedLists.fine_cases`, for the `packing` of the leaves."""
    if packing.layout.exact_byte_count == len(packing.fields_by_byte):
        empty = np.empty((0, 0))
        return PackedCases(packing.layout, as_readonly_array(empty, np.uint8), as_readonly_array(empty), rows, 0)
    packing = Packing.from_cases(encoded, _FINE_LIMITS, n_jobs)
    codes = as_readonly_array(packing.pack_codes(encoded, n_jobs).take(rows, axis=0), np.uint8)
    return PackedCases(packing.layout, codes, packing.gather_raw_values(encoded, n_jobs), rows, 0)


def _describe_splits(packing: Packing, measures: Measures) -> SplitFeatures:
    """Rank the digits of each feature so that similar ones are adjacent, and tabulate their typical losses."""
    feature_count = len(packing.layout.feature_indices)
    groups = np.repeat(np.arange(len(packing.fields_by_byte)), np.diff(packing.layout.field_offsets))
    ranks = np.empty((feature_count, CODE_COUNT), np.int64)
    losses = np.zeros((feature_count, CODE_COUNT, CODE_COUNT))
    for group, fields in enumerate(packing.fields_by_byte):
        codes = np.arange(CODE_COUNT)
        for index, field in enumerate(fields, packing.layout.field_offsets[group]):
            codes, digits = np.divmod(codes, field.radix)
            dissimilarities = _compute_digit_dissimilarities(field, measures)
            order = np.argsort(dissimilarities[dissimilarities.sum(axis=1).argmax()], kind="stable")
            ranks[index] = np.argsort(order)[digits]
            weight = measures.weights[field.feature_index] / measures.weights.sum()
            losses[index, : field.radix, : field.radix] = weight * dissimilarities[np.ix_(order, order)]
    return SplitFeatures(
        groups=as_readonly_array(groups, np.int64),
        ranks=as_readonly_array(ranks, np.int64),
        rank_counts=as_readonly_array(np.diff(packing.layout.bin_offsets), np.int64),
        losses=as_readonly_array(losses + _MIN_SPLIT_LOSS),
    )


def _compute_digit_dissimilarities(field: PackedField, measures: Measures) -> FloatArray:
    """Return the symmetric 1 − μ between typical values of the digits, of shape (radix, radix)."""
    lows, highs = field.bin_bounds.T
    values = (lows + highs) / 2 if field.bins.is_ordered else lows.copy()
    if len(field.bins.lows):  # the outer edges of the outer bins may be outliers
        values[int(field.has_missing)] = field.bins.highs[0]
        values[-1] = lows[-1]
    similarities = measures.compute_local_similarities(
        values[:, None], values, np.full(len(values), field.feature_index)
    )
    np.fill_diagonal(similarities, 1)
    return np.asarray(1 - np.maximum(similarities, similarities.T))


def _partition_cases(codes: Array, case_count: int, features: SplitFeatures, n_jobs: int | None) -> tuple[Array, Array]:
    """Return the rows in the order of the leaves, and the size of the node that was split before each position.

    The sizes have an extra last entry. It and the first are larger than any node.
    """
    rows = np.arange(case_count, dtype=np.uint32)
    split_sizes = np.zeros(case_count + 1, np.uint32)
    split_sizes[[0, -1]] = np.iinfo(np.uint32).max

    def partition_nodes(max_size: int) -> None:
        starts = np.flatnonzero(split_sizes).tolist()

        def partition_node(chunk: slice) -> None:
            node = slice(starts[chunk.start], starts[chunk.stop])
            row_scratch = np.empty_like(rows[node])
            histograms = np.empty((codes.shape[1] + 1, CODE_COUNT), np.int64)
            partition_rows(codes, features, max_size, rows[node], split_sizes[node], row_scratch, histograms)

        map_chunks(partition_node, len(starts) - 1, 1, n_jobs)

    # The first rounds produce the subtrees that the threads share, and keep each call short.
    max_size = case_count
    while max_size > _MAX_SUBTREE_SIZE:
        max_size = max_size * 3 // 5
        partition_nodes(max_size)
    partition_nodes(MAX_LEAF_SIZE)
    return as_readonly_array(rows, np.uint32), split_sizes


def _build_leaves(codes: Array, rows: Array, leaf_starts: IntArray, n_jobs: int | None) -> tuple[Array, Array]:
    """Return the planes of the cases, and the code sets of the leaves, of shape (n_leaves, n_groups)."""
    planes = np.zeros(len(rows) * ((codes.shape[1] + 1) // 2) + LANE_COUNT, np.uint8)
    code_sets = np.zeros((len(leaf_starts) - 1, codes.shape[1]), np.uint16)

    def fill_chunk(leaves: slice) -> None:
        fill_leaves(codes, rows, leaf_starts[leaves.start :], planes, code_sets[leaves])

    map_chunks(fill_chunk, len(code_sets), _LEAVES_PER_CHUNK, n_jobs)
    return as_readonly_array(planes, np.uint8), code_sets


def _to_planes(code_sets: Array, node_starts: IntArray) -> Array:
    """Store the bytes of `code_sets` as planes, for the nodes whose items begin at `node_starts`."""
    item_bytes = code_sets.astype("<u2").view(np.uint8)
    parts = [node.T.ravel() for node in np.split(item_bytes, node_starts[1:-1])]
    return as_readonly_array(np.concatenate([*parts, np.zeros(LANE_COUNT, np.uint8)]), np.uint8)
