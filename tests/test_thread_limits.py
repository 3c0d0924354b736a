import os
import sys
import threading

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import emocell as ec
from emocell import thread_limits
from emocell.parallel import map_chunks
from emocell.thread_limits import limit_blas_threads, resolve_thread_count


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def four_cpus(monkeypatch, tmp_path):
    """Simulate a machine with four CPUs, whose cgroup directory is `tmp_path`."""
    pytest.importorskip("scipy.linalg")
    if not get_blas_thread_counts():
        pytest.skip("threadpoolctl cannot control this BLAS")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    monkeypatch.setattr(thread_limits, "_CGROUP_DIRECTORY", tmp_path)
    thread_limits.read_cpu_quota.cache_clear()
    with threadpool_limits(4):
        yield
    thread_limits.read_cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({}, 4),
        ({"cpu.max": "max 100000\n"}, 4),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_default_respects_the_cpu_quota(tmp_path, files, expected_count):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert (resolve_thread_count(None), resolve_thread_count(-1)) == (expected_count, expected_count)
    with limit_blas_threads(None):
        assert get_blas_thread_counts() == {expected_count}


@pytest.mark.parametrize("make_context", [lambda: threadpool_limits(2), lambda: joblib.parallel_config(n_jobs=2)])
def test_only_the_default_respects_external_limits(make_context):
    with make_context():
        assert [resolve_thread_count(n_jobs) for n_jobs in (None, 3, -1, -2)] == [2, 3, 4, 3]
    assert resolve_thread_count(None) == 4


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "darwin", reason="threadpoolctl cannot control Accelerate")
def test_default_respects_the_limit_of_a_joblib_worker():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(resolve_thread_count)(None)]) == [1]


def test_chunks_use_serial_blas_without_lowering_the_default():
    assert map_chunks(lambda _: (get_blas_thread_counts(), resolve_thread_count(None)), 2, 1) == [({1}, 4)] * 2
    assert get_blas_thread_counts() == {4}


def test_overlapping_limits_restore_the_original_setting():
    has_entered, may_exit = threading.Event(), threading.Event()

    def hold_limit():
        with limit_blas_threads(1):
            has_entered.set()
            may_exit.wait(30)

    thread = threading.Thread(target=hold_limit)
    with limit_blas_threads(2):
        thread.start()
        has_entered.wait(30)
    may_exit.set()
    thread.join()
    assert get_blas_thread_counts() == {4}


@pytest.mark.parametrize("call", ["build", "refit", "reuse", "validate"])
def test_blas_is_limited_during_a_call(call):
    study = ec.datasets.simulate()

    def build_base():
        return ec.CaseBase(study.catalog, study.ratings, labels="brand", n_jobs=2)

    base = build_base()
    design = study.catalog.drop("id", "brand").row(0, named=True)
    calls = {"build": build_base, "refit": base.refit, "reuse": lambda: base.reuse(design), "validate": base.validate}
    observed_counts = set()

    def observe_linear_algebra(frame, event, argument):
        if event == "call" and "linalg" in frame.f_code.co_filename and not observed_counts:
            observed_counts.update(get_blas_thread_counts())

    sys.setprofile(observe_linear_algebra)
    try:
        calls[call]()
    finally:
        sys.setprofile(None)
    assert observed_counts in ({1}, {2})
    assert get_blas_thread_counts() == {4}
