import logging

import pytest


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="edges.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return to_file


@pytest.fixture
def notes(caplog):
    caplog.set_level(logging.INFO, "nbgraph")
    return caplog
