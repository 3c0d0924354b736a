"""The local similarity μ of two values of one feature, in scalar and vectorised forms, and its fixed-point loss.

A value is a number, a level code, or NaN if it is missing. A rated feature maps each value to a point in the emotion
space: a level by lookup, and a number by linear interpolation between knots.
"""

import math
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray
from emocell.kernels.jit import inline_function, no_refcount_kernel
from emocell.kernels.simd import erfc

# The kinds of measure: equality of levels, Gower's for numbers, a user's table, and cell membership for rated features.
EQUAL, RANGE, TABLE, LEVEL_CELL, NUMBER_CELL = range(5)
# The columns of `MeasureArrays.offsets`.
POINTS, TABLES, SUPPORT = range(3)

_LEVEL_SEPARATION = 0.5  # the standardised distance between two different levels whose points coincide


class MeasureArrays(NamedTuple):
    """The measures of all features. The last three fields are ragged, partitioned by the columns of `offsets`."""

    kinds: Array  # (n_features,)
    scales: FloatArray  # (n_features,): the factor on a difference of numbers, or the side length of a table
    offsets: Array  # (n_features + 1, 3)
    points: FloatArray  # rows of (knot or level code, coordinates in units of the feature's effect size), ascending
    tables: FloatArray  # flattened square tables
    support: FloatArray  # rows of (non-missing value, its proportion among the cases)


@inline_function
def _locate_on_curve(measures: MeasureArrays, feature_index: int, value: float) -> tuple[int, float]:
    """Return the row of the knot at or below `value`, and the fraction of the way to the next, clipped to [0, 1]."""
    row = measures.offsets[feature_index, POINTS]
    # Count the knots, since the branches of a search would be unpredictable.
    for knot_row in range(row + 1, measures.offsets[feature_index + 1, POINTS] - 1):
        row += value >= measures.points[np.uint64(knot_row), 0]
    fraction = (value - measures.points[row, 0]) / (measures.points[row + 1, 0] - measures.points[row, 0])
    return row, min(max(fraction, 0.0), 1.0)


@inline_function
def _interpolate_coordinate(measures: MeasureArrays, location: tuple[int, float], axis: int) -> float:
    row, fraction = location
    lower: float = measures.points[row, axis]
    upper: float = measures.points[row + 1, axis]
    return lower + fraction * (upper - lower)


@inline_function
def _get_level_row(measures: MeasureArrays, feature_index: int, code: float) -> int:
    """Return the row of a level's point. A level added since the fit gets the row of code 0, which is the origin."""
    row: int = measures.offsets[feature_index, POINTS] + int(code)
    return row if row < measures.offsets[feature_index + 1, POINTS] else int(measures.offsets[feature_index, POINTS])


@inline_function
def _compute_cell_membership(distance: float) -> float:
    """Return 2Φ(−distance), the membership in a point cell at a standardised distance."""
    return erfc(distance * math.sqrt(0.5))


@inline_function
def _compute_gower_similarity(a: float, b: float, inverse_range: float) -> float:
    """Return Gower's similarity of two numbers. They must differ, since `inverse_range` may be infinite."""
    return max(0.0, 1.0 - abs(a - b) * inverse_range)


