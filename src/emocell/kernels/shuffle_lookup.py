"""Intrinsics that sum 8-bit lower bounds for `LANE_COUNT` items at once, by table lookups in registers.

The lookup is portable IR. LLVM lowers it to one byte shuffle on a target that has one.
"""

from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from emocell.kernels.inverted_build import CODE_COUNT
from emocell.kernels.jit import cgutils
from emocell.kernels.simd import (
    INDEX_TYPE,
    emit_broadcast,
    emit_row_lookup,
    emit_vector_load,
    emit_vector_store,
    unpack_arrays,
)

LANE_COUNT = 64
SET_TABLE_SIZE = 4 * CODE_COUNT
"""A set of codes has four nibbles, and each nibble has a table of the minimum loss of its subsets."""

_CACHE_LINE_SIZE = 64
_BYTE = ir.IntType(8)
_LANES = ir.VectorType(_BYTE, LANE_COUNT)
_TABLE = ir.VectorType(_BYTE, CODE_COUNT)
_HALF_COUNT = LANE_COUNT // 2
_HALF = ir.VectorType(_BYTE, _HALF_COUNT)  # LLVM recognises a lookup of at most this width


def _emit_minimum(builder: Any, vectors: list[Any]) -> Any:
    return reduce(lambda a, b: builder.select(builder.icmp_unsigned("<", a, b), a, b), vectors)


def _emit_plane_lookups(builder: Any, tables: Any, planes: Any, stride: Any, plane_index: Any) -> list[Any]:
    """Emit the lookups of the low and the high nibbles of half a plane, each in its own table."""
    plane = emit_vector_load(builder, builder.gep(planes, [builder.mul(plane_index, stride)]), _HALF, alignment=1)
    first_table = builder.gep(tables, [builder.mul(plane_index, INDEX_TYPE(2 * CODE_COUNT))])
    results = []
    for table_index, shifted in enumerate([plane, builder.lshr(plane, _HALF([4] * _HALF_COUNT))]):
        table = emit_vector_load(builder, builder.gep(first_table, [INDEX_TYPE(table_index * CODE_COUNT)]), _TABLE, 1)
        nibbles = builder.and_(shifted, _HALF([CODE_COUNT - 1] * _HALF_COUNT))
        result = _HALF(None)
        for lane in map(INDEX_TYPE, range(_HALF_COUNT)):
            entry = builder.extract_element(table, builder.extract_element(nibbles, lane))
            result = builder.insert_element(result, entry, lane)
        results.append(result)
    return results


def _emit_comparison(builder: Any, bounds: Any, cutoff: Any) -> Any:
    cutoffs = emit_broadcast(builder, builder.trunc(cutoff, _BYTE), _LANES)
    return builder.bitcast(builder.icmp_unsigned("<=", bounds, cutoffs), INDEX_TYPE)


def _define_bound_sum(*, is_set: bool) -> Any:
    """Define an intrinsic that sums the lookups of `LANE_COUNT` items, with saturation.

    Plane p of the items starts at `planes[offset + p * stride]`. Each of the `step_count` steps consumes one plane of
    two codes or, if `is_set`, the two planes of one set of codes. The intrinsic writes the sums to `out`, and returns
    the bit mask of those that are at most `cutoff`.
    """

    @intrinsic
    def sum_bounds(
        typing_context: Any, tables: Any, planes: Any, offset: Any, stride: Any, step_count: Any, cutoff: Any, out: Any
    ) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            table_array, plane_array, out_array = unpack_arrays(context, builder, signature, args)
            saturating_add = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(_HALF, [_HALF] * 2), f"llvm.uadd.sat.v{_HALF_COUNT}i8"
            )
            totals = {lane: cgutils.alloca_once_value(builder, _HALF(None)) for lane in (0, _HALF_COUNT)}
            with cgutils.for_range(builder, args[4]) as loop:
                for lane, total in totals.items():
                    first_plane = builder.gep(plane_array.data, [builder.add(args[2], INDEX_TYPE(lane))])
                    emit_lookups = partial(_emit_plane_lookups, builder, table_array.data, first_plane, args[3])
                    if is_set:
                        low_plane = builder.add(loop.index, loop.index)
                        lookups = emit_lookups(low_plane) + emit_lookups(builder.add(low_plane, INDEX_TYPE(1)))
                        term = _emit_minimum(builder, lookups)
                    else:
                        term = builder.call(saturating_add, emit_lookups(loop.index))
                    builder.store(builder.call(saturating_add, [builder.load(total), term]), total)
            all_lanes = ir.VectorType(ir.IntType(32), LANE_COUNT)(list(range(LANE_COUNT)))
            bounds = builder.shuffle_vector(*map(builder.load, totals.values()), all_lanes)
            emit_vector_store(builder, bounds, out_array.data, alignment=1)
            return _emit_comparison(builder, bounds, args[5])

        return types.int64(tables, planes, *[types.int64] * 4, out), codegen

    return sum_bounds


sum_case_bounds = _define_bound_sum(is_set=False)
sum_node_bounds = _define_bound_sum(is_set=True)


