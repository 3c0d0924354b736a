"""The three reasons for a cell without a rating: it was left empty, it was declined, or it was never shown."""

import math
from collections.abc import Collection

import polars as pl

from emocell.io.parsing import DASHES, is_text

_EMPTY_TOKENS = [*DASHES, "", "na", "nan", "null"]  # Programs write an empty cell as one of these.
_MIN_ANSWERED_ROWS = 10


def find_empty_cells(column: pl.Series) -> pl.Series:
    """Return whether each unparsed cell is empty. A missing-value code or a declined answer is not."""
    if is_text(column):
        return column.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(_EMPTY_TOKENS).fill_null(True)
    return (column.fill_nan(None) if column.dtype.is_float() else column).is_null()


def find_empty_rows(empty_cells: pl.DataFrame) -> pl.Series:
    """Return whether each row is empty. A null in `empty_cells` is a question that the survey does not have."""
    return empty_cells.select(pl.all_horizontal(pl.all().fill_null(True))).to_series()


def are_empty_rows_unshown(empty_cells: pl.DataFrame, blank_names: Collection[str], *, is_wide: bool) -> bool:
    """Return whether an empty row is a product that was not shown, and not one for which no box was checked.

    `empty_cells` has a column for each scale, and `blank_names` are the scales on which empty is a valid answer.
    """
    answered_rows = empty_cells.filter(~find_empty_rows(empty_cells))
    if answered_rows.is_empty():
        return False
    empty_rates = {column.name: column.fill_null(True).sum() / len(column) for column in answered_rows}
    if any(rate <= 0.1 for name, rate in empty_rates.items() if name not in blank_names):
        return True
    if not is_wide or len(empty_rates) < 2 or len(answered_rows) < _MIN_ANSWERED_ROWS:
        return False
    # Compare the share of empty rows with what independent answers would give.
    observed_share = 1 - len(answered_rows) / len(empty_cells)
    expected_share = math.prod(empty_rates.values())
    return (expected_share == 0 and observed_share > 0) or (
        observed_share >= 1 / 3 and 10 * expected_share < observed_share
    )
