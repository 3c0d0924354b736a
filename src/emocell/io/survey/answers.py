"""Parsing of survey cells into numbers: numerals, text answers and checkboxes."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from emocell.errors import Argument, InputError, find_closest_match, format_list, format_value, warn_input
from emocell.io.parsing import (
    NUMERIC_MISSING_TOKENS,
    UNKNOWN_TOKENS,
    detect_decimal_mark,
    is_numeral,
    is_text,
    map_values,
    parse_numerals,
    strip_units,
)
from emocell.io.raw_table import RawTable
from emocell.io.survey.linguistic_scale import LinguisticScale, find_standard_scales, normalize_answer
from emocell.io.survey.multi_select import is_multi_select
from emocell.io.survey.options import ScaleEncoding, SurveyEncoding, SurveyOptions
from emocell.io.survey.pivot import locate_column
from emocell.io.survey.screening import MAX_LIKERT_VALUE, MIN_RATING_COUNT, get_value_range
from emocell.io.type_inference import infer_decimal_mark, warn_invalid_cells

MAX_DISTINCT_ANSWERS = 100
"""A column with more distinct texts holds comments."""
DECLINED_CELL = "n/a"
"""A cell that has no rating, and that never counts as an unchecked box."""
_DECLINED_ANSWERS = (UNKNOWN_TOKENS - {"none"}) | {
    *("don't know", "do not know", "i don't know", "dk", "not sure", "unsure", "can't say", "no opinion"),
    *(
        DECLINED_CELL,
        "no answer",
        "not answered",
        "not applicable",
        "prefer not to say",
        "prefer not to answer",
        "skipped",
    ),
}
_CHECKBOX_VALUES = {
    **dict.fromkeys(["x", "✓", "✔", "☑", "y", "on", "checked", "selected", "ticked", "yes", "true"], 1.0),
    **dict.fromkeys(["no", "n", "false", "off", "unchecked", "not selected", "☐"], 0.0),
}
# "7 - very much", "very much (7)", or a LimeSurvey answer code such as "A7".
_LEADING_NUMERAL = re.compile(r"(?P<number>[-+]?\d+)(?: ?[-–=:.)(] ?| |(?=[^\0-\u2e7f]))(?P<label>[^\W\d]\D+?)\)?")
_TRAILING_NUMERAL = re.compile(r"(?P<label>\D+?) ?\((?P<number>[-+]?\d+)\)")
_ANSWER_CODE = re.compile(r"ao?(?P<number>\d{1,3})(?P<label>)")
# "very much 7" is an answer only among plain numerals. Elsewhere it is a name such as "block 2".
_BARE_TRAILING_NUMERAL = re.compile(r"(?P<label>[^\W\d]\D+?)(?: ?[=:] ?| - | )(?P<number>[-+]?\d+)")


class AnswerParser:
    """Parses the answer columns of one table.

    Attributes
    ----------
    linguistic_scales : dict of str to LinguisticScale
        After `parse_columns`, the mapping that was applied to each rating scale with text answers.
    checkbox_columns : set of str
        After `parse_columns`, the columns that had a mark such as "x".
    decimal_mark : str or None
        After `parse_columns`, the decimal mark that the cells showed or that was assumed for them.
    """

    def __init__(self, table: RawTable, options: SurveyOptions, encoding: SurveyEncoding) -> None:
        self.linguistic_scales: dict[str, LinguisticScale] = {}
        self.checkbox_columns: set[str] = set()
        self.decimal_mark: str | None = None
        self._survey_keys: set[str] = set()
        self._numerals_among_labels: set[int] = set()
        self._table = table
        self._options = options
        self._encoding = encoding
        self._read_options = options.to_read_options()
        self._missing_keys = set(map(normalize_answer, options.missing))

    def parse_columns(self, scale_by_column: Mapping[str, str]) -> pl.DataFrame:
        """Return the columns of `scale_by_column` as Float64, omitting those that do not hold answers."""
        columns = [self._table.frame[name] for name in scale_by_column]
        cells_by_scale: dict[str, dict[str, None]] = {}
        for column in filter(is_text, columns):
            cells = column.drop_nulls().unique(maintain_order=True).head(MAX_DISTINCT_ANSWERS)
            cells_by_scale.setdefault(scale_by_column[column.name], {}).update(dict.fromkeys(cells))

        self.decimal_mark = detect_decimal_mark([cell for cells in cells_by_scale.values() for cell in cells])
        if self.decimal_mark is None and self._options.decimal is None:
            self._read_options = replace(self._read_options, decimal=self._encoding.decimal_mark)

        survey_answers = {answer for cells in cells_by_scale.values() for answer in _select_text_answers(list(cells))}
        self._survey_keys = set(map(normalize_answer, survey_answers))
        standard_scales = {
            scale: len({scale(answer) for answer in survey_answers if answer in scale})
            for scale in find_standard_scales(survey_answers)
        }
        # A scale's own answers may not reach its ends, so pool the numerals of all scales that also have text.
        self._numerals_among_labels = {
            int(cell)
            for cells in cells_by_scale.values()
            if not survey_answers.isdisjoint(cells) and sum(map(is_numeral, cells)) >= len(cells) - 4
            for cell in cells
            if re.fullmatch(r"-[1-5]|\+?[0-9]{1,2}", cell)
            and int(cell) < MAX_LIKERT_VALUE
            and cell not in self._missing_keys
        }
        declared_scales = {
            scale_name: scale
            for column, scale_name in scale_by_column.items()
            if (scale := self._build_declared_scale(self._table.categories.get(column, ())))
        }
        selected_scales = {
            name: self._select_linguistic_scale(name, list(cells), declared_scales.get(name), standard_scales)
            for name, cells in cells_by_scale.items()
        }

        parsed_columns = []
        has_one_scale = len(set(scale_by_column.values())) == 1
        for column in columns:
            scale_name = scale_by_column[column.name]
            if column.dtype == pl.Null and has_one_scale and scale_name not in self._encoding.scales:
                continue
            linguistic_scale = selected_scales.get(scale_name)
            parsed = self._parse_text(column, linguistic_scale) if is_text(column) else _cast_to_float(column)
            if parsed is None:
                continue
            self._check_finite(parsed)
            parsed_columns.append(parsed)
            if linguistic_scale:
                self.linguistic_scales[scale_name] = linguistic_scale
        self._warn_inferred_scales()
        return pl.DataFrame(parsed_columns)

    def _build_declared_scale(self, levels: tuple[str, ...]) -> LinguisticScale | None:
        """Number the `levels` of an ordered dtype from 1, unless they are checkbox values or have numbers."""
        answer_by_key = {normalize_answer(level): level for level in levels if not is_declined(level)}
        keys = [key for key in answer_by_key if key not in self._missing_keys and key not in NUMERIC_MISSING_TOKENS]
        if len(keys) < 2 or set(keys) <= _CHECKBOX_VALUES.keys():
            return None
        if any(is_numeral(key) or parse_numbered_label(key) for key in keys):
            return None
        return LinguisticScale([answer_by_key[key] for key in keys])

    def _select_linguistic_scale(
        self,
        scale_name: str,
        cells: list[str],
        declared_scale: LinguisticScale | None,
        standard_scales: Mapping[LinguisticScale, int],
    ) -> LinguisticScale | None:
        """Return the user's mapping for `cells`, else the saved one, else the declared one, else a standard one.

        `standard_scales` maps each candidate to the number of its points that occur anywhere in the survey.
        """
        user_scale = self._options.answers.get(scale_name) or self._options.answers.get(None)
        if user_scale and any(cell in user_scale for cell in cells):
            saved_scale = self._encoding.scales.get(scale_name, ScaleEncoding()).answer_values
            if user_scale.values != (1, 2):  # Two listed answers are the ends of the scale, if there are numerals.
                return user_scale
            if saved_scale and saved_scale.answers == user_scale.answers:
                return saved_scale
            return self._align_with_numerals(scale_name, cells, user_scale) or user_scale
        if scale_name in self._encoding.scales:
            return self._encoding.scales[scale_name].answer_values

        if declared_scale:
            return declared_scale

        # Rank by the cells matched, the points that they use, the points used in the survey, and then by brevity.
        scores = {}
        for scale, survey_point_count in standard_scales.items():
            if values := [scale(cell) for cell in cells if cell in scale]:
                scores[scale] = (len(values), len(set(values)), survey_point_count, -max(scale.values))
        if not scores:
            return None
        best_scale, *tied_scales = [scale for scale, score in scores.items() if score == max(scores.values())]
        if aligned_scale := self._align_with_numerals(scale_name, cells, best_scale):
            return aligned_scale
        matched_cells = [cell for cell in cells if cell in best_scale]
        is_ambiguous = standard_scales[best_scale] < 4 or any(
            cell not in scale or scale(cell) != best_scale(cell) for scale in tied_scales for cell in matched_cells
        )
        # A small sample could come from a longer scale. A large one shows every point that is in use.
        is_small_sample = self._table.frame.height * self._table.frame.width < MIN_RATING_COUNT
        if is_small_sample and is_ambiguous and 2 * len(matched_cells) > sum(not is_numeral(cell) for cell in cells):
            raise InputError(
                t"{self._table.name}: {format_value(scale_name)} has {format_list(matched_cells)}, which match more "
                t"than one standard scale. List all possible answers in {Argument('answers')}, from lowest to highest."
            )
        return best_scale

    def _align_with_numerals(self, scale_name: str, cells: list[str], scale: LinguisticScale) -> LinguisticScale | None:
        """If only the ends and the midpoint of `scale` have labels, give them the values that the numerals leave."""
        numerals = self._numerals_among_labels
        if not numerals or not any(
            is_numeral(cell) and cell.lstrip("+-").isdecimal() and int(cell) in numerals for cell in cells
        ):
            return None
        midpoint = (min(scale.values) + max(scale.values)) / 2
        labels = [answer for answer in scale.answers if normalize_answer(answer) in self._survey_keys]
        sides = [(scale(label) > midpoint) - (scale(label) < midpoint) for label in labels]
        if len(set(sides)) < len({scale(label) for label in labels}) or not {-1, 1} <= set(sides):
            return None
        low, high = self._options.limits or (min(numerals) - 1, max(numerals) + 1)
        if not self._options.limits:
            is_conventional = low in (0, 1, -high) and len(numerals) >= high - low - 2
            is_small_sample = self._table.frame.height * self._table.frame.width < MIN_RATING_COUNT
            if not is_conventional or is_small_sample or (numerals >= set(scale.values) and low == 0 and high < 10):
                raise InputError(
                    t"{self._table.name}: {format_value(scale_name)} has {format_list(labels)} among the numbers "
                    t"{format_list(sorted(numerals), 12)}, which do not show the ends of the scale. "
                    t"Pass {Argument('limits')}, or the value of each label in {Argument('answers')}."
                )
        return LinguisticScale(labels, [(low + high + side * (high - low)) / 2 for side in sides])

    def _warn_inferred_scales(self) -> None:
        inferred_scales = [
            scale
            for name, scale in self.linguistic_scales.items()
            if name not in self._encoding.scales and scale not in self._options.answers.values()
        ]
        for scale in dict.fromkeys(inferred_scales):
            warn_input(
                t"{self._table.name}: text answers are read as {scale}. For other values, pass {Argument('answers')}."
            )

    def _parse_text(self, column: pl.Series, scale: LinguisticScale | None) -> pl.Series | None:
        """Parse a text column. Return None if most of its cells are not answers."""
        column = column.cast(pl.String)
        if scale is None and (integers := column.cast(pl.Int64, strict=False)).null_count() == column.null_count():
            return integers.cast(pl.Float64)

        distinct_cells, counts = column.drop_nulls().alias("cell").value_counts().get_columns()
        numerals, _ = strip_units(distinct_cells)
        numbers = parse_numerals(numerals, None)
        if 2 * counts.filter(numbers.is_not_null()).sum() > counts.sum():
            decimal_mark = infer_decimal_mark(
                locate_column(self._table, column.name), column, numerals, self._read_options
            )
            numbers = parse_numerals(numerals, decimal_mark)
            self.decimal_mark = self.decimal_mark or decimal_mark
        keys = [normalize_answer(cell) for cell in distinct_cells]
        if scale is None and any(map(_CHECKBOX_VALUES.get, keys)):
            self.checkbox_columns.add(column.name)
        has_numerals = numbers.count() > 1
        values = pl.Series(
            [
                None if key in self._missing_keys else _parse_answer(key, number, scale, column.name, has_numerals)
                for key, number in zip(keys, numbers, strict=True)
            ],
            dtype=pl.Float64,
        )

        key_series = pl.Series(keys, dtype=pl.String)
        is_unparsed = values.is_null() & ~key_series.is_in([*self._missing_keys, *NUMERIC_MISSING_TOKENS])
        is_declined_cell = is_unparsed & pl.Series(map(is_declined, keys), dtype=pl.Boolean)
        is_invalid = is_unparsed & ~is_declined_cell
        if counts.filter(is_invalid).sum() > counts.filter(values.is_not_null()).sum():
            return None
        table = locate_column(self._table, column.name)
        if is_invalid.any():
            row_index = column.is_in(distinct_cells.filter(is_invalid).implode()).arg_true()[0]
            if closest_answer := scale and find_closest_match(column[row_index], scale.answers):
                advice = t"Did you mean {format_value(closest_answer)}?"
            else:
                advice = t"Correct it, or list it in {Argument('answers')} or {Argument('missing')}."
            raise InputError(
                t"{table.format_location([row_index])}: {format_value(column.name)} is "
                t"{format_value(column[row_index])}, which is not a number or a known answer. {advice}"
            )
        warn_invalid_cells(table, column, distinct_cells.filter(is_declined_cell), "rating")
        return map_values(column, distinct_cells, values)

    def _check_finite(self, ratings: pl.Series) -> None:
        if any(map(math.isinf, get_value_range(ratings))):
            row_indices = ratings.is_infinite().fill_null(False).arg_true()
            location = locate_column(self._table, ratings.name).format_location(row_indices)
            raise InputError(
                f"{location}: {format_value(ratings.name)} is infinite. Give a finite rating, or leave it empty."
            )


def _cast_to_float(column: pl.Series) -> pl.Series | None:
    """Cast a numeric, boolean or empty column to Float64. Return None for any other dtype."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        # `fill_nan` plans a query, which dominates the time of a survey with thousands of columns.
        return (column.fill_nan(None) if column.dtype.is_float() and column.is_nan().any() else column).cast(pl.Float64)
    return None


