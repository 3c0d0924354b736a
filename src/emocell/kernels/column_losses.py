"""Losses of columns that are compared as a whole: sets of terms, and points.

Each kernel adds to, or reads, a block of integer `losses` of shape (n_queries, n_cases). A missing case value has the
similarity 0 here: it is an empty set, or a distant point. The caller corrects that.
"""

import math
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray
from emocell.kernels.jit import fastmath_function, inline_function, int64, no_refcount_kernel
from emocell.kernels.local_similarity import compute_loss
from emocell.kernels.simd import erfc
from emocell.kernels.top_k_scan import ROW_BITS, push_top_k

COSINE, JACCARD, SHARED_DEPTH = range(3)

DISTANCE_STEPS = 1024
"""The entries of `PointBounds.dissimilarities` per unit of distance."""

_TILE_SIZE = 64  # One vectorised test rejects this many cases.


class WeightedSets(NamedTuple):
    """One set per row: the entries from `starts[i]` to `stops[i]`, in ascending order of term id."""

    starts: Array
    stops: Array
    term_ids: Array
    weights: FloatArray


class Postings(NamedTuple):
    """An inverted index. The cases that have `term_ids[i]` are the entries from `offsets[i]` to `offsets[i + 1]`."""

    term_ids: Array  # ascending
    offsets: Array
    positions: Array  # uint16
    weights: FloatArray
    set_sizes: FloatArray  # (n_cases,)


class PointBounds(NamedTuple):
    """The inputs of a lower bound on the loss of each pair of points."""

    dot_products: Array  # (n_queries, n_cases) of float32
    query_norms: Array  # squared, and reduced by the worst rounding error of `dot_products`
    case_norms: Array
    dissimilarities: FloatArray  # a lower bound on 1 − μ at each multiple of 1 / DISTANCE_STEPS


@inline_function
def _find_first_at_least(values: Array, target: float) -> int:
    low = 0
    high = len(values)
    while low < high:
        middle = (low + high) // 2
        if values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@inline_function
def _normalize_overlap(measure: int, overlap: float, query_size: float, case_size: float) -> float:
    """Return Jaccard's or the shared depth's μ. `query_size` must be positive."""
    return overlap / (query_size + case_size - overlap if measure == JACCARD else max(query_size, case_size))


@no_refcount_kernel
def add_set_losses(
    measure: int, queries: WeightedSets, weights: Array, postings: Postings, overlaps: FloatArray, losses: Array
) -> None:
    """Add the loss of every pair to `losses`. `overlaps` is scratch of n_cases zeros, which it leaves zeroed."""
    for query_index in range(len(weights)):
        weight = weights[query_index]
        if not weight:
            continue
        for entry in range(queries.starts[query_index], queries.stops[query_index]):
            term_index = _find_first_at_least(postings.term_ids, queries.term_ids[entry])
            if term_index < len(postings.term_ids) and postings.term_ids[term_index] == queries.term_ids[entry]:
                query_weight = queries.weights[entry]
                positions = postings.positions[postings.offsets[term_index] : postings.offsets[term_index + 1]]
                case_weights = postings.weights[postings.offsets[term_index] : postings.offsets[term_index + 1]]
                for i in range(len(positions)):
                    overlaps[positions[i]] += query_weight * case_weights[i]

        query_losses = losses[query_index]
        query_size = float(queries.stops[query_index] - queries.starts[query_index])
        if measure == COSINE:
            for i in range(len(overlaps)):
                query_losses[i] += compute_loss(weight, overlaps[i])
                overlaps[i] = 0.0
        else:
            for i in range(len(overlaps)):
                similarity = _normalize_overlap(measure, overlaps[i], query_size, postings.set_sizes[i])
                query_losses[i] += compute_loss(weight, similarity)
                overlaps[i] = 0.0


@no_refcount_kernel
def fill_set_similarities(
    measure: int, queries: WeightedSets, cases: WeightedSets, query_indices: Array, positions: Array, out: FloatArray
) -> None:
    """Write μ of each pair. The products are summed in the order of `add_set_losses`, so the bits are the same."""
    for pair in range(len(out)):
        query_index = query_indices[pair]
        case_entry = cases.starts[positions[pair]]
        case_stop = cases.stops[positions[pair]]
        case_size = float(case_stop - case_entry)
        overlap = 0.0
        for entry in range(queries.starts[query_index], queries.stops[query_index]):
            while case_entry < case_stop and cases.term_ids[case_entry] < queries.term_ids[entry]:
                case_entry += 1
            if case_entry < case_stop and cases.term_ids[case_entry] == queries.term_ids[entry]:
                overlap += queries.weights[entry] * cases.weights[case_entry]
        query_size = float(queries.stops[query_index] - queries.starts[query_index])
        is_normalized = measure == COSINE or overlap == 0
        out[pair] = overlap if is_normalized else _normalize_overlap(measure, overlap, query_size, case_size)


