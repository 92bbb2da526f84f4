"""What a picture or a map shows."""

from dataclasses import dataclass

import numpy as np

COLOURS = (
    *("#2b6cb8", "#f08a1c", "#2f9e55", "#d83a3a", "#8d5fc7", "#1fb5c9"),
    *("#e874b8", "#8a5a3c", "#b5b820", "#1b2f66", "#8fd694", "#7a1240"),
)
OTHER, UNLABELLED = -1, -2  # the groups with no colour of their own
_GREYS = {OTHER: ("other", "#a6a6a6"), UNLABELLED: ("no label", "#dcdcdc")}


@dataclass(frozen=True, eq=False)
class Scene:
    title: str
    points: np.ndarray  # an (x, y) row each
    groups: np.ndarray  # for each point, an index into COLOURS and `legend`, or OTHER or UNLABELLED
    legend: list[str]  # empty if all points are alike
    names: list[str]
    details: list[str]  # each point's type and labels
    loss: np.ndarray  # evenly spaced over the run
    epochs: float | None

    @property
    def present(self) -> list[int]:
        """The groups that have points, in the legend's order."""
        return sorted(np.unique(self.groups).tolist(), key=lambda group: (group < 0, abs(group)))

    def entry(self, group: int) -> tuple[str, str]:
        """Return a group's name and colour."""
        return _GREYS[group] if group < 0 else (self.legend[group] if self.legend else "", COLOURS[group])
