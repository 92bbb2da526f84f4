"""Checkpoints: when one is due, and the files that a run writes to its model's folder."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from nbgraph.graph import Graph
from nbgraph.model import Embedding
from nbgraph.store.folder import ModelFolder, PartitionFiles
from nbgraph.store.model import open_entry
from nbgraph.system.console import log
from nbgraph.system.machine import HANG_UP, STOPS
from nbgraph.tables import RESIDENT, Arrays, Tables


class Checkpoints:
    """Decides when to call `save`: every so many seconds, and on a signal to stop. With no `save`, never."""

    def __init__(self, save: Callable[[], None] | None, seconds_apart: float) -> None:
        self._save, self._seconds_apart = save, seconds_apart
        self.are_kept = save is not None
        self._next = time.monotonic() + seconds_apart
        self._unsaved = False
        self._signal: int | None = None

    def note_work(self) -> None:
        """Record that the parameters have changed since the last checkpoint."""
        self._unsaved = True

    def due(self) -> bool:
        return self._save is not None and self._unsaved and (self._signal is not None or time.monotonic() > self._next)

    def commit(self) -> None:
        """Save a checkpoint now, and then exit if a signal asked for that."""
        if self._save:
            self._save()
            self._next, self._unsaved = time.monotonic() + self._seconds_apart, False
        if self._signal is not None:
            log.info("Saved a checkpoint. Pass --resume to go on from it.")
            _exit_for_signal(self._signal)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Make a signal to stop wait for a checkpoint, unless it is the second or there is nothing to save."""
        numbers = STOPS if self._save and threading.current_thread() is threading.main_thread() else ()
        wanted = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        previous = {number: signal.signal(number, self._catch) for number in wanted}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _catch(self, number: int, frame: Any) -> None:
        if self._signal is not None and number == HANG_UP:  # one hang-up comes twice: from terminal and shell
            return
        if self._signal is not None or not self._unsaved:
            _exit_for_signal(number)
        self._signal = number


def _exit_for_signal(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


class RunFolder:
    """The files of one run. If the model is not `kept`, the folder is temporary and only holds partitions."""

    def __init__(self, folder: ModelFolder, kept: bool, resume: bool) -> None:
        self.folder, self.path, self.kept = folder, folder.path, kept
        self.entry = (folder.manifest.checkpoint or folder.manifest.model) if resume else None  # to resume
        self._files = dict(self.entry.files) if self.entry else {}
        self._files.pop("index", None)  # the vectors are about to change
        self.partitions = PartitionFiles(folder, self._files)

    def graph_file(self, graph: Graph) -> str:
        """Write the graph, unless that has been done, and return its file's name."""
        self._files["graph"] = self._files.get("graph") or self.folder.add("graph", graph)
        return self._files["graph"]

    def open_earlier(self) -> Embedding | None:
        """Open the checkpoint or model that is being resumed, if any, and verify all its checksums."""
        return open_entry(self.path, self.entry, math.inf) if self.entry else None

    def save_checkpoint(self, description: Embedding, resident: Arrays, shared: Arrays, best: Arrays) -> None:
        """Commit the parameters, with the `best` vectors so far if there are any."""
        self.graph_file(description.graph)
        self._files.pop("vectors", None)
        contents = {f"tables-{RESIDENT}": resident, "shared": shared} | ({"vectors": best} if best else {})
        self._files |= self.partitions.seal() | {role: self.folder.add(role, each) for role, each in contents.items()}
        self.folder.commit(self._files, description, finished=False)

    def open_checkpoint(self) -> tuple[Tables, Arrays]:
        """Map the tables and the shared arrays of the checkpoint that this run last saved."""
        assert self.folder.manifest.checkpoint
        stored = open_entry(self.path, self.folder.manifest.checkpoint, None)
        assert stored.tables
        return stored.tables, stored.shared

    def save_model(self, description: Embedding, arrays: Arrays) -> None:
        """Commit the last checkpoint as the model. Its vectors are `arrays`, unless it has the best epoch's."""
        self._files["vectors"] = self._files.get("vectors") or self.folder.add("vectors", arrays)
        self.folder.commit(self._files, description, finished=True)
