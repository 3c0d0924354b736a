"""Detection of retained data that replacing one case base with another would discard."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from emocell.arrays import Array
from emocell.cycle.state import State
from emocell.data.cases import Cases
from emocell.io.parsing import normalize_value

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def count_discarded(stored: State, replacement: State) -> tuple[int, int]:
    """Count the cases, and the answers, that `stored` gained by retains and that `replacement` does not contain.

    They are compared by value, so a script that repeats its own build and retains discards nothing.
    """
    built_case_count, built_answer_count = stored.steps[["cases", "answers"]].row(0)
    id_columns = stored.cases.schema.id_columns
    column_names = stored.cases.frame.columns
    case_count = _count_absent_rows(
        _hash_cases(stored.cases, column_names), built_case_count, _hash_cases(replacement.cases, column_names)
    )
    if stored.cases.ratings is None:
        return case_count, 0
    axes = stored.cases.ratings.axes
    answer_count = _count_absent_rows(
        _hash_answers(stored.cases, id_columns, axes),
        built_answer_count,
        _hash_answers(replacement.cases, id_columns, axes),
    )
    return case_count, answer_count


def _count_absent_rows(stored_hashes: Array, start_row: int, replacement_hashes: Array) -> int:
    """Count the stored rows from `start_row` onward that the replacement lacks. Equal rows count separately."""
    retained_hashes, retained_counts = np.unique(stored_hashes[start_row:], return_counts=True)

    def count_occurrences(hashes: Array) -> Array:
        hashes = np.sort(hashes)
        return np.searchsorted(hashes, retained_hashes, "right") - np.searchsorted(hashes, retained_hashes, "left")

    deficits = count_occurrences(stored_hashes) - count_occurrences(replacement_hashes)
    return int(np.clip(deficits, 0, retained_counts).sum())


def _hash_cases(cases: Cases, column_names: Iterable[str]) -> Array:
    """Hash each case's values in `column_names`, independently of level codes and dtypes."""
    hashes = np.zeros(len(cases), np.uint64)
    for name in column_names:
        hashes *= _HASH_MULTIPLIER
        column = cases.schema.columns.get(name)
        if name in cases.schema.id_columns:
            hashes += _hash_values(cases.frame[name].cast(pl.String))
        elif column is None:
            continue
        elif column.has_levels:
            levels = pl.Series([None, *map(normalize_value, column.levels)], dtype=pl.String)
            hashes += _hash_values(levels)[cases.frame[name].to_numpy()]
        else:
            hashes += _hash_values(cases.frame[name])
    return hashes


def _hash_answers(cases: Cases, id_columns: Iterable[str], axes: Iterable[str]) -> Array:
    """Hash each answer's product id, respondent, weight and values on `axes`."""
    ratings = cases.ratings
    if ratings is None:
        return np.empty(0, np.uint64)
    values_by_axis = dict(zip(ratings.axes, map(pl.Series, ratings.values.T), strict=True))
    hashes = _hash_cases(cases, id_columns)[ratings.rows]
    for values in (ratings.respondents, pl.Series(ratings.weights), *map(values_by_axis.get, axes)):
        hashes *= _HASH_MULTIPLIER
        if values is not None:
            hashes += _hash_values(values)
    return hashes


def _hash_values(values: pl.Series) -> Array:
    """Hash text or numbers. A missing value hashes to 0, as an absent column does."""
    if values.dtype.is_numeric():
        values = values.cast(pl.Float64).fill_nan(None)
    return np.where(values.is_null().to_numpy(), np.uint64(0), values.hash().to_numpy())
