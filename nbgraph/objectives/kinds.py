"""The objective that learns each method. A run imports only its own."""

from nbgraph.graph import Graph
from nbgraph.options.training import EDGE_METHODS, WALK_METHODS, Options
from nbgraph.training.objective import Objective


def new_objective(graph: Graph, options: Options) -> Objective:
    if options.method in WALK_METHODS:
        from nbgraph.methods.walks.objective import SkipGram

        return SkipGram(graph, options)
    if options.method in EDGE_METHODS:
        from nbgraph.methods.edges.objective import EdgeScoring

        return EdgeScoring(graph, options)
    from nbgraph.methods.sage.objective import Sage

    return Sage(graph, options)
