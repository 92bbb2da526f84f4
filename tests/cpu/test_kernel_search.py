import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbgraph.search.cpu import PANEL, Form, QueryBatch, search, unpack
from nbgraph.search.top_k import EVERY_NODE, NO_FLOOR, packed
from nbgraph.system.blocks import Spans

FIRST = 3


def catalog_of(lifted, form=None, nodes=None):
    nodes = FIRST + np.arange(len(lifted)) if nodes is None else nodes
    return packed(FIRST, lifted.astype(np.float32), nodes, form or Form(), np.zeros)


def spans_of(mask, values=None):
    lines, nodes = np.nonzero(mask)
    arrays = [] if values is None else [values[mask].astype(np.float32)]
    return Spans.between(np.searchsorted(lines, np.arange(len(mask) + 1)), (FIRST + nodes).astype(np.int32), *arrays)


def found(catalog, queries, k, form=None, limits=EVERY_NODE, floor=NO_FLOOR, known=None, terms=None):
    none, heaps = Spans.none(len(queries)), np.empty((len(queries), k), np.int64)
    asked = QueryBatch(
        queries.astype(np.float32), np.full(len(queries), -1, np.int32), known or none, terms or none, heaps
    )
    search(catalog, form or Form(), limits, floor, asked)
    nodes, scores = np.empty(heaps.shape, np.int32), np.empty(heaps.shape, np.float32)
    unpack(heaps, nodes, scores)
    return nodes, scores


def assert_best(result, scores, k):
    """The twin: sort all the scores."""
    scores = np.pad(scores.astype(np.float32), [(0, 0), (0, k)], constant_values=-np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(scores, order, axis=1)
    assert result[1] == pytest.approx(best, rel=1e-6, abs=0)
    assert np.array_equal(result[0], np.where(best > -np.inf, FIRST + order, -1))


def drawn(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(float)


@given(st.integers(1, 200), st.integers(1, 12), st.integers(1, 40), st.integers(1, 30), st.integers(0, 99))
def test_the_best_match_their_twin_with_terms_and_filters(count, lines, floats, k, seed):
    random = np.random.default_rng(seed)
    lifted = (drawn(seed, count, floats) * 2.0 ** random.integers(-12, 12, (count, 1)))[
        random.integers(count, size=count)
    ]
    queries, terms = drawn(seed + 1, lines, floats), drawn(seed + 2, lines, count)
    known, has_term, barred = (random.random(shape) < 0.2 for shape in (terms.shape, terms.shape, FIRST + count))
    listed = np.flatnonzero(~barred).astype(np.int32) if seed % 3 == 0 else EVERY_NODE.listed
    limits = EVERY_NODE._replace(barred=barred, listed=listed)
    result = found(
        catalog_of(lifted), queries, k, limits=limits, known=spans_of(known), terms=spans_of(has_term, terms)
    )
    assert_best(result, np.where(known | barred[FIRST:], -np.inf, queries @ lifted.T + terms * has_term), k)


@pytest.mark.parametrize("lines", [1, 7])
def test_scores_closer_than_int16_can_tell_are_still_in_order(lines):
    lifted = (drawn(0, 1, 64) + 1e-5 * drawn(1, 500, 64)).astype(np.float32).astype(float)
    assert_best(found(catalog_of(lifted), queries := drawn(2, lines, 64), 10), queries @ lifted.T, 10)


@pytest.mark.parametrize("rooted", [False, True])
@pytest.mark.parametrize("offset", [0, 300])
def test_distances_match_their_twin_far_from_the_origin_too(rooted, offset):
    anchors, points = ((drawn(seed, count, 6) + offset).astype(np.float32) for seed, count in ((0, 7), (1, 300)))
    own, theirs = drawn(2, 7), drawn(3, 300)
    queries = np.column_stack([2 * anchors, -(anchors**2).sum(axis=1), -np.ones(7), own, np.ones(7)])
    lifted = np.column_stack([points, np.ones(300), (points**2).sum(axis=1), np.ones(300), theirs])
    squares, form = ((anchors[:, None].astype(float) - points) ** 2).sum(axis=2), Form(6, rooted)
    expected = own[:, None] + theirs - (np.sqrt(squares) if rooted else squares)
    assert_best(found(catalog_of(lifted, form), queries, 5, form), expected, 5)


def test_nothing_under_the_floor_is_kept():
    scores = (queries := drawn(0, 6, 8)) @ (lifted := drawn(1, 100, 8)).T
    assert_best(found(catalog_of(lifted), queries, 20, floor=4.0), np.where(scores >= 4, scores, -np.inf), 20)


def test_only_the_lists_whose_centres_score_best_are_searched():
    lifted, queries, centres = drawn(0, 5 * PANEL, 8), drawn(1, 6, 8), drawn(2, 5, 8)
    order = np.random.default_rng(0).permutation(len(lifted))
    catalog = catalog_of(lifted, nodes=FIRST + order)._replace(centres=centres.astype(np.float32), starts=np.arange(6))
    is_near = (queries @ centres.T).argsort(axis=1).argsort(axis=1) >= 3
    expected = np.where(is_near[:, np.argsort(order) // PANEL], queries @ lifted.T, -np.inf)
    assert_best(found(catalog, queries, 10, limits=EVERY_NODE._replace(probes=2)), expected, 10)
