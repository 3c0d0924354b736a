"""Batches and queries are parsed with the format that was inferred from the catalog."""

import datetime as dt
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, cross_val_score

import emocell as ec
from emocell.casebase import get_state
from emocell.data.batches import encode_batch, load_batch, parse_partition
from emocell.data.designs import read_designs
from emocell.estimators import EmotionRegressor, StyleClassifier
from emocell.io.catalog import load_catalog
from emocell.io.catalog_format import CatalogFormat, CatalogOptions, ColumnFormat

CATALOG = """id;weight;count;made;region;wood;notes
a;1,5 kg;3;31/01/2024;EU;oak;
b;2,25 kg;4;01/02/2024;APAC;elm;
c;3 kg;5;02/03/2024;EU;oak;
"""


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "catalog.csv").write_text(CATALOG)
    with pytest.warns(ec.InputWarning, match="in kg"):
        return get_state(ec.CaseBase(tmp_path / "catalog.csv")).cases.schema


def decode_batch(products, schema, overrides=None):
    batch = {"id": "z", "weight": 1, "count": 1, "made": "2024-01-01", "region": "EU", "wood": "oak"} | products
    cases = encode_batch(load_batch(batch, schema, overrides).frame, schema)
    return cases.decode_rows(slice(None), tuple(products)).row(0, named=True)


def test_format_records_what_was_inferred_and_survives_json(schema):
    formats = schema.format.columns
    assert formats["weight"] == ColumnFormat(decimal=",", unit="kg")
    assert formats["count"] == ColumnFormat(decimal=",")
    assert formats["made"] == ColumnFormat(day_first=True)
    assert formats["region"].literal_tokens == {"NA"}
    assert CatalogFormat.from_json(json.loads(json.dumps(schema.format.to_json()))) == schema.format


def test_options_survive_json():
    options = CatalogOptions.from_keywords({"text": "os", "sheet": 2, "day_first": False, "decimal": ","})
    assert options.to_keywords() == {"text": ["os"], "sheet": 2, "day_first": False, "decimal": ","}
    assert CatalogOptions.from_keywords(options.to_keywords()) == options


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"decimals": ","}, 'Did you mean "decimal"'), ({"day_first": "yes"}, "day_first must be"), ([], "a mapping")],
)
def test_invalid_options_raise(keywords, message):
    with pytest.raises(ec.InputError, match=message):
        CatalogOptions.from_keywords(keywords)


@pytest.mark.parametrize("entry", [{"decimal": ";"}, {"other": 1}, {"literal_tokens": ["oak"]}, {"unit": 3}, 5])
def test_malformed_format_raises(entry):
    with pytest.raises((ValueError, TypeError)):
        CatalogFormat.from_json({"columns": {"x": entry}})


def test_empty_format_derives_literal_tokens_from_levels(schema):
    restored = schema.with_format(CatalogFormat.from_json({}))
    assert decode_batch({"region": "NA", "wood": "NA"}, restored) == {"region": "NA", "wood": None}


@pytest.mark.filterwarnings("error::emocell.InputWarning")
def test_ambiguous_cells_are_parsed_as_in_the_catalog(schema):
    cells = {"weight": "1,250 kg", "count": "2,500", "made": "03/02/2024"}
    expected = {"weight": 1.25, "count": 2.5, "made": dt.date(2024, 2, 3)}
    assert decode_batch(cells, schema) == expected
    assert decode_batch({"region": "NA", "wood": "NA"}, schema) == {"region": "NA", "wood": None}
    for designs in (cells, [cells], pl.DataFrame([cells])):
        assert read_designs(designs, schema).encoded.decode_row(0) == expected


@pytest.mark.filterwarnings("error::emocell.InputWarning")
def test_python_floats_are_not_parsed_with_the_decimal_comma(schema):
    designs = read_designs([{"weight": 1.234}, {"weight": "1,5"}], schema)
    assert designs.encoded.arrays["weight"].tolist() == [1.234, 1.5]


@pytest.mark.filterwarnings("ignore:The products have no")
def test_large_batch_file_uses_the_catalogs_decimal_mark(schema, tmp_path):
    (tmp_path / "batch.csv").write_text("id,weight\n" + "".join(f"p{index},1.250\n" for index in range(30_000)))
    assert load_batch(tmp_path / "batch.csv", schema).frame["weight"].unique().to_list() == [1250]


