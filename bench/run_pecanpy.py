"""PecanPy: its walks, then gensim on them. Reading the graph and compiling are left out of its rate."""

import json
import sys
import time

import numba
from pecanpy import pecanpy
from run_gensim import new_model, save

job = json.loads(sys.argv[1])
numba.set_num_threads(job["threads"])
graph = getattr(pecanpy, job["mode"])(p=job["p"], q=job["q"], workers=job["threads"])
graph.read_edg(job["edges"], weighted=False, directed=False)


def timed_walks(count: int, length: int) -> tuple[list[list[str]], float]:
    start = time.perf_counter()
    return graph.simulate_walks(count, length - 1), time.perf_counter() - start


compiling = 0.0
if "out" not in job:  # or the whole process is being timed, and nothing may be added to it
    timed_walks(1, 2)
    _, compiling = timed_walks(1, 2)  # it compiles its step again on every call
walks, walking = timed_walks(job["count"], 80)
model = new_model(job)
model.build_vocab(walks)
start = time.perf_counter()
steps, _ = model.train(walks, total_examples=len(walks), epochs=1)
print(json.dumps({"steps": steps, "seconds": max(0, walking - compiling) + time.perf_counter() - start}))
save(model, job)
