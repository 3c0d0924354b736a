"""The summary of a catalog's columns, and the checks behind `emocell check`."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import combinations, islice
from typing import Any, Literal

import numpy as np
import polars as pl

from emocell.arrays import Array
from emocell.data.cases import Cases, check_catalog_size, encode_catalog
from emocell.data.columns import Column, encode_new_column
from emocell.data.encoded import Bins
from emocell.data.ids import assign_ids, check_serial_id_join, find_rows, to_id_array, validate_ids
from emocell.data.product_names import ProductNames
from emocell.data.ratings import FEATURE_KEY_COLUMNS, Ratings, encode_feature_ratings, encode_ratings, split_survey
from emocell.data.schema import ColumnOptions, Feature, Schema, resolve_names
from emocell.display import TabularResult, format_cell
from emocell.errors import (
    Argument,
    InputError,
    InputWarning,
    Message,
    StructuredMessage,
    find_closest_match,
    format_count,
    format_list,
    format_value,
)
from emocell.io.catalog import Table, load_catalog
from emocell.io.catalog_format import CatalogOptions
from emocell.io.parsing import normalize_value, normalize_values
from emocell.io.survey.options import SurveyOptions
from emocell.io.survey.reader import SurveyLike, load_survey

type Severity = Literal["error", "warning", "note"]
type _ColumnNames = str | Iterable[str] | None

_SEVERITIES = ("error", "warning", "note")
_MAX_ITEMS_IN_MESSAGE = 8
_MAX_SUGGESTED_IDS = 20_000
_MAX_LEVELS_IN_SUMMARY = 4
_MAX_VALUE_LENGTH = 16

_MIN_LEVEL_COUNT = 3
_MAX_SPELL_CHECKED_LEVELS = 200
_MIN_CONSTANT_ANSWER_COUNT = 5  # Fewer answers are often equal by chance.

# The search for duplicate features.
_MAX_PAIRED_FEATURES = 300
_MAX_PAIRED_LEVELS = 300
_PAIRING_SAMPLE_SIZE = 5_000
_PAIRING_BIN_COUNT = 8
_MIN_LAMBDA = 0.9
_MIN_BASELINE_ERRORS = 5  # With fewer products outside the modal level, two features agree by chance.


def describe_columns(cases: Cases) -> pl.DataFrame:
    """Return one row per column, with its role, its kind and a summary of its values."""
    schema = cases.schema
    rows = [(name, "id", "serial numbers" if schema.has_serial_ids else "", "") for name in schema.id_columns]
    group_column = cases.find_group_column()
    for name, column in schema.columns.items():
        role = "feature" if name in schema.feature_column_names else "label"
        if name == group_column:
            role += ", group"
        rows.append(
            (name, role, "date" if column.is_date else column.kind, _summarize_values(column, cases.frame[name]))
        )
    return pl.DataFrame(rows, ["column", "role", "read as", "values"], orient="row")


def summarize_columns(cases: Cases) -> list[str]:
    """Return one line per combination of role and kind, listing its columns."""
    lines = []
    for (role, kind), group in describe_columns(cases).group_by("role", "read as", maintain_order=True):
        heading = f"{role} ({kind})" if kind else role
        lines.append(f"{heading}: {', '.join(group['column'])}")
    return lines


def summarize_ratings(cases: Cases) -> list[str]:
    """Return a line with the numbers of answers and rated products and the scale names, if there are ratings."""
    if (ratings := cases.ratings) is None:
        return []
    rated_count = len(ratings.means.rows)
    subject = "Mean ratings" if len(ratings) == rated_count else format_count(len(ratings), "answer")
    noun = "scales" if len(ratings.axes) > 1 else "scale"
    return [f"{subject} on {format_count(rated_count, 'product')}, with the {noun} {', '.join(ratings.axes)}"]


def _summarize_values(column: Column, encoded: pl.Series) -> str:
    if column.kind == "number":
        numbers = (encoded.fill_nan(None) if encoded.dtype.is_float() else encoded).drop_nulls()
        missing_count = len(encoded) - len(numbers)
        bounds: list[Any] = [numbers.min(), numbers.max()] if len(numbers) else []
        summary = " to ".join(format_cell(column.decode_number(bound)) for bound in bounds)
    elif column.kind == "text":
        missing_count = encoded.null_count()
        summary = f'such as "{_truncate_value(encoded.drop_nulls().first())}"'
    elif column.kind == "vector":
        missing_count = int(column.find_missing(encoded.to_numpy()).sum())
        summary = f"{column.dimension:,} dimensions"
    else:
        levels = list(column.tags.values()) if column.kind == "tags" else column.levels
        missing_count = int((encoded == 0).sum())
        summary = ", ".join(map(_truncate_value, levels[:_MAX_LEVELS_IN_SUMMARY]))
        if len(levels) > _MAX_LEVELS_IN_SUMMARY:
            summary += f", … ({len(levels):,} in all)"
    if missing_count == len(encoded):
        return "empty"
    return f"{summary}; {missing_count:,} missing" if missing_count else summary


def _truncate_value(value: object) -> str:
    text = str(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 1] + "…"


@dataclass(frozen=True)
class Finding:
    """The result of one check. An error prevents building a base, and a warning may bias its results."""

    severity: Severity
    check: str
    message: StructuredMessage
    items: tuple[str, ...] = ()
    """All affected items. The message names only the first few."""


def _report_items(
    severity: Severity, check: str, title: str, items: Iterable[object], advice: Message
) -> list[Finding]:
    """Return one finding that lists `items`, or none if there are no items."""
    if not (items := list(items)):
        return []
    message = StructuredMessage(t"{title} ({len(items):,}): {format_list(items, _MAX_ITEMS_IN_MESSAGE)}. {advice}")
    return [Finding(severity, check, message, tuple(map(str, items)))]


@dataclass(frozen=True, eq=False, repr=False)
class DiagnosticReport(TabularResult):
    """The `findings` about `cases`, which hold the valid part of the input, or None if the catalog is unreadable.

    It prints the column summary and then the findings.
    """

    cases: Cases | None
    findings: tuple[Finding, ...]
    format_argument: Callable[[Argument], str] = str

    def with_argument_format(self, format_argument: Callable[[Argument], str]) -> DiagnosticReport:
        """Return a copy whose messages format each recommended argument with `format_argument`."""
        return replace(self, format_argument=format_argument)

    def count(self, severity: Severity) -> int:
        """Count the findings of `severity`."""
        return sum(finding.severity == severity for finding in self.findings)

    @property
    def columns(self) -> pl.DataFrame:
        """The result of `describe_columns`."""
        return pl.DataFrame() if self.cases is None else describe_columns(self.cases)

    def to_polars(self) -> pl.DataFrame:
        """Return one row per finding, the most severe first."""
        rows = [
            (finding.severity, finding.check, finding.message.format_message(self.format_argument), list(finding.items))
            for finding in sorted(self.findings, key=lambda finding: _SEVERITIES.index(finding.severity))
        ]
        return pl.DataFrame(
            rows,
            {"severity": pl.String, "check": pl.String, "message": pl.String, "items": pl.List(pl.String)},
            orient="row",
        )

    def _format_heading(self) -> list[str]:
        if self.cases is None:
            return ["The catalog could not be read."]
        products = format_count(len(self.cases), "product")
        features = format_count(len(self.cases.schema.feature_column_names), "feature")
        return [f"Catalog of {products} and {features}", *summarize_ratings(self.cases), ""]

    def _build_display_table(self) -> pl.DataFrame:
        return self.columns

    def _format_notes(self) -> list[str]:
        lines = [f"{severity.title()}: {message}" for severity, _, message, _ in self.to_polars().rows()]
        totals = f"{format_count(self.count('error'), 'error')} and {format_count(self.count('warning'), 'warning')}."
        return ["", *lines, totals]


def diagnose_cases(cases: Cases) -> DiagnosticReport:
    """Check encoded `cases` for valid data that may bias the results."""
    findings = [
        *_check_empty_products(cases),
        *_check_constant_features(cases.schema),
        *_check_rare_levels(cases.schema),
        *_check_duplicate_features(cases),
    ]
    if cases.ratings is not None:
        findings += _check_ratings(cases, cases.ratings)
    return DiagnosticReport(cases, tuple(findings))


def _check_empty_products(cases: Cases) -> list[Finding]:
    has_feature = np.zeros(len(cases), bool)
    for feature in cases.schema.features:
        has_feature |= cases.encoded.is_present(feature)
    ids = cases.get_ids(np.flatnonzero(~has_feature)).tolist()
    return _report_items("warning", "no features", "Products with no features", ids, "Fill them in, or remove them.")


def _list_declared_features(schema: Schema) -> list[Feature]:
    """Return the features without those that are derived from text, paths, colours and vectors."""
    kinds = ("category", "number", "tags")
    return [feature for feature in schema.features if schema.columns[feature.column].kind in kinds]


def _check_constant_features(schema: Schema) -> list[Finding]:
    names = [feature.name for feature in _list_declared_features(schema) if len(feature.support[0]) == 1]
    return _report_items("note", "constant features", "Constant features", names, "They do not distinguish products.")


def _check_rare_levels(schema: Schema) -> Iterator[Finding]:
    for column_name, counts in _count_levels(schema).items():
        rare_levels = [level for level, count in counts.items() if count < _MIN_LEVEL_COUNT]
        common_levels = [
            level for level, count in counts.items() if count >= _MIN_LEVEL_COUNT and isinstance(level, str)
        ]
        suggestions = (
            f"Is {format_value(level)} {format_value(correction)}?"
            for level in rare_levels[:_MAX_SPELL_CHECKED_LEVELS]
            if (correction := _correct_spelling(str(level), common_levels[:_MAX_SPELL_CHECKED_LEVELS]))
        )
        title = f"Levels of {format_value(column_name)} with fewer than {_MIN_LEVEL_COUNT} products"
        advice = " ".join(islice(suggestions, 3)) or "Merge them if they are similar."
        yield from _report_items("warning", "rare levels", title, rare_levels, advice)


def _count_levels(schema: Schema) -> dict[str, dict[object, float]]:
    """Count the products with each level or tag, for each categorical feature column."""
    counts_by_column: dict[str, dict[object, float]] = {}
    for feature in _list_declared_features(schema):
        if feature.counts is not None:
            # Code 0 is missing. A tag then has the codes absent and present.
            codes = range(1 if feature.tag is None else 2, len(feature.counts))
            counts = {
                schema.decode_level(feature, code): feature.counts[code] for code in codes if feature.counts[code]
            }
            counts_by_column.setdefault(feature.column, {}).update(counts)
    return counts_by_column


def _correct_spelling(level: str, candidates: list[str]) -> str | None:
    """Return the candidate that `level` may misspell. Levels with different digits, such as B3 and B4, are distinct."""
    digits = list(filter(str.isdigit, level))
    candidates = [candidate for candidate in candidates if list(filter(str.isdigit, candidate)) == digits]
    return next(iter(get_close_matches(level, candidates, n=1, cutoff=0.88)), None)


def _check_duplicate_features(cases: Cases) -> Iterator[Finding]:
    schema = cases.schema
    sample = cases.take(np.sort(np.random.default_rng(0).permutation(len(cases))[:_PAIRING_SAMPLE_SIZE]))
    all_bins = (
        Bins.from_feature(feature, schema, _PAIRING_BIN_COUNT)
        for feature in _list_declared_features(schema)[:_MAX_PAIRED_FEATURES]
    )
    bin_indices = {bins.feature.name: bins.transform(sample) for bins in all_bins if len(bins) <= _MAX_PAIRED_LEVELS}
    column_by_feature = {feature.name: feature.column for feature in _list_declared_features(schema)}

    clusters = {name: [name] for name in bin_indices}
    for first, second in combinations(bin_indices, 2):
        # The tags of one column are expected to be associated.
        is_candidate = (
            first in clusters and second in clusters and column_by_feature[first] != column_by_feature[second]
        )
        if is_candidate and _are_mutually_predictive(bin_indices[first], bin_indices[second]):
            clusters[first] += clusters.pop(second)
    for names in clusters.values():
        if len(names) > 1:
            advice = "Keep one, and make the others labels."
            yield from _report_items(
                "warning", "duplicate features", "Features that duplicate each other", names, advice
            )

    skipped_names = [name for name in column_by_feature if name not in bin_indices]
    advice = f"The search covers the first {_MAX_PAIRED_FEATURES} features, of up to {_MAX_PAIRED_LEVELS} levels."
    yield from _report_items(
        "note", "duplicate features", "Features not searched for duplicates", skipped_names, advice
    )


def _are_mutually_predictive(first_bins: Array, second_bins: Array) -> bool:
    """Return whether Goodman and Kruskal's lambda is at least `_MIN_LAMBDA` in both directions. Bin 0 is missing."""
    height = int(first_bins.max()) + 1
    width = int(second_bins.max()) + 1
    contingency = np.bincount(first_bins * width + second_bins, minlength=height * width).reshape(height, width)[1:, 1:]
    for counts in (contingency, contingency.T):
        # A level with one product predicts that product trivially, so it is discounted.
        singleton_count = (counts.sum(axis=1) == 1).sum()
        baseline_errors = counts.sum() - counts.sum(axis=0).max(initial=0) - singleton_count
        conditional_errors = counts.sum() - counts.max(axis=1, initial=0).sum()
        if baseline_errors < _MIN_BASELINE_ERRORS or conditional_errors > (1 - _MIN_LAMBDA) * baseline_errors:
            return False
    return True


