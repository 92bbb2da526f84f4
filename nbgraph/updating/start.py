"""A run's first parameters, taken from a model by name."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from nbgraph.cpu.optimizers import ADAGRAD, Rows
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph
from nbgraph.methods.edges.guessing import global_vectors, guess_vectors
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.methods.sage.weights import ROWS, Shape
from nbgraph.methods.walks.alignment import anchors
from nbgraph.model import Embedding, inferred_rows, unreached_rows
from nbgraph.nodes import UNKNOWN
from nbgraph.options.operators import operators_of
from nbgraph.options.resolve import applicable
from nbgraph.options.training import EDGE_METHODS, WALK_METHODS, Options
from nbgraph.system.blocks import gather, groups, paced
from nbgraph.system.budget import allowed
from nbgraph.system.console import log
from nbgraph.tables import STATE, Arrays, Layout, Tables
from nbgraph.training.rows.averaging import averaged
from nbgraph.updating.matching import matching_rows
from nbgraph.updating.spreading import arcs_of, spread

# Of Adagrad's sums. Without them the first step would wipe a row out; with all, the rate would dwindle over the runs.
_SUMS_KEPT = 0.5
_SAMPLED = 1000  # of them, to tell what a low one is
_ANCHORS_A_FLOAT, _MOST_ANCHOR_BYTES = 64, 64e6


class WarmStart:
    """A walk model starts from the old tables, and an edge model from the old vectors. A node with neither starts at
    its neighbours' mean or, if it reaches none of the old nodes, at random.
    """

    def __init__(self, model: Embedding, graph: Graph, options: Options) -> None:
        if bool(model.nodes.type_names) != bool(graph.nodes.type_names):
            having, lacking = ("--init model's", "graph's") if model.nodes.type_names else ("graph's", "--init model's")
            raise InputError(f"The {having} nodes have types, and the {lacking} have none. Read the edges alike.")
        self._model, self._options = model, options
        self._old_rows = rows = matching_rows(model.nodes, graph.nodes)
        kept = int(np.count_nonzero(rows != UNKNOWN))
        if not kept:
            raise InputError(
                f"None of the graph's nodes is in the --init model: they look like {graph.nodes.key(0)!r}, and the "
                f"model's like {model.nodes.key(0)!r}. Check how the edges were read, or train without --init."
            )
        self._walks = options.method in WALK_METHODS
        self._relations = _by_name(model.graph.relation_names, graph.relation_names)
        self._types = _by_name(model.nodes.type_names, graph.nodes.type_names)
        self.counts = {"kept": kept, "new": len(rows) - kept, "dropped": len(model.vectors) - kept}
        log.info("Nodes from the --init model: %s kept, %s new, %s dropped.", *map("{:,}".format, self.counts.values()))
        if options.holdout:
            log.info("The --init model may have trained on edges that are now set aside, which flatters their figures.")
        if options.method in EDGE_METHODS and (model.graph.relation_names or graph.relation_names):
            self.counts |= {
                "new_relations": len(graph.relation_names) - len(self._relations),
                "dropped_relations": len(model.graph.relation_names) - len(self._relations),
            }
        rows[np.isin(rows, inferred_rows(model) if self._walks else unreached_rows(model))] = UNKNOWN
        self._low_sums: dict[str, float] = {}
        self._guesses: dict[str, np.ndarray] = {}

    def prepare(self, graph: Graph, layout: Layout, widths: Mapping[str, int]) -> Arrays:
        """`graph` has only the edges that will be trained on. Returns the arrays that the run must keep."""
        model, options = self._model, self._options
        self._layout, self._new = layout, np.flatnonzero(self._old_rows == UNKNOWN)
        self._tables = averaged(model.tables, model.shared)[0] if model.tables else None
        arcs = arcs_of(graph, self._new)
        self._reached = np.zeros(len(self._new), bool)
        for name, floats in widths.items():
            fetch = partial(self._known, name)
            if len(self._new) and self._walks:
                self._guesses[name], self._reached = spread(arcs, fetch, floats)
            elif len(self._new):
                self._guesses[name], self._reached = guess_vectors(model, graph.relation_names, arcs, fetch)
        if not self._walks:
            operators = operators_of(applicable(options), graph.relation_names)
            self._kernels = RelationLayout(operators, options.dim, options.reciprocal)
            self._shifts = np.zeros((len(layout.sizes), options.dim), np.float32)
            for new, old in self._types.items() if options.global_vector else ():
                self._shifts[new] = global_vectors(model)[old]
            return {}
        known = np.flatnonzero(self._old_rows != UNKNOWN)
        affordable = int(min(allowed() / 32, _MOST_ANCHOR_BYTES)) // (4 * options.dim)
        count = min(len(known), _ANCHORS_A_FLOAT * options.dim, max(options.dim, affordable))
        rows = np.sort(np.random.default_rng(options.seed).choice(known, count, replace=False))
        return anchors(rows, gather(model.vectors, self._old_rows[rows]))

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        """Over the rows that the objective has given a part."""
        layout = self._layout
        for kind, (start, count) in enumerate(zip(layout.starts[part], layout.counts[part], strict=True)):
            for name, table in tables.items():
                values, state = table.values[start : start + count, : table.floats], table.state[start : start + count]
                for block in paced(values):
                    nodes = layout.nodes_at(kind, part, np.arange(*block.indices(count)))
                    filled, rows = self._first_rows(name, nodes)
                    if not self._walks:
                        rows = (rows - self._shifts[kind])[:, np.argsort(self._kernels.columns)]
                    values[block][filled] = rows
                    if table.optimizer == ADAGRAD:
                        state[block][filled] = self._sums(name, self._old_rows[nodes[filled]])

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        if self._walks:
            return
        relations, shifts, model = shared["relation_rows"], shared["global_vectors"], self._model
        by_number = {new: model.shared["relations"][old] for new, old in self._relations.items()}
        self._kernels.from_model(relations.values, by_number)
        if len(shifts.values):
            shifts.values[:, self._kernels.columns] = self._shifts
        for name, matches, rows_each in [
            ("relation_rows", self._relations, 1 + self._options.reciprocal),
            ("global_vectors", self._types, 1),
        ]:
            sums, state = model.shared.get(name + STATE, ()), shared[name].state
            if len(sums) and len(state) and self._options.optimizer == model.options["optimizer"] == "adagrad":
                old_sums = np.reshape(sums, (-1, rows_each))[list(matches.values())]
                state.reshape(-1, rows_each)[list(matches)] = _SUMS_KEPT * old_sums

    def _first_rows(self, name: str, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the nodes have one, and those."""
        known = self._old_rows[nodes] != UNKNOWN
        places, filled = np.searchsorted(self._new, nodes[~known]), known.copy()
        filled[~known] = self._reached[places]
        found = self._known(name, nodes[known])
        rows = np.empty((len(nodes), found.shape[1]), np.float32)
        rows[known] = found
        if len(places):
            rows[~known] = gather(self._guesses[name], places)
        return filled, rows[filled]

    def _known(self, name: str, nodes: np.ndarray) -> np.ndarray:
        rows = self._old_rows[nodes]
        return self._from_table(name, rows) if self._walks else gather(self._model.vectors, rows)

    def _sums(self, name: str, old_rows: np.ndarray) -> Any:
        """A row that has none gets those of a little-used one."""
        if not self._tables or self._model.options["optimizer"] != "adagrad":
            return 0
        if name not in self._low_sums:
            step = len(self._model.vectors) // _SAMPLED + 1
            some = np.concatenate([part[name + STATE][::step].copy() for part in self._tables.parts])
            self._low_sums[name] = float(np.quantile(some, 0.1))
        sums = np.full((len(old_rows), 1), self._low_sums[name], np.float32)
        trained = (old_rows != UNKNOWN) & ~np.isin(old_rows, inferred_rows(self._model))
        sums[trained] = self._from_table(name + STATE, old_rows[trained])
        return _SUMS_KEPT * sums

    def _from_table(self, name: str, old_rows: np.ndarray) -> np.ndarray:
        assert self._tables
        return _rows_at(self._tables, name, old_rows - np.searchsorted(inferred_rows(self._model), old_rows))


