import pickle

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import emocell as ec
from tests.catalogs import make_variant_catalog
from tests.style.simulation import get_xor_probabilities, simulate_binary_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
BRAND = {"brand": "A"}
XOR_CONDITIONS = [{"f3": "on", "f8": "off"}, {"f3": "off", "f8": "on"}]


def find_brand_combinations(catalog, within=None, **options):
    base = ec.CaseBase(catalog, labels=["brand", within] if within else "brand")
    return base.find_combinations(base.style(where=BRAND, within=within), **options)


def list_conditions(combinations):
    return sorted((each.conditions for each in combinations), key=str, reverse=True)


def simulate_mixed_features(rng, case_count):
    """Return four correlated numbers and four categories that depend on them, and a score that is additive in all."""
    numbers = rng.normal(size=(4, case_count)) + rng.normal(size=case_count)
    codes = np.clip(numbers + rng.normal(size=numbers.shape) + 2, 0, 3).astype(int)
    scores = rng.normal(size=4) @ numbers + np.take_along_axis(rng.normal(size=(4, 4)), codes, axis=1).sum(axis=0)
    columns = {f"x{index}": values for index, values in enumerate(numbers)}
    columns |= {f"c{index}": np.array(list("pqrs"))[values] for index, values in enumerate(codes)}
    return pl.DataFrame(columns), (scores - scores.mean()) / scores.std()


@pytest.mark.parametrize("seed", range(3))
def test_xor_is_named_first_and_alone(seed):
    combinations = find_brand_combinations(simulate_binary_catalog(500, get_xor_probabilities, seed=seed))
    assert list_conditions(combinations) == XOR_CONDITIONS


def test_parity_of_three_features_needs_a_size_of_three():
    catalog = simulate_binary_catalog(1000, lambda bits: np.where(bits[1] ^ bits[2] ^ bits[5], 0.8, 0.1))
    assert [list(each.conditions) for each in find_brand_combinations(catalog)] == [["f1", "f2", "f5"]] * 4
    assert len(find_brand_combinations(catalog, n=1)) == 1
    assert "No combination" in repr(find_brand_combinations(catalog, max_size=2))


def test_conditions_are_a_filter_with_the_reported_proportions():
    rng = np.random.default_rng(0)
    height = rng.integers(80, 160, 2000)
    has_lamp = rng.random(2000) < 0.5
    is_positive = rng.random(2000) < np.where((height < 120) == has_lamp, 0.6, 0.05)
    catalog = pl.DataFrame(
        {"height": height, "extras": np.where(has_lamp, "lamp, strap", rng.choice(["strap", ""], 2000))}
    )
    catalog = catalog.with_columns(brand=np.where(is_positive, "A", "B"))
    base = ec.CaseBase(catalog, labels="brand", kinds={"extras": "tags"})
    combinations = base.find_combinations(base.style(where=BRAND))

    assert any(str(each).startswith("height: up to 1") and each.conditions["extras"] == "lamp" for each in combinations)
    assert any(str(each).endswith("or more and extras: not lamp") for each in combinations)
    for each in combinations:
        members = base.members(base.style(examples=each.conditions))
        is_match = members.degree[np.argsort(members.rows)] == 1
        assert each.in_style == pytest.approx(is_match[is_positive].mean())
        assert each.elsewhere == pytest.approx(is_match[~is_positive].mean())
        assert each.gap == pytest.approx(each.in_style - each.elsewhere)
        assert each.lift == pytest.approx(is_positive[is_match].mean() / is_positive.mean())
    assert pickle.loads(pickle.dumps(combinations)).to_polars().equals(combinations.to_polars())


def test_within_removes_a_combination_that_only_tracks_the_strata():
    catalog = simulate_binary_catalog(1000, get_xor_probabilities)
    catalog = catalog.with_columns(year=(pl.col("f3") == pl.col("f8")) + 2000, line=pl.int_range(1000) % 3)
    assert find_brand_combinations(catalog, within="year") == []
    assert list_conditions(find_brand_combinations(catalog.drop("year"), within="line")) == XOR_CONDITIONS


def test_copies_of_a_row_are_no_evidence():
    catalog = pl.concat([simulate_binary_catalog(150, lambda bits: 0.4)] * 10)
    assert find_brand_combinations(catalog) == []
    base = ec.CaseBase(catalog, labels="brand", group=())
    assert base.find_combinations(base.style(where=BRAND))


