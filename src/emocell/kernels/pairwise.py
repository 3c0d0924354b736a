"""Pairwise distance and FNN similarity matrices.

The second operand is copied into transposed tiles, one axis to a row, so that the loops over pairs vectorise.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from emocell.arrays import MAX_MAGNITUDE, FloatArray
from emocell.kernels.jit import fastmath_kernel, inline_function, kernel
from emocell.kernels.simd import (
    _ERFC_ROOT_COEFFICIENTS,
    emit_broadcast,
    emit_multiply_add,
    emit_vector_load,
    emit_vector_store,
    unpack_arrays,
)

TILE_SIZE = 256
"""Points per tile, chosen so that a tile stays in the L1 cache."""

_ERFC_LANE_COUNT = 32  # enough independent chains of Horner's rule to hide their latency


@inline_function
def load_tile(points: FloatArray, start: int, point_count: int, tile: FloatArray) -> bool:
    """Transpose `points[start : start + point_count]` into `tile`, and return whether all its values are valid."""
    block = points[start : start + point_count]
    is_valid = True
    for axis in range(points.shape[1]):
        for j in range(point_count):
            tile[axis, j] = block[j, axis]
        for j in range(point_count):
            is_valid &= abs(tile[axis, j]) <= MAX_MAGNITUDE
    return is_valid


@kernel
def has_valid_values(matrix: FloatArray) -> bool:
    """Return whether no element is NaN or exceeds `MAX_MAGNITUDE` in absolute value."""
    is_valid = True
    for value in matrix.flat:
        is_valid &= bool(abs(value) <= MAX_MAGNITUDE)
    return is_valid


@inline_function
def _add_squared_differences(
    point: FloatArray, tile: FloatArray, start_axis: int, stop_axis: int, point_count: int, sums: FloatArray
) -> None:
    """Add the squared differences between `point` and each column of `tile`, over a range of axes, to `sums`.

    The expansion ‖a‖² − 2a·b + ‖b‖² would be faster, but suffers from cancellation for nearby points.
    """
    unrolled_stop = stop_axis - (stop_axis - start_axis) % 4
    for axis in range(start_axis, unrolled_stop, 4):
        x0, x1, x2, x3 = point[axis], point[axis + 1], point[axis + 2], point[axis + 3]
        for j in range(point_count):
            d0 = x0 - tile[axis, j]
            d1 = x1 - tile[axis + 1, j]
            d2 = x2 - tile[axis + 2, j]
            d3 = x3 - tile[axis + 3, j]
            sums[j] += d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
    for axis in range(unrolled_stop, stop_axis):
        x0 = point[axis]
        for j in range(point_count):
            sums[j] += (x0 - tile[axis, j]) ** 2


@fastmath_kernel
def fill_pseudodistances(
    a: FloatArray, b: FloatArray, radii_a: FloatArray, radii_b: FloatArray, first_column: int, out: FloatArray
) -> bool:
    """Write max(0, ‖a[i] − b[j]‖ − radii_a[i] − radii_b[j]) to `out[i, first_column + j]`.

    An empty array of radii means 0. Return whether all values of `a` and `b` are valid.
    """
    axis_count = a.shape[1]
    scratch = np.zeros((axis_count + 2, min(TILE_SIZE, len(b))))
    tile = scratch[:axis_count]
    squared_distances = scratch[axis_count]
    tile_radii = scratch[axis_count + 1]

    is_valid = has_valid_values(a)
    for start in range(0, len(b), TILE_SIZE):
        point_count = min(TILE_SIZE, len(b) - start)
        is_valid &= load_tile(b, start, point_count, tile)
        for j in range(point_count if len(radii_b) else 0):
            tile_radii[j] = radii_b[start + j]
        for i in range(len(a)):
            out_row = out[i, first_column + start :]
            radius = radii_a[i] if len(radii_a) else 0.0
            if axis_count == 2:  # single-pass specialisation for valence and arousal
                x, y = a[i, 0], a[i, 1]
                for j in range(point_count):
                    distance = math.sqrt((x - tile[0, j]) ** 2 + (y - tile[1, j]) ** 2)
                    out_row[j] = max(distance - (radius + tile_radii[j]), 0.0)
                continue
            _add_squared_differences(a[i], tile, 0, axis_count, point_count, squared_distances)
            for j in range(point_count):
                out_row[j] = max(math.sqrt(squared_distances[j]) - (radius + tile_radii[j]), 0.0)
                squared_distances[j] = 0.0
    return is_valid


@intrinsic
def _add_weighted_erfc(typing_context: Any, arguments: Any, sums: Any, start: Any, weight: Any) -> Any:
    """Add `weight` times `simd.erfc` of `_ERFC_LANE_COUNT` `arguments` from `start` to the same entries of `sums`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = unpack_arrays(context, builder, signature, args)
        argument_pointer, sum_pointer = (builder.gep(array.data, [args[2]]) for array in arrays)
        vector_type = ir.VectorType(ir.DoubleType(), _ERFC_LANE_COUNT)
        limit, *coefficients = (vector_type([value] * _ERFC_LANE_COUNT) for value in (1e3, *_ERFC_ROOT_COEFFICIENTS))
        x = emit_vector_load(builder, argument_pointer, vector_type, alignment=8)
        x = builder.select(builder.fcmp_ordered("<", x, limit), x, limit)
        power = reduce(lambda total, term: emit_multiply_add(builder, total, x, term), reversed(coefficients))
        for _ in range(4):
            power = builder.fmul(power, power)
        term = builder.fdiv(emit_broadcast(builder, args[3], vector_type), power)
        total = builder.fadd(emit_vector_load(builder, sum_pointer, vector_type, alignment=8), term)
        emit_vector_store(builder, total, sum_pointer, alignment=8)

    return types.void(arguments, sums, types.int64, types.float64), codegen