class SageStart(WarmStart):
    """The old network. Its vectors are not turned, since they must stay what the network gives."""

    def prepare(self, graph: Graph, layout: Layout, widths: Mapping[str, int]) -> Arrays:
        old, new = self._model.graph.features, graph.features
        assert old
        assert new
        if old.width != new.width:
            raise InputError(f"The --init model has {old.width:,} features a node, and these are {new.width:,}.")
        if Shape.of(Options(**self._model.options), old.width).heights != Shape.of(self._options, new.width).heights:
            raise OptionError(
                "The --init model's network needs as many --fanouts as it had, and --sampler pass only if it had that."
            )
        return {}

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        """No node has a row."""

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        shared[ROWS].values[:, : self._options.dim] = self._model.shared["network"]


def _rows_at(tables: Tables, name: str, nodes: np.ndarray) -> np.ndarray:
    types, parts, places = tables.layout.locate(nodes)
    places = places + tables.layout.starts[parts, types]
    if len(tables.parts) == 1:
        return gather(tables.parts[0][name], places)
    rows = np.empty((len(nodes), tables.parts[1][name].shape[1]), np.float32)
    for chosen in groups(parts):
        rows[chosen] = gather(tables.parts[parts[chosen[0]]][name], places[chosen])
    return rows


def _by_name(old: tuple[str, ...], new: tuple[str, ...]) -> dict[int, int]:
    """The old number of each new one that has any. Where there are no names, there is one of the kind."""
    numbers = {name: number for number, name in enumerate(old or [None])}
    return {number: numbers[name] for number, name in enumerate(new or [None]) if name in numbers}
