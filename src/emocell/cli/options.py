"""The options that say how to read files and build a case base. A command receives each group as one dataclass.

A parameter that corresponds to a keyword argument of the library has that keyword's name, so that
`output.format_as_option` can translate the advice in messages.
"""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any

import click

from emocell.errors import Argument, InputError, format_value
lazy from emocell.thread_limits import resolve_thread_count

type Callback = Callable[..., None]
type Decorator = Callable[[Callback], Callback]

_SHEETLESS_PATH_REGEX = re.compile(r"(?i)\.(csv|tsv|tab|txt|jsonl?|ndjson|parquet)(\.gz)?$")


def combine_options(parameter_name: str, group_type: type, *decorators: Decorator) -> Decorator:
    """Combine click `decorators` into one that passes their values as a single `group_type` dataclass."""

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def call_with_group(**arguments: Any) -> None:
            group = group_type(**{field.name: arguments.pop(field.name) for field in fields(group_type)})
            callback(**arguments, **{parameter_name: group})

        decorated: Callback = call_with_group
        for decorator in reversed(decorators):
            decorated = decorator(decorated)
        return decorated

    return decorate


def repeatable_option(flag: str, parameter_name: str, metavar: str, help: str) -> Decorator:
    return click.option(flag, parameter_name, multiple=True, metavar=metavar, help=f"{help} May be repeated.")


def parse_assignments(texts: Sequence[str], flag: str) -> list[tuple[str, str]]:
    """Split each COLUMN=VALUE argument of `flag` at its first equals sign."""
    if invalid_texts := [text for text in texts if "=" not in text]:
        raise InputError(f"{flag} takes COLUMN=VALUE, not {format_value(invalid_texts[0])}.")
    return [(column.strip(), value) for column, _, value in (text.partition("=") for text in texts)]


format_option = click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), default="table", help="The output format."
)


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """The keyword arguments of `read_catalog` and `read_survey`."""

    encoding: str | None
    separator: str | None
    decimal: str | None
    sheet: tuple[str, ...]
    survey_sheet: str | None
    day_first: bool | None
    skip_broken: bool
    product: tuple[str, ...]
    respondent: str | None
    answers: str | None
    missing: tuple[str, ...]
    limits: tuple[float, float] | None
    reverse: tuple[str, ...]
    blank: float | None

    @property
    def catalog_options(self) -> dict[str, Any]:
        """The `catalog_options` that were specified. The others are omitted, so that saved values stay in effect."""
        sheet = self.sheet[0] if self.sheet else None
        return _drop_unspecified({**self._file_options, "sheet": sheet, "day_first": self.day_first})

    def get_survey_options(self, catalog_path: str | None) -> dict[str, Any]:
        """Return the `survey_options` that were specified. --sheet is the catalog's, if that may be a workbook."""
        has_workbook = catalog_path is not None and not _SHEETLESS_PATH_REGEX.search(catalog_path)
        other_sheets = self.sheet[1:] if has_workbook else self.sheet
        return _drop_unspecified(
            {
                **self._file_options,
                "sheet": self.survey_sheet or (other_sheets[-1] if other_sheets else None),
                "product": list(self.product) or None,
                "respondent": self.respondent,
                "answers": [answer.strip() for answer in self.answers.split(",")] if self.answers else None,
                "missing": list(self.missing) or None,
                "limits": self.limits,
                "reverse": list(self.reverse) or None,
                "blank": self.blank,
            }
        )

    @property
    def _file_options(self) -> dict[str, Any]:
        return {
            "encoding": self.encoding,
            "separator": self.separator,
            "decimal": self.decimal,
            "skip_broken": self.skip_broken or None,
        }


def _drop_unspecified(options: Mapping[str, Any]) -> dict[str, Any]:
    return {keyword: value for keyword, value in options.items() if value is not None}


