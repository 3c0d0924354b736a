"""`style` on a partitioned catalog, in three passes: class counts, contingency tables and a sample, typical cases."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, Literal

import numpy as np
import polars as pl

from emocell.arrays import IntArray
from emocell.casebase import CaseBase, ColumnNames, get_state
from emocell.cycle.state import State
from emocell.dask.grouping import GlobalStrata, count_keys, merge_key_counts
from emocell.dask.partitions import (
    PartitionedCatalog,
    PartitionedSource,
    concat_rows,
    decode_categoricals,
    encode_rows,
    make_template,
    take_with_head,
)
from emocell.dask.sampling import resolve_base
from emocell.dask.validation import align_catalog, find_matching_samples, is_rating_filter, list_filter_columns
from emocell.data.cases import CaseId, Cases
from emocell.data.dependence import Dependence, Grouping, compute_dependence_mask, compute_sample_fraction
from emocell.data.encoded import BinLayout
from emocell.data.filters import Filter, evaluate_filter
from emocell.data.ids import compute_id_keys, validate_ids
from emocell.data.schema import resolve_names
from emocell.errors import Argument, InputError
from emocell.style.contingency import MAX_NUMERIC_BINS, ContingencyTable, build_contingency_table
from emocell.style.critical_features import StyleFeature
from emocell.style.extraction import (
    ClassCounts,
    complete_style,
    extract_style,
    find_typical_rows,
    select_critical_features,
)
from emocell.style.selection import LabeledCases, StyleSpec, is_positive
from emocell.style.style import Style
from emocell.style.training import compute_sample_mask
from emocell.validation import as_list
lazy from emocell.cells.concept import FuzzySet


def style(
    catalog: PartitionedSource,
    *,
    base: CaseBase | None = None,
    where: Filter | None = None,
    examples: CaseId | Iterable[CaseId] | None = None,
    word: str | None = None,
    cell: FuzzySet | None = None,
    against: Filter | CaseId | Iterable[CaseId] | None = None,
    within: ColumnNames | None = None,
    ignore: ColumnNames = (),
    rule: Literal["contrast", "average"] | None = None,
) -> Style:
    """Extract a style from a partitioned catalog, counting every product.

    Parameters
    ----------
    catalog : path or dask.dataframe.DataFrame
        A Parquet file, a directory of Parquet files, or a Dask frame.
    base : CaseBase, optional
        Supplies the schema, the bins of numeric features and the ratings. By default, `fit(catalog)`.
    where, examples, word, cell, against, within, ignore, rule
        As for `CaseBase.style`. A style that is defined by ratings compares only rated products, so it is extracted
        from `base` alone.

    Returns
    -------
    Style
        The style that a base with the same fit and all of the products would give. In a class of over 20,000
        products, the design effects and the proportions of a refined range are estimated from the training sample.

    Raises
    ------
    InputError
        If `CaseBase.style` would, if the catalog cannot be read, lacks a required column or has duplicate ids, or if
        the style needs ratings that are columns of the catalog and `base` holds only a sample of them.

    Examples
    --------
    >>> import dask.dataframe as dd, emocell as ec
    >>> catalog = dd.from_pandas(ec.datasets.simulate().catalog.to_pandas(), npartitions=4)
    >>> sorted(ec.dask.style(catalog, where={"brand": "Planted"}).average_case.values())
    ['B3', 'C1', 'D2', 'M3']
    """
    spec = StyleSpec(
        where=where, examples=examples, word=word, cell=cell, against=against, within=within, ignore=ignore, rule=rule
    )
    partitioned = PartitionedCatalog.from_source(catalog)
    state = get_state(resolve_base(partitioned, base))
    if not is_defined_by_ratings(spec, state.cases):
        return replace(
            _extract_from_partitions(resolve_rating_filter(spec, state.cases), partitioned, state), spec=spec
        )
    if state.options.rated_in_catalog and len(state.cases) < len(partitioned):
        raise InputError(
            t"The ratings are columns of the catalog, and the base holds only some of them. Select a range of the "
            t"column with {Argument('where')}, or fit a base with {Argument('ratings')} for the products to compare."
        )
    return extract_style(spec, state.cases, state.fit.measures, state.seed, state.n_jobs)


def is_defined_by_ratings(spec: StyleSpec, cases: Cases) -> bool:
    """Return whether the degrees of `spec` depend on the ratings of `cases`."""
    return spec.word is not None or spec.cell is not None or is_rating_filter(cases, spec.where)


def resolve_rating_filter(spec: StyleSpec, cases: Cases) -> StyleSpec:
    """Replace an `against` filter on a rated scale by the ids that match it, since partitions have no ratings."""
    if not is_rating_filter(cases, spec.against):
        return spec
    result = evaluate_filter(cases, spec.against, "against")
    ignore = [*as_list(spec.ignore), *(name for name in result.columns if name in cases.schema.columns)]
    return replace(spec, against=cases.get_ids(np.flatnonzero(result.is_match)).tolist(), ignore=ignore)


@dataclass(frozen=True, eq=False)
class _PartitionCounts:
    """The result of the first pass, which reads only the columns that define the style."""

    positive_count: int
    case_count: int
    stratum_counts: list[pl.DataFrame]
    matching_samples: pl.DataFrame

    @classmethod
    def merge(cls, results: list[_PartitionCounts]) -> _PartitionCounts:
        return cls(
            positive_count=sum(result.positive_count for result in results),
            case_count=sum(result.case_count for result in results),
            stratum_counts=merge_key_counts([result.stratum_counts for result in results]),
            matching_samples=concat_rows([result.matching_samples for result in results]),
        )


@dataclass(frozen=True, eq=False)
class PartitionTable:
    """The result of the second pass. Tables can be added only under equal codes, so `new_levels` precludes them."""

    new_levels: frozenset[tuple[str, Any]]  # (column name, level)
    table: ContingencyTable | None = None
    sample: pl.DataFrame = field(default_factory=pl.DataFrame)

    @classmethod
    def merge(cls, results: list[PartitionTable]) -> PartitionTable:
        new_levels = frozenset().union(*(result.new_levels for result in results))
        if new_levels:
            return cls(new_levels)
        table = reduce(add, (result.table for result in results if result.table))
        return cls(new_levels, table, concat_rows([result.sample for result in results]))


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtractionPlan:
    """The global state that each partition needs. The first pass supplies `strata`."""

    spec: StyleSpec
    template: Cases
    selector_columns: tuple[str, ...]  # The columns that determine the degrees and strata.
    stratum_columns: tuple[str, ...]
    group_columns: tuple[str, ...]  # The columns that may mark variants. Only sampled rows of them are encoded.
    dependence_fraction: float
    seed: int
    strata: GlobalStrata = GlobalStrata({})  # noqa: RUF009

    @classmethod
    def create(
        cls, spec: StyleSpec, state: State, catalog: PartitionedCatalog, by: tuple[str, ...] = ()
    ) -> tuple[ExtractionPlan, PartitionedCatalog]:
        """Return the initial plan and the aligned `catalog`, after raising the errors that do not depend on rows."""
        cases = state.cases
        schema = cases.schema
        spec.select_cases(Cases(schema, cases.frame[:1]), allow_empty=True)
        stratum_columns = resolve_names(spec.within, schema.columns, "within")
        selector_columns = (
            *list_filter_columns(cases, spec.where, "where"),
            *list_filter_columns(cases, spec.examples, "examples"),
            *list_filter_columns(cases, spec.against, "against"),
            *stratum_columns,
            *by,
        )
        explicit_group = () if schema.infers_groups else as_list(schema.group)
        catalog = align_catalog(catalog, schema, (*selector_columns, *explicit_group))
        repeated_columns = [
            name for name in cases.dependence.candidate_columns if cases.frame[name].drop_nulls().is_duplicated().any()
        ]
        plan = cls(
            spec=spec,
            template=make_template(cases),
            selector_columns=selector_columns,
            stratum_columns=stratum_columns,
            group_columns=(*explicit_group, *repeated_columns),
            dependence_fraction=compute_sample_fraction(len(catalog)),
            seed=state.seed,
        )
        return plan, catalog

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns that the second pass reads."""
        schema = self.template.schema
        return (*schema.id_columns, *schema.feature_column_names, *self.selector_columns, *self.group_columns)

    def label_cases(self, cases: Cases) -> LabeledCases:
        return self.strata.assign_strata(self.spec.select_cases(cases, allow_empty=True), cases)

    def count_strata(self, cases: Cases) -> list[pl.DataFrame]:
        """Count all `cases`: as in memory, the quantiles of a numeric column include those that are not compared."""
        return [count_keys(cases, name) for name in self.stratum_columns]

    def with_strata(self, key_counts: list[pl.DataFrame]) -> ExtractionPlan:
        return replace(self, strata=GlobalStrata.from_counts(self.stratum_columns, key_counts))

    def count_classes(self, frame: pl.DataFrame) -> _PartitionCounts:
        """Run the first pass on one partition."""
        cases = encode_rows(frame, self.template, self.selector_columns)
        labeled = self.spec.select_cases(cases, allow_empty=True)
        selectors = (self.spec.where, self.spec.examples, self.spec.against)
        matching_rows = np.concatenate([find_matching_samples(cases, selector) for selector in selectors])
        return _PartitionCounts(
            positive_count=int(is_positive(labeled.degrees).sum()),
            case_count=len(labeled),
            stratum_counts=self.count_strata(cases),
            matching_samples=take_with_head(frame, matching_rows),
        )

    def run_second_pass(
        self, catalog: PartitionedCatalog, count_partition: PartitionCounter
    ) -> tuple[ExtractionPlan, ContingencyTable, Cases]:
        """Return the plan with codes for all levels, the table of the whole catalog, and the sampled cases."""
        task = partial(self._build_table, count_partition)
        result = catalog.map_reduce(task, PartitionTable.merge, self.column_names)
        if result.table is None:
            return self._with_levels(result.new_levels).run_second_pass(catalog, count_partition)
        return self, result.table, encode_rows(result.sample, self.template, self.column_names)

    def measure_dependence(self, sample: Cases, scales: tuple[str, ...]) -> Dependence:
        """Return the dependence of the whole catalog, from the cases that the second pass sampled."""
        rows = np.flatnonzero(compute_dependence_mask(sample.id_keys, self.dependence_fraction))
        return Dependence(Cases(sample.schema, sample.frame[rows]), self.dependence_fraction, scales)

    def _build_table(self, count_partition: PartitionCounter, frame: pl.DataFrame) -> PartitionTable:
        schema = self.template.schema
        cases = encode_rows(frame, self.template, (*schema.feature_column_names, *self.selector_columns))
        new_levels = frozenset(
            (name, level)
            for name, column in schema.feature_columns.items()
            for level in cases.schema.columns[name].levels[len(column.levels) :]
        )
        if new_levels:
            return PartitionTable(new_levels)

        id_keys = self._compute_id_keys(frame)
        labeled = self.label_cases(cases)
        labeled = replace(labeled, id_keys=id_keys[labeled.rows])
        table, training_rows = count_partition(cases, labeled, self.strata.count)
        is_sampled = compute_dependence_mask(id_keys, self.dependence_fraction)
        is_sampled[training_rows] = True
        return PartitionTable(new_levels, table, decode_categoricals(frame.filter(is_sampled)))

    def _compute_id_keys(self, frame: pl.DataFrame) -> IntArray:
        """Return `Cases.id_keys`, without the check for duplicates that encoding integer ids would repeat."""
        template_ids = self.template.ids
        ids = frame[template_ids.columns]
        if not all(dtype.is_integer() for dtype in ids.dtypes):
            ids = validate_ids(ids)
        return compute_id_keys(ids.cast(pl.String) if pl.String in template_ids.dtypes else ids)

    def _with_levels(self, new_levels: frozenset[tuple[str, Any]]) -> ExtractionPlan:
        """Return the plan with codes for `new_levels`, which are the same in every partition."""
        schema = self.template.schema
        columns = []
        for column_name in {name for name, _ in new_levels}:
            levels = sorted((level for name, level in new_levels if name == column_name), key=str)
            column, _ = schema.columns[column_name].encode_levels(levels)
            columns.append(column)
        return replace(self, template=Cases(schema.with_columns(columns), self.template.frame))


