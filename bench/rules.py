"""What an edge model's ranker gains and costs on a knowledge graph. Further options are passed on to `nbgraph train`.

The graph's folder holds train.tsv.gz, valid.tsv.gz and test.tsv.gz.
"""

import argparse
import gzip
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import run_nbgraph

import nbgraph
from nbgraph.metrics.classification import pair_figures

PREDICTIONS, PAIRS, BINS = 200, 2000, 10


def facts_in(path: Path) -> np.ndarray:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return np.array([line.rstrip("\n").split("\t") for line in lines])


def milliseconds(model: nbgraph.Model, facts: np.ndarray, paths: bool) -> float:
    """Return the median time of one prediction."""
    times = []
    for source, relation, _ in facts[:PREDICTIONS]:
        start = time.perf_counter()
        model.predict(source, relation=relation, paths=paths)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def with_false_ones(true: np.ndarray, known: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Append facts that are not `known`, made by swapping one end for that of a known fact of the same relation."""
    false, every = true.copy(), set(map(tuple, known))
    for relation in np.unique(true[:, 1]):
        rows, donors = np.flatnonzero(true[:, 1] == relation), known[known[:, 1] == relation]
        ends = random.choice([0, 2], len(rows))
        false[rows, ends] = donors[random.integers(len(donors), size=len(rows)), ends]
    return np.vstack([true, [fact for fact in false if tuple(fact) not in every]])


def judge_probabilities(model: nbgraph.Model, facts: np.ndarray, is_true: np.ndarray) -> str:
    """Give the AUROC by probability and by the vectors' score, and the expected calibration error in an even mix."""
    sources, relations, targets = facts.T
    chances, raw = (model.score(sources, targets, relations, probability=on, paths=on) for on in (True, False))
    weights = np.where(is_true, 0.5 / is_true.sum(), 0.5 / (~is_true).sum())
    error = np.abs(np.bincount((chances * BINS).astype(int).clip(max=BINS - 1), weights * (chances - is_true))).sum()
    aurocs = (pair_figures(each, is_true)["auroc"] for each in (chances, raw))
    return "AUROC {:.3f} by probability, {:.3f} by the vectors; calibration error {:.3f}".format(*aurocs, error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--with-valid", action="store_true", help="pass the validation file to training")
    parser.add_argument("--keep", type=Path, help="store the model here")
    given, options = parser.parse_known_args()
    train, valid, test = (given.folder / f"{name}.tsv.gz" for name in ("train", "valid", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or scratch
        options = ["--method", "complex", *options, *["--valid", valid] * given.with_valid]
        seconds = run_nbgraph("train", train, "-o", folder, *options)["seconds"]
        print(f"train {sum(seconds.values()):.0f} s, of which the ranker {seconds['ranker']:.0f} s", flush=True)
        model, random = nbgraph.load(folder), np.random.default_rng(0)
        facts = random.permutation([fact for fact in facts_in(test) if fact[0] in model and fact[2] in model])
        for paths in True, False:
            start = time.perf_counter()
            figures = run_nbgraph("eval", folder, "--edges", test, "--filter", valid, *["--no-paths"] * (not paths))
            times = (
                f"eval {time.perf_counter() - start:.0f} s, one prediction {milliseconds(model, facts, paths):.1f} ms"
            )
            print(f"{'ranker' if paths else 'vectors'}: MRR {figures['mrr']:.4f}; {times}")
        known = np.vstack(list(map(facts_in, (train, valid, test))))
        known = known[np.isin(known[:, ::2], model.names).all(axis=1)]
        mixed = with_false_ones(facts[:PAIRS].astype(known.dtype), known, random)
        print(judge_probabilities(model, mixed, np.arange(len(mixed)) < len(facts[:PAIRS])), flush=True)


if __name__ == "__main__":
    main()
