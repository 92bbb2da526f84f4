"""A search whose screening a GPU does. Its shortlists are scored in full on the host, so the result is the CPU's."""

from typing import Any

import numpy as np

from nbgraph.cpu.search import Catalog, Form, Limits, Questions, rescore, screened_columns, search

_SPARE = 16  # in a shortlist, so that near ties seldom leave its last place in doubt
_LONGEST = 1024  # since each newcomer to a list looks through all of it


def search_on(screen: Any, catalog: Catalog, form: Form, limits: Limits, floor: float | None, asked: Questions) -> None:
    """Do what `cpu.search.search` does."""
    length, rows = asked.best.shape[1] + _SPARE, slice(catalog.first, catalog.first + len(catalog.lifted))
    if len(limits.listed) or length > _LONGEST:
        return search(catalog, form, limits, floor, asked)
    queries, before = asked.lifted[:, : screened_columns(asked.lifted.shape[1], form)], asked.best.copy()
    found = screen.shortlists(queries, catalog.lifted, limits.barred[rows], _skipped(asked, rows), length)
    if len(doubtful := rescore(catalog, form, limits, floor, asked, *found)):
        again = asked._replace(best=before).take(doubtful)
        search(catalog, form, limits, floor, again)
        asked.best[doubtful] = again.best


def _skipped(asked: Questions, rows: slice) -> np.ndarray:
    """Return the flat positions of the nodes that are no answers, or that are scored in full anyway."""
    own = np.arange(len(asked.anchors)), asked.anchors
    lines, nodes = map(np.concatenate, zip(own, asked.known.flat(), asked.terms.flat(), strict=True))
    inside = (nodes >= rows.start) & (nodes < rows.stop)
    return np.unique(lines[inside].astype(np.int64) * (rows.stop - rows.start) + (nodes[inside] - rows.start))
