"""A new family takes one row of the table of methods, and a new operator one row of the table of operators."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import nbgraph
from helpers.arrivals import parted
from helpers.environment import ROOT
from helpers.graphs import communities, purity, write_edges
from nbgraph import NbgraphError
from nbgraph.methods import registry
from nbgraph.methods.family import NODES, Family
from nbgraph.options.declarations import under
from nbgraph.options.training import Options
from nbgraph.training.objective import CostEstimate, LossSums, Objective, Workload


@dataclass(frozen=True)
class SpringOptions(Options):
    METHODS = ("springs",)

    stiffness: float = under("Springs")(float, 1.0, "How hard an edge pulls.", above=0)


class Springs(Objective, Workload):
    """Each edge pulls its ends together, and each step takes the mean out. It is its own workload and learner."""

    def __init__(self, graph, options):
        self.graph, self.options, self.widths = graph, options, {NODES: options.dim}

    def needs(self, partitions):
        return CostEstimate(0, {}, 0, 0.0)

    def initialize(self, tables, part):
        rows = tables[NODES].values[:, : self.options.dim]
        rows[:] = np.random.default_rng(self.options.seed).normal(size=rows.shape)

    def workload(self, layout, sweeps):
        return self

    def count_items(self, epoch, stage):
        return len(stage.buckets)

    def learner(self, device, tables, shared):
        self.rows = tables[NODES].values
        return self

    def begin(self, epoch, stage, first_rows):
        pass

    def new_worker(self):
        def work(items, rate_share):
            gaps = self.rows[self.graph.targets] - self.rows[self.graph.sources]
            step = self.options.lr * rate_share * self.options.stiffness
            np.add.at(self.rows, self.graph.sources, step * gaps)
            np.add.at(self.rows, self.graph.targets, -step * gaps)
            self.rows -= self.rows.mean(axis=0)
            return LossSums(len(gaps), float((gaps**2).sum()), len(gaps))

        return work


class SpringFamily(Family):
    def objective(self, graph, options):
        return Springs(graph, options)


def test_a_toy_family_trains_stores_loads_ranks_and_infers(monkeypatch, tmp_path, cli):
    monkeypatch.setattr(
        registry, "FAMILIES", [*registry.FAMILIES, registry.FamilyEntry(SpringOptions, f"{__name__}:SpringFamily")]
    )
    old, new = parted(communities(), 180)
    nbgraph.train(old, method="springs", stiffness=0.8, dim=8, epochs=30, seed=0, output=tmp_path / "model")
    model = nbgraph.load(tmp_path / "model")
    assert (model.options["stiffness"], model.report["samples"]) == (0.8, 30 * old.edge_count)
    assert purity(model[list(map(str, range(180)))]) > 0.9
    assert [int(name) % 4 for name, _ in model.predict("5", k=3)] == [1, 1, 1]
    ranked = cli("eval", tmp_path / "model", "--edges", write_edges(tmp_path / "edges.tsv", old), "--json")
    assert json.loads(ranked.stdout)["auc"] > 0.75
    assert purity(model.infer(new)[list(map(str, range(200)))]) > 0.9
    assert nbgraph.train(communities(), init=model).options.items() >= {"method": "springs", "stiffness": 0.8}.items()
    with pytest.raises(NbgraphError, match=r"--stiffness does not apply to deepwalk.* use --method springs"):
        nbgraph.train(old, stiffness=2)


MIRROR = """
import numpy as np
from nbgraph.options.operators import OPERATORS, Operator

OPERATORS["mirror"] = Operator(lambda x, v, m: v - x, lambda x, v, m: v - x, rate=0.3)

from nbgraph.methods.edges.cpu import operators
from nbgraph.backends.cpu.jit import helper
from nbgraph.backends.cpu.vector_math import add_scaled, copy_scaled

@helper
def forward(operator, relation, x, out, floats, size):
    copy_scaled(out, x, -1.0, size)
    add_scaled(out, relation, 1.0, size)

@helper
def backward(operator, relation, x, push, to_relation, to_x, floats, size):
    add_scaled(to_relation, push, 1.0, size)
    add_scaled(to_x, push, -1.0, size)

operators.PAIRS["mirror"] = forward, backward

import nbgraph

nodes = np.arange(40)
graph = nbgraph.Graph.from_edges(nodes, 39 - nodes, relations=["faces"] * 40)
model = nbgraph.train(graph, operator="mirror", comparator="l2", dim=8, epochs=200, seed=0, threads=1)
print(np.mean([model.score(node, nodes).argmax() == 39 - node for node in nodes]), model.report["loss"][-1])
"""


def test_a_toy_operator_trains_and_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_OPT", "0")  # the time goes to compiling, not to training
    done = subprocess.run([sys.executable, "-c", MIRROR], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    right, loss = map(float, done.stdout.split())
    assert right == 1
    assert loss < 1


def test_only_its_folder_the_table_the_options_and_the_converter_name_a_method():
    names = set(registry.all_options()["method"].words) - {"dot", "line", "complex"}  # these are plain words too
    named = re.compile(rf"\b({'|'.join(names)})\b|nbgraph\.methods\.(\w+)\.", re.IGNORECASE)
    allowed = re.compile(r"nbgraph/(methods/(\w+/|registry)|options/|io/pbg)")
    sources = [path for folder in ("nbgraph", "cli") for path in (ROOT / folder).rglob("*.py")]
    found = {
        (name, match[0])
        for path in sources
        if not allowed.match(name := path.relative_to(ROOT).as_posix())
        for match in named.finditer(path.read_text("utf-8"))
    }
    assert len(sources) > 100
    assert not found
