"""The options of edge models. docs/edge-models.md explains them and their defaults."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nbgraph.options.declarations import Option, under
from nbgraph.options.features import FeatureOptions
from nbgraph.options.operators import OPERATORS
from nbgraph.options.training import LARGE_GROUP, RELATION_WEIGHT, Options, Rules, around, horizon_option, paths_option

COMPARATORS = ("dot", "cos", "l2", "squared_l2")
LOSSES = ("ranking", "logistic", "softmax")
_MODELS = {  # each method's operator and comparator
    "dot": ("none", "dot"),
    "transe": ("translation", "l2"),
    "distmult": ("diagonal", "dot"),
    "complex": ("complex_diagonal", "dot"),
    "rotate": ("rotation", "l2"),
    "rescal": ("linear", "dot"),
}
_RATES = {"sgd": 0.03, "sgd-mean": 0.03, "adam": 0.01}  # the default --lr; Adagrad's is in the operator's row
# `edges` is how many to train on over all epochs, and `epochs` gives the fewest and the most of those.
_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"dim": 128, "negatives": 200, "edges": 1.5e6, "epochs": (1, 50)},
    "default": {"dim": 512, "negatives": 200, "edges": 7.5e6, "epochs": (3, 100)},
    "best": {"dim": 1024, "negatives": 300, "edges": 1.7e7, "epochs": (10, 150)},
}
# Operators that do not multiply need only short vectors, and gain more from negatives than from epochs.
_DEFAULT, _BEST = {"negatives": 500, "edges": 4e6}, {"negatives": 1000, "edges": 5e6, "epochs": (10, 100)}
_BY_OPERATOR: dict[str, dict[str, dict[str, Any]]] = {
    "none": {"default": {**_DEFAULT, "dim": 128}, "best": {**_BEST, "dim": 128}},
    "translation": {"default": {**_DEFAULT, "dim": 256}, "best": {**_BEST, "dim": 512}},
}
SMALL_GRAPH = 30_000  # edges; with fewer, relations get few updates and need a higher learning rate
SPARSE = 5  # a graph is sparse if it has fewer edges than this for each node
_MANY_NODES = 250_000  # with more, vectors are halved to save memory, at a small cost in quality
_FEW_NODES = 500  # with no more, all nodes serve as negatives, except in the fast preset
_edge = under("Edge models")


@dataclass(frozen=True)
class EdgeOptions(FeatureOptions):
    """An edge model is an operator, a comparator and a loss. A method's name only chooses the first two."""

    METHODS = tuple(_MODELS)
    PAPERS = {
        "dot": "Lerer et al. PyTorch-BigGraph: A Large-scale Graph Embedding System. SysML 2019.",
        "transe": "Bordes et al. Translating Embeddings for Modeling Multi-relational Data. NIPS 2013.",
        "distmult": "Yang et al. Embedding Entities and Relations for Learning and Inference in Knowledge Bases. ICLR"
        " 2015.",
        "complex": "Trouillon et al. Complex Embeddings for Simple Link Prediction. ICML 2016.",
        "rotate": "Sun et al. RotatE: Knowledge Graph Embedding by Relational Rotation in Complex Space. ICLR 2019.",
        "rescal": "Nickel, Tresp and Kriegel. A Three-Way Model for Collective Learning on Multi-Relational Data. "
        "ICML 2011.",
        "--n3": "Lacroix, Usunier and Obozinski. Canonical Tensor Decomposition for Knowledge Base Completion. "
        "ICML 2018.",
        "--dura": "Zhang, Cai and Wang. Duality-Induced Regularizer for Tensor Factorization Based Knowledge Graph "
        "Completion. NeurIPS 2020.",
        "--relation-loss": "Chen et al. Relation Prediction as an Auxiliary Training Objective for Improving Multi-"
        "Relational Graph Representations. AKBC 2021.",
    }
    LEARNS_RELATIONS = True
    TRIPLE_METHODS = tuple(name for name, (operator, _) in _MODELS.items() if operator != "none")
    ROW_OPTIONS = ("dim", "operator", "comparator", "bias", "reciprocal")
    FORMERLY = {"dura": 0.0, "relation_loss": 0.0, "redeal": False, "paths": False}
    SETTINGS = Options.SETTINGS | {
        "relations.weight": RELATION_WEIGHT,
        "relations.operator": Option(str, None, "In place of --operator.", "", words=tuple(OPERATORS)),
        "entities.featurized": Option(bool, False, "A name lists features, whose mean is its vector.", ""),
        "entities.separator": Option(str, " ", "What parts the features in a name. Default: a space.", ""),
    }

    operator: str = _edge(str, None, "What a relation does to a vector.", words=tuple(OPERATORS))
    comparator: str = _edge(str, None, "How two vectors are scored.", words=COMPARATORS, aliases={"cosine": "cos"})
    bias: bool = _edge(bool, False, "Add each vector's first float to the score instead of comparing it.")
    loss: str = _edge(str, "softmax", "How scores become a loss.", words=LOSSES)
    margin: float = _edge(
        float, None, "A true edge's lead; for logistic, added to all scores. Default: by loss.", within=(0, 10**6)
    )
    batch_negatives: int = _edge(int, 0, "Edges that serve as each other's negatives.", within=(0, 10**5))
    self_negative: bool = _edge(bool, None, "Count a node as a negative for itself. Default: with an operator.")
    reciprocal: bool = _edge(bool, True, "Learn a relation for each direction, not one operator on the target.")
    relation_lr: float = _edge(
        float, None, "Learning rate of relations and global vectors. Default: a share of --lr.", at_least=0
    )
    n3: float = _edge(float, None, "Weight of the N3 regulariser. Default: by method.", at_least=0)
    dura: float = _edge(float, None, "Weight of the DURA regulariser. Default: by method.", at_least=0)
    relation_loss: float = _edge(
        float, 0.0, "Weight of a softmax over the relations, given both ends. Default: by preset.", at_least=0
    )
    weight_decay: float = _edge(float, 0.0, "Weight in each batch of all parameters' squared norm.", at_least=0)
    weight_decay_interval: int = _edge(
        int, 100, "Apply it to one random batch in N, N times as hard.", within=(1, 10**9)
    )
    max_norm: float = _edge(float, 0.0, "Longest that a node's row may grow; 0 for no limit.", at_least=0)
    global_vector: bool = _edge(bool, False, "Learn a vector for each node type, added to all its nodes.")
    redeal: bool = under(LARGE_GROUP)(bool, True, "Reassign the nodes to partitions, up to four times an epoch.")
    paths: bool = paths_option()
    horizon: str | None = horizon_option()
    relation_init: str = _edge(str, "random", "How relations that multiply start.", words=("random", "identity"))
    init_scale: float = _edge(
        float, None, "Standard deviation of the first rows. Default: by method.", within=(1e-6, 1000)
    )

    @classmethod
    def defaults(cls, given: Mapping[str, Any], nodes: int, edges: int) -> dict[str, Any]:
        """Derive the defaults from the operator and the comparator, however those were chosen."""
        operator, comparator = _MODELS[given["method"]]
        operator, comparator = given.get("operator", operator), given.get("comparator", comparator)
        has_matrix, small = OPERATORS[operator].has_matrix, edges < SMALL_GRAPH
        name, from_batch = given.get("preset", "default"), given.get("batch_negatives", 0)
        preset = _PRESETS[name] | _BY_OPERATOR.get(operator, {}).get(name, {})
        few_nodes = nodes <= preset["negatives"] or (nodes <= _FEW_NODES and name != "fast")
        negatives = "all" if few_nodes and not from_batch else preset["negatives"]
        fewest, most = preset["epochs"]
        epochs = min(most, max(fewest, round(preset["edges"] * (0.75 if has_matrix else 1) / edges)))
        dim = 128 if has_matrix else max(128, preset["dim"] // (2 if small or nodes > _MANY_NODES else 1))
        lr = _RATES.get(given.get("optimizer", ""), OPERATORS[operator].rate)
        # These need larger initial rows. Near zero, plain SGD barely moves; and a cosine's gradients, or a bias's,
        # dwarf the rest, which Adagrad remembers.
        stalls_near_zero = comparator == "cos" or given.get("bias") or given.get("optimizer", "").startswith("sgd")
        chosen = {"operator": operator, "comparator": comparator, "dim": dim, "epochs": epochs, "negatives": negatives}
        known = {"loss": "softmax", **chosen, **given}
        return chosen | {
            "optimizer": "adagrad",
            "lr": lr,
            "relation_lr": round(given.get("lr", lr) / (5 if has_matrix else 1) / (1 if small else 3), 12),
            "lr_floor": 0.0,
            "batch_size": max(1000, from_batch) if from_batch else 640 if has_matrix and not small else 160,
            "margin": _margin(known, nodes, edges),
            "self_negative": operator != "none",
            "init_scale": 0.1 if stalls_near_zero else 0.001,
            **_penalties(known, nodes, edges),
        }

    def search_space(self) -> dict[str, list[Any]]:
        space = {
            **super().search_space(),
            "epochs": around(self.epochs, 1 / 8, 1 / 4, 1 / 2, 2),
            "dim": around(self.dim, 1 / 2, 2),
        }
        for name in "n3", "dura":
            if weight := getattr(self, name):
                space[name] = around(weight, 1 / 8, 1 / 4, 1 / 2, 2, 4)
        if self.can_predict_relations and not OPERATORS[self.operator].has_matrix:
            space["relation_loss"] = sorted({0.0, 0.06, 0.25, 1.0, 4.0, self.relation_loss})
        return space

    @property
    def can_predict_relations(self) -> bool:
        is_product = self.comparator == "dot" and not self.bias
        return is_product and len(self._operators()) == 1 and OPERATORS[self.operator].is_linear_in_relation

    def conflicts(self) -> Rules:
        odd = self.dim % 2 and any(OPERATORS[name].is_complex for name in self._operators())
        yield odd, f"--dim counts floats, two to a complex number, so it must be even, not {self.dim}."
        yield 0 < self.max_norm < 1e-6, "--max-norm must be at least 1e-6, or 0 for no limit."
        yield self.bias and self.dim < 2, "--bias takes one float of a vector. Use --dim 2 or more."
        none, twice = self.negatives == 0 and self.batch_negatives < 2, self.negatives == "all" and self.batch_negatives
        yield none, "There would be no negatives. Raise --negatives, or --batch-negatives to 2 or more."
        yield twice, "--negatives all already includes the batch. Leave out --batch-negatives."
        cause = "--relation-loss needs one operator for all relations, compared by a dot product with no --bias"
        yield self.relation_loss and not self.can_predict_relations, f"{cause}, as in distmult, complex and rescal."
        cause = "--dura needs operators that multiply, as in distmult, complex, rotate and rescal."
        yield self.dura and not all(OPERATORS[name].is_linear for name in self._operators()), cause
        yield self.batch_negatives > self.batch_size, "--batch-negatives cannot be more than --batch-size."

    def idle(self) -> Iterator[tuple[str, Any, str]]:
        plain, mean = self._operators() == {"none"}, self.optimizer == "sgd-mean"
        yield "self_negative", self.negatives == "all", "has no effect with --negatives all"
        yield "weight_decay_interval", not self.weight_decay, "has no effect without --weight-decay"
        yield from super().idle()
        yield "redeal", self.partitions == 1, "has no effect with one partition"
        yield "relation_init", plain, "has no effect without an operator"
        yield "reciprocal", plain, "has no effect without an operator"
        yield "relation_lr", plain and not self.global_vector, "has no effect without an operator or --global-vector"
        yield "optimizer", mean, "sgd-mean has no effect on nodes' rows, which edge models update at each use"

    def _operators(self) -> set[str]:
        return {self.operator, *(relation.get("operator", self.operator) for relation in self.relations.values())}


def _margin(known: Mapping[str, Any], nodes: int, edges: int) -> float:
    """Return the default margin. For softmax it is log(nodes / negatives), capped, to correct for the sampling."""
    if known["loss"] == "ranking":
        return 0.1
    if known["loss"] == "logistic" or known["negatives"] == "all":
        return 0.0
    candidates = nodes if known.get("redeal", True) else nodes / known.get("partitions", 1)
    stands_for = max(1, candidates / max(1, known["negatives"] + known.get("batch_negatives", 0)))
    takes_more = known["operator"] in _BY_OPERATOR or (known["comparator"] == "l2" and edges < SPARSE * nodes)
    return min(round(math.log(stands_for), 2), 4.0 if takes_more else 3.0)


def _penalties(known: Mapping[str, Any], nodes: int, edges: int) -> dict[str, float]:
    """Return the default weights of N3 and DURA, of which at most one is on. They grow with the risk of overfitting,
    which comes of few edges for each node, long vectors and many epochs.
    """
    risk = min(1, known["dim"] / 128) * min(1, known["epochs"] / 6) if known["loss"] == "softmax" else 0
    sparsity, comparator, operator = min(1, nodes / edges), known["comparator"], OPERATORS[known["operator"]]
    others = (OPERATORS[each.get("operator", known["operator"])] for each in known.get("relations", {}).values())
    can_use_dura = all(each.is_linear for each in (operator, *others)) and not known.keys() & {"n3", "dura"}
    suits_dura = operator.has_matrix or (sparsity > 1 / SPARSE and edges >= SMALL_GRAPH)
    n3 = dura = 0.0
    if can_use_dura and comparator == "l2":
        dura = 0.0044 * sparsity**0.48
    elif can_use_dura and comparator == "dot" and suits_dura:
        dura = (0.1 if operator.has_matrix else 0.08) * sparsity**0.32
    elif comparator == "dot" and not known.get("dura"):
        n3 = (0.3 if operator.has_matrix else 0.17) * sparsity**0.5
    return {"n3": round(risk * n3, 4), "dura": round(risk * dura, 5)}
