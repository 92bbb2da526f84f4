"""A model that checks its files before their first use, and keeps what its answers share."""

import threading
from dataclasses import fields
from typing import Any

import numpy as np

from nbgraph.graph import Graph
from nbgraph.methods.table import scorer_of
from nbgraph.model import Embedding, check_files, fingerprint
from nbgraph.serving.served import Served
from nbgraph.store.checking import Unchecked
from nbgraph.tables import Arrays

_SAMPLED = 32  # floats that every question looks at
_lock = threading.Lock()


class Watched(Embedding):
    """The first question after `vectors` was taken reads them all, to see whether they have changed. Any other looks
    only at a few, which catches a change to them all through an array that was taken earlier.
    """

    @property
    def vectors(self) -> np.ndarray:
        check_files(self, "vectors")
        vars(self)["_was_taken"] = True
        return self._vectors

    @vectors.setter
    def vectors(self, vectors: np.ndarray) -> None:
        vars(self)["vectors"] = vectors

    @property
    def graph(self) -> Graph:
        check_files(self, "graph")
        return vars(self)["graph"]

    @graph.setter
    def graph(self, graph: Graph) -> None:
        vars(self)["graph"] = graph

    @property
    def shared(self) -> Arrays:
        check_files(self, "shared", "vectors")  # the second has the relations
        return vars(self)["shared"]

    @shared.setter
    def shared(self, shared: Arrays) -> None:
        vars(self)["shared"] = shared

    def __getstate__(self) -> dict[str, Any]:
        check_files(self)
        return {name: value for name, value in vars(self).items() if not name.startswith("_") and name != "unchecked"}

    @property
    def _vectors(self) -> np.ndarray:
        return vars(self)["vectors"]

    @property
    def _served(self) -> Served:
        state, vectors = vars(self), self._vectors
        sample = vectors[:: len(vectors) // _SAMPLED + 1, -1].tobytes()
        if state.get("_was_taken", True) or state.get("_sample") != sample:
            check_files(self, "graph", "vectors", "shared")
            with _lock:
                if state.get("_was_taken", True) or state.get("_sample") != sample:
                    if state.get("_crc") != (crc := fingerprint(vectors)):
                        plain = Embedding(**{each.name: state.get(each.name) for each in fields(self)})  # type: ignore[arg-type]
                        state["_kept"] = Served(scorer_of(plain))
                    state |= {"_was_taken": False, "_sample": sample, "_crc": crc}
        return state["_kept"]

    def _set_index(self, arrays: Arrays) -> None:
        if isinstance(self.unchecked, Unchecked):
            self.unchecked.forget("index")
        with _lock:
            vars(self).update(search_index=arrays, _was_taken=True, _crc=None)
