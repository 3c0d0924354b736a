"""Exact top-k search by a SIMD scan of the packed cases, with one query per vector lane.

Table entries are scaled to each query's current k-th loss and rounded down to 8 or 16 bits. One saturating addition per
byte of a case then gives a lower bound for all `QUERY_LANES` queries. Only a case whose bound is below a query's k-th
loss is scored exactly.

Each query's best cases are kept in a max-heap of keys `loss << ROW_BITS | row`, so the earlier case wins a tie.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from emocell.arrays import Array, FloatArray
from emocell.kernels.jit import HAS_AVX512, cgutils, inline_function, int64, no_refcount_kernel
from emocell.kernels.loss_tables import ALL_BYTES, PackedCases, QueryBatch, compute_case_loss
from emocell.kernels.simd import INDEX_TYPE, count_trailing_zeros, emit_row_lookup, emit_vector_load, unpack_arrays

QUERY_LANES = 64
ROW_BITS = 32
ROW_MASK = 2**ROW_BITS - 1

_CASES_PER_TILE = 8 if HAS_AVX512 else 4  # with 8-bit bounds; half as many with 16-bit bounds
# The value to which the k-th loss is scaled. It has many divisors, so that under equal weights the bound of a tied case
# is exact, and the case is skipped without being scored.
SCALED_CUTOFF = 240


class ScanBuffers(NamedTuple):
    """The scratch arrays of `scan_cases`."""

    bounds: Array  # (n_entries + 1, QUERY_LANES): the quantised table entries, then a row of cutoffs
    scales: FloatArray  # (QUERY_LANES,): the factor from a loss to a quantised bound
    masks: Array  # (_CASES_PER_TILE,): for each case of a tile, one bit per query that must score it


def allocate_scan_buffers(entry_count: int, bound_dtype: type[np.unsignedinteger[Any]]) -> ScanBuffers:
    """Allocate the buffers for loss tables of `entry_count` rows, with `bounds` aligned to a cache line."""
    size = (entry_count + 1) * QUERY_LANES
    buffer = np.zeros(size + 64, bound_dtype)
    offset = -buffer.ctypes.data % 64 // buffer.itemsize
    bounds = buffer[offset : offset + size].reshape(-1, QUERY_LANES)
    return ScanBuffers(bounds, np.empty(QUERY_LANES), np.empty(_CASES_PER_TILE, np.uint64))


@inline_function
def push_top_k(heaps: Array, query_index: int, loss: int, row: int, group_ids: Array) -> None:
    """Insert the key of `(loss, row)` into the max-heap `heaps[query_index]`, if it is smaller than the root.

    With non-empty `group_ids`, a heap holds one row per group: if the row's group is present, the key competes with
    that node and not with the root. An empty node has the row `ROW_MASK`.
    """
    key = (int64(loss) << ROW_BITS) | int64(row)
    heap_size = heaps.shape[1]
    node = 0
    if len(group_ids):
        for other_node in range(heap_size):
            other_row = heaps[query_index, other_node] & ROW_MASK
            if other_row != ROW_MASK and group_ids[other_row] == group_ids[row]:
                node = other_node
                break
    if key >= heaps[query_index, node]:
        return

    while 2 * node + 1 < heap_size:  # sift down
        child = 2 * node + 1
        child += child + 1 < heap_size and heaps[query_index, child + 1] > heaps[query_index, child]
        if heaps[query_index, child] <= key:
            break
        heaps[query_index, node] = heaps[query_index, child]
        node = child
    heaps[query_index, node] = key


@contextmanager
def _emit_byte_loop(builder: Any, entry_offsets: Any, byte_count: Any) -> Iterator[Any]:
    """Emit a loop over the bytes of a case, and yield its index.

    The exit condition tests `entry_offsets`, not the index. LLVM would unroll a counted loop, which is slower for so
    few iterations.
    """
    final_offset = builder.load(builder.gep(entry_offsets, [byte_count]))
    counter = cgutils.alloca_once_value(builder, INDEX_TYPE(0))
    body_block = builder.append_basic_block()
    exit_block = builder.append_basic_block()
    builder.branch(body_block)
    builder.position_at_end(body_block)
    byte = builder.load(counter)
    yield byte
    next_byte = builder.add(byte, INDEX_TYPE(1))
    builder.store(next_byte, counter)
    has_next = builder.icmp_unsigned("!=", builder.load(builder.gep(entry_offsets, [next_byte])), final_offset)
    builder.cbranch(has_next, body_block, exit_block)
    builder.position_at_end(exit_block)


@intrinsic
def _find_candidate_tile(
    typing_context: Any, bounds: Any, entry_offsets: Any, codes: Any, cutoffs: Any, masks: Any, start: Any, stop: Any
) -> Any:
    """Return the start of the first tile of cases with a lower bound below its query's cutoff, or `stop` if none has.

    On success, bit q of `masks[i]` is set if case i of that tile is a candidate for query q.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bound_array, offset_array, code_array, cutoff_array, mask_array = unpack_arrays(
            context, builder, signature, args
        )
        start_value, stop_value = args[5:]
        bit_width = bounds.dtype.bitwidth
        tile_size = _CASES_PER_TILE * 8 // bit_width
        vector_type = ir.VectorType(ir.IntType(bit_width), QUERY_LANES)
        saturating_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector_type, [vector_type] * 2), f"llvm.uadd.sat.v{QUERY_LANES}i{bit_width}"
        )

        def emit_candidate_mask(lower_bounds: Any) -> Any:
            cutoff_vector = emit_vector_load(builder, cutoff_array.data, vector_type, alignment=1)
            return builder.bitcast(builder.icmp_unsigned("<", lower_bounds, cutoff_vector), ir.IntType(QUERY_LANES))

        def emit_minimum(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_unsigned("<", a, b), a, b)

        byte_count = builder.extract_value(code_array.shape, 1)
        result = cgutils.alloca_once_value(builder, stop_value)
        accumulators = [cgutils.alloca_once(builder, vector_type) for _ in range(tile_size)]
        exit_block = builder.append_basic_block()
        with cgutils.for_range_slice(builder, start_value, stop_value, INDEX_TYPE(tile_size)) as (tile_start, _):
            positions = [builder.add(tile_start, INDEX_TYPE(i)) for i in range(tile_size)]
            case_pointers = [
                builder.gep(code_array.data, [builder.mul(position, byte_count)]) for position in positions
            ]
            for accumulator in accumulators:
                builder.store(vector_type(None), accumulator)
            with _emit_byte_loop(builder, offset_array.data, byte_count) as byte:
                table = emit_row_lookup(builder, bound_array.data, builder.gep(offset_array.data, [byte]), QUERY_LANES)
                for case_pointer, accumulator in zip(case_pointers, accumulators, strict=True):
                    entry_pointer = emit_row_lookup(builder, table, builder.gep(case_pointer, [byte]), QUERY_LANES)
                    entry = emit_vector_load(builder, entry_pointer, vector_type, alignment=1)
                    builder.store(builder.call(saturating_add, [builder.load(accumulator), entry]), accumulator)

            case_bounds = [builder.load(accumulator) for accumulator in accumulators]
            tile_mask = emit_candidate_mask(reduce(emit_minimum, case_bounds))
            with builder.if_then(builder.icmp_unsigned("!=", tile_mask, tile_mask.type(0)), likely=False):
                for i, lower_bounds in enumerate(case_bounds):
                    builder.store(emit_candidate_mask(lower_bounds), builder.gep(mask_array.data, [INDEX_TYPE(i)]))
                builder.store(tile_start, result)
                builder.branch(exit_block)
        builder.branch(exit_block)
        builder.position_at_end(exit_block)
        return builder.load(result)

    return types.int64(bounds, entry_offsets, codes, cutoffs, masks, types.int64, types.int64), codegen


