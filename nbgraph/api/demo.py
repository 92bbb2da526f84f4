"""A generated graph whose communities are known."""

import numpy as np

from nbgraph.graph import Graph

COMMUNITIES = ("amber", "blue", "coral", "green", "indigo", "olive", "red", "violet")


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
