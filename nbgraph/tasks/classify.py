"""Labelling nodes from a few labelled ones, by stacking logistic regressions on several views of a node.

Each view's regression scores labelled nodes that it was not fitted on. From those scores the *stack* learns a weight
for each view, and how sure to be. If a node may have several labels, each label is a question of its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError, require
from nbgraph.model import Embedding
from nbgraph.system.blocks import gather, row_blocks, slices
from nbgraph.system.budget import affordable, check_resident, release_pages
from nbgraph.system.console import log
from nbgraph.tasks.node_views import FOLDS, Known, View, views_of

optimize = require("scipy.optimize", "scipy", "Labelling nodes")

_PENALTIES = 3, 0.3, 0.03, 0.003  # on half the squares of a regression's weights, tried until one does worse
_WEIGHT_PENALTY, _BIAS_PENALTY = 2, 5  # the same for the stack, on a weight's distance from its prior
_MOST_STEPS = 60
_THRESHOLDS = 0.5, 0.4, 0.3, 0.2, 0.1  # of the confidence, from which a node that may have several labels gets one
_MOST_FITTED, _FEWEST_FITTED, _FITTED_SHARE = 50_000, 1000, 1 / 3  # labelled nodes; and their share of the budget
_BYTES_A_NODE, _BYTES_A_LABEL = 20_000, 200  # of a fitted node, and more for each label that there is
_STRAY_SHARE = 0.02  # of the labelled nodes. If no more have several labels, those count as doubts about one
_SAMPLED, _FLOATS_AT_ONCE = 1024, 1 << 20


@dataclass(frozen=True, eq=False)
class Classification:
    """The labels of a model's nodes, as `Model.classify` returns them. An entry is one label of one node.

    Attributes:
        names: The node. One with several labels comes once for each, the surest first.
        labels: Its label.
        confidences: The chance that the label is right. It is 1 for a label that was given.
        rows: The node's place in `model.names`.
        types: The node's type, or None.
        display_names: Its name for people to read, or None.
        report: How well it expects to do, as `nbgraph classify --json -o FILE` prints it.

    Example:
        >>> found = model.classify({"Ada": "maths", "Eve": "music"})
        >>> found.names[0], found.labels[0], float(found.confidences[0])
        ('Ada', 'maths', 1.0)
    """

    names: np.ndarray
    labels: np.ndarray
    confidences: np.ndarray
    rows: np.ndarray
    types: np.ndarray | None
    display_names: np.ndarray | None
    report: dict[str, Any]


class Targets(NamedTuple):
    """What scores are to predict."""

    truth: np.ndarray  # float32 by node and label
    are_several: bool  # whether a node may have several labels

    def take(self, chosen: np.ndarray) -> "Targets":
        return self._replace(truth=self.truth[chosen])

    def usual_scores(self) -> np.ndarray:
        """Return the scores that give each label its share of the nodes."""
        shares = (self.truth.sum(axis=0) + 0.5) / (len(self.truth) + 1)
        return np.log(shares / (1 - shares) if self.are_several else shares)

    def chances(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores, whose last axis is by label, into probabilities: each alone, or by a softmax."""
        if self.are_several:
            return 1 / (1 + np.exp(-scores.clip(-30, 30)))
        powers = np.exp((scores - scores.max(axis=-1, keepdims=True)).clip(-30))
        return powers / powers.sum(axis=-1, keepdims=True)

    def loss(self, scores: np.ndarray, weights: Any = 1) -> tuple[float, np.ndarray]:
        """Return the cross-entropy of scores by node and label, or of several sets of them; and its gradient."""
        losses = -self.truth * np.log(chances := self.chances(scores))
        if self.are_several:
            losses -= (1 - self.truth) * np.log(self.chances(-scores))
        return float((losses * weights).sum(dtype=float)), (chances - self.truth) * weights

    def guesses(self, scores: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
        """Mask each node's likeliest label and, if it may have several, any other that reaches the threshold."""
        chosen = (self.chances(scores) >= threshold) & self.are_several
        chosen[np.arange(len(scores)), scores.argmax(axis=1)] = True
        return chosen

    def figure(self, scores: np.ndarray) -> tuple[float, float]:
        """Return the best Micro-F1 of the guesses, and its threshold. With one label a node, that is the accuracy."""
        guesses = ((self.guesses(scores, each), each) for each in _THRESHOLDS)
        return max((float(2 * self.truth[own].sum() / (own.sum() + self.truth.sum())), at) for own, at in guesses)


def _minimized(loss: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, positive: int = 0) -> Any:
    """Minimise a function that returns its gradient too. The first `positive` parameters may not go below zero."""
    bounds = optimize.Bounds(np.where(np.arange(len(start)) < positive, 0, -np.inf)) if positive else None
    options = {"maxiter": _MOST_STEPS, "ftol": 1e-5}
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)


