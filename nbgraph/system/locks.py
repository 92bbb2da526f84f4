"""A lock that the system releases when its process dies, however it dies."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nbgraph.errors import OutputError


def lock(path: Path, refusal: str) -> Callable[[], None]:
    """Lock a file, or raise the `refusal` if another holds it. Returns the function that unlocks and removes it."""
    while True:
        held = path.open("ab")
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            held.close()
            raise OutputError(refusal) from None
        if os.fstat(held.fileno()).st_nlink:
            break
        held.close()  # its last holder removed it just as we opened it

    def unlock() -> None:
        with suppress(OSError):
            path.unlink()
        held.close()

    return unlock
