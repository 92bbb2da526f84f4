"""The formats that other libraries read, each written by its own; and those libraries' objects."""

import gzip
import json
import pickle
import sqlite3
import uuid
import zipfile
from decimal import Decimal
from importlib import import_module

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

import nbgraph
from helpers.reading import NUMBERS, PAIRS, TRIPLES, edges, table, typed_edges
from nbgraph import Graph, NbgraphError, read_graph
from nbgraph.io.tabular.streams import _ZSTD

ROWS = [
    (*triple, 0.5 + n) for n, triple in enumerate([*TRIPLES, ("007", "feeds", "2024-01-01"), ("NA", "feeds", "Köln")])
]
FRAME = pd.DataFrame(ROWS, columns=["source", "relation", "target", "weight"])


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def arrow_stream(path):
    with pa.ipc.new_stream(str(path), (whole := pa.Table.from_pandas(FRAME)).schema) as writer:
        writer.write_table(whole, 5)


WRITERS = {
    "feather": FRAME.to_feather,
    "arrow": arrow_stream,
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "records": lambda path: FRAME.to_json(path, orient="records", indent=1),
    "columns": FRAME.to_json,
    "xlsx": lambda path: FRAME.to_excel(path, engine="openpyxl", startrow=2, startcol=1),
    "zip": lambda path: zipped(path, **{"data/e.csv": FRAME.to_csv(), "__MACOSX/data/._e.csv": "\0"}),
    "zip of parquet": lambda path: zipped(path, e=FRAME.to_parquet()),
    "zstd": lambda path: path.write_bytes(import_module(_ZSTD).compress(FRAME.to_csv().encode())),
    "npz": lambda path: np.savez(path.open("wb"), **{name: np.array(own.tolist()) for name, own in FRAME.items()}),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_tables_are_known_by_content_and_must_be_whole(tmp_path, kind):
    WRITERS[kind](path := tmp_path / ("edges.xlsx" if kind == "xlsx" else "edges"))
    assert edges(read_graph(path)) == ROWS
    (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    assert edges(read_graph(tmp_path / "packed")) == ROWS
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(NbgraphError, match="damaged"):
        read_graph(path)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"source": "category"}),
        FRAME.set_index("source"),
        pl.DataFrame(FRAME.to_dict("list")),
        pa.Table.from_pandas(FRAME),
    ],
)
def test_frames(frame):
    assert edges(Graph.from_frame(frame)) == ROWS
    assert edges(read_graph([frame, frame], weight_column="none")) == 2 * [row[:3] for row in ROWS]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["", None], "no edges.*left out 2 rows"),
        ([1.0, 2.5], "row 2.*floats"),
        (np.float32([1, 2**24]), "row 2.*floats"),
        (pd.array([None, None], "Int64"), "no edges.*left out 2 rows"),
        ([True, False], "bool"),
    ],
)
def test_faulty_frames(targets, message):
    with pytest.raises(NbgraphError, match=message):
        Graph.from_frame(pd.DataFrame({"source": ["a", "b"], "target": targets}))


def test_a_workbook_of_several_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame(NUMBERS, columns=["from", "to"]).to_excel(book, sheet_name="2023", index=False)
        FRAME.to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(NbgraphError, match=r"2023, 2024.*--sheet"):
        read_graph(tmp_path / "book.xlsx")
    assert edges(read_graph(tmp_path / "book.xlsx", sheet="2023")) == [(str(a), str(b)) for a, b in NUMBERS]


def test_parquets_decimals_are_numbers_and_its_unused_columns_are_not_read(tmp_path):
    ids = pa.array([Decimal(n) for n in (0, 70, 10**20)], pa.decimal128(38, 10))
    text = [str(n) * 9000 for n in range(3)]
    whole = pa.table(
        {
            "source": ids,
            "target": [70, 0, 5],
            "text": text,
            "vector": [[1.0]] * 3,
            "at": pa.array([1, 2, 3], "timestamp[ns]"),
        }
    )
    pq.write_table(whole, path := tmp_path / "e.parquet", compression="none")
    data, group = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0)
    for chunk in map(group.column, (2, 3, 4)):
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        data[start : start + 12] = b"\xff" * 12
    path.write_bytes(data)
    assert edges(read_graph(path)) == [("0", "70"), ("70", "0"), (str(10**20), "5")]
    with pytest.raises(NbgraphError, match="damaged"):
        read_graph(path, relation_column="text")


