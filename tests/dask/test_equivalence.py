"""Given the same fit, a partitioned catalog gives the same results as one base."""

import pickle

import dask
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emocell as ec
from tests.catalogs import make_ratings
from tests.dask.helpers import (
    assert_matches_equal,
    assert_styles_equal,
    build_bases,
    simulate_mixed_catalog,
    to_dask_frame,
    write_partitions,
)

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

CATALOG = simulate_mixed_catalog()
BOUNDARIES = [1, 1, 40, 300, 310, 320, 330, 700, 1100, 1101, 1500]
DESIGNS = CATALOG[::29]
NOVA = {"brand": "Nova"}
NOVA_WITHIN_YEAR = {"where": NOVA, "within": "year"}


@pytest.fixture(scope="module")
def bases():
    return build_bases(CATALOG, ratings=make_ratings(CATALOG[:400]["id", "shape", "colour", "height", "price"]))


@pytest.fixture(scope="module")
def sample_base(bases):
    return bases[0]


@pytest.fixture(scope="module")
def full_base(bases):
    return bases[1]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_partitions(CATALOG, tmp_path_factory.mktemp("partitions"), BOUNDARIES)


def get_error_sentence(function, *arguments, **keywords):
    """Return the first sentence of the `InputError` that the call raises."""
    with pytest.raises(ec.InputError) as exc_info:
        function(*arguments, **keywords)
    return str(exc_info.value).split(". ")[0]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"where": NOVA},
        {"where": NOVA, "within": "year", "ignore": "maker"},
        {"where": NOVA, "within": "price", "against": {"brand": ["Orb", "Zed"]}},
        {"where": {"brand": "zed"}, "within": "era"},
        {"where": {"year": ec.between(None, 2003), "uses": "toy"}, "within": "brand", "rule": "average"},
        {"where": {"model": "model 3"}},
        {"where": {"colour": "teal"}, "within": "model"},
        {"examples": list(range(0, 1900, 40)), "against": list(range(1, 1900, 3))},
        {"against": NOVA},
        {"where": NOVA, "against": {"warm": ec.between(0, None), "shape": "bar"}},
    ],
    ids=lambda arguments: str(arguments)[:80],
)
def test_style_equals_in_memory_style(sample_base, full_base, directory, arguments):
    actual = ec.dask.style(directory, base=sample_base, **arguments)
    assert_styles_equal(actual, full_base.style(**arguments), DESIGNS)


def test_memberships_are_bitwise_equal_if_the_base_has_every_level(full_base, directory):
    actual = pickle.loads(pickle.dumps(ec.dask.style(directory, base=full_base, **NOVA_WITHIN_YEAR)))
    expected = full_base.style(**NOVA_WITHIN_YEAR)
    np.testing.assert_array_equal(actual.membership(CATALOG), expected.membership(CATALOG))
    np.testing.assert_array_equal(full_base.members(actual).membership, full_base.members(expected).membership)


@pytest.mark.parametrize("arguments", [{"word": "bold"}, {"where": {"warm": ec.between(1, None)}}], ids=str)
def test_style_of_ratings_is_extracted_from_the_base(sample_base, full_base, directory, arguments):
    actual = ec.dask.style(directory, base=sample_base, **arguments)
    assert actual.to_text() == sample_base.style(**arguments).to_text()
    assert actual.to_polars().drop("q").equals(full_base.style(**arguments).to_polars().drop("q"))
    assert_styles_equal(actual, sample_base.style(**arguments), DESIGNS)


def test_level_that_the_base_lacks_can_be_critical(sample_base, directory):
    assert ec.dask.style(directory, base=sample_base, where=NOVA).average_case["colour"] == "teal"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 1},
        {"k": 5000},
        {"where": {"brand": ["Zed", "Orb"], "year": ec.between(2004, None)}},
        {"where": {"id": [3, 1500, 900]}},
        {"where": {"warm": ec.between(0, None)}},
        {"distinct": "model", "k": 30},
        {"distinct": "brand", "where": {"model": ["model 3", "model 200"]}},
    ],
    ids=str,
)
def test_matches_equal_in_memory_matches(sample_base, full_base, directory, options):
    for designs in (DESIGNS, {"colour": "teal", "shape": "bar"}, [{"colour": "mauve", "flag": True}, {"era": "late"}]):
        actual = ec.dask.retrieve(directory, designs, base=sample_base, **options)
        expected = full_base.retrieve(designs, **options)
        assert_matches_equal(actual, expected)
        assert actual.to_polars().drop("model").equals(expected.to_polars().drop("model"))
    assert actual.explain().to_polars().equals(expected.explain().to_polars())


