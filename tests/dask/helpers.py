"""Simulated partitioned catalogs, and comparisons with a base that holds the whole catalog under the same fit."""

import warnings

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster

import emocell as ec
from tests.catalogs import KINDS, make_messy_catalog, make_variant_catalog


def simulate_mixed_catalog(model_count=300):
    """Return shuffled brands and models with missing values. The second half has levels that the first lacks."""
    models = make_variant_catalog(model_count).sample(fraction=1, shuffle=True, seed=0)
    catalog = make_messy_catalog(len(models), names=("flag", "maker", "price", "uses")).hstack(models)
    row = pl.int_range(pl.len())
    is_second_half = row > pl.len() / 2
    return catalog.with_columns(
        brand=pl.when(is_second_half & (row % 17 == 0)).then(pl.lit("Zed")).when(row % 50 != 7).then("brand"),
        colour=pl.when(is_second_half & (pl.col("brand") == "Nova")).then(pl.lit("teal")).otherwise("colour"),
        model=pl.when(row % 9 == 1).then(pl.col("model").str.to_uppercase()).when(row % 13 != 1).then("model"),
        year=pl.when(row % 31 != 3).then("year"),
    )


def build_bases(catalog, fitted_count=600, ratings=None, **options):
    """Return a base of the first `fitted_count` rows, and one with the same fit that has retained the other rows."""
    options = {"labels": ["brand", "year"], "group": "model", "kinds": KINDS, **options}
    with warnings.catch_warnings(action="ignore", category=ec.InputWarning):
        sample_base, full_base = (ec.CaseBase(catalog[:fitted_count], ratings, **options) for _ in range(2))
        full_base.retain(catalog[fitted_count:])
    return sample_base, full_base


def start_loopback_cluster(worker_count, **options):
    """The scheduler has an HTTP server even without a dashboard, so bind that to loopback too."""
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )


def split_rows(catalog, boundaries):
    return [catalog[start:stop] for start, stop in zip([0, *boundaries], [*boundaries, len(catalog)], strict=True)]


def write_partitions(catalog, directory, boundaries):
    directory.mkdir(exist_ok=True)
    for index, partition in enumerate(split_rows(catalog, boundaries)):
        partition.write_parquet(directory / f"part.{index}.parquet", row_group_size=max(200, len(partition) // 3))
    return directory


def to_dask_frame(catalog, boundaries):
    return dd.from_map(pl.DataFrame.to_pandas, split_rows(catalog, boundaries), enforce_metadata=False)


def assert_styles_equal(actual, expected, designs, is_sampled=False):
    """If `is_sampled`, a class exceeds its training sample, from which ranges and design effects are estimated."""
    for name in ("name", "size", "compared", "typical", "average_case", "rule", "group", "prevalence"):
        assert getattr(actual, name) == getattr(expected, name), name
    if hasattr(expected.model, "training"):
        assert actual.model.training.ids.rows() == expected.model.training.ids.rows()
    for left, right in zip(actual.candidates, expected.candidates, strict=True):
        assert (left.feature, left.critical, left.repeats) == (right.feature, right.critical, right.repeats)
        assert set(left.also) == set(right.also)
        assert left.level == right.level or not left.critical  # The order of tied new levels is unspecified.
        assert left.gap == pytest.approx(right.gap, rel=1e-6, abs=0.005 if is_sampled and right.bounds else 1e-12)
        assert left.q == pytest.approx(right.q, rel=0.05 if is_sampled else 1e-6, abs=1e-9, nan_ok=True)
    # Levels that are new to the base get codes in another order, which changes the solver's rounding.
    tolerance = 1e-12 if actual.schema.feature_columns == expected.schema.feature_columns else 1e-4
    np.testing.assert_allclose(actual.membership(designs), expected.membership(designs), rtol=0, atol=tolerance)


def assert_matches_equal(actual, expected):
    np.testing.assert_array_equal(actual.ids, expected.ids)
    np.testing.assert_array_equal(actual.similarity, expected.similarity)
