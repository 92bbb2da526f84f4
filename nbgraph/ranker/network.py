"""The ranker's network over a shortlist: a weighted sum of a candidate's features, plus one hidden layer.

Its output is added to the candidate's score. It is fitted so that a softmax over each list, and over one more place for
all the unlisted candidates, picks out the held-out edges. Each *context* of a query (its relation or its anchor's type,
and its side) adds weights and hidden biases of its own.
"""

from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import row_address
from nbgraph.backends.cpu.simd import address_of, at_least, fma, load, load_one, splat, store, total, where_positive
from nbgraph.backends.cpu.vector_math import add_scaled, dot
from nbgraph.system.blocks import gather, slices
from nbgraph.system.parallel import Parallel
from nbgraph.tables import widened

HIDDEN = 32  # units
FOLDS = 4  # networks that are fitted, each with another share of the lists held back, and then averaged
# The unlisted candidates are together up to so many times as likely as the best of them. With too low a figure, a
# recommender's listed candidates would sink under unlisted ones.
UNLISTED = 1000
_PENALTY, _CONTEXT_PENALTY = 10, 100  # on half the squares of the weights, and of each context's own
_EPOCHS, _FEWEST_STEPS, _BATCH, _RATE = 4, 70, 64, 0.01
_SMALLEST_SLOPE = 1e-4  # a candidate with a smaller one is left out of the gradient
# A context needs so many lists, unless so many contexts have them that their common weights suit any other.
_FEWEST_OF_A_CONTEXT, _MANY_CONTEXTS = 5, 20
_SURE = 1.65  # standard errors by which the network must beat the vectors alone


class Network(NamedTuple):
    """One or more networks, whose outputs add up. Features are padded with a 1, for the biases, and then with zeros."""

    hidden: Floats  # by network, feature and unit
    output: Floats  # by network and unit
    own_biases: Floats  # by context, network and unit
    weights: Floats  # by context and feature. The last context stands for all later ones
    applies: Floats  # by context: 1, or 0 if the fit says too little about it, and its output is 0


class Lists(NamedTuple):
    """Examples to fit a ranker on: a list of candidates for each query. Arrays are by query and candidate."""

    features: np.ndarray
    offsets: np.ndarray  # added to each score, and minus infinity for a place that holds no candidate
    truths: np.ndarray  # the weight of each candidate that is the end of a held-out edge
    missed: np.ndarray  # by query: the weight of such ends that are not in the list
    contexts: np.ndarray  # int32 by query


def with_ones(features: list[np.ndarray]) -> np.ndarray:
    """Join the groups' features, and pad them as a `Network` takes them."""
    width = sum(each.shape[2] for each in features)
    joined = np.zeros((*features[0].shape[:2], padded(width + 1)), np.float32)
    np.concatenate(features, axis=2, out=joined[:, :, :width])
    joined[:, :, width] = 1
    return joined


def outputs(network: Network, features: Floats, contexts: Ints) -> Floats:
    """Return the network's output for each candidate of each list."""
    out, activations = np.empty(features.shape[:2], np.float32), np.empty(HIDDEN, np.float32)
    _outputs(network, features, contexts := contexts.clip(max=len(network.weights) - 1), out, activations)
    return out * network.applies[contexts, None]


@helper
def _output(network: Network, features: int, context: int, activations: int) -> float:
    """Return one candidate's output, and write the last network's activations."""
    width = network.weights.shape[1]
    result = dot(features, row_address(network.weights, context), 4 * width)
    for member in range(len(network.hidden)):
        even, odd = load(row_address(network.own_biases, context) + 4 * HIDDEN * member, HIDDEN), splat(0, HIDDEN)
        weights = row_address(network.hidden, member)
        for at in range(0, 4 * width, 8):  # two sums hide the latency of one
            even = fma(load(weights + HIDDEN * at, HIDDEN), load_one(features + at), even)
            odd = fma(load(weights + HIDDEN * (at + 4), HIDDEN), load_one(features + at + 4), odd)
        active = at_least(even + odd, 0.0)
        store(activations, active)
        result += total(active * load(row_address(network.output, member), HIDDEN))
    return result


