"""Labelling nodes: `classify` beside a plain logistic regression on the same vectors.

Each folder holds edges.tsv.gz, any features.tsv.gz, and the labels in train.tsv.gz and test.tsv.gz. With no folder, it
times `classify` beside `train` on a generated graph.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import measured, nbgraph_command
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import nbgraph


def judge(folder: Path, seed: int) -> tuple[float, ...]:
    features = folder / "features.tsv.gz"
    model = nbgraph.train(folder / "edges.tsv.gz", features=features if features.exists() else None, seed=seed)
    train, test = (pd.read_csv(folder / f"{name}.tsv.gz", sep="\t", dtype=str) for name in ("train", "test"))
    plain = LogisticRegression(max_iter=1000).fit(model[train.node], train.label).score(model[test.node], test.label)
    found = model.classify(train)
    places = pd.Index(found.names).get_indexer(test.node)
    labels, confidences = found.labels[places], found.confidences[places]
    figures = plain, np.mean(labels == test.label), confidences.mean(), found.report["expected"]
    if found.report["labels"] > 2:
        return figures
    return *figures, roc_auc_score(test.label == labels[0], np.where(labels == labels[0], confidences, 1 - confidences))


def timed(nodes: int, scratch: Path, options: list[str]) -> None:
    """Label a fiftieth of a graph of 20 communities, in which each node has 10 edges."""
    random, size = np.random.default_rng(0), nodes // 20
    sources = np.arange(nodes).repeat(5)
    inside = sources // size * size + random.integers(size, size=len(sources))
    targets = np.where(random.random(len(sources)) < 0.5, inside, random.integers(nodes, size=len(sources)))
    pd.DataFrame({"source": sources, "target": targets}).to_csv(scratch / "edges.csv", index=False)
    known = random.choice(nodes, nodes // 50, replace=False)
    pd.DataFrame({"node": known, "label": known // size}).to_csv(scratch / "labels.csv", index=False)
    train = "train", scratch / "edges.csv", "-o", scratch / "model"
    classify = "classify", scratch / "model", "--labels", scratch / "labels.csv", "-o", scratch / "found.csv"
    for command in train, classify:
        _, seconds, peak = measured(nbgraph_command(*command, *options))
        print(f"{command[0]}: {seconds:.0f} s, {peak / 1e6:,.0f} MB", flush=True)
    found = pd.read_csv(scratch / "found.csv").query("node not in @known")
    print(f"accuracy {np.mean(found.label == found.node // size):.3f}, mean confidence {found.confidence.mean():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="to generate")
    given, options = parser.parse_known_args()
    if not given.folders:
        with tempfile.TemporaryDirectory() as scratch:
            return timed(given.nodes, Path(scratch), options)
    print("graph\tplain regression\tclassify\tmean confidence\texpected\tAUC")
    for folder in given.folders:
        print(folder.name, *(f"{each:.3f}" for each in judge(folder, given.seed)), sep="\t", flush=True)


if __name__ == "__main__":
    main()
