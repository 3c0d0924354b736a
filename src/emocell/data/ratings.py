"""Encoded ratings: the rows of a typed survey frame, joined to the products or feature levels that they rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from emocell.arrays import BoolArray, FloatArray, IntArray
from emocell.data.append import append_array, append_frame
from emocell.data.designs import warn_new_levels
from emocell.data.ids import require_rows
from emocell.data.rater_offsets import RaterCorrection, RaterDesign
from emocell.data.schema import TAG_PRESENT_CODE, Schema, resolve_name, resolve_names
from emocell.errors import InputError, format_list, format_suggestion, format_value
from emocell.io.survey.column_names import RESPONDENT_COLUMN, RESPONDENT_COLUMNS, WEIGHT_COLUMN
from emocell.io.survey.options import SurveyOptions
from emocell.io.survey.reader import SurveyLike, load_survey
from emocell.io.survey.screening import RatingSummary
from emocell.io.survey.typed_survey import mark_if_ambiguous
from emocell.validation import as_list

FEATURE_KEY_COLUMNS = ("feature", "level")
"""The key columns of a survey that rates feature levels."""

# These keep weighted sums of squares finite.
_MAX_RATING = 1e100
_MAX_WEIGHT = 1e30


class RatingOptions(NamedTuple):
    """How a base interprets its answers."""

    rater_effects: bool = False  # Whether the means exclude the raters' offsets.
    reversed_axes: tuple[str, ...] = ()  # The reverse-scored scales, whose names list the high pole first.


@dataclass(frozen=True, eq=False)
class RatingMeans:
    """The weighted mean rating of each rated item.

    Attributes
    ----------
    rows : ndarray of shape (n_rated,)
        The sorted distinct values of `Ratings.rows`.
    values : ndarray of shape (n_rated, n_axes)
        The means, NaN where an item has no rating on a scale.
    counts : ndarray of shape (n_rated, n_axes)
        Kish's effective number of raters, 0 where there is none.
    noise_variance : ndarray of shape (n_axes,)
        The pooled variance between raters of one item, 0 if no item has two raters.
    """

    rows: IntArray
    values: FloatArray
    counts: FloatArray
    noise_variance: FloatArray


@dataclass(frozen=True, eq=False)
class Ratings:
    """Individual answers, each rating one item on one or more scales.

    Attributes
    ----------
    axes : tuple of str
        The scale names.
    rows : ndarray of shape (n_answers,)
        The index of the rated item: a row of the catalog, or an entry of `FeatureRatings.levels`.
    values : ndarray of shape (n_answers, n_axes)
        The ratings, NaN where missing.
    weights : ndarray of shape (n_answers,)
        The respondent weights.
    respondents : polars.Series of str, or None
        The respondent ids, if the survey had them.
    options : RatingOptions
    frozen_correction : RaterCorrection or None
        The correction of the means, if respondent ids have been erased since it was estimated.
    segments : polars.DataFrame of shape (n_answers, n_attributes), or None
        The attributes of each answer's respondent that the user named, as text.
    """

    axes: tuple[str, ...]
    rows: IntArray
    values: FloatArray
    weights: FloatArray
    respondents: pl.Series | None
    options: RatingOptions = RatingOptions()  # noqa: RUF009
    frozen_correction: RaterCorrection | None = None
    segments: pl.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def filter(self, selection: BoolArray | slice) -> Ratings | None:
        """Return the selected answers without the scales that they leave empty, or None if that is every scale."""
        values = self.values[selection]
        is_answered = ~np.isnan(values).all(axis=0)
        if not is_answered.any():
            return None
        indices = np.arange(len(self))[selection]
        respondents = None if self.respondents is None else self.respondents[indices]
        segments = None if self.segments is None else self.segments[indices]
        axes = tuple(self.axes[index] for index in np.flatnonzero(is_answered))
        return Ratings(
            axes,
            self.rows[selection],
            values[:, is_answered],
            self.weights[selection],
            respondents,
            self.options,
            segments=segments,
        )

    def concat(self, other: Ratings) -> Ratings:
        """Append the answers of `other`. Its new scales come after the existing ones."""
        axes = tuple(dict.fromkeys([*self.axes, *other.axes]))
        respondents = None
        if self.respondents is not None or other.respondents is not None:
            respondents = append_frame(self._to_respondent_frame(), other._to_respondent_frame()).to_series()
        segments = None
        if segment_names := tuple(dict.fromkeys([*self.segment_names, *other.segment_names])):
            segments = append_frame(self._reindex_segments(segment_names), other._reindex_segments(segment_names))
        return Ratings(
            axes,
            append_array(self.rows, other.rows),
            append_array(self._reindex_values(axes), other._reindex_values(axes)),
            append_array(self.weights, other.weights),
            respondents,
            self.options,
            segments=segments,
        )

    @property
    def segment_names(self) -> tuple[str, ...]:
        """The columns of `segments`."""
        return () if self.segments is None else tuple(self.segments.columns)

    def _reindex_segments(self, names: tuple[str, ...]) -> pl.DataFrame:
        """Return `segments` with the columns `names`, of which those that it lacks are null."""
        columns = {} if self.segments is None else self.segments.to_dict()
        return pl.DataFrame(
            [columns[name] if name in columns else pl.Series(name, [], pl.String).clear(len(self)) for name in names]
        )

    def _reindex_values(self, axes: tuple[str, ...]) -> FloatArray:
        """Return `values` with one column for each of `axes`, a superset of `self.axes`."""
        if axes == self.axes:
            return self.values
        values = np.full((len(self), len(axes)), np.nan)
        values[:, [axes.index(axis) for axis in self.axes]] = self.values
        return values

    def _to_respondent_frame(self) -> pl.DataFrame:
        respondents = pl.Series(dtype=pl.String).clear(len(self)) if self.respondents is None else self.respondents
        return respondents.to_frame(RESPONDENT_COLUMN)

    @cached_property
    def means(self) -> RatingMeans:
        """The weighted means by rated item, without the raters' offsets if `options.rater_effects`."""
        means = self._raw_means
        if (correction := self.rater_correction) is None:
            return means
        corrected = np.clip(means.values - correction.mean_shifts, *self.ranges.T)
        values = np.where(correction.mean_shifts != 0, corrected, means.values)
        return replace(means, values=values, noise_variance=correction.noise_variance)

    @cached_property
    def rater_correction(self) -> RaterCorrection | None:
        """The effect of the raters' offsets on the means, or None if they are kept or cannot be estimated."""
        if self.frozen_correction is not None or self._rater_indices is None:
            return self.frozen_correction
        means = self._raw_means
        mean_shifts = np.zeros(means.values.shape)
        noise_variance = means.noise_variance.copy()
        for index in np.flatnonzero(noise_variance > 0).tolist():
            mean_shifts[:, index], explained_fraction = self.build_rater_design(index).estimate_mean_shifts()
            noise_variance[index] *= 1 - explained_fraction
        return RaterCorrection(mean_shifts, noise_variance)

    @property
    def has_rater_effects(self) -> bool:
        """Whether the raters' offsets are removed, and some rater gave several answers."""
        return self._rater_indices is not None

    def build_rater_design(self, axis_index: int) -> RaterDesign:
        """Return the answers on one scale, with items indexed as in `means`. It requires `has_rater_effects`."""
        assert self._rater_indices is not None
        rated_rows = self._raw_means.rows
        weights = self.weights / self.weights.max()
        is_answered = ~np.isnan(self.values[:, axis_index]) & (weights > 0)
        items = np.searchsorted(rated_rows, self.rows[is_answered])
        residuals = self.values[is_answered, axis_index] - self._raw_means.values[items, axis_index]
        return RaterDesign(items, self._rater_indices[is_answered], weights[is_answered], residuals, len(rated_rows))

    def compute_precisions(self) -> FloatArray:
        """Return the relative precision of each of `means`, of shape (n_rated, n_axes): at most 1, and 0 if unrated.

        A mean's variance is that between the items, by DerSimonian and Laird's estimate, plus its sampling variance.
        """
        means = self.means
        counts = means.counts
        if not means.noise_variance.any():
            return np.sign(counts)
        values = np.nan_to_num(means.values)
        totals = np.maximum(counts.sum(axis=0), 1e-300)
        squares = (counts * (values - (counts * values).sum(axis=0) / totals) ** 2).sum(axis=0)
        excess_squares = squares - (np.count_nonzero(counts, axis=0) - 1) * means.noise_variance
        item_variance = np.maximum(excess_squares, 0) / np.maximum(totals - (counts**2).sum(axis=0) / totals, 1e-9)
        item_fraction = item_variance / np.maximum(item_variance + means.noise_variance, 1e-300)
        precisions = counts / np.maximum(counts * item_fraction + 1 - item_fraction, 1e-300)
        return np.asarray(precisions / np.maximum(precisions.max(axis=0), 1e-300))

    @cached_property
    def _rater_indices(self) -> IntArray | None:
        """The rater of each answer. An answer without a respondent id has a rater of its own."""
        if not self.options.rater_effects or self.respondents is None:
            return None
        # Polars is not used, since a forked child may be the first to need the means.
        indices: dict[str | int, int] = {}
        keys = (row if name is None else name for row, name in enumerate(self.respondents.to_list()))
        rater_indices = np.fromiter((indices.setdefault(key, len(indices)) for key in keys), np.int64, len(self))
        return rater_indices if len(indices) < len(self) else None

    @cached_property
    def _raw_means(self) -> RatingMeans:
        rated_rows, item_indices = np.unique(self.rows, return_inverse=True)

        def sum_by_item(terms: FloatArray) -> FloatArray:
            return np.stack([np.bincount(item_indices, column, len(rated_rows)) for column in terms.T], axis=1)

        is_present = ~np.isnan(self.values)
        weights = is_present * (self.weights / (self.weights.max() or 1))[:, None]
        values = np.where(is_present, self.values, 0)
        weight_sums = sum_by_item(weights)
        with np.errstate(invalid="ignore", divide="ignore"):
            means = sum_by_item(weights * values) / weight_sums
            effective_counts = np.nan_to_num(weight_sums**2 / sum_by_item(weights**2))
            degrees_of_freedom = np.nansum(weight_sums * (1 - 1 / effective_counts), axis=0)
            variances = np.nansum(weights * (values - means[item_indices]) ** 2, axis=0) / degrees_of_freedom
        has_replicates = degrees_of_freedom > 1e-9 * weight_sums.sum(axis=0)
        return RatingMeans(rated_rows, means, effective_counts, np.where(has_replicates, variances, 0.0))

    @cached_property
    def ranges(self) -> FloatArray:
        """The lowest and highest rating of each scale, with shape (n_axes, 2)."""
        return np.stack([np.fmin.reduce(self.values, axis=0), np.fmax.reduce(self.values, axis=0)], axis=1)

    @cached_property
    def _rating_counts(self) -> list[int]:
        return [int(count) for count in (~np.isnan(self.values)).sum(axis=0)]

    def summarize(self) -> dict[str, RatingSummary]:
        """Return the count and range of each scale, as the `prior` of `load_survey`."""
        return {
            axis: RatingSummary(count, low, high)
            for axis, count, (low, high) in zip(self.axes, self._rating_counts, self.ranges.tolist(), strict=True)
        }

    def get_case_means(self, axis: str, case_count: int) -> FloatArray:
        """Return the mean rating on `axis` of each of `case_count` cases, NaN for an unrated case."""
        means = np.full(case_count, np.nan)
        means[self.means.rows] = self.means.values[:, self.axes.index(axis)]
        return means