@settings(max_examples=3)
@given(st.lists(st.integers(0, len(CATALOG)), max_size=4).map(sorted))
def test_results_are_independent_of_partitioning(sample_base, full_base, boundaries):
    frame = to_dask_frame(CATALOG, boundaries)
    style = ec.dask.style(frame, base=sample_base, **NOVA_WITHIN_YEAR)
    assert_styles_equal(style, full_base.style(**NOVA_WITHIN_YEAR), DESIGNS)
    assert_matches_equal(ec.dask.retrieve(frame, DESIGNS, base=sample_base), full_base.retrieve(DESIGNS))


def test_membership_of_a_directory_is_lazy_and_equals_in_memory_membership(sample_base, directory):
    style = sample_base.style(where=NOVA)
    lazy_scores = ec.dask.membership(directory, style)
    assert dask.is_dask_collection(lazy_scores)
    scores = lazy_scores.compute()
    assert scores["id"].tolist() == scores.index.tolist() == CATALOG["id"].to_list()
    np.testing.assert_array_equal(scores["membership"], style.membership(CATALOG))


def test_membership_of_a_frame_aligns_with_the_frame(sample_base):
    style = sample_base.style(where=NOVA)
    designs = CATALOG.drop("id", "shape")
    frame = to_dask_frame(designs, BOUNDARIES)
    frame["score"] = ec.dask.membership(frame, style)["membership"]
    np.testing.assert_array_equal(frame.compute()["score"], style.membership(designs))


def test_large_style_has_the_same_training_sample(tmp_path):
    catalog = ec.datasets.simulate(90_000, features=4).catalog.drop("id")
    sample_base, full_base = build_bases(catalog, labels="brand", group=(), kinds={}, seed=3)
    directory = write_partitions(catalog, tmp_path, [7, 30_000, 31_000])
    style = ec.dask.style(directory, base=sample_base, where={"brand": "Planted"})
    assert len(style.model.training.ids) < 45_000
    assert_styles_equal(style, full_base.style(where={"brand": "Planted"}), catalog[:100])
    matches = ec.dask.retrieve(directory, catalog[-9:], 400, base=sample_base)
    assert_matches_equal(matches, full_base.retrieve(catalog[-9:], 400))


@pytest.mark.parametrize(
    "arguments",
    [
        {"where": {"brand": ["Nova", "Orbb"]}},
        {"where": {"brand": "Nova", "year": 1900}},
        {"where": {"brnd": "Nova"}},
        {"where": "Nova"},
        {"where": NOVA, "within": "brand"},
        {"where": NOVA, "against": NOVA},
        {"where": NOVA, "ignore": "shap"},
        {"examples": [3, 99_999]},
        {"rule": "contrast"},
    ],
    ids=str,
)
def test_invalid_style_arguments_raise_as_in_memory(sample_base, full_base, directory, arguments):
    actual = get_error_sentence(ec.dask.style, directory, base=sample_base, **arguments)
    assert actual == get_error_sentence(full_base.style, **arguments)


@pytest.mark.parametrize(
    "options",
    [{"where": {"brand": ["Zed", "Orbb"]}}, {"where": {"year": 1900}}, {"k": 0}, {"distinct": "mdl"}],
    ids=str,
)
def test_invalid_retrieve_arguments_raise_as_in_memory(sample_base, full_base, directory, options):
    actual = get_error_sentence(ec.dask.retrieve, directory, DESIGNS, base=sample_base, **options)
    assert actual == get_error_sentence(full_base.retrieve, DESIGNS, **options)


def test_real_cars_equal_in_memory_results(data, tmp_path):
    cars = ec.read_catalog(data / "cars/catalog.csv.gz")
    cars = cars.sample(fraction=1, shuffle=True, seed=0).with_columns(pl.col("model").cast(pl.String))
    sample_base, full_base = build_bases(cars, 5000, labels=["brand", "year"], kinds={})
    directory = write_partitions(cars, tmp_path, [3000, 20_000])
    arguments = {"where": {"brand": "Porsche"}, "within": "year"}
    for base in (sample_base, full_base):
        assert_styles_equal(
            ec.dask.style(directory, base=base, **arguments), full_base.style(**arguments), cars[:200], is_sampled=True
        )
    matches = ec.dask.retrieve(directory, cars[-50:], base=sample_base, distinct="model")
    assert_matches_equal(matches, full_base.retrieve(cars[-50:], distinct="model"))
