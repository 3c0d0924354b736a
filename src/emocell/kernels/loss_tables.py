"""Per-query lookup tables of losses against packed cases, and the full similarity matrix.

Each byte of a packed case is a mixed-radix number with one field per feature, so one table entry gives the summed loss
of those features. A high-cardinality feature is binned to fit a byte: its entries are lower bounds, and its exact loss
is computed from the case's raw value.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from emocell.arrays import Array, FloatArray
from emocell.kernels.jit import cgutils, inline_function, int64, ir_inline_function, no_refcount_kernel
from emocell.kernels.local_similarity import (
    EQUAL,
    NUMBER_CELL,
    RANGE,
    SUPPORT,
    MeasureArrays,
    compute_local_similarity,
    compute_loss,
    compute_mismatch_upper_bound,
    fill_points,
    fill_similarities_to_value,
    fill_similarity_upper_bounds,
)
from emocell.kernels.simd import INDEX_TYPE, emit_row_lookup, emit_vector_load, emit_vector_store, unpack_arrays

MATRIX_TILE_SIZE = 16
"""The similarity matrix is computed in square tiles of this many queries and cases."""

MATRIX_BLOCK_SIZE = 512
"""The number of cases whose losses, for one tile of queries, stay in the L1 cache."""

_MAX_ENUMERATED_LEVELS = 16  # in a bin of a high-cardinality category; with more, one bound covers all mismatches

# The rows of `LossTables.min_losses`.
EXACT_BYTES, ALL_BYTES = range(2)


class ByteLayout(NamedTuple):
    """The assignment of features to the fields of packed bytes. Bytes of high-cardinality features come last."""

    feature_indices: Array  # (n_fields,): by byte, the least significant field first
    field_offsets: Array  # (n_bytes + 1,): the first field of each byte
    entry_offsets: Array  # (n_bytes + 1,): the first table entry of each byte
    bin_offsets: Array  # (n_fields + 1,): the first row of `bin_bounds` of each field
    bin_bounds: FloatArray  # (n_bins, 2): the minimum and maximum value, or NaN for the bin of missing values
    exact_byte_count: int


class LossTables(NamedTuple):
    """The losses of a batch of queries, with one query per column."""

    entries: Array  # (n_entries, n_lanes): the loss of each value of each byte, minus the minimum for that byte
    min_losses: Array  # (2, n_lanes): those minima, summed over the `EXACT_BYTES` and over `ALL_BYTES`
    missing_losses: Array  # (n_features, n_lanes): the loss against a missing value


class PackedCases(NamedTuple):
    """The cases of an index. A case has a position in `codes` and a row in `raw_values`."""

    layout: ByteLayout
    codes: Array  # (n_cases + MATRIX_TILE_SIZE, n_bytes) of uint8; the kernels may read the padding
    raw_values: FloatArray  # (n_rows, n_high_cardinality_features)
    rows: Array  # (n_cases,): the row of each position, ascending; empty if rows equal positions
    row_offset: int  # added to a row to give the case's row in the case base


class QueryBatch(NamedTuple):
    """A batch of queries, with their loss tables for one `ByteLayout`."""

    measures: MeasureArrays
    values: FloatArray  # (n_queries, n_features)
    weights: Array  # (n_queries, n_features) of int32; 0 where the value is missing
    tables: LossTables


@ir_inline_function
def _fill_similarities_to_bin(
    measures: MeasureArrays,
    feature_index: int,
    values: FloatArray,
    points: FloatArray,
    bin_bounds: FloatArray,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Write μ of each query value and one bin; for a high-cardinality feature, an upper bound over the bin."""
    low, high = bin_bounds[0], bin_bounds[1]
    if math.isnan(low):  # the bin of missing values: the mean of μ over the support
        for i in range(len(values)):
            out[i] = 0.0
        for row in range(measures.offsets[feature_index, SUPPORT], measures.offsets[feature_index + 1, SUPPORT]):
            fill_similarities_to_value(measures, feature_index, values, points, measures.support[row, 0], scratch)
            proportion = measures.support[row, 1]
            for i in range(len(values)):
                out[i] = min(out[i] + proportion * scratch[i], 1.0)
    elif low == high:
        fill_similarities_to_value(measures, feature_index, values, points, low, out)
    elif measures.kinds[feature_index] == RANGE or measures.kinds[feature_index] == NUMBER_CELL:
        fill_similarity_upper_bounds(measures, feature_index, values, points, low, high, scratch, out)
    elif high - low < _MAX_ENUMERATED_LEVELS and measures.kinds[feature_index] != EQUAL:
        for i in range(len(values)):
            out[i] = 0.0
        for code in range(int(low), int(high) + 1):
            fill_similarities_to_value(measures, feature_index, values, points, float(code), scratch)
            for i in range(len(values)):
                out[i] = max(out[i], scratch[i])
    else:
        mismatch_bound = compute_mismatch_upper_bound(measures, feature_index)
        for i in range(len(values)):
            out[i] = 1.0 if low <= values[i] <= high else mismatch_bound


