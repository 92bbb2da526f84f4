"""Threads that take work items in order and update the same rows with no lock (Hogwild)."""

import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial

from nbgraph.system.parallel import one_thread

_TICK = 0.1  # seconds between looks at the threads

Tick = Callable[[], None]  # what the main thread does at each look
_Pause = Callable[[], bool]
_Job = Callable[[range], object]


def run_all(jobs: Sequence[Callable[[], None]], stop: threading.Event, tick: Tick) -> None:
    """Run each job on a thread. The first error sets `stop`, which they must heed, and is raised once they end."""
    errors: list[BaseException] = []

    def run(job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)
            stop.set()

    threads = [threading.Thread(target=copy_context().run, args=(run, job), daemon=True) for job in jobs]
    try:
        with one_thread():
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(_TICK)
                    tick()
    except BaseException:
        stop.set()  # each thread ends with its item; one that is compiling is not awaited
        raise
    if errors:
        raise errors[0]


def work_through(
    workers: Sequence[_Job], items: range, at_once: int, pause: _Pause = lambda: False, tick: Tick = lambda: None
) -> int:
    """Run items until they are done or `pause` says so. Returns the first that was not run; all before it were."""
    lock, waiting, stop = threading.Lock(), iter(items[::at_once]), threading.Event()

    def take() -> int | None:
        with lock:
            return None if stop.is_set() or pause() else next(waiting, None)

    def work(worker: _Job) -> None:
        while (first := take()) is not None:
            worker(range(first, min(first + at_once, items.stop)))

    run_all([partial(work, worker) for worker in workers[: len(items)]], stop, tick)
    return next(waiting, items.stop)
