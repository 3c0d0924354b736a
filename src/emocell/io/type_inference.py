"""Inference of whether a text column holds numbers, dates, booleans or levels, and of how they are written."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from emocell.errors import Argument, InputError, format_list, format_value, warn_input
from emocell.io.catalog_format import ColumnFormat
from emocell.io.lists import LIST_PATTERN, are_number_lists
from emocell.io.parsing import (
    DATE_PATTERN,
    FOOTNOTE_MARK_PATTERN,
    NUMERAL_PATTERN,
    NUMERIC_MISSING_TOKENS,
    SPREADSHEET_ERRORS,
    UNKNOWN_TOKENS,
    VERBATIM_DTYPE,
    ParsedDates,
    detect_decimal_mark,
    find_ambiguous_numbers,
    infer_literal_tokens,
    is_date,
    is_missing_token,
    is_numeral,
    is_text,
    map_values,
    normalize_column_name,
    normalize_numerals,
    normalize_value,
    parse_dates,
    parse_numerals,
    take_strided,
)
from emocell.io.raw_table import RawTable, ReadOptions
from emocell.io.units import QUANTITY_PATTERN, Quantities, split_quantities

MAX_VERSIONS = 100
_TYPE_SAMPLE_SIZE = 24
_LEVEL_SAMPLE_SIZE = 1000
_MAX_HASHED_LEVELS = 16
_MAX_NUMERIC_LEVELS = 10  # A column with more distinct numbers is not useful as a category.
_DECIMAL_MARK_SAMPLE_SIZE = 200
_IDENTIFIER_NAME_REGEX = re.compile(r"(?:.* )?(?:id|code|sku|ean|upc|name|model)|product|respondent")
_PARSEABLE_PATTERN = rf"^(?:{NUMERAL_PATTERN})$|{QUANTITY_PATTERN}|{DATE_PATTERN}|(?i:^(?:true|false)$)"
_LEADING_ZERO_PATTERN = r"^0\d+$"
_LONG_CODE_PATTERN = r"^\d{16,}$"
_QUANTITY_REGEX = re.compile(QUANTITY_PATTERN)
_CASED_CODE_REGEX = re.compile(r"[^\W_]{1,2}|(?=.*\d)\S{3,6}")
_VERSION_REGEX = re.compile(r"\d{1,4}(?:\.(?:0|[1-9]\d?))?")


class DistinctCells(NamedTuple):
    """The distinct cells of a text column, without `NUMERIC_MISSING_TOKENS`."""

    texts: pl.Series
    keys: pl.Series  # Stripped and in lower case.
    counts: pl.Series

    @classmethod
    def from_cells(cls, cells: pl.Series) -> DistinctCells:
        texts, counts = cells.drop_nulls().alias("cell").value_counts().get_columns()
        keys = texts.str.strip_chars().str.to_lowercase()
        is_present = ~keys.is_in(NUMERIC_MISSING_TOKENS)
        return cls(texts.filter(is_present), keys.filter(is_present), counts.filter(is_present))

    def is_mostly_parsed(self, parsed_values: pl.Series) -> bool:
        """Return whether the cells that are null in `parsed_values` are rare enough to be errors, not levels.

        "variable" among 4, 5 and 6 gears is a level.
        """
        word_counts = self.counts.filter(parsed_values.is_null() & ~self.keys.is_in(UNKNOWN_TOKENS))
        parsed_count = self.counts.filter(parsed_values.is_not_null()).sum()
        cardinality = parsed_values.drop_nulls().n_unique()
        if word_counts.is_empty():
            return cardinality > 1 or parsed_count >= self.counts.sum() / 2
        if cardinality > _MAX_NUMERIC_LEVELS:
            return 4 * len(word_counts) <= cardinality and word_counts.sum() <= parsed_count
        max_word_count = max(parsed_count / 10, 1 if cardinality > 2 else 0)
        return word_counts.sum() <= max_word_count and bool((word_counts < 10).all())


def is_identifier_name(column_name: str) -> bool:
    """Return whether `column_name` denotes identifiers, whose cells must not be lost for not being numbers."""
    return _IDENTIFIER_NAME_REGEX.fullmatch(normalize_column_name(column_name)) is not None


def infer_types(
    table: RawTable, options: ReadOptions, text: Collection[str] = ()
) -> tuple[pl.DataFrame, dict[str, ColumnFormat]]:
    """Parse the text columns of `table` that hold numbers, dates or booleans, except those named in `text`.

    Return the frame, and the format of each column that was parsed as numbers or dates.
    """
    excluded_keys = set(map(normalize_value, text))
    parsed_columns = []
    formats = {}
    for column in table.frame.get_columns():
        is_candidate = is_text(column) and column.dtype != VERBATIM_DTYPE
        if is_candidate and normalize_value(column.name) not in excluded_keys and not _is_clearly_text(column):
            parsed_column, column_format = _infer_column_type(table, column, options)
            parsed_columns.append(parsed_column)
            if column_format is not None:
                formats[column.name] = column_format
    return table.frame.with_columns(parsed_columns) if parsed_columns else table.frame, formats


@lru_cache(maxsize=4096)
def _is_word(cell: str | None) -> bool | None:
    """Return whether `cell` is neither a number, a date nor a boolean, or None if it is missing."""
    key = (cell or "").strip().lower()
    if cell is None or key in NUMERIC_MISSING_TOKENS or key in UNKNOWN_TOKENS:
        return None
    return not (key in ("true", "false") or is_numeral(cell) or is_date(cell) or _QUANTITY_REGEX.match(cell.strip()))


def _is_clearly_text(column: pl.Series) -> bool:
    """Return whether a strided sample of `column` has too many words for any other type."""
    if 2 * column.null_count() > len(column):
        column = column.drop_nulls()
    sample = take_strided(column, len(column) // _TYPE_SAMPLE_SIZE | 1)
    is_word = list(map(_is_word, sample.to_list()))
    word_count = is_word.count(True)
    return word_count > 3 * is_word.count(False) and word_count >= min(len(sample), _TYPE_SAMPLE_SIZE / 3)


def _infer_column_type(
    table: RawTable, column: pl.Series, options: ReadOptions
) -> tuple[pl.Series, ColumnFormat | None]:
    cells = column.cast(pl.String)
    if cells.null_count() == len(cells):
        return pl.Series(column.name, dtype=pl.Null).clear(len(column)), None
    if _has_leading_zeros(cells.head(_LEVEL_SAMPLE_SIZE)):
        return column, None
    integers = try_cast_to_integers(column)
    if integers is not column or is_identifier_name(column.name):
        return integers, None

    distinct = DistinctCells.from_cells(cells)
    # `protect_text_column` relies on this: a column with no match is never parsed.
    if not distinct.texts.str.strip_chars().str.contains(_PARSEABLE_PATTERN).any():
        return column, None
    if distinct.keys.is_in(["true", "false"]).all():
        return map_values(cells, distinct.texts, distinct.keys == "true"), None
    if _has_leading_zeros(distinct.keys) or distinct.keys.str.contains(_LONG_CODE_PATTERN).any():
        return column, None
    if are_number_lists(distinct.keys) or _are_versions(distinct.keys):
        return column, None

    quantities = split_quantities(normalize_numerals(distinct.texts))
    numerals = quantities.numerals
    numbers = quantities.convert(parse_numerals(numerals, None))
    if distinct.is_mostly_parsed(numbers):
        decimal_mark = infer_decimal_mark(table, cells, numerals, options, has_one_unit=quantities.factors is None)
        numbers = _restore_integers(quantities.convert(parse_numerals(numerals, decimal_mark)), numerals)
        warn_units(table, column.name, quantities)
        if len(
            marked_cells := distinct.texts.filter(
                distinct.keys.str.contains(FOOTNOTE_MARK_PATTERN) & numbers.is_not_null()
            )
        ):
            warn_input(f"{format_cells(table, cells, marked_cells)}; the footnote mark is ignored.")
        warn_invalid_cells(table, cells, distinct.texts.filter(numbers.is_null()), "number")
        column_format = ColumnFormat(decimal=decimal_mark or detect_decimal_mark(numerals), unit=quantities.unit)
        return map_values(cells, distinct.texts, numbers), column_format

    dates = parse_dates(distinct.texts, options.day_first)
    if distinct.is_mostly_parsed(dates.values):
        check_day_order(table, cells, distinct.texts, dates)
        warn_invalid_cells(table, cells, distinct.texts.filter(dates.values.is_null()), "date")
        return map_values(cells, distinct.texts, dates.values), ColumnFormat(day_first=dates.day_first)

    if quantities.units and not quantities.unit and distinct.texts.str.contains(QUANTITY_PATTERN).all():
        warn_input(
            f"{table.name}: {format_value(column.name)} has values in {format_list(quantities.units)}, so it is kept "
            "as text, and its numbers have no order. Convert them to one unit."
        )
    else:
        _warn_numbers_kept_as_text(table, cells, distinct, numbers)
    return column, None


def try_cast_to_integers(column: pl.Series) -> pl.Series:
    """Return a text `column` as integers if the cast is lossless, and otherwise `column` itself."""
    if not is_text(column):
        return column
    cells = column.cast(pl.String)
    integers = cells.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == cells.null_count() and not _has_leading_zeros(cells) else column


def _has_leading_zeros(cells: pl.Series) -> bool:
    return bool(cells.filter(cells.str.starts_with("0")).str.contains(_LEADING_ZERO_PATTERN).any())


def may_be_versions(texts: Collection[str]) -> bool:
    """Return whether the distinct `texts` could be part of a column of version numbers."""
    return len(texts) <= MAX_VERSIONS and all(map(_VERSION_REGEX.fullmatch, texts))


def _are_versions(texts: pl.Series) -> bool:
    """Return whether the distinct `texts` have both 4.1 and 4.10, and no padded decimals such as 4.50."""
    if not may_be_versions(texts):
        return False
    versions = set(texts)
    padded = [text.partition(".") for text in versions if re.search(r"\.\d0$", text)]
    are_successors = all(minor == "10" or f"{major}.{int(minor) - 1}" in versions for major, _, minor in padded)
    return are_successors and any(f"{major}.{minor[0]}" in versions for major, _, minor in padded)


def _restore_integers(numbers: pl.Series, numerals: pl.Series) -> pl.Series:
    """Cast `numbers` to integers if their `numerals` were written without decimals or an exponent."""
    integers = numbers.cast(pl.Int64, strict=False)
    has_decimals = numerals.filter(numbers.is_not_null()).str.contains(r"[.,]\d\d?$|[eE]").any()
    return integers if not has_decimals and integers.cast(pl.Float64).equals(numbers) else numbers


def infer_decimal_mark(
    table: RawTable, cells: pl.Series, numerals: pl.Series, options: ReadOptions, *, has_one_unit: bool = True
) -> str | None:
    """Return the decimal mark for the ambiguous `numerals` of the column `cells`, such as 1,250.

    It comes from `options`, or else from the column's other cells, or else from the other columns of `table`.
    Return None if there is no option and no ambiguous numeral.
    """
    ambiguous_numerals = find_ambiguous_numbers(numerals)
    if ambiguous_numerals.is_empty() or options.decimal:
        return options.decimal
    if column_mark := detect_decimal_mark(numerals):
        return column_mark

    head = table.frame.head(_DECIMAL_MARK_SAMPLE_SIZE)
    table_mark = detect_decimal_mark(cell for column in head if is_text(column) for cell in column.to_list())
    example = ambiguous_numerals.sort()[0]
    if has_one_unit and _are_grouped_integers(numerals, ambiguous_numerals) and table.separator in (",", "\t", "|"):
        warn_thousands_separator(table, cells, example)
        return "," if "." in example else "."
    # A point is rarely a thousands separator, except in semicolon-separated files.
    is_point_likely_decimal = "." in example and table.separator != ";"
    if is_point_likely_decimal and table_mark != ",":
        return "."
    if table_mark and not is_point_likely_decimal:
        return table_mark
    if not table_mark and table.separator != ",":
        raise InputError(
            t"{format_numeral(table, cells, example)}, which may have a decimal mark or a thousands separator. "
            t"Pass {Argument('decimal', ',')} or {Argument('decimal', '.')}."
        )
    warn_thousands_separator(table, cells, example)
    return table_mark or "."


def _are_grouped_integers(numerals: pl.Series, ambiguous_numerals: pl.Series) -> bool:
    """Return whether 1.250 occurs beside 750. Fixed decimals would give 750.000, and trimmed ones 1.25."""
    integers = numerals.cast(pl.Int64, strict=False).drop_nulls().abs().to_numpy()
    has_trailing_zero = ambiguous_numerals.str.ends_with("0").any()
    return bool(has_trailing_zero and len(integers) and 100 <= integers.max() < 1000)


def check_day_order(table: RawTable, cells: pl.Series, distinct_cells: pl.Series, dates: ParsedDates) -> None:
    """Raise if any of `dates`, which were parsed from `distinct_cells`, is ambiguous."""
    if dates.is_ambiguous.any():
        row_index = cells.is_in(distinct_cells.filter(dates.is_ambiguous).implode()).arg_true()[0]
        raise InputError(
            t"{table.format_location([row_index])}: {format_value(cells.name)} is {format_value(cells[row_index])}, "
            t"which may have the day or the month first. Write dates as 2024-01-31, or pass "
            t"{Argument('day_first', True)} or {Argument('day_first', False, 'read_catalog')}."
        )


# Messages


def format_cells(table: RawTable, cells: pl.Series, values: pl.Series) -> str:
    """Locate `values` in the column `cells`, as in: robots.csv, lines 4, 9: "weight" is "UNK", "3-4"."""
    row_indices = cells.is_in(values.implode()).arg_true()
    ordered_values = cells.gather(row_indices).unique(maintain_order=True)
    return f"{table.format_location(row_indices)}: {format_value(cells.name)} is {format_list(ordered_values)}"


def format_numeral(table: RawTable, cells: pl.Series, numeral: str) -> str:
    """Locate the first of `cells` that contains `numeral`, as in: phones.csv, line 4: "price" is "1,250"."""
    row_indices = cells.str.normalize("NFKC").str.contains(numeral.lstrip("-"), literal=True).arg_true().head(1)
    return f"{table.format_location(row_indices)}: {format_value(cells.name)} is {format_value(numeral)}"


def warn_thousands_separator(table: RawTable, cells: pl.Series, numeral: str) -> None:
    """Warn that the mark in the ambiguous `numeral` is read as a thousands separator."""
    mark = "." if "." in numeral else ","
    warn_input(
        t"{format_numeral(table, cells, numeral)}, which is read as {numeral.replace(mark, '')}. "
        t"If it has decimals, pass {Argument('decimal', mark)}."
    )


def warn_units(table: RawTable, column_name: str, quantities: Quantities) -> None:
    """Warn that the unit of `quantities`, if they have one, was removed from the cells of a column."""
    if quantities.unit:
        conversion = "" if quantities.factors is None else f", converted from {format_list(quantities.units)}"
        warn_input(f"{table.name}: {format_value(column_name)} is read as numbers, in {quantities.unit}{conversion}.")


def warn_invalid_cells(table: RawTable, cells: pl.Series, invalid_cells: pl.Series, type_name: str) -> None:
    """Warn that the `invalid_cells` of the column `cells`, if there are any, are read as missing."""
    if len(invalid_cells):
        warn_input(f"{format_cells(table, cells, invalid_cells)}, which is not a {type_name}; read as missing.")


def _warn_numbers_kept_as_text(table: RawTable, cells: pl.Series, distinct: DistinctCells, numbers: pl.Series) -> None:
    """Warn if a text column looks like measurements, which lose their order. A few recurring numbers are levels."""
    parsed_count = distinct.counts.filter(numbers.is_not_null()).sum()
    has_many_numbers = numbers.count() > min(_MAX_NUMERIC_LEVELS, max(parsed_count / 2, 2))
    if has_many_numbers and parsed_count > distinct.counts.sum() / 3:
        warn_input(
            f"{format_cells(table, cells, distinct.texts.filter(numbers.is_null()))}, which is not a number; "
            "so the column is kept as text, and its numbers have no order."
        )


# Text columns


def collect_levels(frame: pl.DataFrame) -> dict[str, set[str]]:
    """Return the distinct values of each text column of `frame`.

    For a column whose first values are mostly distinct, return only those and the values that may need cleaning.
    """
    columns = {index: column for index, column in enumerate(frame.get_columns()) if is_text(column)}
    if frame.height <= _LEVEL_SAMPLE_SIZE:
        return {column.name: set(column.to_list()) - {None} for column in columns.values()}
    levels = frame.select(_select_levels(pl.nth(index), column).implode() for index, column in columns.items())
    return {column.name: set(column.to_list()[0]) - {None} for column in levels}


def _select_levels(cell: pl.Expr, column: pl.Series) -> pl.Expr:
    first_levels = column.head(_LEVEL_SAMPLE_SIZE).unique()
    if isinstance(column.dtype, pl.Enum) and first_levels.count() == len(column.dtype.categories):
        return pl.lit(first_levels)
    if column.dtype == pl.String and len(first_levels) <= _MAX_HASHED_LEVELS:
        # Comparing with a few hashes is three times faster than collecting distinct strings.
        other_cells = cell.filter(~cell.hash().is_in(first_levels.hash().to_list()))
    elif column.dtype == pl.String and len(first_levels) > _LEVEL_SAMPLE_SIZE / 2:
        other_cells = cell.filter(cell.str.contains(r"^[\s#]|\s$|^[^0-9]{0,7}$"))
    else:
        return cell.unique()
    return other_cells.unique().append(pl.lit(first_levels))


def clean_text_columns(
    frame: pl.DataFrame, source_name: str, text: Collection[str] = (), levels: Mapping[str, set[str]] | None = None
) -> pl.DataFrame:
    """Strip the text columns of `frame`, and replace missing-value tokens with null.

    In the columns named in `text`, only empty cells are missing. `levels` is `collect_levels(frame)`, if the caller
    has computed it.
    """
    levels = collect_levels(frame) if levels is None else levels
    verbatim_keys = set(map(normalize_value, text))
    cleaned_columns = []
    for index, (name, dtype) in enumerate(frame.schema.items()):
        if name not in levels or dtype == VERBATIM_DTYPE:
            continue
        missing_tokens = set() if normalize_value(name) in verbatim_keys else _find_missing_tokens(levels[name])
        if missing_tokens or any(not level or level != level.strip() for level in levels[name]):
            stripped = pl.nth(index).cast(pl.String).str.strip_chars()
            cleaned_columns.append(pl.when(~stripped.is_in(["", *map(str.strip, missing_tokens)])).then(stripped))
        _warn_suspicious_levels(f"{source_name}: {format_value(name)}", levels[name], missing_tokens)
    return frame.with_columns(cleaned_columns) if cleaned_columns else frame


def _find_missing_tokens(levels: set[str]) -> set[str]:
    candidates = set(filter(is_missing_token, levels))
    literal_tokens = infer_literal_tokens(levels) if candidates else ()
    return {level for level in candidates if is_missing_token(level, literal_tokens)}


def _warn_suspicious_levels(location: str, levels: set[str], missing_tokens: set[str]) -> None:
    if errors := sorted(token for token in missing_tokens if token.strip().lower() in SPREADSHEET_ERRORS):
        warn_input(f"{location} has the spreadsheet error {format_list(errors)}; read as missing.")
    if near_duplicates := [level for level in levels - missing_tokens if level.endswith(".") and level[:-1] in levels]:
        level = min(near_duplicates)
        warn_input(f"{location} has both {format_value(level[:-1])} and {format_value(level)}, as two levels.")


def warn_case_variants(location: str, levels: set[str]) -> None:
    """Warn if `levels` include codes such as CM7 and Cm7, which a base merges although their case may matter."""
    codes = {level.strip() for level in levels if _CASED_CODE_REGEX.fullmatch(level.strip())}
    key_counts = Counter(map(str.lower, codes))
    if variants := sorted(
        (code for code in codes if key_counts[code.lower()] > 1), key=lambda code: (code.lower(), code)
    ):
        warn_input(f"{location} has {format_list(variants, 4)}, which differ only in case, and count as one level.")


def protect_text_column(column: pl.Series, levels: set[str]) -> pl.Series:
    """Cast the clean text `column` to `VERBATIM_DTYPE` if reading any subset of its rows again could change a value.

    `levels` is the column's entry of `collect_levels`, which may date from before the cleaning.
    """
    tokens = [level.strip() for level in levels if is_missing_token(level)]
    if tokens and column.cast(pl.String).is_in(tokens).any():
        return column.cast(pl.String).cast(VERBATIM_DTYPE)
    if normalize_value(column.name) == "id":
        return column  # Ids match whether they are integers or text, and a string column is easier to join.

    pattern = r"^[-+]?\d+$" if is_identifier_name(column.name) else _PARSEABLE_PATTERN
    pattern += f"|{LIST_PATTERN}"
    is_sampled = len(levels) > _LEVEL_SAMPLE_SIZE / 2
    if not is_sampled and not any(map(re.compile(pattern).search, map(str.strip, levels))):
        return column  # Python is faster than a Polars query on a few levels.
    cells = column.cast(pl.String) if is_sampled else pl.Series(list(map(str.strip, levels)), dtype=pl.String)
    # A cell with a leading zero keeps any subset that contains it as text.
    if not cells.filter(~cells.str.contains(_LEADING_ZERO_PATTERN)).str.contains(pattern).any():
        return column
    return column.cast(pl.String).cast(VERBATIM_DTYPE)
