"""Exact top-k search of the inverted index.

The cases are partitioned into leaves, and the leaves into branches. Each of these nodes stores, for each group of
features, the set of codes that its cases have. The smallest loss in each set, summed over the groups, is a lower bound
for all cases of the node. A node is skipped if its bound exceeds the k-th loss, or equals it and its rows come later.

Each query first visits its nearest branches, in shells of increasing bound, which completes most searches. The queries
that remain then pass over the index together, one cache-sized segment at a time.
"""

from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray
from emocell.kernels.inverted_build import CODE_COUNT
from emocell.kernels.jit import inline_function, int64, kernel, no_refcount_kernel
from emocell.kernels.local_similarity import MeasureArrays
from emocell.kernels.loss_tables import (
    ALL_BYTES,
    EXACT_BYTES,
    ByteLayout,
    LossTables,
    PackedCases,
    QueryBatch,
    compute_raw_value_loss,
    fill_loss_tables,
)
from emocell.kernels.shuffle_lookup import (
    LANE_COUNT,
    SET_TABLE_SIZE,
    compare_bounds,
    fill_set_table,
    prefetch,
    sum_byte_entries,
    sum_case_bounds,
    sum_entries,
    sum_node_bounds,
)
from emocell.kernels.simd import count_trailing_zeros
from emocell.kernels.top_k_scan import ROW_BITS, ROW_MASK, SCALED_CUTOFF, push_top_k

MAX_LEAF_SIZE = LANE_COUNT

# The columns of `InvertedLists.leaves` and `InvertedLists.branches`.
START, FIRST_ROW = range(2)

_SHELL_COUNT = 6
_MIN_SCALED_SLACK = 0.85 * SCALED_CUTOFF  # below this, the tables are quantised again
_LEAVES_PER_ROUND = 32  # each stage handles this many before the next starts, so that their data can be prefetched
_PREFETCH_DISTANCE = 6  # in leaves
_MIN_NEAREST_BRANCHES = 16  # that a query visits before it joins the shared pass
_BRANCHES_PER_SEGMENT = 16
_MAX_SORTED_HEAP_SIZE = 32

# Costs, in units of one case of a scan.
_LEAF_COST = 4
_BRANCH_COST = 18
_CANDIDATE_COST = 3
_EXACT_SCORE_COST = 15  # from raw values


class InvertedLists(NamedTuple):
    """The cases of an index in the order of its leaves. Within a leaf, rows are ascending.

    The items of a node are stored as planes, with one byte per item: for n planes, plane p of a node with `size` items
    from `start` begins at `start * n + p * size`. Each array of planes is padded by `LANE_COUNT` bytes.
    """

    layout: ByteLayout  # each of its bytes is a group, with at most `CODE_COUNT` values
    case_planes: Array  # by leaf; the nibbles of plane p are the codes of groups 2p and 2p + 1
    leaf_planes: Array  # by branch; planes 2g and 2g + 1 are the bit set of the codes of group g
    branch_planes: Array  # likewise, as the items of one node
    leaves: Array  # (n_leaves + 1, 2): the first position and the smallest row
    branches: Array  # (n_branches + 1, 2): the first leaf and the smallest row
    max_branch_size: int  # in leaves
    fine_cases: PackedCases  # the row of each position; if a group is binned, also the cases with narrower bins


class SearchInputs(NamedTuple):
    """The queries of a search, and the cases that they may match."""

    measures: MeasureArrays
    values: FloatArray  # as in `QueryBatch`
    weights: Array
    is_eligible: Array  # a mask of the rows, or empty for all
    group_ids: Array  # as in `push_top_k`


class _Query(NamedTuple):
    """The state of one query. In the states of a batch, each field has an extra first axis."""

    losses: Array  # (n_groups * CODE_COUNT,): the table entries, padded with zeros to an even count of groups
    fine_losses: Array  # the table entries for `fine_cases`, if a group is binned
    code_tables: Array  # `losses`, scaled and rounded down to 8 bits
    set_tables: Array  # (n_groups * SET_TABLE_SIZE,)
    branch_bounds: Array  # (n_branches + LANE_COUNT,)
    scales: FloatArray  # (2,): the factors from a loss to the `_TABLES` and to the `_BRANCH_BOUNDS`
    min_loss: Array  # (1,): a lower bound for all cases, which the tables and all other bounds omit
    heap: Array  # (k,)


