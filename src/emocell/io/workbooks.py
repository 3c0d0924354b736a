"""Reading of one sheet of an Excel or OpenDocument workbook."""

import io
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl

from emocell.arrays import IntArray
from emocell.errors import (
    Argument,
    InputError,
    format_list,
    format_suggestion,
    format_value,
    import_optional,
    warn_input,
)
from emocell.io.delimited import strip_cells
from emocell.io.parsing import find_ambiguous_numbers
from emocell.io.raw_table import RawTable, format_location
from emocell.io.table_body import extract_table_body
from emocell.io.table_detection import HEADER_SEARCH_ROWS, Header, find_header
from emocell.io.worksheets import MergedRange, SheetLayout, scan_layouts

ZIP_SIGNATURE = b"PK\x03\x04"
WORKBOOK_SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")

MAX_SPARSE_CELLS = 20_000_000
"""The limit on the range of a sheet that is under `_MIN_DENSITY`. fastexcel allocates 32 bytes for each cell in it."""

_MIN_DENSITY = 0.05


def read_workbook(data: bytes, name: str, sheet: str | int | None, max_bytes: int) -> RawTable:
    """Read `sheet` of the workbook `data`, or else its first sheet that contains a table.

    `max_bytes` limits the uncompressed size of the workbook.
    """
    fastexcel = import_optional("fastexcel", "excel")
    import_optional("pyarrow", "excel")  # fastexcel reports formula errors only through Arrow.
    try:
        layouts = _scan_archive(data, name, max_bytes) if data.startswith(ZIP_SIGNATURE) else {}
        workbook = fastexcel.read_excel(data)
        for part_name in layouts.keys() - set(workbook.sheet_names):  # Any sheet may load such a part.
            _check_density(layouts[part_name], f"{name}, {part_name}")
        sheet_name = (
            _find_table_sheet(workbook, layouts, name) if sheet is None else _resolve_sheet(workbook, sheet, name)
        )
        layout = layouts.get(sheet_name, SheetLayout())
        _check_density(layout, f"{name}, sheet {format_value(sheet_name)}")
        return _read_sheet(workbook, sheet_name, layout.merged_ranges, name)
    except InputError:
        raise
    except BaseException as error:
        format_errors = (
            fastexcel.FastExcelError,
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            RuntimeError,
            ValueError,
            KeyError,
            ParseError,
            struct.error,
        )
        # A corrupt file can also cause a Rust panic, whose exception class cannot be imported.
        if not isinstance(error, format_errors) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"{name} is not a workbook that can be opened. Save it again as .xlsx or CSV.") from error


