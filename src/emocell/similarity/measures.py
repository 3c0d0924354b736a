"""The fitted similarity function: a local measure and a weight for each feature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from emocell.arrays import Array, BoolArray, FloatArray, IntArray, as_readonly_array
from emocell.data.columns import Column
from emocell.data.encoded import Bins, EncodedFeatures
from emocell.data.ratings import FeatureRatings
from emocell.data.schema import Feature, Schema, resolve_name
from emocell.display import concat_columns
from emocell.emotion.level_points import FeatureEffect, LevelPoints
from emocell.errors import Argument, InputError, format_list, format_suggestion, format_value
from emocell.io.catalog import read_typed_frame
from emocell.io.dataframes import get_pandas_index
from emocell.kernels.local_similarity import (
    EQUAL,
    LEVEL_CELL,
    NUMBER_CELL,
    RANGE,
    TABLE,
    MeasureArrays,
    fill_local_similarities,
)
from emocell.similarity.column_measures import ColumnMeasure, ColumnValues
lazy from emocell.cells.fitting import fit_cell_parameters

MAX_TABLE_LEVELS = 2_000

WEIGHT_SCALE = 2**30
"""The integer weights of a query sum to this, up to rounding."""

_MAX_WEIGHT = 1e100
_MIN_RELATIVE_WEIGHT = 0.01  # the floor on a learned weight, as a fraction of the mean
_DISPLAYED_BIN_COUNT = 8


@dataclass(frozen=True, eq=False)
class Queries:
    """Encoded queries with their fixed-point weights."""

    values: FloatArray  # (n_queries, n_features), NaN where unspecified
    weights: Array  # (n_queries, n_features) of int32, 0 where unspecified
    total_weights: Array  # (n_queries, 1)
    # The columns that are compared as a whole. The first feature of each has the column's weight, and a placeholder.
    columns: Mapping[str, ColumnValues] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: slice | list[int]) -> Queries:
        values = self.values[rows]
        weights = self.weights[rows]
        if not isinstance(rows, slice):  # these are copies
            values.flags.writeable = weights.flags.writeable = False
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Queries(values, weights, self.total_weights[rows], columns)

    def losses_to_similarities(self, losses: Array) -> FloatArray:
        """Convert integer losses, of shape (n_queries, n_cases), to similarities."""
        return np.asarray((self.total_weights - losses) / self.total_weights)


@dataclass(frozen=True, eq=False)
class _FeatureMeasure:
    """One feature's part of `MeasureArrays`."""

    kind: int
    scale: float = 0.0
    points: FloatArray | None = None
    table: FloatArray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False)
