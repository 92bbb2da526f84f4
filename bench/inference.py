"""Withholds a tenth of a graph's nodes, infers them, and compares with retraining on the whole graph.

A graph's folder is as bench/quality.py describes; one with only edges.tsv.gz is timed and not scored. Further options
are passed on to `nbgraph train`. Times are of whole commands, and of their work alone: from the edges having been
read to the model having been stored. `--init` adds a run that starts from the smaller graph's model.
"""

import argparse
import gzip
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from peers import last_json, run_nbgraph

import nbgraph


def edges_of(path: Path) -> list[list[str]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [line.rstrip("\n").split("\t") for line in lines]


def write_parted(edges: list[list[str]], withheld: set[str], old: Path, new: Path) -> None:
    with old.open("w", encoding="utf-8") as old_file, new.open("w", encoding="utf-8") as new_file:
        for edge in edges:
            print(*edge, sep="\t", file=new_file if edge[0] in withheld or edge[-1] in withheld else old_file)


def timed(*arguments: Any) -> tuple[dict[str, Any], float, float]:
    start = time.perf_counter()
    report = run_nbgraph(*arguments)
    work = sum(seconds for phase, seconds in report["seconds"].items() if phase not in ("read", "compile", "wait"))
    return report, time.perf_counter() - start, work


def quality(model: Path, folder: Path, judge: Path | None) -> str:
    labels = folder / "labels.tsv.gz"
    if (folder / "test.tsv.gz").exists():
        known = "--filter", folder / "valid.tsv.gz", "--filter", folder / "test.tsv.gz"
        new, old = (run_nbgraph("eval", model, "--edges", model.parent / f"test-{each}.tsv", *known) for each in "no")
        return f"MRR {new['mrr']:.3f} on new nodes' test edges, {old['mrr']:.3f} on the others"
    if not labels.exists():
        return "not scored"
    if judge:
        run_nbgraph("export", model, model.with_suffix(".npz"))
        scores = last_json([sys.executable, judge, model.with_suffix(".npz"), labels])
    else:
        scores = run_nbgraph("eval", model, "--labels", labels)
    return f"Micro-F1 {scores['micro_f1']:.4f}, Macro-F1 {scores['macro_f1']:.4f}"


def mean_cosine(before: Path, after: Path) -> float:
    old = nbgraph.load(before)
    pair = [
        vectors / np.linalg.norm(vectors, axis=1)[:, None] for vectors in (old.vectors, nbgraph.load(after)[old.names])
    ]
    return float((pair[0] * pair[1]).sum(axis=1).mean())


def compare(folder: Path, scratch: Path, given: argparse.Namespace, options: list[str]) -> None:
    related = (folder / "train.tsv.gz").exists()
    whole = folder / ("train.tsv.gz" if related else "edges.tsv.gz")
    edges = edges_of(whole)
    names = sorted({edge[end] for edge in edges for end in (0, -1)})
    withheld = set(np.random.default_rng(given.seed).choice(names, len(names) // 10, replace=False).tolist())
    write_parted(edges, withheld, scratch / "old.tsv", scratch / "new.tsv")
    if related:
        write_parted(edges_of(folder / "test.tsv.gz"), withheld, scratch / "test-o.tsv", scratch / "test-n.tsv")
    threads = ["--threads", given.threads] if given.threads else []
    options = [
        *options,
        *threads,
        "--seed",
        given.seed,
        *["--method", "complex"] * (related and "--method" not in options),
    ]
    run_nbgraph("train", scratch / "old.tsv", "-o", scratch / "old", *options)
    _, command, work = timed("train", whole, "-o", scratch / "whole", *options)
    scores = quality(scratch / "whole", folder, given.judge)
    print(f"{folder.name}\n  retrained: {scores}; {command:.2f} s, work {work:.2f} s")
    runs = {"inferred": ["infer", scratch / "old", scratch / "new.tsv", *threads]}
    runs |= {"init": ["train", whole, "--init", scratch / "old", *options]} if given.init else {}
    for name, arguments in runs.items():
        report, its_command, its_work = timed(*arguments, "-o", scratch / name)
        if name == "init":
            remark = f"mean cosine with the old vectors {mean_cosine(scratch / 'old', scratch / name):.3f}"
        else:
            remark = f"{report['new_nodes']:,} new nodes, {report['unreached']:,} unreached"
        times = f"{its_command:.2f} s ({its_command / command:.0%}), work {its_work:.2f} s ({its_work / work:.0%})"
        print(f"  {name}: {quality(scratch / name, folder, given.judge)}; {times}; {remark}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--judge", type=Path, help="a script that scores an .npz against labels, in place of eval")
    parser.add_argument("--init", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    given, options = parser.parse_known_args()
    for folder in given.folders:
        with tempfile.TemporaryDirectory() as scratch:
            compare(folder, Path(scratch), given, options)


if __name__ == "__main__":
    main()
