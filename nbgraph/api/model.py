"""`nbgraph.Model` and `nbgraph.load`. Neither imports numba."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.evaluation.candidates import ends
from nbgraph.evaluation.naming import edges_named
from nbgraph.evaluation.prediction import Predictor
from nbgraph.evaluation.scoring import SIDES
from nbgraph.evaluation.similarity import nearest
from nbgraph.methods.table import family_of, options_of, scorer_of
from nbgraph.model import Embedding, Trained
from nbgraph.nodes import column, name_strings
from nbgraph.store.manifest import MANIFEST
from nbgraph.store.model import open_model, save_model
from nbgraph.system.budget import allowed, limited
from nbgraph.system.console import log
from nbgraph.tables import averaged


class Model(Embedding):
    """A trained model. A node is given by its name or, where nodes have types, by a (type, name) pair."""

    def __len__(self) -> int:
        return len(self.vectors)

    def __iter__(self) -> Iterator[str | tuple[str, str]]:
        return map(self.nodes.key, range(len(self)))

    def __contains__(self, node: Any) -> bool:
        return self.nodes.has(node)

    def __getitem__(self, node: Any) -> np.ndarray:
        """Return one node's vector; or, for a list or an array of names, a row for each."""
        if isinstance(node, list) and self.nodes.type_ids is not None:
            return self.vectors[list(map(self.nodes.row, node))]
        if isinstance(node, list) or getattr(node, "ndim", 0) > 0:
            return self.vectors[self.nodes.rows(name_strings(column(node, "names"), "names"))]
        return self.vectors[self.nodes.row(node)]

    def __repr__(self) -> str:
        return f"Model({self.options['method']}, {len(self):,} nodes, dim {self.vectors.shape[1]})"

    def similar(self, node: Any, k: int = 10, *, type: str | None = None) -> list[tuple[str, float]]:
        """Return the names of the `k` nearest other nodes, with their cosines.

        They are of the node's own type unless `type` names another. `type` also settles a name that several share.
        """
        own = type is not None and not isinstance(node, tuple) and (type, node) in self
        row = self.nodes.row(node, type if own else None)
        among = None
        if type is not None or self.nodes.type_ids is not None:
            among = self.nodes.rows_of_type(self.nodes.key(row)[0] if type is None else type)
        return [(self.nodes.names[other], cosine) for other, cosine in nearest(self.vectors, row, k, among)]

    def score(
        self, sources: Any, targets: Any, relations: Any = None, side: str = "target", *, paths: bool = True
    ) -> np.ndarray:
        """Return a score for each edge; higher is likelier. Each argument is an array of names, or one name for all
        edges.

        `side` is the end being ranked, "target" or "source": a model may learn a relation apart for each. Without
        `paths`, a model that counts them gives the inner product of the two vectors.
        """
        if side not in SIDES:
            raise OptionError(f"side must be 'target' or 'source', not {side!r}.")
        edges = edges_named(self, sources, targets, relations)
        return scorer_of(self, paths).facing(side).score(*ends(edges, side), np.asarray(edges.relations))

    def predict(
        self,
        source: Any = None,
        target: Any = None,
        relation: Any = None,
        k: int = 10,
        *,
        type: str | None = None,
        paths: bool = True,
    ) -> list[tuple[Any, ...]]:
        """Return the `k` likeliest new targets of a `source`, or sources of a `target`, as (name, score), best first.

        Given no `relation`, a model of several tries them all and returns (name, score, relation). `type` limits the
        nodes offered to one type. `paths` is as in `score`.
        """
        if (source is None) == (target is None):
            raise OptionError("Give either a source or a target, as in predict(source='Ada').")
        node, side = (source, "target") if target is None else (target, "source")
        predictor, names = Predictor(scorer_of(self, paths).facing(side), relation, type, k), self.nodes.names
        edges = predictor.from_node(node).tolist()
        if predictor.chooses_relations:
            return [(names[row], score, self.graph.relation_names[chosen]) for _, chosen, row, score in edges]
        return [(names[row], score) for _, _, row, score in edges]

    def infer(self, edges: Any, **options: Any) -> "Model":
        """Return a model that also has vectors for the new nodes of `edges`: a Graph, a path or a list of paths.

        This one is left as it is. `options` are those of `nbgraph infer --help`; `report["infer"]` has the counts.
        """
        from nbgraph.api.inference import infer

        memory = options.pop("memory", None)
        with limited(str(memory)) if memory else nullcontext():
            return as_model(infer(self, edges, options))

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Store the model in a folder. One that is there is replaced only with `force`, once the new one is whole."""
        save_model(self, Path(path), force)

    def export(self, path: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
        """Write the vectors for other tools. `options` are those of `nbgraph export --help`."""
        from nbgraph.api.exporting import export

        memory = options.pop("memory", None)
        with limited(str(memory), Path(path).parent) if memory else nullcontext():
            return export(self, Path(path), **options)


def as_model(embedding: Embedding) -> Model:
    return Model(**{each.name: getattr(embedding, each.name) for each in fields(embedding)})


def load(path: str | os.PathLike[str]) -> Model:
    """Open a stored model, whose rows are read from the disk as they are used, or a PyTorch-BigGraph checkpoint."""
    if not Path(path, MANIFEST).exists():
        from nbgraph.io.pbg.checkpoint import is_checkpoint, open_checkpoint

        if is_checkpoint(Path(path)):
            return as_model(open_checkpoint(Path(path)))
    model = open_model(Path(path))
    if not model.report.get("finished", True):
        log.info("%s is a checkpoint of an unfinished run. `nbgraph train --resume` finishes it.", path)
    if model.tables and not model.vectors.size:
        method = model.options["method"]
        trained = Trained(model.graph, options_of(method)(**model.options), *averaged(model.tables, model.shared))
        arrays = family_of(method).finish(trained, allowed() / 2, device=None)
        model = replace(model, vectors=arrays.pop("vectors"), shared={**model.shared, **arrays})
    return as_model(model)
