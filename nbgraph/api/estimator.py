"""`GraphEmbedder`, which offers nbgraph's training as a scikit-learn transformer."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from inspect import signature
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from nbgraph.api.edge_arrays import is_edge_index
from nbgraph.api.graphs import read_for
from nbgraph.api.model import Model, embedding_of, load
from nbgraph.api.training import train
from nbgraph.errors import InputError, OptionError, require
from nbgraph.graph import Graph, pair_keys
from nbgraph.io.pbg.checkpoint import is_checkpoint
from nbgraph.methods.registry import split_options
from nbgraph.nodes import MAX_NODES, WHOLE
from nbgraph.search.names import edges_named, in_rows_of
from nbgraph.store.manifest import MANIFEST
from nbgraph.updating.node_matching import with_model_types

_COMBINATIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "hadamard": np.multiply,
    "average": lambda source, target: (source + target) / 2,
    "l1": lambda source, target: np.abs(source - target),
    "l2": lambda source, target: (source - target) ** 2,
    "concatenate": lambda source, target: np.hstack([source, target]),
}


class _NotFittedError(InputError, NotFittedError):
    """Raised on use before `fit`. It can be caught as nbgraph's InputError or as scikit-learn's NotFittedError."""


class GraphEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that turns nodes, or pairs of nodes, into vectors. Needs scikit-learn.

    A pair that is an edge of the graph is refused, since its vectors would give it away. Set some edges aside as pairs,
    and train on the others. Edges alone give nothing away, and may be embedded or sorted into kinds.

    Args:
        graph: The graph to train on, as `train` takes it; or a `Model` or its folder, to use with no more training.
            `X` then lists names or pairs of names, so a Pipeline can split and score them like any samples. Without it,
            `X` is itself the graph, and the result has a row for each of its nodes.
        random_state: An integer, which is the seed; a `RandomState` to draw one from; or None for NumPy's global one.
            Given either of the first two, training is on one thread so that it repeats, unless `threads` is given.
        options: Those of `train`; and `combine`, which makes one row of a pair's two vectors: "hadamard" (the default),
            "average", "l1", "l2" or "concatenate". Beside a trained model, only `combine` applies.

    Attributes:
        model_: The `Model`, once fitted.
        names_: Without `graph`, the node of each row that `fit_transform` returns. A table's nodes come in ascending
            order if all are whole numbers, and otherwise in order of appearance.

    Example:
        >>> nbgraph.GraphEmbedder(graph, dim=8).fit_transform([("Ada", "Di"), ("Ada", "Eve")]).shape
        (2, 8)
    """

    model_: Model
    names_: list[Any]
    random_state = None  # which older pickles lack
    _sorts_edges = False  # every pair is an edge, and the target is which kind
    _takes_only_edges = False  # every pair is an edge, and there is no target

    def __init__(self, graph: Any = None, *, random_state: Any = None, **options: Any) -> None:
        self.graph = graph
        self.random_state = random_state
        self.options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self.options  # the base class leaves out `**options`

    def set_params(self, **params: Any) -> "GraphEmbedder":
        named = {name: params.pop(name) for name in super().get_params(False) if name in params}
        own = "combine", *signature(train).parameters
        split_options({name: value for name, value in params.items() if name not in own})  # raises for a bad option
        self.options = self.options | params
        return super().set_params(**named)

    def fit(self, X: Any = None, y: Any = None) -> "GraphEmbedder":
        self._combination()  # a bad one is refused before training
        options = {name: value for name, value in self.options.items() if name != "combine"}
        if not _is_model(self.graph):
            self.model_ = self._train(X if self.graph is None else self.graph, options)
        elif given := [name for name, value in options.items() if value is not None]:
            cause = f"This model is already trained, so {', '.join(given)} would be ignored."
            raise OptionError(f"{cause} Leave that out, or train on with GraphEmbedder(graph, init=model).")
        else:
            self.model_ = self.graph if isinstance(self.graph, Model) else load(self.graph)
        self._fitted_on_pairs = X is None or self._are_pairs(X)  # with no samples, `combine` tells what is to come
        for name in "n_features_in_", "feature_names_in_", "names_", "_trained_pairs":
            self.__dict__.pop(name, None)
        self._sorts_edges = self._takes_only_edges = False
        if self.graph is None:
            self.names_, self._order = self._nodes_in(X, self.model_.graph)
        elif X is not None and self._fitted_on_pairs:
            pairs, trained = self._pairs(X), self.model_.graph
            has_kinds = y is not None and len(set(map(str, y))) > 1
            is_blind = trained.weights is None and trained.relations is None  # or else training saw the kinds
            are_edges = bool(self._are_trained(pairs).all())
            self._sorts_edges, self._takes_only_edges = are_edges and has_kinds and is_blind, are_edges and y is None
            self._check_untrained(pairs)
        if _width(X) and not (self.graph is None and is_edge_index(X)):
            self.n_features_in_ = _width(X)
        if header := _header(X):
            self.feature_names_in_ = np.array(header, object)
        return self

    def transform(self, X: Any) -> Any:
        model = self._fitted_model()
        if self._are_pairs(X):
            self._check_untrained(edges := self._pairs(X))
            return self._combination()(model.vectors[edges.sources], model.vectors[edges.targets])
        if self.graph is not None and _width(X) == 2:  # a type and a name in each row
            return model[list(map(tuple, np.asarray(X, object)))]
        if not _is_graph(X):
            return model[np.asarray(X, object).reshape(-1)]
        graph = X if isinstance(X, Graph) else read_for(embedding_of(model), X, _weight_column(X, self.options))
        if {*graph.nodes.type_names} - {*model.graph.nodes.type_names}:
            graph = with_model_types(embedding_of(model), graph)
        keys, _ = self._nodes_in(X, graph)
        if is_edge_index(X):  # its rows go by number, whichever nodes are on its edges
            keys = list(dict.fromkeys([*self._nodes_in(X, model.graph)[0], *keys]))
        return self._indexed_by_node(model[keys], keys)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        model = self.fit(X, y).model_
        if self.graph is not None:
            return self.transform(X)
        return self._indexed_by_node(model.vectors[self._order], self.names_)

    @property
    def _n_features_out(self) -> int:
        width = self._fitted_model().vectors.shape[1]
        is_doubled = getattr(self, "_fitted_on_pairs", False) and self.options.get("combine") == "concatenate"
        return 2 * width if is_doubled else width

    def _train(self, graph: Any, options: dict[str, Any]) -> Model:
        if not _is_graph(graph):
            raise InputError("GraphEmbedder needs a graph: pass one to fit, or GraphEmbedder(graph) if X lists nodes.")
        if isinstance(graph, Graph) and graph.nodes.type_names:
            options["bipartite"] = None  # it has its types already
        return train(graph, **options | _weight_column(graph, options) | self._seeding())

    def _seeding(self) -> dict[str, Any]:
        """Return the options of `train` that stand for `random_state`."""
        state, given = self.random_state, {name: value for name, value in self.options.items() if value is not None}
        if state is None and given.keys() & {"seed", "config", "resume"}:  # each may have a seed of its own
            return {}
        if "seed" in given:
            raise OptionError("random_state and seed each set the seed. Leave one out.")
        try:
            random = check_random_state(state)
        except ValueError as error:
            raise OptionError(f"random_state must be an integer, a RandomState or None: {error}.") from error
        seed = {"seed": int(state if isinstance(state, Integral) else random.randint(2**31 - 1))}
        return seed if state is None else seed | {"threads": given.get("threads", 1)}

    def _fitted_model(self) -> Model:
        if not hasattr(self, "model_") and _is_model(self.graph):
            self.fit()
        if not hasattr(self, "model_"):
            raise _NotFittedError("This GraphEmbedder is not fitted. Call fit first.")
        return self.model_

    def _combination(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        if (name := self.options.get("combine", "hadamard")) not in _COMBINATIONS:
            raise OptionError(f"combine must be one of {', '.join(_COMBINATIONS)}, not {name!r}.")
        return _COMBINATIONS[name]

    def _are_pairs(self, X: Any) -> bool:
        """Say whether the samples are pairs of nodes. Two columns may also be single nodes' types and names."""
        if self.graph is None or _width(X) < 2:
            return False
        return _width(X) > 2 or not set(map(str, np.asarray(X, object)[:, 0])) <= set(
            self.model_.graph.nodes.type_names
        )

    def _pairs(self, X: Any) -> Graph:
        sources, targets = _ends(X)
        return edges_named(embedding_of(self.model_), sources, targets, None, any_relation=True)

    @cached_property
    def _trained_pairs(self) -> np.ndarray:
        """The sorted keys of the pairs that the vectors were trained on, here or in the model of `init`."""
        model = embedding_of(self.model_)
        graphs = [model.graph]
        if (init := self.options.get("init")) is not None:
            old = (init if isinstance(init, Model) else load(init)).graph
            graphs.append(in_rows_of(model, old))
        return np.sort(np.concatenate(list(map(_undirected_keys, graphs))))

    def _are_trained(self, pairs: Graph) -> np.ndarray:
        keys, known = _undirected_keys(pairs), self._trained_pairs
        return np.searchsorted(known, keys, "right") > np.searchsorted(known, keys)

    def _check_untrained(self, pairs: Graph) -> None:
        """Refuse pairs that were trained on. A classifier would learn, or be tested on, what the vectors memorised."""
        if self._takes_only_edges:
            if not self._are_trained(pairs).all():
                raise InputError(
                    "This was fitted on edges that the vectors were trained on, which would give themselves away "
                    "beside pairs that are no edges. Set some edges aside as pairs, and train on only the others."
                )
        elif not self._sorts_edges and len(trained := np.flatnonzero(self._are_trained(pairs))):
            example = tuple(pairs.nodes.names[end[trained[0]]] for end in (pairs.sources, pairs.targets))
            raise InputError(
                f"{len(trained):,} of these pairs, such as {example}, are edges that the vectors were trained on, so "
                "they would give themselves away. Set some edges aside as pairs, and train on only the others."
            )

    def _nodes_in(self, X: Any, graph: Graph) -> tuple[list[Any], np.ndarray]:
        """Return the keys and rows of the nodes of X, which was read as `graph`, in the order of the result."""
        if _is_networkx(X):  # keep the order of its nodes, which a Graph groups by type
            return (names := list(map(str, X))), graph.nodes.rows(names)
        rows = np.arange(graph.node_count)
        if not (isinstance(X, Graph) or hasattr(X, "tocoo")):  # each form of a table numbers its nodes in its own way
            rows = _table_order(graph, by_type=bool(self.options.get("bipartite") or graph.nodes.shared_name))
        return list(map(graph.nodes.key, rows.tolist())), rows

    def _indexed_by_node(self, vectors: np.ndarray, keys: list[Any]) -> Any:
        """If `set_output` asks for pandas, index the rows by node: scikit-learn would use the index of X's edges."""
        if getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"]) != "pandas":
            return vectors
        return require("pandas", "pandas", "set_output").DataFrame(vectors, keys)


def _is_model(value: Any) -> bool:
    """Say whether a value is a Model, or a folder that `load` opens."""
    if isinstance(value, str | os.PathLike):
        return Path(value, MANIFEST).exists() or is_checkpoint(Path(value))
    return isinstance(value, Model)


def _weight_column(graph: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the option that reads a third column of numbers as weights, where no heading or option says otherwise."""
    if _width(graph) != 3 or _header(graph) or is_edge_index(graph) or any(n.endswith("_column") for n in options):
        return {}
    source, target, third = (graph if isinstance(graph, np.ndarray) else np.asarray(graph, object))[0]
    is_weight = isinstance(third, Real) and isinstance(source, str) == isinstance(target, str)
    return {"weight_column": 3} if is_weight else {}


def _table_order(graph: Graph, by_type: bool) -> np.ndarray:
    """Order the rows by their names if all are whole numbers, and otherwise by their first appearance on an edge."""
    ranks = np.arange(graph.node_count)  # the readers number untyped nodes as they appear
    if all(map(WHOLE.match, graph.names)):
        ranks = np.argsort(sorted(ranks, key=lambda row: int(graph.names[row])))
    elif graph.nodes.type_ids is not None and not by_type:
        ranks += 2 * graph.edge_count
        np.minimum.at(ranks, np.column_stack([graph.sources, graph.targets]).ravel(), np.arange(2 * graph.edge_count))
    return np.lexsort([ranks, graph.nodes.types_of(np.arange(graph.node_count)) * by_type])


def _undirected_keys(edges: Graph) -> np.ndarray:
    return pair_keys(replace(edges, directed=False), slice(None), MAX_NODES)


def _is_networkx(value: Any) -> bool:
    return hasattr(type(value), "is_directed")


def _is_graph(value: Any) -> bool:
    """Say whether a value is a Graph, a path, a sparse matrix, a NetworkX graph, an edge_index or a table."""
    return _is_graph_object(value) or is_edge_index(value) or _width(value) >= 2


def _is_graph_object(value: Any) -> bool:
    return isinstance(value, Graph | str | os.PathLike) or hasattr(value, "tocoo") or hasattr(value, "is_directed")


def _width(value: Any) -> int:
    """Count the columns of a table of samples; anything else has none."""
    if _is_graph_object(value):
        return 0
    shape = value.shape if hasattr(value, "shape") else np.array(value, object).shape
    return shape[1] if len(shape) == 2 else 0


def _header(value: Any) -> list[str]:
    """Return a frame's column names, or none unless they are all text."""
    names = list(getattr(value, "column_names", None) or getattr(value, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def _ends(table: Any) -> list[np.ndarray]:
    """Return the source and target columns of some pairs, by heading if there is a header."""
    from nbgraph.io.tabular.headers import named_roles

    if not (header := _header(table)):
        if _width(table) > 3:
            raise InputError(f"Samples are a row for each pair, not {_width(table)} columns. Transpose an edge_index.")
        return list((table if isinstance(table, np.ndarray) else np.asarray(table, object)).T[:2])
    roles = named_roles(header)
    free = (at for at in range(len(header)) if at not in roles.values())
    return [np.asarray(table[header[roles[end] if end in roles else next(free)]]) for end in ("source", "target")]
