"""Construction of a case base: read the tables once, encode them, and fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from emocell.cycle.state import (
    BuildOptions,
    MutationCounts,
    State,
    StoredMeasure,
    configure_ratings,
    fit_cases,
    make_step,
)
from emocell.data.cases import check_catalog_size, encode_catalog
from emocell.data.ids import assign_ids, check_serial_id_join
from emocell.data.product_names import ProductNames
from emocell.data.ratings import FEATURE_KEY_COLUMNS, encode_feature_ratings, encode_ratings
from emocell.data.schema import ColumnOptions, Schema, resolve_name, resolve_names
from emocell.errors import Argument, InputError, format_value
from emocell.io.catalog import Table, load_catalog
from emocell.io.catalog_format import CatalogOptions
from emocell.io.categories import Categories
from emocell.io.parsing import normalize_value
from emocell.io.survey.options import SurveyEncoding, SurveyOptions
from emocell.io.survey.reader import SurveyLike, load_survey
from emocell.similarity.measures import MAX_TABLE_LEVELS, build_custom_tables, compute_feature_weights
from emocell.similarity.search import Searcher
from emocell.thread_limits import check_n_jobs
from emocell.validation import as_list, check_boolean, check_integer, check_option

type ColumnNames = str | Sequence[str]

type Measure = Sequence[object] | Mapping[Any, object] | Table
"""A custom measure: the levels in order, the similarities of pairs of levels, or a level-by-level table."""


@dataclass(frozen=True, kw_only=True)
class BuildArguments:
    """The arguments of `CaseBase`, before validation."""

    catalog: Table
    ratings: SurveyLike | None
    feature_ratings: SurveyLike | None
    id: ColumnNames | None
    features: ColumnNames | None
    labels: ColumnNames
    kinds: Mapping[str, str] | None
    group: ColumnNames | None
    axes: ColumnNames | None
    segments: ColumnNames
    measures: Mapping[str, Measure] | None
    weights: str | Mapping[str, float] | None
    catalog_options: Mapping[str, object] | None
    survey_options: Mapping[str, object] | None
    rater_effects: bool
    n_jobs: int | None
    seed: int


def build_state(arguments: BuildArguments) -> State:
    """Read, encode and fit the tables in `arguments`."""
    check_n_jobs(arguments.n_jobs)
    seed = check_integer(arguments.seed, "seed", min_value=0)
    check_boolean(arguments.rater_effects, "rater_effects")
    catalog_options = CatalogOptions.from_keywords(arguments.catalog_options)
    survey_options = SurveyOptions.from_keywords(arguments.survey_options)
    survey_options = survey_options.override(SurveyOptions.from_keywords({"segments": arguments.segments}))
    if survey_options.segments and arguments.ratings is None:
        raise InputError(t"{Argument('segments')} names columns of a survey. Pass {Argument('ratings')} too.")

    catalog = load_catalog(arguments.catalog, catalog_options, id_columns=arguments.id, kinds=arguments.kinds)
    check_catalog_size(catalog.frame)
    column_options = ColumnOptions.from_arguments(
        catalog.frame.columns, arguments.features, arguments.labels, arguments.kinds, arguments.group
    )
    frame, id_columns, has_serial_ids = assign_ids(
        catalog.frame, arguments.id, has_ratings=arguments.ratings is not None
    )

    survey_table = arguments.ratings
    axes = tuple(map(str, as_list(arguments.axes)))
    rated_in_catalog = bool(axes) and arguments.ratings is None and arguments.feature_ratings is None
    if rated_in_catalog:
        axes = resolve_names(arguments.axes, frame.columns, "axes")
        survey_table = pl.DataFrame([frame[name] for name in (*id_columns, *axes)])

    ratings = None
    survey_encoding = SurveyEncoding()
    if survey_table is not None:
        ids = pl.DataFrame([frame[name] for name in id_columns])
        product_names = None if rated_in_catalog else ProductNames.from_catalog(frame, id_columns, has_serial_ids)
        catalog_ids = product_names.names if product_names else ids.to_series() if ids.width == 1 else None
        survey_frame, survey_encoding = load_survey(
            survey_table, survey_options, key_columns=id_columns, catalog_ids=catalog_ids, scales=axes
        )
        joined_frame = product_names.replace_names(survey_frame) if product_names else None
        ratings = encode_ratings(survey_frame if joined_frame is None else joined_frame, ids)
        ratings = configure_ratings(ratings, arguments.rater_effects, survey_encoding)
        if has_serial_ids and not rated_in_catalog and joined_frame is None:
            check_serial_id_join(frame, ratings.means.rows)

    level_survey = None
    measured_names = list(arguments.measures) if isinstance(arguments.measures, Mapping) else []
    if arguments.feature_ratings is not None:
        level_options = replace(survey_options, product=(), segments=())
        level_survey = load_survey(
            arguments.feature_ratings, level_options, key_columns=FEATURE_KEY_COLUMNS, scales=axes
        )
        measured_names += level_survey.frame[FEATURE_KEY_COLUMNS[0]].unique().to_list()
    catalog = replace(catalog, frame=frame)
    cases = encode_catalog(
        catalog, id_columns, has_serial_ids, column_options, ratings, arguments.n_jobs, measured_names
    )

    feature_ratings = None
    if level_survey is not None:
        schema, feature_ratings = encode_feature_ratings(level_survey.frame, cases.schema)
        cases = replace(cases, schema=schema)

    options = BuildOptions(
        column_options=column_options,
        survey_options=survey_options,
        axes=axes or None,
        rated_in_catalog=rated_in_catalog,
        measures=_get_declared_orders(catalog.categories, cases.schema)
        | normalize_measures(arguments.measures, cases.schema),
        weights=_normalize_weights(arguments.weights, cases.schema),
        rater_effects=bool(arguments.rater_effects),
        seed=seed,
    )
    return State(
        cases=cases,
        feature_ratings=feature_ratings,
        options=options,
        survey_encoding=survey_encoding,
        fit=fit_cases(cases, feature_ratings, options),
        searcher=Searcher(arguments.n_jobs),
        steps=make_step(cases),
        next_serial=len(cases),
        mutation_counts=MutationCounts(),
    )


def normalize_measures(measures: Mapping[str, Measure] | None, schema: Schema) -> dict[str, StoredMeasure]:
    """Validate `measures`, and convert them to orders and pairs that do not depend on a file or a frame."""
    tables = build_custom_tables(measures, schema)
    stored_measures: dict[str, StoredMeasure] = {}
    for name, measure in (measures or {}).items():
        column = schema.columns[resolve_name(name, schema.feature_column_names, "measures")]
        if isinstance(measure, Sequence) and not isinstance(measure, str):
            stored_measures[column.name] = [str(level) for level in measure]
            continue
        levels = [str(level) for level in column.levels]
        table = tables[column.name][1:, 1:]  # Code 0 is the missing value.
        # An omitted pair takes the value of its reverse, so a zero is stored if its reverse is not zero.
        index_pairs = np.argwhere((table + table.T > 0) & ~np.eye(len(table), dtype=bool)).tolist()
        stored_measures[column.name] = {
            (levels[query_index], levels[case_index]): float(table[query_index, case_index])
            for query_index, case_index in index_pairs
        }
    return stored_measures


def _get_declared_orders(categories: Categories, schema: Schema) -> dict[str, StoredMeasure]:
    """Return the order of each categorical feature whose dtype declares one. Two levels have no distances to order."""
    orders: dict[str, StoredMeasure] = {}
    for name, order in categories.items():
        column = schema.feature_columns.get(name)
        if column is None or column.kind != "category":
            continue
        levels = {normalize_value(level): level for level in order if not column.format.is_missing(level)}
        if 2 < len(levels) <= MAX_TABLE_LEVELS and all(normalize_value(level) in levels for level in column.levels):
            orders[name] = list(levels.values())
    return orders


def _normalize_weights(weights: Any, schema: Schema) -> str | dict[str, float] | None:
    """Validate `weights`, and return it as a method name or a dict with the schema's column names."""
    if weights is None:
        return None
    if isinstance(weights, str):
        return check_option(weights, "weights", ("effect", "equal", "density"))
    if not hasattr(weights, "items"):  # A pandas Series is not a Mapping.
        raise InputError(f'weights must be "effect", "equal", "density" or a mapping, not {format_value(weights)}.')
    weights = dict(weights.items())
    compute_feature_weights(schema, None, weights)  # Raises on an invalid name or weight.
    return {
        resolve_name(name, schema.feature_column_names, "weights"): float(weight) for name, weight in weights.items()
    }
