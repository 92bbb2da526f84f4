"""Every code block of the manual runs, every link leads somewhere, and the reference is what the source says."""

import doctest
import gzip
import importlib.util
import os
import pydoc
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import reference
import typer
from blocks import blocks_of, is_setup

import nbgraph
from helpers.bigraph import write_bucket, write_config, write_names
from helpers.environment import ROOT, need
from nbgraph.cli.flags import READING, TRAINING
from nbgraph.cli.main import _app
from nbgraph.methods.registry import FAMILIES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ON_GPUS = ("gpus.md", "clusters.md")
PEOPLE = ["Ada", "Alan", "Bob", "Cy", "Di", "Eve"]
EDGES = [(PEOPLE[i], PEOPLE[(i + step) % 6]) for i in range(6) for step in (1, 2)]
TOWNS = ["London", "Wilmslow"]
TRIPLES = [(who, how, TOWNS[i % 2]) for i, who in enumerate(PEOPLE) for how in ("born_in", "lived_in")]
NAMES = [*PEOPLE, *(f"p{number}" for number in range(14))]
FACTS = [(NAMES[i], f"r{step % 2}", NAMES[(i + step) % 20]) for i in range(20) for step in range(1, 6)]
MEDICINE = [(f"drug{i}", "binds", f"gene{(i + step) % 9}") for i in range(9) for step in (0, 1)]
MEDICINE += [
    (f"{kind}{i}", how, f"disease{i}") for i in range(9) for kind, how in [("gene", "causes"), ("drug", "treats")]
]
# Stand-ins for a cluster's, on which the one machine is this one.
PROGRAMS = {"hostname": "echo 127.0.0.1", "srun": 'shift 2\nexec "$@"'}


def write_what_the_guides_name(folder):
    tables = {
        "edges.csv": EDGES,
        "edges.tsv": EDGES,
        "test.tsv": [("Ada", "Cy")],
        "valid.tsv": [("Alan", "Di")],
        "labelled.csv": [("source", "target", "label"), ("Ada", "Cy", 1), ("Bob", "Eve", 0)],
        "arrivals.csv": [("Zoe", "Ada")],
        "triples.tsv": TRIPLES,
        "facts.tsv": [("source", "relation", "target"), *FACTS],
        "medicine.tsv": [("source", "relation", "target"), *MEDICINE],
        "searches.tsv": [("Ada", "bought", "boot"), ("Bob", "bought", "hat"), ("red shoe", "finds", "boot")],
        "ratings.csv": [("user", "item", "rating"), (1, 20, 5), (2, 20, 3), (2, 21, 4)],
        "genres.csv": [("item_id", "genre"), (20, "drama"), (21, "comedy")],
        "orders.csv": [
            ("user", "item", "date"),
            *((f"u{i % 4}", f"i{i % 7}", f"2024-03-{i + 1:02}") for i in range(20)),
        ],
        "contacts.txt": [(1600000000 + 20 * i, i, i + 1) for i in range(30)],
        "features.csv": [(name, i, i % 2) for i, name in enumerate(PEOPLE)],
        "labels.tsv": [(name, i % 2) for i, name in enumerate(PEOPLE)],
        "people.txt": [[name] for name in PEOPLE],
    }
    for name, rows in tables.items():
        (folder / name).write_text("".join(("," if "csv" in name else "\t").join(map(str, row)) + "\n" for row in rows))
    (folder / "edges.tsv.gz").write_bytes(gzip.compress((folder / "edges.tsv").read_bytes(), mtime=0))
    np.savez(folder / "features.npz", names=PEOPLE, features=np.eye(6))
    write_config(folder, eval_fraction=0)
    write_names(folder, "all", PEOPLE)
    write_bucket(folder / "data/train", lhs=range(5), rhs=range(1, 6))


def run_shell(script, folder):
    """Run it with this environment's programs, and stop whatever it leaves in the background."""
    (programs := folder / "programs").mkdir(exist_ok=True)
    for name, text in PROGRAMS.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "SCRATCH": str(folder / "data"), "SLURM_NNODES": "1"}
    with (log := programs / "log").open("w") as file:
        shell = subprocess.Popen(["sh", "-ec", script], env=environment, stdout=file, stderr=file, process_group=0)
    try:
        status = shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert status == 0, log.read_text()
    return log.read_text()


