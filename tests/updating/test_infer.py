import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbgraph
from helpers.arrivals import ARRIVALS, EDGES, NEW, NEW_CLANS, OLD, OLD_CLANS, SHOP, WALKS, graph_of, rows_of, shop
from helpers.graphs import CLANS, communities, numbered, small_graphs, write_edges
from helpers.models import model_of
from helpers.runs import assert_tidy, fail_at, fill_the_disk, interrupted
from nbgraph import Graph, NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.nodes import Names, Nodes
from nbgraph.options.operators import OPERATORS, part_sizes
from nbgraph.store.graph import write_graph
from nbgraph.updating import neighbor_means as spreading
from nbgraph.updating import node_matching as matching
from nbgraph.updating.merge import merge


def assert_old_bits(old, new):
    assert new[list(old)].tobytes() == np.ascontiguousarray(old.vectors).tobytes()


def nearest_old(old, new, names):
    return np.array(old.names, int)[(new[names] @ old.vectors.T).argmax(axis=1)]


@pytest.fixture(scope="module")
def walker():
    return nbgraph.train(OLD, **WALKS)


def spread_twin(graph, new, rows):
    weights = np.zeros((graph.node_count,) * 2)
    np.add.at(weights, (graph.sources, graph.targets), 1 if graph.weights is None else graph.weights)
    weights = (weights + weights.T) * (1 - np.eye(graph.node_count))
    rows, has = rows * ~new[:, None], ~new

    def means(some):
        return (weights * some) @ rows / (weights @ some).clip(1e-30)[:, None]

    while (wave := ~has & (weights @ has > 0)).any():
        rows, has = np.where(wave[:, None], means(has), rows), has | wave
    for _ in range(2):
        rows = np.where(new[:, None], means(np.ones(len(has))), rows)
    return rows[new], has[new]


@given(small_graphs(), st.integers(1, 511), st.sampled_from([2, 256]))
def test_spreading_matches_its_twin(graph, mask, longest):
    new = (mask | 1) >> np.arange(graph.node_count) & 1 == 1
    rows = np.random.default_rng(0).normal(size=(graph.node_count, 3)).astype(np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spreading, "_LONGEST_RUN", longest)
        found, reached = spreading.propagated_means(spreading.arcs_of(graph, np.flatnonzero(new)), rows.__getitem__, 3)
    expected, has = spread_twin(graph, new, rows)
    assert np.array_equal(reached, has)
    assert np.allclose(found, expected, atol=1e-5)


def typed_nodes(keys):
    types = tuple(dict.fromkeys(kind for kind, _ in keys))
    type_ids = np.array([types.index(kind) for kind, _ in keys], np.int32)
    return Nodes(Names.from_strings(name for _, name in keys), type_ids, types)


KEYS = st.lists(st.tuples(st.sampled_from("xyz"), st.text("a\0é", max_size=3)), min_size=1, unique=True)


@given(KEYS, KEYS, st.booleans(), st.sampled_from(["", "long" * 70]))
def test_matching_agrees_with_a_dict(old, new, collide, start):
    old, new = ([(kind, start + name) for kind, name in keys] for keys in (old, new))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nbgraph.nodes._NAMES_AT_ONCE", 3)
        if collide:
            patch.setattr(matching, "_hashes", lambda names, part, types: np.zeros(len(types), np.uint64))
        found = matching.matching_rows(typed_nodes(old), typed_nodes(new))
    assert found.tolist() == [old.index(key) if key in old else -1 for key in new]


def edge_lists(names):
    return st.lists(st.tuples(*[st.sampled_from(names)] * 2, st.sampled_from("rs")), min_size=1, max_size=12)


@given(edge_lists("abc"), edge_lists("abcde"), st.booleans(), st.booleans())
def test_merging_adds_the_edges_that_are_not_held(old, new, directed, bipartite):
    graph, edges = (graph_of(rows, directed=directed, bipartite=bipartite) for rows in (old, new))
    model = model_of(graph, np.empty(0), {"method": "deepwalk"}, {})
    merged, old_rows, *_ = merge(embedding_of(model), edges, lambda model, added: [], reweigh=False)
    held = {*old, *(() if directed or bipartite else ((t, s, r) for s, t, r in old))}
    assert rows_of(merged) == old + [edge for edge in new if edge not in held]
    keys = list(map(merged.nodes.key, range(merged.node_count)))
    assert len(set(keys)) == len(keys)
    assert old_rows.tolist() == [graph.nodes.row(key) if graph.nodes.has(key) else -1 for key in keys]


