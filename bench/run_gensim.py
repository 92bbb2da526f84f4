"""gensim at its fastest: walks ready in a file, no subsampling, and only the training timed.

Given edges instead, it first makes the walks with NumPy.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec


def write_walks(edges: str, count: int, path: Path) -> str:
    ends, random = np.loadtxt(edges, np.int64, ndmin=2), np.random.default_rng()
    sources, targets = np.vstack([ends, ends[:, ::-1]]).T
    neighbors, degrees = targets[np.argsort(sources)], np.bincount(sources)
    firsts, names = np.cumsum(degrees) - degrees, np.arange(len(degrees)).astype(str).astype(object)
    with path.open("w") as file:
        for _ in range(count):
            steps = [random.permutation(np.flatnonzero(degrees))]
            for _ in range(79):
                steps.append(neighbors[firsts[steps[-1]] + random.integers(degrees[steps[-1]])])
            file.writelines(" ".join(walk) + "\n" for walk in names[np.transpose(steps)].tolist())
    return str(path)


def save(model: Word2Vec, job: dict) -> None:
    if "out" in job:
        vectors = np.zeros((job["nodes"], 128), np.float32)
        vectors[list(map(int, model.wv.index_to_key))] = model.wv.vectors
        np.save(job["out"], vectors)


def new_model(job: dict) -> Word2Vec:
    return Word2Vec(sg=1, vector_size=128, window=5, negative=5, sample=0, min_count=0, workers=job["threads"])


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    walks = job.get("walks") or write_walks(job["edges"], job["count"], Path(job["out"]).with_suffix(".txt"))
    model = new_model(job)
    model.build_vocab(corpus_file=walks)
    start = time.perf_counter()
    steps, _ = model.train(corpus_file=walks, total_words=model.corpus_total_words, epochs=1)
    seconds = time.perf_counter() - start
    save(model, job)
    print(json.dumps({"steps": steps, "seconds": seconds}))
