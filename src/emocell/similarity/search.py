"""Exact top-k search, and the full similarity matrix.

`Searcher` caches the indexes of a case base. It tries the inverted index first, and scans the flat index for the
queries that exceed its budget. Losses are integers, so both return identical results.
"""

import math
import weakref
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.data.cases import Cases
from emocell.data.encoded import EncodedFeatures
from emocell.data.filters import Filter, evaluate_filter
from emocell.data.schema import resolve_name
from emocell.errors import InputError
from emocell.kernels.loss_tables import MATRIX_BLOCK_SIZE, MATRIX_TILE_SIZE, fill_similarity_matrix
from emocell.kernels.top_k_scan import QUERY_LANES, ROW_BITS, ROW_MASK
from emocell.parallel import map_chunks
from emocell.similarity.index import PackedIndex
from emocell.similarity.measures import WEIGHT_SCALE, Measures, Queries
from emocell.similarity.scan import ScanPlan, make_sentinel_keys, plan_scan
from emocell.validation import as_list
lazy from emocell.similarity.inverted_index import InvertedIndex
lazy from emocell.similarity.mixed_search import MixedSearcher, compute_mixed_matrix

MAX_MATCHES = 2 * 10**8
MAX_MATRIX_ENTRIES = 10**9  # 8 GB

_MAX_DELTA_CASES = 2**14  # appended cases in a separate index; with more, the main index is rebuilt

# Costs are in units of one case in a scan of `QUERY_LANES` queries.
_MIN_COST_FOR_INVERTED_INDEX = 2**18  # of all searches so far; less does not repay loading its kernels
_MIN_CASES_FOR_INVERTED_INDEX = 2**12
_MIN_CASES_PER_MATCH = 64  # with a larger k, the inverted index skips too little
_SCAN_COST_PER_MATCH = 300
_SCAN_LENGTH_MARGIN = 6  # the slowest query of a block, relative to a typical one
_QUERIES_PER_INVERTED_BLOCK = 3 * QUERY_LANES

_EMPTY_KEY = int(make_sentinel_keys(np.array(WEIGHT_SCALE + 2**20)))  # each weight may be rounded up
_NO_GROUPS = as_readonly_array([], np.int64)
_ALL_ELIGIBLE = as_readonly_array([], np.bool_)


@dataclass(frozen=True, eq=False)
class EligibleCases:
    """The cases that a search may return."""

    max_matches: int  # per query
    rows: IntArray | None = None  # ascending; None for all cases
    groups: IntArray | None = None  # the group of every case; a query matches at most one case per group

    @classmethod
    def from_filter(cls, cases: Cases, where: Filter | None, distinct: str | None) -> EligibleCases:
        rows = None if where is None else np.flatnonzero(evaluate_filter(cases, where).is_match)
        if distinct is None:
            return cls(len(cases if rows is None else rows), rows)
        column_name = resolve_name(distinct, [*cases.schema.columns, *cases.schema.id_columns], "distinct")
        groups = cases.get_group_codes(column_name)
        group_sizes = np.bincount(groups if rows is None else groups[rows])
        return cls(int(np.count_nonzero(group_sizes)), rows, groups)


class _CachedFilter(NamedTuple):
    cases: weakref.ref[Cases]
    key: str
    eligible_cases: EligibleCases


class _IndexCache[Index: Sized]:
    """A main index of an append-only case base, and a flat delta index of the cases that were appended since."""

    def __init__(self) -> None:
        self._indexes: tuple[Index, tuple[PackedIndex, ...]] | None = None

    def clear(self) -> None:
        self._indexes = None

    def get(self, cases: Cases, build: Callable[[EncodedFeatures], Index]) -> tuple[Index, tuple[PackedIndex, ...]]:
        """Return the main index and at most one delta index that together cover `cases`."""
        return self.extend(cases) or self._store(cases, (build(cases.encoded), ()))

    def extend(self, cases: Cases) -> tuple[Index, tuple[PackedIndex, ...]] | None:
        """Like `get`, but return None if the main index would have to be built."""
        if (indexes := self._indexes) is None:
            return None
        main_index, delta_indexes = indexes
        delta_size = len(cases) - len(main_index)
        if delta_size == 0:
            return main_index, ()
        if delta_size == sum(map(len, delta_indexes)):
            return indexes
        if not 0 < delta_size <= _MAX_DELTA_CASES:
            return None
        appended = cases.take(np.arange(len(main_index), len(cases)))
        return self._store(cases, (main_index, (PackedIndex.build(appended, row_offset=len(main_index)),)))

    def _store(
        self, cases: Cases, indexes: tuple[Index, tuple[PackedIndex, ...]]
    ) -> tuple[Index, tuple[PackedIndex, ...]]:
        # `cases` may be an older snapshot, from another thread, which must not replace the cache.
        cached = self._indexes
        if cached is None or len(cases) > len(cached[0]) + sum(map(len, cached[1])):
            self._indexes = indexes
        return indexes


