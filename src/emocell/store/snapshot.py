"""Conversion of a state to and from the parts of a file. After retains, only the new rows are written or read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from emocell.cycle.state import MutationCounts, State, configure_ratings
from emocell.data.append import append_frame
from emocell.data.cases import Cases
from emocell.data.ratings import FeatureRatings, Ratings
from emocell.data.schema import Schema
from emocell.errors import InputError
from emocell.io.catalog_format import CatalogFormat
from emocell.io.survey.options import SurveyEncoding, SurveyOptions
from emocell.similarity.search import Searcher
from emocell.store.database import BlobStore, CorruptFileError, UnknownExtensionError, check_integrity
from emocell.store.serialization import (
    JsonObject,
    deserialize_fit,
    deserialize_options,
    deserialize_rated_levels,
    deserialize_rater_correction,
    deserialize_schema,
    extend_levels,
    read_integer,
    read_names,
    serialize_fit,
    serialize_levels,
    serialize_options,
    serialize_rater_correction,
    serialize_schema,
)
from emocell.store.tables import check_case_table, check_ids, check_step_table, deserialize_ratings, serialize_ratings

# An extension names optional keys that a release must understand to use a file.
SUPPORTED_EXTENSIONS = frozenset({"rating_model", "column_measures"})

_DESERIALIZATION_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
    pl.exceptions.PanicException,
    pl.exceptions.PolarsError,
)


class Head(NamedTuple):
    """The document "head", which every change rewrites."""

    version: int
    case_count: int
    answer_metadata: JsonObject | None
    step_count: int
    next_serial: int
    mutation_counts: MutationCounts


class _ReaderSettings(NamedTuple):
    """The document "readers": the readers' options, and what they inferred."""

    catalog_format: CatalogFormat
    survey_options: SurveyOptions
    survey_encoding: SurveyEncoding


def write_state(store: BlobStore, state: State, stored_state: State | None = None) -> None:
    """Write `state` in the current format. If the file holds `stored_state` and `state` extends it, only append."""
    cases = state.cases
    if state.fit.kriging is not None:
        state.fit.kriging.select_hyperparameters(state.n_jobs)  # A later release might select different ones.
    _check_storable(state, stored_state)

    if stored_state is None or not state.extends(stored_state) or _get_layout(state) != _get_layout(stored_state):
        stored_state = None
        store.clear()
        _write_fit(store, state)
    if stored_state is None or cases.schema is not stored_state.cases.schema:
        store.write_document("levels", serialize_levels(cases.schema))
    _append_cases(store, "", cases)
    _append_table(store, "steps", state.steps)

    # Format 2 only adds to format 1, so writing these also migrates a file.
    store.update_format_version()
    readers = {
        "catalog": cases.schema.format.to_json(),
        "survey_options": state.options.survey_options.to_keywords(),
        "survey_encoding": state.survey_encoding.to_json(),
    }
    store.write_document("readers", readers)
    extensions = {
        "rating_model": cases.ratings and state.options.rater_effects is not None,
        "column_measures": state.fit.measures.column_measures,
    }
    head = {
        **_serialize_counts(cases),
        "steps": len(state.steps),
        "stamp": str(state.version),
        "next_serial": state.next_serial,
        "changes": state.mutation_counts._asdict(),
        "extensions": [name for name, is_used in extensions.items() if is_used],
    }
    store.write_document("head", head)


def _check_storable(state: State, stored_state: State | None) -> None:
    """Raise `InputError` if the parts of `state` that are new would fail validation when the file is opened."""
    cases = state.cases
    fit = state.fit
    try:
        if stored_state is None or fit is not stored_state.fit:
            documents = (
                serialize_levels(cases.schema),
                serialize_schema(fit.measures.schema),
                serialize_fit(fit, state.seed),
            )
            levels, schema_payload, fit_payload = json.loads(json.dumps(documents, allow_nan=False))
            deserialize_fit(fit_payload, deserialize_schema(schema_payload, levels), fit.rated_cases)
        start_row = len(stored_state.cases) if stored_state is not None and state.extends(stored_state) else 0
        if start_row < len(cases):
            check_case_table(cases.frame.slice(start_row), cases.schema)
    except (CorruptFileError, ValueError) as error:
        raise InputError(f"This base cannot be stored: {error}.") from error


def _get_layout(state: State) -> tuple[Any, ...]:
    """Return the properties that all batches of the case table, and of the answer table, must share."""
    ratings = state.cases.ratings
    return state.cases.frame.dtypes, ratings and (ratings.axes, ratings.respondents is None, ratings.segment_names)


