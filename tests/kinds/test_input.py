"""Recognition, validation and filters of text, paths, colours and vectors."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.data.filters import evaluate_filter

VECTORS = np.random.default_rng(0).normal(size=(20, 3))


def get_kind(base, name):
    return get_state(base).cases.schema.columns[name].kind


@pytest.mark.parametrize(
    ("values", "expected_kind"),
    [
        (["#A06F4A", "#fff", None], "color"),
        (["#100123", "#100124"], "category"),
        (["Food, Drinks > Tea", "Food, Drinks > Rice", "Toys"], "hierarchy"),
        (["> 5 kg", "< 5 kg", "5 kg"], "category"),
        ([[0.5, 1], [1, 2], None], "vector"),
        (["[0.5, -1e-3]", "[ 1.  2.]", ""], "vector"),
        ([[7.5, 8.0], [8.0], [7.5, 8.0, 9.0]], "tags"),
        ([[1, 2], [2, 3]], "tags"),
    ],
)
def test_kind_is_inferred_from_the_values(values, expected_kind):
    assert get_kind(ec.CaseBase({"value": values}), "value") == expected_kind


def test_undeclared_text_stays_a_label():
    catalog = {"title": [f"Lamp number {index}" for index in range(30)], "height": range(30)}
    assert ec.CaseBase(catalog).features == ("height",)
    assert ec.CaseBase(catalog, kinds={"title": "text"}).features == ("title", "height")


def test_colours_with_a_custom_measure_stay_categories():
    base = ec.CaseBase({"shade": ["#f00", "#00f"]}, measures={"shade": {("#f00", "#00f"): 0.25}})
    assert base.similarity({"shade": "#f00"}).tolist() == [[1, 0.25]]


def test_all_containers_of_vectors_give_the_same_similarities(tmp_path):
    frame = pl.DataFrame({"picture": VECTORS})
    frame.write_parquet(tmp_path / "catalog.parquet")
    pl.DataFrame({"id": range(20), "picture": map(str, VECTORS.tolist())}).write_csv(tmp_path / "catalog.csv")
    expected = ec.CaseBase(frame).similarity(frame)
    sources = [{"picture": VECTORS}, {"picture": VECTORS.tolist()}, pd.DataFrame({"picture": list(VECTORS)})]
    for source in [*sources, *tmp_path.iterdir()]:
        assert (ec.CaseBase(source).similarity([{"picture": vector} for vector in VECTORS]) == expected).all()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("picture", [1.0, 2.0], r'Row 7: "picture" has the length 2; expected a vector of 3'),
        ("picture", [1.0, np.nan, 2.0], r'Row 7: coordinate 2 of "picture" is nan'),
        ("picture", [1.0, 2.0, 1e39], r'Row 7: coordinate 3 of "picture" is 1e\+39'),
        ("shade", "#12345g", r'Row 7: "shade" is "#12345g"; expected a hexadecimal colour'),
    ],
)
def test_invalid_value_names_its_row(name, value, message):
    records = [{"picture": vector, "shade": f"#a0{index:04}"} for index, vector in enumerate(VECTORS.tolist())]
    base = ec.CaseBase(records)
    records[6][name] = value
    for call in (ec.CaseBase, base.retrieve, base.retain, lambda table: base.retrieve(pl.DataFrame(table))):
        with pytest.raises(ec.InputError, match=message):
            call(records)
    assert len(base) == 20


@pytest.mark.parametrize(
    ("where", "expected_rows"),
    [
        ({"title": "SHOE"}, [0, 1]),
        ({"title": "shoe black"}, [0]),
        ({"title": ["red", "black"]}, [0, 1, 2]),
        ({"path": "footwear"}, [0, 1]),
        ({"path": "Footwear>Shoes"}, [0]),
        ({"shade": "#ffffff"}, [0, 2]),
    ],
)
def test_filters_match_words_prefixes_and_colours(where, expected_rows):
    catalog = {
        "title": ["Black shoe", "Red shoe", "Black shoelace", None],
        "path": ["Footwear > Shoes > Sports", "Footwear > Shoes care", "Laces > Footwear", None],
        "shade": ["#FFF", "#000", "#ffffff", None],
        "size": [1, 2, 3, 4],
    }
    cases = get_state(ec.CaseBase(catalog, kinds={"title": "text"})).cases
    result = evaluate_filter(cases, where)
    assert np.flatnonzero(result.is_match).tolist() == expected_rows
    assert result.is_present.tolist() == [True, True, True, False]


def test_vectors_cannot_filter_or_group():
    base = ec.CaseBase({"picture": VECTORS})
    for options in ({"where": {"picture": 1}}, {"distinct": "picture"}):
        with pytest.raises(ec.InputError, match="holds vectors"):
            base.retrieve({"picture": VECTORS[0]}, **options)