@pytest.mark.parametrize("options", [{}, {"method": "line", "partitions": 2}, {"refine": 0, "normalize": False}])
def test_new_nodes_join_their_communities(options):
    old = nbgraph.train(OLD, **WALKS | options)
    new = old.infer(NEW)
    assert_old_bits(old, new)
    assert np.mean(nearest_old(old, new, ARRIVALS) % 4 == ARRIVALS % 4) >= 0.9
    lengths = [np.median(np.linalg.norm(vectors, axis=1)) for vectors in (old.vectors, new[ARRIVALS])]
    assert lengths[1] == pytest.approx(lengths[0], rel=0.05)


def test_the_fitted_map_restores_the_axes_that_a_mean_loses(monkeypatch):
    monkeypatch.setattr("nbgraph.methods.walks.refinement._WHITENING_RATE", 1)  # as on a dense graph
    walker = nbgraph.train(OLD, **WALKS)
    new = walker.infer(NEW)
    means = spreading.propagated_means(spreading.arcs_of(new.graph, np.arange(180, 200)), new.vectors.__getitem__, 16)[
        0
    ]

    def minor_share(rows):  # three axes part the four communities
        return (rows[:, 3:] ** 2).sum() / (rows**2).sum()

    wanted = minor_share(walker.vectors)
    assert abs(minor_share(new.vectors[180:]) - wanted) < abs(minor_share(means) - wanted) / 2


@pytest.mark.parametrize("method", ["deepwalk", "dot"])
def test_a_chain_is_followed_and_an_island_waits_for_its_bridge(method, caplog):
    old = nbgraph.train(OLD, method=method, **WALKS if method == "deepwalk" else EDGES)
    chain = [(f"c{link}", f"c{link + 1}") for link in range(40)]
    new = old.infer(graph_of([*chain, ("c0", "1"), ("c0", "5"), ("x", "y"), ("loop", "loop")]))
    counts = {"new_nodes": 44, "inferred": 41, "unreached": 3, "unreached_nodes": ["x", "y", "loop"]}
    assert new.report["infer"].items() >= counts.items()
    assert "zeros: 3 ('x', 'y', 'loop')" in caplog.text
    assert not new[["x", "y", "loop"]].any()
    assert np.linalg.norm(new["c40"]) > 0.2 * np.linalg.norm(old["1"])
    assert nearest_old(old, new, ["c1"]) % 4 == 1
    later = new.infer(graph_of([("x", "2"), ("x", "6")]))
    assert later.report["infer"]["unreached_nodes"] == ["loop"]
    assert nearest_old(old, later, ["x"]) % 4 == 2
    assert "x" in dict(later.similar("y", k=3))
    assert later["c40"].tobytes() == new["c40"].tobytes()


def test_weights_count(walker):
    new = walker.infer(Graph.from_edges(["a", "a", "b", "b"], [0, 1, 0, 1], [1e30, 1, 1e-30, 1]))
    assert (nearest_old(walker, new, ["a", "b"]) % 4).tolist() == [0, 1]
    assert (new.graph.weights[:-4] == 1).all()


def assert_right_clans(new):
    sources, targets = np.divmod(np.arange(120 * 120), 120)
    scores = new.score(sources, targets, "next").reshape(120, 120)
    assert np.mean(scores[108:].argmax(axis=1) % 6 == (np.arange(108, 120) + 1) % 6) > 0.9
    assert np.mean(scores[:, 108:].argmax(axis=1) % 6 == (np.arange(120) + 1) % 6) > 0.9
    assert np.mean(scores[:108].argmax(axis=1) >= 108) < 0.7  # they do not crowd the old nodes out


@pytest.mark.parametrize(
    "options",
    [
        {"method": "complex", "partitions": 3, "global_vector": True, "average_parameters": True},
        {"method": "rotate", "reciprocal": False},
        {"comparator": "cos", "loss": "ranking", "max_norm": 1, "optimizer": "adam"},
        {"operator": "affine", "reciprocal": False, "epochs": 30},
    ],
)
def test_new_entities_take_their_place_in_the_relations(options):
    old = nbgraph.train(OLD_CLANS, **EDGES | options)
    new = old.infer(NEW_CLANS, threads=1)
    assert_old_bits(old, new)
    assert np.array_equal(new.relation_vectors, old.relation_vectors)
    assert_right_clans(new)


