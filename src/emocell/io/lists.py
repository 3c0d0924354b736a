"""Lists in text cells: JSON and Python literals, and items between commas, semicolons or bars."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from statistics import mean

import polars as pl

from emocell.io.parsing import format_as_text, normalize_value

LIST_SEPARATORS = ("|", ";", "；", "、", "，", ",")
"""In order of preference, since an item of a list with another separator may contain a comma."""

LIST_PATTERN = rf"[{''.join(LIST_SEPARATORS)}]|^[\[{{]"
"""Matches every cell that may be a list."""

ESCAPED_COMMA = "\N{SMALL COMMA}"
"""Replaces a comma inside an item of a joined list. Its normalised key is the comma."""

_LIST_REGEX = re.compile(LIST_PATTERN, re.MULTILINE)
_BRACKETS_PATTERN = r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|（[^（）]*）"
_ITEM_REGEXES = {mark: re.compile(rf"(?:{_BRACKETS_PATTERN}|[^{mark}])+") for mark in LIST_SEPARATORS}
_VECTOR_REGEX = re.compile(r"\[(?=.*\d(?:\.|e-))(?:[-+\d.,eE\s]|nan|NaN)*\]", re.DOTALL)
_MAX_SAMPLE_SIZE = 5_000
_MAX_LITERAL_LENGTH = 100_000
_MAX_MEAN_WORD_COUNT = 4
_SMALL_VOCABULARY_SIZE = 20
_MIN_RECURRING_FRACTION = 0.6


def split_list(text: str, separator: str) -> list[str]:
    """Return the items of a list literal, or else the parts of `text` between separators outside brackets.

    >>> split_list("oak (red, white), elm", ","), split_list("['a, b', 3]", ";")
    (['oak (red, white)', 'elm'], ['a, b', '3'])
    """
    items = _try_parse_literal(text.strip())
    if items is None:
        items = _ITEM_REGEXES[separator].findall(text)
    return list(filter(None, map(str.strip, items)))


def join_list(items: Iterable[object]) -> str:
    """Join `items` with commas, after escaping their own."""
    return ", ".join(str(item).replace(",", ESCAPED_COMMA) for item in items)


def split_lists(column: pl.Series, separator: str) -> pl.Series:
    """Apply `split_list` to each cell of the text `column`."""
    cells = column.cast(pl.String)
    lists = cells.str.split(separator).list.eval(pl.element().str.strip_chars()).list.filter(pl.element() != "")
    has_brackets = cells.str.contains(r"[(\[{（]").fill_null(False)
    if not has_brackets.any():
        return lists
    texts = cells.filter(has_brackets).unique()
    parsed = pl.Series([split_list(text, separator) for text in texts], dtype=pl.List(pl.String))
    indices = cells.cast(pl.Enum(texts), strict=False).to_physical()
    return parsed.gather(indices).zip_with(has_brackets, lists).alias(column.name)


def _try_parse_literal(text: str) -> list[str] | None:
    """Parse a flat JSON array, or a Python list, tuple or set. Return None for any other `text`."""
    if text[:1] + text[-1:] not in ("[]", "{}", "()") or len(text) > _MAX_LITERAL_LENGTH:
        return None
    try:
        value = json.loads(text)
    except ValueError, RecursionError:
        try:
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                value = ast.literal_eval(re.sub(r"'\s+'", "', '", text))  # NumPy prints no commas.
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            # Databases print arrays without quotation marks.
            return text[1:-1].split(",") if text[0] != "(" and not re.search(r"[\[\]{}:]", text[1:-1]) else None
    if not isinstance(value, list | tuple | set) or not all(
        isinstance(item, str | float | int | None) for item in value
    ):
        return None
    items = [format_as_text(item) or "" for item in value]
    return sorted(items) if isinstance(value, set) else items


def detect_list_separator(levels: Collection[str], *, is_declared: bool = False) -> str | None:
    """Return the separator of a column with the distinct values `levels`, or None if they are not lists.

    A column that `is_declared` to hold lists always has one. Vectors and category paths are not lists.
    """
    if not _LIST_REGEX.search("\n".join(levels)):
        return "," if is_declared else None
    texts = sorted(filter(None, map(str.strip, levels)))[:: len(levels) // _MAX_SAMPLE_SIZE + 1]
    cell_counts = {mark: sum(mark in text for text in texts) for mark in LIST_SEPARATORS}
    candidates = sorted(filter(cell_counts.get, LIST_SEPARATORS), key=lambda mark: -cell_counts[mark])
    if is_declared:
        return next(iter(candidates), ",")
    if any(map(_VECTOR_REGEX.fullmatch, texts)):
        return None
    if 2 * sum(text[0] != "(" and _try_parse_literal(text) is not None for text in texts) > len(texts):
        return ","
    if 2 * sum(" > " in text for text in texts) > len(texts):
        return None
    return next((mark for mark in candidates if _are_tag_lists(texts, mark)), None)


def _are_tag_lists(texts: list[str], separator: str) -> bool:
    """Return whether the distinct `texts` combine short, recurring tags, unlike "Lyon, France" or a sentence."""
    lists = {tuple(map(normalize_value, split_list(text, separator))) for text in texts}
    long_lists = [tags for tags in lists if len(tags) > 1]
    if not long_lists or mean(len(tag.split()) for tags in long_lists for tag in tags) > _MAX_MEAN_WORD_COUNT:
        return False
    if 2 * sum(tags[-1].endswith((".", "!", "。")) for tags in long_lists) > len(long_lists):
        return False

    list_counts = Counter(tag for tags in lists for tag in set(tags))
    is_small = len(list_counts) <= _SMALL_VOCABULARY_SIZE
    # The fields of a record, such as a surname and a given name, are fixed in number and keep their positions.
    position_count = len({pair for tags in lists for pair in enumerate(tags)})
    if not is_small and len(set(map(len, lists))) == 1 and position_count < 1.1 * len(list_counts):
        return False
    recurring_fraction = mean(list_counts[tag] > 1 for tags in (long_lists if is_small else lists) for tag in tags)
    has_lone_tag = any(len(tags) == 1 and list_counts[tags[0]] > 2 for tags in lists)
    return recurring_fraction > _MIN_RECURRING_FRACTION or (has_lone_tag and recurring_fraction >= 0.5)


def are_number_lists(texts: pl.Series) -> bool:
    """Return whether the distinct `texts`, which may be valid numbers, are lists such as 1,2,3 or 800,850,900."""
    if texts.str.contains(r"^\d\d?(,\d\d?){2,}$").any():
        return True
    if not texts.str.contains(r",.*,").any() or not texts.str.contains(r"^[1-9]\d*(,[1-9]\d*)*$").all():
        return False
    lists = [text.split(",") for text in texts.head(_MAX_SAMPLE_SIZE)]
    first_items = {items[0] for items in lists if len(items) > 1}
    changes_position = not first_items.isdisjoint(item for items in lists for item in items[1:])
    return changes_position and _are_tag_lists(list(map(",".join, lists)), ",")
