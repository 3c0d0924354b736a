import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.data.dependence import Outcomes, compute_clusterings, compute_intraclass_correlation
from tests.catalogs import make_variant_catalog


def build_cases(catalog, **options):
    return get_state(ec.CaseBase(catalog, **options)).cases


def test_default_groups_are_the_variants_of_one_design():
    catalog = make_variant_catalog()
    rng = np.random.default_rng(0)
    catalog = catalog.with_columns(
        image=pl.format("https://shop.example/{}/{}", "model", "colour"),
        country=np.char.add("C", rng.integers(25, size=len(catalog)).astype(str)),
    )
    labels = ["brand", "year", "country"]
    cases = build_cases(catalog, labels=labels)
    assert [grouping.column for grouping in cases.dependence.find_groupings()][:1] == ["model"]
    assert {grouping.column for grouping in cases.dependence.find_groupings()} == {"model", "image"}
    assert build_cases(catalog.drop("model", "image"), labels=labels).find_groups().description == "identical rows"
    assert build_cases(catalog, group="brand").find_groups().column == "brand"
    assert build_cases(catalog, group=()).find_groups() is None


def test_rows_that_are_identical_by_chance_are_independent():
    codes = np.random.default_rng(0).integers(4, size=(3, 2000))
    assert build_cases(dict(zip("abc", codes, strict=True))).find_groups() is None


def test_saved_base_keeps_whether_groups_are_inferred(tmp_path):
    for name, group, expected in (("inferred", None, "model"), ("disabled", (), None)):
        ec.CaseBase(make_variant_catalog(), group=group).save(tmp_path / name)
        assert get_state(ec.CaseBase.open(tmp_path / name)).cases.find_group_column() == expected


def test_sample_of_a_large_base_estimates_the_group_size():
    rng = np.random.default_rng(0)
    models = pl.DataFrame(rng.integers(4, size=(20_000, 8))).with_row_index("model_id")
    cases = build_cases(pl.concat([models] * 5).with_columns(height=rng.random(100_000)))
    (grouping,) = cases.dependence.find_groupings()
    assert cases.dependence.fraction < 0.5
    assert (grouping.column, grouping.mean_size) == ("model_id", pytest.approx(5, rel=0.05))
    np.testing.assert_allclose(grouping.correlations, [1] * 8 + [0], atol=0.02)


def test_intraclass_correlation_matches_reference():
    rng = np.random.default_rng(0)
    groups = rng.integers(30, size=120)
    levels = np.where(rng.random(120) < 0.6, groups % 4, rng.integers(4, size=120))
    actual = compute_intraclass_correlation(groups, levels)

    groups, levels = np.array([groups, levels])[:, (groups > 0) & (levels > 0)]
    is_other = ~np.eye(len(groups), dtype=bool)
    is_partner = (groups[:, None] == groups) & is_other
    is_equal = levels[:, None] == levels
    agreement = np.mean([row[mask].mean() for row, mask in zip(is_equal, is_partner, strict=True) if mask.any()])
    chance = is_equal[is_other].mean()
    assert actual == pytest.approx((agreement - chance) / (1 - chance))


def test_clusterings_match_reference_and_are_estimated_from_a_sample():
    rng = np.random.default_rng(0)
    groups = rng.integers(200, size=20_000)
    indices = np.where(rng.random(len(groups)) < 0.7, groups % 4, rng.integers(4, size=len(groups)))
    values = rng.random(len(groups))
    strata = rng.integers(3, size=len(groups))
    expected = []
    for index in range(3):
        outcome = values * (indices == index)
        residuals = outcome - (np.bincount(strata, outcome) / np.bincount(strata))[strata]
        expected.append((np.bincount(groups, residuals) ** 2).sum() / (residuals**2).sum())
    np.testing.assert_allclose(compute_clusterings(groups, Outcomes(values, indices, 3, strata)), expected)

    dense = Outcomes(values * (indices == 0), np.zeros_like(indices), 1, strata)
    np.testing.assert_allclose(compute_clusterings(groups, dense), expected[:1])

    rates = np.where(indices == 0, 1, 0.3)
    mask = rng.random(len(groups)) < rates
    sample = Outcomes(values[mask], indices[mask], 3, strata[mask], 1 / rates[mask])
    np.testing.assert_allclose(compute_clusterings(groups[mask], sample), expected, rtol=0.1)
