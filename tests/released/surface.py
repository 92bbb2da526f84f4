"""What programs can rely on: commands, flags, JSON keys, signatures and pickles.

Run with a released nbgraph on the path, `python surface.py COMMIT` archives that release's for test_promises.py.
"""

import contextlib
import inspect
import io
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import typer

import nbgraph
from nbgraph.cli.main import _app

SMALL = {"dim": 4, "seed": 0, "threads": 1}
JSON_COMMANDS = [
    "info",
    "info edges.tsv",
    "import edges.tsv -o graph.h5",
    "train edges.tsv -o walks --dim 4 --walks 1 --holdout 0.1",
    "train edges.tsv -o again --init walks",
    "train triples.tsv --method complex -o facts --dim 4 --epochs 1",
    "info facts",
    "eval walks --labels labels.tsv",
    "eval facts --edges triples.tsv --per-relation",
    "similar walks 1",
    "predict facts --source 1",
    "infer walks new.tsv -o more",
    "export facts vectors.npz",
    "plot walks -o picture.png",
]


def flags():
    """By command: each flag with whether it takes a value, and its arguments' number."""
    found = {}
    for name, command in typer.main.get_command(_app([])).commands.items():
        options = [each for each in command.params if each.param_type_name == "option"]
        found[name] = {flag: not each.is_flag for each in options for flag in each.opts + each.secondary_opts}
        found[name]["arguments"] = len(command.params) - len(options)
    return found


def signatures():
    """By public function, class or member: its parameters' names, kinds and defaults; None if it is not called."""
    found = {name: getattr(nbgraph, name) for name in nbgraph.__all__}
    for name, kind in list(found.items()):
        if inspect.isclass(kind) and kind is not nbgraph.NbgraphError:
            found |= {f"{name}.{member}": getattr(kind, member) for member in dir(kind) if member[0] != "_"}
    return {
        name: [[each.name, each.kind.name, repr(each.default)] for each in inspect.signature(thing).parameters.values()]
        if callable(thing) and thing is not nbgraph.NbgraphError
        else None
        for name, thing in found.items()
    }


def json_keys():
    """By command line, run in the current folder: the path to each key that it prints."""
    edges = [(node, (node * step + 1) % 40) for node in range(40) for step in (1, 3, 7)]
    Path("edges.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in edges))
    Path("triples.tsv").write_text("".join(f"{a}\t{'pq'[a % 2]}\t{b}\n" for a, b in edges))
    Path("labels.tsv").write_text("".join(f"{node}\t{node % 2}\n" for node in range(40)))
    Path("new.tsv").write_text("99\t1\n")
    found = {}
    for line in JSON_COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            _app([])([*line.split(), "--json"], standalone_mode=False)
        found[line] = sorted(set(_paths(json.loads(printed.getvalue()))))
    return found


def _paths(value, above=""):
    if isinstance(value, list) and value:
        yield from _paths(value[0], above)
    for key in value if isinstance(value, dict) else ():
        if key != "compile":  # which a run reports only if it loaded a kernel
            yield f"{above}{key}"
            yield from _paths(value[key], f"{above}{key}.")


def objects():
    sources, targets = np.random.default_rng(0).integers(24, size=(2, 100))
    graph = nbgraph.Graph.from_edges(sources, targets, 1 + sources)
    typed = nbgraph.Graph.from_edges(sources, targets, relations=sources % 2, bipartite=True)
    words = np.random.default_rng(0).random((24, 30)) < 0.05
    return {
        "graph": graph,
        "typed graph": typed,
        "walks": nbgraph.train(graph, walks=2, **SMALL),
        "edges": nbgraph.train(typed, epochs=2, partitions=2, **SMALL),
        "sage": nbgraph.train(graph, features=words, fanouts="2,2", epochs=1, **SMALL),
        "embedder": nbgraph.GraphEmbedder(graph, walks=2, **SMALL).fit(),
    }


def answers(thing):
    """What an object says of itself. Asking also fills its caches, so that those are pickled too."""
    if isinstance(thing, nbgraph.Graph):
        return [thing.names, thing.edge_count, thing.directed]
    if isinstance(thing, nbgraph.GraphEmbedder):
        return thing.transform(["3", "1"]).tolist()
    first = next(iter(thing))
    return [thing[first].tolist(), *([each[0] for each in ask(first)] for ask in (thing.similar, thing.predict))]


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        made = objects()
        said = {name: answers(thing) for name, thing in made.items()}
        surface = {"flags": flags(), "signatures": signatures(), "json": json_keys(), "answers": said}
        Path("archive").mkdir()
        Path("archive/surface.json").write_text(json.dumps(surface, indent=1))
        Path("archive/objects.pickle").write_bytes(pickle.dumps(made))
        shutil.make_archive(archive, "zip", "archive")