class Regression:
    """Logistic regressions on one matrix, fitted side by side: one without each fold, and a last on all the nodes."""

    def __init__(self, matrix: np.ndarray, targets: Targets, folds: np.ndarray) -> None:
        self._matrix, self._targets, self._folds = matrix, targets, folds
        self._is_fitted = folds != np.arange(FOLDS + 1)[:, None]
        self._usual = np.array([targets.take(own).usual_scores() for own in self._is_fitted])[:, None]
        self._variances, self._axes = np.linalg.eigh(matrix.T @ matrix)
        self.weights = np.zeros((matrix.shape[1], FOLDS + 1, targets.truth.shape[1]), np.float32)

    def loss(self, weights: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        """Return the sum of the regressions' penalised losses, and its gradient."""
        scores = np.tensordot(self._matrix, weights, 1).swapaxes(0, 1) + self._usual
        loss, slopes = self._targets.loss(scores, self._is_fitted[:, :, None])
        gradient = np.tensordot(self._matrix, slopes, (0, 1)) + penalty * weights
        return loss + penalty / 2 * float(np.square(weights).sum(dtype=float)), gradient

    def fit(self, penalty: float) -> np.ndarray:
        """Fit from the last weights on, and return each node's scores by the regression that did not see it."""
        # Along the principal axes, each scaled by its curvature, the fit takes a few steps and not hundreds.
        scales = np.sqrt(self._variances.clip(0) / 8 + penalty)
        turn = self._axes / scales

        def weights_at(point: np.ndarray) -> np.ndarray:
            return np.tensordot(turn, point.astype(np.float32).reshape(self.weights.shape), 1)

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.loss(weights_at(point), penalty)
            return value, np.tensordot(turn.T, gradient, 1).ravel().astype(float)

        start = np.tensordot((self._axes * scales).T, self.weights, 1)
        self.weights = weights_at(_minimized(loss, start.ravel().astype(float)).x)
        return np.tensordot(self._matrix, self.weights, 1)[np.arange(len(self._folds)), self._folds]


class Stack(NamedTuple):
    """Adds up the views' scores, by weights that are not negative."""

    weights: np.ndarray
    biases: np.ndarray

    def scores(self, by_view: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, by_view, 1) + self.biases

    def loss(self, by_view: np.ndarray, targets: Targets, prior: "Stack") -> tuple[float, np.ndarray]:
        """Return the loss, with a penalty on the distance from a prior; and its gradient by weight and then by bias."""
        (loss, slopes), away = targets.loss(self.scores(by_view)), np.hstack(self) - np.hstack(prior)
        pulls = away * np.repeat([_WEIGHT_PENALTY, _BIAS_PENALTY], list(map(len, self)))
        return loss + pulls @ away / 2, np.append(np.tensordot(by_view, slopes), slopes.sum(axis=0)) + pulls

    def fitted(self, by_view: np.ndarray, targets: Targets) -> tuple["Stack", float]:
        """Return the best stack with this one as its prior, and its loss."""

        def at(point: np.ndarray) -> Stack:
            return Stack(*np.split(point.astype(np.float32), [len(self.weights)]))

        found = _minimized(lambda point: at(point).loss(by_view, targets, self), np.hstack(self), len(self.weights))
        return at(found.x), found.fun


class _FittedView(NamedTuple):
    """A view with its regression, whose scores have a spread of 1 over all the nodes."""

    view: View
    weights: list[np.ndarray]  # of each block, by column and label
    biases: np.ndarray
    held_out: np.ndarray  # the fitted nodes' scores
    figure: float

    def scores(self, part: slice) -> np.ndarray:
        pairs = zip(self.view.blocks, self.weights, strict=True)
        return sum(block.every[part] @ weights for block, weights in pairs) + self.biases


class _FittedStack(NamedTuple):
    views: list[_FittedView]
    stack: Stack
    threshold: float = _THRESHOLDS[0]
    figure: float = 0

    def scores(self, part: slice) -> np.ndarray:
        scores = np.tile(self.stack.biases, (part.stop - part.start, 1))
        for weight, view in zip(self.stack.weights, self.views, strict=True):
            scores += weight * view.scores(part) if weight else 0
            release_pages()
        return scores


class Classifier:
    """Is fitted on the labelled nodes, and then labels all the nodes of their types.

    A node that no label spreads to, as in a component that has none, gets a stack of only the views that hold anywhere.
    """

    def __init__(self, model: Embedding, rows: np.ndarray, truth: np.ndarray, threads: int) -> None:
        _check_labels(model, rows, truth)
        self._known, sizes = _in_folds(rows, truth), truth.sum(axis=1)
        self._ranges = [model.nodes.type_ranges[each] for each in np.unique(model.nodes.types_of(rows))]
        self._sample = np.concatenate([own[:: len(own) // _SAMPLED + 1] for own in self._ranges])
        self._folds, truth = self._known.folds[self._known.fitted], truth[self._known.fitted].astype(np.float32)
        are_several = bool(np.mean(sizes > 1) > _STRAY_SHARE)
        self._targets = Targets(truth if are_several else truth / truth.sum(axis=1, keepdims=True), are_several)
        # A node whose label no other has cannot be held out fairly, since the rest have never seen that label. But as
        # large a share of the other nodes will have such labels, and so be labelled wrongly.
        self._is_tested = (truth @ (truth.sum(axis=0) > 1) > 0) | are_several
        self._seen_share = float(self._is_tested.mean()) or 1.0
        views, self._reach = views_of(model, self._known, threads)
        fitted = list(map(self._fitted_view, views))
        is_reached = self._is_tested & (self._reach.fitted[:, 0] > 0)
        self._near = self._fitted_stack(fitted, is_reached if is_reached.any() else self._is_tested)
        self._far = self._fitted_stack([each for each in fitted if not each.view.is_local], self._is_tested)
        self.report = {"labelled": len(rows), "labels": truth.shape[1], **self._expectation()}

    def _fitted_view(self, view: View) -> _FittedView:
        """Fit a view's regression, with the penalty under which its held-out scores tell most."""
        samples, tested = (
            [gather(each.every, self._sample) for each in view.blocks],
            self._targets.take(self._is_tested),
        )
        means, scales = [own.mean(axis=0) for own in samples], list(map(_unit_scale, samples))

        def joined(parts: list[np.ndarray]) -> np.ndarray:
            scaled = ((own - mean) * scale for own, mean, scale in zip(parts, means, scales, strict=True))
            return np.hstack([*scaled, np.ones((len(parts[0]), 1), np.float32)])

        sample, best = joined(samples), None
        for held_out, weights in self._candidates(view, joined([block.fitted for block in view.blocks])):
            scale = _unit_scale(sample @ weights) * np.float32(weights.shape[1] ** 0.5)
            scores = scale * held_out[None, self._is_tested]
            alone, loss = Stack(np.zeros(1, np.float32), self._targets.usual_scores()).fitted(scores, tested)
            if best and loss >= best[0]:
                break
            best = loss, scale * held_out, scale * weights, alone.scores(scores)
        assert best
        *by_block, biases = np.split(best[2], np.cumsum(list(map(len, means))))
        by_block = [own * scale for own, scale in zip(by_block, scales, strict=True)]
        biases = biases[0] - sum(mean @ own for mean, own in zip(means, by_block, strict=True))
        return _FittedView(view, by_block, biases, best[1], tested.figure(best[3])[0] if len(best[3]) else 0.0)

    def _candidates(self, view: View, matrix: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield held-out scores and the weights for all other nodes, under ever lower penalties."""
        if view.weights is not None:
            weights = np.vstack([view.weights, np.zeros_like(view.weights[:1])])
            yield matrix @ weights, weights
            return
        regression = Regression(matrix, self._targets, self._folds)
        for penalty in _PENALTIES:
            yield regression.fit(penalty), regression.weights[:, -1]

    def _fitted_stack(self, views: list[_FittedView], chosen: np.ndarray) -> _FittedStack:
        """Fit a stack without each fold of some nodes, and average them. Their held-out scores show how sure to be."""
        tested, folds, priors = self._targets.take(chosen), self._folds[chosen], [each.view.prior for each in views]
        prior = Stack(np.array(priors, np.float32) / (sum(priors) or 1), self._targets.usual_scores())
        if not len(folds):
            return _FittedStack(views, prior)
        by_view = np.array([each.held_out[chosen] for each in views], np.float32).reshape(-1, *tested.truth.shape)
        stacks = [prior.fitted(by_view[:, folds != fold], tested.take(folds != fold))[0] for fold in range(FOLDS)]
        scores = np.array([each.scores(by_view) for each in stacks])[folds, np.arange(len(folds))] - prior.biases
        # A few made-up nodes of each label keep it from being certain after a few lucky guesses.
        made_up = 1 if tested.are_several else np.count_nonzero(tested.truth.any(axis=0)) / 2
        softened = (len(folds) * tested.truth + made_up * tested.chances(prior.biases)) / (len(folds) + made_up)
        loss = tested._replace(truth=softened).loss
        sharpness = optimize.minimize_scalar(lambda at: loss(at * scores + prior.biases)[0], bounds=(0.1, 2)).x
        weights, biases = (np.mean(each, axis=0) for each in zip(*stacks, strict=True))
        figure, threshold = tested.figure(sharpness * scores + prior.biases)
        stack = Stack(sharpness * weights, sharpness * (biases - prior.biases) + prior.biases)
        return _FittedStack(views, stack, threshold, figure)

    def _expectation(self) -> dict[str, Any]:
        targets, count, every = self._targets, len(self._folds), self._reach.every
        far = sum(int(np.count_nonzero(every[own.start : own.stop] == 0)) for own in self._ranges)
        if not self._is_tested.any():
            return {"unreached": far}
        far_share = far / max(1, sum(map(len, self._ranges)) - len(self._known.rows))
        expected = self._seen_share * (self._near.figure + far_share * (self._far.figure - self._near.figure))
        middle = (expected * count + 2) / (count + 4)  # of Agresti and Coull's interval
        return {
            "unreached": far,
            "measure": "micro_f1" if targets.are_several else "accuracy",
            "expected": expected,
            "margin": abs(middle - expected) + 1.96 * (middle * (1 - middle) / (count + 4)) ** 0.5,
            "commonest": targets.figure(np.broadcast_to(targets.usual_scores(), targets.truth.shape))[0],
            "views": {each.view.name: self._seen_share * each.figure for each in self._near.views},
        }

    def labelled(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield nodes' rows, the numbers of their labels, and the confidences; a block of nodes at a time."""
        known, targets = self._known, self._targets
        for rows in self._ranges:
            for run in slices(len(rows), max(1, _FLOATS_AT_ONCE // max(256, known.truth.shape[1]))):
                part = slice(rows.start + run.start, rows.start + run.stop)
                scores = self._near.scores(part)
                if (is_far := self._reach.every[part] == 0).any():
                    scores = np.where(is_far, self._far.scores(part), scores)
                chosen = targets.guesses(scores, np.where(is_far, self._far.threshold, self._near.threshold))
                chances = self._seen_share * targets.chances(scores)
                given = slice(*np.searchsorted(known.rows, [part.start, part.stop]))
                chosen[known.rows[given] - part.start] = chances[known.rows[given] - part.start] = known.truth[given]
                places, labels = np.nonzero(chosen)
                order = np.lexsort((-(confidences := chances[places, labels]), places))
                yield part.start + places[order], labels[order], confidences[order].astype(np.float32)


def _check_labels(model: Embedding, rows: np.ndarray, truth: np.ndarray) -> None:
    if truth.all():
        raise InputError("Every labelled node has the same label, so there is nothing to tell apart. Add others.")
    types = model.nodes.types_of(rows)
    by_type = {each: truth[types == each].any(axis=0) for each in np.unique(types).tolist()}
    for type_id, own in by_type.items() if len(by_type) > 1 else ():
        if not (own & truth[types != type_id].any(axis=0)).any():
            name = model.nodes.type_names[type_id]
            cause = f"The nodes of the type {name} share no label with the others, so they are a question of their own."
            raise InputError(f"{cause} Label one type at a time, as with --type {name}.")
    if len(several := np.flatnonzero(truth.sum(axis=1) > 1)):
        log.info("Nodes with several labels: %s, such as %r.", f"{len(several):,}", model.nodes.key(rows[several[0]]))


def _unit_scale(rows: np.ndarray) -> np.float32:
    """Return the factor that gives centred rows a mean square length of 1, or 0 if they differ only by rounding."""
    variance = rows.var(axis=0).sum()
    return np.float32(variance**-0.5 if variance > max(1e-10 * np.abs(rows).max() ** 2, 1e-30) else 0)


def _in_folds(rows: np.ndarray, truth: np.ndarray) -> Known:
    """Deal the nodes of each label evenly into folds, and choose as many to fit on as the budget has room for."""
    random, node_bytes = np.random.default_rng(0), _BYTES_A_NODE + _BYTES_A_LABEL * truth.shape[1]
    check_resident({"the labelled nodes": min(len(rows), _FEWEST_FITTED) * node_bytes})
    shuffled, folds = random.permutation(len(rows)), np.empty(len(rows), int)
    counts = truth.sum(axis=0)
    rarest = np.concatenate([np.where(truth[part], counts, len(rows) + 1).argmin(axis=1) for part in row_blocks(truth)])
    folds[shuffled[np.argsort(rarest[shuffled], kind="stable")]] = np.arange(len(rows)) % FOLDS
    most = int(np.clip(_FITTED_SHARE * affordable() / node_bytes, _FEWEST_FITTED, _MOST_FITTED))
    return Known(rows, truth, folds, np.sort(shuffled[:most]))
