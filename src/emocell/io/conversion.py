"""Parsing of a column whose type and format are already known, as in a batch or a query."""

from typing import Literal

import polars as pl

from emocell.errors import Argument, InputError, format_list, format_value
from emocell.io.catalog_format import ColumnFormat
from emocell.io.parsing import (
    SPREADSHEET_ERRORS,
    UNKNOWN_TOKENS,
    detect_decimal_mark,
    find_ambiguous_numbers,
    map_values,
    normalize_numerals,
    parse_dates,
    parse_numerals,
)
from emocell.io.raw_table import RawTable, ReadOptions
from emocell.io.type_inference import (
    DistinctCells,
    check_day_order,
    format_cells,
    format_numeral,
    infer_decimal_mark,
    warn_invalid_cells,
    warn_thousands_separator,
    warn_units,
)
from emocell.io.units import Quantities, split_quantities

type InvalidCellPolicy = Literal["raise", "warn_if_rare", "warn"]
"""What to do with cells that do not parse: raise, or read them as missing with a warning.

"warn_if_rare" warns if type inference would have read them as missing too, and raises otherwise.
"""


def convert_column(
    table: RawTable,
    cells: pl.Series,
    column_format: ColumnFormat,
    options: ReadOptions,
    *,
    is_date: bool,
    on_invalid: InvalidCellPolicy,
) -> pl.Series:
    """Parse the string column `cells` of `table` as floats, or as dates if `is_date`.

    `options` take precedence over `column_format`. Raise if the cells contradict the unit, the decimal mark or the
    day order of `column_format`.
    """
    distinct = DistinctCells.from_cells(cells)
    parse = _parse_dates if is_date else _parse_numbers
    values = parse(table, cells, distinct, column_format, options)

    is_invalid = values.is_null()
    if is_invalid.any():
        type_name = "date" if is_date else "number"
        tolerated_tokens = SPREADSHEET_ERRORS if on_invalid == "raise" else UNKNOWN_TOKENS
        is_refused = is_invalid & ~distinct.keys.is_in(tolerated_tokens)
        if on_invalid == "warn" or (on_invalid == "warn_if_rare" and distinct.is_mostly_parsed(values)):
            # A number such as 2010 in a date column is an error, not a stray word.
            is_refused &= distinct.keys.cast(pl.Float64, strict=False).is_not_null()
        if is_refused.any():
            expected = "a date such as 2024-01-31" if is_date else "a number"
            raise InputError(
                f"{format_cells(table, cells, distinct.texts.filter(is_refused))}, which is not a {type_name}. "
                f"Give {expected}, or leave the cell empty."
            )
        warn_invalid_cells(table, cells, distinct.texts.filter(is_invalid), type_name)
    return map_values(cells, distinct.texts, values)


def _parse_numbers(
    table: RawTable, cells: pl.Series, distinct: DistinctCells, column_format: ColumnFormat, options: ReadOptions
) -> pl.Series:
    quantities = split_quantities(normalize_numerals(distinct.texts), column_format.unit)
    if quantities.units and not quantities.unit:
        catalog_unit = f", but the catalog's unit is {format_value(column_format.unit)}" if column_format.unit else ""
        raise InputError(
            f"{table.name}: {format_value(cells.name)} has values in {format_list(quantities.units)}{catalog_unit}. "
            "Convert them to one unit."
        )
    if not column_format.unit:
        warn_units(table, cells.name, quantities)

    decimal_mark = _resolve_decimal_mark(table, cells, quantities, column_format, options)
    numbers = quantities.convert(parse_numerals(quantities.numerals, decimal_mark))
    # The catalog's column may have been booleans that were declared as numbers.
    return numbers.fill_null(map_values(distinct.keys, pl.Series(["false", "true"]), pl.Series([0.0, 1.0])))


def _resolve_decimal_mark(
    table: RawTable, cells: pl.Series, quantities: Quantities, column_format: ColumnFormat, options: ReadOptions
) -> str | None:
    numerals = quantities.numerals
    if options.decimal or not column_format.decimal:
        return infer_decimal_mark(table, cells, numerals, options, has_one_unit=quantities.factors is None)
    ambiguous_numerals = find_ambiguous_numbers(numerals).sort()
    if ambiguous_numerals.is_empty():
        return column_format.decimal

    detected_mark = detect_decimal_mark(numerals)
    if detected_mark not in (None, column_format.decimal):
        raise InputError(
            t"{format_numeral(table, cells, ambiguous_numerals[0])}, which is ambiguous: the other cells have the "
            t"decimal mark {format_value(detected_mark)}, but the catalog has {format_value(column_format.decimal)}. "
            t"Pass {Argument('decimal', detected_mark, 'read_catalog')}."
        )
    # Outside a delimited file, a point is more often part of a formatted float.
    with_point = ambiguous_numerals.filter(ambiguous_numerals.str.contains(".", literal=True))
    if column_format.decimal == "," and table.separator is None and not detected_mark and len(with_point):
        warn_thousands_separator(table, cells, with_point[0])
    return column_format.decimal


def _parse_dates(
    table: RawTable, cells: pl.Series, distinct: DistinctCells, column_format: ColumnFormat, options: ReadOptions
) -> pl.Series:
    day_first = column_format.day_first if options.day_first is None else options.day_first
    dates = parse_dates(distinct.texts, day_first)
    check_day_order(table, cells, distinct.texts, dates)
    if day_first is not None and dates.values.has_nulls():
        has_other_order = dates.values.is_null() & parse_dates(distinct.texts, not day_first).values.is_not_null()
        if has_other_order.any():
            raise InputError(
                t"{format_cells(table, cells, distinct.texts.filter(has_other_order))}, but the catalog's dates have "
                t"the {'day' if day_first else 'month'} first. Write dates as 2024-01-31, or pass "
                t"{Argument('day_first', not day_first, 'read_catalog')}."
            )
    return dates.values
