"""The options of training. Where the help names no default, defaults.py settles it by the method."""

from dataclasses import dataclass, field, replace
from typing import Any

from nbgraph.options.declare import Option, declared, option
from nbgraph.options.reading import RELATION_METHODS

WALK_METHODS = ("deepwalk", "node2vec", "line")
EDGE_METHODS = ("dot", *RELATION_METHODS)
METHODS = (*WALK_METHODS, *EDGE_METHODS, "sage")
OPERATORS = ("none", "translation", "diagonal", "complex_diagonal", "rotation", "linear", "affine")
COMPARATORS = ("dot", "cos", "l2", "squared_l2")
LOSSES = ("ranking", "logistic", "softmax")
OPTIMIZERS = ("sgd", "sgd-mean", "adagrad", "adam")
BUCKET_ORDERS = ("beta", "inside_out", "outside_in", "affinity", "random")
RUN_GROUP = "The run"
_WINDOWED = ("deepwalk", "node2vec")
_BIAS: dict[str, Any] = {"methods": ("node2vec",), "at_least": 1e-30, "at_most": 1e30}


def _main(kind: type, default: Any, help: str, **limits: Any) -> Any:
    return option(kind, default, help, "Options", **limits)


def _run(kind: type, default: Any, help: str, **limits: Any) -> Any:
    return option(kind, default, help, RUN_GROUP, **limits)


def _fit(kind: type, default: Any, help: str, **limits: Any) -> Any:
    return option(kind, default, help, "Optimisation", **limits)


def _large(kind: type, default: Any, help: str, **limits: Any) -> Any:
    return option(kind, default, help, "Large graphs and long runs", **limits)


def _many(kind: type, default: Any, help: str, **limits: Any) -> Any:
    return option(kind, default, help, "GPUs, trainers and clusters", **limits)


def _walk(kind: type, default: Any, help: str, methods: tuple[str, ...] = WALK_METHODS, **limits: Any) -> Any:
    return option(kind, default, help, "Walk models", methods=methods, **limits)


def _edge(kind: type, default: Any, help: str, **limits: Any) -> Any:
    return option(kind, default, help, "Edge models", methods=EDGE_METHODS, **limits)


def _sage(kind: type, default: Any, help: str, **limits: Any) -> Any:
    return option(kind, default, help, "Node features (sage)", methods=("sage",), **limits)


