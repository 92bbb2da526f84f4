"""The training options that every method takes, how defaults complete them, and TOML files of them.

Where an option's help names no default, the method's family chooses it.
"""

import re
import secrets
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from nbgraph.errors import OptionError
from nbgraph.options.declarations import Option, declared, flag, under
from nbgraph.system.files import atomic_files
from nbgraph.system.machine import usable_cores

OPTIMIZERS = ("sgd", "sgd-mean", "adagrad", "adam")
BUCKET_ORDERS = ("beta", "inside_out", "outside_in", "affinity", "random")
PARTITIONS_A_TRAINER = 4  # two in use, one arriving and one leaving
RUN_GROUP, LARGE_GROUP = "The run", "Large graphs and long runs"
TABLES = ("relations", "entities")  # a config's TOML tables, with settings for each relation or node type
RELATION_WEIGHT = Option(float, 1.0, "Multiplies the weights of its edges.", "", above=0, at_most=1e30)
Rules = Iterator[tuple[Any, str]]  # pairs of a condition and the error to raise if it holds

_main, _run, _fit = under("Options"), under(RUN_GROUP), under("Optimisation")
_large, _many = under(LARGE_GROUP), under("GPUs, trainers and clusters")

NEXT = "next"  # as a --horizon
_SECONDS = {"": 1, "s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PATIENCE = 5  # the default with --valid
_AVERAGING = {"average_kind", "average_span"}
_HARDWARE = {"device", "device_memory", "trainers", "threads", "cluster"}
_FILES = {"features", "id_column", "valid"}
CHANGEABLE = {"epochs", "memory", "checkpoint_every", "sync_every", *_FILES, *_HARDWARE}  # when a run is resumed
# These depend on the machine or on the input files, so they are not passed on to another run.
_NOT_PORTABLE = {*CHANGEABLE - {"epochs"}, "partitions", "slots", "sweeps", "device_slots", "bucket_order", "nodes"}


@dataclass(frozen=True)
class Options:
    """The options of all methods, which each family subclasses. `--help` reads them, so they must not import NumPy."""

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
        int, 0, "Stop after so many epochs with no gain, and keep the best. Default: 0; with --valid, 5.", at_least=0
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
        """Yield (name, has no effect in this run, note to log) for each option that can be without effect."""
        yield "bucket_order", self.partitions == 1, "has no effect with one partition"
        yield "sync_every", self.trainers == 1 and not self.cluster, "has no effect with one trainer"
        once_a_task = "has no effect on a cluster, where shared parameters are exchanged once a task"
        yield "sync_every", self.cluster, once_a_task


def paths_option() -> Any:
    """Declare --paths, which the families that have a ranker share."""
    return _main(bool, True, "Add the graph's paths or rules to the score, by a ranker that fits itself.")


def horizon_option() -> Any:
    """Declare --horizon, which the families that have a ranker share."""
    return _main(str, None, "With times: how far ahead to predict, such as 14d, or next for each source's next event.")


def seconds_in(horizon: str) -> float:
    """Return the length of a --horizon that is a duration. A bare number is in the times' unit: for dates, seconds."""
    if not (match := re.fullmatch(r"(\d*\.?\d+) ?(s|min|h|d|w|)", horizon)) or not float(match[1]):
        raise OptionError(f"--horizon must be next, or a duration in s, min, h, d or w, such as 14d; not {horizon!r}.")
    return float(match[1]) * _SECONDS[match[2]]


def around(value: Any, *factors: float) -> list[Any]:
    """Return a number and its multiples by these factors, rounded and sorted."""
    if isinstance(value, int):
        return sorted({value, *(max(1, round(value * each)) for each in factors)})
    return sorted({value, *(float(f"{value * each:.3g}") for each in factors)})


OwnOptions = TypeVar("OwnOptions", bound=Options)  # a family's own options


def read_config(path: Path) -> dict[str, Any]:
    """Read a TOML file of options, spelled with dashes or underscores."""
    try:
        return {key.replace("-", "_"): value for key, value in tomllib.loads(path.read_text("utf-8-sig")).items()}
    except OSError as error:
        raise OptionError(f"Cannot read the config {path}: {error.strerror}.") from error
    except ValueError as error:
        raise OptionError(f"The config {path} is not TOML: {error}.") from error


def write_config(options: Mapping[str, Any], path: Path, force: bool) -> None:
    import tomli_w

    with atomic_files(path, force=force) as (draft,):
        draft.write_text(tomli_w.dumps(options), "utf-8")


def with_defaults(kind: type[OwnOptions], given: Mapping[str, Any], nodes: int = 1, edges: int = 1) -> OwnOptions:
    """Complete checked options with the defaults for a graph of this size, and raise if any conflict."""
    trainers = given.get("trainers", max(1, len(gpu_numbers(given.get("device", "auto")))))
    machine = {"seed": secrets.randbits(32), "trainers": trainers, "threads": max(1, usable_cores() // trainers)}
    likely = {"partitions": PARTITIONS_A_TRAINER * trainers} if trainers > 1 or "cluster" in given else {}
    machine |= {"patience": _PATIENCE} if "valid" in given else {}
    options = kind(**{**machine, **kind.defaults({**likely, **given}, nodes, edges), **given})
    if not options.average_parameters and (idle := given.keys() & _AVERAGING):
        raise OptionError(f"{flag(min(idle))} applies only with --average-parameters.")
    options = replace(options, average_span=options.average_span or options.epochs / 5)
    for holds, message in _conflicts(options):
        if holds:
            raise OptionError(message)
    return options


def _conflicts(options: Options) -> Rules:
    gpus, remote = len(gpu_numbers(options.device)), options.cluster not in (None, "local")
    yield options.device_memory and options.device == "cpu", "--device-memory applies only to a GPU. Leave it out."
    yield remote and gpus > 1, "A cluster's worker takes one GPU, the first that it sees. Use --device cuda."
    clash = f"Each GPU is one trainer, so --device {options.device} does not go with --trainers {options.trainers}."
    yield gpus and gpus != options.trainers and not remote, f"{clash} Name the GPUs, as in --device cuda:0,1."
    yield options.holdout and options.valid, "--holdout and --valid both give edges to validate on. Leave one out."
    validates = options.holdout or options.valid
    yield options.patience and not validates, "--patience needs edges to validate on. Add --holdout 0.05, or --valid."
    if (horizon := getattr(options, "horizon", None)) not in (None, NEXT):
        seconds_in(horizon)  # which raises
    yield from options.conflicts()


def applicable(options: Options) -> dict[str, Any]:
    """Return the options as a model records them: only those that apply to its method."""
    unused = {name for name, option in declared(type(options)).items() if not option.applies_to(options.method)}
    unused |= set() if options.average_parameters else _AVERAGING
    return {name: value for name, value in asdict(options).items() if name not in unused and value not in ({}, None)}


def gpu_numbers(device: str) -> list[int]:
    """Return the GPUs that --device names."""
    match = re.fullmatch(r"auto|cpu|(cuda)(?::([0-9]{1,4}(?:,[0-9]{1,4})*))?", device)
    if not match:
        raise OptionError(f"--device must be auto, cpu, cuda, or GPUs by number as in cuda:0,1, not {device!r}.")
    numbers = list(map(int, (match[2] or "0").split(","))) if match[1] else []
    if len(set(numbers)) < len(numbers):
        raise OptionError(f"--device {device} names a GPU twice.")
    return numbers


def continued(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a resumed run's options: the stored ones, updated by those `given`. Only some may change."""
    for name, value in given.items():
        if name not in CHANGEABLE and value != stored.get(name):
            had = f"with {flag(name)} {stored[name]}" if name in stored else f"without {flag(name)}"
            cause = f"The run began {had}, and cannot resume with {value}."
            raise OptionError(f"{cause} Leave it out, or start anew with --force.")
    return {name: value for name, value in stored.items() if name not in _outdated(stored, given)} | dict(given)


def _outdated(stored: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    """Return the stored options to drop because the run resumes on other hardware.

    A remote cluster's address is always dropped, so that resuming never connects to one unasked.
    """
    changed = {name for name, value in given.items() if value != stored.get(name)}
    if stored.get("cluster", "local") != "local" or "cluster" in changed:
        outdated = {"cluster", "trainers", "threads"}
    elif "device" in changed and len(gpu_numbers(given["device"])) != len(gpu_numbers(stored["device"])):
        several = stored.get("trainers", 1) > 1 or len(gpu_numbers(given["device"])) > 1
        outdated = {"trainers", "threads"} if several else set()
    else:
        outdated = {"threads"} if "trainers" in changed else set()
    return outdated | ({"device_memory"} if given.get("device") == "cpu" else set())


def portable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that another run can reuse: those that say what to learn, not where or from which files."""
    idle = {"patience": "valid" in options, "average_kind": not options.get("average_parameters")}
    idle["average_span"] = idle["average_kind"]
    return {name: value for name, value in options.items() if name not in _NOT_PORTABLE and not idle.get(name)}
