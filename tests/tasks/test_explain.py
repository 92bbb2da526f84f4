import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import nbgraph
from helpers.graphs import communities, small_graphs
from helpers.link_twins import listed, make_model, triples
from helpers.models import with_fields
from nbgraph.api.model import embedding_of
from nbgraph.ranker.vectors import VectorFeatures


@given(small_graphs())
def test_evidence_is_every_short_path_with_hubs_discounted(graph):
    model, last = make_model(replace(graph, weights=None), method="deepwalk"), graph.node_count - 1
    pairs = {pair for s, _, t in listed(graph) for pair in ((s, t), (t, s)) if s != t}
    near = [[t for s, t in pairs if s == node] for node in range(graph.node_count)]
    walks = [(0, a) for a in near[0]]
    walks += [(*walk, b) for walk in walks for b in near[walk[-1]]]
    walks += [(*walk, c) for walk in walks if len(walk) == 3 for c in near[walk[-1]]]
    paths = [walk for walk in walks if walk[-1] == last and len(set(walk)) == len(walk)]
    if last and len(pairs) == 2 * graph.edge_count:  # no edge is repeated
        weights = {tuple(map(str, path)): 1 / np.prod([len(near[node]) for node in path[1:-1]]) for path in paths}
        found = model.explain(0, last, k=1000)
        assert dict(found) == pytest.approx({path: each / sum(weights.values()) for path, each in weights.items()})
        assert not found.parts_of_score


@pytest.mark.parametrize("directed", [False, True])
def test_a_rankers_shares_are_parts_of_its_score(directed):
    model = nbgraph.train(communities(120, 700, directed=directed), method="lightgcn", dim=16, epochs=4, seed=0)
    weights = np.abs(embedding_of(model).shared["ranker"])  # so that no path counts against an edge
    model, blind = (
        with_fields(
            model, shared={**embedding_of(model).shared, "ranker": weights * (np.arange(weights.shape[-1]) < most)}
        )
        for most in (weights.shape[-1], len(VectorFeatures.prior))
    )
    for target in model.recommend("7").names:
        found = model.explain("7", target, k=10_000)
        shares = [share for _, share in found]
        assert found.parts_of_score
        assert (shares, sum(shares)) == (sorted(shares, reverse=True), pytest.approx(1))
        assert found.worth == pytest.approx(found.score - blind.score("7", target)[0], rel=1e-3)
        assert {(path[0], path[-1]) for path, _ in found} == {("7", target)}
        assert not model.explain("7", target, paths=False).parts_of_score


def test_the_command_shows_relations_and_directions(cli, tmp_path):
    make_model(triples(4, [(0, 1, 1), (2, 2, 1)])).save(tmp_path / "model")
    ask = "explain", tmp_path / "model", "--source", "n0", "--relation", "r0", "--target"
    heading, line = cli(*ask, "n2").stdout.splitlines()
    assert "only evidence" in heading
    assert line == "100.0%\tn0 > n1 > n2\tn0 r1 n1; n2 r2 n1"
    assert json.loads(cli(*ask, "n2", "--json").stdout)["paths"][0]["path"] == ["n0", "n1", "n2"]
    assert "No path" in cli(*ask, "n3").stdout
