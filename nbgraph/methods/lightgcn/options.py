"""The options of LightGCN."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nbgraph.options.declarations import under
from nbgraph.options.features import FeatureOptions
from nbgraph.options.training import Rules, around, horizon_option, paths_option

STEPS = 5  # in an epoch, each over the whole graph
DROPOUT_WITHIN_A_TYPE = 0.4
_RATES = {"sgd": 0.1, "sgd-mean": 0.1, "adagrad": 0.3, "adam": 0.1}
_PRESETS = {"fast": (64, 4, 256), "default": (128, 12, 512), "best": (256, 16, 768)}  # dim, epochs and negatives
_links = under("Predicting links (lightgcn)")


@dataclass(frozen=True)
class LightGcnOptions(FeatureOptions):
    METHODS = ("lightgcn",)
    PAPERS = {
        "lightgcn": "He et al. LightGCN: Simplifying and Powering Graph Convolution Network for Recommendation. SIGIR"
        " 2020.",
    }
    ROW_OPTIONS = ("dim", "hops")

    hops: int = _links(int, 2, "A vector is the mean of its row after 0, 1 and up to so many hops.", within=(0, 8))
    temperature: float = _links(float, None, "Divides the cosines in the loss.", within=(0.01, 100))
    edge_dropout: float = _links(
        float,
        None,
        f"Share of the edges that a step predicts from the rest. Default: {DROPOUT_WITHIN_A_TYPE}; between types, 0.",
        within=(0, 0.95),
    )
    paths: bool = paths_option()
    horizon: str | None = horizon_option()

    @classmethod
    def defaults(cls, given: Mapping[str, Any], nodes: int, edges: int) -> dict[str, Any]:
        """Return the defaults for a graph's size. The more nodes there are, the lower the best temperature."""
        dim, epochs, negatives = _PRESETS[given.get("preset", "default")]
        temperature = round(min(0.16, max(0.09, 0.16 - 0.03 * math.log2(nodes / 14_000))), 3)
        rates = {"optimizer": "adam", "lr": _RATES[given.get("optimizer", "adam")], "lr_floor": 0.0}
        return {"dim": dim, "epochs": epochs, "negatives": negatives, "temperature": temperature, **rates}

    def search_space(self) -> dict[str, list[Any]]:
        own = {"temperature": around(self.temperature, 0.6, 0.8, 1.25, 1.6, 2), "hops": [0, 1, 2, 3, 4]}
        return {**super().search_space(), **own, "edge_dropout": sorted({0.0, 0.2, 0.4, 0.6, self.edge_dropout or 0.0})}

    def conflicts(self) -> Rules:
        drawn = "lightgcn needs a number of --negatives, of at least 1. Give one, or use --method dot."
        yield self.negatives in ("all", 0), drawn
        unbatched = "Each of lightgcn's steps takes the whole graph. Leave out --batch-size, or use --method dot."
        yield self.batch_size, unbatched
        alone = "lightgcn trains in one process, on one device. For --trainers, a --cluster or GPUs, use --method dot."
        yield self.trainers > 1 or self.cluster, alone
        whole = "lightgcn keeps to --memory without --partitions or their slots. Leave them out, or use --method dot."
        yield (self.partitions or 1) > 1 or self.slots or self.device_slots, whole

    def idle(self) -> Iterator[tuple[str, Any, str]]:
        yield from super().idle()
        yield "precision", True, "has no effect on lightgcn, whose rows are a small part of what a step holds"
        yield "sweeps", not self.average_parameters, "has no effect on lightgcn without --average-parameters"
