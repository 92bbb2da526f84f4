"""Figures that a trainer adds up until it is asked. A GPU keeps its own, so that a launch need not wait for them."""


class KeepsTotals:
    _totals: list[float]

    def _add(self, *figures: float) -> None:
        self._totals = [total + figure for total, figure in zip(self._totals, figures, strict=True)]

    def take_totals(self) -> list[float]:
        """Return the totals since the last call."""
        totals, self._totals = self._totals, [0.0] * len(self._totals)
        return totals
