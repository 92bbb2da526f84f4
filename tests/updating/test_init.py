import os
import shutil
import signal

import numpy as np
import pytest

import nbgraph
from helpers.arrivals import ARRIVALS, EDGES, NEW, NEW_CLANS, OLD, OLD_CLANS, SHOP, WALKS, graph_of, rows_of, shop
from helpers.graphs import CLANS, communities
from helpers.runs import assert_tidy, fail_at, interrupted
from nbgraph import NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.graph import seen_edges

STILL = {"lr": 1e-12, "epochs": 1, "seed": 1, "threads": 1}  # so that a run ends where it began


def changed(graph, gone=()):
    """In another order, so that no node or relation keeps its number."""
    return graph_of([row for row in reversed(rows_of(graph)) if not set(row) & set(gone)])


def cosine(old, new):
    nodes = [node for node in old if node in new]
    before, after = old[nodes], new[nodes]
    return np.mean((before * after).sum(axis=1) / np.linalg.norm(before, axis=1) / np.linalg.norm(after, axis=1))


def table(model, name, nodes):
    rows = np.empty((len(model), embedding_of(model).tables.parts[0][name].shape[1]), np.float32)
    embedding_of(model).tables.gather(name, rows)
    return rows[model.graph.nodes.rows(list(map(str, nodes)))]


@pytest.fixture(scope="module")
def walker():
    return nbgraph.train(OLD, **WALKS)


@pytest.mark.parametrize(("before", "after", "inferred"), [(1, 1, False), (3, 1, True), (2, 5, False)])
def test_walk_tables_are_matched_by_name(before, after, inferred):
    old = nbgraph.train(OLD, **WALKS, partitions=before)
    start = old.infer(NEW) if inferred else old
    new = nbgraph.train(changed(communities(), ["0", "1", "2"]), init=start, partitions=after, **STILL)
    assert new.report["init"] == {"kept": 177 + 20 * inferred, "new": 20 * (not inferred), "dropped": 3}
    assert "1" not in new
    for name in ("vertex", "context"):
        known = table(old, name, range(3, 180))
        assert np.allclose(table(new, name, range(3, 180)), known, atol=1e-7)
        centres = np.array([known[np.arange(3, 180) % 4 == each].mean(axis=0) for each in range(4)])
        distances = np.linalg.norm(table(new, name, ARRIVALS)[:, None] - centres, axis=2)
        assert np.mean(distances.argmin(axis=1) == ARRIVALS % 4) >= 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"method": "complex", "global_vector": True, "partitions": 2},
        {"method": "rotate", "reciprocal": False, "optimizer": "adam"},
        {"relations": {"next": {"operator": "affine"}}, "bias": True},
    ],
)
def test_an_edge_model_starts_with_the_scores_that_it_had(options):
    old = nbgraph.train(OLD_CLANS, **EDGES | options).infer(NEW_CLANS, threads=1)
    graph = graph_of([("7", "x", "novel"), *sorted(rows_of(changed(CLANS, ["0"])), key=lambda row: row[2])])
    new = nbgraph.train(graph, init=old, relation_lr=0, partitions=3, **STILL)
    assert new.report["init"] == {"kept": 119, "new": 1, "dropped": 1, "new_relations": 1, "dropped_relations": 0}
    for side in ("source", "target"):
        edges = np.arange(1, 119), np.arange(2, 120), ["next", "after"] * 59, side
        assert np.allclose(new.score(*edges), old.score(*edges), atol=1e-4)


def test_types_and_bags_are_inherited_and_matched():
    old = nbgraph.train(shop(), **EDGES | SHOP, global_vector=True)
    new = nbgraph.train(changed(shop(33), ["red hat"]), init=old, relation_lr=0, **STILL)
    assert new.graph.nodes.type_names != old.graph.nodes.type_names
    assert new.report["init"].items() >= {"new": 3, "dropped": 1}.items()
    kept = [node for node in old if node in new]
    assert np.allclose(new[kept], old[kept], atol=1e-5)
    without_queries = nbgraph.train(changed(shop(), ["finds"]), init=old, **STILL)
    assert without_queries.report["init"]["dropped_relations"] == 1


