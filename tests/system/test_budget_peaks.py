"""Peak resident memory, mapped pages included, of commands whose data is several times their budget."""

import subprocess
import sys

import numpy as np
import pytest

from helpers.graphs import numbered
from helpers.models import model_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how many pages are mapped")

NODES = 150_000
ALLOWED_MB = 55  # under --memory 50M: pages pile up between two looks
# ru_maxrss would include the peak of the parent from before the exec.
CHILD = """
import re, sys
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
{prepare}
before = peak()
{work}
print(peak() - before)
"""
COMMAND = "from nbgraph.cli.main import _app; app = _app([]); import nbgraph.api.evaluation, nbgraph.api.stored_models"


def growth(folder, prepare, work):
    """How far `work` raises the peak, in MB."""
    code = CHILD.format(prepare=prepare, work=work)
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1]) / 1e6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model with 300 MB of vectors."""
    folder, random = tmp_path_factory.mktemp("peaks"), np.random.default_rng(0)
    vectors = np.broadcast_to(random.random((NODES, 1), np.float32), (NODES, 512)) - random.random(512, np.float32)
    graph = numbered(NODES, *random.integers(NODES, size=(2, NODES)))
    model_of(graph, vectors, {"method": "deepwalk"}, {}).save(folder / "model")
    (folder / "test.txt").write_text("".join(f"{s} {t}\n" for s, t in random.integers(NODES, size=(200, 2))))
    yield folder
    for path in folder.rglob("*.*"):
        path.unlink()


@pytest.mark.parametrize(
    "command",
    ["similar model 7", "predict model --source 7", "eval model --edges test.txt --sample 2000", "export model v.npz"],
)
def test_a_model_is_used_within_the_budget(folder, command):
    prepare = COMMAND + "; nbgraph.read_graph('test.txt')" * command.startswith(("eval", "predict"))  # loads numba
    assert growth(folder, prepare, f"app({[*command.split(), '--memory', '50M']}, standalone_mode=False)") < ALLOWED_MB


def test_edges_are_read_split_and_stored_within_the_budget(tmp_path):
    lines = "".join(f"{s} {t} {w}\n" for s, t, w in np.random.default_rng(0).integers([999, 999, 9], size=(10**5, 3)))
    (tmp_path / "few.txt").write_text(lines)
    (tmp_path / "many.txt").write_text(lines * 70)  # 84 MB as arrays, and each step makes another copy
    prepare = """
from pathlib import Path
from nbgraph import read_graph
from nbgraph.system.budget import memory_budget
from nbgraph.metrics.holdout import Facts, split_edges
from nbgraph.store.graph import check_edges, write_graph
read_graph("few.txt", weight_column=3)
"""
    work = """
with memory_budget("50M", Path()):
    graph = read_graph("many.txt", weight_column=3, bipartite=True)
    train, _ = split_edges(graph, 0.05, 0, Facts.of(graph, False))
    del graph
    check_edges(train)
    write_graph(Path("many.txt"), train)
"""
    assert growth(tmp_path, prepare, work) < ALLOWED_MB
    (tmp_path / "many.txt").unlink()


def test_lightgcn_trains_within_the_budget(tmp_path):
    """Its rows, their state and a step's matrices take 180 MB."""
    prepare = """
import nbgraph, numpy as np
from nbgraph.api.examples import planted_edges
nbgraph.train(nbgraph.Graph.from_edges(*planted_edges(300, 3000, 4, 0.1, 0)), method="lightgcn", dim=64, epochs=1)
graph = nbgraph.Graph.from_edges(*planted_edges(110_000, 400_000, 1000, 0.1, 0))
"""
    work = 'nbgraph.train(graph, method="lightgcn", preset="fast", epochs=1, threads=2, memory="80M", output="model")'
    assert growth(tmp_path, prepare, work) < 80
