"""Check-all-that-apply questions whose cells list the checked choices, as text ("calm, bold") or as codes ("1,3")."""

import re
from collections import Counter
from collections.abc import Collection

import polars as pl

from emocell.io.parsing import NUMERIC_MISSING_TOKENS, is_text, natural_sort_key, normalize_values
from emocell.io.survey.linguistic_scale import normalize_answer

MAX_CHOICES = 100

_MAX_DISTINCT_SELECTIONS = 100_000
_CHOICE_SEPARATOR = r"\s*[,;|]\s*"
_CHOICE_CODE = re.compile(r"[1-9][0-9]?")
_NEGATIVE_CODE = re.compile(r"-[0-9]+")
_MIN_ASCENDING_PAIRS = 6


def split_choices(column: pl.Series) -> pl.Series:
    """Return the list of choices in each cell."""
    if column.dtype == pl.List(pl.String):
        return column
    cells = column.cast(pl.String) if is_text(column) else normalize_values(column)
    return cells.str.strip_chars().str.replace_all(_CHOICE_SEPARATOR, "\0").str.split("\0")


def _has_lists(column: pl.Series) -> bool:
    if is_text(column):
        return bool(column.cast(pl.String).str.contains("[,;|]").any())
    return column.dtype == pl.List(pl.String)


def _get_distinct_selections(columns: list[pl.Series]) -> list[list[str]]:
    """Return the distinct lists of choices in `columns`, without missing-value tokens and codes."""
    selections = pl.concat(split_choices(column.drop_nulls().unique(maintain_order=True)) for column in columns)
    selections = selections.drop_nulls().unique(maintain_order=True).head(_MAX_DISTINCT_SELECTIONS + 1)
    return [list(filter(_is_choice, selection)) for selection in selections.to_list()]


def _is_choice(text: str | None) -> bool:
    return (
        text is not None and normalize_answer(text) not in NUMERIC_MISSING_TOKENS and not _NEGATIVE_CODE.fullmatch(text)
    )


def is_multi_select(columns: list[pl.Series], *, separator: str | None = None, decimal: str | None = None) -> bool:
    """Return whether `columns` answer a check-all-that-apply question. The options are those of their file."""
    if not any(map(_has_lists, columns)):
        return False
    selections = _get_distinct_selections(columns)
    if len(selections) > _MAX_DISTINCT_SELECTIONS or not any(len(selection) > 1 for selection in selections):
        return False
    counts = Counter(normalize_answer(choice) for selection in selections for choice in selection)
    if all(map(_CHOICE_CODE.fullmatch, counts)):
        return _are_code_lists([list(map(int, selection)) for selection in selections if selection], separator, decimal)
    # Comments have commas too, but their parts do not recur in other combinations.
    recurring_count = sum(count > 1 for count in counts.values())
    return len(counts) <= min(MAX_CHOICES, 2 * recurring_count) and not any(map(str.isdigit, counts))


def _are_code_lists(selections: list[list[int]], separator: str | None, decimal: str | None) -> bool:
    """Return whether cells such as "1,3" list codes, which tools write in ascending order, and are not decimals."""
    if any(selection != sorted(set(selection)) for selection in selections):
        return False
    if any(len(selection) > 2 for selection in selections):
        return True
    pairs = [selection for selection in selections if len(selection) == 2]
    second_codes = {second for _, second in pairs}
    first_codes = {selection[0] for selection in selections}
    if decimal == "," or second_codes <= {5, 25, 75} or 2 * len(second_codes & first_codes) < len(second_codes):
        return False
    return separator == "," or decimal == "." or len(pairs) >= _MIN_ASCENDING_PAIRS


def find_choices(columns: list[pl.Series], missing_keys: Collection[str]) -> list[str]:
    """Return the sorted choices that are not in `missing_keys`, each in the spelling that occurs first."""
    choices = [choice for selection in _get_distinct_selections(columns) for choice in selection]
    choice_by_key = {normalize_answer(choice): choice for choice in reversed(choices)}
    return [choice_by_key[key] for key in sorted(choice_by_key, key=natural_sort_key) if key not in missing_keys]