def _check_ratings(cases: Cases, ratings: Ratings) -> Iterator[Finding]:
    rated_rows = ratings.rows[~np.isnan(ratings.values).all(axis=1)]
    unrated_ids = cases.get_ids(np.flatnonzero(np.bincount(rated_rows, minlength=len(cases)) == 0)).tolist()
    advice = "They are excluded from the style of a word."
    yield from _report_items("note", "unrated products", "Products with no rating", unrated_ids, advice)
    if ratings.respondents is None:
        return

    values = pl.from_numpy(ratings.values, orient="row").fill_nan(None)
    scales = pl.col(values.columns)
    answers = values.with_columns(respondent=ratings.respondents, row=ratings.rows).drop_nulls("respondent")

    # Count by scale, since two rows with different scales are parts of one answer.
    counts = answers.group_by("respondent", "row", maintain_order=True).agg(scales.count())
    repeats = counts.filter(pl.max_horizontal(scales) > 1)
    repeated_ids = cases.get_ids(repeats["row"].to_numpy())
    pairs = [f"{respondent} on {id_}" for respondent, id_ in zip(repeats["respondent"], repeated_ids, strict=True)]
    title = "Repeated answers of one respondent on one product"
    yield from _report_items("warning", "repeated answers", title, pairs, "Each is counted; remove any that is a copy.")

    respondents = answers.group_by("respondent", maintain_order=True).agg(
        is_constant=pl.min_horizontal(scales.min()) == pl.max_horizontal(scales.max()),
        rating_count=pl.sum_horizontal(scales.count()),
    )
    names = respondents.filter("is_constant", pl.col("rating_count") >= _MIN_CONSTANT_ANSWER_COUNT)["respondent"]
    title = "Respondents who gave the same answer throughout"
    advice = "Remove them, or weight all respondents with emocell panel."
    yield from _report_items("warning", "same answer", title, names, advice)


