"""The two local measures that compare a column as a whole: one on sets of terms, and one on points.

Against a missing value, each estimates its mean over the fitted cases from their moments.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse
from scipy.special import erf, stdtr

from emocell.arrays import Array, BoolArray, FloatArray, IntArray, as_readonly_array
from emocell.data.cases import Cases
from emocell.data.encoded import EncodedFeatures
from emocell.data.terms import TERM_KINDS, TermSets
from emocell.data.vectors import sample_vectors
lazy from emocell.kernels import column_losses as kernels

type ColumnMeasure = SetMeasure | PointMeasure
type ColumnValues = SetValues | PointValues

_GRID_STEPS = 2.0**23  # Standardised coordinates are multiples of 1 / _GRID_STEPS.
_MAX_COORDINATE = 1e6
_MISSING_COORDINATE = 1e9
_CHUNK_VALUES = 2**16


@dataclass(frozen=True, eq=False)
class SetMeasure:
    """The cosine of TF-IDF weights for text, Jaccard's index for tags, or the shared depth for paths.

    Attributes
    ----------
    kind : {"tags", "text", "hierarchy"}
    case_count : int
        The fitted cases that have a value.
    term_ids : ndarray of shape (n_terms,)
        The ascending ids of their terms.
    frequencies, mean_weights : ndarray of shape (n_terms,)
        The number of those cases that have each term, and its mean weight over all of them.
    """

    kind: str
    case_count: int
    term_ids: IntArray
    frequencies: FloatArray
    mean_weights: FloatArray

    @classmethod
    def fit(cls, kind: str, terms: TermSets) -> SetMeasure:
        frequencies = terms.count_rows()
        case_count = max(int(np.count_nonzero(terms.codes)), 1)
        term_ids = terms.matrix.term_ids
        weights = cls(kind, case_count, term_ids, frequencies, frequencies)._weight_terms(terms)
        return cls(kind, case_count, term_ids, frequencies, weights.sum(axis=0) / case_count)

    def encode(self, encoded: EncodedFeatures, name: str) -> SetValues:
        """Weight the terms of the column `name`. A term that was not fitted has the frequency 0."""
        terms = encoded.get_terms(name)
        weights = self._weight_terms(terms)
        row_starts = as_readonly_array(weights.indptr, np.int64)
        term_ids = as_readonly_array(terms.matrix.term_ids[weights.indices], np.int64)
        sets = kernels.WeightedSets(row_starts[:-1], row_starts[1:], term_ids, as_readonly_array(weights.data))
        return SetValues(self, sets)

    def get_statistic(self, statistic: FloatArray, term_ids: IntArray) -> FloatArray:
        """Return the entry of `statistic`, one of the arrays of this measure, for each of `term_ids`, or 0."""
        indices = np.searchsorted(self.term_ids, term_ids)
        is_fitted = self.term_ids.take(indices, mode="clip") == term_ids
        return np.asarray(statistic.take(indices, mode="clip") * is_fitted)

    @cached_property
    def mean_size(self) -> float:
        """The mean number of terms of a fitted value."""
        return float(self.frequencies.sum() / self.case_count)

    def _weight_terms(self, terms: TermSets) -> sparse.csr_array:
        counts = terms.matrix.counts[terms.codes]
        weights = np.ones(counts.nnz)
        if self.kind == "text":
            frequencies = self.get_statistic(self.frequencies, terms.matrix.term_ids)
            weights = counts.data * (1 + np.log((1 + self.case_count) / (1 + frequencies)))[counts.indices]
            rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
            weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        return sparse.csr_array((weights, counts.indices, counts.indptr), counts.shape)


@dataclass(frozen=True, eq=False)
class SetValues:
    """The weighted terms of some queries or cases."""

    measure: SetMeasure
    sets: kernels.WeightedSets

    def __getitem__(self, rows: slice | list[int]) -> SetValues:
        starts = as_readonly_array(self.sets.starts[rows], np.int64)
        stops = as_readonly_array(self.sets.stops[rows], np.int64)
        return SetValues(self.measure, self.sets._replace(starts=starts, stops=stops))

    @cached_property
    def is_missing(self) -> BoolArray:
        return np.asarray(self.sets.starts == self.sets.stops)

    @cached_property
    def missing_similarities(self) -> FloatArray:
        """μ of each row and a missing value. It is the exact mean for text, and otherwise a ratio of means."""
        measure = self.measure
        sizes = self.sets.stops - self.sets.starts
        rows = np.repeat(np.arange(len(sizes)), sizes)
        entries = np.arange(len(rows)) + (self.sets.stops - np.cumsum(sizes))[rows]
        mean_weights = measure.get_statistic(measure.mean_weights, self.sets.term_ids[entries])
        overlaps = np.bincount(rows, self.sets.weights[entries] * mean_weights, len(sizes))
        if measure.kind != "text":
            is_jaccard = measure.kind == "tags"
            totals = sizes + measure.mean_size - overlaps if is_jaccard else np.maximum(sizes, measure.mean_size)
            overlaps = overlaps / np.maximum(totals, 1)
        return np.minimum(overlaps, 1.0)

    def compute_pairs(self, cases: ColumnValues, query_indices: IntArray, positions: IntArray) -> FloatArray:
        """Return μ of the rows `query_indices` and the `positions` of `cases`, or 0 where either is missing."""
        assert isinstance(cases, SetValues)
        out = np.empty(len(positions))
        kernels.fill_set_similarities(self._kernel_measure, self.sets, cases.sets, query_indices, positions, out)
        return out

    def add_losses(self, weights: Array, cases: ColumnValues, losses: Array) -> None:
        """Add the loss of each row, of the given integer weight, and each of at most 65,536 `cases` to `losses`."""
        assert isinstance(cases, SetValues)
        overlaps = np.zeros(losses.shape[1])
        kernels.add_set_losses(self._kernel_measure, self.sets, weights, cases._postings, overlaps, losses)

    @property
    def _kernel_measure(self) -> int:
        return {"text": kernels.COSINE, "tags": kernels.JACCARD, "hierarchy": kernels.SHARED_DEPTH}[self.measure.kind]

    @cached_property
    def _postings(self) -> kernels.Postings:
        """The inverted index of a whole result of `SetMeasure.encode`."""
        sizes = self.sets.stops - self.sets.starts
        order = np.argsort(self.sets.term_ids, kind="stable")
        term_ids, offsets = np.unique(self.sets.term_ids[order], return_index=True)
        return kernels.Postings(
            term_ids=as_readonly_array(term_ids, np.int64),
            offsets=as_readonly_array(np.append(offsets, len(order)), np.int64),
            positions=as_readonly_array(np.repeat(np.arange(len(sizes)), sizes)[order], np.uint16),
            weights=as_readonly_array(self.sets.weights[order]),
            set_sizes=as_readonly_array(sizes),
        )


@dataclass(frozen=True, eq=False)
class PointMeasure:
    """2Φ(−‖a − b‖ / scale), where `scale` is the root mean square distance between two random cases."""

    center: FloatArray
    scale: float
    effective_dimension: float  # (tr Σ)² / tr Σ², for the covariance Σ of the cases

    @classmethod
    def fit(cls, points: Array) -> PointMeasure:
        """Fit `points`, of shape (n_cases, dimension), whose missing rows are NaN."""
        is_present = ~np.isnan(points[:, 0])
        if not is_present.any():  # A training fold can lack every value of a sparse column.
            return cls(np.zeros(points.shape[1]), 1.0, 1.0)
        points = points if is_present.all() else points[is_present]
        center = points.mean(axis=0, dtype=float)
        chunks = np.array_split(points, points.size // _CHUNK_VALUES + 1)
        variance = sum(np.square(chunk - center).sum() for chunk in chunks) / len(points)
        # If all cases are equal, any other point has the similarity 0.
        scale = max(float(np.sqrt(2 * variance)), 1e-9 * float(np.abs(center).max()), 1e-30)
        sample = (sample_vectors(points) - center) / scale
        gram = sample @ sample.T if len(sample) < sample.shape[1] else sample.T @ sample
        return cls(center, scale, max(float(gram.trace() ** 2 / (np.square(gram).sum() + 1e-300)), 1.0))

    def encode(self, encoded: EncodedFeatures, name: str) -> PointValues:
        """Standardise the points of the column `name`."""
        points = encoded.get_points(name)
        coordinates = np.empty(points.shape, np.float32)
        chunk_size = _CHUNK_VALUES // points.shape[1]
        for start in range(0, len(points), chunk_size):
            steps = (points[start : start + chunk_size] - self.center) * (_GRID_STEPS / self.scale)
            steps = np.rint(steps, out=steps).clip(-_MAX_COORDINATE * _GRID_STEPS, _MAX_COORDINATE * _GRID_STEPS)
            np.multiply(steps, 1 / _GRID_STEPS, out=coordinates[start : start + chunk_size])
        coordinates[np.isnan(points[:, 0])] = _MISSING_COORDINATE
        return PointValues(self, as_readonly_array(coordinates, np.float32))


@dataclass(frozen=True, eq=False)
class PointValues:
    """The standardised points of some queries or cases. The methods are those of `SetValues`."""

    measure: PointMeasure
    coordinates: Array  # (n_rows, dimension) of float32

    def __getitem__(self, rows: slice | list[int]) -> PointValues:
        return PointValues(self.measure, as_readonly_array(self.coordinates[rows], np.float32))

    @cached_property
    def is_missing(self) -> BoolArray:
        return np.asarray(self.coordinates[:, 0] == _MISSING_COORDINATE)

    @cached_property
    def missing_similarities(self) -> FloatArray:
        """Treat the squared distance to a case as gamma-distributed. The mean of μ is then a tail of Student's t."""
        squared_norms = np.square(self.coordinates, dtype=float).sum(axis=1)
        means = squared_norms + 0.5  # The standardised cases have the total variance 1/2.
        variances = (2 * squared_norms + 0.5) / self.measure.effective_dimension
        return np.asarray(2 * stdtr(2 * means**2 / variances, -np.sqrt(means)))

    def compute_pairs(self, cases: ColumnValues, query_indices: IntArray, positions: IntArray) -> FloatArray:
        assert isinstance(cases, PointValues)
        out = np.empty(len(positions))
        kernels.fill_point_similarities(self.coordinates, cases.coordinates, query_indices, positions, out)
        return out

    def add_losses(self, weights: Array, cases: ColumnValues, losses: Array) -> None:
        assert isinstance(cases, PointValues)
        kernels.add_point_losses(self.coordinates, weights, cases.coordinates, losses)

    def build_bounds(self, cases: PointValues, dot_products: Array) -> kernels.PointBounds:
        """Return the inputs of a lower bound on the losses, from the float32 `dot_products` with `cases`."""
        return kernels.PointBounds(dot_products, self._reduced_norms, cases._reduced_norms, _tabulate_dissimilarities())

    @cached_property
    def _reduced_norms(self) -> Array:
        """The squared norms, less a bound on this row's share of the rounding error of ‖a‖² + ‖b‖² − 2 a·b."""
        relative_error = (self.coordinates.shape[1] + 8) * np.finfo(np.float32).eps
        return as_readonly_array(np.vecdot(self.coordinates, self.coordinates) * (1 - relative_error), np.float32)


