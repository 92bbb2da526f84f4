"""Matrices, arrays, Parquet, OGB folders and imported graphs, each written by its own library."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from nbgraph import NbgraphError, read_graph

DIRECTED = np.array([[0, 2, 0, 0], [0, 0, 3, 0], [0.5, 0, 1, 0], [0, 0, 0, 0]])
SYMMETRIC = DIRECTED + DIRECTED.T


def pairs(graph):
    return [
        (graph.names[source], graph.names[target]) for source, target in zip(graph.sources, graph.targets, strict=True)
    ]


def dense(graph):
    matrix = np.zeros((graph.node_count,) * 2)
    np.add.at(matrix, (graph.sources, graph.targets), graph.weights)
    return matrix if graph.directed else matrix + matrix.T - np.diag(matrix.diagonal())


@pytest.fixture(params=["mtx", "csr", "csc", "coo"])
def save_matrix(request, tmp_path):
    def save(matrix):
        sparse = scipy.sparse.coo_array(matrix)
        with (tmp_path / "matrix").open("wb") as file:
            if request.param == "mtx":
                scipy.io.mmwrite(file, sparse, symmetry="symmetric" if np.array_equal(matrix, matrix.T) else "general")
            else:
                scipy.sparse.save_npz(file, sparse.asformat(request.param))
        return tmp_path / "matrix"

    return save


def test_a_matrix_keeps_its_rows_and_says_whether_it_is_directed(save_matrix):
    for matrix, options, directed in [
        (DIRECTED, {}, True),
        (SYMMETRIC, {}, False),
        (SYMMETRIC, {"directed": True}, True),
    ]:
        graph = read_graph(save_matrix(matrix), **options)
        assert graph.directed == directed
        np.testing.assert_array_equal(dense(graph), matrix)


def test_an_oblong_matrix_is_bipartite(save_matrix):
    graph = read_graph(save_matrix(np.ones((2, 3))))
    assert (graph.nodes.types(), graph.directed) == (["row"] * 2 + ["column"] * 3, False)


def test_negative_entries_are_refused_unless_weights_are_not_read(save_matrix):
    with pytest.raises(NbgraphError, match="negative"):
        read_graph(save_matrix(-DIRECTED))
    graph = read_graph(save_matrix(-DIRECTED), weight_column="none")
    assert (graph.edge_count, graph.weights) == (4, None)
    assert read_graph(save_matrix(np.where(DIRECTED < 2, -DIRECTED, DIRECTED)), min_weight=1).weights.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("coordinate pattern general\n3 3 2\n1 2\n", "promises 2 entries, but has 1"),
        ("coordinate pattern general\n3 3 1\n1 4\n", "line 3.*from 1 to 3"),
        ("coordinate real general\n3 3 1\n1 2\n", "line 3.*3 fields"),
        ("coordinate pattern general\n9000000000 9000000000 1\n1 2\n", "9,000,000,000 nodes"),
        ("array real general\n1 1\n1\n", "dense"),
    ],
)
def test_bad_matrix_market(tmp_path, body, message):
    (tmp_path / "m").write_text("%%MatrixMarket matrix " + body)
    with pytest.raises(NbgraphError, match=message):
        read_graph(tmp_path / "m")


@pytest.mark.parametrize(
    ("array", "weights"),
    [
        (np.array([[7, 8], [8, 9], [9, 7]]), None),
        (np.array([[7, 8, 9], [8, 9, 7]], np.uint8), None),
        (np.array([[7, 8, 0.5], [8, 9, 1], [9, 7, 2]]), [0.5, 1, 2]),
        (np.array([["7", "8", "0.5"], ["8", "9", "1"], ["9", "7", "2"]]), [0.5, 1, 2]),
        (np.array([(8, b"7"), (9, b"8"), (7, b"9")], [("to", int), ("from", "S3")]), None),
    ],
)
def test_npy(tmp_path, array, weights):
    np.save(tmp_path / "e.npy", array)
    (tmp_path / "e.gz").write_bytes(gzip.compress((tmp_path / "e.npy").read_bytes(), mtime=0))
    for graph in (read_graph(tmp_path / "e.npy"), read_graph(tmp_path / "e.gz")):
        assert pairs(graph) == [("7", "8"), ("8", "9"), ("9", "7")]
        assert (None if graph.weights is None else graph.weights.tolist()) == weights


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, 2], [2, 2.5]]), "row 2"),
        (np.eye(3), "adjacency matrix"),
        (np.arange(4), "shape"),
        (np.array([["a", 1]], object), "numbers or text"),
        (np.array([["a", ""]]), "no edges.*left out 1 row"),
    ],
)
def test_bad_npy(tmp_path, array, message):
    np.save(tmp_path / "e.npy", array)
    with pytest.raises(NbgraphError, match=message):
        read_graph(tmp_path / "e.npy")


def test_parquet(tmp_path):
    table = {"weight": [1, 2], "source": ["NA", "é"], "target": [7, 8], "relation": pd.Categorical(["r", "s"])}
    pd.DataFrame({**table, "Type": "Directed"}).to_parquet(tmp_path / "e")
    graph = read_graph(tmp_path / "e")
    assert pairs(graph) == [("NA", "7"), ("é", "8")]
    assert (graph.weights.tolist(), graph.relation_names, graph.directed) == ([1, 2], ("r", "s"), True)
    with pytest.raises(NbgraphError, match="--delimiter does not apply"):
        read_graph(tmp_path / "e", delimiter=",")


@pytest.mark.parametrize(("targets", "message"), [([None, None], "no edges.*left out 2 rows"), ([1.0, 2.5], "floats")])
def test_bad_parquet(tmp_path, targets, message):
    pd.DataFrame({"source": ["a", "b"], "target": targets}).to_parquet(tmp_path / "e")
    with pytest.raises(NbgraphError, match=message):
        read_graph(tmp_path / "e")


def test_truncated_binary_files(tmp_path):
    pd.DataFrame({"source": ["a"], "target": ["b"]}).to_parquet(tmp_path / "e.parquet")
    np.save(tmp_path / "e.npy", np.ones((9, 2), int))
    scipy.sparse.save_npz(tmp_path / "e.npz", scipy.sparse.csr_array(DIRECTED))
    for name in ("e.parquet", "e.npy", "e.npz"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
        with pytest.raises(NbgraphError, match=f"{name} is.*damaged"):
            read_graph(tmp_path / name)


def write_ogb(folder, tables):
    for name, text in tables.items():
        path = folder / "raw" / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode(), mtime=0))
    return folder


def test_ogb(tmp_path):
    tables = {"edge": "2,0\n0,1\n", "num-node-list": "4\n", "edge_weight": "3\n1\n", "edge_reltype": "5\n5\n"}
    graph = read_graph(write_ogb(tmp_path, tables))
    assert (graph.names, pairs(graph)) == (["0", "1", "2", "3"], [("2", "0"), ("0", "1")])
    assert (graph.weights.tolist(), graph.relation_names) == ([3, 1], ("5",))
    with pytest.raises(NbgraphError, match="has 2 edges, but the files beside it have 3"):
        read_graph(write_ogb(tmp_path, {"num-edge-list": "3\n"}))
    with pytest.raises(NbgraphError, match="2 separate graphs"):
        read_graph(write_ogb(tmp_path, {"num-node-list": "2\n2\n"}))


def test_ogb_with_types(tmp_path):
    tables = {"relations/author___writes___paper/edge": "0,0\n", "relations/paper___cites___paper/edge": "0,1\n"}
    graph = read_graph(write_ogb(tmp_path, tables))
    assert [graph.nodes.key(row) for row in graph.sources] == [("author", "0"), ("paper", "0")]
    assert (graph.node_count, graph.relation_names) == (3, ("writes", "cites"))


def test_ogb_in_binary(tmp_path):
    with pytest.raises(NbgraphError, match="not an OGB data set"):
        read_graph(tmp_path)
    (tmp_path / "raw").mkdir()
    np.savez(tmp_path / "raw" / "data.npz", edge_index=[[2, 0], [0, 1]], num_nodes_list=[4])
    graph = read_graph(tmp_path)
    assert (graph.node_count, pairs(graph)) == (4, [("2", "0"), ("0", "1")])


@pytest.fixture
def imported(tmp_path, cli):
    (tmp_path / "e.csv").write_text("user,item,rating\n1,1,5\n1,2,3\n")
    cli("import", tmp_path / "e.csv", "-o", tmp_path / "g", "--bipartite", "--weight-column", "rating")
    return tmp_path / "g"


def test_an_imported_graph_takes_only_the_options_that_still_apply(imported):
    graph = read_graph(imported, directed=True, min_weight=4, bipartite=True)
    assert (graph.nodes.types(), graph.weights.tolist(), graph.directed) == (["user", "item", "item"], [5], True)
    assert graph.reading["weight_column"] == "rating"
    with pytest.raises(NbgraphError, match="--delimiter does not apply"):
        read_graph(imported, delimiter=",")
    with pytest.raises(NbgraphError, match="read alone"):
        read_graph([imported, imported.with_name("e.csv")])


def test_an_imported_graph_opens_without_numba(imported):
    program = "import sys, nbgraph; print(nbgraph.read_graph(sys.argv[1]).edge_count, 'numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, imported], text=True).split() == ["2", "False"]


def test_import_overwrites_only_when_forced_and_never_its_input(imported, cli):
    edges = imported.with_name("e.csv")
    assert "--force" in cli("import", edges, "-o", imported, expect=2).stderr
    assert "files to read" in cli("import", edges, "-o", edges, "--force", expect=2).stderr
    cli("import", edges, "-o", imported, "--force")
    assert read_graph(imported).weights is None
