"""A printable wrapper for the tables that commands assemble. Import this module lazily: it loads Polars."""

from dataclasses import dataclass

import polars as pl

from emocell.display import TabularResult


@dataclass(frozen=True, eq=False, repr=False)
class TableResult(TabularResult):
    heading: str
    table: pl.DataFrame

    def to_polars(self) -> pl.DataFrame:
        return self.table

    def _format_heading(self) -> list[str]:
        return [self.heading]
