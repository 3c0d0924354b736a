"""Reading of CSV and TSV: with the `csv` module if the file is small or irregular, and otherwise with Polars."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import compress, islice, zip_longest
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import Array
from emocell.errors import Argument, InputError, warn_input
from emocell.io.parsing import detect_decimal_mark, is_numeral, normalize_value
from emocell.io.raw_table import RawTable, ReadOptions, format_location, report_malformed_lines
from emocell.io.table_body import extract_table_body
from emocell.io.table_detection import HEADER_SEARCH_ROWS, Row, find_header
from emocell.io.type_inference import is_identifier_name, may_be_versions
from emocell.parallel import map_chunks

LARGE_FILE_BYTES = 1 << 18
"""The size above which Polars parses a file, and the size of the prefix in which its dialect is detected."""

_MAX_INTEGER_DIGITS = 18
_SEPARATORS = "\t;|,"
_PADDING = " \t\r\n\0\xa0\u3000\u200b\ufeff"
_QUOTED_FIELD_REGEX = re.compile(r'"(?<![^\t;|,\n ]")[^"]*"')
_INTEGER_REGEX = re.compile(r"0|-?[1-9][0-9]*")
_FLOAT_REGEX = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")

type NumberedRow = tuple[int, Row]
"""The number of a row's first line, and its fields."""


def read_delimited(content: str, name: str, options: ReadOptions, text: Collection[str]) -> RawTable:
    """Read the delimited text `content`. The columns named in `text` are never parsed as numbers."""
    if len(content) > LARGE_FILE_BYTES and (table := try_read_regular(content.encode(), name, options, text)):
        return table
    separator = options.separator or _detect_separator(content, name)
    rows = list(_iter_rows(content, separator, name))
    header = find_header([row for _, row in rows[:HEADER_SEARCH_ROWS]], name)
    header.warn_skipped_rows(name, "line", [line_number for line_number, _ in rows[:HEADER_SEARCH_ROWS]])
    body = _drop_overlong_rows(rows[header.body_start :], len(header.names), name, options)

    columns = zip_longest(header.names, *(row for _, row in body))
    frame = pl.DataFrame({str(index): pl.Series(cells[1:], dtype=pl.String) for index, cells in enumerate(columns)})
    line_numbers = pl.Series([line_number for line_number, _ in body], dtype=pl.Int64)
    table = RawTable(strip_cells(frame), name, "line", line_numbers, separator=separator)
    table = extract_table_body(table, header.names)

    field_count = max(position for position, column_name in enumerate(header.names, 1) if column_name)
    short_lines = {line_number for line_number, row in body if len(row) < field_count}
    if short_lines := short_lines.intersection(table.get_line_numbers()):
        location = format_location(name, "line", sorted(short_lines))
        warn_input(f"{location}: fewer than {field_count} fields; the last ones are read as missing.")
    return table


