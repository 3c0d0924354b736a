"""Start-up time of a new process: the import, the first run, which compiles the kernels, and later runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
CATALOG_PATH = str(EXAMPLES_DIRECTORY / "phones.csv")
RATINGS_PATH = str(EXAMPLES_DIRECTORY / "ratings.csv")
STYLE_OPTIONS = ["--ratings", RATINGS_PATH, "--label", "brand", "--where", "brand=Planted"]
LIBRARY_SCRIPT = f"""
import emocell as ec
base = ec.CaseBase({CATALOG_PATH!r}, {RATINGS_PATH!r}, labels="brand")
style = base.style(where={{"brand": "Planted"}})
print(style, base.members(style), base.retrieve(style.average_case).explain())
"""
WORKLOADS = {
    "emocell style": ["-m", "emocell", "style", CATALOG_PATH, *STYLE_OPTIONS],
    "style, members, retrieve and explain": ["-c", LIBRARY_SCRIPT],
}


def run_python(arguments, cache_directory):
    """Run a new interpreter with its own Numba cache, and return its standard output."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    process = subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True, text=True)
    return process.stdout


def test_import(comparison, tmp_path):
    arguments = ["-c", "import emocell; print(emocell.__all__)"]
    output = comparison.measure(
        "Python, and import emocell", lambda: run_python(arguments, tmp_path), in_subprocess=True
    )
    assert "CaseBase" in output
    comparison.add_metric("{:.2g} s", comparison.seconds, max_value=0.2)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_first_run(comparison, tmp_path, workload):
    output = comparison.measure_once(
        f"{workload}, 78 phones, compiling", lambda: run_python(WORKLOADS[workload], tmp_path)
    )
    assert "B3" in output
    comparison.add_metric("{:.2g} s", comparison.seconds, max_value=25)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_later_runs(comparison, tmp_path, workload):
    output = comparison.measure(
        f"{workload}, 78 phones, compiled", lambda: run_python(WORKLOADS[workload], tmp_path), in_subprocess=True
    )
    assert "B3" in output
    comparison.add_metric("{:.2g} s", comparison.seconds, max_value=3)