@pytest.mark.filterwarnings("ignore:The products have no")
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"weight": ["3 lb"]}, 'in "lb", but the catalog\'s unit is "kg"'),
        ({"weight": ["1 kg", "3 lb"]}, "Convert them to one unit"),
        ({"weight": ["1.250", "2.5"]}, 'other cells have the decimal mark "."'),
        ({"made": ["01/02/2024", "01/31/2024"]}, "dates have the day first"),
        ({"weight": ["heavy"]}, 'row 1: "weight" is "heavy", which is not a number'),
    ],
)
def test_batch_that_contradicts_the_format_raises(schema, columns, message):
    with pytest.raises(ec.InputError, match=message):
        load_batch(columns, schema)


def test_overrides_take_precedence_for_one_batch(schema):
    actual = decode_batch({"weight": "1.250", "made": "03/02/2024"}, schema, {"decimal": ".", "day_first": False})
    assert actual == {"weight": 1.25, "made": dt.date(2024, 3, 2)}


def test_unknown_token_in_a_batch_is_missing_and_reported(schema):
    with pytest.warns(ec.InputWarning, match='"weight" is "UNK", which is not a number'):
        assert decode_batch({"weight": "UNK"}, schema) == {"weight": None}


def test_untyped_column_is_inferred_from_the_batch(schema):
    with pytest.warns(ec.InputWarning):
        batch = load_batch({"id": ["z"], "wood": ["oak"], "notes": ["2,5 cm"]}, schema)
    assert batch.frame["notes"].to_list() == [2.5]
    assert batch.format.columns["notes"] == ColumnFormat(decimal=",", unit="cm")


def test_partition_reads_any_word_among_numbers_as_missing(schema):
    with pytest.warns(ec.InputWarning, match='"heavy"'):
        assert parse_partition(pl.DataFrame({"weight": ["heavy", "1,250"]}), schema).rows() == [(None,), (1.25,)]


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
@given(
    st.lists(st.integers(1, 99_999), min_size=1, max_size=6),
    st.lists(st.dates(dt.date(1980, 1, 1), dt.date(2030, 1, 1)), min_size=6, max_size=6),
    st.sampled_from(".,"),
    st.sampled_from(["", " kg"]),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y"]),
)
def test_batch_equals_the_same_rows_read_with_the_catalog(thousandths, dates, decimal_mark, unit, date_format):
    def format_rows(numbers, dates):
        return [
            {"weight": f"{number / 1000:.3f}".replace(".", decimal_mark) + unit, "made": date.strftime(date_format)}
            for number, date in zip(numbers, dates, strict=False)
        ]

    catalog_rows = format_rows([500, 250], [dt.date(2024, 1, 31)] * 2)  # These cells are unambiguous.
    batch_rows = format_rows(thousandths, dates)
    schema = get_state(ec.CaseBase(catalog_rows)).cases.schema

    actual = load_batch(batch_rows, schema).frame

    assert actual.rows() == load_catalog(catalog_rows + batch_rows).frame[2:].rows()
    assert actual["weight"].to_list() == [number / 1000 for number in thousandths]


@pytest.mark.parametrize("build_designs", [list, pl.DataFrame])
def test_word_among_a_querys_numbers_is_missing_and_reported(build_designs):
    base = ec.CaseBase({"wheels": [0, 2, 4, 3], "shape": ["a", "b", "a", "b"]})
    designs = build_designs([{"wheels": "4", "shape": "a"}, {"wheels": "3-4", "shape": "b"}])
    with pytest.warns(ec.InputWarning, match='row 2: "wheels" is "3-4", which is not a number; read as missing'):
        actual = base.similarity(designs)
    assert actual.tolist() == base.similarity([{"wheels": 4, "shape": "a"}, {"wheels": None, "shape": "b"}]).tolist()


def test_word_in_a_numeric_filter_raises():
    with pytest.raises(ec.InputError, match="not a number"):
        ec.CaseBase({"wheels": [0, 2, 4, 3]}).style(where={"wheels": ec.between("few", None)})


def assert_all_folds_are_scored(X, y):
    folds = KFold(5, shuffle=True, random_state=0)
    for estimator, target in [(StyleClassifier(), y > y.median()), (EmotionRegressor(), y)]:
        scores = cross_val_score(estimator, X, target, cv=folds, error_score="raise")
        assert pl.Series(scores).is_finite().all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_cross_validation_tolerates_words_among_simulated_numbers():
    wheels = ["0", "2", "4", "3"] * 15
    X = pl.DataFrame({"wheels": [*wheels, "2+", "3-4"], "shape": ["a", "b"] * 31}).to_pandas()
    assert_all_folds_are_scored(X, pl.Series(range(62)).to_pandas() % 4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_cross_validation_on_the_raw_robots_catalog(data):
    X = pl.read_csv(data / "robots" / "catalog.csv", infer_schema=False).to_pandas()
    assert_all_folds_are_scored(X, X.index.to_series() % 7)