def test_a_seed_repeats_the_new_vectors():
    old = nbgraph.train(OLD_CLANS, **EDGES)
    first, again, other = (old.infer(NEW_CLANS, threads=1, seed=seed) for seed in (1, 1, 2))
    assert first.vectors.tobytes() == again.vectors.tobytes() != other.vectors.tobytes()


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("reciprocal", [False, True])
def test_a_first_guess_goes_through_the_relation_as_a_score_does(operator, reciprocal, monkeypatch):
    monkeypatch.setattr("nbgraph.methods.edges.fold_in._train", lambda *arguments: None)
    random, graph = np.random.default_rng(0), graph_of([("a", "b", "r")], directed=True)
    comparator = "squared_l2" if operator == "translation" else "dot"
    options = {"method": "complex", "dim": 4, "operator": operator, "comparator": comparator, "reciprocal": reciprocal}
    relations = random.uniform(-0.2, 0.2, (1, 1 + reciprocal, sum(part_sizes([operator], 4)))).astype(np.float32)
    if operator == "rotation":
        relations = np.concatenate([np.cos(relations[..., :2]), np.sin(relations[..., :2])], axis=2)
    relations[..., :4] *= reciprocal or operator != "affine"  # backwards, its shift is only roughly undone
    old = model_of(graph, np.float32([[1, 2, 0, -1], [2, 0, 1, 1]]), options, {}, shared={"relations": relations})
    new = old.infer(graph_of([("a", "t", "r"), ("s", "b", "r")]))
    for name, side in [("t", "target"), ("s", "source")]:
        scores = new.score(*(["a", list("ab")] if side == "target" else [list("ab"), "b"]), side=side)
        twin = -((old.vectors - new[name]) ** 2).sum(axis=1) if operator == "translation" else old.vectors @ new[name]
        assert np.allclose(scores, twin, atol=1e-4)


@pytest.mark.cuda
def test_a_gpu_infers_as_the_cpu_does(cuda):
    old = nbgraph.train(graph_of(rows_of(OLD_CLANS)[:200]), **EDGES, negatives=4, global_vector=True)
    edges = graph_of(rows_of(NEW_CLANS)[:30])
    cpu, gpu, longer = (
        old.infer(edges, device=device, epochs=epochs, threads=1)
        for device, epochs in [("cpu", 1), ("cuda", 1), ("cpu", 4)]
    )
    assert_old_bits(old, gpu)
    assert np.linalg.norm(gpu.vectors - cpu.vectors) < np.linalg.norm(longer.vectors - cpu.vectors) * 0.7


@pytest.mark.parametrize("options", [{}, {"global_vector": True, "partitions": 2, "epochs": 30}])
def test_types_and_bags(options):
    old = nbgraph.train(shop(), **EDGES | SHOP | options)
    edges = [("31", "1", "bought"), ("31", "4", "bought"), ("0", "31", "bought"), ("3", "31", "bought")]
    edges += [("hat red", "31", "finds"), ("navy hat", "2", "finds"), ("navy", "5", "finds"), ("odd", "99", "finds")]
    new = old.infer(graph_of(edges), threads=1)
    assert_old_bits(old, new)
    assert new.types == sorted(new.types, key=old.graph.nodes.type_names.index)
    assert set(new.report["infer"]["unreached_nodes"]) == {("item", "99"), ("query", "odd"), ("query_feature", "odd")}
    assert np.allclose(new["query", "hat red"], old["query", "red hat"], atol=1e-5)
    features = new["query_feature", "navy"] - new["query_feature", "red"]
    assert np.allclose(new["query", "navy hat"] - old["query", "red hat"], features / 2, atol=1e-5)
    assert int(new.predict(("user", "31"), relation="bought", k=1)[0][0]) % 3 == 1
    assert int(new.predict(("query", "navy"), relation="finds", k=1)[0][0]) % 3 == 2


