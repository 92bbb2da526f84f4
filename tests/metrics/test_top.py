"""Recall@k and NDCG@k, the baselines, and the warning about edges that were trained on."""

import json
import runpy
from collections import defaultdict

import numpy as np
import pytest
from scipy import sparse

import nbgraph
from helpers.environment import need
from helpers.graphs import clans, communities, write_edges
from nbgraph.graph import select_edges
from nbgraph.search.top_k import Search

GRAPH = communities(80, 700)
TRAIN = select_edges(GRAPH, np.arange(600))
PAIRS = [(str(s), str(t)) for s, t in zip(GRAPH.sources[600:], GRAPH.targets[600:], strict=True) if s != t]
PAIRS += [PAIRS[0], ("3", "stranger"), ("3", "another"), ("newcomer", "5")]


def figures(truths, predict, k):
    gains, found = 1 / np.log2(np.arange(k) + 2), []
    for query, targets in truths.items():
        hits = np.array([name in targets for name in predict(query)] + [False] * k)[:k]
        found.append((hits.sum() / len(targets), gains[hits].sum() / gains[: len(targets)].sum()))
    return dict(zip((f"recall_at_{k}", f"ndcg_at_{k}"), map(pytest.approx, np.mean(found, axis=0)), strict=True))


@pytest.fixture
def evaluate(cli, tmp_path):
    def run(lines, *flags, **expect):
        (tmp_path / "test.tsv").write_text("".join("\t".join(line) + "\n" for line in lines))
        return cli("eval", tmp_path / "model", "--edges", tmp_path / "test.tsv", *flags, **expect)

    return run


@pytest.mark.parametrize("k", [3, 200])
@pytest.mark.parametrize("method", ["deepwalk", "dot", "lightgcn"])
@pytest.mark.parametrize("kind", ["plain", "directed", "bipartite"])
def test_the_figures_are_those_of_what_predict_lists(tmp_path, evaluate, method, kind, k):
    reading = {kind: True} if kind != "plain" else {}
    path = write_edges(tmp_path / "train.tsv", TRAIN)
    model = nbgraph.train(path, method=method, dim=8, epochs=1, output=tmp_path / "model", **reading)
    truths = defaultdict(set)
    for source, target in PAIRS + [pair[::-1] for pair in PAIRS] * (kind == "plain"):
        truths[source].add(target)
    expected = figures(truths, lambda node: dict(model.predict(node, k=k, unknown="popular")), k)
    assert json.loads(evaluate(PAIRS, "-k", k, "--json").stdout).items() >= expected.items()


def test_each_relation_of_a_source_has_its_own_list(tmp_path, evaluate):
    graph = clans()
    names, relations = np.array(graph.names), np.array(graph.relation_names)
    lines = np.column_stack([names[graph.sources], relations[graph.relations], names[graph.targets]]).tolist()
    (tmp_path / "train.tsv").write_text("".join("\t".join(line) + "\n" for line in lines[:2000]))
    model = nbgraph.train(tmp_path / "train.tsv", method="complex", dim=8, epochs=3, output=tmp_path / "model")
    truths = defaultdict(set)
    for source, relation, target in lines[2000:]:
        truths[source, relation].add(target)
    expected = figures(truths, lambda query: dict(model.predict(query[0], relation=query[1], k=20)), 20)
    found = json.loads(evaluate(lines[2000:], "--json", "--baselines").stdout)
    assert found.items() >= expected.items()
    assert found["trained_on"] == sum(line in lines[:2000] for line in lines[2000:])


def test_edges_that_were_trained_on_are_counted_with_a_warning(tmp_path, evaluate):
    nbgraph.train(nbgraph.Graph.from_edges(list("abcd"), list("bcde")), dim=4, output=tmp_path / "model")
    done = evaluate(["ab", "cb", "ae", "az"], "--json")
    assert json.loads(done.stdout)["trained_on"] == 2
    assert "trained on 2 of these 4 edges" in done.stderr
    assert "trained on" not in evaluate(["ae"]).stderr


