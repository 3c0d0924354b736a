import csv
import gzip
import io
import json
import warnings
import zipfile
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import emocell as ec

pytestmark = pytest.mark.filterwarnings("error::emocell.InputWarning")

CSV = "id,name,weight,trim\n007,Café,1.5,None\n008,Elm,2.25,oak\n009,Fir,,oak\n010,Ash,12.5,None\n"
CATALOG = pl.DataFrame(
    {
        "id": ["007", "008", "009", "010"],
        "name": ["Café", "Elm", "Fir", "Ash"],
        "weight": [1.5, 2.25, None, 12.5],
        "trim": ["None", "oak", "oak", "None"],
    }
)


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="catalog.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ec.read_catalog(tmp_path / name, **options)

    return write_and_read


def parse_cells(*cells, **options):
    return ec.read_catalog({"x": list(cells)}, **options)["x"].to_list()


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " , "),
        CSV.replace(",", ";").replace(".", ","),
        "sep=|\n" + CSV.replace(",", "|"),
        CSV.replace("\n", ",,\n") + ",,,,,\n \n",
        "\n" + "".join(f",{line}\n\n" for line in CSV.splitlines()),
        CSV.replace("Fir,,", "Fir,NA,"),
        CSV.encode("utf-8-sig"),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.encode("utf-16-le"),
        gzip.compress(CSV.encode(), mtime=0),
    ],
)
def test_dialects_and_encodings_give_equal_frames_without_warnings(read_content, content):
    assert read_content(content).equals(CATALOG)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Spring range, 2024\n\n" + CSV, "line 1: dropped"),
        ("Range, 2024\n" + CSV.replace(",", ";"), "line 1: dropped"),
        ("Product,Details,Finish,\n" + CSV, "line 1: dropped"),
        (CSV.replace("trim\n", "trim\n,,kg,\n"), "line 2: dropped"),
        (CSV + "Total,,16.25,\n", "line 6: dropped"),
        (
            CSV.replace("009", "Subtotal,,3.75,\n009") + ",Ash Total,12.5,\nGrand Total,,16.25,\n",
            "lines 4, 7, 8: dropped",
        ),
        (CSV + "Yhteensä,,16.25,\n", "line 6: dropped"),
        (CSV + "Total,,16.25,\nMean,,5.42,\nQuelle: eigene Daten\n", "lines 6, 7, 8: dropped"),
        (CSV + "\nid,supplier,city\n1,Kiln,Lyon\n2,Clay,Turin\n", "lines 7, 8, 9: dropped, as a second table"),
        (CSV + "\nSuppliers\nname,city,street\nKiln,Lyon,A\n", "lines 7, 8, 9: dropped, as a second table"),
        (CSV + ",,16.25,\n", "line 6: dropped"),
        (CSV + "\nTotal,,16.25,\nSource: our own\n", "lines 7, 8: dropped"),
        (CSV.replace("009", "id,name,weight,trim\n009"), "line 4: dropped, as a repeat"),
        (CSV.replace("Fir,,", "Fir,UNK,"), 'line 4: "weight" is "UNK"'),
        (CSV.replace("5,", "5 kg,"), "numbers, in kg"),
        (CSV.encode("cp1252"), "is not UTF-8"),
        (
            "".join(f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(CSV.splitlines())),
            "numbers the rows",
        ),
    ],
)
def test_dropped_and_reinterpreted_input_is_reported(read_content, content, message):
    with pytest.warns(ec.InputWarning, match=message):
        assert read_content(content).equals(CATALOG)


@pytest.mark.parametrize("name", ["Geë Résô-Naçgölô", "−3", "5€ 20°", "Tibi 👩\u200d🔬 ✅", "\x1b[32mred"])
def test_utf8_is_always_detected(read_content, name):
    assert read_content(f"id,name\n1,{name}\n")["name"].to_list() == [name]


