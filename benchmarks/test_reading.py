"""The readers on simulated CSV files: catalogs against `polars.read_csv`, and the growth of surveys."""

import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest

import emocell as ec

ROW_COUNT = 1_000_000


def simulate_text_columns(rng, column_count):
    return {
        f"part_{index}": pl.Series(["round", "square", "oval", "flat"]).gather(rng.integers(0, 4, ROW_COUNT))
        for index in range(column_count)
    }


def simulate_catalog(kind):
    rng = np.random.default_rng(0)
    if kind == "words":
        return pl.DataFrame({"id": np.arange(ROW_COUNT), **simulate_text_columns(rng, 18)})
    if kind == "numbers":
        codes = {f"count_{index}": rng.integers(0, 20, ROW_COUNT) for index in range(9)}
        sizes = {f"size_{index}": rng.normal(50, 10, ROW_COUNT).round(2) for index in range(9)}
        return pl.DataFrame({"id": np.arange(ROW_COUNT), **codes, **sizes})
    catalog = pl.DataFrame(
        {
            "id": "P" + pl.int_range(ROW_COUNT, eager=True).cast(pl.String),
            "year": rng.integers(1990, 2025, ROW_COUNT),
            **{f"size_{index}": rng.normal(50, 10, ROW_COUNT).round(1) for index in range(5)},
            **simulate_text_columns(rng, 12),
        }
    )
    return catalog.with_columns(column.set(pl.Series(rng.random(ROW_COUNT) < 0.05), None) for column in catalog[:, 2:])


@pytest.mark.parametrize("kind", ["words", "numbers", "mixed columns with gaps"])
def test_read_clean_csv(comparison, tmp_path, kind):
    path = tmp_path / "catalog.csv"
    simulate_catalog(kind).write_csv(path)
    # Warm up the allocator, so that page faults do not count against the first reader.
    assert all(len(frame) == ROW_COUNT for frame in [pl.read_csv(path) for _ in range(5)])
    actual = comparison.measure(f"Read a CSV of 1M rows of {kind}", lambda: ec.read_catalog(path))
    expected = comparison.measure_baseline("polars.read_csv", lambda: pl.read_csv(path), target=1 / 1.5)
    assert actual.equals(expected)


def write_wide_survey(path, column_count):
    rng = np.random.default_rng(0)
    ratings = {f"p{index // 20}[w{index % 20}x]": rng.integers(1, 8, 200) for index in range(column_count)}
    pl.DataFrame({"respondent": range(200)} | ratings).write_csv(path)
    return path


def test_read_wide_survey(comparison, tmp_path):
    small_path = write_wide_survey(tmp_path / "small.csv", 1000)
    large_path = write_wide_survey(tmp_path / "large.csv", 10_000)
    ec.read_survey(small_path)
    start_time = time.perf_counter()
    ec.read_survey(small_path)
    small_seconds = time.perf_counter() - start_time
    survey = comparison.measure_once("Read a wide survey of 10,000 columns", lambda: ec.read_survey(large_path))
    comparison.add_metric("{:.1f}× the time of 1,000 columns", comparison.seconds / small_seconds, max_value=15)
    assert survey.shape == (200 * 500, 22)


def test_read_one_row_per_rating(comparison, tmp_path):
    """It runs in a process of its own, whose peak memory includes the interpreter and the imports."""
    path = tmp_path / "survey.csv"
    respondents, products, scales = np.indices((100, 25, 200)).reshape(3, -1)
    ratings = np.random.default_rng(0).integers(1, 8, len(scales))
    words = "word " + pl.Series(scales).cast(pl.String)
    pl.DataFrame({"respondent": respondents, "id": products, "word": words, "rating": ratings}).write_csv(path)
    script = (
        "import pathlib, re, sys, emocell; assert emocell.read_survey(sys.argv[1]).shape == (2500, 202); "
        r"print(re.search(r'VmHWM:\s*(\d+)', pathlib.Path('/proc/self/status').read_text())[1])"
    )
    output = comparison.measure_once(
        "Start and read 500,000 rows, one per rating, on 200 scales",
        lambda: subprocess.check_output([sys.executable, "-c", script, path]),
    )
    comparison.add_metric("{:.0f} MB peak for the process", int(output) * 1024 / 1e6, max_value=300)
