"""`nbgraph compile`, which fills the kernel cache by doing on small graphs all that a model is commonly asked to do."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nbgraph.api.examples import planted_edges
from nbgraph.api.model import Model, load
from nbgraph.api.training import train
from nbgraph.backends.cpu.jit import cache_root, is_cache_writable
from nbgraph.errors import MissingPackageError, OutputError
from nbgraph.io.export.text import write_lines
from nbgraph.methods.registry import (
    FOR_FEATURES,
    FOR_LINKS,
    FOR_RELATIONS,
    IMPLIED_BY,
    all_options,
    family_of,
    options_of,
)
from nbgraph.options.declarations import declared

_NODES, _EDGES, _COMMUNITIES = 120, 4800, 4  # dense enough for every part of the ranker
_SMALL: dict[str, Any] = {"dim": 16, "epochs": 2, "seed": 0, "threads": 1, "device": "cpu"}


def compile_kernels(method: str | None) -> Iterator[str]:
    """Compile the CPU kernels of one method or of all, and yield each method's name when it is done."""
    if not is_cache_writable():
        raise OutputError("The kernel cache cannot be written. Set NUMBA_CACHE_DIR to a folder that can.")
    # The methods that learn relations differ only in values, so one of them compiles the kernels of all.
    usual = [each for each in all_options()["method"].words if not options_of(each).LEARNS_RELATIONS]
    for each in [*usual, FOR_RELATIONS] if method is None else [method]:
        with tempfile.TemporaryDirectory(dir=cache_root()) as folder, threadpool_limits(1):
            for number, (columns, options) in enumerate(_runs(each)):
                edges, later = (Path(folder, f"{name}{number}.csv") for name in ("edges", "later"))
                _write_edges(edges, columns, _NODES, _EDGES)
                _write_edges(later, columns, _NODES + 2 * _COMMUNITIES, 2 * _NODES)
                stored = Path(folder, f"model{number}")
                train(edges, method=each, output=stored, **_SMALL, **options)
                _use(load(stored), later, with_labels=not number)
        yield each


def _runs(method: str) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yield the columns and the options of each kind of graph for which a method has kernels of its own."""
    kind, options = options_of(method), dict[str, Any]()
    for matrix in [np.eye(_NODES), np.ones((_NODES, 2)).cumsum(axis=0)] if family_of(method).uses_features else ():
        yield [], (features := {"features": (list(map(str, range(_NODES))), matrix)})  # sparse, and then dense
        options = features if method == FOR_FEATURES else options
    if method in IMPLIED_BY.values():
        options = {"metapath": "source,target,source", "bipartite": True}
    if all_options()["q"].applies_to(method):
        yield [], {"q": 2}
    yield ["weight"], options
    if method not in (FOR_FEATURES, FOR_LINKS):
        yield [], {**options, "partitions": 2}
    if "paths" in declared(kind):
        yield [], {"bipartite": True}
        yield ["time"], {"bipartite": True}
    if kind.LEARNS_RELATIONS:
        yield ["relation"], options


def _write_edges(path: Path, columns: list[str], nodes: int, edges: int) -> None:
    sources, targets = planted_edges(nodes, edges, _COMMUNITIES, outside=0.1, seed=nodes)
    numbers = np.arange(edges)
    more = {
        "weight": 1 + numbers % 3 / 2,
        "time": nodes * _EDGES + numbers,
        "relation": np.array(["a", "b"])[targets % 2],
    }
    rows = zip(*(map(str, each) for each in (sources, targets, *map(more.__getitem__, columns))), strict=True)
    write_lines(path, [["source", "target", *columns], *rows], ",")


def _use(model: Model, later: Path, with_labels: bool) -> None:
    nodes, relation = list(model), next(iter(model.relation_names), None)
    source, target = nodes[0], nodes[-1]
    model.similar(source)
    model.similar(nodes[:16])
    model.predict(source)
    model.recommend(nodes[:16], repeats=True)
    model.recommend(histories=[[target]], relation=relation)
    model.explain(source, target, relation)
    model.evaluate(later, baselines=True)
    model.update(later)
    if with_labels:
        with suppress(MissingPackageError):
            model.classify({model.names[0]: "a", model.names[1]: "b"}, type=model.types[0] if model.types else None)
