import itertools
import json
import os
import subprocess
import sys
import threading
import time
from itertools import islice, pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbgraph
from helpers.graphs import CLANS, communities, purity, right_clan, write_edges
from nbgraph import Graph, NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.options.training import BUCKET_ORDERS
from nbgraph.store.buffer import Buffer, ThreadMover, Traffic, buffer_rows
from nbgraph.store.folder import ModelFolder, PartitionFiles
from nbgraph.tables import Layout, Tables
from nbgraph.training import schedule
from nbgraph.training.parameters import repartition_rows


@st.composite
def layouts(draw):
    partitions, sizes = draw(st.integers(1, 7)), draw(st.lists(st.integers(0, 40), min_size=1, max_size=3))
    return Layout(partitions, sizes, [partitions == 1 or draw(st.booleans()) for _ in sizes])


@given(layouts())
def test_nodes_are_dealt_evenly_and_gathered_again(layout):
    nodes = np.arange(sum(layout.sizes))
    types, parts, places = layout.locate(nodes)
    tables = [{"ids": np.full((rows, 1), -1)} for rows in layout.part_rows]
    for node, kind, part, place in zip(nodes, types, parts, places, strict=True):
        assert (part == 0) == layout.resident[kind]
        tables[part]["ids"][layout.starts[part, kind] + place] = node
    assert all((table["ids"] >= 0).all() for table in tables)
    assert layout.partitions == 1 or np.ptp(layout.counts[1:], axis=0).max() <= 1
    gathered = np.empty((len(nodes), 1), int)
    Tables(layout, tables).gather("ids", gathered)
    assert gathered.ravel().tolist() == nodes.tolist()


@pytest.mark.parametrize("period", [2, 4, 8, 64])
def test_a_period_in_the_input_does_not_skew_the_deal(period):
    counts = np.bincount(Layout(8, [80_000], [False]).locate(np.arange(0, 80_000, period))[1])[1:]
    assert counts.max() < 1.2 * counts.min()


class SlowStore:
    """Keeps copies, and takes long enough that using a slot too soon would show."""

    def __init__(self, layout):
        self.parts = {part: np.full((rows, 2), [part, 0]) for part, rows in enumerate(layout.part_rows)}

    def read(self, part, into):
        time.sleep(1e-4)
        into["rows"][:] = self.parts[part]

    def write(self, part, arrays):
        time.sleep(1e-4)
        self.parts[part] = arrays["rows"].copy()


def run_schedule(partitions, slots, order, sweeps=1, epochs=1, seed=0):
    """Each stage adds to its rows how many buckets they were in. Returns the store and the traffic."""
    layout, traffic = Layout(partitions, [3 * partitions + 1], [False]), Traffic()
    store, rows = SlowStore(layout), np.zeros((buffer_rows(layout.part_rows, slots), 2), int)
    buffer = Buffer({"rows": rows}, layout.part_rows, slots, ThreadMover(store), traffic)
    for stages in islice(schedule.epochs(partitions, slots, sweeps, order, seed), epochs):
        everyone = list(product(range(1, partitions + 1), repeat=2))
        for sweep in range(sweeps):
            assert sorted(bucket for stage in stages if stage.sweep == sweep for bucket in stage.buckets) == everyone
        assert sum(stage.share for stage in stages) == pytest.approx(1)
        for stage, following in pairwise([*stages, stages[-1]]):
            assert len(stage.parts) <= slots
            first_rows = buffer.hold(stage.parts, following.parts)
            for part in (part for bucket in stage.buckets for part in bucket):
                held = buffer.rows_of(part, first_rows[part])["rows"]
                assert (held[:, 0] == part).all()
                held[:, 1] += 1
    buffer.flush()
    buffer.close()
    return store, traffic


@given(st.integers(2, 8), st.integers(2, 5), st.sampled_from(BUCKET_ORDERS), st.integers(1, 2), st.integers(0, 9))
def test_every_bucket_is_visited_within_the_slots_and_no_update_is_lost(partitions, slots, order, sweeps, seed):
    store, _ = run_schedule(partitions, min(slots, partitions), order, sweeps, epochs=2, seed=seed)
    for part in range(1, partitions + 1):
        assert (store.parts[part] == [part, 2 * sweeps * 2 * partitions]).all()


