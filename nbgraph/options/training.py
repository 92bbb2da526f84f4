"""The training options that every method takes. Where the help names no default, the method's family chooses it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from nbgraph.options.declarations import Option, under

OPTIMIZERS = ("sgd", "sgd-mean", "adagrad", "adam")
BUCKET_ORDERS = ("beta", "inside_out", "outside_in", "affinity", "random")
PARTITIONS_A_TRAINER = 4  # two in use, one arriving and one leaving
RUN_GROUP, LARGE_GROUP = "The run", "Large graphs and long runs"
TABLES = ("relations", "entities")  # a config's TOML tables, with settings for each relation or node type
RELATION_WEIGHT = Option(float, 1.0, "Multiplies the weights of its edges.", "", above=0, at_most=1e30)
Rules = Iterator[tuple[Any, str]]  # pairs of a condition and the error to raise if it holds

_main, _run, _fit = under("Options"), under(RUN_GROUP), under("Optimisation")
_large, _many = under(LARGE_GROUP), under("GPUs, trainers and clusters")


@dataclass(frozen=True)
class Options:
    """A family's subclass adds its own options, defaults and rules. `--help` reads it, so it imports no NumPy."""

    METHODS: ClassVar[tuple[str, ...]] = ()
    PAPERS: ClassVar[dict[str, str]] = {}  # citations, by method or by the flag of a technique
    LEARNS_RELATIONS: ClassVar[bool] = False
    TRIPLE_METHODS: ClassVar[tuple[str, ...]] = ()  # these read three unnamed columns as source, relation and target
    ROW_OPTIONS: ClassVar[tuple[str, ...]] = ("dim",)  # these define what a row means, so --init cannot change them
    FORMERLY: ClassVar[dict[str, Any]] = {}  # values to assume for options that an older stored model does not record
    SETTINGS: ClassVar[dict[str, Option]] = {  # what a config's TABLES may set, as "table.setting"
        "relations.source": Option(str, None, "The type of its sources.", ""),
        "relations.target": Option(str, None, "The type of its targets.", ""),
    }

    method: str = _main(str, None, "What to train.")
    preset: str = _main(str, "default", "Trades time for quality.", words=("fast", "default", "best"))
    dim: int = _main(int, None, "Floats in a vector. Default: 64 to 512, by method and preset.", within=(1, 2**16))
    epochs: int = _main(int, None, "Passes over the walks or edges. Default: by method.", within=(1, 10**6))
    seed: int = _main(int, None, "On one CPU thread, repeats a run exactly. Default: random.", within=(0, 2**64 - 1))
    threads: int = _run(int, None, "For each trainer. Default: all the cores, shared out.", within=(1, 1024))
    device: str = _main(str, "auto", "Where to compute: auto, cpu, cuda, or GPUs by number, as in cuda:0,1.")
    memory: str | None = _main(str, None, "Most memory to use, such as 4G. Default: most of what there is.")

    optimizer: str = _fit(str, None, "Default: by method.", words=OPTIMIZERS)
    lr: float = _fit(float, None, "Learning rate at the start. Default: by optimizer.", above=0)
    lr_floor: float = _fit(float, None, "The share of --lr to which the rate falls linearly.", within=(0, 1))
    warmup: float = _fit(float, 0.0, "The share of the run over which the rate rises from 0.", within=(0, 1))
    negatives: int | str = _fit(
        int, None, "Drawn for each positive; edge models also take all.", within=(0, 10**6), words=("all",)
    )
    batch_size: int = _fit(int, None, "Walks or edges in a batch. Default: by method.", within=(1, 10**9))
    holdout: float = _fit(float, 0.0, "Share of the edges to set aside and validate on.", within=(0, 0.5))
    valid: str | None = _fit(str, None, "A file of edges to validate on, in place of --holdout.")
    patience: int = _fit(
        int, 0, "Stop after so many epochs with no gain, and keep the best. With --valid, 5.", at_least=0
    )

    average_parameters: bool = _fit(bool, False, "Validate and store an average of recent parameters.")
    average_kind: str = _fit(str, "window", "How they are weighted.", words=("window", "exponential"))
    average_span: float = _fit(
        float, None, "How many epochs count as recent. Default: a fifth of them.", within=(0.001, 10**6)
    )

    precision: str = _large(str, "float32", "Of the tables; bfloat16 halves them.", words=("float32", "bfloat16"))
    partitions: int = _large(int, None, "Parts to cut the rows into. Default: by --memory.", within=(1, 256))
    slots: int = _large(int, None, "Partitions in memory at once. Default: by --memory.", within=(2, 256))
    sweeps: int = _large(int, None, "Visits to each bucket in an epoch. Default: by their cost.", within=(1, 10**5))
    bucket_order: str = _large(str, "beta", "The order of a sweep.", words=BUCKET_ORDERS)
    checkpoint_every: float = _large(float, 300.0, "Seconds between checkpoints.", above=0)

    device_memory: str | None = _many(str, None, "Most of each GPU's memory to use. Default: most of what is free.")
    device_slots: int = _many(int, None, "Partitions on a GPU at once. Default: by --device-memory.", within=(2, 256))
    trainers: int = _many(int, 1, "Workers that train different partitions at once.", within=(1, 128))
    sync_every: int = _many(
        int, 8, "Batches that a trainer sums before it updates shared parameters.", within=(1, 10**6)
    )
    cluster: str | None = _many(str, None, "A Dask scheduler's address; local, to start --trainers here; or none.")

    relations: dict[str, dict[str, Any]] = field(default_factory=dict)
    entities: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def defaults(cls, given: Mapping[str, Any], nodes: int, edges: int) -> dict[str, Any]:
        """Return the defaults that depend on the method, on what was given, or on the graph's size."""
        return {"dim": 128, "epochs": 1, "optimizer": "sgd", "lr": 0.025, "lr_floor": 0.0}

    @classmethod
    def can_start_from(cls, method: str, trained: str) -> bool:
        """Say whether `method` can be warm-started from a model that the method `trained` made."""
        return method == trained

    def search_space(self) -> dict[str, list[Any]]:
        """Return the values that `tune` may try for each of the main options, in ascending order."""
        return {"lr": around(self.lr, 1 / 4, 1 / 2, 2, 4), "epochs": around(self.epochs, 1 / 2, 2)}

    def conflicts(self) -> Rules:
        """List the combinations of options that are errors."""
        yield from ()

    def idle(self) -> Iterator[tuple[str, Any, str]]:
        """Yield options that can be without effect: each name, whether it is in this run, and the note to log."""
        yield "bucket_order", self.partitions == 1, "has no effect with one partition"
        yield "sync_every", self.trainers == 1 and not self.cluster, "has no effect with one trainer"
        once_a_task = "has no effect on a cluster, where shared parameters are exchanged once a task"
        yield "sync_every", self.cluster, once_a_task


def around(value: Any, *factors: float) -> list[Any]:
    """Return a number and its multiples by these factors, rounded and sorted."""
    if isinstance(value, int):
        return sorted({value, *(max(1, round(value * each)) for each in factors)})
    return sorted({value, *(float(f"{value * each:.3g}") for each in factors)})


OwnOptions = TypeVar("OwnOptions", bound=Options)  # a family's own options
