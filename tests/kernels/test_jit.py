"""The disk cache, Numba's environment variables, and the private Numba API that `emocell.kernels.jit` uses."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from emocell.kernels import jit

PACKAGE_DIRECTORY = Path(jit.__file__).parents[1]

HELPER_SOURCE = """
from emocell.kernels.jit import inline_function

@inline_function
def get_offset():
    return {offset}
"""
PROBE_SOURCE = """
from emocell.kernels.helper import get_offset
from emocell.kernels.jit import HAS_AVX512, kernel

@kernel
def get_constant():
    return get_offset() + HAS_AVX512
"""
PROBE_SCRIPT = """
{setup}
from emocell.kernels.probe import get_constant
print(get_constant(), "hit" if get_constant.stats.cache_hits else "miss")
"""


def run_python(script, **environment):
    result = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture
def run_probe(tmp_path):
    """A function that calls a small kernel in a new process, from a copy of the package with its own cache."""
    package = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "emocell", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "kernels/probe.py").write_text(PROBE_SOURCE)

    def run(setup="", offset=0, **environment):
        (package / "kernels/helper.py").write_text(HELPER_SOURCE.format(offset=offset))
        defaults = {
            "PYTHONPATH": str(tmp_path),
            "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
            "NUMBA_CPU_NAME": "generic",
            "NUMBA_BOUNDSCHECK": "0",
        }
        return run_python(PROBE_SCRIPT.format(setup=setup), **defaults | environment)

    return run


def test_cache_is_reused_until_an_imported_helper_changes(run_probe):
    assert run_probe() == "0 miss"
    assert run_probe() == "0 hit"
    assert run_probe(offset=10) == "10 miss"


def test_bounds_checked_run_does_not_load_unchecked_code(run_probe):
    assert run_probe() == "0 miss"
    assert run_probe(NUMBA_BOUNDSCHECK="1") == "0 miss"


def test_portable_cache_has_the_same_tile_sizes_on_every_host(run_probe):
    mock_host = "import numba.core.codegen; numba.core.codegen.get_host_cpu_features = lambda: {!r}"
    assert run_probe(mock_host.format("+avx512bw")) == "0 miss"
    assert run_probe(mock_host.format("+avx2")) == "0 hit"


def test_concurrent_writers_with_different_targets_load_their_own_code(run_probe, tmp_path):
    """Replay the race in which both writers find no index file, and the first writer's index is written last."""
    mock_target = "import emocell.kernels.jit; emocell.kernels.jit.HAS_AVX512 = True"
    assert run_probe() == "0 miss"
    index_files = {path: path.read_bytes() for path in tmp_path.rglob("*.nbi")}
    for path in index_files:
        path.unlink()
    assert run_probe(mock_target) == "1 miss"
    for path, content in index_files.items():
        path.write_bytes(content)
    assert run_probe() == "0 hit"


DISABLED_JIT_SCRIPT = """
import numpy as np
import emocell as ec
from emocell.kernels import scalar

print(scalar.pseudodistance(np.zeros(2), np.array([3.0, 4.0])))
base = ec.CaseBase({"shape": ["drum", "cone"]})
for call in (lambda: base.retrieve({"shape": "drum"}), lambda: ec.kernels.pseudodistances([[0]], [[1]])):
    try:
        call()
    except ec.InputError as error:
        print(error)
"""


def test_disabled_jit_interprets_scalar_functions_and_names_the_variable_otherwise():
    distance, *messages = run_python(DISABLED_JIT_SCRIPT, NUMBA_DISABLE_JIT="1").splitlines()
    assert distance == "5.0"
    assert ["Unset NUMBA_DISABLE_JIT" in message for message in messages] == [True, True]


def test_numba_has_the_private_attributes_that_jit_overrides():
    """An override of an attribute that Numba has renamed would be ignored without an error."""
    dispatcher = numba.njit(cache=True)(run_python)
    attributes = [
        (dispatcher, "_compile_for_args"),
        (dispatcher, "_cache"),
        (jit.FunctionCache(run_python), "_cache_file"),
        (jit.FunctionCache, "_index_key"),
        (jit.FunctionCache, "save_overload"),
        (jit.IndexDataCacheFile, "save"),
        (jit.IndexDataCacheFile, "load"),
        (jit.IndexDataCacheFile, "_save_data"),
        (jit.IndexDataCacheFile, "_load_data"),
    ]
    missing_names = [name for owner, name in attributes if not hasattr(owner, name)]
    assert not missing_names, f"Numba {numba.__version__} has no {missing_names}; update emocell/kernels/jit.py"


def test_no_refcount_option_disables_the_numba_runtime():
    with pytest.raises(numba.core.errors.NumbaError, match="NRT"):
        numba.njit(_nrt=False)(lambda size: [0] * size)(3)


def test_only_jit_imports_numba_internals():
    pattern = re.compile(r"\bnumba\.(core|cpython|np)\b")
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if pattern.search(path.read_text(encoding="utf-8"))]
    assert paths == [Path(jit.__file__)]


def test_kernel_modules_import_each_other_in_the_form_that_the_cache_key_detects():
    pattern = re.compile(r"^\s*(from \.|from emocell\.kernels import|import emocell|from emocell import kernels)", re.M)
    paths = (PACKAGE_DIRECTORY / "kernels").rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text(encoding="utf-8"))] == []
