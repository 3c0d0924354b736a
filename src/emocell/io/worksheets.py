"""What fastexcel does not report about the sheets of a zipped workbook: their used range and their merged cells."""

import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple
from xml.etree import ElementTree

_CHUNK_BYTES = 1 << 22
# The start tag of a cell that has content, with its column letters and row number.
_CELL_REGEX = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*?\s)?r=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""")
_MERGE_REGEX = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

# Record types of the binary format.
_ROW_RECORD = 0
_CELL_RECORDS = range(2, 12)
_SHEET_RECORD = 156
_MERGE_RECORD = 176


class MergedRange(NamedTuple):
    """The first column of a merged range, with 0-based indices."""

    column: int
    start_row: int
    stop_row: int


@dataclass
class SheetLayout:
    """The extent from A1 of a sheet's cells that have content, their count, and the sheet's merged ranges."""

    height: int = 0
    width: int = 0
    cell_count: int = 0
    merged_ranges: list[MergedRange] = field(default_factory=list)

    def format_range(self) -> str:
        """Format the extent as in "A1:T900"."""
        letters = ""
        index = self.width
        while index:
            index, remainder = divmod(index - 1, 26)
            letters = chr(ord("A") + remainder) + letters
        return f"A1:{letters}{self.height}"


def scan_layouts(archive: zipfile.ZipFile) -> dict[str, SheetLayout]:
    """Return the layouts by sheet name. A part that does not belong to exactly one sheet has its path as key."""
    if "content.xml" in archive.namelist() and not any(name.startswith("xl/") for name in archive.namelist()):
        return _scan_ods(archive)
    sheet_names = _map_parts_to_sheets(archive)
    layouts: dict[str, SheetLayout] = {}
    for member in archive.infolist():
        path = member.filename.lower()
        is_binary_sheet = path.endswith(".bin") and (path in sheet_names or "sheets/" in path)
        if is_binary_sheet or path.endswith(".xml") or path in sheet_names:
            with archive.open(member) as file:
                layout = _scan_binary(file.read()) if is_binary_sheet else _scan_xml(file)
            key = sheet_names.get(path, member.filename)
            layouts[f"{member.filename} {len(layouts)}" if key in layouts else key] = layout
    return layouts


def _map_parts_to_sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the name of the sheet in each part, by lower-case path."""
    part_names = archive.namelist()
    if "xl/_rels/workbook.bin.rels" in part_names:
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.bin.rels"))
        records = _iter_records(archive.read("xl/workbook.bin"))
        names = dict(_parse_sheet_record(content) for kind, content in records if kind == _SHEET_RECORD)
    elif "xl/_rels/workbook.xml.rels" in part_names:
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        names = {
            value: sheet.get("name", "") for sheet in sheets for key, value in sheet.items() if key.endswith("}id")
        }
    else:
        return {}
    targets = [
        ("xl/" + entry.get("Target", "").lower().lstrip("/").removeprefix("xl/"), names[entry.attrib["Id"]])
        for entry in relationships
        if entry.get("Id") in names
    ]
    return dict(targets) if len(dict(targets)) == len(targets) else {}


def _scan_xml(file: IO[bytes]) -> SheetLayout:
    layout = SheetLayout()
    for chunk in _iter_xml_chunks(file):
        if references := _CELL_REGEX.findall(chunk):
            letters, row_numbers = zip(*references, strict=True)
            layout.cell_count += len(references)
            layout.height = max(layout.height, *map(int, set(row_numbers)))
            layout.width = max(layout.width, *map(_parse_column_letters, set(letters)))
        layout.merged_ranges += [
            MergedRange(_parse_column_letters(column) - 1, int(first_row) - 1, int(last_row))
            for column, first_row, last_row in _MERGE_REGEX.findall(chunk)
        ]
    return layout


def _iter_xml_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the content of `file` in chunks that do not split a tag."""
    remainder = b""
    while chunk := file.read(_CHUNK_BYTES):
        head, bracket, remainder = (remainder + chunk).rpartition(b">")
        remainder = remainder[-_CHUNK_BYTES:]
        yield head + bracket


def _parse_column_letters(letters: bytes) -> int:
    """Convert column letters to a 1-based index: A is 1, and AA is 27."""
    return sum((letter - ord("A") + 1) * int(26**power) for power, letter in enumerate(reversed(letters.upper())))


def _scan_binary(data: bytes) -> SheetLayout:
    layout = SheetLayout()
    row_index = 0
    for kind, content in _iter_records(data):
        if kind == _ROW_RECORD:
            row_index = int.from_bytes(content[:4], "little")
        elif kind in _CELL_RECORDS:
            layout.cell_count += 1
            layout.height = max(layout.height, row_index + 1)
            layout.width = max(layout.width, int.from_bytes(content[:4], "little") + 1)
        elif kind == _MERGE_RECORD:
            first_row, last_row, column = struct.unpack_from("<3I", content)
            layout.merged_ranges.append(MergedRange(column, first_row, last_row + 1))
    return layout


def _iter_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the content of each record of an .xlsb part."""
    offset = 0
    while offset < len(data):
        kind, offset = _read_varint(data, offset, 2)
        size, offset = _read_varint(data, offset, 4)
        yield kind, data[offset : offset + size]
        offset += size


def _read_varint(data: bytes, offset: int, max_bytes: int) -> tuple[int, int]:
    """Return the integer at `offset`, which has seven bits in each byte, and the offset after it."""
    value = 0
    index = 0
    for index, byte in enumerate(data[offset : offset + max_bytes]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            break
    return value, offset + index + 1


def _parse_sheet_record(content: bytes) -> tuple[str, str]:
    """Return the relationship id and the name of a sheet. Each is UTF-16 text after its length."""
    id_end = 12 + 2 * int.from_bytes(content[8:12], "little")
    return content[12:id_end].decode("utf-16-le"), content[id_end + 4 :].decode("utf-16-le")


def _scan_ods(archive: zipfile.ZipFile) -> dict[str, SheetLayout]:
    """Find only the merged ranges, since fastexcel limits the size of an OpenDocument sheet itself."""
    layouts = {}
    layout = SheetLayout()
    row_index = 0
    with archive.open("content.xml") as file:
        if not any(b"number-rows-spanned" in chunk for chunk in _iter_xml_chunks(file)):
            return {}
        file.seek(0)
        for _, element in ElementTree.iterparse(file):
            if element.tag == f"{_ODS_TABLE}table-row":
                column_index = 0
                for cell in element:
                    if (span := int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))) > 1:
                        layout.merged_ranges.append(MergedRange(column_index, row_index, row_index + span))
                    column_index += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
                row_index += int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
                element.clear()
            elif element.tag == f"{_ODS_TABLE}table":
                layouts[element.get(f"{_ODS_TABLE}name", "")] = layout
                layout = SheetLayout()
                row_index = 0
    return layouts
