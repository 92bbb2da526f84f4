"""PyKEEN's ComplEx, trained until it reaches a validation MRR or its time is up. Only training is timed."""

import json
import sys
import time
from typing import Any

import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx
from pykeen.regularizers import LpRegularizer
from pykeen.training import LCWATrainingLoop, SLCWATrainingLoop
from pykeen.triples import TriplesFactory


def main(job: dict[str, Any]) -> list[dict[str, float]]:
    torch.set_num_threads(job["threads"])
    train = TriplesFactory.from_path(job["train"], create_inverse_triples=True)
    names = {"entity_to_id": train.entity_to_id, "relation_to_id": train.relation_to_id}
    judged, *known = (TriplesFactory.from_path(path, **names).mapped_triples for path in (job["judged"], *job["known"]))
    regularizer = LpRegularizer(weight=job["l2"], p=2) if job["l2"] else None
    model = ComplEx(
        triples_factory=train,
        embedding_dim=job["dim"] // 2,
        loss="crossentropy",
        regularizer=regularizer,
        entity_initializer=_small,
        relation_initializer=_small,
        random_seed=0,
    )
    optimizer = torch.optim.Adagrad(model.get_grad_params(), lr=job["lr"])
    drawn = {"negative_sampler_kwargs": {"num_negs_per_pos": job["negatives"]}} if job["negatives"] else {}
    loop = (SLCWATrainingLoop if drawn else LCWATrainingLoop)(
        model=model, triples_factory=train, optimizer=optimizer, automatic_memory_optimization=False, **drawn
    )
    curve, seconds = list[dict[str, float]](), 0.0
    while seconds < job["seconds"] and not (curve and curve[-1]["mrr"] >= job["mrr"]):
        start, epochs = time.perf_counter(), len(curve) + 1
        loop.train(train, epochs, job["batch_size"], continue_training=epochs > 1, use_tqdm=False)
        seconds += time.perf_counter() - start
        filters = [train.mapped_triples, *known]
        ranks = RankBasedEvaluator().evaluate(model, judged, 256, use_tqdm=False, additional_filter_triples=filters)
        # An edge with an unseen node is a miss, as it is to nbgraph.
        curve.append({"seconds": seconds, "mrr": ranks.get_metric("mrr") * len(judged) / job["judged_edges"]})
    return curve


def _small(rows: torch.Tensor) -> torch.Tensor:
    return torch.nn.init.normal_(rows, std=1e-3)


if __name__ == "__main__":
    print(json.dumps({"curve": main(json.loads(sys.argv[1]))}))
