"""Text, HTML and frame output of results."""

from __future__ import annotations  # Lets `inspect.signature` work without pandas.

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl
from rich.cells import cell_len
lazy import pandas as pd

from emocell.arrays import FloatArray
from emocell.errors import format_count
from emocell.fork_proxy import fork_safe
from emocell.validation import check_integer

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Summary(NamedTuple):
    """The printed form of a result."""

    heading: list[str]
    table: pl.DataFrame
    notes: list[str]


class TabularResult(ABC):
    """A result that prints as a heading, a table and notes. Dataclasses that inherit it pass `repr=False`."""

    _max_printed_rows: ClassVar[int] = 20

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "to_polars" in vars(cls):
            cls.to_polars = fork_safe(cls.to_polars)  # type: ignore[method-assign]

    @abstractmethod
    def to_polars(self) -> pl.DataFrame:
        """Convert the result to a Polars frame.

        Returns
        -------
        polars.DataFrame
            All rows, unrounded.
        """

    def to_pandas(self) -> pd.DataFrame:
        """Convert the result to a pandas frame.

        Returns
        -------
        pandas.DataFrame
            The rows of `to_polars`. If the input was a pandas frame, the result has its index.
        """
        # Column by column, because Polars' own conversion needs pyarrow.
        columns = {
            column.name: column.to_list() if column.dtype.is_nested() else column.to_numpy()
            for column in self.to_polars()
        }
        return pd.DataFrame(columns, index=self._get_pandas_index())

    @fork_safe
    def to_text(self, rows: int | None = None) -> str:
        """Format the result as plain text.

        Parameters
        ----------
        rows : int, optional
            The maximum number of table rows. By default, all rows.

        Returns
        -------
        str
            The heading, the table and the notes, with control characters escaped.

        Raises
        ------
        InputError
            If `rows` is not a non-negative integer.
        """
        max_rows = None if rows is None else check_integer(rows, "rows", min_value=0)
        heading, table, notes = summarize_result(self, max_rows)
        lines = format_text_table(table) if len(table) else []
        return "\n".join([*map(escape_control_characters, heading), *lines, *map(escape_control_characters, notes)])

    def __repr__(self) -> str:
        return self.to_text(self._max_printed_rows)

    @fork_safe
    def _repr_html_(self) -> str:
        heading, table, notes = summarize_result(self, self._max_printed_rows)
        body = (
            _format_paragraphs(heading) + (format_html_table(table) if len(table) else "") + _format_paragraphs(notes)
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def _get_pandas_index(self) -> Any:
        """Return the index of the caller's pandas frame, with one entry per row of `to_polars`, or None."""
        return None

    def _format_heading(self) -> list[str]:
        return []

    def _build_display_table(self) -> pl.DataFrame:
        return self.to_polars()

    def _build_display_head(self, max_rows: int | None) -> tuple[pl.DataFrame, int]:
        """Return the first `max_rows` rows to print, and the total row count. A large result overrides this."""
        table = self._build_display_table()
        return table[:max_rows], len(table)

    def _format_notes(self) -> list[str]:
        return []

    def _format_truncation_note(self, hidden_count: int) -> str:
        return f"… and {format_count(hidden_count, 'more row')}."


def summarize_result(result: TabularResult, max_rows: int | None = None) -> Summary:
    """Return the heading, the first `max_rows` table rows and the notes that `result` prints."""
    table, row_count = result._build_display_head(max_rows)
    hidden_count = row_count - len(table)
    truncation_notes = [result._format_truncation_note(hidden_count)] if hidden_count > 0 else []
    return Summary(result._format_heading(), table, truncation_notes + result._format_notes())


def get_max_printed_rows(result: TabularResult | type[TabularResult]) -> int:
    """Return the number of table rows that `repr(result)` is limited to."""
    return result._max_printed_rows


def escape_control_characters(text: str) -> str:
    """Replace control characters with escape sequences, so that a terminal does not interpret them."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_cell(value: object) -> str:
    """Format `value` for a table cell. None and NaN are empty, and floats are rounded."""
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        if abs(value) < 100:
            return f"{value:.3g}"
        return f"{value:.12g}" if value.is_integer() else f"{value:.1f}"
    if isinstance(value, list):
        return ", ".join(map(format_cell, value))
    return escape_control_characters(str(value))


def format_fixed_point(numbers: FloatArray, reference: FloatArray, sign: str = "") -> list[str]:
    """Format `numbers` to one width, with the decimals that give the largest of `reference` three digits."""
    max_magnitude = np.fmax.reduce(np.abs(reference), axis=None, initial=0)
    decimal_count = int(np.clip(2 - np.floor(np.log10(max_magnitude or 1)), 0, 12))
    texts = ["" if np.isnan(number) else f"{number:{sign}z.{decimal_count}f}" for number in numbers]
    width = max(map(len, texts), default=0)
    return [text.rjust(width) for text in texts]


def format_text_table(frame: pl.DataFrame) -> list[str]:
    """Format `frame` as lines, with text aligned left and numbers aligned right."""
    columns = []
    for column in frame:
        cells = [format_cell(column.name), *map(format_cell, column.to_list())]
        width = max(map(cell_len, cells))
        if column.dtype.is_numeric():
            columns.append([" " * (width - cell_len(cell)) + cell for cell in cells])
        else:
            columns.append([cell + " " * (width - cell_len(cell)) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def format_html_table(frame: pl.DataFrame) -> str:
    """Format `frame` as an HTML table, with every cell escaped."""

    def format_row(tag: str, values: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(format_cell(value))}</{tag}>" for value in values) + "</tr>"

    body = "".join(format_row("td", values) for values in frame.rows())
    return f"<table>{format_row('th', frame.columns)}{body}</table>"


def _format_paragraphs(lines: list[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines)


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    """Append underscores to `name` until it is not in `existing_names`."""
    while name in existing_names:
        name += "_"
    return name


def concat_columns(*frames: pl.DataFrame) -> pl.DataFrame:
    """Concatenate `frames` horizontally. A repeated name, such as a user's column "rank", gains an underscore."""
    columns: dict[str, pl.Series] = {}
    for frame in frames:
        for column in frame:
            columns[make_unique_name(column.name, columns)] = column
    return pl.DataFrame(columns)
