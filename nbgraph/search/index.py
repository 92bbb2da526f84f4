"""An inverted-file index for approximate search. docs/format.md describes its arrays.

faiss's k-means clusters the targets into lists, and a query *probes* only the lists whose centres score best. How many
it probes is tuned on a sample of real queries.
"""

import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError, OptionError, require
from nbgraph.graph import seen_edges
from nbgraph.model import Embedding, check_files, fingerprint
from nbgraph.search.candidates import KnownEnds, Queries, relation_types
from nbgraph.search.cpu import PANEL, Catalog
from nbgraph.search.scorer import Scorer, TermScorer, grouped_by_candidates
from nbgraph.search.top_k import Search, SearchSettings, lift, limits_of, packed
from nbgraph.system.blocks import gather, groups, row_blocks
from nbgraph.system.budget import big_array, check_resident

VERSION = 1
TUNED_FOR = 20  # the k for which an index is tuned
_MOST_PROBED = 1 / 2  # of the lists; beyond that an exact search is as quick
_ARRAYS = ("lifted", "nodes", "panels", "scales", "centres", "starts")

Key = tuple[int, int]  # a type of target and a relation, as `Catalogs.key` gives them
Lists = Mapping[Key, tuple[Catalog, int]]  # each with the number of lists to probe

_QUERIES = 1000
_LISTS = 2.0  # times the root of the targets
_FEWEST_MEMBERS = 2 * PANEL  # of a list, on average
_EXAMPLES, _ROUNDS = 64, 10  # of k-means, for each list


def stamp(model: Embedding) -> np.ndarray:
    """Return the sizes and checksums by which an index recognises the model that it was made for."""
    crc = zlib.crc32(np.ascontiguousarray(model.shared.get("relations", np.empty(0))).tobytes())
    return np.array([VERSION, *model.vectors.shape, model.graph.edge_count, fingerprint(model.vectors), crc])


def arrays_of(lists: Lists, paths: bool) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for (type_id, relation), (catalog, probes) in lists.items():
        own = {name: getattr(catalog, name) for name in _ARRAYS}
        own["numbers"] = np.array([catalog.first, catalog.most_bias, probes], float)
        arrays |= {f"{int(paths)}.{type_id}.{relation}.{name}": array for name, array in own.items()}
    return arrays


def lists_to_probe(index: Lists, wanted: SearchSettings, key: Key) -> tuple[Catalog, int] | None:
    """Return the index's catalog for `key` and how many lists to probe, or None if an exact search should be used."""
    if key not in index or len(wanted.limits.listed):
        return None
    (catalog, probes), barred = index[key], wanted.limits.barred
    share = 1 - barred[catalog.first :][: len(catalog.lifted)].mean() if len(barred) else 1
    # Squared, since a filter by category leaves nodes that lie together, and perhaps far from the query.
    probes = math.ceil(probes * max(1, wanted.k / TUNED_FOR / max(share, 1e-9) ** 2))
    return (catalog, probes) if probes <= _MOST_PROBED * len(catalog.centres) else None


def open_index(scorer: Scorer) -> Lists:
    """Load the part of a model's index that was built for this scorer. Refuse a damaged or outdated index."""
    model = scorer.model
    if scorer.side != "target":
        raise OptionError("The index lists targets, not sources. Leave out --approximate.")
    if (arrays := model.search_index) is None:
        raise InputError("The model has no index. Make one with `nbgraph index`, or leave out --approximate.")
    check_files(model, "index")
    if not np.array_equal(arrays.get("stamp", ()), stamp(model)):
        raise InputError("The model has changed since its index was made. Make it again with `nbgraph index`.")
    lists = {}
    for stem in (name.removesuffix("numbers") for name in arrays if name.endswith(".numbers")):
        (paths, type_id, relation), (first, most_bias, probes) = map(int, stem.split(".")[:3]), arrays[stem + "numbers"]
        own = {name: arrays[stem + name] for name in _ARRAYS}
        catalog = Catalog(first=int(first), most_bias=float(most_bias), **own)
        if paths == isinstance(scorer, TermScorer):
            lists[type_id, relation] = _checked(catalog, len(model.nodes)), int(probes)
    return lists


def _checked(catalog: Catalog, node_count: int) -> Catalog:
    """Refuse lists that would send the kernel out of bounds."""
    nodes, starts, stop = catalog.nodes[catalog.nodes != -1], catalog.starts, catalog.first + len(catalog.lifted)
    nodes_fit = 0 <= catalog.first <= nodes.min() <= nodes.max() < stop <= node_count
    if not (nodes_fit and starts.min() >= 0 and starts.max() <= len(catalog.panels)):
        raise InputError("The model's index is damaged. Make it again with `nbgraph index`.")
    return catalog


class _Tuned(NamedTuple):
    catalog: Catalog
    probes: int
    recall: float


