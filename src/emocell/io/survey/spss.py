"""Reading of SPSS system files, with their variable labels, value labels and user-missing values."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from emocell.errors import InputError, import_optional
from emocell.io.dataframes import to_polars
from emocell.io.parsing import format_as_text, map_values
from emocell.io.raw_table import RawTable, check_column_count
from emocell.io.survey.answers import DECLINED_CELL, is_declined, parse_numbered_label
from emocell.io.survey.column_names import PRODUCT_NAME, find_name, matches_role
from emocell.io.survey.header_rows import merge_question_row
from emocell.io.survey.options import SurveyOptions
from emocell.io.survey.wide_format import CatalogIds

type _ValueLabels = Mapping[float | str, str]


def is_spss_path(source: object) -> bool:
    """Return whether `source` is the path of an existing .sav or .zsav file."""
    return (
        isinstance(source, str | os.PathLike)
        and Path(source).suffix.lower() in (".sav", ".zsav")
        and Path(source).expanduser().is_file()
    )


def read_spss(source: Any, options: SurveyOptions, catalog_ids: CatalogIds) -> RawTable:
    """Read the file `source`. A variable keeps its codes, unless its labels name products, segments or numbers."""
    pyreadstat = import_optional("pyreadstat", "spss")
    path = Path(source).expanduser()
    try:
        frame, metadata = pyreadstat.read_sav(
            path, user_missing=True, encoding=options.encoding, output_format="polars"
        )
    except (OSError, UnicodeError, pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"{source} cannot be read ({error}). Give the path of a complete SPSS file.") from error
    codes = frame.columns
    check_column_count(len(codes), path.name)
    names = merge_question_row(codes, [" ".join((label or "").split()) for label in metadata.column_labels], [])
    name_counts = Counter(names)
    option_names = {find_name(name, codes) for name in (*options.list_names(), *options.scale_renames)}

    columns = []
    for column, name in zip(to_polars(frame), names, strict=True):
        labels = metadata.variable_value_labels.get(column.name, {})
        missing_ranges = metadata.missing_ranges.get(column.name, [])
        name = column.name if column.name in option_names or name_counts[name] > 1 else name
        columns.append(_decode_variable(column.alias(name), labels, missing_ranges, options, catalog_ids))
    table = RawTable(pl.DataFrame(columns), path.name)
    return replace(table, line_numbers=table.get_line_numbers())


def _decode_variable(
    column: pl.Series,
    labels: _ValueLabels,
    missing_ranges: Sequence[Mapping[str, Any]],
    options: SurveyOptions,
    catalog_ids: CatalogIds,
) -> pl.Series:
    """Return `column` as a text export would have it: with labels where they matter, and "n/a" for a missing code."""
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        return column
    values = column.drop_nulls().unique()
    if not labels and not missing_ranges:
        is_integral = column.dtype.is_float() and (values.cast(pl.Int64, strict=False) == values).all(
            ignore_nulls=False
        )
        return column.cast(pl.Int64) if is_integral else column

    def is_missing(value: Any) -> bool:
        is_declared = any(bounds["lo"] <= value <= bounds["hi"] for bounds in missing_ranges)
        return is_declared or (value in labels and (is_declined(labels[value]) or labels[value] in options.missing))

    labels_in_use = {value: label for value, label in labels.items() if not is_missing(value)}
    is_key = find_name(column.name, (*options.product, *options.segments)) or matches_role(column.name, PRODUCT_NAME)
    if not _prefers_labels(column.name, labels_in_use, bool(is_key), options, catalog_ids):
        labels_in_use = {}
    missing_cell = None if is_key else DECLINED_CELL
    cells = [
        missing_cell if is_missing(value) else labels_in_use.get(value) or format_as_text(value) for value in values
    ]
    return map_values(column, values, pl.Series(cells, dtype=pl.String))


def _prefers_labels(
    name: str, labels: _ValueLabels, is_key: bool, options: SurveyOptions, catalog_ids: CatalogIds
) -> bool:
    """Return whether the `labels` of variable `name`, and not its codes, are what the reader needs."""
    if not labels or find_name(name, options.segments):
        return True
    if catalog_ids and catalog_ids.compute_match_rate(pl.Series(list(labels.values()))) > 0.5:
        return True
    if is_key:
        return not catalog_ids
    if any(all(label in scale for label in labels.values()) for scale in options.answers.values()):
        return True
    # Qualtrics numbers choices in the order in which they were created, whatever numbers they display.
    return len(labels) > 2 and all(label.isdecimal() or parse_numbered_label(label) for label in labels.values())
