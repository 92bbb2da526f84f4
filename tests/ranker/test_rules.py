"""An edge model's ranker: what it gains, when it is fitted, and that all the commands agree on it."""

import json
import time

import numpy as np
import pytest
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

import nbgraph
from helpers.graphs import CLANS, communities, held_out, medicine
from helpers.models import with_fields
from nbgraph import Graph
from nbgraph.api.model import embedding_of
from nbgraph.errors import OptionError
from nbgraph.graph import select_edges
from nbgraph.methods.edges.sorted_edges import SortedEdges
from nbgraph.ranker import vectors
from nbgraph.ranker.network import Lists, fit_network
from nbgraph.tables import converted
from nbgraph.training import ranker_fit

TRAIN, VALID, TEST = medicine()
QUICK = {"dim": 16, "epochs": 5, "seed": 0, "threads": 1}


def facts_of(graph):
    names = np.array(graph.names)
    return names[graph.sources], names[graph.targets], np.array(graph.relation_names)[graph.relations]


@pytest.fixture(scope="module")
def model():
    return nbgraph.train(TRAIN, valid=VALID, patience=0, **QUICK)


@pytest.mark.parametrize(
    "options",
    [{}, {"epochs": 1}, {"partitions": 4}, {"method": "transe"}, {"method": "distmult", "reciprocal": False}],
    ids=str,
)
def test_a_rule_is_found_on_hidden_edges_and_completes_the_graph(options):
    model = nbgraph.train(TRAIN, **QUICK | options)
    assert model.report["ranker"]["kept"]
    assert (
        model.evaluate(TEST, filter=VALID)["mrr"] > 0.8 > 0.4 > model.evaluate(TEST, filter=VALID, paths=False)["mrr"]
    )


def test_with_valid_the_vectors_are_those_of_a_run_with_no_ranker(model):
    alone = nbgraph.train(TRAIN, valid=VALID, patience=0, paths=False, **QUICK)
    assert np.array_equal(model.vectors, alone.vectors)
    assert np.array_equal(model.score(*facts_of(TEST), paths=False), alone.score(*facts_of(TEST)))
    assert "ranker" not in alone.report
    assert model.evaluate(TEST, filter=VALID)["mrr"] > 0.9


@pytest.mark.parametrize("options", [{}, {"epochs": 1}, {"partitions": 2, "sweeps": 2}], ids=str)
def test_hidden_edges_are_unseen_until_the_fit_and_trained_on_after_it(options, monkeypatch):
    events, index = [], SortedEdges.stage_index

    def counted(self, *arguments):
        events.append(int((found := index(self, *arguments)).groups[:, 1].sum()))
        return found

    monkeypatch.setattr(SortedEdges, "stage_index", counted)
    monkeypatch.setattr(
        "nbgraph.training.ranker_fit.fitted_network", lambda tests, *_: (events.append(tests[0][1]), {"lists": 0})
    )
    report = nbgraph.train(TRAIN, **QUICK | options).report
    counts, (at,) = (
        [epoch["count"] for epoch in report["by_epoch"]],
        np.flatnonzero([isinstance(e, Graph) for e in events]),
    )
    assert counts[-1] == TRAIN.edge_count
    assert 100 < events[at].edge_count <= sum(events[at + 1 :])
    assert sum(events[:at]) <= (len(counts) - counts.count(TRAIN.edge_count) + 1) * (
        TRAIN.edge_count - events[at].edge_count
    )