@fastmath_function
def _compute_squared_distance(a: Array, b: Array) -> float:
    """The coordinates are multiples of 2⁻²³, so a sum below 128, beyond which μ is 0, is exact in any order."""
    total = 0.0
    for axis in range(len(a)):
        difference = np.float64(a[axis]) - np.float64(b[axis])
        total += difference * difference
    return total


@inline_function
def _compute_point_similarity(a: Array, b: Array) -> float:
    return erfc(math.sqrt(0.5 * _compute_squared_distance(a, b)))


@no_refcount_kernel
def add_point_losses(queries: Array, weights: Array, cases: Array, losses: Array) -> None:
    """Add the loss of every pair of the standardised points `queries` and `cases` to `losses`."""
    for position in range(len(cases)):
        for query_index in range(len(weights)):
            if weights[query_index]:
                similarity = _compute_point_similarity(queries[query_index], cases[position])
                losses[query_index, position] += compute_loss(weights[query_index], similarity)


@no_refcount_kernel
def fill_point_similarities(
    queries: Array, cases: Array, query_indices: Array, positions: Array, out: FloatArray
) -> None:
    """Write μ of each pair of standardised points."""
    for pair in range(len(out)):
        out[pair] = _compute_point_similarity(queries[query_indices[pair]], cases[positions[pair]])


@no_refcount_kernel
def convert_to_losses(similarities: FloatArray, total_weights: Array, losses: Array) -> None:
    """Recover the integer `losses` from which `similarities` were computed. A query without weight has no loss."""
    for query_index in range(len(losses)):
        weight = total_weights[query_index]
        for position in range(losses.shape[1]):
            losses[query_index, position] = compute_loss(weight, similarities[query_index, position]) if weight else 0


@inline_function
def _find_minimum(values: Array) -> int:
    minimum = values[0]
    for i in range(len(values)):
        minimum = min(minimum, values[i])
    return int64(minimum)


@no_refcount_kernel
def push_losses(losses: Array, rows: Array, group_ids: Array, heaps: Array) -> None:
    """Push the cases, whose `rows` ascend from those already in `heaps`, with their complete `losses`."""
    for query_index in range(len(losses)):
        kth_loss = heaps[query_index, 0] >> ROW_BITS
        for start in range(0, len(rows), _TILE_SIZE):
            tile = losses[query_index, start : start + _TILE_SIZE]
            if _find_minimum(tile) < kth_loss:
                for i in range(len(tile)):
                    if tile[i] < kth_loss:
                        push_top_k(heaps, query_index, tile[i], rows[start + i], group_ids)
                        kth_loss = heaps[query_index, 0] >> ROW_BITS


@inline_function
def _compute_max_squared_distance(dissimilarities: FloatArray, slack: int, weight: int) -> float:
    """Return a squared distance beyond which the loss of a point is at least `slack`."""
    step = _find_first_at_least(dissimilarities, slack / weight) if weight else len(dissimilarities)
    return math.inf if step == len(dissimilarities) else (step / DISTANCE_STEPS) ** 2


@no_refcount_kernel
def push_point_losses(
    queries: Array,
    weights: Array,
    cases: Array,
    bounds: PointBounds,
    losses: Array,
    rows: Array,
    group_ids: Array,
    heaps: Array,
) -> None:
    """Like `push_losses`, but `losses` lack one column of points, which is scored only where `bounds` allow a match."""
    dissimilarities = bounds.dissimilarities
    for query_index in range(len(weights)):
        weight = weights[query_index]
        query_norm = bounds.query_norms[query_index]
        min_loss = _find_minimum(losses[query_index])
        kth_loss = heaps[query_index, 0] >> ROW_BITS
        max_distance = np.float32(_compute_max_squared_distance(dissimilarities, kth_loss - min_loss, weight))
        for start in range(0, len(rows), _TILE_SIZE):
            tile = losses[query_index, start : start + _TILE_SIZE]
            dot_products = bounds.dot_products[query_index, start : start + _TILE_SIZE]
            case_norms = bounds.case_norms[start : start + _TILE_SIZE]
            cutoff = np.int32(kth_loss)
            has_candidate = False
            for i in range(len(tile)):
                distance = query_norm + case_norms[i] - (dot_products[i] + dot_products[i])
                has_candidate |= (distance <= max_distance) & (tile[i] < cutoff)
            if not has_candidate:
                continue

            for i in range(len(tile)):
                distance = query_norm + case_norms[i] - (dot_products[i] + dot_products[i])
                if distance > max_distance or tile[i] >= kth_loss:
                    continue
                step = int(min(math.sqrt(max(distance, 0.0)) * DISTANCE_STEPS, len(dissimilarities) - 1))
                if tile[i] + int(weight * dissimilarities[step]) < kth_loss:
                    loss = tile[i] + compute_loss(
                        weight, _compute_point_similarity(queries[query_index], cases[start + i])
                    )
                    if loss < kth_loss:
                        push_top_k(heaps, query_index, loss, rows[start + i], group_ids)
                        kth_loss = heaps[query_index, 0] >> ROW_BITS
            max_distance = np.float32(_compute_max_squared_distance(dissimilarities, kth_loss - min_loss, weight))
