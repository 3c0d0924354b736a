"""Reading and encoding of further products, in the format and the schema of an existing base."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from emocell.data.cases import Cases
from emocell.data.columns import Column
from emocell.data.designs import convert_number_columns, read_with_schema
from emocell.data.ids import validate_ids
from emocell.data.schema import Schema, map_columns
from emocell.errors import InputError, find_closest_match, format_list, format_suggestion, format_value, warn_input
from emocell.io.catalog import Catalog, infer_catalog
from emocell.io.catalog_format import CatalogFormat, CatalogOptions
from emocell.io.conversion import InvalidCellPolicy
from emocell.io.dataframes import copy_numeric_buffer, is_pandas, to_polars
from emocell.io.parsing import normalize_value
from emocell.io.raw_table import RawTable
from emocell.io.shop_exports import expand_shop_export, has_option_columns


def load_batch(products: Any, schema: Schema, overrides: Mapping[str, Any] | None = None) -> Catalog:
    """Read a table, a mapping or a list of mappings, with the reader options and column formats of `schema`.

    `overrides` are keyword arguments of `read_catalog` for this batch alone. The frame has the column names of
    `schema`. The format covers only the columns that `schema` has not typed yet.
    """
    options = schema.catalog_options.with_overrides(overrides)
    table = read_with_schema(wrap_single_record(products), schema, options)
    if not has_option_columns(schema.columns):  # Else the base stores an export's rows as they are.
        table = expand_shop_export(table)
    if table.frame.is_empty():
        raise InputError("There are no products to retain: the table is empty.")
    schema_names = _match_batch_columns(table.frame.columns, schema)
    frame = pl.DataFrame([table.frame[input_name].alias(name) for input_name, name in schema_names.items()])
    return _parse_columns(table.with_frame(frame), schema, options, "warn_if_rare")


def parse_partition(frame: pl.DataFrame, schema: Schema, row_numbers: pl.Series | None = None) -> pl.DataFrame:
    """Parse rows of the catalog that `schema` was built from. A word among numbers is missing.

    Messages locate each row by `row_numbers`, its 1-based position in the whole catalog.
    """
    table = RawTable(to_polars(frame), "the catalog", line_numbers=row_numbers)
    return _parse_columns(table, schema, schema.catalog_options, "warn").frame


def _parse_columns(table: RawTable, schema: Schema, options: CatalogOptions, on_invalid: InvalidCellPolicy) -> Catalog:
    names = {name: name for name in table.frame.columns if name in schema.columns}
    frame = convert_number_columns(table, schema, names, options, on_invalid)
    untyped_columns = [frame[name] for name in names if schema.columns[name].is_untyped]
    if not untyped_columns:
        return Catalog(frame, CatalogFormat(options))
    inferred = infer_catalog(table.with_frame(pl.DataFrame(untyped_columns)), options, options.text)
    return Catalog(frame.with_columns(inferred.frame.get_columns()), inferred.format)


def _match_batch_columns(input_names: list[str], schema: Schema) -> dict[str, str]:
    """Map each of `input_names` that matches a column of `schema` to that column's name, and report the others."""
    id_columns = () if schema.has_serial_ids else schema.id_columns
    valid_names = dict.fromkeys([*id_columns, *schema.columns])
    input_name_set = set(input_names)
    unmatched_by_key = {normalize_value(name): name for name in valid_names if name not in input_name_set}
    schema_names = {}
    for input_name in input_names:
        name = input_name if input_name in valid_names else unmatched_by_key.pop(normalize_value(input_name), None)
        if name is not None:
            schema_names[input_name] = name

    unknown_names = [name for name in input_names if name not in schema_names]
    for name in unknown_names:
        if (closest_name := find_closest_match(name, unmatched_by_key.values())) is not None:
            raise InputError(
                f"The base has no column {format_value(name)}. Did you mean {format_value(closest_name)}? "
                "If not, drop it."
            )
    if schema.feature_columns.keys().isdisjoint(schema_names.values()):
        raise InputError(
            f"The products have none of the base's features. {format_suggestion('', schema.feature_column_names)}"
        )
    if unknown_names:
        warn_input(f"The base has no column {format_list(unknown_names)}, so that is not stored.")
    if absent_features := [name for name in unmatched_by_key.values() if name in schema.feature_columns]:
        warn_input(f"The products have no {format_list(absent_features)}, so that is stored as missing.")
    return schema_names


def encode_batch(frame: pl.DataFrame, schema: Schema, first_serial: int = 0, n_jobs: int | None = None) -> Cases:
    """Encode `frame` with `schema`. The result's schema has any new levels after the existing ones.

    Columns are matched by exact name, and an absent column is all missing. Serial ids start at `first_serial`.
    """
    input_columns = {series.name: series for series in frame}
    if schema.has_serial_ids:
        serial_ids = pl.int_range(first_serial, first_serial + len(frame), dtype=pl.UInt32, eager=True)
        id_series = [serial_ids.alias(*schema.id_columns)]
    elif absent_ids := [name for name in schema.id_columns if name not in input_columns]:
        raise InputError(f"The products have no {format_list(absent_ids)}. Every product needs an id.")
    else:
        id_series = validate_ids(frame[list(schema.id_columns)]).get_columns()

    def encode_column(name: str) -> tuple[Column, pl.Series]:
        series = input_columns[name] if name in input_columns else pl.Series(name).clear(len(frame))
        return schema.columns[name].encode(series)

    results = map_columns(encode_column, list(schema.columns), len(frame), n_jobs)
    all_series = [*id_series, *(series for _, series in results)]
    encoded_frame = pl.DataFrame([copy_numeric_buffer(series) for series in all_series])
    return Cases(schema.with_columns(column for column, _ in results), encoded_frame)


def wrap_single_record(table: Any) -> Any:
    """Wrap a mapping with a scalar value, or a pandas series, in a list. Return any other `table` unchanged."""
    if is_pandas(table, "Series"):
        return [table.to_dict()]
    is_record = isinstance(table, Mapping) and any(
        isinstance(value, str) or not isinstance(value, Iterable) for value in table.values()
    )
    return [table] if is_record else table
