"""Cleora at its defaults, but for the length of the vectors."""

import json
import sys
import time

import numpy as np
import pycleora

job = json.loads(sys.argv[1])
with open(job["edges"]) as lines:  # noqa: PTH123
    edges = [line.strip().replace("\t", " ") for line in lines]
graph = pycleora.SparseMatrix.from_iterator(iter(edges), "complex::reflexive::node", num_workers=job["threads"])
start = time.perf_counter()
found = pycleora.embed(graph, 128, num_workers=job["threads"])
seconds, vectors = time.perf_counter() - start, np.zeros((job["nodes"], 128), np.float32)
vectors[list(map(int, graph.entity_ids))] = found
np.save(job["out"], vectors)
print(json.dumps({"edges": len(edges) * pycleora.DEFAULT_NUM_ITERATIONS, "seconds": seconds}))