def test_folders_of_parts(tmp_path, write):
    FRAME.to_parquet(tmp_path / "hive", partition_cols=["relation"])
    FRAME.to_parquet(tmp_path / "by-source", partition_cols=["source"])
    for number, (relation, part) in enumerate(FRAME.groupby("relation")):
        write(part.drop(columns="relation").to_csv(index=False), f"text/relation={relation}/part-0.csv")
        write(part.to_csv(index=False, header=False, sep="\x01"), f"bare/00000{number + 1}_0")
    write("", "bare/000000_0"), write("", "text/_SUCCESS"), write("\0", "text/.part-0.csv.crc")
    for name, options in {
        "hive": {},
        "by-source": {},
        "text": {},
        "bare": {"relation_column": 2, "weight_column": 4},
    }.items():
        assert sorted(edges(read_graph(tmp_path / name, **options))) == sorted(ROWS)
    write("a b\n", "split/train.txt"), write("a c\n", "split/test.txt"), write("", "hive/_delta_log/0.json")
    for name, message in {"split": "Name the files", "hive": "Delta"}.items():
        with pytest.raises(NbgraphError, match=message):
            read_graph(tmp_path / name)


def test_each_parquet_part_has_its_own_types(tmp_path):
    parts = [
        {"source": [], "target": []},
        {"source": [1], "target": [7], "weight": [2]},
        {"weight": [0.5], "target": ["7"], "source": ["007"]},
    ]
    paths = [tmp_path / f"part-{number}.parquet" for number in range(4)]
    for part, path in zip(parts, paths, strict=False):
        pq.write_table(pa.table(part), path)
    assert edges(read_graph(tmp_path)) == edges(read_graph(paths[:3])) == [("1", "7", 2), ("007", "7", 0.5)]
    pq.write_table(pa.table({"source": [5], "target": [6]}), paths[0])
    with pytest.raises(NbgraphError, match=r"part-0.parquet has no column weight, but .*part-1"):
        read_graph(tmp_path)
    assert read_graph(tmp_path, weight_column="none").edge_count == 3
    paths[3].write_bytes(paths[2].read_bytes()[:-9])
    with pytest.raises(NbgraphError, match=r"part-3.parquet is damaged"):
        read_graph(tmp_path)


IDS = [uuid.UUID(int=7**number) for number in (1, 40, 45)]


@pytest.mark.parametrize("kind", ["categories", "enum", "views", "uuid parquet", "uuid feather"])
def test_arrows_newer_types_are_names(tmp_path, kind):
    def save(name, /, **columns):
        if kind.startswith("uuid"):
            columns = {
                key: own if key == "name" else pa.array([each.bytes for each in own], pa.uuid())
                for key, own in columns.items()
            }
            if kind == "uuid parquet":
                pq.write_table(pa.table(columns), tmp_path / name, store_schema=False)  # as DuckDB writes it
            else:
                import_module("pyarrow.feather").write_feather(pa.table(columns), tmp_path / name)
        else:
            dtype = {"categories": pl.Categorical, "enum": pl.Enum([*map(str, IDS), *"xyz"]), "views": pl.String}[kind]
            pl.DataFrame({key: pl.Series([*map(str, own)], dtype=dtype) for key, own in columns.items()}).write_ipc(
                tmp_path / name
            )
        return tmp_path / name

    graph = read_graph(save("edges", source=IDS[:2], target=IDS[1:]), nodes=save("nodes", id=IDS, name=list("xyz")))
    assert edges(graph) == [(str(a), str(b)) for a, b in (IDS[:2], IDS[1:])]
    assert graph.nodes.display_names.tolist() == list("xyz")


