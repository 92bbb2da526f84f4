"""Reaching a Dask cluster, and making sure that its workers can take part.

Calling a function on a cluster whose workers come and go, and whose scheduler may lack nbgraph.
"""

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
from nbgraph.options.config import gpu_numbers
from nbgraph.system.console import log
from nbgraph.system.machine import leave_process_group

_ANY_PORT = "127.0.0.1:0"
_CONNECT_SECONDS, _LOOK_SECONDS = 15, 0.1
# Dask closes a worker for good if it is away 15 s after it was lost, though it may only be slow to restart.
AWAIT_LOST_WORKERS = {"distributed.deploy.lost-worker-timeout": "1 day"}

LOOK_SECONDS = 0.5  # between looks at who is in the cluster
_MOST_LOSSES = 8  # of workers, by one call


@contextmanager
def connected(address: str, trainers: int, client: Any = None) -> Iterator[Any]:
    """Yield a client with at least so many workers. Only a client or a cluster that is made here is closed."""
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
                client = distributed.Client(
                    address if client is None else client, timeout=_CONNECT_SECONDS, set_as_default=False
                )
                stack.enter_context(client)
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
    """Say whether so many workers came in time. Some idle tasks wait too, since those make a cluster scale up."""
    deadline, waiting = time.monotonic() + seconds, list[Any]()
    while len(workers_of(client)) < count:
        if time.monotonic() > deadline:
            return False
        if all(each.done() for each in waiting):
            waiting = [client.submit(int, pure=False) for _ in range(count)]
        time.sleep(_LOOK_SECONDS)
    return True


def workers_of(client: Any) -> list[str]:
    if client.status != "running":
        raise OSError("its scheduler is gone")
    return sorted(client.nthreads())


def vet(client: Any, workers: Sequence[str], file: Path) -> None:
    """Refuse workers that have another nbgraph, or cannot see this file and write beside it."""

    def look(path: str) -> tuple[str, bool]:
        """Describe this machine. It is nested, so that it is sent whole and runs whatever the worker has installed."""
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

    own, _ = look(str(file))
    for worker, answer in client.run(look, str(file), workers=list(workers), on_error="return").items():
        if isinstance(answer, OSError):
            continue  # it has just left
        if isinstance(answer, BaseException):
            raise ClusterError(f"The worker {worker} cannot load nbgraph: {answer!r}. Give it the same environment.")
        if answer[0] != own:
            raise ClusterError(f"The worker {worker} has {answer[0]}, and this is {own}. Install the same on both.")
        if not answer[1]:
            cause = f"The worker {worker} cannot see {file.parent}, or cannot write there."
            raise ClusterError(f"{cause} Name an output (-o) in a folder that every machine mounts at the same path.")


@contextmanager
def joined(asked: dict[str, Any], client: Any) -> Iterator[Any]:
    """Connect to any cluster that is asked for. Its workers settle the trainers and threads that were not given."""
    if "cluster" not in asked:
        yield None
        return
    wanted = asked.get("trainers", max(1, len(gpu_numbers(asked.get("device", "auto")))))
    with connected(asked["cluster"], wanted, client) as client:
        if asked["cluster"] != "local" and (threads := client.nthreads().values()):
            asked.setdefault("trainers", max(1, min(len(threads), asked.get("partitions", 256) // 2)))
            asked.setdefault("threads", min(threads))
        yield client


class Call:
    """A call that has been sent to a worker. It may be run more than once.

    Dask keeps a task waiting for the very worker that it was meant for, and forgets all tasks at a restart. So when a
    worker is gone, its call is sent anew from here.
    """

    def __init__(self, client: Any, function: Callable[[], Any], worker: str) -> None:
        self._client, self._pickled = client, pickle.dumps(function, pickle.HIGHEST_PROTOCOL)
        self._send(worker)

    def result(self, present: Callable[[], list[str]]) -> Any:
        """Wait for what it returns. `present` gives the cluster's workers."""
        from distributed import KilledWorker

        for _ in range(_MOST_LOSSES):
            while not wait([self._outcome], LOOK_SECONDS).done and self._worker in present():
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
            """It is nested, and so is sent whole. The scheduler unpickles it, but sees only bytes of nbgraph's."""
            return pickle.dumps(pickle.loads(pickled)(), pickle.HIGHEST_PROTOCOL)

        near, outcome = {"workers": [worker], "allow_other_workers": True}, Future[bytes]()
        task = self._client.submit(call, self._pickled, key=f"nbgraph-{secrets.token_hex(8)}", **near)
        self._worker, self._task, self._outcome = worker, task, outcome

        def fetch() -> None:
            try:
                outcome.set_result(task.result())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()
