"""Stopping a run, and making its disk fail."""

import errno
import os
import signal
from pathlib import Path

import nbgraph
from nbgraph.store import arrays, folder
from nbgraph.store.manifest import read_manifest
from nbgraph.training import checkpoints


def interrupted(monkeypatch, graph, output, after, **options):
    """Train until a real SIGINT arrives after so many work items. Returns the model if it finishes first."""
    note_work, items = checkpoints.Checkpoints.note_work, iter(range(1, 10**9))

    def count(self):
        note_work(self)
        if next(items) == after:
            os.kill(os.getpid(), signal.SIGINT)
            while self._signal is None:
                os.sched_yield()

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoints, "note_work", count)
        try:
            return nbgraph.train(graph, output=output, **options)
        except KeyboardInterrupt:
            return None


def assert_tidy(path):
    assert {file.name for file in path.iterdir()} == {"manifest.json", *read_manifest(path).checksums}


def fail_at(monkeypatch, step, failure):
    """Make the disk operation of that number fail, be it a write, a sync, the rename or a removal."""
    steps = iter(range(10**9))
    places = [(arrays, "overwrite_arrays"), (folder, "overwrite_arrays"), (folder, "sync")]
    places += [(Path, "write_text"), (Path, "replace"), (Path, "unlink")]

    def failing(real):
        def operation(*arguments, **more):
            if next(steps) == step:
                failure()
            return real(*arguments, **more)

        return operation

    for owner, name in places:
        monkeypatch.setattr(owner, name, failing(getattr(owner, name)))
    return steps


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")
