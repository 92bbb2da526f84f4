"""Completing a run's options with defaults, choosing those that are stored or resumed, and TOML config files."""

import re
import secrets
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nbgraph.errors import OptionError
from nbgraph.options.declarations import declared, flag
from nbgraph.options.training import PARTITIONS_A_TRAINER, Options, OwnOptions, Rules
from nbgraph.system.files import whole_files
from nbgraph.system.machine import usable_cores

_PATIENCE = 5  # the default with --valid
_AVERAGING = {"average_kind", "average_span"}
_HARDWARE = {"device", "device_memory", "trainers", "threads", "cluster"}
_FILES = {"features", "id_column", "valid"}
_CHANGEABLE = {"epochs", "memory", "checkpoint_every", "sync_every", *_FILES, *_HARDWARE}  # when a run is resumed
# These depend on the machine or on the input files, so they are not passed on to another run.
_NOT_PORTABLE = {*_CHANGEABLE - {"epochs"}, "partitions", "slots", "sweeps", "device_slots", "bucket_order", "nodes"}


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

    with whole_files(path, force=force) as (draft,):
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
        if name not in _CHANGEABLE and value != stored.get(name):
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
