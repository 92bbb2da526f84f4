"""The memory in which one thread trains a chunk of edges. Kernels cannot allocate, so it is made beforehand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.dense import TILE
from nbgraph.backends.cpu.memory import LINE, padded, zeros
from nbgraph.backends.cpu.optimizers import Sums
from nbgraph.methods.edges.cpu.chunks import Chunk
from nbgraph.methods.edges.cpu.parameters import Parameters, Settings
from nbgraph.methods.edges.cpu.scores import TERMS, Comparator

_BLOCK_FLOATS = 24_000  # a block of negatives and its pushes should stay in the L2 cache


class WorkspaceSize(NamedTuple):
    chunk: int  # edges
    drawn: int  # negatives
    floats: int
    gathers: bool  # negatives are copied out of the table, rather than read in place
    alters: bool  # an operator or the comparator changes the negatives' vectors
    has_slopes: bool  # see `Comparator.slopes`
    relations: int = 0  # classes in relation prediction, or 0 without it
    relation_floats: int = 0


class Workspace(NamedTuple):
    """The arrays for the main loss. `Scores` explains entries and bands. Lists of addresses are int64."""

    ends: np.ndarray  # the vectors of the chunk's sources, then from the middle on its targets'
    end_pushes: np.ndarray
    gathered: np.ndarray  # drawn negatives' vectors, where the table's rows cannot be read in place
    altered: np.ndarray  # by entry: its vector, where an operator or the comparator changes it
    ids: np.ndarray  # int32, by entry: its node
    inputs: np.ndarray  # by entry: the address of its vector before any such change
    vectors: np.ndarray  # by entry: the address of its vector after the change
    terms: np.ndarray  # see `Comparator`
    scores: np.ndarray
    slopes: np.ndarray
    score_rows: np.ndarray  # the addresses of the rows of `scores`
    score_columns: np.ndarray  # the addresses of the floats in its first row
    across: np.ndarray  # the queries, transposed
    across_rows: np.ndarray
    pushes: np.ndarray  # by entry, up to the drawn negatives
    block_pushes: np.ndarray  # for a block of drawn negatives
    spare: np.ndarray  # one row


class RelationWork(NamedTuple):
    """The arrays for relation prediction and DURA. Those named as in `Workspace` have the same roles."""

    features: np.ndarray  # by edge: the row whose product with a relation is the score. Later, the push on that row
    feature_rows: np.ndarray
    across: np.ndarray  # the features, transposed
    across_rows: np.ndarray
    scores: np.ndarray  # the true relation's row, and then one for each relation
    score_rows: np.ndarray
    score_columns: np.ndarray
    ids: np.ndarray  # int32: each edge's relation, and then from len(score_columns) on, every relation
    relation_rows: np.ndarray  # the address of each relation's parameters
    pushes: np.ndarray  # on the relations
    spare: np.ndarray  # four vectors, the first of them always zeros


class ThreadState(NamedTuple):
    """All that one thread's kernels read and write while they train a chunk."""

    parameters: Parameters
    settings: Settings
    comparator: Comparator
    workspace: Workspace
    relation_work: RelationWork
    chunk: Chunk
    relation_sums: Sums
    shift_sums: Sums  # of the pushes on the global vectors


def new_workspaces(size: WorkspaceSize) -> tuple[Workspace, RelationWork]:
    """Allocate the arrays, and fill in the lists of addresses that never change."""
    workspace, work = _lay_out(size, zeros)
    for each in (workspace, work):
        each.score_rows[:] = _addresses(each.scores)
        each.score_columns[:] = each.scores.ctypes.data + 4 * np.arange(len(each.score_columns))
        each.across_rows[:] = _addresses(each.across)
    # A matrix product reads a few addresses past the last that is in use, so all must be valid.
    workspace.vectors[:] = workspace.spare.ctypes.data
    work.relation_rows[:] = work.pushes.ctypes.data
    work.feature_rows[:] = _addresses(work.features)
    work.ids[len(work.score_columns) :] = np.arange(size.relations)
    return workspace, work


def workspace_bytes(size: WorkspaceSize) -> int:
    def unallocated(*shape: int, dtype: Any = np.float32) -> np.ndarray:
        return np.broadcast_to(dtype(0), shape)

    return sum(array.nbytes for arrays in _lay_out(size, unallocated) for array in arrays)


def _lay_out(size: WorkspaceSize, new: Callable[..., np.ndarray]) -> tuple[Workspace, RelationWork]:
    queries = padded(size.chunk + TILE)
    entries = 3 * queries + size.drawn + LINE
    score_rows = 2 + size.chunk + size.drawn + TILE
    # An odd number of cache lines from row to row spreads a column over all of the cache's sets.
    width, lanes = padded(size.floats) | LINE, queries | LINE
    workspace = Workspace(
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
    width = padded(size.relation_floats if size.relations else 0) | LINE
    return workspace, RelationWork(
        features=new(lanes, width),
        feature_rows=new(lanes, dtype=np.int64),
        across=new(width, lanes),
        across_rows=new(width, dtype=np.int64),
        scores=new(1 + size.relations + TILE, lanes),
        score_rows=new(1 + size.relations + TILE, dtype=np.int64),
        score_columns=new(lanes, dtype=np.int64),
        ids=new(lanes + size.relations, dtype=np.int32),
        relation_rows=new(size.relations + TILE, dtype=np.int64),
        pushes=new(size.relations + TILE, width),
        spare=new(4, padded(size.floats)),
    )


def _addresses(matrix: np.ndarray) -> np.ndarray:
    return matrix.ctypes.data + matrix.strides[0] * np.arange(len(matrix))
