"""Unparsed cells with their source locations, and the options that all readers share."""

import string
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral

import polars as pl

from emocell.errors import Argument, InputError, format_list, format_value, warn_input

MAX_COLUMNS = 20_000

_VALID_SEPARATORS = ("\t", " ", *string.punctuation.replace('"', ""))


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments that control how a file is parsed. None means that the reader infers the value."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | int | None = None
    decimal: str | None = None
    day_first: bool | None = None
    skip_broken: bool = False

    def __post_init__(self) -> None:
        checks = {
            "encoding": (isinstance(self.encoding, str | None), 'a name such as "utf-8"'),
            "separator": (self.separator in (None, *_VALID_SEPARATORS), 'one punctuation mark such as ";"'),
            "sheet": (isinstance(self.sheet, str | Integral | None), "a name or a 1-based index"),
            "decimal": (self.decimal in (None, ".", ","), '"." or ","'),
            "day_first": (self.day_first in (None, True, False), "True, False or None"),
            "skip_broken": (self.skip_broken in (True, False), "True or False"),
        }
        for name, (is_valid, expected) in checks.items():
            if not is_valid:
                raise InputError(f"{name} must be {expected}, not {format_value(getattr(self, name))}.", parameter=name)


@dataclass(frozen=True)
class RawTable:
    """A table before type inference, with what messages need to locate each row in its source.

    Attributes
    ----------
    frame : polars.DataFrame
        The cells.
    name : str
        The name of the source in messages.
    unit : {"row", "line", "record"}
        What `line_numbers` count.
    line_numbers : polars.Series, optional
        The 1-based position of each row in its source. By default, the row index plus 1.
    file_names : polars.Series, optional
        The source file of each row, if several files were concatenated.
    separator : str, optional
        The field separator, if the source is delimited text.
    count_embedded_newlines : callable, optional
        Maps line numbers to the number of quoted newlines above them, if `line_numbers` omits those.
        The count scans every cell, so it is deferred until a message needs it.
    categories : mapping of str to tuple of str
        The columns that the source declares as categorical, each with its ordered levels, or none if it is unordered.
    """

    frame: pl.DataFrame
    name: str = "the table"
    unit: str = "row"
    line_numbers: pl.Series | None = None
    file_names: pl.Series | None = None
    separator: str | None = None
    count_embedded_newlines: Callable[[pl.Series], pl.Series] | None = None
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def get_line_numbers(self) -> pl.Series:
        """Return `line_numbers`, or its default."""
        if self.line_numbers is None:
            return pl.int_range(1, self.frame.height + 1, eager=True)
        return self.line_numbers

    def get_physical_line_numbers(self) -> pl.Series:
        """Return the line on which each row starts, counting newlines inside quoted cells."""
        line_numbers = self.get_line_numbers()
        if self.count_embedded_newlines is None:
            return line_numbers
        return line_numbers + self.count_embedded_newlines(line_numbers)

    def with_frame(self, frame: pl.DataFrame) -> RawTable:
        """Return a copy whose cells are `frame`, which must have the same rows."""
        return replace(self, frame=frame)

    def take(self, row_indices: pl.Series) -> RawTable:
        """Return the rows at `row_indices`, with their source locations."""
        return replace(
            self,
            frame=self.frame[row_indices],
            line_numbers=self.get_line_numbers().gather(row_indices),
            file_names=None if self.file_names is None else self.file_names.gather(row_indices),
        )

    def format_location(self, row_indices: Iterable[int]) -> str:
        """Format `row_indices` as in "phones.csv, lines 4, 9". Of several files, only the first is named."""
        without_cells = self.with_frame(self.get_line_numbers().to_frame("row"))
        selected = without_cells.take(pl.Series(row_indices, dtype=pl.UInt32))
        source_name = self.name
        line_numbers = selected.get_physical_line_numbers()
        if selected.file_names is not None:
            source_name = selected.file_names[0]
            line_numbers = line_numbers.filter(selected.file_names == source_name)
        return format_location(source_name, self.unit, line_numbers.unique(maintain_order=True).to_list())

    def drop_rows(self, mask: pl.Series, reason: str) -> RawTable:
        """Drop the rows where `mask` is true, with a warning that gives their location and `reason`."""
        if not mask.any():
            return self
        warn_input(f"{self.format_location(mask.arg_true())}: dropped, {reason}.")
        return self.take((~mask).arg_true())


def format_location(source_name: str, unit: str, line_numbers: list[int]) -> str:
    """Format a location as in "phones.csv, lines 4, 9"."""
    plural_suffix = "s" if len(line_numbers) > 1 else ""
    return f"{source_name}, {unit}{plural_suffix} {format_list(line_numbers, 8)}"


def report_malformed_lines(problem: str, remedy: str, options: ReadOptions) -> None:
    """Raise `problem` as an error, or as a warning if `options.skip_broken` is set."""
    if not options.skip_broken:
        raise InputError(t"{problem}. {remedy}, or pass {Argument('skip_broken', True)} to drop such lines.")
    warn_input(f"{problem}; dropped.")


def check_column_count(column_count: int, source_name: str) -> None:
    """Raise if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Remove some columns."
        )