@dataclass(frozen=True, eq=False)
class FeatureRatings:
    """Ratings of feature levels. `ratings.rows` indexes `levels`, which holds (feature index, code or number) pairs."""

    levels: tuple[tuple[int, float], ...]
    ratings: Ratings


def encode_ratings(survey: pl.DataFrame, ids: pl.DataFrame) -> Ratings:
    """Encode a typed `survey`, and join it to the catalog's id columns `ids`."""
    rated_ids, ratings = split_survey(survey, ids.columns)
    return replace(ratings, rows=require_rows(ids, rated_ids, "The ratings"))


def split_survey(survey: pl.DataFrame, id_columns: Sequence[str]) -> tuple[pl.DataFrame, Ratings]:
    """Split a typed `survey` into its product ids, named `id_columns`, and ratings whose `rows` index those ids."""
    key_columns = ("id",) if len(id_columns) == 1 else resolve_names(id_columns, survey.columns, "The ratings")
    rated_ids = pl.DataFrame([survey[key].alias(name) for key, name in zip(key_columns, id_columns, strict=True)])
    return rated_ids, _encode_answers(survey, key_columns, np.arange(len(survey)))


def encode_feature_ratings(survey: pl.DataFrame, schema: Schema) -> tuple[Schema, FeatureRatings]:
    """Encode a typed `survey` of feature levels. Also return `schema` with the rated levels that it lacked."""
    keys = survey[list(FEATURE_KEY_COLUMNS)].rows()
    distinct_keys = dict.fromkeys(keys)
    column_names = {
        name: resolve_name(name, schema.feature_column_names, "feature_ratings", "feature") for name, _ in distinct_keys
    }
    extended_columns = [
        schema.columns[column_name].encode_levels([level for name, level in keys if column_names[name] == column_name])[
            0
        ]
        for column_name in dict.fromkeys(column_names.values())
        if schema.columns[column_name].kind == "category"
    ]
    warn_new_levels(schema, extended_columns, "Their ratings are kept for future products.")
    schema = schema.with_columns(extended_columns)

    level_by_key = {(name, level): _encode_level(schema, column_names[name], level) for name, level in distinct_keys}
    index_by_level = {level: index for index, level in enumerate(sorted(set(level_by_key.values())))}
    rows = np.array([index_by_level[level_by_key[key]] for key in keys], np.int64)
    return schema, FeatureRatings(tuple(index_by_level), _encode_answers(survey, FEATURE_KEY_COLUMNS, rows))


