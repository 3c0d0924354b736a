"""Compile options and the disk cache of the kernels.

This is the only module that imports from `numba.core` or uses Numba's private attributes. `tests/kernels/test_jit.py`
fails if a Numba release changes them.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn, cast

import numba
import numpy as np
from numba.core import cgutils as cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

from emocell.arrays import MAX_MAGNITUDE
from emocell.errors import InputError
from emocell.parallel import run_interruptible

_TARGET_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES

HAS_AVX512 = "+avx512bw" in _TARGET_FEATURES
"""Whether the compile target, which need not be the host, has AVX-512. Its registers hold more accumulators."""

int64 = cast(Callable[[Any], int], np.int64)
"""A cast to a signed integer. Numba's `int` preserves unsignedness, and uint64 combined with int64 is float64."""

# `fastmath=True` would break `isnan` and `isinf`.
_FASTMATH_FLAGS = {"contract", "reassoc"}


@cache
def _hash_sources(module_name: str) -> str:
    """Hash the source of a kernel module and, recursively, of the kernel modules that it imports."""
    source = Path(__file__).with_name(f"{module_name}.py").read_text(encoding="utf-8")
    dependencies = re.findall(r"^from emocell\.kernels\.(\w+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_hash_sources, dependencies)]).encode()).hexdigest()


class _HashedCacheFiles(IndexDataCacheFile):
    """Cache storage in which each file is named after the hash of its key.

    Numba numbers its files and lists them in an index, without a lock. Two processes that compile concurrently can
    take the same number, after which one signature or CPU loads the machine code of the other.
    """

    def _format_filename(self, key: Any) -> str:
        return f"{Path(self._index_name).stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._format_filename(key), data)

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            return self._load_data(self._format_filename(key))
        return None


class _KernelCache(FunctionCache):
    """A disk cache whose key also covers imported helpers, target-dependent constants and bounds checking."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _HashedCacheFiles(self.cache_path, self._impl.filename_base, source_stamp=None)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        source_hash = _hash_sources(self._py_func.__module__.rpartition(".")[2])
        constants = HAS_AVX512, MAX_MAGNITUDE  # compiled in, but not determined by the kernels' source
        return signature, codegen.magic_tuple(), source_hash, constants, numba.__version__, numba.config.BOUNDSCHECK

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):  # a full disk must not fail the call
            super().save_overload(signature, compile_result)


def _compile_off_main_thread(compile_for_args: Callable[..., Any], *args: Any) -> Any:
    """Load or compile a kernel on another thread: a `KeyboardInterrupt` inside Numba can corrupt its global state."""
    if global_compiler_lock.is_locked():  # held by this thread, so another thread would deadlock
        return compile_for_args(*args)
    return run_interruptible(lambda: compile_for_args(*args))


def _raise_jit_disabled(*args: Any) -> NoReturn:
    raise InputError(
        "The environment variable NUMBA_DISABLE_JIT is set, but emocell's kernels use LLVM intrinsics and cannot run "
        "in the interpreter. Unset NUMBA_DISABLE_JIT."
    )


def _jit[Function: Callable[..., Any]](function: Function, *, use_cache: bool, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return cast(Function, _raise_jit_disabled)
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    dispatcher._compile_for_args = partial(_compile_off_main_thread, dispatcher._compile_for_args)
    if use_cache:
        with suppress(RuntimeError):  # no writable cache directory: compile in each process
            dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is called from Python, with strict floating-point semantics."""
    return _jit(function, use_cache=True, fastmath=False)


def interpretable_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `kernel` that is also valid Python, and so still runs when users debug with NUMBA_DISABLE_JIT."""
    return function if numba.config.DISABLE_JIT else kernel(function)


def fastmath_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `kernel` whose sums may be reassociated and contracted, so that reductions vectorise."""
    return _jit(function, use_cache=True, fastmath=_FASTMATH_FLAGS)


def no_refcount_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `kernel` without reference counting. It cannot allocate arrays."""
    return _jit(function, use_cache=True, fastmath=False, _nrt=False)


def fastmath_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper of a `fastmath_kernel`. It has no Python wrapper, and is not forced inline."""
    return _jit(function, use_cache=False, fastmath=_FASTMATH_FLAGS, no_cpython_wrapper=True)


def inline_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that LLVM inlines into its callers. It has no Python wrapper, which saves compile time."""
    return _jit(function, use_cache=False, forceinline=True, no_cpython_wrapper=True)


def ir_inline_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a helper of one kernel at the level of Numba's IR, so that LLVM does not optimise its callees twice."""
    return _jit(function, use_cache=False, inline="always")
