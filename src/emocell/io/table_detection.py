"""Detection of a table's header below any title, and the naming of its columns."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, repeat, zip_longest

import polars as pl

from emocell.errors import InputError, format_list, format_value, warn_input
from emocell.io.parsing import (
    DASHES,
    is_numeral,
    is_text,
    normalize_column_name,
)
from emocell.io.raw_table import RawTable, check_column_count, format_location
from emocell.io.survey import header_rows
from emocell.io.type_inference import is_identifier_name
from emocell.io.units import UNIT_PATTERN

type Row = list[str]

HEADER_SEARCH_ROWS = 100

UNNAMED_COLUMN_REGEX = re.compile(r"|Unnamed: \d+|\*|\^.*\$")
"""Matches an empty name, pandas' placeholder for one, and names that Polars would treat as patterns."""

_UNIT_CELL_REGEX = re.compile(rf"{UNIT_PATTERN}|\(.*\)|\[.*\]|units?|years?|count")


@dataclass(frozen=True)
class Header:
    """The result of `find_header`."""

    names: list[str]  # Empty for a column without a name.
    body_start: int  # The index of the first data row.
    skipped_rows: list[int]  # The indices of non-empty rows above the data that are not part of the header.

    def warn_skipped_rows(self, source_name: str, unit: str, line_numbers: list[int]) -> None:
        """Report `skipped_rows`, if any. `line_numbers` has an entry for each row that was searched."""
        if self.skipped_rows:
            location = format_location(source_name, unit, [line_numbers[index] for index in self.skipped_rows])
            warn_input(f"{location}: dropped, as a title or a caption.")


def find_header(rows: list[Row], source_name: str) -> Header:
    """Find the header among the first `HEADER_SEARCH_ROWS` of `rows`. Raise if there is none."""
    rows = [[cell.strip() for cell in row] for row in rows[:HEADER_SEARCH_ROWS]]
    header_index = _find_header_row(rows, source_name)
    names = rows[header_index]
    body_start = header_index + 1
    skipped_rows = [index for index in range(header_index) if any(rows[index])]

    has_repeated_names = len(set(filter(None, names))) < _count_filled(names)
    is_below_caption = header_index - 1 in skipped_rows
    if is_below_caption and header_rows.is_item_row(rows[header_index - 1], names, rows[body_start:]):
        names = header_rows.merge_item_row(rows[skipped_rows.pop()], names)
    elif is_below_caption and has_repeated_names:
        names = _qualify_repeated_names(rows[skipped_rows.pop()], names)

    next_row, *later_rows = rows[body_start:] or [[]]
    if header_rows.is_import_id_row(next_row):
        body_start += 1
    elif header_rows.is_item_row(names, next_row, later_rows):
        names = header_rows.merge_item_row(names, next_row)
        body_start += 1
    elif _is_unit_row(next_row, later_rows):
        skipped_rows.append(body_start)
        body_start += 1
    elif header_rows.is_question_row(names, next_row, later_rows):
        import_ids = later_rows[0] if header_rows.is_import_id_row(later_rows[0]) else []
        codes = names
        names = header_rows.merge_question_row(codes, next_row, import_ids)
        if names == codes and not import_ids:
            skipped_rows.append(body_start)
        body_start += 2 if import_ids else 1
    names = header_rows.split_code_and_text(names)

    _check_header_is_not_data(names, rows[body_start:], source_name)
    return Header([" ".join(name.split()) for name in names], body_start, skipped_rows)


def _count_filled(row: Row) -> int:
    return sum(map(bool, row))


