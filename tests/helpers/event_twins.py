"""Slow, obvious versions of the kernels that read events."""

import numpy as np

from nbgraph.ranker.events import BY_ORDER, HALF_LIVES, RECENT, TREND_SPANS, WINDOW


def timelines(graph):
    """By node: its (other end, age, edge) of the edges that leave it, and of those that reach it; oldest first."""
    leaving, coming = ([[] for _ in range(graph.node_count)] for _ in range(2))
    coming, ages = coming if graph.directed else leaving, (graph.times.max() - graph.times) / (np.ptp(graph.times) or 1)
    for edge in np.argsort(graph.times, kind="stable").tolist():
        if (source := int(graph.sources[edge])) != (target := int(graph.targets[edge])):
            leaving[source].append((target, np.float32(ages[edge]), edge))
            coming[target].append((source, np.float32(ages[edge]), edge))
    return leaving, coming


def history(past):
    """The latest nodes of some (node, age) events, newest first, and their four weights."""
    nodes, ages = np.array(past[::-1][:RECENT]).reshape(-1, 2).T
    back, ages = np.arange(len(nodes)), ages - ages[:1]
    weights = np.column_stack([back == 0, BY_ORDER**back, *(0.5 ** (ages / life) for life in HALF_LIVES[1:])])
    return nodes.astype(int), weights / weights.sum(axis=0)


def event_features(forward, backward, source, session, until_last, node):
    """The features that `describe` gives a candidate, where no limit is reached. A visitor's `source` is -1."""
    past = [event[:2] for event in (forward[source] if source >= 0 else ())] + [(each, 0) for each in session]
    now, neighbors = past[-1][1] if until_last and past else 0, np.zeros((4, 4))
    for earlier, weights in zip(*history(past), strict=True):
        for owner, _, edge in backward[earlier]:
            middle = [event[2] for event in forward[owner]].index(edge)
            for gap in (at - middle for at, event in enumerate(forward[owner]) if event[0] == node and owner != source):
                if 0 < abs(gap) <= WINDOW:
                    worth = weights / (len(backward[earlier]) + 5) ** 0.5 / (len(backward[node]) + 5) ** 0.25
                    neighbors[2 * (gap < 0) :][:2] += [worth * (abs(gap) == 1), worth / abs(gap)]

    def decayed(events):
        return [
            sum(0.5 ** ((age - now) / life) for other, age, *_ in events if other == node and age >= now)
            for life in HALF_LIVES
        ]

    own = [back for back, (other, _) in enumerate(past[::-1]) if other == node]
    returned = backward[source] if source >= 0 and backward is not forward else ()
    popular = [sum(now <= age < now + span for _, age, _ in backward[node]) for span in TREND_SPANS]
    counts = sum(BY_ORDER**back for back in own), len(own)
    return [*neighbors.ravel(), *decayed(past), *counts, *decayed(returned), *popular, len(backward[node])]
