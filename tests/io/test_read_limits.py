"""Small files that would take much memory or time are read or refused at once, by a process with 2 GB."""

import io
import json
import re
import subprocess
import sys
import zipfile
from importlib import import_module

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from nbgraph import NbgraphError, read_graph
from nbgraph.io.tabular import binary_files, streams

PROGRAM = """
import json, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
import nbgraph
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        said = f"{nbgraph.read_graph(path).edge_count} edges"
    except nbgraph.NbgraphError as error:
        said = str(error)
    print(json.dumps([path, [said, time.process_time() - start]]), flush=True)
"""
DEEP = 100_000
TURTLE = "@prefix : <e:> .\n"
ROW = '{"source": 1, "target": 2}\n'


def bomb(start, filler):
    """Return zstd that expands to 4 GB."""
    compress = import_module(streams._ZSTD).compress
    return compress(start.encode("latin-1")) + compress(filler.encode() * ((1 << 22) // len(filler))) * 1000


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def workbook(far_sheet, first="Edges"):
    book = openpyxl.Workbook()
    book.active.title = first
    book.active.append(["source", "target"]), book.active.append(["a", "b"]), book.create_sheet("Notes")
    book[far_sheet]["CU1000000"] = "stray"
    book[first]["XFD1000000"].number_format = "0.0"  # which has no value, and so costs nothing
    return saved(book.save)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def open_document(gap):
    def row(*words, before=""):
        cells = (
            f'<table:table-cell office:value-type="string"><text:p>{word}</text:p></table:table-cell>' for word in words
        )
        return f"<table:table-row>{before}{''.join(cells)}</table:table-row>"

    blanks = '<table:table-cell table:number-columns-repeated="98"/>'
    empty = f'<table:table-row table:number-rows-repeated="1000000">{blanks}</table:table-row>'
    rows = row("source", "target") + row("a", "b") + empty + row("stray", before=blanks) * gap
    content = f'<office:document-content><table:table table:name="Edges">{rows}</table:table></office:document-content>'
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def promise(count):
    header = {"descr": "<i8", "fortran_order": False, "shape": (count, 2)}
    return saved(lambda file: np.lib.format.write_array_header_1_0(file, header))


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
MATRIX = {"format": "coo", "shape": [10**8] * 2, "data": [1], "row": [0], "col": [1]}
CASES = {
    "unused.xlsx": (lambda: workbook("Notes"), "^1 edges"),
    "several.xlsx": (lambda: workbook("Notes", "Sheet1"), "several sheets"),
    "used.xlsx": (lambda: workbook("Edges"), "row 1,000,000 and column 99.*limit"),
    "blank.ods": (lambda: open_document(gap=False), "^1 edges"),
    "far.ods": (lambda: open_document(gap=True), "row 1,000,003 and column 99.*limit"),
    "terms.ttl": (lambda: TURTLE + ":a :b " + "<<( :a :b # )>>\n" * DEEP + ":c" + " )>>" * DEEP + " .", "nested"),
    "terms.nt": (lambda: "<e:a> <e:b> " + "<<( <e:a> <e:b> " * DEEP + "<e:c>" + " )>>" * DEEP + " .", "nested"),
    "many-terms.ttl": (lambda: TURTLE + ":a :b <<( :a :b :c )>> .\n" * 3000, "^3000 edges"),
    "blank-nodes.ttl.zst": (lambda: bomb(TURTLE + ":a :b ", "[a"), "nested"),
    "comment.ttl.zst": (lambda: bomb(TURTLE + "#", "x"), "limit"),
    "blanks.ttl.zst": (lambda: bomb(TURTLE, " "), "limit"),
    "entities.graphml": (
        lambda: f'<!DOCTYPE g [<!ENTITY e0 "ha">{ENTITIES}]>\n<graphml>&e10;</graphml>',
        "expand too far",
    ),
    "deep.graphml": (lambda: "<graphml>" + "<a>" * DEEP, "nested"),
    "deep.gml": (lambda: "graph [ " + "a [ " * DEEP, "nested"),
    "deep.json": (lambda: "[" * DEEP + "]" * DEEP, "nested"),
    "deep.jsonl": (lambda: ROW + '{"note": ' + "[\n" * DEEP + "]" * DEEP + "}", "nested"),
    "keys.jsonl": (lambda: "".join(f'{ROW[:-2]}, "by": {{"k{n}": 1}}}}\n' for n in range(20_000)), "^20000 edges"),
    "vertices.net": (lambda: "*Vertices 2000000000\n*Edges\n1 2\n", "limit"),
    "rows.mtx": (lambda: "%%MatrixMarket matrix coordinate pattern general\n2000000000 2000000000 1\n1 2\n", "limit"),
    "rows.npz": (lambda: saved(lambda file: np.savez(file, **MATRIX)), "limit"),
    "promise.npy": (lambda: promise(10**9), "too large"),
    "promise.npz": (lambda: zipped({"edges.npy": promise(10**9)}), "too large"),
    "line.csv.zst": (lambda: bomb("a,b\n", "x"), "limit"),
    "large.json.zst": (lambda: bomb('[["a", "b"]', " "), "limit"),
    "large.graphml.zst": (lambda: bomb("<graphml>", " "), "limit"),
    "large.jsonl.zst": (lambda: bomb("", ROW), "limit|too large"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("needs Linux's limit on memory")
    folder = tmp_path_factory.mktemp("limits")
    for name, (make, _) in CASES.items():
        (folder / name).write_bytes(made.encode() if isinstance(made := make(), str) else made)
    read_graph(folder / "blank.ods"), read_graph(folder / "many-terms.ttl")  # compiles the kernels
    command = [sys.executable, "-c", PROGRAM, *CASES]
    return dict(map(json.loads, subprocess.check_output(command, cwd=folder, text=True, timeout=120).splitlines()))


@pytest.mark.parametrize("name", CASES)
def test_under_a_cap_on_memory_and_time(outcomes, name):
    said, seconds = outcomes[name]
    assert re.search(CASES[name][1], said)
    assert said.endswith(" edges") or name in said
    assert seconds < 8


def compressed_stream(file):
    batch = pa.record_batch({"source": np.zeros(10_000, int), "target": np.ones(10_000, int)})
    with pa.ipc.new_stream(file, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        for _ in range(10):
            writer.write_batch(batch)


def test_only_what_is_loaded_whole_is_limited_in_size(write, monkeypatch):
    for module in streams, binary_files:
        monkeypatch.setattr(module, "usable_memory", lambda: 1_000_000)
    compress = import_module(streams._ZSTD).compress
    assert read_graph(write(compress(b"a b\nb c\n" * 200_000))).edge_count == 400_000
    starts = b"PAR1\0", b"ARROW1\0", b"\x93NUMPY", b"PK\3\4", b"<gexf>", b"graph [", b"*Vertices 1\n"
    arrays = saved(lambda file: np.savez_compressed(file, edges=np.zeros((100_000, 2), int)))
    for content in *(compress(start + b" " * 1_000_000) for start in starts), arrays, saved(compressed_stream):
        with pytest.raises(NbgraphError, match=r"large is loaded whole.*limit"):
            read_graph(write(content, "large"))
