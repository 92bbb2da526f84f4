"""Training on Dask, with real processes on loopback."""

import asyncio
import json
import multiprocessing.forkserver
import os
import signal
import subprocess
import sys
import threading
import time

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Nanny

import nbgraph
from helpers.environment import COMMAND, EMULATOR, ON_HARDWARE
from helpers.graphs import CLANS, NOISY_FEATURES, communities, purity, right_clan, shelved, write_edges
from helpers.runs import assert_tidy
from nbgraph import NbgraphError
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.training.cluster import connection, driver, tasks

EDGES = {"dim": 16, "epochs": 5, "partitions": 4, "sweeps": 1, "seed": 0, "device": "cpu", "paths": False}
WALKS = {"dim": 16, "walks": 40, "walk_length": 30, "refine": 0, "partitions": 4, "sweeps": 4, "seed": 0}
WALKS |= {"device": "cpu"}


@pytest.fixture(scope="module")
def workers():
    for graph, options in [(CLANS, EDGES), (communities(), WALKS)]:
        nbgraph.train(graph, **options)  # so that the workers find the kernels compiled
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    environment = {} if ON_HARDWARE else {"PYTHONPATH": str(EMULATOR)}
    # The tests start many workers. Forked from a server that has done the imports, each is ready in a moment.
    multiprocessing.set_forkserver_preload(["distributed", tasks.__name__, "nbgraph.methods.edges.objective"])
    multiprocessing.forkserver.ensure_running()
    with (
        dask.config.set(connection.AWAIT_LOST_WORKERS | {"distributed.worker.multiprocessing-method": "forkserver"}),
        LocalCluster(n_workers=2, threads_per_worker=1, env=environment, **local) as started,
    ):
        yield started