class Measures:
    """The local measures and weights of the features of a schema.

    Attributes
    ----------
    level_points : LevelPoints or None
        The points of the levels in the emotion space. None selects Gower's measures.
    custom_tables : mapping of str to ndarray
        The user's similarity tables, by column name.
    weights : ndarray of shape (n_features,)
    densities : tuple of FeatureEffect, or None
        For each feature, a factor on its weight as a function of the query's value.
    column_measures : mapping of str to SetMeasure or PointMeasure
        The columns that a query compares as a whole, with the summed weight of their features. The local measures of
        those features then serve only kriging and the average rule.
    """

    schema: Schema
    level_points: LevelPoints | None
    custom_tables: Mapping[str, FloatArray]
    weights: FloatArray
    densities: tuple[FeatureEffect, ...] | None
    column_measures: Mapping[str, ColumnMeasure] = field(default_factory=dict)

    @cached_property
    def first_feature_indices(self) -> dict[str, int]:
        """The index of the first feature of each column."""
        return {feature.column: index for index, feature in reversed(list(enumerate(self.schema.features)))}

    @cached_property
    def packed_feature_indices(self) -> IntArray:
        """The features that a query compares one by one."""
        return np.flatnonzero([feature.column not in self.column_measures for feature in self.schema.features])

    @cached_property
    def packed(self) -> Measures:
        """The measures of `packed_feature_indices` alone."""
        indices = self.packed_feature_indices
        schema = replace(self.schema, features=tuple(self.schema.features[index] for index in indices))
        points = self.level_points
        points = points and replace(points, schema=schema, effects=tuple(points.effects[index] for index in indices))
        return Measures(schema, points, self.custom_tables, self.weights[indices], None)

    @cached_property
    def arrays(self) -> MeasureArrays:
        """The measures in the layout that the kernels take."""
        measures = [self._build_feature_measure(index) for index in range(len(self.schema.features))]
        no_points = np.empty((0, 1 + len(self.level_points.axes) if self.level_points else 1))
        points = [no_points if measure.points is None else measure.points for measure in measures]
        tables = [measure.table for measure in measures]
        supports = [np.stack(feature.support, axis=1) for feature in self.schema.features]
        offsets = np.cumsum([[0, *map(len, parts)] for parts in (points, tables, supports)], axis=1).T
        return MeasureArrays(
            kinds=as_readonly_array([measure.kind for measure in measures], np.int64),
            scales=as_readonly_array([measure.scale for measure in measures]),
            offsets=as_readonly_array(offsets, np.int64),
            points=as_readonly_array(np.concatenate(points)),
            tables=as_readonly_array(np.concatenate(tables)),
            support=as_readonly_array(np.concatenate(supports)),
        )

    def __getstate__(self) -> dict[str, Any]:
        # Unpickled arrays are writable, which would be a new signature for the kernels to compile.
        return {name: value for name, value in vars(self).items() if name not in ("arrays", "_complete_weights")}

    def _build_feature_measure(self, feature_index: int) -> _FeatureMeasure:
        feature = self.schema.features[feature_index]
        distribution = feature.distribution
        if (table := self.custom_tables.get(feature.column)) is not None:
            return _FeatureMeasure(TABLE, scale=len(table), table=table.ravel())
        if self.level_points is None or (distribution is not None and distribution.sd == 0):
            if distribution is None:
                return _FeatureMeasure(EQUAL)
            return _FeatureMeasure(RANGE, scale=1 / distribution.range if distribution.range else np.inf)

        effect = self.level_points.effects[feature_index]
        axis_scale = self.level_points.axis_scale
        points = effect.points * axis_scale / (compute_effect_size(feature, effect, axis_scale) or np.inf)
        if distribution is None or effect.knots is None:
            return _FeatureMeasure(LEVEL_CELL, points=np.column_stack([np.arange(len(points)), points]))
        curve = np.column_stack([effect.knots, points])
        if len(curve) == 1:  # interpolation needs two knots
            curve = np.vstack([curve, [np.inf, *points[0]]])
        return _FeatureMeasure(NUMBER_CELL, scale=1 / (np.sqrt(8) * distribution.sd), points=curve)

    def build_queries(self, designs: EncodedFeatures) -> Queries:
        """Normalise the weights over the features that each design specifies. Raise if all of those weights are 0."""
        columns = {
            name: measure.encode(designs, name)
            for name, measure in self.column_measures.items()
            if name in designs.arrays
        }
        values = self.build_value_matrix(designs)
        weights = self._query_weights * ~np.isnan(values)
        for feature_index, density in enumerate(self.densities or ()):
            feature_values = designs.get_values(self.schema.features[feature_index])
            weights[:, feature_index] *= density.evaluate(feature_values)[:, 0] + density.offset
        return Queries(as_readonly_array(values), *_round_weights(weights), columns)

    def build_value_matrix(self, encoded: EncodedFeatures) -> FloatArray:
        """Return `encoded` in the form of `Queries.values`."""
        if not self.column_measures:
            return encoded.to_matrix()
        values = np.full((len(encoded), len(self.weights)), np.nan)
        values[:, self.packed_feature_indices] = encoded.to_matrix(self.packed.schema.features)
        for name in filter(encoded.arrays.__contains__, self.column_measures):
            is_missing = encoded.schema.columns[name].find_missing(encoded.arrays[name])
            values[~is_missing, self.first_feature_indices[name]] = 1.0
        return values

    @cached_property
    def _query_weights(self) -> FloatArray:
        weights = self.weights.copy()
        column_weights = self.get_column_weights()
        for name in self.column_measures:
            weights[self.first_feature_indices[name]] = column_weights[name]
        return weights

    def build_complete_query(self, values: list[float]) -> Queries:
        """Like `build_queries`, but faster, for one design that has all its `values`. There must be no `densities`."""
        matrix = np.array([values], float)
        matrix.setflags(write=False)
        return Queries(matrix, *self._complete_weights)

    @cached_property
    def entropies(self) -> FloatArray:
        """The entropy of each feature's support, in nats."""
        supports = (feature.support[1] for feature in self.schema.features)
        return np.array([-proportions @ np.log(proportions) for proportions in supports])

    @cached_property
    def _complete_weights(self) -> tuple[Array, Array]:
        return _round_weights(self.weights[None])

    def compute_local_similarities(
        self, query_values: FloatArray, case_values: FloatArray, feature_indices: ArrayLike | None = None
    ) -> FloatArray:
        """Return μ elementwise, for values that broadcast to (n_pairs, n_columns).

        Column j belongs to feature `feature_indices[j]`, by default feature j.
        """
        query_values, case_values = np.broadcast_arrays(query_values, case_values)
        if feature_indices is None:
            feature_indices = np.arange(query_values.shape[1])
        out = np.empty(query_values.shape)
        fill_local_similarities(
            self.arrays,
            as_readonly_array(feature_indices, np.int64),
            as_readonly_array(query_values),
            as_readonly_array(case_values),
            out,
        )
        return out

    def build_similarity_table(self, column: str) -> pl.DataFrame:
        """Tabulate μ between the levels of a column, the octiles of a number, or the presence and absence of tags."""
        features = {index: feature for index, feature in enumerate(self.schema.features) if feature.column == column}
        feature_index, feature = next(iter(features.items()))
        if column in self.column_measures:
            return self._build_column_table(column)
        if feature.tag is not None:  # the two states of a tag have the codes 1 and 2
            similarities = self.compute_local_similarities(np.ones((1, len(features))), np.full(1, 2.0), list(features))
            tags = [tag_feature.tag for tag_feature in features.values()]
            return pl.DataFrame({"tag": tags, "with and without": similarities[0]})

        values = Bins.from_feature(feature, self.schema, _DISPLAYED_BIN_COUNT).lows
        _check_table_size(column, len(values))
        # Deduplicate by label, since two timestamps can format as the same date.
        values_by_label = {str(self.schema.decode_level(feature, value)): value for value in values}
        labels = list(values_by_label)
        values = np.array(list(values_by_label.values()))
        similarities = self.compute_local_similarities(values[:, None], values, np.full(len(values), feature_index))
        return concat_columns(pl.DataFrame({column: labels}), pl.DataFrame(similarities, labels, orient="row"))

    def _build_column_table(self, name: str) -> pl.DataFrame:
        """Tabulate μ between the distinct lists of tags, paths or colours of a column."""
        column = self.schema.columns[name]
        if not column.has_levels:
            raise InputError(f"{format_value(name)} has the kind {column.kind}, and so no levels. Use similarity().")
        level_count = len(column.levels)
        _check_table_size(name, level_count)
        levels = EncodedFeatures(self.schema, {name: np.arange(1, level_count + 1)}, level_count)
        values = self.column_measures[name].encode(levels, name)
        pairs = (as_readonly_array(indices.ravel(), np.int64) for indices in np.indices((level_count, level_count)))
        similarities = values.compute_pairs(values, *pairs).reshape(level_count, level_count)
        labels = list(map(str, column.levels))
        return concat_columns(pl.DataFrame({name: labels}), pl.DataFrame(similarities, labels, orient="row"))

    def get_column_weights(self) -> dict[str, float]:
        """Return the sum of the feature weights of each column. A column of tags has one feature per tag."""
        column_weights = dict.fromkeys(self.schema.feature_column_names, 0.0)
        for feature, weight in zip(self.schema.features, self.weights.tolist(), strict=True):
            column_weights[feature.column] += weight
        return column_weights


