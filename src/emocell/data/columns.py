"""The encoding of one catalog column: its kind, its levels, and the codes or numbers that are stored."""

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from emocell.arrays import MAX_MAGNITUDE, Array, BoolArray, FloatArray, IntArray
from emocell.data.colors import are_colors, normalize_color
from emocell.data.terms import PATH_SEPARATOR, split_tags, split_terms
from emocell.data.vectors import are_vectors, build_vector_series, decode_vectors, parse_vectors
from emocell.errors import Argument, InputError, format_value
from emocell.io.catalog_format import ColumnFormat
from emocell.io.conversion import InvalidCellPolicy, convert_column
from emocell.io.lists import ESCAPED_COMMA, join_list, split_list
from emocell.io.parsing import (
    NUMERIC_MISSING_TOKENS,
    SPREADSHEET_ERRORS,
    TEXT_DTYPES,
    VERBATIM_DTYPE,
    format_as_text,
    is_text,
    natural_sort_key,
    normalize_value,
    normalize_values,
    take_strided,
    to_numbers,
)
from emocell.io.raw_table import RawTable, ReadOptions

type Kind = Literal["category", "number", "tags", "text", "hierarchy", "color", "vector"]

LEVEL_KINDS = ("category", "tags", "hierarchy", "color")

MAX_LEVELS = 1_000_000
HIGH_CARDINALITY = 200  # Text with more distinct values identifies products rather than describing them.
LOW_CARDINALITY = 20

_KIND_SAMPLE_SIZE = 5_000
_LEVEL_SAMPLE_SIZE = 2_000
_MAX_ROWS_IN_PYTHON = 1_000  # Up to this length, a Python loop is faster than a Polars query.
_MAX_TOKEN_BYTES = 8  # The length of the longest missing-value token.
_NUMBER_TYPES = (int, float, np.integer, np.floating)
_EPOCH = dt.date(1970, 1, 1)
_VERBATIM_FORMAT = ColumnFormat(is_text=True, is_verbatim=True)


