"""Shopify and WooCommerce product exports, which write a product's fields once for all of its variants."""

import re
from collections.abc import Collection, Iterable

import polars as pl

from emocell.errors import format_list, warn_input
from emocell.io.parsing import is_text, normalize_value
from emocell.io.raw_table import RawTable, check_column_count

_OPTION_REGEX = re.compile(r"(?i)((?:option|attribute) ?\d+) (.+)")
_SHOPIFY_KEY_NAMES = ("handle", "url handle")
_SHOPIFY_VARIANT_REGEX = re.compile(r"(?i)^variant |price|cost|sku|barcode|^option\d value")
_SHOPIFY_PLACEHOLDER = "Default Title"  # The option value of a product that has no variants.
_WOOCOMMERCE_TYPE_PATTERN = r"^(?:simple|variable|variation|grouped|external)\b"  # Unlike headers, never translated.
_TYPE_SAMPLE_SIZE = 20


def expand_shop_export(table: RawTable) -> RawTable:
    """Return a shop's export with a complete row for each variant and a column for each option; else `table`."""
    names_by_key = {normalize_value(name): name for name in table.frame.columns}
    handle_name = next((names_by_key[key] for key in _SHOPIFY_KEY_NAMES if key in names_by_key), None)
    if handle_name and "title" in names_by_key:
        return _pivot_options(_expand_shopify(_replace_empty_cells(table), handle_name, names_by_key["title"]))
    if type_name := _find_woocommerce_type(table.frame):
        return _expand_woocommerce(_pivot_options(_replace_empty_cells(table)), type_name)
    return table


def has_option_columns(names: Iterable[str]) -> bool:
    """Return whether `names` include a pair such as "Option1 Name" and "Option1 Value", which expansion replaces."""
    return bool(_find_option_pairs(names))


def _replace_empty_cells(table: RawTable) -> RawTable:
    return table.with_frame(
        table.frame.with_columns(pl.col(pl.String).replace("", None), pl.col(pl.Float32, pl.Float64).fill_nan(None))
    )


def _expand_shopify(table: RawTable, handle_name: str, title_name: str) -> RawTable:
    """Complete the rows that have a handle and no title from the handle's titled row."""
    frame = table.frame
    titled_rows = frame[title_name].is_not_null().arg_true()
    parent_rows = _find_parent_rows(frame[handle_name], frame[handle_name].gather(titled_rows), titled_rows)
    parent_rows = parent_rows.set(frame[title_name].is_not_null(), None)
    is_variant = parent_rows.is_not_null()
    if not is_variant.any():
        return table

    def is_product_field(column: pl.Series) -> bool:
        own_cells = column.filter(is_variant)
        is_constant = own_cells.is_null() | own_cells.eq_missing(column.gather(parent_rows.drop_nulls()))
        return is_constant.all() and not _SHOPIFY_VARIANT_REGEX.search(column.name)

    image_names = [name for name in frame.columns if "image" in name.lower()]
    product_names = [column.name for column in frame if column.name not in image_names and is_product_field(column)]
    is_image_only = is_variant
    for column in frame.drop(*image_names, *product_names):
        is_image_only &= column.is_null()
    table = _inherit_fields(table, parent_rows.set(is_image_only, None), product_names)
    return table.drop_rows(is_image_only, "as further images of a product")


def _find_woocommerce_type(frame: pl.DataFrame) -> str | None:
    """Return the column of product types, which follows the id in an export and is the first in a template."""
    for column in frame.head(_TYPE_SAMPLE_SIZE).get_columns()[:2]:
        if is_text(column) and column.cast(pl.String).str.contains(_WOOCOMMERCE_TYPE_PATTERN).mean() == 1:
            return column.name
    return None


