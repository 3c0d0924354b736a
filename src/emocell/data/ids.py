"""Selection, validation and lookup of product ids."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import Array, IntArray
from emocell.data.schema import resolve_names
from emocell.errors import Argument, InputError, format_list, format_suggestion, format_value
from emocell.io.parsing import is_text, normalize_value, normalize_values
from emocell.io.shop_columns import find_shop_columns

_ID_COLUMN_NAME = re.compile(r"(?i:^id$|^id[ _.-]|[ _.-]id$)|[a-z](ID|Id)$|^(|Unnamed: 0|column_1)$")
_ROW_COLUMN = "\0row"
_MAX_SUGGESTED_IDS = 20_000
_MAX_MEAN_BUCKET_SIZE = 16
_MIN_OVERFLOW_CAPACITY = 4096


def assign_ids(
    frame: pl.DataFrame, id_columns: str | Iterable[str] | None, *, has_ratings: bool
) -> tuple[pl.DataFrame, tuple[str, ...], bool]:
    """Return the catalog with validated ids, the names of its id columns, and whether the ids are serial numbers.

    `id_columns` is the user's `id` argument. Without it the column is inferred, or else serial numbers are added.
    """
    names = resolve_names(id_columns, frame.columns, "id") or infer_id_columns(frame, has_ratings)
    if not names:
        return frame.with_row_index("id"), ("id",), True
    ids = validate_ids(pl.DataFrame([frame[name] for name in names]))
    return frame.with_columns(ids), names, False


def infer_id_columns(frame: pl.DataFrame, has_ratings: bool) -> tuple[str, ...]:
    """Return the column named "id", else a unique one: named like an id, a shop's SKU or, with ratings, any text."""
    if names := [name for name in frame.columns if normalize_value(name) == "id"]:
        return ("id" if "id" in names else names[0],)
    candidates = [column for column in frame if _ID_COLUMN_NAME.search(column.name)]
    shop = find_shop_columns(frame.columns)
    if shop.handle is not None:  # Another column that is unique now may repeat when a product gains a variant.
        candidates += [frame[shop.sku]] if shop.sku else []
    elif has_ratings:
        candidates += filter(is_text, frame)
    for column in candidates:
        if not column.has_nulls() and column.n_unique() == len(frame):
            return (column.name,)
    return ()


def validate_ids(ids: pl.DataFrame) -> pl.DataFrame:
    """Convert the id columns to Int64 or String. Raise if an id is missing or duplicated."""
    ids = pl.DataFrame(map(_to_id_dtype, ids))
    for column in ids:
        if column.has_nulls():
            row_number = column.is_null().arg_true()[0] + 1
            raise InputError(
                f"Row {row_number:,} of the catalog has no {format_value(column.name)}. Every product needs an id."
            )
    if (ids.to_series().n_unique() if ids.width == 1 else ids.n_unique()) < len(ids):
        duplicates = ids.filter(ids.is_duplicated()).unique(maintain_order=True)
        row_numbers = ids.with_row_index(_ROW_COLUMN, 1).join(duplicates[0], ids.columns)[_ROW_COLUMN].sort()
        raise InputError(
            t"The catalog has duplicate ids in {format_list(ids.columns)}: "
            t"{format_list(to_id_array(duplicates).tolist())} (the first in rows {row_numbers[0]:,} and "
            t"{row_numbers[1]:,}). Remove the duplicates, or name columns that are unique with {Argument('id')}."
        )
    return ids


def check_serial_id_join(frame: pl.DataFrame, rated_ids: IntArray) -> None:
    """Raise unless `rated_ids` certainly refer to the serial numbers in `frame["id"]`, which count from 0.

    The user has not seen those numbers. The ratings could instead count from 1, or refer to another column.
    """
    for column in frame.drop("id"):
        if not column.dtype.is_integer() or column.n_unique() < len(frame) or (column == frame["id"]).all():
            continue
        if np.isin(rated_ids, column.cast(pl.Float64).to_numpy()).all():
            raise InputError(
                t"The catalog has no id column, and the ratings may refer to {format_value(column.name)}. "
                t'If they do, pass {Argument("id", column.name)}; otherwise add a column "id" to the catalog.'
            )
    if 0 not in rated_ids:
        raise InputError(
            t"The catalog has no id column, and the ratings, whose lowest id is {rated_ids.min():,}, may count its "
            t'rows from 0 or from 1. Add a column "id" to the catalog, or name its id column with {Argument("id")}.'
        )