def test_sage_runs_its_network_and_trains_on_from_it():
    names = list(map(str, range(200)))
    features = np.eye(4)[np.arange(200) % 4] + np.random.default_rng(0).normal(scale=0.3, size=(200, 4))
    old = nbgraph.train(OLD, features=(names[:180], features[:180]), dim=8, epochs=3, seed=0, threads=1)
    chain = [(f"c{link}", f"c{link + 1}") for link in range(5)]
    edges = graph_of([row[:2] for row in rows_of(NEW)] + [("1", "c0"), *chain, ("x", "y")])
    new = old.infer(edges, features=(names[180:], features[180:]))
    assert_old_bits(old, new)
    assert new.report["infer"]["unreached_nodes"] == ["x", "y"]
    assert np.mean(nearest_old(old, new, ARRIVALS) % 4 == ARRIVALS % 4) >= 0.9
    assert np.linalg.norm(new["c5"]) == pytest.approx(1)
    assert not np.allclose(new[ARRIVALS], old.infer(edges)[ARRIVALS], atol=0.01)
    still = {"init": new, "lr": 1e-12, "epochs": 1, "threads": 1}
    assert np.allclose(nbgraph.train(OLD, features=(names, features), **still).vectors, old.vectors, atol=1e-4)
    with pytest.raises(NbgraphError, match="4 features a node"):
        old.infer(edges, features=(names, features[:, :3]))
    with pytest.raises(NbgraphError, match="as many --fanouts"):
        nbgraph.train(OLD, features=(names, features), fanouts="5", **still)


def test_features_are_matched_by_heading(tmp_path):
    values = np.eye(4)[np.arange(200) % 4] + np.random.default_rng(0).normal(scale=0.3, size=(200, 4))
    frame = pd.DataFrame(values.round(3), columns=list("abcd")).rename_axis("id")
    nbgraph.train(OLD, features=frame[:180], dim=8, epochs=1, seed=0, threads=1, output=tmp_path / "m")
    old, turned = nbgraph.load(tmp_path / "m"), frame[list("dabc")]
    turned.to_csv(tmp_path / "turned.csv")
    expected = old.infer(NEW, features=(frame.index, frame.to_numpy())).vectors
    for features in turned, turned.reset_index(), tmp_path / "turned.csv":
        new = old.infer(NEW, features=features)
        assert np.array_equal(new.vectors, expected)
    again = {"epochs": 2, "seed": 0, "threads": 1}
    warm = [nbgraph.train(OLD, features=each, init=old, **again).vectors for each in (frame, turned)]
    assert np.array_equal(*warm)
    resumed = nbgraph.train(OLD, features=turned, output=tmp_path / "m", resume=True, **again)
    assert resumed.graph.features.headings == tuple("abcd")
    with pytest.raises(NbgraphError, match="lacks the model's features b, and has features that the model lacks: e"):
        new.update(NEW, features=frame.rename(columns={"b": "e"}))


def test_an_imported_checkpoint(tmp_path):
    options = {"operator": "complex_diagonal", "loss": "ranking", "comparator": "cos", "global_vector": True}
    nbgraph.train(OLD_CLANS, **EDGES | options).export(tmp_path / "pbg", format="pbg")
    old = nbgraph.load(next(tmp_path.rglob("checkpoint_version.txt")).parent)
    new = old.infer(NEW_CLANS, threads=1)
    assert_old_bits(old, new)
    assert_right_clans(new)
    new.save(tmp_path / "new")
    assert_right_clans(nbgraph.train(CLANS, init=tmp_path / "new", epochs=1, seed=0, threads=1))


def test_the_command_writes_a_whole_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, graph in [("old", OLD), ("all", communities())]:
        lines = [f"{source}|{target}|{target}\n" for source, target, _ in rows_of(graph)]
        (tmp_path / name).write_text("".join(["from|to|note\n", *lines]))
    reading = "--delimiter", "|", "--source-column", "from", "--target-column", "to", "--weight-column", "none"
    cli("train", "old", "-o", "m", "--dim", 8, "--walks", 1, "--partitions", 2, "--threads", 1, "--bipartite", *reading)
    report = json.loads(cli("infer", "m", "all", "-o", "new", "--json").stdout)
    old, new = nbgraph.load("m"), nbgraph.load("new")
    assert_old_bits(old, new)
    assert (report["edges"], report["new_edges"]) == (1600, NEW.edge_count)
    assert report["new_nodes"] == report["inferred"] + report["unreached"] == len(new) - len(old) > 30
    shutil.rmtree("m")
    old.save("m")
    kind = new.types[0]
    cli("similar", "new", 190, "--type", kind)
    cli("predict", "new", "--source", 190)
    cli("eval", "new", "--edges", "all")
    cli("export", "new", "new.npz")
    assert "New: 0; inferred: 0" in cli("infer", "new", "all", "-o", "new", "--force").stdout
    assert_old_bits(new, nbgraph.load("new"))
    assert "--force" in cli("infer", "m", "all", "-o", "m", expect=2).stderr
    assert "--init" in cli("train", "all", "-o", "new", "--resume", expect=2).stderr
    report = json.loads(cli("train", "all", "--init", "new", "-o", "new", "--force", "--json").stdout)
    assert report["init"] == {"kept": len(new), "new": 0, "dropped": 0}


