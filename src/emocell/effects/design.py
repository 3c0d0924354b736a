"""The design matrix of quantification theory type I: one block of centred columns for each feature."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from emocell.arrays import FloatArray, IntArray
from emocell.data.encoded import Bins, EncodedFeatures
from emocell.data.filters import get_bin_level
from emocell.data.schema import Feature, Schema
from emocell.errors import Argument, InputError

MAX_LEVELS = 100
MAX_PARAMETERS = 1_000
_MAX_PALETTE_SIZE = 12
_MIN_PRODUCTS_PER_COLOR = 3  # on average
_MAX_UNBINNED_VALUES = 7
_NUMERIC_BIN_COUNT = 4


class Term(NamedTuple):
    """One feature's columns in a design. A term without levels marks the feature's missing values."""

    feature: Feature
    feature_index: int  # In the schema.
    levels: tuple[object, ...]
    counts: IntArray  # (n_levels,)
    coding: FloatArray  # (n_levels, n_columns): the mean of each column among the products of a level.


@dataclass(frozen=True, eq=False)
class Design:
    """The terms of some products.

    Attributes
    ----------
    terms : tuple of Term
        The features, followed by their indicators of missing values.
    matrix : ndarray of shape (n_products, n_columns)
        Columns with mean 0 and norm 1. A feature's columns are 0 where it is missing.
    omitted : dict of str to str
        The reason why each other feature has no term.
    """

    terms: tuple[Term, ...]
    matrix: FloatArray
    omitted: dict[str, str]

    @classmethod
    def from_cases(cls, encoded: EncodedFeatures, palettes: Collection[str] = ()) -> Self:
        """Code each category and each colour column in `palettes` as dummy variables, and numbers as linear terms."""
        coded_features = []
        missing_indicators = []
        omitted = {}
        column_count = 0
        for index, feature in _list_features(encoded.schema, palettes):
            if feature.axis is not None:
                omitted[feature.column] = "a vector has no levels"
                continue
            coded = _code_feature(encoded, feature, index)
            if isinstance(coded, str):
                omitted[feature.name] = coded
                continue
            coded_features.append(coded)
            column_count += coded[1].shape[1]
            if column_count > MAX_PARAMETERS:
                raise InputError(
                    t"Effects are limited to {MAX_PARAMETERS:,} parameters: one for each number, and one for each "
                    t"level after a category's first. Select fewer features with {Argument('features')}."
                )
            is_present = encoded.is_present(feature)
            if not is_present.all():
                column = (is_present - is_present.mean())[:, None]
                term = Term(feature, index, (), np.zeros(0, int), np.zeros((0, 1)))
                missing_indicators.append((term, column / np.linalg.norm(column)))
        blocks = coded_features + missing_indicators
        matrix = np.hstack([np.zeros((len(encoded), 0)), *(columns for _, columns in blocks)])
        return cls(tuple(term for term, _ in blocks), matrix, omitted)

    @cached_property
    def widths(self) -> IntArray:
        """The number of columns of each term."""
        return np.array([term.coding.shape[1] for term in self.terms], int)

    @cached_property
    def columns(self) -> list[IntArray]:
        """The column indices of each term."""
        return [np.arange(start, stop) for start, stop in pairwise([0, *np.cumsum(self.widths)])]

    @cached_property
    def batches(self) -> list[tuple[IntArray, IntArray]]:
        """For each distinct width, the indices of its terms, and their columns with shape (n_terms, width)."""
        index_batches = [np.flatnonzero(self.widths == width) for width in set(self.widths.tolist())]
        return [(indices, np.array([self.columns[index] for index in indices])) for indices in index_batches]

    @cached_property
    def scatter(self) -> FloatArray:
        """The correlation matrix of the columns."""
        return self.matrix.T @ self.matrix

    def get_columns(self, term_indices: list[int]) -> IntArray:
        """Return the concatenated column indices of the given terms."""
        return np.concatenate([np.zeros(0, int), *(self.columns[index] for index in term_indices)])


def find_palettes(encoded: EncodedFeatures) -> list[str]:
    """Return the colour columns with few distinct values, whose lightness, chroma and hue would be nearly collinear."""
    palettes = []
    for name, column in encoded.schema.feature_columns.items():
        if column.kind == "color":
            counts = np.bincount(encoded.arrays[name])[1:]
            if np.count_nonzero(counts) <= min(_MAX_PALETTE_SIZE, counts.sum() / _MIN_PRODUCTS_PER_COLOR):
                palettes.append(name)
    return palettes


def _list_features(schema: Schema, palettes: Collection[str]) -> list[tuple[int, Feature]]:
    """Return the features with their indices in `schema`. One category replaces the components of a palette."""
    features: dict[object, tuple[int, Feature]] = {}
    for index, feature in enumerate(schema.features):
        if feature.column in palettes:
            features.setdefault(feature.column, (index, Feature(feature.column)))
        else:
            features[index] = index, feature
    return list(features.values())


def _code_feature(encoded: EncodedFeatures, feature: Feature, index: int) -> tuple[Term, FloatArray] | str:
    """Return the term and the columns of `feature`, or the reason why it has none."""
    is_present = encoded.is_present(feature)
    values = encoded.get_values(feature)[is_present].astype(float)
    if not len(values) or not np.ptp(values):
        return "constant among the rated products"

    has_few_values = feature.distribution is None or len(feature.distribution.lows) <= _MAX_UNBINNED_VALUES
    bins = Bins.from_feature(feature, encoded.schema, _MAX_UNBINNED_VALUES if has_few_values else _NUMERIC_BIN_COUNT)
    bin_indices = bins.transform(encoded)[is_present]
    bin_counts = np.bincount(bin_indices)
    occupied_bins = np.flatnonzero(bin_counts)
    if len(occupied_bins) > MAX_LEVELS:
        return f"over {MAX_LEVELS} levels"
    counts = bin_counts[occupied_bins]
    codes = (np.cumsum(bin_counts > 0) - 1)[bin_indices]

    if bins.is_ordered:
        scaled = (values - values.min()) / np.ptp(values)
        present_columns = (scaled - scaled.mean())[:, None]
        coding = (np.bincount(codes, present_columns[:, 0]) / counts)[:, None]
    else:
        coding = (np.eye(len(counts)) - counts / counts.sum())[:, 1:]
        present_columns = coding[codes]
    norms = np.linalg.norm(present_columns, axis=0)
    columns = np.zeros((len(encoded), len(norms)))
    columns[is_present] = present_columns / norms
    levels = tuple(get_bin_level(encoded.schema, bins, bin_index) for bin_index in occupied_bins.tolist())
    return Term(feature, index, levels, counts, coding / norms), columns
