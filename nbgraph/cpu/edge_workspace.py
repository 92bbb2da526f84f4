"""The memory in which one thread trains a chunk of edges."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbgraph.cpu.comparators import TERMS
from nbgraph.cpu.matmul import TILE
from nbgraph.cpu.memory import LINE, padded, zeros

_BLOCK_FLOATS = 24_000  # a block of negatives and its pushes should stay in the L2 cache


class Workspace(NamedTuple):
    """Entries are as in scores.py. Arrays of addresses are int64."""

    ends: np.ndarray  # the vectors of the chunk's sources, then from the middle on its targets'
    end_pushes: np.ndarray
    gathered: np.ndarray  # drawn negatives' vectors, where the table's rows cannot be read in place
    altered: np.ndarray  # by entry: its vector, where an operator or the comparator changes it
    ids: np.ndarray  # int32, by entry: its node
    inputs: np.ndarray  # by entry: the address of its vector before any such change
    vectors: np.ndarray  # and after
    terms: np.ndarray
    scores: np.ndarray
    slopes: np.ndarray
    score_rows: np.ndarray  # addresses
    score_columns: np.ndarray
    across: np.ndarray  # the queries, transposed
    across_rows: np.ndarray
    pushes: np.ndarray  # by entry, up to the drawn negatives
    block_pushes: np.ndarray  # for a block of drawn negatives
    spare: np.ndarray  # one row


class WorkspaceSize(NamedTuple):
    chunk: int
    drawn: int  # negatives
    floats: int
    gathers: bool
    alters: bool  # the negatives
    has_slopes: bool
    relations: int = 0  # to tell apart, under relation prediction
    relation_floats: int = 0


def new_workspace(size: WorkspaceSize) -> Workspace:
    workspace = lay_out(size, zeros)
    workspace.vectors[:] = workspace.spare.ctypes.data  # the product reads a few entries past the last
    workspace.score_rows[:] = addresses(workspace.scores)
    workspace.score_columns[:] = workspace.scores.ctypes.data + 4 * np.arange(len(workspace.score_columns))
    workspace.across_rows[:] = addresses(workspace.across)
    return workspace


def lay_out(size: WorkspaceSize, new: Callable[..., np.ndarray]) -> Workspace:
    queries = padded(size.chunk + TILE)
    entries = 3 * queries + size.drawn + LINE
    score_rows = 2 + size.chunk + size.drawn + TILE
    # An odd number of cache lines from row to row spreads a column over all of the cache's sets.
    width, lanes = padded(size.floats) | LINE, queries | LINE
    return Workspace(
        ends=new(2 * queries, width),
        end_pushes=new(2 * queries, width),
        gathered=new(size.drawn * size.gathers, width),
        altered=new(3 * queries + size.drawn * size.alters, width),
        ids=new(entries, dtype=np.int32),
        inputs=new(entries, dtype=np.int64),
        vectors=new(entries, dtype=np.int64),
        terms=new(TERMS, entries),
        scores=new(score_rows, lanes),
        slopes=new(score_rows * size.has_slopes, lanes),
        score_rows=new(score_rows, dtype=np.int64),
        score_columns=new(lanes, dtype=np.int64),
        across=new(width, lanes),
        across_rows=new(width, dtype=np.int64),
        pushes=new(3 * queries + TILE, width),
        block_pushes=new(TILE * min(20, max(4, _BLOCK_FLOATS // width // TILE)), width),
        spare=new(1, width),
    )


def addresses(matrix: np.ndarray) -> np.ndarray:
    return matrix.ctypes.data + matrix.strides[0] * np.arange(len(matrix))
