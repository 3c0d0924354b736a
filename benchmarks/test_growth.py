"""The main calls on 1,000 to 10M simulated cases, and the memory of the largest case base."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import emocell as ec
from benchmarks.search_catalogs import assert_exact_top_k
from benchmarks.test_similarity import make_queries

GRID = "Growth, on 18 features of 4 levels with ratings"
STYLE_FILTER = {"brand": "Planted"}


def build_base(study):
    return ec.CaseBase(study.catalog, study.ratings, labels="brand")


@pytest.fixture(scope="module", params=[10**3, 10**4, 10**5, 10**6, 10**7])
def study(request):
    return ec.datasets.simulate(request.param)


@pytest.fixture(scope="module")
def base(study):
    return build_base(study)


def test_build(comparison, study, base):
    rebuilt_base = comparison.measure(("build", len(base)), lambda: build_base(study), grid=GRID)
    assert rebuilt_base.weights == base.weights


def test_style(comparison, study, base):
    style = comparison.measure(("style", len(base)), lambda: base.style(where=STYLE_FILTER), grid=GRID)
    assert style.average_case == study.style


def test_members(comparison, base):
    style = base.style(where=STYLE_FILTER)
    members = comparison.measure(("members", len(base)), lambda: base.members(style), grid=GRID)
    assert members.degree[:50].mean() > 0.9


def test_query_batch(comparison, base):
    queries = make_queries(1024)
    ids = comparison.measure(("1,024 queries", len(base)), lambda: base.retrieve(queries).ids, grid=GRID)
    assert_exact_top_k(base, queries[:2], ids)


def test_single_query(comparison, base):
    queries = make_queries(1)
    design = queries.row(0, named=True)
    ids = comparison.measure(("one query", len(base)), lambda: base.retrieve(design).ids, grid=GRID)
    assert_exact_top_k(base, queries, ids)


def test_interrupt_latency(comparison):
    """The handler of a timer signal is delayed by native code exactly as `KeyboardInterrupt` is."""
    study = ec.datasets.simulate(10**7)
    signal_times = []

    def run_pipeline():
        base = build_base(study)
        base.retrieve(make_queries(1024))
        return base.members(base.style(where=STYLE_FILTER))

    signal.signal(signal.SIGALRM, lambda *_: signal_times.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        members = comparison.measure_once("Build, search, extract a style and rank 10M cases", run_pipeline)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    assert len(members) == 10**7
    comparison.add_metric("Ctrl-C waits {:.2f} s at most", np.diff(signal_times).max(), max_value=1)


MEMORY_SCRIPT = """
import gc, sys, time
import psutil
import emocell as ec
from emocell.casebase import get_state

def measure_resident_bytes():
    gc.collect()
    time.sleep(3)  # Polars' allocator releases memory after a delay
    return psutil.Process().memory_info().rss

def build_indexed_base(path):
    base = ec.CaseBase(path, labels="brand")
    assert all(base.retrieve({"A": "A1", "B": "B2"}).similarity.min() == 1 for _ in range(9))
    state = get_state(base)
    state.searcher.get_inverted_index(state.cases, state.fit.measures)
    state.searcher.get_merged_index(state.cases)  # both indexes count
    return base

build_indexed_base(sys.argv[1])  # load the libraries and kernels
initial_bytes = measure_resident_bytes()
base = build_indexed_base(sys.argv[2])
print((measure_resident_bytes() - initial_bytes) / len(base))
"""


def test_resident_memory(comparison, tmp_path):
    paths = [tmp_path / "small.parquet", tmp_path / "large.parquet"]
    for path, case_count in zip(paths, [10**5, 10**7], strict=True):
        ec.datasets.simulate(case_count).catalog.write_parquet(path)
    command = [sys.executable, "-c", MEMORY_SCRIPT, *paths]
    workload = "A process that holds 10M cases and their index"
    bytes_per_case = float(comparison.measure_once(workload, lambda: subprocess.check_output(command)))
    comparison.add_metric("{:.1f} resident bytes a case", bytes_per_case, max_value=56)
