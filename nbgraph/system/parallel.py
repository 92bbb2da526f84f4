"""Running one computation on several threads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from nbgraph.system.budget import release_pages

Task = TypeVar("Task")
Result = TypeVar("Result")


class Parallel:
    """A thread pool that works within the caller's memory budget. Its threads end when it is garbage collected."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
        """Call `work` on each task, and return the results in order."""

        def run(task: Task) -> Result:
            result = work(task)
            release_pages()
            return result

        if self._pool is None or len(tasks := list(tasks)) == 1:
            return list(map(run, tasks))
        return [each.result() for each in [self._pool.submit(copy_context().run, run, task) for task in tasks]]


class Pool(Generic[Result]):
    """Workspaces that take long to make, so that they are kept. Each is lent to one thread at a time."""

    def __init__(self, make: Callable[[], Result]) -> None:
        self._make, self.idle = make, list[Result]()

    @contextmanager
    def one(self) -> Iterator[Result]:
        """Lend a workspace. It is dropped if the block raises, since it may be half changed."""
        try:
            lent = self.idle.pop()
        except IndexError:
            lent = self._make()
        yield lent
        self.idle.append(lent)


def cache_by_thread(make: Callable[..., Result]) -> Callable[..., Result]:
    """Cache a function's results for each thread separately, as for scratch arrays."""
    local = threading.local()

    def own(*arguments: object) -> Result:
        if arguments not in (made := vars(local).setdefault("made", {})):
            made[arguments] = make(*arguments)
        return made[arguments]

    return own


def one_blas_thread() -> Any:
    """Return a context manager that limits BLAS to one thread.

    Some builds keep that limit for each thread, and others for the process. So both a worker thread and the thread that
    starts it must enter one.
    """
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
