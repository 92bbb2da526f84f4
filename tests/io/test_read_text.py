"""Edge lists as text: what is read, what is refused, and what the note says."""

import bz2
import gzip
import io
import json
import lzma
import re
import sys

import networkx as nx
import numpy as np
import pytest

from helpers.reading import edges
from nbgraph import NbgraphError, read_graph
from nbgraph.io.tabular import rows


def saved_otherwise(data):
    yield data
    yield gzip.compress(data, mtime=0)
    lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()
    yield b"\xef\xbb\xbf" + b"\r\n".join(lines) + b"\r\n\r\n"
    yield b"\r".join(lines)


def test_real_files_however_they_are_saved(inputs, write):
    cases = [json.loads(line) for line in (inputs / "expected.jsonl").read_text("utf-8").splitlines()]
    assert cases
    for case in cases:
        path, options = inputs / case["file"], {flag.removeprefix("--"): True for flag in case["args"]}
        for data in saved_otherwise(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()):
            if "refused" in case:
                with pytest.raises(NbgraphError, match=case["refused"]):
                    read_graph(write(data, path.name), **options)
                continue
            graph = read_graph(write(data, path.name), **options)
            found = {"nodes": graph.node_count, "edges": graph.edge_count, "weighted": graph.weights is not None}
            assert found == {key: case[key] for key in found}, case
            assert graph.names == case.get("names", graph.names), case


@pytest.mark.parametrize(("name", "relations"), [("wn18rr", 11), ("umls", 46), ("fb15k-237", 237)])
def test_knowledge_graphs_need_an_edge_model_or_a_flag(data, name, relations):
    path = data / name / "train.tsv.gz"
    assert len(read_graph(path, method="complex").relation_names) == relations
    with pytest.raises(NbgraphError, match="--relation-column 2"):
        read_graph(path, method="deepwalk")


