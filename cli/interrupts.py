"""Answering Ctrl-C at once."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def acknowledging_interrupts() -> Iterator[None]:
    """Say at once that Ctrl-C was heard, from a second thread that the signal wakes. Python handles one only when the
    main thread leaves native code, and the compiler may hold it for seconds.
    """
    listener, bell = socket.socketpair()

    def answer() -> None:
        heard = 0
        while signals := listener.recv(16):
            if presses := signals.count(signal.SIGINT):
                if heard + presses > 1:
                    os._exit(128 + signal.SIGINT)  # safe at any moment: no stored file is ever half replaced
                heard += presses
                with suppress(OSError):
                    os.write(2, b"\nInterrupted: stopping. Press Ctrl-C again to leave at once.\n")

    bell.setblocking(False)
    previous = signal.set_wakeup_fd(bell.fileno())
    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        bell.close()
        thread.join()
        listener.close()
