"""A scikit-learn transformer that needs no scikit-learn."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import Any

import numpy as np

from nbgraph.api.graphs import read_for
from nbgraph.api.model import Model
from nbgraph.api.training import train
from nbgraph.errors import InputError, OptionError, require
from nbgraph.graph import Graph
from nbgraph.methods.table import split
from nbgraph.search.names import edges_named
from nbgraph.updating.node_matching import with_model_types

_COMBINATIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "hadamard": np.multiply,
    "average": lambda source, target: (source + target) / 2,
    "l1": lambda source, target: np.abs(source - target),
    "l2": lambda source, target: (source - target) ** 2,
    "concatenate": lambda source, target: np.hstack([source, target]),
}
_OUTPUTS = "default", "pandas", "polars"


class GraphEmbedder:
    """A scikit-learn transformer that turns nodes, or pairs of nodes, into vectors.

    It has `fit`, `transform`, `fit_transform`, `get_params`, `set_params`, `set_output` and `get_feature_names_out`,
    which work as scikit-learn's do.

    Args:
        graph: The graph to train on. `X` then lists names or pairs of names, so a Pipeline can split and score them
            like any samples. Without it, `X` is itself the graph, and the result has a row for each of its nodes. A
            graph is whatever `read_graph` takes, or an array with an edge a row: source, target and perhaps a weight.
        options: Those of `train`; and `combine`, which makes one row of a pair's two vectors: "hadamard" (the default),
            "average", "l1", "l2" or "concatenate".

    Attributes:
        model_: The `Model`, once fitted.

    Example:
        >>> nbgraph.GraphEmbedder(graph, dim=8).fit_transform([("Ada", "Bob"), ("Ada", "Eve")]).shape
        (2, 8)
    """

    model_: Model

    def __init__(self, graph: Any = None, **options: Any) -> None:
        self.graph = graph
        self.options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"graph": self.graph, **self.options}

    def set_params(self, **params: Any) -> "GraphEmbedder":
        self.graph = params.pop("graph", self.graph)
        split({name: value for name, value in params.items() if name not in ("combine", *signature(train).parameters)})
        self.options = {**self.options, **params}
        return self

    def set_output(self, *, transform: str | None = None) -> "GraphEmbedder":
        """Have `transform` return a "pandas" or a "polars" frame, or by "default" an array."""
        if transform not in (None, *_OUTPUTS):
            raise OptionError(f"transform must be one of {', '.join(_OUTPUTS)}, not {transform!r}.")
        if transform:
            self._sklearn_output_config = {"transform": transform}  # by this name, `clone` copies it
        return self

    def fit(self, X: Any = None, y: Any = None) -> "GraphEmbedder":
        self._combination()
        graph = self._as_graph(X if self.graph is None else self.graph)
        applied: dict[str, Any] = {"bipartite": None} if isinstance(graph, Graph) and graph.nodes.type_names else {}
        self.model_ = train(
            graph, **{name: value for name, value in self.options.items() if name != "combine"} | applied
        )
        self._fitted_on_pairs = self._are_pairs(X)
        for name in "n_features_in_", "feature_names_in_":
            vars(self).pop(name, None)
        if _width(X):
            self.n_features_in_ = _width(X)
        if header := _header(X):
            self.feature_names_in_ = np.array(header, object)
        return self

    def transform(self, X: Any) -> Any:
        model = self._fitted()
        if self._are_pairs(X):
            sources, targets, *_ = _edge_columns(X)
            edges = edges_named(model, sources, targets, None, any_relation=True)
            return self._framed(self._combination()(model.vectors[edges.sources], model.vectors[edges.targets]), X)
        if self.graph is not None and _width(X) == 2:
            return self._framed(model[list(map(tuple, np.array(X, object)))], X)
        if not _is_graph(X):
            return self._framed(model[np.array(X, object).reshape(-1)], X)
        graph = self._as_graph(X)
        if not isinstance(graph, Graph):
            graph = read_for(model, graph, {})
        if {*graph.nodes.type_names} - {*model.nodes.type_names}:
            graph = with_model_types(model, graph)
        keys = list(map(str, X) if hasattr(type(X), "is_directed") else map(graph.nodes.key, range(graph.node_count)))
        return self._framed(model[keys], index=keys)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        model = self.fit(X).model_
        if self.graph is None and hasattr(type(X), "is_directed"):  # in the order of its nodes, whatever their types
            return self._framed(model[names := list(map(str, X))], index=names)
        return self._framed(model.vectors.copy(), index=model) if self.graph is None else self.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        doubled = vars(self).get("_fitted_on_pairs") and self.options.get("combine") == "concatenate"
        return _feature_names(self._fitted().vectors.shape[1] * (2 if doubled else 1))

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            kinds = [import_module("sklearn.exceptions").NotFittedError] if find_spec("sklearn") else []
            raise type("NotFittedError", (InputError, *kinds), {})("This GraphEmbedder is not fitted. Call fit first.")
        return self.model_

    def _combination(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        if (name := self.options.get("combine", "hadamard")) not in _COMBINATIONS:
            raise OptionError(f"combine must be one of {', '.join(_COMBINATIONS)}, not {name!r}.")
        return _COMBINATIONS[name]

    def _are_pairs(self, X: Any) -> bool:
        """Say whether samples are edges. Two columns may also be the types and the names of nodes."""
        if self.graph is None or _width(X) < 2:
            return False
        return _width(X) > 2 or not set(map(str, np.array(X, object)[:, 0])) <= set(self.model_.nodes.type_names)

    def _framed(self, rows: np.ndarray, X: Any = None, index: Any = None) -> Any:
        configured = sys.modules["sklearn"].get_config()["transform_output"] if "sklearn" in sys.modules else "default"
        kind, names = (
            vars(self).get("_sklearn_output_config", {}).get("transform", configured),
            _feature_names(rows.shape[1]),
        )
        if kind == "pandas":
            index = X.index if hasattr(X, "iloc") else index and list(index)
            return require("pandas", "pandas", "set_output").DataFrame(rows, index, names)
        return (
            require("polars", "polars", "set_output").from_numpy(rows, list(names), orient="row")
            if kind == "polars"
            else rows
        )

    def _as_graph(self, value: Any) -> Any:
        """Return a Graph, or what `train` can read as one."""
        if not _is_graph(value):
            raise InputError("GraphEmbedder needs a graph: pass one to fit, or GraphEmbedder(graph) if X lists nodes.")
        if not _width(value) or _header(value):
            return value
        sources, targets, *weights = _edge_columns(value)
        return Graph.from_edges(sources, targets, *weights, bipartite=bool(self.options.get("bipartite")))

    def __repr__(self) -> str:
        return f"GraphEmbedder({', '.join(f'{k}={v!r}' for k, v in self.get_params().items() if v is not None)})"

    def __sklearn_tags__(self) -> Any:
        utils = sys.modules["sklearn.utils"]  # only scikit-learn calls this, so it is loaded
        return utils.Tags(None, utils.TargetTags(required=False), utils.TransformerTags())


def _is_graph(value: Any) -> bool:
    if isinstance(value, Graph | str | os.PathLike) or hasattr(value, "tocoo") or hasattr(value, "is_directed"):
        return True
    return _width(value) >= 2


def _width(value: Any) -> int:
    """Count the columns of a table of samples; anything else has none."""
    if isinstance(value, Graph | str | os.PathLike) or hasattr(value, "tocoo") or hasattr(value, "is_directed"):
        return 0
    shape = value.shape if hasattr(value, "shape") else np.array(value, object).shape
    return shape[1] if len(shape) == 2 else 0


def _header(value: Any) -> list[str]:
    names = list(getattr(value, "column_names", None) or getattr(value, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def _edge_columns(table: Any) -> list[np.ndarray]:
    """Return the sources, the targets and an array's weights. A frame's columns are chosen by their names."""
    from nbgraph.io.tabular.headers import named_roles

    if not (header := _header(table)):
        if _width(table) > 3:
            raise InputError(f"Edges are a source, a target and perhaps a weight, not {_width(table)} columns.")
        sources, targets, *weights = (table if isinstance(table, np.ndarray) else np.array(table, object)).T
        return [_whole(sources), _whole(targets), *weights]
    roles = named_roles(header)
    free = (at for at in range(len(header)) if at not in roles.values())
    return [np.asarray(table[header[roles[end] if end in roles else next(free)]]) for end in ("source", "target")]


def _feature_names(count: int) -> np.ndarray:
    return np.array([f"graphembedder{column}" for column in range(count)], object)


def _whole(ids: np.ndarray) -> np.ndarray:
    """Restore whole ids that a column of weights made floats, if they are small enough to have kept their digits."""
    exact = ids.dtype.kind == "f" and (np.abs(ids) <= 2.0 ** np.finfo(ids.dtype).nmant).all() and not (ids % 1).any()
    return ids.astype(np.int64) if exact else ids
