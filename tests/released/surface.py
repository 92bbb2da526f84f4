"""What programs can rely on: commands, flags, JSON keys, signatures and pickles.

Run with a release installed from its checkout, `python surface.py COMMIT` archives that release's for
test_promises.py. Of the Python interface it keeps only the names that the release's manual shows.
"""

import contextlib
import inspect
import io
import json
import operator
import pickle
import re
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
    "info edges.tsv --report",
    "info walks --verify",
    "generate shop -o shop --nodes 500",
    "split edges.tsv -o parts",
    "tune edges.tsv -o best.toml --trials 1 --dim 4 --walks 1",
    "train parts/train.tsv --method lightgcn -o links --dim 4 --epochs 1",
    "eval links --edges parts/test.tsv --baselines",
    "eval links --pairs pairs.tsv",
    "similar walks 1 2",
    "predict links --source 1",
    "predict links --history 1 2",
    "predict links --all -o best.csv",
    "predict links --top 3",
    "predict facts --source 1 --target 2",
    "score links parts/test.tsv",
    "explain links --source 1 --target 5",
    "index links",
    "update links new.tsv -o newer",
]


def flags():
    """By command: each flag with whether it takes a value, and its arguments' number."""
    found = {}
    for name, command in typer.main.get_command(_app([])).commands.items():
        options = [each for each in command.params if each.param_type_name == "option"]
        found[name] = {flag: not each.is_flag for each in options for flag in each.opts + each.secondary_opts}
        found[name]["arguments"] = len(command.params) - len(options)
    return found


def shown_names(reference):
    """List the functions, classes and members in the text of docs/reference/python.md.

    A name ends in "()" if the page shows how to call it, which for most classes it does not.
    """
    names = ["Model.graph"]  # promised, though the page leaves it out
    for name, text in re.findall(r"^#{2,3} ([\w.]+)\n(.*?)(?=^##|\Z)", reference, re.DOTALL | re.MULTILINE):
        names.append(f"{name}()" if f"`{name}(" in text else name)
        attributes = re.findall(r"^\| `(\w+)` ", text.partition("| attribute |")[2], re.MULTILINE)
        names += [f"{name}.{attribute}" for attribute in attributes]
        for methods in re.findall(r"^It has (`.*)", text, re.MULTILINE):
            names += [f"{name}.{method}()" for method in re.findall(r"`(\w+)`", methods)]
    return names


def signature(name):
    """Return the name, kind and default of each parameter of a function, method or constructor."""
    parameters = inspect.signature(operator.attrgetter(name)(nbgraph)).parameters.values()
    return [[each.name, each.kind.name, repr(each.default)] for each in parameters]


def json_keys():
    """By command line, run in the current folder: the path to each key that it prints."""
    edges = [(node, (node * step + 1) % 40) for node in range(40) for step in (1, 3, 7)]
    Path("edges.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in edges))
    Path("triples.tsv").write_text("".join(f"{a}\t{'pq'[a % 2]}\t{b}\n" for a, b in edges))
    Path("labels.tsv").write_text("".join(f"{node}\t{node % 2}\n" for node in range(40)))
    Path("pairs.tsv").write_text("source\ttarget\tlabel\n1\t2\t1\n3\t30\t0\n")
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
    buyers, items = np.random.default_rng(0).integers(60, size=(2, 900))
    users = [f"u{buyer}" for buyer in buyers]
    items = items // 4 * 4 + buyers % 4
    words = np.random.default_rng(0).random((24, 30)) < 0.05
    return {
        "graph": graph,
        "typed graph": typed,
        "walks": nbgraph.train(graph, walks=2, **SMALL),
        "edges": nbgraph.train(typed, epochs=2, partitions=2, **SMALL),
        "sage": nbgraph.train(graph, features=words, fanouts="2,2", epochs=1, **SMALL),
        "lightgcn": nbgraph.train(nbgraph.Graph.from_edges(users, items, bipartite=True), epochs=2, **SMALL),
        "embedder": nbgraph.GraphEmbedder(graph, walks=2, **SMALL).fit(),
    }


def answers(thing):
    """Return an object's answers to a few questions. Asking also fills its caches, so that those are pickled too."""
    if isinstance(thing, nbgraph.Graph):
        return [thing.names, thing.edge_count, thing.directed]
    if isinstance(thing, nbgraph.GraphEmbedder):
        return thing.transform(["3", "1"]).tolist()
    first = next(iter(thing))
    said = [thing[first].tolist(), *([each[0] for each in ask(first)] for ask in (thing.similar, thing.predict))]
    if thing.options["method"] == "lightgcn":
        said.append(thing.recommend([first]).names.tolist())
    return said


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(sys.argv[1])
    names = shown_names((Path(nbgraph.__file__).parents[1] / "docs/reference/python.md").read_text("utf-8"))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        made = objects()
        said = {name: answers(thing) for name, thing in made.items()}
        surface = {
            "flags": flags(),
            "signatures": {name[:-2]: signature(name[:-2]) for name in names if name.endswith("()")},
            "names": [name.removesuffix("()") for name in names],
            "json": json_keys(),
            "answers": said,
        }
        Path("archive").mkdir()
        Path("archive/surface.json").write_text(json.dumps(surface, indent=1))
        Path("archive/objects.pickle").write_bytes(pickle.dumps(made))
        shutil.make_archive(archive, "zip", "archive")
