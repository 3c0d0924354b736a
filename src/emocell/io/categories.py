"""The categorical dtypes that a frame declares, and the order of their levels."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from emocell.io.dataframes import is_pandas
from emocell.io.parsing import format_as_text, is_text, map_values

type Categories = Mapping[str, tuple[str, ...]]
"""The levels of each categorical column in their declared order, or an empty tuple if they have none."""


def get_categories(table: Any) -> dict[str, tuple[str, ...]]:
    """Return the categorical columns of a pandas, Polars or Arrow frame, or of a mapping of their columns."""
    columns: Iterable[tuple[object, Any]] = ()
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        columns = table.collect_schema().items()
    elif is_pandas(table):
        columns = table.dtypes.items()
    elif isinstance(table, Mapping):
        columns = ((name, getattr(values, "dtype", values)) for name, values in table.items())
    elif hasattr(table, "column_names"):
        columns = zip(table.column_names, table.columns, strict=True)
    return {
        (format_as_text(name) or "").strip(): tuple(dict.fromkeys(filter(None, map(format_as_text, order))))
        for name, declaration in columns
        if (order := _get_order(declaration)) is not None
    }


def _get_order(declaration: Any) -> Iterable[object] | None:
    """Return the ordered levels of a dtype or an Arrow array: none if it is unordered, None if not categorical."""
    if isinstance(declaration, pl.Enum):
        return declaration.categories
    if isinstance(declaration, pl.Categorical):
        return ()
    if is_pandas(declaration, "CategoricalDtype"):
        return declaration.categories if declaration.ordered else ()
    is_ordered = getattr(getattr(declaration, "type", None), "ordered", None)
    if is_ordered:
        chunks = getattr(declaration, "chunks", [declaration])
        return [level for chunk in chunks for level in chunk.dictionary.to_pylist()]
    return None if is_ordered is None else ()


def format_numeric_categories(frame: pl.DataFrame, categories: Categories) -> pl.DataFrame:
    """Convert the numeric columns in `categories` to text, since their values are codes."""
    columns = []
    for column in frame.get_columns():
        if column.name in categories and column.dtype.is_numeric():
            values = column.unique().drop_nulls()
            columns.append(map_values(column, values, pl.Series(list(map(format_as_text, values)), dtype=pl.String)))
    return frame.with_columns(columns) if columns else frame


def declare_categories(frame: pl.DataFrame, categories: Categories) -> pl.DataFrame:
    """Invert `get_categories`: cast the ordered columns to `Enum`, and the others to `Categorical`."""
    frame = format_numeric_categories(frame, categories)
    columns = []
    for column in frame.get_columns():
        if column.name not in categories or not is_text(column):
            continue
        order = categories[column.name]
        ordered = column.cast(pl.String).cast(pl.Enum(order), strict=False) if order else None
        # The files of a directory may declare different levels.
        if ordered is not None and ordered.null_count() == column.null_count():
            columns.append(ordered)
        elif not isinstance(column.dtype, pl.Categorical):
            columns.append(column.cast(pl.Categorical))
    return frame.with_columns(columns) if columns else frame
