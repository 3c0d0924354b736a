"""Exact Euclidean k-nearest neighbours: a k-d tree in low dimensions, and a SIMD scan otherwise."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
lazy from scipy.spatial import cKDTree

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.kernels.jit import HAS_AVX512, cgutils, inline_function, kernel
from emocell.kernels.simd import (
    INDEX_TYPE,
    count_trailing_zeros,
    emit_broadcast,
    emit_multiply_add,
    emit_vector_load,
    unpack_arrays,
)
from emocell.parallel import map_chunks

_QUERY_LANES = 32 if HAS_AVX512 else 16
_POINTS_PER_STEP = 4  # enough independent accumulators to hide the multiply-add latency
_MIN_POINTS_PER_ORTHANT = 1000  # with fewer than this times 2**n_dimensions points, the scan is faster than a tree


class _ScanPoints(NamedTuple):
    """Points, with a normalised float32 copy for lower bounds."""

    points: FloatArray  # (n_points, n_dimensions)
    points_float32: Array  # rows of (p, shrunk ‖p‖²) for p = (point − center) / scale, then `_POINTS_PER_STEP` of zeros
    center: FloatArray
    scale: float


@intrinsic
def _find_candidate_lanes(typing_context: Any, query_lanes: Any, points_float32: Any, start: Any, cutoffs: Any) -> Any:
    """Return a mask of the queries q with ‖p‖² − 2p·q ≤ `cutoffs[q]` for any of `_POINTS_PER_STEP` points p.

    `query_lanes`, of shape (n_dimensions, `_QUERY_LANES`), holds −2q. The points begin at row `start`.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        query_array, point_array, cutoff_array = unpack_arrays(context, builder, signature, args)
        vector_type = ir.VectorType(ir.FloatType(), _QUERY_LANES)
        row_length = builder.extract_value(point_array.shape, 1)
        dimension_count = builder.extract_value(query_array.shape, 0)

        def broadcast_element(row: int, column: Any) -> Any:
            offset = builder.add(builder.mul(builder.add(args[2], INDEX_TYPE(row)), row_length), column)
            return emit_broadcast(builder, builder.load(builder.gep(point_array.data, [offset])), vector_type)

        accumulators = [
            cgutils.alloca_once_value(builder, broadcast_element(row, dimension_count))
            for row in range(_POINTS_PER_STEP)
        ]
        with cgutils.for_range(builder, dimension_count) as loop:
            query_pointer = builder.gep(query_array.data, [builder.mul(loop.index, INDEX_TYPE(_QUERY_LANES))])
            coordinates = emit_vector_load(builder, query_pointer, vector_type, alignment=4)
            for row, accumulator in enumerate(accumulators):
                factor = broadcast_element(row, loop.index)
                builder.store(emit_multiply_add(builder, coordinates, factor, builder.load(accumulator)), accumulator)

        cutoff_vector = emit_vector_load(builder, cutoff_array.data, vector_type, alignment=4)
        mask = ir.VectorType(ir.IntType(1), _QUERY_LANES)(None)
        for accumulator in accumulators:  # an unordered comparison, so that NaN from an overflow is a candidate
            mask = builder.or_(mask, builder.fcmp_unordered("<=", builder.load(accumulator), cutoff_vector))
        return builder.zext(builder.bitcast(mask, ir.IntType(_QUERY_LANES)), INDEX_TYPE)

    return types.int64(query_lanes, points_float32, start, cutoffs), codegen


@inline_function
def _insert_neighbor(
    points: FloatArray,
    point_index: int,
    queries: FloatArray,
    query_index: int,
    squared_distances: FloatArray,
    indices: IntArray,
) -> None:
    """Insert a point into a query's sorted neighbour list if it is nearer than the last. Earlier points win ties."""
    squared_distance = 0.0
    for j in range(points.shape[1]):
        squared_distance += (points[point_index, j] - queries[query_index, j]) ** 2
    rank = squared_distances.shape[1] - 1
    if squared_distance < squared_distances[query_index, rank]:
        while rank and squared_distances[query_index, rank - 1] > squared_distance:
            squared_distances[query_index, rank] = squared_distances[query_index, rank - 1]
            indices[query_index, rank] = indices[query_index, rank - 1]
            rank -= 1
        squared_distances[query_index, rank] = squared_distance
        indices[query_index, rank] = point_index