@pytest.mark.parametrize(
    "spare", [(1, 2), (1, "x"), ("x" * 3_000_000, ""), ([1], {"a": '\\"' + "[" * 999})], ids=range(4)
)
def test_json_lines_are_read_whatever_else_they_hold(write, spare):
    pairs = [("2024-01-01", "2024-01-02T03:04:05"), ("2024-01-03", "2024-01-01")]
    rows = [{"start": {"id": a}, "end": {"id": b}, "note": note} for (a, b), note in zip(pairs, spare, strict=True)]
    for name in "e.jsonl", "e":
        path = write("\n".join(map(json.dumps, rows)), name)
        assert edges(read_graph(path, source_column="start.id", target_column="end.id")) == pairs


def test_json_lines_whose_names_are_numbers_and_text(write):
    lines = '{"source": 7, "target": 1, "weight": 1}\n{"source": "007", "target": 1, "weight": 0.5}\n'
    assert edges(read_graph(write(lines))) == [("7", "1", 1), ("007", "1", 0.5)]
    with pytest.raises(NbgraphError, match="line 3 is damaged"):
        read_graph(write(lines + '{"source'))


def test_an_edge_index(tmp_path):
    index = np.array([[2, 0], [0, 1]])
    np.savez(tmp_path / "g.npz", edge_index=index, edge_type=[5, 6], edge_weight=[[0.5], [2]], x=np.ones((4, 2)))
    graph = read_graph(tmp_path / "g.npz")
    assert (edges(graph), graph.names) == ([("2", "5", "0", 0.5), ("0", "6", "1", 2)], list("0123"))
    np.savez(tmp_path / "g.npz", edge_index=index, edge_weight=[1])
    with pytest.raises(NbgraphError, match="2 edges, but its weights"):
        read_graph(tmp_path / "g.npz")


def network(kind=nx.MultiDiGraph):
    made = kind()
    made.add_nodes_from([("p1", {"type": "person", "name": "Ada"}), ("c", {"type": "city", "name": "Köln"})])
    made.add_nodes_from([("p2", {"type": "person", "name": "Bob"}), ("c2", {"type": "city", "name": "Ulm"})])
    made.add_edges_from([("p1", "c", {"relation": "in", "weight": 2.0}), ("p2", "c", {"relation": "in"})])
    made.add_edge("p1", "p2", relation="knows", weight=0.5)
    return made


NETWORKS = {
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "links": lambda made, path: path.write_text(json.dumps(nx.node_link_data(made, edges="links"), indent=1)),
    "edges": lambda made, path: path.write_text(json.dumps(nx.node_link_data(made, edges="edges"))),
    "in memory": None,
}


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("directed", [True, False])
def test_networks_keep_their_types_names_and_relations(tmp_path, kind, directed):
    source = network(nx.MultiDiGraph if directed else nx.Graph)
    if NETWORKS[kind]:
        NETWORKS[kind](source, source := tmp_path / "g")
    graph = read_graph(source)
    found = {(*([a, b] if directed else sorted([a, b], reverse=True)), r, w) for a, r, b, w in edges(graph)}
    assert found == {
        ("p1", "c", "in", 2),
        ("p2", "c", "in", 1),
        (*(["p1", "p2"] if directed else ["p2", "p1"]), "knows", 0.5),
    }
    shown = dict(zip(map(graph.nodes.key, range(4)), graph.nodes.display_names.tolist(), strict=True))
    assert shown == {("city", "c"): "Köln", ("city", "c2"): "Ulm", ("person", "p1"): "Ada", ("person", "p2"): "Bob"}
    assert graph.directed == directed


def test_min_weight_drops_a_networks_negative_edges():
    signed = nx.Graph([("a", "b", {"weight": -1}), ("b", "c", {"weight": 2})])
    assert edges(read_graph(signed, min_weight=1)) == [("b", "c", 2)]
    assert signed.edges["a", "b"]["weight"] == -1


def test_from_networkx_keeps_the_order_of_the_nodes_unless_it_is_told_of_types():
    assert Graph.from_networkx(network()).names == list(network())
    assert Graph.from_networkx(network(), node_type="type").nodes.types() == ["city"] * 2 + ["person"] * 2