def check_new_serial_ids(rated_ids: IntArray, first_id: int, product_count: int) -> None:
    """Raise unless `rated_ids` certainly refer to the serial numbers that `product_count` new products are given.

    The user has not seen those numbers yet. Only ids that run from the first to the last of them rule out an offset.
    """
    last_id = first_id + product_count - 1
    if rated_ids.min() != first_id or rated_ids.max() != last_id:
        raise InputError(
            f"The new products have no ids, and would be numbered {first_id:,} to {last_id:,}, but the ratings refer "
            f"to ids {rated_ids.min():,} to {rated_ids.max():,}. Retain the products first, and then retain ratings "
            "that use the ids that it returns."
        )


def to_id_array(ids: pl.DataFrame) -> Array:
    """Convert id columns to an array of integers or strings, or of tuples if there are several columns."""
    if ids.width > 1:
        return np.fromiter(ids.iter_rows(), object, len(ids))
    column = ids.to_series()
    return (column.cast(pl.Int64) if column.dtype.is_integer() else column).to_numpy()


def compute_id_keys(ids: pl.DataFrame) -> IntArray:
    """Return a single column of integer `ids` as it is, and a hash of any others."""
    if ids.width == 1 and ids.dtypes[0].is_integer():
        return ids.to_series().to_numpy()
    return ids.cast(pl.String).hash_rows().to_numpy().view(np.int64)


def to_id_frame(ids: Any, id_columns: tuple[str, ...]) -> pl.DataFrame:
    """Convert one id, an iterable of ids or a frame of them to a frame with `id_columns`."""
    if isinstance(ids, pl.DataFrame):
        return ids[list(resolve_names(id_columns, ids.columns, "The ids"))]
    is_composite_id = len(id_columns) > 1 and isinstance(ids, tuple) and not (ids and isinstance(ids[0], tuple))
    if is_composite_id or isinstance(ids, str) or not isinstance(ids, Iterable):
        ids = [ids]
    rows = [tuple(id_) if isinstance(id_, tuple | list) else (id_,) for id_ in ids]
    if invalid_rows := [row for row in rows if len(row) != len(id_columns)]:
        raise InputError(f"An id must have one value for each of {format_list(id_columns)}, unlike {invalid_rows[0]}.")
    return pl.DataFrame(
        [pl.Series(name, [str(row[index]) for row in rows], pl.String) for index, name in enumerate(id_columns)]
    )


def find_rows(
    ids: pl.DataFrame, query_ids: pl.DataFrame, id_index: IdIndex | None = None, *, exact: bool = False
) -> IntArray:
    """Return the row of `ids` that matches each of `query_ids`, or -1.

    An identical id matches first. Unless `exact`, so does the only id that differs from the query just in case, Unicode
    form or numeric format. Outer spaces never count, and 7, 7.0 and "7" all denote the integer id 7.
    """
    query_ids = pl.DataFrame(
        [
            _cast_query(query, stored.dtype, exact).alias(stored.name)
            for stored, query in zip(ids, query_ids, strict=True)
        ]
    )
    if id_index is not None:
        candidate_rows = id_index.find_candidate_rows(query_ids)
        return np.append(candidate_rows, -1)[find_rows(ids[candidate_rows], query_ids, exact=exact)]
    rows = _join_ids(ids, query_ids)
    if not exact and pl.String in ids.dtypes and (rows < 0).any():
        rows = np.where(rows < 0, _join_ids(_normalize_ids(ids), _normalize_ids(query_ids)), rows)
    return rows


def require_rows(
    ids: pl.DataFrame, query_ids: pl.DataFrame, parameter: str, id_index: IdIndex | None = None, *, exact: bool = False
) -> IntArray:
    """Return the result of `find_rows`, or raise an error that names `parameter` if an id is not found."""
    rows = find_rows(ids, query_ids, id_index, exact=exact)
    if (rows < 0).any():
        unknown_frame = pl.DataFrame(map(_to_id_dtype, query_ids.filter(rows < 0))).unique(maintain_order=True)
        unknown_ids = to_id_array(unknown_frame).tolist()
        raise InputError(
            f"{parameter}: the catalog has no product {format_list(unknown_ids)} in {format_list(ids.columns)}. "
            f"{format_suggestion(unknown_ids[0], to_id_array(ids.head(_MAX_SUGGESTED_IDS)).tolist())}"
        )
    return rows


def _join_ids(ids: pl.DataFrame, query_ids: pl.DataFrame) -> IntArray:
    """Return the only row of `ids` that equals each query, or -1 if there is none or there are several."""
    matches = ids.with_row_index(_ROW_COLUMN).join(query_ids, ids.columns, "semi").unique(ids.columns, keep="none")
    rows = query_ids.join(matches, ids.columns, "left", maintain_order="left")[_ROW_COLUMN]
    return rows.cast(pl.Int64).fill_null(-1).to_numpy()


