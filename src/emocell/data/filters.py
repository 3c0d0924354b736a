"""Evaluation of `where=` filters, and formatting of filters and levels as text."""

import datetime as dt
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import Array, BoolArray
from emocell.data.cases import Cases
from emocell.data.colors import compute_color_component, convert_to_lab, decode_colors, normalize_color
from emocell.data.columns import Column
from emocell.data.encoded import Bins
from emocell.data.schema import Feature, Schema
from emocell.data.terms import TERM_PRESENT, TermSets, split_terms
from emocell.display import format_cell
from emocell.errors import InputError, format_suggestion, format_value
from emocell.io.parsing import normalize_value, normalize_values
from emocell.validation import as_list

type Filter = Mapping[str, Any]
"""A condition on each column: a value, a `between`, an `exclude`, or a list of those."""
type _Bound = float | dt.date | str | None

_MAX_SUGGESTED_VALUES = 20_000
_FLOAT32_PADDING_MASK = np.uint64(2**29 - 1)  # The mantissa bits that float64 has and float32 lacks.


@dataclass(frozen=True, repr=False)
class between:
    """A closed interval of numbers or dates, for use in a filter.

    Parameters
    ----------
    low, high : float, date, datetime, str or None
        The inclusive bounds. None means unbounded. A string is parsed as a value of the filtered column.

    Examples
    --------
    >>> between(2005, 2010)
    2005 to 2010
    >>> 7 in between(5, None)
    True
    """

    low: _Bound
    high: _Bound

    def __contains__(self, value: Any) -> bool:
        return bool((self.low is None or self.low <= value) and (self.high is None or value <= self.high))

    def __repr__(self) -> str:
        if self.low is None:
            return f"up to {self.high}"
        return f"{self.low} or more" if self.high is None else f"{self.low} to {self.high}"


@dataclass(frozen=True, repr=False)
class ColorRange(between):
    """An interval of the lightness, the chroma or the hue of a colour."""

    component: str

    def __repr__(self) -> str:
        return f"{self.component} {self.low if self.low == self.high else between(self.low, self.high)}"


@dataclass(frozen=True, init=False, repr=False)
class exclude:
    """Anything but the given values, for use in a filter. A missing value is not excluded.

    In a list with other alternatives, it removes its values from those.

    Parameters
    ----------
    *values : object
        Values, `between` intervals, or lists of them.

    Raises
    ------
    InputError
        If there is no value, or one is itself an `exclude`.

    Examples
    --------
    >>> print(exclude("Nokia", "Sony"))
    not Nokia and not Sony
    """

    values: tuple[Any, ...]

    def __init__(self, *values: object) -> None:
        flat_values = tuple(item for value in values for item in as_list(value))
        if not flat_values or any(isinstance(value, exclude) for value in flat_values):
            raise InputError('exclude takes one or more values or intervals, as in exclude("Nokia", "Sony").')
        object.__setattr__(self, "values", flat_values)

    def __repr__(self) -> str:
        return f"exclude({', '.join(map(repr, self.values))})"

    def __str__(self) -> str:
        return " and ".join(f"not {value}" for value in self.values)


def split_condition(condition: object) -> tuple[list[Any], list[Any]]:
    """Return the alternatives in one column's `condition`, and the values that it excludes."""
    items = as_list(condition)
    excluded_values = [value for item in items if isinstance(item, exclude) for value in item.values]
    return [item for item in items if not isinstance(item, exclude)], excluded_values


@dataclass(frozen=True, eq=False)
class FilterResult:
    """The filtered `columns`, the cases that match, and the cases with no missing value in those columns."""

    columns: tuple[str, ...]
    is_match: BoolArray
    is_present: BoolArray


def evaluate_filter(
    cases: Cases, where: Filter, parameter: str = "where", *, allow_empty: bool = False
) -> FilterResult:
    """Find the cases that meet every condition of `where`, which errors call `parameter`.

    Unless `allow_empty`, it is an error if no case matches, or if a text value does not occur in its column.
    """
    if not isinstance(where, Mapping):
        raise InputError(
            f'{parameter} must map columns to values, such as {{"brand": "Nokia"}}, not {format_value(where)}.'
        )
    column_names = tuple(cases.resolve_column(name, parameter) for name in where)
    is_match = np.ones(len(cases), bool)
    is_present = np.ones(len(cases), bool)
    for name, condition in zip(column_names, where.values(), strict=True):
        included_values, excluded_values = split_condition(condition)
        if not included_values and not excluded_values:
            raise InputError(
                f"{parameter}: {format_value(name)} has no value to match. Give a value, a list or a between()."
            )
        for values, is_excluded in [(included_values, False), (excluded_values, True)]:
            if values:
                has_value, column_is_present = _match_column(cases, name, values, None if allow_empty else parameter)
                is_match &= ~has_value if is_excluded else has_value
                is_present &= column_is_present
    if not is_match.any() and not allow_empty:
        raise InputError(f"{parameter}: no product has {format_filter(where)}. Widen the filter.")
    return FilterResult(column_names, is_match, is_present)


