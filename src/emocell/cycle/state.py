"""The immutable state of a case base. Each change creates a new state, so a query never sees a partial change."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import polars as pl

from emocell.arrays import Array
from emocell.data.cases import Cases
from emocell.data.diagnostics import summarize_ratings
from emocell.data.ids import to_id_array
from emocell.data.ratings import FeatureRatings, RatingOptions, Ratings
from emocell.data.schema import ColumnOptions, Schema
from emocell.display import TabularResult, concat_columns
from emocell.emotion.level_points import MIN_INFORMATIVE_R2, LevelPoints, fit_additive_model, fit_feature_rating_points
from emocell.emotion.scales import find_limits
from emocell.errors import Argument, InputError, format_count, warn_input
from emocell.io.survey.options import SurveyEncoding, SurveyOptions
from emocell.kriging.model import KrigingModel
from emocell.similarity.column_measures import fit_column_measures
from emocell.similarity.measures import Measures, build_custom_tables, compute_feature_weights, fit_level_densities
from emocell.similarity.search import Searcher

STEP_SCHEMA = pl.Schema({"cases": pl.Int64, "answers": pl.Int64, "stamp": pl.Int64})
_OUTCOME_SCHEMA = pl.Schema({"kept": pl.Boolean, "reason": pl.String})

type StoredMeasure = list[str] | dict[tuple[str, str], float]
"""A custom measure: the levels in order, or the similarities of pairs of levels."""


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """The validated arguments of `CaseBase` that `retain` and `refit` apply again."""

    column_options: ColumnOptions
    survey_options: SurveyOptions
    axes: tuple[str, ...] | None
    rated_in_catalog: bool  # Whether `axes` are columns of the catalog.
    measures: Mapping[str, StoredMeasure]
    weights: str | Mapping[str, float] | None
    rater_effects: bool | None  # None in a file from before the option, whose means stay as they are until a refit.
    seed: int

    def select_measures(self, schema: Schema) -> dict[str, Any]:
        """Return `measures` without the features, and the pairs of levels, that `schema` lacks."""
        measures = {name: measure for name, measure in self.measures.items() if name in schema.feature_columns}
        for name, measure in measures.items():
            if isinstance(measure, dict):
                get_code = schema.columns[name].get_code
                measures[name] = {pair: similarity for pair, similarity in measure.items() if all(map(get_code, pair))}
        return measures

    def select_weights(self, schema: Schema) -> str | Mapping[str, float] | None:
        """Return `weights` without the features that `schema` lacks."""
        if isinstance(self.weights, Mapping):
            return {name: weight for name, weight in self.weights.items() if name in schema.feature_columns}
        return self.weights


def configure_ratings(ratings: Ratings, rater_effects: bool | None, encoding: SurveyEncoding) -> Ratings:
    """Return `ratings` with the options that determine their means and the poles of their scales."""
    reversed_axes = tuple(axis for axis, scale in encoding.scales.items() if scale.reversal_bounds)
    options = RatingOptions(bool(rater_effects), reversed_axes)
    return ratings if ratings.options == options else replace(ratings, options=options)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """The fitted parameters of a case base. Only building and refitting change them."""

    model: LevelPoints | None  # The additive model of the product ratings.
    points: LevelPoints | None  # `model`, or the mean feature ratings if there are any.
    measures: Measures
    rated_cases: Cases | None  # The rated cases and their answers at the time of the fit.
    kriging: KrigingModel | None  # None without rated cases.

    def with_schema(self, schema: Schema, rated_cases: Cases | None) -> Fit:
        """Return the same parameters for a `schema` and `rated_cases` that differ only in ids and labels."""
        model = self.model and replace(self.model, schema=schema)
        points = model if self.points is self.model else self.points and replace(self.points, schema=schema)
        measures = replace(self.measures, schema=schema, level_points=self.measures.level_points and points)
        kriging = self.kriging
        if kriging is not None and rated_cases is not None and model is not None:
            kriging = KrigingModel(
                rated_cases,
                measures,
                model,
                kriging.seed,
                kriging.limits,
                kriging.hyperparameters,
                kriging.variance_inflation,
            )
        return Fit(model=model, points=points, measures=measures, rated_cases=rated_cases, kriging=kriging)


def fit_cases(cases: Cases, feature_ratings: FeatureRatings | None, options: BuildOptions) -> Fit:
    """Fit the level points, the local measures and the feature weights. Kriging is fitted on first use."""
    schema = cases.schema
    custom_tables = build_custom_tables(options.select_measures(schema), schema)
    model = None if cases.ratings is None else fit_additive_model(cases, cases.ratings, options.seed)
    points = model if feature_ratings is None else fit_feature_rating_points(schema, feature_ratings, model)
    if points is None and options.weights == "effect":
        raise InputError(
            t"{Argument('weights', 'effect')} needs ratings. "
            t"Pass {Argument('ratings')} or {Argument('feature_ratings')}."
        )

    similarity_points = points
    if points is not None and not points.is_informative:
        similarity_points = None
        warn_input(
            f"The features do not explain the ratings (no scale reaches a held-out R² of {MIN_INFORMATIVE_R2}), so "
            "products are compared as they would be without ratings."
        )
    weights = compute_feature_weights(schema, similarity_points, options.select_weights(schema))
    densities = fit_level_densities(schema, feature_ratings) if options.weights == "density" else None
    column_measures = fit_column_measures(cases, has_level_points=similarity_points is not None)
    measures = Measures(schema, similarity_points, custom_tables, weights, densities, column_measures)

    rated_cases = cases.select_rated()
    kriging = None
    if rated_cases is not None and cases.ratings is not None and model is not None:
        limits = find_limits(cases.ratings, model.is_logarithmic, options.survey_options.limits)
        kriging = KrigingModel(rated_cases, measures, model, options.seed, limits)
    return Fit(model=model, points=points, measures=measures, rated_cases=rated_cases, kriging=kriging)


class MutationCounts(NamedTuple):
    """The numbers of retained cases, added answers and forgotten cases since the fit."""

    retained: int = 0
    answers: int = 0
    forgotten: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class State:
    """The data, options and fit of a case base at one point in time.

    `steps` has one row for the build and one for each retain, with the case and answer counts after it and a random
    version in the column "stamp". Any other change renews all versions. Two states that have the same version at some
    step are therefore equal up to that step.
    """

    cases: Cases
    feature_ratings: FeatureRatings | None
    options: BuildOptions
    survey_encoding: SurveyEncoding  # What the reader inferred about the product ratings.
    fit: Fit
    searcher: Searcher
    steps: pl.DataFrame
    next_serial: int
    mutation_counts: MutationCounts

    @property
    def seed(self) -> int:
        return self.options.seed

    @property
    def n_jobs(self) -> int | None:
        return self.searcher.n_jobs

    @property
    def version(self) -> int:
        return int(self.steps["stamp"][-1])

    def extends(self, earlier: State) -> bool:
        """Return whether this state is `earlier` followed by zero or more retains."""
        step_index = len(earlier.steps) - 1
        return step_index < len(self.steps) and bool(self.steps["stamp"][step_index] == earlier.version)

    def fit_subset(self, cases: Cases) -> Fit:
        """Fit `cases` with this state's feature ratings and options."""
        return fit_cases(cases, self.feature_ratings, self.options)