def test_result_does_not_depend_on_the_row_order():
    catalog = simulate_binary_catalog(4000, get_xor_probabilities).with_row_index("id")
    expected = find_brand_combinations(catalog)
    assert [each.q for each in find_brand_combinations(catalog.reverse())] == [each.q for each in expected]


def test_word_that_needs_two_levels():
    catalog = simulate_binary_catalog(150, lambda bits: 0.5, feature_count=7).drop("brand")
    first, second, third = (pl.col(name) == "on" for name in ("f0", "f1", "f2"))
    noise = pl.Series(np.random.default_rng(0).normal(0, 0.4, 150))
    base = ec.CaseBase(catalog.with_columns(happy=2 * (first & second) + third + noise), axes=["happy"])
    assert base.find_combinations(base.style(word="happy"))[0].conditions == {"f0": "on", "f1": "on"}


def test_happy_music_has_a_high_register_and_a_major_mode(data):
    base = ec.CaseBase(data / "music_cues/catalog.csv", data / "music_cues/ratings.csv")
    combinations = base.find_combinations(base.style(word="Happy"))
    assert {"register_midi": ec.between(65, 83), "mode": "major"} in [each.conditions for each in combinations]


def test_strong_levels_alone_are_no_combination():
    assert (
        find_brand_combinations(simulate_binary_catalog(3000, lambda bits: expit(2 * bits[:4].sum(axis=0) - 6))) == []
    )


def test_style_of_one_feature_or_one_example_has_no_combination():
    catalog = simulate_binary_catalog(100, get_xor_probabilities)
    assert find_brand_combinations(catalog["f3", "brand"]).to_polars().shape == (0, 6)
    base = ec.CaseBase(catalog)
    assert base.find_combinations(base.style(examples=[7])) == []


def test_invalid_arguments_are_refused():
    base = ec.CaseBase(simulate_binary_catalog(100, get_xor_probabilities), labels="brand")
    for options, message in [({"max_size": 1}, "max_size"), ({"max_size": 4}, "2 or 3"), ({"n": 0}, "n must")]:
        with pytest.raises(ec.InputError, match=message):
            base.find_combinations(base.style(where=BRAND), **options)
    with pytest.raises(ec.InputError, match="Every product is an example"):
        base.find_combinations(base.style())


def build_null_style(kind, seed):
    """Return a base and a style without interactions."""
    rng = np.random.default_rng(seed)
    if kind == "planted":
        base = ec.CaseBase(ec.datasets.simulate(600, strength=0.5, seed=seed).catalog, labels="brand")
        return base, base.style(where={"brand": "Planted"})
    if kind == "whole models":
        catalog = make_variant_catalog(150, seed=seed)
        base = ec.CaseBase(catalog, labels=["brand", "year"])
        return base, base.style(where={"model": rng.choice(catalog["model"].unique().sort(), 30).tolist()})
    catalog, scores = simulate_mixed_features(rng, 150 if "word" in kind else 1500)
    if "word" in kind:
        noise = rng.standard_t(3, 150) if kind == "heavy-tailed word" else rng.normal(size=150)
        base = ec.CaseBase(catalog.with_columns(calm=scores + 0.3 * noise), axes=["calm"])
        return base, base.style(word="calm")
    probabilities = {"logistic": expit(2.5 * scores - 2), "threshold": scores > 0.8, "random": 0.03}[kind]
    base = ec.CaseBase(catalog)
    return base, base.style(examples=np.flatnonzero(rng.random(1500) < probabilities))


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["planted", "logistic", "threshold", "word", "heavy-tailed word", "random", "whole models"]
)
def test_additive_and_random_styles_rarely_have_a_combination(kind):
    draws = (build_null_style(kind, seed) for seed in range(100))
    rate = np.mean([bool(base.find_combinations(style)) for base, style in draws])
    print(f"{kind}: {rate:.0%}")
    assert rate <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("path", ["phones/catalog.csv", "cars/catalog.csv.gz"])
def test_random_real_models_rarely_have_a_combination(data, path):
    catalog = pl.read_csv(data / path, infer_schema_length=None)
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    rng = np.random.default_rng(0)
    models = catalog["model"].unique().sort()
    styles = (base.style(where={"model": rng.choice(models, count).tolist()}) for count in (40, 200) * 20)
    rate = np.mean([bool(base.find_combinations(style)) for style in styles])
    print(f"{path}: {rate:.0%}")
    assert rate <= 0.05
