"""Lists of the best edges, a line for each anchor."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nbgraph.nodes import UNKNOWN


class Answers(NamedTuple):
    """Best first; among equals, the lowest node and then the lowest relation."""

    nodes: np.ndarray  # int32; UNKNOWN past the last
    scores: np.ndarray  # float32; minus infinity there
    relations: np.ndarray

    @classmethod
    def empty(cls, lines: int, k: int) -> Self:
        nodes, relations = (np.full((lines, k), UNKNOWN, np.int32) for _ in range(2))
        return cls(nodes, np.full((lines, k), -np.inf, np.float32), relations)

    def put(self, lines: np.ndarray | slice, some: "Answers") -> None:
        for mine, theirs in zip(self, some, strict=True):
            mine[lines, : theirs.shape[1]] = theirs

    def in_order(self, *keys: np.ndarray) -> "Answers":
        """Sort each line, by the last key first."""
        order = np.lexsort(keys)
        return Answers(*(np.take_along_axis(each, order, axis=1) for each in self))


def merged(pieces: Sequence[Answers], k: int, distinct: bool) -> Answers:
    """Keep the best `k` of each line's pieces, which are in any order. If `distinct`, a node keeps only its best."""
    every = Answers(*map(np.hstack, zip(*pieces, strict=True)))
    if distinct:
        every = every.in_order(every.relations, -every.scores, every.nodes)
        again = np.diff(every.nodes, prepend=UNKNOWN) == 0
        every.nodes[again], every.scores[again] = UNKNOWN, -np.inf
    return Answers(*(each[:, :k] for each in every.in_order(every.relations, every.nodes, -every.scores)))
