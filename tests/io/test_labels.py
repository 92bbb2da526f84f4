import csv
import gzip
import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbgraph.errors import InputError, UnknownNameError
from nbgraph.io.nodes.labels import read_labels
from nbgraph.nodes import Names, Nodes

NODES = Nodes(Names.from_strings(["a", "NA", "007", "Smith, Jo", "#tag", "node"]))


def pairs_of(labels, nodes=NODES):
    return {(nodes.names[labels.rows[i]], labels.label_names[j]) for i, j in np.argwhere(labels.truth)}


def read(tmp_path, content, name="labels.txt", nodes=NODES, type_name=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(tmp_path / name, nodes, type_name)


@pytest.mark.parametrize(
    "text",
    [
        "007\ty\na\ty\nNA\tx\na\tx\na\tx\n",
        "\ufeffid,topic\r\n007,y\r\n\r\na,y\r\n,\r\nNA, x\r\na,x,\r\nnode,\r\n",
        "node;Label\n007;y\na;y\nNA;x\na;x",
        '# made by, "someone\n% more\n  007   y\na y \n\n"NA" "x"\n# a z\na x\n',
    ],
)
def test_layouts_read_the_same(tmp_path, text):
    labels = read(tmp_path, text)
    assert (labels.rows.tolist(), labels.label_names, labels.unknown) == ([0, 1, 2], ["x", "y"], 0)
    assert labels.truth.tolist() == [[True, True], [True, False], [False, True]]


@pytest.mark.parametrize("text", ["Smith, Jo;x y\n#tag;z\n", "Smith, Jo\tx y\n#tag\tz\n", '"Smith, Jo",x y\n#tag,z\n'])
def test_names_may_hold_other_delimiters_and_comment_marks(tmp_path, text):
    assert pairs_of(read(tmp_path, text)) == {("Smith, Jo", "x y"), ("#tag", "z")}


def test_gzip_is_read_and_a_truncated_one_is_refused(tmp_path):
    packed = gzip.compress(b"a\tx\n", mtime=0)
    assert pairs_of(read(tmp_path, packed, "labels.gz")) == {("a", "x")}
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path, packed[:-5], "labels.gz")


def test_unknown_names_are_counted_and_their_labels_dropped(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "nbgraph"):
        labels = read(tmp_path, "7,x\na,x\nzed,y\nzed,z\n")
    assert (labels.unknown, labels.label_names) == (2, ["x"])
    assert "left out 2" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no labels"),
        ("x,b\ny,b\n", "No name in .* 'x'"),
        ("x,a\nx,NA\n", "--id-column 2 if the label comes first"),
        ("id,size,kind\na,1,x\n", "--label-column"),
        ("# note\na,x\nNA,x,y\n", "line 3: expected 2 fields, found 3"),
        ("a,x\nNA\n", "line 2: expected 2 fields, found 1"),
        ('a,x\nNA,"y\n', "line 2: a quote opens"),
        (b"a,caf\xe9\n", "--encoding"),
    ],
)
def test_bad_files_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_shared_name_needs_a_type(tmp_path):
    nodes = Nodes(Names.from_strings(["1", "1"]), np.array([0, 1], np.int32), ("user", "item"))
    assert read(tmp_path, "1,x\n", nodes=nodes, type_name="item").rows.tolist() == [1]
    assert read(tmp_path, "item_id,label\n1,x\n", nodes=nodes).rows.tolist() == [1]
    with pytest.raises(UnknownNameError, match="--type"):
        read(tmp_path, "1,x\n", nodes=nodes)


WORDS = st.text("ab#é,;\t \"'", min_size=1, max_size=5).filter(lambda word: word == word.strip())


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1), st.sampled_from("\t,; "))
def test_reads_what_the_csv_module_writes(tmp_path, pairs, delimiter):
    with (tmp_path / "labels").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(pairs)
    nodes = Nodes(Names.from_strings(sorted({name for name, _ in pairs})))
    assert pairs_of(read_labels(tmp_path / "labels", nodes), nodes) == set(pairs)


def test_spaces_around_a_name_are_dropped(tmp_path):
    assert pairs_of(read(tmp_path, b"a ,x\n NA\t,y\n")) == {("a", "x"), ("NA", "y")}


NUMBERED = Nodes(Names.from_strings(map(str, range(10))))
ORDER = [3, 7, 1, 0, 9, 2, 8, 4, 6, 5]


@pytest.mark.parametrize(
    ("header", "form", "columns"),
    [
        ("label,node", "li", {}),
        (",id,label", "nil", {}),
        (",who,topic", "nil", {"id_column": "who"}),
        (",0", "il", {}),
        ("id,name,label", "ixl", {}),
        ("Id,Label,modularity_class", "ixl", {}),
        ("name,class_id,paper_id", "xli", {}),
        ("who,size,kind", "inl", {"label_column": "kind"}),
        ("", "li", {"id_column": "2"}),
    ],
)
def test_columns_in_any_order(tmp_path, header, form, columns):
    rows = [
        [{"i": node, "l": node % 2, "n": n, "x": f"tree {node}"}[each] for each in form] for n, node in enumerate(ORDER)
    ]
    frame = pd.DataFrame(rows, columns=header.split(",") if header else None)
    frame.to_csv(tmp_path / "labels.csv", index=False, header=bool(header))
    for source in tmp_path / "labels.csv", frame:
        assert pairs_of(read_labels(source, NUMBERED, **columns), NUMBERED) == {(str(n), str(n % 2)) for n in ORDER}


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{n % 2},{n}\n" for n in ORDER),
        "id,node,label\n" + "".join(f"{at},{n},x\n" for at, n in enumerate(ORDER)),
    ],
)
def test_numbers_that_could_be_the_nodes_are_not_guessed_at(tmp_path, text):
    with pytest.raises(InputError, match="--id-column 2"):
        read(tmp_path, text, nodes=NUMBERED)


@pytest.mark.parametrize(
    ("given", "kept"),
    [("-1 0 1", "0 1"), ("-1.0 2.0 1.0", "1.0 2.0"), ("x -1 y", "x y"), ("-1 +1 -1", "+1 -1"), ("-2 -1 0", "-1 -2 0")],
)
def test_minus_one_is_no_label_unless_it_is_a_sign_or_on_a_scale(tmp_path, given, kept):
    lines = [f"{name},{label}\n" for name, label in zip(["a", "NA", "007"], given.split(), strict=True)]
    assert read(tmp_path, "".join(["id,label\n", *lines])).label_names == kept.split()
