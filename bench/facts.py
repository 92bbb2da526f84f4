"""The seconds that ComplEx takes to reach an MRR, beside PyKEEN's.

A graph's folder is as bench/quality.py describes. PyKEEN trains until it matches nbgraph's default, or for `--minutes`.
nbgraph then trains for ever more epochs, until it matches the best that PyKEEN reached.
"""

import argparse
import gzip
import random
import tempfile
from pathlib import Path
from typing import Any

from peers import measured, nbgraph_command, run_nbgraph, run_peer, version_of

JUDGED = 3000  # validation edges
PYKEEN = {"dim": 256, "lr": 0.1, "l2": 0.0, "negatives": 0, "batch_size": 1024}  # with no negatives, against all nodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--threads", type=int, default=2)
    for name, usual in PYKEEN.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(usual), default=usual, help="PyKEEN's")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train, valid, test, judged = (Path(scratch, f"{name}.tsv") for name in ("train", "valid", "test", "judged"))
        for path in train, valid, test:
            path.write_bytes(gzip.decompress((given.folder / f"{path.name}.gz").read_bytes()))
        lines = valid.read_bytes().splitlines(keepends=True)
        judged.write_bytes(b"".join(random.Random(0).sample(lines, count := min(JUDGED, len(lines)))))

        def ours(*options: Any) -> tuple[float, float]:
            model, usual = (
                Path(scratch, "model"),
                ["--method", "complex", "--no-paths", "--threads", given.threads, "--seed", 0],
            )
            _, seconds, _ = measured(nbgraph_command("train", train, "-o", model, "--force", *usual, *options))
            return seconds, run_nbgraph("eval", model, "--edges", judged, "--filter", valid, "--filter", test)["mrr"]

        ours("--epochs", 1)  # compiles
        seconds, mrr = ours()
        print(f"nbgraph's default: MRR {mrr:.3f} in {seconds:.1f} s", flush=True)
        job = {"train": str(train), "judged": str(judged), "known": [str(valid), str(test)], "judged_edges": count}
        job |= {"mrr": mrr, "seconds": 60 * given.minutes, "threads": given.threads}
        curve = run_peer("pykeen", **job, **{name: getattr(given, name) for name in PYKEEN})["curve"]
        best = max(curve, key=lambda epoch: epoch["mrr"])
        print(f"PyKEEN {version_of('pykeen')} by epoch:", ", ".join(f"{epoch['mrr']:.3f}" for epoch in curve))
        for epochs in 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128:
            seconds, mrr = ours("--epochs", epochs)
            if mrr >= best["mrr"]:
                times = f"PyKEEN {best['seconds']:.0f} s, nbgraph {seconds:.1f} s ({epochs} epochs, {mrr:.3f})"
                print(f"To MRR {best['mrr']:.3f}: {times}: {best['seconds'] / seconds:.0f}x")
                return
        print(f"nbgraph did not reach PyKEEN's {best['mrr']:.3f}")


if __name__ == "__main__":
    main()
