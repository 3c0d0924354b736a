"""Calls from several threads, in a forked child, inside joblib, from a read-only install, and interrupted."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.display import TabularResult
from emocell.fork_proxy import _get_worker, _WorkerProcess
from emocell.parallel import map_chunks, run_interruptible

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="forks and signals"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]
STUDY = ec.datasets.simulate(300)
CATALOG = STUDY.catalog.with_columns(name=pl.format("phone {}", "id"), size=pl.col("id") % 7)
DESIGN = {"A": "A1", "B": "B3", "size": "3"}
WHERE = {"brand": "Planted"}
# A forked child cannot run these Polars operations itself.
PANDAS_ROWS = CATALOG[:9].to_pandas()
UNBRANDED = CATALOG.drop("brand")
EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def build_base():
    return ec.CaseBase(CATALOG, STUDY.ratings, labels="brand")


def change_saved_base(_, output_directory):
    build_base().save(output_directory / "base")
    base = ec.CaseBase.open(output_directory / "base", write=True)
    changes = base.retain({"id": 999, **DESIGN}, {"id": 999, "valence": 5}), base.forget([3]), base.refit()
    return [*changes, len(base), base.history(base.style(where=WHERE)), ec.CaseBase.open(output_directory / "base")]


def collect_messages(base, _):
    with pytest.raises(ec.InputError) as exc_info:
        base.style(examples=[1000])
    with pytest.warns(ec.InputWarning) as caught_warnings:
        ec.read_catalog({"weight": [*"123456789", "UNK"]})
    return [str(exc_info.value), str(caught_warnings[0].message)]


def draw_plots(base, _):
    from matplotlib.figure import Figure

    style = base.style(where=WHERE)
    plots = [
        partial(ec.plot.critical_features, style),
        partial(ec.plot.profile, base, 1),
        partial(ec.plot.why_matched, base.retrieve(DESIGN)),
        partial(ec.plot.emotion_map, base, base.style(examples=[1, 2, 3, 4]), label=[1, 2]),
        partial(ec.plot.level_points, base),
        partial(ec.plot.weights, base),
        partial(ec.plot.scores, base.estimate_effects()),
        partial(ec.plot.effect_map, base.estimate_effects()),
        partial(ec.plot.style_map, base.extract_styles("brand")),
        partial(ec.plot.history, base.history(style, over="A")),
        partial(ec.plot.form_map, base, style),
        partial(ec.plot.memberships, base.members(style)),
        partial(ec.plot.predicted, base.validate()),
    ]
    return [len(draw(ax=Figure().subplots()).get_children()) for draw in plots]


CALLS = {
    "search": lambda base, _: [
        base.retrieve(DESIGN).explain(),
        base.retrieve(PANDAS_ROWS, where={"brand": "Other", "name": ["phone 1"]}, distinct="name"),
        base.retrieve(EXAMPLES_DIRECTORY / "phones.csv", where={"id": [1, 2]}),
        base.similarity(CATALOG[:2]),
        *base.retrieve_above(DESIGN, 0.99),
        base.build_neighbor_graph(2).toarray(),
        base.find_duplicates(0.7),
    ],
    "styles": lambda base, _: [
        style := base.style(where=WHERE, within="A"),
        style.membership(CATALOG[:3]),
        base.members(style),
        base.stability(style, samples=5),
        base.find_combinations(style),
        base.style(examples=[1, 2, 3]),
        base.style(word="valence"),
        base.discover(2),
        styles := base.extract_styles("brand"),
        styles.compute_similarity(),
        base.history(style, over="E"),
    ],
    "cycle": lambda base, _: [
        base.reuse(DESIGN),
        base.reuse(CATALOG[:2]).completed,
        base.revise(DESIGN, toward="valence"),
        base.revise({}, toward="valence", allowed={"A": ec.exclude("A1")}, n=1),
        base.validate(),
        base.estimate_effects(),
    ],
    "fit": lambda base, _: [
        build_base(),
        base.points,
        base.measure("A"),
        base.cell(1),
        ec.datasets.simulate(5).catalog,
    ],
    "surveys": lambda *_: [
        ec.read_survey(EXAMPLES_DIRECTORY / "ratings.csv"),
        lexicon := ec.fit_cells(STUDY.ratings, "id", ["valence", "arousal"]),
        lexicon.nearest(STUDY.ratings[:2]),
        lexicon[1].membership(EXAMPLES_DIRECTORY / "ratings.csv"),
        panel := ec.Panel(STUDY.ratings),
        panel.verdicts,
        panel.relation("word", "word", via="product"),
        ec.factors(STUDY.ratings),
    ],
    "estimators": lambda *_: [
        ec.estimators.StyleClassifier().fit(UNBRANDED, CATALOG["brand"]).predict(CATALOG[:5]),
        ec.estimators.EmotionRegressor().fit(PANDAS_ROWS, np.arange(9) % 5).predict(PANDAS_ROWS),
    ],
    "report": lambda base, output_directory: [
        ec.report(base, base.style(where=WHERE), output_directory / "style.html").name
    ],
    "storage": change_saved_base,
    "messages": collect_messages,
    "plots": draw_plots,
}


def format_results(name, base, output_directory):
    """Run the calls named `name`, and return each result as printed text and as CSV."""
    output_directory.mkdir()
    with warnings.catch_warnings(action="ignore", category=ec.InputWarning):
        results = CALLS[name](base, output_directory)
    frames = [result.to_pandas().to_csv() for result in results if isinstance(result, TabularResult)]
    return [*(repr(result.rows() if isinstance(result, pl.DataFrame) else result) for result in results), *frames]


def call_in_forked_child(function):
    context = multiprocessing.get_context("fork")
    parent_connection, child_connection = context.Pipe()
    child = context.Process(target=lambda: child_connection.send(function()), daemon=True)
    child.start()
    child_connection.close()
    try:
        assert parent_connection.poll(120), "the child is blocked"
        return parent_connection.recv()
    finally:
        child.kill()


@pytest.fixture(scope="module")
def base():
    return build_base()


@pytest.mark.parametrize("name", CALLS)
def test_forked_child_gives_the_results_of_its_parent(base, tmp_path, name):
    expected = format_results(name, base, tmp_path / "parent")
    assert call_in_forked_child(lambda: format_results(name, base, tmp_path / "child")) == expected


def test_forked_child_answers_mapping_queries_without_a_worker_process(base):
    design = {"A": "A1", "B": "B3", "size": 3}
    style = base.style(where=WHERE)

    def run_queries():
        scores = [base.retrieve(design).similarity, base.similarity([design]), base.reuse(design).emotion]
        return [*(array.tolist() for array in scores), style.membership(design)], _get_worker.cache_info().currsize

    assert call_in_forked_child(run_queries) == (run_queries()[0], 0)


def test_threads_share_a_base_that_is_not_indexed_yet(base, tmp_path):
    names = ["search", "styles", "cycle"]
    unindexed_base = build_base()
    with ThreadPoolExecutor(6) as pool:
        actual = list(
            pool.map(lambda index: format_results(names[index % 3], unindexed_base, tmp_path / str(index)), range(6))
        )
    assert actual == [format_results(name, base, tmp_path / name) for name in names] * 2


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_results_are_equal_inside_joblib(base, backend):
    jobs = [joblib.delayed(base.retrieve)(DESIGN), joblib.delayed(ec.CaseBase)(CATALOG, STUDY.ratings, labels="brand")]
    actual = joblib.Parallel(2, backend=backend, timeout=120)(jobs)
    assert list(map(repr, actual)) == [repr(base.retrieve(DESIGN)), repr(base)]


def test_runs_without_a_writable_cache_directory(tmp_path):
    """Regular files take the names of the cache directories, which also blocks root."""
    package = shutil.copytree(Path(ec.__file__).parent, tmp_path / "emocell", ignore=lambda *_: ["__pycache__"])
    for blocked_path in (package / "kernels" / "__pycache__", tmp_path / "home"):
        blocked_path.touch()
    environment = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "emocell", "style", EXAMPLES_DIRECTORY / "phones.csv", "--where", "brand=Planted"]
    assert "B3" in subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert not list(tmp_path.rglob("*.nbi"))


def schedule_interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with SIGINT ignored.
    signal.siginterrupt(signal.SIGINT, False)  # As Polars sets it: interrupted system calls restart.
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()


def test_ctrl_c_stops_a_long_search_and_leaves_the_base_usable():
    catalog = pl.DataFrame(np.random.default_rng(0).random((200_000, 30)))
    base = ec.CaseBase(catalog)
    expected = base.retrieve(catalog[:64]).ids
    schedule_interrupt()
    with pytest.raises(KeyboardInterrupt):
        base.retrieve(catalog)
    np.testing.assert_array_equal(base.retrieve(catalog[:64]).ids, expected)


def test_ctrl_c_does_not_wait_for_a_blocking_call():
    release_event = threading.Event()
    finished = []
    schedule_interrupt()
    with pytest.raises(KeyboardInterrupt):
        run_interruptible(lambda: finished.append(release_event.wait(20)))
    assert not finished
    release_event.set()


@pytest.mark.parametrize("main_chunk_seconds", [0, 20], ids=["done with its own chunk", "in its own chunk"])
def test_ctrl_c_does_not_wait_for_another_threads_chunk(main_chunk_seconds):
    start_event = threading.Event()
    release_event = threading.Event()
    finished = []

    def process_chunk(_):
        if threading.current_thread() is threading.main_thread():
            start_event.wait(20)
            run_interruptible(lambda: release_event.wait(main_chunk_seconds))
        else:
            start_event.set()
            finished.append(release_event.wait(20))

    schedule_interrupt()
    with pytest.raises(KeyboardInterrupt):
        map_chunks(process_chunk, 2, 1, n_jobs=2)
    assert not finished
    release_event.set()


SLOW_TO_COMPILE = """
import os, signal, time
from numba.core.dispatcher import Dispatcher
from emocell.cli import run