@intrinsic
def fill_set_table(typing_context: Any, code_tables: Any, set_tables: Any, group: Any) -> Any:
    """Derive the `SET_TABLE_SIZE` entries of a group from its `CODE_COUNT` entries. The empty subset gets 255."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        code_array, set_array = unpack_arrays(context, builder, signature, args)
        source = builder.gep(code_array.data, [builder.mul(args[2], INDEX_TYPE(CODE_COUNT))])
        table = emit_vector_load(builder, source, _TABLE, alignment=1)
        members = []
        for bit in range(4):
            codes = [i // CODE_COUNT * 4 + bit if i >> bit & 1 else CODE_COUNT for i in range(SET_TABLE_SIZE)]
            indices = ir.VectorType(ir.IntType(32), SET_TABLE_SIZE)(codes)
            members.append(builder.shuffle_vector(table, _TABLE([255] * CODE_COUNT), indices))
        target = builder.gep(set_array.data, [builder.mul(args[2], INDEX_TYPE(SET_TABLE_SIZE))])
        emit_vector_store(builder, _emit_minimum(builder, members), target, alignment=1)

    return types.void(code_tables, set_tables, types.int64), codegen


@intrinsic
def compare_bounds(typing_context: Any, bounds: Any, cutoff: Any) -> Any:
    """Return the bit mask of the first `LANE_COUNT` of `bounds` that are at most `cutoff`, which is from 0 to 255."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (bound_array,) = unpack_arrays(context, builder, signature, args)
        return _emit_comparison(builder, emit_vector_load(builder, bound_array.data, _LANES, alignment=1), args[1])

    return types.int64(bounds, types.int64), codegen


@intrinsic(prefer_literal=True)
def prefetch(typing_context: Any, array: Any, flat_index: Any, line_count: Any) -> Any:
    """Request a constant number of cache lines, from an element on. An index out of bounds is harmless."""
    if not isinstance(line_count, types.IntegerLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (array_struct,) = unpack_arrays(context, builder, signature, args)
        start = builder.bitcast(builder.gep(array_struct.data, [args[1]]), _BYTE.as_pointer())
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [start.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [start.type], function_type)
        for line in range(line_count.literal_value):
            address = builder.gep(start, [INDEX_TYPE(line * _CACHE_LINE_SIZE)])
            builder.call(function, [address, int32(0), int32(3), int32(1)])  # read, highest locality, data cache

    return types.void(array, types.int64, line_count), codegen


def _emit_accumulation(builder: Any, total: Any, entry_pointer: Any) -> None:
    # The load is atomic only so that LLVM does not vectorise its loop, which is slower for so few iterations.
    entry = builder.zext(builder.load_atomic(entry_pointer, "monotonic", 4), INDEX_TYPE)
    builder.store(builder.add(builder.load(total), entry), total)


@intrinsic
def sum_entries(typing_context: Any, losses: Any, planes: Any, offset: Any, stride: Any, plane_count: Any) -> Any:
    """Return the sum of the int32 table entries of one case, whose plane p is `planes[offset + p * stride]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loss_array, plane_array = unpack_arrays(context, builder, signature, args)
        total = cgutils.alloca_once_value(builder, INDEX_TYPE(0))
        with cgutils.for_range(builder, args[4]) as loop:
            address = builder.gep(plane_array.data, [builder.add(args[2], builder.mul(loop.index, args[3]))])
            byte = builder.zext(builder.load(address), INDEX_TYPE)
            table = builder.gep(loss_array.data, [builder.mul(loop.index, INDEX_TYPE(2 * CODE_COUNT))])
            high_entry = builder.add(builder.lshr(byte, INDEX_TYPE(4)), INDEX_TYPE(CODE_COUNT))
            for entry in (builder.and_(byte, INDEX_TYPE(CODE_COUNT - 1)), high_entry):
                _emit_accumulation(builder, total, builder.gep(table, [entry]))
        return builder.load(total)

    return types.int64(losses, planes, *[types.int64] * 3), codegen


@intrinsic
def sum_byte_entries(typing_context: Any, losses: Any, entry_offsets: Any, codes: Any, position: Any, stop: Any) -> Any:
    """Return the sum of the int32 table entries of the bytes `codes[position, :stop]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loss_array, offset_array, code_array = unpack_arrays(context, builder, signature, args)
        byte_count = builder.extract_value(code_array.shape, 1)
        case_codes = builder.gep(code_array.data, [builder.mul(args[3], byte_count)])
        total = cgutils.alloca_once_value(builder, INDEX_TYPE(0))
        with cgutils.for_range(builder, args[4]) as loop:
            table = emit_row_lookup(builder, loss_array.data, builder.gep(offset_array.data, [loop.index]), 1)
            entry_pointer = emit_row_lookup(builder, table, builder.gep(case_codes, [loop.index]), 1)
            _emit_accumulation(builder, total, entry_pointer)
        return builder.load(total)

    return types.int64(losses, entry_offsets, codes, types.int64, types.int64), codegen
