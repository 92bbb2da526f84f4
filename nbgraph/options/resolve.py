"""From what a user gave to the full set of options."""

import re
import secrets
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nbgraph.errors import OptionError
from nbgraph.options.declare import checked, declared, flag
from nbgraph.options.defaults import PARTITIONS_A_TRAINER, defaults_for
from nbgraph.options.reading import ReadingOptions
from nbgraph.options.schema import TABLES, checked_table
from nbgraph.options.training import EDGE_METHODS, WALK_METHODS, Options
from nbgraph.system.machine import usable_cores

_AVERAGING = {"average_kind", "average_span"}
_PLACING = {"device", "device_memory", "trainers", "threads", "cluster"}
_CHANGEABLE = {"epochs", "features", "memory", "checkpoint_every", "sync_every", *_PLACING}  # when a run is resumed


def read_config(path: Path) -> dict[str, Any]:
    """A TOML file of options, spelled with dashes or underscores."""
    try:
        return {key.replace("-", "_"): value for key, value in tomllib.loads(path.read_text("utf-8-sig")).items()}
    except OSError as error:
        raise OptionError(f"Cannot read the config {path}: {error.strerror}.") from error
    except ValueError as error:
        raise OptionError(f"The config {path} is not TOML: {error}.") from error


def split(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The reading options and the training options, each checked."""
    flat = {name: value for name, value in given.items() if name not in TABLES}
    options = checked({**declared(ReadingOptions), **declared(Options)}, flat)
    reading = {name: options.pop(name) for name in declared(ReadingOptions) if name in options}
    return reading, options | {name: checked_table(name, given[name]) for name in TABLES if given.get(name)}


def resolve(given: Mapping[str, Any], nodes: int = 1, edges: int = 1) -> Options:
    """Fill in the defaults around checked options that name a method. One that does not apply to it is an error."""
    method = given["method"]
    used = {name: option for name, option in declared(Options).items() if name in given}
    for table, known in TABLES.items():
        used |= {f"{table}.{name}.{key}": known[key] for name, entry in given.get(table, {}).items() for key in entry}
    for name, option in used.items():
        if option.methods and method not in option.methods:
            raise OptionError(
                f"{flag(name)} does not apply to {method}. Leave it out, or use --method {' or '.join(option.methods)}."
            )
    trainers = given.get("trainers", max(1, len(gpu_numbers(given.get("device", "auto")))))
    machine = {"seed": secrets.randbits(32), "trainers": trainers, "threads": max(1, usable_cores() // trainers)}
    likely = {"partitions": PARTITIONS_A_TRAINER * trainers} if trainers > 1 or "cluster" in given else {}
    options = Options(**{**machine, **defaults_for({**likely, **given}, nodes, edges), **given})
    for name in () if options.average_parameters else given.keys() & _AVERAGING:
        raise OptionError(f"{flag(name)} applies only with --average-parameters.")
    options = replace(options, average_span=options.average_span or options.epochs / 5)
    for conflict, message in _conflicts(options):
        if conflict:
            raise OptionError(message)
    return options


def gpu_numbers(device: str) -> list[int]:
    """The GPUs that --device names."""
    match = re.fullmatch(r"auto|cpu|(cuda)(?::([0-9]{1,4}(?:,[0-9]{1,4})*))?", device)
    if not match:
        raise OptionError(f"--device must be auto, cpu, cuda, or GPUs by number as in cuda:0,1, not {device!r}.")
    numbers = list(map(int, (match[2] or "0").split(","))) if match[1] else []
    if len(set(numbers)) < len(numbers):
        raise OptionError(f"--device {device} names a GPU twice.")
    return numbers


def _placing_conflicts(options: Options) -> Iterator[tuple[Any, str]]:
    gpus, remote = len(gpu_numbers(options.device)), options.cluster not in (None, "local")
    yield options.device_memory and options.device == "cpu", "--device-memory applies only to a GPU. Leave it out."
    yield remote and gpus > 1, "A cluster's worker takes one GPU, the first that it sees. Use --device cuda."
    yield (
        gpus and gpus != options.trainers and not remote,
        f"Each GPU is one trainer, so --device {options.device} does not go with --trainers {options.trainers}. "
        "Name the GPUs, as in --device cuda:0,1.",
    )


def _conflicts(options: Options) -> Iterator[tuple[Any, str]]:
    yield from _placing_conflicts(options)
    yield options.patience and not options.holdout, "--patience needs edges to validate on. Add --holdout 0.05."
    if options.method == "sage":
        yield from _sage_conflicts(options)
        return
    if options.method in WALK_METHODS:
        yield options.negatives in (0, "all"), f"{options.method} needs a number of --negatives, at least 1."
        yield (
            options.method == "line" and options.order == "both" and options.dim < 2,
            "LINE gives half of a vector to each order. Use --dim 2 or more, or --order second.",
        )
        return
    operators = {options.operator, *(relation.get("operator") for relation in options.relations.values())}
    yield (
        options.dim % 2 and operators & {"complex_diagonal", "rotation"},
        f"--dim counts floats, two to a complex number, so it must be even, not {options.dim}.",
    )
    yield 0 < options.max_norm < 1e-6, "--max-norm must be at least 1e-6, or 0 for no limit."
    yield options.bias and options.dim < 2, "--bias takes one float of a vector. Use --dim 2 or more."
    yield (
        options.negatives == 0 and options.batch_negatives < 2,
        "There would be no negatives. Raise --negatives, or --batch-negatives to 2 or more.",
    )
    yield (
        options.negatives == "all" and options.batch_negatives,
        "--negatives all already includes the batch. Leave out --batch-negatives.",
    )
    yield options.batch_negatives > options.batch_size, "--batch-negatives cannot be more than --batch-size."


def _sage_conflicts(options: Options) -> Iterator[tuple[Any, str]]:
    yield (
        not re.fullmatch(r" *[1-9][0-9]{0,3} *(, *[1-9][0-9]{0,3} *){0,7}", options.fanouts),
        f"--fanouts must list 1 to 8 whole numbers from 1 to 9999, such as 10,10, not {options.fanouts!r}.",
    )
    yield options.negatives == "all", "sage needs a number of --negatives, which it adds to those of the batch."
    yield options.batch_size == 1 and not options.negatives, "There would be no negatives. Raise --batch-size."
    yield (options.partitions or 1) > 1, "sage has no row for each node to cut into --partitions. Leave it out."


def idle_options(given: Mapping[str, Any], options: Options) -> Iterator[str]:
    """Notes on options that apply to the method, but that the other options leave with nothing to do."""
    edges = options.method in EDGE_METHODS
    operators = edges and {
        options.operator,
        *(each.get("operator", "none") for each in options.relations.values()),
    } != {"none"}
    for name, idle, reason in [
        ("self_negative", options.negatives == "all", "with --negatives all"),
        ("weight_decay_interval", not options.weight_decay, "without --weight-decay"),
        ("bucket_order", options.partitions == 1, "with one partition"),
        ("sync_every", options.trainers == 1 and not options.cluster, "with one trainer"),
        ("sync_every", options.cluster, "on a cluster, where shared parameters are exchanged once a task"),
        ("sync_every", options.method in WALK_METHODS, "on a walk model, which has no shared parameters"),
        ("relation_init", not operators, "without an operator"),
        ("reciprocal", not operators, "without an operator"),
        ("relation_lr", not (operators or options.global_vector), "without an operator or --global-vector"),
        (
            "optimizer",
            edges and options.optimizer == "sgd-mean",
            "on nodes' rows, which edge models update at each use",
        ),
        (
            "batch_size",
            options.method in WALK_METHODS and (options.optimizer, options.negative_source) == ("sgd", "degree"),
            "on what plain SGD learns",
        ),
    ]:
        if idle and name in given:
            yield f"{flag(name)} {'sgd-mean ' * (name == 'optimizer')}has no effect {reason}."


def applicable(options: Options) -> dict[str, Any]:
    """The options as a model records them."""
    unused = {
        name for name, option in declared(Options).items() if option.methods and options.method not in option.methods
    }
    unused |= set() if options.average_parameters else _AVERAGING
    return {name: value for name, value in asdict(options).items() if name not in unused and value not in ({}, None)}


def continued(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a resumed run: those it had, with any changes that leave it the same run."""
    for name, value in given.items():
        if name not in _CHANGEABLE and value != stored.get(name):
            had = f"with {flag(name)} {stored[name]}" if name in stored else f"without {flag(name)}"
            raise OptionError(
                f"The run began {had}, and cannot resume with {value}. Leave it out, or start anew with --force."
            )
    return {name: value for name, value in stored.items() if name not in _outdated(stored, given)} | dict(given)


def _outdated(stored: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    """The stored options that a move to another place makes wrong. An address is never connected to unasked."""
    changed = {name for name, value in given.items() if value != stored.get(name)}
    if stored.get("cluster", "local") != "local" or "cluster" in changed:
        outdated = {"cluster", "trainers", "threads"}
    elif "device" in changed and len(gpu_numbers(given["device"])) != len(gpu_numbers(stored["device"])):
        several = stored.get("trainers", 1) > 1 or len(gpu_numbers(given["device"])) > 1
        outdated = {"trainers", "threads"} if several else set()
    else:
        outdated = {"threads"} if "trainers" in changed else set()
    return outdated | ({"device_memory"} if given.get("device") == "cpu" else set())