@dataclass(frozen=True)
class Options:
    method: str = _main(
        str, None, "Default: deepwalk; complex if edges have relations; sage with --features.", words=METHODS
    )
    preset: str = _main(str, "default", "Trades time for quality.", words=("fast", "default", "best"))
    dim: int = _main(
        int, None, "Floats in a vector. Default: 128 to 512, by method and preset.", at_least=1, at_most=2**16
    )
    epochs: int = _main(int, None, "Passes over the walks or edges. Default: by method.", at_least=1, at_most=10**6)
    seed: int = _main(
        int, None, "On one CPU thread, repeats a run exactly. Default: random.", at_least=0, at_most=2**64 - 1
    )
    threads: int = _run(int, None, "For each trainer. Default: all the cores, shared out.", at_least=1, at_most=1024)
    device: str = _main(str, "auto", "Where to compute: auto, cpu, cuda, or GPUs by number, as in cuda:0,1.")
    memory: str | None = _main(str, None, "Most memory to use, such as 4G. Default: most of what there is.")

    optimizer: str = _fit(str, None, "Default: sgd for walks, adagrad for edges, adam for sage.", words=OPTIMIZERS)
    lr: float = _fit(float, None, "Learning rate at the start. Default: by optimizer.", above=0)
    lr_floor: float = _fit(float, None, "The share of --lr to which the rate falls linearly.", at_least=0, at_most=1)
    warmup: float = _fit(float, 0.0, "The share of the run over which the rate rises from 0.", at_least=0, at_most=1)
    negatives: int | str = _fit(
        int, None, "Drawn for each positive; edge models also take all.", at_least=0, at_most=10**6, words=("all",)
    )
    batch_size: int = _fit(int, None, "Walks or edges in a batch. Default: by method.", at_least=1, at_most=10**9)
    holdout: float = _fit(float, 0.0, "Share of the edges to set aside and validate on.", at_least=0, at_most=0.5)
    patience: int = _fit(int, 0, "Stop after so many epochs with no gain on them, and keep the best.", at_least=0)

    average_parameters: bool = _fit(bool, False, "Validate and store an average of recent parameters.")
    average_kind: str = _fit(str, "window", "How they are weighted.", words=("window", "exponential"))
    average_span: float = _fit(
        float, None, "How many epochs count as recent. Default: a fifth of them.", at_least=0.001, at_most=10**6
    )

    partitions: int = _large(int, None, "Parts to cut the rows into. Default: by --memory.", at_least=1, at_most=256)
    slots: int = _large(int, None, "Partitions in memory at once. Default: by --memory.", at_least=2, at_most=256)
    sweeps: int = _large(
        int, None, "Visits to each bucket in an epoch. Default: by their cost.", at_least=1, at_most=10**5
    )
    bucket_order: str = _large(str, "beta", "The order of a sweep.", words=BUCKET_ORDERS)
    checkpoint_every: float = _large(float, 300.0, "Seconds between checkpoints.", above=0)

    device_memory: str | None = _many(str, None, "Most of each GPU's memory to use. Default: most of what is free.")
    device_slots: int = _many(
        int, None, "Partitions on a GPU at once. Default: by --device-memory.", at_least=2, at_most=256
    )
    trainers: int = _many(int, 1, "Workers that train different partitions at once.", at_least=1, at_most=128)
    sync_every: int = _many(
        int,
        8,
        "Batches that a trainer sums before it updates shared parameters; for sage, 1.",
        at_least=1,
        at_most=10**6,
    )
    cluster: str | None = _many(str, None, "A Dask scheduler's address; local, to start --trainers here; or none.")

    walks: int = _walk(int, 10, "Walks from each node in an epoch.", at_least=1, at_most=10**6)
    walk_length: int = _walk(int, 80, "Nodes in a walk.", at_least=2, at_most=10**6)
    window: int = _walk(int, 5, "Contexts on each side of a node.", _WINDOWED, at_least=1, at_most=10**6)
    p: float = _walk(float, 1.0, "node2vec: above 1, walks seldom step back.", **_BIAS)
    q: float = _walk(float, 1.0, "node2vec: above 1, walks stay close.", **_BIAS)
    order: str = _walk(str, "both", "LINE's proximity.", ("line",), words=("first", "second", "both"))
    refine: int = _walk(int, 8, "Rounds of neighbour averaging and whitening after training.", at_least=0, at_most=1000)
    normalize: bool = _walk(bool, True, "Scale each vector to length 1.")
    context_weight: str = _walk(
        str, "sampled", "How distance in the window counts.", _WINDOWED, words=("sampled", "distance", "uniform")
    )
    negative_source: str = _walk(str, "degree", "Draw by degree^0.75, or reuse the batch.", words=("degree", "batch"))
    negative_weight: float = _walk(float, 1.0, "Weight of the negatives in the loss.", above=0, at_most=10**6)
    laplacian: float = _walk(float, 0.0, "Weight of the squared distance from a node to its contexts.", at_least=0)

    operator: str = _edge(str, None, "What a relation does to a vector.", words=OPERATORS)
    comparator: str = _edge(str, None, "How two vectors are scored.", words=COMPARATORS, aliases={"cosine": "cos"})
    bias: bool = _edge(bool, False, "Add each vector's first float to the score instead of comparing it.")
    loss: str = _edge(str, "softmax", "How scores become a loss.", words=LOSSES)
    margin: float = _edge(
        float,
        None,
        "A true edge's lead; for logistic, added to all scores. Default: by loss.",
        at_least=0,
        at_most=10**6,
    )
    batch_negatives: int = _edge(int, 0, "Edges that serve as each other's negatives.", at_least=0, at_most=10**5)
    self_negative: bool = _edge(bool, None, "Count a node as a negative for itself. Default: with an operator.")
    reciprocal: bool = _edge(bool, True, "Learn a relation for each direction, not one operator on the target.")
    relation_lr: float = _edge(
        float, None, "Learning rate of relations and global vectors. Default: a share of --lr.", at_least=0
    )
    n3: float = _edge(float, None, "Weight of the N3 regulariser. Default: by method.", at_least=0)
    weight_decay: float = _edge(float, 0.0, "Weight in each batch of all parameters' squared norm.", at_least=0)
    weight_decay_interval: int = _edge(
        int, 100, "Apply it to one random batch in N, N times as hard.", at_least=1, at_most=10**9
    )
    max_norm: float = _edge(float, 0.0, "Longest that a node's row may grow; 0 for no limit.", at_least=0)
    global_vector: bool = _edge(bool, False, "Learn a vector for each node type, added to all its nodes.")
    relation_init: str = _edge(str, "random", "How relations that multiply start.", words=("random", "identity"))
    init_scale: float = _edge(
        float, None, "Standard deviation of the first rows. Default: by method.", at_least=1e-6, at_most=1000
    )

    features: str | None = _sage(str, None, "A table of a name and numbers for each node, or a .npy or .npz file.")
    fanouts: str = _sage(str, "10,10", "Neighbours drawn at each hop; a layer for each.", listed=True)
    sampler: str = _sage(str, "uniform", "How they are drawn; pass learns it.", words=("uniform", "weighted", "pass"))
    dropout: float = _sage(float, 0.5, "Share of the features hidden in each batch.", at_least=0, at_most=0.95)
    temperature: float = _sage(float, 0.33, "Divides the cosines in the loss.", at_least=0.01, at_most=100)

    # Tables, from a config file or Python. schema.py declares what they hold.
    relations: dict[str, dict[str, Any]] = field(default_factory=dict)
    entities: dict[str, dict[str, Any]] = field(default_factory=dict)


# What `nbgraph infer` takes.
INFERRING: dict[str, Option] = {
    name: replace(declared(Options)[name], help=help)
    for name, help in {
        "epochs": "An edge model's passes over the new edges. Default: 4, or more if they are few.",
        "features": "For sage: the new nodes' features, as in training.",
        "seed": "With --threads 1, repeats an edge model's new vectors exactly. Default: 0.",
        "threads": "Default: all the cores.",
        "device": "Where an edge model or sage computes: auto, cpu, cuda, or cuda:N.",
    }.items()
}
# What `nbgraph walk` takes.
WALKING = ("method", "walks", "walk_length", "p", "q", "seed")
