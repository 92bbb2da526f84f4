"""Threads that share one computation."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from nbgraph.system.budget import hand_back

Task = TypeVar("Task")
Result = TypeVar("Result")


class Parallel:
    """Its threads end when it is dropped."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
        """Return the tasks' results in order. Each keeps to the caller's budget."""

        def run(task: Task) -> Result:
            result = work(task)
            hand_back()
            return result

        if self._pool is None or len(tasks := list(tasks)) == 1:
            return list(map(run, tasks))
        return [each.result() for each in [self._pool.submit(copy_context().run, run, task) for task in tasks]]


def cache_by_thread(make: Callable[..., Result]) -> Callable[..., Result]:
    """Return a function that makes each thread one result of its own for any arguments."""
    local = threading.local()

    def own(*arguments: object) -> Result:
        if arguments not in (made := vars(local).setdefault("made", {})):
            made[arguments] = make(*arguments)
        return made[arguments]

    return own


def one_thread() -> Any:
    """Hold BLAS to one thread, as a context. Some builds keep that count for each thread and some for the process,
    where only the first thread to ask is heeded. So both a worker and whoever starts workers must ask.
    """
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