@dataclass(frozen=True)
class Column:
    """The encoding of one column.

    Attributes
    ----------
    name : str
    kind : {"category", "number", "tags", "text", "hierarchy", "color", "vector"}
        `LEVEL_KINDS` are stored as codes, numbers in the narrowest exact dtype, text as strings, and vectors as arrays
        of float32 that are all NaN if missing.
    levels : tuple
        `levels[code - 1]` is the value of a code, and code 0 is missing. A level of a tags column is a whole
        comma-separated list.
    is_date : bool
        Whether the numbers are days since 1970-01-01.
    format : ColumnFormat
        How the reader found the catalog's cells to be written. Later cells are parsed in the same way.
    dimension : int
        The length of a vector, or 0.
    """

    name: str
    kind: Kind
    levels: tuple[Any, ...] = ()
    is_date: bool = False
    format: ColumnFormat = field(default_factory=ColumnFormat)
    dimension: int = 0

    @property
    def has_levels(self) -> bool:
        """Whether the values are stored as codes of `levels`."""
        return self.kind in LEVEL_KINDS

    @property
    def is_unstructured(self) -> bool:
        """Whether the values are texts or vectors, which are neither levels nor numbers."""
        return self.kind in ("text", "vector")

    @property
    def is_untyped(self) -> bool:
        """Whether the column has had neither a value nor a declared kind."""
        return self.kind == "category" and not self.levels and not self.format.is_text

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        return {normalize_value(level): code for code, level in enumerate(self.levels, 1)}

    @cached_property
    def codes_by_spelling(self) -> dict[str | None, int]:
        """The code of None, and of the exact spelling of each string level."""
        return {None: 0} | {level: code for code, level in enumerate(self.levels, 1) if isinstance(level, str)}

    @cached_property
    def enum_dtype(self) -> pl.Enum | None:
        """An enum whose physical values are the codes, if all levels are strings."""
        has_only_strings = len(self.codes_by_spelling) > len(self.levels) > 0
        return pl.Enum(["", *self.levels]) if has_only_strings else None

    @cached_property
    def tags(self) -> dict[str, str]:
        """The most frequent spelling of each tag, by normalised key, in key order."""
        spelling_counts = Counter(tag for level in self.levels for tag in split_tags(level))
        return dict(sorted({normalize_value(tag): tag for tag, _ in reversed(spelling_counts.most_common())}.items()))

    @cached_property
    def _prefix_keys(self) -> set[str]:
        return {normalize_value(prefix) for level in self.levels for prefix in split_terms("hierarchy", level)}

    def has_prefix(self, path: object) -> bool:
        """Return whether some level of a hierarchy starts with `path`."""
        return normalize_value(split_terms("hierarchy", path)[-1]) in self._prefix_keys

    def make_missing_array(self, row_count: int) -> Array:
        """Return a writable array of `row_count` missing values, in the form of `EncodedFeatures.arrays`."""
        if self.kind == "vector":
            return np.full((row_count, self.dimension), np.nan, np.float32)
        if self.has_levels:
            return np.zeros(row_count, np.uint32)
        return np.full(row_count, np.nan if self.kind == "number" else None)

    def find_missing(self, encoded: Array) -> BoolArray:
        """Return whether each row of the array `encoded` is missing."""
        if self.kind in ("number", "vector"):
            return np.isnan(encoded if encoded.ndim == 1 else encoded[:, 0])
        return np.asarray(encoded == np.array(0 if self.has_levels else None))

    def get_code(self, value: object) -> int | None:
        """Return the code of the level that matches `value`, or None."""
        return self._codes_by_key.get(normalize_value(value))

    def encode(self, series: pl.Series, *, is_clean: bool = False) -> tuple[Column, pl.Series]:
        """Encode `series` for storage. Return this column with any new levels appended, and the encoded series.

        Missing-value tokens are recognised by `format`, unless `is_clean` says that a reader has already replaced them.
        """
        if self.kind == "number":
            return self, narrow_numbers(self.parse_numbers(series))
        text_format = self._get_text_format(series, is_clean=is_clean)
        if self.kind == "text":
            texts = _cast_to_string(series)
            return self, texts if text_format is _VERBATIM_FORMAT else _clean_texts(texts, text_format)
        if self.kind == "vector":
            cells = _clean_texts(series.cast(pl.String), text_format) if is_text(series) else series
            vectors = parse_vectors(cells, self.dimension)
            return self if self.dimension else replace(self, dimension=vectors.shape[1]), pl.Series(self.name, vectors)
        column, codes = self._encode_level_series(series, text_format)
        return column, pl.Series(self.name, codes)

    def encode_as_array(self, series: pl.Series) -> tuple[Column, Array]:
        """Like `encode`, but return an array, for a query that is not stored."""
        if self.has_levels:
            return self._encode_level_series(series, self._get_text_format(series, is_clean=False))
        if self.kind == "number" and isinstance(series.dtype, pl.Float64):
            return self, self.parse_numbers(series).to_numpy()
        return self, self.encode(series)[1].to_numpy()

    def encode_levels(self, values: Sequence[Any]) -> tuple[Column, list[int]]:
        """Encode Python `values`. Return this column with any new levels appended, and the codes."""
        column, codes = self._assign_codes(*_compute_level_keys(self._split_lists(values)), self.format)
        self._check_new_colors(column, codes)
        return column, codes

    def encode_texts_or_vectors(self, values: Sequence[Any]) -> Array:
        """Encode Python `values` of a column of text or of vectors."""
        cells = [
            None if not is_collection(value) and (_is_missing(value) or self.format.is_missing(str(value))) else value
            for value in values
        ]
        if self.kind == "vector":
            return parse_vectors(build_vector_series(self.name, cells), self.dimension)
        return np.array([None if cell is None else str(_to_level(cell)) for cell in cells], object)

    def _check_new_colors(self, extended: Column, codes: Sequence[int] | Array) -> None:
        """Raise if a level that `extended` adds to a column of colours is not one. `codes` locate its first row."""
        new_levels = (
            enumerate(extended.levels[len(self.levels) :], len(self.levels) + 1) if self.kind == "color" else ()
        )
        if invalid_codes := [code for code, level in new_levels if normalize_color(level) is None]:
            row_index = int(np.isin(codes, invalid_codes).argmax())
            raise InputError(
                t"Row {row_index + 1:,}: {format_value(self.name)} is "
                t"{format_value(extended.levels[codes[row_index] - 1])}; expected a hexadecimal colour such as "
                t'"#A06F4A". To compare names, build the base with {Argument("kinds", {self.name: "category"})}.'
            )

    def _split_lists(self, values: Sequence[Any]) -> Sequence[Any]:
        """Split the texts among `values` as the catalog's lists were. The base's own lists have commas."""
        separator = self.format.list_separator
        if separator is None or self.kind != "tags":
            return values

        def split_text(text: str) -> list[str] | str:
            if text in self.codes_by_spelling or self.format.is_missing(text):
                return text
            if separator != "," and normalize_value(text) in self.tags:
                return [text]
            return split_list(text, separator if separator in text else ",")

        return [split_text(value) if isinstance(value, str) else value for value in values]

    def _get_text_format(self, series: pl.Series, *, is_clean: bool) -> ColumnFormat:
        return _VERBATIM_FORMAT if is_clean or series.dtype == VERBATIM_DTYPE else self.format

    def _assign_codes(self, values: list[Any], keys: list[str], text_format: ColumnFormat) -> tuple[Column, list[int]]:
        """Look up the code of each of `keys`. The first value with an unknown key becomes a new level."""
        new_levels: dict[str, Any] = {}
        for key, value in zip(keys, values, strict=True):
            is_new = key and key not in self._codes_by_key and key not in new_levels
            if is_new and not (isinstance(value, str) and text_format.is_missing(value)):
                new_levels[key] = _to_level(value)
        if not new_levels:
            return self, [self._codes_by_key.get(key, 0) for key in keys]
        self._check_level_count(len(self.levels) + len(new_levels))
        if self.levels and isinstance(self.levels[0], bool):
            new_levels |= {key: key == "true" for key in ("true", "false") if key in new_levels}
        new_codes = {key: code for code, key in enumerate(new_levels, len(self.levels) + 1)}
        column = replace(self, levels=(*self.levels, *new_levels.values()))
        return column, [self._codes_by_key.get(key) or new_codes.get(key, 0) for key in keys]

    def _check_level_count(self, level_count: int) -> None:
        if level_count > MAX_LEVELS:
            raise InputError(
                t"{format_value(self.name)} has over {MAX_LEVELS:,} levels, the limit. "
                t"Remove it from {Argument('features')} and {Argument('kinds')}, so that it is a label."
            )

    def _encode_level_series(self, series: pl.Series, text_format: ColumnFormat) -> tuple[Column, Array]:
        if self.kind == "hierarchy" and series.dtype == pl.List(pl.String):
            series = series.list.join(PATH_SEPARATOR)
        if (codes := self._try_encode_exact_spellings(series)) is not None:
            return self, codes
        if len(series) > MAX_LEVELS:
            self._check_level_count(_count_min_levels(series))
        distinct_values, value_indices = _factorize_series(series)
        values, keys = _compute_level_keys(
            distinct_values if series.dtype.is_nested() else self._split_lists(distinct_values)
        )
        order = range(len(keys)) if self.levels else _order_new_levels(values, keys, value_indices)
        column, ordered_codes = self._assign_codes(
            [values[index] for index in order], [keys[index] for index in order], text_format
        )
        codes = np.zeros(len(keys) + 1, np.min_scalar_type(len(column.levels)))
        codes[order] = ordered_codes
        codes = codes.take(value_indices)
        self._check_new_colors(column, codes)
        return column, codes

    def _try_encode_exact_spellings(self, series: pl.Series) -> Array | None:
        """Return the codes of `series` if each cell is null or the exact spelling of a level, and otherwise None."""
        if not self.levels:
            return None
        dtype = series.dtype
        code_dtype = np.min_scalar_type(len(self.levels))
        with suppress(KeyError):
            if len(series) <= _MAX_ROWS_IN_PYTHON and isinstance(dtype, (*TEXT_DTYPES, pl.Null)):
                return np.fromiter(map(self.codes_by_spelling.__getitem__, series.to_list()), code_dtype, len(series))
            if isinstance(dtype, pl.Enum) and len(dtype.categories) <= len(series):
                codes = np.array([*map(self.codes_by_spelling.__getitem__, dtype.categories.to_list()), 0], code_dtype)
                return codes.take(_fill_null_indices(series.to_physical(), len(codes) - 1))
            if isinstance(dtype, pl.String) and self.enum_dtype is not None:
                physical = series.cast(self.enum_dtype, strict=False).to_physical()
                if physical.null_count() == series.null_count():
                    return _fill_null_indices(physical, 0).astype(code_dtype, copy=False)
        return None

    def parse_numbers(
        self, series: pl.Series, options: ReadOptions | None = None, on_invalid: InvalidCellPolicy = "raise"
    ) -> pl.Series:
        """Convert `series` to finite numbers, with dates as days since 1970. Text is parsed according to `format`."""
        dtype = series.dtype
        if isinstance(dtype, pl.Date | pl.Datetime | pl.Null) or (dtype == pl.Boolean and not self.is_date):
            series = to_numbers(series)
        elif self.is_date or not dtype.is_numeric():
            cells = _cast_to_string(series.fill_nan(None) if dtype.is_float() else series).alias(self.name)
            table = RawTable(cells.to_frame())
            options = options or ReadOptions()
            series = to_numbers(
                convert_column(table, cells, self.format, options, is_date=self.is_date, on_invalid=on_invalid)
            )
        if series.dtype.is_float():
            self._check_magnitude(series.to_numpy())
        return series.alias(self.name)

    def encode_numbers(
        self, values: Sequence[Any], options: ReadOptions | None = None, on_invalid: InvalidCellPolicy = "raise"
    ) -> FloatArray:
        """Like `parse_numbers`, but from Python `values` to an array with NaN for missing values."""
        is_number = [
            not self.is_date and (value is None or (isinstance(value, _NUMBER_TYPES) and not _is_too_large(value)))
            for value in values
        ]
        if all(is_number):
            return np.array(values, float)
        # Numbers bypass the parser, whose decimal mark may not be the point.
        texts = [
            None if skip or _is_missing(value) else str(value) for value, skip in zip(values, is_number, strict=True)
        ]
        numbers = self.parse_numbers(pl.Series(texts, dtype=pl.String), options, on_invalid).to_numpy(writable=True)
        numbers[is_number] = np.array([value for value, keep in zip(values, is_number, strict=True) if keep], float)
        return numbers

    def _check_magnitude(self, numbers: Array) -> None:
        is_too_large = np.abs(numbers, dtype=float) > MAX_MAGNITUDE
        if is_too_large.any():
            row_index = int(is_too_large.argmax())
            raise InputError(
                f"Row {row_index + 1:,}: {format_value(self.name)} is {numbers[row_index]}, which cannot be compared. "
                "Give a finite number of magnitude at most 1e150, or leave the cell empty."
            )

    def decode_number(self, number: float) -> Any:
        """Convert a stored `number` to a date, an int or a float."""
        if self.is_date:
            return _EPOCH + dt.timedelta(days=int(np.floor(number)))
        return int(number) if float(number).is_integer() else float(number)

    def decode(self, encoded: pl.Series) -> pl.Series:
        """Invert `encode`, apart from the spelling of levels and the time of day."""
        if self.kind == "text":
            return encoded
        if self.kind == "vector":
            return decode_vectors(encoded)
        if self.has_levels:
            return pl.Series(self.name, [None, *self.levels], strict=False).gather(encoded)
        if self.is_date:
            return encoded.cast(pl.Float64).fill_nan(None).floor().cast(pl.Int32).cast(pl.Date)
        return encoded.cast(pl.Int64) if encoded.dtype.is_integer() else encoded.cast(pl.Float64).fill_nan(None)