@inline_function
def _quantize_cutoff(slack: int, scale: float) -> int:
    return math.ceil(max(slack, 0) * scale - 1e-9)


@no_refcount_kernel
def score_all_cases(cases: PackedCases, queries: QueryBatch, group_ids: Array, heaps: Array, case_count: int) -> None:
    """Push every case onto the heaps. For few cases this is faster than quantising the tables."""
    rows = cases.rows
    for query_index in range(len(queries.values)):
        for position in range(case_count):
            row = int64(rows[position]) if len(rows) else position
            kth_loss = heaps[query_index, 0] >> ROW_BITS
            loss = compute_case_loss(cases, queries, position, row, query_index, kth_loss)
            if loss < kth_loss:
                push_top_k(heaps, query_index, loss, cases.row_offset + row, group_ids)


@no_refcount_kernel
def rescore_keys(cases: PackedCases, queries: QueryBatch, keys: Array) -> None:
    """Replace the loss in each non-empty key by the exact loss. The keys hold positions in place of rows."""
    rows = cases.rows
    for query_index in range(len(queries.values)):
        for node in range(keys.shape[1]):
            position = keys[query_index, node] & ROW_MASK
            if position != ROW_MASK:
                row = int64(rows[position]) if len(rows) else position
                loss = compute_case_loss(cases, queries, position, row, query_index, int64(ROW_MASK))
                keys[query_index, node] = loss << ROW_BITS | position