def test_score_predict_and_eval_agree(model):
    names, ranks = np.array(model.names), []
    true = {fact for graph in (TRAIN, TEST) for fact in zip(*facts_of(graph), strict=True)}
    for source, target, relation in list(zip(*facts_of(TEST), strict=True)):
        scores = model.score(source, names, relation)
        rivals = np.array([(source, name, relation) not in true for name in names])
        ranks.append(1 + np.count_nonzero(scores[rivals] > scores[names == target]))
    assert model.evaluate(TEST)["sides"]["target"]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    for side, other in ("source", "target"), ("target", "source"):
        name = "drug7" if side == "source" else "disease97"
        listed, scores = zip(*model.predict(**{side: name}, relation="treats", k=150), strict=True)
        ends = (name, list(listed))[:: 1 if side == "source" else -1]
        assert scores == pytest.approx(model.score(*ends, "treats", other), abs=1e-5)


def test_an_answer_does_not_depend_on_its_batch_or_on_saving(model, tmp_path):
    drugs = [f"drug{number}" for number in range(70)]
    together = model.recommend(drugs, 5, "treats", threads=2)
    model.save(tmp_path / "model")
    for at, scores in enumerate(nbgraph.load(tmp_path / "model").recommend(drug, 5, "treats").scores for drug in drugs):
        assert np.array_equal(scores, together.scores[at])


def test_a_run_repeats_and_its_ranker_is_the_same_on_any_number_of_threads(model, monkeypatch):
    monkeypatch.setattr("nbgraph.training.ranker_fit.RankerFit._threads", 3)
    first, second = (
        embedding_of(each).shared for each in (model, nbgraph.train(TRAIN, valid=VALID, patience=0, **QUICK))
    )
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_compiling_the_rankers_kernels_is_not_counted_as_fitting(monkeypatch):
    clock, perf_counter, calibrate = [0], time.perf_counter, ranker_fit.calibrate

    def compiling_for_an_hour(*arguments):
        with global_compiler_lock:
            clock[0] += 3600
        return calibrate(*arguments)

    for module, name in (time, "perf_counter"), (event, "timer"):
        monkeypatch.setattr(module, name, lambda: perf_counter() + clock[0])
    monkeypatch.setattr(ranker_fit, "calibrate", compiling_for_an_hour)
    seconds = nbgraph.train(TRAIN, **QUICK).report["seconds"]
    assert 0 < seconds["ranker"] < 3600 <= seconds["compile"]


def test_a_network_is_dropped_unless_it_beats_the_offsets():
    random = np.random.default_rng(0)
    features = np.dstack([random.normal(size=(400, 8, 15)), np.ones((400, 8))]).astype(np.float32)
    offsets = 3 * random.normal(size=(400, 8)).astype(np.float32)

    def fitted(scores):
        truths = np.eye(8, dtype=np.float32)[(scores + random.gumbel(size=scores.shape)).argmax(axis=1)]
        lists = Lists(converted(features, np.uint16), offsets, truths, np.zeros(400, "f"), np.zeros(400, np.int32))
        return fit_network(lists, 0, 1)[0]

    assert fitted(offsets) is None
    assert fitted(offsets + 3 * np.abs(features[:, :, 0])) is not None  # which only the hidden layer can learn


def test_a_relation_that_was_never_held_out_is_ranked_by_the_vectors_alone(model):
    assert model.predict("drug7", relation="binds") == model.predict("drug7", relation="binds", paths=False)


def test_without_a_network_the_vectors_rank_alone():
    model = nbgraph.train(Graph.from_edges(range(50), range(1, 51), relations=["next"] * 50), **QUICK)
    assert not model.report["ranker"]["kept"]
    assert model.predict("3", k=20) == model.predict("3", k=20, paths=False)


def test_of_many_candidates_the_scan_takes_the_best_connected_and_rules_find_the_rest(monkeypatch):
    monkeypatch.setattr(vectors, "_MOST_SCANNED", 100)
    assert nbgraph.train(TRAIN, valid=VALID, **QUICK).evaluate(TEST, filter=VALID)["mrr"] > 0.9


