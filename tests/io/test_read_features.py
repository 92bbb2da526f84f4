import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nbgraph import Graph, NbgraphError
from nbgraph.features import Sparse, fit_scaling
from nbgraph.io.nodes.features import read_features
from nbgraph.methods.sage.architecture import scaled

NODES = Graph.from_edges(["b", "#a"], ["c d", "b"]).nodes  # rows: b, c d, #a
ROWS = [[1.5, 0], [0, -2], [1, 1]]
NUMBERED = Graph.from_edges(["2", "0"], ["1", "2"]).nodes  # rows: 2, 1, 0


def dense(matrix, width):
    if isinstance(matrix, Sparse):
        return scipy.sparse.csr_array(matrix[::-1], shape=(len(matrix.offsets) - 1, width)).toarray()
    return matrix[:, :width]


def read(source, nodes=NODES, **how):
    features = read_features(source, nodes, **how)
    return dense(features.matrix, features.width).tolist()


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "features").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "features"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "#a\t1\t1\nb\t1.5\t0\nc d\t0\t-2",
        "\ufeffname,x,y\r\nb,1.5,0\r\n\r\nc d,0,-2e0\r\n#a,True,TRUE\r\n",
        "Features of 2024;;\n\nid;x;y\nb;1,5;0\nc d;0;-2\n#a;1;1\n;;\n",
        ",0,1\nb,1.5,0\nc d,0,-2\n#a,1,1\n",
        "id,1,2\nb,1.5,0\nc d,0,-2\n#a,1,1\n",
        ",node,x,y\n0,b,1.5,0\n1,c d,0,-2\n2,#a,1,1\n",
        '"x" "y"\n"b" 1.5 0\n"c d" 0 -2\n"#a" 1 1\n',
        '3 2\nb 1.5 0\n"c d" 0 -2\n#a 1 1\n',
        "# made by a script\nb,x,y\nb,1.5,0\n# more\nc d,0,-2\n#a,1,1\n",
        'b 1,5 0\n"c d" 0 -2,0\n#a 1,0 1\n',
        gzip.compress(b"#a,1,1\nb,1.5,0\nc d,0,-2\n", mtime=0),
    ],
)
def test_tables_as_people_save_them(file, text, caplog):
    assert read(file(text)) == ROWS
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("b,nan,1\n#a,1,1\n", "line 1, column 2: 'nan' is not a finite"),
        ("b,NA,NA\n#a,1,1\n", "line 1, column 2: 'NA'"),
        ("b,1,1\n#a,,1\n", "line 2, column 2: ''"),
        ("b,1,1\n#a,1,\n", "line 2 has 2 fields, but line 1 has 3"),
        ("b,1,\n#a,1,1\n", "line 2 has 3 fields, but line 1 has 2"),
        ("b,1,1e39\n", "float32"),
        ("id,x,y\nb,1,2\n#a,1,blue\n", "line 3, column 3: 'blue'"),
        ("b,1,1\nb,2,2\n", "line 2: 'b' has features already"),
        ("x,1,1\ny,2,2\n", "No name in .* is a node: it has 'x'"),
        ("b\t1,234\t2\n", "could be 1234 or 1.234"),
        ("b;1,5;2.5\n", "has a comma, but '2.5' has a point"),
        ("b,0,0\n", "all zero"),
        ("b\n#a\n", "holds no rows of features"),
        ("id,x,y\n", "holds no rows of features"),
        ("", "holds no rows of features"),
        ('{"b": [1, 2]}', "is JSON. Give a table"),
    ],
)
def test_faulty_tables_are_refused(file, text, message):
    with pytest.raises(NbgraphError, match=message):
        read(file(text))


@pytest.mark.parametrize(("heading", "how"), [("id", {}), ("who", {"id_column": "who"}), ("who", {"id_column": "3"})])
def test_columns_in_any_order_with_spare_ones(tmp_path, caplog, heading, how):
    frame = pd.DataFrame({"x": [1, 0, 1.5], "title": ["One", "Two", "Six"], heading: [0, 1, 2], "y": [1, -2, 0]})
    frame.to_csv(tmp_path / "f.csv", index=heading == "id")
    frame.to_parquet(tmp_path / "f.parquet")
    for source in frame, *tmp_path.iterdir():
        assert read(source, NUMBERED, **how) == ROWS
    assert "left out the columns of text: title" in caplog.text


def test_a_feature_may_be_called_key(file):
    assert read(file("track,key\n0,2\n1,0\n2,1\n"), NUMBERED) == [[1], [0], [2]]


def test_a_column_of_lists(tmp_path):
    pd.DataFrame({"name": ["b", "c d", "#a"], "vector": ROWS}).to_parquet(tmp_path / "f")
    assert read(tmp_path / "f") == ROWS


def test_missing_and_surplus_nodes_are_reported(file, caplog):
    features = read_features(file("zed,5,6\nb,1,2\nyan,7,8\n"), NODES)
    assert features.matrix.tolist() == [[1, 2], [0, 0], [0, 0]]
    assert features.given.tolist() == [True, False, False]
    assert "left out 2 of its rows that are no node of the graph, such as 'zed'" in caplog.text
    assert "no features for 2 of the 3 nodes, such as 'c d'" in caplog.text


