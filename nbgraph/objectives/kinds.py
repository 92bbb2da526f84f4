"""The objective that learns each method."""

from nbgraph.graph import Graph
from nbgraph.objectives.base import Objective
from nbgraph.objectives.edges import EdgeScoring
from nbgraph.objectives.sage.objective import Sage
from nbgraph.objectives.skipgram import SkipGram
from nbgraph.options.training import EDGE_METHODS, Options


def new_objective(graph: Graph, options: Options) -> Objective:
    if options.method == "sage":
        return Sage(graph, options)
    return (EdgeScoring if options.method in EDGE_METHODS else SkipGram)(graph, options)
