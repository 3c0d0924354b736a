"""Design effects, features that restate a filter, refined ranges, coverage and the order of rows."""

import numpy as np
import polars as pl
import pytest

import emocell as ec
from tests.catalogs import make_variant_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def make_noise_catalog(row_count, rng, feature_count=12):
    return pl.DataFrame({f"f{index}": rng.choice(list("abcd"), row_count) for index in range(feature_count)})


def get_feature_names(style):
    return [feature.feature for feature in style.features]


def test_copies_do_not_change_q_values_and_the_style_says_so():
    rng = np.random.default_rng(0)
    catalog = make_noise_catalog(200, rng).with_columns(brand=rng.choice(["A", "B"], 200))
    catalog = catalog.with_columns(f0=pl.when(brand="A", f1="a").then(pl.lit("a")).otherwise("f0"))
    original, copied = (
        ec.CaseBase(pl.concat([catalog] * count), labels="brand").style(where={"brand": "A"}) for count in (1, 5)
    )
    assert [feature.q for feature in copied.candidates] == pytest.approx([feature.q for feature in original.candidates])
    assert (original.design_effect, copied.design_effect, copied.group) == (1, pytest.approx(5), None)
    assert "Since identical rows are dependent, about 5.0 rows count as one piece of evidence." in repr(copied)
    assert "evidence" not in repr(original)


def test_unrelated_label_costs_no_detections():
    rng = np.random.default_rng(0)
    detection_counts = np.zeros(2)
    for _ in range(40):
        catalog = make_noise_catalog(400, rng, 6).with_columns(
            brand=rng.choice(["A", "B"], 400, p=[0.3, 0.7]),
            country=np.char.add("C", rng.integers(25, size=400).astype(str)),
        )
        is_planted = (pl.col("brand") == "A") & pl.Series(rng.random(400) < 0.25)
        catalog = catalog.with_columns(f0=pl.when(is_planted).then(pl.lit("a")).otherwise("f0"))
        bases = (
            ec.CaseBase(catalog.drop("country"), labels="brand"),
            ec.CaseBase(catalog, labels=["brand", "country"]),
        )
        detection_counts += ["f0" in get_feature_names(base.style(where={"brand": "A"})) for base in bases]
    print(f"Detections in 40 draws without and with the label: {detection_counts}")
    assert detection_counts[1] >= 0.9 * detection_counts[0] > 20


def test_brand_label_costs_symbian_phones_no_feature(data):
    catalog = ec.read_catalog(data / "phones/catalog.csv")
    without_brand = ec.CaseBase(catalog.drop("brand"), labels="year").style(where={"os": "symbian"})
    with_brand = ec.CaseBase(catalog, labels=["brand", "year"]).style(where={"os": "symbian"})
    assert get_feature_names(with_brand) == get_feature_names(without_brand)
    assert len(with_brand.features) > 20


def test_style_of_one_group_is_not_one_observation():
    catalog = make_variant_catalog().with_columns(model_id=pl.col("model").rank("dense"))
    model = catalog["model"].mode().sort()[0]
    assert ec.CaseBase(catalog, labels=["brand", "year"]).style(where={"model": model}).group is None


def test_features_that_restate_the_filter_are_left_out():
    rng = np.random.default_rng(0)
    brands = rng.integers(6, size=600)
    price = rng.lognormal(size=600)
    catalog = make_noise_catalog(600, rng, 3).with_columns(
        brand=np.char.add("B", brands.astype(str)),
        maker=brands * 7,
        line=np.char.add("L", (brands * 3 + rng.integers(3, size=600)).astype(str)),
        finish=np.where(brands == 0, "matte", "gloss"),
        price=price,
        price_yen=price * 160,
    )
    base = ec.CaseBase(catalog, labels="brand")
    style = base.style(where={"brand": "B0"})
    assert (style.restating, get_feature_names(style)) == (("maker", "line"), ["finish"])
    assert 'Left out for restating the filter: "maker", "line".' in repr(style)
    assert style.membership({"finish": "gloss", "maker": 0}) == style.membership({"finish": "gloss", "maker": 7})
    assert base.style(where={"price": ec.between(2, None)}).restating == ("price_yen",)


