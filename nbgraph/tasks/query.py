"""What is asked of a prediction, whoever it is for.

Lists of the best edges, a line for each anchor.
"""

from typing import Any, NamedTuple

RECALL = 0.97  # that an index aims for, so that it keeps 95% on queries that it was not tuned on


class Question(NamedTuple):
    k: int = 10
    side: str = "target"
    relation: Any = None
    type: str | None = None  # to offer
    among: Any = None
    exclude: Any = None
    distinct: bool = False  # each node once, and none that any relation joins to the anchor
    one_way: bool = False  # as in Routes
    approximate: bool = False
    paths: bool = True
    unknown: str = "error"  # what a name that the model lacks gets
    threads: int | None = None
    device: str = "cpu"
