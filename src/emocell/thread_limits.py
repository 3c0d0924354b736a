"""The meaning of `n_jobs`, the limits that its default respects, and the thread count of BLAS."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, singledispatch
from importlib import import_module
from numbers import Integral
from pathlib import Path
from threading import RLock
from typing import Any, cast

lazy from threadpoolctl import ThreadpoolController

from emocell.errors import InputError, format_value

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # of cgroup versions 2 and 1


def check_n_jobs(n_jobs: int | None) -> None:
    """Raise unless `n_jobs` is None or a non-zero integer."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a non-zero integer, or None for all CPUs; got {format_value(n_jobs)}.")


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a thread count. -1 means all usable CPUs, -2 all but one, and so on.

    None is like -1, but within the limits that were set through joblib, threadpoolctl or the environment.
    """
    check_n_jobs(n_jobs)
    if n_jobs is None:
        return min(count_usable_cpus(), _get_joblib_limit(), _blas_limits.get_external_limit())
    return int(n_jobs) if n_jobs > 0 else max(1, count_usable_cpus() + 1 + n_jobs)


@singledispatch
def find_n_jobs(owner: object) -> int | None:
    """Return the `n_jobs` of an object, if it has one. A class that stores it elsewhere registers an overload."""
    return cast(int | None, getattr(owner, "__dict__", {}).get("n_jobs"))


def count_usable_cpus() -> int:
    """Return the number of CPUs that the process's affinity and its container's quota allow."""
    return min(os.process_cpu_count() or 1, read_cpu_quota())


@cache
def read_cpu_quota() -> int:
    """Return the container's quota in whole CPUs, or `sys.maxsize`. Importing joblib for this would take 0.1 s."""
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # version 2 writes "max" for no quota, and version 1 writes -1
            quota, period = map(int, " ".join((_CGROUP_DIRECTORY / name).read_text() for name in names).split())
            if quota > 0:
                return math.ceil(quota / period)
    return sys.maxsize


def _get_joblib_limit() -> int:
    """Return the `n_jobs` of an active `joblib.parallel_config`. In its workers, joblib limits BLAS instead."""
    get_active_backend = getattr(sys.modules.get("joblib.parallel"), "get_active_backend", None)
    n_jobs = None if get_active_backend is None else get_active_backend()[1]
    return resolve_thread_count(n_jobs) if n_jobs else sys.maxsize


@cache
def _find_blas_libraries(has_scipy_blas: bool) -> Any:
    """Return the controller of the loaded BLAS libraries. The argument is the cache key: SciPy bundles its own."""
    import_module("numpy")
    return ThreadpoolController().select(user_api="blas")


class _BlasLimits:
    """Temporary limits on BLAS, which has one setting per process.

    One thread at a time sets them, since overlapping contexts would restore each other's limit for good.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = RLock()
        self._outer_counts: tuple[int, ...] = ()  # the thread count before each active limit

    def get_external_limit(self) -> int:
        """Return the thread count of BLAS without these limits."""
        return (self._outer_counts or (_read_blas_thread_count(),))[0]

    @contextmanager
    def apply(self, limit: int) -> Iterator[None]:
        lock = self._lock
        if not lock.acquire(blocking=False):
            yield
            return
        outer_counts = self._outer_counts
        try:
            count = _read_blas_thread_count()
            self._outer_counts = (*outer_counts, count)
            with _find_blas_libraries("scipy.linalg" in sys.modules).limit(limits=min(limit, count)):
                yield
        finally:
            self._outer_counts = outer_counts
            lock.release()


def _read_blas_thread_count() -> int:
    libraries = _find_blas_libraries("scipy.linalg" in sys.modules).lib_controllers
    return min((library.num_threads or sys.maxsize for library in libraries), default=sys.maxsize)


_blas_limits = _BlasLimits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limits.reset)


@contextmanager
def limit_blas_threads(n_jobs: int | None) -> Iterator[None]:
    """Keep BLAS within `n_jobs` threads in this context."""
    check_n_jobs(n_jobs)
    limit = min(read_cpu_quota(), _get_joblib_limit()) if n_jobs is None else resolve_thread_count(n_jobs)
    if limit >= (os.process_cpu_count() or 1):
        yield
        return
    import_module("scipy.linalg")  # a library that loads later would have no limit
    with _blas_limits.apply(limit):
        yield


def make_blas_serial() -> AbstractContextManager[None]:
    """Return a context in which the loaded BLAS libraries use only the calling thread."""
    return _blas_limits.apply(1)


def with_serial_blas[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a fit whose result must not depend on `n_jobs`. The rounding of BLAS depends on its thread count."""
    return limit_blas_threads(1)(function)
