"""The `comparison` fixture: emocell and its baselines on the same input and threads, in one run."""

import os
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

# Each baseline gets its fastest BLAS kernels. NumPy's and SciPy's OpenBLAS detect the processor, while faiss's older
# build needs the variable on new processors. Each library reads it once, at load time.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import pytest
import scipy.linalg  # noqa: F401

from benchmarks.tables import format_remarks
from tests.conftest import data  # noqa: F401

with suppress(OSError, ImportError):
    cpu_info = Path("/proc/cpuinfo").read_text()
    if "avx2" in cpu_info:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512bw" in cpu_info else "Haswell"
    import faiss  # noqa: F401
os.environ.pop("OPENBLAS_CORETYPE", None)

RESULTS = []
SECONDS_PER_MEASUREMENT = 1.0
MAX_SECONDS_TO_REPEAT = 5.0


def time_call(function):
    """Return the duration in seconds and the result of one call."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def get_round_count(seconds):
    return int(min(max(SECONDS_PER_MEASUREMENT / seconds, 2), 200))


def wait_for_idle_threads():
    """BLAS and OpenMP threads spin after their work, which would slow the next measurement."""
    time.sleep(0.25)


def measure_best_time(function):
    """Return the shortest duration of several calls, and the result of the first."""
    wait_for_idle_threads()
    first_seconds, result = time_call(function)
    repeat_count = 0 if first_seconds > MAX_SECONDS_TO_REPEAT else get_round_count(first_seconds)
    return min([first_seconds, *(time_call(function)[0] for _ in range(repeat_count))]), result


def measure_peak_memory(function):
    """Return the peak bytes that Python and NumPy allocate in this process during one call."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


class BenchmarkComparison:
    """Times emocell, then each baseline. Each measurement returns the call's result, for the benchmark to check."""

    def __init__(self, benchmark):
        self.benchmark = benchmark

    def measure(self, workload, function, *, grid=None, approximation=None, in_subprocess=False):
        """Time emocell, after a warm-up call.

        `workload` names the table row, or is a (row, case count) pair in the table named `grid`. `approximation`
        says how emocell's result is inexact or sampled. Work `in_subprocess` gets no memory figure.
        """
        function()
        wait_for_idle_threads()
        result = self.benchmark.pedantic(function, rounds=max(3, get_round_count(time_call(function)[0])))
        peak_bytes = None if in_subprocess else measure_peak_memory(function)
        self._record(workload, grid=grid, approximation=approximation, peak_bytes=peak_bytes)
        return result

    def measure_once(self, workload, function, *, approximation=None):
        """Time a single call, for work that is long or that changes when it is repeated."""
        result = self.benchmark.pedantic(function, rounds=1)
        self._record(workload, grid=None, approximation=approximation, peak_bytes=None)
        return result

    def measure_baseline(self, name, function, *, target=None, fraction=1.0):
        """Time a baseline. `target` is the required speedup. A slow baseline may do only a `fraction` of the work."""
        seconds, result = measure_best_time(function)
        self.add_baseline(name, seconds / fraction, target=target, is_extrapolated=fraction < 1)
        return result

    def add_baseline(self, name, seconds, *, target=None, is_extrapolated=False):
        """Record a baseline that the benchmark timed itself, in this run."""
        self.benchmark.extra_info["baselines"].append(
            {"name": name, "speedup": seconds / self.seconds, "target": target, "is_extrapolated": is_extrapolated}
        )

    def measure_hardware_limit(self, name, function):
        """Time a `function` that does only the unavoidable memory or vector operations."""
        self.add_metric(f"{{:.0%}} of the machine's {name}", measure_best_time(function)[0] / self.seconds)

    def add_metric(self, template, value, *, max_value=None, min_value=None):
        """Record any other measurement. `template` formats `value`, and the bounds are its target."""
        self.benchmark.extra_info["metrics"].append(
            {"template": template, "value": float(value), "max_value": max_value, "min_value": min_value}
        )

    def _record(self, workload, **metadata):
        self.seconds = self.benchmark.stats["min"]
        self.benchmark.extra_info.update(workload=workload, seconds=self.seconds, baselines=[], metrics=[], **metadata)
        RESULTS.append(self.benchmark.extra_info)


@pytest.fixture
def comparison(benchmark):
    return BenchmarkComparison(benchmark)


def pytest_terminal_summary(terminalreporter):
    for result in RESULTS:
        terminalreporter.write_line(f"{result['workload']}: {result['seconds'] * 1e3:.4g} ms")
        for remark in format_remarks(result, result["baselines"]):
            terminalreporter.write_line(f"    {remark}")