type PartitionCounter = Callable[[Cases, LabeledCases, int], tuple[ContingencyTable, IntArray]]
"""From a partition, its compared cases and the stratum count to its table, and the rows to sample."""


def select_table_features(table: ContingencyTable, counted: LabeledCases, kept: LabeledCases) -> ContingencyTable:
    """Reduce `table` from the features of `counted` to those of `kept`, and replace the workers' copies of them."""
    kept_indices = set(kept.feature_indices)
    positions = [position for position, index in enumerate(counted.feature_indices) if index in kept_indices]
    return table.select_features(positions, BinLayout(kept.compute_bins(MAX_NUMERIC_BINS)))


def _extract_from_partitions(spec: StyleSpec, catalog: PartitionedCatalog, state: State) -> Style:
    plan, catalog = ExtractionPlan.create(spec, state, catalog)
    first_pass = catalog.map_reduce(plan.count_classes, _PartitionCounts.merge, plan.selector_columns)
    matching_cases = encode_rows(first_pass.matching_samples, plan.template, plan.selector_columns)
    matching_labeled = spec.select_cases(matching_cases, allow_empty=False)  # Raises for a value that no partition has.
    if not first_pass.positive_count:
        spec.check_labels(matching_labeled, first_pass.case_count)
    counts = ClassCounts(
        first_pass.positive_count, first_pass.case_count, first_pass.positive_count / first_pass.case_count
    )

    # Rare terms are searched for in the base, which is a sample of the catalog, and are then counted in all of it.
    schema = state.cases.schema
    has_terms = any(feature.tag is not None for feature in schema.features)
    rare_terms = spec.search_vocabularies(spec.select_cases(state.cases, allow_empty=True)) if has_terms else ()
    template = Cases(replace(schema, features=(*schema.features, *rare_terms)), plan.template.frame)
    plan = replace(plan, template=template).with_strata(first_pass.stratum_counts)
    plan, table, cases = plan.run_second_pass(catalog, partial(_count_partition, counts, state.seed))
    counted = plan.label_cases(cases)
    rates = counts.compute_sampling_rates(counted)
    counted = counted.take(np.flatnonzero(compute_sample_mask(counted.id_keys, counted.degrees, rates, state.seed)))
    spec.check_labels(counted, counts.case_count)
    cases = Cases(replace(cases.schema, features=schema.features), cases.frame)
    dependence = plan.measure_dependence(cases, state.cases.dependence.scales)
    sample = spec.add_evidence(counted, cases, dependence, 1 / np.where(is_positive(counted.degrees), *rates))

    measures = state.fit.measures
    features = select_critical_features(spec, cases, sample, select_table_features(table, counted, sample), measures)
    extracted = complete_style(
        spec, features, counts, cases, sample, None, measures=measures, seed=state.seed, n_jobs=state.n_jobs
    )
    if rates.positive == 1:  # The sample has every example.
        return extracted
    return replace(extracted, typical=_find_typical_ids(catalog, plan, extracted))