@cache
def _tabulate_dissimilarities() -> FloatArray:
    distances = np.arange(6 * kernels.DISTANCE_STEPS) / kernels.DISTANCE_STEPS
    return as_readonly_array(np.maximum(erf(distances / np.sqrt(2)) - 1e-6, 0))  # The margin covers float32 rounding.


def fit_column_measures(cases: Cases, *, has_level_points: bool) -> dict[str, ColumnMeasure]:
    """Fit a measure for each feature column that is not compared feature by feature.

    Rated tags are compared by their level points, provided that every tag is a feature.
    """
    schema = cases.schema
    measures: dict[str, ColumnMeasure] = {}
    for name, column in schema.feature_columns.items():
        if column.kind in ("color", "vector"):
            measures[name] = PointMeasure.fit(cases.encoded.get_points(name))
        elif column.kind in TERM_KINDS and (terms := cases.encoded.get_terms(name)).codes.any():
            feature_count = sum(feature.column == name for feature in schema.features)
            if not (column.kind == "tags" and has_level_points and len(column.tags) <= feature_count):
                measures[name] = SetMeasure.fit(column.kind, terms)
    return measures


def compute_pair_similarities(
    queries: ColumnValues, cases: ColumnValues, query_indices: IntArray, positions: IntArray
) -> FloatArray:
    """Return μ for each pair of an entry of `query_indices` and one of `positions`."""
    query_indices = as_readonly_array(query_indices, np.int64)
    similarities = queries.compute_pairs(cases, query_indices, as_readonly_array(positions, np.int64))
    if (is_missing := cases.is_missing[positions]).any():
        similarities[is_missing] = queries.missing_similarities[query_indices[is_missing]]
    return similarities
