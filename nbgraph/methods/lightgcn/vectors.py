"""LightGCN's vectors with no paths: their inner product, and the softmax that they were trained by."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from nbgraph.evaluation.scoring import Scorer
from nbgraph.system.blocks import gather, normalize, runs
from nbgraph.system.budget import affordable

_MOST_FLOATS = 1 << 23  # of the nodes that a softmax is over; a larger type is sampled
_SCORES_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class VectorScorer(Scorer):
    comparator: str = "dot"
    has_softmax: ClassVar[bool] = True

    def expected_neighbors(self, directions: np.ndarray, type_id: int) -> np.ndarray:
        if type_id not in self._samples:
            self._samples[type_id] = self._sample(self.model.nodes.type_ranges[type_id])
        sample, expected = self._samples[type_id], np.zeros_like(directions)
        for part in runs(len(directions) if len(sample) else 0, _SCORES_AT_ONCE // (len(sample) + 1)):
            chances = directions[part] / np.float32(self.model.options["temperature"]) @ sample.T
            chances -= chances.max(axis=1, keepdims=True)
            expected[part] = np.exp(chances, out=chances) @ sample / chances.sum(axis=1, keepdims=True)
        return expected

    @cached_property
    def _samples(self) -> dict[int, np.ndarray]:
        return {}

    def _sample(self, rows: range) -> np.ndarray:
        count = min(len(rows), int(min(_MOST_FLOATS, affordable() / 32)) // self.model.vectors.shape[1])
        chosen = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
        normalize(sample := gather(self.model.vectors, rows.start + chosen))
        return sample