@pytest.mark.parametrize(("graph", "options"), [(communities(), WALKS), (CLANS, EDGES)])
def test_vectors_stay_comparable_night_after_night(graph, options):
    first = model = nbgraph.train(graph, **options)
    for night in range(1, 9):
        model = nbgraph.train(changed(graph, [str(night)]), init=model, seed=night, threads=1)
    assert cosine(first, model) > 0.8
    assert cosine(first, nbgraph.train(changed(graph), **options)) < 0.5


def test_aligning_changes_no_cosine(walker, monkeypatch):
    aligned = nbgraph.train(communities(), init=walker, seed=1, threads=1).vectors
    monkeypatch.setattr("nbgraph.methods.walks.family.align", lambda *arguments: None)
    plain = nbgraph.train(communities(), init=walker, seed=1, threads=1).vectors
    assert np.allclose(aligned @ aligned.T, plain @ plain.T, atol=1e-5)
    assert not np.allclose(aligned, plain, atol=0.1)


@pytest.mark.parametrize("options", [{"partitions": 3}, {"holdout": 0.1, "patience": 1, "average_parameters": True}])
def test_a_resumed_run_ends_on_the_same_bits_without_the_old_model(walker, tmp_path, monkeypatch, options):
    walker.save(tmp_path / "old")
    graph, options = changed(communities()), {"seed": 1, "threads": 1, **options}
    unbroken = nbgraph.train(graph, init=walker, **options)
    assert not interrupted(monkeypatch, graph, tmp_path / "new", 5, init=tmp_path / "old", **options)
    shutil.rmtree(tmp_path / "old")
    resumed = nbgraph.train(graph, output=tmp_path / "new", resume=True, init=tmp_path / "old")
    assert resumed.vectors.tobytes() == unbroken.vectors.tobytes()
    assert resumed.report["init"] == unbroken.report["init"]
    assert cosine(walker, nbgraph.train(graph, output=tmp_path / "new", resume=True, epochs=2)) > 0.75


def test_a_kill_leaves_the_old_model_or_the_new(walker, tmp_path, monkeypatch):
    graph, options = communities(), {"init": tmp_path, "output": tmp_path, "force": True, "partitions": 2}
    options |= {"walks": 1, "walk_length": 5, "sweeps": 1, "seed": 1, "threads": 1}
    walker.save(tmp_path)
    with monkeypatch.context() as patch:
        steps = fail_at(patch, -1, None)
        expected = {180: walker.vectors.tobytes(), 200: nbgraph.train(graph, **options).vectors.tobytes()}
    sizes = set()
    for step in range(next(steps) - 1, -1, -3):
        shutil.rmtree(tmp_path)
        walker.save(tmp_path)
        if not (child := os.fork()):
            try:
                fail_at(monkeypatch, step, lambda: os.kill(os.getpid(), signal.SIGKILL))
                nbgraph.train(graph, **options)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        left = nbgraph.load(tmp_path)
        assert left.vectors.tobytes() == expected[len(left)]
        sizes.add(len(left))
        if len(left) == 180 and step % 4 == 0:
            assert nbgraph.train(graph, **options).vectors.tobytes() == expected[200]
            assert_tidy(tmp_path)
    assert sizes == {180, 200}


@pytest.mark.cuda
def test_a_gpu_starts_from_the_same_rows(cuda, walker):
    graph = graph_of(rows_of(NEW)[:30])
    cpu, gpu = (
        nbgraph.train(graph, init=walker, device=each, walks=1, walk_length=4, refine=1, **STILL)
        for each in ("cpu", "cuda")
    )
    assert cosine(cpu, gpu) > 0.99


def test_chosen_options_are_inherited_and_defaults_follow_the_graph(walker):
    old = nbgraph.train(OLD_CLANS, dim=8, lr=0.2, epochs=1, partitions=2, threads=1, paths=False)
    larger = graph_of([*rows_of(CLANS), *((f"n{each}", "1", "next") for each in range(500))])
    new = nbgraph.train(larger, init=old, threads=1).options
    assert (new["dim"], new["lr"], new["epochs"], new["partitions"]) == (8, 0.2, 1, 1)
    assert (old.options["negatives"], new["negatives"]) == ("all", 200)
    assert nbgraph.train(CLANS, init=old, optimizer="adam", threads=1).options["lr"] == 0.01
    assert nbgraph.train(OLD, init=walker, optimizer="adagrad", walks=1, threads=1).options["warmup"] > new["warmup"]
    biased = nbgraph.train(OLD, method="node2vec", q=2, directed=True, **WALKS)
    assert nbgraph.train(OLD, init=biased, **STILL).options["q"] == 2
    plain = nbgraph.train(OLD, init=biased, method="deepwalk", **STILL)
    assert "q" not in plain.options
    assert plain.graph.directed


