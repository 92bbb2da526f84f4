"""A trained model as plain data, which all the layers below the public `Model` work on."""

import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from nbgraph.graph import Graph
from nbgraph.nodes import Nodes
from nbgraph.options.training import OwnOptions
from nbgraph.system.blocks import row_blocks
from nbgraph.tables import Arrays, Tables

ANY_RELATION = -1  # also indexes the only operator of a model that has no relations

# Among the shared arrays of a model that `infer` made, as ascending rows:
INFERRED = "inferred_nodes"  # the tables are still the trained model's, and hold every node but these
UNREACHED = "unreached_nodes"  # those of them that are zeros until an edge links them to the rest


class Lineage(NamedTuple):
    """Where a model comes from, so that saving it cannot undo a later change to the stored model."""

    ids: tuple[str, ...] = ()  # of the models that it was made from, oldest first, and then its own
    folder: str | None = None  # the absolute path from which it was loaded, or else its nearest ancestor was
    unpruned: tuple[str, ...] = ()  # the ancestors that it was trained on from without --prune, and may lack nodes of

    @classmethod
    def of_report(cls, report: Mapping[str, Any]) -> "Lineage":
        """Return the lineage of a model that has none recorded. Its folder and its pickles then agree on an id."""
        facts = json.dumps({name: value for name, value in report.items() if name != "seconds"}, sort_keys=True)
        return cls((f"{zlib_ng.crc32(facts.encode()):08x}",))

    def child(self) -> "Lineage":
        """Return the lineage of a new model that is made from this one."""
        return self._replace(ids=(*self.ids, secrets.token_hex(6)))


@dataclass(frozen=True, eq=False, repr=False)
class Embedding:
    """A model's arrays and options. A stored model's are mapped from its files, so a row is read only when used."""

    graph: Graph  # the training edges
    vectors: np.ndarray  # float32, a row a node
    options: Mapping[str, Any]  # every option that applies to the method, defaults and the seed filled in
    report: Mapping[str, Any]  # how the run went: "loss" (evenly spaced over it), "samples", "seconds" and more
    tables: Tables | None = None  # the rows as training left them
    shared: Mapping[str, np.ndarray] = field(default_factory=dict)  # parameters that belong to no node
    progress: Mapping[str, Any] = field(default_factory=dict)  # what a resumed run needs to know
    search_index: Mapping[str, np.ndarray] | None = None  # for approximate answers
    unchecked: Callable[..., None] | None = None  # of a stored model: what `check_files` calls
    lineage: Lineage = field(default_factory=Lineage().child)

    @property
    def nodes(self) -> Nodes:
        return self.graph.nodes

    @property
    def relation_vectors(self) -> np.ndarray | None:
        """All the parameters of each relation in a row, or None where relations have none."""
        parameters = self.shared.get("relations")
        if parameters is None or parameters.size == 0:
            return None
        return parameters.reshape(len(parameters), -1)


class Trained(NamedTuple, Generic[OwnOptions]):
    """The parameters at the end of training, from which a family makes the final vectors."""

    graph: Graph
    options: OwnOptions
    tables: Tables
    shared: Arrays


def check_files(model: Embedding, *roles: str) -> None:
    """Verify the checksums of a stored model's files: those of `roles` (prefixes such as "vectors"), or else all."""
    if model.unchecked:
        model.unchecked(*roles)


def learns_relations(model: Embedding) -> bool:
    """Say whether a model tells relations apart, which it does by giving each an operator."""
    return "operator" in model.options and bool(model.graph.relation_names)


def has_ranker(model: Embedding) -> bool:
    """Say whether a model holds the index of its graph that a ranker reads."""
    return "arc_degrees" in model.shared or "link_degrees" in model.shared


def trained_on(model: Embedding) -> list[int]:
    """Return the numbers of nodes and edges that a model was trained on, before any were added by inference."""
    sizes = [model.report.get("nodes", len(model.vectors)), model.report.get("edges", model.graph.edge_count)]
    return model.report.get("infer", {}).get("trained_on", sizes)


def inferred_rows(model: Embedding) -> np.ndarray:
    """Return the nodes that were added after training, and so have no row in the tables."""
    return model.shared.get(INFERRED, np.empty(0, np.int32))


def unreached_rows(model: Embedding) -> np.ndarray:
    """Return the added nodes that no path joins to a trained one. Their vectors are zeros."""
    return model.shared.get(UNREACHED, np.empty(0, np.int32))


def fingerprint(vectors: np.ndarray) -> int:
    crc = 0
    for part in row_blocks(vectors):
        crc = zlib_ng.crc32(np.ascontiguousarray(vectors[part]).data, crc)
    return crc