@kernel
def fill_fnn_similarities(
    a: FloatArray, b: FloatArray, weights: FloatArray, sigma: FloatArray, first_column: int, out: FloatArray
) -> bool:
    """Write Σ w·2Φ(−d/σ) / Σ w of cases `a[i]` and `b[j]` to `out[i, first_column + j]`.

    `a` and `b` have shape (n_cases, n_features * n_axes). Return whether all their values are valid.
    """
    coordinate_count = a.shape[1]
    axis_count = coordinate_count // len(weights)
    scratch = np.zeros((coordinate_count + 2, min(TILE_SIZE, len(b) + -len(b) % _ERFC_LANE_COUNT)))
    tile = scratch[:coordinate_count]
    distances = scratch[coordinate_count]
    weighted_sums = scratch[coordinate_count + 1]

    is_valid = has_valid_values(a)
    for start in range(0, len(b), TILE_SIZE):
        case_count = min(TILE_SIZE, len(b) - start)
        is_valid &= load_tile(b, start, case_count, tile)
        for i in range(len(a)):
            total_weight = 0.0  # summed in the same order as `weighted_sums`, so that equal cases score exactly 1
            for feature_index in range(len(weights)):
                weight = weights[feature_index]
                scale = math.sqrt(0.5) / sigma[feature_index]
                total_weight += weight
                if axis_count == 2:
                    x, y = a[i, 2 * feature_index], a[i, 2 * feature_index + 1]
                    tile_x, tile_y = tile[2 * feature_index], tile[2 * feature_index + 1]
                    for j in range(case_count):
                        distances[j] = math.sqrt((x - tile_x[j]) ** 2 + (y - tile_y[j]) ** 2) * scale
                else:
                    start_axis = feature_index * axis_count
                    distances[:] = 0.0
                    _add_squared_differences(a[i], tile, start_axis, start_axis + axis_count, case_count, distances)
                    for j in range(case_count):
                        distances[j] = math.sqrt(distances[j]) * scale
                for j in range(0, case_count, _ERFC_LANE_COUNT):
                    _add_weighted_erfc(distances, weighted_sums, j, weight)
            out_row = out[i, first_column + start :]
            for j in range(case_count):
                out_row[j] = weighted_sums[j] / total_weight
                weighted_sums[j] = 0.0
    return is_valid