@kernel
def _outputs(network: Network, features: Floats, contexts: Ints, out: Floats, activations: Floats) -> None:
    for line in range(len(out)):
        for place in range(out.shape[1]):
            own = address_of(features[line, place])
            out[line, place] = _output(network, own, int64(contexts[line]), address_of(activations))


@kernel
def add_gradient(network: Network, lists: Lists, gradient: Network, scores: Floats, activations: Floats) -> float:
    """Add the gradient of the lists' cross-entropy to `gradient`, and return that loss. `network` must be a single one.

    The last two arguments are scratch arrays by place in a list.
    """
    loss, size = 0.0, 4 * network.weights.shape[1]
    for line in range(len(lists.features)):
        context, best, weight = int64(lists.contexts[line]), float32(0), lists.missed[line]
        for place in range(len(scores)):
            scores[place] = lists.offsets[line, place]
            if scores[place] > -np.inf:
                features = address_of(lists.features[line, place])
                scores[place] += _output(network, features, context, row_address(activations, place))
                best, weight = max(best, scores[place]), weight + lists.truths[line, place]
                loss -= lists.truths[line, place] * scores[place]
        mass = np.exp(-best)
        for place in range(len(scores)):
            scores[place] = np.exp(max(scores[place] - best, float32(-50))) * (scores[place] > -np.inf)
            mass += scores[place]
        loss += weight * (best + np.log(mass))
        for place in range(len(scores)):
            slope = float32(weight * scores[place] / mass - lists.truths[line, place])
            if abs(slope) < _SMALLEST_SLOPE:
                continue
            features, active = address_of(lists.features[line, place]), load(row_address(activations, place), HIDDEN)
            add_scaled(row_address(gradient.weights, context), features, slope, size)
            store(address_of(gradient.output), fma(active, slope, load(address_of(gradient.output), HIDDEN)))
            back = where_positive(active, load(address_of(network.output), HIDDEN) * slope, 0.0)
            biases = row_address(gradient.own_biases, context)
            store(biases, load(biases, HIDDEN) + back)
            for at in range(0, size, 4):
                row = address_of(gradient.hidden) + HIDDEN * at
                store(row, fma(back, load_one(features + at), load(row, HIDDEN)))
    return loss