@kernel
def _compute_norm_shrinkage(dimension_count: int) -> float:
    """Return the factor on ‖p‖² and ‖q‖² that makes ‖p‖² − 2p·q + ‖q‖² a lower bound despite float32 rounding."""
    return 1 - (dimension_count + 8) * 2.0**-22


@kernel
def _scan_points(data: _ScanPoints, queries: FloatArray, squared_distances: FloatArray, indices: IntArray) -> None:
    """Update the neighbour lists. Only points that pass a float32 lower bound have their exact distance computed."""
    points, points_float32, center, scale = data
    dimension_count = points.shape[1]
    last_rank = squared_distances.shape[1] - 1
    query_lanes = np.zeros((dimension_count, _QUERY_LANES), np.float32)
    cutoffs = np.empty(_QUERY_LANES, np.float32)
    squared_norms = np.empty(_QUERY_LANES)
    for first_query in range(0, len(queries), _QUERY_LANES):
        lane_count = min(_QUERY_LANES, len(queries) - first_query)
        for lane in range(_QUERY_LANES):
            cutoffs[lane] = np.inf
            squared_norms[lane] = 0.0
            for j in range(dimension_count if lane < lane_count else 0):
                coordinate = (queries[first_query + lane, j] - center[j]) / scale
                query_lanes[j, lane] = -2 * coordinate
                squared_norms[lane] += coordinate**2 * _compute_norm_shrinkage(dimension_count)
        for start in range(0, len(points), _POINTS_PER_STEP):
            mask = _find_candidate_lanes(query_lanes, points_float32, start, cutoffs) & ((1 << lane_count) - 1)
            while mask:
                lane = count_trailing_zeros(mask)
                mask &= mask - 1
                query_index = first_query + lane
                for point_index in range(start, min(start + _POINTS_PER_STEP, len(points))):
                    _insert_neighbor(points, point_index, queries, query_index, squared_distances, indices)
                cutoffs[lane] = squared_distances[query_index, last_rank] / scale / scale - squared_norms[lane] + 1e-30


class NeighborIndex:
    """An index of `points`, of shape (n_points, n_dimensions), for exact Euclidean search."""

    def __init__(self, points: FloatArray) -> None:
        self.points = as_readonly_array(points)
        self.tree = None
        point_count, dimension_count = points.shape
        if point_count >= _MIN_POINTS_PER_ORTHANT * 2**dimension_count:
            self.tree = cKDTree(self.points, balanced_tree=False)
            return
        self._center = np.median(self.points[:: 1 + point_count // 1000], axis=0)
        normalized = self.points - self._center
        self._scale = float(np.abs(normalized).max()) or 1.0
        normalized /= self._scale
        squared_norms = np.einsum("ij,ij->i", normalized, normalized)
        self._points_float32 = np.zeros((point_count + _POINTS_PER_STEP, dimension_count + 1), np.float32)
        self._points_float32[:point_count, :-1] = normalized
        self._points_float32[:point_count, -1] = squared_norms * _compute_norm_shrinkage(dimension_count)

    def find_nearest(self, queries: FloatArray, k: int, n_jobs: int | None = None) -> tuple[FloatArray, IntArray]:
        """Return the squared distances and indices of the neighbours, of shape (n_queries, min(k, n_points))."""
        queries = as_readonly_array(queries)
        neighbor_count = min(k, len(self.points))
        squared_distances = np.full((len(queries), neighbor_count), np.inf)
        indices = np.zeros((len(queries), neighbor_count), np.int64)

        def search_chunk(rows: slice) -> None:
            if self.tree is None:
                _scan_points(self._get_scan_points(), queries[rows], squared_distances[rows], indices[rows])
            else:
                distances, indices[rows] = self.tree.query(queries[rows], range(1, neighbor_count + 1))
                squared_distances[rows] = distances**2

        chunk_size = _QUERY_LANES * min(1 + 2**24 // self.points.size, 512) if self.tree is None else 1024
        map_chunks(search_chunk, len(queries), chunk_size, n_jobs)
        return squared_distances, indices

    def _get_scan_points(self) -> _ScanPoints:
        # Unpickled arrays are writable, which would be a new signature to compile.
        return _ScanPoints(
            as_readonly_array(self.points),
            as_readonly_array(self._points_float32, np.float32),
            as_readonly_array(self._center),
            self._scale,
        )
