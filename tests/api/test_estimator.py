import re
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, f1_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

from helpers.graphs import communities, write_edges
from nbgraph import Graph, GraphEmbedder, NbgraphError, train
from nbgraph.metrics.classification import _f1

GRAPH, LABELS = communities(), np.arange(200) % 4
EDGES = np.c_[GRAPH.sources, GRAPH.targets]
NETWORK = nx.Graph(EDGES.tolist())


def test_it_is_searched_over_in_a_pipeline_of_nodes():
    pipeline = make_pipeline(GraphEmbedder(GRAPH, walks=2, seed=0, threads=1), LogisticRegression())
    search = GridSearchCV(pipeline, {"graphembedder__dim": [1, 16]}, cv=2).fit(GRAPH.names, LABELS)
    assert search.best_params_ == {"graphembedder__dim": 16}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize("kind", ["graph", "edges", "networkx", "scipy", "path"])
def test_it_takes_the_graph_as_its_input(kind, tmp_path):
    theirs = nx.empty_graph(200)
    theirs.add_edges_from(EDGES.tolist())
    forms = {"graph": GRAPH, "edges": EDGES, "networkx": theirs, "scipy": nx.to_scipy_sparse_array(theirs)}
    graph = forms[kind] if kind in forms else write_edges(tmp_path / "edges.tsv", GRAPH)
    pipeline = make_pipeline(GraphEmbedder(dim=8, walks=2, seed=0, threads=1), KMeans(4, n_init=5, random_state=0)).fit(
        graph
    )
    assert adjusted_rand_score(LABELS, pipeline.predict(graph)) > 0.9


def test_it_may_end_a_pipeline():
    assert make_pipeline(GraphEmbedder(dim=8, walks=1)).fit(GRAPH).transform([3, 4]).shape == (2, 8)


def test_a_clone_has_the_options_and_no_model():
    copy = clone(GraphEmbedder(dim=8, walks=1).fit(GRAPH))
    assert copy.get_params() == {"graph": None, "random_state": None, "dim": 8, "walks": 1}
    with pytest.raises(NbgraphError, match="not fitted"):
        copy.transform(["1"])
    with pytest.raises(NbgraphError, match="Did you mean 'dim'"):
        copy.set_params(dims=3)


def test_only_the_embedder_needs_scikit_learn():
    script = "import sys; sys.modules['sklearn'] = None; from nbgraph import *; "
    script += "print(len(train(Graph.from_edges([1], [2])))); GraphEmbedder()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "2\n"
    assert re.search("MissingPackageError: GraphEmbedder needs scikit-learn .* pip install scikit-learn", done.stderr)


def test_it_shows_its_options_as_scikit_learn_does():
    embedder = GraphEmbedder(dim=8)
    assert repr(embedder) == "GraphEmbedder(dim=8)"
    assert "GraphEmbedder" in estimator_html_repr(make_pipeline(embedder))


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_pairs_are_concatenated_into_a_frame_after_fitting_on_no_samples(kind):
    embedder = GraphEmbedder(GRAPH, dim=2, walks=1, combine="concatenate").set_output(transform=kind).fit()
    rows = embedder.transform([[1, 2]])
    assert (type(rows).__module__.split(".")[0], list(rows.columns)) == (kind, [f"graphembedder{i}" for i in range(4)])


def test_f1_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    truth, scores = random.random((50, 6)) < [0, 0.1, 0.2, 0.3, 0.5, 0.9], random.random((50, 6))
    guessed = (-scores).argsort().argsort() < truth.sum(axis=1, keepdims=True)
    assert _f1(scores, truth) == pytest.approx([f1_score(truth, guessed, average=a) for a in ("micro", "macro")])


