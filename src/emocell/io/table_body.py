"""The rows below a header that are not products: repeated headers, totals, footnotes and a second table."""

import re
from itertools import islice

import numpy as np
import polars as pl

from emocell.arrays import FloatArray
from emocell.errors import warn_input
from emocell.io.parsing import (
    NUMERIC_MISSING_TOKENS,
    UNKNOWN_TOKENS,
    format_as_text,
    is_date,
    is_numeral,
    normalize_column_name,
    to_numbers,
)
from emocell.io.raw_table import RawTable
from emocell.io.table_detection import assign_column_names

_MAX_FOOTER_ROWS = 10
_MAX_CHECKED_COLUMNS = 10
_MAX_GAPS = 50
_SAMPLE_SIZE = 100
# A label only lowers the evidence that the values must give.
_SUMMARY_LABEL_REGEX = re.compile(
    r"(?:grand |sub)?totals?|totale|sum|summe|gesamt|mean|average|avg|median|sd|std|合计|总计|合計|합계|итого"
)
_SUBTOTAL_PATTERN = r"(?i)^sub-?total\b|\S total$"
_NOTE_REGEX = re.compile(r"[^:]{1,30}(?:: |：)|[#*†©] ?\D")


def extract_table_body(table: RawTable, names: list[str]) -> RawTable:
    """Drop the rows below a header that are empty or are not products, and name the columns."""
    follows_gap = pl.Series(dtype=pl.Boolean)
    if all(column.has_nulls() for column in table.frame.get_columns()):
        filled_indices = table.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series().arg_true()
        follows_gap = (filled_indices.diff() > 1).fill_null(False)
        table = table.take(filled_indices)
        if (start := _find_second_table(table.frame, follows_gap.arg_true(), names)) is not None:
            table = _drop_rows_from(table, start, "as a second table; move it to a sheet or file of its own")
            follows_gap = follows_gap[:start]
    table = _drop_subtotals(_drop_repeated_headers(table, names))
    footer_start = _find_footer(table, has_gap=follows_gap.tail(3).any())
    return assign_column_names(_drop_rows_from(table, footer_start, "as totals or a footnote"), names)


def _drop_rows_from(table: RawTable, start: int, reason: str) -> RawTable:
    height = table.frame.height
    return table.drop_rows(pl.int_range(height, eager=True) >= start, reason) if start < height else table


def _get_filled_cells(frame: pl.DataFrame, row_index: int) -> tuple[dict[str, str], dict[str, str]]:
    """Return the cells of a row that have a value, by column name, and those of them that are not numerals."""
    texts = {name: (format_as_text(cell) or "").strip() for name, cell in frame.row(row_index, named=True).items()}
    cells = {name: text for name, text in texts.items() if text.lower() not in NUMERIC_MISSING_TOKENS}
    return cells, {name: cell for name, cell in cells.items() if not is_numeral(cell)}


def _find_second_table(frame: pl.DataFrame, gap_indices: pl.Series, names: list[str]) -> int | None:
    """Return the first of `gap_indices` at which another header starts, below an optional title."""
    header_names = dict(zip(frame.columns, names, strict=False))
    for start in gap_indices.head(_MAX_GAPS):
        has_title = len(_get_filled_cells(frame, start)[0]) == 1
        if start < 2 or start + has_title + 1 >= frame.height:
            continue
        cells, words = _get_filled_cells(frame, start + has_title)
        if len(cells) < 2 or cells != words or words == {name: text for name, text in header_names.items() if text}:
            continue
        above = frame[max(start - _SAMPLE_SIZE, 0) : start]
        evidence = [
            word == header_names.get(name) or _is_word_among_numbers(word, above[name]) for name, word in words.items()
        ]
        is_new = not any(word in above[name].cast(pl.String) for name, word in words.items())
        is_other_width = len(cells) != sum(map(bool, names))
        is_narrow = len(_get_filled_cells(frame, start + has_title + 1)[0]) == len(cells) and is_other_width
        if is_new and any(evidence) and sum(evidence) + has_title + is_narrow >= 2:
            return int(start)
    return None


def _is_word_among_numbers(word: str, column: pl.Series) -> bool:
    cells = column.drop_nulls().cast(pl.String).to_list()
    is_numeric = 2 * sum(map(is_numeral, cells)) > len(cells)
    return is_numeric and word.lower() not in UNKNOWN_TOKENS and not is_date(word) and not re.search(r"\d", word)


def _drop_repeated_headers(table: RawTable, names: list[str]) -> RawTable:
    named_columns = [(column, name) for column, name in zip(table.frame, names, strict=False) if name]
    if len(named_columns) < 2 or any(column.dtype != pl.String for column, _ in named_columns):
        return table
    first_column, first_name = named_columns[0]
    if not (first_column == first_name).any():
        return table
    is_header = pl.all_horizontal(pl.col(column.name).eq_missing(name) for column, name in named_columns)
    return table.drop_rows(table.frame.select(is_header).to_series(), "as a repeat of the header")