def encode_new_column(
    series: pl.Series,
    kind: Kind | None,
    column_format: ColumnFormat | None = None,
    *,
    is_required: bool = False,
    has_opaque_levels: bool = False,
) -> tuple[Column, pl.Series]:
    """Create the `Column` for a `series` that a reader has typed and cleaned, and encode the series.

    If `kind` is None, the values determine it. It is then never "text" for a column that `is_required` as a feature,
    and never "hierarchy" or "color" for one that `has_opaque_levels`.
    """
    dtype = series.dtype
    is_date = isinstance(dtype, pl.Date | pl.Datetime)
    if kind is None and (is_date or dtype.is_numeric()):
        kind = "number"
    elif kind is None and dtype.is_nested():
        kind = "vector" if are_vectors(series) else "tags"
    elif kind is None:
        kind = _choose_text_kind(series, is_required=is_required, has_opaque_levels=has_opaque_levels)
    column = Column(series.name, kind, is_date=is_date and kind == "number", format=column_format or ColumnFormat())
    return column.encode(series, is_clean=True)


def is_collection(value: object) -> bool:
    """Return whether `value` is a container or an array, rather than a scalar."""
    return isinstance(value, list | tuple | set | frozenset | dict | pl.Series) or getattr(value, "ndim", 0) > 0


