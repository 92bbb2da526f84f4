"""A chunk's scores, with a column for each query.

With queries along the SIMD lanes, every step from a product to a loss and back is lane by lane.
"""

from typing import NamedTuple

from nbgraph.cpu.jit import helper


class Scores(NamedTuple):
    """Each vector in play has an entry, and each row of scores but the first is a negative.

    Entries come in bands. The first holds the queries. Each further band has a vector for each query and gives one
    row: the queries' own nodes, if those are negatives, and then their true answers. Drawn negatives follow the
    answers at once. The remaining rows each score one entry against every query.
    """

    address: int
    stride: int  # bytes from row to row
    queries: int
    rows: int
    band: int  # entries from one band to the next
    paired: int  # rows that come from a band: the answers' is row 0, and any other row 1
    first_shared: int  # the entry in the row after those: an answer, if the batch serves as negatives


@helper
def band_of(scores: Scores, row: int) -> int:
    """Return the first entry of a paired row."""
    return (scores.paired - row) * scores.band


@helper
def entry_of(scores: Scores, row: int) -> int:
    """Return the one entry of any later row."""
    return scores.first_shared + row - scores.paired
