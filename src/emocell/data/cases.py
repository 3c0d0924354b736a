"""The cases of a base: ids, encoded columns and ratings."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import Array, IntArray
from emocell.data.append import append_frame
from emocell.data.columns import LEVEL_KINDS, Column, encode_new_column
from emocell.data.encoded import EncodedFeatures
from emocell.data.ids import (
    IdIndex,
    compute_id_keys,
    find_rows,
    require_rows,
    to_id_array,
    to_id_frame,
)
from emocell.data.ratings import Ratings
from emocell.data.schema import (
    ColumnOptions,
    Schema,
    assemble_schema,
    check_feature_count,
    map_columns,
    resolve_name,
)
from emocell.errors import InputError, format_value
from emocell.io.catalog import Catalog
from emocell.io.dataframes import copy_numeric_buffer
from emocell.io.parsing import map_values, normalize_value, normalize_values, take_strided
lazy from emocell.data.dependence import Dependence, Groups, hash_feature_rows

type CaseId = int | str | tuple[int | str, ...]
"""The id of one case: a tuple if there are several id columns."""

MAX_CASES = 2**31 - 1

_MIN_INDEXED_CASES = 2_000
_MIN_CASES_PER_LOOKUP = 64  # With fewer, a join is as fast as the id index.
_MAX_SCALAR_LOOKUPS = 16
_CARDINALITY_SAMPLE_SIZE = 10_000


@dataclass(eq=False)
class Cases:
    """The cases of a base. Their content never changes; only caches and the chunking of `frame` do.

    Attributes
    ----------
    schema : Schema
    frame : polars.DataFrame
        The id columns, followed by the other columns as `schema` encodes them.
    ratings : Ratings, optional
    """

    schema: Schema
    frame: pl.DataFrame
    ratings: Ratings | None = None
    _id_index: IdIndex | None = field(default=None, init=False, repr=False)
    _value_codes: dict[str, IntArray] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return self._row_count

    @cached_property
    def _row_count(self) -> int:
        return len(self.frame)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Cases, (self.schema, self.frame, self.ratings)

    @cached_property
    def encoded(self) -> EncodedFeatures:
        """The feature columns of all cases."""
        self.frame = self.frame.rechunk()  # The arrays can share memory only with a contiguous frame.
        arrays = {name: self.frame[name].to_numpy() for name in self.schema.feature_column_names}
        return EncodedFeatures(self.schema, arrays, len(self))

    @property
    def ids(self) -> pl.DataFrame:
        """The id columns."""
        return self.frame[list(self.schema.id_columns)]

    @cached_property
    def id_keys(self) -> IntArray:
        """An integer for each id. Samples and folds hash it, so that they do not depend on the row order."""
        return compute_id_keys(self.ids)

    @cached_property
    def dependence(self) -> Dependence:
        """The groupings that make the cases dependent."""
        return Dependence.from_cases(self)

    @cached_property
    def identical_row_codes(self) -> IntArray:
        """A code for each case, which is equal for cases with equal features."""
        return np.unique(hash_feature_rows(self.encoded), return_inverse=True)[1]

    def find_groups(self) -> Groups | None:
        """Return the groups that folds and samples must keep whole, or None if the cases are independent."""
        grouping = self.dependence.find_default_grouping()
        return None if grouping is None else Groups(grouping.column, grouping.get_codes(self))

    def find_group_column(self) -> str | None:
        """Return the column of `find_groups`, without computing their codes."""
        grouping = self.dependence.find_default_grouping()
        return None if grouping is None else grouping.column

    def get_id_index(self, lookup_count: int) -> IdIndex | None:
        """Return the id index, building it if necessary, or None if a join is faster for `lookup_count` ids."""
        if len(self) < max(_MIN_INDEXED_CASES, _MIN_CASES_PER_LOOKUP * lookup_count):
            return None
        if self._id_index is None:
            self._id_index = IdIndex.build(self.ids)
        return self._id_index

    def append_rows(self, new_rows: pl.DataFrame, schema: Schema, ratings: Ratings | None) -> Cases:
        """Return these cases followed by the encoded `new_rows`. `schema` and `ratings` must cover both."""
        _check_case_count(len(self) + len(new_rows))
        cases = Cases(schema, append_frame(self.frame, new_rows) if len(new_rows) else self.frame, ratings)
        if self._id_index is not None and cases.ids.dtypes == self.ids.dtypes:
            cases._id_index = self._id_index.append(cases.ids.slice(len(self)))
        return cases

    def take(self, rows: IntArray) -> EncodedFeatures:
        """Return the feature columns of `rows`, without making `frame` contiguous."""
        selected = self.select_encoded(rows, self.schema.feature_column_names)
        return EncodedFeatures(self.schema, {column.name: column.to_numpy() for column in selected}, len(rows))

    def select_encoded(self, rows: IntArray | slice, names: tuple[str, ...]) -> pl.DataFrame:
        """Return `rows` of the encoded columns `names`. Indexing each column avoids Polars' thread pool."""
        indexer = rows if isinstance(rows, slice) else pl.Series(rows, dtype=pl.get_index_type())
        return pl.DataFrame([self.frame.get_column(name)[indexer] for name in names])

    def decode_rows(self, rows: IntArray | slice, names: tuple[str, ...]) -> pl.DataFrame:
        """Return `rows` of the columns `names`, decoded."""
        columns = self.schema.columns
        selected = self.select_encoded(rows, names)
        return pl.DataFrame(
            [columns[series.name].decode(series) if series.name in columns else series for series in selected]
        )

    def select_rated(self) -> Cases | None:
        """Return the cases that have ratings, or None if there are no ratings."""
        if self.ratings is None:
            return None
        rated_rows = self.ratings.means.rows
        if len(rated_rows) == len(self):
            return self
        ratings = replace(self.ratings, rows=np.searchsorted(rated_rows, self.ratings.rows))
        return Cases(self.schema, self.frame[rated_rows], ratings)

    def get_ids(self, rows: IntArray) -> Array:
        """Return the ids of `rows`, as an array of the same shape."""
        if (first_chunk := self._integer_id_chunk) is not None:
            appended_indices = np.flatnonzero(rows >= len(first_chunk)) if len(first_chunk) < len(self) else ()
            if len(appended_indices) <= _MAX_SCALAR_LOOKUPS:
                ids = first_chunk.take(rows, mode="clip").astype(np.int64, copy=False)
                for index in appended_indices:
                    ids.flat[index] = self.frame.get_column(self.schema.id_columns[0]).item(int(rows.flat[index]))
                return ids
        return to_id_array(self.select_encoded(rows.ravel(), self.schema.id_columns)).reshape(rows.shape)

    @cached_property
    def _integer_id_chunk(self) -> Array | None:
        """The first chunk of a single integer id column, which NumPy indexes 50 times faster than Polars."""
        column = self.frame.get_column(self.schema.id_columns[0])
        is_single_integer = len(self.schema.id_columns) == 1 and column.dtype.is_integer()
        return column.get_chunks()[0].to_numpy() if is_single_integer else None

    def resolve_ids(self, ids: Any, parameter: str) -> IntArray:
        """Return the row index of each of `ids`. The error for an unknown id starts with `parameter`."""
        id_frame = to_id_frame(ids, self.schema.id_columns)
        return require_rows(self.ids, id_frame, parameter, self.get_id_index(len(id_frame)))

    def find_rows(self, ids: Any) -> IntArray:
        """Return the row index of each of `ids`, or -1 for an unknown id."""
        id_frame = to_id_frame(ids, self.schema.id_columns)
        return find_rows(self.ids, id_frame, self.get_id_index(len(id_frame)))

    def resolve_column(self, name: object, parameter: str = "where") -> str:
        """Resolve `name` among the columns, the id columns and the rated scales."""
        scales = self.ratings.axes if self.ratings else ()
        return resolve_name(name, dict.fromkeys([*self.schema.columns, *self.schema.id_columns, *scales]), parameter)

    def get_value_codes(self, name: str) -> IntArray:
        """Return a code for each row that is equal for equal values of the column `name`, and 0 for missing ones."""
        if name not in self._value_codes:
            series = self.frame[name]
            kind = self.schema.columns[name].kind if name in self.schema.columns else None
            if kind == "vector":
                raise InputError(
                    f"{format_value(name)} holds vectors, which cannot group products. Use another column."
                )
            if kind == "text":
                series = _rank_texts(series)
            elif kind not in LEVEL_KINDS:
                series = (series.fill_nan(None) if series.dtype.is_float() else series).rank("dense")
            self._value_codes[name] = series.fill_null(0).to_numpy()
        return self._value_codes[name]

    def get_group_codes(self, name: str) -> IntArray:
        """Like `get_value_codes`, but each missing value gets a code of its own."""
        codes = self.get_value_codes(name).astype(np.int64)
        is_missing = codes == 0
        codes[is_missing] = codes.max() + 1 + np.arange(is_missing.sum())
        return codes