def _match_column(cases: Cases, name: str, values: list[Any], parameter: str | None) -> tuple[BoolArray, BoolArray]:
    """Return (is_match, is_present) for one column. If `parameter` is given, a value that never occurs raises."""
    column = cases.schema.columns.get(name)
    if column is None and cases.ratings and name in cases.ratings.axes:
        return _match_numbers(Column(name, "number"), cases.ratings.get_case_means(name, len(cases)), values)

    has_interval = any(isinstance(value, between) for value in values)
    if cases.schema.id_columns == (name,) and not has_interval:
        rows = cases.resolve_ids(values, parameter) if parameter else cases.find_rows(values)
        return np.isin(np.arange(len(cases)), rows), np.ones(len(cases), bool)

    encoded = cases.frame[name]
    column = column or Column(name, "number" if encoded.dtype.is_integer() else "text")
    if column.kind == "number":
        return _match_numbers(column, encoded.to_numpy(), values)
    if column.kind == "vector":
        raise InputError(f"{format_value(name)} holds vectors, which a filter cannot match. Use another column.")
    if column.kind == "color":
        return _match_colors(column, encoded.to_numpy(), values, parameter)
    if has_interval:
        raise InputError(
            f"{format_value(name)} is not a column of numbers, so between() does not apply. List the values instead."
        )
    if column.kind == "text" and name in cases.schema.feature_columns:
        return _match_terms(column, cases.encoded.get_terms(name), values, parameter)
    if column.kind in ("tags", "hierarchy"):
        terms = TermSets.from_encoded(column.kind, column.levels, encoded.to_numpy())
        return _match_terms(column, terms, values, parameter)
    if column.kind == "text":
        return _match_text(encoded, values, parameter)
    return _match_levels(column, encoded.to_numpy(), values, parameter)


def _match_levels(
    column: Column, codes: Array, values: list[Any], parameter: str | None
) -> tuple[BoolArray, BoolArray]:
    is_selected_code = np.zeros(len(column.levels) + 1, bool)
    for value in values:
        if code := column.get_code(value):
            is_selected_code[code] = True
        elif parameter:
            raise _make_unknown_value_error(parameter, column.name, value, column.levels)
    return is_selected_code.take(codes), codes > 0


def _match_terms(
    column: Column, terms: TermSets, values: list[Any], parameter: str | None
) -> tuple[BoolArray, BoolArray]:
    """Match the rows that have a value's tag, all of its words, or its path as a prefix."""
    is_match = np.zeros(len(terms.codes), bool)
    for value in values:
        has_terms = np.ones(len(terms.codes), bool)
        text = normalize_value(value) if column.kind == "tags" else value
        is_one_tag = column.kind == "tags" and len(terms.matrix.find_values(text)) > 0  # A tag may contain a comma.
        for term in [text] if is_one_tag else split_terms(column.kind, text):
            has_term = terms.get_term_codes(term) == TERM_PRESENT
            if parameter and not has_term.any():
                valid_values = terms.matrix.spellings[:_MAX_SUGGESTED_VALUES]
                unknown_value = value if column.kind == "tags" else term
                raise _make_unknown_value_error(parameter, column.name, unknown_value, sorted(valid_values))
            has_terms &= has_term
        is_match |= has_terms
    return is_match, terms.codes > 0


def _match_colors(
    column: Column, codes: Array, values: list[Any], parameter: str | None
) -> tuple[BoolArray, BoolArray]:
    """Match colours in any spelling, and the ranges that a style names."""
    lab = decode_colors(column.levels, codes)
    is_match = np.zeros(len(codes), bool)
    for value in values:
        if isinstance(value, ColorRange):
            components = compute_color_component(lab, value.component)
            is_match |= _match_numbers(Column(column.name, "number"), components, [value])[0]
        elif normalize_color(value) is None:
            raise InputError(
                f'{format_value(column.name)} holds colours, so a filter takes one such as "#A06F4A", or the level of '
                f"a style's feature, not {format_value(value)}."
            )
        elif (is_equal := (lab == convert_to_lab([value])).all(axis=1)).any() or not parameter:
            is_match |= is_equal
        else:
            raise _make_unknown_value_error(parameter, column.name, value, column.levels[:_MAX_SUGGESTED_VALUES])
    return is_match, codes > 0


def _match_text(texts: pl.Series, values: list[Any], parameter: str | None) -> tuple[BoolArray, BoolArray]:
    keys = normalize_values(texts).fill_null("")
    is_match = keys.is_in(list(map(normalize_value, values)))
    matched_keys = set(keys.filter(is_match).unique())
    if parameter and (unknown_values := [value for value in values if normalize_value(value) not in matched_keys]):
        valid_values = texts.drop_nulls().unique(maintain_order=True).head(_MAX_SUGGESTED_VALUES)
        raise _make_unknown_value_error(parameter, texts.name, unknown_values[0], valid_values)
    return is_match.to_numpy(), (keys != "").to_numpy()


