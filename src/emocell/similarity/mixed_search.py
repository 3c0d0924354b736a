"""Exact search when some columns are compared as a whole, by `Measures.column_measures`.

The other features are *packed*, and keep their own index. If they have most of a query's weight, their best cases are
rescored, which usually proves the top k. Otherwise the cases are scanned in segments: an inverted index gives the
losses of sets, and a matrix product bounds those of points. Losses are integers, so both give identical results.
"""

import weakref
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.data.append import find_merge_start
from emocell.data.cases import Cases
from emocell.data.encoded import EncodedFeatures
from emocell.kernels.column_losses import convert_to_losses, push_losses, push_point_losses
from emocell.kernels.top_k_scan import ROW_BITS, ROW_MASK
from emocell.parallel import map_chunks
from emocell.similarity.column_measures import ColumnValues, PointValues, compute_pair_similarities
from emocell.similarity.index import PackedIndex
from emocell.similarity.measures import Measures, Queries
from emocell.similarity.search import Searcher, compute_similarity_matrix

_SEGMENT_SIZE = 2**14  # Its accumulators fit in the L2 cache, and its positions in uint16.
_QUERIES_PER_CHUNK = 32
_QUERIES_PER_PRODUCT = 512  # BLAS repacks the cases for each product, so larger ones are faster.
_MAX_NARROW_DIMENSION = 8
_MIN_CANDIDATES = 256
_CANDIDATES_PER_MATCH = 8
_MIN_CASES_PER_CANDIDATE = 32
_MAX_CANDIDATE_PAIRS = 2**20


@dataclass(frozen=True, eq=False)
class _Segment:
    """Some cases, with lazily built indexes."""

    measures: Measures
    encoded: EncodedFeatures
    rows: IntArray  # in the case base, ascending
    _values: dict[str, ColumnValues] = field(default_factory=dict)

    @cached_property
    def packed_index(self) -> PackedIndex:
        schema = replace(self.encoded.schema, features=self.measures.packed.schema.features)
        return PackedIndex.build(replace(self.encoded, schema=schema), n_jobs=1)

    def get_values(self, name: str) -> ColumnValues:
        if name not in self._values:
            self._values[name] = self.measures.column_measures[name].encode(self.encoded, name)
        return self._values[name]

    def compute_losses(self, queries: _SplitQueries, deferred_name: str | None = None) -> Array:
        """Return the losses, of shape (n_queries, n_cases). The caller adds those of the column `deferred_name`."""
        losses = np.zeros((len(queries.packed), len(self.rows)), np.int32)
        if queries.packed.total_weights.any():
            similarities = compute_similarity_matrix(self.measures.packed, self.packed_index, queries.packed, n_jobs=1)
            convert_to_losses(similarities, as_readonly_array(queries.packed.total_weights[:, 0], np.int32), losses)
        for name, (values, weights) in queries.columns.items():
            case_values = self.get_values(name)
            if name != deferred_name:
                values.add_losses(weights, case_values, losses)
            if len(positions := np.flatnonzero(case_values.is_missing)):  # The kernels give them the similarity 0.
                losses[:, positions] -= np.rint(weights * values.missing_similarities).astype(np.int32)[:, None]
        return losses


@dataclass(frozen=True, eq=False)
class _SplitQueries:
    """Queries for `Measures.packed`, with the values and integer weights of each whole column that any of them has."""

    packed: Queries
    columns: dict[str, tuple[ColumnValues, Array]]

    @classmethod
    def from_queries(cls, measures: Measures, queries: Queries) -> _SplitQueries:
        indices = measures.packed_feature_indices
        weights = as_readonly_array(queries.weights[:, indices], np.int32)
        total_weights = weights.sum(axis=1, keepdims=True, dtype=np.int64)
        columns = {
            name: (values, as_readonly_array(queries.weights[:, measures.first_feature_indices[name]], np.int32))
            for name, values in queries.columns.items()
        }
        return cls(
            Queries(as_readonly_array(queries.values[:, indices]), weights, total_weights),
            {name: column for name, column in columns.items() if column[1].any()},
        )


