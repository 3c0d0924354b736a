"""Merged cells, stored numbers and sheet limits, in simulated workbooks."""

import struct
import zipfile

import pytest
import xlsxwriter

import emocell as ec

pytestmark = pytest.mark.filterwarnings("error::emocell.InputWarning")


def write_rows(sheet, rows, first_row=0, first_column=0):
    for index, row in enumerate(rows, first_row):
        sheet.write_row(index, first_column, row)


def write_archive(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def test_merged_cells_fill_only_their_own_rows(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "range.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        write_rows(sheet, [("id", "brand", "price"), *((name, None, None) for name in "abcd")], 2, 1)
        sheet.merge_range(3, 2, 4, 2, "Kiln")
        sheet.merge_range(4, 3, 6, 3, 1.234)
    expected = [("a", "Kiln", None), ("b", "Kiln", 1.234), ("c", None, 1.234), ("d", None, 1.234)]
    assert ec.read_catalog(path).rows() == expected


def test_merged_cells_of_an_opendocument_sheet(tmp_path):
    def format_cell(text, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'

    rows = [
        format_cell("id") + format_cell("brand"),
        format_cell("a") + format_cell("Kiln", 'table:number-rows-spanned="2"'),
        format_cell("b") + "<table:covered-table-cell/>",
        format_cell("c"),
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    table = '<table:table table:name="Range">' + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:document-content {namespaces}>{table}</table:table></office:document-content>",
    }
    assert ec.read_catalog(write_archive(tmp_path / "range.ods", parts))["brand"].to_list() == ["Kiln", "Kiln", None]


def test_stored_numbers_beside_text_are_not_parsed_again(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "range.xlsx") as workbook:
        write_rows(workbook.add_worksheet(), [("x", "y"), (1.234, "1,5"), (2.345, "2,5"), ("n/a", "3,5")])
    assert ec.read_catalog(path).rows() == [(1.234, 1.5), (2.345, 2.5), (None, 3.5)]


def test_sparse_sheet_is_refused_only_if_it_is_read(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "range.xlsx") as workbook:
        write_rows(workbook.add_worksheet("Range"), [("id", "wood"), ("a", "oak")])
        sheet = workbook.add_worksheet("Scratch")
        sheet.write("A1", "x")
        sheet.write("XFD1048576", "x")
    assert ec.read_catalog(path, sheet="Range").rows() == [("a", "oak")]
    with pytest.warns(ec.InputWarning, match='and not "Scratch"'):
        assert ec.read_catalog(path).rows() == [("a", "oak")]
    with pytest.raises(ec.InputError, match='"Scratch": the range A1:XFD1048576'):
        ec.read_catalog(path, sheet=2)


def write_binary_workbook(path, cells, merged_range=(0, 0, 0, 0)):
    """Write the smallest set of .xlsb records for one sheet. `cells` maps (row, column) to text."""

    def pack_record(kind, content=b""):
        return (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])) + bytes([len(content)]) + content

    def pack_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    sheet = pack_record(129) + pack_record(148, bytes(16)) + pack_record(145)
    for (row, column), text in cells.items():
        sheet += pack_record(0, struct.pack("<I", row) + bytes(13))
        sheet += pack_record(6, struct.pack("<2I", column, 0) + pack_text(text))
    sheet += pack_record(146) + pack_record(176, struct.pack("<4I", *merged_range)) + pack_record(130)
    sheet_entry = pack_record(156, struct.pack("<2I", 0, 1) + pack_text("rId1") + pack_text("Range"))

    def format_relationships(kind, target):
        url = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
        return f'<Relationships><Relationship Id="rId1" Type="{url}" Target="{target}"/></Relationships>'

    parts = {
        "_rels/.rels": format_relationships("officeDocument", "xl/workbook.bin"),
        "xl/workbook.bin": pack_record(131)
        + sheet_entry
        + pack_record(144)
        + pack_record(157, bytes(26))
        + pack_record(132),
        "xl/_rels/workbook.bin.rels": format_relationships("worksheet", "worksheets/sheet1.bin"),
        "xl/worksheets/sheet1.bin": sheet,
    }
    return write_archive(path, parts)


def test_binary_workbook_is_read_within_the_same_limit(tmp_path):
    cells = {(0, 0): "id", (0, 1): "wood", (1, 0): "a", (1, 1): "oak", (2, 0): "b"}
    path = write_binary_workbook(tmp_path / "range.xlsb", cells, (1, 2, 1, 1))
    assert ec.read_catalog(path).rows() == [("a", "oak"), ("b", "oak")]
    with pytest.raises(ec.InputError, match="A1:XFD1048576"):
        ec.read_catalog(write_binary_workbook(path, cells | {(2**20 - 1, 2**14 - 1): "x"}))
