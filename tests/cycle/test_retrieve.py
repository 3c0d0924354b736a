import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import emocell as ec
from tests.catalogs import build_base_quietly, make_messy_catalog, make_ratings, make_variant_catalog, searches
from tests.similarity.reference import assert_retrieve_matches_sort

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


@pytest.fixture(scope="module")
def variants():
    return make_variant_catalog()


@pytest.fixture(scope="module")
def base(variants):
    return ec.CaseBase(variants, labels=["brand", "year"])


@given(searches(), st.sampled_from([1, 3, 10, 200, 10**6]))
def test_retrieve_matches_a_stable_sort_of_the_similarities(search, k):
    assert_retrieve_matches_sort(search.base, search.queries, k)


@pytest.mark.parametrize("has_ratings", [False, True])
@pytest.mark.parametrize("copies", [1, 3000])
def test_retrieve_is_exact_on_a_large_sorted_catalog(has_ratings, copies):
    catalog = make_messy_catalog(60_000, copies=copies).sort("price").drop("id").with_row_index("id")
    base = build_base_quietly(catalog, make_ratings(catalog)[::50] if has_ratings else None)
    queries = make_messy_catalog(70, seed=1, missing_fraction=0.2)
    for k in (1, 10, 1000):
        assert_retrieve_matches_sort(base, queries, k)
        for row in range(5):
            assert_retrieve_matches_sort(base, queries[row], k)


@pytest.mark.parametrize("name", ["phones/catalog.csv", "cars/catalog.csv.gz"])
def test_retrieve_is_exact_on_real_catalogs(data, name):
    catalog = pl.read_csv(data / name, infer_schema_length=None).drop("id", strict=False)
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    queries = catalog.sample(200, seed=0)
    assert_retrieve_matches_sort(base, queries, 10)
    assert_retrieve_matches_sort(base, queries[0], 10)
    assert_retrieve_matches_sort(base, queries[base.features[-3:]].drop_nulls(), 50)


def test_retrieve_is_exact_with_real_ratings(data):
    base = ec.CaseBase(data / "robots/catalog.csv", data / "robots/ratings.csv", labels=["year", "country_of_origin"])
    catalog = ec.read_catalog(data / "robots/catalog.csv")
    assert_retrieve_matches_sort(base, catalog, 7, ids=catalog["id"])


@pytest.mark.parametrize(
    ("where", "expression"),
    [
        ({"brand": "nova"}, pl.col("brand") == "Nova"),
        ({"brand": ["Orb", "Pike"], "year": 2003}, pl.col("brand").is_in(["Orb", "Pike"]) & (pl.col("year") == 2003)),
        ({"height": ec.between(None, 90)}, pl.col("height") <= 90),
        ({"model": "Model 7"}, pl.col("model") == "model 7"),
    ],
)
def test_where_restricts_the_eligible_cases(variants, base, where, expression):
    assert_retrieve_matches_sort(base, variants[:70], 30, eligible=variants.select(expression).to_series(), where=where)


def test_where_accepts_tags_and_rated_scales():
    catalog = make_messy_catalog(300)
    ratings = make_ratings(catalog)
    eligible = catalog["uses"].str.contains("toy").fill_null(False) & (ratings["warm"] >= 1)
    where = {"uses": "toy", "warm": ec.between(1, None)}
    assert_retrieve_matches_sort(build_base_quietly(catalog, ratings), catalog[:5], 10, eligible=eligible, where=where)


@pytest.mark.parametrize(("column", "k"), [("model", 1), ("model", 40), ("brand", 10)])
def test_distinct_returns_the_best_case_of_each_value(variants, base, column, k):
    for queries in (variants[:70], variants[5]):
        actual_ids = base.retrieve(queries, k, distinct=column).ids
        for similarities, ids in zip(base.similarity(queries), actual_ids, strict=True):
            ranked = variants.with_row_index()[np.argsort(-similarities, kind="stable")]
            assert list(ids) == ranked.unique(column, keep="first", maintain_order=True)["index"][:k].to_list()


@given(searches(sizes=(7, 900)))
def test_explanation_shares_sum_to_the_similarity(search):
    matches = search.base.retrieve(search.queries, 4)
    explanation = matches.explain()
    assert_allclose(explanation.shares.sum(axis=-1), matches.similarity, atol=1e-12)
    assert (explanation.shares <= explanation.possible).all()


def test_result_is_independent_of_n_jobs(variants):
    expected = ec.CaseBase(variants, n_jobs=1).retrieve(variants[:300], 5).ids
    assert_array_equal(ec.CaseBase(variants, n_jobs=4).retrieve(variants[:300], 5).ids, expected)


def test_single_mapping_gives_one_dimensional_arrays(base):
    matches = base.retrieve({"shape": "slide"}, 3)
    assert matches.ids.shape == matches.similarity.shape == (3,)
    assert matches.to_polars().columns == ["rank", "id", "similarity", "brand", "model", "year"]
    assert matches.explain().to_polars().columns == ["rank", "id", "similarity", "shape"]


def test_to_pandas_keeps_the_input_index(variants, base):
    queries = variants[:2].to_pandas().set_axis(["first", "second"])
    assert list(base.retrieve(queries, 2).to_pandas().index) == ["first", "first", "second", "second"]


def test_unknown_level_warns_once_with_the_closest_spelling(base):
    with pytest.warns(ec.InputWarning, match='"slyde".*closest is "slide"') as caught_warnings:
        matches = base.retrieve([{"shape": "slyde"}] * 3)
    assert len(caught_warnings) == 1
    assert not matches.similarity.any()


@pytest.mark.parametrize(
    ("designs", "options", "message"),
    [
        ({"shap": "bar"}, {}, 'Did you mean "shape"'),
        (pl.DataFrame({"shap": ["bar"]}), {}, 'Did you mean "shape"'),
        ({}, {}, "empty"),
        ([], {}, "empty"),
        ({"shape": None}, {}, "empty"),
        ({"shape": ["bar", "flip"]}, {}, "one value"),
        ({"height": float("inf")}, {}, "finite"),
        ({"shape": "bar"}, {"k": 0}, "at least 1"),
        ({"shape": "bar"}, {"k": 2.5}, "integer"),
        ({"shape": "bar"}, {"where": {"brand": "Nava"}}, 'Did you mean "Nova"'),
        ({"shape": "bar"}, {"where": {"year": 1900}}, "no product has year = 1900"),
        ({"shape": "bar"}, {"where": {"brand": ec.between(1, 2)}}, "not a column of numbers"),
        ({"shape": "bar"}, {"where": "Nova"}, "must map"),
        ({"shape": "bar"}, {"distinct": "modle"}, 'Did you mean "model"'),
    ],
)
def test_invalid_arguments_raise_input_error(base, designs, options, message):
    with pytest.raises(ec.InputError, match=message):
        base.retrieve(designs, **options)


def test_word_in_a_numeric_feature_warns_and_counts_as_missing(base):
    with pytest.warns(ec.InputWarning, match="tall"):
        actual = base.retrieve({"shape": "bar", "height": "tall"})
    assert_array_equal(actual.ids, base.retrieve({"shape": "bar"}).ids)


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_a_large_batch_is_encoded_like_its_rows():
    catalog = pl.DataFrame({"shape": ["bar", "flip", None], "colour": ["red", "grey", "red"], "size": [1, 2, 3]})
    base = ec.CaseBase(catalog)
    designs = catalog.with_columns(colour=pl.Series(["red", " Grey", "pink"]))
    assert_array_equal(base.similarity(pl.concat([designs] * 400))[-3:], base.similarity(designs))