class MixedSearcher:
    """The segments of an append-only case base, and a `Searcher` of its packed features."""

    def __init__(self, measures: Measures, n_jobs: int | None) -> None:
        self.measures = measures
        self.n_jobs = n_jobs
        self._packed_searcher = Searcher(n_jobs)
        self._segments: list[_Segment] = []
        self._last_selection: tuple[IntArray, list[_Segment]] | None = None
        self._last_packed_cases: tuple[weakref.ref[Cases], Cases] | None = None

    def fill_heaps(self, cases: Cases, queries: Queries, rows: IntArray | None, group_ids: Array, heaps: Array) -> None:
        """Replace the sentinel keys in `heaps`, of shape (n_queries, k), by those of the best cases among `rows`."""
        segments = self._get_segments(cases) if rows is None else self._select_segments(cases, rows)
        candidate_count = max(_MIN_CANDIDATES, _CANDIDATES_PER_MATCH * heaps.shape[1])
        has_many_cases = len(cases if rows is None else rows) >= _MIN_CASES_PER_CANDIDATE * candidate_count
        is_pending = np.ones(len(queries), bool)
        if has_many_cases and not len(group_ids):
            packed_weights = queries.weights[:, self.measures.packed_feature_indices].sum(axis=1)
            indices = np.flatnonzero(packed_weights > queries.total_weights[:, 0] / 2)
            block_size = max(_MAX_CANDIDATE_PAIRS // candidate_count, 1)
            for start in range(0, len(indices), block_size):
                block = indices[start : start + block_size]
                heaps[block], is_pending[block] = self._rescore_candidates(
                    cases, segments, queries.take(block.tolist()), rows, candidate_count, heaps[block]
                )

        if len(pending_indices := np.flatnonzero(is_pending)):
            pending_heaps = heaps[pending_indices]
            self._scan(segments, queries.take(pending_indices.tolist()), group_ids, pending_heaps)
            heaps[pending_indices] = pending_heaps

    def compute_similarities(self, cases: Cases, queries: Queries) -> FloatArray:
        """Return the similarities to all `cases`, of shape (n_queries, n_cases)."""
        return _compute_matrix(self._get_segments(cases), queries, self.n_jobs)

    def _get_segments(self, cases: Cases) -> list[_Segment]:
        segments = self._segments
        indexed_count = int(segments[-1].rows[-1]) + 1 if segments else 0
        if indexed_count == len(cases):
            return segments
        if 0 < indexed_count < len(cases):
            sizes = [*(len(segment.rows) for segment in segments), len(cases) - indexed_count]
            kept_count = find_merge_start(sizes, _SEGMENT_SIZE)
            rows = np.arange(sum(sizes[:kept_count]), len(cases))
            segments = segments[:kept_count] + _split_segments(self.measures, cases.take(rows), rows)
        else:
            segments = _split_segments(self.measures, cases.encoded, np.arange(len(cases)))
        if len(cases) > indexed_count:  # An older snapshot, from another thread, must not replace the cache.
            self._segments = segments
        return segments

    def _select_segments(self, cases: Cases, rows: IntArray) -> list[_Segment]:
        selection = self._last_selection
        if selection is None or selection[0] is not rows:
            selection = self._last_selection = rows, _split_segments(self.measures, cases.encoded.take(rows), rows)
        return selection[1]

    def _get_packed_cases(self, cases: Cases) -> Cases:
        cached = self._last_packed_cases
        if cached is None or cached[0]() is not cases:
            schema = replace(cases.schema, features=self.measures.packed.schema.features)
            packed_cases = Cases(schema, cases.select_encoded(slice(None), schema.feature_column_names))
            cached = self._last_packed_cases = weakref.ref(cases), packed_cases
        return cached[1]

    def _rescore_candidates(
        self,
        cases: Cases,
        segments: list[_Segment],
        queries: Queries,
        rows: IntArray | None,
        candidate_count: int,
        heaps: Array,
    ) -> tuple[Array, Array]:
        """Rescore the best cases by packed features. Return the new heaps, and whether each still needs a scan."""
        split = _SplitQueries.from_queries(self.measures, queries)
        candidate_rows, similarities = self._packed_searcher.find_top_k(
            self._get_packed_cases(cases), self.measures.packed, split.packed, candidate_count, rows
        )
        packed_losses = np.rint((1 - similarities) * split.packed.total_weights).astype(np.int64)
        losses = packed_losses.ravel().copy()

        order = np.argsort(candidate_rows, axis=None)
        sorted_rows = candidate_rows.ravel()[order]

        def rescore_segment(chunk: slice) -> None:
            segment = segments[chunk.start]
            start, stop = np.searchsorted(sorted_rows, [segment.rows[0], segment.rows[-1] + 1])
            pairs = order[start:stop]
            query_indices = pairs // candidate_count
            positions = np.searchsorted(segment.rows, sorted_rows[start:stop])
            for name, (values, weights) in split.columns.items() if len(pairs) else ():
                pair_weights = weights[query_indices]
                local = compute_pair_similarities(values, segment.get_values(name), query_indices, positions)
                losses[pairs] += pair_weights - np.rint(pair_weights * local).astype(np.int64)

        map_chunks(rescore_segment, len(segments), 1, self.n_jobs if len(queries) > 1 else 1)
        keys = np.hstack([losses.reshape(candidate_rows.shape) << ROW_BITS | candidate_rows, heaps])
        keys = np.sort(keys)[:, : heaps.shape[1]]
        # Every other case has a larger key than the last candidate had by its packed features alone.
        is_pending = keys[:, -1] > (packed_losses[:, -1] << ROW_BITS | candidate_rows[:, -1])
        keys[is_pending] = np.minimum(heaps, (keys[:, -1:] | ROW_MASK) + (1 << ROW_BITS))[is_pending]
        return keys, is_pending

    def _scan(self, segments: list[_Segment], queries: Queries, group_ids: Array, heaps: Array) -> None:
        columns = _SplitQueries.from_queries(self.measures, queries).columns
        dimensions = {
            name: values.coordinates.shape[1]
            for name, (values, _) in columns.items()
            if isinstance(values, PointValues)
        }
        widest_name = max(dimensions, key=dimensions.__getitem__, default=None)
        uses_blas_threads = max(dimensions.values(), default=0) > _MAX_NARROW_DIMENSION

        def scan_block(block: slice) -> None:
            block_queries = _SplitQueries.from_queries(self.measures, queries.take(block))
            if widest_name in block_queries.columns:
                _scan_with_points(segments, block_queries, widest_name, group_ids, heaps[block])
                return
            for segment in segments:
                push_losses(segment.compute_losses(block_queries), segment.rows, group_ids, heaps[block])

        if uses_blas_threads:
            map_chunks(scan_block, len(queries), _QUERIES_PER_PRODUCT, n_jobs=1)
        else:
            map_chunks(scan_block, len(queries), _QUERIES_PER_CHUNK, self.n_jobs)


def _scan_with_points(
    segments: list[_Segment], queries: _SplitQueries, name: str, group_ids: Array, heaps: Array
) -> None:
    """Scan `segments`, and compute a distance in the column `name` only where a matrix product allows a match."""
    points, weights = queries.columns[name]
    assert isinstance(points, PointValues)
    buffer = np.empty(len(heaps) * max(len(segment.rows) for segment in segments), np.float32)
    for segment in segments:
        case_points = segment.get_values(name)
        assert isinstance(case_points, PointValues)
        dot_products = buffer[: len(heaps) * len(segment.rows)].reshape(len(heaps), -1)
        np.matmul(points.coordinates, case_points.coordinates.T, out=dot_products)
        bounds = points.build_bounds(case_points, dot_products)
        losses = segment.compute_losses(queries, deferred_name=name)
        push_point_losses(
            points.coordinates, weights, case_points.coordinates, bounds, losses, segment.rows, group_ids, heaps
        )


def _split_segments(measures: Measures, encoded: EncodedFeatures, rows: IntArray) -> list[_Segment]:
    chunks = (slice(start, start + _SEGMENT_SIZE) for start in range(0, len(rows), _SEGMENT_SIZE))
    return [_Segment(measures, encoded.take(chunk), as_readonly_array(rows[chunk], np.int64)) for chunk in chunks]


def compute_mixed_matrix(
    measures: Measures, targets: EncodedFeatures, queries: Queries, n_jobs: int | None
) -> FloatArray:
    """Return the similarities of `queries` to `targets`, of shape (n_queries, n_targets)."""
    return _compute_matrix(_split_segments(measures, targets, np.arange(len(targets))), queries, n_jobs)


def _compute_matrix(segments: list[_Segment], queries: Queries, n_jobs: int | None) -> FloatArray:
    out = np.empty((len(queries), int(segments[-1].rows[-1]) + 1))

    def fill_rows(block: slice) -> None:
        block_queries = queries.take(block)
        split = _SplitQueries.from_queries(segments[0].measures, block_queries)

        def fill_columns(chunk: slice) -> None:
            segment = segments[chunk.start]
            columns = slice(segment.rows[0], segment.rows[-1] + 1)
            out[block, columns] = block_queries.losses_to_similarities(segment.compute_losses(split))

        map_chunks(fill_columns, len(segments), 1, n_jobs)

    map_chunks(fill_rows, len(queries), _QUERIES_PER_CHUNK, n_jobs)
    return out