def _serialize_counts(cases: Cases) -> JsonObject:
    return {"cases": len(cases), "answers": cases.ratings and _serialize_answer_metadata(cases.ratings)}


def _serialize_answer_metadata(ratings: Ratings) -> JsonObject:
    return {"count": len(ratings), "axes": ratings.axes, "segments": ratings.segment_names}


def _write_fit(store: BlobStore, state: State) -> None:
    fit = state.fit
    document: JsonObject = {
        "options": serialize_options(state.options),
        "schema": serialize_schema(fit.measures.schema),
        "learned": serialize_fit(fit, state.seed),
        "rated": None,
        "rated_levels": None,
    }
    if fit.rated_cases is not None:
        document["rated"] = _serialize_counts(fit.rated_cases)
        if (ratings := fit.rated_cases.ratings) is not None:
            document["rater_correction"] = serialize_rater_correction(ratings.frozen_correction)
        _append_cases(store, "fitted ", fit.rated_cases)
    if (feature_ratings := state.feature_ratings) is not None:
        answer_metadata = _serialize_answer_metadata(feature_ratings.ratings)
        document["rated_levels"] = {"levels": feature_ratings.levels, "answers": answer_metadata}
        store.write_rows("level answers", serialize_ratings(feature_ratings.ratings), 0)
    store.write_document("fit", document)


def _append_cases(store: BlobStore, prefix: str, cases: Cases) -> None:
    """Write the rows of `cases`, and of their answers, that the tables named with `prefix` do not have yet."""
    _append_table(store, f"{prefix}cases", cases.frame)
    if (ratings := cases.ratings) is not None:
        start_row = store.prepare_append(f"{prefix}answers", len(ratings), bytes_per_row=8 * (len(ratings.axes) + 4))
        store.write_rows(f"{prefix}answers", serialize_ratings(ratings, start_row), start_row)


def _append_table(store: BlobStore, name: str, table: pl.DataFrame) -> None:
    sample = table.tail(100)
    start_row = store.prepare_append(name, len(table), bytes_per_row=1 + sample.estimated_size() / len(sample))
    store.write_rows(name, table.slice(start_row), start_row)


def read_head(store: BlobStore) -> Head:
    with _report_malformed_parts():
        payload = store.read_document("head")
        extensions = read_names(payload, "extensions") if "extensions" in payload else ()
        if unknown_extensions := [name for name in extensions if name not in SUPPORTED_EXTENSIONS]:
            raise UnknownExtensionError(*unknown_extensions)
        return Head(
            version=int(payload["stamp"]),
            case_count=read_integer(payload, "cases"),
            answer_metadata=payload["answers"],
            step_count=read_integer(payload, "steps"),
            next_serial=read_integer(payload, "next_serial"),
            mutation_counts=MutationCounts(*(read_integer(payload["changes"], key) for key in MutationCounts._fields)),
        )


def read_state(store: BlobStore, n_jobs: int | None, cached_state: State | None = None) -> State:
    """Read the file's state. If it extends `cached_state`, read only the rows that were retained since."""
    head = read_head(store)
    if cached_state is not None and head.version == cached_state.version:
        return cached_state
    with _report_malformed_parts():
        return (cached_state and _read_retains(store, head, cached_state)) or _read_full_state(store, head, n_jobs)


@contextmanager
def _report_malformed_parts() -> Iterator[None]:
    """Convert the exceptions that a malformed document or batch causes to `CorruptFileError`."""
    try:
        yield
    except _DESERIALIZATION_ERRORS as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise CorruptFileError(f"a part is malformed; {cause[:200]}") from error


