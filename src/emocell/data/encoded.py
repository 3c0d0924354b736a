"""Encoded feature arrays of cases or designs, and their transformation to bin indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import Array, BoolArray, FloatArray, IntArray, as_readonly_array
from emocell.data.colors import compute_color_component, decode_colors
from emocell.data.schema import Feature, Schema
from emocell.data.terms import TermSets, hash_terms
from emocell.data.vectors import project_vectors
from emocell.kernels.histogram import digitize_values


@dataclass(frozen=True, eq=False)
class EncodedFeatures:
    """The encoded feature columns of some rows.

    Attributes
    ----------
    schema : Schema
    arrays : mapping of str to ndarray of shape (row_count,)
        Codes with 0 for missing values, or numbers with NaN. Text is strings with None, and vectors have a second axis.
        A query may omit columns.
    row_count : int
    is_unspecified : mapping of str to ndarray of shape (row_count,)
        In a list of designs, whether each design omits the column, as distinct from giving a missing value.
    """

    schema: Schema
    arrays: Mapping[str, Array]
    row_count: int
    is_unspecified: Mapping[str, BoolArray] = field(default_factory=dict)
    _terms: dict[str, TermSets] = field(default_factory=dict, init=False, repr=False)
    _colors: dict[str, FloatArray] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # The cached terms of a subset refer to those of all rows.
        return EncodedFeatures, (self.schema, self.arrays, self.row_count, self.is_unspecified)

    def __len__(self) -> int:
        return self.row_count

    def take(self, rows: slice | IntArray) -> EncodedFeatures:
        """Return the given `rows`."""
        row_count = len(range(self.row_count)[rows]) if isinstance(rows, slice) else len(rows)
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        is_unspecified = {name: mask[rows] for name, mask in self.is_unspecified.items()}
        subset = EncodedFeatures(self.schema, arrays, row_count, is_unspecified)
        subset._terms.update({name: terms[rows] for name, terms in self._terms.copy().items()})
        subset._colors.update({name: lab[rows] for name, lab in self._colors.copy().items()})
        return subset

    def get_array(self, name: str) -> Array:
        """Return the column `name`, which is all missing if it is omitted."""
        encoded = self.arrays.get(name)
        return self.schema.columns[name].make_missing_array(self.row_count) if encoded is None else encoded

    def compute_value_keys(self, name: str) -> Array:
        """Return one number per row that is equal for equal values of the column `name`, and otherwise almost never."""
        encoded = self.arrays[name]
        if encoded.ndim == 2:
            multipliers = np.random.default_rng(0).integers(2**64, size=encoded.shape[1], dtype=np.uint64) | 1
            return np.asarray(np.einsum("ij,j->i", encoded.view(np.uint32), multipliers))
        return hash_terms([text or "" for text in encoded]) if encoded.dtype == object else encoded

    def get_terms(self, name: str) -> TermSets:
        """Return the tags, words or prefixes of the column `name`."""
        if name not in self._terms:
            column = self.schema.columns[name]
            self._terms[name] = TermSets.from_encoded(column.kind, column.levels, self.get_array(name))
        return self._terms[name]

    def cache_terms(self, terms: Mapping[str, TermSets]) -> None:
        """Keep `terms` of these rows as the results of `get_terms`, which saves splitting them again."""
        self._terms.update(terms)

    def get_points(self, name: str) -> Array:
        """Return the vectors or CIELAB colours of the column `name`, of shape (row_count, dimension)."""
        column = self.schema.columns[name]
        if column.kind == "vector":
            return self.get_array(name)
        if name not in self._colors:
            self._colors[name] = decode_colors(column.levels, self.get_array(name))
        return self._colors[name]

    def get_values(self, feature: Feature) -> Array:
        """Return the numbers or codes of `feature`, of shape (row_count,). An omitted column is all missing."""
        encoded = self.arrays.get(feature.column)
        if encoded is None:
            is_numeric = feature.distribution is not None
            return np.full(self.row_count, np.nan) if is_numeric else np.zeros(self.row_count, np.uint8)
        if feature.tag is not None:
            return self.get_terms(feature.column).get_term_codes(feature.tag)
        if feature.component is None:
            column = self.schema.columns[feature.column]
            # Whole texts and vectors have no codes, so they get 1.
            return (~column.find_missing(encoded)).view(np.uint8) if column.is_unstructured else encoded
        if feature.axis is not None:
            return project_vectors(encoded, feature.axis)
        return compute_color_component(self.get_points(feature.column), feature.component)

    def is_present(self, feature: Feature) -> BoolArray:
        """Return whether each row has a non-missing value of `feature`."""
        values = self.get_values(feature)
        return values > 0 if feature.distribution is None else ~np.isnan(values)

    def to_matrix(self, features: Sequence[Feature] | None = None) -> FloatArray:
        """Return the numbers and codes as an array of shape (row_count, n_features), with NaN for missing values."""
        features = self.schema.features if features is None else features
        if not features:
            return np.empty((self.row_count, 0))
        values = np.concatenate([self.get_values(feature) for feature in features], dtype=float)
        matrix = values.reshape(len(features), -1)
        if not matrix.all():
            is_categorical = np.array([[feature.distribution is None] for feature in features])
            matrix[(matrix == 0) & is_categorical] = np.nan
        return np.ascontiguousarray(matrix.T)

    def decode_row(self, row_index: int) -> dict[str, Any]:
        """Return the non-missing values of one row, by column name."""
        design = {}
        for name, array in self.arrays.items():
            column = self.schema.columns[name]
            value = array[row_index]
            if column.find_missing(array[row_index : row_index + 1])[0]:
                continue
            if column.has_levels:
                design[name] = column.levels[value - 1]
            elif column.kind == "number":
                design[name] = column.decode_number(value)
            else:
                design[name] = value if column.kind == "text" else value.tolist()
        return design

    def recode(self, schema: Schema) -> EncodedFeatures:
        """Return these rows in the encoding of another `schema`, such as that of a style from another base."""
        arrays = {}
        target_columns = []
        for name in filter(self.arrays.__contains__, schema.feature_column_names):
            source = self.schema.columns[name]
            target = schema.columns[name]
            encoded = self.arrays[name]
            if source is not target and source.has_levels and target.has_levels:
                target, codes = target.encode_levels(source.levels)
                encoded = np.array([0, *codes], np.uint32).take(encoded)
            elif (source.kind, source.dimension) != (target.kind, target.dimension):
                stored = pl.Series(name, encoded.tolist() if source.kind == "text" else encoded)
                target, series = target.encode(source.decode(stored))
                encoded = series.to_numpy()
            arrays[name] = encoded
            target_columns.append(target)
        recoded = EncodedFeatures(schema.with_columns(target_columns), arrays, self.row_count, self.is_unspecified)
        for name, terms in self._terms.copy().items():
            if arrays.get(name) is self.arrays.get(name):
                recoded._terms[name] = terms
        return recoded


@dataclass(frozen=True, eq=False)
class Bins:
    """The bins of one feature. Bin 0 holds missing values, and each other bin a level or a range of numbers.

    `lows[i]` and `highs[i]` are the minimum and maximum number or code in bin `i + 1`.
    """

    feature: Feature
    lows: FloatArray
    highs: FloatArray

    @classmethod
    def from_feature(cls, feature: Feature, schema: Schema, max_bins: int) -> Bins:
        """Create one bin for each level in `schema`, or at most `max_bins` quantile bins for a numeric feature."""
        if feature.distribution is not None:
            return cls(feature, *feature.distribution.get_bin_bounds(max_bins))
        level_count = 2 if feature.tag is not None else len(schema.columns[feature.column].levels)
        codes = np.arange(1.0, level_count + 1)
        return cls(feature, codes, codes)

    def __len__(self) -> int:
        return len(self.lows) + 1

    @property
    def is_ordered(self) -> bool:
        """Whether the bins are ranges of numbers."""
        return self.feature.distribution is not None

    def transform(self, encoded: EncodedFeatures) -> Array:
        """Return the bin index of each row. A level that was added after the bins were created is in bin 0."""
        values = encoded.get_values(self.feature)
        if not self.is_ordered:
            bin_indices = values.astype(np.uint32)
            if values.max(initial=0) >= len(self):
                bin_indices[bin_indices >= len(self)] = 0
            return bin_indices
        bin_indices = np.empty(len(values), np.uint32)
        digitize_values(as_readonly_array(values), as_readonly_array(self.lows), bin_indices)
        return bin_indices


@dataclass(frozen=True, eq=False)
class BinLayout:
    """The bins of several features, numbered consecutively so that they index one flat table."""

    bins: tuple[Bins, ...]

    @cached_property
    def offsets(self) -> IntArray:
        """The flat index of each feature's first bin, followed by the total bin count."""
        return np.cumsum([0, *map(len, self.bins)])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def transform(self, encoded: EncodedFeatures) -> Array:
        """Return the flat bin indices, of shape (n_features, row_count)."""
        flat_indices = np.empty((len(self.bins), len(encoded)), np.uint32)
        for feature_indices, bins, offset in zip(flat_indices, self.bins, self.offsets, strict=False):
            np.add(bins.transform(encoded), np.uint32(offset), out=feature_indices)
        return as_readonly_array(flat_indices, np.uint32)

    def transform_designs(self, encoded: EncodedFeatures) -> Array:
        """Like `transform`, but unspecified features and new levels get the index `len(self)`, not the missing bin."""
        flat_indices = self.transform(encoded).copy()
        for feature_indices, bins, offset in zip(flat_indices, self.bins, self.offsets, strict=False):
            name = bins.feature.column
            if name not in encoded.arrays:
                feature_indices[:] = len(self)
                continue
            if name in encoded.is_unspecified:
                feature_indices[encoded.is_unspecified[name]] = len(self)
            has_new_levels = bins.feature.name == name and len(encoded.schema.columns[name].levels) >= len(bins)
            if has_new_levels:
                feature_indices[(feature_indices == offset) & encoded.is_present(bins.feature)] = len(self)
        return as_readonly_array(flat_indices, np.uint32)
