"""A generated graph whose communities are known.

Generated data to try nbgraph on. Each kind hides a structure that a model can find, and that its names give away.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.options.declarations import Option
from nbgraph.system.blocks import runs
from nbgraph.system.files import whole_files

COMMUNITIES = ("amber", "blue", "coral", "green", "indigo", "olive", "red", "violet")

Rows = Iterable[Iterable[str]]
Tables = dict[str, Rows]  # by the name of a file; the first row is its header

_TOPICS = "algebra", "biology", "chemistry", "ecology", "geology", "history", "law", "music"
_MOST_LABELS = 10_000
_SHELVES = {
    "camping": ("tent", "stove", "lantern", "hammock"),
    "cycling": ("saddle", "helmet", "pump", "pannier"),
    "garden": ("spade", "hose", "planter", "rake"),
    "kitchen": ("pan", "knife", "kettle", "whisk"),
    "music": ("guitar", "drum", "flute", "amplifier"),
    "painting": ("brush", "easel", "canvas", "palette"),
}
_NODES, _SEED = Option(int, None, "", "", at_least=500, at_most=10**9), Option(int, None, "", "", at_least=0)


def planted_edges(nodes: int, edges: int, communities: int, outside: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw edges in which node `i` is in community `i % communities`. A share `outside` of them ignores that."""
    random = np.random.default_rng(seed)
    sources = np.arange(edges) % nodes
    size = nodes // communities
    popular = (size * random.random(edges) ** 2).astype(int)  # a few members draw many edges
    homes = np.where(random.random(edges) < outside, random.integers(communities, size=edges), sources % communities)
    return sources, popular * communities + homes


def demo_graph() -> Graph:
    """Build the demo's graph, whose nodes are named after their communities, as in red-17."""
    count = len(COMMUNITIES)
    names = np.array([f"{COMMUNITIES[node % count]}-{node // count}" for node in range(2000)])
    sources, targets = planted_edges(len(names), 20_000, count, outside=0.3, seed=0)
    return Graph.from_edges(names[sources], names[targets])


def community_of(name: str) -> str:
    return name.partition("-")[0]


def recovered_share(names: list[str], vectors: np.ndarray, neighbors: int = 10) -> float:
    """Return the share of the nodes whose nearest others are mostly of their own community."""
    truth = np.array([COMMUNITIES.index(community_of(name)) for name in names])
    cosines = vectors @ vectors.T / np.linalg.norm(vectors, axis=1)
    np.fill_diagonal(cosines, -np.inf)
    nearest = np.argpartition(cosines, -neighbors, axis=1)[:, -neighbors:]
    votes = np.eye(len(COMMUNITIES))[truth[nearest]].sum(axis=1)
    return float(np.mean(votes.argmax(axis=1) == truth))