def _scan_archive(data: bytes, name: str, max_bytes: int) -> dict[str, SheetLayout]:
    """Return the layouts of the sheets in the zipped workbook `data`. Raise if it is too large to load."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [member for member in archive.infolist() if "/media/" not in member.filename]
        if sum(member.file_size for member in members) > max_bytes:
            raise InputError(
                f"{name} is over {max_bytes / 2**30:g} GB uncompressed, the limit. Save it as Parquet or as CSV."
            )
        return scan_layouts(archive)


def _is_too_sparse(layout: SheetLayout) -> bool:
    return layout.height * layout.width > max(MAX_SPARSE_CELLS, layout.cell_count / _MIN_DENSITY)


def _check_density(layout: SheetLayout, location: str) -> None:
    """Raise if loading a sheet could exhaust memory, which would abort the process."""
    if _is_too_sparse(layout):
        raise InputError(
            f"{location}: the range {layout.format_range()} has {layout.height * layout.width:,} cells, of which "
            f"{layout.cell_count:,} have content. The limit for so sparse a sheet is {MAX_SPARSE_CELLS:,}. "
            "Delete the cells outside the table."
        )


def _resolve_sheet(workbook: Any, sheet: str | int, name: str) -> str:
    """Return the name of `sheet`, which is a name or a 1-based index. A string is tried as a name first."""
    sheet_names: list[str] = workbook.sheet_names
    if isinstance(sheet, str) and sheet in sheet_names:
        return sheet
    names_by_index = {str(index): sheet_name for index, sheet_name in enumerate(sheet_names, 1)}
    if str(sheet) not in names_by_index:
        raise InputError(
            f"{name} has no sheet {format_value(sheet)}. {format_suggestion(sheet, sheet_names)}", parameter="sheet"
        )
    return names_by_index[str(sheet)]


def _find_table_sheet(workbook: Any, layouts: Mapping[str, SheetLayout], name: str) -> str:
    """Return the first visible sheet that is not a cover or notes, which have one column or are relatively small."""
    sizes: dict[str, int] = {}
    non_empty_names = []
    for sheet_name in workbook.sheet_names:
        if sheet_name in layouts and _is_too_sparse(layouts[sheet_name]):
            sizes[sheet_name] = layouts[sheet_name].cell_count
            non_empty_names.append(sheet_name)
            continue
        sheet = workbook.load_sheet(sheet_name, header_row=None, dtypes="string")
        sizes[sheet_name] = sheet.height * (sheet.width - 1) if sheet.visible == "visible" else 0
        if sheet.height:
            non_empty_names.append(sheet_name)
    if not sizes:
        raise InputError(f"{name} has no sheets.")
    min_size = min(max(sizes.values()) / 10, 200)
    selected_name = next(sheet_name for sheet_name, size in sizes.items() if size >= min_size)
    if other_names := [sheet_name for sheet_name in non_empty_names if sheet_name != selected_name]:
        warn_input(
            t"{name}: sheet {format_value(selected_name)} is read, and not {format_list(other_names)}. "
            t"Select another with {Argument('sheet')}."
        )
    return selected_name


def _read_sheet(workbook: Any, sheet_name: str, merged_ranges: list[MergedRange], name: str) -> RawTable:
    sheet = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string")
    record_batch, cell_errors = sheet.to_arrow_with_errors()
    cells = strip_cells(pl.DataFrame(record_batch))
    header = find_header([list(row) for row in cells.head(HEADER_SEARCH_ROWS).fill_null("").rows()], name)
    row_numbers = pl.int_range(1, cells.height + 1, eager=True)
    header.warn_skipped_rows(name, "row", row_numbers.head(HEADER_SEARCH_ROWS).to_list())
    _warn_formula_errors(cell_errors.errors if cell_errors else [], header, name)
    body = _restore_stored_numbers(cells[header.body_start :], workbook, sheet_name, header.body_start)
    column_names = {column.absolute_index: column.name for column in sheet.selected_columns}
    body = _fill_merged_cells(body, merged_ranges, column_names, header.body_start)
    return extract_table_body(RawTable(body, name, "row", row_numbers[header.body_start :]), header.names)


def _fill_merged_cells(
    body: pl.DataFrame, merged_ranges: list[MergedRange], column_names: Mapping[int, str], body_start: int
) -> pl.DataFrame:
    """Copy the value of each merged range that starts in `body` to its other rows."""
    source_rows: dict[str, IntArray] = {}
    for column_index, start_row, stop_row in merged_ranges:
        if start_row >= body_start and stop_row > start_row + 1 and (name := column_names.get(column_index)):
            if name not in source_rows:
                source_rows[name] = np.arange(body.height)
            source_rows[name][start_row - body_start : stop_row - body_start] = start_row - body_start
    return body.with_columns(body[name].gather(rows) for name, rows in source_rows.items())


def _restore_stored_numbers(body: pl.DataFrame, workbook: Any, sheet_name: str, body_start: int) -> pl.DataFrame:
    """Reload the stored fractions of `body`. As text they lose digits, and 1.234 could be read as 1234."""
    indices = {index for index, column in enumerate(body) if column.str.contains(r"^-?\d+\.\d+$|^-?0$").any()}
    if not indices:
        return body
    # fastexcel converts numerals in text to floats, but only stored numbers to booleans.
    floats, booleans = (
        workbook.load_sheet(
            sheet_name,
            header_row=None,
            skip_rows=body_start,
            dtypes=dtype,
            use_columns=lambda column: column.index in indices,
        ).to_polars()
        for dtype in ("float", "boolean")
    )
    columns = []
    for column in floats:
        cells = body[column.name]
        numbers = column.set(booleans[column.name].is_null() | cells.is_in(["true", "false"]).fill_null(True), None)
        is_fraction = (numbers % 1 != 0).fill_null(False)
        if is_fraction.any() and numbers.count() == cells.count():
            columns.append(numbers)
        elif is_fraction.any() and 2 * numbers.count() >= cells.count():
            texts = numbers.cast(pl.String)
            is_ambiguous = texts.is_in(find_ambiguous_numbers(texts).implode()).fill_null(False)
            columns.append((texts + "0").zip_with(is_ambiguous, texts).zip_with(is_fraction, cells).alias(column.name))
    return body.with_columns(columns)


def _warn_formula_errors(cell_errors: list[Any], header: Header, name: str) -> None:
    row_numbers_by_column = defaultdict(list)
    for error in cell_errors:
        row_index, column_index = error.offset_position
        row_numbers_by_column[column_index].append(row_index + 1)
    for column_index, row_numbers in row_numbers_by_column.items():
        column_name = header.names[column_index] or f"column {column_index + 1}"
        warn_input(
            f"{format_location(name, 'row', row_numbers)}: {format_value(column_name)} has a formula error, "
            "such as #DIV/0!; read as missing."
        )
