"""The thread pool that runs the serial `nogil` kernels.

Numba's `parallel=True` is not used, because it is neither fork-safe nor safe for concurrent callers.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import current_thread, main_thread

from emocell.thread_limits import check_n_jobs, make_blas_serial, resolve_thread_count

type ProgressCallback = Callable[[int, int], None]

_POLL_INTERVAL_SECONDS = 0.1
_progress_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="emocell")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


@contextmanager
def report_progress_to(callback: ProgressCallback) -> Iterator[None]:
    """Make `map_chunks` call `callback(completed_count, item_count)` after each chunk, within this context."""
    token = _progress_callback.set(callback)
    try:
        yield
    finally:
        _progress_callback.reset(token)


def _wait_for_result[T](future: Future[T]) -> T:
    # Once Polars is imported, SIGINT does not interrupt a wait without a timeout.
    while not future.done():
        wait([future], _POLL_INTERVAL_SECONDS)
    return future.result()


def run_interruptible[T](function: Callable[[], T]) -> T:
    """Run a long native call on another thread, so that the main thread can still raise `KeyboardInterrupt`."""
    # Only the main thread receives signals, and no thread can start during interpreter shutdown.
    if current_thread() is not main_thread() or not main_thread().is_alive():
        return function()
    executor = ThreadPoolExecutor(1)
    try:
        return _wait_for_result(executor.submit(function))
    finally:
        executor.shutdown(wait=False)


def map_chunks[T](
    function: Callable[[slice], T], item_count: int, chunk_size: int, n_jobs: int | None = None
) -> list[T]:
    """Call `function` on consecutive slices of `range(item_count)` in parallel, and return the results in order.

    The slices do not depend on `n_jobs`, so neither does a reduction over the results. `KeyboardInterrupt` is delayed
    until the calling thread finishes its chunk, so a chunk should take well under a second. With several
    chunks, BLAS is serial.
    """
    if item_count <= chunk_size:
        check_n_jobs(n_jobs)
        return [function(slice(0, item_count))]

    starts = range(0, item_count, chunk_size)
    pending_starts = iter(starts)
    results: dict[int, T] = {}
    callback = _progress_callback.get()

    def process_pending_chunks() -> None:
        try:
            for start in pending_starts:
                results[start] = function(slice(start, min(start + chunk_size, item_count)))
                if callback:
                    callback(min(len(results) * chunk_size, item_count), item_count)
        finally:
            for _ in pending_starts:  # after an exception, exhaust the iterator so that the other threads stop
                pass

    # The calling thread is a worker too, so nested and concurrent calls never wait for a free pool thread.
    thread_count = min(resolve_thread_count(n_jobs), len(starts))
    with make_blas_serial():
        futures = [_get_executor().submit(process_pending_chunks) for _ in range(thread_count - 1)]
        try:
            process_pending_chunks()
        except KeyboardInterrupt:
            futures = []  # a worker may be compiling, so do not join; each stops after its current chunk
            raise
        finally:
            for future in futures:
                if not future.cancel():
                    _wait_for_result(future)
    return [results[start] for start in starts]