def test_it_takes_weighted_and_bipartite_arrays():
    edges = np.array([[0, 1, 0.5], [1, 1, 2.0]])
    embedder = GraphEmbedder(dim=4, bipartite=True).set_params(verbose=False)
    assert embedder.fit_transform(edges).shape == (3, 4)
    model = embedder.model_
    assert (list(model), model.graph.weights.tolist()) == (
        [("source", "0"), ("source", "1"), ("target", "1")],
        [0.5, 2],
    )
    by_node = GraphEmbedder(model.graph, dim=4).fit()
    assert np.array_equal(by_node.transform(list(model)[::-1]), by_node.model_.vectors[::-1])


@pytest.mark.parametrize(("combine", "width"), [("hadamard", 8), ("l1", 8), ("concatenate", 16)])
def test_pairs_give_a_row_each_for_classifying_edges(combine, width):
    pairs = np.random.default_rng(0).integers(200, size=(400, 2))
    pairs = pairs[[not NETWORK.has_edge(*pair) for pair in pairs]]
    alike = np.equal(*LABELS[pairs.T])
    embedder = GraphEmbedder(GRAPH, dim=8, seed=0, combine=combine)
    pipeline = clone(make_pipeline(embedder, LogisticRegression(C=100))).fit(pairs, alike)
    assert pipeline[0].transform(pairs[:4]).shape == (4, len(pipeline[0].get_feature_names_out())) == (4, width)
    assert combine == "concatenate" or pipeline.score(pairs, alike) > 0.95


def test_pairs_that_were_trained_on_are_refused():
    strangers = np.array(list(nx.non_edges(NETWORK))[:20])
    pipeline = make_pipeline(GraphEmbedder(GRAPH, dim=4, walks=1), LogisticRegression())
    with pytest.raises(ValueError, match="give themselves away"):
        cross_val_score(pipeline, np.vstack([EDGES[:20], strangers]), np.arange(40) < 20, cv=2)
    pipeline.fit(strangers, np.arange(20) % 2)
    warm = GraphEmbedder(Graph.from_edges(range(199), range(1, 200)), init=pipeline[0].model_).fit()
    for embedder in pipeline[0], warm:
        with pytest.raises(NbgraphError, match="20 of these pairs"):
            embedder.transform(EDGES[:20, ::-1])


def test_edges_may_be_sorted_into_kinds_that_training_did_not_see():
    kinds = LABELS[EDGES[:, 0]]
    assert GraphEmbedder(GRAPH, dim=4, walks=1).fit_transform(EDGES, kinds).shape == (len(EDGES), 4)
    with pytest.raises(NbgraphError, match="give themselves away"):
        GraphEmbedder(Graph.from_edges(*EDGES.T, weights=1 + kinds), dim=4, walks=1).fit(EDGES, kinds)


def test_edges_alone_are_embedded_but_never_beside_other_pairs():
    embedder = GraphEmbedder(GRAPH, dim=4, walks=1)
    assert embedder.fit_transform(EDGES).shape == (len(EDGES), 4)
    with pytest.raises(NbgraphError, match="give themselves away"):
        embedder.transform([next(nx.non_edges(NETWORK))])


@pytest.mark.parametrize("headings", [["source", "target"], ["user", "item"]])
@pytest.mark.parametrize(
    ("pairs", "names"),
    [([(10, 3), (2, 7), (10, 1)], ["1", "2", "3", "7", "10"]), ([("e", "b"), ("a", "d"), ("e", "c")], list("ebadc"))],
)
def test_every_form_of_a_table_gives_its_rows_in_one_order(pairs, names, headings, tmp_path):
    frame = pd.DataFrame(pairs, columns=headings)
    frame.to_csv(tmp_path / "edges.csv", index=False)
    text = frame.astype(str).to_numpy()
    for form in frame, frame.to_numpy(), text, pairs, pl.DataFrame(frame.to_dict("list")), tmp_path / "edges.csv":
        embedder = GraphEmbedder(method="deepwalk", dim=4, walks=1, refine=0)
        rows = embedder.fit_transform(form)
        assert np.array_equal(rows, embedder.model_[names])
        assert np.array_equal(rows, embedder.model_[embedder.names_])
        assert np.array_equal(rows, embedder.transform(form))
        assert np.array_equal(rows, embedder.transform(pairs))


