"""The cores and memory that this process may use, within any container's limits, and the signals that stop it."""

import ctypes
import math
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")

HANG_UP: int | None = getattr(signal, "SIGHUP", None)  # sent when the terminal closes; Windows has none
STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _cgroup_limits("", "cpu.max") + _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> float:
    """Return the bytes of memory that this process may use."""
    files = [("", "memory.max"), ("", "memory.high"), ("memory", "memory.limit_in_bytes")]
    limits = [_physical_memory(), *(limit for file in files for (limit,) in _cgroup_limits(*file))]
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def _physical_memory() -> int:
    if hasattr(os, "sysconf"):  # avoids importing psutil, which would slow a short run
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    import psutil

    return psutil.virtual_memory().total


def has_library(posix_name: str, windows_name: str) -> bool:
    """Say whether a shared library can be loaded."""
    try:
        ctypes.CDLL(windows_name if os.name == "nt" else posix_name)
    except OSError:
        return False
    return True


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def size_text(size: float) -> str:
    """Format bytes for a message, as in "1.5 GB"."""
    power = min(4, int(math.log10(max(size, 1))) // 3)
    return f"{size / 1000**power:,.{1 if power else 0}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def _cgroup_limits(controller: str, *files: str) -> list[list[int]]:
    """Read the numbers in these files, for this process's cgroup and each ancestor that sets them.

    In cgroups version 2, the controller is "".
    """
    limits = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for level in (Path(group), *Path(group).parents):
                folder = _CGROUPS / controller / level.relative_to("/")
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append([int(word) for name in files for word in (folder / name).read_text().split()])
    return [numbers for numbers in limits if numbers and min(numbers) > 0]


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Raise SystemExit at a stop signal that would kill the process at once, so that temporary files are removed."""
    numbers = STOPS if threading.current_thread() is threading.main_thread() else ()
    fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, _exit)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _exit(number: int, frame: object) -> None:
    if not isinstance(sys.exception(), SystemExit):  # a second signal must not cut the cleaning up short
        raise SystemExit(128 + number)


def leave_process_group() -> None:
    """Start a new process group where that is possible, so that the terminal's Ctrl-C is not received."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()
