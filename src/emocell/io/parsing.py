"""Parsing of cells: missing-value tokens, numbers, dates and normalised comparison keys."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from datetime import datetime, time
from decimal import Decimal
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import polars as pl

from emocell.io.units import CURRENCY_PATTERN, UNIT_PATTERN, split_quantities

TEXT_DTYPES = (pl.String, pl.Categorical, pl.Enum)

VERBATIM_DTYPE = pl.Categorical(pl.Categories("verbatim", "emocell"))
"""Text that a reader must not reinterpret. The name of the categories survives filtering, pickling and Parquet."""


def is_text(series: pl.Series) -> bool:
    """Return whether `series` has a string, categorical or enum dtype."""
    return isinstance(series.dtype, TEXT_DTYPES)


def take_strided(series: pl.Series, step: int) -> pl.Series:
    """Return every `step`-th cell. `gather_every` plans a query, which is ten times slower on a short series."""
    return series if step == 1 else series[pl.Series(np.arange(0, len(series), step, dtype=np.uint32))]


def map_values(series: pl.Series, old_values: pl.Series, new_values: pl.Series) -> pl.Series:
    """Replace each of the distinct `old_values` with the entry of `new_values`, and any other cell with null."""
    if old_values.is_empty():
        return new_values.clear(len(series)).alias(series.name)
    return series.replace_strict(old_values, new_values, default=None, return_dtype=new_values.dtype)


# Missing values

SPREADSHEET_ERRORS = frozenset({"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"})
MISSING_TOKENS = frozenset({"", "n/a", "n.a.", "#n/a", "#na", "<na>", "null", "(null)", "\\n", "(blank)", "?", "nan"})
DASHES = frozenset({"-", "--", "---", "–", "—", "."})

NUMERIC_MISSING_TOKENS = MISSING_TOKENS | DASHES | {"na", "nat"}
"""Lower-case tokens that are missing in a column of numbers or dates, where they cannot be levels."""

UNKNOWN_TOKENS = SPREADSHEET_ERRORS | {
    *("unk", "unknown", "none", "missing", "tbd", "tba", "nd", "n.d.", "not available"),
}
"""Lower-case tokens that are no evidence against a numeric column. They are read as missing, with a warning."""

AMBIGUOUS_TOKENS = DASHES | {"NA"}
"""Tokens that are missing in some text columns and levels in others."""

_TEXT_MISSING_TOKENS = MISSING_TOKENS | SPREADSHEET_ERRORS
_MAX_CODE_LENGTH = 5


def is_missing_token(text: str, literal_tokens: Collection[str] = ()) -> bool:
    """Return whether `text` is a missing value in a text column whose `literal_tokens` are levels."""
    text = text.strip()
    if text in AMBIGUOUS_TOKENS:
        return text not in literal_tokens
    return text.lower() in _TEXT_MISSING_TOKENS and text != "Nan"  # "Nan" is a given name.


def infer_literal_tokens(levels: Iterable[str]) -> frozenset[str]:
    """Return the `AMBIGUOUS_TOKENS` that are levels in a column with the distinct values `levels`.

    Dashes are levels beside "+". "NA" is a level if at least half of the other levels are short upper-case codes.

    >>> sorted(infer_literal_tokens(["EU", "NA", "APAC"])), sorted(infer_literal_tokens(["oak", "NA", "-"]))
    (['NA'], [])
    """
    texts = [level.strip() for level in levels]
    has_plus_sign = any("+" in text and not text.strip("+-/") for text in texts)
    literal_tokens = DASHES if has_plus_sign else frozenset()
    other_levels = [text for text in texts if not is_missing_token(text, literal_tokens)]
    code_count = sum(text.isupper() and text.isalpha() and len(text) <= _MAX_CODE_LENGTH for text in other_levels)
    return literal_tokens | {"NA"} if other_levels and 2 * code_count >= len(other_levels) else literal_tokens


# Comparison keys

_INTEGRAL_FLOAT_PATTERN = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
_INTEGRAL_FLOAT_REGEX = re.compile(_INTEGRAL_FLOAT_PATTERN)
# Only the form that programs write, because 1e5 may be a product code.
_SCIENTIFIC_REGEX = re.compile(r"-?[0-9](?:\.[0-9]+)?e\+[0-9]{1,2}")
_DIGITS_REGEX = re.compile(r"\d+")


def format_as_text(value: object) -> str | None:
    """Format a Python value as a spreadsheet cell, or return None if it is missing."""
    if isinstance(value, datetime) and value == value and value.time() == time():  # pandas' NaT is a datetime.
        value = value.date()
    elif isinstance(value, Real) and not isinstance(value, Integral) and float(value).is_integer():
        value = int(float(value))
    elif isinstance(value, list | tuple):
        return ", ".join(filter(None, map(format_as_text, value)))
    text = str(value)
    is_missing = value is None or (not isinstance(value, str) and text in ("nan", "NaN", "NaT", "<NA>"))
    return None if is_missing else text


def normalize_value(value: object) -> str:
    """Return the key by which ids and levels are compared: it ignores type, case, outer spaces and Unicode form.

    >>> [normalize_value(value) for value in (7, 7.0, " 7 ", "7.0", "007", True, "TRUE", "Café")]
    ['7', '7', '7', '7', '007', 'true', 'true', 'café']
    """
    if not isinstance(value, str):
        value = format_as_text(value) or ""
    text = value.lower() if value.isascii() else unicodedata.normalize("NFKC", value).casefold().replace("’", "'")
    text = text.strip()
    if "e+" in text and _SCIENTIFIC_REGEX.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return _INTEGRAL_FLOAT_REGEX.sub(r"\1", text) if text.endswith("0") else text


def normalize_values(series: pl.Series) -> pl.Series:
    """Apply `normalize_value` to each cell of `series`. Null and NaN give null."""
    if series.dtype.is_integer() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.String)
    if series.dtype.is_float():
        # Through text, so that the float32 0.1 gives "0.1".
        series = series.fill_nan(None).cast(pl.String).cast(pl.Float64)
    elif is_text(series):
        series = series.cast(pl.String)
        if not series.str.contains(r"[^ -~]|[eE]\+").any():
            return series.str.strip_chars().str.to_lowercase().str.replace(_INTEGRAL_FLOAT_PATTERN, "${1}")
    distinct_values = series.drop_nulls().unique()
    keys = pl.Series([normalize_value(value) for value in distinct_values.to_list()], dtype=pl.String)
    return map_values(series, distinct_values, keys)


def normalize_column_name(name: str) -> str:
    """Split `name` into lower-case words: "Respondent ID" and "respondentId" both give "respondent id"."""
    return " ".join(re.findall(r"[^\W_]+", normalize_value(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def natural_sort_key(text: str) -> str:
    """Return a key that sorts runs of digits by value, so that "A2" precedes "A10"."""
    return _DIGITS_REGEX.sub(lambda match: match[0].zfill(12), text)


# Numbers

FOOTNOTE_MARK_PATTERN = r"(\d)(?:[¹²³⁰⁴-⁹]+|[*†‡]+)$"
NUMERAL_PATTERN = rf"[-+−–(]?(?:{CURRENCY_PATTERN} ?)?[-−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?{UNIT_PATTERN}?[-)]?"
_NUMERAL_REGEX = re.compile(NUMERAL_PATTERN)


def _build_number_pattern(decimal_mark: str) -> str:
    """Return the pattern of a number with `decimal_mark`, with optional Western or Indian digit grouping."""
    group_separator = "[, '’]" if decimal_mark == "." else "[. '’]"
    grouped_digits = rf"[1-9]\d{{0,2}}(?:{group_separator}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    mark = re.escape(decimal_mark)
    return rf"^[-+]?(?:(?:\d+|{grouped_digits})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?$"


_NUMBER_PATTERNS = {decimal_mark: _build_number_pattern(decimal_mark) for decimal_mark in ".,"}


def is_numeral(text: str) -> bool:
    """Return whether `text` may be a number, such as 1.234,5, (3) or 50 cm. False positives are possible."""
    return _NUMERAL_REGEX.fullmatch(text.strip()) is not None


def normalize_numerals(cells: pl.Series) -> pl.Series:
    """Convert digits to ASCII, and typographic, trailing and parenthesised minus signs to a leading hyphen."""
    # Normalisation would turn a superscript into a digit. It is a footnote mark, or after 10 an exponent.
    cells = cells.str.strip_chars().str.replace(r"^10([¹²³⁰⁴-⁹])", "10^${1}").str.replace(FOOTNOTE_MARK_PATTERN, "${1}")
    cells = cells.str.normalize("NFKC").str.replace(r"^[−–]", "-")
    return cells.str.replace(r"^\((.*\d.*)\)$|^([\d.,]+)-$", "-${1}${2}")


def strip_units(cells: pl.Series) -> tuple[pl.Series, str | None]:
    """Normalise `cells`, and remove a well-known unit if no other occurs. Return the numerals and that unit."""
    cells = normalize_numerals(cells)
    quantities = split_quantities(cells, infers_units=False)
    return (quantities.numerals, quantities.unit) if quantities.factors is None else (cells, None)


def _parse_with_decimal_mark(numerals: pl.Series, decimal_mark: str) -> pl.Series:
    """Parse the `numerals` that are valid with `decimal_mark`. The others give null."""
    numeral = pl.first()
    digits = numeral.str.replace_all(rf"[^\deE+\-{decimal_mark}]", "").str.replace(",", ".", literal=True)
    literal = (
        pl.when(numeral.str.contains(_NUMBER_PATTERNS[decimal_mark]))
        .then(digits)
        .when(numeral.str.contains(r"(?i)^[-+]?inf(inity)?$"))
        .then(numeral)
    )
    return numerals.to_frame().select(literal.cast(pl.Float64, strict=False)).to_series()


def parse_numerals(numerals: pl.Series, decimal_mark: str | None) -> pl.Series:
    """Parse the output of `strip_units` as floats, with null where that fails.

    `decimal_mark` decides only the cells that are valid with either mark, and defaults to the point.
    """
    preferred_mark, other_mark = (",", ".") if decimal_mark == "," else (".", ",")
    return _parse_with_decimal_mark(numerals, preferred_mark).fill_null(_parse_with_decimal_mark(numerals, other_mark))


def detect_decimal_mark(cells: Iterable[str | None]) -> str | None:
    """Return the decimal mark of most unambiguous `cells`, or None on a tie. 12,5 is unambiguous; 1,250 is not."""
    texts = pl.Series(cells, dtype=pl.String)
    is_valid_with_point = texts.str.contains(_NUMBER_PATTERNS["."])
    is_valid_with_comma = texts.str.contains(_NUMBER_PATTERNS[","])
    point_count = is_valid_with_point.sum()
    comma_count = is_valid_with_comma.sum()
    if point_count == comma_count:
        return None
    return "." if point_count > comma_count else ","


def find_ambiguous_numbers(numerals: pl.Series) -> pl.Series:
    """Return the `numerals` whose only mark may be a decimal mark or a thousands separator."""
    return numerals.filter(numerals.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"))


# Dates

_NUMERIC_DATE_PATTERN = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|\d{4}-(?:0[1-9]|1[0-2])"
)
_MONTH_PATTERN = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED_DATE_PATTERN = rf"\d\d?[- ]{_MONTH_PATTERN}[- ](?:\d{{4}}|\d\d)|{_MONTH_PATTERN} (?:\d\d?,? )?\d{{4}}"
_TIME_PATTERN = r"(\d\d?:\d\d(?::\d\d)?)(?:\.\d+)? ?([ap]m)? ?(?:[a-z]{1,4})?(?:[-+][\d:]+)?"
DATE_PATTERN = rf"(?i:^({_NUMERIC_DATE_PATTERN}|{_NAMED_DATE_PATTERN})(?:,?[ T]{_TIME_PATTERN})?$)"
"""Its groups are the date, the time of day, and "am" or "pm"."""
_DATE_REGEX = re.compile(DATE_PATTERN)

MILLISECONDS_PER_DAY = 86_400_000


class ParsedDates(NamedTuple):
    """The result of `parse_dates`."""

    values: pl.Series  # Dates or datetimes, with null where a cell is neither.
    is_ambiguous: pl.Series  # True where the value depends on an order of day and month that is unknown.
    day_first: bool | None  # None if the order is unknown, or no cell depends on it.


def is_date(text: str) -> bool:
    """Return whether `text` has the form of a date, with or without a time."""
    return _DATE_REGEX.match(text.strip()) is not None


def parse_dates(cells: pl.Series, day_first: bool | None = None) -> ParsedDates:
    """Parse `cells` as dates. If `day_first` is None, infer the order of day and month from the cells."""
    date_texts, time_texts, meridiems = cells.str.strip_chars().str.extract_groups(DATE_PATTERN).struct.unnest()
    day_first_dates = _parse_date_texts(date_texts, day_first=True)
    month_first_dates = _parse_date_texts(date_texts, day_first=False)
    depends_on_order = day_first_dates.ne_missing(month_first_dates)
    if day_first is None and depends_on_order.any():
        day_first = _infer_day_first(date_texts, day_first_dates, month_first_dates)
    values = _add_times(day_first_dates if day_first else month_first_dates, time_texts, meridiems)
    return ParsedDates(values.alias(cells.name), depends_on_order & (day_first is None), day_first)


def _infer_day_first(date_texts: pl.Series, day_first_dates: pl.Series, month_first_dates: pl.Series) -> bool | None:
    if day_first_dates.count() != month_first_dates.count():
        return day_first_dates.count() > month_first_dates.count()
    if date_texts.str.contains(".", literal=True).any():
        return True
    # Monthly data is written as the first day of each month.
    is_monthly_day_first = (day_first_dates.dt.day() == 1).all()
    is_monthly_month_first = (month_first_dates.dt.day() == 1).all()
    if is_monthly_day_first != is_monthly_month_first and day_first_dates.n_unique() > 2:
        return is_monthly_day_first
    return None


def _parse_date_texts(date_texts: pl.Series, *, day_first: bool) -> pl.Series:
    date_texts = date_texts.str.replace_all(r"[-/., ]+", " ").str.replace(r"([A-Za-z]{3})[A-Za-z]*", "${1}")
    # As in Excel, a two-digit year is from 1950 to 2049.
    date_texts = date_texts.str.replace(r"^(\d\d? \w+ )([5-9]\d)$", "${1}19${2}")
    order = "%d %m" if day_first else "%m %d"
    formats_by_pattern = {
        r"^\d{4} \d+ \d+$": "%Y %m %d",
        r"^\d{4} \d+$": "%Y %m",
        r"^\d\d? \d+ \d{4}$": f"{order} %Y",
        r"^\d\d? \d+ \d\d$": f"{order} %y",
        r"^\d+ \D+ \d{4}$": "%d %b %Y",
        r"^\d+ \D+ \d\d$": "%d %b %y",
        r"^\D+ \d+ \d{4}$": "%b %d %Y",
        r"^\D+ \d{4}$": "%b %Y",
    }
    text = pl.first()
    candidates = [
        pl.when(text.str.contains(pattern)).then(text).str.to_date(date_format, strict=False)
        for pattern, date_format in formats_by_pattern.items()
    ]
    return date_texts.to_frame().select(pl.coalesce(candidates)).to_series()


def _add_times(dates: pl.Series, time_texts: pl.Series, meridiems: pl.Series) -> pl.Series:
    """Return datetimes, or `dates` unchanged if every time is absent or midnight."""
    hours, minutes, seconds = time_texts.str.split_exact(":", 2).struct.unnest().cast(pl.Int64).fill_null(0)
    hours = (hours % 12 + 12 * (meridiems.str.to_lowercase() == "pm").cast(pl.Int64)).fill_null(hours)
    total_seconds = (hours * 60 + minutes) * 60 + seconds
    if not total_seconds.sum():
        return dates
    return dates.cast(pl.Datetime("us")) + (total_seconds * 10**6).cast(pl.Duration("us"))


def to_epoch_days(dates: pl.Series) -> pl.Series:
    """Convert dates or datetimes to fractional days since 1970-01-01."""
    return dates.dt.epoch("ms") / MILLISECONDS_PER_DAY


def to_numbers(series: pl.Series) -> pl.Series:
    """Convert `series` of any dtype to floats. Dates give days since 1970, and any other non-number gives null.

    >>> to_numbers(pl.Series(["1,5", " 2 ", "UNK", "1970-01-11"])).to_list()
    [1.5, 2.0, None, 10.0]
    """
    if isinstance(series.dtype, pl.Date | pl.Datetime):
        return to_epoch_days(series)
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64).fill_nan(None)
    if not is_text(series):
        return pl.Series(series.name, dtype=pl.Float64).clear(len(series))
    series = series.cast(pl.String)
    distinct_cells = series.drop_nulls().unique()
    numerals, _ = strip_units(distinct_cells)
    numbers = parse_numerals(numerals, detect_decimal_mark(numerals))
    if numbers.has_nulls():
        dates = parse_dates(distinct_cells)
        numbers = numbers.fill_null(to_epoch_days(dates.values).set(dates.is_ambiguous, None))
    return map_values(series, distinct_cells, numbers)
