"""Runs on real schedulers and workers, which listen on loopback only."""

import os
import pickle
import signal
import socket

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client, WorkerPlugin
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.cli import main
from emocell.dask.partitions import PartitionedCatalog
from tests.dask.helpers import (
    assert_matches_equal,
    assert_styles_equal,
    build_bases,
    simulate_mixed_catalog,
    start_loopback_cluster,
    write_partitions,
)

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

CATALOG = simulate_mixed_catalog()


def get_listening_addresses():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    connections = [connection for process in processes for connection in process.net_connections()]
    return {connection.laddr.ip for connection in connections if connection.status == "LISTEN"}


def run_command(command_line, path, *options):
    command, *arguments = command_line.split()
    arguments = [command, str(path), "--label", "brand", *arguments, *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_partitions(CATALOG, tmp_path_factory.mktemp("partitions"), list(range(150, 1900, 150)))


def test_worker_forwards_a_task_function_without_pickling_it_again(directory):
    """Pickling a function whose caches a task is mutating can fail, which deadlocks the cluster."""
    cache = {}
    tasks = PartitionedCatalog.from_source(directory).map_partitions(lambda frame: cache.setdefault("rows", len(frame)))
    worker_graph = pickle.loads(cloudpickle.dumps(dict(tasks[0].dask)))
    expected = cloudpickle.dumps(worker_graph)
    assert dask.get(worker_graph, tasks[0].key) == 150
    assert cloudpickle.dumps(worker_graph) == expected


@pytest.mark.slow
def test_results_are_unchanged_when_a_worker_is_killed(directory, tmp_path):
    class KillOnce(WorkerPlugin):
        """The first worker to finish five tasks kills its own process, which loses their results."""

        def __init__(self, marker_path):
            self.marker_path = marker_path
            self.finished_count = 0

        def transition(self, key, start, finish, **_):
            self.finished_count += (start, finish) == ("executing", "memory")
            if self.finished_count == 5:
                try:
                    self.marker_path.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    sample_base, full_base = build_bases(CATALOG)
    designs = CATALOG[::50]
    arguments = {"where": {"brand": "Nova"}, "within": "year"}
    with start_loopback_cluster(2) as cluster, Client(cluster) as client:
        assert get_listening_addresses() == {"127.0.0.1"}
        original_process_ids = set(client.run(os.getpid).values())
        client.register_plugin(KillOnce(tmp_path / "killed in style"), name="kill")
        style = ec.dask.style(directory, base=sample_base, **arguments)
        client.wait_for_workers(2)
        client.register_plugin(KillOnce(tmp_path / "killed in retrieve"), name="kill")
        matches = ec.dask.retrieve(dd.read_parquet(directory), designs, base=sample_base, distinct="model")
        client.wait_for_workers(2)
        client.unregister_worker_plugin("kill")
        scores = ec.dask.membership(directory, style).compute()
        assert original_process_ids - set(client.run(os.getpid).values())
    assert {path.name for path in tmp_path.iterdir()} == {"killed in style", "killed in retrieve"}
    assert_styles_equal(style, full_base.style(**arguments), designs)
    assert_matches_equal(matches, full_base.retrieve(designs, distinct="model"))
    np.testing.assert_array_equal(scores["membership"], style.membership(CATALOG))


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_commands_run_on_the_named_scheduler(tmp_path, processes):
    catalog = ec.datasets.simulate(600).catalog
    single_file = tmp_path / "catalog.parquet"
    catalog.write_parquet(single_file)
    directory = write_partitions(catalog, tmp_path / "partitions", [100, 350])
    with start_loopback_cluster(2, processes=processes) as cluster:
        scheduler_option = ("--scheduler", cluster.scheduler_address)
        for line in ("style --where brand=Planted", "similar --like 500", "score --where brand=Planted --top 9"):
            previous_task_count = cluster.scheduler.n_tasks
            actual = run_command(line, directory, "--format", "csv", *scheduler_option)
            expected = run_command(line, single_file, "--format", "csv")
            assert_frame_equal(pl.read_csv(actual.stdout_bytes), pl.read_csv(expected.stdout_bytes))
            assert cluster.scheduler.n_tasks > previous_task_count
        catalog[[3, 3]].write_parquet(directory / "part.3.parquet")
        result = run_command("style", directory, *scheduler_option)
        assert "part.3.parquet: The catalog has duplicate ids" in result.stderr


@pytest.mark.slow
def test_repeated_worker_failure_is_reported(directory):
    class ExitOnFirstTask(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing":
                os._exit(1)

    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), start_loopback_cluster(1) as cluster:
        with Client(cluster) as client:
            client.register_plugin(ExitOnFirstTask())
        result = run_command("style", directory, "--scheduler", cluster.scheduler_address)
    assert result.exit_code == 1
    assert "gave up" in result.stderr


def test_unreachable_scheduler_is_reported(directory):
    with socket.socket() as bound_socket, dask.config.set({"distributed.comm.timeouts.connect": "300ms"}):
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        result = run_command("similar --like 1", directory, "--scheduler", address)
    assert result.exit_code == 2
    assert f"no Dask scheduler answers at {address}" in result.stderr
