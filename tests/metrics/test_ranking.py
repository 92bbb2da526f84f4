import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbgraph
from helpers.link_twins import figures, listed, make_model, random_triples, shop, triples, with_vectors
from helpers.models import scorer_of, with_fields
from nbgraph import NbgraphError
from nbgraph.api.evaluation import evaluate_edges
from nbgraph.api.model import embedding_of
from nbgraph.graph import select_edges
from nbgraph.methods.edges.options import COMPARATORS
from nbgraph.metrics.ranking import Screen, rank_edges
from nbgraph.options.operators import OPERATORS

TRAIN, VALID, TEST = random_triples(60, seed=0), random_triples(40, seed=1), random_triples(4, seed=2)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(Screen, "tile", lambda *_: (3, 5))


def write(path, graph, extra=""):
    path.write_text("".join(f"n{s}\tr{r}\tn{t}\n" for s, r, t in listed(graph)) + extra)
    return path


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("comparator", COMPARATORS)
def test_ranks_match_the_twin(operator, comparator, small_tiles):
    for bias in (False, True):
        for sides in (1, 2):
            model = make_model(TRAIN, operator, comparator, sides, bias=bias)
            assert rank_edges(scorer_of(model), TEST, [TRAIN]) == pytest.approx(figures(model, TEST, [TRAIN]))


@given(st.data(), st.booleans(), st.booleans(), st.sampled_from(["complex", "deepwalk"]))
def test_filters_with_repeats_loops_and_ties(data, directed, raw, method):
    edges = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 2), st.integers(0, 6)), min_size=1, max_size=12)
    train, test = (triples(7, data.draw(edges), directed=directed) for _ in range(2))
    model = make_model(train, method=method)
    model = with_vectors(model, model.vectors[data.draw(st.lists(st.integers(0, 3), min_size=7, max_size=7))])
    known = None if raw else [train]
    assert rank_edges(scorer_of(model), test, known) == pytest.approx(figures(model, test, known))


@pytest.mark.parametrize("comparator", COMPARATORS)
@pytest.mark.parametrize(("operator", "sides", "bias"), [("complex_diagonal", 2, False), ("affine", 1, True)])
def test_equal_vectors_get_the_middle_rank(comparator, operator, sides, bias):
    graph = random_triples(9, seed=3, nodes=2101)
    model = make_model(graph, operator, comparator, sides, dim=50, bias=bias)
    for vector in (model.vectors[0], np.zeros(50)):
        result = rank_edges(scorer_of(with_vectors(model, np.tile(vector, (2101, 1)))), graph, None)
        assert (result["mrr"], result["auc"]) == (pytest.approx(1 / 1051, rel=1e-12), 0.5)


@pytest.mark.parametrize("comparator", COMPARATORS)
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_copies_tie_and_near_copies_do_not(comparator, scale):
    """Among enough other nodes that the float32 product is used."""
    graph = triples(603, [(0, 0, 1), (2, 1, 0)])
    model = make_model(graph, "diagonal", comparator, dim=34)
    vectors = model.vectors * np.float32(scale)
    vectors[600:] = vectors[300:303] = vectors[:3]
    vectors[300:303, 0] = np.nextafter(vectors[:3, 0], np.inf)
    model = with_vectors(model, vectors)
    assert rank_edges(scorer_of(model), graph, None) == pytest.approx(figures(model, graph, None), rel=1e-12)


