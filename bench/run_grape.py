"""GRAPE's engine, ensmallen: DeepWalk with skip-gram."""

import json
import os
import sys
import time

import numpy as np

job = json.loads(sys.argv[1])
os.environ["RAYON_NUM_THREADS"] = str(job["threads"])
from ensmallen import Graph, models  # noqa: E402

columns = {"sources_column_number": 0, "destinations_column_number": 1, "edge_list_separator": "\t"}
graph = Graph.from_csv(directed=False, edge_path=job["edges"], edge_list_header=False, verbose=False, **columns)
shape = {"embedding_size": 128, "window_size": 5, "number_of_negative_samples": 5, "walk_length": 80}
model = models.SkipGram(**shape, iterations=job["count"], epochs=1, learning_rate=0.01, verbose=False)
start = time.perf_counter()
found = model.fit_transform(graph)[0]
seconds, vectors = time.perf_counter() - start, np.zeros((job["nodes"], 128), np.float32)
vectors[list(map(int, graph.get_node_names()))] = found
np.save(job["out"], vectors)
print(json.dumps({"steps": len(found) * job["count"] * 80, "seconds": seconds}))
