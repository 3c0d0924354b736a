"""The flat index: cases packed with several features per byte, for scans and similarity matrices."""

from functools import cached_property

import numpy as np
import polars as pl

from emocell.arrays import Array, IntArray, as_readonly_array
from emocell.data.encoded import EncodedFeatures
from emocell.fork_proxy import polars_has_threads
from emocell.kernels.loss_tables import MATRIX_TILE_SIZE, PackedCases, QueryBatch
from emocell.similarity.measures import Measures, Queries
from emocell.similarity.packing import Packing, PackingLimits, allocate_codes, build_query_batch

# With more values in a shared byte, the tables of a scan overflow the L1 cache.
_LIMITS = PackingLimits(single_feature=256, shared=64, numeric_bins=32)
_MIN_CASES_FOR_DEDUPLICATION = 8_192  # with fewer, a scan is faster than finding the duplicates
_DUPLICATE_SAMPLE_SIZE = 4_096
_ALL_ROWS = as_readonly_array([], np.uint32)


class PackedIndex:
    """Immutable packed cases, with caches of the indexes derived from them.

    Each cache is replaced by a single assignment, so concurrent queries need no lock.
    """

    def __init__(self, cases: PackedCases) -> None:
        self.cases = cases
        self._last_selection: tuple[IntArray, PackedIndex] | None = None  # the rows, and their index
        self._last_deduplication: tuple[int, PackedIndex | None] = (0, None)  # k, and its index if that is smaller

    @classmethod
    def build(cls, encoded: EncodedFeatures, n_jobs: int | None = None, row_offset: int = 0) -> PackedIndex:
        """Pack `encoded`, whose first case is at `row_offset` in the case base."""
        packing = Packing.from_cases(encoded, _LIMITS, n_jobs)
        codes = packing.pack_codes(encoded, n_jobs)
        raw_values = packing.gather_raw_values(encoded, n_jobs)
        return cls(PackedCases(packing.layout, codes, raw_values, _ALL_ROWS, row_offset))

    def __len__(self) -> int:
        return len(self.cases.codes) - MATRIX_TILE_SIZE

    @property
    def byte_count(self) -> int:
        return int(self.cases.codes.shape[1])

    @property
    def raw_feature_count(self) -> int:
        """The number of high-cardinality features, which are scored from their raw values."""
        return int(self.cases.raw_values.shape[1])

    def take(self, positions: IntArray) -> PackedIndex:
        """Return an index of the cases at the ascending `positions`. It shares `raw_values` and keeps their rows."""
        codes = allocate_codes(len(positions), self.byte_count)
        self.cases.codes.take(positions, axis=0, out=codes[: len(positions)], mode="clip")  # "raise" would buffer `out`
        rows = self.cases.rows[positions] if len(self.cases.rows) else positions
        return PackedIndex(
            self.cases._replace(codes=as_readonly_array(codes, np.uint8), rows=as_readonly_array(rows, np.uint32))
        )

    def take_strided(self, step: int) -> PackedIndex:
        return self.take(np.arange(0, len(self), step))

    def select_rows(self, rows: IntArray) -> PackedIndex:
        """Return an index of the cases among the ascending `rows` of the case base. The last result is cached."""
        selection = self._last_selection
        if selection is None or selection[0] is not rows:
            row_offset = self.cases.row_offset
            start, stop = np.searchsorted(rows, [row_offset, row_offset + len(self)])
            selection = self._last_selection = rows, self.take(rows[start:stop] - row_offset)
        return selection[1]

    def drop_raw_values(self) -> PackedIndex:
        """Return an index that treats the lower bounds of the bins as exact, and reports positions in place of rows."""
        layout = self.cases.layout._replace(exact_byte_count=self.byte_count)
        no_raw_values = as_readonly_array(np.empty((len(self), 0)))
        return PackedIndex(PackedCases(layout, self.cases.codes, no_raw_values, rows=_ALL_ROWS, row_offset=0))

    def drop_excess_duplicates(self, k: int) -> PackedIndex:
        """Drop the duplicates of a case after the k-th, which cannot be in a top k, if they are most of the index."""
        if self._duplicate_ranks is None:
            return self
        cached_k, index = self._last_deduplication
        if not k <= cached_k <= 4 * k:
            positions = np.flatnonzero(self._duplicate_ranks < k)
            index = self.take(positions) if len(positions) < len(self) / 4 else None
            self._last_deduplication = k, index
        return self if index is None else index

    @cached_property
    def _duplicate_ranks(self) -> Array | None:
        """The number of earlier cases that equal each case, or None if a sample shows that duplicates are rare."""
        if len(self) < _MIN_CASES_FOR_DEDUPLICATION or not polars_has_threads():
            return None
        sample = self._to_frame(slice(0, len(self), len(self) // _DUPLICATE_SAMPLE_SIZE))
        if sample.is_duplicated().sum() < _DUPLICATE_SAMPLE_SIZE // 2:
            return None
        frame = self._to_frame(slice(len(self)))
        return frame.select(pl.int_range(pl.len(), dtype=pl.UInt32).over(frame.columns)).to_series().to_numpy()

    def _to_frame(self, rows: slice) -> pl.DataFrame:
        columns = (*self.cases.codes[rows].T, *self.cases.raw_values[rows].T)
        return pl.DataFrame({str(index): column for index, column in enumerate(columns)})

    def build_query_batch(self, measures: Measures, queries: Queries, lane_count: int | None = None) -> QueryBatch:
        """Compute the loss tables of `queries` for this index, zero-padded to `lane_count` columns."""
        return build_query_batch(self.cases.layout, measures, queries, lane_count)
