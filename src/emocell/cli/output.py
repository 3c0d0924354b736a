"""Output and exit status. Results go to standard output; diagnostics and progress go to standard error."""

import json
import shlex
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import click
lazy import polars as pl
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from emocell.errors import Argument, InputError, InputWarning, MissingExtraError, StructuredMessage
lazy from emocell.display import TabularResult, concat_columns, escape_control_characters, get_max_printed_rows
lazy from emocell.parallel import report_progress_to

type OutputFormat = Literal["table", "csv", "json"]

_PROGRESS_DELAY_SECONDS = 1.0
_FORMULA_PATTERN = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_SIGNED_NUMBER_PATTERN = r"^[+-]\d*\.?\d+([eE][+-]?\d+)?$"


class CommandGroup(click.Group):
    """Prints each distinct warning once, and expected errors without a traceback."""

    was_interrupted = False

    def invoke(self, ctx: click.Context) -> Any:
        printed_warnings = set()

        def format_message(message: object) -> str:
            if not isinstance(message, StructuredMessage):
                return str(message)
            command = self.commands.get(ctx.invoked_subcommand or "", self)
            return message.format_message(lambda argument: format_as_option(argument, command))

        def print_warning(message: Warning | str, *_: object) -> None:
            if (text := format_message(message)) not in printed_warnings:
                printed_warnings.add(text)
                print_diagnostic(f"Note: {text}")

        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = print_warning  # type: ignore[assignment]
            try:
                return super().invoke(ctx)
            except KeyboardInterrupt:
                self.was_interrupted = True
                raise
            except BrokenPipeError:
                raise  # Click handles it.
            except (InputError, MissingExtraError, OSError, MemoryError) as error:
                print_diagnostic(f"Error: {format_message(error) or 'out of memory.'}")
                ctx.exit(2 if isinstance(error, InputError) else 1)


def format_as_option(argument: Argument, command: click.Command) -> str:
    """Format a Python keyword `argument` as the equivalent option of `command`, or as Python if there is none."""
    value = argument.value
    if argument.name in ("catalog_options", "survey_options") and isinstance(value, Mapping):
        return " ".join(format_as_option(Argument(*item), command) for item in value.items())
    option = _find_option(command, argument.name)
    if option is None:
        return str(argument)
    flag = option.opts[-1]
    if flag == "--sheet" and value is ... and _find_option(command, "ratings"):
        return "--sheet or --survey-sheet"
    if value is False and option.secondary_opts:
        return option.secondary_opts[-1]
    if value is ... or option.is_flag:
        return flag
    items = _format_option_values(value) or [""]
    if option.multiple:
        return " ".join(f"{flag} {shlex.quote(item)}" for item in items)
    return f"{flag} {shlex.join(items if option.nargs > 1 else [','.join(items)])}"


def _find_option(command: click.Command, keyword: str) -> click.Option | None:
    """Return the option whose parameter is named `keyword`, or else whose flag is its singular, such as --scale."""
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    by_plural_flag = {f"{option.opts[-1].removeprefix('--')}s": option for option in options}
    return {option.name: option for option in options}.get(keyword) or by_plural_flag.get(keyword)


def _format_option_values(value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={text}" for key, item in value.items() for text in _format_option_values(item)]
    if isinstance(value, list | tuple):
        return [text for item in value for text in _format_option_values(item)]
    return ["..." if value is ... else str(value)]


def print_diagnostic(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


@contextmanager
def show_progress(description: str) -> Iterator[None]:
    """If the block outlasts `_PROGRESS_DELAY_SECONDS`, show a progress bar on a terminal, or else print one line."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = progress.add_task(description, total=None)
    on_timeout = progress.start if console.is_terminal else lambda: print_diagnostic(f"{description}…")
    timer = threading.Timer(_PROGRESS_DELAY_SECONDS, on_timeout)
    timer.start()
    try:
        with report_progress_to(lambda completed, total: progress.update(task, completed=completed, total=total)):
            yield
    finally:
        timer.cancel()
        timer.join()
        if progress.live.is_started:
            progress.stop()


def print_result(
    result: TabularResult,
    output_format: OutputFormat,
    *,
    truncate: bool = False,
    json_payload: Mapping[str, object] | None = None,
) -> None:
    """Print `result`. `truncate` limits a table to the rows of its `repr`. JSON defaults to a list of records."""
    if output_format == "table":
        click.echo(result.to_text(get_max_printed_rows(result) if truncate else None))
    elif output_format == "csv":
        _write_stdout(escape_spreadsheet_formulas(result.to_polars()).write_csv())
    elif json_payload is None:
        _write_stdout(result.to_polars().write_json() + "\n")
    else:
        _write_stdout(json.dumps(json_payload, indent=2, default=str) + "\n")


def _write_stdout(text: str) -> None:
    """Write `text` as UTF-8. Control characters are escaped only on a terminal, so that redirected data is exact."""
    if sys.stdout.isatty():
        text = "\n".join(map(escape_control_characters, text.split("\n")))
    click.echo(text.encode(), nl=False)


def escape_spreadsheet_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to cells and column names that a spreadsheet would evaluate. Lists are joined as text."""
    columns = []
    for column, name in zip(frame, _escape_formulas(pl.Series(frame.columns)), strict=True):
        if column.dtype.is_nested():
            column = column.cast(pl.List(pl.String)).list.join(", ")
        if isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
            column = _escape_formulas(column.cast(pl.String))
        columns.append(column.to_frame(name))
    return concat_columns(*columns)


def _escape_formulas(texts: pl.Series) -> pl.Series:
    is_formula = texts.str.contains(_FORMULA_PATTERN) & ~texts.str.contains(_SIGNED_NUMBER_PATTERN)
    return ("'" + texts).zip_with(is_formula.fill_null(False), texts)