def _parse_answer(
    key: str, number: float | None, scale: LinguisticScale | None, column_name: str, has_numerals: bool
) -> float | None:
    """Return the rating of one cell, given its normalized `key` and its value as a numeral."""
    if scale and key in scale:
        return scale(key)
    if number is not None:
        return number
    match = parse_numbered_label(key) or _ANSWER_CODE.fullmatch(key)
    if match := match or (_BARE_TRAILING_NUMERAL.fullmatch(key) if has_numerals else None):
        return None if is_declined(match["label"]) else float(match["number"])
    # Qualtrics exports a checked box as its label, which also ends the column name.
    if len(key) > 2 and normalize_answer(column_name).endswith((key, f"[{key}]")):
        return 1.0
    return _CHECKBOX_VALUES.get(key)


def parse_numbered_label(text: str) -> re.Match[str] | None:
    """Match an answer that has both a `number` and a `label`."""
    text = text.replace("−", "-")
    return _LEADING_NUMERAL.fullmatch(text) or _TRAILING_NUMERAL.fullmatch(text)


def is_declined(answer: str) -> bool:
    """Return whether `answer` is a refusal to rate, with or without a number, such as "9 - don't know"."""
    key = normalize_answer(answer)
    match = parse_numbered_label(key)
    return (match["label"] if match else key) in _DECLINED_ANSWERS


def _select_text_answers(cells: list[str]) -> list[str]:
    """Return the distinct `cells` that are not numbers, or none if there are too many to be answers."""
    answers = sorted(cell for cell in cells if not is_numeral(cell))
    return answers if len(answers) < MAX_DISTINCT_ANSWERS else []


def has_text_answers(column: pl.Series) -> bool:
    """Return whether the text of `column` is mostly standard answers, checkbox values or multi-select lists."""
    if not is_text(column):
        return is_multi_select([column])
    answers = _select_text_answers(column.drop_nulls().unique().head(2 * MAX_DISTINCT_ANSWERS).to_list())
    match_counts = (sum(answer in scale for answer in answers) for scale in find_standard_scales(answers))
    recognized_count = max(match_counts, default=0)
    recognized_count += sum(key in _CHECKBOX_VALUES or key == "neutral" for key in map(normalize_answer, answers))
    return 2 * recognized_count > len(answers) or is_multi_select([column])
