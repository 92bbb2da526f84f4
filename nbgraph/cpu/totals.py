"""Figures that a trainer adds up until it is asked. A GPU keeps its own, so that a launch need not wait for them."""


class Totals:
    def __init__(self, count: int) -> None:
        self._sums = [0.0] * count

    def add(self, *figures: float) -> None:
        self._sums = [total + figure for total, figure in zip(self._sums, figures, strict=True)]

    def take(self) -> list[float]:
        sums, self._sums = self._sums, [0.0] * len(self._sums)
        return sums
