"""A command that leaves at once leaves no partial file."""

import signal
import subprocess
import sys

# Ctrl-C twice in mid-write. The handler does nothing, as Python's cannot while the main thread is in native code.
SCRIPT = """
import signal, time
from pathlib import Path
from nbgraph.cli.main import _acknowledging_interrupts
from nbgraph.system.files import atomic_files, atomic_folder

signal.signal(signal.SIGINT, lambda *_: None)
with _acknowledging_interrupts(), atomic_files(Path("a"), force=False) as (file,), atomic_folder(Path("b")) as folder:
    file.touch(), (folder / "c").touch()
    signal.raise_signal(signal.SIGINT), signal.raise_signal(signal.SIGINT)
    time.sleep(60)
"""


def test_a_second_interrupt_removes_the_drafts(tmp_path):
    assert subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=False).returncode == 128 + signal.SIGINT
    assert not list(tmp_path.iterdir())
