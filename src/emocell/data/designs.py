"""Encoding of designs, the hypothetical products in a query, in the format and the schema of a base."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import MAX_MAGNITUDE, Array, BoolArray
from emocell.data.columns import HIGH_CARDINALITY, Column, is_collection
from emocell.data.encoded import EncodedFeatures
from emocell.data.schema import Schema, map_columns, resolve_name
from emocell.errors import (
    InputError,
    find_closest_match,
    format_count,
    format_list,
    format_suggestion,
    format_value,
    warn_input,
)
from emocell.io.catalog_format import CatalogOptions
from emocell.io.conversion import InvalidCellPolicy, convert_column
from emocell.io.dataframes import Table, get_pandas_index, is_pandas
from emocell.io.enums import cast_to_enums
from emocell.io.files import read_raw_table
from emocell.io.parsing import is_text, normalize_value
from emocell.io.raw_table import RawTable

type DesignsLike = Table | Mapping[str, object]
"""A table, a mapping from feature to value, or a list of such mappings."""

type EncodedColumns = list[tuple[Column, Array]]

_UNSPECIFIED = float("nan")  # Encoded as missing, and distinguished from the user's NaN by identity.
_MAX_REPORTED_COLUMNS = 3
_MIN_ROWS_FOR_ONE_QUERY = 1_000  # With fewer, a Python loop over the cells is faster.


@dataclass(frozen=True, eq=False)
class Designs:
    """An encoded query."""

    encoded: EncodedFeatures
    is_single: bool  # The query was one mapping, so results omit their first dimension.
    index: Any = None  # The index of the query, if it was a pandas frame.
    complete_values: list[float] | None = None  # By feature, if the query is one mapping with a value for each.


class _ScalarColumns(Mapping[str, Array]):
    """The encoded columns of one design. A search needs none of the arrays, so they are created on access."""

    def __init__(self, scalars: dict[str, float]) -> None:
        self._scalars = scalars  # a code is an int, and a number is a float

    def __getitem__(self, name: str) -> Array:
        scalar = self._scalars[name]
        return np.array([scalar], np.uint32 if type(scalar) is int else float)

    def __iter__(self) -> Iterator[str]:
        return iter(self._scalars)

    def __len__(self) -> int:
        return len(self._scalars)


def read_designs(designs: DesignsLike, schema: Schema, n_jobs: int | None = None) -> Designs:
    """Encode `designs` with `schema`, matching columns by name and ignoring those that are not features.

    Cells are parsed as the catalog's were. A word among numbers is missing and an unknown level is added to the
    result's schema, each with a warning.
    """
    if type(designs) is dict and (exact_design := _try_encode_exact_design(designs, schema)) is not None:
        return exact_design

    source: Any = designs
    is_single = _is_single_design(source)
    is_unspecified: dict[str, BoolArray] = {}
    if is_single or (isinstance(source, list | tuple) and all(map(_is_single_design, source))):
        records = [source] if is_single else source
        row_count = len(records)
        values_by_name = _transpose_records(records, schema)
        columns = _encode_python_values(values_by_name, schema)
        if row_count > 1:
            for name, values in values_by_name.items():
                is_unspecified[name] = np.array([value is _UNSPECIFIED for value in values])
    else:
        row_count, columns = _encode_table(source, schema, n_jobs)

    if not row_count:
        raise InputError("There are no designs: the table is empty.")
    if not columns:
        raise InputError(
            "The query is empty. Give a value for at least one feature: "
            f"{format_list(schema.feature_column_names, 12)}."
        )
    warn_new_levels(schema, [column for column, _ in columns], "A new level counts as unrated.")
    schema = schema.with_columns(column for column, _ in columns)
    arrays = {column.name: array for column, array in columns}
    return Designs(EncodedFeatures(schema, arrays, row_count, is_unspecified), is_single, get_pandas_index(source))


def can_encode_without_polars(designs: object, schema: Schema) -> bool:
    """Return whether `designs` are mappings of Python scalars that need no parsing of numbers or dates."""

    def is_native_value(name: object, value: object) -> bool:
        column = schema.columns.get(name) if isinstance(name, str) else None
        if column is None or column.is_date or column.kind == "vector":
            return False
        is_number = isinstance(value, int | float) and not abs(value) > MAX_MAGNITUDE
        return value is None or is_number or (isinstance(value, str) and column.kind != "number")

    records = designs if isinstance(designs, list | tuple) else [designs]
    return all(
        isinstance(record, Mapping) and all(is_native_value(*item) for item in record.items()) for record in records
    )


def read_with_schema(source: Table, schema: Schema, options: CatalogOptions) -> RawTable:
    """Read `source` without inference. The CSV reader parses only the columns for which `schema` agrees with it."""
    comma_columns = [name for name, column in schema.columns.items() if column.format.decimal == ","]
    return read_raw_table(source, options, [*schema.text_columns, *comma_columns])


def convert_number_columns(
    table: RawTable,
    schema: Schema,
    input_names: Mapping[str, str],
    options: CatalogOptions,
    on_invalid: InvalidCellPolicy,
) -> pl.DataFrame:
    """Return the frame of `table`, with text parsed wherever `schema` expects numbers or dates.

    `input_names` maps the names of the schema's columns to their names in `table`.
    """
    converted = []
    for name, input_name in input_names.items():
        column = schema.columns[name]
        if column.kind == "number" and is_text(cells := table.frame.get_column(input_name)):
            converted.append(
                convert_column(
                    table, cells.cast(pl.String), column.format, options, is_date=column.is_date, on_invalid=on_invalid
                )
            )
    return table.frame.with_columns(converted) if converted else table.frame


def match_columns(
    input_names: Collection[str], schema: Schema, requested_names: Collection[str] | None = None
) -> dict[str, str]:
    """Map each of `requested_names`, by default the feature columns, to its match in `input_names`, if it has one."""
    requested_names = schema.feature_column_names if requested_names is None else requested_names
    input_names = dict.fromkeys(input_names)
    unknown_names = [name for name in input_names if name not in schema.columns and name not in schema.id_columns]
    unknown_by_key = {normalize_value(name): name for name in unknown_names}
    matches = {}
    for name in requested_names:
        input_name = name if name in input_names else unknown_by_key.get(normalize_value(name))
        if input_name is not None:
            matches[name] = input_name

    absent_names = [name for name in requested_names if name not in matches]
    unused_names = [name for name in unknown_names if name not in matches.values()] if absent_names else []
    if unused_names and not matches:
        raise InputError(
            f"The table has none of the features: there is no {format_value(unused_names[0])}. "
            + format_suggestion(unused_names[0], absent_names)
        )
    for name in unused_names:
        if (closest_name := find_closest_match(name, absent_names)) is not None:
            warn_input(
                f"The column {format_value(name)} is not a feature, and is ignored. "
                f"Did you mean {format_value(closest_name)}?"
            )
    return matches


def warn_new_levels(schema: Schema, columns: Sequence[Column], consequence: str) -> None:
    """Issue one warning, ending in `consequence`, about the levels and tags that `columns` have and `schema` lacks."""
    descriptions = []
    for column in columns:
        original = schema.columns[column.name]
        if column is original or column.kind == "color":
            continue
        old_levels = original.levels
        new_levels = column.levels[len(old_levels) :]
        if column.kind == "tags":
            old_levels = tuple(original.tags.values())
            new_tags = replace(column, levels=new_levels).tags
            new_levels = tuple(tag for key, tag in new_tags.items() if key not in original.tags)
        elif column.kind == "hierarchy":
            new_levels = tuple(level for level in new_levels if not original.has_prefix(level))
        if new_levels:
            closest = find_closest_match(new_levels[0], old_levels) if len(old_levels) <= HIGH_CARDINALITY else None
            detail = (
                f"known: {format_list(old_levels)}" if closest is None else f"the closest is {format_value(closest)}"
            )
            descriptions.append(f"{format_value(column.name)} has no level {format_list(new_levels, 3)} ({detail})")
    if descriptions:
        message = "; ".join(descriptions[:_MAX_REPORTED_COLUMNS])
        if (omitted_count := len(descriptions) - _MAX_REPORTED_COLUMNS) > 0:
            message += f", and there are new levels in {format_count(omitted_count, 'more feature')}"
        warn_input(f"{message}. {consequence}")


def _is_single_design(designs: object) -> bool:
    return isinstance(designs, Mapping) or is_pandas(designs, "Series")


def _try_encode_exact_design(design: dict[Any, Any], schema: Schema) -> Designs | None:
    """Encode a `design` of plain numbers and exactly spelled levels, ten times faster. Return None for any other."""
    columns = schema.feature_columns
    scalars: dict[str, float] = {}
    is_complete = len(design) == len(schema.features)
    for name, value in design.items():
        column = columns.get(name)
        if column is None:
            return None
        if type(value) is str and (code := column.codes_by_spelling.get(value)):
            scalars[name] = code
            is_complete = is_complete and column.kind == "category"
        elif (
            column.kind == "number"
            and not column.is_date
            and type(value) in (int, float)
            and abs(value) < MAX_MAGNITUDE
        ):
            scalars[name] = float(value)
        else:
            return None
    if not scalars:
        return None
    complete_values = [*map(scalars.__getitem__, columns)] if is_complete else None
    return Designs(EncodedFeatures(schema, _ScalarColumns(scalars), 1), True, None, complete_values)


def _transpose_records(records: Sequence[Any], schema: Schema) -> dict[str, list[Any]]:
    """Return the values of `records` by column name, with `_UNSPECIFIED` where a record omits the column."""
    values_by_name: dict[str, list[Any]] = {}
    for row_index, record in enumerate(records):
        for key, value in record.items():
            name = key
            if key not in schema.columns:
                name = resolve_name(key, [*schema.columns, *schema.id_columns], "Design", "feature")
            if name not in values_by_name:
                values_by_name[name] = [_UNSPECIFIED] * len(records)
            values_by_name[name][row_index] = value
    return values_by_name


def _encode_python_values(values_by_name: Mapping[str, list[Any]], schema: Schema) -> EncodedColumns:
    columns: EncodedColumns = []
    for name in filter(values_by_name.__contains__, schema.feature_column_names):
        column = schema.columns[name]
        values = values_by_name[name]
        if column.kind not in ("tags", "vector") and (collections := list(filter(is_collection, values))):
            raise InputError(
                f"A design has one value of {format_value(name)}, not {collections[0]}. Pass a list of designs."
            )
        if column.kind == "number":
            columns.append((column, column.encode_numbers(values, schema.catalog_options, "warn")))
        elif not column.has_levels:
            columns.append((column, column.encode_texts_or_vectors(values)))
        else:
            column, codes = column.encode_levels(values)
            columns.append((column, np.array(codes, np.uint32)))
    return columns


def _encode_exact_spellings(frame: pl.DataFrame, schema: Schema, input_names: Mapping[str, str]) -> dict[str, Array]:
    """Return the codes of the text columns whose cells all spell a level exactly."""
    if len(frame) < _MIN_ROWS_FOR_ONE_QUERY:
        return {}
    dtypes = {
        input_name: dtype
        for name, input_name in input_names.items()
        if frame.get_column(input_name).dtype == pl.String and (dtype := schema.columns[name].enum_dtype) is not None
    }
    columns = cast_to_enums(frame, dtypes)
    codes = {
        name: columns[input_name].to_physical() for name, input_name in input_names.items() if input_name in columns
    }
    return {name: (series.fill_null(0) if series.has_nulls() else series).to_numpy() for name, series in codes.items()}


def _encode_table(source: Table, schema: Schema, n_jobs: int | None) -> tuple[int, EncodedColumns]:
    """Return the row count of `source`, and its encoded feature columns."""
    table = read_with_schema(source, schema, schema.catalog_options)
    input_names = match_columns(table.frame.columns, schema)
    frame = convert_number_columns(table, schema, input_names, schema.catalog_options, "warn")
    exact_codes = _encode_exact_spellings(frame, schema, input_names)

    def encode_column(name: str) -> tuple[Column, Array]:
        if name in exact_codes:
            return schema.columns[name], exact_codes[name]
        return schema.columns[name].encode_as_array(frame.get_column(input_names[name]))

    return len(frame), map_columns(encode_column, list(input_names), len(frame), n_jobs)