def _round_weights(weights: FloatArray) -> tuple[Array, Array]:
    """Return `Queries.weights` and `Queries.total_weights` for relative `weights` of shape (n_queries, n_features)."""
    totals = weights.sum(axis=1, keepdims=True)
    if not totals.all():
        subject = "The query" if len(totals) == 1 else f"Design {totals.argmin() + 1:,}"
        raise InputError(f"{subject} is empty: it must specify at least one feature that has a positive weight.")
    integer_weights = as_readonly_array(np.rint(weights / totals * WEIGHT_SCALE), np.int32)
    return integer_weights, integer_weights.sum(axis=1, keepdims=True, dtype=np.int64)


def has_weighted_feature(measures: Measures, designs: EncodedFeatures) -> BoolArray:
    """Return whether each design specifies a feature that has a positive weight."""
    mask = np.zeros(len(designs), bool)
    for feature, weight in zip(measures.schema.features, measures.weights, strict=True):
        if weight:
            mask |= designs.is_present(feature)
            if mask.all():
                break
    return mask


def compute_effect_size(feature: Feature, effect: FeatureEffect, axis_scale: FloatArray) -> float:
    """Return the root mean square distance between the points of two random cases, or 0 if it is rounding error."""
    values, proportions = feature.support
    points = effect.evaluate(values) * axis_scale
    effect_size = float(np.sqrt(2 * proportions @ ((points - proportions @ points) ** 2).sum(axis=1)))
    return effect_size if effect_size > 1e-9 * np.abs(points).max(initial=0) else 0.0


