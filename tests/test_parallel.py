import multiprocessing
import os
import subprocess
import sys

import pytest

from emocell import InputError
from emocell.parallel import map_chunks, report_progress_to
from emocell.thread_limits import resolve_thread_count


def list_processed_items(item_count=100):
    chunks = map_chunks(lambda chunk: range(item_count)[chunk], item_count, 7)
    return [item for chunk in chunks for item in chunk]


@pytest.mark.parametrize("item_count", [0, 1, 7, 8, 100])
def test_chunks_cover_all_items_in_order(item_count):
    assert list_processed_items(item_count) == list(range(item_count))


def test_nested_calls_do_not_deadlock():
    assert map_chunks(lambda _: list_processed_items(), 4, 1) == [list(range(100))] * 4


def test_exception_in_a_chunk_propagates():
    with pytest.raises(ZeroDivisionError):
        map_chunks(lambda chunk: 1 / (chunk.start - 50), 100, 1)


def test_progress_reaches_item_count():
    updates = []
    with report_progress_to(lambda completed_count, item_count: updates.append((completed_count, item_count))):
        list_processed_items()
    assert max(updates) == (100, 100)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_thread_pool_works_in_forked_child():
    list_processed_items()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(list_processed_items).get(timeout=30) == list(range(100))


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_invalid_n_jobs_raises(n_jobs):
    with pytest.raises(InputError, match="n_jobs"):
        resolve_thread_count(n_jobs)


def test_parallel_reach_and_phrases_import_without_numba():
    script = (
        "import sys, emocell.parallel, emocell.cells.reach, emocell.cells.phrases; sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
