"""`nbgraph.Model` and `nbgraph.load`. Code that needs numba is imported lazily, so that importing these is quick."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nbgraph.api.edge_arrays import is_edge_list
from nbgraph.errors import InputError, OptionError, require
from nbgraph.graph import Graph, ReadOnlyList, edge_columns
from nbgraph.methods.registry import family_of, options_of, scorer_of
from nbgraph.model import Embedding, Lineage, Trained, check_files
from nbgraph.nodes import UNKNOWN
from nbgraph.options.declarations import declared
from nbgraph.search.names import edges_named, is_many, keys_in
from nbgraph.search.scorer import Scorer
from nbgraph.store.manifest import MANIFEST
from nbgraph.store.model import PendingChecksums, open_model, save_model
from nbgraph.system.budget import allowed, memory_budget
from nbgraph.system.console import log
from nbgraph.system.forks import delays_forks, methods_delay_forks
from nbgraph.tables import averaged
from nbgraph.tasks.model_cache import Served, check_room
from nbgraph.tasks.query import RECALL, Listing, Query, Result
from nbgraph.tasks.query_types import Routes, listed_histories
from nbgraph.tasks.query_vectors import every_vector, query_vectors
from nbgraph.tasks.similar import similar

if TYPE_CHECKING:
    import pandas as pd

    from nbgraph.tasks.classify import Classification
    from nbgraph.tasks.explain import Explanation

_PICKLED = "graph", "vectors", "options", "report", "tables", "shared", "progress", "search_index", "lineage"
_MOST_PADDED = 100_000  # a larger k means "all"
_TUPLE_BYTES = 160


@methods_delay_forks
class Model:
    """A trained model, as `train` and `load` return it. Any number of threads may ask it questions at once.

    A node is given by its name or its display name, and where nodes have types also as (type, name). `model[node]` is
    its vector, and `model[nodes]` has a row for each. `len(model)`, `node in model` and iteration work too.

    Attributes:
        vectors: float32, with a row for each node. It is read-only: `vectors.copy()` gives one to change.
        names: The name of each row. Like the next two, it is a read-only list: `list(names)` gives one to change.
        types: The type of each row, or None.
        display_names: The name for people to read of each row, or None.
        relation_names: The names of the relations.
        relation_vectors: All the parameters of each relation in a row, or None where relations have none.
        options: Every option that applied to the run, with the defaults and the seed filled in.
        report: How the run went, as `nbgraph train --json` prints it.
        graph: The `Graph` of the edges that it has learned from.

    Example:
        >>> model.vectors.shape, model["Ada"].shape, "Zoe" in model
        ((5, 16), (16,), False)
    """

    def __init__(self, embedding: Embedding) -> None:
        self._embedding = embedding

    def __getstate__(self) -> dict[str, Any]:
        check_files(self._embedding)
        return {name: getattr(self._embedding, name) for name in _PICKLED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state if "lineage" in state else {**state, "lineage": Lineage.of_report(state["report"])}
        self._embedding = Embedding(**{name: state[name] for name in _PICKLED if name in state})

    def __sklearn_clone__(self) -> "Model":
        return self  # its vectors never change, so the clones of an estimator may share it

    @property
    def vectors(self) -> np.ndarray:
        return _read_only(embedding_of(self, "vectors").vectors)

    @property
    def names(self) -> list[str]:
        return self.graph.names

    @property
    def types(self) -> list[str] | None:
        return self._types

    @property
    def display_names(self) -> list[str] | None:
        return self._display_names

    @property
    def relation_names(self) -> list[str]:
        return list(self.graph.relation_names)

    @property
    def relation_vectors(self) -> np.ndarray | None:
        vectors = embedding_of(self).relation_vectors
        return None if vectors is None else _read_only(vectors)

    @property
    def options(self) -> dict[str, Any]:
        return deepcopy(dict(self._embedding.options))

    @property
    def report(self) -> dict[str, Any]:
        return deepcopy(dict(self._embedding.report))

    @property
    def graph(self) -> Graph:
        return self._graph

    def __len__(self) -> int:
        return self.graph.node_count

    def __iter__(self) -> Iterator[str | tuple[str, str]]:
        return map(self.graph.nodes.key, range(len(self)))

    def __contains__(self, node: Any) -> bool:
        return self.graph.nodes.has(node)

    def __getitem__(self, node: Any) -> np.ndarray:
        """Return a copy of one node's vector; or, for many names, a row for each."""
        if not is_many(nodes := self.graph.nodes, node):
            return self.vectors[nodes.row(node)].copy()
        keys = keys_in(nodes, node, "names")
        if any(isinstance(key, tuple) for key in keys):
            return self.vectors[list(map(nodes.row, keys))]
        return self.vectors[nodes.rows(cast(list[str], keys))]

    def __repr__(self) -> str:
        return f"Model({self.options['method']}, {len(self):,} nodes, dim {self._embedding.vectors.shape[1]})"

    def to_frame(self) -> "pd.DataFrame":
        """Return a copy of the vectors as a pandas frame, indexed by name, with a column for each float. Needs pandas.

        Where nodes of several types share a name, the index has two levels: type and name. The rows are in the model's
        order, so `frame.assign(type=model.types, title=model.display_names)` labels them.

        Example:
            >>> model.to_frame().loc[["Ada", "Bob"]].shape
            (2, 16)
        """
        pandas = require("pandas", "pandas", "Model.to_frame")
        index = pandas.Index(list(self.names), name="name")
        if self.graph.nodes.shared_name is not None:
            index = pandas.MultiIndex.from_arrays([list(self.types or ()), index], names=["type", "name"])
        return pandas.DataFrame(self.vectors, index, copy=True)

    def similar(
        self, node: Any, k: int = 10, *, type: str | None = None, among: Any = None, unknown: str = "error"
    ) -> Listing:
        """Return the nearest other nodes as (name, cosine), nearest first. Many nodes get a list each.

        A list's `display_names` has those of its nodes, or is None if the model has none.

        A vector of zeros has no cosine, so its node is never listed, and its own list is empty.

        Args:
            node: One node, or many.
            k: How many to list.
            type: The type to list, by default the node's own. It also settles a name that several types share,
                and a name that is a number must be of it.
            among: List only these nodes.
            unknown: What a name that the model lacks gets: an "error", or an "empty" list.

        Example:
            >>> [name for name, cosine in model.similar("Ada", k=1)]
            ['Bob']
        """
        lists = _tuples(nearest(self, Query(nodes=node, k=k, type=type, among=among, unknown=unknown)))
        return lists if is_many(self.graph.nodes, node) else lists[0]

    def score(
        self,
        sources: Any,
        targets: Any,
        relations: Any = None,
        side: str = "target",
        *,
        paths: bool = True,
        probability: bool = False,
    ) -> np.ndarray:
        """Return a float32 score for each edge; higher is likelier. An edge scores minus infinity if its relation never
        joins nodes of its ends' types.

        Args:
            sources: An array of nodes, or one node for all edges.
            targets: An array of nodes, or one node for all edges.
            relations: An array of relations, or one for all edges. Needed only if the model tells several apart.
            side: The end being ranked, "target" or "source". A relation may have separate parameters for each.
            paths: If False, a model that has a ranker scores by its vectors alone.
            probability: Give the chance that the edge is true, supposing that it comes from an even mix of true edges
                that the model lacks and of plausible false ones. Unlike a score, it compares across sources and
                relations, and has no side. It is 1 for an edge that the model was trained on.

        Example:
            >>> near, far = model.score("Ada", ["Bob", "Eve"])
            >>> bool(near > far)
            True
        """
        edges = edges_named((served := self._served).model, sources, targets, relations)
        return served.scores(edges, slice(None), side, paths, probability)

    def recommend(
        self,
        sources: Any = None,
        k: int = 10,
        relation: Any = None,
        *,
        histories: Any = None,
        among: Any = None,
        exclude: Any = None,
        filter: Any = None,
        repeats: bool = False,
        type: str | None = None,
        approximate: bool = False,
        paths: bool = True,
        unknown: str = "error",
        threads: int | None = None,
        device: str = "cpu",
    ) -> Result:
        """Return the best new targets of each source, best first, as arrays with a row for each source.

        The result has `names`, `scores`, `rows` (places in `model.names`) and any `display_names`. Where fewer than `k`
        are left, they hold "", minus infinity and -1.

        Args:
            sources: Many nodes; or one, which gives one row with no first axis.
            k: How many to list for each. Above 100,000, the rows are no longer than the model has nodes.
            relation: The relation to rank by. Without it, each target is listed once, and targets that any relation
                already links the source to are left out.
            histories: For each visitor (a source that the model lacks), a list of the targets that it has had, oldest
                first. Beside `sources`, what each of those has had since the model was trained, as in this session.
            among: Offer only these nodes.
            exclude: Offer none of these.
            filter: A graph, or a list of graphs, whose edges are not offered either. So each source has its own.
            repeats: Offer the targets that a source already has too.
            type: Offer only nodes of this type.
            approximate: Search the index, which `index` makes.
            paths: As in `score`.
            unknown: What a source that the model lacks gets: an "error", an "empty" row, or the "popular" targets.
                A history with no known name gets the popular targets, unless this is "empty".
            threads: By default, one for each core.
            device: "cuda" or "cuda:1" gives the same answers from a GPU.

        Example:
            >>> model.recommend(["Ada", "Bob"], k=2, exclude=["Eve"]).names.tolist()
            [['Di', ''], ['Di', '']]
        """
        from nbgraph.tasks.recommend import recommend

        anchors, many = self._anchors(sources, histories)
        filters: dict[str, Any] = {"relation": relation, "type": type, "among": among, "exclude": exclude}
        how: dict[str, Any] = {"approximate": approximate, "paths": paths, "threads": threads, "device": device}
        query = Query(**anchors, **filters, **how, k=k, distinct=relation is None, repeats=repeats, unknown=unknown)
        result = recommend(served := self._filtering(filter), query)
        if k <= _MOST_PADDED and (spare := k - result.rows.shape[1]) > 0:
            check_room(len(result.rows) * int(k))
            padded = partial(np.pad, pad_width=[(0, 0), (0, spare)], constant_values=UNKNOWN)
            scores = padded(result.scores, constant_values=-np.inf)
            result = served.result(result.anchors, padded(result.rows), scores, padded(result.relations))
        return (
            result
            if many
            else replace(result, **{name: own[0] for name, own in vars(result).items() if own is not None})
        )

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
        repeats: bool = False,
        approximate: bool = False,
        unknown: str = "error",
        threads: int | None = None,
        filter: Any = None,
        device: str = "cpu",
    ) -> Listing:
        """Return the likeliest new edges of a node as (name, score), best first. Many nodes get a list each.

        A list has `display_names`, as in `similar`.

        Given one source and one target, it returns their likeliest relations as (relation, score), known ones too.

        Args:
            source: The node or nodes whose targets to list.
            target: The node or nodes whose sources to list.
            relation: The relation to rank by. Without it, a model of several tries them all, and returns (name, score,
                relation).
            k: How many to list.
            distinct: List each node once, and none that any relation already joins.
            type, paths, among, exclude, filter, repeats, approximate, unknown, threads, device: As in `recommend`.

        Example:
            >>> sorted(name for name, score in model.predict(source="Ada"))
            ['Di', 'Eve']
        """
        from nbgraph.tasks.recommend import recommend, relations_between

        if source is None and target is None:
            raise OptionError("Give either a source or a target, as in predict(source='Ada').")
        if source is not None and target is not None:
            if any(each is not None for each in (relation, type, among, exclude, filter)):
                raise OptionError("A source and a target ask for their relations, which takes no filters.")
            edges, scores = relations_between(self._served, source, target, k)
            return Listing(zip(np.array(edges.relation_names, object)[edges.relations], scores.tolist(), strict=True))
        given, side = (source, "target") if target is None else (target, "source")
        filters: dict[str, Any] = {"relation": relation, "type": type, "among": among, "exclude": exclude}
        how: dict[str, Any] = {"approximate": approximate, "paths": paths, "threads": threads, "device": device}
        query = Query(
            nodes=given, side=side, **filters, **how, k=k, distinct=distinct, repeats=repeats, unknown=unknown
        )
        served = self._filtering(filter)
        tries_several = len(Routes.of(served, query).relations) > 1
        lists = _tuples(recommend(served, query), self.relation_names if tries_several else None)
        return lists if is_many(self.graph.nodes, given) else lists[0]

    def explain(
        self, source: Any, target: Any, relation: Any = None, k: int = 10, *, paths: bool = True
    ) -> "Explanation":
        """Return the paths of known edges that best support an edge, as (names, share of the support), largest first.

        The list's `score` is the edge's score. If its `parts_of_score` is true, `worth` is what all the paths add to
        that score. Otherwise the paths are only evidence, and add nothing. Its `display_names` has those along each
        path, or is None if the model has none.

        For a model that has rules, each path satisfies a rule that predicts the relation, the surest first. The list's
        `rules` then has each one's `body`, `head`, `confidence`, `examples` and `pairs`. Its `edges` has the facts.

        Args:
            source: The edge's source.
            target: Its target.
            relation: Its relation, if the model tells several apart.
            k: How many paths to list.
            paths: As in `score`.

        Example:
            >>> [list(path) for path, share in model.explain("Ada", "Di", k=1)]
            [['Ada', 'Cy', 'Di']]
        """
        from nbgraph.tasks.explain import explain

        return explain(self._served, source, target, relation, k, paths)

    def query_vectors(self, sources: Any = None, relation: Any = None, *, histories: Any = None) -> np.ndarray:
        """Return a vector for each source or visitor, to search a vector database with.

        Its inner products with `target_vectors` rank the targets as `score` does with `paths=False`.

        Args:
            sources, relation, histories: As in `recommend`.

        Example:
            >>> names, targets = model.target_vectors()
            >>> (model.query_vectors(["Ada", "Bob"]) @ targets.T).shape
            (2, 5)
        """
        anchors, many = self._anchors(sources, histories)
        vectors = query_vectors(self._served, Query(**anchors, relation=relation))
        return vectors if many else vectors[0]

    def target_vectors(self, relation: Any = None, *, type: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the names of all the nodes that can be a target, and their vectors, to put in a vector database.

        Args:
            relation: The relation to rank by, if the model has several.
            type: Only the nodes of this type.

        Example:
            >>> names, targets = model.target_vectors()
            >>> len(names), len(targets)
            (5, 5)
        """
        rows, vectors = every_vector(served := self._served, False, relation, type)
        names = served.names(rows)
        if len(self.graph.nodes.type_names) > 1 and len(set(names)) < len(names):
            raise OptionError(
                "The targets are of several types, which share some names. Give the relation, or the type."
            )
        return names, vectors

    def index(self, *, recall: float = RECALL, relation: Any = None, threads: int | None = None) -> dict[str, Any]:
        """Build an index for `approximate=True`, and return a report on it. `save` stores the index. Needs faiss.

        Args:
            recall: The share of the exact top 20 that an approximate search should find.
            relation: Tune it for this relation's queries.
            threads: By default, one for each core.

        Example:
            >>> report = model.index(recall=0.99)
            >>> sorted(model.recommend("Ada", k=2, approximate=True).names.tolist())
            ['Di', 'Eve']
        """
        from nbgraph.search.index import build_index

        if not 0 < recall <= 1:
            raise OptionError(f"--recall must be above 0 and at most 1, not {recall!r}.")
        served = self._served
        searches = [served.search(served.scorer(paths=paths)) for paths in sorted({False, served.has_terms})]
        relations = Routes.of(served, Query(relation=relation)).relations
        arrays, parts = build_index(searches, relations, recall, served.threads(threads))
        if isinstance(unchecked := self._embedding.unchecked, PendingChecksums):
            unchecked.forget("index")  # which may be damaged, and is now replaced
        self._embedding = replace(self._embedding, search_index=arrays)
        del self._served
        return {"parts": parts, "bytes": sum(array.nbytes for array in arrays.values())}

    def evaluate(self, edges: Any = None, *, labels: Any = None, pairs: Any = None, **options: Any) -> dict[str, Any]:
        """Evaluate the model on one of `edges`, `labels` and `pairs`, and return what `nbgraph eval --json` prints.

        Args:
            edges: Edges that it was not trained on, as any graph, to rank.
            labels: Nodes' labels, as a table or a dict by name, to classify.
            pairs: A table of edges labelled 1 and 0, to tell apart.
            options: The flags of `nbgraph eval`, with underscores.

        Example:
            >>> model.evaluate(edges=nbgraph.Graph.from_edges(["Ada"], ["Di"]))["hits_at_3"]
            1.0
        """
        from nbgraph.api.evaluation import evaluate

        if is_edge_list(options.get("filter")):
            options["filter"] = [options["filter"]]
        with _within(options):
            return evaluate(embedding_of(self), edges, labels, pairs, options)

    def classify(
        self, labels: Any, *, type: str | None = None, threads: int | None = None, **options: Any
    ) -> "Classification":
        """Give a label and a confidence to every node of the types that have some labels. Needs SciPy.

        The result has the arrays `names`, `labels` and `confidences`, and a `report` of how well it expects to do.

        Args:
            labels: The known labels: a table of nodes and labels, or a dict or a Series by name. A node may have
                several, as several rows or a list.
            type: The labelled nodes' type, if several types have their names.
            threads: By default, one for each core.
            options: `id_column`, `label_column`, `missing`, `encoding` and `memory`, as in `nbgraph classify`.

        Example:
            >>> found = model.classify({"Ada": "maths", "Eve": "music"})
            >>> dict(zip(found.names, found.labels))["Bob"]
            'maths'
        """
        from nbgraph.api.queries import labelled_nodes
        from nbgraph.io.nodes.labels import as_given
        from nbgraph.tasks.classify import Classification

        with _within(options):
            report, batches = labelled_nodes(embedding_of(self), labels, type, threads, options)
            listed = list(batches)
        columns = {name: np.concatenate([each[name] for each in listed]) for name in listed[0]}
        found = columns["node"], as_given(columns["label"], labels), columns["confidence"], columns["row"]
        return Classification(*found, columns.get("type"), columns.get("display_name"), report)

    def infer(self, edges: Any, **options: Any) -> "Model":
        """Return a model that also has vectors for some new nodes. The old nodes keep theirs, and this model stays as
        it is.

        Args:
            edges: The new nodes' edges, as any graph. With `features`, it may be None.
            options: The flags of `nbgraph infer`, with underscores.

        Example:
            >>> model.infer(nbgraph.Graph.from_edges(["Zoe"], ["Ada"])).report["infer"]["new_nodes"]
            1
        """
        from nbgraph.api.updates import add_edges

        with _within(options):
            return Model(add_edges(embedding_of(self), edges, options, "infer"))

    def update(self, edges: Any, **options: Any) -> "Model":
        """Return a model that has taken in more edges. New nodes get vectors, and old ones that gain an edge move. This
        model stays as it is.

        Args:
            edges: Any graph, or with `features` None. An edge that the model has is not added again, and takes a
                changed weight.
            options: The flags of `nbgraph update`, with underscores.

        Example:
            >>> model.update(nbgraph.Graph.from_edges(["Bob"], ["Eve"])).report["update"]["moved"]
            2
        """
        from nbgraph.api.updates import add_edges

        with _within(options):
            return Model(add_edges(embedding_of(self), edges, options, "update"))

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Store the model in a folder, which `load` and the commands open.

        Args:
            path: The folder.
            force: Replace a model that is there, once the new one is whole. It is still refused if that is a newer
                version of this model or of its ancestor, or if the folder holds the checkpoint of a stopped run.
                So it is if `train` began from that model, without `prune`, and dropped nodes or added edges of it.

        Example:
            >>> model.save("friends")
        """
        from nbgraph.updating.old_edges import check_nothing_lost

        save_model(self._embedding, Path(path), force, check_nothing_lost)

    def export(self, path: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
        """Write the vectors for other tools, and return what `nbgraph export --json` prints.

        Args:
            path: The file, whose suffix chooses the format.
            options: The flags of `nbgraph export`, with underscores. `--as` is `as_`.

        Example:
            >>> model.export("friends.npz")["rows"]
            5
        """
        from nbgraph.api.export import export

        with _within(options, Path(path).parent):
            return export(embedding_of(self), Path(path), **options)

    @cached_property
    def _graph(self) -> Graph:
        graph = embedding_of(self, "graph").graph
        columns: dict[str, Any] = {name: _read_only(values) for name, values in edge_columns(graph).items()}
        return replace(graph, **columns, reading=deepcopy(graph.reading))

    @cached_property
    def _types(self) -> list[str] | None:
        return None if (types := self.graph.nodes.types()) is None else ReadOnlyList(types)

    @cached_property
    def _display_names(self) -> list[str] | None:
        return None if (names := self.graph.nodes.display_names) is None else ReadOnlyList(names.tolist())

    @cached_property
    def _served(self) -> Served:
        return Served(scorer_of(embedding_of(self)))

    @cached_property
    def _by_cosine(self) -> Served:
        return Served(Scorer(embedding_of(self, "graph", "vectors")))

    def _filtering(self, graphs: Any) -> Served:
        if graphs is None:
            return self._served
        from nbgraph.api.queries import with_filter

        return with_filter(self._served, [graphs] if is_edge_list(graphs) else graphs)

    def _anchors(self, sources: Any, histories: Any) -> tuple[dict[str, Any], bool]:
        """Return `sources` or `histories` as keyword arguments for `Query`, and whether several were given."""
        if sources is None and histories is None:
            raise OptionError("Give either sources or histories, as in sources=['Ada'] or histories=[['tea', 'jam']].")
        if histories is None:
            return {"nodes": sources}, is_many(self.graph.nodes, sources)
        listed, many = listed_histories(self.graph.nodes, histories)
        return {"histories": listed, "nodes": sources}, many if sources is None else is_many(self.graph.nodes, sources)


def embedding_of(model: Model, *roles: str) -> Embedding:
    """Return a model's `Embedding`, after verifying its files of these `roles` (default: those that queries read)."""
    check_files(model._embedding, *roles or ("graph", "vectors", "shared"))
    return model._embedding


def nearest(model: Model, query: Query) -> Result:
    """Do what `Model.similar` does, but return the full `Result`, which also has the nodes' row numbers."""
    return similar(model._by_cosine, query)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _tuples(result: Result, relation_names: list[str] | None = None) -> Listing:
    """Convert a result to a list of (name, score) per query, or of (name, score, relation) given `relation_names`."""
    check_room(result.rows.size, _TUPLE_BYTES)
    columns = [result.names, result.scores]
    columns += [] if relation_names is None else [np.array(relation_names, object)[result.relations]]
    sizes = np.count_nonzero(result.rows != UNKNOWN, axis=1).tolist()
    by_anchor = zip(sizes, *(each.tolist() for each in columns), strict=True)
    lists = Listing(Listing(islice(zip(*own, strict=True), size)) for size, *own in by_anchor)
    if result.display_names is not None:
        for own, shown in zip(lists, result.display_names.tolist(), strict=True):
            own.display_names = shown[: len(own)]
        lists.display_names = [own.display_names for own in lists]
    return lists


def _within(options: dict[str, Any], folder: Path | None = None) -> AbstractContextManager[None]:
    """Pop "memory" from the options, and return a context manager that enforces that budget, if there is one."""
    memory = options.pop("memory", None)
    return memory_budget(str(memory), folder) if memory else nullcontext()


@delays_forks
def load(path: str | os.PathLike[str]) -> Model:
    """Open a stored `Model`. Its rows are read from the disk as they are used.

    Args:
        path: A folder that `train` or `Model.save` wrote, or a PyTorch-BigGraph checkpoint.

    Example:
        >>> _ = nbgraph.train(graph, dim=16, output="stored")
        >>> nbgraph.load("stored").vectors.shape
        (5, 16)
    """
    if not Path(path, MANIFEST).exists():
        from nbgraph.io.pbg.checkpoint import is_checkpoint, open_checkpoint

        if is_checkpoint(Path(path)):
            return Model(open_checkpoint(Path(path)))
    model = open_model(Path(path))
    if not model.report.get("finished", True):
        log.info("%s is a checkpoint of an unfinished run. `nbgraph train --resume` finishes it.", path)
    if model.tables is None:  # put together by hand, or imported
        return Model(model)
    kind = options_of(method := model.options["method"])
    for name in kind.ROW_OPTIONS:
        if name not in model.options and declared(kind)[name].applies_to(method):
            raise InputError(f"{Path(path, MANIFEST)} is damaged: it lacks {name!r}.")
    if not model.vectors.size:
        check_files(model)
        trained = Trained(model.graph, kind(**model.options), *averaged(model.tables, model.shared))
        arrays = family_of(method).finish(trained, allowed() / 2, device=None)
        model = replace(model, vectors=arrays.pop("vectors"), shared={**model.shared, **arrays})
    return Model(model)
