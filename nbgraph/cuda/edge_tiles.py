"""The edge models that one kernel trains, from rows to sums of pushes."""

from collections import namedtuple
from typing import Any

from nbgraph.cpu.comparators import DOT
from nbgraph.cpu.edge_side import Parameters, Settings
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.options.operators import MATRIX_BITS

_TILE, _THREADS, MOST_FLOATS = 32, 128, 256  # as in edge_tiles.cu
_Job = namedtuple("_Job", "band drawn first_turn key totals")  # as the kernel declares it


def fits_tiles(context: Context, parameters: Parameters, settings: Settings, size: WorkspaceSize) -> bool:
    """Say whether a score is the inner product of a node's own row and a query, which an operator made float by float,
    and whether two tiles of such rows fit the chip.
    """
    operators = set(context.get(parameters.operators).tolist())
    has_terms = settings.comparator != DOT or settings.bias or settings.relation_loss or settings.dura
    has_sums = len(parameters.entities.bag_members) or len(parameters.shifts.values)
    is_plain = not any(MATRIX_BITS >> each & 1 for each in operators) if settings.reciprocal else not any(operators)
    has_room = size.floats <= MOST_FLOATS and _shared_bytes(size) <= context.properties["sharedMemPerBlockOptin"]
    return is_plain and has_room and not has_terms and not has_sums


class TilePusher:
    def __init__(
        self, context: Context, parameters: Parameters, settings: Settings, size: WorkspaceSize, sums: Any, totals: Any
    ) -> None:
        self._parameters, self._settings, self._size, self._sums, self._totals = (
            parameters,
            settings,
            size,
            sums,
            totals,
        )
        self._kernel = Kernel(context, "edge_tiles", "train_tiles")

    def push(self, chunks: Any, first_turn: int, key: int) -> None:
        size = self._size
        job, blocks = _Job(size.chunk, size.drawn, first_turn, key, self._totals), -(-size.chunk // _TILE)
        arguments = self._parameters, self._settings, chunks, job, self._sums
        self._kernel.by_block(2 * len(chunks.groups) * blocks, _THREADS, _shared_bytes(size), *arguments)


def _shared_bytes(size: WorkspaceSize) -> int:
    return _TILE * (2 * 16 * (-(-size.floats // 4) | 1) + 4 * (_TILE + 4) + 8 + 4)
