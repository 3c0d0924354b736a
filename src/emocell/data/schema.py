"""The schema of a catalog: the role of each column, the features, and the distribution of their values."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import polars as pl

from emocell.arrays import Array, FloatArray, IntArray
from emocell.data.colors import COLOR_COMPONENTS, compute_color_component, decode_colors
from emocell.data.columns import Column, Kind
from emocell.data.keys import is_key_column
from emocell.data.terms import TERM_KINDS, TermSets, hash_terms
from emocell.data.vectors import compute_principal_axes, project_vectors, sample_vectors
from emocell.errors import Argument, InputError, format_list, format_suggestion, format_value
from emocell.io.catalog_format import CatalogFormat, CatalogOptions, ColumnFormat
from emocell.io.parsing import normalize_value
from emocell.io.shop_columns import find_shop_columns
from emocell.parallel import map_chunks
from emocell.validation import as_list

MAX_FEATURES = 5_000
KINDS = ("category", "number", "tags", "text", "hierarchy", "color", "vector")
MAX_TERM_FEATURES = {"tags": 256, "text": 128, "hierarchy": 128}

TAG_PRESENT_CODE = 2  # A tag's codes, which are also its bins, are missing, absent and present.

_MIN_ROWS_FOR_THREADS = 20_000
_MAX_EXACT_VALUES = 2048
_HISTOGRAM_BIN_COUNT = 256
_MAX_KNOTS = 5


@dataclass(frozen=True, eq=False)
class Feature:
    """A column, or one term or component of it, with its distribution when the base was fitted.

    `tag` is a tag, a word or a path's prefix. `component` is one of `COLOR_COMPONENTS`, or names the projection of a
    vector on `axis`. Through these derived features, models see such a column as a bounded number of ordinary ones.

    A numeric feature has a `distribution`. Any other has `counts`, indexed by code. The codes of a tag are 0 for
    missing, 1 for absent and 2 for present.
    """

    column: str
    tag: str | None = None
    distribution: NumericDistribution | None = None
    counts: FloatArray | None = None
    component: str | None = None
    axis: FloatArray | None = None
    search_size: int = 1  # The number of terms among which a style found this one. Its tests correct for that.

    @property
    def name(self) -> str:
        """The column's name, followed by the tag or the component if there is one."""
        suffix = self.component if self.tag is None else self.tag
        return self.column if suffix is None else f"{self.column}: {suffix}"

    @cached_property
    def support(self) -> tuple[FloatArray, FloatArray]:
        """The observed numbers or codes, and their proportions among the non-missing values."""
        if self.distribution is not None:
            return self.distribution.means, self.distribution.counts / self.distribution.counts.sum()
        counts = cast(FloatArray, self.counts)
        codes = np.flatnonzero(counts[1:]) + 1
        return codes.astype(float), counts[codes] / max(counts[1:].sum(), 1)


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a catalog, with their roles and encodings.

    Attributes
    ----------
    columns : mapping of str to Column
        Every column except the ids, in the catalog's order.
    features : tuple of Feature
    id_columns : tuple of str
    has_serial_ids : bool
        Whether the ids were generated, rather than read from the catalog.
    group : str or None
        The column that the user named as marking variants of one design.
    catalog_options : CatalogOptions
        The reader options that apply to later batches and queries.
    infers_groups : bool
        Whether the dependence among the rows is measured, because the user gave no `group` argument.
    """

    columns: Mapping[str, Column]
    features: tuple[Feature, ...]
    id_columns: tuple[str, ...]
    has_serial_ids: bool
    group: str | None
    catalog_options: CatalogOptions = field(default_factory=CatalogOptions)
    infers_groups: bool = False

    @cached_property
    def feature_column_names(self) -> tuple[str, ...]:
        """The names of the columns that have a feature."""
        return tuple(self.feature_columns)

    @cached_property
    def feature_columns(self) -> dict[str, Column]:
        """The columns that have a feature, by name."""
        return {feature.column: self.columns[feature.column] for feature in self.features}

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The names of the columns that are neither ids nor features."""
        return tuple(name for name in self.columns if name not in self.feature_columns)

    @cached_property
    def displayed_labels(self) -> tuple[str, ...]:
        """The labels that printed tables and reports show: all but a shop's administrative columns."""
        hidden_labels = find_shop_columns([*self.id_columns, *self.columns]).hidden_labels
        return tuple(name for name in self.labels if name not in hidden_labels)

    @cached_property
    def descriptive_columns(self) -> tuple[str, ...]:
        """The columns that identify a product to a reader: the features that are text, such as titles, and labels."""
        text_features = [name for name, column in self.feature_columns.items() if column.kind == "text"]
        return (*text_features, *self.displayed_labels)

    @cached_property
    def text_columns(self) -> tuple[str, ...]:
        """The names of the columns whose cells must not be parsed as numbers."""
        names = [name for name, column in self.columns.items() if column.kind != "number" and not column.is_untyped]
        return (*self.id_columns, *names)

    @property
    def format(self) -> CatalogFormat:
        """The reader options and the format of each column, as one serialisable value."""
        return CatalogFormat(self.catalog_options, {name: column.format for name, column in self.columns.items()})

    def with_format(self, catalog_format: CatalogFormat) -> Schema:
        """Return a copy with `catalog_format`. A column that it omits gets the format that its levels imply."""
        columns = {
            name: replace(column, format=catalog_format.columns.get(name) or ColumnFormat.from_levels(column.levels))
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns, catalog_options=catalog_format.options)

    def with_columns(self, columns: Iterable[Column]) -> Schema:
        """Return a schema in which `columns` replace those of the same names, or this one if none differs."""
        changed = {column.name: column for column in columns if column is not self.columns[column.name]}
        return replace(self, columns={**self.columns, **changed}) if changed else self

    def decode_level(self, feature: Feature, value: float) -> Any:
        """Convert a number or a non-zero code of `feature` to the value that is displayed."""
        column = self.columns[feature.column]
        if feature.distribution is not None:
            return column.decode_number(value)
        if feature.tag is not None:
            return feature.tag if value == 2 else f"no {feature.tag}"
        return column.levels[int(value) - 1] if column.has_levels else "as a whole"


