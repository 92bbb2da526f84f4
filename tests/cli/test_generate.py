import json
from pathlib import Path

import pytest

import nbgraph
from nbgraph.api.examples import KINDS


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_the_same_files_of_about_the_size_asked_for(cli, tmp_path, kind):
    rows = json.loads(cli("generate", kind, "--nodes", 1500, "-o", tmp_path / "a", "--json").stdout)["rows"]
    assert list(rows.values()) == [Path(path).read_text().count("\n") - 1 for path in rows]
    assert nbgraph.read_graph(next(iter(rows))).node_count == pytest.approx(1500, rel=0.05)
    cli("generate", kind, "--nodes", 1500, "-o", tmp_path / "b")
    cli("generate", kind, "--nodes", 1500, "-o", tmp_path / "c", "--seed", 1)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_a_user_s_files_are_not_replaced(cli, tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    assert "--force" in cli("generate", "network", "-o", tmp_path, expect=2).stderr
    assert contents(tmp_path) == {"labels.csv": "mine"}


@pytest.mark.parametrize(
    ("given", "words"), [(["shops"], "one of network, shop, facts"), (["shop", "--nodes", 3], "at least 500")]
)
def test_bad_arguments_are_named(cli, tmp_path, given, words):
    assert words in cli("generate", *given, "-o", tmp_path, expect=2).stderr