def test_a_graph_with_no_relations_is_ranked_by_its_paths():
    sources = np.arange(3000) // 5
    ring = Graph.from_edges(sources, (sources + np.arange(3000) % 5 + 1) % 600)
    train, test = held_out(ring, 0.1, 0, False)
    model = nbgraph.train(train, method="dot", **QUICK | {"epochs": 2, "partitions": 2})
    assert model.evaluate(test)["mrr"] > model.evaluate(test, paths=False)["mrr"] + 0.2
    assert model.recommend(histories=["100", "101", "103", "104"], k=1).names[0] == "102"


def test_new_facts_count_at_once(model):
    new = Graph.from_edges(["fresh", "novel"], ["novel", "disease309"], relations=["binds", "causes"])
    updated = model.update(new)
    assert updated.predict("fresh", relation="treats", k=1)[0][0] == "disease309"
    assert updated.explain("fresh", "disease309", "treats")[0][0] == ("fresh", "novel", "disease309")


def test_update_moves_the_vectors_as_it_would_with_no_ranker(model):
    alone, new = with_fields(model, shared={"relations": embedding_of(model).shared["relations"]}), facts_of(TEST)
    new = Graph.from_edges(*new[:2], relations=new[2])
    assert np.array_equal(model.update(new, threads=1).vectors, alone.update(new, threads=1).vectors)


def test_a_tiny_valid_costs_no_ranker(model):
    tiny = select_edges(VALID, np.arange(10))
    for run in nbgraph.train(TRAIN, valid=tiny, **QUICK), nbgraph.train(TRAIN, valid=tiny, init=model, epochs=1):
        assert run.evaluate(TEST, filter=VALID)["mrr"] > 0.8


def test_a_new_relation_gets_rules(model):
    sources, targets, relations = facts_of(TRAIN)
    drugs, genes = sources[relations == "binds"], targets[relations == "binds"]
    updated = model.update(Graph.from_edges(genes[1:], drugs[1:], relations=["bound_by"] * (len(genes) - 1)))
    assert updated.explain(genes[0], drugs[0], "bound_by").rules[0].text == "bound_by(X, Y) <= binds(Y, X)"


def test_init_keeps_the_network_by_the_relations_names(model):
    sources, targets, relations = (column[::-1] for column in facts_of(TRAIN))
    again = nbgraph.train(Graph.from_edges(sources, targets, relations=relations), init=model, epochs=1)
    old, new = (embedding_of(each).shared["network_weights"] for each in (model, again))
    assert again.relation_names != model.relation_names
    assert np.array_equal(new[2 * again.relation_names.index("treats")], old[2 * model.relation_names.index("treats")])
    assert again.evaluate(TEST, filter=VALID)["mrr"] > 0.9


def test_explain_gives_the_rules_of_the_relation(model, cli, tmp_path):
    facts, (source, target, _) = set(zip(*facts_of(TRAIN), strict=True)), (column[0] for column in facts_of(TEST))
    found = model.explain(source, target, "treats")
    rule = found.rules[0]
    assert (rule.text, rule.head) == ("treats(X, Y) <= binds(X, A), causes(A, Y)", "treats")
    assert rule.examples == np.count_nonzero(facts_of(TRAIN)[2] == "treats")
    assert rule.confidence == pytest.approx(rule.examples / (rule.pairs + 10))
    assert all((a, b, relation) in facts for edges in found.edges for a, relation, b in edges)
    assert not model.explain(source, target, "binds")
    model.save(tmp_path / "model")
    command = "explain", tmp_path / "model", "--source", source, "--target", target, "--relation", "treats"
    assert f"{rule.text}\tconfidence {rule.confidence:.3f}\t{rule.examples} examples" in cli(*command).stdout
    first = json.loads(cli(*command, "--json").stdout)["paths"][0]
    assert (first["rule"], first["examples"], first["path"]) == (rule.text, rule.examples, list(found[0][0]))