class _Standardized:
    """Lists whose features are read with a mean of 0 and a spread of 1, so that one rate suits all weights."""

    def __init__(self, lists: Lists) -> None:
        self._lists, some = lists, np.arange(0, len(lists.contexts), len(lists.contexts) // 256 + 1)
        sample = widened(gather(lists.features, some))[gather(lists.offsets, some) > -np.inf]
        self.length, self.ones = lists.offsets.shape[1], np.flatnonzero(sample.any(axis=0))[-1]
        self.means, self.scales = sample.mean(axis=0), 1 / sample.std(axis=0).clip(min=0.1)
        self.means[self.ones], self.scales[self.ones] = 0, 1

    def take(self, chosen: np.ndarray) -> Lists:
        some = Lists(*(gather(each, chosen) for each in self._lists))
        features = widened(some.features)
        features -= self.means
        features *= self.scales
        return some._replace(features=features)

    def for_raw_features(self, weights: np.ndarray) -> np.ndarray:
        """Convert weights, whose second axis is by feature, to those that give the same sums of the raw features."""
        raw = np.moveaxis(weights, 1, -1) * self.scales
        raw[..., self.ones] -= raw @ self.means
        return np.ascontiguousarray(np.moveaxis(raw, -1, 1))


def fit_network(lists: Lists, seed: int, threads: int) -> tuple[Network | None, dict[str, float]]:
    """Fit a network. Returns it, or None unless it ranks held-back lists better than the offsets alone; and the mean
    reciprocal ranks on those lists.
    """
    standardized, folds = _Standardized(lists), np.random.default_rng(seed).permutation(len(lists.contexts)) % FOLDS
    shape = int(lists.contexts.max()) + 2, lists.features.shape[2]

    def fit(fold: int) -> tuple[Network, np.ndarray]:
        network = _fit_one(standardized, np.flatnonzero(folds != fold), shape, np.random.default_rng([seed, fold]))
        held_back = np.flatnonzero(folds == fold)
        ranks = [_ranks(network, standardized.take(held_back[part])) for part in slices(len(held_back), _BATCH)]
        return network, np.hstack(ranks)

    networks, sums = zip(*Parallel(threads).map(fit, range(FOLDS)), strict=True)
    weights, before, after = np.hstack(sums)
    gains = after - before - (gain := (after - before).sum() / weights.sum()) * weights
    figures = {"mrr": float(after.sum() / weights.sum()), "vectors_mrr": float(before.sum() / weights.sum())}
    if gain <= _SURE * np.linalg.norm(gains) / weights.sum():
        return None, figures
    hidden, output, own_biases, weights, _ = zip(*networks, strict=True)
    joined = standardized.for_raw_features(np.vstack(hidden)), np.vstack(output) / FOLDS, np.hstack(own_biases)
    is_seen = np.bincount(lists.contexts, minlength=shape[0]) >= _FEWEST_OF_A_CONTEXT
    applies = (is_seen | (is_seen.sum() >= _MANY_CONTEXTS)).astype(np.float32)
    return Network(*joined, standardized.for_raw_features(np.mean(weights, axis=0)), applies), figures


def _fit_one(lists: _Standardized, fitted: np.ndarray, shape: tuple[int, int], random: np.random.Generator) -> Network:
    """Fit one network on some of the lists, by Adam. `shape` is that of its weights."""
    shapes = (1, shape[1], HIDDEN), (1, HIDDEN), (shape[0], 1, HIDDEN), shape
    cuts = np.cumsum([np.prod(each) for each in shapes])
    values, gradient, mean, square = np.zeros((4, cuts[-1]), np.float32)
    own, slopes = (
        Network._make([*map(np.reshape, np.split(each, cuts[:-1]), shapes), np.ones(shape[0], np.float32)])
        for each in (values, gradient)
    )
    own.hidden[:] = random.normal(0, shape[1] ** -0.5, shapes[0])
    penalties = np.full(cuts[-1], _PENALTY / len(fitted), np.float32)
    penalties[cuts[-2] : -shape[1]] = _CONTEXT_PENALTY / len(fitted)

    def current() -> Network:  # while it is fitted, the last row of the weights is added to the others
        return own._replace(weights=np.vstack([own.weights[:-1] + own.weights[-1], own.weights[-1:]]))

    batch = min(_BATCH, len(fitted))
    steps = max(_FEWEST_STEPS, _EPOCHS * len(fitted) // batch)
    order = np.concatenate([random.permutation(fitted) for _ in range(steps * batch // len(fitted) + 1)])
    scratch = np.empty(lists.length, np.float32), np.empty((lists.length, HIDDEN), np.float32)
    for step in range(steps):
        gradient[:] = 0
        add_gradient(current(), lists.take(order[step * batch :][:batch]), slopes, *scratch)
        slopes.weights[-1] = slopes.weights.sum(axis=0)
        gradient *= 1 / batch
        gradient += penalties * values
        mean += 0.1 * (gradient - mean)
        square += max(0.01, 1 / (step + 1)) * (gradient * gradient - square)
        values -= _RATE * (1 - step / steps) * mean / (np.sqrt(square) + 1e-3)
    return current()


def _ranks(network: Network, lists: Lists) -> np.ndarray:
    """Return for each list the weight of its true ends, and the weighted sums of their filtered reciprocal ranks by the
    offsets alone and with the network.
    """
    (lines, places), sums = np.nonzero(lists.truths), [lists.truths.sum(axis=1) + lists.missed]
    for scores in lists.offsets, lists.offsets + outputs(network, lists.features, lists.contexts):
        own = scores[lines, places, None]
        ahead = np.count_nonzero((scores[lines] > own) & (lists.truths[lines] == 0), axis=1)
        sums.append(np.bincount(lines, lists.truths[lines, places] / (1 + ahead), len(scores)))
    return np.array(sums)
