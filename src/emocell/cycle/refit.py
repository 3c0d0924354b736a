"""Refitting from the stored codes and ratings. Nothing is parsed again, so no kind and no value changes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from emocell.cycle.build import Measure, normalize_measures
from emocell.cycle.state import Change, MutationCounts, State, configure_ratings, fit_cases, renew_versions
from emocell.data.cases import Cases
from emocell.data.columns import Column, get_level_sort_key, narrow_numbers
from emocell.data.ratings import FeatureRatings, Ratings
from emocell.data.schema import Feature, Schema, assemble_schema, map_columns
from emocell.errors import InputError, format_count, format_list, warn_input
from emocell.io.lists import join_list
from emocell.io.parsing import normalize_value
from emocell.io.survey.options import SurveyEncoding
from emocell.similarity.search import Searcher


def refit_state(state: State, measures: Mapping[str, Measure] | None) -> tuple[State, Change]:
    """Return the state that one build from the stored data would give. `measures` replaces the stored measures."""
    options = replace(state.options, rater_effects=state.options.rater_effects is not False)
    cases = _compact_cases(replace(state, options=options))
    feature_names = state.cases.schema.feature_column_names
    if dropped_names := [name for name in feature_names if name not in cases.schema.feature_columns]:
        warn_input(
            f"{format_list(dropped_names)} is no longer a feature: it has no values, or is a key or a rated scale."
        )

    feature_ratings = None
    if state.feature_ratings is not None:
        schema, feature_ratings = _recode_feature_ratings(state.feature_ratings, state.cases.schema, cases.schema)
        cases = replace(cases, schema=schema)

    if measures is not None:
        options = replace(options, measures=normalize_measures(measures, cases.schema))
    try:
        fit = fit_cases(cases, feature_ratings, options)
    except InputError as error:
        if error.parameter != "measures":
            raise
        raise InputError(t"{error} In Python, refit(measures=...) replaces the measures.") from None

    survey_encoding = state.survey_encoding.select_scales(cases.ratings.axes) if cases.ratings else SurveyEncoding()
    # An empty step, or a gap in an unused counter, would reveal that a product was forgotten.
    steps = state.steps.unique(["cases", "answers"], keep="first", maintain_order=True)
    new_state = State(
        cases=cases,
        feature_ratings=feature_ratings,
        options=options,
        survey_encoding=survey_encoding,
        fit=fit,
        searcher=Searcher(state.n_jobs),
        steps=renew_versions(steps),
        next_serial=state.next_serial if cases.schema.has_serial_ids else len(cases),
        mutation_counts=MutationCounts(),
    )
    return new_state, Change(f"Refitted on {format_count(len(cases), 'product')}.", cases.ids.clear())


def _compact_cases(state: State) -> Cases:
    """Return the stored cases with the level order, dtypes and features that a build would give them."""
    cases = state.cases
    schema = cases.schema
    compacted = map_columns(
        lambda name: _compact_column(schema.columns[name], cases.frame[name].rechunk()),
        list(schema.columns),
        len(cases),
        state.n_jobs,
    )
    columns = {column.name: column for column, _ in compacted}
    frame = pl.DataFrame([*(column.rechunk() for column in cases.ids), *(values for _, values in compacted)])

    # A rated tag stays a feature even if no product has it any more.
    for feature_index, _ in state.feature_ratings.levels if state.feature_ratings else ():
        feature = schema.features[feature_index]
        column = columns[feature.column]
        if column.kind == "tags" and column.levels and normalize_value(feature.tag) not in column.tags:
            columns[column.name] = replace(column, levels=(*column.levels, join_list([feature.tag])))

    ratings = cases.ratings and _compact_ratings(cases.ratings)
    ratings = ratings and configure_ratings(ratings, state.options.rater_effects, state.survey_encoding)
    column_options = state.options.column_options.with_labels(ratings.axes if ratings else ())
    new_schema, _ = assemble_schema(
        columns, frame, schema.id_columns, schema.has_serial_ids, column_options, state.n_jobs, schema.catalog_options
    )
    return Cases(new_schema, frame, ratings)


def _compact_column(column: Column, values: pl.Series) -> tuple[Column, pl.Series]:
    """Drop unused levels, sort the others, and store `values` in the narrowest exact dtype."""
    if column.is_unstructured:
        return column, values
    if column.kind == "number":
        return column, narrow_numbers(values)
    codes = values.to_numpy()
    used_codes = [code for code in values.unique().to_list() if code]
    used_codes.sort(key=lambda code: get_level_sort_key(column.levels[code - 1]))
    new_codes = np.zeros(len(column.levels) + 1, np.min_scalar_type(len(used_codes)))
    new_codes[used_codes] = np.arange(1, len(used_codes) + 1)
    levels = tuple(column.levels[code - 1] for code in used_codes)
    return replace(column, levels=levels), pl.Series(column.name, new_codes[codes])


def _compact_ratings(ratings: Ratings) -> Ratings:
    """Drop the respondent column if all its values are missing."""
    if ratings.respondents is not None and not ratings.respondents.count():
        return replace(ratings, respondents=None)
    return ratings


def _recode_feature_ratings(
    feature_ratings: FeatureRatings, old_schema: Schema, schema: Schema
) -> tuple[Schema, FeatureRatings | None]:
    """Convert `feature_ratings` from `old_schema` to `schema`, and add the rated levels that no product has."""
    feature_indices = {_get_feature_key(feature): index for index, feature in enumerate(schema.features)}
    ratings = feature_ratings.ratings
    new_levels: dict[int, tuple[int, float]] = {}
    for level_index in dict.fromkeys(ratings.rows.tolist()):
        old_feature_index, value = feature_ratings.levels[level_index]
        feature = old_schema.features[old_feature_index]
        if (feature_index := feature_indices.get(_get_feature_key(feature))) is None:
            continue
        column = schema.columns[feature.column]
        if column.kind == "category":
            level = old_schema.decode_level(feature, value)
            if (code := column.get_code(level)) is None:
                schema = schema.with_columns([replace(column, levels=(*column.levels, level))])
                code = len(column.levels) + 1
            value = float(code)
        new_levels[level_index] = feature_index, value

    new_indices = {level: index for index, level in enumerate(sorted(new_levels.values()))}
    rows = np.array([new_indices[new_levels[row]] if row in new_levels else -1 for row in ratings.rows.tolist()])
    if dropped_count := int((rows < 0).sum()):
        warn_input(f"{format_count(dropped_count, 'rating')} of columns that are no longer features will be dropped.")
    new_ratings = replace(ratings, rows=rows).filter(rows >= 0)
    return schema, None if new_ratings is None else FeatureRatings(tuple(new_indices), new_ratings)


def _get_feature_key(feature: Feature) -> tuple[str, str | None]:
    """Identify a feature independently of its index and of the spelling of its tag."""
    return feature.column, None if feature.tag is None else normalize_value(feature.tag)
