"""The options of GraphSAGE."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nbgraph.options.declarations import under
from nbgraph.options.features import FeatureOptions
from nbgraph.options.training import Rules, around

_RATES = {"sgd": 0.01, "sgd-mean": 0.01, "adagrad": 0.003, "adam": 0.0005}
_PRESETS = {"fast": (8, 1e5), "default": (16, 5e5), "best": (16, 5e6)}  # the most epochs, and the most pairs
_FEWEST_STEPS = 48
_sage = under("Neighbour sampling (sage)")


@dataclass(frozen=True)
class SageOptions(FeatureOptions):
    METHODS = ("sage",)
    PAPERS = {
        "sage": "Hamilton, Ying and Leskovec. Inductive Representation Learning on Large Graphs. NIPS 2017.",
        "--sampler pass": "Yoon et al. Performance-Adaptive Sampling Strategy Towards Fast and Accurate Graph Neural "
        "Networks. KDD 2021.",
    }

    fanouts: str = _sage(str, "10,10", "Neighbours drawn at each hop; a layer for each.", listed=True)
    sampler: str = _sage(str, "uniform", "How they are drawn; pass learns it.", words=("uniform", "weighted", "pass"))
    dropout: float = _sage(float, 0.5, "Share of the features hidden in each batch.", within=(0, 0.95))
    temperature: float = _sage(float, 0.33, "Divides the cosines in the loss.", within=(0.01, 100))

    @classmethod
    def defaults(cls, given: Mapping[str, Any], nodes: int, edges: int) -> dict[str, Any]:
        """Return the defaults for a graph's size. Epochs are limited, since a long run overfits a small graph."""
        (most_epochs, most_pairs), batch = _PRESETS[given.get("preset", "default")], given.get("batch_size", 512)
        epochs = max(min(most_epochs, most_pairs / nodes), _FEWEST_STEPS / math.ceil(nodes / batch))
        lr = _RATES[given.get("optimizer", "adam")]
        fixed = {"dim": 128, "optimizer": "adam", "lr_floor": 0.0, "negatives": 0, "sync_every": 1}
        return {**fixed, "epochs": max(1, round(epochs)), "lr": lr, "batch_size": batch}

    def search_space(self) -> dict[str, list[Any]]:
        own = {"temperature": around(self.temperature, 1 / 4, 1 / 2, 2), "dropout": [0.0, 0.25, 0.5, 0.7]}
        return super().search_space() | own

    def conflicts(self) -> Rules:
        wrong = not re.fullmatch(r" *[1-9][0-9]{0,3} *(, *[1-9][0-9]{0,3} *){0,7}", self.fanouts)
        yield wrong, f"--fanouts must list 1 to 8 whole numbers from 1 to 9999, such as 10,10, not {self.fanouts!r}."
        yield self.negatives == "all", "sage needs a number of --negatives, which it adds to those of the batch."
        yield self.batch_size == 1 and not self.negatives, "There would be no negatives. Raise --batch-size."
        yield (self.partitions or 1) > 1, "sage has no row for each node to cut into --partitions. Leave it out."

    def idle(self) -> Iterator[tuple[str, Any, str]]:
        yield from super().idle()
        yield "precision", True, "has no effect on sage, which has no row for each node"
