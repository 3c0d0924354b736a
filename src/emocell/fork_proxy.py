"""Execution of public calls in a worker process, where a fork has lost Polars' thread pool.

In such a forked child, any Polars operation that uses the pool blocks forever. The public callables that may use it are
decorated with `fork_safe`. One that must run in the child, such as a plot, passes its data step to `call_fork_safe`.
"""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import ForkingPickler
from threading import Lock, Thread
from typing import Any, NamedTuple, cast

import polars as pl

from emocell.errors import IMPORTING_PROCESS_ID
from emocell.thread_limits import find_n_jobs, limit_blas_threads

_PROBE_TIMEOUT_SECONDS = 0.25  # The probe takes microseconds if the pool exists.


def polars_has_threads() -> bool:
    """Return whether Polars' thread pool is usable in this process."""
    process_id = os.getpid()
    return process_id == IMPORTING_PROCESS_ID or not _start_probe(process_id).is_alive()


@cache
def _start_probe(process_id: int) -> Thread:
    """Start one thread per process that submits a task to the pool, and that never finishes if there is no pool."""
    probe = Thread(target=lambda: pl.DataFrame({"a": [0, 1], "b": [0, 1]})[[1, 0]], daemon=True)
    probe.start()
    probe.join(_PROBE_TIMEOUT_SECONDS)
    return probe


def call_fork_safe[**Parameters, Result](
    function: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    """Call `function`, in the worker process if Polars has no threads. The arguments and the result must pickle."""
    if polars_has_threads():
        return _call_with_blas_limit(function, args, kwargs)
    return cast(Result, _get_worker(os.getpid()).call(function, args, kwargs))


def _call_with_blas_limit[Result](
    function: Callable[..., Result], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Result:
    """Keep BLAS within the call's `n_jobs`, or else that of its first argument, such as a base or an estimator."""
    n_jobs = kwargs["n_jobs"] if "n_jobs" in kwargs else find_n_jobs(args[0] if args else None)
    with limit_blas_threads(n_jobs):
        return function(*args, **kwargs)


def fork_safe[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate `function` to run in the worker process if Polars has no threads."""
    return _wrap_function(function)


def fork_safe_mutator[Function: Callable[..., Any]](method: Function) -> Function:
    """Decorate `method` like `fork_safe`, and copy the attributes of `self` back from the worker process."""
    return _wrap_function(method, mutates_self=True)


def fork_safe_unless[Function: Callable[..., Any]](is_local: Callable[..., bool]) -> Callable[[Function], Function]:
    """Return a decorator like `fork_safe` that skips the worker for calls whose arguments satisfy `is_local`."""
    return lambda function: _wrap_function(function, is_local=is_local)


def _wrap_function[Function: Callable[..., Any]](
    function: Function, *, mutates_self: bool = False, is_local: Callable[..., bool] | None = None
) -> Function:
    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_local is None and polars_has_threads():
            return _call_with_blas_limit(function, args, kwargs)
        if is_local is not None and (polars_has_threads() or is_local(*args, **kwargs)):
            return function(*args, **kwargs)  # a query can take less time than setting a limit
        # Pickle resolves the function's qualified name to the wrapper.
        return _get_worker(os.getpid()).call(wrapper, args, kwargs, mutates_self=mutates_self)

    return cast(Function, wrapper)


class _Request(NamedTuple):
    working_directory: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    mutates_self: bool


class _Response(NamedTuple):
    result: Any
    error: Exception | None
    mutated_self: Any
    warnings: list[Warning | str]


class _SerialPickler(ForkingPickler):
    """A pickler that joins Polars chunks column by column, which needs no thread pool."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pl.DataFrame) and max(value.n_chunks("all"), default=1) > 1:
            return pl.DataFrame, (value.get_columns(),)
        if isinstance(value, pl.Series) and value.n_chunks() > 1:
            return pl.Series, (value.rechunk(),)
        return NotImplemented


class _WorkerProcess:
    """A new Python interpreter that runs one call at a time for a forked child."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.connection, worker_connection = Pipe()
        with worker_connection:
            descriptor = worker_connection.fileno()
            script = (
                f"import sys; sys.path[:] = {sys.path!r}; "
                f"from {__name__} import serve_requests; serve_requests({descriptor})"
            )
            self.process = subprocess.Popen([sys.executable, "-c", script], pass_fds=[descriptor], process_group=0)

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, mutates_self: bool = False
    ) -> Any:
        """Return `function(*args, **kwargs)` from the worker, and reissue its warnings and its exception here."""
        with self.lock:
            try:
                request = _Request(os.getcwd(), function, args, kwargs, mutates_self)
                self.connection.send_bytes(_SerialPickler.dumps(request))
                self.connection.poll(None)  # Once Polars is imported, SIGINT does not interrupt `recv`.
                response: _Response = self.connection.recv()
            except BaseException:
                # After an interrupt, the next call must not receive this call's response.
                self.process.kill()
                _get_worker.cache_clear()
                raise
            if mutates_self:
                vars(args[0]).update(vars(response.mutated_self))
        for warning in response.warnings:
            warnings.warn(warning, stacklevel=3)
        if response.error is not None:
            raise response.error
        return args[0] if mutates_self and response.result is response.mutated_self else response.result


@cache
def _get_worker(process_id: int) -> _WorkerProcess:
    return _WorkerProcess()


def serve_requests(descriptor: int) -> None:
    """Run the worker's main loop on the connection `descriptor`, until the forked child closes it."""
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        while True:
            connection.send(_handle_request(connection.recv()))


def _handle_request(request: _Request) -> _Response:
    os.chdir(request.working_directory)
    result = error = None
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        try:
            result = request.function(*request.args, **request.kwargs)
            if isinstance(result, Iterator):
                result = iter(list(result))  # A generator does not pickle.
        except Exception as exception:
            error = exception
    mutated_self = request.args[0] if request.mutates_self else None
    return _Response(result, error, mutated_self, [warning.message for warning in caught_warnings])
