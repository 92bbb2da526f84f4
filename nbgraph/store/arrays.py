"""Named arrays in an HDF5 file, stored contiguously so that they can be mapped instead of read.

h5py only allocates the datasets. Python's file I/O moves the data, since it releases the GIL and reports a full disk at
once.
"""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nbgraph.errors import InputError
from nbgraph.system.blocks import blocks, row_blocks
from nbgraph.system.budget import map_file
from nbgraph.system.parallel import Parallel, threads_in_use

Offsets = Mapping[str, int]  # where each array that is not empty starts in its file
_ABOUT = "about"
# h5py raises any of these on a damaged file.
_READ_ERRORS = OSError, ValueError, KeyError, RuntimeError, TypeError, AttributeError, OverflowError, MemoryError


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], about: Mapping[str, Any] | None = None) -> None:
    """Write the arrays to a new file, with `about` beside them as JSON."""
    with path.open("w+b") as raw, h5py.File(raw, "w", alignment_threshold=1, alignment_interval=64) as file:
        file.attrs[_ABOUT] = json.dumps(about or {})
        for name, array in arrays.items():
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            file.create_dataset(name, array.shape, array.dtype, dcpl=layout)
        offsets = _offsets_in(file, arrays)
    overwrite_arrays(path, arrays, offsets)


def find_offsets(path: Path, arrays: Mapping[str, np.ndarray]) -> Offsets:
    """Return the offsets of these arrays in a file, and raise unless it has them in the same shapes and types."""
    with _opened(path) as file:
        for name, array in arrays.items():
            if (file[name].shape, file[name].dtype) != (array.shape, array.dtype):
                raise InputError(f"{path} is damaged: {name} has the shape {file[name].shape}, not {array.shape}.")
        return _offsets_in(file, arrays)


def overwrite_arrays(path: Path, arrays: Mapping[str, np.ndarray], offsets: Offsets) -> None:
    """Write over a file's arrays, which lie at these offsets."""
    tasks = [(name, offset, rows) for name, offset in offsets.items() for rows in blocks(arrays[name], 1 << 20)]
    lock = threading.Lock()  # file systems take one write to a file at a time, and the other threads would spin

    def write(task: tuple[str, int, slice]) -> None:
        name, offset, rows = task
        block = np.ascontiguousarray(arrays[name][rows])  # a padded table is copied a block at a time
        with lock:
            raw.seek(offset + rows.start * block[:1].nbytes)
            raw.write(block.data)

    with path.open("r+b") as raw:
        Parallel(min(2, threads_in_use())).map(write, tasks)


def read_arrays(path: Path, into: Mapping[str, np.ndarray], offsets: Offsets) -> None:
    """Read a file's arrays, which lie at these offsets, into existing ones."""
    try:
        with path.open("rb") as raw:
            for name, offset in offsets.items():
                raw.seek(offset)
                for part in row_blocks(into[name]):
                    rows = into[name][part]
                    block = rows if rows.flags.c_contiguous else np.empty(rows.shape, rows.dtype)
                    if raw.readinto(block.data) < block.nbytes:
                        raise OSError("it is cut short")
                    rows[:] = block
    except OSError as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error


def map_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Map a file's arrays, and read its `about`. The arrays must not be written to."""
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
    except _READ_ERRORS as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error


def _offsets_in(file: h5py.File, arrays: Mapping[str, np.ndarray]) -> Offsets:
    return {name: file[name].id.get_offset() for name, array in arrays.items() if array.size}


def _mapped(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    offset = dataset.id.get_offset()
    if offset is None:  # empty, or repacked with compression
        return dataset[()]
    with path.open("rb") as file:
        return map_file(file, dataset.dtype, dataset.shape, offset)
