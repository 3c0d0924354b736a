"""Exact top-k search by a scan of a flat index, with the strategies that tighten its bounds."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from emocell.arrays import Array
from emocell.kernels.loss_tables import ALL_BYTES, LossTables, QueryBatch
from emocell.kernels.top_k_scan import (
    QUERY_LANES,
    ROW_BITS,
    ROW_MASK,
    allocate_scan_buffers,
    rescore_keys,
    scan_cases,
    score_all_cases,
)
from emocell.parallel import map_chunks
from emocell.similarity.index import PackedIndex
from emocell.similarity.measures import Measures, Queries
from emocell.thread_limits import resolve_thread_count

_MAX_CASES_PER_CALL = 2**21  # bounds the delay of KeyboardInterrupt

# Thresholds for the choice of strategy.
_MAX_PAIRS_FOR_BRUTE_FORCE = 1024  # of a query and a case
_MAX_BYTES_FOR_8_BIT_BOUNDS = 64  # per case; with more, the accumulated rounding makes the bounds too loose
_MIN_BYTES_FOR_THREADED_SCAN = 2**21  # a smaller scan ends before another thread has started
_MIN_RAW_VALUES_FOR_COARSE_PASS = 256  # queries times high-cardinality features
_COARSE_PASS_CASE_COUNT = 2**15
_MIN_K_FOR_SAMPLING = 256
_EXPECTED_SAMPLED_MATCHES = 16  # how many of the top k the sample contains, on average


def make_sentinel_keys(max_losses: Array) -> Array:
    """Return the keys of empty heap nodes that any case with a loss of at most `max_losses` replaces."""
    return np.asarray((max_losses << ROW_BITS) + ((1 << ROW_BITS) | ROW_MASK))


@dataclass(frozen=True, eq=False)
class ScanPlan:
    """The strategies with which to scan one index. The defaults select a single-threaded scan.

    Attributes
    ----------
    group_ids : ndarray of int64
        The group of every case, or an empty array. Only the default plan supports groups.
    sample_index : PackedIndex, optional
        Estimate each k-th loss from this sample before the scan.
    coarse_pass_case_count : int
        Bound each k-th loss by a pass over the bins of this many cases before the scan.
    bound_dtype : {np.uint8, np.uint16}, optional
        The precision of the scan's lower bounds. By default, it depends on the bytes per case.
    thread_count : int
        The threads that share the scan of one block of queries.
    """

    index: PackedIndex
    group_ids: Array
    sample_index: PackedIndex | None = None
    coarse_pass_case_count: int = 0
    bound_dtype: type[np.unsignedinteger[Any]] | None = None
    thread_count: int = 1

    def update_heaps(self, measures: Measures, queries: Queries, heaps: Array) -> None:
        """Push the index's best cases onto `heaps`, of shape (n_queries, k), for at most `QUERY_LANES` queries.

        Unless the plan is a single-threaded scan, the heaps must contain only sentinel keys.
        """
        batch = self.index.build_query_batch(measures, queries)
        if self.sample_index is not None:
            self._scan_with_sampled_bounds(self.sample_index, batch, heaps)
            return
        if self.coarse_pass_case_count:
            self._seed_bounds_from_bins(batch, heaps)
        self._scan(batch, heaps)

    def _seed_bounds_from_bins(self, batch: QueryBatch, heaps: Array) -> None:
        """Bound each k-th loss by the exact losses of the k cases with the lowest lower bounds.

        The scan then scores fewer cases, which matters for rated numbers, whose exact loss is expensive.
        """
        coarse_plan = ScanPlan(self.index.drop_raw_values(), self.group_ids)
        coarse_tables = batch.tables._replace(min_losses=batch.tables.min_losses[[ALL_BYTES, ALL_BYTES]])
        positions = slice(0, min(len(self.index), self.coarse_pass_case_count))
        keys = coarse_plan._scan_range(batch._replace(tables=coarse_tables), heaps.copy(), positions)
        rescore_keys(self.index.cases, batch, keys)
        np.minimum(heaps, make_sentinel_keys(keys.max(axis=1, keepdims=True) >> ROW_BITS), out=heaps)

    def _scan_with_sampled_bounds(self, sample_index: PackedIndex, batch: QueryBatch, heaps: Array) -> None:
        """Scan from a sample's estimate of each k-th loss, and rescan the queries for which that was too low.

        For a large k this avoids most heap insertions, which later cases would evict.
        """
        initial_keys = heaps[:, :1].copy()
        sample_heaps = np.repeat(initial_keys, 2 * _EXPECTED_SAMPLED_MATCHES, axis=1)
        ScanPlan(sample_index, self.group_ids)._scan(batch, sample_heaps)
        estimated_keys = np.minimum(make_sentinel_keys(sample_heaps[:, :1] >> ROW_BITS), initial_keys)
        heaps[:] = estimated_keys
        self._scan(batch, heaps)

        is_underfilled = (heaps[:, :1] == estimated_keys) & (estimated_keys < initial_keys)
        for query_index in np.flatnonzero(is_underfilled):
            lane = slice(query_index, query_index + 1)
            heaps[lane] = initial_keys[lane]
            self._scan(_slice_batch(batch, lane), heaps[lane])

    def _scan(self, batch: QueryBatch, heaps: Array) -> None:
        case_count = len(self.index)
        if case_count * len(heaps) <= _MAX_PAIRS_FOR_BRUTE_FORCE:
            score_all_cases(self.index.cases, batch, self.group_ids, heaps, case_count)
        elif self.thread_count == 1:
            self._scan_range(batch, heaps, slice(0, case_count))
        else:
            partial_heaps = map_chunks(
                lambda positions: self._scan_range(batch, heaps.copy(), positions),
                case_count,
                math.ceil(case_count / self.thread_count),
                self.thread_count,
            )
            # A descending array is a valid max-heap.
            heaps[:, ::-1] = np.sort(np.hstack(partial_heaps))[:, : heaps.shape[1]]

    def _scan_range(self, batch: QueryBatch, heaps: Array, positions: slice) -> Array:
        """Scan the cases at `positions`, and return the updated `heaps`."""
        byte_count = self.index.byte_count
        entry_count = len(batch.tables.entries)
        bound_dtype = self.bound_dtype or (np.uint8 if byte_count <= _MAX_BYTES_FOR_8_BIT_BOUNDS else np.uint16)
        buffers = allocate_scan_buffers(entry_count, bound_dtype)
        max_cases = _MAX_CASES_PER_CALL // (1 + byte_count // 16)
        scoring_budget = max(2 * entry_count, 4 * heaps.size)
        start: int = positions.start
        while start < positions.stop:
            stop = min(start + max_cases, positions.stop)
            scoring_budget = min(scoring_budget, max_cases // 4)
            start = scan_cases(self.index.cases, batch, self.group_ids, heaps, buffers, start, stop, scoring_budget)
            scoring_budget += scoring_budget // 2
        return heaps


def plan_scan(
    measures: Measures, index: PackedIndex, group_ids: Array, query_count: int, k: int, n_jobs: int | None
) -> ScanPlan:
    """Select the fastest strategies for filling empty heaps."""
    if len(group_ids):
        return ScanPlan(index, group_ids)
    case_count = len(index)
    block_count = max(math.ceil(query_count / QUERY_LANES), 1)
    use_sample = _MIN_K_FOR_SAMPLING <= k <= case_count // 8
    use_coarse_pass = (
        measures.level_points is not None
        and min(query_count, QUERY_LANES) * index.raw_feature_count >= _MIN_RAW_VALUES_FOR_COARSE_PASS
        and 16 * k <= min(case_count, _COARSE_PASS_CASE_COUNT)
    )
    use_threads = index.cases.codes.size >= _MIN_BYTES_FOR_THREADED_SCAN
    return ScanPlan(
        index,
        group_ids,
        sample_index=index.take_strided(k // _EXPECTED_SAMPLED_MATCHES) if use_sample else None,
        coarse_pass_case_count=_COARSE_PASS_CASE_COUNT if use_coarse_pass else 0,
        thread_count=max(resolve_thread_count(n_jobs) // block_count, 1) if use_threads else 1,
    )


def _slice_batch(batch: QueryBatch, lanes: slice) -> QueryBatch:
    tables = LossTables(*(np.ascontiguousarray(table[:, lanes]) for table in batch.tables))
    return QueryBatch(batch.measures, batch.values[lanes], batch.weights[lanes], tables)
