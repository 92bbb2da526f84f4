"""A model that keeps what its answers share, although its user may change its vectors in place."""

import threading
from dataclasses import fields
from typing import Any

import numpy as np

from nbgraph.methods.table import scorer_of
from nbgraph.model import Embedding, fingerprint
from nbgraph.serving.served import Served
from nbgraph.tables import Arrays

_SAMPLED = 32  # floats that every question looks at
_lock = threading.Lock()


class Watched(Embedding):
    """The first question after `vectors` was taken reads them all, to see whether they have changed. Any other looks
    only at a few, which catches a change to them all through an array that was taken earlier.
    """

    @property
    def vectors(self) -> np.ndarray:
        vars(self)["_was_taken"] = True
        return self._vectors

    @vectors.setter
    def vectors(self, vectors: np.ndarray) -> None:
        vars(self)["vectors"] = vectors

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def _vectors(self) -> np.ndarray:
        return vars(self)["vectors"]

    @property
    def _served(self) -> Served:
        state, vectors = vars(self), self._vectors
        sample = vectors[:: len(vectors) // _SAMPLED + 1, -1].tobytes()
        if state.get("_was_taken", True) or state.get("_sample") != sample:
            with _lock:
                if state.get("_was_taken", True) or state.get("_sample") != sample:
                    if state.get("_crc") != (crc := fingerprint(vectors)):
                        plain = Embedding(**{each.name: state.get(each.name) for each in fields(self)})  # type: ignore[arg-type]
                        state["_kept"] = Served(scorer_of(plain))
                    state |= {"_was_taken": False, "_sample": sample, "_crc": crc}
        return state["_kept"]

    def _set_index(self, arrays: Arrays) -> None:
        with _lock:
            vars(self).update(search_index=arrays, _was_taken=True, _crc=None)