def build_index(
    searches: list[Search], relations: list[int], recall: float, threads: int
) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
    """Index the targets of some relations, for each of a model's searches. Returns the arrays, and a report by part."""
    faiss, model = require("faiss", "faiss-cpu", "Making an index"), searches[0].scorer.model
    if searches[0].scorer.moves_candidates and len(relations) > 1:
        raise OptionError("In this model each relation has its own targets, so an index serves one. Give --relation.")
    arrays, parts = {"stamp": stamp(model)}, []
    for search in searches:
        paths, lists = isinstance(search.scorer, TermScorer), {}
        for key, queries in _sampled_queries(search, relations):
            catalog = _clustered(faiss, search, key[0], queries)
            lists[key] = (tuned := _tuned(search, key, catalog, queries, recall, threads))[:2]
            facts = {"type": model.nodes.type_names[key[0]] if model.nodes.type_names else None, "paths": paths}
            sizes = {"targets": len(catalog.lifted), "lists": len(catalog.centres), "probes": tuned.probes}
            parts.append({**facts, **sizes, "recall": tuned.recall})
        arrays |= arrays_of(lists, paths)
    return arrays, parts


def _sampled_queries(search: Search, relations: list[int]) -> Iterator[tuple[Key, Queries]]:
    """For each target type of these relations, yield its catalog key and random queries to tune its index on."""
    model, random = search.scorer.model, np.random.default_rng(0)
    askers: dict[int, list[tuple[int, range]]] = {}
    for relation in relations:
        for anchor, types in relation_types(model).reach(relation, "target", as_given=True).items():
            for each in types if model.nodes.type_ranges[anchor] else ():
                askers.setdefault(each, []).append((relation, model.nodes.type_ranges[anchor]))
    for type_id, ways in sorted(askers.items()):
        drawn = [ways[way] for way in random.integers(len(ways), size=_QUERIES)]
        anchors = random.integers([rows.start for _, rows in drawn], [rows.stop for _, rows in drawn])
        if model.nodes.type_ranges[type_id]:
            yield search.catalogs.key(type_id, relations[0]), Queries(anchors, np.array([each for each, _ in drawn]))


def _clustered(faiss: Any, search: Search, type_id: int, queries: Queries) -> Catalog:
    """Cluster the targets by how alike the queries score them, which may differ from how near they lie."""
    scorer, width = search.scorer, search.catalogs.width
    rows = scorer.model.nodes.type_ranges[type_id]
    count = max(1, int(min(_LISTS * math.sqrt(len(rows)), len(rows) / _FEWEST_MEMBERS)))
    check_resident({"the targets to cluster": 12 * _EXAMPLES * count * width, "their lists": 32 * len(rows)})
    lifted, asked = lift(scorer, rows, int(queries.relations[0]), width, big_array), scorer.anchors(*queries)
    strengths, axes = np.linalg.eigh(asked.T @ asked / len(asked))
    metric = (axes * np.sqrt(strengths.clip(0))).astype(np.float32)
    examples = np.sort(np.random.default_rng(0).permutation(len(rows))[: _EXAMPLES * count])
    means = faiss.Kmeans(width, count, niter=_ROUNDS, seed=0, min_points_per_centroid=1)
    means.train(gather(lifted, examples) @ metric)
    numbers = np.concatenate([means.assign(lifted[part] @ metric)[1] for part in row_blocks(lifted)])
    lists = list(groups(numbers))
    filled = [np.append(rows.start + members, np.full(-len(members) % PANEL, -1)) for members in lists]
    catalog = packed(rows.start, lifted, np.concatenate(filled), search.catalogs.form, big_array)
    centres = np.array([gather(lifted, members).mean(axis=0) for members in lists])
    return catalog._replace(centres=centres, starts=np.cumsum([0, *map(len, filled)]) // PANEL)


def _tuned(search: Search, key: Key, catalog: Catalog, queries: Queries, recall: float, threads: int) -> _Tuned:
    """Find the fewest probes at which the queries reach `recall` of their exact top targets, excluding known edges."""
    model = search.scorer.model
    is_asked, wanted = (
        np.isin(np.arange(len(model.nodes)), queries.anchors),
        SearchSettings(TUNED_FOR, limits_of(model), threads),
    )
    known = KnownEnds(model, seen_edges(model.graph), is_asked, "target", any_relation=False)

    def found(probes: int) -> np.ndarray:
        nodes = np.empty((len(queries.anchors), TUNED_FOR), int)
        limited = wanted._replace(lists=lambda _: (catalog, probes))
        for chosen, _ in grouped_by_candidates(search.scorer, queries):
            some = queries.take(chosen)
            nodes[chosen] = search.best(some, key[:1], known.spans(some), limited)[0]
        return nodes

    exact, low, best = found(0), 0, _Tuned(catalog, len(catalog.centres), 1.0)
    while best.probes - low > max(1, low // 16):
        probes = min(max(1, 2 * low), (low + best.probes) // 2)
        is_found = (exact[:, :, None] == found(probes)[:, None]).any(axis=2)[exact >= 0]
        share = float(is_found.mean()) if len(is_found) else 1.0
        low, best = (probes, best) if share < recall else (low, _Tuned(catalog, probes, share))
    return best
