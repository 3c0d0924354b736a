"""Checks that an input over a limit is refused before the work that the limit guards against."""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import emocell as ec

MAX_CPU_SECONDS = 1.0
MAX_EXTRA_BYTES = 1 << 30


@contextmanager
def cap_memory(extra_bytes):
    """On Linux, let the process allocate at most `extra_bytes` more than it holds now."""
    if sys.platform != "linux":
        yield
        return
    import resource

    data_page_count = int(Path("/proc/self/statm").read_text().split()[5])
    original_limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(
        resource.RLIMIT_DATA, (data_page_count * resource.getpagesize() + extra_bytes, original_limits[1])
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, original_limits)


def assert_refused_quickly(call, match):
    """`call()` raises an `InputError` that matches `match`, under a memory cap and within a CPU second.

    CPU time does not depend on the machine's load. The first call is not timed, since it may import and compile.
    """
    for _ in range(2):
        start_seconds = time.process_time()
        with cap_memory(MAX_EXTRA_BYTES), pytest.raises(ec.InputError, match=match):
            call()
    assert time.process_time() - start_seconds < MAX_CPU_SECONDS