def resolve_name(name: object, valid_names: Collection[str], parameter: str, noun: str = "column") -> str:
    """Return the entry of `valid_names` that equals `name`, or else the only one with the same normalised key.

    The error for an unknown name starts with `parameter`, and calls the entries `noun`.
    """
    if isinstance(name, str) and name in valid_names:
        return name
    key = normalize_value(name)
    matches = [valid_name for valid_name in valid_names if normalize_value(valid_name) == key]
    if len(matches) != 1:
        raise InputError(
            f"{parameter}: there is no {noun} {format_value(name)}. {format_suggestion(name, valid_names)}",
            parameter=parameter,
        )
    return matches[0]


def resolve_names(names: object, valid_names: Collection[str], parameter: str) -> tuple[str, ...]:
    """Apply `resolve_name` to None, one name or several, and remove duplicates."""
    valid_names = dict.fromkeys(valid_names)
    return tuple(dict.fromkeys(resolve_name(name, valid_names, parameter) for name in as_list(names)))


@dataclass(frozen=True)
class ColumnOptions:
    """The validated `features`, `labels`, `kinds` and `group` arguments of `CaseBase`. None means the default."""

    features: tuple[str, ...] | None
    labels: tuple[str, ...]
    kinds: Mapping[str, Kind]
    group: tuple[str, ...] | None

    @classmethod
    def from_arguments(
        cls, column_names: Collection[str], features: object, labels: object, kinds: object, group: object
    ) -> Self:
        """Validate the arguments, and resolve their names among `column_names`."""
        if not isinstance(kinds, Mapping | None):
            raise InputError('kinds must map columns to kinds, as in {"size": "category"}.', parameter="kinds")
        options = cls(
            features=None if features is None else resolve_names(features, column_names, "features"),
            labels=resolve_names(labels, column_names, "labels"),
            kinds={
                resolve_name(name, column_names, "kinds"): cast(Kind, resolve_name(kind, KINDS, "kinds", "kind"))
                for name, kind in (kinds or {}).items()
            },
            group=None if group is None else resolve_names(group, column_names, "group"),
        )
        if conflicts := [name for name in options.features or () if name in options.labels]:
            raise InputError(f"{format_list(conflicts)} cannot be both a feature and a label. Choose one.")
        if len(options.group or ()) > 1:
            raise InputError("group takes one column. Join the columns into one first.", parameter="group")
        return options

    @cached_property
    def _feature_set(self) -> frozenset[str]:
        return frozenset(self.features or ())

    def allows_feature(self, name: str) -> bool:
        """Return whether the column `name` may be a feature."""
        if self.features is not None:
            return name in self._feature_set
        return name not in self.labels and name not in (self.group or ())

    def requires_feature(self, name: str) -> bool:
        """Return whether the user asked for the column `name` to be a feature, whatever its cardinality."""
        return self.allows_feature(name) and (self.features is not None or name in self.kinds)

    def with_labels(self, names: Iterable[str]) -> Self:
        """Return a copy in which the columns `names` are labels, unless they are required features."""
        new_labels = [name for name in names if not self.requires_feature(name)]
        return replace(self, labels=tuple(dict.fromkeys([*self.labels, *new_labels])))