class _FindingLog:
    """Collects errors and warnings as findings."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []

    @contextmanager
    def capture(self, check: str) -> Iterator[None]:
        """Record each `InputWarning` in the block, and record and suppress an `InputError` as a failure of `check`."""
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always", InputWarning)
            try:
                yield
            except InputError as error:
                self.findings.append(Finding("error", check, error))
        messages = [warning.message for warning in caught_warnings]
        self.findings += [
            Finding("warning", "reading", message) for message in messages if isinstance(message, InputWarning)
        ]

    def read_with_retry[T](self, read: Callable[[dict[str, Any]], T], options: Mapping[str, Any] | None) -> T | None:
        """Call `read(options)`. After an error, retry without the malformed lines. Return None if that fails too."""
        for overrides in ({}, {"skip_broken": True}):
            with self.capture("reading"):
                return read({**(options or {}), **overrides})
        return None


def diagnose_tables(
    catalog: Table,
    ratings: SurveyLike | None,
    feature_ratings: SurveyLike | None,
    *,
    catalog_options: Mapping[str, Any] | None = None,
    survey_options: Mapping[str, Any] | None = None,
    id: _ColumnNames = None,
    features: _ColumnNames = None,
    labels: _ColumnNames = (),
    kinds: Mapping[str, str] | None = None,
    group: _ColumnNames = None,
    axes: _ColumnNames = None,
    n_jobs: int | None = None,
) -> DiagnosticReport:
    """Read the tables as `CaseBase` does, but record each error, drop the data that caused it, and continue."""
    log = _FindingLog()
    cases = None
    loaded = log.read_with_retry(
        lambda keywords: load_catalog(catalog, CatalogOptions.from_keywords(keywords), id_columns=id, kinds=kinds),
        catalog_options,
    )
    if loaded is not None:
        with log.capture("catalog"):
            check_catalog_size(loaded.frame)
            column_options = ColumnOptions.from_arguments(loaded.frame.columns, features, labels, kinds, group)
            frame = _clear_invalid_columns(_drop_invalid_ids(loaded.frame, id, log), column_options, log)
            frame, id_columns, has_serial_ids = assign_ids(frame, id, has_ratings=ratings is not None)
            ids = frame[list(id_columns)]
            encoded_ratings = None
            if ratings is not None:
                product_names = ProductNames.from_catalog(frame, id_columns, has_serial_ids)
                encoded_ratings = _load_matched_ratings(ratings, survey_options, ids, axes, log, product_names)
                if encoded_ratings is not None and has_serial_ids and not product_names:
                    with log.capture("ratings"):
                        check_serial_id_join(frame, encoded_ratings.means.rows)
            elif axes is not None and feature_ratings is None:
                scale_columns = frame[[*id_columns, *resolve_names(axes, frame.columns, "axes")]]
                encoded_ratings = _load_matched_ratings(scale_columns, survey_options, ids, axes, log)
            loaded = replace(loaded, frame=frame)
            cases = encode_catalog(loaded, id_columns, has_serial_ids, column_options, encoded_ratings, n_jobs)

    if cases is not None:
        log.findings += diagnose_cases(cases).findings
        if feature_ratings is not None:
            with log.capture("feature ratings"):
                options = replace(SurveyOptions.from_keywords(survey_options), product=())
                survey = load_survey(feature_ratings, options, key_columns=FEATURE_KEY_COLUMNS, scales=axes)
                encode_feature_ratings(survey.frame, cases.schema)
    # A retry repeats the messages of the first attempt.
    return DiagnosticReport(cases, tuple({str(finding.message): finding for finding in log.findings}.values()))


def _drop_invalid_ids(frame: pl.DataFrame, id_columns: _ColumnNames, log: _FindingLog) -> pl.DataFrame:
    """Report and drop the rows with a missing id, and all but the first row of each duplicate id."""
    names = list(resolve_names(id_columns, frame.columns, "id"))
    if not (names := names or [name for name in frame.columns if normalize_value(name) == "id"][:1]):
        return frame
    ids = pl.DataFrame([frame[name] for name in names])
    try:
        validate_ids(ids)
    except InputError:
        keys = pl.DataFrame([normalize_values(column).replace("", None).alias(column.name) for column in ids])
        is_missing = keys.select(pl.any_horizontal(pl.all().is_null())).to_series()
        is_duplicate = ~keys.to_struct().is_first_distinct() & ~is_missing
        row_numbers = is_missing.arg_true() + 1
        log.findings += _report_items(
            "error", "blank ids", "Rows of the catalog with no id", row_numbers, "Add their ids."
        )
        duplicate_ids = to_id_array(ids.filter(is_duplicate).unique(maintain_order=True)).tolist()
        advice = t"Remove the duplicates, or name columns that are unique with {Argument('id')}."
        log.findings += _report_items("error", "duplicate ids", "Duplicate ids in the catalog", duplicate_ids, advice)
        return frame.filter(~is_missing & ~is_duplicate)
    return frame


def _clear_invalid_columns(frame: pl.DataFrame, column_options: ColumnOptions, log: _FindingLog) -> pl.DataFrame:
    """Report each numeric column that cannot be encoded, and replace it with nulls."""
    for column in frame.get_columns():
        kind = column_options.kinds.get(column.name)
        if kind == "number" or column.dtype.is_float():
            with log.capture("columns"):
                encode_new_column(column, kind)
                continue
            frame = frame.with_columns(pl.lit(None, pl.Float64).alias(column.name))
    return frame


def _load_matched_ratings(
    source: SurveyLike,
    survey_options: Mapping[str, Any] | None,
    ids: pl.DataFrame,
    axes: _ColumnNames,
    log: _FindingLog,
    product_names: ProductNames | None = None,
) -> Ratings | None:
    """Return the ratings of the products in `ids`, and report the others."""
    catalog_ids = product_names.names if product_names else ids.to_series() if ids.width == 1 else None
    survey = log.read_with_retry(
        lambda keywords: load_survey(
            source, SurveyOptions.from_keywords(keywords), key_columns=ids.columns, catalog_ids=catalog_ids, scales=axes
        ),
        survey_options,
    )
    if survey is not None:
        with log.capture("ratings"):
            if product_names and (joined_frame := product_names.replace_names(survey.frame)) is not None:
                return encode_ratings(joined_frame, ids)
            rated_ids, _ = split_survey(survey.frame, ids.columns)
            is_matched = find_rows(ids, rated_ids) >= 0
            log.findings += _report_unmatched_ids(rated_ids.filter(~is_matched), ids)
            if is_matched.any():
                return encode_ratings(survey.frame.filter(is_matched), ids)
    return None


def _report_unmatched_ids(unmatched_ids: pl.DataFrame, ids: pl.DataFrame) -> list[Finding]:
    complete_ids = unmatched_ids.drop_nulls()
    unknown_ids = to_id_array(complete_ids.unique(maintain_order=True)).tolist()
    advice = "Add them to the catalog, or remove their answers."
    if unknown_ids and pl.String in ids.dtypes:
        closest_id = find_closest_match(unknown_ids[0], to_id_array(ids.head(_MAX_SUGGESTED_IDS)).tolist())
        if closest_id is not None:
            advice += f" Is {format_value(unknown_ids[0])} {format_value(closest_id)}?"
    findings = _report_items("error", "unmatched ids", "Rated products that the catalog lacks", unknown_ids, advice)
    if incomplete_count := len(unmatched_ids) - len(complete_ids):
        message = StructuredMessage(f"Answers with no product id: {incomplete_count:,}. Add their ids.")
        findings.append(Finding("error", "blank ids", message))
    return findings
