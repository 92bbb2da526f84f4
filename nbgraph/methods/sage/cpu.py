"""The kernels that only GraphSAGE needs. A batch lists its anchors, a partner for each, and then further negatives."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbgraph.backends.cpu.adjacency import Adjacency, choose_arc, neighbor_at
from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.neighbors import Sample
from nbgraph.backends.cpu.optimizers import Sums, row_address, sum_for
from nbgraph.backends.cpu.random import below, bits, shuffled
from nbgraph.backends.cpu.simd import Vector, at_least, load, magnitude, splat, store, total, where_positive
from nbgraph.backends.cpu.vector_math import add_scaled, clear, copy_scaled, exp_negative, largest, prefetch_row_to_read
from nbgraph.features import Sparse

DROP_STEPS = 256  # a number is dropped by one byte of a draw
_LEFT_OUT = -1e30  # the score of a negative that is no negative


@kernel
def fill_batch(graph: Adjacency, aliases: Ints, anchors: Ints, first: int, pairs: int, key: int, batch: Ints) -> None:
    """Fill a batch. The `anchors` go round in a fresh order each time, and a partner is a neighbour, by weight."""
    for pair in range(pairs):
        turn = (first + pair) // len(anchors)
        anchor = anchors[shuffled(first + pair - turn * len(anchors), len(anchors), bits(bits(key, 0), turn))]
        arc = choose_arc(graph, aliases, int64(anchor), bits(bits(key, 1), first + pair))
        batch[pair], batch[pairs + pair] = anchor, neighbor_at(graph, int64(anchor), arc)
    for place in range(2 * pairs, len(batch)):
        batch[place] = below(bits(bits(bits(key, 2), first), place), len(graph.offsets) - 1)


@kernel
def take_dense(features: Floats, nodes: Ints, dropped: int, key: int, out: Floats) -> None:
    """Copy the nodes' rows, with `dropped` numbers in DROP_STEPS set to zero."""
    width = features.shape[1]
    for place in range(len(nodes)):
        if place + 2 < len(nodes):
            prefetch_row_to_read(row_address(features, nodes[place + 2]), 4 * width)
        source, into, own_key = row_address(features, nodes[place]), row_address(out, place), bits(key, place)
        if not dropped:
            copy_scaled(into, source, 1, 4 * width)
            continue
        for eighth in range(width // 8):
            kept = _bytes_as_floats(bits(own_key, eighth)) - (dropped - 0.5)
            store(into + 32 * eighth, where_positive(kept, load(source + 32 * eighth, 8), 0.0))


def take_sparse(features: Sparse, nodes: np.ndarray, dropped: int, key: int, most: int) -> Sparse:
    """Take the nodes' rows, which have at `most` so many entries."""
    most = min(most, int((features.offsets[1:][nodes] - features.offsets[nodes]).sum()))
    taken = Sparse(np.empty(len(nodes) + 1, np.int64), np.empty(most, np.int32), np.empty(most, np.float32))
    count = _take_sparse(features, nodes, dropped, key, taken)
    return Sparse(taken.offsets, taken.columns[:count], taken.values[:count])


@kernel
def _take_sparse(features: Sparse, nodes: Ints, dropped: int, key: int, taken: Sparse) -> int:
    """Copy the nodes' sparse rows, dropping the same numbers as `take_dense`."""
    taken.offsets[0] = count = 0
    for place in range(len(nodes)):
        own_key = bits(key, place)
        for entry in range(features.offsets[nodes[place]], features.offsets[nodes[place] + 1]):
            column = int64(features.columns[entry])
            taken.columns[count], taken.values[count] = column, features.values[entry]
            count += (bits(own_key, column >> 3) >> 8 * (column & 7) & 255) >= dropped
        taken.offsets[place + 1] = count
    return count


@helper
def _is_hidden(sample: Sample, pairs: int, place: int, entry: int) -> bool:
    """Say whether a draw is a pair's own edge, which is hidden or the network would learn to look the answer up."""
    other = place + pairs if place < pairs else place - pairs
    return place < 2 * pairs and sample.nodes[sample.neighbors[entry]] == sample.nodes[other]


@kernel
def hide_partners(sample: Sample, pairs: int, values: Floats) -> None:
    """Write 1 for each draw, or 0 if it is hidden."""
    for place in range(len(sample.offsets) - 1):
        for entry in range(sample.offsets[place], sample.offsets[place + 1]):
            values[entry] = not _is_hidden(sample, pairs, place, entry)


@kernel
def weigh_targets(starts: Ints, nodes: Ints, matrix: Sparse, fanout: int, weight: float, own: Floats) -> None:
    """Make each target count as `weight` of its neighbours, of which at most `fanout` count, however many it drew."""
    for place in range(len(own)):
        degree = starts[nodes[place] + 1] - starts[nodes[place]]
        first, last = matrix.offsets[place], matrix.offsets[place + 1]
        drawn = 0.0 if len(matrix.values) else last - first
        for entry in range(first, last if len(matrix.values) else first):
            drawn += matrix.values[entry]
        own[place] = weight * drawn / (fanout if degree > fanout else degree) if degree else 0


@kernel
def softmax_draws(sample: Sample, pairs: int, sharpness: float, scores: Floats) -> None:
    """Turn each target's scores into chances, in place. Hidden draws get none."""
    for place in range(len(sample.offsets) - 1):
        entries, best, chances = range(sample.offsets[place], sample.offsets[place + 1]), -np.inf, 0.0
        for entry in entries:
            if scores[entry] > best and not _is_hidden(sample, pairs, place, entry):
                best = scores[entry]
        for entry in entries:
            hidden = _is_hidden(sample, pairs, place, entry)
            scores[entry] = 0 if hidden else np.exp(float32(sharpness * (scores[entry] - best)))
            chances += scores[entry]
        for entry in entries:
            scores[entry] = scores[entry] / chances if chances else 0


@kernel
def reinforce(starts: Ints, chances: Floats, drawn: Sample, gains: Floats, sharpness: float, out: Floats) -> None:
    """Compute the policy gradient of the candidates' scores: each draw's gain over the target's other draws, times the
    gradient of its log chance. That is written for a softmax, so no chance is divided by.
    """
    for place in range(len(starts) - 1):
        first, last, gained = drawn.offsets[place], drawn.offsets[place + 1], 0.0
        for entry in range(first, last):
            gained += gains[entry]
        alone = last - first == 1  # otherwise the gains over the others add up to nothing
        for candidate in range(starts[place], starts[place + 1]):
            out[candidate] = -sharpness * gained * chances[candidate] if alone else 0
        for entry in range(first, last):
            if chances[drawn.arcs[entry]] > 0:
                others = 0.0 if alone else (gained - gains[entry]) / (last - first - 1)
                out[drawn.arcs[entry]] += sharpness * (gains[entry] - others)


@kernel
def contrast(batch: Ints, sharpness: float, scores: Floats, losses: Floats) -> None:
    """Compute the cross-entropy of picking each anchor's partner from the rest of the batch. Scores, a padded row of
    cosines for each anchor, become the negated gradient of the mean loss; each anchor's own loss is added to `losses`.
    """
    pairs, size, candidates = len(scores), 4 * scores.shape[1], len(batch) - len(scores)
    for pair in range(pairs):
        row, anchor, partner, right = row_address(scores, pair), batch[pair], batch[pairs + pair], scores[pair, pair]
        for column in range(candidates):
            node = batch[np.uint64(pairs + column)]
            scores[pair, column] = float32(_LEFT_OUT) if (node == anchor) | (node == partner) else scores[pair, column]
        for column in range(candidates, scores.shape[1]):
            scores[pair, column] = _LEFT_OUT
        scores[pair, pair], highest = right, splat(right, LINE)
        for at in range(0, size, LINE_BYTES):
            highest = at_least(load(row + at, LINE), highest)
        best, sums = largest(highest), splat(0, LINE)
        for at in range(0, size, LINE_BYTES):
            cosines = load(row + at, LINE)
            weights = where_positive(cosines - _LEFT_OUT / 2, exp_negative((cosines - best) * sharpness), 0.0)
            store(row + at, weights)
            sums += weights
        losses[pair] += np.log(total(sums)) + sharpness * (best - right)
        copy_scaled(row, row, -sharpness / pairs / total(sums), size)
        scores[pair, pair] += sharpness / pairs


@intrinsic
def _bytes_as_floats(typing: Any, random: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        eight_bytes = builder.bitcast(values[0], ir.VectorType(ir.IntType(8), 8))
        return builder.uitofp(eight_bytes, ir.VectorType(ir.FloatType(), 8))

    return Vector(8)(types.int64), emit


@kernel
def hand_over(pushes: Floats, sums: Sums) -> None:
    """Move the pushes into the sums. A row with none, such as a rare feature's, takes no step."""
    size = pushes.strides[0]
    for row in range(len(pushes)):
        push, sizes = row_address(pushes, row), splat(0, LINE)
        for at in range(0, size, LINE_BYTES):
            sizes += magnitude(load(push + at, LINE))
        if total(sizes) != 0:
            add_scaled(sum_for(sums, row), push, 1, size)
            clear(push, size)


class SageKernels:
    """The functions above, in the form that `Device.version_of` takes."""

    def __init__(self) -> None:
        self.fill_batch, self.take_dense, self.take_sparse = fill_batch, take_dense, take_sparse
        self.hide_partners, self.weigh_targets, self.softmax_draws = hide_partners, weigh_targets, softmax_draws
        self.reinforce, self.contrast, self.hand_over = reinforce, contrast, hand_over