@inline_function
def compute_local_similarity(
    measures: MeasureArrays, feature_index: int, query_value: float, case_value: float
) -> float:
    """Return μ of two non-missing values."""
    kind = measures.kinds[feature_index]
    if query_value == case_value:
        return 1.0
    if kind == EQUAL:
        return 0.0
    if kind == RANGE:
        return _compute_gower_similarity(query_value, case_value, measures.scales[feature_index])
    if kind == TABLE:
        side_length = int(measures.scales[feature_index])
        offset = measures.offsets[feature_index, TABLES] + int(query_value) * side_length + int(case_value)
        return float(measures.tables[offset]) if max(query_value, case_value) < side_length else 0.0
    if kind == LEVEL_CELL:
        squared_distance = _LEVEL_SEPARATION * _LEVEL_SEPARATION
        query_row = _get_level_row(measures, feature_index, query_value)
        case_row = _get_level_row(measures, feature_index, case_value)
        for axis in range(1, measures.points.shape[1]):
            difference = measures.points[query_row, axis] - measures.points[case_row, axis]
            squared_distance += difference * difference
    else:
        difference = (query_value - case_value) * measures.scales[feature_index]
        squared_distance = difference * difference
        query_location = _locate_on_curve(measures, feature_index, query_value)
        case_location = _locate_on_curve(measures, feature_index, case_value)
        for axis in range(1, measures.points.shape[1]):
            query_coordinate = _interpolate_coordinate(measures, query_location, axis)
            difference = query_coordinate - _interpolate_coordinate(measures, case_location, axis)
            squared_distance += difference * difference
    return _compute_cell_membership(math.sqrt(squared_distance))


@inline_function
def _compute_expected_similarity(measures: MeasureArrays, feature_index: int, query_value: float) -> float:
    """Return μ against a missing value: the mean of μ over the feature's non-missing values."""
    mean = 0.0
    for row in range(measures.offsets[feature_index, SUPPORT], measures.offsets[feature_index + 1, SUPPORT]):
        similarity = compute_local_similarity(measures, feature_index, query_value, measures.support[row, 0])
        mean += measures.support[row, 1] * similarity
    return min(mean, 1.0)


@inline_function
def compute_mismatch_upper_bound(measures: MeasureArrays, feature_index: int) -> float:
    """Return an upper bound on μ of two different levels."""
    if measures.kinds[feature_index] == EQUAL:
        return 0.0
    if measures.kinds[feature_index] == TABLE:
        return 1.0
    return _compute_cell_membership(_LEVEL_SEPARATION - 1e-9)


@inline_function
def compute_loss(weight: int, similarity: float) -> int:
    """Return `weight * (1 - similarity)` as an integer, so that sums of losses do not depend on their order."""
    return weight - np.int32(np.rint(weight * similarity))  # type: ignore[return-value]


@no_refcount_kernel
def fill_local_similarities(
    measures: MeasureArrays, feature_indices: Array, query_values: FloatArray, case_values: FloatArray, out: FloatArray
) -> None:
    """Write μ elementwise, where column j belongs to `feature_indices[j]`. A missing query value gives 0."""
    for i in range(query_values.shape[0]):
        for j in range(query_values.shape[1]):
            if math.isnan(query_values[i, j]):
                out[i, j] = 0.0
            elif math.isnan(case_values[i, j]):
                out[i, j] = _compute_expected_similarity(measures, feature_indices[j], query_values[i, j])
            else:
                out[i, j] = compute_local_similarity(
                    measures, feature_indices[j], query_values[i, j], case_values[i, j]
                )


@inline_function
def fill_points(measures: MeasureArrays, feature_index: int, values: FloatArray, points: FloatArray) -> None:
    """Write the point of `values[i]` to `points[1:, i]`, if the feature is rated. Row 0 is left as scratch."""
    if measures.kinds[feature_index] == NUMBER_CELL:
        for i in range(len(values)):
            location = _locate_on_curve(measures, feature_index, values[i])
            for axis in range(1, len(points)):
                points[axis, i] = _interpolate_coordinate(measures, location, axis)
    elif measures.kinds[feature_index] == LEVEL_CELL:
        for i in range(len(values)):
            for axis in range(1, len(points)):
                points[axis, i] = measures.points[_get_level_row(measures, feature_index, values[i]), axis]


