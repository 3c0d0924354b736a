"""Pivoting of a survey with one row per rating, in memory that is proportional to the result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from emocell.errors import Argument, InputError
from emocell.io.parsing import normalize_values
from emocell.io.raw_table import RawTable

MAX_PIVOTED_SCALES = 500


@dataclass(frozen=True)
class PivotedTable(RawTable):
    """A table whose columns come from different rows of its source, which `source_rows` gives for each column."""

    source_rows: Mapping[str, pl.Series] = field(default_factory=dict)


def locate_column(table: RawTable, name: str) -> RawTable:
    """Return `table` with the source locations of the cells of column `name`, for use in messages."""
    if not isinstance(table, PivotedTable):
        return table
    rows = table.source_rows[name]
    file_names = None if table.file_names is None else table.file_names.gather(rows)
    return replace(table, line_numbers=table.get_line_numbers().gather(rows), file_names=file_names)


def pivot_scales(
    table: RawTable, keys: pl.DataFrame, scale_key: str, value_columns: list[str]
) -> tuple[PivotedTable, pl.DataFrame, dict[str, tuple[str, str]]]:
    """Split each of `value_columns` into one column per value of `keys[scale_key]`.

    The nth ratings with equal other keys share a row. Return the table, its keys, and the (value column, scale) of each
    of its columns.
    """
    names = keys[scale_key].cast(pl.String)
    distinct_names = names.unique(maintain_order=True)
    first_spellings: dict[str, str] = {}
    spellings = [
        first_spellings.setdefault(key, name)
        for key, name in zip(normalize_values(distinct_names), distinct_names, strict=True)
    ]
    if len(first_spellings) > MAX_PIVOTED_SCALES:
        raise InputError(
            t"{table.name} has one row per rating and names {len(first_spellings):,} scales; the limit is "
            t"{MAX_PIVOTED_SCALES}. If that column names the products, pass {Argument('product')}."
        )
    scale_names = list(first_spellings.values())
    scale_indices = names.replace_strict(
        distinct_names, [scale_names.index(name) for name in spellings], return_dtype=pl.UInt32
    )

    other_keys = keys.drop(scale_key)
    row_index = pl.int_range(pl.len(), dtype=pl.UInt32)
    groups: pl.Series | int = 0
    if other_keys.width:
        groups = pl.DataFrame({"key": other_keys.to_struct()}).select(row_index.first().over("key")).to_series()
    cells = pl.DataFrame({"scale": scale_indices}).with_columns(group=groups, row=row_index)
    cells = cells.with_columns(replicate=pl.col("row").cum_count().over("group", "scale"))
    cells = cells.select("scale", "row", first_row=pl.col("row").first().over("group", "replicate"))
    first_rows = cells["first_row"].unique().sort()

    columns = []
    source_rows = {}
    origins = {}
    for (scale_index,), scale_cells in cells.partition_by("scale", as_dict=True).items():
        target_rows = first_rows.search_sorted(scale_cells["first_row"])
        rows = first_rows.clear(len(first_rows)).scatter(target_rows, scale_cells["row"])
        for value_column in value_columns:
            name = f"{value_column} [{scale_names[scale_index]}]"
            columns.append(table.frame[value_column].gather(rows).alias(name))
            source_rows[name] = rows
            origins[name] = (value_column, scale_names[scale_index])
    categories = {name: table.categories.get(column, ()) for name, (column, _) in origins.items()}
    attributes: dict[str, Any] = vars(table) | {
        "frame": pl.DataFrame(columns),
        "categories": categories,
        "line_numbers": table.get_line_numbers(),
    }
    return (
        PivotedTable(**attributes, source_rows=source_rows),
        other_keys[first_rows] if other_keys.width else other_keys,
        origins,
    )