PAIRS = [("a", "b"), ("b", "c")]
WEIGHTED = [("a", "b", 1.5), ("b", "c", 2.0)]
TRIPLES = [("a", "r", "b"), ("b", "s", "c")]
READ = {
    "runs of blanks": ("  a \t b\nb   c  \n", {}, PAIRS),
    "tabs on some lines only": ("a\tb\nb c\nc\td\n", {}, [*PAIRS, ("c", "d")]),
    "aligned by tabs": ("a\t\tb\nb\tc\n", {}, PAIRS),
    "spaces after commas": ("a, b\nb , c\n", {}, PAIRS),
    "trailing delimiters": ("a,b,\nb,c,\n", {}, PAIRS),
    "bars": ("a|b\nb|c\n", {}, PAIRS),
    "another delimiter": ("a:b\nb:c\n", {"delimiter": ":"}, PAIRS),
    "commas within tabs": ("a, b\tc d\n", {}, [("a, b", "c d")]),
    "quotes keep spaces": ('" a","b "\n', {}, [(" a", "b ")]),
    "quotes among spaces": ('"a b" "c"\n', {}, [("a b", "c")]),
    "quotes within a name": ('"Al" Y\t5"\n"x\ty\nz\tw"\n', {}, [('"Al" Y', '5"'), ('"x', "y"), ("z", 'w"')]),
    "comments anywhere": ('% one "\na b # two\n#three\n\nb c\n', {}, PAIRS),
    "hashtags": ("#a,#b\n", {"comment": "none"}, [("#a", "#b")]),
    "hashtags as targets": ("# tags\na #b\n", {}, [("a", "#b")]),
    "percent-encoded": ("# x\n%C3\t%C4\n", {"comment": "#"}, [("%C3", "%C4")]),
    "columns in another order": ("Weight,TO,from\n1.5,b,a\n2,c,b\n", {}, WEIGHTED),
    "spelled-out header": ("Source ID,Target ID,Weight (kg)\na,b,1.5\nb,c,2\n", {}, WEIGHTED),
    "paired header": ("GENE_A\tGENE_B\na\tb\nb\tc\n", {}, PAIRS),
    "a pair of genes": ("BRCA1\tBRCA2\na\tb\n", {}, [("BRCA1", "BRCA2"), ("a", "b")]),
    "a pair of nodes": ("node1 node2\nnode3 node4\n", {}, [("node1", "node2"), ("node3", "node4")]),
    "unknown header over numbers": ("who,whom\n1,2\n", {}, [("1", "2")]),
    "unknown header, declared": ("who,whom\na,b\nb,c\n", {"header": True}, PAIRS),
    "header denied": ("from,to\n", {"header": False}, [("from", "to")]),
    "header in a comment": ("#node1\tnode2\tweight\na\tb\t1.5\nb\tc\t2\n", {}, WEIGHTED),
    "header repeated": ("source,target\na,b\n\ufeffsource,target\nb,c\n", {}, PAIRS),
    "pandas' index": (",who,whom,weight\n0,a,b,1.5\n1,b,c,2\n", {}, WEIGHTED),
    "title with commas": ("Friends, 2024, all\nsource\ttarget\na\tb\nb\tc\n", {}, PAIRS),
    "title among spaces": ("My friends\n\nsource target\na b\nb c\n", {}, PAIRS),
    "title over an unknown header": ("Routes\nwho,whom,km\na,b,3\nb,c,4\n", {}, PAIRS),
    "named columns": ("x,n,y\nb,1.5,a\nc,2,b\n", {"source_column": "Y", "weight_column": "n"}, WEIGHTED),
    "numbered columns": ("b,x,a\nc,x,b\n", {"source_column": 3, "target_column": 1}, PAIRS),
    "decimal commas among spaces": ("a b 1,5\nb c 2,0\n", {}, WEIGHTED),
    "decimal commas in quotes": ('a,b,"1,5"\nb,c,2\n', {}, WEIGHTED),
    "decimal commas by semicolons": ("a;b;1,500\nb;c;2\n", {}, WEIGHTED),
    "weights, then times": ("a b 1.5 1600000000\nb c 2 1600000001\n", {}, WEIGHTED),
    "weights refused": ("a b -1\nb c\n", {"weight_column": "none"}, PAIRS),
    "triples for an edge model": ("a r b\nb s c\n", {"method": "transe"}, TRIPLES),
    "triples by flag": ("a r b\nb s c\n", {"relation_column": 2}, TRIPLES),
    "triples of numbers": ("1 0 2\n2 0 3\n", {"method": "complex"}, [("1", "0", "2"), ("2", "0", "3")]),
    "relation last": ("a b r\nb c s\n", {"relation_column": 3, "method": "complex"}, TRIPLES),
    "triples by header": ("Subject,Predicate,Object\na,r,b\nb,s,c\n", {"method": "deepwalk"}, TRIPLES),
    "triples by initials": ("h,r,t\na,r,b\nb,s,c\n", {}, TRIPLES),
    "dot takes weights": ("a b 1.5\nb c 2\n", {"method": "dot"}, WEIGHTED),
    "no relation by flag": ("a b 1.5\nb c 2\n", {"method": "complex", "relation_column": "none"}, WEIGHTED),
    "Gephi's Type": ("Source,Target,Type,Id\na,b,Undirected,0\nb,c,Undirected,1\n", {"method": "complex"}, PAIRS),
    "adjacency list": ("# x\na b\nb c\nc\n", {"input_format": "adjlist"}, PAIRS),
    "latin-1": ("Köln,b\n".encode("latin-1"), {"encoding": "latin-1"}, [("Köln", "b")]),
    "utf-16": ("from\tto\r\nKöln\tb\r\n".encode("utf-16"), {"encoding": "utf-16"}, [("Köln", "b")]),
}


@pytest.mark.parametrize("case", READ)
def test_read(write, case):
    content, options, expected = READ[case]
    assert edges(read_graph(write(content), **options)) == expected


