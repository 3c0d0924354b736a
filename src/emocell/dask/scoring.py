"""Membership of the products of a partitioned catalog."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs
lazy import dask.dataframe as dd
lazy import pandas as pd

from emocell.arrays import IntArray
from emocell.casebase import CaseBase, get_state
from emocell.dask.partitions import (
    ROW_INDEX,
    PartitionedCatalog,
    PartitionedSource,
    encode_rows,
    get_column_names,
    is_dask_frame,
    make_template,
)
from emocell.dask.style_extraction import is_defined_by_ratings, resolve_rating_filter
from emocell.dask.validation import align_catalog, match_feature_columns
from emocell.data.cases import Cases
from emocell.errors import import_optional
from emocell.style.members import Members, rank_members
from emocell.style.membership import LogisticMembership
from emocell.style.style import Style, check_style
from emocell.style.training import TrainingSample


def membership(catalog: PartitionedSource, style: Style) -> dd.DataFrame:
    """Compute the membership of every product of a partitioned catalog in a style, lazily.

    Parameters
    ----------
    catalog : path or dask.dataframe.DataFrame
        A Parquet file, a directory of Parquet files, or a Dask frame.
    style : Style
        From any base, or from `ec.dask.style`.

    Returns
    -------
    dask.dataframe.DataFrame
        The id columns that the catalog has, and `membership`. The index is that of a Dask frame, or else the row index.

    Raises
    ------
    InputError
        If the catalog cannot be read, or has none of the style's features.

    Examples
    --------
    >>> import dask.dataframe as dd, emocell as ec
    >>> catalog = dd.from_pandas(ec.datasets.simulate().catalog.to_pandas(), npartitions=4)
    >>> planted = ec.dask.style(catalog, where={"brand": "Planted"})
    >>> ec.dask.membership(catalog, planted).nlargest(5, "membership").compute().shape
    (5, 2)
    """
    style = _prepare_for_workers(check_style(style))
    if is_dask_frame(catalog):
        return _score_dask_frame(catalog, style)
    return _score_partitions(PartitionedCatalog.from_source(catalog), style)


def _prepare_for_workers(style: Style) -> Style:
    """Fit the model here, or every worker would, and limit it to one thread."""
    return replace(style, model=style.model.drop_training_data(), n_jobs=1)


def _score_dask_frame(catalog: dd.DataFrame, style: Style) -> dd.DataFrame:
    match_feature_columns(get_column_names(catalog), style.schema)
    id_columns = [name for name in style.schema.id_columns if name in catalog.columns]

    def score_partition(frame: pd.DataFrame) -> pd.DataFrame:
        return frame[id_columns].assign(membership=style.membership(frame) if len(frame) else np.empty(0))

    return catalog.map_partitions(score_partition, meta=score_partition(catalog._meta))


def _score_partitions(catalog: PartitionedCatalog, style: Style) -> dd.DataFrame:
    feature_columns = match_feature_columns(catalog.stored_names, style.schema)
    id_columns = [name for name in style.schema.id_columns if name in catalog.stored_names]

    def score_partition(frame: pl.DataFrame) -> pd.DataFrame:
        ids = frame.select(id_columns).with_columns((cs.enum() | cs.categorical()).cast(pl.String))
        scores = pl.DataFrame({**ids.to_dict(), "membership": style.membership(frame[feature_columns])})
        return scores.to_pandas().set_axis(frame[ROW_INDEX].to_numpy())

    partitions = catalog.map_partitions(score_partition, (*id_columns, *feature_columns))
    # Dask infers the dtypes by computing the first partition.
    return import_optional("dask.dataframe", "dask").from_delayed(partitions, verify_meta=False)


def rank_top_members(
    catalog: PartitionedCatalog, base: CaseBase, style: Style, max_count: int, *, mislabelled: bool
) -> Members:
    """Rank a subset of `catalog` that includes its `max_count` highest members, or highest `mislabelled` members."""
    state = get_state(base)
    cases = state.cases
    uses_ratings = is_defined_by_ratings(style.spec, cases)
    if mislabelled and uses_ratings:
        return rank_members(style, cases, state.n_jobs)

    style = replace(style, spec=resolve_rating_filter(style.spec, cases))
    training = style.model.training if isinstance(style.model, LogisticMembership) else None
    training_ids = training.ids if isinstance(training, TrainingSample) else None
    select_rows = partial(_select_top_rows, _prepare_for_workers(style), training_ids, max_count, mislabelled)
    column_names = (*cases.schema.id_columns, *cases.schema.columns)
    frame = align_catalog(catalog, cases.schema).reduce_candidates(select_rows, make_template(cases), column_names)
    candidates = encode_rows(frame, cases)
    members = rank_members(style, candidates, state.n_jobs)
    if not uses_ratings:
        return members

    # Only the base has ratings. A candidate that it lacks has the row -1, which indexes the appended NaN.
    degrees = np.append(style.spec.compute_degrees(cases), np.nan)
    return replace(members, degree=degrees[cases.find_rows(candidates.ids[members.rows])])


def _select_top_rows(
    style: Style, training_ids: pl.DataFrame | None, max_count: int, mislabelled: bool, cases: Cases
) -> IntArray:
    """Return the top `max_count` rows and all training rows, whose out-of-fold memberships workers do not have."""
    members = rank_members(style, cases, 1)
    rows = members.rows[members.mislabelled] if mislabelled else members.rows
    training_rows = np.empty(0, int) if training_ids is None else cases.find_rows(training_ids)
    return np.append(rows[~np.isin(rows, training_rows)][:max_count], training_rows[training_rows >= 0])