@no_refcount_kernel
def fill_loss_tables(layout: ByteLayout, queries: QueryBatch, int_scratch: Array, float_scratch: FloatArray) -> None:
    """Fill `queries.tables`, which must be zeroed. The scratch arrays have 2 and 4 + n_axes rows of n_queries."""
    measures, query_values, query_weights, tables = queries
    entries = tables.entries
    lane_count = len(query_values)
    losses = int_scratch[0]
    weights = int_scratch[1]
    values = float_scratch[0]
    similarities = float_scratch[1]
    scratch = float_scratch[2]
    points = float_scratch[3:]

    for byte in range(len(layout.entry_offsets) - 1):
        first_entry = layout.entry_offsets[byte]
        is_high_cardinality = byte >= layout.exact_byte_count
        entry_count = 1
        # Each field extends the table of the less significant fields by an outer sum with the losses of its bins.
        for field in range(layout.field_offsets[byte], layout.field_offsets[byte + 1]):
            feature_index = layout.feature_indices[field]
            bin_count = layout.bin_offsets[field + 1] - layout.bin_offsets[field]
            for lane in range(lane_count):
                weights[lane] = query_weights[lane, feature_index]
                values[lane] = query_values[lane, feature_index] if query_weights[lane, feature_index] else 0.0
            fill_points(measures, feature_index, values, points)
            for bin_index in range(bin_count - 1, -1, -1):  # bin 0 last, since it overwrites the source entries
                bin_bounds = layout.bin_bounds[layout.bin_offsets[field] + bin_index]
                _fill_similarities_to_bin(measures, feature_index, values, points, bin_bounds, scratch, similarities)
                for lane in range(lane_count):
                    losses[lane] = compute_loss(weights[lane], similarities[lane]) if weights[lane] else 0
                if math.isnan(bin_bounds[0]):
                    for lane in range(lane_count):
                        tables.missing_losses[feature_index, lane] = losses[lane]
                for entry in range(entry_count):
                    source = entries[first_entry + entry]
                    target = entries[first_entry + bin_index * entry_count + entry]
                    for lane in range(lane_count):
                        target[lane] = source[lane] + losses[lane]
            entry_count *= bin_count

        # Move the byte's minimum loss from its entries to `min_losses`.
        for lane in range(lane_count):
            losses[lane] = entries[first_entry, lane]
        for entry in range(first_entry, first_entry + entry_count):
            source = entries[entry]
            for lane in range(lane_count):
                losses[lane] = min(losses[lane], source[lane])
        for entry in range(first_entry, first_entry + entry_count):
            target = entries[entry]
            for lane in range(lane_count):
                target[lane] -= losses[lane]
        for lane in range(lane_count):
            tables.min_losses[EXACT_BYTES, lane] += 0 if is_high_cardinality else losses[lane]
            tables.min_losses[ALL_BYTES, lane] += losses[lane]