def test_probabilities_have_no_side_and_are_calibrated(model):
    sources, targets, relations = facts_of(TEST)
    true = model.score(sources, targets, relations, probability=True)
    false = model.score(sources, np.roll(targets, 1), relations, probability=True)
    assert np.array_equal(true, model.score(sources, targets, relations, "source", probability=True))
    assert true.mean() > 0.9 > 0.1 > false.mean() > 0
    assert (model.score(*facts_of(TRAIN), probability=True) == 1).all()


def test_where_nothing_can_be_learned_the_probability_is_a_half():
    sources, targets = np.random.default_rng(0).integers(300, size=(2, 3300))
    model = nbgraph.train(Graph.from_edges(sources[:3000], targets[:3000]), method="dot", **QUICK)
    chances = model.score(sources[3000:], targets[3000:], probability=True)
    assert np.median(np.abs(chances - 0.5)) < 0.1
    assert np.array_equal(chances, model.score(targets[3000:], sources[3000:], probability=True))


def test_pairs_are_judged_by_their_probabilities(model, cli, tmp_path):
    sources, targets, relations = facts_of(VALID)
    rows = zip(np.tile(sources, 2), np.tile(relations, 2), [*targets, *targets[::-1]], strict=True)
    lines = [f"{','.join(row)},{int(at % 3 == 0)}\n" for at, row in enumerate(rows)]
    (pairs := tmp_path / "pairs.csv").write_text("source,relation,target,label\n" + "".join(lines))
    model.save(tmp_path / "model")
    scored = json.loads(cli("score", tmp_path / "model", pairs, "--probability", "--json").stdout)["scores"]
    chances, is_true = np.array([each["score"] for each in scored]), np.arange(len(lines)) % 3 == 0
    signs = np.sign(chances[is_true, None] - chances[~is_true])
    assert model.evaluate(pairs=pairs)["auroc"] == pytest.approx((signs.mean() + 1) / 2)


def test_a_model_with_no_calibration_refuses_probabilities(model):
    with pytest.raises(OptionError, match="has no probabilities"):
        nbgraph.train(CLANS, paths=False, **QUICK).score("0", "1", "next", probability=True)
    with pytest.raises(OptionError, match="does not go with --no-paths"):
        model.score("drug0", "gene0", "binds", probability=True, paths=False)


def shop():
    users, items = np.random.default_rng(0).integers([[30], [8]], size=(2, 200))
    return Graph.from_edges(users, items * 3 + users % 3, types=("user", "item"))


@pytest.mark.parametrize(
    ("graph", "method", "flags"),
    [
        (medicine(25)[0], "complex", []),
        (medicine(25)[0], "complex", ["--relation", "treats", "--among", "some"]),
        (communities(90, 500), "dot", ["--exclude", "some"]),
        (communities(90, 500, directed=True), "lightgcn", []),
        (shop(), "lightgcn", []),
    ],
)
def test_the_top_edges_are_the_likeliest_of_all(graph, method, flags, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = nbgraph.train(graph, method=method, output="model", **QUICK)
    nodes, relations = np.array(model.names), flags[1:2] if "--relation" in flags else model.relation_names or [None]
    (tmp_path / "some").write_text("\n".join(some := nodes[::9]))
    types = np.array(model.types or ["user"] * len(nodes))
    offered = np.isin(nodes, some) == ("--among" in flags) if flags else types == ("item" if model.types else "user")
    sources, targets = np.nonzero((types == "user")[:, None] & offered & ~np.eye(len(nodes), dtype=bool))
    if not model.graph.directed:
        sources, targets = np.unique(np.sort([sources, targets], axis=0), axis=1)
    keys = list(model)
    every = [
        model.score([keys[at] for at in sources], [keys[at] for at in targets], each, probability=True)
        for each in relations
    ]
    expected = np.sort((every := np.hstack(every))[every < 1])[::-1]
    for count in 7, 300:
        listed = json.loads(cli("predict", "model", "--top", count, "--json", *flags).stdout)["predictions"]
        assert [each["score"] for each in listed] == pytest.approx(expected[:count], abs=1e-5)