def check_feature_count(column_names: Iterable[str], column_options: ColumnOptions) -> None:
    """Raise if more than `MAX_FEATURES` of `column_names` may be features."""
    if sum(map(column_options.allows_feature, column_names)) > MAX_FEATURES:
        raise InputError(
            t"The catalog has over {MAX_FEATURES:,} features, the limit. Select some with {Argument('features')}."
        )


def assemble_schema(
    columns: Mapping[str, Column],
    encoded_frame: pl.DataFrame,
    id_columns: tuple[str, ...],
    has_serial_ids: bool,
    column_options: ColumnOptions,
    n_jobs: int | None,
    catalog_options: CatalogOptions | None = None,
) -> tuple[Schema, dict[str, TermSets]]:
    """Build the features of `columns`, whose encoded values are in `encoded_frame`. Also return the split terms."""
    names = [
        name
        for name, column in columns.items()
        if column_options.allows_feature(name) and (column.kind != "text" or column_options.kinds.get(name) == "text")
    ]
    shop_labels = find_shop_columns([*id_columns, *columns]).labels
    names = [
        name
        for name in names
        if column_options.requires_feature(name)
        or not (name in shop_labels or is_key_column(columns[name], encoded_frame[name]))
    ]
    check_feature_count(names, column_options)
    terms: dict[str, TermSets] = {}

    def build_features(name: str) -> list[Feature]:
        column = columns[name]
        encoded = encoded_frame[name].to_numpy()
        if column.kind not in TERM_KINDS:
            return _build_features(column, encoded)
        terms[name] = TermSets.from_encoded(column.kind, column.levels, encoded)
        return _build_term_features(column, terms[name])

    features_by_column = map_columns(build_features, names, len(encoded_frame), n_jobs)
    features = tuple(feature for column_features in features_by_column for feature in column_features)
    if not features:
        raise InputError(
            t"The catalog has no feature to compare: each column is an id, a label, empty, or text that differs in "
            t"most rows. Name the features with {Argument('features')}, or declare a column of titles as in "
            t"{Argument('kinds', {'title': 'text'})}."
        )
    group = next(iter(column_options.group or ()), None)
    catalog_options = catalog_options or CatalogOptions()
    infers_groups = column_options.group is None
    return Schema(columns, features, id_columns, has_serial_ids, group, catalog_options, infers_groups), terms


def map_columns[T](function: Callable[[str], T], names: list[str], row_count: int, n_jobs: int | None) -> list[T]:
    """Apply `function` to each of the column `names`, on `n_jobs` threads if `row_count` is large."""
    chunk_size = 1 if row_count > _MIN_ROWS_FOR_THREADS else max(len(names), 1)
    chunks = map_chunks(lambda chunk: list(map(function, names[chunk])), len(names), chunk_size, n_jobs)
    return [result for chunk in chunks for result in chunk]


def _build_features(column: Column, encoded: Array) -> list[Feature]:
    """Return the features of `column`: none if it is empty, one for each component, or else one."""
    if column.kind == "number":
        is_empty = encoded.dtype.kind == "f" and np.isnan(encoded).all()
        return [] if is_empty else [Feature(column.name, distribution=NumericDistribution.from_values(encoded))]
    if column.kind == "category":
        counts = np.bincount(encoded, minlength=len(column.levels) + 1).astype(float)
        return [Feature(column.name, counts=counts)] if column.levels else []
    if column.find_missing(encoded).all():
        return []
    if column.kind == "color":
        lab = decode_colors(column.levels, encoded)
        return [
            Feature(column.name, distribution=NumericDistribution.from_values(values), component=component)
            for component in COLOR_COMPONENTS
            if not np.isnan(values := compute_color_component(lab, component)).all()
        ]
    sample = sample_vectors(encoded)
    return [
        Feature(column.name, None, NumericDistribution.from_values(project_vectors(sample, axis)), None, f"PC{i}", axis)
        for i, axis in enumerate(compute_principal_axes(sample), 1)
    ]


def _build_term_features(column: Column, terms: TermSets) -> list[Feature]:
    """Return a feature for each of the most frequent terms, in the order of their keys."""
    spellings = terms.matrix.spellings
    frequencies = terms.count_rows()
    if column.kind == "tags":  # These include rated tags that no case has.
        spellings = list(column.tags.values())
        frequencies_by_id = dict(zip(terms.matrix.term_ids.tolist(), frequencies, strict=True))
        frequencies = np.array([frequencies_by_id.get(term_id, 0.0) for term_id in hash_terms(spellings).tolist()])
    indices = np.argsort(-frequencies, kind="stable")[: MAX_TERM_FEATURES[column.kind]]
    if column.kind == "text":  # A word of one case predicts nothing, but the column needs a feature.
        indices = indices[: max(np.count_nonzero(frequencies > 1), 1)]
    present_count = np.count_nonzero(terms.codes)
    missing_count = len(terms.codes) - present_count
    return [
        Feature(
            column.name,
            spellings[index],
            counts=np.array([missing_count, present_count - frequencies[index], frequencies[index]]),
        )
        for index in sorted(indices.tolist(), key=lambda index: normalize_value(spellings[index]))
    ]


