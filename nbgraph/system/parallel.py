"""Running one computation on several threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from nbgraph.system.budget import affordable, release_pages

Task = TypeVar("Task")
Result = TypeVar("Result")

_threads = ContextVar("threads", default=1)
_TASK_BYTES, _TASKS_SHARE = 8 << 20, 1 / 16  # a usual task's temporary arrays; the budget's share for all at once


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let `parallel_map` use this many threads inside a `with` block. Outside any, it uses the caller's alone."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


def threads_in_use(most: int | None = None) -> int:
    """Return how many tasks `parallel_map` runs at once: at most `most`, or else what the memory budget affords."""
    return int(max(1, min(_threads.get(), _TASKS_SHARE * affordable() / _TASK_BYTES if most is None else most)))


def parallel_map(work: Callable[[Task], Result], tasks: Iterable[Task], most: int | None = None) -> Iterator[Result]:
    """Yield the result of `work` on each task, in order. Tasks are taken only as far ahead as there are threads."""
    threads, tasks = threads_in_use(most), iter(tasks)
    first = list(islice(tasks, min(threads, 2)))
    if len(first) < 2:
        yield from (_run(work, task) for task in chain(first, tasks))
        return
    tasks, first, running = chain(iter(first), tasks), [], deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            running.append(pool.submit(copy_context().run, _run, work, task))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """Start `work` on a thread of its own, within the caller's memory budget."""
    future = (pool := ThreadPoolExecutor(1)).submit(copy_context().run, work)
    pool.shutdown(wait=False)
    return future


def _run(work: Callable[[Task], Result], task: Task) -> Result:
    with using_threads(1):  # the threads are taken
        result = work(task)
    release_pages()
    return result


class Parallel:
    """A thread pool that works within the caller's memory budget. Its threads end when it is garbage collected."""

    def __init__(self, threads: int) -> None:
        self._threads, self._pool = threads, ThreadPoolExecutor(threads) if threads > 1 else None

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
        """Call `work` on each task, and return the results in order. An error or Ctrl-C drops the tasks not begun."""
        tasks = list(tasks)
        if self._pool is None or len(tasks) == 1:
            return [_run(work, task) for task in tasks]
        waiting, results = deque(enumerate(tasks)), dict[int, Result]()

        def take_tasks() -> None:  # so that the caller need not wake for each
            try:
                while task := _pop(waiting):
                    results[task[0]] = _run(work, task[1])
            finally:
                waiting.clear()

        try:
            runs = [self._pool.submit(copy_context().run, take_tasks) for _ in tasks[: self._threads]]
            wait(runs)
            for run in runs:
                run.result()
        finally:
            waiting.clear()
        return [results[at] for at in range(len(tasks))]


def _pop(waiting: deque[Task]) -> Task | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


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
