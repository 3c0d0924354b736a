"""At most 5% of random styles may have a critical feature."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.style.extraction import extract_style
from emocell.style.selection import StyleSpec
from tests.catalogs import build_base_quietly, make_messy_catalog, make_variant_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def assert_false_positive_rate_is_controlled(draw_style, draw_count=200):
    rng = np.random.default_rng(0)
    rate = np.mean([bool(draw_style(rng).features) for _ in range(draw_count)])
    print(f"{rate:.1%} of random styles have a critical feature")
    assert rate <= 0.05


def draw_permuted_style(base, word, rng):
    """Return the style of `word` after permuting the ratings among the cases. The contrast rule needs no refit."""
    state = get_state(base)
    cases = state.cases
    ratings = replace(cases.ratings, rows=rng.permutation(len(cases))[cases.ratings.rows])
    return extract_style(StyleSpec(word=word), replace(cases, ratings=ratings), state.fit.measures, 0, None)


@pytest.fixture(
    scope="module",
    params=[
        "simulated",
        pytest.param("phones/catalog.csv", marks=pytest.mark.slow),
        pytest.param("cars/catalog.csv.gz", marks=pytest.mark.slow),
    ],
)
def catalog(request):
    if request.param == "simulated":
        return make_variant_catalog()
    path = request.getfixturevalue("data") / request.param
    return pl.read_csv(path, infer_schema_length=None).drop("id", strict=False)


@pytest.mark.parametrize("within", [None, "year"])
@pytest.mark.parametrize("size", [5, 500])
def test_random_products(catalog, size, within):
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    assert_false_positive_rate_is_controlled(
        lambda rng: base.style(examples=rng.choice(len(base), size, replace=False), within=within)
    )


@pytest.mark.parametrize("within", [None, "year"])
@pytest.mark.parametrize("size", [5, 40])
def test_random_groups(catalog, size, within):
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    models = catalog["model"].unique().sort().to_numpy()
    assert_false_positive_rate_is_controlled(
        lambda rng: base.style(where={"model": rng.choice(models, size, replace=False)}, within=within)
    )


@pytest.mark.parametrize("model_count", [20, 60])
@pytest.mark.parametrize("labels", [["brand", "year"], ["brand", "year", "model"]], ids=["default", "label"])
@pytest.mark.slow
def test_random_groups_of_a_small_catalog(catalog, model_count, labels):
    models = catalog["model"].unique().sort().to_numpy()

    def draw_style(rng):
        selected = rng.choice(models, model_count, replace=False).tolist()
        subset = catalog.filter(pl.col("model").is_in(selected))
        examples = subset["model"].is_in(selected[: model_count // 3]).arg_true()
        return ec.CaseBase(subset, labels=labels).style(examples=examples)

    assert_false_positive_rate_is_controlled(draw_style)


@pytest.mark.parametrize("columns", [("model", "variant_id", "image"), ()], ids=["feed", "unnamed copies"])
def test_random_models_of_a_feed(columns):
    models = make_variant_catalog().unique("model", keep="first", maintain_order=True).drop("colour")
    feed = models.with_row_index("index").join(pl.DataFrame({"variant": range(6)}), how="cross")
    model_indices = feed["index"].to_numpy()
    feed = feed.with_columns(
        variant_id=pl.col("index") * 6 + pl.col("variant"),
        image=pl.format("https://shop.example/{}-{}.jpg", "index", pl.col("variant") // 2),
    )
    features = feed.drop("index", "brand", "year", "model", "variant_id", "image", *([] if columns else ["variant"]))
    base = ec.CaseBase(features.hstack(feed.select(columns).get_columns()).with_row_index("id"))
    assert_false_positive_rate_is_controlled(
        lambda rng: base.style(examples=np.flatnonzero(np.isin(model_indices, rng.choice(300, 40, replace=False))))
    )


@pytest.mark.parametrize("case_count", [30, 200])
def test_permuted_simulated_ratings(case_count):
    ratings = pl.DataFrame({"id": range(case_count), "warm": np.random.default_rng(1).normal(size=case_count)})
    base = build_base_quietly(make_messy_catalog(case_count), ratings)
    assert_false_positive_rate_is_controlled(partial(draw_permuted_style, base, "warm"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "word"), [("robots", "social"), ("music_cues", "Happy"), ("vibviz", "arousal"), ("beer_cans", "Bitter")]
)
def test_permuted_real_ratings(data, name, word):
    """The rates are near 3%, which 200 draws cannot distinguish from 5%."""
    base = ec.CaseBase(data / name / "catalog.csv", data / name / "ratings.csv")
    assert_false_positive_rate_is_controlled(partial(draw_permuted_style, base, word), draw_count=2000)
