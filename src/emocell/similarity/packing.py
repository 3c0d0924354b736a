"""Packing of cases: several features per byte, as the digits of a mixed-radix number."""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray, as_readonly_array
from emocell.data.encoded import Bins, EncodedFeatures
from emocell.data.schema import NumericDistribution
from emocell.kernels.loss_tables import MATRIX_TILE_SIZE, ByteLayout, LossTables, QueryBatch, fill_loss_tables
from emocell.parallel import map_chunks
from emocell.similarity.measures import Measures, Queries

_ROWS_PER_CHUNK = 2**16
_BIN_SAMPLE_SIZE = 2**14


class PackingLimits(NamedTuple):
    """The maximum numbers of values in a byte."""

    single_feature: int  # a feature with more values has high cardinality, and is binned
    shared: int  # of several features
    numeric_bins: int  # of a high-cardinality number


@dataclass(frozen=True, eq=False)
class PackedField:
    """One feature as a digit of a mixed-radix byte. If any case has a missing value, that is digit 0."""

    feature_index: int
    bins: Bins
    has_missing: bool
    is_high_cardinality: bool

    @classmethod
    def from_feature(cls, encoded: EncodedFeatures, feature_index: int, limits: PackingLimits) -> PackedField:
        feature = encoded.schema.features[feature_index]
        values = encoded.get_values(feature)
        is_present = encoded.is_present(feature)
        has_missing = not is_present.all()
        max_bins = limits.single_feature - has_missing
        if feature.distribution is None and int(values.max()) <= max_bins:
            codes = np.arange(1.0, int(values.max()) + 1)
            return cls(feature_index, Bins(feature, codes, codes), has_missing, is_high_cardinality=False)

        distribution = _summarize_values(
            values[is_present] if has_missing else values, feature.distribution is not None
        )
        is_high_cardinality = len(distribution.lows) > max_bins or bool((distribution.lows < distribution.highs).any())
        if is_high_cardinality and feature.distribution is not None:
            max_bins = limits.numeric_bins - has_missing
            # Bins with a density proportional to the root of the values' density have the least mean width per case.
            distribution = replace(distribution, counts=np.sqrt(distribution.counts * np.gradient(distribution.means)))
        bins = Bins(feature, *distribution.get_bin_bounds(max_bins))
        return cls(feature_index, bins, has_missing, is_high_cardinality)

    @property
    def radix(self) -> int:
        return len(self.bins.lows) + self.has_missing

    @property
    def bin_bounds(self) -> FloatArray:
        """The minimum and maximum value of each digit, of shape (radix, 2). Both are NaN for the missing value."""
        bounds = np.stack([self.bins.lows, self.bins.highs], axis=1)
        return np.vstack([[np.nan, np.nan], bounds]) if self.has_missing else bounds

    def compute_digits(self, encoded: EncodedFeatures) -> Array:
        """Return the digit of each case, as uint8."""
        if self.bins.is_ordered:
            bin_indices = self.bins.transform(encoded)
        else:
            bin_indices = encoded.get_values(self.bins.feature)
            if self.bins.highs.max(initial=0) > len(self.bins.highs):  # the bins are not the codes themselves
                bin_indices = np.searchsorted(self.bins.lows, bin_indices, side="right")
        return (bin_indices if self.has_missing else bin_indices - 1).astype(np.uint8, copy=False)


