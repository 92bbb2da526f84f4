"""Loads NumPy's files, with nothing unpickled."""

import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from nbgraph.errors import InputError


def load_numpy(file: str, stream: BinaryIO, suffix: str, only: tuple[str, ...] = ()) -> Any:
    """Load the array in a .npy file, or a dictionary of those in a .npz file."""
    try:
        if suffix == ".npy":
            return np.lib.format.read_array(stream)
        with np.lib.npyio.NpzFile(stream) as archive:
            return {name: archive[name] for name in archive if name in only or not only}
    except (MemoryError, OverflowError) as error:  # NumPy allocates what a header promises, before it reads
        cause = f"{file} is damaged, or too large: its header promises more numbers than the memory holds"
        raise InputError(f"{cause} ({error}).") from error
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is damaged, or is no {suffix} file of numbers or text: {error}.") from error


def matrix_entries(file: str, saved: Mapping[str, np.ndarray]) -> tuple[list[int], np.ndarray, np.ndarray, np.ndarray]:
    """Return a saved matrix's shape, and each entry's row, column and value."""
    if not {"format", "shape", "data"} <= saved.keys():
        raise InputError(f"{file} holds {', '.join(saved)}, not a matrix from scipy.sparse.save_npz.")
    layout, shape, data = str(saved["format"].astype(str)), saved["shape"].tolist(), saved["data"]
    if layout not in ("csr", "csc", "coo"):
        raise InputError(f"{file} holds a {layout} matrix. Save matrix.tocsr() instead.")
    try:
        if layout == "coo":
            ends = list(saved["coords"]) if "coords" in saved else [saved["row"], saved["col"]]
        else:
            counts = np.diff(saved["indptr"])
            if counts.sum() != len(data):
                raise ValueError("its pointers do not match its entries")
            ends = [np.repeat(np.arange(len(counts)), counts), saved["indices"]][:: 1 if layout == "csr" else -1]
        rows, columns = ends
        for end, size in zip(ends, shape, strict=True):
            if end.shape != data.shape or end.min(initial=0) < 0 or end.max(initial=-1) >= size:
                raise ValueError("its entries do not fit its shape")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file} is damaged, or is not a two-dimensional matrix: {error}.") from error
    return shape, rows, columns, data
