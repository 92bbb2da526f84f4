"""The ways in which a process is told to stop."""

import os
import signal

HANG_UP: int | None = getattr(signal, "SIGHUP", None)  # its terminal is gone
STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def leave_process_group() -> None:
    """Stop hearing the terminal's signals, on a system where a process can."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()