def test_rows_that_resemble_headers_or_footers_are_kept(read_content):
    assert read_content("brand,size,price\nShell,big,3\nBP,small,2\nTotal,big,5\n").height == 3
    assert read_content("size,price\naverage,3\nlarge,2\naverage,5\n").height == 3
    assert read_content("size,price\nsmall,3\nlarge,2\naverage,9\n").height == 3
    assert read_content("id,tone,price\n1,kind,3\n2,soft,4\n3,mean,2\n").height == 3
    assert read_content("name,price\nSensodyne,3\nColgate Total,2\n").height == 2
    assert read_content("size,unit\nm,kg\nl,g\n").height == 2
    assert read_content("id;tags\n1;a,b,c\n2;a,c\n").columns == read_content("id,tags\n1,a|b|c|d\n2,a|b|c\n").columns
    assert read_content("name,wood,metal\na,wood,\nb,,metal\nc,none,none\n").height == 3
    assert read_content("trim,price,seats\nGT,30,2\nLX,25,5\nSTD,18,4\n").height == 3
    assert read_content("name,price,size\nPixel 9,3,1\nMate 60,2,2\nNote 10 Pro,,\n").height == 3
    assert read_content("name,price,size\nSensodyne,3,1\nElmex,4,1\nColgate Total,2,\n").height == 3
    assert read_content('id,note\n1,"finishes:\nred,green"\n2,plain\n').height == 2
    assert read_content("colour\nred\nblue\n").height == 2
    assert read_content('id,screen\n1,5" wide\n2,"two\nlines"\n')["screen"].to_list() == ['5" wide', "two\nlines"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CSV.replace("Elm", "Elm,old"), "line 3: more fields"),
        (CSV.replace("Fir,,oak", "Fir,old,3,"), "line 4: more fields"),
        (CSV.replace("Elm", '"Elm'), "line 3: a quotation mark"),
        pytest.param(CSV.replace("Elm", "Elm" * 50_000), "line 3: .* over 131,072 characters", id="a long cell"),
        (CSV.partition("\n")[2], "has no header"),
        ("id;price\n1;1,250\n2;999\n", 'line 2: "price" is "1,250".*decimal='),
        (gzip.compress(CSV.encode(), mtime=0)[:-20], "cannot be read"),
        ('<?xml version="1.0"?>\n<feed/>', "in XML format"),
        (gzip.compress(b"<products>\n<product/></products>", mtime=0), "in XML format"),
        ("<!DOCTYPE html>\n<table>", "in HTML format"),
        (b"ARROW1\0\0", "Feather"),
        (b"PAR1 and no more", "cannot be read"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        (bytes(range(256)) * 4, "catalog.csv"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*not UTF-8")
def test_malformed_file_raises_with_location(read_content, content, message):
    with pytest.raises(ec.InputError, match=message):
        read_content(content)


def test_total_that_its_values_contradict_is_kept_and_reported(read_content):
    with pytest.warns(ec.InputWarning, match="line 6: kept"):
        assert read_content(CSV + "Total,,99,\n").height == 5


def test_zip_archive_of_one_table_is_read(read_content):
    def build_archive(*names):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name in names:
                archive.writestr(name, CSV)
        return buffer.getvalue()

    assert read_content(build_archive("a/range.csv", "__MACOSX/a/._range.csv", "README.txt"), "a.zip").equals(CATALOG)
    with pytest.raises(ec.InputError, match="must contain one"):
        read_content(build_archive("a.csv", "b.csv"), "a.zip")


def test_overlong_and_short_lines_are_reported(read_content):
    with pytest.warns(ec.InputWarning, match="line 3: more fields"):
        assert read_content(CSV.replace("Elm", "Elm,old"), skip_broken=True)["id"].to_list() == ["007", "009", "010"]
    with pytest.warns(ec.InputWarning, match="line 4: fewer"):
        assert read_content(CSV.replace("Fir,,oak", "Fir")).row(2) == ("009", "Fir", None, None)


def test_unnamed_and_duplicate_columns_are_renamed(read_content):
    with pytest.warns(ec.InputWarning):
        assert read_content(",a,a,,*,^a$\nx,1,2,3,p ,q\ny,4,5,6,r,s\n").columns == [
            "id",
            "a",
            "a (2)",
            "column 4",
            "column 5",
            "column 6",
        ]


def test_paths_are_literal(read_content, tmp_path):
    assert read_content(CSV, "range [1].csv").equals(CATALOG)
    with pytest.raises(ec.InputError, match=r'no file .*Did you mean "range \[1\].csv"'):
        ec.read_catalog(tmp_path / "range *.csv")
    with pytest.raises(ec.InputError, match="cannot be read"):
        ec.read_catalog(tmp_path)


@pytest.mark.parametrize("reader", [ec.read_catalog, ec.read_survey])
@pytest.mark.parametrize("path", ["", "a\0b", "~nobody-has-this-name/a.csv"])
def test_invalid_path_raises(reader, path):
    with pytest.raises(ec.InputError):
        reader(path)


@pytest.mark.parametrize("option", ["encoding", "separator", "decimal"])
@pytest.mark.parametrize("value", [3, "hex", ["a"]])
def test_invalid_option_raises(read_content, option, value):
    with pytest.raises(ec.InputError, match=option):
        read_content(CSV, **{option: value})


def test_json_and_parquet_give_equal_frames(read_content):
    lines = CATALOG.write_ndjson()
    assert read_content(lines, "catalog.jsonl").equals(CATALOG)
    assert read_content(json.dumps(CATALOG.to_dicts(), indent=2), "catalog.json").equals(CATALOG)
    assert read_content('{"size": {"w": 1}, "tags": ["a"]}', "c.jsonl").to_dicts() == [{"size.w": 1, "tags": ["a"]}]
    with pytest.raises(ec.InputError, match="line 5: not a JSON record"):
        read_content(lines + '{"id": ', "catalog.jsonl")
    CATALOG.write_parquet(buffer := io.BytesIO())
    assert read_content(buffer.getvalue(), "catalog.parquet").equals(CATALOG)


def test_workbook_cover_sheet_and_title_are_skipped(read_content):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as workbook:
        workbook.add_worksheet("Cover").write(0, 0, "Read me")
        sheet = workbook.add_worksheet("Range")
        for index, row in enumerate([["Spring range"], [], CATALOG.columns, *CATALOG.rows()]):
            sheet.write_row(index + 1, 1, row)
    with pytest.warns(ec.InputWarning) as caught_warnings:
        assert read_content(buffer.getvalue(), "range.xlsx").equals(CATALOG)
    assert 'sheet "Range" is read' in str(caught_warnings[0].message)
    assert "row 2:" in str(caught_warnings[1].message)
    assert read_content(buffer.getvalue(), "range.xlsx", sheet=1).columns == ["Read me"]
    with pytest.raises(ec.InputError, match='Did you mean "Range"'):
        read_content(buffer.getvalue(), "range.xlsx", sheet="Rnage")


def test_workbook_floats_keep_their_precision(read_content):
    frame = pl.DataFrame({"x": [1.234, 2.5e-12, 123456.789012], "y": [1.234, 2.345, 3.456], "z": ["1,5", "2,5", "3"]})
    frame.write_excel(buffer := io.BytesIO())
    assert read_content(buffer.getvalue(), "range.xlsx").drop("z").equals(frame.drop("z"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,500", "12,34,567"], [1234.5, 2500, 1234567]),
        (["1.234,5", "2.500"], [1234.5, 2500]),
        (["1\xa0234,5", "1'000"], [1234.5, 1000]),
        (["1.250", "2.500"], [1.25, 2.5]),
        (["−3", "(4)", "5-", "+6", "７", "1e2", "-", "NA"], [-3, -4, -5, 6, 7, 100, None, None]),
        (["TRUE", "false", "n/a"], [True, False, None]),
        (["31/01/2024", "01/02/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["1/31/24", "1/2/24"], [date(2024, 1, 31), date(2024, 1, 2)]),
        (["01.02.2024", "3 March 2024", "Apr 5, 2024"], [date(2024, 2, 1), date(2024, 3, 3), date(2024, 4, 5)]),
        (["2024-03", "May 2024"], [date(2024, 3, 1), date(2024, 5, 1)]),
        (
            ["2024/01/31 1:05:00 PM GMT+1", "2024-02-01T00:30"],
            [datetime(2024, 1, 31, 13, 5), datetime(2024, 2, 1, 0, 30)],
        ),
    ],
)
def test_formatted_numbers_dates_and_booleans_are_parsed(cells, expected):
    assert parse_cells(*cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "8"],
        ["2G", "3G", "4G"],
        ["4", "4s", "5", "5s"],
        ["4", "5", "6"] * 100 + ["variable"] * 10,
        ["None", "1", "None"],
        ["12345678901234567890", "12345678901234567891"],
        ["NA", "EU"],
    ],
)
def test_codes_and_levels_stay_text(cells):
    assert parse_cells(*cells) == cells


def test_ambiguous_cells_are_resolved_by_options_or_other_columns(read_content):
    assert parse_cells("1,250", decimal=",") == [1.25]
    assert parse_cells("1,250", decimal=".") == [1250]
    assert read_content("a;b\n1.250;0,5\n")["a"].to_list() == [1250]
    assert parse_cells("01/02/2024", day_first=False) == [date(2024, 1, 2)]
    with pytest.raises(ec.InputError, match=r'row 2: "x" is "03/02/2024".*day_first'):
        parse_cells("01/01/2024", "03/02/2024")


@pytest.mark.parametrize("separator", ["\t", ","])
def test_point_is_thousands_separator_beside_decimal_commas(read_content, separator):
    content = f'units{separator}price\n6.026{separator}"12,5"\n'
    with pytest.warns(ec.InputWarning, match='"6.026", which is read as 6026'):
        assert read_content(content).rows() == [(6026, 12.5)]
    assert read_content(content, decimal=".").rows() == [(6.026, 12.5)]


def test_single_column_may_have_decimal_commas(read_content):
    assert read_content("weight\n1,5\n2\n3,25\n")["weight"].to_list() == [1.5, 2, 3.25]


@pytest.mark.parametrize(
    ("encoding", "level"),
    [
        *(("cp1252", level) for level in ("élégant", "5 €", "20°", "niño")),
        ("cp1251", "красный круглый"),
        ("cp932", "かわいい、高級感のある、シンプル"),
        ("gb18030", "圆形，红色，简洁的设计"),
    ],
)
def test_windows_code_page_is_detected_and_reported(read_content, encoding, level):
    with pytest.warns(ec.InputWarning, match=r"is not UTF-8, and is read as \w+: "):
        assert read_content(f"id,look\n1,{level}\n2,oak\n".encode(encoding))["look"].to_list() == [level, "oak"]


def test_workbook_formula_errors_are_reported(read_content):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([("id", "weight"), (1, 1.5), (2, None), (3, 4)]):
            sheet.write_row(index, 0, row)
        sheet.write_formula(2, 1, "=1/0", None, "#DIV/0!")
    with pytest.warns(ec.InputWarning, match='row 3: "weight" has a formula'):
        assert read_content(buffer.getvalue(), "range.xlsx")["weight"].to_list() == [1.5, None, 4]


def test_words_among_many_numbers_are_reported():
    numbers = [str(n) for n in range(100, 200)]
    with pytest.warns(ec.InputWarning, match='"x" is "heavy", "3-4"'):
        assert parse_cells(*numbers, "heavy", "3-4")[-3:] == [199, None, None]
    with pytest.warns(ec.InputWarning, match="kept as text"):
        assert parse_cells(*numbers, *(f"N{n}" for n in range(50)))[0] == "100"
    with pytest.warns(ec.InputWarning, match="kept as text"):
        assert parse_cells("1.5", "2.25", "heavy", "12.5", "light")[0] == "1.5"
    assert ec.read_catalog({"model": [*numbers, "RCZ"]})["model"][-1] == "RCZ"


def test_text_option_keeps_cells_verbatim(read_content):
    assert read_content("Code,x\n1.10,1\nn/a,2\n ,3\n", text=["code", "absent"])["Code"].to_list() == [
        "1.10",
        "n/a",
        None,
    ]


@given(st.lists(st.lists(st.text('ab1.,;"\n -/', max_size=6), min_size=1, max_size=4), max_size=6))
def test_arbitrary_csv_is_read_or_raises_input_error(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("any") / "any.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    with warnings.catch_warnings(action="ignore"):
        try:
            assert ec.read_catalog(path).height <= path.read_text().count("\n")
        except ec.InputError as error:
            assert "any.csv" in str(error)  # noqa: PT017


def test_published_robots_equal_the_cleaned_file(data):
    with pytest.warns(ec.InputWarning, match='"UNK", which is not a number'):
        published = ec.read_catalog(data / "robots" / "catalog_as_published.csv")
    with pytest.warns(ec.InputWarning):
        cleaned = ec.read_catalog(data / "robots" / "catalog.csv")
    assert published["Weight (kg)"].dtype == pl.Float64
    assert published.drop("Link").rows() == cleaned.rows()


def test_published_beer_cans_equal_the_cleaned_file(data):
    with pytest.warns(ec.InputWarning):
        published = ec.read_catalog(data / "beer_cans" / "as_published.csv")
    assert published["id", "Name_of_Beer"].rows() == ec.read_catalog(data / "beer_cans/catalog.csv")[:, :2].rows()


def test_published_phones_report_malformed_lines(data):
    path = data / "phones" / "as_published.csv.gz"
    with pytest.raises(ec.InputError, match="lines 821, 6060, 6663"):
        ec.read_catalog(path)
    with pytest.warns(ec.InputWarning):
        assert ec.read_catalog(path, skip_broken=True).shape == (8628, 40)