@pytest.mark.parametrize("where", ["vector", "relation"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_is_an_error(where, value):
    model = make_model(TRAIN)
    (embedding_of(model).vectors[13] if where == "vector" else embedding_of(model).shared["relations"][0])[0] = value
    with pytest.raises(NbgraphError, match="not a number"):
        rank_edges(scorer_of(model), triples(14, [(0, 0, 1)]), None)


@pytest.mark.parametrize("options", [{}, {"stated": False}, {"method": "deepwalk"}, {"sides": 1}])
def test_rivals_are_of_the_right_type(options, small_tiles):
    model = shop(**options)
    edges = select_edges(model.graph, np.array([0, 4, 7, 10]))
    assert rank_edges(scorer_of(model), edges, [model.graph]) == pytest.approx(figures(model, edges, [model.graph]))


def test_a_model_with_no_training_edges_ranks():
    whole = shop()
    model = with_fields(whole, graph=select_edges(whole.graph, np.arange(0)))
    assert rank_edges(scorer_of(model), whole.graph, [model.graph]) == pytest.approx(figures(whole, whole.graph, []))


def test_sampling_is_seeded_and_estimates_the_auc():
    edges = random_triples(400, seed=4, nodes=300)
    model = make_model(edges)
    full, sampled = rank_edges(scorer_of(model), edges, [edges]), rank_edges(scorer_of(model), edges, [edges], sample=9)
    assert (
        sampled
        == rank_edges(scorer_of(model), edges, [edges], sample=9)
        != rank_edges(scorer_of(model), edges, [edges], sample=9, seed=1)
    )
    assert sampled["hits_at_10"] == 1 > 10 * full["hits_at_10"]
    assert sampled["auc"] == pytest.approx(full["auc"], abs=0.03)
    assert rank_edges(scorer_of(model), edges, [edges], sample=300) == full


def test_eval_filters_and_counts_the_unseen_as_misses(cli, tmp_path):
    model = make_model(TRAIN)
    model.save(tmp_path / "model")
    test = write(tmp_path / "test.tsv", TEST, "n1\tr0\tnew\nn1\tr9\tn2\n")
    valid = write(tmp_path / "valid.tsv", VALID, "new\tr0\tn1\nn1\tr8\tn2\n")
    for flags, known in [((), [TRAIN]), (("--filter", valid, "--filter", test), [TRAIN, VALID]), (("--raw",), None)]:
        expected = {
            name: value * (1 if name == "auc" else 4 / 6) for name, value in figures(model, TEST, known).items()
        }
        run = cli("eval", tmp_path / "model", "--edges", test, "--json", *flags)
        found, expected = json.loads(run.stdout), expected | {"ranked": 4, "unseen": 2}
        assert {name: found[name] for name in expected} == pytest.approx(expected)
        assert "count as misses: 2" in run.stderr
    assert "\nr9\t0.0000\t" in cli("eval", tmp_path / "model", "--edges", test, "--per-relation").stdout


def test_figures_by_relation():
    model = make_model(TRAIN)
    result = rank_edges(scorer_of(model), VALID, [TRAIN], per_relation=True)["per_relation"]
    assert list(result) == ["r0", "r1", "r2"]
    assert result["r1"] == pytest.approx(figures(model, select_edges(VALID, VALID.relations == 1), [TRAIN]))


def test_a_file_s_names_take_their_types_from_the_relation(tmp_path):
    model = shop()
    (tmp_path / "test.tsv").write_text("1\tbuys\t1\n1\thas\t1\n9\tbuys\t1\n")
    result = evaluate_edges(embedding_of(model), tmp_path / "test.tsv")
    assert result["unseen"] == 1
    edges = select_edges(model.graph, np.array([0, 6]))
    assert result["mrr"] == pytest.approx(figures(model, edges, [model.graph])["mrr"] * 2 / 3)


RATINGS = "user,item,stars\n1,1,5\n1,2,1\n2,3,4\n3,1,4\n"
LIKED = {"bipartite": True, "weight_column": "stars", "min_weight": 3}


@pytest.mark.parametrize(
    ("train", "reading", "method", "test", "ranked"),
    [
        (RATINGS, LIKED, "deepwalk", "user,item,stars\n2,1,5\n3,3,1\n", 1),
        (RATINGS, LIKED, "deepwalk", "user,item\n2,1\n3,3\n", 2),
        (RATINGS, LIKED, "dot", "2,1\n", 1),
        ("x;y\na;b\nb;c\n", {"header": True}, "deepwalk", "x;y\na;c\n", 1),
        ("a b 5\nb c 2001\n", {}, "deepwalk", "a c 2001\n", 1),
        ("1 0 2\n2 1 3\n3 0 1\n", {}, "complex", "1 0 3\n2 1 3\n", 2),
        ("a b r\nb c s\n", {"relation_column": 3}, "complex", "a c s\n", 1),
        ("a r b\nb r c\n", {}, "complex", "a c\n", 1),
        ("a r b\nb s c\n", {"relation_column": 2}, "deepwalk", "a new c\n", 1),
    ],
)
def test_a_test_file_reads_like_the_training_file(tmp_path, train, reading, method, test, ranked):
    (tmp_path / "train").write_text(train)
    (tmp_path / "test").write_text(test)
    model = make_model(nbgraph.read_graph(tmp_path / "train", method=method, **reading), method=method)
    result = evaluate_edges(embedding_of(model), tmp_path / "test")
    assert (result["ranked"], result["unseen"]) == (ranked, 0)


def test_imported_edges_and_reading_flags(cli, tmp_path):
    model = make_model(replace(TRAIN, reading={"delimiter": ","}))
    text = write(tmp_path / "test.tsv", TEST)
    cli("import", text, "--relation-column", 2, "-o", tmp_path / "test.h5")
    found, expected = evaluate_edges(embedding_of(model), tmp_path / "test.h5"), figures(model, TEST, [TRAIN])
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert evaluate_edges(embedding_of(model), text, delimiter="tab") == found


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "either --labels"),
        ("--edges test --labels test", "either --labels"),
        ("--labels test --raw", "--raw applies only with --edges"),
        ("--labels test --header", "--header applies only with --edges"),
        ("--edges test --train-share 0.5", "--train-share applies only with --labels"),
        ("--edges test --raw --filter test", "--filter does not apply"),
        ("--edges test --seed 0", "only with --sample"),
        ("--edges test --no-directed", "graph is directed"),
        ("--edges test --bipartite", "no types"),
        ("--edges pairs", "needs relations"),
        ("--edges strangers", "Every edge of strangers"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    make_model(TRAIN).save("model")
    write(tmp_path / "test", TEST)
    (tmp_path / "pairs").write_text("n1 n2\n")
    (tmp_path / "strangers").write_text("a r0 b\n")
    assert message in cli("eval", "model", *flags.split(), expect=2).stderr