@no_refcount_kernel
def scan_cases(
    cases: PackedCases,
    queries: QueryBatch,
    group_ids: Array,
    heaps: Array,
    buffers: ScanBuffers,
    start: int,
    stop: int,
    scoring_budget: int,
) -> int:
    """Push the cases at positions `start` to `stop` onto the heaps, and return the position at which to resume.

    The scan returns early after `scoring_budget` exact scores: the next call quantises the tables for the improved
    k-th losses, which gives tighter bounds.
    """
    layout, codes, _, rows, row_offset = cases
    entries, min_losses, _ = queries.tables
    bounds, scales, masks = buffers
    query_count = len(queries.values)
    cutoffs = bounds[len(entries)]
    resolution = 256 ** (bounds.itemsize - 1)
    tile_size = _CASES_PER_TILE // bounds.itemsize

    active_count = 0  # queries whose k-th loss can still decrease
    for query_index in range(query_count):
        slack = (heaps[query_index, 0] >> ROW_BITS) - min_losses[ALL_BYTES, query_index]
        scales[query_index] = SCALED_CUTOFF * resolution / max(slack, 1)
        cutoffs[query_index] = _quantize_cutoff(slack, scales[query_index])
        active_count += slack > 0
    if not active_count:
        return len(codes)
    for entry in range(len(entries)):
        exact_losses = entries[entry]
        quantized_losses = bounds[entry]
        for lane in range(query_count):
            quantized_losses[lane] = np.int32(min(exact_losses[lane] * scales[lane] + 1e-12, 256.0 * resolution - 1))

    while start < stop:
        tile_start = _find_candidate_tile(bounds, layout.entry_offsets, codes, cutoffs, masks, start, stop)
        start = min(tile_start + tile_size, stop)
        for position in range(tile_start, start):
            mask = masks[position - tile_start]
            row = int64(rows[position]) if len(rows) else position
            while mask:
                query_index = count_trailing_zeros(mask)
                mask &= mask - np.uint64(1)
                scoring_budget -= 1
                kth_loss = heaps[query_index, 0] >> ROW_BITS
                loss = compute_case_loss(cases, queries, position, row, query_index, kth_loss)
                if loss < kth_loss:
                    push_top_k(heaps, query_index, loss, row_offset + row, group_ids)
                    slack = (heaps[query_index, 0] >> ROW_BITS) - min_losses[ALL_BYTES, query_index]
                    cutoffs[query_index] = _quantize_cutoff(slack, scales[query_index])
                    active_count -= slack <= 0
        if scoring_budget < 0 or not active_count:
            break
    return start