def _find_header_row(rows: list[Row], source_name: str) -> int:
    """Return the index of the first row that is over half as wide as the table and is not a caption."""
    widths = sorted(filter(None, map(_count_filled, rows)))
    if not widths:
        raise InputError(f"{source_name} is empty. It must have a row of column names, followed by the data.")
    check_column_count(widths[-1], source_name)
    table_width = widths[len(widths) * 9 // 10]

    def is_wide_enough(row: Row) -> bool:
        lacks_only_first_name = len(row) == table_width == 2 and not row[0] and bool(row[1])
        return _count_filled(row) > table_width / 2 or lacks_only_first_name

    index = next(index for index, row in enumerate(rows) if is_wide_enough(row))
    while _is_caption(rows[index], rows[index + 1 :]):
        index += 1 + next(offset for offset, row in enumerate(rows[index + 1 :]) if any(row))
    if index and _count_filled(rows[index - 1]) > 1 and all(map(is_numeral, filter(None, rows[index]))):
        return index - 1  # Unquoted decimal commas have made the data rows wider than the header.
    return index


def _is_caption(row: Row, following_rows: list[Row]) -> bool:
    """Return whether the next non-empty row is wider than `row`, and is the header of a numeric column."""
    following_rows = list(filter(any, following_rows))
    if len(following_rows) < 2:
        return False
    candidate = following_rows[0]
    if _count_filled(candidate) <= _count_filled(row) + (not row[0]) or any(map(is_numeral, candidate)):
        return False
    columns = [list(filter(None, column)) for column in zip_longest(*following_rows, fillvalue="")]
    is_candidate_repeated = any(column[0] in column[1:] for column in columns if column)
    has_numeric_column = any(len(column) > 1 and all(map(is_numeral, column[1:])) for column in columns)
    return has_numeric_column and not is_candidate_repeated


def _qualify_repeated_names(group_row: Row, names: Row) -> Row:
    """Rename each repeated name to "group [name]", where the group is the merged cell above it in `group_row`."""
    name_counts = Counter(names)
    groups: Iterator[str] = accumulate(chain(group_row, repeat("")), lambda previous, group: group or previous)
    return [
        f"{group} [{name}]" if group and name and name_counts[name] > 1 else name or group
        for group, name in zip(groups, names, strict=False)
    ]


def _is_unit_row(row: Row, following_rows: list[Row]) -> bool:
    """Return whether `row` has only units and dashes, and differs from the first data row as a unit row would."""
    if not all(cell in DASHES or _UNIT_CELL_REGEX.fullmatch(cell) for cell in row if cell):
        return False
    data_row: Row = next(filter(any, following_rows), [])
    if any(unit and unit not in DASHES and is_numeral(cell) for unit, cell in zip(row, data_row, strict=False)):
        return True
    return not any(row[:1]) and not DASHES.isdisjoint(row) and DASHES.isdisjoint(data_row)


def _check_header_is_not_data(names: Row, data_rows: list[Row], source_name: str) -> None:
    """Raise if `names` resemble `data_rows`, since the first product would be lost. Integers may be product ids."""
    if any(map(is_identifier_name, names)):
        return
    columns = zip_longest(*(row for row in data_rows if row != names), fillvalue="")
    data_like_count = sum(
        is_numeral(name) or (name in column and len(set(column) - {""}) > 1)
        for name, column in zip(names, columns, strict=False)
        if name and not name.isdigit()
    )
    integer_count = sum(map(str.isdigit, names))
    if 2 * data_like_count > _count_filled(names) - integer_count > 0 or (data_like_count and integer_count):
        raise InputError(
            f"{source_name} has no header: it starts with {format_list(names, 3)}. Add a row of column names."
        )


def assign_column_names(table: RawTable, names: list[str]) -> RawTable:
    """Rename the columns of `table` to `names`, made unique. Drop empty columns without a name."""
    header_names = set(names)
    columns: dict[str, pl.Series] = {}
    for position, (column, header_name) in enumerate(zip(table.frame.get_columns(), names, strict=False), 1):
        stem: str | None = header_name
        if UNNAMED_COLUMN_REGEX.fullmatch(header_name):
            if column.null_count() == len(column):
                continue
            stem = f"column {position}" if columns else _name_index_column(column.alias("index"), names)
        if stem is None:
            warn_input(f"{table.name}: column {position} is dropped, as it has no name and only numbers the rows.")
            continue
        name = stem
        copy_number = 1
        while name in columns or (name != header_name and name in header_names):
            copy_number += 1
            name = f"{stem} ({copy_number})"
        if name != header_name:
            problem = f"repeats the name {format_value(header_name)}" if stem == header_name else "has no usable name"
            warn_input(f"{table.name}: column {position} {problem}, and is read as {format_value(name)}.")
        columns[name] = column
    return table.with_frame(pl.DataFrame(columns))


def _name_index_column(column: pl.Series, names: list[str]) -> str | None:
    """Name an unnamed first `column`, or return None if it is a row counter.

    pandas and R write their row labels there. R's count from 1, and often serve as ids.
    """
    if column.dtype.is_nested():
        return "column 1"
    has_id_column = any(normalize_column_name(name).split()[-1:] == ["id"] for name in names)
    integers = (column.cast(pl.String) if is_text(column) else column).cast(pl.Int64, strict=False)
    if not integers.has_nulls() and integers.is_unique().all() and (has_id_column or integers.min() == 0):
        return None
    return "id" if not has_id_column and column.is_unique().all() else "column 1"