def test_beta_swaps_least():
    swaps = {order: run_schedule(12, 4, order)[1].swaps for order in BUCKET_ORDERS}
    assert swaps["beta"] <= 36  # each swap meets two held partitions at most, and there are 66 pairs
    assert swaps["beta"] < min(swaps["inside_out"], swaps["outside_in"], swaps["affinity"]) < swaps["random"] / 2


@pytest.mark.parametrize("order", ["beta", "inside_out"])
def test_training_grows_out_from_trained_partitions_under_fresh_labels(order):
    first, second = islice(schedule.epochs(9, 4, 1, order, 0), 2)
    trained = set(first[0].parts)
    for stage in first:
        assert order != "beta" or len(set(stage.parts) - trained) <= 1
        trained |= set(stage.parts)
    assert [stage.parts for stage in first] != [stage.parts for stage in second]


def test_the_next_partition_arrives_while_the_current_ones_are_held():
    layout, arrived = Layout(4, [8], [False]), threading.Event()
    store = SlowStore(layout)
    store.read = lambda part, into: part == 3 and arrived.set()
    buffer = Buffer({"rows": np.zeros((6, 2))}, layout.part_rows, 3, ThreadMover(store), Traffic())
    buffer.hold((1, 2), (1, 3))
    assert arrived.wait(30)


def test_a_failed_write_is_not_read_back():
    layout = Layout(4, [8], [False])
    store = SlowStore(layout)
    store.write = lambda part, arrays: 1 / 0
    buffer = Buffer({"rows": np.zeros((6, 2))}, layout.part_rows, 3, ThreadMover(store), Traffic())
    buffer.hold((1, 2, 3))
    with pytest.raises(ZeroDivisionError):
        buffer.hold((2, 4, 3))


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 100), lambda path: path.unlink()])
def test_a_partition_s_file_that_is_damaged_in_mid_run_is_refused(tmp_path, damage):
    rows = {"rows": np.ones((4, 4), np.float32)}
    with ModelFolder(tmp_path) as folder:
        files = PartitionFiles(folder, {})
        files.write(1, rows)
        files.read(1, rows)
        damage(tmp_path / files.names([1])[1])
        with pytest.raises(NbgraphError, match="missing or damaged"):
            files.read(1, rows)


WALKS = {"dim": 16, "walks": 40, "walk_length": 30, "refine": 0, "seed": 0, "threads": 1}


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 3},
        {"method": "node2vec", "q": 2, "bucket_order": "affinity"},
        {"method": "line", "slots": 4},
        {"optimizer": "adagrad", "negative_source": "batch"},
        {"context_weight": "distance", "laplacian": 0.01, "slots": 2},
    ],
    ids=str,
)
def test_walk_models_learn_in_partitions(options):
    model = nbgraph.train(communities(), partitions=5, sweeps=8, **WALKS | options)
    assert purity(model.vectors) > 0.9
    assert model.report["samples"] == 200 * 40 * 30
    assert model.report["buckets_by_trainer"] == [8 * 25]
    assert model.report["swaps"] > 0


def test_a_pair_costs_the_same_loss_in_partitions():
    whole, parted = (nbgraph.train(communities(), partitions=count, **WALKS).report["loss"][-1] for count in (1, 3))
    assert parted == pytest.approx(whole, rel=0.05)


@pytest.mark.parametrize(
    "options", [{}, {"bucket_order": "inside_out", "reciprocal": False}, {"weight_decay": 1e-4}], ids=str
)
def test_edge_models_learn_in_partitions(options):
    model = nbgraph.train(CLANS, partitions=4, dim=16, epochs=20, seed=0, threads=1, paths=False, **options)
    assert right_clan(model) > 0.9
    assert model.report["samples"] == 20 * CLANS.edge_count


@pytest.mark.parametrize("method", ["deepwalk", "dot"])
def test_more_partitions_than_nodes_leaves_some_empty(method):
    vectors = nbgraph.train(Graph.from_edges(["a", "b"], ["b", "c"]), method=method, partitions=5, epochs=2).vectors
    assert np.isfinite(vectors).all()
    assert vectors.shape == (3, 128)


