import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.data.schema import NumericDistribution, compute_bin_edges

ROWS = np.arange(900)
CARS = pl.DataFrame(
    {
        "id": ROWS,
        "brand": [f"brand {row % 3}" for row in ROWS],
        "model": [f"model {row // 3}" for row in ROWS],
        "doors": 2 + ROWS % 4,
        "turbo": ROWS % 2 == 0,
        "market": ["Luxury", "Luxury, Sport", "Sport"] * 300,
        "notes": None,
    }
)


def build_cases(catalog, **options):
    return get_state(ec.CaseBase(catalog, **options)).cases


def build_schema(catalog=CARS, **options):
    return build_cases(catalog, **options).schema


def test_default_roles_and_kinds():
    schema = build_schema()
    assert (schema.id_columns, schema.labels) == (("id",), ("model", "notes"))
    assert [feature.name for feature in schema.features] == [
        "brand",
        "doors",
        "turbo",
        "market: Luxury",
        "market: Sport",
    ]
    assert [schema.columns[name].kind for name in schema.feature_column_names] == [
        "category",
        "number",
        "category",
        "tags",
    ]
    assert schema.features[-1].counts.tolist() == [0, 300, 600]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"labels": "brand"}, ("doors", "turbo", "market")),
        ({"labels": [" BRAND", "Doors"]}, ("turbo", "market")),
        ({"features": ["doors", "model"]}, ("model", "doors")),
        ({"kinds": {"model": "category"}}, ("brand", "model", "doors", "turbo", "market")),
        ({"group": "brand"}, ("doors", "turbo", "market")),
    ],
)
def test_column_options_select_the_features(options, expected):
    assert build_schema(**options).feature_column_names == expected


def test_kinds_override_the_defaults():
    columns = build_schema(kinds={"doors": "category", "market": "category", "turbo": "number"}).columns
    assert columns["doors"].levels == (2, 3, 4, 5)
    assert len(columns["market"].levels) == 3
    assert columns["turbo"].kind == "number"


@pytest.mark.parametrize(
    ("name", "values", "is_label"),
    [
        ("brand_id", [7, 8, 9], True),
        ("itemId", [7, None, 9], True),
        ("series id", ["S1", "S2", "S3"], True),
        ("image", ["https://shop.example/1", "https://shop.example/2", None], True),
        ("photo", ["a/front.JPG", "b/front.png", "c.webp"], True),
        ("source", ["/srv/cad/a", "C:\\cad\\b", "./cad/c"], True),
        ("pipe_id", [7.5, 8.25, 9.0], False),
        ("caller id", ["yes", "no", "yes"], False),
        ("grid", [7, 8, 9], False),
        ("colour", ["black/white", "red/white/blue", "3/4"], False),
    ],
)
def test_keys_urls_and_paths_are_labels_unless_declared(name, values, is_label):
    catalog = pl.DataFrame({"shape": ["bar", "flip"] * 15, name: values * 10})
    assert (name in build_schema(catalog).labels) == is_label
    assert name not in build_schema(catalog, features=["shape", name]).labels


def test_group_codes_ignore_case_and_separate_missing_values():
    catalog = CARS.with_columns(model=pl.Series(["Model 1", None, None, *CARS["model"][3:]]))
    groups = build_cases(catalog).get_group_codes("model")
    assert groups[0] == groups[3] == groups[5]
    assert len(set(groups)) == 299 + 2


def test_scales_in_the_catalog_are_not_features():
    cases = build_cases(CARS, axes="doors")
    assert "doors" not in cases.schema.feature_column_names
    assert cases.ratings.get_case_means("doors", len(CARS)).tolist() == CARS["doors"].to_list()


def test_decoded_rows_equal_the_input():
    names = ("id", "brand", "model", "doors", "turbo", "market")
    assert build_cases(CARS).decode_rows(np.array([7, 0]), names).rows() == CARS[[7, 0], names].rows()


def test_knots_are_quartiles():
    assert NumericDistribution.from_values(np.arange(100.0)).compute_knots().tolist() == [0, 25, 50, 75, 99]


def test_dominant_value_has_its_own_bin():
    lows, highs = NumericDistribution.from_values(np.append(np.zeros(900), np.arange(1, 91))).get_bin_bounds(4)
    assert (lows.tolist(), highs.tolist()) == ([0, 1, 31, 61], [0, 30, 60, 90])


def test_integers_that_round_to_one_float_are_one_value():
    assert NumericDistribution.from_values(np.array([2**63 - 2, 2**63 - 1])).counts.tolist() == [2]


def test_bin_edges_divide_weighted_values_equally():
    lows, highs = compute_bin_edges(np.arange(6.0), np.array([3, 1, 1, 1, 3, 3]), 2)
    assert lows.tolist() == [0, 4]
    assert highs.tolist() == [3, 5]
