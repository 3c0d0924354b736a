"""Estimates of counts, at the ends of a scale and outside the rated products, and the R² that a base prints."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import emocell as ec

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def simulate_products(row_count, seed=0):
    rng = np.random.default_rng(seed)
    size = rng.uniform(0, 3, row_count)
    body = rng.choice(["bar", "flip", "slide"], row_count)
    appeal = 1.5 * size + 2 * (body == "flip") + rng.normal(0, 0.5, row_count)
    return pl.DataFrame(
        {"size": size, "body": body, "sales": rng.poisson(np.exp(appeal)), "stars": np.clip(appeal, 1, 5).round(1)}
    )


@pytest.mark.parametrize("row_count", [200, 1600])
def test_skewed_counts_are_estimated_in_their_own_units(row_count, tmp_path):
    base = ec.CaseBase(simulate_products(row_count).drop("stars"), axes="sales")
    test_products = simulate_products(1000, seed=1)
    sales = test_products["sales"].to_numpy()
    estimate = base.reuse(test_products)
    lows, highs = estimate.interval[:, 0].T
    assert base.points.is_logarithmic.tolist() == [True]
    assert lows.min() >= 0
    assert 0.85 < np.mean((lows <= sales) & (sales <= highs)) < 0.95
    assert 0.43 < np.mean(sales > estimate.emotion[:, 0]) < 0.57
    base.save(tmp_path / "base")
    assert_array_equal(ec.CaseBase.open(tmp_path / "base").reuse(test_products).interval, estimate.interval)


@pytest.mark.parametrize("method", ["kriging", "vote"])
def test_intervals_stay_on_the_scale(method):
    products = simulate_products(100)
    base = ec.CaseBase(products.drop("sales"), axes="stars")
    intervals = base.reuse(products, method=method).interval
    assert base.points.is_logarithmic.tolist() == [False]
    assert (intervals.min(), intervals.max()) == (1, 5)


def test_declared_limits_bound_the_intervals():
    products = simulate_products(100).drop("sales").filter(pl.col("stars").is_between(1.05, 4.95))
    base = ec.CaseBase(products, axes="stars", survey_options={"limits": (1, 5)})
    assert base.reuse({"size": 30, "body": "flip"}).interval.tolist() == [[1, 5]]


def test_extrapolation_widens_the_interval_and_is_noted():
    base = ec.CaseBase(simulate_products(100).drop("sales"), axes="stars")
    inside = base.reuse({"size": 2.9, "body": "bar"})
    assert inside.extrapolated == ()
    assert "extrapolation" not in repr(inside)
    for name, value in {"size": 5, "body": "fold"}.items():
        outside = base.reuse({"size": 2.9, "body": "bar", name: value})
        assert outside.extrapolated == (name,)
        assert outside.sd[0] > 1.5 * inside.sd[0]
        assert f'"{name}", so this is an extrapolation' in repr(outside)


def test_printed_base_has_the_r2_of_validate_for_every_scale():
    base = ec.CaseBase(simulate_products(60), axes=["sales", "stars"])
    validation = base.validate()
    assert validation.r2.min() > 0.7
    assert "R² on held-out products: sales {:.2f}, stars {:.2f}".format(*validation.r2) in repr(base)
    assert '"sales" is that of log(1 + y)' in repr(validation)


@pytest.mark.parametrize("has_model_column", [True, False])
def test_validation_holds_out_whole_groups_of_variants(has_model_column):
    r2 = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        models = pl.DataFrame({f"f{index}": rng.choice(list("abcd"), 20) for index in range(8)})
        models = models.with_columns(warm=rng.normal(size=20))
        catalog = models[np.repeat(np.arange(20), 5)].with_columns(pl.col("warm") + rng.normal(0, 0.2, 100))
        if has_model_column:
            names = pl.Series([f"model {row // 5}" for row in range(100)])
            catalog = catalog.with_columns(model=names, color=rng.choice(["red", "blue", "green"], 100))
        r2.append(ec.CaseBase(catalog, axes="warm").validate().r2[0])
    print(f"R² on noise: {np.round(r2, 2)}")
    assert np.mean(r2) < 0.1
