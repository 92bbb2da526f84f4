import subprocess
import sys

import numpy as np
import pytest

from helpers.link_twins import listed, make_model, random_triples, score, shop, with_vectors
from nbgraph import Graph, NbgraphError
from nbgraph.methods.edges.options import COMPARATORS
from nbgraph.options.operators import OPERATORS

GRAPH = random_triples(20, seed=0)


def assert_scores_match(model, side):
    edges = listed(GRAPH)
    names = zip(*((f"n{s}", f"n{t}", f"r{r}") for s, r, t in edges), strict=True)
    assert model.score(*names, side=side) == pytest.approx([score(model, *edge, side) for edge in edges], abs=1e-5)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("comparator", COMPARATORS)
def test_scores_match_the_twin(operator, comparator):
    for bias in (False, True):
        for sides in (1, 2):
            for side in ("target", "source"):
                assert_scores_match(make_model(GRAPH, operator, comparator, sides, bias=bias), side)


def test_each_relation_may_have_its_own_operator():
    relations = {"r0": {"operator": "linear"}, "r2": {"operator": "none"}}
    assert_scores_match(make_model(GRAPH, "translation", relations=relations), "target")


def test_a_walk_model_scores_by_cosine():
    model = with_vectors(make_model(Graph.from_edges([1, 2], [2, 3]), method="deepwalk"), [[3, 4], [2, 0], [0, 0]])
    assert model.score(1, np.array([1, 2, 3])) == pytest.approx([1, 0.6, 0])


def test_a_single_name_stands_for_all():
    model = make_model(GRAPH)
    assert np.array_equal(model.score("n1", ["n2", "n3"], "r1"), model.score(["n1"] * 2, ["n2", "n3"], ["r1"] * 2))
    assert model.score("n1", "n2", "r1").shape == (1,)
    assert model.score([], [], "r1").shape == (0,)


def test_the_relation_settles_a_name_s_type():
    model = shop()
    user, item, tag = (model.graph.nodes.row((kind, "1")) for kind in ("user", "item", "tag"))
    expected = [score(model, user, 0, item, "target"), score(model, item, 1, tag, "target")]
    assert model.score("1", "1", ["buys", "has"]) == pytest.approx(expected)
    assert model.score([("user", 1), ("item", 1)], "1", ["buys", "has"]) == pytest.approx(expected)
    assert model.score(("user", "1"), ("item", "1"), "buys") == pytest.approx(expected[:1])
    with pytest.raises(NbgraphError, match="no user named '9'"):
        model.score("9", "1", "buys")
    assert shop(method="deepwalk").score("1", "9") == shop(method="deepwalk").score(("user", 1), ("item", 9))
    words = Graph.from_edges(["a", "a"], ["a", "b"], types=(["user", "item"], ["item", "tag"]))
    for ask in make_model(words, method="deepwalk").score, make_model(words, method="deepwalk").explain:
        with pytest.raises(NbgraphError, match="more than one type"):
            ask("a", "b")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("n1", "n2"), "Pass relations"),
        (("n1", "n22", "r1"), "no node named 'n22'. Did you mean"),
        (("n1", "n2", "r11"), "no relation named 'r11'. Did you mean 'r1'"),
        ((["n1"] * 2, ["n2"] * 3, "r1"), "2 sources, 3 targets"),
        (([1.5], "n2", "r1"), "text or a whole number"),
        (("n1", "n2", "r1", "left"), "side must be"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(NbgraphError, match=message):
        make_model(GRAPH).score(*arguments)


def test_a_stored_model_opens_and_is_searched_without_numba(tmp_path):
    make_model(GRAPH).save(tmp_path / "model")
    code = "import nbgraph, sys; nbgraph.load('model').similar('n1'); sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
