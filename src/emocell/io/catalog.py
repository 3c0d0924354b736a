"""The catalog reader: from a file or a frame to a typed frame, and the format that was inferred."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from emocell.errors import Argument, format_value, warn_input
from emocell.fork_proxy import fork_safe
from emocell.io.catalog_format import CatalogFormat, CatalogOptions, ColumnFormat
from emocell.io.categories import Categories, declare_categories, format_numeric_categories
from emocell.io.dataframes import Table
from emocell.io.enums import cast_to_enums
from emocell.io.files import read_raw_table
from emocell.io.lists import detect_list_separator, split_lists
from emocell.io.parsing import VERBATIM_DTYPE, normalize_value, take_strided
from emocell.io.raw_table import RawTable
from emocell.io.shop_exports import expand_shop_export
from emocell.io.type_inference import (
    clean_text_columns,
    collect_levels,
    infer_types,
    protect_text_column,
    warn_case_variants,
)
from emocell.validation import as_list

__all__ = ["Catalog", "Table", "infer_catalog", "load_catalog", "read_catalog", "read_typed_frame"]

_DICTIONARY_SAMPLE_SIZE = 2000
_MAX_DICTIONARY_SIZE = 200


@dataclass(frozen=True, eq=False)
class Catalog:
    """A typed frame with null for every missing value, how its source was written, and what it declared."""

    frame: pl.DataFrame
    format: CatalogFormat
    categories: Categories = field(default_factory=dict)


@fork_safe
def read_catalog(
    path: Table,
    *,
    text: Collection[str] = (),
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    skip_broken: bool = False,
) -> pl.DataFrame:
    """Read a table of products, and infer the type of each column.

    Parameters
    ----------
    path : path or frame
        A CSV, TSV or JSON Lines file, optionally gzipped or zipped; an Excel or OpenDocument workbook; a Parquet file
        or directory; a pandas, Polars or Arrow frame; a mapping of columns; or a list of records.
    text : list of str, default=()
        Columns to keep as text. Only their empty cells are missing.
    sheet : str or int, optional
        The name or 1-based index of a workbook's sheet. By default, the first sheet that contains a table.
    encoding : str, optional
        The encoding of a text file. By default, it is detected.
    separator : str, optional
        The field separator of a text file. By default, it is detected.
    decimal : {".", ","}, optional
        The decimal mark of ambiguous numbers such as 1,250. By default, it is inferred from the other cells.
    day_first : bool, optional
        Whether 01/02/2024 is in February. By default, it is inferred from the other dates.
    skip_broken : bool, default=False
        Whether to drop malformed lines, such as those with too many fields, instead of raising an error.

    Returns
    -------
    polars.DataFrame of shape (n_products, n_columns)
        Text, number, date, boolean and list columns, with null for missing values. A text column that contains
        numerals, dates, separators or tokens such as "NA" is `Categorical`, so that no later call parses it again.
        An ordered categorical is an `Enum`.

    Raises
    ------
    InputError
        If the file is missing, malformed or over a size limit, or a decimal mark or day order is ambiguous.

    Warns
    -----
    InputWarning
        For everything that is dropped or reinterpreted, such as a title, a totals row or a word among numbers.

    Examples
    --------
    >>> read_catalog({"id": ["007", "008"], "weight": ["1,5", "n/a"], "trim": [" None", "#N/A"]}).rows()
    [('007', 1.5, 'None'), ('008', None, None)]
    """
    options = CatalogOptions(encoding, separator, sheet, decimal, day_first, skip_broken, tuple(as_list(text)))
    table = expand_shop_export(read_raw_table(path, options, options.text))
    frame, _ = infer_types(table, options, [*options.text, *table.categories])
    frame = format_numeric_categories(frame, table.categories)
    levels = collect_levels(frame)
    frame = clean_text_columns(frame, table.name, options.text, levels)
    frame, separators = _split_list_columns(table, frame, levels, options.text)
    frame = frame.with_columns(
        [protect_text_column(frame[name], levels[name]) for name in levels if name not in separators]
    )
    return declare_categories(frame, table.categories)


def load_catalog(
    source: Table, options: CatalogOptions | None = None, *, id_columns: object = (), kinds: object = None
) -> Catalog:
    """Read `source` like `read_catalog`, and return the inferred format with the frame.

    `id_columns` and `kinds` are the unvalidated `id` and `kinds` arguments of `CaseBase`. Id columns are kept verbatim,
    and columns of any kind except "number" are not parsed.
    """
    options = options or CatalogOptions()
    verbatim_names = [*options.text, *map(str, as_list(id_columns))]
    kinds = kinds if isinstance(kinds, Mapping) else {}
    declared_names = [name for name, kind in kinds.items() if kind != "number"]
    tag_names = [name for name, kind in kinds.items() if normalize_value(kind) == "tags"]
    table = expand_shop_export(read_raw_table(source, options, [*verbatim_names, *declared_names]))
    number_keys = {normalize_value(name) for name, kind in kinds.items() if kind == "number"}
    categories = {name: order for name, order in table.categories.items() if normalize_value(name) not in number_keys}
    return infer_catalog(replace(table, categories=categories), options, verbatim_names, declared_names, tag_names)


def read_typed_frame(source: Table, *, text: Collection[str] = ()) -> pl.DataFrame:
    """Read a table that is not a catalog, such as points or a similarity matrix, with the default options."""
    options = CatalogOptions()
    table = read_raw_table(source, options, text)
    frame, _ = infer_types(table, options, text)
    return clean_text_columns(frame, table.name, text)


def infer_catalog(
    table: RawTable,
    options: CatalogOptions,
    verbatim_names: Collection[str],
    text_names: Collection[str] = (),
    tag_names: Collection[str] = (),
) -> Catalog:
    """Infer the type and the format of each column of `table`.

    Columns in `verbatim_names` or `text_names` stay text. Missing-value tokens are replaced only in the latter.
    Those that are also in `tag_names` are split into lists.
    """
    frame, formats = infer_types(table, options, [*verbatim_names, *text_names, *table.categories])
    frame = _dictionary_encode(format_numeric_categories(frame, table.categories))
    levels = collect_levels(frame)
    frame = clean_text_columns(frame, table.name, verbatim_names, levels)
    frame, separators = _split_list_columns(table, frame, levels, [*verbatim_names, *text_names], tag_names)

    if table.separator is not None:
        # The CSV reader has already parsed these columns, which it does only if they have decimal points.
        formats |= {column.name: ColumnFormat(decimal=".") for column in table.frame if column.dtype.is_float()}
    decimal_marks = {column_format.decimal for column_format in formats.values()} - {None}
    default_mark = decimal_marks.pop() if len(decimal_marks) == 1 else None

    verbatim_keys = set(map(normalize_value, verbatim_names))
    text_keys = verbatim_keys | set(map(normalize_value, text_names))
    for name, dtype in frame.schema.items():
        key = normalize_value(name)
        column_format = formats.get(name, ColumnFormat())
        if dtype == pl.List(pl.String):
            column_format = ColumnFormat(is_text=True, list_separator=separators.get(name, ","))
        elif name in levels:
            column_format = ColumnFormat.from_levels(levels[name])
            if key not in verbatim_keys and len(levels[name]) <= _MAX_DICTIONARY_SIZE:
                warn_case_variants(f"{table.name}: {format_value(name)}", levels[name])
        elif dtype.is_numeric() and not column_format.decimal:
            column_format = replace(column_format, decimal=default_mark)
        if key in text_keys:
            column_format = replace(column_format, is_text=True, is_verbatim=key in verbatim_keys)
        formats[name] = replace(column_format, decimal=options.decimal) if options.decimal else column_format
    return Catalog(frame, CatalogFormat(options, formats), table.categories)


def _split_list_columns(
    table: RawTable,
    frame: pl.DataFrame,
    levels: Mapping[str, set[str]],
    text_names: Collection[str],
    tag_names: Collection[str] = (),
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Split the text columns of `frame` that hold lists, except `text_names`. Also return their separators."""
    text_keys = {"id", *map(normalize_value, text_names)}
    tag_keys = set(map(normalize_value, tag_names))
    separators = {}
    columns = []
    for name, column_levels in levels.items():
        is_declared = normalize_value(name) in tag_keys
        is_text = (
            normalize_value(name) in text_keys
            or table.categories.get(name)
            or table.frame[name].dtype == VERBATIM_DTYPE
        )
        if (is_text and not is_declared) or not (
            separator := detect_list_separator(column_levels, is_declared=is_declared)
        ):
            continue
        separators[name] = separator
        columns.append(split_lists(frame[name], separator))
        if not is_declared and separator == "," and all(level.replace(",", "").isdigit() for level in column_levels):
            example = max(sorted(column_levels), key=len)
            warn_input(
                t"{table.name}: {format_value(name)} is read as lists, such as {format_value(example)}. "
                t"If it holds codes, pass {Argument('text', [name], 'read_catalog')}."
            )
    return frame.with_columns(columns) if columns else frame, separators


def _dictionary_encode(frame: pl.DataFrame) -> pl.DataFrame:
    """Cast long string columns with few levels to `Enum`, so that cleaning and encoding share one pass over them.

    The order of the categories has no meaning.
    """
    if frame.height <= _DICTIONARY_SAMPLE_SIZE:
        return frame
    dtypes = {}
    for column in frame.get_columns():
        if isinstance(column.dtype, pl.String | pl.Categorical) and column.dtype != VERBATIM_DTYPE:
            sample = take_strided(column, frame.height // _DICTIONARY_SAMPLE_SIZE | 1)
            levels = sample.cast(pl.String).unique().drop_nulls()
            if len(levels) <= _MAX_DICTIONARY_SIZE:
                dtypes[column.name] = pl.Enum(levels)
    # A column with a level that the sample missed stays a string.
    return frame.with_columns(list(cast_to_enums(frame, dtypes).values()))