def compute_feature_weights(schema: Schema, level_points: LevelPoints | None, weights: object) -> FloatArray:
    """Resolve the `weights` argument of a case base to one weight per feature.

    The default column weights have a mean of 1: proportional to the effect sizes if there are `level_points`, and
    otherwise equal. A mapping overrides the columns that it names. A column's weight is divided among its tags.
    """
    column_names = schema.feature_column_names
    column_indices = np.array([column_names.index(feature.column) for feature in schema.features])
    column_weights = np.ones(len(column_names))
    relative_weights = np.ones(len(schema.features))  # within each column

    if level_points is not None and (isinstance(weights, Mapping) or weights in (None, "effect")):
        pairs = zip(schema.features, level_points.effects, strict=True)
        effect_sizes = np.array([compute_effect_size(*pair, level_points.axis_scale) for pair in pairs])
        if effect_sizes.any():
            relative_weights = np.maximum(effect_sizes, _MIN_RELATIVE_WEIGHT * effect_sizes.mean())
            column_weights = np.sqrt(np.bincount(column_indices, effect_sizes**2))
            column_weights = np.maximum(column_weights, _MIN_RELATIVE_WEIGHT * column_weights.mean())
            column_weights /= column_weights.mean()

    if isinstance(weights, Mapping):
        for name, weight in weights.items():
            if not isinstance(weight, Real) or not 0 <= float(weight) < _MAX_WEIGHT:
                raise InputError(
                    f"weights: {format_value(name)} has the weight {format_value(weight)}; expected a finite number, "
                    "0 or more.",
                    parameter="weights",
                )
            column_weights[column_names.index(resolve_name(name, column_names, "weights", "feature"))] = weight
    if not column_weights.any():
        raise InputError(
            "weights: every weight is 0. At least one feature must have a positive weight.", parameter="weights"
        )
    column_totals = np.bincount(column_indices, relative_weights)
    return np.asarray(column_weights[column_indices] * relative_weights / column_totals[column_indices])


def fit_level_densities(schema: Schema, feature_ratings: FeatureRatings | None) -> tuple[FeatureEffect, ...]:
    """Fit the weight factors of `weights="density"`, which favour the levels on which raters agree.

    A level's factor is ρ^(1/n_axes), where ρ is the density at the centre of its cell's main disc, divided by the mean
    over the levels. A level without a cell has the factor 1.
    """
    is_usable = np.empty(0, bool)
    if feature_ratings is not None:
        ratings = feature_ratings.ratings
        is_usable = ~np.isnan(ratings.values).any(axis=1) & (ratings.weights > 0)
        is_usable &= np.bincount(ratings.rows, is_usable)[ratings.rows] > 1
    if feature_ratings is None or not is_usable.any():
        raise InputError(
            t"{Argument('weights', 'density')} needs individual ratings of features, at least two for a level. "
            t"Pass {Argument('feature_ratings')}.",
            parameter="weights",
        )

    level_indices, cell_indices = np.unique(ratings.rows[is_usable], return_inverse=True)
    mixtures = fit_cell_parameters(ratings.values[is_usable], ratings.weights[is_usable], cell_indices, "auto").density
    centers = mixtures.means[np.arange(len(level_indices)), mixtures.weights.argmax(axis=1)]
    densities = np.exp(mixtures.compute_logpdf(centers[:, None])[:, 0] / len(ratings.axes))
    deviations = (densities / densities.mean() - 1)[:, None]

    feature_indices, values = np.array(feature_ratings.levels)[level_indices].T
    factors = []
    for feature_index, feature in enumerate(schema.features):
        mask = feature_indices == feature_index
        factors.append(FeatureEffect.from_points(feature, values[mask], deviations[mask], np.ones(1)))
    return tuple(factors)


def build_custom_tables(measures: object, schema: Schema) -> dict[str, FloatArray]:
    """Resolve the `measures` argument of a case base to tables of μ, indexed by [query code, case code].

    Every `InputError` has `parameter="measures"`.
    """
    if not isinstance(measures, Mapping | None):
        raise InputError(
            'measures must map features to level orders or similarity tables, as in {"size": ["S", "M", "L"]}.',
            parameter="measures",
        )
    tables = {}
    try:
        for name, measure in (measures or {}).items():
            column = schema.columns[resolve_name(name, schema.feature_column_names, "measures", "feature")]
            tables[column.name] = _build_custom_table(column, measure)
    except InputError as error:
        error.parameter = "measures"
        raise
    return tables