def test_a_table_of_many_chunks(file):
    table = np.random.default_rng(0).integers(1, 9, (300, 2000)) * (np.random.default_rng(1).random((300, 2000)) < 0.02)
    table[:3] = 1  # a dense run among sparse ones
    nodes = Graph.from_edges(np.arange(299), np.arange(1, 300)).nodes
    features = read_features(file("".join(f"{n} {' '.join(map(str, table[n]))}\n" for n in range(300)[::-1])), nodes)
    assert isinstance(features.matrix, Sparse)
    assert np.array_equal(dense(features.matrix, 2000), table)


def test_arrays_in_every_form(tmp_path):
    rows, names = np.array(ROWS), ["#a", "c d", "b"]
    np.save(tmp_path / "plain.npy", rows)
    np.savez(tmp_path / "named.npz", names=names, vectors=rows[::-1])
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.csc_array(rows))
    repeated = scipy.sparse.coo_array(([1, 1, -2, 1, 0.5], ([2, 2, 1, 0, 0], [0, 1, 1, 0, 0])))
    frame = pd.DataFrame(rows[::-1], names)
    named = [(names, rows[::-1]), dict(zip(names, rows[::-1], strict=True)), frame, frame.reset_index()]
    for source in [ROWS, rows, repeated, *named, *tmp_path.iterdir()]:
        assert read(source) == ROWS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.array([[1, 2], [3, np.nan], [5, 6]]), r"\[1, 1\] is nan"),
        (scipy.sparse.csr_array([[0, 0], [0, 0], [np.inf, 0]]), r"\[2, 0\] is inf"),
        (np.full((3, 1), 1e300), "is inf as a float32"),
        (np.ones((2, 2)), "the graph has 3 nodes"),
        (np.ones(3), r"has shape \(3,\)"),
        (np.ones((3, 2), complex), "real numbers"),
        ([[1], [2, 3], [4]], "equally long"),
        (np.ma.masked_equal(ROWS, 0), "masked"),
        ((["b"], np.ones((3, 2))), "1 names for the 3 rows"),
        (pd.DataFrame({"y": [2, 0, 1], "x": 1.0}), "set_index"),
        (pd.DataFrame({"id": ["b"], "x": ["red"]}), "has text"),
    ],
)
def test_faulty_arrays_are_refused(source, message):
    with pytest.raises(NbgraphError, match=message):
        read(source)


def test_rows_with_no_names_are_never_guessed_at():
    assert read(ROWS, NUMBERED, order_is_known=False) == ROWS[::-1]
    assert read([*ROWS, [9, 9]], NUMBERED) == ROWS[::-1]
    assert read(ROWS, Graph.from_edges([1, 2], [2, 3]).nodes, order_is_known=False) == ROWS
    with pytest.raises(NbgraphError, match="could follow the nodes' numbers or the order"):
        read(ROWS, NUMBERED)
    with pytest.raises(NbgraphError, match="not numbered from 0"):
        read(ROWS, order_is_known=False)


@given(
    arrays(np.float32, (3, 8), elements=st.sampled_from([0, 0, 1, -7, 2000, 2.0**127])).filter(np.any), st.booleans()
)
def test_scaling_matches_its_twin_in_either_form(table, all_given):
    table[0, 0], count = 1, 2 + all_given
    features = read_features((NODES.names.tolist()[:count], table[:count]), NODES)
    expected = np.zeros((3, 9))
    expected[:count, 8] = 1
    for column, values in enumerate(table[:count].T.astype(float)):
        if np.count_nonzero(values) > count / 2:
            expected[:count, column] = (values - values.mean()) / (values.std() or 1)
        elif values.any():
            expected[:count, column] = values / np.sqrt(np.mean(values[values != 0] ** 2))
    plain = dense(features.matrix, 8)
    listed = scipy.sparse.csr_array(plain)
    for matrix in (plain, Sparse(listed.indptr, listed.indices, listed.data)):
        form = features._replace(matrix=matrix)
        np.testing.assert_allclose(dense(scaled(form, fit_scaling(form)), 9), expected, atol=1e-5)


def forms_of(frame, path):
    frame.to_csv(path.with_suffix(".csv"))
    frame.to_parquet(path.with_suffix(".parquet"))
    paths = path.with_suffix(".csv"), path.with_suffix(".parquet")
    return *paths, frame, frame.reset_index(), (frame.index, frame.reset_index(drop=True))


def frame_of(**columns):
    return pd.DataFrame(columns, pd.Index(["b", "c d", "#a"], name="id"))


@pytest.mark.parametrize("heading", ["label", "Class", "target", "y", "label_0"])
def test_a_column_of_labels_is_left_out(heading, tmp_path):
    frame = frame_of(age=[1.5, 0, 1], **{heading: [0, None, 1]}, income=[0, -2, 1])
    for source in forms_of(frame, tmp_path / "features"):
        assert read(source) == ROWS
    with pytest.raises(NbgraphError, match="No column is left"):
        read(frame[[heading]])


def test_columns_are_matched_with_a_models_by_heading(tmp_path):
    like = read_features(frame_of(age=[1, 2, 3], income=[4, 5, 6]), NODES)
    for source in forms_of(frame_of(Income=[0, -2, 1], label=0, age=[1.5, 0, 1]), tmp_path / "features"):
        assert read(source, like=like) == ROWS
    for columns, words in [({}, "lacks the model's features income"), ({"income": 1, "z": 2}, "model lacks: z")]:
        with pytest.raises(NbgraphError, match=words):
            read(frame_of(age=1, **columns), like=like)
    assert read(pd.DataFrame(ROWS, NODES.names.tolist()), like=like) == ROWS
    assert read(frame_of(label=[1.5, 0, 1], age=[0, -2, 1]), like=like._replace(headings=())) == ROWS
