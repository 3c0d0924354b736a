"""Strata that span partitions. Codes differ between partitions, so they are merged by value."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from emocell.arrays import IntArray
from emocell.dask.validation import find_row_per_code
from emocell.data.cases import Cases
from emocell.io.parsing import normalize_values
from emocell.style.selection import LabeledCases, compute_stratum_bounds


class KeyedColumn(NamedTuple):
    """One partition's codes for a column, and keys for them that are equal in all partitions."""

    codes: IntArray  # One per row; 0 if missing.
    distinct_codes: IntArray
    keys: pl.Series  # One per distinct code; null if missing.

    @classmethod
    def from_cases(cls, cases: Cases, name: str) -> KeyedColumn:
        codes = cases.get_value_codes(name).astype(np.intp)
        distinct_codes, rows = find_row_per_code(codes, np.arange(len(cases)))
        column = cases.schema.columns.get(name)
        if column is not None and column.kind == "number":
            keys = cases.frame[name][rows].cast(pl.Float64)
        else:
            keys = normalize_values(cases.decode_rows(rows, (name,)).to_series()).cast(pl.String)
        return cls(codes, distinct_codes, keys.alias("key").set(pl.Series(distinct_codes == 0), None))

    def gather_by_key(self, key_values: IntArray, rows: IntArray) -> IntArray:
        """Return the entry of `key_values`, which has one per key, for each of `rows`."""
        values_by_code = np.zeros(self.distinct_codes[-1] + 1, key_values.dtype)
        values_by_code[self.distinct_codes] = key_values
        return values_by_code[self.codes[rows]]


def count_keys(cases: Cases, column_name: str) -> pl.DataFrame:
    """Return the `count` of `cases` for each `key` of a column."""
    codes, distinct_codes, keys = KeyedColumn.from_cases(cases, column_name)
    return pl.DataFrame({"key": keys, "count": np.bincount(codes)[distinct_codes]})


def merge_key_counts(partition_counts: Iterable[list[pl.DataFrame]]) -> list[pl.DataFrame]:
    """Sum results of `count_keys` over the partitions, each of which has one frame per column."""
    return [pl.concat(frames).group_by("key").sum() for frames in zip(*partition_counts, strict=True)]


@dataclass(frozen=True, eq=False)
class GlobalStrata:
    """The strata of the whole catalog: every combination of the strata of some columns."""

    lower_bounds: Mapping[str, pl.Series]  # For each column, the lowest key of each of its strata.

    @classmethod
    def from_counts(cls, column_names: Iterable[str], key_counts: list[pl.DataFrame]) -> GlobalStrata:
        lower_bounds = {}
        for name, frame in zip(column_names, key_counts, strict=True):
            keys, counts = frame.drop_nulls().sort("key")
            is_numeric = keys.dtype.is_float()
            lower_bounds[name] = (
                pl.Series(compute_stratum_bounds(keys.to_numpy(), counts.to_numpy())) if is_numeric else keys
            )
        return cls(lower_bounds)

    @property
    def count(self) -> int:
        return math.prod(map(len, self.lower_bounds.values()))

    def assign_strata(self, labeled: LabeledCases, cases: Cases) -> LabeledCases:
        """Return `labeled`, a subset of `cases`, with global stratum indices in place of the partition's own."""
        strata = np.zeros(len(labeled), np.uint32)
        for name, lower_bounds in self.lower_bounds.items():
            column = KeyedColumn.from_cases(cases, name)
            indices = lower_bounds.search_sorted(column.keys, "right").to_numpy() - (column.distinct_codes > 0)
            strata = strata * np.uint32(len(lower_bounds)) + column.gather_by_key(
                indices.astype(np.uint32), labeled.rows
            )
        return replace(labeled, strata=strata)
