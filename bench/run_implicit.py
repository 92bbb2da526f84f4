"""implicit's ALS, from an edge list to a stored model. Given `listed`, it lists that model's best 20 items a user, and
given `users`, it times that for so many users one at a time, and for all at once.
"""

import json
import sys
import time
from contextlib import nullcontext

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
report = {}
if "users" in job:
    model, laps = AlternatingLeastSquares.load(job["model"]), []
    model.num_threads = job["threads"]
    for asked in (*range(job["users"]), np.arange(len(users))):
        known, start = matrix[asked], time.perf_counter()
        with threadpool_limits(job["threads"], "blas") if np.ndim(asked) else nullcontext():  # at its quickest
            model.recommend(asked, known, N=20)
        laps.append(time.perf_counter() - start)
    report = {"one": np.median(laps[:-1]), "all": laps[-1]}
elif "listed" in job:
    best, _ = AlternatingLeastSquares.load(job["model"]).recommend(np.arange(len(users)), matrix, N=20)
    pd.DataFrame({0: users.repeat(20), 1: items[best.ravel()]}).to_csv(
        job["listed"], sep="\t", header=False, index=False
    )
else:
    settings = {"factors": 128, "regularization": 30, "alpha": 30, "iterations": 15}
    model = AlternatingLeastSquares(**settings, num_threads=job["threads"], random_state=job["seed"])
    model.fit(matrix, show_progress=False)
    model.save(job["model"])
print(json.dumps(report))
