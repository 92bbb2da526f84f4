"""Graph embeddings on hand-written kernels. The names in `__all__` are the whole public interface.

The examples in their docstrings use the `graph` and `model` defined here.

Example:
    >>> import nbgraph
    >>> sources, targets = ["Ada", "Ada", "Bob", "Cy", "Cy", "Di"], ["Bob", "Cy", "Cy", "Di", "Eve", "Eve"]
    >>> graph = nbgraph.Graph.from_edges(sources, targets)
    >>> model = nbgraph.train(graph, dim=16, seed=0)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Graph",
    "GraphEmbedder",
    "Model",
    "NbgraphError",
    "load",
    "read_graph",
    "report",
    "sample_neighbors",
    "split",
    "train",
    "tune",
]

if TYPE_CHECKING:
    from nbgraph.api.estimator import GraphEmbedder
    from nbgraph.api.keywords import read_graph, train  # a stub that spells out their options, for editors
    from nbgraph.api.model import Model, load
    from nbgraph.api.sampling import sample_neighbors
    from nbgraph.api.splits import report, split
    from nbgraph.api.tuning import tune
    from nbgraph.errors import NbgraphError
    from nbgraph.graph import Graph

# Imported on first use, so that `nbgraph --help` waits for neither NumPy nor numba.
_HOMES = {
    "Graph": "graph",
    "GraphEmbedder": "api.estimator",
    "Model": "api.model",
    "NbgraphError": "errors",
    "load": "api.model",
    "read_graph": "api.graphs",
    "sample_neighbors": "api.sampling",
    "report": "api.splits",
    "split": "api.splits",
    "train": "api.training",
    "tune": "api.tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nbgraph' has no attribute {name!r}")
    from nbgraph.errors import require
    from nbgraph.system.forks import delays_forks

    try:
        return getattr(delays_forks(import_module)(f"nbgraph.{_HOMES[name]}"), name)
    except ImportError as error:
        if name != "GraphEmbedder" or not (error.name or "sklearn").startswith("sklearn"):
            raise
        # `from nbgraph import *` asks for every name, so the error waits until this one is called.
        return lambda *args, **options: require("sklearn.base", "scikit-learn", name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
