"""An edge model's score: the relation's operator on one end, and then the comparator."""

from functools import cached_property
from typing import Self

import numpy as np

from nbgraph.evaluation.scoring import SIDES, Scorer
from nbgraph.model import Embedding
from nbgraph.options.operators import OPERATORS, operators_of
from nbgraph.system.blocks import groups


class EdgeScorer(Scorer):
    @classmethod
    def of(cls, model: Embedding) -> Self:
        return cls(model, model.options["comparator"], model.options.get("bias", False), ranks_self=True)

    @cached_property
    def _operators(self) -> list[str]:
        """Each relation's operator, or nothing if none does anything."""
        operators = operators_of(self.model.options, self.model.graph.relation_names)
        return operators * (set(operators) != {"none"})

    @property
    def is_inner_product(self) -> bool:
        return super().is_inner_product and not self._operators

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

    @np.errstate(invalid="ignore")
    def carried(self, vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """A relation that the model lacks does nothing."""
        for chosen in groups(kinds) if self._operators else ():
            relation, to_source = divmod(int(kinds[chosen[0]]), 2)
            if relation < len(self._operators):
                sides, operator = self.model.shared["relations"][relation], OPERATORS[self._operators[relation]]
                backwards = len(sides) == 1 and not to_source  # a single side applies to the target
                vectors[chosen] = operator.apply(sides[to_source % len(sides)], vectors[chosen], backwards)
        return vectors
