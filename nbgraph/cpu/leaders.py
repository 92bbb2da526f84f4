"""The best few of many scored nodes. Each is one int64 that sorts by score, and then with the lowest node first."""

import numpy as np

from nbgraph.cpu.jit import Floats, Ints, float32, helper, int64, kernel

_NOBODY = 1 << 31  # the node of an empty place


@helper
def entry(score: float, node: int) -> int:
    bits = int64(np.float32(score).view(np.int32))
    return (bits if bits >= 0 else -(bits & 0x7FFFFFFF)) << 32 | _NOBODY - node


@helper
def score_of(entry: int) -> np.float32:
    bits = entry >> 32
    return np.int32(bits if bits >= 0 else -bits | _NOBODY).view(np.float32)


@helper
def node_of(entry: int) -> int:
    return _NOBODY - (entry & 0xFFFFFFFF)


@helper
def empty(heap: Ints, floor: float) -> None:
    """Start a heap that takes no score under the floor. Its first entry is always its lowest."""
    heap[:] = entry(floor, _NOBODY)


@helper
def replace_lowest(heap: Ints, size: int, new: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap[np.uint64(child + 1)] < heap[np.uint64(child)]
        if heap[np.uint64(child)] >= new:
            break
        heap[np.uint64(place)], place = heap[np.uint64(child)], child
    heap[np.uint64(place)] = new


@helper
def sort(heap: Ints) -> None:
    """Put the best first."""
    for size in range(len(heap) - 1, 0, -1):
        last, heap[size] = heap[size], heap[0]
        replace_lowest(heap, size, last)


@kernel
def unpack(heaps: Ints, nodes: Ints, scores: Floats) -> None:
    """List each heap's nodes and scores, best first. An empty place has -1 and minus infinity."""
    for line in range(len(heaps)):
        sort(heaps[line])
        for place in range(heaps.shape[1]):
            node, score = node_of(heaps[line, place]), score_of(heaps[line, place])
            nodes[line, place], scores[line, place] = (-1, float32(-np.inf)) if node == _NOBODY else (node, score)
