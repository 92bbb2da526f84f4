"""Generated data for `train --demo`, `generate`, `compile`, the tests and the benchmarks.

Each data set has planted communities that a model can find, and the nodes' names tell which one each belongs to.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.io.export.text import DELIMITERS, write_lines
from nbgraph.options.declarations import Option
from nbgraph.system.blocks import slices
from nbgraph.system.files import atomic_files

Tables = dict[str, Iterable[Iterable[str]]]  # the rows of each file, by its name; the first row is the header

COMMUNITIES = ("amber", "blue", "coral", "green", "indigo", "olive", "red", "violet")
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


def _popular(random: Generator, count: int, sizes: np.ndarray | int) -> np.ndarray:
    """Draw `count` members of groups of the given sizes. Low numbers are drawn far more often, and so become hubs."""
    return (sizes * random.random(count) ** 2).astype(int)


def _mostly(random: Generator, usual: np.ndarray, share: float, groups: int) -> np.ndarray:
    """Keep about `share` of the `usual` group numbers, and replace the others with random ones below `groups`."""
    return np.where(random.random(len(usual)) < share, usual, random.integers(groups, size=len(usual)))


def _names(nodes: np.ndarray, communities: Sequence[str]) -> list[str]:
    """Name nodes after their communities, as in red-17. Node `i` is in community `i % len(communities)`."""
    count = len(communities)
    return [f"{communities[node % count]}-{node // count}" for node in nodes.tolist()]


def planted_edges(nodes: int, edges: int, communities: int, outside: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw edges within communities (`node % communities`). A share `outside` of them go to a random community."""
    random = np.random.default_rng(seed)
    sources = np.arange(edges) % nodes
    members = _popular(random, edges, nodes // communities)
    homes = np.where(random.random(edges) < outside, random.integers(communities, size=edges), sources % communities)
    return sources, members * communities + homes


def demo_graph() -> Graph:
    """Build the graph that `train --demo` trains on."""
    names = np.array(_names(np.arange(2000), COMMUNITIES))
    sources, targets = planted_edges(len(names), 20_000, len(COMMUNITIES), outside=0.3, seed=0)
    return Graph.from_edges(names[sources], names[targets])


def community_of(name: str) -> str:
    return name.partition("-")[0]


def recovered_share(names: list[str], vectors: np.ndarray, neighbors: int = 10) -> float:
    """Return the share of the demo's nodes whose own community is the commonest among their nearest neighbours."""
    truth = np.array([COMMUNITIES.index(community_of(name)) for name in names])
    cosines = vectors @ vectors.T / np.linalg.norm(vectors, axis=1)
    np.fill_diagonal(cosines, -np.inf)
    nearest = np.argpartition(cosines, -neighbors, axis=1)[:, -neighbors:]
    votes = np.eye(len(COMMUNITIES))[truth[nearest]].sum(axis=1)
    return float(np.mean(votes.argmax(axis=1) == truth))


def _network(nodes: int, random: Generator) -> Tables:
    """Generate citations. A paper cites its own field, its own topic, or any paper. Each topic has ten fields."""
    topics, fields = len(_TOPICS), 10 * len(_TOPICS)

    def citations() -> Iterator[Iterable[str]]:
        yield "source", "target"
        for part in slices(6 * nodes, 100_000):
            sources = np.arange(part.start, part.stop) % nodes
            groups = random.choice([fields, topics, 1], len(sources), p=[0.35, 0.2, 0.45])
            targets = _popular(random, len(sources), nodes // groups) * groups + sources % groups
            kept = sources != targets
            yield from zip(_names(sources[kept], _TOPICS), _names(targets[kept], _TOPICS), strict=True)

    labelled = _names(np.sort(random.choice(nodes, min(nodes, _MOST_LABELS), replace=False)), _TOPICS)
    labels = [(name, community_of(name)) for name in labelled]
    return {"edges.csv": citations(), "labels.csv": [("node", "label"), *labels]}


def _shop(nodes: int, random: Generator) -> Tables:
    """Generate half a year's log of purchases, with repeats. A user buys mostly from two shelves, which are often in
    the same department. Each shelf's best seller changes every two months.
    """
    shelves = [(department, shelf) for department, own in _SHELVES.items() for shelf in own]
    users, stock = 2 * nodes // 3, nodes // 3 // len(shelves)
    first = random.integers(len(shelves), size=users)
    nearby = first // 4 * 4 + random.integers(4, size=users)
    second = _mostly(random, nearby, 0.7, len(shelves))
    buyers = np.repeat(np.arange(users), 5 + random.geometric(1 / 12, users))
    options = first[buyers], second[buyers], random.integers(len(shelves), size=len(buyers))
    items = np.choose(random.choice(3, len(buyers), p=[0.55, 0.3, 0.15]), options)
    moments, order = np.sort(random.random(len(buyers))), random.permutation(len(buyers))
    buyers, items = buyers[order], items[order]
    items += len(shelves) * ((_popular(random, len(buyers), stock) + (3 * moments).astype(int)) % stock)
    times = np.datetime64("2025-01-01T00:00:00") + (moments * 181 * 86_400).astype(int)
    bought = zip(times.astype(str), (f"u{user}" for user in buyers), (f"i{item}" for item in items), strict=True)
    sold = [(f"i{item}", *shelves[item % len(shelves)], item // len(shelves)) for item in np.unique(items).tolist()]
    return {
        "purchases.csv": [("time", "user", "item"), *bought],
        "items.csv": [("id", "name"), *((item, f"{shelf} {number}") for item, _, shelf, number in sold)],
        "departments.csv": [("id", "label"), *((item, department) for item, department, *_ in sold)],
    }


def _facts(nodes: int, random: Generator) -> Tables:
    """Generate facts about drugs, genes and diseases, mostly within a pathway. gene-3.7 is gene 7 of pathway 3."""
    sizes, pathways = {"drug": 8, "gene": 12, "disease": 5}, nodes // 25
    kinds = [("drug", "binds", "gene", 4), ("gene", "regulates", "gene", 3), ("gene", "causes", "disease", 2)]
    facts = set[tuple[str, str, str]]()
    for source, relation, target, each in [*kinds, ("drug", "treats", "disease", 2)]:
        numbers, homes = np.divmod(np.arange(pathways * sizes[source]).repeat(each), pathways)
        others = _mostly(random, homes, 0.9, pathways)
        ends = zip(homes, numbers, others, random.integers(sizes[target], size=len(homes)), strict=True)
        facts |= {(f"{source}-{a}.{b}", relation, f"{target}-{c}.{d}") for a, b, c, d in ends}
    facts = {fact for fact in facts if fact[0] != fact[2]}
    facts |= {(disease, "treated_by", drug) for drug, relation, disease in facts if relation == "treats"}
    names = sorted({name for fact in facts for name in fact[::2]})
    return {
        "facts.tsv": [("source", "relation", "target"), *sorted(facts)],
        "nodes.tsv": [("id", "type"), *((name, community_of(name)) for name in names)],
    }


# The generator of each kind of data set, and its default number of nodes.
KINDS = {"network": (_network, 4000), "shop": (_shop, 6000), "facts": (_facts, 1000)}


def write_example(kind: str, folder: Path, nodes: int | None, seed: int, force: bool) -> dict[str, int]:
    """Generate a data set, write its files to `folder`, and return the number of rows in each, by path."""
    if kind not in KINDS:
        raise OptionError(f"KIND must be one of {', '.join(KINDS)}, not {kind!r}.")
    generate, default_nodes = KINDS[kind]
    nodes = default_nodes if nodes is None else _NODES.check("nodes", nodes)
    tables = generate(nodes, np.random.default_rng(_SEED.check("seed", seed)))
    paths, counts = [folder / name for name in tables], {}
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_files(*paths, force=force) as drafts:
        for path, draft in zip(paths, drafts, strict=True):
            counts[str(path)] = write_lines(draft, tables[path.name], DELIMITERS[path.suffix]) - 1
    return counts
