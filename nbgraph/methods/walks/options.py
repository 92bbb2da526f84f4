"""The options of walk models. docs/walk-models.md explains them and their defaults."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nbgraph.options.declarations import under
from nbgraph.options.training import RELATION_WEIGHT, Options, Rules, around

_RATES = {"sgd": 0.015, "sgd-mean": 0.05, "adagrad": 0.1, "adam": 0.01}
_FAST_STEPS, _MOST_FAST_WALKS = 3e5, 10  # a small graph can afford more than one walk from each node
_MOST_FAST_STEPS, _SHORTEST_FAST_WALK = 2e7, 20  # on a large one, refinement makes up for shorter walks
_LESS_NOISE = {"negatives": 12, "negative_weight": 0.6, "context_weight": "distance"}
_RATE_A_DEGREE, _HIGHEST_RATE = 0.00125, 0.04  # a dense graph has more to learn from as many steps
BY_TYPES = "metapath2vec"
_WINDOWED = ("deepwalk", "node2vec", BY_TYPES)
_FADES = ("sampled", "distance", "uniform")
_BIAS: dict[str, Any] = {"methods": ("node2vec",), "at_least": 1e-30, "at_most": 1e30}
_walk = under("Walk models")


@dataclass(frozen=True)
class WalkOptions(Options):
    METHODS = (*_WINDOWED, "line")
    PAPERS = {
        "deepwalk": "Perozzi, Al-Rfou and Skiena. DeepWalk: Online Learning of Social Representations. KDD 2014.",
        "node2vec": "Grover and Leskovec. node2vec: Scalable Feature Learning for Networks. KDD 2016.",
        "metapath2vec": "Dong, Chawla and Swami. metapath2vec: Scalable Representation Learning for Heterogeneous "
        "Networks. KDD 2017.",
        "line": "Tang et al. LINE: Large-scale Information Network Embedding. WWW 2015.",
    }
    ROW_OPTIONS = ("dim", "order")
    SETTINGS = Options.SETTINGS | {"relations.weight": RELATION_WEIGHT}

    walks: int = _walk(int, 10, "Walks from each node in an epoch.", within=(1, 10**6))
    walk_length: int = _walk(int, 80, "Nodes in a walk.", within=(2, 10**6))
    window: int = _walk(int, 5, "Contexts on each side of a node.", within=(1, 10**6), methods=_WINDOWED)
    p: float = _walk(float, 1.0, "node2vec: above 1, walks seldom step back.", **_BIAS)
    q: float = _walk(float, 1.0, "node2vec: above 1, walks stay close.", **_BIAS)
    metapath: str | None = _walk(
        str, None, "Types to walk by, as in author,paper,author; may be repeated.", methods=(BY_TYPES,), repeated=True
    )
    order: str = _walk(str, "both", "LINE's proximity.", methods=("line",), words=("first", "second", "both"))
    refine: int = _walk(int, 8, "Rounds of neighbour averaging and whitening after training.", within=(0, 1000))
    normalize: bool = _walk(bool, True, "Scale each vector to length 1.")
    context_weight: str = _walk(str, "sampled", "How distance in the window counts.", methods=_WINDOWED, words=_FADES)
    negative_source: str = _walk(str, "degree", "Draw by degree^0.75, or reuse the batch.", words=("degree", "batch"))
    negative_weight: float = _walk(float, 1.0, "Weight of the negatives in the loss.", above=0, at_most=10**6)
    laplacian: float = _walk(float, 0.0, "Weight of the squared distance from a node to its contexts.", at_least=0)

    @classmethod
    def defaults(cls, given: Mapping[str, Any], nodes: int, edges: int) -> dict[str, Any]:
        lr, batch_size = _RATES[given.get("optimizer", "sgd")], 640 if given["method"] == "line" else 16
        usual: dict[str, Any] = {"dim": 128, "epochs": 1, "optimizer": "sgd", "lr": lr, "lr_floor": 0.004}
        fast_walks, rounds = round(_FAST_STEPS / 80 / nodes), max(8, min(edges // nodes, 32))
        presets: dict[str, dict[str, Any]] = {
            "fast": {"walks": max(1, min(fast_walks, _MOST_FAST_WALKS)), "lr": round(lr * 5 / 3, 6), "refine": 16}
            | {"walk_length": max(_SHORTEST_FAST_WALK, min(round(_MOST_FAST_STEPS / nodes), 80))},
            "best": {"dim": 256, "walks": 40, "window": 20, "lr": round(lr / 3, 6), "refine": rounds},
        }
        usual |= {"negatives": 5, "batch_size": batch_size, **presets.get(given.get("preset", ""), {})}
        # Sharing negatives and window sizes among steps adds noise, so reduce it if no refinement will remove it.
        is_usual = given.get("optimizer", "sgd") == "sgd" and not given.keys() & _LESS_NOISE.keys()
        if given.get("refine") == 0 and given["method"] in _WINDOWED and is_usual:
            dense = min(_RATE_A_DEGREE * edges / nodes, _HIGHEST_RATE) * (given.get("preset") != "best")
            usual |= {**_LESS_NOISE, "lr": round(max(usual["lr"], dense), 4)}
        return usual

    @classmethod
    def can_start_from(cls, method: str, trained: str) -> bool:
        return method == trained or {method, trained} <= set(_WINDOWED)

    def search_space(self) -> dict[str, list[Any]]:
        biases = [0.25, 0.5, 1.0, 2.0, 4.0]
        return {
            "lr": around(self.lr, 1 / 4, 1 / 2, 2, 4),
            "walks": around(self.walks, 1 / 2, 2),
            "p": biases,
            "q": biases,
            "window": around(self.window, 0.4, 2, 4),
            "refine": sorted({0, 2, 4, 8, 16, 32, self.refine}),
        }

    def conflicts(self) -> Rules:
        yield self.negatives in (0, "all"), f"{self.method} needs a number of --negatives, at least 1."
        unsplittable = self.method == "line" and self.order == "both" and self.dim < 2
        yield unsplittable, "LINE gives half of a vector to each order. Use --dim 2 or more, or --order second."

    def idle(self) -> Iterator[tuple[str, Any, str]]:
        yield from super().idle()
        yield "sync_every", True, "has no effect on a walk model, which has no shared parameters"
        plain = self.optimizer == "sgd" and self.negative_source == "degree"
        yield "batch_size", plain, "has no effect on what plain SGD learns"
