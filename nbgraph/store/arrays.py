"""Named arrays in an HDF5 file, laid out so that they can be mapped instead of read.

HDF5 only lays a file out. Python moves the rows: it releases the GIL meanwhile, and reports a full disk at once.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nbgraph.errors import InputError
from nbgraph.system.blocks import paced
from nbgraph.system.budget import map_file

_ABOUT = "about"


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], about: Mapping[str, Any] | None = None) -> None:
    """Write the arrays to a new file, with `about` beside them as JSON."""
    with path.open("w+b") as raw, h5py.File(raw, "w", alignment_threshold=1, alignment_interval=64) as file:
        file.attrs[_ABOUT] = json.dumps(about or {})
        for name, array in arrays.items():
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            file.create_dataset(name, array.shape, array.dtype, dcpl=layout)
    overwrite_arrays(path, arrays)


def overwrite_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write over arrays of the same names and shapes in a file."""
    offsets = _offsets(path, arrays)
    with path.open("r+b") as raw:
        for name, offset in offsets.items():
            raw.seek(offset)
            for part in paced(arrays[name]):  # a padded table is copied a block at a time
                raw.write(np.ascontiguousarray(arrays[name][part]).data)


def read_arrays(path: Path, into: Mapping[str, np.ndarray]) -> None:
    offsets = _offsets(path, into)
    with path.open("rb") as raw:
        for name, offset in offsets.items():
            raw.seek(offset)
            for part in paced(into[name]):
                rows = into[name][part]
                block = rows if rows.flags.c_contiguous else np.empty(rows.shape, rows.dtype)
                raw.readinto(block.data)  # HDF5 has already refused a file that is cut short
                rows[:] = block


def map_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Map a file's arrays, and read its `about`. Writing to an array changes a private copy, never the file."""
    with _opened(path) as file:
        return {name: _mapped(path, dataset) for name, dataset in file.items()}, json.loads(file.attrs[_ABOUT])


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            if _ABOUT not in file.attrs:
                raise InputError(f"{path} is an HDF5 file, but not a graph or a model that nbgraph stored.")
            yield file
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        RuntimeError,
        TypeError,
        AttributeError,
        OverflowError,
        MemoryError,
    ) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error


def _offsets(path: Path, arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    with _opened(path) as file:
        for name, array in arrays.items():
            if (file[name].shape, file[name].dtype) != (array.shape, array.dtype):
                raise InputError(f"{path} is damaged: {name} has the shape {file[name].shape}, not {array.shape}.")
        return {name: file[name].id.get_offset() for name, array in arrays.items() if array.size}


def _mapped(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    offset = dataset.id.get_offset()
    if offset is None:  # empty, or repacked with compression
        return dataset[()]
    with path.open("rb") as file:
        return map_file(file, dataset.dtype, dataset.shape, offset)
