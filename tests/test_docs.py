import re
import tomllib
from pathlib import Path

import pytest

from nbgraph.options.resolve import resolve, split

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(ROOT / "docs" / "python.md", "python")), {})
    assert (tmp_path / "people.npz").exists()


def test_the_sampling_example_runs():
    exec("\n".join(examples(ROOT / "docs" / "features.md", "python")), {})


def test_the_config_example_is_valid():
    (config,) = examples(ROOT / "docs" / "models.md", "toml")
    assert resolve(split(tomllib.loads(config))[1]).entities["query"]["featurized"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
