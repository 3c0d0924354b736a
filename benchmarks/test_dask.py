"""A style and 1,024 queries over a simulated catalog in Parquet, on a cluster of processes and in memory.

EMOCELL_DASK_CASES sets its size. The default, 100 million, takes 600 MB of disk.
"""

import os
import shutil
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import polars as pl
import psutil
import pytest
from distributed import Client

import emocell as ec
from emocell.thread_limits import resolve_thread_count
from tests.dask.helpers import start_loopback_cluster

CASE_COUNT = int(float(os.environ.get("EMOCELL_DASK_CASES", 10**8)))
CASES_PER_FILE = min(CASE_COUNT, 10**6)
MAX_IN_MEMORY_FILES = 10  # The baselines' times are extrapolated linearly from this many.
PLANTED = {"brand": "Planted"}


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"part.{index}.parquet" for index in range(CASE_COUNT // CASES_PER_FILE)]
    for index, path in enumerate(paths):
        catalog = ec.datasets.simulate(CASES_PER_FILE, rated=1, seed=index).catalog
        catalog.with_columns(pl.col("id") + index * CASES_PER_FILE).write_parquet(path)
    yield paths
    shutil.rmtree(tmp_path)


@contextmanager
def monitor_memory():
    """Track the peak of the total resident memory of this process, its scheduler and its workers."""
    usage = SimpleNamespace(peak_bytes=0)
    stop_event = threading.Event()
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]

    def poll_memory():
        while not stop_event.wait(0.02):
            usage.peak_bytes = max(usage.peak_bytes, sum(process.memory_info().rss for process in processes))

    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield usage
    finally:
        stop_event.set()
        thread.join()


def test_style_and_queries_over_parquet(comparison, paths):
    directory = paths[0].parent
    queries = ec.datasets.simulate(1024, seed=10**6).catalog
    case_count = len(paths) * CASES_PER_FILE

    def query_partitions():
        base = ec.dask.fit(directory, labels="brand")
        return ec.dask.style(directory, base=base, where=PLANTED), ec.dask.retrieve(directory, queries, base=base)

    with start_loopback_cluster(resolve_thread_count(None)) as cluster, Client(cluster), monitor_memory() as usage:
        style, matches = comparison.measure_once(
            f"A style and 1,024 queries over {case_count:,} cases in Parquet", query_partitions
        )
    comparison.add_metric("{:.2f} GiB at the peak, in all processes", usage.peak_bytes / 2**30, max_value=4)

    def build_base():
        return ec.CaseBase(pl.read_parquet(paths[:MAX_IN_MEMORY_FILES]), labels="brand")

    def query_base(base):
        return base.style(where=PLANTED), base.retrieve(queries)

    fraction = min(1, MAX_IN_MEMORY_FILES / len(paths))
    comparison.measure_baseline(
        "one base in memory, from the same files", lambda: query_base(build_base()), target=0.5, fraction=fraction
    )
    base = build_base()
    expected_style, expected_matches = comparison.measure_baseline(
        "one base that is read and indexed already", lambda: query_base(base), fraction=fraction
    )

    assert style.compared == case_count
    assert style.average_case == expected_style.average_case
    if fraction == 1:
        assert style.to_polars().equals(expected_style.to_polars())
        np.testing.assert_array_equal(matches.ids, expected_matches.ids)
    assert (matches.similarity >= expected_matches.similarity).all()