def _build_custom_table(column: Column, measure: object) -> FloatArray:
    if column.kind != "category":
        raise InputError(
            t"measures: {format_value(column.name)} is not categorical, so it has no levels. "
            t"Pass {Argument('kinds', {column.name: 'category'})}."
        )
    _check_table_size(column.name, len(column.levels))
    if isinstance(measure, Sequence) and not isinstance(measure, str):
        return _build_table_from_order(column, measure)
    return _build_table_from_pairs(column, _parse_pairs(column, measure))


def _check_table_size(column_name: str, level_count: int) -> None:
    if level_count > MAX_TABLE_LEVELS:
        raise InputError(
            f"{format_value(column_name)} has {level_count:,} levels, but a table of measures is limited to "
            f"{MAX_TABLE_LEVELS:,}. Merge rare levels."
        )


def _build_table_from_order(column: Column, order: Sequence[object]) -> FloatArray:
    """Return 1 − |difference of ranks| / maximum rank. `order` may include levels that no case has yet."""
    codes = column.encode_levels(order)[1]
    rank_by_code = {code: rank for rank, code in enumerate(codes)}
    context = f"measures: the order of {format_value(column.name)}"
    if missing_levels := [level for code, level in enumerate(column.levels, 1) if code not in rank_by_code]:
        raise InputError(f"{context} omits {format_list(missing_levels)}. List every level.")
    if len(rank_by_code) < len(codes):
        duplicate = next(order[rank] for rank, code in enumerate(codes) if rank_by_code[code] != rank)
        raise InputError(f"{context} lists {format_value(duplicate)} twice.")
    ranks = np.array([0, *(rank_by_code[code] for code in range(1, len(column.levels) + 1))])
    return np.asarray(1 - np.abs(ranks[:, None] - ranks) / max(len(codes) - 1, 1))


def _parse_pairs(column: Column, measure: Any) -> dict[tuple[object, object], object]:
    """Convert a flat or nested mapping, or a table, to a mapping from (query level, case level) to μ."""
    if isinstance(measure, Mapping):
        pairs = {key: value for key, value in measure.items() if isinstance(key, tuple) and len(key) == 2}
        rows = {key: value for key, value in measure.items() if isinstance(value, Mapping)}
        if len(pairs) + len(rows) < len(measure):
            raise InputError(
                f"measures: the mapping for {format_value(column.name)} must have pairs of levels as keys, as in "
                '{("red", "pink"): 0.8}.'
            )
        return {(a, b): similarity for a, row in rows.items() for b, similarity in row.items()} | pairs
    if isinstance(measure, np.ndarray):
        raise InputError(
            f"measures: the array for {format_value(column.name)} has no level names. Pass a data frame or a mapping."
        )
    if get_pandas_index(measure) is not None and measure.shape[0] == measure.shape[1]:
        return {(a, b): similarity for a, row in measure.iterrows() for b, similarity in row.items()}
    frame = read_typed_frame(measure)
    return {
        (a, b): similarity for a, *row in frame.rows() for b, similarity in zip(frame.columns[1:], row, strict=True)
    }


def _build_table_from_pairs(column: Column, pairs: Mapping[tuple[object, object], object]) -> FloatArray:
    """Return the table of `pairs`. An unspecified pair defaults to its transpose, and then to 0."""
    context = f"measures of {format_value(column.name)}"
    size = len(column.levels) + 1
    table = np.full((size, size), np.nan)
    for pair, similarity in pairs.items():
        query_code, case_code = map(column.get_code, pair)
        if query_code is None or case_code is None:
            level = pair[0] if query_code is None else pair[1]
            suggestion = format_suggestion(level, column.levels)
            raise InputError(f"{context}: there is no level {format_value(level)}. {suggestion}")
        if similarity is None or similarity != similarity:
            continue
        is_valid = isinstance(similarity, Real) and 0 <= float(similarity) <= 1
        if not is_valid or (query_code == case_code and similarity != 1):
            raise InputError(
                f"{context}: {pair} has the similarity {format_value(similarity)}; expected a number from 0 to 1, "
                "and 1 for a level with itself."
            )
        table[query_code, case_code] = similarity
    np.fill_diagonal(table, 1)
    return np.nan_to_num(np.where(np.isnan(table), table.T, table))
