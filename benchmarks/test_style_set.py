"""The styles of 500 simulated brands at once: in memory, and from EMOCELL_DASK_CASES rows of Parquet."""

import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from benchmarks.test_dask import CASE_COUNT, CASES_PER_FILE, monitor_memory
from emocell.dask.partitions import PartitionedCatalog
from tests.style.simulation import simulate_codes

BRAND_COUNT = 500


def simulate_brands(case_count):
    codes, brands = simulate_codes(case_count, BRAND_COUNT, strength=0.3)
    levels = pl.Series(values := [f"level {code}" for code in range(4)], dtype=pl.Enum(values))
    names = pl.Series([f"brand {index}" for index in range(BRAND_COUNT)])
    columns = {f"f{index}": levels.gather(column) for index, column in enumerate(codes.T)}
    return pl.DataFrame(columns).with_columns(brand=names.gather(brands))


def count_levels(catalog):
    features = catalog.drop("brand").columns
    return pl.collect_all(catalog.lazy().group_by("brand", name).len() for name in features)


@pytest.mark.parametrize("builds_table", [False, True])
def test_styles_in_memory(comparison, builds_table):
    catalog = simulate_brands(10**6)
    ec.CaseBase(catalog, labels="brand").extract_styles("brand").to_polars()  # Loads the kernels.
    base = ec.CaseBase(catalog, labels="brand")  # Without the cached codes and dependence of that call.

    def extract_styles():
        styles = base.extract_styles("brand")
        return styles, builds_table and styles.to_polars()

    workload = (
        "the same, with their table" if builds_table else "500 styles of 1M products × 18 features, with their tests"
    )
    styles, table = comparison.measure_once(workload, extract_styles)
    if builds_table:
        expected = base.style(where={"brand": "brand 7"}).to_polars()
        assert_frame_equal(table.filter(brand="brand 7").drop("brand", "size"), expected)
    encoded = catalog.with_columns(pl.col("brand").cast(pl.Categorical))
    counts, *_ = comparison.measure_baseline(
        "Polars counting the same levels of encoded columns, with no tests",
        lambda: count_levels(encoded),
        target=0.2,
    )
    feature = next(feature for feature in styles["brand 7"].features if feature.feature == "f0")
    assert feature.in_style * styles.sizes["brand 7"] == pytest.approx(
        counts.filter(brand="brand 7", f0=feature.level)["len"].item()
    )


def test_styles_over_parquet(comparison, tmp_path, monkeypatch):
    """The files are copies of one, which is quick to write, so the rows are declared independent."""
    catalog = simulate_brands(CASES_PER_FILE)
    catalog.write_parquet(tmp_path / "part.0.parquet")
    file_count = CASE_COUNT // CASES_PER_FILE
    for index in range(1, file_count):
        (tmp_path / f"part.{index}.parquet").hardlink_to(tmp_path / "part.0.parquet")
    base = ec.CaseBase(catalog, labels="brand", group=())
    passes = []
    map_reduce = PartitionedCatalog.map_reduce
    monkeypatch.setattr(PartitionedCatalog, "map_reduce", lambda *args: passes.append(1) or map_reduce(*args))

    with monitor_memory() as usage:
        styles = comparison.measure_once(
            f"500 styles of {CASE_COUNT:,} products in Parquet, given a base",
            lambda: ec.dask.extract_styles(tmp_path, "brand", base=base),
            approximation="exact counts; memberships and typical products from samples",
        )
    comparison.add_metric("{:.0f} passes", len(passes), max_value=3)
    comparison.add_metric("{:.2f} GiB at the peak", usage.peak_bytes / 2**30, max_value=4)
    shutil.rmtree(tmp_path)
    expected = base.extract_styles("brand")
    assert styles.sizes == {key: size * file_count for key, size in expected.sizes.items()}
    np.testing.assert_allclose(*(each["brand 7"].to_polars()["gap"] for each in (styles, expected)))
