"""`retrieve` on a partitioned catalog. The top k cases are the top k of the union of each partition's top k."""

import warnings
from collections.abc import Iterable
from functools import partial

import numpy as np

from emocell.arrays import IntArray
from emocell.casebase import CaseBase, get_state
from emocell.cycle.retrieve import Matches, find_matches
from emocell.dask.partitions import PartitionedCatalog, PartitionedSource, encode_rows, make_template
from emocell.dask.sampling import resolve_base
from emocell.dask.validation import align_catalog, find_matching_samples, is_rating_filter, list_filter_columns
from emocell.data.cases import CaseId, Cases
from emocell.data.designs import Designs, DesignsLike, read_designs
from emocell.data.filters import Filter, evaluate_filter
from emocell.data.schema import resolve_name
from emocell.errors import InputWarning
from emocell.similarity.measures import Measures
from emocell.similarity.search import Searcher
from emocell.validation import check_integer


def retrieve(
    catalog: PartitionedSource,
    designs: DesignsLike,
    k: int = 10,
    *,
    base: CaseBase | None = None,
    where: Filter | None = None,
    distinct: str | None = None,
) -> Matches:
    """Find the k products of a partitioned catalog that are most similar to each design.

    The search is exact, and ties go to the earlier product.

    Parameters
    ----------
    catalog : path or dask.dataframe.DataFrame
        A Parquet file, a directory of Parquet files, or a Dask frame.
    designs, k
        As for `CaseBase.retrieve`.
    base : CaseBase, optional
        Supplies the schema, the measures and the weights. By default, `fit(catalog)`.
    where, distinct
        As for `CaseBase.retrieve`.

    Returns
    -------
    Matches
        `ids` and `similarity` have shape (n_designs, k), or (k,) if `designs` is a single mapping.

    Raises
    ------
    InputError
        If `CaseBase.retrieve` would, or if the catalog cannot be read, lacks a required column or has duplicate ids.

    Examples
    --------
    >>> import dask.dataframe as dd, emocell as ec
    >>> catalog = dd.from_pandas(ec.datasets.simulate().catalog.to_pandas(), npartitions=4)
    >>> ec.dask.retrieve(catalog, {"B": "B3", "C": "C1"}, k=3).similarity
    array([1., 1., 1.])
    """
    partitioned = PartitionedCatalog.from_source(catalog)
    k = check_integer(k, "k")
    base = resolve_base(partitioned, base)
    state = get_state(base)
    cases = state.cases
    schema = cases.schema
    measures = state.fit.measures
    if is_rating_filter(cases, where):
        return base.retrieve(designs, k, where=where, distinct=distinct)

    # Raise the errors that do not depend on the rows before any task runs.
    if where is not None:
        evaluate_filter(make_template(cases), where, allow_empty=True)
    # Warnings wait for the second reading below, since the catalog may have levels that the base lacks.
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        queries = read_designs(designs, schema, state.n_jobs).encoded
    measures.build_queries(queries)
    required_names = list_filter_columns(cases, where, "where")
    if distinct is not None:
        distinct_column = resolve_name(distinct, [*schema.columns, *schema.id_columns], "distinct")
        required_names += list_filter_columns(cases, {distinct_column: None}, "distinct")

    # Partitions extend the schema of the queries, so that a level that is new in both has one code.
    template = Cases(queries.schema, cases.frame.clear())
    select_rows = partial(_select_nearest_rows, measures, Designs(queries, is_single=False), k, where, distinct)
    frame = align_catalog(partitioned, schema, required_names).reduce_candidates(
        select_rows, template, (*schema.feature_column_names, *required_names)
    )
    candidates = encode_rows(frame, cases)
    parsed_designs = read_designs(designs, candidates.schema, state.n_jobs)
    return find_matches(candidates, measures, Searcher(state.n_jobs), parsed_designs, k, where=where, distinct=distinct)


def _select_nearest_rows(
    measures: Measures, designs: Designs, k: int, where: Filter | None, distinct: str | None, cases: Cases
) -> IntArray:
    """Return the top k rows for each design, and the rows that validate `where`."""
    sample_rows = find_matching_samples(cases, where)
    eligible_rows = np.arange(len(cases))
    if where is not None:
        is_eligible = evaluate_filter(cases, where, allow_empty=True).is_match
        eligible_rows = eligible_rows[is_eligible]
        cases = Cases(cases.schema, cases.frame.filter(is_eligible))
    if not len(eligible_rows):
        return sample_rows
    matches = find_matches(cases, measures, Searcher(1), designs, k, where=None, distinct=distinct)
    return np.append(sample_rows, eligible_rows[matches.rows])


def fetch_cases_by_id(catalog: PartitionedCatalog, base: CaseBase, ids: Iterable[CaseId]) -> Cases:
    """Return a small subset of `catalog` that includes the cases with `ids`."""
    template = make_template(get_state(base).cases)
    select_rows = partial(find_matching_samples, filter_or_ids=ids)
    frame = align_catalog(catalog, template.schema).reduce_candidates(select_rows, template, template.schema.id_columns)
    return encode_rows(frame, template)
