import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from tests.catalogs import make_variant_catalog
from tests.dask.helpers import assert_styles_equal, build_bases, simulate_mixed_catalog
from tests.style.simulation import decode_catalog, simulate_codes

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
CATALOG = simulate_mixed_catalog(120)


@pytest.fixture(scope="module")
def base():
    return build_bases(CATALOG, group=None)[1]


@pytest.mark.parametrize(
    ("by", "options"),
    [("brand", {}), ("brand", {"within": ["year", "flag"], "ignore": "maker"}), (["year", "shape"], {}), ("model", {})],
    ids=str,
)
def test_each_style_equals_the_style_of_its_filter(base, by, options):
    styles = base.extract_styles(by, **options)
    assert list(styles.sizes.values()) == sorted(styles.sizes.values(), reverse=True)
    for key in (next(iter(styles)), list(styles)[-1]):
        where = dict(zip(by, key, strict=True)) if isinstance(by, list) else {by: key}
        expected = base.style(where=where, **options)
        assert_styles_equal(styles[key], expected, CATALOG[:50])
        assert repr(styles[key]) == repr(expected)


def test_sampled_styles_equal_those_of_their_filters():
    catalog = make_variant_catalog(5000)
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    assert_styles_equal(base.extract_styles("brand")["Orb"], base.style(where={"brand": "Orb"}), catalog[:50])


@pytest.mark.parametrize("row_count", [300, 45_000])
def test_frame_equals_the_frames_of_the_filters(row_count):
    """With 45,000 rows the negatives are sampled. `noisy_copy` is near the correlation at which it repeats `f0`."""
    codes, brands = simulate_codes(row_count, 4, feature_count=4)
    is_copied = pl.Series(np.random.default_rng(1).random(row_count) < 0.7)
    catalog = decode_catalog(codes).with_columns(
        brand=brands,
        exact_copy=pl.col("f1"),
        noisy_copy=pl.when(is_copied).then("f0").otherwise(pl.col("f0").shuffle(1)),
        width=np.where(brands == 0, np.arange(row_count) % 97 + 30.0, np.arange(row_count) % 211),
    )
    catalog = catalog.with_columns(width=pl.when(pl.int_range(row_count) % 13 > 0).then("width"))
    base = ec.CaseBase(catalog, labels="brand", group=())
    for options in ({}, {"within": "f3"}, {"ignore": "width"}):
        styles = base.extract_styles("brand", **options)
        frame = styles.to_polars()
        assert frame["repeats"].is_not_null().any()
        for key in styles:
            expected = base.style(where={"brand": key}, **options).to_polars()
            assert_frame_equal(frame.filter(brand=key).drop("brand", "size"), expected)
        assert_frame_equal(styles.to_polars(), frame)


def test_frame_of_styles_without_critical_features_has_null_rows():
    styles = ec.CaseBase({"brand": [*"aabb"] * 5, "shape": ["bar", "flip"] * 10}).extract_styles("brand")
    assert styles.to_polars()["brand", "feature"].rows() == [("a", None), ("b", None)]


def test_frame_has_every_style_of_at_least_min_size():
    catalog = {
        "brand": [*"a" * 30, *"b" * 20, *"c" * 5, "d", None],
        "shape": ["bar"] * 30 + ["flip"] * 22 + ["bar"] * 5,
    }
    styles = ec.CaseBase(catalog, labels="brand").extract_styles("brand")
    assert (styles.sizes, styles["a"].compared) == ({"a": 30, "b": 20, "c": 5}, 56)
    assert styles.to_polars().columns == ["brand", "size", *styles["a"].to_polars().columns]
    assert styles.to_polars()["brand", "size", "level"].rows() == [("a", 30, "bar"), ("b", 20, "flip"), ("c", 5, None)]
    assert "shape: bar" in repr(styles)
    assert "d" not in styles
    with pytest.raises(KeyError, match='no style "d"'):
        styles["d"]


def test_pickle_has_the_styles_but_not_the_cases():
    catalog = make_variant_catalog(60)
    styles = ec.CaseBase(catalog, labels=["brand", "year", "model"]).extract_styles("brand")
    payload = pickle.dumps(styles)
    assert b"model 17" not in payload
    np.testing.assert_array_equal(pickle.loads(payload)["Nova"].membership(catalog), styles["Nova"].membership(catalog))


def test_similarity_is_the_shrunk_cosine_of_level_gaps():
    codes, families = simulate_codes(900, 3, feature_count=6, strength=0.4)
    brands = 2 * families + np.arange(900) % 2
    styles = ec.CaseBase(decode_catalog(codes).with_columns(brand=brands), labels="brand", group=()).extract_styles(
        "brand"
    )

    indicators = (codes[..., None] == np.arange(4)).reshape(len(codes), -1)
    gaps = np.array([indicators[brands == key].mean(axis=0) - indicators[brands != key].mean(axis=0) for key in styles])
    sizes = np.bincount(brands)[list(styles)]
    profiles = gaps / np.linalg.norm(gaps, axis=1, keepdims=True) * np.sqrt(sizes / (sizes + 5))[:, None]
    actual = styles.compute_similarity()
    assert actual.columns == ["style", *actual["style"]]
    np.testing.assert_allclose(
        actual.drop("style").to_numpy(), np.where(np.eye(6), 1, profiles @ profiles.T), atol=1e-9
    )
    assert all(styles.find_rivals(key, 1)[0][0] == key ^ 1 for key in styles)


def test_ferrari_is_nearest_to_other_sports_car_makers(data):
    styles = ec.CaseBase(data / "cars/catalog.csv.gz", labels=["brand", "year"]).extract_styles("brand")
    assert {key for key, _ in styles.find_rivals("Ferrari")} <= {"Lamborghini", "Aston Martin", "Maserati", "Porsche"}


def test_style_that_shares_no_stratum_is_omitted_with_a_warning():
    catalog = {"brand": [*"abc"] * 10, "era": [1, 1, 2] * 10, "shape": ["bar", "flip"] * 15}
    with pytest.warns(ec.InputWarning, match='"brand = c", so those styles are omitted'):
        assert list(ec.CaseBase(catalog).extract_styles("brand", within="era")) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "barnd"}, 'by: there is no column "barnd". Did you mean "brand"'),
        ({"by": []}, "by must name a column"),
        ({"by": "uses"}, "holds tags, so its styles would overlap"),
        ({"by": "brand", "min_size": 0}, "min_size must be"),
        ({"by": "price"}, 'No value of "price" has 5 products'),
        ({"by": "brand", "within": "brand"}, "both in and out"),
    ],
)
def test_invalid_arguments_raise(base, arguments, message):
    with pytest.raises(ec.InputError, match=message):
        base.extract_styles(**arguments)


def test_constant_column_raises():
    with pytest.raises(ec.InputError, match="none is left"):
        ec.CaseBase({"brand": ["a"] * 6, "shape": ["bar", "flip"] * 3}).extract_styles("brand")


def test_too_many_counts_are_refused():
    index = pl.int_range(10_000, eager=True)
    base = ec.CaseBase({"brand": index // 2, "code": index}, labels="brand", kinds={"code": "category"})
    with pytest.raises(ec.InputError, match=r"5,000 styles by 10,001 levels .* Raise min_size"):
        base.extract_styles("brand", min_size=1)