@pytest.mark.parametrize("row_count", [4000, 50_000])
@pytest.mark.parametrize("within", [None, "year"])
def test_range_is_refined_within_its_bin_and_counts_every_row(row_count, within):
    rng = np.random.default_rng(0)
    is_positive = np.arange(row_count) % 40 == 0
    prices = np.where(is_positive, rng.uniform(2000, 3000, row_count), rng.lognormal(5, 1.2, row_count)).round()
    prices[0] = 700  # An outlier in the same bin.
    catalog = pl.DataFrame({"luxury": is_positive, "price": prices, "year": np.arange(row_count) // 40 % 4})
    (feature,) = ec.CaseBase(catalog, labels="year").style(where={"luxury": True}, within=within).features
    assert 2000 <= feature.level.low < 2030
    is_match = (feature.level.low <= prices) & (prices <= feature.level.high)
    expected = (is_match[is_positive].mean(), is_match[~is_positive].mean())
    assert (feature.in_style, feature.elsewhere, feature.gap) == pytest.approx((*expected, expected[0] - expected[1]))


def test_coverage_is_printed_where_it_scales_the_gap():
    catalog = {"brand": ["A"] * 40 + ["B"] * 40, "shape": ["bar", None] * 20 + ["flip"] * 40}
    style = ec.CaseBase(catalog, labels="brand").style(where={"brand": "A"})
    assert style.to_polars().select("in_style", "elsewhere", "coverage", "gap").row(0) == (1, 0, 0.5, 0.5)
    assert "coverage" in repr(style)
    assert "50%" in repr(style)


def test_within_takes_several_columns():
    catalog = make_variant_catalog().with_columns(stratum=pl.format("{} {}", "year", "part0"))
    base = ec.CaseBase(catalog, labels=["brand", "year", "stratum"], group="model")
    actual = base.style(where={"brand": "Nova"}, within=["year", "part0"])
    expected = base.style(where={"brand": "Nova"}, within="stratum", ignore="part0")
    assert [each.q for each in actual.candidates] == pytest.approx([each.q for each in expected.candidates])
    assert "compared within year and part0" in repr(actual)


@pytest.mark.parametrize(("model_count", "id_dtype"), [(60, pl.Int64), (60, pl.String), (4000, pl.Int64)])
def test_row_order_changes_no_membership(model_count, id_dtype):
    catalog = make_variant_catalog(model_count).with_row_index("id")
    catalog = catalog.with_columns(pl.format("p{}", "id").alias("id")) if id_dtype == pl.String else catalog
    results = []
    for rows in (catalog, catalog.sample(fraction=1, shuffle=True, seed=1)):
        base = ec.CaseBase(rows, labels=["brand", "year"])
        style = base.style(where={"brand": "Nova"})
        members = base.members(style)
        results.append((style.typical, members.membership[np.argsort(members.ids)], style.membership(catalog)))
    assert results[0][0] == results[1][0]
    np.testing.assert_allclose(results[0][1:], results[1][1:], atol=1e-9)


def test_prior_alone_makes_no_product_mislabelled():
    catalog = make_noise_catalog(200, np.random.default_rng(0)).with_columns(brand=np.repeat(["A", "B"], [180, 20]))
    base = ec.CaseBase(catalog, labels="brand")
    assert not base.members(base.style(where={"brand": "A"})).mislabelled.any()


def test_small_styles_are_held_out_or_say_that_they_are_not():
    rng = np.random.default_rng(0)
    top_count = 0
    for _ in range(10):
        base = ec.CaseBase(make_noise_catalog(60, rng, 18))
        members = base.members(base.style(examples=range(4)))
        top_count += np.count_nonzero(members.ids[:4] < 4)
    assert members.is_held_out
    assert top_count <= 10
    assert "not held out" in repr(base.members(base.style(examples=[0])))