def _count_partition(
    counts: ClassCounts, seed: int, cases: Cases, labeled: LabeledCases, stratum_count: int
) -> tuple[ContingencyTable, IntArray]:
    is_training = compute_sample_mask(labeled.id_keys, labeled.degrees, counts.compute_sampling_rates(labeled), seed)
    return build_contingency_table(labeled, 1, stratum_count), labeled.rows[is_training]


def _find_typical_ids(catalog: PartitionedCatalog, plan: ExtractionPlan, extracted: Style) -> tuple[Any, ...]:
    """Run the third pass."""
    schema = plan.template.schema
    select_rows = partial(_select_typical_rows, plan.spec, extracted.features, extracted.grouping)
    has_identical_rows = extracted.grouping and not extracted.group
    feature_names = schema.feature_column_names if has_identical_rows else [each.feature for each in extracted.features]
    names = (*schema.id_columns, *plan.selector_columns, *as_list(extracted.group), *feature_names)
    candidates = encode_rows(catalog.reduce_candidates(select_rows, plan.template, names, names), plan.template, names)
    return tuple(candidates.get_ids(select_rows(candidates)).tolist())


def _select_typical_rows(
    spec: StyleSpec, critical_features: Sequence[StyleFeature], grouping: Grouping | None, cases: Cases
) -> IntArray:
    """Return the typical rows of `cases`. Only the groups of the positive cases are encoded."""
    labeled = spec.select_cases(cases, allow_empty=True)
    positives = labeled.take(np.flatnonzero(is_positive(labeled.degrees)))
    if grouping and len(positives):
        positives = replace(positives, groups=grouping.get_codes(Cases(cases.schema, cases.frame[positives.rows])))
    return find_typical_rows(critical_features, positives)