@dataclass(frozen=True, eq=False)
class Packing:
    """The assignment of features to bytes. Each high-cardinality feature has a byte of its own, after the others."""

    fields_by_byte: list[list[PackedField]]
    layout: ByteLayout

    @classmethod
    def from_cases(cls, encoded: EncodedFeatures, limits: PackingLimits, n_jobs: int | None) -> Packing:
        feature_indices = range(len(encoded.schema.features))

        def build_fields(chunk: slice) -> list[PackedField]:
            return [PackedField.from_feature(encoded, index, limits) for index in feature_indices[chunk]]

        chunks = map_chunks(build_fields, len(feature_indices), 1 + 10**5 // len(encoded), n_jobs)
        fields = [field for chunk in chunks for field in chunk]
        exact_fields = [field for field in fields if not field.is_high_cardinality]
        exact_bytes = _assign_fields_to_bytes(exact_fields, limits.shared)
        fields_by_byte = exact_bytes + [[field] for field in fields if field.is_high_cardinality]
        return cls(fields_by_byte, _build_layout(fields_by_byte, len(exact_bytes)))

    def pack_codes(self, encoded: EncodedFeatures, n_jobs: int | None) -> Array:
        """Return the bytes of the cases, padded as in `PackedCases`."""
        codes = allocate_codes(len(encoded), len(self.fields_by_byte))

        def pack_rows(rows: slice) -> None:
            chunk = encoded.take(rows)
            for byte, byte_fields in enumerate(self.fields_by_byte):
                byte_codes = byte_fields[-1].compute_digits(chunk)
                for field in byte_fields[-2::-1]:
                    byte_codes = byte_codes * np.uint8(field.radix) + field.compute_digits(chunk)
                codes[rows, byte] = byte_codes

        map_chunks(pack_rows, len(encoded), _ROWS_PER_CHUNK, n_jobs)
        return as_readonly_array(codes, np.uint8)

    def gather_raw_values(self, encoded: EncodedFeatures, n_jobs: int | None) -> Array:
        """Return the values of the high-cardinality features, as in `PackedCases`."""
        features = [field.bins.feature for (field,) in self.fields_by_byte[self.layout.exact_byte_count :]]
        raw_values = np.empty((len(encoded), len(features)))

        def copy_rows(rows: slice) -> None:
            raw_values[rows] = encoded.take(rows).to_matrix(features)

        if features:
            map_chunks(copy_rows, len(encoded), _ROWS_PER_CHUNK // 8, n_jobs)
        return as_readonly_array(raw_values)


def _summarize_values(values: Array, is_numeric: bool) -> NumericDistribution:
    """Return a histogram that covers the non-missing `values`. For a continuous number, a sample gives its edges."""
    if is_numeric and len(values) > 2 * _BIN_SAMPLE_SIZE:
        sample = NumericDistribution.from_values(values[:: len(values) // _BIN_SAMPLE_SIZE])
        if (sample.lows < sample.highs).any():
            edges = np.concatenate([[values.min()], sample.lows[1:], [values.max()]])
            return replace(sample, lows=edges[:-1], highs=edges[1:])
    return NumericDistribution.from_values(values)


def allocate_codes(case_count: int, byte_count: int) -> Array:
    """Allocate `PackedCases.codes`."""
    return np.zeros((case_count + MATRIX_TILE_SIZE, byte_count), np.uint8)


def build_query_batch(
    layout: ByteLayout, measures: Measures, queries: Queries, lane_count: int | None = None
) -> QueryBatch:
    """Compute the loss tables of `queries` for `layout`, zero-padded to `lane_count` columns."""
    entry_count = int(layout.entry_offsets[-1])
    # One allocation holds the three tables and two rows of scratch.
    buffer = np.zeros((entry_count + 4 + queries.values.shape[1], lane_count or len(queries)), np.int32)
    tables = LossTables(buffer[:entry_count], buffer[entry_count : entry_count + 2], buffer[entry_count + 2 : -2])
    batch = QueryBatch(measures.arrays, queries.values, queries.weights, tables)
    fill_loss_tables(layout, batch, buffer[-2:], np.empty((3 + measures.arrays.points.shape[1], len(queries))))
    return batch


def _assign_fields_to_bytes(fields: list[PackedField], max_value_count: int) -> list[list[PackedField]]:
    """Group `fields` into bytes by first-fit decreasing bin packing."""
    fields_by_byte: list[list[PackedField]] = []
    value_counts: list[int] = []
    for field in sorted(fields, key=lambda field: -field.radix):
        for byte, value_count in enumerate(value_counts):
            if value_count * field.radix <= max_value_count:
                fields_by_byte[byte].append(field)
                value_counts[byte] *= field.radix
                break
        else:
            fields_by_byte.append([field])
            value_counts.append(field.radix)
    return fields_by_byte


def _build_layout(fields_by_byte: list[list[PackedField]], exact_byte_count: int) -> ByteLayout:
    fields = [field for byte_fields in fields_by_byte for field in byte_fields]
    entry_counts = [prod(field.radix for field in byte_fields) for byte_fields in fields_by_byte]
    return ByteLayout(
        feature_indices=as_readonly_array([field.feature_index for field in fields], np.int64),
        field_offsets=as_readonly_array(np.cumsum([0, *map(len, fields_by_byte)]), np.int64),
        entry_offsets=as_readonly_array(np.cumsum([0, *entry_counts]), np.uint32),
        bin_offsets=as_readonly_array(np.cumsum([0, *(field.radix for field in fields)]), np.int64),
        bin_bounds=as_readonly_array(np.vstack([field.bin_bounds for field in fields])),
        exact_byte_count=exact_byte_count,
    )