_TABLES, _BRANCH_BOUNDS = range(2)


class _Buffers(NamedTuple):
    """The lists that one stage of a search passes to the next."""

    bounds: Array  # (LANE_COUNT,)
    leaves: Array  # each is `first position << ROW_BITS | bound << 8 | size`
    candidate_leaves: Array  # (_LEAVES_PER_ROUND,)
    candidate_masks: Array  # the lanes of each of those whose 8-bit bound is within the k-th loss
    candidates: Array  # each is `loss << ROW_BITS | position`; the loss is a lower bound if there are raw values


class _Search(NamedTuple):
    lists: InvertedLists
    inputs: SearchInputs
    tables: LossTables
    fine_batch: QueryBatch
    states: _Query
    buffers: _Buffers


@inline_function
def _get_query(states: _Query, index: int) -> _Query:
    i = np.uint64(index)
    losses, fine_losses, code_tables, set_tables, branch_bounds, scales, min_loss, heaps = states
    return _Query(
        losses[i], fine_losses[i], code_tables[i], set_tables[i], branch_bounds[i], scales[i], min_loss[i], heaps[i]
    )


@inline_function
def _get_slack(query: _Query) -> int:
    """Return the k-th loss, without the query's minimum loss."""
    return int64((query.heap[0] >> ROW_BITS) - query.min_loss[0])


@inline_function
def _compute_cutoff(loss: int, scale: float) -> int:
    """Return the largest 8-bit bound that a case with this loss can have. It is -1 for a negative loss."""
    return int64(min((loss + 0.5) * scale, 255.0)) if loss >= 0 else -1


@inline_function
def _mask_lanes(item_count: int) -> int:
    return int64(np.uint64(2**LANE_COUNT - 1) >> np.uint64(max(LANE_COUNT - item_count, 0)))


