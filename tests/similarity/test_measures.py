import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import emocell as ec
from tests.catalogs import build_base_quietly, make_messy_catalog, make_ratings, searches
from tests.similarity import reference

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
SCALAR_COLUMNS = ["flag", "shape", "maker", "wheels", "height", "weight", "price"]
SIZES = pl.DataFrame({"size": ["S", "M", "L", "XL"]})


@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_unrated_similarity_matches_gower(missing_fraction):
    catalog = make_messy_catalog(700, 700, [*SCALAR_COLUMNS, "same"], missing_fraction)
    queries = make_messy_catalog(30, 30, [*SCALAR_COLUMNS, "same"], missing_fraction)
    base = build_base_quietly(catalog)
    assert_allclose(base.similarity(queries), reference.compute_similarity(queries, catalog, base.weights), 0, 1e-7)


@pytest.mark.parametrize("filename", ["phones/catalog.csv", "cars/catalog.csv.gz"])
def test_unrated_similarity_matches_gower_on_real_catalogs(data, filename):
    catalog = pl.read_csv(data / filename, infer_schema_length=None).drop("id", strict=False)
    queries = catalog.sample(20, seed=0)
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    assert_allclose(base.similarity(queries), reference.compute_similarity(queries, catalog, base.weights), 0, 1e-7)


def test_rated_similarity_matches_point_cell_membership():
    catalog = make_messy_catalog(600, 0, SCALAR_COLUMNS)
    queries = make_messy_catalog(20, 1, SCALAR_COLUMNS)
    ratings = make_ratings(catalog)
    base = build_base_quietly(catalog, ratings)

    axis_scale = np.sqrt(base.points.explained) / ratings.drop("id").to_numpy().std(axis=0)
    points = base.points.to_polars()
    measures = {name: reference.make_cell_measure(points.filter(feature=name), axis_scale) for name in base.features}
    expected = reference.compute_similarity(queries, catalog, base.weights, measures)
    assert_allclose(base.similarity(queries), expected, atol=1e-7, rtol=0)


def test_missing_value_among_many_distinct_numbers_approximates_mean_similarity():
    catalog = make_messy_catalog(9000, 0, ["weight"])
    queries = make_messy_catalog(9, 1, ["weight"], 0)
    expected = reference.compute_similarity(queries, catalog, {"weight": 1})
    assert_allclose(build_base_quietly(catalog).similarity(queries), expected, atol=1e-4, rtol=0)


@given(searches(sizes=(2, 60, 900)))
def test_similarity_of_a_pair_is_independent_of_other_queries_and_cases(search):
    matrix = search.base.similarity(search.queries)
    assert 0 <= matrix.min() <= matrix.max() <= 1
    assert_array_equal(search.base.similarity(search.queries[-1]), matrix[-1:])
    assert_array_equal(search.base.similarity(search.queries.to_dicts(), search.catalog[::2]), matrix[:, ::2])


@given(searches(sizes=(1, 60)))
def test_self_similarity_is_exactly_one(search):
    cases = search.catalog.filter(~pl.all_horizontal(pl.exclude("id").is_null()))
    assert (np.diag(search.base.similarity(cases, cases)) == 1).all()


def test_unrated_tags_are_one_term_of_the_similarity():
    catalog = pl.DataFrame({"use": ["Luxury,Performance", "Luxury", "Performance, Hybrid", "Hybrid"], "doors": [2] * 4})
    assert_allclose(ec.CaseBase(catalog).similarity(catalog[0])[0], [1, 3 / 4, 4 / 6, 3 / 6])


def test_weight_mapping_overrides_only_named_columns():
    base = ec.CaseBase({"a": ["x", "y"], "b": ["x", "y"], "c": ["x", "y"]}, weights={"a": 3, "b": 0})
    assert base.weights == {"a": 3, "b": 0, "c": 1}
    assert_allclose(base.similarity({"a": "x", "b": "x", "c": "y"})[0], [0.75, 0.25])


@pytest.mark.parametrize(
    "measure",
    [
        pytest.param({("S", "M"): 0.8}, id="pairs"),
        pytest.param({"M": {"S": 0.8}}, id="nested"),
        pytest.param(pd.DataFrame([[1, 0.8], [0.8, 1]], ["S", "M"], ["S", "M"]), id="pandas"),
        pytest.param(pl.DataFrame({"size": ["S", "M"], "S": [1.0, 0.8], "M": [0.8, 1.0]}), id="polars"),
    ],
)
def test_custom_table_is_symmetric_and_defaults_to_zero(measure):
    assert_allclose(ec.CaseBase(SIZES, measures={"size": measure}).similarity({"size": "S"})[0], [1, 0.8, 0, 0])


