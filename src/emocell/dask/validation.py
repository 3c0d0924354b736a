"""Validation across partitions: columns, unique ids, and the values in filters."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain, pairwise

import dask
import numpy as np
import polars as pl

from emocell.arrays import Array, IntArray
from emocell.dask.partitions import ROW_INDEX, PartitionedCatalog, concat_rows
from emocell.data.cases import Cases
from emocell.data.designs import match_columns
from emocell.data.filters import evaluate_filter, split_condition
from emocell.data.ids import validate_ids
from emocell.data.schema import Schema
from emocell.errors import Argument, InputError, format_list, format_suggestion, format_value, warn_input

HASHES_PER_TASK = 2**23
_MAX_REPEATED_HASHES = 100  # Distinct ids can collide, but never this many.


def match_feature_columns(column_names: Collection[str], schema: Schema) -> list[str]:
    """Return those of `column_names` that are features of `schema`, or raise if there are none."""
    matches = match_columns(column_names, schema)
    if not matches:
        raise InputError(f"The catalog has none of the features. {format_suggestion('', schema.feature_column_names)}")
    return list(matches.values())


def align_catalog(
    catalog: PartitionedCatalog, schema: Schema, required_names: Collection[str] = ()
) -> PartitionedCatalog:
    """Return `catalog` with its columns named as in `schema`, after checking its ids. Row indices stand in for "id"."""
    match_feature_columns(catalog.stored_names, schema)
    stored_id_columns = () if schema.has_serial_ids else schema.id_columns
    stored_names = match_columns(catalog.stored_names, schema, (*stored_id_columns, *schema.columns))
    if schema.id_columns == ("id",):
        stored_names.setdefault("id", ROW_INDEX)
    if missing_names := [name for name in (*schema.id_columns, *required_names) if name not in stored_names]:
        raise InputError(
            f"The base has a column {format_value(missing_names[0])}, but the partitioned catalog does not. "
            "Add it to the catalog."
        )
    if missing_features := [name for name in schema.feature_column_names if name not in stored_names]:
        warn_input(f"The catalog has no {format_list(missing_features)}, so those values are missing.")
    if ROW_INDEX not in stored_names.values():
        check_unique_ids(catalog, tuple(stored_names[name] for name in schema.id_columns))
    return replace(catalog, stored_names=stored_names)


def check_unique_ids(catalog: PartitionedCatalog, id_columns: tuple[str, ...]) -> None:
    """Raise if an id is missing or repeated. Partitions with disjoint ranges of integer ids need no comparison."""

    def find_id_range(frame: pl.DataFrame) -> list[tuple[float, float]]:
        ids = validate_ids(frame[list(id_columns)]).to_series()
        return [(ids.to_numpy().min(), ids.to_numpy().max()) if ids.dtype.is_integer() else (-np.inf, np.inf)]

    if id_columns in catalog.validated_ids:
        return
    id_ranges = sorted(catalog.map_reduce(find_id_range, lambda ranges: list(chain(*ranges)), id_columns))
    if any(high >= next_low for (_, high), (next_low, _) in pairwise(id_ranges)):
        _check_id_hashes(catalog, id_columns)
    catalog.validated_ids.add(id_columns)


def _check_id_hashes(catalog: PartitionedCatalog, id_columns: tuple[str, ...]) -> None:
    """Shuffle the hashes of the ids into buckets, and compare the ids whose hashes repeat."""
    bucket_count = -(-len(catalog) // HASHES_PER_TASK)
    bucket_edges = np.array([2**64 * index // bucket_count for index in range(1, bucket_count)], np.uint64)

    def read_text_ids(frame: pl.DataFrame) -> pl.DataFrame:
        return validate_ids(frame[list(id_columns)]).cast(pl.String)

    def split_hashes(frame: pl.DataFrame) -> list[Array]:
        hashes = np.sort(read_text_ids(frame).hash_rows().to_numpy())
        return np.split(hashes, hashes.searchsorted(bucket_edges))

    partition_buckets = catalog.map_partitions(split_hashes, id_columns)
    tasks = [
        dask.delayed(_find_repeated_hashes)([buckets[index] for buckets in partition_buckets])
        for index in range(bucket_count)
    ]
    repeated_hashes = np.concatenate(dask.compute(*tasks))[:_MAX_REPEATED_HASHES]
    if not len(repeated_hashes):
        return

    def select_collisions(frame: pl.DataFrame) -> pl.DataFrame:
        ids = read_text_ids(frame)
        return ids.with_columns(frame[ROW_INDEX]).filter(ids.hash_rows().is_in(pl.Series(repeated_hashes).implode()))

    collisions = catalog.map_reduce(select_collisions, concat_rows, id_columns)
    duplicates = collisions.group_by(id_columns, maintain_order=True).agg(ROW_INDEX)
    duplicates = duplicates.filter(pl.col(ROW_INDEX).list.len() > 1)
    if len(duplicates):
        *id_values, rows = duplicates.row(0)
        raise InputError(
            t"The catalog has duplicate ids in {format_list(id_columns)}: {format_list(id_values)} is in "
            t"{catalog.format_location(rows[0])} and in {catalog.format_location(rows[1])}. "
            t"Remove the duplicates, or name the columns that are unique with {Argument('id')}."
        )


def _find_repeated_hashes(hash_arrays: list[Array]) -> Array:
    hashes = np.sort(np.concatenate(hash_arrays))
    return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])[:_MAX_REPEATED_HASHES]


def is_rating_filter(cases: Cases, filter_or_ids: object) -> bool:
    """Return whether `filter_or_ids` is a filter on a rated scale, which only rated cases can match."""
    catalog_names = (*cases.schema.id_columns, *cases.schema.columns)
    return isinstance(filter_or_ids, Mapping) and any(
        cases.resolve_column(name) not in catalog_names for name in filter_or_ids
    )


def list_filter_columns(cases: Cases, filter_or_ids: object, parameter: str) -> tuple[str, ...]:
    """Return the columns that are needed to evaluate a filter, a list of ids or None."""
    id_columns = cases.schema.id_columns
    if not isinstance(filter_or_ids, Mapping):
        return () if filter_or_ids is None else id_columns
    names = tuple(cases.resolve_column(name, parameter) for name in filter_or_ids)
    return (*names, *id_columns) if set(names) & set(id_columns) else names


def find_matching_samples(cases: Cases, filter_or_ids: object) -> IntArray:
    """Return a row for each value or id in `filter_or_ids` that occurs, and one that matches the whole filter.

    One partition cannot tell a misspelled value from an absent one. Evaluating the filter on these rows of all
    partitions raises the same errors as evaluating it on the whole catalog.
    """
    if not isinstance(filter_or_ids, Mapping):
        rows = np.empty(0, int) if filter_or_ids is None else cases.find_rows(filter_or_ids)
        return rows[rows >= 0]
    samples = [np.array([evaluate_filter(cases, filter_or_ids, allow_empty=True).is_match.argmax()])]
    for key, condition in filter_or_ids.items():
        included_values, excluded_values = split_condition(condition)
        values = included_values + excluded_values
        name = cases.resolve_column(key)
        column = cases.schema.columns.get(name)
        if column is None or column.kind != "number":
            rows = np.flatnonzero(evaluate_filter(cases, {name: values}, allow_empty=True).is_match)
            _, sample_rows = find_row_per_code(cases.get_value_codes(name)[rows], rows)
            samples.append(sample_rows)
    return np.concatenate(samples)


def find_row_per_code(codes: IntArray, rows: IntArray) -> tuple[IntArray, IntArray]:
    """Return the distinct `codes` in order, and one entry of `rows` for each."""
    rows_by_code = np.full(int(codes.max(initial=0)) + 1, -1)
    rows_by_code[codes] = rows
    return np.flatnonzero(rows_by_code >= 0), rows_by_code[rows_by_code >= 0]
