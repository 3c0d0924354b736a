"""`extract_styles` on a partitioned catalog, in two passes: the sizes of the styles, and their tables and samples."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import BoolArray, IntArray
from emocell.casebase import CaseBase, ColumnNames, get_state
from emocell.dask.grouping import merge_key_counts
from emocell.dask.partitions import PartitionedCatalog, PartitionedSource, encode_rows
from emocell.dask.sampling import resolve_base
from emocell.dask.style_extraction import ExtractionPlan, select_table_features
from emocell.data.cases import Cases
from emocell.io.parsing import normalize_value
from emocell.numerics.sampling import hash_to_uniform
from emocell.style.contingency import ContingencyTable
from emocell.style.selection import LabeledCases, StyleSpec
from emocell.style.set_extraction import (
    StyleSetBuilder,
    StyleSetSpec,
    ValueCounts,
    build_set_table,
    count_values,
    select_population,
)
from emocell.style.style_set import StyleSet

SAMPLE_BUDGET = 1_000_000  # Products, in the training samples of all styles.
_MIN_SAMPLE_SIZE = 100

type _Key = tuple[str, ...]


def extract_styles(
    catalog: PartitionedSource,
    by: ColumnNames,
    *,
    base: CaseBase | None = None,
    min_size: int = 5,
    within: ColumnNames | None = None,
    ignore: ColumnNames = (),
) -> StyleSet:
    """Extract the style of every value of a column from a partitioned catalog, counting every product.

    Parameters
    ----------
    catalog : path or dask.dataframe.DataFrame
        A Parquet file, a directory of Parquet files, or a Dask frame.
    by, min_size, within, ignore
        As for `CaseBase.extract_styles`.
    base : CaseBase, optional
        Supplies the schema and the bins of numeric features. By default, `fit(catalog)`.

    Returns
    -------
    StyleSet
        The styles that `ec.dask.style` would give, except that their training samples share a budget of a million
        products, and the typical products are chosen from those samples.

    Raises
    ------
    InputError
        If `CaseBase.extract_styles` would, or if the catalog cannot be read, lacks a required column or has duplicate
        ids.

    Examples
    --------
    >>> import dask.dataframe as dd, emocell as ec
    >>> catalog = dd.from_pandas(ec.datasets.simulate().catalog.to_pandas(), npartitions=4)
    >>> sorted(ec.dask.extract_styles(catalog, "brand")["Planted"].average_case.values())
    ['B3', 'C1', 'D2', 'M3']
    """
    partitioned = PartitionedCatalog.from_source(catalog)
    state = get_state(resolve_base(partitioned, base))
    spec = StyleSetSpec.from_arguments(state.cases.schema, by, min_size, StyleSpec(within=within, ignore=ignore))
    plan, partitioned = ExtractionPlan.create(spec.population, state, partitioned, spec.by)

    totals = partitioned.map_reduce(partial(_count_values, spec, plan), _ValueTotals.merge, plan.selector_columns)
    sizes = np.array([totals.sizes[key] for key in totals.values], int)
    counts, _ = ValueCounts.select(spec, list(totals.values.values()), sizes, totals.sizes.total())
    max_sample_size = max(SAMPLE_BUDGET // len(counts.sizes), _MIN_SAMPLE_SIZE)
    counter = _SetCounter(spec, counts, max_sample_size, state.seed)
    plan, table, cases = plan.with_strata(totals.stratum_counts).run_second_pass(partitioned, counter.count_partition)

    counted, style_indices, is_sampled = counter.classify_cases(cases, plan.label_cases(cases))
    dependence = plan.measure_dependence(cases, state.cases.dependence.scales)
    labeled = spec.get_style_spec(counts.values[0]).omit_restating_features(counted, dependence)
    return StyleSetBuilder(
        spec=spec,
        counts=counts,
        table=select_table_features(table, counted, labeled),
        cases=cases,
        labeled=labeled.take(np.flatnonzero(is_sampled)),
        style_indices=style_indices[is_sampled],
        dependence=dependence,
        max_sample_size=max_sample_size,
        measures=state.fit.measures,
        seed=state.seed,
        n_jobs=state.n_jobs,
    ).build_set()


def _compute_keys(values: Iterable[tuple[Any, ...]]) -> list[_Key]:
    """Return a key for each tuple of `values` that is equal in all partitions."""
    return [tuple(map(normalize_value, each)) for each in values]


@dataclass(frozen=True, eq=False)
class _ValueTotals:
    """The result of the first pass, which reads only the columns `by` and `within`."""

    values: dict[_Key, tuple[Any, ...]]
    sizes: Counter[_Key]
    stratum_counts: list[pl.DataFrame]

    @classmethod
    def merge(cls, results: list[_ValueTotals]) -> _ValueTotals:
        values = {key: value for result in reversed(results) for key, value in result.values.items()}
        sizes = sum((result.sizes for result in results), Counter[_Key]())
        return cls(values, sizes, merge_key_counts(result.stratum_counts for result in results))


def _count_values(spec: StyleSetSpec, plan: ExtractionPlan, frame: pl.DataFrame) -> _ValueTotals:
    cases = encode_rows(frame, plan.template, plan.selector_columns)
    labeled, codes = select_population(spec, cases, plan.spec.select_cases(cases, allow_empty=True))
    _, values, sizes = count_values(spec, cases, labeled.rows, codes)
    keys = _compute_keys(values)
    key_sizes = Counter(dict(zip(keys, sizes.tolist(), strict=True)))
    return _ValueTotals(dict(zip(keys, values, strict=True)), key_sizes, plan.count_strata(cases))


@dataclass(frozen=True, eq=False)
class _SetCounter:
    """The second pass."""

    spec: StyleSetSpec
    counts: ValueCounts
    max_sample_size: int
    seed: int

    def classify_cases(self, cases: Cases, labeled: LabeledCases) -> tuple[LabeledCases, IntArray, BoolArray]:
        """Return the compared cases of `labeled`, the style of each, and whether any training sample has it."""
        labeled, codes = select_population(self.spec, cases, labeled)
        distinct_codes, values, _ = count_values(self.spec, cases, labeled.rows, codes)
        indices_by_key = {key: index for index, key in enumerate(_compute_keys(self.counts.values))}
        indices_by_code = np.zeros(codes.max(initial=0) + 1, np.uint32)
        indices_by_code[distinct_codes] = [
            indices_by_key.get(key, len(indices_by_key)) for key in _compute_keys(values)
        ]
        style_indices = indices_by_code[codes]
        rates = np.maximum(*self.counts.compute_sampling_rates(labeled, self.max_sample_size))
        return labeled, style_indices, hash_to_uniform(labeled.id_keys, self.seed) < rates[style_indices]

    def count_partition(
        self, cases: Cases, labeled: LabeledCases, stratum_count: int
    ) -> tuple[ContingencyTable, IntArray]:
        labeled, style_indices, is_sampled = self.classify_cases(cases, labeled)
        table = build_set_table(labeled, style_indices, len(self.counts.sizes), 1, stratum_count)
        return table, labeled.rows[is_sampled]
