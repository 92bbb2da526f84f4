"""A scikit-learn transformer that needs no scikit-learn."""

import os
import sys
from inspect import signature
from typing import Any

import numpy as np

from nbgraph.api.model import Model
from nbgraph.api.reading import read_graph
from nbgraph.api.training import train
from nbgraph.errors import InputError
from nbgraph.graph import Graph
from nbgraph.methods.asking import split


class GraphEmbedder:
    """Turns nodes into vectors. `options` are those of `nbgraph.train`.

    Given a `graph`, `X` lists node names, so a Pipeline can split and score them like any samples. Without one, `X`
    is itself the graph, and the result has a row for each of its nodes. A graph is a `Graph`, a path, a SciPy sparse
    matrix, a NetworkX graph, or an array with an edge a row: source, target and perhaps a weight.
    """

    model_: Model

    def __init__(self, graph: Any = None, **options: Any) -> None:
        self.graph = graph
        self.options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"graph": self.graph, **self.options}

    def set_params(self, **params: Any) -> "GraphEmbedder":
        self.graph = params.pop("graph", self.graph)
        split({name: value for name, value in params.items() if name not in signature(train).parameters})
        self.options = {**self.options, **params}
        return self

    def fit(self, X: Any = None, y: Any = None) -> "GraphEmbedder":
        graph = self._as_graph(X if self.graph is None else self.graph)
        applied: dict[str, Any] = {"bipartite": None} if isinstance(graph, Graph) and graph.nodes.type_names else {}
        self.model_ = train(graph, **self.options | applied)
        return self

    def transform(self, X: Any) -> np.ndarray:
        if not hasattr(self, "model_"):
            raise InputError("This GraphEmbedder is not fitted. Call fit first.")
        if self.graph is not None and self.model_.types and np.array(X, object).shape[1:] == (2,):
            return self.model_[list(map(tuple, np.array(X, object)))]
        if not _is_graph(X):
            return self.model_[np.array(X, object).reshape(-1)]
        graph = self._as_graph(X)
        if not isinstance(graph, Graph):
            graph = read_graph(graph, method=self.model_.options["method"], **self.model_.graph.reading)
        return self.model_.vectors[[self.model_.nodes.row(graph.nodes.key(row)) for row in range(graph.node_count)]]

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        self.fit(X)
        return self.model_.vectors.copy() if self.graph is None else self.transform(X)

    def _as_graph(self, value: Any) -> Any:
        """Return a Graph, or a path for `train` to read."""
        if not _is_graph(value):
            raise InputError("GraphEmbedder needs a graph: pass one to fit, or GraphEmbedder(graph) if X lists nodes.")
        if hasattr(value, "tocoo"):
            return Graph.from_scipy(value)
        if hasattr(value, "is_directed"):
            return Graph.from_networkx(value)
        if isinstance(value, Graph | str | os.PathLike):
            return value
        sources, targets, *weights = (value if isinstance(value, np.ndarray) else np.array(value, object)).T
        return Graph.from_edges(
            _whole(sources), _whole(targets), *weights, bipartite=bool(self.options.get("bipartite"))
        )

    def __repr__(self) -> str:
        return f"GraphEmbedder({', '.join(f'{k}={v!r}' for k, v in self.get_params().items() if v is not None)})"

    def __sklearn_tags__(self) -> Any:
        utils = sys.modules["sklearn.utils"]  # only scikit-learn calls this, so it is loaded
        return utils.Tags(None, utils.TargetTags(required=False), utils.TransformerTags())


def _is_graph(value: Any) -> bool:
    if isinstance(value, Graph | str | os.PathLike) or hasattr(value, "tocoo") or hasattr(value, "is_directed"):
        return True
    return np.array(value, object).shape[1:] in ((2,), (3,))


def _whole(ids: np.ndarray) -> np.ndarray:
    """Restore whole ids that a column of weights made floats, if they are small enough to have kept their digits."""
    exact = ids.dtype.kind == "f" and (np.abs(ids) <= 2.0 ** np.finfo(ids.dtype).nmant).all() and not (ids % 1).any()
    return ids.astype(np.int64) if exact else ids
