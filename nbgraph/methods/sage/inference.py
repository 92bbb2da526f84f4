"""New nodes of a sage model: the trained network, run on their features and their neighbours'."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbgraph.errors import InputError
from nbgraph.features import Features
from nbgraph.graph import Graph
from nbgraph.io.nodes.features import assembled, read_features
from nbgraph.methods.sage.vectors import sage_vectors
from nbgraph.model import Embedding
from nbgraph.nodes import UNKNOWN
from nbgraph.options.training import Options
from nbgraph.system.blocks import gather, normalize
from nbgraph.system.console import log
from nbgraph.training.choosing import choose_devices
from nbgraph.updating.spreading import arcs_of, spread


def with_features(model: Embedding, graph: Graph, old_rows: np.ndarray, source: Any) -> Graph:
    """A node that has features in the model keeps them, and the others take any that `source` gives."""
    old = model.graph.features
    assert old
    places, given = np.flatnonzero(old_rows != UNKNOWN), np.zeros(graph.node_count, bool)
    given[places] = old.given
    pieces = [(np.where(old.given, places, UNKNOWN), old.matrix)]
    if source is not None:
        encoding = graph.reading.get("encoding", "utf-8")
        new = read_features(source, graph.nodes, encoding, order_is_known=False, held=given)
        if new.width != old.width:
            raise InputError(f"The model was trained on {old.width:,} features a node, and these are {new.width:,}.")
        pieces.append((np.where(new.given & ~given, np.arange(len(given)), UNKNOWN), new.matrix))
        given |= new.given
    elif len(places) < graph.node_count:
        log.warning("With no --features, the new nodes' vectors come from their neighbours' features.")
    return replace(graph, features=Features(assembled(pieces, given, old.width), old.width, given))


def infer_by_network(
    model: Embedding, graph: Graph, vectors: np.ndarray, new: np.ndarray, given: Mapping[str, Any]
) -> np.ndarray:
    """Fill in the `new` rows of `vectors`. Returns whether each was reached."""
    placing = {"device": given.get("device", "auto"), "trainers": 1, "device_memory": None}
    options = Options(**{**model.options, **placing})
    vectors[new] = found = sage_vectors(graph, options, model.shared, new, choose_devices(options)[0])
    reached = np.asarray(found.any(axis=1))
    if not reached.all():  # no features lie within the network's reach of these
        far = new[~reached]
        means, reached[~reached] = spread(arcs_of(graph, far), partial(gather, vectors), vectors.shape[1])
        normalize(means)
        vectors[far] = means
    return reached
