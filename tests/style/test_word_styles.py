"""The styles of words, phrases and cells: their power, their false positives and their poles."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binom

import emocell as ec
from emocell.casebase import get_state
from emocell.style.rated_region import fit_region, shrink_means

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def simulate_catalog(rng, product_count):
    categories = {f"c{count}": rng.choice(list("abcd")[:count], product_count) for count in (2, 3, 4)}
    numbers = {f"x{index}": rng.normal(size=product_count) for index in range(3)}
    return pl.DataFrame({"id": range(product_count)} | categories | numbers)


def simulate_shuffled(rng, product_count):
    return simulate_catalog(rng, product_count), {"id": range(product_count), "warm": rng.normal(size=product_count)}


def simulate_rare_levels(rng, draw_ratings):
    features = {f"f{index}": np.where(rng.random(100) < 0.03, "rare", "common") for index in range(20)}
    return {"id": range(100)} | features, {"id": range(100), "warm": draw_ratings(100)}


def simulate_unequal_counts(rng):
    finish = rng.choice(["matte", "gloss"], 200)
    ids = np.repeat(np.arange(200), np.where(finish == "matte", 2, 30))
    return {"id": range(200), "finish": finish}, {"id": ids, "warm": rng.integers(1, 8, len(ids))}


def simulate_rater_blocks(rng, *, has_anchor):
    """Return four blocks of five raters, each of which rates its own 25 products, mostly of one finish."""
    blocks = np.repeat(np.arange(4), 25)
    finish = np.where((blocks % 2 == 0) ^ (rng.random(100) < 0.1), "matte", "gloss")
    is_rated = blocks == np.repeat(np.arange(4), 5)[:, None]
    is_rated[:, 0] |= has_anchor
    raters, ids = np.nonzero(is_rated)
    warm = rng.normal(size=20)[raters] + rng.normal(size=len(ids))
    return simulate_catalog(rng, 100).with_columns(finish=finish), {"respondent": raters, "id": ids, "warm": warm}


def simulate_variants(rng):
    models = np.repeat(np.arange(20), 5)
    catalog = simulate_catalog(rng, 20)[models].with_columns(
        id=np.arange(100), model=pl.Series([f"model {index}" for index in models]), x0=rng.normal(size=100)
    )
    return catalog, {"id": range(100), "warm": rng.normal(size=20)[models] + rng.normal(0, 0.2, 100)}


NULL_STUDIES = {
    "16 products": lambda rng: simulate_shuffled(rng, 16),
    "24 products": lambda rng: simulate_shuffled(rng, 24),
    "200 products": lambda rng: simulate_shuffled(rng, 200),
    "heavy tails": lambda rng: simulate_rare_levels(rng, rng.standard_cauchy),
    "sparse tags": lambda rng: simulate_rare_levels(rng, lambda count: 1.0 * (rng.permutation(count) < 5)),
    "2 and 30 raters": simulate_unequal_counts,
    "rater blocks": lambda rng: simulate_rater_blocks(rng, has_anchor=False),
    "rater blocks with an anchor": lambda rng: simulate_rater_blocks(rng, has_anchor=True),
    "variants": simulate_variants,
}


@pytest.mark.parametrize("draw_count", [10, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NULL_STUDIES)
def test_unrelated_ratings_have_no_critical_feature(name, draw_count):
    rng = np.random.default_rng(0)
    hit_count = sum(bool(ec.CaseBase(*NULL_STUDIES[name](rng)).style(word="warm").features) for _ in range(draw_count))
    print(f"{name}: {hit_count / draw_count:.1%}")
    assert hit_count <= binom.ppf(0.975, draw_count, 0.05)


def get_feature_names(style):
    return {feature.feature for feature in style.features}


@pytest.mark.parametrize(
    "selector",
    [
        {"word": "warm"},
        {"word": "very warm and not low warm"},
        {"cell": ec.EmotionalCell.from_moments({"warm": 2.5}, 1)},
    ],
)
def test_weak_feature_is_found_given_a_strong_one(selector):
    rng = np.random.default_rng(0)
    counts = Counter()
    for _ in range(20):
        catalog = simulate_catalog(rng, 30)
        catalog = catalog.with_columns(warm=2 * (pl.col("c2") == "a") + 0.5 * pl.col("x0") + rng.normal(0, 0.2, 30))
        counts.update(get_feature_names(ec.CaseBase(catalog, axes="warm").style(**selector)))
    assert min(counts["c2"], counts["x0"]) >= 18
    assert counts.total() - counts["c2"] - counts["x0"] <= 4  # of 80 tests of unrelated features


def test_optimum_in_the_middle_of_a_range_is_found():
    rng = np.random.default_rng(0)
    catalog = simulate_catalog(rng, 60).with_columns(warm=-pl.col("x0").abs() + rng.normal(0, 0.2, 60))
    (feature,) = ec.CaseBase(catalog, axes="warm").style(word="warm").features
    assert feature.feature == "x0"
    assert 0 in feature.level


@pytest.mark.parametrize(("product_count", "min_rate"), [(24, 0.6), (40, 0.9)])
@pytest.mark.slow
def test_real_music_cues_are_found_in_small_studies(data, product_count, min_rate):
    catalog = pl.read_csv(data / "music_cues/catalog.csv")
    ratings = pl.read_csv(data / "music_cues/ratings.csv")["id", "Happy"]
    rng = np.random.default_rng(0)
    samples = [rng.choice(len(catalog), product_count, replace=False) for _ in range(100)]
    feature_names = [
        get_feature_names(ec.CaseBase(catalog[rows], ratings[rows]).style(word="Happy")) for rows in samples
    ]
    rates = [np.mean([name in names for names in feature_names]) for name in ("mode", "tempo_nps", "register_midi")]
    print(f"{product_count} products: {np.round(rates, 2)}")
    assert min(rates) >= min_rate


@pytest.fixture(scope="module")
def bipolar_catalog():
    rng = np.random.default_rng(0)
    return simulate_catalog(rng, 60).with_columns(rating=(4 + pl.col("x0") + rng.normal(0, 0.2, 60)).clip(1, 7))


@pytest.mark.parametrize("scale", ["cold-warm", "Cold / Warm", "cold vs. warm", "cold – warm"])
def test_bipolar_scale_works_from_either_end(bipolar_catalog, scale):
    base = ec.CaseBase(bipolar_catalog.rename({"rating": scale}), axes=scale)
    for word, expected in {"warm": scale, "cold": f"low {scale}", "low cold": scale}.items():
        assert base.style(word=word).cutoffs == base.style(word=expected).cutoffs
    assert base.style(word="very cold").features[0].level.high < 0 < base.style(word="warm").features[0].level.low


def test_poles_follow_a_reversed_scale(bipolar_catalog):
    survey = bipolar_catalog.select("id", pl.col("rating").alias("cold-warm"))
    options = {"reverse": ["cold-warm"], "limits": (1, 7)}
    base = ec.CaseBase(bipolar_catalog.drop("rating"), survey, survey_options=options)
    assert base.style(word="warm").features[0].level.low > 0


def test_scale_outranks_a_pole_and_a_shared_pole_is_no_word(bipolar_catalog):
    axes = ["warm", "warm-cold", "light-dark", "light-heavy"]
    base = ec.CaseBase(bipolar_catalog.with_columns(**dict.fromkeys(axes, "rating")).drop("rating"), axes=axes)
    assert list(base.style(word="warm and heavy").cutoffs) == ["warm", "light-heavy"]
    with pytest.raises(ec.InputError, match='"light" is not a known word'):
        base.style(word="light")


@pytest.mark.parametrize("phrase", ["very a", "not quite b", "a and not very low b", "quite (a or b)"])
def test_margin_is_positive_exactly_where_the_degree_is_half(phrase):
    rng = np.random.default_rng(0)
    catalog = simulate_catalog(rng, 200).rename({"x0": "a", "x1": "b"})
    ratings = get_state(ec.CaseBase(catalog, axes=["a", "b"])).cases.ratings
    region = fit_region(ratings, phrase, None)
    means = ratings.means.values
    assert_array_equal(region.compute_margins(means) >= 0, region.compute_degrees(means) >= 0.5)


def test_means_of_few_answers_are_shrunk():
    catalog, survey = simulate_unequal_counts(np.random.default_rng(0))
    ratings = get_state(ec.CaseBase(catalog, survey)).cases.ratings
    has_few_answers = catalog["finish"] == "matte"
    shrunk = shrink_means(ratings)
    assert_array_equal(shrunk[~has_few_answers], ratings.means.values[~has_few_answers])
    assert shrunk[has_few_answers].std() < 0.2 * ratings.means.values[has_few_answers].std()
