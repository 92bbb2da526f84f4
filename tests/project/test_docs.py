import gzip
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import nbgraph
from helpers.environment import ROOT
from nbgraph.methods.asking import resolve, split

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PEOPLE = ["Ada", "Alan", "Bob", "Cy", "Di", "Eve"]
EDGES = [(PEOPLE[i], PEOPLE[(i + step) % 6]) for i in range(6) for step in (1, 2)]
TOWNS = ["London", "Wilmslow"]
TRIPLES = [(who, how, TOWNS[i % 2]) for i, who in enumerate(PEOPLE) for how in ("born_in", "lived_in")]
NAMES = [*PEOPLE, *(f"p{number}" for number in range(14))]
FACTS = [(NAMES[i], f"r{step % 2}", NAMES[(i + step) % 20]) for i in range(20) for step in range(1, 6)]
# These need a cluster or PyTorch-BigGraph's files, and have tests of their own.
ELSEWHERE = re.compile(r"--cluster|--pbg-config|CHECKPOINT|--format pbg|--raw")


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = (line for block in examples(page, "sh") for line in block.splitlines())
    return [
        shlex.split(line, comments=True)[1:]
        for line in lines
        if line.startswith("nbgraph ") and not ELSEWHERE.search(line)
    ]


def pages_with(content):
    marks = {"gpus.md": pytest.mark.cuda, "clusters.md": pytest.mark.cuda}
    return [pytest.param(page, id=page.name, marks=marks.get(page.name, ())) for page in PAGES if content(page)]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """What the examples name."""
    monkeypatch.chdir(tmp_path)
    tables = {
        "edges.csv": EDGES,
        "edges.tsv": EDGES,
        "test.tsv": [("Ada", "Cy")],
        "arrivals.csv": [("Zoe", "Ada")],
        "triples.tsv": TRIPLES,
        "facts.tsv": [("source", "relation", "target"), *FACTS],
        "unseen.tsv": [("Ada", "lived_in", "Wilmslow")],
        "features.csv": [(name, i, i % 2) for i, name in enumerate(PEOPLE)],
        "labels.tsv": [(name, i % 2) for i, name in enumerate(PEOPLE)],
    }
    for name, rows in tables.items():
        Path(name).write_text("".join(("," if "csv" in name else "\t").join(map(str, row)) + "\n" for row in rows))
    Path("edges.tsv.gz").write_bytes(gzip.compress(Path("edges.tsv").read_bytes(), mtime=0))
    Path("people.txt").write_text("\n".join(PEOPLE))
    np.savez("features.npz", names=PEOPLE, features=np.eye(6))


@pytest.mark.parametrize("page", pages_with(commands))
def test_shell_examples_run(page, files, cli, request):
    if page.name in ("gpus.md", "clusters.md"):
        request.getfixturevalue("emulator")
    if page.name == "output.md":
        types = {"source": "user", "target": "item"}
        nbgraph.train("triples.tsv", output="MODEL", method="complex", relations={"born_in": types, "lived_in": types})
    if page.name == "clusters.md":
        cli("import", "edges.tsv", "-o", "graph.h5")
    nbgraph.train("edges.csv", output="model", dim=8)
    for command in commands(page):
        if command[0] == "train" and not {"--force", "--demo"} & set(command):
            shutil.rmtree(command[command.index("-o") + 1], ignore_errors=True)
        assert cli(*command).returncode == 0


@pytest.mark.parametrize("page", pages_with(lambda page: examples(page, "python")))
def test_python_examples_run(page, files):
    model = (
        nbgraph.train("triples.tsv", method="complex") if page.name == "evaluation.md" else nbgraph.train("edges.csv")
    )
    names = {"nbgraph": nbgraph, "model": model, "people": PEOPLE}
    exec("\n".join(examples(page, "python")), names)
    assert len(names["model"].vectors)


def test_the_config_example_is_valid():
    (config,) = examples(ROOT / "docs" / "models.md", "toml")
    assert resolve(split(tomllib.loads(config))[1]).entities["query"]["featurized"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], heading
