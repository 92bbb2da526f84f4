"""Writing files of edges, and looking at what was read."""

import re

TREES = "alder birch cedar elm fir hazel larch maple oak pine".split()  # noqa: SIM905
NUMBERS = [(n, (n + 1) % 10) for n in range(10)] + [(0, 4), (2, 7), (5, 8), (1, 6)]
PAIRS = [(TREES[a], TREES[b]) for a, b in NUMBERS]
TRIPLES = [(a, ("shades", "feeds", "borders")[n % 3], b) for n, (a, b) in enumerate(PAIRS)]


def edges(graph):
    """Each as (source, [relation,] target[, weight])."""
    columns = [[graph.names[row] for row in ends] for ends in (graph.sources, graph.targets)]
    if graph.relations is not None:
        columns.insert(1, [graph.relation_names[relation] for relation in graph.relations])
    return list(zip(*columns, *([] if graph.weights is None else [graph.weights.tolist()]), strict=True))


def typed_edges(graph):
    return [(graph.nodes.key(a), graph.nodes.key(b)) for a, b in zip(graph.sources, graph.targets, strict=True)]


def table(header, rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [*([header.split(",")] if header else []), *rows])


def advised(error):
    """The options of each reading that a message offers."""
    lines = (line.split("    (")[0].split() for line in str(error).splitlines() if line.startswith("  --"))
    flags = (re.findall(r"--(no-)?([a-z-]+)(?: ([^-\s]\S*))?", " ".join(words)) for words in lines)
    options = [{name.replace("-", "_"): value or not denied for denied, name, value in own} for own in flags]
    return [own | {"min_weight": float(own["min_weight"])} if "min_weight" in own else own for own in options]
