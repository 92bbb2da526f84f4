"""Gephi's Type column, which says of each edge whether it is directed."""

from nbgraph.io.tabular.fields import Fields
from nbgraph.io.tabular.reading import Reading


class Directions:
    """A graph is directed or not as a whole, so it is directed only if every edge is."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._edges = self._directed = 0

    def watch(self, types: Fields, edges: int) -> None:
        self._directed += sum(len(types.equal_to(word)) for word in ("Directed", "directed", "DIRECTED"))
        self._edges += edges

    def finish(self) -> None:
        if self._directed and self._directed == self._edges:
            self._reading.directed = True
        elif self._directed and self._reading.options.directed is None:
            self._reading.remarks.append("only some edges have the Type Directed (--directed would make all so)")
