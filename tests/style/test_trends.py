import numpy as np
import polars as pl
import pytest

import emocell as ec

NOVA = {"brand": "Nova"}


def simulate_years(row_count, rng, slope):
    """Return a catalog in which Nova's shares of `rising` and `falling` change by `slope` in each of 10 years."""
    years = rng.integers(10, size=row_count)
    is_nova = rng.random(row_count) < 0.4
    slopes = {"rising": slope, "falling": -slope, "steady": 0}
    shares = {name: np.where(is_nova, 0.65 + value * (years - 4.5), 0.1) for name, value in slopes.items()}
    features = {name: np.where(rng.random(row_count) < share, "yes", "no") for name, share in shares.items()}
    return pl.DataFrame({"brand": np.where(is_nova, "Nova", "Orb"), "year": 2000 + years, **features})


def test_levels_rise_fall_or_hold():
    catalog = simulate_years(3000, np.random.default_rng(0), 0.06)
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    history = base.history(base.style(where=NOVA), over="year")
    frame = history.to_polars()
    assert dict(frame["feature", "trend"].rows()) == {"rising": "rose", "falling": "fell", "steady": "held"}
    assert history.periods == list(range(2000, 2010))

    has_level = pl.col("rising") == "yes"
    is_nova = pl.col("brand") == "Nova"
    expected = catalog.group_by("year").agg(
        size=is_nova.sum(), in_style=has_level.filter(is_nova).mean(), elsewhere=has_level.filter(~is_nova).mean()
    )
    np.testing.assert_allclose(frame.filter(feature="rising")[expected.columns], expected.sort("year"))
    assert frame.filter(feature="rising")["change"][0] == pytest.approx(0.54, abs=0.08)

    last_year = ec.CaseBase(catalog.filter(year=2009), labels=["brand", "year"]).style(where=NOVA)
    assert history.period_features[-1] == last_year.features


@pytest.mark.parametrize(("row_count", "amplitude", "expected"), [(1500, 0.5, "varied"), (40_000, 0.05, "held")])
def test_level_that_rises_and_falls_back_varied_unless_the_spread_is_small(row_count, amplitude, expected):
    rng = np.random.default_rng(0)
    catalog = simulate_years(row_count, rng, 0)
    shares = np.where(
        catalog["brand"] == "Nova", 0.4 + amplitude * catalog["year"].is_between(2003, 2006).to_numpy(), 0.1
    )
    catalog = catalog.with_columns(peaked=np.where(rng.random(row_count) < shares, "yes", "no"))
    base = ec.CaseBase(catalog, labels=["brand", "year"], group=())
    trends = dict(base.history(base.style(where=NOVA), over="year").to_polars()["feature", "trend"].rows())
    assert trends["peaked"] == expected


def test_variants_of_few_models_give_no_false_trends():
    rng = np.random.default_rng(0)
    moved_count = 0
    for _ in range(40):
        models = simulate_years(150, rng, 0).with_row_index("model_id")
        base = ec.CaseBase(pl.concat([models] * 8), labels=["brand", "year"])
        moved_count += set(base.history(base.style(where=NOVA), over="year").trends) != {"held"}
    assert moved_count <= 4


def test_periods_are_ranges_of_a_continuous_column_or_levels_in_natural_order():
    catalog = simulate_years(1000, np.random.default_rng(0), 0.06)
    catalog = catalog.with_columns(
        day=pl.col("year") + pl.int_range(1000) / 1000, season=pl.format("S{}", pl.col("year") - 1995)
    )
    base = ec.CaseBase(catalog, labels=["brand", "year", "day", "season"], group=())
    style = base.style(where=NOVA)
    by_day = base.history(style, over="day")
    assert (len(by_day.periods), by_day.periods[0].low) == (20, catalog["day"].min())
    assert len(by_day.to_polars()) == 60
    np.testing.assert_array_equal(base.history(style, over="season").q, base.history(style, over="year").q)
    with pytest.raises(ec.InputError, match='over: the style has products in 1 value of "brand"'):
        base.history(style, over="brand")


def test_micro_usb_rose_among_nokia_phones(data):
    base = ec.CaseBase(data / "phones/catalog.csv", labels=["brand", "year"])
    history = base.history(base.style(where={"brand": "Nokia"}, within="year"), over="year")
    assert history.to_polars().filter(feature="usb")["trend"][0] == "rose"
    assert history.to_polars().filter(feature="os")["trend"][0] == "varied"
    assert history.sizes.sum() == 442
