"""Searching only the lists of an index whose centres score best. docs/format.md has its arrays."""

import math
import zlib
from collections.abc import Callable, Mapping

import numpy as np

from nbgraph.cpu.search import Catalog
from nbgraph.errors import InputError, OptionError
from nbgraph.evaluation.scoring import Scorer
from nbgraph.evaluation.search import Wanted
from nbgraph.model import Embedding, check_files, fingerprint
from nbgraph.serving.served import Served

VERSION = 1
TUNED_FOR = 20  # the k for which an index knows how many lists to look in
_MOST_PROBED = 1 / 2  # of the lists; beyond that an exact search is as quick
_ARRAYS = ("lifted", "nodes", "panels", "scales", "centres", "starts")

Key = tuple[int, int]  # as Catalogs has it
Lists = Mapping[Key, tuple[Catalog, int]]  # each with the number to look in


def stamp(model: Embedding) -> np.ndarray:
    """Return what an index notes of the model that it was made for."""
    crc = zlib.crc32(np.ascontiguousarray(model.shared.get("relations", np.empty(0))).tobytes())
    return np.array([VERSION, *model.vectors.shape, model.graph.edge_count, fingerprint(model.vectors), crc])


def arrays_of(lists: Lists, paths: bool) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for (type_id, relation), (catalog, probes) in lists.items():
        own = {name: getattr(catalog, name) for name in _ARRAYS}
        own["numbers"] = np.array([catalog.first, catalog.most_bias, probes], float)
        arrays |= {f"{int(paths)}.{type_id}.{relation}.{name}": array for name, array in own.items()}
    return arrays


def index_for(served: Served, scorer: Scorer, wanted: Wanted) -> Callable[[Key], tuple[Catalog, int] | None]:
    """Return what finds a catalog's lists, and how many to look in for as much as is wanted; or None if most."""
    if scorer.side != "target":
        raise OptionError("The index lists targets, not sources. Leave out --approximate.")
    lists, barred = served.once(("index", scorer), lambda: _opened(served, scorer)), wanted.limits.barred

    def find(key: Key) -> tuple[Catalog, int] | None:
        if key not in lists or len(wanted.limits.listed):
            return None
        catalog, probes = lists[key]
        share = 1 - barred[catalog.first :][: len(catalog.lifted)].mean() if len(barred) else 1
        # Squared, since a filter by category leaves nodes that lie together, and perhaps far from the query.
        probes = math.ceil(probes * max(1, wanted.k / TUNED_FOR / max(share, 1e-9) ** 2))
        return (catalog, probes) if probes <= _MOST_PROBED * len(catalog.centres) else None

    return find


def _opened(served: Served, scorer: Scorer) -> Lists:
    if (arrays := served.model.search_index) is None:
        raise InputError("The model has no index. Make one with `nbgraph index`, or leave out --approximate.")
    check_files(served.model, "index")
    if not np.array_equal(arrays.get("stamp", ()), served.once("stamp", lambda: stamp(served.model))):
        raise InputError("The model has changed since its index was made. Make it again with `nbgraph index`.")
    lists = {}
    for stem in (name.removesuffix("numbers") for name in arrays if name.endswith(".numbers")):
        (paths, type_id, relation), (first, most_bias, probes) = map(int, stem.split(".")[:3]), arrays[stem + "numbers"]
        catalog = Catalog(
            first=int(first), most_bias=float(most_bias), **{name: arrays[stem + name] for name in _ARRAYS}
        )
        if paths == scorer.has_terms:
            lists[type_id, relation] = _checked(catalog, len(served.model.nodes)), int(probes)
    return lists


def _checked(catalog: Catalog, node_count: int) -> Catalog:
    """Refuse lists that would send the kernel out of bounds."""
    nodes, starts, stop = catalog.nodes[catalog.nodes != -1], catalog.starts, catalog.first + len(catalog.lifted)
    nodes_fit = 0 <= catalog.first <= nodes.min() <= nodes.max() < stop <= node_count
    if not (nodes_fit and starts.min() >= 0 and starts.max() <= len(catalog.panels)):
        raise InputError("The model's index is damaged. Make it again with `nbgraph index`.")
    return catalog