def get_level_sort_key(level: object) -> tuple[Any, ...]:
    """Return a key for the order of a new column's levels: numbers by value, then strings in natural order."""
    if isinstance(level, int | float):
        return (0, level)
    key = normalize_value(level)
    return (1, natural_sort_key(key), key)


def narrow_numbers(numbers: pl.Series) -> pl.Series:
    """Cast integral `numbers` to the narrowest integer dtype, and others to floats with NaN for missing values."""
    if numbers.dtype in (pl.UInt64, pl.Int128, pl.UInt128):
        integers = numbers.cast(pl.Int64, strict=False)
        numbers = integers if integers.null_count() == numbers.null_count() else numbers.cast(pl.Float64)
    if numbers.dtype.is_float():
        values = numbers.to_numpy().astype(float, copy=False)
        # Checking a prefix first usually avoids a pass over the column.
        if _has_non_integers(values[:100]) or _has_non_integers(values):
            return pl.Series(numbers.name, values)
        numbers = numbers.fill_nan(None).cast(pl.Int64)
    return numbers.shrink_dtype()


def _has_non_integers(values: FloatArray) -> bool:
    """Return whether any of `values` has a fractional part, or is outside the range of exact integers."""
    return bool((np.abs(values - np.floor(values).clip(-(2**53), 2**53)) > 0).any())