def _make_unknown_value_error(parameter: str, name: str, value: object, valid_values: Iterable[object]) -> InputError:
    return InputError(
        f"{parameter}: no product has {name} = {format_value(value)}. {format_suggestion(value, valid_values)}"
    )


def _match_numbers(column: Column, numbers: Array, values: list[Any]) -> tuple[BoolArray, BoolArray]:
    """Compare at the precision of the input: a date matches any time of that day, and 0.1 matches a float32 0.1."""
    scalars = [value for value in values if not isinstance(value, between)]
    bounds = [bound for value in values if isinstance(value, between) for bound in (value.low, value.high)]
    operands: list[Any] = [*scalars, *(None if bound in (-np.inf, np.inf) else bound for bound in bounds)]
    targets: Array = column.encode_numbers(operands).copy()
    is_fractional = targets % 1 > 0
    if column.is_date and not is_fractional.any() and not any(isinstance(value, dt.datetime) for value in operands):
        numbers = np.floor(numbers)
    elif numbers.dtype == np.int64 and all(
        isinstance(value, Integral) and abs(int(value)) < 2**63 for value in operands
    ):
        targets = np.array(operands, np.int64)  # Long integers differ in digits that float64 drops.
    elif numbers.dtype == np.float64 and not (numbers.view(np.uint64) & _FLOAT32_PADDING_MASK).any():
        targets[is_fractional] = targets[is_fractional].astype(np.float32)

    scalar_targets, bound_targets = np.split(targets, [len(scalars)])
    if numbers.dtype.kind in "iu" and numbers.itemsize < 8:  # Cast the targets, to avoid casting the column to float.
        dtype_info = np.iinfo(numbers.dtype)
        fits_dtype = (scalar_targets % 1 == 0) & (dtype_info.min <= scalar_targets) & (scalar_targets <= dtype_info.max)
        scalar_targets = scalar_targets[fits_dtype].astype(numbers.dtype)
    is_match = np.isin(numbers, scalar_targets, kind="sort" if len(scalar_targets) < 10 else None)
    is_present = ~np.isnan(numbers)
    for low, high in bound_targets.reshape(-1, 2):
        is_match |= is_present & ~((numbers < low) | (numbers > high))  # An open bound is NaN, and excludes nothing.
    return is_match, is_present


def format_filter(where: Filter) -> str:
    """Format `where` as text, such as "brand = Nokia or Sony and year = 2005 to 2010"."""
    clauses = []
    for name, condition in where.items():
        included_values, excluded_values = split_condition(condition)
        if included_values:
            clauses.append(f"{name} = {' or '.join(map(str, included_values))}")
        clauses += [f"{name} ≠ {value}" for value in excluded_values]
    return " and ".join(clauses)


def get_bin_level(schema: Schema, bins: Bins, first_bin: int, last_bin: int | None = None) -> Any:
    """Return the level or the `between` that the bins `first_bin` to `last_bin` cover. Bin 0, missing, gives None."""
    if not first_bin:
        return None
    return decode_range(schema, bins.feature, bins.lows[first_bin - 1], bins.highs[(last_bin or first_bin) - 1])


def decode_range(schema: Schema, feature: Feature, low_value: float, high_value: float) -> Any:
    """Return the level or the `between` that the numbers or codes from `low_value` to `high_value` stand for."""
    low = schema.decode_level(feature, low_value)
    high = schema.decode_level(feature, high_value)
    if feature.component is not None:
        return ColorRange(low, high, feature.component)
    return low if low == high else between(low, high)


def format_level(feature: Feature, level: object) -> str:
    """Format a `level` of `feature` for display.

    Numbers are rounded, an interval that reaches the feature's minimum or maximum is open there, and the values of a
    0/1 feature are "no" and "yes".
    """
    if feature.component is not None and isinstance(level, between | int | float):
        if isinstance(level, between):
            level = level.low if level.low == level.high else between(level.low, level.high)
        return f"{feature.component} {format_level(replace(feature, component=None), level)}"
    distribution = feature.distribution
    if distribution is None or not isinstance(level, between | int | float):
        return format_cell(level)
    if not isinstance(level, between):
        is_binary = distribution.lows.tolist() == [0, 1] and level in (0, 1)
        return ("no", "yes")[int(level)] if is_binary else _format_number(level)
    low_text = _format_number(level.low)
    high_text = _format_number(level.high)
    if low_text == high_text:  # Rounding would collapse the interval.
        return str(level)
    if level.low == distribution.lows[0]:
        return f"up to {high_text}"
    return f"{low_text} or more" if level.high == distribution.highs[-1] else f"{low_text} to {high_text}"


def _format_number(value: object) -> str:
    """Format a number with a typographic minus sign, and a date as it is."""
    return format_cell(value).replace("-", "−") if isinstance(value, int | float) else format_cell(value)
