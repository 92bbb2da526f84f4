"""implicit's ALS, from an edge list to a stored model. Given `listed`, it lists that model's best 20 items a user."""

import json
import sys

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

job = json.loads(sys.argv[1])
threadpool_limits(1, "blas")  # as implicit asks: it has threads of its own
edges = pd.read_csv(job["edges"], sep="\t", header=None, dtype=str)
(rows, users), (columns, items) = pd.factorize(edges[0]), pd.factorize(edges[1])
matrix = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
if "listed" in job:
    best, _ = AlternatingLeastSquares.load(job["model"]).recommend(np.arange(len(users)), matrix, N=20)
    pd.DataFrame({0: users.repeat(20), 1: items[best.ravel()]}).to_csv(
        job["listed"], sep="\t", header=False, index=False
    )
else:
    settings = {"factors": 128, "regularization": 30, "alpha": 30, "iterations": 15}
    model = AlternatingLeastSquares(**settings, num_threads=job["threads"], random_state=job["seed"])
    model.fit(matrix, show_progress=False)
    model.save(job["model"])
print("{}")
