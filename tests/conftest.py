"""Settings shared by the tests and the benchmarks."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one CPU, which BLAS's idle threads would spin on
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

# The first call of a kernel compiles it, so neither examples nor their generation have a time limit.
SUPPRESSED_CHECKS = [HealthCheck.too_slow]
settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, suppress_health_check=SUPPRESSED_CHECKS
)
settings.register_profile("random", max_examples=40, deadline=None, suppress_health_check=SUPPRESSED_CHECKS)
settings.register_profile("thorough", max_examples=1000, deadline=None, suppress_health_check=SUPPRESSED_CHECKS)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The directory of real data sets, which is not part of the project."""
    directory = Path(os.environ.get("EMOCELL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("no real data: set EMOCELL_DATA to its directory")
    return directory