def _encode_level(schema: Schema, column_name: str, level: object) -> tuple[int, float]:
    """Return the feature index, and the code or number, of a rated `level`."""
    column = schema.columns[column_name]
    first_index = [feature.column for feature in schema.features].index(column_name)
    parameter = f"feature_ratings of {format_value(column_name)}"
    if level is None:
        raise InputError(f"{parameter}: a row has no level.")
    if column.kind == "number":
        return first_index, float(column.encode_numbers([level])[0])
    if column.kind == "tags":
        tags = [feature.tag or "" for feature in schema.features if feature.column == column_name]
        return first_index + tags.index(resolve_name(level, tags, parameter, "tag")), float(TAG_PRESENT_CODE)
    if column.kind != "category":
        raise InputError(f"{parameter}: the kind {format_value(column.kind)} has no levels to rate. Rate the products.")
    if not (code := column.get_code(level)):
        raise InputError(
            f"{parameter}: there is no level {format_value(level)}. {format_suggestion(level, column.levels)}"
        )
    return first_index, float(code)


def _encode_answers(survey: pl.DataFrame, key_columns: Sequence[str], rows: IntArray) -> Ratings:
    weights = _extract_weights(survey)
    scales = [column for column in _get_scale_columns(survey, key_columns) if column.filter(weights > 0).count()]
    if not scales:
        raise InputError(
            f"The ratings are empty: they need {format_list(key_columns)} and a column of numbers for each scale."
        )
    respondents = survey[RESPONDENT_COLUMN].cast(pl.String) if RESPONDENT_COLUMN in survey.columns else None
    # The reader keeps no other text column than those that `segments` names.
    attributes = [column for column in survey if column.name not in (*key_columns, *RESPONDENT_COLUMNS)]
    segments = pl.DataFrame([column for column in attributes if column.dtype == pl.String])
    axes = tuple(scale.name for scale in scales)
    return Ratings(
        axes, rows, _stack_scales(scales), weights, respondents, segments=segments if segments.width else None
    )