def test_a_pair_of_types_is_found_by_its_ends():
    embedder = GraphEmbedder(Graph.from_edges([1, 2], [2, 1], bipartite=True), dim=4).fit()
    model = embedder.model_
    assert np.array_equal(embedder.transform([[1, 1]]), [model["source", "1"] * model["target", "1"]])


def test_frames_go_in_by_their_headers_and_come_out_with_their_index():
    frame = pd.DataFrame({"weight": [1.5, 2.0], "target": ["b", "c"], "source": ["a", "b"]}, index=[7, 9])
    whole = clone(GraphEmbedder(dim=4).set_output(transform="pandas"))
    assert whole.fit_transform(frame).index.tolist() == ["a", "b", "c"]
    assert (whole.model_.graph.weights.tolist(), whole.feature_names_in_.tolist()) == ([1.5, 2], list(frame))
    embedder = GraphEmbedder(Graph.from_edges(list("abc"), list("ddd")), dim=4, combine="concatenate")
    with config_context(transform_output="pandas"):
        rows = embedder.fit_transform(frame)
    assert (rows.index.tolist(), list(rows)) == ([7, 9], embedder.get_feature_names_out().tolist())
    assert np.array_equal(rows.loc[9], embedder.model_[["b", "c"]].ravel())
    with pytest.raises(NotFittedError):
        GraphEmbedder().get_feature_names_out()


def test_random_state_repeats_a_fit_as_in_scikit_learn():
    def rows(state):
        return clone(GraphEmbedder(dim=4, walks=1).set_params(random_state=state)).fit_transform(GRAPH)

    assert np.array_equal(rows(3), train(GRAPH, dim=4, walks=1, seed=3, threads=1).vectors)
    assert np.array_equal(rows(np.random.RandomState(1)), rows(np.random.RandomState(1)))
    drawing = GraphEmbedder(GRAPH, dim=4, walks=1, random_state=np.random.RandomState(1))
    assert drawing.fit().model_.options["seed"] != drawing.fit().model_.options["seed"]
    for options in {"random_state": 1, "seed": 1}, {"random_state": "1"}, {"random_state": -1}:
        with pytest.raises(NbgraphError, match="random_state"):
            GraphEmbedder(GRAPH, **options).fit()


def test_it_wraps_a_trained_model(tmp_path, monkeypatch):
    model = train(GRAPH, dim=8, walks=2, seed=0, threads=1, output=tmp_path)
    monkeypatch.delattr("nbgraph.api.estimator.train")
    assert clone(GraphEmbedder(model)).fit().model_ is model
    for given in model, tmp_path:
        pipeline = make_pipeline(GraphEmbedder(given), LogisticRegression())
        assert cross_val_score(pipeline, GRAPH.names, LABELS, cv=2).min() > 0.9
        assert np.array_equal(GraphEmbedder(given).transform([3, 1]), model[[3, 1]])
        with pytest.raises(NbgraphError, match="give themselves away"):
            pipeline.fit([*EDGES[:2], next(nx.non_edges(NETWORK))], [1, 1, 0])
        with pytest.raises(NbgraphError, match="dim would be ignored"):
            GraphEmbedder(given, dim=4, combine="l1").fit()


def test_an_edge_index_gives_a_row_for_each_number():
    index, embedder = np.array([[4, 0, 1], [0, 1, 4]]), GraphEmbedder(dim=4, walks=1)
    rows = embedder.fit_transform(index)
    assert embedder.names_ == list("01234")
    assert np.array_equal(rows, embedder.transform(index))


def test_a_third_whole_number_is_a_weight():
    edges, embedder = [(0, 1, 2), (1, 2, 1), (2, 3, 0), (3, 0, 3)], GraphEmbedder(dim=4, walks=1)
    assert np.array_equal(embedder.fit_transform(edges), embedder.transform(edges))
    assert embedder.model_.graph.weights.tolist() == [2, 1, 3]