@pytest.fixture
def client(workers, monkeypatch):
    for module in connection, driver:
        monkeypatch.setattr(module, "POLL_SECONDS", 0.1)
    workers.scale(2)
    with Client(workers, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client


def after_task(monkeypatch, number, action):
    """Run an action on the driver once it has committed so many tasks."""
    commit, count = driver.Cluster._commit, iter(range(1, 10**9))
    monkeypatch.setattr(driver.Cluster, "_commit", lambda *given: (commit(*given), next(count) == number and action()))


def assert_each_bucket_once(model):
    assert model.report["samples"] == 5 * CLANS.edge_count
    assert sum(model.report["buckets_by_trainer"]) == 5 * 16
    assert right_clan(model) > 0.9


def test_an_edge_model_trains_through_a_client(client, tmp_path):
    model = nbgraph.train(CLANS, output=tmp_path, cluster=client, **EDGES)
    assert_each_bucket_once(model)
    assert min(model.report["buckets_by_trainer"]) > 0
    assert model.report["loss"][-1] < 1.05 * nbgraph.train(CLANS, **EDGES).report["loss"][-1]
    assert_tidy(tmp_path)
    assert client.submit(sum, [1, 2]).result() == 3
    assert not any(client.run(lambda: len(tasks._states)).values())


def test_a_walk_model_trains_at_an_address_through_checkpoints(client, tmp_path):
    model = nbgraph.train(
        communities(), output=tmp_path, cluster=client.scheduler.address, checkpoint_every=0.2, **WALKS
    )
    assert purity(model.vectors) > 0.9
    assert model.report["samples"] == 200 * 40 * 30
    assert_tidy(tmp_path)


def test_sage_finds_its_features_on_the_workers(client):
    options = {"dim": 8, "seed": 0, "threads": 1, "batch_size": 100, "fanouts": [4, 3], "epochs": 10, "lr": 0.003}
    model = nbgraph.train(communities(400, 1200), features=NOISY_FEATURES, cluster=client, device="cpu", **options)
    assert purity(model.vectors) > 0.7
    assert len(model.report["buckets_by_trainer"]) == 2


def test_resident_rows_are_trained(client):
    assert shelved(cluster=client, sweeps=1, device="cpu") > 0.5


@pytest.mark.cuda
def test_workers_train_on_their_gpus(client, cuda):
    model = nbgraph.train(CLANS, cluster=client, **EDGES | {"device": "cuda", "negatives": 20})
    assert model.report["device"] == "cuda:0"
    assert_each_bucket_once(model)


def test_a_task_that_runs_twice_counts_once(client, monkeypatch, tmp_path):
    def twice(self, task, worker, submit=driver.Cluster._submit):
        submit(self, task, worker).result(self._workers)
        return submit(self, task, worker)

    one = client.scheduler_info()["workers"].popitem()[0]
    monkeypatch.setattr(client, "nthreads", lambda: {one: 1})
    once = nbgraph.train(CLANS, cluster=client, **EDGES | {"epochs": 2})
    monkeypatch.setattr(driver.Cluster, "_submit", twice)
    assert np.array_equal(
        nbgraph.train(CLANS, output=tmp_path, cluster=client, **EDGES | {"epochs": 2}).vectors, once.vectors
    )
    assert_tidy(tmp_path)


def test_a_worker_killed_in_mid_bucket_loses_nothing(client, monkeypatch, tmp_path):
    def die_after_one_of_the_two_partitions():
        write = tasks._Files.write
        tasks._Files.write = lambda *given: (write(*given), os.kill(os.getpid(), signal.SIGKILL))

    victim = min(client.nthreads())
    after_task(monkeypatch, 3, lambda: client.run(die_after_one_of_the_two_partitions, workers=[victim]))
    assert_each_bucket_once(nbgraph.train(CLANS, output=tmp_path, cluster=client, **EDGES))
    assert victim not in client.nthreads()
    assert_tidy(tmp_path)


def test_a_worker_that_joins_late_gets_work(workers, client, monkeypatch):
    workers.scale(1)
    while len(client.nthreads()) > 1:
        time.sleep(0.05)
    after_task(monkeypatch, 3, lambda: (workers.scale(2), client.wait_for_workers(2), time.sleep(driver.POLL_SECONDS)))
    model = nbgraph.train(CLANS, cluster=client, **EDGES)
    assert_each_bucket_once(model)
    assert len(model.report["buckets_by_trainer"]) == 2
    assert min(model.report["buckets_by_trainer"]) > 0


@pytest.mark.parametrize("mishap", ["kill", "restart"])
def test_a_run_outlives_all_its_workers(client, monkeypatch, tmp_path, caplog, mishap):
    def die_at_the_next_task():
        tasks._Files.write = lambda *given: os.kill(os.getpid(), signal.SIGKILL)

    async def start_once_missed(nanny, instantiate=Nanny.instantiate):
        deadline = time.monotonic() + 60
        while "no workers" not in caplog.text and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return await instantiate(nanny)

    monkeypatch.setattr(Nanny, "instantiate", start_once_missed)  # or one might be back before the other is gone
    restart = threading.Thread(target=client.restart)
    after_task(monkeypatch, 3, restart.start if mishap == "restart" else lambda: client.run(die_at_the_next_task))
    before = set(client.nthreads())
    assert_each_bucket_once(nbgraph.train(CLANS, output=tmp_path, cluster=client, **EDGES))
    assert before.isdisjoint(client.nthreads())
    assert "no workers. Saved a checkpoint" in caplog.text
    assert_tidy(tmp_path)


@pytest.mark.parametrize("ending", [NbgraphError, SystemExit])
def test_a_cluster_that_stays_empty_leaves_a_checkpoint(workers, client, monkeypatch, tmp_path, ending):
    def wait(*given):
        if ending is SystemExit:
            os.kill(os.getpid(), signal.SIGTERM)
        return connection.wait_for_workers(*given)

    def leave():
        workers.scale(0)
        while client.nthreads():
            time.sleep(0.05)

    with monkeypatch.context() as patch:
        patch.setattr(driver, "_PATIENCE_SECONDS", 0.3)
        patch.setattr(driver, "wait_for_workers", wait)
        after_task(patch, 3, leave)
        with pytest.raises(ending, match=r"143|no workers for.*--resume"):
            nbgraph.train(CLANS, output=tmp_path, cluster=workers, **EDGES)
    assert nbgraph.load(tmp_path).report["samples"] > 0
    assert_each_bucket_once(nbgraph.train(CLANS, output=tmp_path, resume=True))


def test_the_scheduler_needs_no_nbgraph(workers, tmp_path):
    script = (
        "import sys, distributed; sys.modules['nbgraph'] = None\n"
        "started = distributed.LocalCluster(0, host='127.0.0.1', protocol='tcp', dashboard_address='127.0.0.1:0')\n"
        "print(started.scheduler_address, flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, text=True) as scheduler:
        address = scheduler.stdout.readline().strip()
        command = ["-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--no-nanny", "--no-dashboard"]
        with subprocess.Popen([sys.executable, *command, "--dashboard-address", "127.0.0.1:0"]) as worker:
            try:
                assert_each_bucket_once(nbgraph.train(CLANS, cluster=address, threads=1, **EDGES))
                with pytest.raises(NbgraphError, match="diverged"):
                    nbgraph.train(CLANS, cluster=address, **EDGES | {"optimizer": "sgd", "lr": 1e6})
            finally:
                worker.kill()


def test_an_error_on_a_worker_surfaces(client):
    with pytest.raises(NbgraphError, match="diverged"):
        nbgraph.train(CLANS, cluster=client, **EDGES | {"optimizer": "sgd", "lr": 1e6})


def test_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr(nbgraph, "__version__", "9.9")
    with pytest.raises(NbgraphError, match=r"has nbgraph 0\.\d.*this is nbgraph 9\.9"):
        nbgraph.train(CLANS, cluster=client, **EDGES)


def test_a_folder_that_the_workers_cannot_see_is_refused(client, tmp_path, monkeypatch):
    (tmp_path / "graph.h5").touch()
    monkeypatch.chdir(tmp_path)  # a path that means something only to this process
    with pytest.raises(NbgraphError, match="cannot see"):
        connection.check_workers(client, list(client.nthreads()), (tmp_path / "graph.h5").relative_to(tmp_path))


@pytest.mark.parametrize("address", ["pigeon://127.0.0.1:1", "127.0.0.1:port"])
def test_a_bad_address_is_named(address):
    with pytest.raises(NbgraphError, match="Cannot reach the cluster"):
        nbgraph.train(CLANS, cluster=address)


def test_a_local_cluster_keeps_to_loopback_and_a_killed_driver_resumes(workers, tmp_path):
    edges = write_edges(tmp_path / "edges.tsv", communities())
    given = ["--method", "dot", "--dim", 16, "--epochs", 6, "--partitions", 4, "--sweeps", 1, "--device", "cpu"]
    command = [*COMMAND, "train", edges, "-o", tmp_path / "model", "--resume", "--json"]
    with subprocess.Popen(
        map(str, [*command, *given, "--cluster", "local", "--trainers", 2]), stderr=subprocess.PIPE, text=True
    ) as driver:
        next(line for line in driver.stderr if line.startswith("Epoch 2"))
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        listening = {
            each.laddr.ip for process in family for each in process.net_connections() if each.status == "LISTEN"
        }
        driver.kill()
    assert listening == {"127.0.0.1"}
    assert not nbgraph.load(tmp_path / "model").report["finished"]
    done = subprocess.run(map(str, command), capture_output=True, text=True, check=True)
    assert "on the cluster local" in done.stderr
    assert "Traceback" not in done.stderr
    report = json.loads(done.stdout)
    hidden = 1600 - report["by_epoch"][0]["count"]  # for the ranker
    assert [epoch["count"] for epoch in report["by_epoch"]] == [1600 - hidden] * 4 + [1600] * 2
    assert report["ranker"]["lists"] > hidden / 2 > 0
    assert purity(nbgraph.load(tmp_path / "model")[np.arange(200)]) > 0.9
    assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def test_a_local_worker_may_be_slow_to_restart():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "0s"}), connection.connected("local", 1) as client:
        (lost,) = client.nthreads()
        os.kill(client.run(os.getpid)[lost], signal.SIGKILL)
        while lost in client.nthreads():
            time.sleep(0.05)
        assert connection.wait_for_workers(client, 1, seconds=45)


def test_moves_made_side_by_side_do_not_overshoot():
    rows, chosen = new_rows(2, 1, OPTIMIZERS["adagrad"]), np.array([1])
    for _ in range(20):  # four tasks each move the row from where they found it all the way to 1
        change = tasks.Change(chosen, 1 - rows.values[chosen], np.ones((1, 1), np.float32))
        for missed in range(4):
            driver.merge(rows, change, np.array([max(missed, 3 - missed)]))
    assert rows.values[1, 0] == pytest.approx(1)
    assert rows.values[0, 0] == 0