@inline_function
def _sum_entries(
    entry_offsets: Array, entries: Array, codes: Array, position: int, query_index: int, start_byte: int, stop_byte: int
) -> int:
    total = 0
    for byte in range(start_byte, stop_byte):
        total += entries[np.uint64(entry_offsets[byte] + codes[position, byte]), np.uint64(query_index)]
    return total


@inline_function
def compute_raw_value_loss(queries: QueryBatch, query_index: int, feature_index: int, case_value: float) -> int:
    """Return a query's exact loss against one value of a feature."""
    weight = queries.weights[query_index, feature_index]
    if not weight or math.isnan(case_value):
        return int64(queries.tables.missing_losses[feature_index, query_index])  # 0 without weight
    query_value = queries.values[query_index, feature_index]
    return compute_loss(weight, compute_local_similarity(queries.measures, feature_index, query_value, case_value))


@inline_function
def compute_case_loss(
    cases: PackedCases, queries: QueryBatch, position: int, row: int, query_index: int, cutoff: int
) -> int:
    """Return a query's exact loss against one case, or a lower bound on it if that is at least `cutoff`."""
    layout, codes, raw_values, _, _ = cases
    entries, min_losses, _ = queries.tables
    entry_offsets = layout.entry_offsets
    exact_byte_count = layout.exact_byte_count

    loss: int = min_losses[EXACT_BYTES, query_index]
    loss += _sum_entries(entry_offsets, entries, codes, position, query_index, int64(0), exact_byte_count)
    if raw_values.shape[1] == 0:
        return loss
    lower_bound: int = loss + min_losses[ALL_BYTES, query_index] - min_losses[EXACT_BYTES, query_index]
    lower_bound += _sum_entries(entry_offsets, entries, codes, position, query_index, exact_byte_count, codes.shape[1])
    if lower_bound >= cutoff:
        return lower_bound

    first_field = layout.field_offsets[exact_byte_count]
    for column in range(raw_values.shape[1]):
        feature_index = layout.feature_indices[first_field + column]
        loss += compute_raw_value_loss(queries, query_index, feature_index, raw_values[row, column])
    return loss


