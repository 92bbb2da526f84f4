"""The `fastrp` package at its defaults, from an edge list of numbers to stored vectors."""

import json
import os
import sys

import numpy as np
import pandas as pd
from scipy import sparse

job = json.loads(sys.argv[1])
os.environ["RAYON_NUM_THREADS"] = str(job["threads"])

import fastrp  # noqa: E402

sources, targets = pd.read_csv(job["edges"], sep="\t", header=None).to_numpy().T
matrix = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (job["nodes"],) * 2)
vectors = fastrp.fit_csr(matrix.indptr, matrix.indices, matrix.data, job["nodes"], 128, seed=0)
np.save(job["out"], np.asarray(vectors, np.float32))
print(json.dumps({}))
