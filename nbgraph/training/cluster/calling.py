"""Calling a function on a cluster whose workers come and go, and whose scheduler may lack nbgraph."""

import pickle
import random
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from typing import Any

from nbgraph.errors import ClusterError, WorkersGoneError

LOOK_SECONDS = 0.5  # between looks at who is in the cluster
_MOST_LOSSES = 8  # of workers, by one call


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
