"""The size limits of files and catalogs: correct just under each, and refused quickly just over it."""

import gzip
import io
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import emocell as ec
from emocell.casebase import get_state
from emocell.data import cases
from emocell.io import files
from tests.limits.guard import assert_refused_quickly

CSV = b"id,wood\n" + b"".join(b"%d,oak\n" % index for index in range(200))


def build_wide_catalog(feature_count, row_count=30, first_id=0):
    levels = np.random.default_rng(first_id).choice(list("abcd"), (feature_count, row_count))
    ids = np.arange(first_id, first_id + row_count)
    return pl.DataFrame({"id": ids} | {f"f{index}": column for index, column in enumerate(levels)})


@pytest.mark.parametrize("feature_count", [1_000, 1_999, pytest.param(5_000, marks=pytest.mark.slow)])
def test_wide_catalog_keeps_its_rows(feature_count):
    catalog = build_wide_catalog(feature_count)
    batch = build_wide_catalog(feature_count, 2, first_id=30)
    base = ec.CaseBase(catalog)
    base.retain(batch)

    assert len(base.features) == feature_count
    stored = get_state(base).cases.decode_rows(slice(None), tuple(catalog.columns))
    assert stored.rows() == [*catalog.rows(), *batch.rows()]
    assert base.retrieve(catalog[7], k=1).ids.tolist() == [[7]]


def test_too_many_features():
    catalog = build_wide_catalog(5_001)
    assert_refused_quickly(lambda: ec.CaseBase(catalog), "over 5,000 features")


@pytest.mark.slow
def test_most_columns(tmp_path):
    names = [f"c{index}" for index in range(20_000)]
    (tmp_path / "wide.csv").write_text(",".join(names) + "\n" + ",".join(["oak"] * 20_000))
    assert ec.read_catalog(tmp_path / "wide.csv").to_dicts() == [dict.fromkeys(names, "oak")]


def test_too_many_columns(tmp_path):
    (tmp_path / "wide.csv").write_text(",".join(f"c{index}" for index in range(20_001)))
    assert_refused_quickly(lambda: ec.read_catalog(tmp_path / "wide.csv"), "limit is 20,000")


@pytest.mark.slow
def test_most_levels():
    base = ec.CaseBase({"serial": np.arange(1_000_000)}, kinds={"serial": "category"})
    assert base.retrieve({"serial": 999_999}, k=1).ids.tolist() == [999_999]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_too_many_levels(dtype):
    catalog = pl.DataFrame({"serial": np.arange(1_000_001)}).cast(dtype)
    assert_refused_quickly(lambda: ec.CaseBase(catalog, kinds={"serial": "category"}), "over 1,000,000 levels")


def test_case_count_limit(monkeypatch):
    monkeypatch.setattr(cases, "MAX_CASES", 30)
    base = ec.CaseBase(build_wide_catalog(3, 30))
    assert len(base) == 30
    assert_refused_quickly(lambda: ec.CaseBase(build_wide_catalog(3, 31)), "at most 30 products")
    assert_refused_quickly(lambda: base.retain(build_wide_catalog(3, 1, first_id=30)), "at most 30 products")


def test_magnitude_limit():
    base = ec.CaseBase({"size": [-1e150, 0, 1e150]})
    assert base.retrieve({"size": 1e150}, k=3).ids.tolist() == [2, 1, 0]
    too_large = np.nextafter(1e150, np.inf)
    assert_refused_quickly(lambda: ec.CaseBase({"size": [0, too_large]}), "1e150")
    assert_refused_quickly(lambda: base.retrieve({"size": too_large}), "1e150")


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lambda data: gzip.compress(data) + gzip.compress(b"")])
def test_file_size_limit(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(files, "_MAX_UNMEASURED_BYTES", 300)
    monkeypatch.setattr(files, "MAX_BYTES", len(CSV))
    path = tmp_path / "catalog.csv"
    path.write_bytes(compress(CSV))
    assert ec.read_catalog(path).rows() == [(index, "oak") for index in range(200)]
    path.write_bytes(compress(CSV + b"\n"))
    assert_refused_quickly(lambda: ec.read_catalog(path), "GB uncompressed")


@pytest.mark.slow
def test_gzip_over_two_gigabytes(tmp_path):
    with gzip.open(tmp_path / "catalog.csv.gz", "wb", compresslevel=1) as file:
        for _ in range(2048):
            file.write(b"oak\n" * 2**18)
        file.write(b"\n")
    assert_refused_quickly(lambda: ec.read_catalog(tmp_path / "catalog.csv.gz"), "over 2 GB")


def write_sparse_workbook(path, last_row, last_column):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([("id", "wood"), ("a", "oak"), ("b", "elm")]):
            sheet.write_row(index, 0, row)
        sheet.write(last_row - 1, last_column - 1, "x")
        sheet.write_blank(1_048_575, 100, None, workbook.add_format({"bold": True}))  # Formatting is not content.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_largest_sparse_workbook(tmp_path):
    write_sparse_workbook(tmp_path / "sparse.xlsx", 1_000_000, 20)
    expected = [("a", "oak", None), ("b", "elm", None), (None, None, "x")]
    assert ec.read_catalog(tmp_path / "sparse.xlsx").rows() == expected


@pytest.mark.parametrize(
    ("last_row", "last_column", "corner"), [(1_000_001, 20, "T1000001"), (2**20, 2**14, "XFD1048576")]
)
def test_too_sparse_workbook(tmp_path, last_row, last_column, corner):
    write_sparse_workbook(tmp_path / "sparse.xlsx", last_row, last_column)
    assert_refused_quickly(lambda: ec.read_catalog(tmp_path / "sparse.xlsx"), f"the range A1:{corner}")


def build_ods(rows):
    manifest = '<manifest:manifest xmlns:manifest="urn:oasis:names:tc:opendocument:xmlns:manifest:1.0"/>'
    table = f'<table:table table:name="Range">{rows}</table:table>'
    body = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", manifest)
        archive.writestr("content.xml", f"<office:document-content>{body}</office:document-content>")
    return buffer.getvalue()


def test_too_sparse_opendocument_workbook(tmp_path):
    def format_row(*texts, gap=""):
        cells = (f'<table:table-cell office:value-type="string"><text:p>{t}</text:p></table:table-cell>' for t in texts)
        return f"<table:table-row>{gap}{''.join(cells)}</table:table-row>"

    path = tmp_path / "sparse.ods"
    rows = format_row("id", "wood") + format_row("a", "oak")
    path.write_bytes(build_ods(rows))
    assert ec.read_catalog(path).rows() == [("a", "oak")]

    rows += '<table:table-row table:number-rows-repeated="1048000"><table:table-cell/></table:table-row>'
    rows += format_row("x", gap='<table:table-cell table:number-columns-repeated="16000"/>')
    path.write_bytes(build_ods(rows))
    assert_refused_quickly(lambda: ec.read_catalog(path), "sparse.ods")


def test_vectors_of_16384_dimensions():
    vectors = np.eye(3, 16_384, dtype=np.float32)
    base = ec.CaseBase(pl.DataFrame({"embedding": vectors}), kinds={"embedding": "vector"})
    assert base.retrieve({"embedding": vectors[2]}, 1).ids.tolist() == [2]


def test_vectors_of_16385_dimensions_are_refused():
    catalog = pl.DataFrame({"embedding": np.eye(3, 16_385, dtype=np.float32)})
    assert_refused_quickly(lambda: ec.CaseBase(catalog, kinds={"embedding": "vector"}), "the limit is 16,384")
