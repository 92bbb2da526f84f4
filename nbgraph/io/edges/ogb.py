"""Reads the folder of an Open Graph Benchmark data set, as downloaded and unzipped."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.edges.batches import Batch, numbered_edges, numbered_nodes, weights_from
from nbgraph.io.tabular.binary_files import load_numpy
from nbgraph.io.tabular.kernels import COMMA, Syntax
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, TEXT_OPTIONS, Reading, row_place
from nbgraph.io.tabular.rows import Fields, Text
from nbgraph.io.tabular.streams import open_stream


def is_ogb(folder: Path) -> bool:
    raw = folder / "raw" if (folder / "raw").is_dir() else folder
    return any((raw / "relations").glob("*___*___*")) or bool(_table(raw, "edge")) or (raw / "data.npz").is_file()


def read_ogb(reading: Reading, folder: Path) -> Iterator[Batch]:
    if not is_ogb(folder):
        raise InputError(f"{folder} is not an OGB data set: it has no raw/edge.csv.gz.")
    raw = folder / "raw" if (folder / "raw").is_dir() else folder
    typed = sorted((raw / "relations").glob("*___*___*"))
    reading.refuse_options("an OGB data set", *COLUMN_OPTIONS, *TEXT_OPTIONS)
    reading.how.append("OGB data set")
    if reading.options.directed is None:
        reading.remarks.append("the folder does not say whether edges are directed (--directed would make them so)")
    if typed:
        if reading.options.bipartite:
            reading.refuse_options("an OGB data set whose nodes have types", "bipartite")
        yield from _typed_edges(reading, typed)
    elif edges := _table(raw, "edge"):
        yield from _nodes(raw, _whole_column(_table(raw, "num-node-list") or raw / "num-node-list.csv.gz"))
        yield from _plain_edges(reading, raw, edges)
    else:
        yield from _binary_edges(raw / "data.npz")


def _nodes(raw: Path, counts: np.ndarray) -> Iterator[Batch]:
    if len(counts) != 1:
        raise InputError(f"{raw} holds {len(counts):,} separate graphs, and nbgraph embeds the nodes of one.")
    return numbered_nodes(str(raw), 0, int(counts[0]))


def _plain_edges(reading: Reading, raw: Path, edges: Path) -> Iterator[Batch]:
    weights = relations = None
    if (path := _table(raw, "edge_weight")) and reading.options.weight_column != NONE:
        weights = weights_from(_whole_column(path), row_place(str(path), 0), None, reading.drops_negatives)
        reading.weighted = True
    if (path := _table(raw, "edge_reltype")) and reading.options.relation_column != NONE:
        relations = _whole_column(path).astype(np.int64)
    start = 0
    for names in _pairs(edges, *(len(each) for each in (weights, relations) if each is not None)):
        part = slice(start, start := start + len(names) // 2)
        named = None if relations is None else Fields.from_integers(relations[part])
        yield Batch(names, {"weights": None if weights is None else weights[part], "relations": named})


def _typed_edges(reading: Reading, folders: list[Path]) -> Iterator[Batch]:
    """Read a folder for each relation, named source type___relation___target type."""
    triples = [folder.name.split("___", 2) for folder in folders]
    distinct = len({relation for _, relation, _ in triples}) == len(triples)
    for folder, (source_type, relation, target_type) in zip(folders, triples, strict=True):
        name, reading.states_types = relation if distinct else folder.name, True
        for names in _pairs(_table(folder, "edge") or folder / "edge.csv.gz"):
            count = len(names) // 2
            relations = None if reading.options.relation_column == NONE else Fields.repeated(name, count)
            types = Fields.repeated(source_type, count).interleave(Fields.repeated(target_type, count))
            yield Batch(names, {"relations": relations, "types": types})


def _binary_edges(path: Path) -> Iterator[Batch]:
    with path.open("rb") as stream:
        saved = load_numpy(str(path), stream, ".npz", only=("edge_index", "num_nodes_list"))
    if len(saved) < 2:
        raise InputError(f"{path} lacks edge_index or num_nodes_list. Download the data set again.")
    yield from _nodes(path.parent, saved["num_nodes_list"])
    sources, targets = saved["edge_index"]
    yield from numbered_edges(sources, targets)


def _pairs(path: Path, *promised: int) -> Iterator[Fields]:
    """Yield an edge file's node names. Raise if its edge count differs from `promised` or from num-edge-list."""
    listed, count = _table(path.parent, "num-edge-list"), 0
    for names in _fields(path, 2):
        count += len(names) // 2
        yield names
    for expected in (*promised, *([int(_whole_column(listed).sum())] if listed else [])):
        if count != expected:
            cause = f"{path} has {count:,} edges, but the files beside it have {expected:,}."
            raise InputError(f"{cause} Download it again.")


def _whole_column(path: Path) -> np.ndarray:
    values = np.concatenate([fields.numbers()[0] for fields in _fields(path, 1)])
    if not (good := np.isfinite(values)).all():
        raise InputError(f"{path}, row {good.argmin() + 1}: expected a number. Download the data set again.")
    return values


def _fields(path: Path, width: int) -> Iterator[Fields]:
    with open_stream(str(path)) as stream:
        for rows in Text(str(path), stream, "utf-8").rows(Syntax(COMMA)):
            if (wrong := rows.widths != width).any():
                raise InputError(f"{rows.place(int(wrong.argmax()))}: expected {width} numbers. Download it again.")
            yield rows.names(*range(width))


def _table(folder: Path, name: str) -> Path | None:
    return next((path for suffix in (".csv.gz", ".csv") if (path := folder / (name + suffix)).is_file()), None)