READER_DECORATORS = (
    click.option("--encoding", help="The encoding of text files; by default, detected."),
    click.option("--separator", help="The field separator of text files; by default, detected."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where 1,250 is ambiguous."),
    click.option(
        "--sheet", multiple=True, help="The sheet of the catalog, or of the only workbook, by name or number."
    ),
    click.option("--survey-sheet", metavar="SHEET", help="The sheet of the survey, by name or number."),
    click.option("--day-first/--month-first", default=None, help="The order of ambiguous dates such as 01/02/2024."),
    click.option("--skip-broken", is_flag=True, help="Skip lines that have too many fields."),
    repeatable_option("--product", "product", "COL", "The survey column that identifies the products."),
    click.option("--respondent", metavar="COL", help="The survey column that identifies the respondents."),
    click.option("--answers", metavar="LOW,…,HIGH", help="The text answers, from lowest to highest."),
    repeatable_option("--missing", "missing", "CODE", "A code for a missing rating."),
    click.option("--limits", type=(float, float), metavar="LOW HIGH", help="The bounds of the rating scales."),
    repeatable_option("--reverse", "reverse", "SCALE", "A scale to reverse-score."),
    click.option("--blank", type=float, help="The value of an empty rating."),
)
with_reader_options = combine_options("reader_options", ReaderOptions, *READER_DECORATORS)


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ReaderOptions):
    """The path of a catalog and the arguments of `CaseBase`, or the path of a saved base."""

    path: str
    ratings: str | None
    feature_ratings: str | None
    id: tuple[str, ...]
    labels: tuple[str, ...]
    features: tuple[str, ...]
    kinds: tuple[str, ...]
    group: str | None
    axes: tuple[str, ...]
    segments: tuple[str, ...]
    weights: tuple[str, ...]
    rater_effects: bool | None
    n_jobs: int | None

    def get_input_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `CaseBase` that determine how the files are read and encoded."""
        has_survey = self.ratings is not None or self.feature_ratings is not None
        survey_options = self.get_survey_options(self.path) if has_survey else {}
        return {
            "id": self.id or None,
            "features": self.features or None,
            "labels": self.labels,
            "kinds": dict(parse_assignments(self.kinds, "--kind")),
            "group": () if self.group == "" else self.group,
            "axes": self.axes or None,
            "catalog_options": self.catalog_options,
            "survey_options": survey_options | _drop_unspecified({"segments": list(self.segments) or None}) or None,
            "n_jobs": self.n_jobs,
        }

    def parse_weights(self) -> str | dict[str, float] | None:
        """Return the `weights` of `CaseBase`: the name of a method, or a weight for each column."""
        if len(self.weights) == 1 and "=" not in self.weights[0]:
            return self.weights[0]
        return {column: click.FLOAT(weight) for column, weight in parse_assignments(self.weights, "--weight")} or None

    def check_no_build_options(self) -> None:
        """Raise if an option was specified that would have no effect on a saved base."""
        allowed_names = {"path", "n_jobs", *(field.name for field in fields(ReaderOptions))}
        for field in fields(self):
            if field.name not in allowed_names and getattr(self, field.name) not in (None, ()):
                raise InputError(
                    t"{self.path} is a saved base, whose build options are fixed. Omit {Argument(field.name)}, "
                    t"or build another base from the catalog."
                )


def _limit_polars_threads(context: click.Context, parameter: click.Parameter, n_jobs: int | None) -> int | None:
    """Apply --jobs to Polars, which sizes its thread pool once, from the environment."""
    if n_jobs and "polars" not in sys.modules:
        os.environ["POLARS_MAX_THREADS"] = str(resolve_thread_count(n_jobs))
    return n_jobs


with_source_options = combine_options(
    "source",
    SourceOptions,
    click.argument("path", metavar="CATALOG_OR_BASE"),
    click.option("--ratings", metavar="FILE", help="A survey that rates the products."),
    click.option("--feature-ratings", metavar="FILE", help="A survey that rates individual levels."),
    repeatable_option("--id", "id", "COL", "The column that identifies the products."),
    repeatable_option("--label", "labels", "COL", "A column for filters and display, which is not compared."),
    repeatable_option("--feature", "features", "COL", "A column to compare; by default, all suitable columns."),
    repeatable_option(
        "--kind", "kinds", "COL=KIND", "Read a column as category, number, tags, text, hierarchy, color or vector."
    ),
    click.option("--group", metavar="COL", help='The column that groups variants of one design; "" for none.'),
    repeatable_option("--scale", "axes", "SCALE", "A rated scale to use; without --ratings, a column of the catalog."),
    repeatable_option("--segment", "segments", "COL", "A survey column that describes respondents, to keep."),
    repeatable_option("--weight", "weights", "COL=WEIGHT", "A feature's weight; or effect, equal or density."),
    click.option(
        "--rater-effects/--no-rater-effects",
        default=None,
        help="Remove the raters' offsets (the default).",
    ),
    click.option(
        "--jobs",
        "n_jobs",
        type=int,
        callback=_limit_polars_threads,
        help="The number of threads; by default, one per CPU.",
    ),
    *READER_DECORATORS,
)
