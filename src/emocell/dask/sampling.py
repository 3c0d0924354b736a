"""`fit`: an ordinary base of a sample of a partitioned catalog and all of its rated products."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import polars as pl

from emocell.casebase import CaseBase, get_state
from emocell.dask.partitions import ROW_INDEX, PartitionedCatalog, PartitionedSource, concat_rows, decode_categoricals
from emocell.dask.validation import check_unique_ids
from emocell.data.ids import check_serial_id_join, find_rows, infer_id_columns, validate_ids
from emocell.data.ratings import split_survey
from emocell.data.schema import resolve_names
from emocell.errors import InputError, InputWarning
from emocell.io.catalog import Table
from emocell.io.categories import declare_categories
from emocell.io.survey.options import SurveyOptions
from emocell.io.survey.reader import load_survey
from emocell.numerics.sampling import hash_to_uniform
from emocell.validation import check_integer

DEFAULT_SAMPLE_SIZE = 200_000
_SEED_OFFSET = 2  # Makes this sample independent of the training and tuning samples of a style.


def fit(
    catalog: PartitionedSource | PartitionedCatalog,
    ratings: Table | None = None,
    *,
    sample: int = DEFAULT_SAMPLE_SIZE,
    **options: Any,
) -> CaseBase:
    """Build a base from a sample of a partitioned catalog and all of its rated products.

    Parameters
    ----------
    catalog : path or dask.dataframe.DataFrame
        A Parquet file, a directory of Parquet files, or a Dask frame.
    ratings : table, optional
        As for `CaseBase`. They are held in memory.
    sample : int, default=200_000
        The expected number of sampled products. The sample does not depend on the partitioning.
    **options
        Keyword arguments of `CaseBase`, such as `id`, `labels`, `catalog_options` and `survey_options`.

    Returns
    -------
    CaseBase
        The `base` argument for `ec.dask.style` and `ec.dask.retrieve`.

    Raises
    ------
    InputError
        If `CaseBase` would, or if the catalog cannot be read, is empty or has duplicate ids.

    Examples
    --------
    >>> import dask.dataframe as dd, emocell as ec
    >>> study = ec.datasets.simulate(5000, rated=100)
    >>> catalog = dd.from_pandas(study.catalog.to_pandas(), npartitions=4)
    >>> base = ec.dask.fit(catalog, study.ratings, sample=1000, labels=["brand"])
    >>> 1000 < len(base) < 1200
    True
    """
    partitioned = PartitionedCatalog.from_source(catalog)
    fraction = check_integer(sample, "sample") / len(partitioned)
    seed = check_integer(options.get("seed", 0), "seed", min_value=0)

    frame = partitioned.map_reduce(partial(_sample_rows, fraction, seed, None), concat_rows)
    id_columns = resolve_names(options.get("id"), partitioned.stored_names, "id")
    id_columns = id_columns or infer_id_columns(frame.drop(ROW_INDEX), has_ratings=ratings is not None)
    if id_columns:
        check_unique_ids(partitioned, id_columns)
    if ratings is not None and fraction < 1:
        rated_ids = _read_rated_ids(ratings, frame, id_columns, options)
        frame = partitioned.map_reduce(partial(_sample_rows, fraction, seed, rated_ids), concat_rows)
    frame = declare_categories(frame, partitioned.categories)
    if id_columns:
        return CaseBase(frame.drop(ROW_INDEX), ratings, **options)

    # The base sees the row indices as an ordinary id column, so it cannot check that the ratings refer to them.
    frame = frame.rename({ROW_INDEX: "id"})
    base = CaseBase(frame, ratings, **options)
    cases = get_state(base).cases
    if ratings is not None and cases.ratings is not None:
        check_serial_id_join(frame, cases.get_ids(cases.ratings.means.rows))
    return base


def _sample_rows(fraction: float, seed: int, rated_ids: pl.DataFrame | None, frame: pl.DataFrame) -> pl.DataFrame:
    """Return a `fraction` of the rows of one partition, and all that have one of `rated_ids`."""
    is_sampled = hash_to_uniform(frame[ROW_INDEX].to_numpy(), seed + _SEED_OFFSET) < fraction
    if rated_ids is not None:
        rated_rows = find_rows(validate_ids(frame[rated_ids.columns]), rated_ids)
        is_sampled[rated_rows[rated_rows >= 0]] = True
    return decode_categoricals(frame.filter(is_sampled))


def _read_rated_ids(
    ratings: Table, sample: pl.DataFrame, id_columns: tuple[str, ...], options: Mapping[str, Any]
) -> pl.DataFrame:
    """Return the distinct ids in `ratings`, named `id_columns` or, if that is empty, `ROW_INDEX`."""
    ids = validate_ids(sample[list(id_columns)]) if id_columns else sample[[ROW_INDEX]].rename({ROW_INDEX: "id"})
    # The base reads the ratings again, and issues the warnings.
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        survey = load_survey(
            ratings,
            SurveyOptions.from_keywords(options.get("survey_options")),
            key_columns=ids.columns,
            catalog_ids=ids.to_series() if ids.width == 1 else None,
            scales=options.get("axes"),
        )
    rated_ids, _ = split_survey(survey.frame, id_columns or (ROW_INDEX,))
    return rated_ids.unique()


def resolve_base(catalog: PartitionedCatalog, base: CaseBase | None) -> CaseBase:
    """Return `base`, or the default fit of `catalog` if it is None."""
    if not isinstance(base, CaseBase | None):
        raise InputError(f"base must be a CaseBase, such as one from ec.dask.fit, not a {type(base).__name__}.")
    return fit(catalog) if base is None else base