def _normalize_ids(ids: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([normalize_values(column).alias(column.name) for column in ids])


def _cast_query(query: pl.Series, dtype: pl.DataType, exact: bool) -> pl.Series:
    """Cast `query` to the `dtype` of the stored ids, with null where it cannot equal one."""
    query = _to_id_dtype(query)
    if not dtype.is_integer() or query.dtype.is_integer():
        return query.cast(dtype, strict=False)
    keys = normalize_values(query)
    integers = keys.cast(dtype, strict=False)
    # "007" can be another product than 7.
    return integers.set(integers.cast(pl.String).ne_missing(keys), None) if exact else integers


def _to_id_dtype(column: pl.Series) -> pl.Series:
    """Convert `column` to Int64 if that preserves the spelling of every value, and otherwise to stripped strings."""
    if column.dtype.is_integer() and column.dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        return column.cast(pl.Int64)
    if column.dtype.is_nested():
        raise InputError(
            t"{format_value(column.name)} holds lists, but an id must be a scalar. "
            t"Name another column with {Argument('id')}."
        )
    texts = normalize_values(column) if column.dtype.is_float() else column.cast(pl.String).str.strip_chars()
    if (texts == "").any():
        texts = texts.replace("", None)
    for sample in (texts.head(20), texts):  # The short sample rules out most text ids cheaply.
        integers = sample.cast(pl.Int64, strict=False)
        if not integers.cast(pl.String).equals(sample):
            return texts.alias(column.name)
    return integers.alias(column.name)


@dataclass(frozen=True, eq=False)
class IdIndex:
    """A hash index from normalized ids to rows, in under five bytes per row. It is valid only within one process.

    Attributes
    ----------
    rows : ndarray of uint32
        The row indices, sorted by bucket.
    bucket_offsets : ndarray of uint32, shape (bucket_count + 1,)
        The start of each bucket in `rows`, and then the end of the last. `bucket_count` is a power of two.
    overflow_hashes : ndarray of uint32
        The hashes of the rows that were appended after the buckets were built.
    """

    rows: Array
    bucket_offsets: Array
    overflow_hashes: Array

    @classmethod
    def build(cls, ids: pl.DataFrame) -> IdIndex:
        """Index all rows of `ids`."""
        bucket_count = 1 << (len(ids) // _MAX_MEAN_BUCKET_SIZE).bit_length()
        buckets = _hash_ids(ids) & np.uint32(bucket_count - 1)
        # Sort (bucket, row) pairs, packed into one integer.
        pairs = buckets.astype(np.uint64) << np.uint64(32)
        pairs |= np.arange(len(ids), dtype=np.uint32)
        pairs.sort()
        bucket_offsets = np.searchsorted(pairs, np.arange(bucket_count + 1, dtype=np.uint64) << np.uint64(32))
        return cls(pairs.astype(np.uint32), bucket_offsets.astype(np.uint32), np.empty(0, np.uint32))

    def append(self, new_ids: pl.DataFrame) -> IdIndex | None:
        """Return the index with `new_ids` as its last rows, or None if the overflow is full and it must be rebuilt."""
        if len(self.overflow_hashes) + len(new_ids) > max(_MIN_OVERFLOW_CAPACITY, len(self.rows) // 64):
            return None
        return replace(self, overflow_hashes=np.concatenate([self.overflow_hashes, _hash_ids(new_ids)]))

    def find_candidate_rows(self, query_ids: pl.DataFrame) -> IntArray:
        """Return ascending rows that include every match of `query_ids`, which must have the dtypes of the ids."""
        hashes = _hash_ids(query_ids)
        bucket_count = len(self.bucket_offsets) - 1
        buckets = np.unique(hashes & np.uint32(bucket_count - 1))
        starts = self.bucket_offsets[buckets].astype(np.intp)
        stops = self.bucket_offsets[buckets + 1].astype(np.intp)
        sizes = stops - starts
        indices = np.arange(sizes.sum()) + np.repeat(stops - np.cumsum(sizes), sizes)  # The concatenated ranges.
        overflow_rows = np.flatnonzero(np.isin(self.overflow_hashes, hashes)) + len(self.rows)
        return np.concatenate([np.sort(self.rows[indices]), overflow_rows])


def _hash_ids(ids: pl.DataFrame) -> Array:
    hashes = np.zeros(len(ids), np.uint32)
    for seed, column in enumerate(ids):
        keys = column if column.dtype.is_integer() else normalize_values(column)
        hashes ^= keys.hash(seed).to_numpy().astype(np.uint32)
    return hashes
