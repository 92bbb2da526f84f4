"""Reads and checks a PyTorch-BigGraph config. The classes here have its names and its defaults."""

import re
import runpy
import sys
from contextlib import redirect_stdout
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from nbgraph.errors import InputError

_TRUTHS = dict.fromkeys(("1", "y", "yes", "true", "on"), True) | dict.fromkeys(("0", "n", "no", "false", "off"), False)


@dataclass(frozen=True, kw_only=True)
class _Section:
    others: dict[str, Any] = field(default_factory=dict)  # the settings that have no field in the class


@dataclass(frozen=True)
class Entity(_Section):
    num_partitions: int
    featurized: bool = False
    dimension: int | None = None


@dataclass(frozen=True)
class Relation(_Section):
    name: str
    lhs: str
    rhs: str
    weight: float = 1.0
    operator: str = "none"
    all_negs: bool = False


@dataclass(frozen=True)
class Config(_Section):
    entities: dict[str, Entity]
    relations: list[Relation]
    dimension: int
    entity_path: str
    edge_paths: list[str]
    checkpoint_path: str = ""
    init_path: str | None = None
    dynamic_relations: bool = False
    init_scale: float = 1e-3
    max_norm: float | None = None
    global_emb: bool = True
    comparator: str = "cos"
    bias: bool = False
    loss_fn: str = "ranking"
    margin: float = 0.1
    regularization_coef: float = 0.0
    regularizer: str = "N3"
    wd: float = 0.0
    wd_interval: int = 100
    num_epochs: int = 1
    workers: int | None = None
    batch_size: int = 1000
    num_batch_negs: int = 50
    num_uniform_negs: int = 50
    disable_lhs_negs: bool = False
    disable_rhs_negs: bool = False
    lr: float = 1e-2
    relation_lr: float | None = None
    eval_fraction: float = 0.05


Section = TypeVar("Section", bound=_Section)


def run_config(path: Path) -> Config:
    """Read a config, which is a Python program, by running it."""
    if not path.is_file():
        raise InputError(f"There is no config file {path}. Name the one that torchbiggraph_train takes.")
    try:
        with redirect_stdout(sys.stderr):  # standard output is for results
            function = runpy.run_path(str(path)).get("get_torchbiggraph_config")
            given = None if function is None else function()
    except (Exception, SystemExit) as error:
        raise InputError(f"Running the config {path} failed. {type(error).__name__}: {error}") from error
    if not isinstance(given, dict):
        raise InputError(f"{path} must define get_torchbiggraph_config(), and that must return a dict.")
    return parse_config(given, path)


def parse_config(given: Any, path: Path) -> Config:
    """Check a config's dict and convert it to a `Config`. `path` is only for error messages."""
    try:
        config = _section(Config, given, "")
        _check_structure(config)
    except ValueError as error:
        raise InputError(f"In the config {path}, {error}.") from error
    return config


def _section(kind: type[Section], given: Any, prefix: str) -> Section:
    # Old configs spell their keys in mixedCase.
    spelt = _value(dict, given, prefix.rstrip(".") or "the whole")
    settings = {re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", str(key)): spelt[key] for key in spelt}
    known = {}
    for each in fields(kind)[1:]:
        if each.name in settings:
            known[each.name] = _value(each.type, settings.pop(each.name), prefix + each.name)
        elif each.default is MISSING:
            raise ValueError(f"{prefix}{each.name} is missing")
    return kind(**known, others=settings)


def _value(kind: Any, value: Any, name: str) -> Any:
    """Check the setting called `name` against the type annotation `kind`, converting what it holds recursively."""
    inner = get_args(kind)
    if type(None) in inner:
        return None if value is None else _value(inner[0], value, name)
    if get_origin(kind) is list:
        return [_value(inner[0], each, f"{name}.{index}") for index, each in enumerate(_value(list, value, name))]
    if get_origin(kind) is dict:
        return {str(key): _value(inner[1], each, f"{name}.{key}") for key, each in _value(dict, value, name).items()}
    if issubclass(kind, _Section):
        return _section(kind, value, f"{name}.")
    if kind is bool:
        value = _TRUTHS.get(str(value).lower(), value)
    if not isinstance(value, int | float if kind is float else kind):
        raise ValueError(f"{name} must be of type {kind.__name__}, not {value!r}")
    return value


def _check_structure(config: Config) -> None:
    if not config.relations or (config.dynamic_relations and len(config.relations) > 1):
        raise ValueError(f"relations must hold {'exactly' if config.dynamic_relations else 'at least'} one entry")
    for relation in config.relations:
        for end in {relation.lhs, relation.rhs} - config.entities.keys():
            raise ValueError(f"the relation {relation.name!r} joins the type {end!r}, which entities lacks")
    partitions = {entity.num_partitions for entity in config.entities.values()}
    if min(partitions) < 1:
        raise ValueError("num_partitions must be at least 1")
    for side in ("lhs", "rhs"):
        if len({config.entities[getattr(each, side)].num_partitions for each in config.relations} - {1}) > 1:
            raise ValueError(f"the partitioned types of the {side} must share one num_partitions")