def _rank_texts(texts: pl.Series) -> pl.Series:
    """Return the dense rank of each normalised text, or null if it is empty."""
    sample = take_strided(texts, len(texts) // _CARDINALITY_SAMPLE_SIZE + 1)
    has_few_values = 2 * sample.n_unique() < len(sample)
    keys = texts.unique().drop_nulls() if has_few_values else texts
    ranks = normalize_values(keys).replace("", None).rank("dense")
    return map_values(texts, keys, ranks) if has_few_values else ranks


def check_catalog_size(frame: pl.DataFrame) -> None:
    """Raise if the catalog `frame` is empty or has more than `MAX_CASES` rows."""
    if frame.is_empty():
        raise InputError("The catalog is empty. It must have a header, and one row for each product.")
    _check_case_count(len(frame))


def _check_case_count(case_count: int) -> None:
    if case_count > MAX_CASES:
        raise InputError(f"A base holds at most {MAX_CASES:,} products, not {case_count:,}. Use ec.dask.")


def encode_catalog(
    catalog: Catalog,
    id_columns: tuple[str, ...],
    has_serial_ids: bool,
    column_options: ColumnOptions,
    ratings: Ratings | None,
    n_jobs: int | None,
    measured_names: Iterable[object] = (),
) -> Cases:
    """Encode a `catalog` whose frame has validated `id_columns`, and build its schema.

    The user rates or measures the levels of `measured_names`, so they are not inferred to be colours or paths.
    """
    measured_keys = set(map(normalize_value, measured_names))
    frame = catalog.frame
    names = [name for name in frame.columns if name not in id_columns]
    if ratings is not None:
        column_options = column_options.with_labels(ratings.axes)  # As a feature, a scale would predict itself.
    check_feature_count(names, column_options)

    def encode_column(name: str) -> tuple[Column, pl.Series]:
        return encode_new_column(
            frame[name],
            column_options.kinds.get(name),
            catalog.format.columns.get(name),
            is_required=column_options.requires_feature(name),
            has_opaque_levels=not column_options.allows_feature(name) or normalize_value(name) in measured_keys,
        )

    results = map_columns(encode_column, names, len(frame), n_jobs)
    columns = {column.name: column for column, _ in results}
    all_series = [*(frame[name] for name in id_columns), *(series for _, series in results)]
    encoded_frame = pl.DataFrame([copy_numeric_buffer(series.rechunk()) for series in all_series])
    schema, terms = assemble_schema(
        columns, encoded_frame, id_columns, has_serial_ids, column_options, n_jobs, catalog.format.options
    )
    cases = Cases(schema, encoded_frame, ratings)
    if terms:
        cases.encoded.cache_terms(terms)
    return cases
