"""`Batch`, the form in which the reader of every format yields edges, and helpers that fill its columns."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import FLOAT32, Graph, edge_columns, first_invalid_weight
from nbgraph.io.tabular.reading import NONE, TYPE_OPTIONS, Place, Reading
from nbgraph.io.tabular.rows import DecimalMarks, Fields
from nbgraph.nodes import MAX_NODES
from nbgraph.system.blocks import slices
from nbgraph.system.machine import usable_memory

BATCH_EDGES = 1 << 16
_NODE_BYTES = 128  # about what a name takes while the hash table grows
_TRUTHS = {spell(word): float(word == "true") for word in ("true", "false") for spell in (str, str.title, str.upper)}
_CURE = "Correct it, or pass --weight-column none to read no weights."


class Batch(NamedTuple):
    """Edges whose nodes are not yet numbered. `sources` and `targets` index `names`; a name on no edge is a node too.

    `columns` has the other edge columns of `Graph` by name, and any "extra" one. Each is an array, or text that is yet
    to be numbered, or None. "types" has two strings per edge: its source's type and its target's.
    """

    names: Fields
    columns: Mapping[str, Any] = {}
    sources: slice | np.ndarray = np.s_[0::2]
    targets: slice | np.ndarray = np.s_[1::2]


def end_types(reading: Reading, sources: Fields | None, targets: Fields | None) -> Fields | None:
    """Interleave the source and target type columns. An end with no such column takes its heading as its type."""
    if (given := targets if sources is None else sources) is None:
        return None
    reading.states_types = any(reading.given.get(option, NONE) != NONE for option in TYPE_OPTIONS)
    source, target = (
        Fields.repeated(heading or name, len(given)) if own is None else own
        for own, heading, name in zip((sources, targets), reading.end_headings, reading.end_names, strict=True)
    )
    return source.interleave(target)


def graph_batch(reading: Reading, graph: Graph) -> Batch:
    """Turn a graph that another library has parsed into one batch."""
    reading.weighted, reading.directed, reading.folded = graph.weights is not None, graph.directed, graph.folded
    reading.nodes = graph.nodes if graph.nodes.type_names or graph.nodes.display_names else None
    columns = {name: values for name, values in edge_columns(graph).items() if name not in ("sources", "targets")}
    if graph.relations is not None:
        columns["relations"] = Fields.from_strings(graph.relation_names).take(graph.relations)
    return Batch(Fields.from_names(graph.nodes.names), columns, graph.sources, graph.targets)


def numbered_edges(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> Iterator[Batch]:
    """Yield edges between nodes whose names are whole numbers."""
    for part in slices(len(sources), BATCH_EDGES):
        names = Fields.from_integers(np.column_stack([sources[part], targets[part]]).ravel())
        yield Batch(names, {"weights": None if weights is None else weights[part]})


def numbered_nodes(file: str, first: int, count: int) -> Iterator[Batch]:
    """Yield nodes named by consecutive numbers, for formats that list them whether or not they have edges."""
    if count > (limit := min(MAX_NODES, int(usable_memory()) // _NODE_BYTES)):
        raise InputError(f"{file} declares {count:,} nodes, and the limit on this machine is {limit:,}.")
    for start in range(first, first + count, BATCH_EDGES):
        numbers = np.arange(start, min(start + BATCH_EDGES, first + count))
        yield Batch(Fields.from_integers(numbers), sources=np.s_[:0], targets=np.s_[:0])


def weights_from(
    found: Fields | np.ndarray, place: Place, decimals: DecimalMarks | None = None, drops_negatives: bool = False
) -> np.ndarray:
    """Return a column of numbers or of text as float32 weights, or raise at the first that is invalid. With
    `drops_negatives`, a negative weight becomes zero, so that its edge is dropped later.
    """
    values, marks = found.numbers() if isinstance(found, Fields) else (found, None)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{place(0)}: the weights are {values.dtype}, not real numbers. {_CURE}")
    if isinstance(found, Fields) and np.isnan(values).any():
        for word, weight in _TRUTHS.items():
            values[found.equal_to(word)] = weight
    values = np.where(np.isfinite(values) & (values < 0), 0, values) if drops_negatives else values
    if (edge := first_invalid_weight(values)) is not None:
        value, written = values[edge], str(found[edge])
        fault = "is negative" if value < 0 else f"is outside {FLOAT32.tiny:.1e} to {FLOAT32.max:.1e}"
        fault = fault if np.isfinite(value) else "is not a finite number"
        fault = f"{written[:40]!r} {fault}" if written else "is missing"
        other = " --min-weight 0 would drop such edges." * fault.endswith("is negative")
        raise InputError(f"{place(edge)}: the weight {fault}. {_CURE}{other}")
    if isinstance(found, Fields) and marks is not None:
        (decimals or DecimalMarks()).watch(found, marks, place)
    return values.astype(np.float32)