class Searcher:
    """Lazily built indexes of an append-only case base. After any other change to the base, create a new one."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs
        self._flat_cache: _IndexCache[PackedIndex] = _IndexCache()
        self._inverted_cache: _IndexCache[InvertedIndex] = _IndexCache()
        self._total_scan_cost = 0
        self._last_filter: _CachedFilter | None = None
        self._mixed_searcher: MixedSearcher | None = None

    def __reduce__(self) -> tuple[type, tuple[int | None]]:
        return Searcher, (self.n_jobs,)

    def make_serial(self) -> Searcher:
        """Return a single-threaded searcher that shares the indexes, for callers that run searches in parallel."""
        searcher = Searcher(n_jobs=1)
        searcher._flat_cache = self._flat_cache
        searcher._inverted_cache = self._inverted_cache
        return searcher

    def index_appended_cases(self, cases: Cases) -> None:
        """Update the delta index now, so that the next query does not have to. A full rebuild stays lazy."""
        if self._inverted_cache.extend(cases) is None:
            self._flat_cache.extend(cases)

    def get_indexes(self, cases: Cases) -> tuple[PackedIndex, ...]:
        """Return one or two flat indexes that together cover `cases`, in row order."""
        main_index, delta_indexes = self._flat_cache.get(cases, partial(PackedIndex.build, n_jobs=self.n_jobs))
        return main_index, *delta_indexes

    def get_merged_index(self, cases: Cases) -> PackedIndex:
        """Return a single flat index of all `cases`."""
        if len(self.get_indexes(cases)) > 1:
            self._flat_cache.clear()
        return self.get_indexes(cases)[0]

    def compute_similarities(self, cases: Cases, measures: Measures, queries: Queries) -> FloatArray:
        """Return the similarities of `queries` to all `cases`, of shape (n_queries, n_cases)."""
        if measures.column_measures:
            return self._get_mixed_searcher(measures).compute_similarities(cases, queries)
        return compute_similarity_matrix(measures, self.get_merged_index(cases), queries, self.n_jobs)

    def _get_mixed_searcher(self, measures: Measures) -> MixedSearcher:
        searcher = self._mixed_searcher
        if searcher is None or searcher.measures is not measures:
            searcher = self._mixed_searcher = MixedSearcher(measures, self.n_jobs)
        return searcher

    def get_inverted_index(self, cases: Cases, measures: Measures) -> tuple[InvertedIndex, tuple[PackedIndex, ...]]:
        """Return the inverted index of `cases`, and a flat index of those that it lacks, if there are any."""
        return self._inverted_cache.get(cases, lambda encoded: InvertedIndex.build(encoded, measures, self.n_jobs))

    def order_by_locality(self, cases: Cases, measures: Measures) -> IntArray:
        """Return all rows, with similar cases close together if a search of them all would use the inverted index."""
        if measures.column_measures or len(cases) < _MIN_CASES_FOR_INVERTED_INDEX:
            return np.arange(len(cases))
        index, _ = self.get_inverted_index(cases, measures)
        return np.append(index.lists.fine_cases.rows, np.arange(len(index), len(cases)))

    def get_eligible_cases(self, cases: Cases, where: Filter | None, distinct: str | None) -> EligibleCases:
        """Evaluate `where` and `distinct`. The last result is cached, since consecutive queries often share them."""
        if where is None and distinct is None:
            return EligibleCases(len(cases))
        if isinstance(where, Mapping):
            where = {name: as_list(condition) for name, condition in where.items()}
        key = repr((where, distinct))
        cached = self._last_filter
        if cached is None or cached.cases() is not cases or cached.key != key:
            cached = _CachedFilter(weakref.ref(cases), key, EligibleCases.from_filter(cases, where, distinct))
            self._last_filter = cached
        return cached.eligible_cases

    def find_top_k(
        self,
        cases: Cases,
        measures: Measures,
        queries: Queries,
        k: int,
        rows: IntArray | None = None,
        groups: IntArray | None = None,
        min_similarity: float = 0.0,
    ) -> tuple[IntArray, FloatArray]:
        """Return the rows and similarities of each query's k most similar cases, in descending order of similarity.

        Both have shape (n_queries, k). `rows` and `groups` are as in `EligibleCases`, and must admit k matches. If
        fewer than k cases reach `min_similarity`, the remaining entries have a lower similarity and may have an
        invalid row.
        """
        if len(queries) * k > MAX_MATCHES:
            raise InputError(
                f"{len(queries):,} designs with {k:,} matches each exceed the limit of {MAX_MATCHES:,} matches. "
                "Lower k, or use retrieve_above, which returns batches."
            )
        group_ids = _NO_GROUPS if groups is None else as_readonly_array(groups, np.int64)
        heaps = np.empty((len(queries), k), np.int64)
        if min_similarity:  # plus 1 for its rounding
            heaps[:] = make_sentinel_keys((queries.total_weights * (1 - min_similarity)).astype(np.int64) + 1)
        else:
            heaps.fill(_EMPTY_KEY)

        case_count = len(cases if rows is None else rows)
        self._total_scan_cost += case_count * math.ceil(len(queries) / QUERY_LANES)
        is_large = case_count >= max(_MIN_CASES_FOR_INVERTED_INDEX, _MIN_CASES_PER_MATCH * k)
        if measures.column_measures:
            self._get_mixed_searcher(measures).fill_heaps(cases, queries, rows, group_ids, heaps)
        elif not is_large or self._total_scan_cost < _MIN_COST_FOR_INVERTED_INDEX:
            self._scan(cases, measures, queries, rows, group_ids, heaps)
        elif pending := self._search_inverted_index(cases, measures, queries, rows, group_ids, heaps):
            pending_heaps = heaps[pending]
            self._scan(cases, measures, queries.take(pending), rows, group_ids, pending_heaps)
            heaps[pending] = pending_heaps
        heaps.sort()
        return heaps & ROW_MASK, queries.losses_to_similarities(heaps >> ROW_BITS)

    def _search_inverted_index(
        self, cases: Cases, measures: Measures, queries: Queries, rows: IntArray | None, group_ids: Array, heaps: Array
    ) -> list[int]:
        """Fill the `heaps` that cost less than a scan would. Return the indices of the others, which stay empty."""
        index, delta_indexes = self.get_inverted_index(cases, measures)
        is_eligible = _ALL_ELIGIBLE if rows is None else index.get_row_mask(rows)
        delta_plans = [
            ScanPlan(delta if rows is None else delta.select_rows(rows), group_ids) for delta in delta_indexes
        ]
        scan_length: float = len(cases if rows is None else rows)
        if len(queries) > 1:
            scan_length = min(scan_length, _estimate_scan_length(measures, queries, heaps.shape[1]))
        scan_cost = scan_length * index.scan_cost_per_case

        pending: list[int] = []

        def search_block(block: slice) -> None:
            block_heaps = heaps[block]
            block_queries = queries if len(block_heaps) == len(heaps) else queries.take(block)
            budget = (
                int(scan_cost * math.ceil(len(block_heaps) / QUERY_LANES)) + _SCAN_COST_PER_MATCH * block_heaps.size
            )
            if 2 * len(pending) > block.start:  # most blocks so far were over their budget
                pending.extend(range(block.start, block.stop))
            elif not index.update_heaps(measures, block_queries, is_eligible, group_ids, block_heaps, budget):
                block_heaps[:] = make_sentinel_keys(block_heaps[:, :1] >> ROW_BITS)  # each root bounds its k-th loss
                pending.extend(range(block.start, block.stop))
            else:
                for plan, start in product(delta_plans, range(0, len(block_heaps), QUERY_LANES)):
                    lanes = slice(start, start + QUERY_LANES)
                    plan.update_heaps(measures, block_queries.take(lanes), block_heaps[lanes])

        block_size = _QUERIES_PER_INVERTED_BLOCK if len(queries) > 2 * _QUERIES_PER_INVERTED_BLOCK else QUERY_LANES
        map_chunks(search_block, len(queries), block_size, self.n_jobs)
        return pending

    def _scan(
        self, cases: Cases, measures: Measures, queries: Queries, rows: IntArray | None, group_ids: Array, heaps: Array
    ) -> None:
        """Fill the empty `heaps` from the flat indexes."""
        k = heaps.shape[1]
        main_index, *delta_indexes = self.get_indexes(cases)
        if rows is not None:
            main_index = main_index.select_rows(rows)
            delta_indexes = [index.select_rows(rows) for index in delta_indexes]
        elif not len(group_ids):
            main_index = main_index.drop_excess_duplicates(k)
        plans = [plan_scan(measures, main_index, group_ids, len(queries), k, self.n_jobs)]
        plans += [ScanPlan(index, group_ids) for index in delta_indexes]

        def scan_block(block: slice) -> None:
            for plan in plans:
                plan.update_heaps(measures, queries.take(block), heaps[block])

        map_chunks(scan_block, len(queries), QUERY_LANES, self.n_jobs)


def _estimate_scan_length(measures: Measures, queries: Queries, k: int) -> float:
    """Estimate how many cases a scan reads. It stops once each query has `k` exact matches, as short queries do."""
    entropies = (queries.weights[:QUERY_LANES] > 0) @ measures.entropies
    return float(_SCAN_LENGTH_MARGIN * k * np.exp(min(entropies.max(), 100)))


def check_matrix_size(row_count: int, column_count: int) -> None:
    """Raise if a similarity matrix of this shape would exceed `MAX_MATRIX_ENTRIES`."""
    entry_count = row_count * column_count
    if entry_count > MAX_MATRIX_ENTRIES:
        raise InputError(
            f"A {row_count:,} × {column_count:,} similarity matrix would take {entry_count * 8 / 1e9:,.0f} GB; the "
            f"limit is {MAX_MATRIX_ENTRIES:,} entries. Use retrieve_above for the pairs over a threshold, or retrieve."
        )


def compare_with_designs(
    measures: Measures, targets: EncodedFeatures, queries: Queries, n_jobs: int | None
) -> FloatArray:
    """Return the similarities to `targets`, which have no index, of shape (n_queries, n_targets)."""
    if measures.column_measures:
        return compute_mixed_matrix(measures, targets, queries, n_jobs)
    return compute_similarity_matrix(measures, PackedIndex.build(targets, n_jobs), queries, n_jobs)


def compute_similarity_matrix(
    measures: Measures, index: PackedIndex, queries: Queries, n_jobs: int | None = None
) -> FloatArray:
    """Return the similarities, of shape (n_queries, n_cases). `index` must come from `PackedIndex.build`."""
    layout, codes, raw_values, _, _ = index.cases
    out = np.empty((len(queries), len(index)))
    cases_per_chunk = MATRIX_BLOCK_SIZE * math.ceil(256 / (1 + index.raw_feature_count))

    def fill_rows(rows: slice) -> None:
        batch = index.build_query_batch(measures, queries.take(rows), MATRIX_TILE_SIZE)

        def fill_columns(columns: slice) -> None:
            start = columns.start
            raw_columns = as_readonly_array(raw_values[columns].T)
            loss_scratch = np.empty((MATRIX_TILE_SIZE, MATRIX_BLOCK_SIZE), np.int32)
            point_scratch = np.empty((measures.arrays.points.shape[1], MATRIX_BLOCK_SIZE))
            fill_similarity_matrix(
                layout, codes[start:], raw_columns, batch, loss_scratch, point_scratch, out[rows], start
            )

        map_chunks(fill_columns, len(index), cases_per_chunk, n_jobs)

    map_chunks(fill_rows, len(queries), MATRIX_TILE_SIZE, n_jobs)
    return out