def test_level_order_gives_similarity_linear_in_rank():
    base = ec.CaseBase(SIZES, measures={"size": ["S", "M", "L", "XL"]})
    assert_allclose(base.similarity({"size": "M"})[0], [2 / 3, 1, 2 / 3, 1 / 3])


def test_exported_measures_points_and_pickle_reproduce_similarity():
    study = ec.datasets.simulate()
    base = ec.CaseBase(study.catalog, study.ratings, labels="brand")
    tables = {feature: base.measure(feature) for feature in base.features}
    copies = [
        ec.CaseBase(study.catalog, labels="brand", weights=base.weights, measures=tables),
        ec.CaseBase(study.catalog, study.ratings, labels="brand", feature_ratings=base.points.to_polars()),
        pickle.loads(pickle.dumps(base)),
    ]
    for copy in copies:
        assert_allclose(copy.similarity(study.catalog), base.similarity(study.catalog), atol=1e-8)


def test_density_weights_favor_levels_with_low_rating_variance():
    rng = np.random.default_rng(0)
    sd_by_level = {("a", "x"): 0.5, ("a", "y"): 2, ("b", "x"): 1, ("b", "y"): 1}
    rows = [(*level, *rng.normal(5, sd, 2)) for level, sd in sd_by_level.items() for _ in range(500)]
    feature_ratings = pl.DataFrame(rows, ["feature", "level", "valence", "arousal"], orient="row")
    base = ec.CaseBase({"a": ["x", "y"], "b": ["x", "y"]}, feature_ratings=feature_ratings, weights="density")

    explanation = base.retrieve([{"a": "x", "b": "x"}, {"a": "y", "b": "x"}], 1).explain()

    assert_allclose(explanation.possible[:, 0, 0], [2 / 3, 1 / 3], atol=0.03)


def test_rated_similarity_equals_fnn_similarity_of_augmented_points():
    study = ec.datasets.simulate()
    base = ec.CaseBase(study.catalog, feature_ratings=study.feature_ratings, labels="brand")
    point_by_level = {level: np.array(point) for _, level, *point in base.points.to_polars().rows()}
    levels = study.catalog[list(base.features)].to_numpy()
    points = np.array([[point_by_level[level] for level in case] for case in levels])
    sigma = np.sqrt(2 * points.var(axis=0).sum(axis=1))
    # Extra axes put the levels at the vertices of a simplex with edges of sigma / 2.
    vertices = np.eye(4)[[[int(level[1]) - 1 for level in case] for case in levels]] * sigma[:, None] / np.sqrt(8)
    cases = np.concatenate([points, vertices], axis=2)

    expected = ec.kernels.fnn_similarity(cases, cases, list(base.weights.values()), sigma)

    assert_allclose(base.similarity(study.catalog), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"size": -1}, "0 or more"),
        ({"size": 0}, "every weight is 0"),
        ({"sise": 1}, 'Did you mean "size"'),
        ("density", "individual ratings of features"),
        ("effect", "needs ratings"),
        ([1], "or a mapping"),
    ],
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises(ec.InputError, match=message):
        ec.CaseBase(SIZES, weights=weights)


@pytest.mark.parametrize(
    ("measures", "message"),
    [
        (["S", "M"], "must map features"),
        ({"sise": ["S", "M"]}, 'Did you mean "size"'),
        ({"price": [1, 2]}, r'kinds=\{"price": "category"\}'),
        ({"size": ["S", "M"]}, 'omits "L"'),
        ({"size": ["S", "M", "L", "M", "XL"]}, '"M" twice'),
        ({"size": {"S": 0.5}}, "pairs of levels"),
        ({"size": np.eye(4)}, "no level names"),
        ({"size": {("S", "M"): 2}}, "0 to 1"),
        ({"size": {("S", "S"): 0.5}}, "1 for a level with itself"),
        ({"size": {("S", "XXL"): 0.5}}, 'Did you mean "XL"'),
    ],
)
def test_invalid_measures_raise_with_parameter(measures, message):
    catalog = SIZES.with_columns(price=pl.Series([1.5, 2.5, 2.5, 4.0]))
    with pytest.raises(ec.InputError, match=message) as exc_info:
        ec.CaseBase(catalog, measures=measures)
    assert exc_info.value.parameter == "measures"
