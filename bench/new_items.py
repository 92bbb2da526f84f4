"""Recall@10 of items that have few edges or none, with and without their features, in a generated shop.

1,500 users have 20 items each, of 600 whose 32 features are a noisy image of 8 hidden factors. 100 items have no
edge, 60 have one, and a fifth of the others' edges are held out.
"""

from typing import Any, NamedTuple

import numpy as np

import nbgraph
from nbgraph import Graph

USUAL, RARE, NEW = slice(440), slice(440, 500), slice(500, 600)  # of the items
METHODS = {"lightgcn": {}, "dot": {"epochs": 10}}


class Shop(NamedTuple):
    graph: Graph
    users: list[str]
    items: list[str]  # the last have no edge in the graph, and some before those have one
    features: np.ndarray
    future: np.ndarray  # by user and item: the edges that the graph lacks


def shop(users: int = 1500, items: int = 600, new: int = 100, rare: int = 60, each: int = 20) -> Shop:
    random = np.random.default_rng(0)
    tastes, traits = random.normal(size=(users, 8)), random.normal(size=(items, 8))
    liking = 0.9 * tastes @ traits.T + 0.8 * random.normal(size=items) + random.gumbel(size=(users, items))
    bought = liking >= np.sort(liking)[:, -each, None]
    draws = bought * random.random(bought.shape)
    seen = np.where(np.arange(items) < items - new - rare, draws > 0.2, bought & (draws == draws.max(axis=0)))
    seen[:, -new:] = False
    names = [np.array([f"{letter}{at}" for at in range(count)]) for letter, count in [("u", users), ("i", items)]]
    ends = (own[rows] for own, rows in zip(names, np.nonzero(seen), strict=True))
    features = traits @ random.normal(size=(8, 32)) / 3 + 0.5 * random.normal(size=(items, 32))
    graph = Graph.from_edges(*ends, types=("user", "item"))
    return Shop(graph, names[0].tolist(), names[1].tolist(), features, bought & ~seen)


def recall(model: nbgraph.Model, shop: Shop, judged: slice, **how: Any) -> float:
    """Return the share of the future edges to a slice of the items that are in their users' top tens."""
    names = model.recommend(shop.users, k=10, threads=1, **how).names
    listed = np.zeros(shop.future.shape, bool)
    np.put_along_axis(listed, np.array([[int(name[1:]) for name in line] for line in names]), True, axis=1)
    return listed[:, judged][shop.future[:, judged]].mean()


def with_sales(model: nbgraph.Model, shop: Shop, items: slice, each: int) -> tuple[nbgraph.Model, Shop]:
    """Give `update` up to so many of the future edges of each of some items. Return its model, and the future left."""
    sold = np.zeros_like(shop.future)
    sold[:, items] = (shop.future & (shop.future.cumsum(axis=0) <= each))[:, items]
    ends = (np.array(names)[rows] for names, rows in zip((shop.users, shop.items), np.nonzero(sold), strict=True))
    return model.update(Graph.from_edges(*ends, types=("user", "item"))), shop._replace(future=shop.future & ~sold)


def main() -> None:
    own = shop()
    models = [
        nbgraph.train(own.graph, method=method, features=features, preset="fast", seed=0, **options)
        for method, options in METHODS.items()
        for features in (None, (own.items, own.features))
    ]
    print("| the items judged | offered | chance |", *(f"{method} | with features |" for method in METHODS))
    cases = [("no edge", NEW, 0), *((f"none, then {count} by `update`", NEW, count) for count in (1, 4))]
    for title, judged, sales in *cases, ("one edge", RARE, 0), ("the others", USUAL, 0):
        states = [with_sales(model, own, judged, sales) if sales else (model, own) for model in models]
        for offered, among in ("only those", own.items[judged]), ("all", own.items):
            cells = [f"{10 / len(among):.2f}"[1:]]
            for model, left in states:
                has_them = model.graph.features or judged is not NEW or sales
                cells.append(f"{recall(model, left, judged, among=among):.2f}"[1:] if has_them else "")
            print(f"| {title} | {offered} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
