"""Which of a model's nodes were inferred. The lists are among its shared arrays, as ascending rows."""

import numpy as np

from nbgraph.model import Embedding

INFERRED = "inferred_nodes"  # the tables are still the trained model's, and hold every node but these
UNREACHED = "unreached_nodes"  # those of them that are zeros until an edge links them to the rest


def trained_on(model: Embedding) -> list[int]:
    """The nodes and edges of the run behind a model, which settled its defaults."""
    sizes = [model.report.get("nodes", len(model.vectors)), model.report.get("edges", model.graph.edge_count)]
    return model.report.get("infer", {}).get("trained_on", sizes)


def inferred_rows(model: Embedding) -> np.ndarray:
    return model.shared.get(INFERRED, np.empty(0, np.int32))


def unreached_rows(model: Embedding) -> np.ndarray:
    return model.shared.get(UNREACHED, np.empty(0, np.int32))