def _get_scale_columns(survey: pl.DataFrame, key_columns: Sequence[str]) -> list[pl.Series]:
    return [
        column
        for column in survey
        if column.name not in (*key_columns, *RESPONDENT_COLUMNS) and column.dtype == pl.Float64
    ]


def _stack_scales(scales: list[pl.Series]) -> FloatArray:
    """Return the ratings with shape (n_answers, n_scales), NaN where missing."""
    values = np.stack([scale.to_numpy() for scale in scales], axis=1)
    if len(invalid_cells := np.argwhere(np.abs(values) > _MAX_RATING)):
        row_index, scale_index = invalid_cells[0]
        raise InputError(
            f"Row {row_index + 1:,} of the ratings has {values[row_index, scale_index]} for "
            f"{format_value(scales[scale_index].name)}. Give a rating of magnitude at most {_MAX_RATING:g}, or leave "
            "it empty."
        )
    return values


def _extract_weights(survey: pl.DataFrame) -> FloatArray:
    """Return the weight of each answer. A weight whose square could underflow becomes 0."""
    if WEIGHT_COLUMN not in survey.columns:
        return np.ones(len(survey))
    weights = survey[WEIGHT_COLUMN].cast(pl.Float64).to_numpy()
    if len(invalid_rows := np.flatnonzero(~((weights >= 0) & (weights <= _MAX_WEIGHT)))):
        raise InputError(
            f"Row {invalid_rows[0] + 1:,} of the ratings has a {WEIGHT_COLUMN} of {weights[invalid_rows[0]]}. "
            f"Give each answer a weight from 0 to {_MAX_WEIGHT:g}."
        )
    weights = np.where(weights < 1 / _MAX_WEIGHT, 0, weights)
    if not weights.any():
        raise InputError(
            f"Every {WEIGHT_COLUMN} is 0 or below {1 / _MAX_WEIGHT:g}. Give at least one answer a weight such as 1."
        )
    return weights


