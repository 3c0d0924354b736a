"""Numbers with units, and text that only resembles numbers. All inputs are simulated."""

from datetime import date

import polars as pl
import pytest

import emocell as ec
from tests.io.helpers import decode_cases


def parse_cells(*cells):
    return ec.read_catalog({"x": list(cells)})["x"].to_list()


@pytest.mark.parametrize(
    "template",
    [
        *("{} CC", "{}bhp", "{} N·m", "{} sq ft", "{} m²", "{}円", "{} мм", "{} रुपये", "{} ر.س", "{} kr."),
        *("Rs. {}", "Rp {}", "R$ {}", "US ${}", "SEK {}", "฿{}", "${}/mo"),
    ],
)
def test_any_one_unit_is_removed(template):
    with pytest.warns(ec.InputWarning, match="is read as numbers, in "):
        assert parse_cells(*map(template.format, [120, 150, 180, 900])) == [120, 150, 180, 900]


@pytest.mark.parametrize(
    ("cells", "expected", "unit"),
    [
        (["512 MB", "1 GB", "1.5gb", "1 TB"], [512, 1024, 1536, 1024**2], "MB"),
        (["900 g", "1.1 kg", "2 KG", "1.250 kg"], [900, 1100, 2000, 1250], "g"),
        (["75 cl", "1,5 L", "330 ml", "0"], [750, 1500, 330, 0], "ml"),
        (["1 year", "2 years", "10 Years"], [1, 2, 10], "years"),
    ],
)
def test_mixed_units_are_converted_to_the_smallest(cells, expected, unit):
    with pytest.warns(ec.InputWarning, match=f"numbers, in {unit}"):
        assert parse_cells(*cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["B3", "B150", "B900"],
        ["V6", "V8", "V12"],
        ["4G", "5G"],
        ["2WD", "4WD"],
        ["Mk 2", "Mk 7"],
        ["SKU 1001", "SKU 1002", "SKU 1004"],
        ["32B", "34C", "36D"],
        ["4.1", "4.9", "4.10", "5.0"],
    ],
)
@pytest.mark.filterwarnings("error::emocell.InputWarning")
def test_codes_and_versions_stay_text(cells):
    assert parse_cells(*cells) == cells


@pytest.mark.filterwarnings("error::emocell.InputWarning")
def test_prices_with_padded_decimals_are_not_versions():
    assert parse_cells("4.1", "4.10", "4.50") == [4.1, 4.1, 4.5]


def test_inconvertible_units_are_reported():
    with pytest.warns(ec.InputWarning, match='"kg", "lb", so it is kept as text'):
        assert parse_cells("5 kg", "9 lb") == ["5 kg", "9 lb"]


def test_footnote_mark_is_not_a_digit():
    with pytest.warns(ec.InputWarning, match="footnote mark"):
        assert parse_cells("120²", "130*", "140") == [120, 130, 140]


def test_two_digit_years_are_from_1950_to_2049():
    assert parse_cells("1/15/50", "3 Jun 68", "1/15/49") == [date(1950, 1, 15), date(1968, 6, 3), date(2049, 1, 15)]


def test_codes_that_differ_only_in_case_are_reported():
    with pytest.warns(ec.InputWarning, match='"CM7", "Cm7", which differ only in case'):
        ec.CaseBase({"chord": ["CM7", "Cm7", "G"]})


@pytest.mark.parametrize("content", ['x,sizes\n"1,250","38,40"\n750,"40,42"\n', "x\tsizes\n1.250\ta\n750\tb\n"])
def test_trailing_zero_beside_hundreds_shows_a_thousands_separator(tmp_path, content):
    (tmp_path / "catalog.csv").write_text(content)
    with pytest.warns(ec.InputWarning, match="read as 1250"):
        assert ec.read_catalog(tmp_path / "catalog.csv")["x"].to_list() == [1250, 750]


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_saved_unit_applies_to_batches_and_queries(tmp_path):
    catalog = {"id": [1, 2, 3], "weight": ["900 g", "1 kg", "2 kg"], "power": ["90 bhp", "120 bhp", "300 bhp"]}
    ec.CaseBase(catalog).save(tmp_path / "base.emocell")
    base = ec.CaseBase.open(tmp_path / "base.emocell")
    base.retain({"id": 4, "weight": "1.5 kg", "power": "150 BHP"})
    assert decode_cases(base).select("weight", "power").row(-1) == (1500, 150)
    assert base.retrieve({"weight": "2 kg"}, 1).ids.tolist() == [3]
    with pytest.raises(ec.InputError, match='unit is "g"'):
        base.retain({"id": 5, "weight": "2 lb", "power": "1 bhp"})


@pytest.mark.parametrize("row_count", [40, 40_000])
@pytest.mark.parametrize(
    ("cells", "last_cell", "expected"),
    [(["7", "12"], "007", "007"), (["4.1", "4.2"], "4.10", "4.10"), (["1.250", "2.500"], "750", 750)],
)
@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_last_cell_decides_in_a_file_of_any_size(tmp_path, row_count, cells, last_cell, expected):
    values = [*cells * (row_count // 2), last_cell]
    pl.DataFrame({"x": values, "wood": "oak"}).with_row_index("id").write_csv(tmp_path / "catalog.csv")
    actual = ec.read_catalog(tmp_path / "catalog.csv")["x"]
    assert (actual[0], actual[-1]) == (1250 if expected == 750 else cells[0], expected)
