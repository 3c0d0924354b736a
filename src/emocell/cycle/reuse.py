"""The reuse step: the predicted ratings of designs, their uncertainty, and the most similar rated cases."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import Array, FloatArray
from emocell.cycle.retrieve import Matches, build_matches, detach_matches, format_matches
from emocell.cycle.state import State
from emocell.data.cases import Cases
from emocell.data.designs import Designs
from emocell.data.encoded import EncodedFeatures
from emocell.data.ratings import RatingMeans
from emocell.display import TabularResult, concat_columns, format_cell, format_fixed_point
from emocell.emotion.level_points import LevelPoints
from emocell.emotion.scales import find_limits, find_logarithmic_axes
from emocell.errors import Argument, InputError, format_count, format_list
from emocell.fork_proxy import call_fork_safe
from emocell.kriging.model import Prediction
from emocell.numerics.ridge import nan_mean, nan_variance
from emocell.parallel import map_chunks
from emocell.similarity.measures import Measures, has_weighted_feature
from emocell.similarity.search import Searcher
from emocell.validation import check_option

PRECEDENT_COUNT = 7
_MAX_EAGER_DESIGNS = 1_000  # With more designs, the precedents are searched on first access.
_MAX_PRINTED_IMPUTATIONS = 6
_VOTE_CHUNK_SIZE = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(TabularResult):
    """The predicted ratings of designs. Returned by `CaseBase.reuse`.

    A pickled copy holds the predictions and the precedents, and nothing else of the base.

    Attributes
    ----------
    axes : tuple of str
        The rated scales.
    emotion : ndarray of shape (n_designs, n_axes), or (n_axes,) for a single mapping
        The predicted mean ratings, in the units of the ratings. For a skewed count, the predicted median.
    sd : ndarray of the same shape
        Their standard deviations. NaN if the base has only ratings of features.
    interval : ndarray of shape (n_designs, n_axes, 2), or (n_axes, 2) for a single mapping
        The ends of the 90% intervals, within the range that each scale can take.
    extrapolated : tuple of str
        The features in which a design has a level that no rated product has, or a number outside their range.
    precedents : Matches
        The seven rated cases that are most similar to each design.
    completed : dict or polars.DataFrame
        The designs, with missing features imputed from the precedents. A dict for a single mapping.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> base = ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"])
    >>> estimate = base.reuse(study.style)
    >>> estimate.axes, estimate.emotion.round().tolist()[0]
    (('valence', 'arousal'), 7.0)
    >>> len(estimate.completed)
    18
    """

    axes: tuple[str, ...]
    emotion: FloatArray
    sd: FloatArray
    interval: FloatArray
    extrapolated: tuple[str, ...]
    designs: Designs
    _precedents: Matches | Callable[[], Matches]

    def __len__(self) -> int:
        return len(self.designs.encoded)

    def __getstate__(self) -> dict[str, object]:
        precedents = detach_matches(self.precedents)
        return vars(replace(self, designs=precedents.designs, _precedents=precedents))

    @cached_property
    def precedents(self) -> Matches:
        """The seven rated cases that are most similar to each design."""
        return self._precedents() if callable(self._precedents) else self._precedents

    @cached_property
    def completed(self) -> Any:
        """The designs with missing features imputed: a dict for a single mapping, otherwise a Polars frame."""
        imputed = impute_designs(self.precedents)
        return imputed.decode_row(0) if self.designs.is_single else call_fork_safe(_decode_designs, imputed)

    def to_polars(self) -> pl.DataFrame:
        """Convert the predictions to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per design, with a column for each scale and then a column "<scale> sd" for each.
        """
        means = pl.DataFrame(np.atleast_2d(self.emotion), list(self.axes), orient="row")
        sds = pl.DataFrame(np.atleast_2d(self.sd), [f"{axis} sd" for axis in self.axes], orient="row")
        return concat_columns(means.fill_nan(None), sds.fill_nan(None))

    def _get_pandas_index(self) -> Any:
        return self.designs.index

    def _format_heading(self) -> list[str]:
        return [f"Estimated ratings of {format_count(len(self), 'design')}"]

    def _build_display_head(self, max_rows: int | None) -> tuple[pl.DataFrame, int]:
        if len(self) > 1:
            table = self.to_polars()[:max_rows]
            return concat_columns(pl.DataFrame({"design": range(len(table))}), table), len(self)
        means = self.emotion.ravel()
        sds = self.sd.ravel()
        columns = {
            "scale": self.axes,
            "estimate": format_fixed_point(means, means),
            "sd": format_fixed_point(sds, means),
            "90% interval": format_intervals(self.interval.reshape(-1, 2), means),
        }
        return pl.DataFrame({name: cells for name, cells in columns.items() if "".join(cells).strip()}), len(self.axes)

    def _format_notes(self) -> list[str]:
        notes = []
        if len(self) == 1:
            notes.append(f"Precedents: {format_matches(self.precedents)}.")
            design = self.designs.encoded.decode_row(0)
            completed = impute_designs(self.precedents).decode_row(0)
            if imputed := [f"{name} = {format_cell(value)}" for name, value in completed.items() if name not in design]:
                hidden_count = len(imputed) - _MAX_PRINTED_IMPUTATIONS
                suffix = f" and {hidden_count} more" if hidden_count > 0 else ""
                notes.append(f"They would complete it with {', '.join(imputed[:_MAX_PRINTED_IMPUTATIONS])}{suffix}.")
        if self.extrapolated:
            notes.append(
                f"No rated product has such a value of {format_list(self.extrapolated)}, so this is an extrapolation."
            )
        if np.isnan(self.sd).all():
            notes.append("The standard deviation is not known: it needs ratings of several products.")
        return notes


def format_intervals(intervals: FloatArray, reference: FloatArray) -> list[str]:
    """Format each row of `intervals` as "low to high", at the precision of `reference`. NaN gives an empty string."""
    lows, highs = (format_fixed_point(bounds, reference) for bounds in intervals.T)
    return [f"{low} to {high}" if low.strip() else "" for low, high in zip(lows, highs, strict=True)]


def reuse(state: State, designs: Designs, method: str) -> Estimate:
    """Predict the ratings of `designs` by kriging or by the fuzzy vote. See `CaseBase.reuse`."""
    cases = state.cases
    measures = state.fit.measures
    precedents: Matches | Callable[[], Matches]
    if check_option(method, "method", ("kriging", "vote")) == "vote":
        if cases.ratings is None or not len(cases.ratings.rows):
            raise InputError(
                t"{Argument('method', 'vote')} needs ratings of whole products. "
                t"Pass {Argument('ratings')} when you build the base."
            )
        precedents = find_precedents(cases, measures, state.searcher, designs)
        means, sds = predict_by_vote(precedents, cases.ratings.means, compute_fuzzy_weights(precedents))
        limits = find_limits(cases.ratings, find_logarithmic_axes(cases.ratings), state.options.survey_options.limits)
        prediction = Prediction.from_normal(cases.ratings.axes, means, sds, limits, np.zeros(len(limits), bool))
    else:
        require_level_points(state, "An estimate")
        # The search also raises the error for an empty design.
        if len(designs.encoded) <= _MAX_EAGER_DESIGNS or not has_weighted_feature(measures, designs.encoded).all():
            precedents = find_precedents(cases, measures, state.searcher, designs)
        else:
            # A new searcher, because that of the base may index other cases by the time of the call.
            precedents = partial(find_precedents, cases, measures, Searcher(state.n_jobs), designs)
        prediction = predict_ratings(state, designs.encoded)
    kriging = state.fit.kriging
    rows = 0 if designs.is_single else slice(None)
    return Estimate(
        axes=prediction.axes,
        emotion=prediction.means[rows],
        sd=prediction.sds[rows],
        interval=prediction.intervals[rows],
        extrapolated=() if kriging is None else kriging.find_extrapolated_columns(designs.encoded),
        designs=designs,
        _precedents=precedents,
    )


def predict_ratings(state: State, designs: EncodedFeatures) -> Prediction:
    """Predict by kriging, or from the level points if only features are rated. Without ratings there are no axes."""
    if (kriging := state.fit.kriging) is not None:
        return kriging.predict(designs, state.n_jobs)
    points = state.fit.points
    means = np.empty((len(designs), 0)) if points is None else points.predict(designs)
    axes = () if points is None else points.axes
    return Prediction(axes, means, np.full(means.shape, np.nan), np.full((*means.shape, 2), np.nan))


def require_level_points(state: State, operation: str) -> LevelPoints:
    """Return the level points of `state`, or raise an `InputError` that says that `operation` needs ratings."""
    if state.fit.points is not None:
        return state.fit.points
    if state.cases.ratings is not None:
        raise InputError(f"{operation} needs ratings, and the base was fitted before it had any. Refit it first.")
    raise InputError(
        t"{operation} needs ratings. Pass {Argument('ratings')} or {Argument('feature_ratings')} "
        t"when you build the base."
    )


def find_precedents(cases: Cases, measures: Measures, searcher: Searcher, designs: Designs) -> Matches:
    """Find the `PRECEDENT_COUNT` rated cases that are most similar to each design, or any cases if none is rated."""
    eligible_rows = None
    if cases.ratings is not None and 0 < len(cases.ratings.means.rows) < len(cases):
        eligible_rows = cases.ratings.means.rows
    k = min(PRECEDENT_COUNT, len(cases) if eligible_rows is None else len(eligible_rows))
    queries = measures.build_queries(designs.encoded)
    top_k = searcher.find_top_k(cases, measures, queries, k, eligible_rows)
    return build_matches(cases, measures, designs, queries, top_k)


def compute_fuzzy_weights(precedents: Matches) -> FloatArray:
    """Return Keller's weights 1 / (1 − similarity)², of shape (n_designs, k). Exact matches get a finite 1e18."""
    return np.asarray(np.maximum(1 - np.atleast_2d(precedents.similarity), 1e-9) ** -2.0)