@dataclass(frozen=True, eq=False)
class ResponseMatrix:
    """A survey as one matrix, for the analyses that need no catalog.

    Attributes
    ----------
    table : polars.DataFrame
        The typed survey frame.
    keys : tuple of str
        Its product key columns.
    scales : tuple of str
        Its scale columns.
    values : ndarray of shape (n_answers, n_scales)
        The ratings, NaN where missing.
    weights : ndarray of shape (n_answers,)
        The respondent weights.
    """

    table: pl.DataFrame
    keys: tuple[str, ...]
    scales: tuple[str, ...]
    values: FloatArray
    weights: FloatArray

    @classmethod
    def read(
        cls,
        ratings: SurveyLike,
        id: str | Sequence[str] | None,
        scales: Sequence[str] | None,
        limits: tuple[float, float] | None = None,
    ) -> Self:
        """Load `ratings`, whose product key columns are `id`. `scales` and `limits` are options of `read_survey`."""
        key_columns = tuple(map(str, as_list(id)))
        options = SurveyOptions.from_keywords({"scales": scales, "limits": limits})
        table = load_survey(ratings, options, key_columns=key_columns).frame
        key_columns = key_columns or ("id",)
        if missing_names := [name for name in key_columns if name not in table.columns]:
            raise InputError(
                f"The ratings have no column {format_value(missing_names[0])}. "
                f"{format_suggestion(missing_names[0], table.columns)}"
            )
        table = mark_if_ambiguous(table, key_columns)  # `Panel.ratings` and `Factors.ratings` are passed on too.
        columns = _get_scale_columns(table, key_columns)
        scale_names = tuple(column.name for column in columns)
        return cls(table, key_columns, scale_names, _stack_scales(columns), _extract_weights(table))
