"""What a replaced file keeps, and what a stopped writer leaves."""

import os
import signal
import subprocess
import sys

import pytest

import nbgraph
from helpers.graphs import communities, write_edges
from nbgraph import NbgraphError
from nbgraph.store import arrays
from nbgraph.system.files import atomic_files, atomic_folder

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX's modes and signals")


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("kept", [0o600, 0o440, 0o666])
def test_a_file_keeps_its_mode_and_its_link(tmp_path, kept):
    (target := tmp_path / "target").write_text("old")
    (link := tmp_path / "link").symlink_to("target")
    target.chmod(kept)
    with atomic_files(link, force=True) as (draft,):
        assert mode(draft) == kept | 0o600
        draft.write_text("new")
    assert (link.is_symlink(), target.read_text(), mode(target)) == (True, "new", kept)


def test_a_file_keeps_its_group_or_shuts_the_other_out(tmp_path, monkeypatch):
    if os.getuid():
        pytest.skip("only root may give a file to any group")
    (path := tmp_path / "file").touch(0o640)
    os.chown(path, 1234, 5678)
    for expected in (0o640, 1234, 5678), (0o600, 0, os.getgid()):
        with atomic_files(path, force=True):
            pass
        assert (mode(path), path.stat().st_uid, path.stat().st_gid) == expected
        monkeypatch.setattr(os, "chown", lambda *given: None)


def test_a_link_to_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(NbgraphError, match="pipe"), atomic_files(tmp_path / "link", force=True):
        pass


def test_a_folder_and_its_files_keep_their_modes(tmp_path):
    (folder := tmp_path / "folder").mkdir(0o750)
    (folder / "old").touch(0o600)
    with atomic_folder(folder) as draft:
        assert mode(draft) == 0o700
        (draft / "new").touch()
    assert (mode(folder), mode(folder / "new")) == (0o750, 0o600)


def test_a_private_model_stays_private(cli, tmp_path, monkeypatch):
    edges, private, public = write_edges(tmp_path / "e.tsv", communities()), tmp_path / "private", tmp_path / "public"
    (tmp_path / "new.tsv").write_text("new\t1\n")
    nbgraph.train(edges, output=private, dim=8, walks=1).save(public)
    usual, seen, overwrite = mode(public / "manifest.json"), set(), arrays.overwrite_arrays
    next(private.glob("graph.*")).chmod(0o600)
    monkeypatch.setattr(arrays, "overwrite_arrays", lambda path, *more: seen.add(mode(path)) or overwrite(path, *more))
    for command in ["update", public, tmp_path / "new.tsv"], ["train", edges, "--dim=8", "--walks=1"]:
        cli(*command, "-o", private, "--force")
        assert seen == set(map(mode, private.iterdir())) == {0o600}
    assert set(map(mode, public.iterdir())) == {usual}


STOPPED = """
import signal, sys
from pathlib import Path
from nbgraph.store.folder import ModelFolder
from nbgraph.system.files import atomic_files, atomic_folder

for number in signal.SIGTERM, signal.SIGHUP:
    signal.signal(number, signal.SIG_DFL)
    for writer in atomic_files(Path("a"), force=False), atomic_folder(Path("b")), ModelFolder(Path("c")):
        try:
            with writer as written:
                if isinstance(written, list):
                    written[0].touch()
                try:
                    signal.raise_signal(number)
                finally:
                    signal.raise_signal(signal.SIGTERM)
        except SystemExit as stop:
            print(stop.code - 128, signal.getsignal(number) == signal.SIG_DFL)
"""


def test_a_stop_signal_leaves_no_partial_files(tmp_path):
    done = subprocess.run([sys.executable, "-c", STOPPED], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == f"{signal.SIGTERM} True\n" * 3 + f"{signal.SIGHUP} True\n" * 3
    assert not list(tmp_path.iterdir())
