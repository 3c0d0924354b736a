"""The growth of a rated build with the number of levels per feature."""

import numpy as np
import polars as pl
import pytest

import emocell as ec
from benchmarks.conftest import measure_best_time

CASE_COUNT = 20_000
FEATURE_NAMES = [f"f{index}" for index in range(18)]


def simulate_catalog(level_count, noise_sd):
    """Return a simulated catalog with two additive scales, whose levels have effects of variance 1."""
    rng = np.random.default_rng(0)
    codes = rng.integers(level_count, size=(len(FEATURE_NAMES), CASE_COUNT))
    effects = rng.normal(size=(2, len(FEATURE_NAMES), level_count))
    ratings = effects[:, np.arange(len(codes))[:, None], codes].sum(axis=1) + rng.normal(0, noise_sd, (2, CASE_COUNT))
    levels = pl.Series([f"level {index}" for index in range(level_count)])
    features = {name: levels.gather(column) for name, column in zip(FEATURE_NAMES, codes, strict=True)}
    return pl.DataFrame(features | {"x": ratings[0], "y": ratings[1]})


def build_base(catalog):
    return ec.CaseBase(catalog, axes=["x", "y"], features=FEATURE_NAMES)


@pytest.mark.parametrize(("noise_sd", "min_r2"), [(2.0, 0.45), (0.1, 0.85)])
def test_rated_build_with_many_levels(comparison, noise_sd, min_r2):
    many_levels = simulate_catalog(1_000, noise_sd)
    few_levels = simulate_catalog(10, noise_sd)
    workload = f"Build from 20,000 rated cases of 18 features with 1,000 levels each, noise SD {noise_sd}"
    base = comparison.measure_once(workload, lambda: build_base(many_levels))
    few_levels_seconds, _ = measure_best_time(lambda: build_base(few_levels))
    comparison.add_metric("{:.1f}× the time with 10 levels", comparison.seconds / few_levels_seconds, max_value=20)
    assert base.points.explained.min() > min_r2
