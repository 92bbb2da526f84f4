"""Generated graphs of any size, whose communities are known."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

EDGES_AT_ONCE = 1_000_000


class Planted(NamedTuple):
    """Node i is in community i % `communities`. Every node is a source equally often. A target's rank in its community
    is a uniform number to the power `skew`, so above 1 the degrees have a heavy tail.
    """

    nodes: int
    communities: int = 100
    outside: float = 0.5  # the share of the edges that ignore communities
    skew: float = 3.0

    def edges(self, first: int, count: int, seed: int = 0) -> np.ndarray:
        random, size = np.random.default_rng([seed, first]), self.nodes // self.communities
        sources = np.arange(first, first + count) * 1_000_003 % self.nodes  # so that the order tells nothing
        leaves = random.random(count) < self.outside
        homes = np.where(leaves, random.integers(self.communities, size=count), sources % self.communities)
        return np.column_stack(
            [sources, (size * random.random(count) ** self.skew).astype(int) * self.communities + homes]
        )

    def text(self, ends: np.ndarray) -> memoryview:
        """Names are zero-padded numbers."""
        digits = len(str(self.nodes))
        text, left = np.empty((len(ends), 2, digits + 1), np.uint8), ends.astype(np.uint32)
        for place in reversed(range(digits)):
            tens = left // 10
            text[:, :, place], left = left - 10 * tens + ord("0"), tens
        text[:, :, -1] = [ord("\t"), ord("\n")]
        return text.data

    def names(self, nodes: np.ndarray) -> list[str]:
        return [str(node).zfill(len(str(self.nodes))) for node in nodes.tolist()]

    def texts(self, edges: int) -> Iterator[memoryview]:
        for first in range(0, edges, EDGES_AT_ONCE):
            yield self.text(self.edges(first, min(EDGES_AT_ONCE, edges - first)))

    def write(self, path: Path, edges: int) -> None:
        with path.open("wb") as file:
            file.writelines(self.texts(edges))

    def labelled(self, count: int = 20_000) -> tuple[np.ndarray, np.ndarray]:
        """Return a sample of the nodes, and a row for each that marks its community."""
        nodes = np.random.default_rng(0).choice(self.nodes, min(count, self.nodes), replace=False)
        return nodes, nodes[:, None] % self.communities == np.arange(self.communities)