def _network(nodes: int, random: Generator) -> Tables:
    """Papers cite others of their own field, of their topic, or of any. Each topic has ten fields."""
    topics, fields = len(_TOPICS), 10 * len(_TOPICS)

    def names(papers: np.ndarray) -> list[str]:
        return [f"{_TOPICS[paper % topics]}-{paper // topics}" for paper in papers.tolist()]

    def citations() -> Iterator[Iterable[str]]:
        yield "source", "target"
        for part in runs(6 * nodes, 100_000):
            sources = np.arange(part.start, part.stop) % nodes
            groups = random.choice([fields, topics, 1], len(sources), p=[0.35, 0.2, 0.45])
            targets = _popular(random, nodes // groups) * groups + sources % groups
            yield from zip(names(sources[sources != targets]), names(targets[sources != targets]), strict=True)

    labelled = names(np.sort(random.choice(nodes, min(nodes, _MOST_LABELS), replace=False)))
    return {
        "edges.csv": citations(),
        "labels.csv": [("node", "label"), *((name, name.split("-")[0]) for name in labelled)],
    }


def _shop(nodes: int, random: Generator) -> Tables:
    """Users buy from two shelves, which are often in one department, and a little from anywhere."""
    shelves = [(department, shelf) for department, own in _SHELVES.items() for shelf in own]
    users, stock = 2 * nodes // 3, nodes // 3 // len(shelves)
    first = random.integers(len(shelves), size=users)
    nearby = first // 4 * 4 + random.integers(4, size=users)
    second = np.where(random.random(users) < 0.7, nearby, random.integers(len(shelves), size=users))
    buyers = np.repeat(np.arange(users), 5 + random.geometric(1 / 12, users))
    options = first[buyers], second[buyers], random.integers(len(shelves), size=len(buyers))
    items = np.choose(random.choice(3, len(buyers), p=[0.55, 0.3, 0.15]), options)
    items += len(shelves) * _popular(random, np.full(len(buyers), stock))
    bought = [(f"u{user}", f"i{item}") for user, item in np.unique([buyers, items], axis=1).T.tolist()]
    sold = [(f"i{item}", *shelves[item % len(shelves)], item // len(shelves)) for item in np.unique(items).tolist()]
    return {
        "purchases.csv": [("user", "item"), *bought],
        "items.csv": [("id", "name"), *((item, f"{shelf} {number}") for item, _, shelf, number in sold)],
        "departments.csv": [("id", "label"), *((item, department) for item, department, *_ in sold)],
    }


def _facts(nodes: int, random: Generator) -> Tables:
    """Each drug, gene and disease belongs to a pathway, and most facts stay within one. Gene 3.7 is in pathway 3."""
    sizes, pathways = {"drug": 8, "gene": 12, "disease": 5}, nodes // 25
    kinds = [("drug", "binds", "gene", 4), ("gene", "regulates", "gene", 3), ("gene", "causes", "disease", 2)]
    facts = set[tuple[str, str, str]]()
    for source, relation, target, each in [*kinds, ("drug", "treats", "disease", 2)]:
        numbers, homes = np.divmod(np.arange(pathways * sizes[source]).repeat(each), pathways)
        others = np.where(random.random(len(homes)) < 0.9, homes, random.integers(pathways, size=len(homes)))
        ends = zip(homes, numbers, others, random.integers(sizes[target], size=len(homes)), strict=True)
        facts |= {(f"{source}-{a}.{b}", relation, f"{target}-{c}.{d}") for a, b, c, d in ends}
    facts = {fact for fact in facts if fact[0] != fact[2]}
    facts |= {(disease, "treated_by", drug) for drug, relation, disease in facts if relation == "treats"}
    names = sorted({name for fact in facts for name in fact[::2]})
    return {
        "facts.tsv": [("source", "relation", "target"), *sorted(facts)],
        "nodes.tsv": [("id", "type"), *((name, name.split("-")[0]) for name in names)],
    }


def _popular(random: Generator, sizes: np.ndarray) -> np.ndarray:
    """Draw a number under each size. Low ones are drawn far more often."""
    return (sizes * random.random(len(sizes)) ** 2).astype(int)


class _Kind(NamedTuple):
    tables: Callable[[int, Generator], Tables]
    nodes: int


KINDS = {"network": _Kind(_network, 4000), "shop": _Kind(_shop, 6000), "facts": _Kind(_facts, 1000)}


def write_example(kind: str, folder: Path, nodes: int | None, seed: int, force: bool) -> dict[str, int]:
    """Write one kind's files, and return the rows in each."""
    if kind not in KINDS:
        raise OptionError(f"KIND must be one of {', '.join(KINDS)}, not {kind!r}.")
    nodes = KINDS[kind].nodes if nodes is None else _NODES.check("nodes", nodes)
    tables, counts = KINDS[kind].tables(nodes, np.random.default_rng(_SEED.check("seed", seed))), {}
    folder.mkdir(parents=True, exist_ok=True)
    with whole_files(*(folder / name for name in tables), force=force) as drafts:
        for (name, rows), draft in zip(tables.items(), drafts, strict=True):
            delimiter = "," if name.endswith(".csv") else "\t"
            with draft.open("w", encoding="utf-8") as file:
                counts[str(folder / name)] = sum(bool(file.write(delimiter.join(row) + "\n")) for row in rows) - 1
    return counts
