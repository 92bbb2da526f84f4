"""`nbgraph.Model` and `nbgraph.load`. Neither imports numba."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nbgraph.api.watching import Watched
from nbgraph.errors import InputError, OptionError
from nbgraph.evaluation.edge_scores import edge_scores
from nbgraph.evaluation.naming import edges_named, is_many, keys_in
from nbgraph.evaluation.scoring import SIDES
from nbgraph.evaluation.similarity import nearest
from nbgraph.methods.table import family_of, options_of
from nbgraph.model import Embedding, Trained, check_files
from nbgraph.nodes import UNKNOWN
from nbgraph.options.declare import declared
from nbgraph.serving.question import RECALL, Question
from nbgraph.store.manifest import MANIFEST
from nbgraph.store.model import open_model, save_model
from nbgraph.system.budget import allowed, limited
from nbgraph.system.console import log
from nbgraph.tables import averaged

if TYPE_CHECKING:
    from nbgraph.api.serving import Recommendations
    from nbgraph.serving.explaining import Explanation


class Model(Watched):
    """A trained model. A node is given by its name or any display name; where nodes have types, also by (type, name).

    Any number of threads may ask it questions at once.
    """

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[str | tuple[str, str]]:
        return map(self.nodes.key, range(len(self)))

    def __contains__(self, node: Any) -> bool:
        return self.nodes.has(node)

    def __getitem__(self, node: Any) -> np.ndarray:
        """Return one node's vector; or, for many names, a row for each."""
        if not is_many(self.nodes, node):
            return self._vectors[self.nodes.row(node)]
        check_files(self, "vectors")
        keys = keys_in(self.nodes, node, "names")
        if any(isinstance(key, tuple) for key in keys):
            return self._vectors[list(map(self.nodes.row, keys))]
        return self._vectors[self.nodes.rows(cast(list[str], keys))]

    def __repr__(self) -> str:
        return f"Model({self.options['method']}, {len(self):,} nodes, dim {self._vectors.shape[1]})"

    def similar(self, node: Any, k: int = 10, *, type: str | None = None, unknown: str = "error") -> list[Any]:
        """Return the names of the `k` nearest other nodes, with their cosines; for many nodes, a list for each.

        They are of the node's own type unless `type` names another. `type` also settles a name that several share.
        With `unknown="empty"`, a name that the model lacks gets an empty list.
        """
        found = nearest_rows(self, node, k, type, unknown)
        names = iter(self.nodes.names.some(np.array([row for _, own in found for row, _ in own], np.int64)))
        lists = [[(next(names), cosine) for _, cosine in own] for _, own in found]
        return lists if is_many(self.nodes, node) else lists[0]

    def score(
        self, sources: Any, targets: Any, relations: Any = None, side: str = "target", *, paths: bool = True
    ) -> np.ndarray:
        """Return a score for each edge; higher is likelier. Each argument is an array of names, or one name for all
        edges. One whose relation never joins such types scores minus infinity.

        `side` is the end being ranked, "target" or "source": a model may learn a relation apart for each. Without
        `paths`, a model that counts them gives the inner product of the two vectors.
        """
        if side not in SIDES:
            raise OptionError(f"side must be 'target' or 'source', not {side!r}.")
        edges = edges_named((served := self._served).model, sources, targets, relations)
        return edge_scores(served.scorer(side, paths), edges)

    def recommend(
        self,
        sources: Any = None,
        k: int = 10,
        relation: Any = None,
        *,
        histories: Any = None,
        among: Any = None,
        exclude: Any = None,
        type: str | None = None,
        approximate: bool = False,
        paths: bool = True,
        unknown: str = "error",
        threads: int | None = None,
        device: str = "cpu",
    ) -> "Recommendations":
        """Return the `k` best new targets of each source, as arrays `names` and `scores` with a row for each. One name
        gives one row, with no first axis. `histories` takes the place of `sources` for visitors whom the model does
        not know: for each, a list of the targets that it has.

        Given no `relation`, each target comes once, and none that any relation leads to from the source. Only targets
        `among` some names, not in `exclude`, and of one `type` are offered, if those are given. `approximate` uses the
        index. `paths` is as in `score`. `unknown` is what a source that the model lacks gets: an "error", an "empty"
        row, or the "popular" targets. A `device` such as "cuda" gives the same answers from a GPU.
        """
        filters = relation, type, among, exclude, relation is None
        question = Question(k, "target", *filters, True, approximate, paths, unknown, threads, device)
        return _serving().recommend(self._served, sources, histories, question)

    def predict(
        self,
        source: Any = None,
        target: Any = None,
        relation: Any = None,
        k: int = 10,
        *,
        type: str | None = None,
        paths: bool = True,
        among: Any = None,
        exclude: Any = None,
        distinct: bool = False,
        approximate: bool = False,
        unknown: str = "error",
        threads: int | None = None,
        filter: Any = None,
        device: str = "cpu",
    ) -> list[Any]:
        """Return the `k` likeliest new targets of a `source`, or sources of a `target`, as (name, score), best first.
        Many nodes get a list each. Given one source and one target, it returns (relation, score), known ones too.

        Given no `relation`, a model of several tries them all and returns (name, score, relation). With `distinct`,
        each node comes once, and none that any relation already joins. The edges of `filter`, any graph or a list of
        them, count as known. The rest are as in `recommend`.
        """
        if source is None and target is None:
            raise OptionError("Give either a source or a target, as in predict(source='Ada').")
        if source is not None and target is not None:
            if any(each is not None for each in (relation, type, among, exclude, filter)):
                raise OptionError("A source and a target ask for their relations, which takes no filters.")
            return _serving().relations_between(self._served, source, target, k)
        served = self._served if filter is None else _serving().knowing(self._served, filter)
        given, side = (source, "target") if target is None else (target, "source")
        question = Question(
            k, side, relation, type, among, exclude, distinct, False, approximate, paths, unknown, threads, device
        )
        return _serving().predict(served, given, question)

    def explain(
        self, source: Any, target: Any, relation: Any = None, k: int = 10, *, paths: bool = True
    ) -> "Explanation":
        """Return the `k` paths of known edges that speak most for an edge, as (names, share), largest first.

        The list's `parts_of_score` says whether they make up part of its `score`, namely `worth`, or are only evidence.
        """
        return _serving().explain(self._served, source, target, relation, k, paths)

    def query_vectors(self, sources: Any = None, relation: Any = None, *, histories: Any = None) -> np.ndarray:
        """Return a vector for each source or visitor, whose inner products with `target_vectors` rank the targets as
        `score` does with `paths=False`.
        """
        return _serving().query_vectors(self._served, sources, histories, relation)

    def target_vectors(self, relation: Any = None, *, type: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the names of all that can be a target, and the vectors to search with `query_vectors`."""
        return _serving().target_vectors(self._served, relation, type)

    def index(self, *, recall: float = RECALL, relation: Any = None, threads: int | None = None) -> dict[str, Any]:
        """Give this model the index that `approximate` uses, and that `save` stores. Returns what it holds.

        It is to find this share of the exact best 20. `relation` tunes it for one relation's queries. Needs faiss.
        """
        arrays, report = _serving().index(self._served, relation, recall, threads)
        self._set_index(arrays)
        return report

    def evaluate(self, edges: Any = None, *, labels: Any = None, pairs: Any = None, **options: Any) -> dict[str, Any]:
        """Return what `nbgraph eval --json` prints: for `edges`, any graph; for `labels`, a table or a dict by name; or
        for `pairs`, a table of edges labelled 1 and 0. `options` are the command's.
        """
        from nbgraph.api.evaluation import evaluate

        with _within(options):
            return evaluate(self._served.model, edges, labels, pairs, options)

    def infer(self, edges: Any, **options: Any) -> "Model":
        """Return a model that also has vectors for the new nodes of `edges`: a Graph, a path or a list of paths.

        This one is left as it is. `options` are those of `nbgraph infer --help`; `report["infer"]` has the counts.
        """
        from nbgraph.api.inference import infer

        with _within(options):
            return as_model(infer(self, edges, options, "infer"))

    def update(self, edges: Any, **options: Any) -> "Model":
        """Return a model that has taken in more edges: new nodes get vectors, and the old ones at their ends move.

        This one is left as it is. `options` are those of `nbgraph update --help`; `report["update"]` has the counts.
        """
        from nbgraph.api.inference import infer

        with _within(options):
            return as_model(infer(self, edges, options, "update"))

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Store the model in a folder. One that is there is replaced only with `force`, once the new one is whole."""
        save_model(self, Path(path), force)

    def export(self, path: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
        """Write the vectors for other tools. `options` are those of `nbgraph export --help`; `--as` is `as_`."""
        from nbgraph.api.exporting import export

        with _within(options, Path(path).parent):
            return export(self, Path(path), **options)


def nearest_rows(model: Model, node: Any, k: int, type_name: str | None, unknown: str) -> list[tuple[int, list[Any]]]:
    """Return each node's row, with the rows and the cosines of those nearest to it."""
    if unknown not in ("error", "empty"):
        raise OptionError(f"unknown must be error or empty, not {unknown!r}.")
    if is_many(nodes := model.nodes, node):
        return _serving().nearest_rows(model._served, node, k, type_name, unknown)
    if unknown == "empty" and node not in model:
        return [(UNKNOWN, [])]
    check_files(model, "vectors")
    own = type_name is not None and not isinstance(node, tuple) and (type_name, node) in model
    row, among = nodes.row(node, type_name if own else None), None
    if type_name is not None or nodes.type_ids is not None:
        among = nodes.rows_of_type(nodes.key(row)[0] if type_name is None else type_name)
    return [(row, list(nearest(model._vectors, row, k, among)))]


def _within(options: dict[str, Any], folder: Path | None = None) -> AbstractContextManager[None]:
    """Take any memory budget out of the options, and keep to it."""
    memory = options.pop("memory", None)
    return limited(str(memory), folder) if memory else nullcontext()


@cache
def _serving() -> Any:
    return import_module("nbgraph.api.serving")  # which imports numba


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
    if model.tables is None:  # put together by hand, or imported
        return as_model(model)
    kind = options_of(method := model.options["method"])
    for name in kind.ROW_OPTIONS:
        if name not in model.options and declared(kind)[name].applies_to(method):
            raise InputError(f"{Path(path, MANIFEST)} is damaged: it lacks {name!r}.")
    if not model.vectors.size:
        check_files(model)
        trained = Trained(model.graph, kind(**model.options), *averaged(model.tables, model.shared))
        arrays = family_of(method).finish(trained, allowed() / 2, device=None)
        model = replace(model, vectors=arrays.pop("vectors"), shared={**model.shared, **arrays})
    return as_model(model)