@intrinsic
def _sum_matrix_tile(
    typing_context: Any, entries: Any, entry_offsets: Any, codes: Any, losses: Any, byte_count: Any, start: Any
) -> Any:
    """Sum the entries of the first `byte_count` bytes, for a tile of cases from `start` and a tile of queries.

    The sums are stored transposed, one row per query, at `losses[:, start % MATRIX_BLOCK_SIZE :]`.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        entry_array, offset_array, code_array, loss_array = unpack_arrays(context, builder, signature, args)
        byte_count_value, start_value = args[4:]
        size = MATRIX_TILE_SIZE
        vector_type = ir.VectorType(ir.IntType(32), size)
        row_length = builder.extract_value(code_array.shape, 1)

        vectors: list[Any] = []
        for group_start in range(0, size, 4):  # four cases at a time, so that the accumulators fit in registers
            positions = [builder.add(start_value, INDEX_TYPE(group_start + i)) for i in range(4)]
            case_offsets = [builder.mul(position, row_length) for position in positions]
            accumulators = [cgutils.alloca_once_value(builder, vector_type(None)) for _ in case_offsets]
            with cgutils.for_range(builder, byte_count_value) as loop:
                table = emit_row_lookup(builder, entry_array.data, builder.gep(offset_array.data, [loop.index]), size)
                for case_offset, accumulator in zip(case_offsets, accumulators, strict=True):
                    code_pointer = builder.gep(code_array.data, [builder.add(case_offset, loop.index)])
                    entry_pointer = emit_row_lookup(builder, table, code_pointer, size)
                    entry = emit_vector_load(builder, entry_pointer, vector_type, alignment=4)
                    builder.store(builder.add(builder.load(accumulator), entry), accumulator)
            vectors += map(builder.load, accumulators)

        # log2(size) rounds of interleaving the two halves transpose the tile.
        half = size // 2
        masks = [vector_type([first + i // 2 + i % 2 * size for i in range(size)]) for first in (0, half)]
        for _ in range(size.bit_length() - 1):
            vectors = [
                builder.shuffle_vector(vectors[i], vectors[i + half], mask) for i in range(half) for mask in masks
            ]
        column = builder.urem(start_value, INDEX_TYPE(MATRIX_BLOCK_SIZE))
        for query_index, vector in enumerate(vectors):
            offset = builder.add(column, INDEX_TYPE(query_index * MATRIX_BLOCK_SIZE))
            emit_vector_store(builder, vector, builder.gep(loss_array.data, [offset]), alignment=4)

    return types.void(entries, entry_offsets, codes, losses, byte_count, start), codegen


@inline_function
def _add_raw_value_losses(
    queries: QueryBatch, query_index: int, feature_index: int, values: FloatArray, points: FloatArray, losses: Array
) -> None:
    """Add one query's losses against the raw `values` of a high-cardinality feature to `losses`."""
    measures = queries.measures
    query_value = queries.values[query_index, feature_index]
    weight = queries.weights[query_index, feature_index]
    missing_loss = queries.tables.missing_losses[feature_index, query_index]
    if measures.kinds[feature_index] == RANGE or measures.kinds[feature_index] == NUMBER_CELL:
        # These measures are symmetric, so the cases can be the vectorised operand.
        similarities = points[0]
        fill_similarities_to_value(measures, feature_index, values, points, query_value, similarities)
        for i in range(len(values)):
            losses[i] += missing_loss if math.isnan(values[i]) else compute_loss(weight, similarities[i])
    else:
        for i in range(len(values)):
            losses[i] += compute_raw_value_loss(queries, query_index, feature_index, values[i])


@no_refcount_kernel
def fill_similarity_matrix(
    layout: ByteLayout,
    codes: Array,
    raw_columns: FloatArray,
    queries: QueryBatch,
    loss_scratch: Array,
    point_scratch: FloatArray,
    out: FloatArray,
    first_column: int,
) -> None:
    """Write the similarity of query i and case j to `out[i, first_column + j]`.

    `codes` is padded as in `PackedCases`, and `raw_columns` is the transpose of its `raw_values`. The loss tables must
    have `MATRIX_TILE_SIZE` lanes. The scratch arrays have `MATRIX_TILE_SIZE` and 1 + n_axes rows of
    `MATRIX_BLOCK_SIZE`.
    """
    measures, _, weights, tables = queries
    case_count = raw_columns.shape[1]
    for start in range(0, case_count, MATRIX_BLOCK_SIZE):
        stop = min(start + MATRIX_BLOCK_SIZE, case_count)
        for position in range(start, stop, MATRIX_TILE_SIZE):
            _sum_matrix_tile(
                tables.entries, layout.entry_offsets, codes, loss_scratch, layout.exact_byte_count, position
            )

        for column in range(len(raw_columns)):
            feature_index = layout.feature_indices[layout.field_offsets[layout.exact_byte_count] + column]
            values = raw_columns[column, start:stop]
            if measures.kinds[feature_index] == NUMBER_CELL:
                fill_points(measures, feature_index, values, point_scratch)
            for query_index in range(len(weights)):
                if weights[query_index, feature_index]:
                    losses = loss_scratch[query_index]
                    _add_raw_value_losses(queries, query_index, feature_index, values, point_scratch, losses)

        for query_index in range(len(weights)):
            total_weight = 0.0
            for j in range(weights.shape[1]):
                total_weight += weights[query_index, j]
            max_score = total_weight - tables.min_losses[EXACT_BYTES, query_index]
            losses = loss_scratch[query_index]
            similarities = out[query_index, first_column + start : first_column + stop]
            for i in range(len(similarities)):
                similarities[i] = (max_score - losses[i]) / total_weight