@dataclass(frozen=True, eq=False)
class NumericDistribution:
    """A histogram with one bin for each distinct value or, above 2,048 values, about 256 quantile bins.

    Attributes
    ----------
    lows, highs, means, counts : ndarray of shape (n_bins,)
        The minimum, maximum, mean and row count of each bin, in increasing order of value.
    sd : float
        The standard deviation of the column.
    """

    lows: FloatArray
    highs: FloatArray
    means: FloatArray
    counts: FloatArray
    sd: float
    _bounds_by_max_bins: dict[int, tuple[FloatArray, FloatArray]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_values(cls, numbers: Array) -> NumericDistribution:
        """Build the histogram of `numbers`, ignoring NaN."""
        values, counts = count_distinct_numbers(numbers)
        if not len(values):
            return cls(np.zeros(1), np.zeros(1), np.zeros(1), np.ones(1), 0.0)
        mean = (values * counts).sum() / counts.sum()
        sd = float(np.sqrt(((values - mean) ** 2 * counts).sum() / counts.sum()))
        if len(values) <= _MAX_EXACT_VALUES:
            return cls(values, values, values, counts, sd)
        starts = _find_bin_starts(counts, _HISTOGRAM_BIN_COUNT)
        bin_counts = np.add.reduceat(counts, starts)
        bin_means = np.add.reduceat(values * counts, starts) / bin_counts
        return cls(*_get_bounds(values, values, starts), bin_means, bin_counts, sd)

    @property
    def range(self) -> float:
        """The maximum minus the minimum."""
        return float(self.highs[-1] - self.lows[0])

    def get_bin_bounds(self, max_bins: int) -> tuple[FloatArray, FloatArray]:
        """Return the minimum and the maximum of each of at most `max_bins` quantile bins."""
        if max_bins not in self._bounds_by_max_bins:
            starts = _find_bin_starts(self.counts, max_bins)
            self._bounds_by_max_bins[max_bins] = _get_bounds(self.lows, self.highs, starts)
        return self._bounds_by_max_bins[max_bins]

    def compute_knots(self) -> FloatArray:
        """Return up to five knots for a piecewise-linear basis: the distinct values, or the extremes and quartiles."""
        if len(self.means) <= _MAX_KNOTS:
            return self.means
        return np.unique(np.append(self.get_bin_bounds(_MAX_KNOTS - 1)[0], self.highs[-1]))


def count_distinct_numbers(numbers: Array) -> tuple[FloatArray, FloatArray]:
    """Return the sorted distinct values of `numbers`, without NaN, and their counts."""
    if numbers.dtype.kind in "iu" and numbers.itemsize <= 2 and len(numbers):
        min_value = int(numbers.min())
        counts = np.bincount(np.subtract(numbers, min_value, dtype=np.intp))
        return (np.flatnonzero(counts) + min_value).astype(float), counts[counts > 0].astype(float)
    values, counts = np.unique(numbers.astype(float, copy=False), return_counts=True)
    is_present = ~np.isnan(values)
    return values[is_present], counts[is_present].astype(float)


def compute_bin_edges(values: FloatArray, counts: Array, max_bins: int) -> tuple[FloatArray, FloatArray]:
    """Return the minimum and the maximum of at most `max_bins` quantile bins of the sorted distinct `values`."""
    return _get_bounds(values, values, _find_bin_starts(counts.astype(float), max_bins))


def _get_bounds(lows: FloatArray, highs: FloatArray, starts: IntArray) -> tuple[FloatArray, FloatArray]:
    return lows[starts], highs[np.append(starts[1:], len(highs)) - 1]


def _find_bin_starts(counts: FloatArray, max_bins: int) -> IntArray:
    """Return the index in `counts` at which each bin starts.

    A dominant value gets a bin of its own, and the other values are divided into bins of about equal count.
    """
    if len(counts) <= max_bins:
        return np.arange(len(counts))
    dominant_indices = np.flatnonzero(counts > counts.sum() * max(2 / max_bins, 0.05))
    other_counts = counts.copy()
    other_counts[dominant_indices] = 0
    mid_quantiles = (np.cumsum(other_counts) - other_counts / 2) / other_counts.sum()
    for quantile_count in range(max_bins - len(dominant_indices), 0, -1):
        quantile_starts = np.searchsorted(mid_quantiles, np.arange(quantile_count) / quantile_count)
        candidates = np.concatenate([quantile_starts, dominant_indices, dominant_indices + 1])
        starts = np.flatnonzero(np.bincount(candidates)[: len(counts)])
        if len(starts) <= max_bins:
            break
    return starts[:max_bins]
