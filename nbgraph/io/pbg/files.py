"""PyTorch-BigGraph's file formats: file names, HDF5 access, the layout of parameters, and lists of entity names."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from nbgraph.errors import InputError, NbgraphError
from nbgraph.io.pbg.config import Config
from nbgraph.options.operators import OPERATORS, part_sizes
from nbgraph.system.console import log

VERSION = "checkpoint_version.txt"
CONFIG = "config.json"
MODEL = "model.v{}.h5"  # the version
EMBEDDINGS = "embeddings_{}_{}.v{}.h5"  # the type, the partition and the version
ENTITY_COUNT = "entity_count_{}_{}.txt"  # the type and the partition
ENTITY_NAMES = "entity_names_{}_{}.json"
RELATION_COUNT = "dynamic_rel_count.txt"
RELATION_NAMES = "dynamic_rel_names.json"
BUCKET = "edges_{}_{}.h5"  # the partitions of the sources and of the targets
_FORMAT_VERSION = 1


def local_path(stored: str) -> Path:
    return Path(stored.removeprefix("file://"))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to read or parse the file into an InputError that names it."""
    try:
        yield
    except NbgraphError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Restore it, or check the config's paths and num_partitions.") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or unreadable: {error}.") from error


def read_number(path: Path) -> int:
    with reading(path):
        number = int(path.read_text("utf-8"))
        if number < 0:
            raise ValueError(f"it holds {number}")
        return number


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    with reading(path), h5py.File(path, "r") as file:
        if (version := file.attrs.get("format_version")) != _FORMAT_VERSION:
            raise InputError(f"{path} has format_version {version}; nbgraph reads that of PyTorch-BigGraph 1.0.")
        yield file


@contextmanager
def create_hdf5(path: Path) -> Iterator[h5py.File]:
    # Through a Python file, so that a full disk is an ordinary OSError.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs["format_version"] = _FORMAT_VERSION
        yield file


class Parameter(NamedTuple):
    """One HDF5 dataset of relations' parameters, and where its floats lie in a model (see options/operators.py)."""

    dataset: str
    place: tuple[slice, int, slice]  # in shared["relations"]
    shape: tuple[int, ...]  # of the dataset


def parameters_of(operators: Sequence[str], dim: int, dynamic: bool) -> Iterator[Parameter]:
    """Yield the operators' HDF5 datasets. Dynamic relations share one per side; a static one has its own, rhs only."""
    matrix_start, _ = part_sizes(operators, dim)
    for index, operator in enumerate(operators[:1] if dynamic else operators):
        relations, stacked = (slice(None), (len(operators),)) if dynamic else (slice(index, index + 1), ())
        for side, side_name in enumerate(("lhs", "rhs") if dynamic else ("rhs",)):
            for name, floats, shape in _parts(operator, dim, matrix_start, "s" * dynamic):
                dataset = f"model/relations/{index}/operator/{side_name}/{name}"
                yield Parameter(dataset, (relations, side, floats), stacked + shape)


def _parts(operator: str, dim: int, matrix_start: int, plural: str) -> Iterator[tuple[str, slice, tuple[int, ...]]]:
    if OPERATORS[operator].is_complex:
        yield "real", slice(dim // 2), (dim // 2,)
        yield "imag", slice(dim // 2, dim), (dim // 2,)
    if OPERATORS[operator].has_matrix:
        yield f"linear_transformation{plural}", slice(matrix_start, None), (dim, dim)
    if operator in ("translation", "affine"):
        yield f"translation{plural}", slice(dim), (dim,)
    if operator == "diagonal":
        yield f"diagonal{plural}", slice(dim), (dim,)


@dataclass(frozen=True)
class Dictionary:
    """The names of the entities and relations, as an entity path lists them."""

    entities: dict[str, list[str]]  # by type, partition after partition; a featurized type lists its features
    sizes: dict[str, list[int]]  # of each type's partitions
    relations: tuple[str, ...]


def holds_entities(folder: Path, config: Config) -> bool:
    return (folder / ENTITY_COUNT.format(next(iter(config.entities)), 0)).is_file()


def read_dictionary(folder: Path, config: Config) -> Dictionary:
    entities, sizes = {}, {}
    for type_name, entity in config.entities.items():
        parts = []
        for part in range(entity.num_partitions):
            count_file = folder / ENTITY_COUNT.format(type_name, part)
            names_file = folder / ENTITY_NAMES.format(type_name, part)
            parts.append(_read_names(count_file, names_file, f"{part}_" if entity.num_partitions > 1 else ""))
        entities[type_name] = _distinct([name for part in parts for name in part], folder, type_name)
        sizes[type_name] = list(map(len, parts))
    return Dictionary(entities, sizes, tuple(_distinct(_relation_names(folder, config), folder, "relation")))


def _relation_names(folder: Path, config: Config) -> list[str]:
    if config.dynamic_relations:
        return _read_names(folder / RELATION_COUNT, folder / RELATION_NAMES, "")
    names = [relation.name for relation in config.relations]
    uses = Counter(names)  # to PyTorch-BigGraph a relation is its position, so names may repeat
    return [name if uses[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]


def _read_names(count_file: Path, names_file: Path, prefix: str) -> list[str]:
    count = read_number(count_file)
    if not names_file.exists():
        log.warning("There is no %s, so numbers stand for those names: %s0, %s1 and so on.", names_file, prefix, prefix)
        return [f"{prefix}{offset}" for offset in range(count)]
    names = read_json(names_file)
    if not isinstance(names, list) or len(names) != count:
        raise InputError(f"{names_file} does not list the {count:,} names that {count_file.name} counts. Import again.")
    return list(map(str, names))


def _distinct(names: list[str], folder: Path, what: str) -> list[str]:
    if len(set(names)) < len(names):
        ((name, _),) = Counter(names).most_common(1)
        raise InputError(f"{folder} has more than one {what} named {name!r}. Rename one.")
    return names