def test_a_full_disk_at_any_step_leaves_the_old_model_or_the_new(cli, walker, tmp_path, monkeypatch):
    edges, sizes = write_edges(tmp_path / "new.tsv", NEW), []
    while len(sizes) < 2 or sizes[-2] == 180:
        shutil.rmtree(tmp_path / "m", ignore_errors=True)
        walker.save(tmp_path / "m")
        with monkeypatch.context() as patch:
            fail_at(patch, len(sizes), fill_the_disk)
            cli("infer", tmp_path / "m", edges, "-o", tmp_path / "m", "--force", expect=2)
        assert_old_bits(walker, model := nbgraph.load(tmp_path / "m"))
        assert_tidy(tmp_path / "m")
        sizes.append(len(model))
    assert sizes.count(180) > 4


@pytest.mark.parametrize("role", ["vectors", "tables-0"])
def test_damage_is_not_passed_on_under_a_new_checksum(cli, walker, tmp_path, monkeypatch, role):
    monkeypatch.setattr("nbgraph.store.model._QUICKLY_CHECKED", 0)
    monkeypatch.chdir(tmp_path)
    walker.save("m")
    damaged = next(tmp_path.glob(f"m/{role}.*"))
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    done = cli("infer", "m", write_edges(tmp_path / "e", NEW), "-o", "new", expect=2 * (role == "vectors"))
    if role != "vectors":
        done = cli("train", "e", "--init", "new", "-o", "next", expect=2)
    assert "is damaged" in done.stderr


def test_a_walk_model_infers_without_numba(walker, tmp_path):
    walker.save(tmp_path / "m")
    write_graph(tmp_path / "g", NEW)
    code = "import sys, nbgraph; assert len(nbgraph.load('m').infer('g')) == 200; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_edges_of_a_new_relation_are_kept(caplog):
    old = nbgraph.train(OLD_CLANS, **EDGES | {"epochs": 1, "method": "transe"})
    with caplog.at_level("INFO", "nbgraph"):
        new = old.infer(graph_of(rows := [("a", "1", "next"), ("b", "1", "nxet"), ("a", "2", "nxet")]))
    assert rows_of(new.graph)[old.graph.edge_count :] == rows
    assert new.report["infer"].items() >= {"new_edges": 3, "inferred": 2, "unreached": 0}.items()
    assert "such as 'nxet'. Did you mean 'next'" in caplog.text
    assert_old_bits(old, new)
    assert np.array_equal(new.relation_vectors[:-1], old.relation_vectors)
    assert "b" in dict(new.predict("5", relation="nxet", k=200))


def test_mistakes_are_refused(walker, tmp_path, monkeypatch):
    related = nbgraph.train(OLD_CLANS, **EDGES | {"epochs": 1})
    interrupted(monkeypatch, OLD, tmp_path, 3, **WALKS)
    for model, edges, options, words in [
        (walker, NEW, {"epochs": 3}, "--epochs does not apply"),
        (walker, NEW, {"features": "f"}, "--features does not apply"),
        (walker, NEW, {"dim": 3}, "no option 'dim'"),
        (walker, NEW, {"delimiter": ","}, "already in memory"),
        (walker, NEW, {"directed": True}, "is undirected"),
        (walker, [1, 2, 3], {}, "Graph.from_edges"),
        (walker, graph_of([("1", "x")], bipartite=True), {}, "have types"),
        (walker, replace(numbered(2, [0], [1]), targets=np.array([7], np.int32)), {}, "damaged"),
        (nbgraph.load(tmp_path), NEW, {}, "--resume"),
        (related, NEW, {}, "--relation-column"),
        (related, NEW_CLANS, {"device": "cuda:0,1"}, "one GPU"),
        (related, NEW_CLANS, {"memory": "20k"}, "Raise --memory"),
    ]:
        with pytest.raises(NbgraphError, match=words):
            model.infer(edges, **options)