def make_step(cases: Cases) -> pl.DataFrame:
    """Return a row of `State.steps` with the counts of `cases` and a new version."""
    return pl.DataFrame([[len(cases)], [len(cases.ratings or ())], [secrets.randbits(63)]], STEP_SCHEMA, orient="col")


def renew_versions(steps: pl.DataFrame) -> pl.DataFrame:
    """Give all `steps` a new version, so that the state extends no earlier one."""
    return steps.with_columns(stamp=pl.lit(secrets.randbits(63), pl.Int64)).rechunk()


class StateSummary(NamedTuple):
    """The notes that a case base prints. A note that does not apply is None."""

    ratings: list[str]
    feature_ratings: str | None
    mutations: str | None


def describe_size(state: State) -> str:
    """Return the heading that a case base prints."""
    feature_count = len(state.cases.schema.feature_column_names)
    return f"Case base of {format_count(len(state.cases), 'product')} and {format_count(feature_count, 'feature')}"


def summarize_state(state: State) -> StateSummary:
    """Describe the ratings of `state`, and the changes since the fit."""
    feature_ratings = None
    if state.feature_ratings is not None:
        feature_ratings = f"Ratings of {format_count(len(state.feature_ratings.levels), 'level')}"

    descriptions = [("product", "retained"), ("answer", "added"), ("product", "forgotten")]
    mutations = ", ".join(
        f"{format_count(count, noun)} {participle}"
        for count, (noun, participle) in zip(state.mutation_counts, descriptions, strict=True)
        if count
    )
    return StateSummary(
        summarize_ratings(state.cases),
        feature_ratings,
        f"Since it was fitted: {mutations}" if mutations else None,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Change(TabularResult):
    """The result of `CaseBase.retain`, `forget` or `refit`.

    Printing lists the products that were rejected or forgotten, with the reason.

    Attributes
    ----------
    summary : str
        One sentence with the counts.
    answers : int
        The number of answers that `retain` added or `forget` removed.
    """

    summary: str
    ids: pl.DataFrame
    outcomes: pl.DataFrame = field(default_factory=_OUTCOME_SCHEMA.to_frame)
    answers: int = 0

    @property
    def kept(self) -> Array:
        """The ids of the products that were added, of shape (n_kept,)."""
        return to_id_array(self.ids).compress(self.outcomes["kept"].to_numpy())

    @property
    def left_out(self) -> Array:
        """The ids of the products that were rejected or forgotten, of shape (n_left_out,)."""
        return to_id_array(self.ids).compress(~self.outcomes["kept"].to_numpy())

    def to_polars(self) -> pl.DataFrame:
        """Convert the result to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per submitted or forgotten product: its id, `kept`, the score that `only` tested, and the `reason`
            if it was not kept.
        """
        return concat_columns(self.ids, self.outcomes)

    def _format_heading(self) -> list[str]:
        return [self.summary]

    def _build_display_table(self) -> pl.DataFrame:
        return concat_columns(self.ids, self.outcomes[["reason"]]).filter(~self.outcomes["kept"])