@inline_function
def _quantize_tables(query: _Query, slack: int) -> None:
    """Fill the 8-bit tables so that the loss `slack` becomes `SCALED_CUTOFF`."""
    scale = query.scales[_TABLES] = SCALED_CUTOFF / max(slack, 1)
    for i in range(len(query.losses)):
        query.code_tables[i] = np.int32(min(query.losses[i] * scale + 1e-12, 255.0))
    for group in range(len(query.set_tables) // SET_TABLE_SIZE):
        fill_set_table(query.code_tables, query.set_tables, group)


@inline_function
def _bound_branches(lists: InvertedLists, query: _Query) -> None:
    group_count = len(query.set_tables) // SET_TABLE_SIZE
    branch_count = len(lists.branches) - 1
    query.scales[_BRANCH_BOUNDS] = query.scales[_TABLES]
    for start in range(0, branch_count, LANE_COUNT):
        out = query.branch_bounds[start:]
        sum_node_bounds(query.set_tables, lists.branch_planes, start, branch_count, group_count, 0, out)


@inline_function
def _list_leaves(lists: InvertedLists, buffers: _Buffers, query: _Query, branch: int, count: int) -> int:
    """Append the leaves of `branch` that can improve the heap to the `count` listed ones. Return the new count."""
    group_count = len(query.set_tables) // SET_TABLE_SIZE
    first_leaf = int64(lists.branches[np.uint64(branch), START])
    leaf_count = int64(lists.branches[np.uint64(branch + 1), START]) - first_leaf
    tie_cutoff = max(_compute_cutoff(_get_slack(query), query.scales[_TABLES]), 0)
    strict_cutoff = _compute_cutoff(_get_slack(query) - 1, query.scales[_TABLES])
    kth_row = query.heap[0] & ROW_MASK
    bounds = buffers.bounds
    for start in range(0, leaf_count, LANE_COUNT):
        offset = 2 * group_count * first_leaf + start
        mask = sum_node_bounds(query.set_tables, lists.leaf_planes, offset, leaf_count, group_count, tie_cutoff, bounds)
        mask &= _mask_lanes(leaf_count - start)
        while mask:
            lane = count_trailing_zeros(mask)
            mask &= mask - 1
            leaf = first_leaf + start + lane
            position = int64(lists.leaves[np.uint64(leaf), START])
            size = int64(lists.leaves[np.uint64(leaf + 1), START]) - position
            bound = int64(bounds[np.uint64(lane)])
            buffers.leaves[np.uint64(count)] = position << ROW_BITS | bound << 8 | size
            count += (bound <= strict_cutoff) | (lists.leaves[np.uint64(leaf), FIRST_ROW] < kth_row)
    return count


@inline_function
def _prune_listed_leaves(leaves: Array, start: int, stop: int, cutoff: int) -> int:
    """Drop the `leaves[start:stop]` with a bound over `cutoff`, and move the nearest first. Return the new stop."""
    new_stop = start
    nearest = 255 << ROW_BITS | stop - 1
    for i in range(start, stop):
        leaf = leaves[np.uint64(new_stop)] = leaves[np.uint64(i)]
        nearest = min(nearest, (leaf >> 8 & 255) << ROW_BITS | new_stop)
        new_stop += leaf >> 8 & 255 <= cutoff
    leaves[start], leaves[nearest & ROW_MASK] = leaves[nearest & ROW_MASK], leaves[start]
    return new_stop


@inline_function
def _scan_leaves(lists: InvertedLists, buffers: _Buffers, query: _Query, start: int, stop: int) -> int:
    """Compute the 8-bit bounds of the cases in `leaves[start:stop]`. Return the number of `candidate_leaves`."""
    plane_count = len(query.losses) // (2 * CODE_COUNT)
    planes = lists.case_planes
    cutoff = max(_compute_cutoff(_get_slack(query), query.scales[_TABLES]), 0)
    count = 0
    for i in range(start - _PREFETCH_DISTANCE, stop):
        if i + _PREFETCH_DISTANCE < stop:
            prefetch(planes, (buffers.leaves[np.uint64(i + _PREFETCH_DISTANCE)] >> ROW_BITS) * plane_count, 5)
        if i < start:
            continue
        leaf = buffers.leaves[np.uint64(i)]
        size = leaf & 255
        offset = (leaf >> ROW_BITS) * plane_count
        mask = sum_case_bounds(query.code_tables, planes, offset, size, plane_count, cutoff, buffers.bounds)
        mask &= _mask_lanes(size)
        buffers.candidate_masks[np.uint64(count)] = mask
        buffers.candidate_leaves[np.uint64(count)] = leaf
        count += mask != 0
    return count


@inline_function
def _list_candidates(lists: InvertedLists, buffers: _Buffers, query: _Query, leaf_count: int) -> int:
    """Fill `candidates` from the `candidate_masks`, and return their count. With bins, the losses come later."""
    plane_count = len(query.losses) // (2 * CODE_COUNT)
    cases = lists.fine_cases
    count = 0
    for i in range(leaf_count):
        start = buffers.candidate_leaves[i] >> ROW_BITS
        size = buffers.candidate_leaves[i] & 255
        mask = buffers.candidate_masks[i]
        while mask:
            lane = count_trailing_zeros(mask)
            mask &= mask - 1
            prefetch(cases.rows, start + lane, 1)
            loss = query.min_loss[0]
            if len(cases.codes):
                prefetch(cases.codes, (start + lane) * cases.codes.shape[1], 1)
            else:
                loss += sum_entries(query.losses, lists.case_planes, start * plane_count + lane, size, plane_count)
            buffers.candidates[np.uint64(count)] = loss << ROW_BITS | start + lane
            count += 1
    return count


@inline_function
def _filter_by_fine_bins(cases: PackedCases, candidates: Array, query: _Query, min_loss: int, count: int) -> int:
    """Give the `candidates` their losses on the fine bins, and drop those over the k-th loss. Return the new count."""
    kept_count = 0
    for i in range(count):
        position = candidates[i] & ROW_MASK
        entry_offsets = cases.layout.entry_offsets
        loss = min_loss + sum_byte_entries(
            query.fine_losses, entry_offsets, cases.codes, position, cases.codes.shape[1]
        )
        candidates[np.uint64(kept_count)] = loss << ROW_BITS | position
        kept_count += loss <= query.heap[0] >> ROW_BITS
    for i in range(kept_count):
        prefetch(cases.raw_values, int64(cases.rows[candidates[i] & ROW_MASK]) * cases.raw_values.shape[1], 3)
    return kept_count


@inline_function
def _compute_exact_loss(search: _Search, query: _Query, query_index: int, position: int, row: int) -> int:
    layout, codes, raw_values, _, _ = search.lists.fine_cases
    loss: int = search.fine_batch.tables.min_losses[EXACT_BYTES, query_index]
    loss += sum_byte_entries(query.fine_losses, layout.entry_offsets, codes, position, layout.exact_byte_count)
    feature_indices = layout.feature_indices[layout.field_offsets[layout.exact_byte_count] :]
    for column, value in enumerate(raw_values[row]):
        loss += compute_raw_value_loss(search.fine_batch, query_index, feature_indices[column], value)
    return loss


@inline_function
def _insert_descending(keys: Array, key: int) -> None:
    """Replace the largest of the descending `keys`, which are a valid heap, without an unpredictable branch."""
    smaller = key
    for node in range(1, len(keys)):
        other = keys[node]
        keys[np.uint64(node - 1)] = max(other, smaller)
        smaller = min(other, smaller)
    keys[-1] = smaller


@inline_function
def _push_candidates(search: _Search, query: _Query, query_index: int, count: int) -> int:
    """Push the eligible `candidates` onto the heap. Return the number that were scored from raw values."""
    cases = search.lists.fine_cases
    _, _, _, is_eligible, group_ids = search.inputs
    scored_count = 0
    for i in range(count):
        loss = search.buffers.candidates[i] >> ROW_BITS
        position = search.buffers.candidates[i] & ROW_MASK
        row = int64(cases.rows[position])
        if loss << ROW_BITS | row >= query.heap[0] or (len(is_eligible) and not is_eligible[row]):
            continue
        if cases.raw_values.shape[1]:
            scored_count += 1
            loss = _compute_exact_loss(search, query, query_index, position, row)
        if len(group_ids) or len(query.heap) > _MAX_SORTED_HEAP_SIZE:
            push_top_k(search.states.heap, query_index, loss, row, group_ids)
        elif loss << ROW_BITS | row < query.heap[0]:
            _insert_descending(query.heap, loss << ROW_BITS | row)
    return scored_count


@inline_function
def _search_listed_leaves(search: _Search, query: _Query, query_index: int, leaf_count: int, is_first: bool) -> int:
    """Search `leaves`, and return the cost. A query's first leaves are searched singly, nearest first."""
    lists, buffers = search.lists, search.buffers
    listed_scale = query.scales[_TABLES]
    cost = 0
    start = 0
    while start < leaf_count:
        round_size = _LEAVES_PER_ROUND
        if is_first:
            cutoff = _compute_cutoff(_get_slack(query), listed_scale)
            leaf_count = _prune_listed_leaves(buffers.leaves, start, leaf_count, cutoff)
            round_size = max(start - 1, 1)
        stop = min(start + min(round_size, _LEAVES_PER_ROUND), leaf_count)
        count = _list_candidates(lists, buffers, query, _scan_leaves(lists, buffers, query, start, stop))
        cost += _LEAF_COST * (stop - start) + _CANDIDATE_COST * count
        if len(query.fine_losses):
            min_loss = int64(search.fine_batch.tables.min_losses[ALL_BYTES, query_index])
            count = _filter_by_fine_bins(lists.fine_cases, buffers.candidates, query, min_loss, count)
        cost += _EXACT_SCORE_COST * _push_candidates(search, query, query_index, count)
        if not _MIN_SCALED_SLACK <= max(_get_slack(query), 1) * query.scales[_TABLES] < SCALED_CUTOFF + 1:
            _quantize_tables(query, _get_slack(query))
        start = stop
    return cost


class _Shell(NamedTuple):
    """The branches from `start` to `stop`, except `skipped`, whose 8-bit bound is in (`inner`, `outer`]."""

    start: int
    stop: int
    inner: int
    outer: int
    skipped: int  # the query's first branch, or -1 if the shell is that branch


@no_refcount_kernel
def _search_shell(search: _Search, query_index: int, shell: _Shell, max_cost: int) -> tuple[int, int]:
    """Return the cost of the search, which is incomplete if that is over `max_cost`, and the count of its branches."""
    lists = search.lists
    query = _get_query(search.states, query_index)
    cost = 0
    branch_count = 0
    leaf_count = 0
    start = shell.start - LANE_COUNT
    mask = 0
    while cost <= max_cost:
        while not mask and start + LANE_COUNT < shell.stop:
            start += LANE_COUNT
            bounds = query.branch_bounds[start:]
            mask = compare_bounds(bounds, shell.outer) & _mask_lanes(shell.stop - start)
            mask &= ~compare_bounds(bounds, shell.inner) if shell.inner >= 0 else -1
        if mask and leaf_count < _LEAVES_PER_ROUND:
            branch = start + count_trailing_zeros(mask)
            mask &= mask - 1
            is_later = lists.branches[np.uint64(branch), FIRST_ROW] > query.heap[0] & ROW_MASK
            cutoff = _compute_cutoff(_get_slack(query) - is_later, query.scales[_BRANCH_BOUNDS])
            if query.branch_bounds[np.uint64(branch)] <= cutoff and branch != shell.skipped:
                branch_count += 1
                cost += _BRANCH_COST
                leaf_count = _list_leaves(lists, search.buffers, query, branch, leaf_count)
        elif leaf_count:
            cost += _search_listed_leaves(search, query, query_index, leaf_count, shell.skipped < 0)
            leaf_count = 0
        else:
            break
    return cost, branch_count


@inline_function
def _start_query(search: _Search, query: _Query, query_index: int, expected_slack: int) -> int:
    """Fill the state of a query, and return the branch with the lowest bound."""
    entry_offsets = search.lists.layout.entry_offsets
    for group in range(len(entry_offsets) - 1):
        first_entry = int64(entry_offsets[group])
        for code in range(int64(entry_offsets[group + 1]) - first_entry):
            entry = search.tables.entries[np.uint64(first_entry + code), np.uint64(query_index)]
            query.losses[np.uint64(group * CODE_COUNT + code)] = entry
    for entry in range(len(query.fine_losses)):
        query.fine_losses[entry] = search.fine_batch.tables.entries[entry, np.uint64(query_index)]
    query.min_loss[0] = search.tables.min_losses[ALL_BYTES, query_index]
    _quantize_tables(query, expected_slack)
    _bound_branches(search.lists, query)

    min_bound = np.uint8(255)
    for branch in range(len(search.lists.branches) - 1):
        min_bound = min(min_bound, query.branch_bounds[branch])
    start = 0
    while not compare_bounds(query.branch_bounds[start:], min_bound):
        start += LANE_COUNT
    return int64(start + count_trailing_zeros(compare_bounds(query.branch_bounds[start:], min_bound)))


@no_refcount_kernel
def _search_batch(search: _Search, progress: Array, budget: int) -> bool:
    """Return whether the search completed. `progress` receives each query's first branch and completed radius."""
    query_count = len(progress)
    branch_count = len(search.lists.branches) - 1
    remaining_budget = budget // 8
    expected_slack = int64(search.states.heap[0, 0] >> ROW_BITS) // 8
    for query_index in range(query_count):
        remaining_budget += budget // (2 * query_count)
        query = _get_query(search.states, query_index)
        first_branch = _start_query(search, query, query_index, expected_slack)
        shell = _Shell(first_branch, first_branch + 1, int64(-1), int64(255), int64(-1))
        remaining_budget -= _search_shell(search, query_index, shell, remaining_budget)[0]
        if not SCALED_CUTOFF / 4 < _get_slack(query) * query.scales[_BRANCH_BOUNDS] < 255:
            _bound_branches(search.lists, query)

        radius = -1
        quota = _MIN_NEAREST_BRANCHES + branch_count // 32 if query_count > 1 else branch_count
        while remaining_budget >= 0:
            cutoff = _compute_cutoff(_get_slack(query), query.scales[_BRANCH_BOUNDS])
            if radius >= cutoff or quota < 0:
                progress[query_index, 0] = first_branch
                progress[query_index, 1] = 255 if radius >= cutoff else radius
                break
            outer = min(radius + cutoff // _SHELL_COUNT + 1, cutoff)
            shell = _Shell(int64(0), branch_count, radius, outer, first_branch)
            cost, visited_count = _search_shell(search, query_index, shell, remaining_budget)
            remaining_budget -= cost
            quota -= visited_count
            radius = outer
        if remaining_budget < 0:
            return False
        expected_slack = (expected_slack + 2 * max(_get_slack(query), 0)) // 2

    for start in range(0, branch_count, _BRANCHES_PER_SEGMENT):
        stop = min(start + _BRANCHES_PER_SEGMENT, branch_count)
        remaining_budget += budget * (stop - start) // branch_count
        for query_index in range(query_count):
            if progress[query_index, 1] < 255:
                shell = _Shell(start, stop, progress[query_index, 1], int64(255), progress[query_index, 0])
                remaining_budget -= _search_shell(search, query_index, shell, remaining_budget)[0]
                if remaining_budget < 0:
                    return False
    return True


@inline_function
def _build_query_batch(layout: ByteLayout, inputs: SearchInputs) -> QueryBatch:
    query_count, feature_count = inputs.values.shape
    entry_count = int64(layout.entry_offsets[-1])
    buffer = np.zeros((entry_count + 4 + feature_count, query_count), np.int32)
    tables = LossTables(buffer[:entry_count], buffer[entry_count : entry_count + 2], buffer[entry_count + 2 : -2])
    batch = QueryBatch(inputs.measures, inputs.values, inputs.weights, tables)
    fill_loss_tables(layout, batch, buffer[-2:], np.empty((3 + inputs.measures.points.shape[1], query_count)))
    return batch


@kernel
def search_lists(lists: InvertedLists, inputs: SearchInputs, heaps: Array, budget: int) -> bool:
    """Fill the empty `heaps`, and return True. Stop early and return False if the cost is likely to exceed `budget`."""
    query_count = len(heaps)
    batch = _build_query_batch(lists.layout, inputs)
    has_bins = len(lists.fine_cases.codes) > 0
    fine_batch = _build_query_batch(lists.fine_cases.layout, inputs) if has_bins else batch
    group_count = len(lists.layout.entry_offsets) - 1
    table_size = (group_count + group_count % 2) * CODE_COUNT
    states = _Query(
        losses=np.zeros((query_count, table_size), np.int32),
        fine_losses=np.empty((query_count, len(fine_batch.tables.entries) if has_bins else 0), np.int32),
        code_tables=np.empty((query_count, table_size), np.uint8),
        set_tables=np.empty((query_count, group_count * SET_TABLE_SIZE), np.uint8),
        branch_bounds=np.empty((query_count, len(lists.branches) + LANE_COUNT), np.uint8),
        scales=np.empty((query_count, 2)),
        min_loss=np.empty((query_count, 1), np.int64),
        heap=heaps,
    )
    buffers = _Buffers(
        bounds=np.empty(LANE_COUNT, np.uint8),
        leaves=np.empty(_LEAVES_PER_ROUND + lists.max_branch_size, np.int64),
        candidate_leaves=np.empty(_LEAVES_PER_ROUND, np.int64),
        candidate_masks=np.empty(_LEAVES_PER_ROUND, np.int64),
        candidates=np.empty(_LEAVES_PER_ROUND * LANE_COUNT, np.int64),
    )
    search = _Search(lists, inputs, batch.tables, fine_batch, states, buffers)
    return _search_batch(search, np.empty((query_count, 2), np.int64), budget)
