"""Trains at the defaults on public graphs and scores the result. Further options are passed on to `nbgraph train`.

A graph's folder holds edges.tsv.gz and labels.tsv.gz, or train.tsv.gz, valid.tsv.gz and test.tsv.gz. Labels are
scored with half of the nodes labelled, and with 20 labels a class.
"""

import argparse
import tempfile
import time
from pathlib import Path

from label_shares import few_share
from peers import run_nbgraph

import nbgraph
from nbgraph.io.nodes.labels import read_labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folders", nargs="+", type=Path)
    given, options = parser.parse_known_args()
    for folder in given.folders:
        if (folder / "labels.tsv.gz").exists():
            edges, against, figures = "edges.tsv.gz", ["--labels", folder / "labels.tsv.gz"], ["micro_f1", "macro_f1"]
        else:
            against = ["--edges", folder / "test.tsv.gz", "--filter", folder / "valid.tsv.gz"]
            edges, figures = "train.tsv.gz", ["mrr", "hits_at_10"]
        with tempfile.TemporaryDirectory() as model:
            start = time.perf_counter()
            report = run_nbgraph("train", folder / edges, "-o", model, *options)
            trained = time.perf_counter()
            scores = run_nbgraph("eval", model, *against)
            evaluated = time.perf_counter()
            if "--labels" in against:
                truth = read_labels(folder / "labels.tsv.gz", nbgraph.load(model).graph.nodes).truth
                few = run_nbgraph("eval", model, *against, "--train-share", few_share(truth))
                scores["few_micro_f1"], figures = few["micro_f1"], [*figures, "few_micro_f1"]
        print(
            f"{folder.name} {' '.join(options)}: {', '.join(f'{name} {scores[name]:.3f}' for name in figures)}; "
            f"train {trained - start:.1f} s at {report['samples'] / report['seconds']['train']:,.0f} samples/s, "
            f"eval {evaluated - trained:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