def _expand_woocommerce(table: RawTable, type_name: str) -> RawTable:
    """Complete each variation from the variable product that it refers to, by SKU or as "id:12"."""
    frame = table.frame
    types = frame[type_name].cast(pl.String).fill_null("")
    variable_rows = types.str.starts_with("variable").arg_true()
    is_variation = types.str.starts_with("variation")
    if variable_rows.is_empty() or not is_variation.any():
        return table

    type_index = frame.get_column_index(type_name)
    id_names = frame.columns[:type_index]
    sku_names = frame.columns[type_index + 1 : type_index + 2]
    parents = frame[variable_rows]
    keys = [
        *("id:" + parents[name].cast(pl.String) for name in id_names),
        *(parents[name].cast(pl.String) for name in sku_names),
    ]
    # The reference is empty in the rows of the parents.
    candidates = [
        _find_parent_rows(column, pl.concat(keys), pl.concat([variable_rows] * len(keys))).set(~is_variation, None)
        for column in frame
        if not column.dtype.is_nested() and not parents[column.name].count() and keys
    ]
    parent_rows = max(candidates, key=pl.Series.count, default=None)
    if parent_rows is None or not parent_rows.count():
        return table
    table = _inherit_fields(table, parent_rows, [name for name in frame.columns if name not in id_names + sku_names])
    is_parent = pl.int_range(frame.height, dtype=pl.UInt32, eager=True).is_in(parent_rows.implode())
    return table.drop_rows(is_parent, "as the parents of variations")


def _find_parent_rows(references: pl.Series, keys: pl.Series, rows: pl.Series) -> pl.Series:
    """Return for each of `references` the first of `rows` whose entry in `keys` equals it, or null."""
    parents = pl.DataFrame({"key": keys.cast(pl.String), "row": rows}).unique("key", keep="first")
    return references.cast(pl.String).to_frame("key").join(parents, "key", "left", maintain_order="left")["row"]


def _inherit_fields(table: RawTable, parent_rows: pl.Series, names: Collection[str]) -> RawTable:
    """Fill the empty cells of the columns `names` from `parent_rows`, which is null for a row without a parent."""
    frame = table.frame
    filled = [frame[name].zip_with(frame[name].is_not_null(), frame[name].gather(parent_rows)) for name in names]
    if changed_names := [column.name for column in filled if column.count() > frame[column.name].count()]:
        location = table.format_location(parent_rows.is_not_null().arg_true())
        warn_input(f"{location}: read as variants, which inherit {format_list(changed_names)} from their product.")
    return table.with_frame(frame.with_columns(filled))


def _find_option_pairs(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return the name column and the value column of each slot, such as "option1"."""
    slots: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _OPTION_REGEX.fullmatch(name):
            slots.setdefault(match[1].lower(), {})[match[2].lower().removesuffix("(s)")] = name
    return {slot: (pair["name"], pair["value"]) for slot, pair in slots.items() if {"name", "value"} <= pair.keys()}


def _pivot_options(table: RawTable) -> RawTable:
    """Replace the option slots by a column for each option, since one slot holds sizes here and colours there."""
    frame = table.frame
    pairs = _find_option_pairs(frame.columns)
    if not pairs:
        return table
    slot_names = [
        name for name in frame.columns if (match := _OPTION_REGEX.fullmatch(name)) and match[1].lower() in pairs
    ]
    other_keys = {normalize_value(name) for name in frame.columns if name not in slot_names}
    options: dict[str, pl.Series] = {}
    for name_column, value_column in pairs.values():
        values = frame[value_column].cast(pl.String).replace(_SHOPIFY_PLACEHOLDER, None)
        option_names = frame[name_column].cast(pl.String).str.strip_chars().set(values.is_null(), None)
        distinct_names = option_names.drop_nulls().unique(maintain_order=True)
        check_column_count(frame.width + len(options) + len(distinct_names), table.name)
        for name in distinct_names:
            key = normalize_value(name)
            is_usable = key not in other_keys and re.match(r"\w", name)
            column = options.get(key, values.clear(len(values)).alias(name if is_usable else f"option {name}"))
            options[key] = column.zip_with(option_names.ne_missing(name), values)
    if options:
        names = [column.name for column in options.values()]
        warn_input(f"{table.name}: each option is read as a column: {format_list(names)}.")
    return table.with_frame(frame.drop(slot_names).with_columns(options.values()))