@pytest.mark.parametrize(
    ("content", "expected", "directed"),
    [
        (
            '% a comment\r\n*Vertices 3\r\n1 "a b"\r\n2 "c"\r\n3 "d"\r\n*Arcs\r\n*Edges\r\n1 2 2.5\r\n',
            [("a b", "c", 2.5)],
            False,
        ),
        ("*Vertices 3\n*Arcs\n3 1\n", [("3", "1")], True),
        ('*Vertices 3\n1 "a"\n*Arcs\n3 1\n', [("3", "a")], True),
        ("*Vertices 2\n*Matrix\n0 0.5\n2.000 0\n", [("1", "2", 0.5), ("2", "1", 2)], True),
        ("*Vertices 5 2\n*Matrix\n1 0 2\n0 3 0\n", [("1", "3", 1), ("1", "5", 2), ("2", "4", 3)], False),
        (
            'graph [ node [ id 1 label "1e5" x 1E3 ] node [ id 2 label "b" ] edge [ source 1 target 2 weight 25e-2 ] ]',
            [("1e5", "b", 0.25)],
            False,
        ),
        (
            "graph [\n node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 ] edge [ source 1 target 2 ] ]",
            [("1", "2")] * 2,
            False,
        ),
        ('{"nodes": [{"name": "a"}, {"name": "b"}], "links": [{"source": 0, "target": 1}]}', [("0", "1")], False),
        ('[["a", 1], ["b", 2]]', [("a", "1"), ("b", "2")], False),
        (
            '{"start": {"id": 1}, "end": {"id": 2}}\n{"start": {"id": 2}, "end": {"id": 3}}\n',
            [("1", "2"), ("2", "3")],
            False,
        ),
    ],
)
def test_as_other_programs_write_them(write, content, expected, directed):
    assert (edges(graph := read_graph(write(content))), graph.directed) == (expected, directed)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("*Vertices 3\n*Edgeslist\n1 2 3\n", "Edgeslist"),
        ('*Vertices 2\n1 "a"\n2 "a"\n*Edges\n1 2\n', "1 different labels"),
        ('{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": 0, "target": 1}]}', "lists 2 nodes"),
        ("*Vertices 2\n*Edges\n1 2\n*Partition\n1\n2\n", "cannot read.*Partition"),
        ("<graphml><graph>", "damaged"),
        ("<graphml><graph><hyperedge/></graph></graphml>", "cannot read.*hyperedges"),
        (
            '<graphml><graph><node id="a"><graph><edge source="b" target="c"/></graph></node></graph></graphml>',
            "nested",
        ),
        ("@prefix e: <http://e/> .\ne:a e:b\n", "damaged"),
        (pickle.dumps(PAIRS), "pickle"),
        (np.arange(999).tobytes(), "binary file"),
    ],
)
def test_faulty_files_are_named(write, content, message):
    with pytest.raises(NbgraphError, match=message):
        read_graph(write(content))


DEFAULTS = {
    "graphml": """<graphml><key id="w" attr.name="weight" attr.type="double"><default>5</default></key>
        <key id="t" for="node" attr.name="type"><default>user</default></key>
        <key id="n" for="node" attr.name="name"><default/></key>
        <graph><node id="a"/><node id="b"><data key="t">item</data></node><node id="c"/>
        <edge source="b" target="a"><data key="w">2</data></edge><edge source="b" target="c"/></graph></graphml>""",
    "gexf": """<gexf xmlns="http://gexf.net/1.3" version="1.3"><graph>
        <attributes class="edge"><attribute id="w" title="weight" type="float"><default>5</default></attribute>
        </attributes><attributes class="node"><attribute id="t" title="type" type="string"><default>user</default>
        </attribute></attributes><nodes><node id="a"/><node id="c"/>
        <node id="b"><attvalues><attvalue for="t" value="item"/></attvalues></node></nodes>
        <edges><edge source="b" target="a" weight="2"/><edge source="b" target="c"/></edges></graph></gexf>""",
}


@pytest.mark.parametrize("kind", DEFAULTS)
def test_an_absent_attribute_has_its_default(write, kind):
    graph = read_graph(write(gzip.compress(DEFAULTS[kind].encode())))
    assert sorted(graph.weights) == [2, 5]
    assert dict(zip(graph.names, graph.nodes.types(), strict=True)) == {"a": "user", "b": "item", "c": "user"}
    assert graph.nodes.display_names is None


