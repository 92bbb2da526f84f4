"""A run's first parameters, taken from a model by name."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from nbgraph.cpu.optimizers import ADAGRAD, Rows
from nbgraph.errors import InputError
from nbgraph.model import Embedding, inferred_rows
from nbgraph.nodes import UNKNOWN
from nbgraph.precision import converted, widened
from nbgraph.system.blocks import gather, groups, paced
from nbgraph.system.console import log
from nbgraph.tables import STATE, Tables, averaged
from nbgraph.training.objective import Start
from nbgraph.training.plan import Plan
from nbgraph.updating.matching import matching_rows
from nbgraph.updating.spreading import Arcs, Fetch, arcs_of, spread

# Of Adagrad's sums. Without them the first step would wipe a row out; with all, the rate would dwindle over the runs.
SUMS_KEPT = 0.5
_MANY_DROPPED = 0.1  # of the old nodes
_SAMPLED = 1000  # of them, to tell what a low one is


class WarmStart(Start):
    """Starts each node from its rows in the old tables. A node with none starts at its neighbours' mean or, if it
    reaches none of the old nodes, at random.
    """

    def __init__(self, model: Embedding, plan: Plan) -> None:
        graph = plan.graph
        if bool(model.nodes.type_names) != bool(graph.nodes.type_names):
            having, lacking = ("--init model's", "graph's") if model.nodes.type_names else ("graph's", "--init model's")
            raise InputError(f"The {having} nodes have types, and the {lacking} have none. Read the edges alike.")
        self.model, self.plan, self.old_rows = model, plan, matching_rows(model.nodes, graph.nodes)
        kept = int(np.count_nonzero(self.old_rows != UNKNOWN))
        if not kept:
            raise InputError(
                f"None of the graph's nodes is in the --init model: they look like {graph.nodes.key(0)!r}, and the "
                f"model's like {model.nodes.key(0)!r}. Check how the edges were read, or train without --init."
            )
        self.counts = {"kept": kept, "new": graph.node_count - kept, "dropped": len(model.vectors) - kept}
        log.info("Nodes from the --init model: %s kept, %s new, %s dropped.", *map("{:,}".format, self.counts.values()))
        if self.counts["dropped"] > _MANY_DROPPED * len(model.vectors):
            log.warning(
                "The new model will lack %s of the old one's %s nodes, since --init keeps only the nodes and edges "
                "that it is given. To add edges and drop nothing, use `nbgraph update`.",
                f"{self.counts['dropped']:,}",
                f"{len(model.vectors):,}",
            )
        if plan.options.holdout:
            log.info("The --init model may have trained on edges that are now set aside, which flatters their figures.")
        self.old_rows[np.isin(self.old_rows, self.lacking_rows())] = UNKNOWN
        self._tables = averaged(model.tables, model.shared)[0] if model.tables else None
        self._new, self._low_sums = np.flatnonzero(self.old_rows == UNKNOWN), dict[str, float]()
        self._guesses, self._reached = dict[str, np.ndarray](), np.zeros(len(self._new), bool)
        if plan.objective.widths and len(self._new):
            arcs = arcs_of(graph, self._new)
            for name, floats in plan.objective.widths.items():
                self._guesses[name], self._reached = self.guess(arcs, partial(self.known, name), floats)

    def lacking_rows(self) -> np.ndarray:
        """Return the old model's nodes that have nothing to start from."""
        return inferred_rows(self.model)

    def known(self, name: str, nodes: np.ndarray) -> np.ndarray:
        """Return a table's first rows for nodes that the old model has."""
        return self._from_table(name, self.old_rows[nodes])

    def guess(self, arcs: Arcs, known: Fetch, floats: int) -> tuple[np.ndarray, np.ndarray]:
        """Return rows for the other nodes, and whether each was reached."""
        return spread(arcs, known, floats)

    def for_kernels(self, rows: np.ndarray, type_id: int) -> np.ndarray:
        """Return known or guessed rows in the form that the kernels train."""
        return rows

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        layout = self.plan.layout
        for kind, (start, count) in enumerate(zip(layout.starts[part], layout.counts[part], strict=True)):
            for name, table in tables.items():
                values, state = table.values[start : start + count, : table.floats], table.state[start : start + count]
                for block in paced(values):
                    nodes = layout.nodes_at(kind, part, np.arange(*block.indices(count)))
                    filled, rows = self._first_rows(name, nodes)
                    values[block][filled] = converted(self.for_kernels(rows, kind), values.dtype)
                    if table.optimizer == ADAGRAD:
                        state[block][filled] = self._sums(name, self.old_rows[nodes[filled]])

    def _first_rows(self, name: str, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which of the nodes have a first row, and those rows."""
        known = self.old_rows[nodes] != UNKNOWN
        places, filled = np.searchsorted(self._new, nodes[~known]), known.copy()
        filled[~known] = self._reached[places]
        found = self.known(name, nodes[known])
        rows = np.empty((len(nodes), found.shape[1]), np.float32)
        rows[known] = found
        if len(places):
            rows[~known] = gather(self._guesses[name], places)
        return filled, rows[filled]

    def _sums(self, name: str, old_rows: np.ndarray) -> Any:
        """Return Adagrad's first sums. A row that has none gets those of a little-used one."""
        if not self._tables or self.model.options["optimizer"] != "adagrad":
            return 0
        if name not in self._low_sums:
            step = len(self.model.vectors) // _SAMPLED + 1
            some = np.concatenate([part[name + STATE][::step].copy() for part in self._tables.parts])
            self._low_sums[name] = float(np.quantile(some, 0.1))
        sums = np.full((len(old_rows), 1), self._low_sums[name], np.float32)
        trained = (old_rows != UNKNOWN) & ~np.isin(old_rows, inferred_rows(self.model))
        sums[trained] = self._from_table(name + STATE, old_rows[trained])
        return SUMS_KEPT * sums

    def _from_table(self, name: str, old_rows: np.ndarray) -> np.ndarray:
        assert self._tables
        return _rows_at(self._tables, name, old_rows - np.searchsorted(inferred_rows(self.model), old_rows))


def _rows_at(tables: Tables, name: str, nodes: np.ndarray) -> np.ndarray:
    types, parts, places = tables.layout.locate(nodes)
    places = places + tables.layout.starts[parts, types]
    if len(tables.parts) == 1:
        return widened(gather(tables.parts[0][name], places))
    rows = np.empty((len(nodes), tables.parts[1][name].shape[1]), np.float32)
    for chosen in groups(parts):
        rows[chosen] = widened(gather(tables.parts[parts[chosen[0]]][name], places[chosen]))
    return rows