NUMBERED_TRIPLES = "".join(f"{node} {node % 3} {node * 7 % 100}\n" for node in range(100))
REFUSED = {
    "long row": ("a,b\nb,c\nSmith, J,d\n", {}, "line 3.*3 fields, not 2"),
    "missing weight": ("a,b,1\nb,c,2\nc,d,\n", {}, "line 3.*--weight-column none"),
    "empty relation": ("from,rel,to\na,,c\n", {}, "line 2, column 2.*empty"),
    "open quote": ('a,b\nb,c\n"c,d\nd,e\n', {}, "line 3.*quote"),
    "line after a quoted break": ('"a\nb",c\nd,e\nf\n', {}, "line 4"),
    "word for a weight": ("a b heavy\nb c 1\n", {}, "line 1.*'heavy'"),
    "huge weight": ("a b 1e39\n", {}, "line 1.*outside"),
    "tiny weight": ("a b 1e-999\n", {}, "line 1.*outside"),
    "thousands or decimals": ("a\tb\t1,234\n", {}, "1234 or 1.234"),
    "both marks": ("a;b;1.234\nb;c;1,5\n", {}, "line 2.*decimal mark"),
    "Unix times": ("a b 1600000000\n", {}, "times.*--weight-column none"),
    "years": ("a b 1999\nb c 2004\n", {}, "times.*--weight-column 3"),
    "triples for walks": ("a r b\n", {"method": "node2vec"}, "--relation-column 2"),
    "numbered triples for walks": (NUMBERED_TRIPLES, {}, "--relation-column 2"),
    "ratings by header": ("user,item,rating\n1,2,5\n", {"method": "complex"}, "rating.*--relation-column"),
    "ratings with no header": ("1,10,5\n2,11,5\n", {"method": "complex"}, "--relation-column none"),
    "relation last": ("a b likes\nb c likes\n", {"method": "complex"}, "--relation-column 3"),
    "header or edge": ("go,to\nfrom,to\n", {}, "line 2.*--no-header"),
    "comment or edge": ("a,#b\n#b,c\n", {}, "line 2.*--comment none"),
    "unknown column": ("from,to,score\na,b,1\n", {"weight_column": "scor"}, "Did you mean 'score'"),
    "column past the end": ("a,b\n", {"weight_column": 3}, "1 to 2"),
    "one column twice": ("a,b\n", {"source_column": 1, "target_column": 1}, "both name column 1"),
    "a limit with no weights": ("a,b\n", {"min_weight": 1}, "--min-weight needs weights"),
    "nothing heavy enough": ("a,b,1\n", {"min_weight": 2}, "no edges left"),
    "unmarked adjacency list": ("1 2 3 4\n2 1\n3 1\n", {}, "--input-format adjlist"),
    "adjacency matrix": (",a,b,c\na,0,1,1\nb,1,0,0\nc,1,0,0\n", {}, "adjacency matrix"),
    "bare adjacency matrix": ("0 1 1 0\n1 0 0 0\n1 0 0 1\n0 0 1 0\n", {}, "adjacency matrix"),
    "GML": ("graph [\n  node [\n", {}, "GML"),
    "JSON": ('{"a": ["b"],\n"b": ["c"]}', {}, "JSON"),
    "utf-16 unannounced": ("a,b\n".encode("utf-16-le"), {}, "line 1.*--encoding"),
    "bad byte far down": (b"a,b\n" * 200_000 + b"\xff,b\n", {}, "line 200001.*--encoding"),
    "unknown encoding": ("a,b\n", {"encoding": "hex"}, "--encoding must"),
    "long delimiter": ("a::b\n", {"delimiter": ":" * 9}, "--delimiter must"),
    "unknown method": ("a,b\n", {"method": "complx"}, "--method must"),
    "unknown attribute": ("a b {}\n", {"weight_column": "km"}, "km names no attribute"),
    "too many columns": ("a," * 20_000, {}, "10,000 columns"),
    "empty": ("", {}, "no edges"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(write, case):
    content, options, message = REFUSED[case]
    with pytest.raises(NbgraphError, match=f"(?s){message}"):
        read_graph(write(content), **options)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_archives_open_by_content_and_must_be_whole(write, module):
    packed = module.compress("".join(f"n{node}\tn{node + 1}\n" for node in range(5000)).encode())
    assert read_graph(write(packed)).edge_count == 5000
    for damaged in (packed[:-5], packed[: len(packed) // 2], packed[:40] + bytes(20) + packed[60:]):
        with pytest.raises(NbgraphError, match=r"edges\.txt is truncated or damaged"):
            read_graph(write(damaged))


@pytest.mark.parametrize(("start", "filler", "message"), [(b"a,b\n", b"x", "16 MiB"), (b'a,b\n"', b"c,d\n", "quote")])
def test_an_endless_row_is_refused(monkeypatch, start, filler, message):
    class Endless(io.RawIOBase):
        pending = start

        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = (self.pending + filler * len(buffer))[: len(buffer)]
            self.pending = b""
            return len(buffer)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    with pytest.raises(NbgraphError, match=f"standard input, line 2.*{message}"):
        read_graph("-")


def test_many_chunks_keep_their_order(write, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_BYTES", 999)
    monkeypatch.setattr(rows, "HEAD_BYTES", 999)
    drawn = np.random.default_rng(0).integers(1, 500, (4000, 4)).tolist()
    expected = [(f"n{source}", f"r{relation}", f"a longer name {target}", w) for source, relation, target, w in drawn]
    text = "head,relation,tail,weight\n" + "".join(",".join(map(str, edge)) + "\n" for edge in expected)
    assert edges(read_graph(write(text))) == expected


def test_files_and_standard_input_make_one_graph(write, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"b\tc\n", mtime=0))))
    graph = read_graph([write("from,to\na,b\n"), write("", "empty"), "-"])
    assert (edges(graph), graph.names) == (PAIRS, ["a", "b", "c"])
    assert not sys.stdin.closed


def test_files_must_agree(write):
    with pytest.raises(NbgraphError, match=r"two has weights.*one has not"):
        read_graph([write("a b\n", "one"), write("a b 2\n", "two")])


@pytest.mark.parametrize(("paths", "message"), [("absent.csv", "no file absent"), ([], "No file"), ([1.5], "path")])
def test_bad_paths(paths, message):
    with pytest.raises(NbgraphError, match=message):
        read_graph(paths)


def test_light_edges_go_and_their_nodes_stay(write, notes):
    path = write("a b 0.7\nb c 0\nc d 0.5\n")
    assert read_graph(path).edge_count == 2
    graph = read_graph(path, min_weight=0.7, bipartite=True)
    assert (graph.edge_count, graph.node_count) == (1, 6)
    assert "Dropped 1 edge of weight zero" in notes.text
    assert "Dropped 2 edges under --min-weight 0.7" in notes.text


def test_the_note_is_one_line_on_how_the_file_was_read(write, notes):
    graph = read_graph(write("user;item;rating\n1;1;5\n"), bipartite=True)
    (note,) = (message for message in notes.messages if message.startswith("Read"))
    assert re.fullmatch(r".*semicolon.*source = user, target = item.*'1' to '1'.*rating \(--weight-column.*", note)
    assert [graph.nodes.key(row) for row in range(2)] == [("user", "1"), ("item", "1")]
    assert graph.reading == {"bipartite": True}


@pytest.mark.parametrize(
    ("content", "options", "directed", "nodes"),
    [
        ("% asym unweighted\n1 1\n", {}, True, 1),
        ("% asym unweighted\n1 1\n", {"directed": False}, False, 1),
        ("% bip positive\n1 1\t2 1600000000\n", {}, False, 2),
        ("Source,Target,Type\na,b,Directed\n", {}, True, 2),
        ("Source,Target,Type\na,b,Directed\nb,a,Undirected\n", {}, False, 2),
        ("# Directed graph\na b\n", {}, False, 2),
        ("a b\n", {"directed": True}, True, 2),
    ],
)
def test_what_a_file_says_of_itself(write, content, options, directed, nodes):
    graph = read_graph(write(content), **options)
    assert (graph.directed, graph.node_count) == (directed, nodes)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_what_networkx_writes(tmp_path, delimiter):
    source = nx.Graph(
        [("a", "b"), ("b", "c", {"km": 3, "weight": np.float64(2.5)}), ("c", "d", {"weight": 4, "x": "y"})]
    )
    source.add_node("alone")
    nx.write_edgelist(source, tmp_path / "edges", delimiter=delimiter)
    assert edges(read_graph(tmp_path / "edges")) == list(source.edges(data="weight", default=1))
    assert edges(read_graph(tmp_path / "edges", weight_column="km")) == list(source.edges(data="km", default=1))
    nx.write_adjlist(source, tmp_path / "g.adjlist.gz", delimiter=delimiter)
    graph = read_graph(tmp_path / "g.adjlist.gz")
    assert (edges(graph), graph.names) == (list(source.edges), list(source))
