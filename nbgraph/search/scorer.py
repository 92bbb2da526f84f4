"""The score that a model gives an edge, from the vectors of its two ends.

A query holds one end of an edge fixed, the *anchor*, and ranks *candidates* for the other end, which `side` names.
Both ends are first *lifted*: any relation is applied, and a few columns are added for distances and biases, so that
the score is the inner product of the two lifted vectors, and many scores are one matrix product.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nbgraph.backends.gpus import open_gpu
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.options.training import gpu_numbers
from nbgraph.search.candidates import PairIndex, Queries, Types, Visitors, are_possible, ends, relation_types
from nbgraph.search.names import is_seen
from nbgraph.system.blocks import Spans, gather, groups, normalize, row_blocks, slices
from nbgraph.system.budget import affordable, allowed
from nbgraph.system.machine import usable_cores
from nbgraph.system.parallel import Parallel
from nbgraph.times import usual_range

if TYPE_CHECKING:
    from nbgraph.backends.device import Device

SIDES = ("target", "source")  # in the order of a relation's parameters
NODE_BYTES = 32  # while ranking: the index of names, lists of candidates, degrees
_FEWEST_FLOATS, _MOST_FLOATS = 1 << 18, 1 << 21  # in a block of vectors
_SOFTMAX_FLOATS = 1 << 23  # of the nodes that a softmax is over; a larger type is sampled
_SCORES_AT_ONCE = 1 << 21
QUERIES_A_TASK, _MOST_QUERIES = 32, 2048  # whose terms one thread finds at a time, and that are held at once
_HALF_LIFE = 1 / 50  # of an edge's recency, as a share of the span of all the times
THREAD_BYTES = 16e6  # of a thread that finds terms, besides 4 for each node

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]


def each_with_each(anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return anchors @ candidates.T


def row_by_row(anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", anchors, candidates)


@np.errstate(over="ignore")
def as_float32(values: np.ndarray) -> np.ndarray:
    """Round to float32. A number beyond its range becomes infinite, with no warning."""
    return values.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores edges by their ends' vectors. It works in float64, in which no product of a model's floats overflows."""

    model: Embedding
    comparator: str = "cos"
    bias: bool = False  # whether a vector's first float is added to the score instead of compared
    ranks_self: bool = False  # by cosine a node is its own nearest, which says nothing about the model
    side: str = "target"

    def facing(self, side: str) -> Self:
        """Return the same scorer for candidates at this end of an edge."""
        return replace(self, side=side)

    def without_paths(self) -> "Scorer":
        """Return the scorer that uses the vectors alone."""
        return self

    def with_repeats(self) -> "Scorer":
        """Return the scorer for queries that are offered their known ends too."""
        return self

    @property
    def is_inner_product(self) -> bool:
        """Whether the inner product of two of the model's vectors, as they are stored, is their score."""
        is_plain = self.comparator == "dot" or (self.comparator == "cos" and self.model.options.get("normalize", False))
        return is_plain and not self.bias

    @property
    def moves_candidates(self) -> bool:
        """Whether relation operators apply to the candidates instead of the anchors, so each relation has its own."""
        return False

    @property
    def rows_at_once(self) -> int:
        """How many vectors to lift at a time, within the memory budget."""
        floats = int(min(_MOST_FLOATS, max(_FEWEST_FLOATS, allowed() / 256)))
        return max(1, floats // self.model.vectors.shape[1])

    def apply_relations(self, vectors: np.ndarray, relations: np.ndarray) -> None:
        """Apply each row's relation to it, in place. Without operators, as here, nothing changes."""

    def across_relations(self, vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """Map neighbours' vectors through their edges' relations, to where they predict the node's own vector.

        An edge's kind is twice its relation, plus 1 if the node is its source. The vectors may be changed in place.
        """
        return vectors

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        """Lift some nodes as anchors. Given `vectors`, lift those instead: `rows` then only tell their types."""
        return self._lifted(rows, relations, True, vectors)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        """Lift some nodes as candidates."""
        return self._lifted(rows, np.broadcast_to(relations, len(rows)), is_anchor=False)

    def compare(self, anchors: np.ndarray, candidates: np.ndarray, product: Product) -> np.ndarray:
        """Return the scores of lifted vectors, paired as `product` pairs them. Only l2 needs more than the product."""
        if self.comparator != "l2":
            return product(anchors, candidates)
        cut = -2 if self.bias else None
        scores = -np.sqrt(np.maximum(-product(anchors[:, :cut], candidates[:, :cut]), 0))
        return scores + product(anchors[:, -2:], candidates[:, -2:]) if self.bias else scores

    def _lifted(
        self, rows: np.ndarray, relations: np.ndarray, is_anchor: bool, own: np.ndarray | None = None
    ) -> np.ndarray:
        vectors = np.array(gather(self.model.vectors, rows) if own is None else own, np.float64)
        if is_anchor != self.moves_candidates:
            self.apply_relations(vectors, relations)
        if not (finite := np.isfinite(vectors)).all():
            node = self.model.nodes.key(rows[finite.all(axis=1).argmin()])
            cause = f"The score of {node!r} is not a number: its vector or a relation holds NaN or infinity."
            raise InputError(f"{cause} Train the model again, with a lower --lr.")
        if self.comparator == "dot" and not self.bias:
            return vectors
        compared, ones = vectors[:, int(self.bias) :], np.ones((len(rows), 1))
        parts = [compared]
        if self.comparator != "dot":
            squares = row_by_row(compared, compared)[:, None]
            if self.comparator == "cos":
                compared /= np.sqrt(np.where(squares > 0, squares, 1))
            else:
                parts = [2 * compared, -squares, -ones] if is_anchor else [compared, ones, squares]
        if self.bias:
            parts += [vectors[:, :1], ones] if is_anchor else [ones, vectors[:, :1]]
        return np.hstack(parts) if len(parts) > 1 else compared


@dataclass(frozen=True, eq=False)
class SoftmaxScorer(Scorer):
    """Scores by inner product, for vectors that were trained by a softmax over their cosines."""

    comparator: str = "dot"

    def expected_neighbors(self, directions: np.ndarray, type_id: int) -> np.ndarray:
        """For each unit vector, return the mean unit vector of a type's nodes, weighted by its softmax over them."""
        if type_id not in self._samples:
            self._samples[type_id] = self._sample(self.model.nodes.type_ranges[type_id])
        sample, expected = self._samples[type_id], np.zeros_like(directions)
        for part in slices(len(directions) if len(sample) else 0, _SCORES_AT_ONCE // (len(sample) + 1)):
            chances = directions[part] / np.float32(self.model.options["temperature"]) @ sample.T
            chances -= chances.max(axis=1, keepdims=True)
            expected[part] = np.exp(chances, out=chances) @ sample / chances.sum(axis=1, keepdims=True)
        return expected

    @cached_property
    def _samples(self) -> dict[int, np.ndarray]:
        return {}

    def _sample(self, rows: range) -> np.ndarray:
        count = min(len(rows), int(min(_SOFTMAX_FLOATS, affordable() / 32)) // self.model.vectors.shape[1])
        chosen = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
        normalize(sample := gather(self.model.vectors, rows.start + chosen))
        return sample


@dataclass(frozen=True, eq=False)
class TermScorer(Scorer, ABC):
    """A scorer that adds a *term* to the scores of a few candidates of each query, such as those that paths reach."""

    comparator: str = "dot"
    threads: int = field(default_factory=usable_cores)

    @abstractmethod
    def terms(self, queries: Queries, targets: range, visitors: Visitors | None = None) -> Spans:
        """Return each query's candidates among `targets` that get a term, in no order, with the terms.

        The anchors are of one type. With `visitors`, each stands for one of those.
        """

    @property
    def rows_at_once(self) -> int:
        return min(super().rows_at_once, _MOST_QUERIES)


def grouped_by_candidates(scorer: Scorer, queries: Queries) -> Iterator[tuple[np.ndarray, Types]]:
    """Group the queries that have the same candidates. Yields each group's positions, and those candidates' types."""
    kinds, count = relation_types(scorer.model), len(scorer.model.nodes.type_names) or 1
    keys = queries.relations.astype(np.int64) * count + scorer.model.nodes.types_of(queries.anchors)
    keys, places = np.unique(keys, return_inverse=True) if len(keys) > 1 else (keys, np.zeros(len(keys), np.intp))
    shared = [(kinds.reach(key // count, scorer.side).get(key % count, ()), key % count) for key in keys.tolist()]
    numbers = {each: number for number, each in enumerate(dict.fromkeys(shared))}
    for own in groups(np.array([numbers[each] for each in shared], int)[places]):
        for chosen in groups(queries.relations[own] * scorer.moves_candidates):
            yield own[chosen], shared[places[own[0]]][0]


def affordable_threads(scorer: Scorer, threads: int) -> int:
    """Return how many of these threads the memory budget has room for. Only those that find terms need much."""
    if not isinstance(scorer, TermScorer):
        return threads
    return int(min(threads, 1 + allowed() / 8 / (THREAD_BYTES + 4 * len(scorer.model.nodes))))


def index_terms(scorer: TermScorer, queries: Queries, candidates: np.ndarray) -> tuple[PairIndex, np.ndarray]:
    """Index the terms of some queries for all nodes of these candidates' types. Also returns each query's row in the
    index, which equal queries share.
    """
    model = scorer.model
    relations = queries.relations if learns_relations(model) else np.full(len(queries.anchors), ANY_RELATION)
    distinct, rows = np.unique([queries.anchors, relations], axis=1, return_inverse=True)
    queries = Queries(*distinct)

    def find(task: tuple[np.ndarray, range]) -> tuple[np.ndarray, np.ndarray]:
        chosen, targets = task
        terms = scorer.terms(queries.take(chosen), targets)
        positions, nodes = terms.flat()
        keys = chosen[positions] * len(model.nodes) + nodes
        order = np.argsort(keys)  # here, on many threads, so that the last sort has only runs to merge
        return keys[order], terms.values[order]

    ranges = [model.nodes.type_ranges[each] for each in np.flatnonzero(np.bincount(model.nodes.types_of(candidates)))]
    parts = [
        own[part] for own, _ in grouped_by_candidates(scorer, queries) for part in slices(len(own), QUERIES_A_TASK)
    ]
    found = Parallel(affordable_threads(scorer, scorer.threads)).map(find, [(p, r) for r in ranges for p in parts])
    keys, values = map(np.concatenate, zip(*found, strict=True))
    return PairIndex.of(keys, len(model.nodes), values), rows.ravel()


def edge_scores(scorer: Scorer, edges: Graph, part: slice = slice(None)) -> np.ndarray:
    """Score edges that are numbered by the model's nodes and relations.

    An edge scores NaN if the model lacks one of its nodes or its relation, and minus infinity if its relation never
    joins nodes of its ends' types.
    """
    model = scorer.model
    is_scored = is_seen(model, edges, part)
    anchors, candidates = (column[part] for column in ends(edges, scorer.side))
    relations = np.asarray(edges.relations)[part] if learns_relations(model) else np.full(len(anchors), ANY_RELATION)
    scores, seen = np.full(len(anchors), np.nan, np.float32), np.flatnonzero(is_scored)
    seen = seen[np.argsort(anchors[seen], kind="stable")]  # so that an anchor's terms are found once
    for some in (seen[run] for run in slices(len(seen), scorer.rows_at_once)):
        queries = Queries(anchors, relations).take(some)
        found = scorer.compare(
            scorer.anchors(*queries), scorer.candidates(candidates[some], relations[some]), row_by_row
        )
        if isinstance(scorer, TermScorer):
            terms, rows = index_terms(scorer, queries, candidates[some])
            found += terms.values_at(rows, candidates[some])
        possible = are_possible(model, edges.sources[part][some], edges.targets[part][some], relations[some])
        scores[some] = np.where(possible, found, -np.inf)
    return scores


def screen_of(device: "Device") -> Any:
    """Return the `search.cuda.Screen` that scores candidates in float32 on this GPU, or None for the CPU."""
    if device.on_host:
        return None
    from nbgraph.search.cuda import Screen

    return Screen(device)


def screen_on(name: str) -> Any:
    """Open the GPU that --device names and return its `search.cuda.Screen`, or None for "cpu"."""
    if name == "cpu":
        return None
    if len(numbers := gpu_numbers(name)) != 1:
        raise OptionError(f"To rank, --device must be cpu, or one GPU such as cuda or cuda:1, not {name!r}.")
    return screen_of(open_gpu(numbers[0]))


@dataclass(frozen=True, eq=False)
class Popularity(Scorer):
    """Scores a candidate by how many training edges lead to it: those of the query's relation, if relations matter."""

    comparator: str = "dot"
    anchor_type: int | None = None  # count only the edges from nodes of this type, so that an item's tags add nothing
    recent: bool = False  # if the edges have times, count each by `recencies`, and add 1 for having any

    @property
    def moves_candidates(self) -> bool:
        return learns_relations(self.model)

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        return np.ones((len(rows), 1))

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        relation = int(relations) if self.moves_candidates else ANY_RELATION
        if (counts := self._latest.get(relation)) is None:
            self._latest.clear()
            counts = self._latest[relation] = self._count(relation)
        return counts[rows, None].astype(float)

    @cached_property
    def _latest(self) -> dict[int, np.ndarray]:
        return {}

    def _count(self, relation: int) -> np.ndarray:
        graph = self.model.graph
        counts, weights = np.zeros((2, graph.node_count)), recencies(graph) if self.recent else None
        anchors, candidates = ends(graph, self.side)
        for others, column in [(anchors, candidates), (candidates, anchors)][: 1 if graph.directed else 2]:
            for part in row_blocks(column):
                chosen: Any = slice(None)
                if relation != ANY_RELATION:
                    chosen = np.asarray(graph.relations)[part] == relation
                elif self.anchor_type is not None and graph.nodes.type_names:
                    chosen = graph.nodes.types_of(others[part]) == self.anchor_type
                np.add.at(counts[0], column[part][chosen], 1)
                if weights:
                    np.add.at(counts[1], column[part][chosen], weights(part)[chosen])
        return counts[1] + counts[0].clip(max=1) if weights else counts[0]


def recencies(graph: Graph) -> Callable[[slice], np.ndarray] | None:
    """Return a function that weighs a slice of the edges by age, from 1 for the latest; or None with no times."""
    if (times := graph.times) is None:
        return None
    first, last = usual_range(times)
    return lambda part: np.exp2((times[part] - last).clip(max=0) / (_HALF_LIFE * (last - first) or 1))
