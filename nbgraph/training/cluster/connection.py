"""Connecting to a Dask cluster, checking its workers, and making calls that survive the loss of a worker."""

import logging
import math
import pickle
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from nbgraph.errors import ClusterError, DeviceError, WorkersGoneError, require
from nbgraph.options.training import gpu_numbers
from nbgraph.system.console import log
from nbgraph.system.machine import leave_process_group

_ANY_PORT = "127.0.0.1:0"
_CONNECT_SECONDS = 15
_WAIT_SECONDS = 0.1  # between checks while waiting for workers to join
POLL_SECONDS = 0.5  # between checks of the cluster's workers while training
_MOST_LOSSES = 8  # workers that one call may lose before the run fails
# By default Dask gives up on a lost worker after 15 s, though it may only be slow to restart.
AWAIT_LOST_WORKERS = {"distributed.deploy.lost-worker-timeout": "1 day"}


@contextmanager
def cluster_client(asked: dict[str, Any], client: Any) -> Iterator[Any]:
    """Yield a Dask client for the cluster that the user's options (`asked`) name, or None if they name none.

    For a remote cluster, a missing `trainers` or `threads` is added to `asked`, to match the cluster's workers.
    """
    if "cluster" not in asked:
        yield None
        return
    wanted = asked.get("trainers", max(1, len(gpu_numbers(asked.get("device", "auto")))))
    with connected(asked["cluster"], wanted, client) as client:
        if asked["cluster"] != "local" and (threads := client.nthreads().values()):
            asked.setdefault("trainers", max(1, min(len(threads), asked.get("partitions", 256) // 2)))
            asked.setdefault("threads", min(threads))
        yield client


@contextmanager
def connected(address: str, trainers: int, client: Any = None) -> Iterator[Any]:
    """Yield a Dask client with at least `trainers` workers. A client or cluster that the caller gave stays open."""
    distributed = require("distributed", "distributed", "--cluster")
    with ExitStack() as stack:
        try:
            if address == "local":
                stack.enter_context(require("dask", "distributed", "--cluster").config.set(AWAIT_LOST_WORKERS))
                dashboards = {"dashboard_address": _ANY_PORT, "worker_dashboard_address": _ANY_PORT}
                quiet = {**dashboards, "scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.ERROR}
                workers = {"n_workers": trainers, "threads_per_worker": 1, "processes": True, "memory_limit": 0}
                started = distributed.LocalCluster(host="127.0.0.1", **workers, **quiet)
                address = stack.enter_context(started).scheduler_address
                client = stack.enter_context(distributed.Client(address, set_as_default=False))
                client.run(leave_process_group)  # Ctrl-C is for the driver, which lets the tasks end and then saves
            elif not isinstance(client, distributed.Client):
                target = address if client is None else client
                client = stack.enter_context(distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            cure = "Check that `dask scheduler` runs there, and the address that it printed"
            if address == "local":
                cure = "In a script, call train under `if __name__ == '__main__':`"
            raise DeviceError(f"Cannot reach the cluster {address}: {error}. {cure}.") from error
        if len(client.nthreads()) < trainers:
            log.info("Waiting for %d worker%s to join %s.", trainers, "s" * (trainers > 1), address)
            wait_for_workers(client, trainers, math.inf)
        yield client


def wait_for_workers(client: Any, count: int, seconds: float) -> bool:
    """Wait for `count` workers, and say whether they came. Dummy tasks make an adaptive cluster scale up."""
    deadline, waiting = time.monotonic() + seconds, list[Any]()
    while len(workers_of(client)) < count:
        if time.monotonic() > deadline:
            return False
        if all(each.done() for each in waiting):
            waiting = [client.submit(int, pure=False) for _ in range(count)]
        time.sleep(_WAIT_SECONDS)
    return True


def workers_of(client: Any) -> list[str]:
    if client.status != "running":
        raise OSError("its scheduler is gone")
    return sorted(client.nthreads())


def check_workers(client: Any, workers: Sequence[str], file: Path) -> None:
    """Raise unless the workers have the same nbgraph source, can see this file, and can write in its folder."""

    def inspect_worker(path: str) -> tuple[str, bool]:
        """Return the version, and whether the file is shared. Nested, so that it runs without nbgraph."""
        import hashlib
        import importlib.util
        import os
        import pathlib

        shared = pathlib.Path(path).is_file() and os.access(pathlib.Path(path).parent, os.W_OK)
        if not importlib.util.find_spec("nbgraph"):
            return "no nbgraph", shared
        package = importlib.import_module("nbgraph")
        sources = sorted(each for end in ("py", "cu*") for each in pathlib.Path(package.__path__[0]).rglob(f"*.{end}"))
        digest = hashlib.sha256(b"".join(each.read_bytes() for each in sources if each.parent.name != "cli"))
        return f"nbgraph {package.__version__} ({digest.hexdigest()[:8]})", shared

    own, _ = inspect_worker(str(file))
    for worker, answer in client.run(inspect_worker, str(file), workers=list(workers), on_error="return").items():
        if isinstance(answer, OSError):
            continue  # it has just left
        if isinstance(answer, BaseException):
            raise ClusterError(f"The worker {worker} cannot load nbgraph: {answer!r}. Give it the same environment.")
        if answer[0] != own:
            raise ClusterError(f"The worker {worker} has {answer[0]}, and this is {own}. Install the same on both.")
        if not answer[1]:
            cause = f"The worker {worker} cannot see {file.parent}, or cannot write there."
            raise ClusterError(f"{cause} Name an output (-o) in a folder that every machine mounts at the same path.")


class Call:
    """A function call that has been sent to a Dask worker. It may be run more than once.

    Dask leaves a task waiting if its worker is lost, and forgets all tasks at a restart. So this class resends it.
    """

    def __init__(self, client: Any, function: Callable[[], Any], worker: str) -> None:
        self._client, self._pickled = client, pickle.dumps(function, pickle.HIGHEST_PROTOCOL)
        self._send(worker)

    def result(self, present: Callable[[], list[str]]) -> Any:
        """Wait for the function's result, resending it if its worker is lost. `present` lists the workers."""
        from distributed import KilledWorker

        for _ in range(_MOST_LOSSES):
            while not wait([self._outcome], POLL_SECONDS).done and self._worker in present():
                pass
            with suppress(CancelledError, KilledWorker):
                if self._outcome.done():
                    return pickle.loads(self._outcome.result())
            self._task.cancel()
            if not (workers := present()):
                raise WorkersGoneError("The cluster has no workers.")
            self._send(random.choice(workers))
        raise ClusterError(
            "One task has outlived several workers, which may be running out of memory. Check their logs, "
            "and then --resume; or start anew with more --partitions."
        )

    def _send(self, worker: str) -> None:
        def call(pickled: bytes) -> bytes:
            """Run the pickled function. Nested, so that a scheduler without nbgraph can unpickle the task."""
            return pickle.dumps(pickle.loads(pickled)(), pickle.HIGHEST_PROTOCOL)

        key, outcome = f"nbgraph-{secrets.token_hex(8)}", Future[bytes]()
        task = self._client.submit(call, self._pickled, key=key, workers=[worker], allow_other_workers=True)
        self._worker, self._task, self._outcome = worker, task, outcome

        def fetch() -> None:
            try:
                outcome.set_result(task.result())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()
