"""PyTorch-BigGraph at its fastest: dynamic relations, no evaluation, a warm worker a core, only the training timed."""

import json
import logging
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from torchbiggraph.config import parse_config
from torchbiggraph.train import train


class Timings(logging.Handler):
    """Its log is the only place where it tells training apart from loading and saving."""

    def __init__(self) -> None:
        super().__init__()
        self.last: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"Processed (\d+) edges in ([\d.]+) s", record.getMessage()):
            self.last = {"edges": int(found[1]), "seconds": float(found[2])}


def write_edges(folder: Path, triples: np.ndarray) -> str:
    folder.mkdir()
    with h5py.File(folder / "edges_0_0.h5", "w") as file:
        file.attrs["format_version"] = 1
        file["lhs"], file["rel"], file["rhs"] = triples.T
    return str(folder)


def config_of(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    triples = np.loadtxt(job["triples"], np.int64, ndmin=2)
    (folder / "entity_count_all_0.txt").write_text(str(triples[:, ::2].max() + 1))
    (folder / "dynamic_rel_count.txt").write_text(str(triples[:, 1].max() + 1))
    # The workers are still importing torch during the first path, so only the second counts.
    paths = [write_edges(folder / "warm", triples[: len(triples) // 10 + 1]), write_edges(folder / "timed", triples)]
    return {
        "entity_path": str(folder),
        "edge_paths": paths,
        "checkpoint_path": str(folder / "model"),
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}],
        "dynamic_relations": True,
        "global_emb": False,
        "comparator": "dot",
        "loss_fn": "softmax",
        "lr": 0.1,
        "eval_fraction": 0,
        "hogwild_delay": 0,
        **job["settings"],
    }


def plain_config_of(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    """For a graph with no relations, with each edge both ways."""
    ends = np.loadtxt(job["edges"], np.int64, ndmin=2)
    (folder / "entity_count_all_0.txt").write_text(str(job["nodes"]))
    triples = np.insert(np.vstack([ends, ends[:, ::-1]]), 1, 0, axis=1)
    return {
        "entity_path": str(folder),
        "edge_paths": [write_edges(folder / "edges", triples)],
        "checkpoint_path": str(folder / "model"),
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "none"}],
        **{"dimension": 128, "global_emb": False, "comparator": "dot", "loss_fn": "softmax", "lr": 0.02},
        **{"num_epochs": max(3, min(30, 3_000_000 // len(triples))), "workers": job["threads"]},
        **{"eval_fraction": 0, "hogwild_delay": 0},
    }


if __name__ == "__main__":  # its workers import this file again
    timings, logger = Timings(), logging.getLogger("torchbiggraph")
    logger.addHandler(timings)
    logger.setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        job = json.loads(sys.argv[1])
        train(parse_config((plain_config_of if "out" in job else config_of)(job, Path(scratch))))
        for path in Path(scratch, "model").glob("embeddings_all_0.*") if "out" in job else ():
            with h5py.File(path) as file:
                np.save(job["out"], file["embeddings"][()])
    print(json.dumps(timings.last))
