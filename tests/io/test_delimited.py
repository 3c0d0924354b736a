"""Polars parses large files and the csv module small ones. Both must give the same frame and messages."""

import warnings

import pytest

import emocell as ec
from emocell.io import delimited, files

HEADER = "id,shape,count,size,zip,name,trim\n"
BODY = "".join(f"{n},{'ab'[n % 2]},{n % 13},{n / 4},{10000 + n},N{n},oak\n" for n in range(1500))


def read_with_diagnostics(path):
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        try:
            frame = ec.read_catalog(path)
        except ec.InputError as error:
            return str(error)
    return frame.schema, frame.rows(), sorted(str(warning.message) for warning in caught_warnings)


@pytest.mark.parametrize("prefix", ["", "\ufeffA title\n\n"])
@pytest.mark.parametrize(
    "suffix",
    [
        "",
        "\n\n",
        ",,,,,,\n",
        "007,a,1,1,01234,x,oak\n",
        "7,a,1,1,1,007,09:05 01\n",
        "7,a,007,1,1,007,oak\n",
        "7, a ,1,1,1, x,n/a\n",
        "7,a,1,1,1,#N/A,\n",
        '7,"",1,1,1,"",""\n',
        "7,a,UNK,1.5,1,x,oak\n",
        "7,a,1.5,NaN,1,x,oak\n",
        '7,a,1,"1,5",1,"x,y",\n',
        '7,a,1,1,1,"two\nlines",oak\n8,a,UNK,1,1,x,oak\n',
        '7,a,1,1,1,5" wide,oak\n',
        '7,a,1,1,1,"open,oak\n8,a,1,1,1,x,oak\n9,a,1,1,1,x,oak\n',
        "7,a,1\n",
        "7,a,1\n8,a,1,1,1\n\n",
        "7,a,1,1,1,x,oak,extra\n",
        "Total,,9000,281062.5,,,\n",
        HEADER + "7,a,1,1,1,x,oak\n",
    ],
)
def test_irregular_last_rows_give_equal_results_in_both_parsers(tmp_path, monkeypatch, prefix, suffix):
    path = tmp_path / "catalog [1].csv"
    path.write_bytes((prefix + HEADER + BODY + suffix).encode())
    expected = read_with_diagnostics(path)
    for module in (delimited, files):
        monkeypatch.setattr(module, "LARGE_FILE_BYTES", 4096)
    assert read_with_diagnostics(path) == expected


def test_regular_large_file_bypasses_the_csv_module(tmp_path, monkeypatch):
    path = tmp_path / "catalog.csv"
    path.write_bytes((HEADER + BODY * 10).replace("oak", "").replace("\n", "\r\n").encode())
    monkeypatch.delattr(files, "read_delimited")
    assert ec.read_catalog(path).shape == (15_000, 7)