def predict_by_vote(
    precedents: Matches, rating_means: RatingMeans, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted mean of the precedents' ratings and their deviation from it, of shape (n_designs, n_axes).

    Where too few precedents are rated on an axis, the mean or standard deviation of all rated cases is used instead.
    """
    rows = np.atleast_2d(precedents.rows)
    means, sds = np.empty((2, len(rows), rating_means.values.shape[1]))

    def average_chunk(chunk: slice) -> None:
        ratings = np.ma.masked_invalid(rating_means.values[np.searchsorted(rating_means.rows, rows[chunk])])
        rating_weights = weights[chunk, :, None] * ~np.ma.getmaskarray(ratings)
        mean = (ratings * rating_weights).sum(axis=1) / rating_weights.sum(axis=1)
        variance = ((ratings - mean[:, None]) ** 2).sum(axis=1) / (ratings.count(axis=1) - 1)
        means[chunk] = mean.filled(np.nan)
        sds[chunk] = np.ma.sqrt(variance).filled(np.nan)

    map_chunks(average_chunk, len(rows), _VOTE_CHUNK_SIZE, n_jobs=1)
    if np.isnan(sds).any():
        np.copyto(means, nan_mean(rating_means.values), where=np.isnan(means))
        np.copyto(sds, np.sqrt(nan_variance(rating_means.values)), where=np.isnan(sds))
    return means, sds


def impute_designs(precedents: Matches) -> EncodedFeatures:
    """Fill the designs' missing features with the precedents' weighted mode or, for numbers, weighted median."""
    designs = precedents.designs.encoded
    rows = np.atleast_2d(precedents.rows)
    weights = compute_fuzzy_weights(precedents)
    arrays: dict[str, Array] = {}
    for name, column in designs.schema.feature_columns.items():
        if column.is_unstructured:  # No precedent's value is typical of the others.
            arrays |= {name: designs.arrays[name]} if name in designs.arrays else {}
            continue
        is_numeric = column.kind == "number"
        values = designs.arrays.get(name, np.full(len(designs), np.nan if is_numeric else 0))
        values = values.astype(float if is_numeric else np.uint32)
        is_missing = np.isnan(values) if is_numeric else values == 0
        if is_missing.any():
            precedent_values = precedents.cases.frame[name][rows[is_missing].ravel()].to_numpy()
            aggregate = _compute_weighted_median if is_numeric else _compute_weighted_mode
            values[is_missing] = aggregate(precedent_values.reshape(-1, rows.shape[1]), weights[is_missing])
        arrays[name] = values
    return EncodedFeatures(designs.schema, arrays, len(designs))


def _compute_weighted_mode(codes: Array, weights: FloatArray) -> Array:
    """Return the non-zero code with the highest total weight in each row, or 0 if there is none."""
    total_weights = np.einsum("iab,ib->ia", codes[:, :, None] == codes[:, None, :], weights * (codes > 0))
    return np.asarray(codes[np.arange(len(codes)), total_weights.argmax(axis=1)])


def _compute_weighted_median(numbers: Array, weights: FloatArray) -> Array:
    """Return the lower weighted median of each row, ignoring NaN."""
    order = np.argsort(numbers, axis=1)
    sorted_numbers = np.take_along_axis(numbers.astype(float), order, axis=1)
    cumulative_weights = np.cumsum(np.take_along_axis(weights, order, axis=1) * ~np.isnan(sorted_numbers), axis=1)
    median_indices = (cumulative_weights >= cumulative_weights[:, -1:] / 2).argmax(axis=1)
    return np.asarray(sorted_numbers[np.arange(len(numbers)), median_indices])


def _decode_designs(designs: EncodedFeatures) -> pl.DataFrame:
    """Decode `designs` to a frame. A numeric column that holds only integers gets an integer dtype."""
    decoded = []
    for name, values in designs.arrays.items():
        series = pl.Series(name, values.tolist() if values.dtype == object else values, nan_to_null=values.ndim == 1)
        if series.dtype.is_float() and (series == series.floor().clip(-(2**53), 2**53)).all():
            series = series.cast(pl.Int64)
        decoded.append(designs.schema.columns[name].decode(series))
    return pl.DataFrame(decoded)