def strip_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Strip padding from the string columns of `frame`, and replace empty cells with null."""
    return frame.select(pl.all().str.strip_chars(_PADDING).replace("", None))


def _detect_separator(content: str, name: str) -> str:
    if declaration := re.match(r'"?sep=(.)', content):
        return declaration[1]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(_build_sniffer_sample(content), _SEPARATORS).delimiter
    except csv.Error:
        raise InputError(
            t"{name}: no separator occurs on every line. Name it, as in {Argument('separator', ';')}."
        ) from None


def _build_sniffer_sample(content: str) -> str:
    """Reduce the first lines of `content` to their candidate separators, since titles and cells mislead the sniffer."""
    head = "\n".join(content[:LARGE_FILE_BYTES].splitlines()[:HEADER_SEARCH_ROWS])
    lines = list(filter(str.strip, _QUOTED_FIELD_REGEX.sub("x", head).splitlines()))
    line_separators = [set(line).intersection(_SEPARATORS) for line in lines]
    has_only_decimal_commas = all(
        is_numeral(line) and line.count(",") == 1 for line in compress(lines, line_separators)
    )
    if any(line_separators) and not line_separators[0] and has_only_decimal_commas:
        return ";"  # A single column: any separator but the comma will do.
    line_counts = Counter(separator for separators in line_separators for separator in separators)
    frequent = {separator for separator, count in line_counts.items() if 3 * count > len(lines)}
    return "\n".join("".join(separators & frequent) for separators in line_separators if separators & frequent) or ","


def _iter_rows(content: str, separator: str, name: str) -> Iterator[NumberedRow]:
    lines = io.StringIO(content, newline=None).readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    line_number = 1
    try:
        for row in reader:
            if reader.line_num > line_number and _has_embedded_rows(row, separator):
                _check_quotes(lines[line_number - 1 : reader.line_num], reader.dialect, f"{name}, line {line_number}")
            is_declaration = line_number == 1 and row and row[0].startswith("sep=")
            yield line_number, [] if is_declaration else row
            line_number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{name}, line {line_number}: a quotation mark is not closed, or a cell has over "
            f"{csv.field_size_limit():,} characters. Correct it."
        ) from None


def _check_quotes(lines: list[str], dialect: Any, location: str) -> None:
    """Raise unless the `lines` of one row are valid CSV, and do not close their quotation with an inch mark."""
    try:
        row = next(csv.reader(lines, dialect, strict=True))
    except csv.Error:
        raise InputError(f"{location}: a quotation mark is not closed. Correct it.") from None
    if any("\n" in cell and cell[-1].isdigit() for cell in row):
        warn_input(f"{location}: {len(lines)} lines are read as one row, as they are between quotation marks.")


def _has_embedded_rows(row: Row, separator: str) -> bool:
    """Return whether a multi-line cell of `row` contains complete rows, as it does after an unclosed quote."""
    continuation_lines = [line for cell in row for line in cell.split("\n")[1:] if line]
    separator_counts = [len(re.findall(rf"{re.escape(separator)}(?! )", line)) for line in continuation_lines]
    return bool(separator_counts) and min(separator_counts[:-1] or separator_counts) >= max(len(row) - 1, 1)


def _drop_overlong_rows(body: list[NumberedRow], width: int, name: str, options: ReadOptions) -> list[NumberedRow]:
    """Report the rows with more than `width` fields. Extra empty fields are accepted if most rows have them."""
    typical_width = max(width, median(len(row) for _, row in body)) if body else width
    overlong_lines = {
        line_number
        for line_number, row in body
        if len(row) > width and any(map(str.strip, row[width:] if len(row) <= typical_width else row))
    }
    if overlong_lines:
        problem = f"{format_location(name, 'line', sorted(overlong_lines))}: more fields than the header's {width}"
        report_malformed_lines(problem, "Quote any cell that contains the separator", options)
    return [(line_number, row[:width]) for line_number, row in body if line_number not in overlong_lines]


def try_read_regular(source: Path | bytes, name: str, options: ReadOptions, text: Collection[str]) -> RawTable | None:
    """Read `source` with Polars, or return None unless it is UTF-8 and every row is as wide as the header."""
    data = np.memmap(source, mode="r") if isinstance(source, Path) else np.frombuffer(source, np.uint8)
    prefix = data[:LARGE_FILE_BYTES].tobytes()
    try:
        sample = prefix[: prefix.rfind(b"\n") + 1].decode("utf-8-sig")
        separator = options.separator or _detect_separator(sample, name)
        sample_lines, rows = zip(*islice(_iter_rows(sample, separator, name), 3 * HEADER_SEARCH_ROWS), strict=True)
        header = find_header(list(rows), name)
        first_line = sample_lines[header.body_start]
    except ValueError, IndexError:
        return None
    if "\0" in sample or f'{separator} "' in sample or sample.count("\r") != sample.count("\r\n"):
        return None

    body_offset = len(prefix) - len(prefix.split(b"\n", first_line - 1)[-1])
    allow_floats = options.decimal != "," and separator != ";"
    schema = _infer_schema(header.names, rows[header.body_start : -1], text, allow_floats=allow_floats)
    frame = _try_parse_body(source, schema, separator, first_line)
    if frame is not None and _has_lost_leading_zeros(frame, data[body_offset - 1 :], separator):
        frame = _try_parse_body(source, dict.fromkeys(schema, pl.String()), separator, first_line)
    if frame is None or _has_short_rows(frame, data[body_offset:], separator):
        return None

    header.warn_skipped_rows(name, "line", list(sample_lines))
    table = RawTable(
        frame,
        name,
        "line",
        pl.int_range(first_line, first_line + frame.height, eager=True),
        separator=separator,
        count_embedded_newlines=partial(_count_newlines_above, frame, first_line),
    )
    return extract_table_body(table, header.names)


def _try_parse_body(
    source: Path | bytes, schema: dict[str, pl.DataType], separator: str, first_line: int
) -> pl.DataFrame | None:
    """Parse `source` from `first_line` with `schema`, or else as strings. Return None if both fail."""
    for dtypes in (schema, dict.fromkeys(schema, pl.String())):
        try:
            frame = pl.read_csv(
                source, has_header=False, schema=dtypes, separator=separator, skip_lines=first_line - 1, glob=False
            )
        except pl.exceptions.PolarsError:
            continue
        return frame if dtypes is schema else strip_cells(frame)
    return None


def _infer_schema(
    names: Sequence[str], sample_rows: Sequence[Row], text: Collection[str], *, allow_floats: bool
) -> dict[str, pl.DataType]:
    """Choose a numeric dtype for the columns whose sample is plain numbers, unless later cells could be misread."""
    text_keys = set(map(normalize_value, text))
    schema: dict[str, pl.DataType] = {}
    for index, name in enumerate(names):
        cells = {row[index] for row in sample_rows if index < len(row)} - {""}
        dtype: pl.DataType = pl.String()
        if cells and normalize_value(name) not in text_keys:
            if all(map(_INTEGER_REGEX.fullmatch, cells)) and max(map(len, cells)) <= _MAX_INTEGER_DIGITS:
                dtype = pl.Int64()
            elif allow_floats and all(map(_FLOAT_REGEX.fullmatch, cells)) and not is_identifier_name(name):
                has_decimal_points = detect_decimal_mark(list(cells)) == "." and not may_be_versions(cells)
                dtype = pl.Float64() if has_decimal_points else dtype
        schema[str(index)] = dtype
    return schema


def _has_lost_leading_zeros(frame: pl.DataFrame, data: Array, separator: str) -> bool:
    """Return whether Polars may have parsed 007 as 7: the bytes `data` have more such words than `frame` has."""

    def count_in_chunk(chunk: slice) -> int:
        window = np.asarray(data[chunk.start : chunk.stop + 2])
        # White space and the quotation mark precede the comma in ASCII.
        is_match = window[:-2] <= ord(",")
        if separator > ",":
            is_match |= window[:-2] == ord(separator)
        is_match &= window[1:-1] == ord("0")
        if is_match.any():
            is_match &= window[2:] - np.uint8(ord("0")) < 10
        return int(np.count_nonzero(is_match))

    text_columns = [column for column in frame if column.dtype == pl.String]
    if len(text_columns) == frame.width:
        return False
    excess_count = sum(map_chunks(count_in_chunk, len(data), LARGE_FILE_BYTES))
    if not excess_count:
        return False
    pattern = rf"(?:^|[\x00-,\x{ord(separator):02x}])0[0-9]"
    # The columns whose first rows have a match usually account for all of them.
    for column in sorted(text_columns, key=lambda column: not column.head(1000).str.contains(pattern).any()):
        excess_count -= int(column.str.count_matches(pattern).sum())
        if excess_count <= 0:
            return False
    return True


def _has_short_rows(frame: pl.DataFrame, data: Array, separator: str) -> bool:
    """Detect rows that Polars has silently padded with nulls, by counting the separators in their bytes `data`."""
    if not frame.to_series(-1).has_nulls():
        return False

    def count_separators(chunk: slice) -> int:
        return int(np.count_nonzero(data[chunk] == ord(separator)))

    separator_count = sum(map_chunks(count_separators, len(data), 4 * LARGE_FILE_BYTES))
    empty_row_count: int = frame.select(pl.all_horizontal(pl.all().is_null()).sum()).item()
    excess_count = separator_count - (frame.height - empty_row_count) * (frame.width - 1)
    if excess_count > 0:
        excess_count -= int(_count_per_row(frame, separator).sum())
    # An empty row has either no separator or all of them.
    return excess_count < 0 or excess_count % max(frame.width - 1, 1) != 0


def _count_per_row(frame: pl.DataFrame, character: str) -> pl.Series:
    """Count the occurrences of `character` in the string cells of each row."""
    counts = pl.col(pl.String).str.count_matches(character, literal=True)
    return frame.select(pl.sum_horizontal(counts, pl.repeat(0, pl.len()))).to_series()


def _count_newlines_above(frame: pl.DataFrame, first_line: int, line_numbers: pl.Series) -> pl.Series:
    newline_counts = _count_per_row(frame, "\n")
    return (newline_counts.cum_sum() - newline_counts).gather(line_numbers - first_line)
