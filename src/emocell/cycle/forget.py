"""Removal of cases, with their answers and every value that identifies them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from emocell.arrays import BoolArray
from emocell.cycle.state import Change, Fit, State, renew_versions
from emocell.data.cases import CaseId, Cases
from emocell.data.ids import require_rows, to_id_frame
from emocell.data.schema import Schema
from emocell.errors import InputError, format_count
from emocell.similarity.search import Searcher


def forget_cases(state: State, ids: CaseId | Iterable[CaseId]) -> tuple[State, Change]:
    """Return `state` without the cases that have exactly these `ids`. The fitted parameters are unchanged."""
    cases = state.cases
    removed_rows = np.unique(require_rows(cases.ids, to_id_frame(ids, cases.schema.id_columns), "forget", exact=True))
    if not len(removed_rows):
        return state, Change("Forgot nothing.", cases.ids.clear())
    if len(removed_rows) == len(cases):
        raise InputError("That would forget every product, and a base needs at least one. Build a new base instead.")
    removed_ids = cases.ids[removed_rows]
    is_remaining = np.ones(len(cases), bool)
    is_remaining[removed_rows] = False

    ratings = cases.ratings
    removed_answers = np.empty(0, np.intp)
    if ratings is not None:
        removed_answers = np.flatnonzero(~is_remaining[ratings.rows])
        shifted_rows = ratings.rows - np.searchsorted(removed_rows, ratings.rows)
        ratings = replace(ratings, rows=shifted_rows).filter(is_remaining[ratings.rows])
    if ratings is not None and ratings.respondents is not None:
        ratings = replace(ratings, respondents=_copy_strings(ratings.respondents))
    if ratings is not None and ratings.segments is not None:
        ratings = replace(ratings, segments=pl.DataFrame(list(map(_copy_strings, ratings.segments))))

    case_counts = state.steps["cases"]
    answer_counts = state.steps["answers"]
    steps = state.steps.with_columns(
        cases=case_counts - np.searchsorted(removed_rows, case_counts),
        answers=pl.lit(0, pl.Int64)
        if ratings is None
        else answer_counts - np.searchsorted(removed_answers, answer_counts),
    )

    frame = pl.DataFrame([_copy_strings(column) for column in cases.frame.filter(is_remaining).rechunk()])
    code_masks = _find_used_codes(frame, cases.schema, state.fit.measures.schema)
    new_state = replace(
        state,
        cases=Cases(_drop_unused_levels(cases.schema, code_masks), _renumber_codes(frame, code_masks), ratings),
        fit=_anonymize_fit(state.fit, removed_ids, code_masks),
        searcher=Searcher(state.n_jobs),
        steps=renew_versions(steps),
        mutation_counts=state.mutation_counts._replace(forgotten=state.mutation_counts.forgotten + len(removed_rows)),
    )

    summary = f"Forgot {format_count(len(removed_rows), 'product')}"
    if len(removed_answers):
        summary += f" and {format_count(len(removed_answers), 'answer')}"
    outcomes = pl.DataFrame({"kept": np.zeros(len(removed_rows), bool)}).with_columns(reason=pl.lit("forgotten"))
    return new_state, Change(f"{summary}.", removed_ids, outcomes, len(removed_answers))


def _copy_strings(values: pl.Series) -> pl.Series:
    """Copy text to new buffers. Polars keeps, and would pickle, the bytes of filtered and nulled values."""
    if values.dtype != pl.String:
        return values
    return (values.fill_null("") + "").set(values.is_null(), None)


def _find_used_codes(frame: pl.DataFrame, schema: Schema, fitted_schema: Schema) -> dict[str, BoolArray]:
    """For each column that has unused levels, return the mask of the codes that a case or the fit refers to."""
    code_masks: dict[str, BoolArray] = {}
    for name, column in schema.columns.items():
        fitted_level_count = len(fitted_schema.columns[name].levels) if name in schema.feature_columns else 0
        if len(column.levels) > fitted_level_count:
            is_used = np.arange(len(column.levels) + 1) <= fitted_level_count
            is_used[frame[name].unique().to_numpy()] = True
            if not is_used.all():
                code_masks[name] = is_used
    return code_masks


def _drop_unused_levels(schema: Schema, code_masks: Mapping[str, BoolArray]) -> Schema:
    columns = []
    for name, is_used in code_masks.items():
        column = schema.columns[name]
        levels = tuple(level for code, level in enumerate(column.levels, 1) if is_used[code])
        columns.append(replace(column, levels=levels))
    return schema.with_columns(columns)


def _renumber_codes(frame: pl.DataFrame, code_masks: Mapping[str, BoolArray]) -> pl.DataFrame:
    """Renumber the used codes consecutively. An unused code becomes 0, the missing value."""
    columns = []
    for name, is_used in code_masks.items():
        codes = frame[name].to_numpy()
        new_codes = np.where(is_used, np.cumsum(is_used) - 1, 0).astype(codes.dtype)
        columns.append(pl.Series(name, new_codes[codes]))
    return frame.with_columns(columns)


def _anonymize_fit(fit: Fit, removed_ids: pl.DataFrame, code_masks: Mapping[str, BoolArray]) -> Fit:
    """Erase the ids, labels and respondents of the removed cases from `fit`. Its estimates are unchanged."""
    schema = _drop_unused_levels(fit.measures.schema, code_masks)
    rated_cases = fit.rated_cases
    if rated_cases is None or rated_cases.ratings is None:
        return fit.with_schema(schema, None)

    # The ids of the base may have been widened to text since the fit.
    rated_ids = rated_cases.ids.cast(pl.String).with_row_index("\0row")
    rows = rated_ids.join(removed_ids.cast(pl.String), removed_ids.columns, "semi")["\0row"].sort().to_numpy()

    has_groups = schema.group is not None or schema.infers_groups
    if len(rows) and (has_groups or rated_cases.ratings.has_rater_effects) and fit.kriging is not None:
        fit.kriging.calibrate_variance()  # Its folds depend on the labels and respondents that are about to be erased.

    erased_columns = []
    for name in (*schema.id_columns, *schema.labels):
        values = rated_cases.frame[name].clone()
        if name in schema.columns and schema.columns[name].has_levels:
            erased_columns.append(values.scatter(rows, 0))
        elif values.dtype == pl.Array:
            vectors = values.to_numpy().copy()
            vectors[rows] = np.nan
            erased_columns.append(pl.Series(name, vectors))
        else:
            erased_columns.append(_copy_strings(values.scatter(rows, np.nan if values.dtype.is_float() else None)))
    frame = _renumber_codes(rated_cases.frame.with_columns(erased_columns), code_masks)

    ratings = replace(rated_cases.ratings, segments=None)  # The fit does not use them.
    if ratings.respondents is not None:
        respondents = ratings.respondents.set(pl.Series(np.isin(ratings.rows, rows)), None)
        ratings = replace(ratings, respondents=_copy_strings(respondents), frozen_correction=ratings.rater_correction)
    return fit.with_schema(schema, Cases(schema, frame, ratings))
