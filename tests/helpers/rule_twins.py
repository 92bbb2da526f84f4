"""Slow, obvious versions of the kernels that mine and fire rules, and of the ranker's network."""

from collections import Counter, defaultdict

import numpy as np


def arcs_of(graph):
    """Each node's sorted (label, neighbour) pairs."""
    arcs = [set() for _ in range(graph.node_count)]
    for source, relation, target in zip(graph.sources, graph.relations, graph.targets, strict=True):
        arcs[source].add((2 * int(relation), int(target)))
        arcs[target].add((2 * int(relation) + graph.directed, int(source)))
    return list(map(sorted, arcs))


def states_of(arcs, source, hops, most=10**9, bodies=None):
    """Map each (body, end) to its first path and its chance. Only `bodies` are followed, if any are given."""
    found = level = {((), source): ([source], 1.0)}
    for hop in range(hops):
        useful = [key for key in level if bodies is None or any(body[:-1] == key[0] for body in bodies if body)]
        chosen, left = set(useful if hop == 0 else ()), most
        for key in sorted(useful, key=lambda key: len(arcs[key[1]])) if hop else ():
            if (left := left - len(arcs[key[1]])) >= 0:
                chosen.add(key)
        following = {}
        for (body, node), (path, chance) in (each for each in level.items() if each[0] in chosen):
            for label, other in arcs[node]:
                if other not in path and (bodies is None or (*body, label) in bodies):
                    first, before = following.get(key := ((*body, label), other), ([*path, other], 0))
                    following[key] = first, before + chance / sum(own == label for own, _ in arcs[node])
        found, level = found | following, following
    return found


def beginnings(rules, labels):
    return {body[:cut] for body, _ in rules for cut in range(len(body) + 1)} | {(label,) for label in range(labels)}


def mined(arcs, labels, hops):
    """Map each (body, head) to its pairs, its hits and its two confidences."""

    def hits_of(source, bodies):
        states = states_of(arcs, source, hops, bodies=bodies)
        ends = ((body, head) for body, end in states for head, other in arcs[source] if other == end)
        return Counter(rule for rule in ends if rule[0] != (rule[1],)), Counter(body for body, _ in states)

    proposed = sum((hits_of(source, None)[0] for source in range(len(arcs))), Counter())
    proposed, sums = [rule for rule, hits in proposed.items() if hits >= 2], defaultdict(lambda: np.zeros(4))
    for source in range(len(arcs)):
        hits, pairs = hits_of(source, beginnings(proposed, labels))
        for body, head in proposed:
            if pairs[body] and any(label == head for label, _ in arcs[source]):
                sums[body, head] += pairs[body], hits[body, head], 1, hits[body, head] / pairs[body]
    return {
        rule: (n, hits, hits / (n + 10), shares / (m + 3)) for rule, (n, hits, m, shares) in sums.items() if hits > 1
    }


def rule_features(arcs, rules, states, head, node):
    """The features that `fire` gives a candidate, and its priority for the shortlist."""
    own = [(body, path, chance) for (body, end), (path, chance) in states.items() if end == node]
    fired = [(len(body), chance, *rules[body, head][2:]) for body, _, chance in own if (body, head) in rules]
    lengths, chances, sure, by_source = np.array(fired).reshape(-1, 4).T
    onward = [sum(1 / len(arcs[path[-2]]) for body, path, _ in own if min(len(body), 3) == size) for size in (2, 3)]
    return [
        *sorted([*sure, 0, 0, 0], reverse=True)[:3],
        *(sure[lengths.clip(1, 4) == length].max(initial=0) for length in (1, 2, 3, 4)),
        (sure / (1 - sure / 2)).sum(),
        (sure * chances).sum(),
        (sure * chances).max(initial=0),
        by_source.max(initial=0),
        by_source.sum(),
        len(fired),
        sum(len(body) == 1 for body, *_ in own),
        *onward,
        *(sum(label == wanted for label, _ in arcs[node]) for wanted in (head ^ 1, head)),
    ], (sure * (sure + chances)).sum()


def constant_features(arcs, anchor, head, node):
    """The features of the rules that name a node, where no limit is reached."""

    def ends(owner):
        return {other for label, other in arcs[owner] if label == head}

    def holders(attribute):
        return {owner for owner, own in enumerate(arcs) if attribute in own}

    def summary(confidences, owner):
        confidences = np.array(confidences)
        best = sorted([*confidences, 0, 0], reverse=True)[:2]
        return [*best, (confidences**2).sum(), confidences.sum() / max(1, len(arcs[owner]))]

    others = [[each for each in holders(attribute) - {anchor} if ends(each)] for attribute in arcs[anchor]]
    by_anchor = [sum(node in ends(each) for each in some) / (len(some) + 3) for some in others]
    by_candidate = [len(holders(each) & ends(anchor)) / (len(holders(each)) + 3) for each in arcs[node]]
    return summary(by_anchor, anchor) + summary(by_candidate, node)


def network_outputs(network, features, contexts):
    hidden, output, own_biases, weights, _ = (each.astype(float) for each in network)
    active = np.maximum(np.einsum("qcf,nfu->qcnu", features, hidden) + own_biases[contexts][:, None], 0)
    return np.einsum("qcnu,nu->qc", active, output) + np.einsum("qcf,qf->qc", features, weights[contexts])


def network_loss(network, lists):
    scores = lists.offsets + network_outputs(network, lists.features, lists.contexts)
    masses = np.log1p(np.exp(scores).sum(axis=1))
    return (masses * (lists.truths.sum(axis=1) + lists.missed)).sum() - lists.truths[lists.truths > 0] @ scores[
        lists.truths > 0
    ]