def assert_alike(shown, printed):
    """Runs differ in their last digits and their ties. A message must begin the same, and a figure be near."""
    starts = {re.sub(r"[\d,.]+", "0", " ".join(line.split()[:3])) for line in printed.splitlines()}
    for line in shown.splitlines():
        if re.match(r"(?!Stopping|Compiling)[A-Z]", line):
            assert re.sub(r"[\d,.]+", "0", " ".join(line.split()[:3])) in starts, line
    figures = r"^(micro_f1|mrr|recall_at_20|popularity|paths)\s+(0\.\d+)"
    found = {name: float(value) for name, value in re.findall(figures, printed, re.MULTILINE)}
    said = {name: float(value) for name, value in re.findall(figures, shown, re.MULTILINE)}
    assert found == pytest.approx(said, abs=0.05)
    assert printed.strip()


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.cuda] * (page.name in ON_GPUS))
        for page in PAGES
        if {"sh", "python"} & {block.language for block in blocks_of(page)}
    ],
)
def test_every_example_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch, cli, capsys, request):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    if page.parent.name != "tutorials":
        names["nbgraph"] = nbgraph
        write_what_the_guides_name(tmp_path)
    if page.name in ON_GPUS:
        request.getfixturevalue("emulator")
    if page.name in ("evaluation.md", "classifying.md"):
        nbgraph.train("edges.csv", output="model", dim=8)
    if page.name == "pytorch-biggraph.md":
        need(importlib.util.find_spec("torchbiggraph"), "PyTorch-BigGraph")
    for language, code, shown, _ in blocks_of(page):
        lines, printed = [line for line in code.splitlines() if not is_setup(line)], ""
        if language == "toml":
            Path("config.toml").write_text(code)
        elif language == "python":
            capsys.readouterr()
            exec(code, names)
            printed = capsys.readouterr().out
        elif language == "sh" and all(line.startswith("nbgraph ") for line in lines):  # quicker in this process
            status = 2 if (shown or "").startswith("Error") else 0
            runs = [cli(*shlex.split(line, comments=True)[1:], expect=status) for line in lines]
            printed = "".join(run.stderr + run.stdout for run in runs)
        elif language == "sh":
            printed = run_shell("\n".join(lines), tmp_path)
        if shown is not None:
            assert_alike(shown, printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_escapes_the_tests(page):
    assert {block.language for block in blocks_of(page)} <= {"sh", "python", "toml", "text", "pycon"}
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    assert not re.findall(r"\n\n    \S.*", prose)


def test_the_examples_in_docstrings_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = "\n".join(block.code for block in blocks_of(ROOT / "docs" / "reference" / "python.md"))
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(examples, {}, "reference", None, 0))
    assert result.attempted > len(reference.public_names())
    assert not result.failed


@pytest.mark.parametrize(("name", "thing"), reference.public_names().items())
def test_each_public_name_has_its_arguments_and_an_example(name, thing):
    sections = reference.sections_of(thing)
    described = [each for names, _ in reference.entries(sections.get("Args", "")) for each in names.split(", ")]
    assert sorted(described) == sorted(each.name for each in reference.parameters_of(thing))
    assert ">>> " in sections["Example"]
    for attribute, _ in reference.entries(sections.get("Attributes", "")):
        assert hasattr(thing, attribute) or any(
            attribute in vars(each).get("__annotations__", ()) for each in thing.mro()
        )


def test_the_reference_is_what_the_source_says():
    stale = [path.name for path, text in reference.files().items() if path.read_text("utf-8") != text]
    assert not stale, "run docs/tools/reference.py"


def test_the_reference_lists_only_tune_s_own_flags_and_points_to_the_rest():
    section = "\n".join(reference.commands_page()).partition("## tune\n")[2].partition("\n## ")[0]
    own = ["output", "valid", "labels", "trials", "minutes", "resume", "force", "json", "method"]
    assert re.findall(r"^\| `--([\w-]+)", section, re.MULTILINE) == own
    assert "[training options](options.md) (but not `--holdout`, `--patience`)" in section
    assert reference.with_code("`train --config` or --seed") == "`train --config` or `--seed`"


def test_no_flag_s_help_gives_two_defaults():
    for command in typer.main.get_command(_app([])).commands.values():
        context = command.context_class(command)
        for flag, text in filter(None, (each.get_help_record(context) for each in command.params)):
            assert len(re.findall(r"default:|the default\)", text, re.IGNORECASE)) <= 1, (command.name, flag)


def test_every_method_has_a_paper():
    assert all(set(row.options.METHODS) <= row.options.PAPERS.keys() for row in FAMILIES)


def test_help_and_an_editor_show_the_options():
    import jedi

    assert all(f" {name}: " in pydoc.render_doc(nbgraph.train) for name in TRAINING | READING)
    script = jedi.Script("import nbgraph\nnbgraph.train(edges, ", project=jedi.Project(ROOT))
    assert {f"{name}=" for name in TRAINING | READING} <= {each.name for each in script.complete()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], heading


def test_the_manual_names_only_flags_that_exist():
    own = "".join(
        path.read_text("utf-8") for path in [*(ROOT / "docs" / "reference").glob("*.md"), *ROOT.glob("bench/*.py")]
    )
    known = {*re.findall(r"--[a-z][\w-]*", own), "--version", "--strict"}
    others = ("dgl.md", "gensim.md", "pytorch-biggraph.md", "clusters.md")  # which name other programs' too
    for page in (page for page in PAGES if page.name not in others):
        assert set(re.findall(r"(?<=[` ])--[a-z][\w-]*(?<!-)(?!/)\b", page.read_text("utf-8"))) <= known, page.name
