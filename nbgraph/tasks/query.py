"""The request and result types of a prediction, shared by the command line, the Python API and `eval`.

`--help` reads this module, so it imports no NumPy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nbgraph.options.declarations import Option

if TYPE_CHECKING:
    import numpy as np

RECALL = 0.97  # that an index aims for, so that it keeps 95% on queries that it was not tuned on
COUNT = Option(int, None, "", "", at_least=1)  # checks k and threads


@dataclass(frozen=True, kw_only=True)
class Query:
    """A request for the best new edges of some nodes, the anchors. `Model.recommend` explains most fields."""

    # The anchors: with none of these, they are all the nodes that can be one.
    nodes: Any = None  # by name
    rows: "np.ndarray | None" = None  # beside these, `nodes` only says who the UNKNOWN ones are
    histories: Any = None  # a list of names for each visitor, oldest first; or beside `nodes`, for each of those

    k: int = 10
    overall: bool = False  # list the best k edges of all the anchors together, and not of each
    side: str = "target"  # the end of an edge to list
    relation: Any = None
    type: str | None = None
    among: Any = None
    exclude: Any = None
    distinct: bool = False  # list each node once, and none that any relation already joins to the anchor
    repeats: bool = False  # list the nodes that an edge already joins to the anchor too
    unknown: str = "error"
    approximate: bool = False
    paths: bool = True
    threads: int | None = None
    device: str = "cpu"


class Listing(list[Any]):
    """A list of results. Its `display_names` is laid out as its names are, or is None if the model has none."""

    display_names: list[Any] | None = None


@dataclass(frozen=True, eq=False)
class Result:
    """The best nodes of each anchor, best first, as arrays with a row for each. It unpacks as `names, scores`."""

    names: "np.ndarray"  # of str; empty where fewer than k are left
    scores: "np.ndarray"  # float32; minus infinity there
    rows: "np.ndarray"  # int32, into the model's names, types and vectors; -1 there
    display_names: "np.ndarray | None"  # if the model has any
    relations: "np.ndarray"  # the number of each edge's relation, or -1 if none was asked about
    anchors: "np.ndarray"  # the row of each anchor, or -1 if the model lacks it

    def __iter__(self) -> Iterator["np.ndarray"]:
        return iter((self.names, self.scores))