def test_the_modes_of_a_pajek_network_are_types(write):
    for section in "*Matrix\n1\n1\n", "*Edges\n1 3\n2 3\n":
        graph = read_graph(write("*Vertices 3 2\n" + section))
        assert dict(zip(graph.names, graph.nodes.types(), strict=True)) == {"1": "mode1", "2": "mode1", "3": "mode2"}


def test_other_binary_formats_are_named(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"network": np.eye(2)})
    FRAME.to_sql("edges", database := sqlite3.connect(tmp_path / "b"))
    database.close()
    zipped(tmp_path / "c", one="a b", two="c d")
    for name, message in {"a.mat": "MATLAB", "b": "SQLite", "c": "several files: one, two"}.items():
        with pytest.raises(NbgraphError, match=message):
            read_graph(tmp_path / name)


def test_rdf(write, notes):
    lines = '<e:a> <e:r> <e:b> .\n<e:a> <e:name> "A b . c"@en .\n_:x <e:r> <e:a> .\n'
    assert edges(read_graph(write(lines))) == [("<e:a>", "<e:r>", "<e:b>"), ("_:x", "<e:r>", "<e:a>")]
    assert "left out 1 triple" in notes.text
    turtle = write("@prefix e: <e:> .\ne:a a e:T ; e:r [ e:r e:b ], 5 .\n", "g.ttl")
    assert sorted(read_graph(turtle).names) == ["<e:T>", "<e:a>", "<e:b>", "_:g-1"]


def test_relative_iris_stay_as_written(write):
    written = ["<#me>", "<b>", "<../b>", "<../../b>", "</b>", "<>", "<http://e/a/../b>", "<//e/b>"]
    graph = read_graph(write(f"@prefix : <#> .\n:ann :knows {', '.join(written)} .\n"))
    assert edges(graph) == [("<#ann>", "<#knows>", each) for each in written]


def test_sif(write):
    graph = read_graph(write("a b\tpp\tc\td\nalone\nc\tpd\td\n", "g.sif"))
    assert (edges(graph), graph.names[3]) == ([("a b", "pp", "c"), ("a b", "pp", "d"), ("c", "pd", "d")], "alone")
    assert edges(read_graph(write(table("", PAIRS, " "), "pairs.sif"))) == PAIRS


STORED = {
    "a stored zero": ([1, 1, 0], [0, 1, 0], [1, 0, 2]),
    "repeats": ([1, 1, 2], [0, 0, 1], [1, 1, 0]),
    "rounding": ([0.1 + 0.2, 0.3], [0, 1], [1, 0]),
    "six digits": ([1 / 3, 0.333333], [0, 1], [1, 0]),
}


@pytest.mark.parametrize("case", STORED)
@pytest.mark.parametrize("directed", [False, True])
def test_direction_does_not_depend_on_how_a_matrix_was_stored(tmp_path, case, directed):
    values, rows, columns = STORED[case]
    matrix = scipy.sparse.coo_array(([values[0] * (1 + directed / 100), *values[1:]], (rows, columns)), (3, 3))
    scipy.sparse.save_npz(tmp_path / "m.npz", matrix)
    scipy.io.mmwrite(tmp_path / "m.mtx", matrix, symmetry="general")
    for graph in map(read_graph, (matrix, tmp_path / "m.npz", tmp_path / "m.mtx")):
        total = graph.edge_count if graph.weights is None else graph.weights.sum()
        assert (graph.directed, total) == (directed, pytest.approx(matrix.sum() / (2 - directed), 1e-5))


def test_a_rectangular_matrix_has_two_types():
    matrix = scipy.sparse.csr_array([[0, 2, 0], [0, 0, 0]])
    graph = Graph.from_scipy(matrix, names=(["a", "b"], [7, 8, 9]), types=("user", "item"))
    assert (typed_edges(graph), graph.names) == ([(("user", "a"), ("item", "8"))], list("ab789"))
    assert nbgraph.train(matrix, dim=4, epochs=1).types == ["row"] * 2 + ["column"] * 3