def _choose_text_kind(series: pl.Series, *, is_required: bool, has_opaque_levels: bool) -> Kind:
    dtype = series.dtype
    has_few_categories = isinstance(dtype, pl.Enum) and len(categories := dtype.categories) <= LOW_CARDINALITY
    if has_few_categories and set("".join(categories.to_list())).isdisjoint(">#["):
        return "category"

    present_count = series.count()
    sample = take_strided(series, len(series) // _KIND_SAMPLE_SIZE + 1)
    sample = sample if len(sample) <= _MAX_ROWS_IN_PYTHON else sample.unique()
    sample_values = _drop_duplicates_and_nulls(sample.cast(pl.String).to_list())
    if any(value.startswith("[") for value in sample_values) and are_vectors(series):
        return "vector"
    if not has_opaque_levels and are_colors(sample_values):
        return "color"
    if not has_opaque_levels and 2 * sum(PATH_SEPARATOR in value for value in sample_values) > len(sample_values):
        return "hierarchy"
    if is_required:
        return "category"

    # A level that the sample missed is rare, so the exact count matters only if the sample already has many.
    is_sample_sufficient = len(series) < _KIND_SAMPLE_SIZE or len(sample_values) <= LOW_CARDINALITY
    cardinality = len(sample_values) if is_sample_sufficient else series.drop_nulls().n_unique()
    if LOW_CARDINALITY < cardinality <= 10 * HIGH_CARDINALITY:
        cardinality = len(set(map(normalize_value, series.drop_nulls().unique().to_list())))
    is_identifier = cardinality > HIGH_CARDINALITY or cardinality > max(LOW_CARDINALITY, present_count / 2)
    return "text" if is_identifier else "category"


def _drop_duplicates_and_nulls(cells: list[str | None]) -> list[str]:
    return [cell for cell in dict.fromkeys(cells) if cell is not None]


def _count_min_levels(series: pl.Series) -> int:
    """Return a lower bound on the number of levels in `series`, without creating Python objects for them."""
    if series.dtype != pl.String and not series.dtype.is_integer():
        return 0
    sample = take_strided(series, len(series) // _LEVEL_SAMPLE_SIZE + 1)
    if sample.n_unique() <= HIGH_CARDINALITY:
        return 0
    keys = normalize_values(series).drop_nulls()
    return keys.filter(~keys.is_in(NUMERIC_MISSING_TOKENS | SPREADSHEET_ERRORS)).n_unique()


def _factorize_series(series: pl.Series) -> tuple[list[Any], IntArray]:
    """Return the distinct values of `series`, and each row's index among them. A null's index is their count."""
    dtype = series.dtype
    if dtype.is_nested() or isinstance(dtype, pl.Null):
        return _factorize_series(_cast_to_string(series))
    if isinstance(dtype, TEXT_DTYPES) and len(series) <= _MAX_ROWS_IN_PYTHON:
        cells = series.to_list()
        values = _drop_duplicates_and_nulls(cells)
        indices_by_value = {value: index for index, value in enumerate([*values, None])}
        return values, np.fromiter(map(indices_by_value.__getitem__, cells), np.intp, len(cells))
    if isinstance(dtype, pl.Enum):
        return _factorize_enum(dtype.categories, series.to_physical())
    if isinstance(dtype, TEXT_DTYPES):
        series = series.cast(pl.String)
        # A sample usually contains every level, which saves a pass.
        for source in (take_strided(series, len(series) // _LEVEL_SAMPLE_SIZE + 1), series):
            distinct_values = source.unique().drop_nulls()
            indices = series.cast(pl.Enum(distinct_values), strict=False).to_physical()
            if indices.null_count() == series.null_count():
                break
    else:
        series = series.fill_nan(None) if dtype.is_float() else series
        distinct_values = series.unique().drop_nulls().sort()
        indices = distinct_values.to_physical().search_sorted(series.to_physical())
        indices = indices.zip_with(series.is_not_null(), pl.Series([None], dtype=pl.get_index_type()))
    return distinct_values.to_list(), _fill_null_indices(indices, len(distinct_values))


def _factorize_enum(categories: pl.Series, physical: pl.Series) -> tuple[list[Any], IntArray]:
    """Factorise an enum series, omitting the `categories` that no row has."""
    indices = _fill_null_indices(physical, len(categories))
    # A prefix usually contains every category, which saves a pass.
    for source in (indices[:_LEVEL_SAMPLE_SIZE], indices):
        is_used = np.bincount(source, minlength=len(categories) + 1)[:-1] > 0
        if is_used.all():
            return categories.to_list(), indices
    return categories.filter(is_used).to_list(), np.append(0, np.cumsum(is_used)).take(indices)


def _fill_null_indices(indices: pl.Series, fill_value: int) -> Array:
    if not indices.has_nulls():
        return indices.to_numpy()
    return (indices if fill_value < 256 else indices.cast(pl.UInt32)).fill_null(fill_value).to_numpy()


def _compute_level_keys(values: Sequence[Any]) -> tuple[list[Any], list[str]]:
    """Return `values` with collections joined by commas, and their normalised keys. A missing value's key is empty."""
    values = [value if type(value) is str or not is_collection(value) else join_list(value) for value in values]
    return values, ["" if _is_missing(value) else normalize_value(value) for value in values]


def _order_new_levels(distinct_values: list[Any], keys: list[str], value_indices: Array) -> Sequence[int]:
    """Return the indices of `distinct_values` in level order, with the most frequent spelling of each level first."""
    if not isinstance(next(iter(distinct_values), None), str):
        return range(len(keys))  # `_factorize_series` has sorted them.
    has_variants = len(set(keys)) < len(keys)
    counts = np.bincount(value_indices, minlength=len(keys)).tolist() if has_variants else [0] * len(keys)
    return sorted(
        range(len(keys)),
        key=lambda index: (natural_sort_key(keys[index]), keys[index], -counts[index], distinct_values[index]),
    )


def _is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or type(value).__name__ in ("NAType", "NaTType") or bool(value != value)


def _is_too_large(number: Any) -> bool:
    return bool(abs(number.item() if isinstance(number, np.generic) else number) > MAX_MAGNITUDE)


def _to_level(value: Any) -> Any:
    """Convert `value` to a str, int, float or bool, which JSON can store."""
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is str:
        return value.strip()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else (format_as_text(value) or "").strip()


def _cast_to_string(series: pl.Series) -> pl.Series:
    if isinstance(series.dtype, pl.List | pl.Array):
        escaped = pl.element().str.replace_all(",", ESCAPED_COMMA, literal=True)
        return series.cast(pl.List(pl.String)).list.eval(escaped).list.join(", ")
    return series.cast(pl.String)


def _clean_texts(texts: pl.Series, text_format: ColumnFormat) -> pl.Series:
    """Strip `texts`, and replace the missing-value tokens of `text_format` with null."""
    texts = texts.str.strip_chars()
    candidates = texts.filter(texts.str.len_bytes() <= _MAX_TOKEN_BYTES).unique().to_list()
    missing_tokens = list(filter(text_format.is_missing, candidates))
    return texts.set(texts.is_in(missing_tokens).fill_null(False), None) if missing_tokens else texts