def _read_full_state(store: BlobStore, head: Head, n_jobs: int | None) -> State:
    fit_document = store.read_document("fit")
    levels = store.read_document("levels")
    readers = _read_reader_settings(store)
    fitted_schema = deserialize_schema(fit_document["schema"], levels).with_format(readers.catalog_format)
    fitted_schema = replace(fitted_schema, infers_groups=fit_document["options"]["group"] is None)
    seed = read_integer(fit_document["learned"], "seed")
    options = deserialize_options(fit_document["options"], fitted_schema, readers.survey_options, seed)

    cases = _read_cases(store, "", extend_levels(fitted_schema, levels), head.case_count, head.answer_metadata)
    if cases.ratings is not None:
        cases = replace(cases, ratings=configure_ratings(cases.ratings, options.rater_effects, readers.survey_encoding))
    check_ids(cases.ids, head.next_serial if fitted_schema.has_serial_ids else None)
    steps = store.read_table("steps", head.step_count)
    check_step_table(steps, cases, head.version)

    rated_cases = None
    if (counts := fit_document["rated"]) is not None:
        rated_cases = _read_cases(store, "fitted ", fitted_schema, counts["cases"], counts["answers"])
        if (ratings := rated_cases.ratings) is not None:
            correction = deserialize_rater_correction(fit_document.get("rater_correction"), ratings, len(rated_cases))
            ratings = configure_ratings(ratings, options.rater_effects, readers.survey_encoding)
            rated_cases = replace(rated_cases, ratings=replace(ratings, frozen_correction=correction))
        check_integrity(
            rated_cases.ratings and len(rated_cases.ratings.means.rows) == len(rated_cases),
            'a case in table "fitted cases" has no answer',
        )

    feature_ratings = None
    if (payload := fit_document["rated_levels"]) is not None:
        rated_levels = deserialize_rated_levels(payload["levels"], fitted_schema)
        level_ratings = _read_ratings(store, "level answers", payload["answers"], len(rated_levels))
        feature_ratings = FeatureRatings(rated_levels, level_ratings)

    return State(
        cases=cases,
        feature_ratings=feature_ratings,
        options=options,
        survey_encoding=readers.survey_encoding,
        fit=deserialize_fit(fit_document["learned"], fitted_schema, rated_cases),
        searcher=Searcher(n_jobs),
        steps=steps,
        next_serial=head.next_serial,
        mutation_counts=head.mutation_counts,
    )


def _read_retains(store: BlobStore, head: Head, cached_state: State) -> State | None:
    """Return `cached_state` with the retains of other writers, or None if the file must be read in full."""
    if head.step_count <= len(cached_state.steps):
        return None
    new_steps = store.read_table("steps", head.step_count, len(cached_state.steps) - 1)
    if new_steps["stamp"][0] != cached_state.version:
        return None

    cached_cases = cached_state.cases
    schema = extend_levels(cached_cases.schema, store.read_document("levels"))
    new_rows = cached_cases.frame.clear()
    if head.case_count > len(cached_cases):
        new_rows = store.read_table("cases", head.case_count, len(cached_cases))
        check_case_table(new_rows, schema)
        if new_rows.dtypes != cached_cases.frame.dtypes:
            return None
        new_ids = pl.DataFrame([new_rows[name] for name in schema.id_columns])
        check_ids(new_ids, head.next_serial if schema.has_serial_ids else None)
        if not schema.has_serial_ids and cached_cases.find_rows(new_ids).max() >= 0:
            return None  # A full read distinguishes a duplicate id from another spelling.

    ratings = cached_cases.ratings
    cached_answer_count = len(ratings or ())
    if head.answer_metadata is not None and head.answer_metadata["count"] > cached_answer_count:
        new_ratings = _read_ratings(store, "answers", head.answer_metadata, head.case_count, cached_answer_count)
        ratings = new_ratings if ratings is None else ratings.concat(new_ratings)

    survey_encoding = _read_reader_settings(store).survey_encoding
    ratings = ratings and configure_ratings(ratings, cached_state.options.rater_effects, survey_encoding)
    cases = cached_cases.append_rows(new_rows, schema, ratings)
    steps = append_frame(cached_state.steps, new_steps[1:])
    check_step_table(steps, cases, head.version)
    return replace(
        cached_state,
        cases=cases,
        survey_encoding=survey_encoding,
        steps=steps,
        next_serial=head.next_serial,
        mutation_counts=head.mutation_counts,
    )


def _read_reader_settings(store: BlobStore) -> _ReaderSettings:
    if store.get_format_version() == 1:
        return _ReaderSettings(CatalogFormat.from_json({}), SurveyOptions(), SurveyEncoding())
    payload = store.read_document("readers")
    return _ReaderSettings(
        CatalogFormat.from_json(payload["catalog"]),
        SurveyOptions.from_keywords(payload["survey_options"]),
        SurveyEncoding.from_json(payload["survey_encoding"]),
    )


def _read_cases(
    store: BlobStore, prefix: str, schema: Schema, case_count: int, answer_metadata: JsonObject | None
) -> Cases:
    frame = store.read_table(f"{prefix}cases", case_count)
    check_case_table(frame, schema)
    ratings = None if answer_metadata is None else _read_ratings(store, f"{prefix}answers", answer_metadata, len(frame))
    return Cases(schema, frame, ratings)


def _read_ratings(store: BlobStore, name: str, metadata: JsonObject, target_count: int, start_row: int = 0) -> Ratings:
    table = store.read_table(name, metadata["count"], start_row)
    segment_names = read_names(metadata, "segments") if "segments" in metadata else ()
    return deserialize_ratings(table, read_names(metadata, "axes"), segment_names, target_count)
