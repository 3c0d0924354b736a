"""Addition of cases and answers. The fit does not use them until the next refit."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import BoolArray, IntArray
from emocell.cells.space import is_rating_scale
from emocell.cycle.admission import Criterion, select_candidates
from emocell.cycle.state import Change, State, configure_ratings, make_step, renew_versions
from emocell.data.append import append_frame, cast_to_common_dtype
from emocell.data.batches import encode_batch, load_batch, wrap_single_record
from emocell.data.cases import Cases
from emocell.data.columns import Column, encode_new_column
from emocell.data.designs import DesignsLike, warn_new_levels
from emocell.data.ids import check_new_serial_ids, find_rows, require_rows, to_id_array
from emocell.data.product_names import ProductNames, list_name_columns
from emocell.data.ratings import Ratings, split_survey
from emocell.errors import Argument, InputError, format_count, format_list, format_suggestion, format_value, warn_input
from emocell.io.catalog import Catalog
from emocell.io.survey.options import SurveyEncoding, SurveyOptions
from emocell.io.survey.reader import SurveyLike, SurveySource, load_survey

_MIN_ANSWERS_FOR_RANGE_CHECK = 30


@dataclass(frozen=True, kw_only=True)
class RetainArguments:
    """The arguments of `CaseBase.retain`, before validation."""

    cases: DesignsLike | None
    ratings: SurveyLike | Mapping[str, object] | None
    only: Criterion | None
    threshold: float | None
    catalog_options: Mapping[str, object] | None
    survey_options: Mapping[str, object] | None


def retain_cases(state: State, arguments: RetainArguments) -> tuple[State, Change]:
    """Return `state` with the selected new cases, and with the answers about stored and selected cases."""
    survey_overrides = SurveyOptions.from_keywords(arguments.survey_options)
    new_state = state
    if arguments.cases is not None:
        batch = load_batch(arguments.cases, state.cases.schema, arguments.catalog_options)
        new_state, candidates = _encode_new_cases(state, batch)
        _check_ids_are_new(state.cases, candidates.ids)
        outcomes = select_candidates(state, candidates, arguments.only, arguments.threshold)
        change = Change("", candidates.ids, outcomes)
    elif arguments.ratings is not None and arguments.only is None and arguments.threshold is None:
        candidates = _select_no_cases(state)
        change = Change("", candidates.ids)
    else:
        raise InputError(
            t"There is nothing to retain. Pass new products or, without {Argument('only')} and "
            t"{Argument('threshold')}, pass {Argument('ratings')}."
        )

    is_kept = change.outcomes["kept"].to_numpy()
    new_cases = candidates
    if not is_kept.any():
        new_state = state
        new_cases = _select_no_cases(state)
    elif not is_kept.all():
        # Encode again, so that the rejected candidates add no levels and decide no column's kind.
        new_state, new_cases = _encode_new_cases(state, replace(batch, frame=batch.frame.filter(is_kept)))
        if new_cases.schema.has_serial_ids:
            new_cases = Cases(new_cases.schema, new_cases.frame.with_columns(candidates.ids.filter(is_kept)))
    feature_columns = list(new_cases.schema.feature_columns.values())
    warn_new_levels(state.cases.schema, feature_columns, "It is unrated until a refit.")

    ratings, survey_encoding = _append_ratings(state, arguments.ratings, survey_overrides, candidates, is_kept)
    answer_count = len(ratings or ()) - len(state.cases.ratings or ())
    summary = _format_summary(len(new_cases), len(candidates), answer_count)
    change = replace(change, summary=summary, answers=answer_count)
    if not len(new_cases) and not answer_count:
        return state, change

    cases = new_state.cases.append_rows(new_cases.frame, new_cases.schema, ratings)
    counts = state.mutation_counts
    new_state = replace(
        new_state,
        cases=cases,
        survey_encoding=survey_encoding,
        steps=append_frame(new_state.steps, make_step(cases)),
        next_serial=state.next_serial + len(candidates),
        mutation_counts=counts._replace(
            retained=counts.retained + len(new_cases), answers=counts.answers + answer_count
        ),
    )
    return new_state, change


def _select_no_cases(state: State) -> Cases:
    return Cases(state.cases.schema, state.cases.frame.clear())


def _encode_new_cases(state: State, batch: Catalog) -> tuple[State, Cases]:
    """Encode `batch`. Also return `state` with the kinds that the batch gives to columns that had no values."""
    if columns := _infer_empty_columns(state, batch):
        fit = state.fit
        rated_cases = fit.rated_cases and _replace_empty_columns(fit.rated_cases, columns)
        state = replace(
            state,
            cases=_replace_empty_columns(state.cases, columns),
            fit=fit.with_schema(fit.measures.schema.with_columns(columns), rated_cases),
            steps=renew_versions(state.steps),
        )
    return state, encode_batch(batch.frame, state.cases.schema, state.next_serial, state.n_jobs)


def _infer_empty_columns(state: State, batch: Catalog) -> list[Column]:
    """Return, without levels, the columns of undeclared kind whose first values are in `batch`."""
    column_options = state.options.column_options
    columns = []
    for name, column in state.cases.schema.columns.items():
        if not column.is_untyped or name in column_options.kinds:
            continue
        values = batch.frame.get_column(name, default=None)
        if values is None or not values.count():
            continue
        column_format = batch.format.columns.get(name, column.format)
        new_column, _ = encode_new_column(
            values, None, column_format, is_required=column_options.requires_feature(name)
        )
        if (new_column := replace(new_column, levels=())) != column:
            columns.append(new_column)
    return columns


def _replace_empty_columns(cases: Cases, columns: list[Column]) -> Cases:
    missing_values = [column.encode(pl.Series(column.name).clear(len(cases)))[1] for column in columns]
    return Cases(cases.schema.with_columns(columns), cases.frame.with_columns(missing_values), cases.ratings)


def _check_ids_are_new(cases: Cases, ids: pl.DataFrame) -> None:
    """Raise if `cases` has any of `ids`. As in a build, ids that differ in letter case are different products."""
    if cases.schema.has_serial_ids:
        return
    is_stored = find_rows(cases.ids, ids, cases.get_id_index(len(ids)), exact=True) >= 0
    if is_stored.any():
        stored_ids = to_id_array(ids.filter(is_stored)).tolist()
        raise InputError(
            t"The base already has {format_list(stored_ids)} in {format_list(ids.columns)}. Give each product a new "
            t"id, or forget the stored product first. To add answers about it, pass only {Argument('ratings')}."
        )


def _append_ratings(
    state: State, survey: Any, overrides: SurveyOptions, candidates: Cases, is_kept: BoolArray
) -> tuple[Ratings | None, SurveyEncoding]:
    """Return the stored answers followed by the new ones, and the survey encoding with any new scales.

    The new answers are in `survey` and, if the base is rated in its catalog, in the columns of `candidates`.
    """
    sources = []
    if (catalog_ratings := _extract_catalog_ratings(state, candidates)) is not None:
        sources.append((SurveySource(catalog_ratings, SurveyOptions()), True))
    if survey is not None:
        sources.append((SurveySource(wrap_single_record(survey), overrides), overrides.product == ("id",)))

    stored_count = len(state.cases)
    candidate_rows = np.where(is_kept, stored_count + np.cumsum(is_kept) - 1, -1)  # -1 for a rejected candidate.

    ratings = state.cases.ratings
    encoding = state.survey_encoding
    for source, are_ids_confirmed in sources:
        rated_ids, new_ratings, new_encoding, uses_names = _read_ratings(state, source, encoding, candidates)
        rows = _find_rated_rows(state.cases, candidates, rated_ids)
        if state.cases.schema.has_serial_ids and not (are_ids_confirmed or uses_names):
            _check_serial_ids(state, candidates, rows)
        is_candidate = rows >= stored_count
        rows = rows.copy()
        rows[is_candidate] = candidate_rows[rows[is_candidate] - stored_count]
        if (kept_ratings := replace(new_ratings, rows=rows).filter(rows >= 0)) is not None:
            _warn_new_scales(kept_ratings, ratings)
            ratings = kept_ratings if ratings is None else ratings.concat(kept_ratings)
            encoding = new_encoding
    return ratings and configure_ratings(ratings, state.options.rater_effects, encoding), encoding


def _extract_catalog_ratings(state: State, candidates: Cases) -> pl.DataFrame | None:
    if not state.options.rated_in_catalog or not len(candidates):
        return None
    scales = [column for column in candidates.decode_rows(slice(None), state.options.axes or ()) if column.count()]
    return candidates.ids.with_columns(scales) if scales else None


def _read_ratings(
    state: State, source: SurveySource, encoding: SurveyEncoding, candidates: Cases
) -> tuple[pl.DataFrame, Ratings, SurveyEncoding, bool]:
    """Read `source` as the base's earlier surveys were read.

    Return the rated ids, the ratings, the new encoding, and whether the survey used `ProductNames` in place of ids.
    """
    id_columns = state.cases.schema.id_columns
    product_names = _collect_product_names(state.cases, candidates)
    catalog_ids = product_names.names if product_names else None
    # Listing all ids takes linear time, and is needed only to detect the layout.
    if not product_names and len(id_columns) == 1 and not _has_column(source.table, id_columns[0]):
        catalog_ids = _concat_ids(state.cases, candidates).to_series()
    fitted_ratings = state.fit.rated_cases and state.fit.rated_cases.ratings
    survey = load_survey(
        source,
        state.options.survey_options,
        key_columns=id_columns,
        catalog_ids=catalog_ids,
        scales=state.options.axes,
        encoding=encoding,
        prior=fitted_ratings.summarize() if fitted_ratings else None,
    )
    joined_frame = product_names.replace_names(survey.frame) if product_names else None
    rated_ids, ratings = split_survey(survey.frame if joined_frame is None else joined_frame, id_columns)
    if fitted_ratings and not (source.options.limits or state.options.survey_options.limits):
        _check_rating_ranges(ratings, fitted_ratings)
    return rated_ids, ratings, survey.encoding, joined_frame is not None


def _collect_product_names(cases: Cases, candidates: Cases) -> ProductNames | None:
    schema = cases.schema
    if not (names := list_name_columns(cases.frame.columns, schema.id_columns)):
        return None
    frame = pl.concat([part.decode_rows(slice(None), names).cast(pl.String) for part in (cases, candidates)])
    frame = frame.with_columns(_concat_ids(cases, candidates))
    return ProductNames.from_catalog(frame, schema.id_columns, schema.has_serial_ids)


def _check_rating_ranges(ratings: Ratings, fitted_ratings: Ratings) -> None:
    """Raise if a rating is so far outside the fitted range of its scale that it must be a typo or a code."""
    if len(fitted_ratings) < _MIN_ANSWERS_FOR_RANGE_CHECK:
        return
    for axis, (low, high) in zip(fitted_ratings.axes, fitted_ratings.ranges.tolist(), strict=True):
        if axis not in ratings.axes or low == high or not is_rating_scale(low, high):
            continue
        values = ratings.values[:, ratings.axes.index(axis)]
        span = high - low
        if (outlier_rows := np.flatnonzero((values < low - span) | (values > high + span))).size:
            row = outlier_rows[0]
            raise InputError(
                f"Row {row + 1:,} of the ratings: {format_value(axis)} is {values[row]:g}, but the stored answers run "
                f'from {low:g} to {high:g}. Correct it, or leave it empty if it means "not answered".'
            )


def _has_column(table: object, name: str) -> bool:
    """Return whether `table` is an in-memory table, or a list of records, with the column `name`."""
    table = table[0] if isinstance(table, list) and table else table
    names = getattr(table, "column_names", None) or getattr(table, "columns", table)
    return isinstance(names, Collection) and not isinstance(names, str | bytes) and name in names


def _concat_ids(cases: Cases, candidates: Cases) -> pl.DataFrame:
    return pl.DataFrame([pl.concat(pair) for pair in map(cast_to_common_dtype, cases.ids, candidates.ids, strict=True)])


def _find_rated_rows(cases: Cases, candidates: Cases, rated_ids: pl.DataFrame) -> IntArray:
    """Return the row of each of `rated_ids` in `cases` followed by `candidates`. An unknown id is an error."""
    stored_rows = cases.find_rows(rated_ids)
    candidate_rows = find_rows(candidates.ids, rated_ids)
    if ((stored_rows < 0) == (candidate_rows < 0)).any():
        # An id matches both tables or neither, so the exact spelling must decide.
        return require_rows(_concat_ids(cases, candidates), rated_ids, "The ratings")
    return np.where(stored_rows >= 0, stored_rows, len(cases) + candidate_rows)


def _check_serial_ids(state: State, candidates: Cases, rated_rows: IntArray) -> None:
    """Raise if the ratings may number the products differently from serial ids that the user has not seen."""
    cases = state.cases
    is_candidate = rated_rows >= len(cases)
    if is_candidate.any():
        check_new_serial_ids(
            rated_rows[is_candidate] - len(cases) + state.next_serial, state.next_serial, len(candidates)
        )
    elif len(candidates):
        check_new_serial_ids(cases.get_ids(rated_rows), state.next_serial, len(candidates))
    elif cases.ratings is None and 0 < rated_rows.min() < state.steps["cases"][0]:
        # `retain` reports the ids of retained products, but nothing has shown those of the built ones.
        raise InputError(
            t"The catalog had no id column, so the base numbers its products from 0, and the ratings may count from 1. "
            t"If they use the base's ids, pass {Argument('survey_options', {'product': 'id'})}."
        )


def _warn_new_scales(new_ratings: Ratings, stored_ratings: Ratings | None) -> None:
    if stored_ratings is None:
        return
    if new_axes := [axis for axis in new_ratings.axes if axis not in stored_ratings.axes]:
        warn_input(
            f"{format_list(new_axes)} is a new scale, which is not used until the next refit. "
            f"{format_suggestion(new_axes[0], stored_ratings.axes)}"
        )


def _format_summary(kept_count: int, candidate_count: int, answer_count: int) -> str:
    parts = []
    if candidate_count:
        products = format_count(candidate_count, "product")
        parts.append(products if kept_count == candidate_count else f"{kept_count:,} of {products}")
    if answer_count:
        parts.append(format_count(answer_count, "answer"))
    return f"Retained {' and '.join(parts)}."