def _drop_subtotals(table: RawTable) -> RawTable:
    """Drop rows such as "Nokia Total" that sum the rows above. A table that has subtotals has one near its end."""
    frame = table.frame
    names_by_row = {}
    for column in frame.get_columns():
        if column.dtype == pl.String and column.tail(4).str.contains(_SUBTOTAL_PATTERN).any():
            for row_index in column.str.contains(_SUBTOTAL_PATTERN).fill_null(False).arg_true():
                cells, words = _get_filled_cells(frame, row_index)
                if len(words) == 1 < len(cells) < frame.width:
                    names_by_row[row_index] = [name for name in cells if name not in words]
    rows = np.array(sorted(names_by_row), int)
    is_subtotal = np.zeros(frame.height, bool)
    for name in islice(dict.fromkeys(name for names in names_by_row.values() for name in names), _MAX_CHECKED_COLUMNS):
        numbers = np.nan_to_num(to_numbers(frame[name]).to_numpy(), posinf=0, neginf=0)
        totals = numbers[rows]
        numbers[rows] = 0
        running_sums = np.cumsum(numbers)[rows]
        is_sum = np.isclose(totals, running_sums, 1e-3) | np.isclose(totals, np.diff(running_sums, prepend=0), 1e-3)
        is_subtotal[rows] |= is_sum & (totals != 0)
    return table.drop_rows(pl.Series(is_subtotal), "as totals") if len(rows) else table


def _find_footer(table: RawTable, *, has_gap: bool) -> int:
    """Return the first of the last rows that are notes or statistics of the rows above, or else the row count."""
    frame = table.frame
    end = frame.height
    while end > max(1, frame.height - _MAX_FOOTER_ROWS) and _ends_in_note(frame[:end], has_gap=has_gap):
        end -= 1
    start = end
    while start > max(1, end - _MAX_FOOTER_ROWS) and _has_summary_label(frame, start - 1):
        start -= 1
    for body_end in range(min(start, end - 1), end):
        if body_end > 0 and all(_is_summary(frame[:body_end], frame, index) for index in range(body_end, end)):
            return body_end
    if start < end and len(_get_filled_cells(frame, end - 1)[0]) < frame.width:
        warn_input(
            f"{table.format_location(range(start, end))}: kept, as the values are not totals or averages of the rows "
            "above. Delete any row that is not a product."
        )
    return end


def _ends_in_note(frame: pl.DataFrame, *, has_gap: bool) -> bool:
    """Return whether the last row of `frame` has one cell, with text that is unlike the cells above it."""
    cells, words = _get_filled_cells(frame, -1)
    if len(cells) != 1 or not words:
        return False
    ((name, text),) = words.items()
    above = frame[name].head(-1).tail(_SAMPLE_SIZE).drop_nulls().cast(pl.String).to_list()
    if text == "```" or frame.width <= 2 or text in above:
        return text == "```"
    body = above[: -_MAX_FOOTER_ROWS // 2] or above[:1]  # The last cells may be further notes.
    is_marked = bool(_NOTE_REGEX.match(text)) and not any(map(_NOTE_REGEX.match, body))
    is_long = len(text) > 2 * max(map(len, body), default=0)
    return is_marked or (text.count(" ") > 2 and has_gap) or (text.count(" ") > 1 and is_long)


def _has_summary_label(frame: pl.DataFrame, row_index: int) -> bool:
    cells, words = _get_filled_cells(frame, row_index)
    if len(words) != 1 or len(cells) < 2:
        return False
    ((name, label),) = words.items()
    has_id = frame.columns[0] in cells and name != frame.columns[0]  # Then the label is a level, such as "mean".
    if has_id or not _SUMMARY_LABEL_REGEX.fullmatch(normalize_column_name(label)):
        return False
    return (frame[name].cast(pl.String) == label).sum() == 1


def _is_summary(body: pl.DataFrame, frame: pl.DataFrame, row_index: int) -> bool:
    """Return whether a row of `frame` has the sums of the columns of `body`, or with a label another statistic."""
    cells, words = _get_filled_cells(frame, row_index)
    first_name = frame.columns[0]
    names = [name for name in cells if name not in words][:_MAX_CHECKED_COLUMNS]
    if len(words) > 1 or first_name in names or not names:
        return False

    def match_statistic(name: str, *, is_labelled: bool) -> bool:
        numbers = to_numbers(frame[name][: row_index + 1]).to_numpy()
        values = numbers[: body.height][np.isfinite(numbers[: body.height])]
        if is_labelled:
            decimals = re.search(r"[.,](\d+)", cells[name])
            tolerance = 0.5 * 10.0 ** -len(decimals[1] if decimals else "")
            return (
                len(values) > 1 and np.isclose(_compute_statistics(values), numbers[-1], 1e-3, tolerance).any().item()
            )
        return bool(np.count_nonzero(values) > 2 and np.isclose(values.sum(), numbers[-1], 1e-4))

    if _has_summary_label(frame, row_index):
        match_count = sum(match_statistic(name, is_labelled=True) for name in names)
        return 2 * match_count >= len(names) + (len(cells) == frame.width)
    # One equal sum in a short, complete row may be a coincidence.
    may_be_coincidence = len(names) == 1 and len(cells) == frame.width and body.height < _MAX_FOOTER_ROWS
    return not may_be_coincidence and all(match_statistic(name, is_labelled=False) for name in names)


def _compute_statistics(values: FloatArray) -> list[float]:
    return [values.sum(), values.mean(), float(np.median(values)), values.std(), values.std(ddof=1), len(values)]