def test_mistakes_are_refused(walker, tmp_path, monkeypatch):
    related = nbgraph.train(shop(), **EDGES | SHOP | {"epochs": 1})
    interrupted(monkeypatch, OLD, tmp_path, 3, **WALKS)
    for graph, options, words in [
        (OLD, {"init": walker, "dim": 8}, "has --dim 16"),
        (OLD, {"init": walker, "method": "line"}, "has --method deepwalk"),
        (OLD, {"init": walker, "margin": 1}, "does not apply to deepwalk"),
        (graph_of([("a", "b")]), {"init": walker}, "None of the graph's nodes"),
        (graph_of([("1", "2")], bipartite=True), {"init": walker}, "have types"),
        (OLD, {"init": walker.vectors}, "must be a Model"),
        (OLD, {"init": tmp_path / "absent"}, "no such folder"),
        (OLD, {"init": tmp_path}, "--resume"),
        (OLD, {"init": walker, "output": tmp_path, "resume": True}, "began without --init"),
        (shop(), {"init": related, "comparator": "l2"}, "has --comparator dot"),
        (shop(), {"init": related, "relations": {"finds": {"operator": "none"}}}, "finds.operator affine"),
        (shop(), {"init": related, "entities": {"query": {"separator": ","}}}, "entities.query"),
    ]:
        with pytest.raises(NbgraphError, match=words):
            nbgraph.train(graph, **options)


def test_an_option_that_was_chosen_stays_though_it_was_the_default(tmp_path):
    small, large, fast = (
        communities(),
        communities(1000, 40_000),
        {"method": "dot", "preset": "fast", "dim": 4, "paths": False},
    )
    assert nbgraph.train(small, **fast).options["epochs"] == 50
    nbgraph.train(small, output=tmp_path, epochs=50, **fast)
    once = nbgraph.train(large, init=nbgraph.load(tmp_path).infer(large), negatives=1)
    assert (once.options["epochs"], nbgraph.train(large, init=once).options["epochs"]) == (50, 50)
    assert nbgraph.train(large, init=nbgraph.train(small, **fast), negatives=1).options["epochs"] < 50


def test_replacing_the_model_loses_nothing_unless_pruned(walker, tmp_path, monkeypatch):
    (link := tmp_path / "link").symlink_to(path := tmp_path / "m")
    walker.save(path)
    stale = nbgraph.load(path)
    stale.update(NEW).save(path, force=True)
    before = {each.name: each.read_bytes() for each in path.iterdir()}
    with pytest.raises(NbgraphError, match="newer model"):
        nbgraph.train(OLD, init=stale, output=path, force=True, prune=True)
    for init in path, link, path / ".." / "m", nbgraph.load(path):
        with pytest.raises(NbgraphError, match=r"lack 20 of the 200 nodes.*--prune"):
            nbgraph.train(OLD, init=init, output=path, force=True, **STILL)
    assert {each.name: each.read_bytes() for each in path.iterdir()} == before
    shutil.copytree(path, tmp_path / "copy")
    assert len(nbgraph.train(OLD, init=path, output=tmp_path / "copy", force=True, **STILL)) == 180
    assert not interrupted(monkeypatch, OLD, path, 1, init=path, force=True, prune=True, threads=1)
    assert len(nbgraph.train(OLD, output=path, resume=True)) == 180
    with pytest.raises(NbgraphError, match="only with --init"):
        nbgraph.train(OLD, prune=True)


@pytest.mark.parametrize("holdout", [0, 0.1])
def test_replacing_the_model_keeps_the_edges_that_were_added(tmp_path, holdout):
    added, options = [("1", "2", "novel"), ("3", "77", "next")], {"output": tmp_path, "force": True, **STILL}
    nbgraph.train(CLANS, **EDGES | {"epochs": 1}, holdout=holdout).update(graph_of(added)).save(tmp_path)
    for count in 0, 1:
        with pytest.raises(NbgraphError, match=f"lack {2 - count} that were added"):
            nbgraph.train(graph_of([*rows_of(CLANS), *added[:count]]), init=tmp_path, **options)
    nbgraph.train(graph_of([*added, *rows_of(CLANS)[1:]]), init=tmp_path, **options)