def compile_slowly(*_):
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(30)
    print("compiled")

signal.signal(signal.SIGINT, signal.default_int_handler)
Dispatcher.compile = compile_slowly
run()
"""


def test_ctrl_c_ends_the_command_while_a_kernel_compiles():
    command = [
        sys.executable,
        "-c",
        SLOW_TO_COMPILE,
        "style",
        EXAMPLES_DIRECTORY / "phones.csv",
        "--where",
        "brand=Planted",
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.endswith("Aborted!\n")


def test_ctrl_c_does_not_wait_for_the_worker_process(tmp_path):
    worker = _WorkerProcess()
    finished = tmp_path / "finished"
    schedule_interrupt()
    with pytest.raises(KeyboardInterrupt):
        worker.call(exec, (f"import os, time; time.sleep(20); os.mkdir({str(finished)!r})", {}), {})
    worker.process.wait()
    assert not finished.exists()


INTERRUPTED_WHILE_LOADING = """
import os, signal, sys, threading, time
import emocell as ec

def interrupt_once(frame, *_):
    if frame.f_code.co_name == "sublist_iterator":  # The generator that yields Numba's registrations.
        sys.settrace(None)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.1)

distances = ec.kernels.pseudodistances
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.settrace(interrupt_once)
threading.settrace(interrupt_once)
try:
    distances([[0.0, 0.0]], [[3.0, 4.0]])
except KeyboardInterrupt:
    sys.settrace(None)
    threading.settrace(None)
    print(distances([[0.0, 0.0]], [[3.0, 4.0]]).item())
"""
AT_EXIT = """
import atexit
import emocell as ec

distances = ec.kernels.pseudodistances
atexit.register(lambda: print(distances([[0.0, 0.0]], [[3.0, 4.0]]).item()))
"""
WHILE_COMPILING = """
import numba
import emocell as ec

def constant(): ...

@numba.extending.overload(constant)
def _():
    distance = ec.kernels.pseudodistances([[0.0, 0.0]], [[3.0, 4.0]]).item()
    return lambda: distance

print(numba.njit(lambda: constant())())
"""


@pytest.mark.parametrize(
    "script", [INTERRUPTED_WHILE_LOADING, AT_EXIT, WHILE_COMPILING], ids=["after Ctrl-C", "at exit", "in an overload"]
)
def test_kernel_loads_after_interrupt_at_exit_and_during_compilation(script):
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert run.stdout == "5.0\n", run.stderr
