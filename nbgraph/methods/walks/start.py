"""Training on from a walk model."""

import numpy as np

from nbgraph.methods.walks.alignment import ROWS, VECTORS
from nbgraph.model import Embedding
from nbgraph.nodes import UNKNOWN
from nbgraph.system.blocks import gather
from nbgraph.system.budget import allowed
from nbgraph.training.plan import Plan
from nbgraph.updating.start import WarmStart

_ANCHORS_A_FLOAT, _MOST_ANCHOR_BYTES = 64, 64e6


class WalkStart(WarmStart):
    """Also notes where some of the old vectors were, so that the new ones can be turned to lie alike."""

    def __init__(self, model: Embedding, plan: Plan) -> None:
        super().__init__(model, plan)
        dim, known = plan.options.dim, np.flatnonzero(self.old_rows != UNKNOWN)
        affordable = int(min(allowed() / 32, _MOST_ANCHOR_BYTES)) // (4 * dim)
        count = min(len(known), _ANCHORS_A_FLOAT * dim, max(dim, affordable))
        rows = np.sort(np.random.default_rng(plan.options.seed).choice(known, count, replace=False))
        self.anchors = {ROWS: rows, VECTORS: gather(model.vectors, self.old_rows[rows])}