def test_small_types_and_bags_stay_resident():
    items = np.arange(600) % 200
    sources = [*map(str, items), *(f"w{item % 4} x" for item in items)]
    graph = Graph.from_edges(sources, [*(items % 4), *items], relations=["in"] * 600 + ["finds"] * 600)
    relations = {"in": {"source": "item", "target": "shelf"}, "finds": {"source": "query", "target": "item"}}
    options = {"relations": relations, "entities": {"query": {"featurized": True}}, "global_vector": True}
    model = nbgraph.train(graph, partitions=3, dim=16, epochs=20, seed=0, threads=1, paths=False, **options)
    assert embedding_of(model).tables.layout.part_rows == [4 + 4 + 5, 67, 67, 66]
    shelves = np.stack([model.score(np.arange(200), shelf, "in") for shelf in range(4)]).argmax(axis=0)
    queries = np.stack([model.score(f"w{n} x", np.arange(200), "finds", "source") for n in range(4)]).argmax(axis=0)
    assert shelves.tolist() == queries.tolist() == [item % 4 for item in range(200)]


def test_an_edge_model_s_partitions_end_on_one_mean():
    model = nbgraph.train(
        communities(3000, 6000), method="dot", dim=8, epochs=1, negatives=8, partitions=3, threads=1, paths=False
    )
    parts, rows = embedding_of(model).tables.layout.locate(np.arange(3000))[1], np.empty_like(model.vectors)
    embedding_of(model).tables.gather("nodes", rows)
    for part in (1, 2, 3):
        own = rows[parts == part]
        np.testing.assert_allclose(model.vectors[parts == part], own - own.mean(axis=0) + rows.mean(axis=0), atol=1e-5)


@given(
    st.integers(2, 9), st.lists(st.integers(1, 60), min_size=1, max_size=3), st.integers(0, 10**6), st.integers(0, 3)
)
def test_a_new_deal_keeps_each_node_s_row(partitions, sizes, deal, before):
    resident = [kind == 1 for kind in range(len(sizes))]
    old, new = (Layout(partitions, sizes, resident, each) for each in (before, deal))
    parts = [
        np.concatenate([old.nodes_at(kind, part, np.arange(count)) for kind, count in enumerate(counts)])[:, None]
        for part, counts in enumerate(old.counts)
    ]
    repartition_rows(old, new, parts[1:], parts[1:])
    Tables(new, [{"rows": part} for part in parts]).gather("rows", out := np.empty((sum(sizes), 1), int))
    assert out.ravel().tolist() == list(range(sum(sizes)))


def test_each_deal_mixes_the_partitions_anew():
    homes = [Layout(8, [64_000], [False], deal).locate(np.arange(64_000))[1] for deal in range(4)]
    for one, other in itertools.combinations(homes, 2):
        assert np.bincount(8 * one + other)[9:].min() > 850  # of 1,000


@pytest.mark.parametrize("options", [{}, {"trainers": 2}, {"average_parameters": True}, {"slots": 4}], ids=str)
def test_nodes_keep_their_vectors_from_deal_to_deal(options):
    still = {
        "dim": 4,
        "partitions": 4,
        "epochs": 2,
        "sweeps": 4,
        "lr": 1e-9,
        "init_scale": 1.0,
        "seed": 0,
        "threads": 1,
    } | options
    dealt, kept = (nbgraph.train(CLANS, redeal=each, paths=False, **still) for each in (True, False))
    assert (embedding_of(dealt).tables.layout.deal, embedding_of(kept).tables.layout.deal) == (7, 0)
    np.testing.assert_allclose(dealt.vectors, kept.vectors, atol=1e-5)


def test_slots_need_partitions():
    with pytest.raises(NbgraphError, match="--slots 4 needs --partitions"):
        nbgraph.train(CLANS, slots=4, partitions=3)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands mapped pages back")
@pytest.mark.parametrize("method", ["--walks 1 --walk-length 4 --refine 1", "--method dot --epochs 1 --negatives 8"])
def test_a_memory_budget_is_kept(tmp_path, method):
    edges = write_edges(tmp_path / "edges.tsv", communities(100_000, 100_000))
    script = (
        "import atexit, re, sys; from nbgraph.cli.main import run\n"
        "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]))\n"
        "run()"
    )
    dim = 768 if "dot" in method else 384  # 307 MB of tables
    arguments = ["train", edges, "-o", tmp_path / "model", "--dim", dim, "--memory", "100M", "--json", *method.split()]
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True, check=True
    )
    report, peak = map(json.loads, done.stdout.splitlines())
    assert report["partitions"] > 4
    assert peak * 1024 < 100e6 + 300e6