def pairs(graph):
    return {frozenset(row[:2]) for row in rows_of(graph)}


def test_only_edges_that_the_old_model_has_not_seen_are_held_out(walker):
    new = nbgraph.train(changed(communities()), init=walker, holdout=0.1, **STILL)
    trained, held = seen_edges(new.graph)
    assert not pairs(held) & (pairs(OLD) | pairs(trained))
    assert 0.3 < held.edge_count / NEW.edge_count < 0.6
    assert {*trained.sources, *trained.targets} == set(range(200))
    again = nbgraph.train(communities(), init=new, **STILL | {"seed": 2})
    held_again = pairs(seen_edges(again.graph)[1])
    assert held_again <= pairs(held)
    assert len(held_again) > 0.9 * len(pairs(held))
    with pytest.raises(NbgraphError, match=r"all but 0 of these edges.*--holdout 0,"):
        nbgraph.train(changed(OLD), init=walker, holdout=0.1)


def test_no_edge_of_valid_was_trained_on(walker):
    seen = graph_of([row[1::-1] for row in rows_of(OLD)[:50]])
    rest = graph_of([row for row in rows_of(OLD) if frozenset(row[:2]) not in pairs(seen)])
    with pytest.raises(NbgraphError, match="has learned from 50 of the edges of --valid"):
        nbgraph.train(rest, init=walker, valid=seen)
    with pytest.raises(NbgraphError, match="also trained on"):
        nbgraph.train(OLD, valid=seen)
    mixed = graph_of([row[:2] for row in (*rows_of(seen), *rows_of(rest)[:9])])
    assert nbgraph.train(rest, valid=mixed, **WALKS).report["holdout"]["edges"] == 50


def test_a_false_edge_of_valid_is_not_taken_for_a_true_one(tmp_path):
    rows = [f"{row[0]},{row[1]},{at % 2}\n" for at, row in enumerate(rows_of(OLD)[:50])]
    (path := tmp_path / "valid.csv").write_text("".join(["source,target,label\n", *rows]))
    rest = graph_of([row for row in rows_of(OLD) if frozenset(row[:2]) not in pairs(graph_of(rows_of(OLD)[:50]))])
    assert nbgraph.train(rest, valid=path, **WALKS).report["holdout"]["edges"] == 25


@pytest.mark.parametrize("output", [None, "draft"])
def test_saving_over_the_first_model_loses_nothing_unless_pruned(walker, tmp_path, output):
    walker.update(NEW).save(path := tmp_path / "m")
    options = {"init": path, "output": output and tmp_path / output, "force": True, **STILL}
    smaller = nbgraph.train(OLD, **options)
    for model in smaller, smaller.update(graph_of([("new", "1")])):
        with pytest.raises(NbgraphError, match=r"lack 20 of the 200 nodes.*--prune"):
            model.save(path, force=True)
    assert len(nbgraph.load(path)) == 200
    nbgraph.train(OLD, prune=True, **options).save(path, force=True)
    assert len(nbgraph.load(path)) == 180


@pytest.mark.parametrize("shift", [0, 100])
def test_files_of_both_spellings_have_each_of_a_model_s_customers_once(tmp_path, shift):
    rows = [(f"{user}.0", shift + (3 * user + step) % 11) for user in range(8) for step in range(4)]
    files, path = [tmp_path / "all.csv", tmp_path / "later.csv"], tmp_path / "m"
    for file, own in zip(files, (rows, [(1, shift + 9)]), strict=True):
        file.write_text("user,item\n" + "".join(f"{user},{item}\n" for user, item in own))
    old = nbgraph.train(nbgraph.Graph.from_edges(*zip(*rows, strict=True), types=("user", "item")), **WALKS)
    old.update(files[1]).save(path)
    new = nbgraph.train(files, init=path, output=path, force=True, **STILL)
    assert (set(new), new.graph.edge_count) == (set(old), len(rows) + 1)
    assert nbgraph.train(files, output=path, resume=True, epochs=2).names == new.names
