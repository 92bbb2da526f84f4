"""An edge model's score: the relation's operator on one end, and then the comparator."""

from functools import cached_property

import numpy as np

from nbgraph.evaluation.scoring import SIDES, Scorer
from nbgraph.options.operators import OPERATORS, operators_of
from nbgraph.system.blocks import groups


class EdgeScorer(Scorer):
    @cached_property
    def _operators(self) -> list[str]:
        """Each relation's operator, or nothing if none does anything."""
        operators = operators_of(self.model.options, self.model.graph.relation_names)
        return operators * (set(operators) != {"none"})

    @property
    def moves_candidates(self) -> bool:
        return bool(self._operators) and self.side == "target" and self.model.shared["relations"].shape[1] == 1

    @np.errstate(invalid="ignore")  # the caller reports what is not finite
    def apply_relations(self, vectors: np.ndarray, relations: np.ndarray) -> None:
        for chosen in groups(relations) if self._operators else ():
            relation = int(relations[chosen[0]])
            sides = self.model.shared["relations"][relation]
            parameters = sides[SIDES.index(self.side) % len(sides)].astype(float)
            vectors[chosen] = OPERATORS[self._operators[relation]].apply(parameters, vectors[chosen])
