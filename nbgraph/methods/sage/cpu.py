"""The CPU kernels that only GraphSAGE needs.

A batch is a list of nodes: `pairs` *anchors*, then a *partner* for each, which is one of its neighbours, and then any
further negatives. A *push* is a negated gradient. A softmax's *sharpness* is 1 / its temperature.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbgraph.backends.cpu import dense, sparse
from nbgraph.backends.cpu.adjacency import Adjacency, choose_arc, neighbor_at
from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.neighbors import Sample
from nbgraph.backends.cpu.optimizers import Sums, row_address, sum_for
from nbgraph.backends.cpu.random import below, bits, shuffled
from nbgraph.backends.cpu.simd import Vector, at_least, load, magnitude, splat, store, total, where_positive
from nbgraph.backends.cpu.vector_math import add_scaled, clear, copy_scaled, exp_negative, largest, prefetch_row_to_read
from nbgraph.features import Sparse

DROP_STEPS = 256  # dropout is a multiple of 1 / this, since one random byte decides on each feature
_LEFT_OUT = -1e30  # a score that the softmax ignores


@kernel
def fill_batch(graph: Adjacency, aliases: Ints, anchors: Ints, first: int, pairs: int, key: int, batch: Ints) -> None:
    """Write anchors, partners and negatives to `batch`. `first` is the number of pairs in earlier batches.

    Anchors are taken from `anchors`, which is shuffled anew for each pass. Partners are drawn by weight, and the
    further negatives uniformly.
    """
    for pair in range(pairs):
        turn = (first + pair) // len(anchors)
        anchor = anchors[shuffled(first + pair - turn * len(anchors), len(anchors), bits(bits(key, 0), turn))]
        arc = choose_arc(graph, aliases, int64(anchor), bits(bits(key, 1), first + pair))
        batch[pair], batch[pairs + pair] = anchor, neighbor_at(graph, int64(anchor), arc)
    for place in range(2 * pairs, len(batch)):
        batch[place] = below(bits(bits(bits(key, 2), first), place), len(graph.offsets) - 1)


@kernel
def take_dense(features: Floats, nodes: Ints, dropped: int, key: int, out: Floats) -> None:
    """Copy the nodes' features to `out`, setting each to zero with the probability `dropped` / DROP_STEPS."""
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
    """Return the nodes' sparse features, with the dropout of `take_dense`. `most` bounds their number of entries."""
    most = min(most, int((features.offsets[1:][nodes] - features.offsets[nodes]).sum()))
    taken = Sparse(np.empty(len(nodes) + 1, np.int64), np.empty(most, np.int32), np.empty(most, np.float32))
    count = _take_sparse(features, nodes, dropped, key, taken)
    return Sparse(taken.offsets, taken.columns[:count], taken.values[:count])


@kernel
def _take_sparse(features: Sparse, nodes: Ints, dropped: int, key: int, taken: Sparse) -> int:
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
    """Say whether a sampled edge joins an anchor and its partner. It is masked, as it would leak the label."""
    other = place + pairs if place < pairs else place - pairs
    return place < 2 * pairs and sample.nodes[sample.neighbors[entry]] == sample.nodes[other]


@kernel
def hide_partners(sample: Sample, pairs: int, values: Floats) -> None:
    """Write each draw's weight in the mean: 0 if it joins an anchor and its partner, and otherwise 1."""
    for place in range(len(sample.offsets) - 1):
        for entry in range(sample.offsets[place], sample.offsets[place + 1]):
            values[entry] = not _is_hidden(sample, pairs, place, entry)


@kernel
def weigh_targets(starts: Ints, nodes: Ints, matrix: Sparse, fanout: int, weight: float, own: Floats) -> None:
    """Write to `own` each target node's self-weight in the mean over itself and its sampled neighbours (`matrix`).

    The sample as a whole counts as min(degree, `fanout`) neighbours, and the target as `weight` neighbours.
    """
    for place in range(len(own)):
        degree = starts[nodes[place] + 1] - starts[nodes[place]]
        first, last = matrix.offsets[place], matrix.offsets[place + 1]
        drawn = 0.0 if len(matrix.values) else last - first
        for entry in range(first, last if len(matrix.values) else first):
            drawn += matrix.values[entry]
        own[place] = weight * drawn / (fanout if degree > fanout else degree) if degree else 0


@kernel
def softmax_draws(sample: Sample, pairs: int, sharpness: float, scores: Floats) -> None:
    """Replace the scores of each target's draws by their softmax. An edge between an anchor and its partner gets 0."""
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
    """Write to `out` the policy gradient (REINFORCE) on the scores of the candidates that `drawn` was sampled from.

    Each draw adds its advantage times the gradient of its log probability. The advantage is its reward (`gains`) minus
    the mean of the target's other draws'. The softmax's gradient is in closed form, to avoid dividing by a probability.
    """
    for place in range(len(starts) - 1):
        first, last, gained = drawn.offsets[place], drawn.offsets[place + 1], 0.0
        for entry in range(first, last):
            gained += gains[entry]
        alone = last - first == 1  # with several draws the advantages add up to zero, and this term vanishes
        for candidate in range(starts[place], starts[place + 1]):
            out[candidate] = -sharpness * gained * chances[candidate] if alone else 0
        for entry in range(first, last):
            if chances[drawn.arcs[entry]] > 0:
                others = 0.0 if alone else (gained - gains[entry]) / (last - first - 1)
                out[drawn.arcs[entry]] += sharpness * (gains[entry] - others)


@kernel
def contrast(batch: Ints, sharpness: float, scores: Floats, losses: Floats) -> None:
    """Compute the cross-entropy of picking each anchor's partner from among all the partners and negatives.

    `scores` holds a padded row of cosines for each anchor, and is replaced by the push of the mean loss. Each anchor's
    own loss is added to `losses`.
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
def move_to_sums(pushes: Floats, sums: Sums) -> None:
    """Add the pushes to the optimiser's sums, and clear them. Rows of zeros are left out, and so take no step."""
    size = pushes.strides[0]
    for row in range(len(pushes)):
        push, sizes = row_address(pushes, row), splat(0, LINE)
        for at in range(0, size, LINE_BYTES):
            sizes += magnitude(load(push + at, LINE))
        if total(sizes) != 0:
            add_scaled(sum_for(sums, row), push, 1, size)
            clear(push, size)


class SageKernels:
    """The network's CPU kernels, grouped in a class so that `Device.version_of` can swap in the GPU's."""

    dense, sparse = dense, sparse
    fill_batch = staticmethod(fill_batch)
    take_dense = staticmethod(take_dense)
    take_sparse = staticmethod(take_sparse)
    hide_partners = staticmethod(hide_partners)
    weigh_targets = staticmethod(weigh_targets)
    softmax_draws = staticmethod(softmax_draws)
    reinforce = staticmethod(reinforce)
    contrast = staticmethod(contrast)
    move_to_sums = staticmethod(move_to_sums)
