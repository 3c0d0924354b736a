"""An acknowledged change survives killed processes, concurrent writers and a full disk."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import emocell as ec
from emocell.casebase import get_state
from tests.fixtures import decode_cases, decode_ratings

pytestmark = [
    pytest.mark.filterwarnings("ignore::emocell.InputWarning"),
    pytest.mark.skipif(os.name != "posix", reason="the writer process uses fork and resource limits"),
]


@pytest.fixture
def path(tmp_path):
    ec.CaseBase({"id": ["a", "b"], "shade": ["cone", "drum"], "height": [1, 2]}).save(tmp_path / "lamps")
    return tmp_path / "lamps"


def start_writer(*arguments):
    command = [sys.executable, Path(__file__).with_name("writer_process.py"), *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def kill_writers(path, kill_count):
    """Start and kill writers one after another, and yield the ids that each one acknowledged."""
    rng = random.Random(0)
    with start_writer("fork_writers", path) as parent:
        for writer_index in range(kill_count):
            print(f"writer {writer_index}", file=parent.stdin, flush=True)
            process_id = int(parent.stdout.readline())
            lines = [parent.stdout.readline()]
            assert lines == [f"writer {writer_index} 0\n"]
            time.sleep(rng.uniform(0, 0.1))
            os.kill(process_id, signal.SIGKILL)
            while not lines[-1].startswith("exited"):
                lines.append(parent.stdout.readline())
            assert lines[-1] == f"exited {-signal.SIGKILL}\n"
            yield [line.strip() for line in lines if line.startswith("writer")]


@pytest.mark.parametrize("kill_count", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_killed_writer_loses_no_acknowledged_change(path, kill_count):
    acknowledged_ids = set()
    interrupted_count = 0
    for new_ids in kill_writers(path, kill_count):
        acknowledged_ids.update(new_ids)
        interrupted_count += any(path.parent.glob("*-journal"))
        base = ec.CaseBase.open(path)
        stored_ids = set(decode_cases(base)["id"])
        assert acknowledged_ids <= stored_ids
        # A product and its answer are committed together.
        rated_ids = sorted(decode_ratings(base)["id"])
        assert rated_ids == sorted(case_id for case_id in stored_ids if case_id.startswith("writer"))
        for copy_path in path.parent.glob("*.copy"):
            assert len(ec.CaseBase.open(copy_path)) > 2
        for other_path in set(path.parent.iterdir()) - {path}:
            other_path.unlink()
    print(f"{interrupted_count} of {kill_count} kills interrupted a transaction")
    assert interrupted_count or kill_count < 100


def test_two_processes_retain_concurrently(path):
    with (
        start_writer("retain_products", path, "first", 40) as first,
        start_writer("retain_products", path, "second", 40) as second,
    ):
        assert [process.stdout.readline() for process in (first, second)] == ["ready\n", "ready\n"]
        for process in (first, second):
            process.stdin.close()
        while first.poll() is None or second.poll() is None:
            base = ec.CaseBase.open(path)
            assert len(get_state(base).cases.ratings or ()) == len(base) - 2
            time.sleep(0.05)
        acknowledged_ids = first.stdout.read().splitlines() + second.stdout.read().splitlines()
    base = ec.CaseBase.open(path)
    assert len(acknowledged_ids) == 80
    assert sorted(decode_cases(base)["id"][2:]) == sorted(acknowledged_ids)
    assert get_state(base).cases.ratings.rows.tolist() == list(range(2, 82))


def test_full_disk_leaves_base_and_files_unchanged(path):
    old_path = Path(shutil.copy(path, f"{path}.old"))
    with start_writer("exhaust_disk", path, 150_000) as process:
        count_before, count_in_memory, count_in_file, *errors = process.stdout.read().splitlines()
    assert process.returncode == 0
    assert int(count_before) == int(count_in_memory) == int(count_in_file) > 1000
    assert len(errors) == 3
    assert all("disk space" in error for error in errors)
    assert len(ec.CaseBase.open(path)) == int(count_before) + 1
    assert len(ec.CaseBase.open(old_path)) == 2
    assert sorted(os.listdir(path.parent)) == ["lamps", "lamps.old"]


def test_sqlite_full_error_is_reported_as_full_disk(path, monkeypatch):
    def connect_without_growth(*args, connect=sqlite3.connect, **kwargs):
        connection = connect(*args, **kwargs)
        connection.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the current page count.
        return connection

    base = ec.CaseBase.open(path, write=True)
    contents = path.read_bytes()
    monkeypatch.setattr(sqlite3, "connect", connect_without_growth)
    with pytest.raises(OSError, match="The disk is full"):
        base.retain({"id": list(range(20_000)), "height": [row**0.5 for row in range(20_000)]})
    assert len(base) == 2
    assert path.read_bytes() == contents


def test_locked_file_raises_timeout_error(path, monkeypatch):
    monkeypatch.setattr("emocell.store.database.LOCK_TIMEOUT_SECONDS", 0.05)
    base = ec.CaseBase.open(path, write=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError, match="try again"):
            base.forget("a")
    assert base.forget("a").left_out.tolist() == ["a"]
