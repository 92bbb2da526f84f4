"""The work before and after training is shared among threads, and gives the same result on any number of them."""

import threading
import zlib

import numpy as np
import pytest

import nbgraph
from helpers.graphs import clans, communities
from nbgraph.api.graphs import read_with
from nbgraph.backends.cpu.adjacency import arc_aliases, build_adjacency
from nbgraph.graph import edge_columns
from nbgraph.methods.edges.sorted_edges import SortedEdges
from nbgraph.methods.walks.family import WalkFamily
from nbgraph.store import folder, manifest
from nbgraph.system.parallel import Parallel, parallel_map, using_threads


def assert_same_on_any_threads(work):
    alone = work()
    with using_threads(6):
        np.testing.assert_equal(work(), alone)
    return alone


def test_tasks_run_side_by_side_and_come_back_in_order():
    together = threading.Barrier(3, timeout=60)

    def work(task):
        together.wait()
        return -task

    with using_threads(3):
        assert list(parallel_map(work, range(9))) == Parallel(3).map(work, range(9)) == list(range(0, -9, -1))


def test_an_error_drops_the_tasks_that_were_not_begun():
    begun = []

    def work(task):
        begun.append(task)
        raise ValueError(task)

    with pytest.raises(ValueError, match=r"0|1"):
        Parallel(2).map(work, range(1000))
    assert len(begun) <= 2


def test_reading_numbers_the_names_as_they_first_appear(tmp_path, monkeypatch):
    monkeypatch.setattr("nbgraph.io.tabular.rows.CHUNK_BYTES", 200)
    monkeypatch.setattr("nbgraph.io.tabular.rows.HEAD_BYTES", 2000)
    ends = np.random.default_rng(0).integers(700, size=(2000, 2))
    names = [[f"node\nnumber {end}" if end % 7 == 0 else f"n{end}" for end in pair] for pair in ends]
    (path := tmp_path / "edges.csv").write_text("from,to\n" + "".join(f'"{a}","{b}"\n' for a, b in names), newline="")

    def read():
        graph = read_with(path, None, {})
        return list(graph.names), edge_columns(graph)

    found, columns = assert_same_on_any_threads(read)
    assert found == list(dict.fromkeys(name for pair in names for name in pair))
    assert [[found[a], found[b]] for a, b in zip(columns["sources"], columns["targets"], strict=True)] == names


def test_alias_tables(monkeypatch):
    monkeypatch.setattr("nbgraph.backends.cpu.adjacency._SLICE", 50)
    assert assert_same_on_any_threads(lambda: arc_aliases(build_adjacency(communities(), False))).any()


def test_sorted_edges(monkeypatch):
    monkeypatch.setattr("nbgraph.methods.edges.sorted_edges._BLOCK_EDGES", 100)
    model = nbgraph.train(clans(), dim=4, epochs=1, partitions=3, paths=False)
    options = nbgraph.methods.registry.options_of("complex")(**model.options)
    index = assert_same_on_any_threads(
        lambda: SortedEdges(model.graph, options, model._embedding.tables.layout, 2).index_of(0)
    )
    assert index["sizes"].sum() == model.graph.edge_count


@pytest.mark.parametrize("size", [0, 99, 100, 1234])
def test_a_checksum_of_stretches_is_the_whole_files(size, tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "_STRETCH_BYTES", 100)
    (path := tmp_path / "file").write_bytes(data := np.random.default_rng(0).bytes(size))
    assert assert_same_on_any_threads(lambda: manifest.checksum(path)) == zlib.crc32(data)


def test_the_last_checkpoint_is_flushed_while_the_vectors_are_refined_and_outlives_a_failure(tmp_path, monkeypatch):
    refining, sync = threading.Event(), folder.sync

    def flush_late(path):
        assert refining.wait(60)
        sync(path)

    def fail(*_):
        refining.set()
        raise MemoryError

    monkeypatch.setattr(folder, "sync", flush_late)
    with monkeypatch.context() as patch:
        patch.setattr(WalkFamily, "finish", fail)
        with pytest.raises(MemoryError):
            nbgraph.train(communities(), output=tmp_path, dim=4)
    assert len(manifest.read_manifest(tmp_path).checkpoint.progress["by_epoch"]) == 1
    assert nbgraph.train(communities(), output=tmp_path, resume=True).report["finished"]
