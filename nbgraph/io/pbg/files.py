"""The names of PyTorch-BigGraph's files, opening them, and the datasets of a model's file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from nbgraph.errors import InputError, NbgraphError
from nbgraph.options.operators import OPERATORS, part_sizes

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
    """Report whatever is wrong with a file under its name."""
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
    """Where a dataset lies in a relation's floats, which options/operators.py lays out."""

    dataset: str
    place: tuple[slice, int, slice]  # in shared["relations"]
    shape: tuple[int, ...]  # of the dataset


def parameters_of(operators: Sequence[str], dim: int, dynamic: bool) -> Iterator[Parameter]:
    """Yield each dataset. Dynamic relations share one on each side; a static one has its own, on the right."""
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