@inline_function
def fill_similarities_to_value(
    measures: MeasureArrays, feature_index: int, values: FloatArray, points: FloatArray, target: float, out: FloatArray
) -> None:
    """Write μ of each of `values` and `target`. `points` comes from `fill_points`.

    The operations are those of `compute_local_similarity`, in the same order, so the results are bitwise equal.
    """
    kind = measures.kinds[feature_index]
    scale = measures.scales[feature_index]
    if kind == RANGE:
        for i in range(len(values)):
            out[i] = 1.0 if values[i] == target else _compute_gower_similarity(values[i], target, scale)
    elif kind in (NUMBER_CELL, LEVEL_CELL):
        is_numeric = kind == NUMBER_CELL
        for i in range(len(values)):
            out[i] = ((values[i] - target) * scale) ** 2 if is_numeric else _LEVEL_SEPARATION * _LEVEL_SEPARATION
        for axis in range(1, len(points)):
            if is_numeric:
                location = _locate_on_curve(measures, feature_index, target)
                target_coordinate = _interpolate_coordinate(measures, location, axis)
            else:
                target_coordinate = measures.points[_get_level_row(measures, feature_index, target), axis]
            coordinates = points[axis]
            for i in range(len(values)):
                out[i] += (coordinates[i] - target_coordinate) ** 2
        for i in range(len(values)):
            similarity = _compute_cell_membership(math.sqrt(out[i]))
            out[i] = 1.0 if values[i] == target else similarity
    else:
        for i in range(len(values)):
            out[i] = compute_local_similarity(measures, feature_index, values[i], target)


@inline_function
def fill_similarity_upper_bounds(
    measures: MeasureArrays,
    feature_index: int,
    values: FloatArray,
    points: FloatArray,
    low: float,
    high: float,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Write an upper bound on μ of each of `values` and any number in [`low`, `high`].

    `points` comes from `fill_points`. Its row 0 and `scratch` are overwritten.
    """
    scale = measures.scales[feature_index]
    if measures.kinds[feature_index] == RANGE:
        for i in range(len(values)):
            value = values[i]
            nearest_edge = low if value < low else high
            out[i] = 1.0 if low <= value <= high else _compute_gower_similarity(value, nearest_edge, scale)
        return

    # Minimise the squared distance over each linear segment of the curve within the interval. With u the vector from a
    # value's point to the segment's start, and v the segment, that is the minimum of ‖u + t·v‖² for t in [0, 1].
    u_dot_u = points[0]
    u_dot_v = scratch
    for i in range(len(values)):
        out[i] = np.inf
    segment_start = low
    stop_row = measures.offsets[feature_index + 1, POINTS]
    for row in range(measures.offsets[feature_index, POINTS], stop_row + 1):
        segment_end = min(high, measures.points[row, 0]) if row < stop_row else high
        if segment_end < segment_start:
            continue
        start_location = _locate_on_curve(measures, feature_index, segment_start)
        end_location = _locate_on_curve(measures, feature_index, segment_end)
        v = (segment_end - segment_start) * scale
        v_dot_v = v * v
        for i in range(len(values)):
            u = (segment_start - values[i]) * scale
            u_dot_u[i] = u * u
            u_dot_v[i] = u * v
        for axis in range(1, len(points)):
            coordinates = points[axis]
            start_coordinate = _interpolate_coordinate(measures, start_location, axis)
            v = _interpolate_coordinate(measures, end_location, axis) - start_coordinate
            v_dot_v += v * v
            for i in range(len(values)):
                u = start_coordinate - coordinates[i]
                u_dot_u[i] += u * u
                u_dot_v[i] += u * v
        for i in range(len(values)):
            t = min(max(-u_dot_v[i] / v_dot_v, 0.0), 1.0) if v_dot_v > 0 else 0.0
            # The margins of 1e-9 here and 1e-12 below keep the bound valid despite rounding.
            out[i] = min(out[i], u_dot_u[i] * (1 - 1e-9) + t * (2 * u_dot_v[i] + t * v_dot_v))
        if segment_end == high:
            break
        segment_start = segment_end
    for i in range(len(values)):
        similarity = _compute_cell_membership(math.sqrt(max(out[i] - 1e-12, 0.0)))
        out[i] = 1.0 if low <= values[i] <= high else similarity