@pytest.mark.parametrize(("method", "times"), [("deepwalk", 1), ("dot", 0), ("lightgcn", 0)])
def test_a_walk_model_names_the_better_method_once(tmp_path, evaluate, cli, method, times):
    nbgraph.train(TRAIN, method=method, dim=4, epochs=1, output=tmp_path / "model")
    for done in evaluate(PAIRS, "--baselines"), cli("predict", tmp_path / "model", "--all"):
        assert done.stderr.count("lightgcn is better") == times


def test_baselines_are_printed_as_a_table_and_need_all_the_nodes(tmp_path, evaluate):
    nbgraph.train(TRAIN, dim=4, epochs=1, output=tmp_path / "model")
    table = [line.split("\t") for line in evaluate(PAIRS, "--baselines", "-k", 5).stdout.splitlines()[-3:]]
    assert [line[0] for line in table] == ["baseline", "popularity", "paths"]
    assert table[0][1:] == ["recall_at_5", "ndcg_at_5", "coverage_at_5"]
    assert "--sample" in evaluate(PAIRS, "--baselines", "--sample", 9, expect=2).stderr


@pytest.mark.parametrize(
    ("name", "figure", "least"),
    [("artists", "recall", 0.28), ("cora", "ndcg", 0.35), ("polblogs", "ndcg", 0.28), ("yeast", "ndcg", 0.63)],
)
def test_real_graphs_by_an_independent_judge(data, cli, tmp_path, name, figure, least):
    need((script := data.parent / "tools" / "judge_top.py").exists(), "the folder tools beside NBGRAPH_DATA")
    judge, plain = runpy.run_path(str(script)), name != "artists"
    train, test = (data / "links" / name / f"{part}.tsv.gz" for part in ("train", "test"))
    cli("train", train, "-o", tmp_path / "model", "--seed", 0, *["--method", "lightgcn"] if plain else ["--bipartite"])
    (tmp_path / "listed").write_text(cli("predict", tmp_path / "model", "--all", "-k", 20).stdout)
    held = judge["pairs"](test, plain)
    expected = judge["score"](judge["by_source"](judge["pairs"](tmp_path / "listed")), held)
    found = json.loads(cli("eval", tmp_path / "model", "--edges", test, "--json").stdout)
    assert expected[f"{figure}_at_20"] >= least
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["artists", "cora", "polblogs", "yeast"])
def test_the_baselines_list_the_best_by_their_formulas(data, monkeypatch, name):
    """Many targets tie, and any order of them is right: so compare the scores of what is listed."""
    need((script := data.parent / "tools" / "judge_top.py").exists(), "the folder tools beside NBGRAPH_DATA")
    judge, plain, listed, best = runpy.run_path(str(script)), name != "artists", defaultdict(dict), Search.best
    train, test = (data / "links" / name / f"{part}.tsv.gz" for part in ("train", "test"))
    model = nbgraph.train(train, method="dot", dim=4, epochs=1, bipartite=not plain, paths=False)

    def note(search, queries, *rest):
        found = best(search, queries, *rest)
        listed[search].update(zip(queries.anchors, found[0], strict=True))
        return found

    monkeypatch.setattr(Search, "best", note)
    figures, names = model.evaluate(edges=test, baselines=True)["baselines"], np.array(model.names)
    graph = nbgraph.read_graph(train, bipartite=not plain)
    arcs = sparse.csr_array((np.ones(graph.edge_count), (graph.sources, graph.targets)), (len(names),) * 2)
    arcs = (arcs + arcs.T).sign()
    degrees = arcs.sum(axis=0)
    step = sparse.diags(1 / degrees) @ arcs
    for rule, lists in zip(("popularity", "paths"), list(listed.values())[-2:], strict=True):
        named = {names[source]: names[targets].tolist() for source, targets in lists.items()}
        del figures[rule]["coverage_at_20"]  # which the judge lacks
        assert figures[rule] == pytest.approx(judge["score"](named, judge["pairs"](test, plain)), abs=1e-4)
        for source, targets in list(lists.items())[:: len(lists) // 500 + 1]:
            paths = (arcs[[source]] @ step if plain else arcs[[source]] @ step @ step).toarray()[0]
            scores = degrees.copy() if rule == "popularity" else paths + 1e-12 * degrees
            scores[[source, *arcs[[source]].indices, *([] if plain else np.unique(graph.sources))]] = -1
            np.testing.assert_allclose(scores[targets], -np.sort(-scores)[:20], rtol=2e-4)
