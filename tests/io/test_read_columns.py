"""Which columns are read: by the header, as usual, or by following a message's advice."""

import json

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.reading import NUMBERS, PAIRS, TREES, TRIPLES, advised, edges, table
from nbgraph import NbgraphError, read_graph

NUMBERED = [(str(a), str(b)) for a, b in NUMBERS]


def test_the_layouts_of_other_tools(inputs, cli):
    cases = [json.loads(line) for line in (inputs / "layouts" / "expected.jsonl").read_text("utf-8").splitlines()]
    refused = {"count-line.txt", "triples-index.tsv", "htr-text.tsv", "edge_index.txt", "tuples.txt"}
    assert len(cases) > len(refused)
    for case in cases:
        fails = case["file"] in (*refused, "network.mat")
        done = cli("info", inputs / "layouts" / case["file"], *case["args"], "--json", expect=2 * fails)
        found, expected = (
            {key: facts.get(key) for key in ("nodes", "edges", "relations")}
            for facts in (json.loads(done.stdout or "{}"), case)
        )
        if found != expected:
            assert any(phrase in done.stderr.lower() for phrase in case.get("or_says", ())), case
            assert fails or found == expected | {"relations": 0}


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("~id,~from,~to,~label", "nstr"),
        ("_key,_from,_to,predicate", "nstr"),
        (":TYPE,personId:START_ID(Tree),otherId:END_ID(Tree)", "rst"),
        ("tail_id:token,relation_id:token,head_id:token", "trs"),
        ("FromNodeId,EdgeType,ToNodeId", "srt"),
        ("relation,x_index,x_source,y_index,y_source", "rsxtx"),
        ("ride_id,started_at,start_station_name,end_station_name,rel", "ndstr"),
        ("subject,subject_label,predicate,object_label,object", "sxrxt"),
        ("interaction_id,geneA,geneB,relation", "nstr"),
        ("start_time,end_time,src,dst,relationship", "ddstr"),
        ("n.name,type(r),m.name", "srt"),
    ],
)
def test_a_header_settles_it(write, header, form):
    cells = (
        {"s": s, "r": r, "t": t, "n": n, "x": "EX", "d": f"2024-01-{n + 1:02}"} for n, (s, r, t) in enumerate(TRIPLES)
    )
    assert edges(read_graph(write(table(header, ([row[each] for each in form] for row in cells))))) == TRIPLES


COUNTED = list(enumerate(PAIRS))
WEIGHTED = [(a, b, 0.5 + n) for n, (a, b) in enumerate(NUMBERED)]
DRAWN = np.random.default_rng(0).integers([300, 3, 300], size=(2000, 3)).astype(str).tolist()
NUMBERED_TRIPLES = [*((a, str(n % 3), b) for n, (a, b) in enumerate(NUMBERED)), *map(tuple, DRAWN)]
LAYERS = sorted(NUMBERED_TRIPLES, key=lambda triple: triple[1])
DOUBTFUL = {
    "row numbers": (table("", ((100 + n, *pair) for n, pair in enumerate(NUMBERED))), {}, NUMBERED),
    "row numbers under unknown words": (table("no,who,whom", ((n, *pair) for n, pair in COUNTED)), {}, PAIRS),
    "edge ids": (table("", ((f"e{n}", *pair) for n, pair in COUNTED)), {}, PAIRS),
    "row numbers before triples": (
        table("", ((n, *each) for n, each in enumerate(TRIPLES))),
        {"method": "transe"},
        TRIPLES,
    ),
    "Unix times first": (
        table("", ((1_600_000_000 + 20 * n, *pair) for n, pair in enumerate(NUMBERED)), " "),
        {},
        NUMBERED,
    ),
    "seconds first": (table("", ((20 + 20 * (n // 2), *pair) for n, pair in enumerate(NUMBERED)), " "), {}, NUMBERED),
    "dates first": (table("when,who,whom", ((f"2024-01-{n + 1:02}", *pair) for n, pair in COUNTED)), {}, PAIRS),
    "weights first": (table("", ((w, a, b) for a, b, w in WEIGHTED)), {}, WEIGHTED),
    "relation first": (table("", ((r, s, t) for s, r, t in TRIPLES)), {}, TRIPLES),
    "relation first, for an edge model": (table("", ((r, s, t) for s, r, t in TRIPLES)), {"method": "transe"}, TRIPLES),
    "relation last": (table("", ((s, t, r) for s, r, t in TRIPLES)), {}, TRIPLES),
    "relation last, for an edge model": (table("", ((s, t, r) for s, r, t in TRIPLES)), {"method": "transe"}, TRIPLES),
    "relation between, declared header": (table("who,how,whom", TRIPLES), {"header": True}, TRIPLES),
    "spare column, for an edge model": (
        table("source,target,how", ((s, t, r) for s, r, t in TRIPLES)),
        {"method": "transe"},
        TRIPLES,
    ),
    "unknown header": (table("who,whom", PAIRS), {}, PAIRS),
    "unknown header over triples": (table("who,how,whom", TRIPLES), {}, TRIPLES),
    "unknown header over codes": (
        table("bait,prey", ((f"P{n}", f"Q{n}") for n in range(12))),
        {},
        [(f"P{n}", f"Q{n}") for n in range(12)],
    ),
    "counts": (table("10,14", NUMBERED, " "), {}, NUMBERED),
    "counts over weights": (table("10,14", WEIGHTED, " "), {}, WEIGHTED),
    "a matrix's size": (table("10,10,14", WEIGHTED, " "), {}, WEIGHTED),
    "ids with gaps": (table("id,who,whom", ((2 * n, *pair) for n, pair in COUNTED)), {}, PAIRS),
    "each id beside its name": (
        table("actor_id,actor_name,movie_id,movie_title", ((a, TREES[a], 20 + b, TREES[b]) for a, b in NUMBERS)),
        {"relation_column": "none"},
        [(str(a), str(20 + b)) for a, b in NUMBERS],
    ),
    "numbered triples": (table("", NUMBERED_TRIPLES[:14]), {}, NUMBERED_TRIPLES[:14]),
    "numbered triples in order": (table("", sorted(NUMBERED_TRIPLES)), {}, sorted(NUMBERED_TRIPLES)),
    "layers in order": (table("", ((r, s, t) for s, r, t in LAYERS)), {}, [(s, t) for s, _, t in LAYERS]),
    "two names, then two dates": (
        table("who,whom,start,end", ((*pair, "2024-01-01", "2024-02-01") for pair in PAIRS)),
        {},
        PAIRS,
    ),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_the_first_advice_is_right_and_every_one_can_be_followed(write, case):
    content, options, expected = DOUBTFUL[case]
    with pytest.raises(NbgraphError, match=r"more than one way.*\n  1 +2") as stop:
        read_graph(write(content), **options)
    first, *others = advised(stop.value)
    assert edges(read_graph(write(content), **options | first)) == expected
    for other in (each for each in others if each != {"header": False}):
        is_untimed_twin = other == {name: value for name, value in first.items() if name != "time_column"}
        assert (edges(read_graph(write(content), **options | other)) == expected) == is_untimed_twin


PLAIN = {
    "a path": [(n, n + 1, 3 + n * 7 % 20) for n in range(30)],
    "a ring": [(n, (n + 1) % 30, 3 + n * 7 % 20) for n in range(30)],
    "a tree": [(n, n // 2, 0.5) for n in range(1, 60)],
    "one hub's edges": [(0, n, n * 7 % 90 + 1) for n in range(1, 100)],
    "all pairs": [(a, b, 10 + a * b % 7919) for a in range(2) for b in range(a + 1, 1200)],
    "ratings in order": [(n // 20, n * 37 % 500, n % 5 + 1, 10**9 + n) for n in range(400)],
    "ids like Unix times": [(10**9 + n * 7 % 30, 10**9 + n * 11 % 30, n % 20 + 1) for n in range(60)],
}


@pytest.mark.parametrize("case", PLAIN)
def test_the_usual_reading_stands(write, case):
    options = {"bipartite": True} if "ratings" in case else {}
    assert edges(read_graph(write(table("", PLAIN[case])), **options)) == [
        (str(a), str(b), w) for a, b, w, *_ in PLAIN[case]
    ]


@given(
    st.integers(0, 10**6), st.integers(20, 2000), st.integers(60, 400), st.sampled_from(["{}", "n{}"]), st.booleans()
)
def test_random_weighted_lists_are_not_doubted(write, seed, nodes, count, form, in_order):
    random = np.random.default_rng(seed)
    ends = random.integers(nodes, size=(count, 2)).tolist()
    rows = [
        (form.format(a), form.format(b), float(random.integers(1, 6))) for a, b in (sorted(ends) if in_order else ends)
    ]
    assert edges(read_graph(write(table("", rows)))) == rows


@pytest.mark.parametrize(
    "first",
    [
        ("src1", "dst1"),
        ("user1", "item1"),
        ("parent_a", "child_a"),
        ("Head Office", "Tail"),
        ("Kansas City", "Ford Motor Company"),
    ],
)
def test_names_that_are_like_headings_stay_nodes(write, first):
    assert edges(read_graph(write(table("", [first, *PAIRS[:3]])))) == [first, *PAIRS[:3]]


def test_a_spare_column_of_a_few_words_gets_advice_that_works(write, notes):
    path = write(table("source,target,how,note", ((s, t, r, s + t) for s, r, t in TRIPLES)))
    assert edges(read_graph(path)) == PAIRS
    assert "column how has a few words, and may be the relation (--relation-column 3" in notes.text
    assert edges(read_graph(path, relation_column=3)) == TRIPLES


@pytest.mark.parametrize("delimiter", ["::", "->", "→", "\x01", " <-> "])
def test_long_delimiters(write, delimiter):
    rows = [("a:b", "c-d"), (f'"e{delimiter}f"', "↔"), *PAIRS]
    options = {} if delimiter in ("::", "\x01") else {"delimiter": delimiter}
    assert edges(read_graph(write(table("", rows, delimiter)), header=False, **options)) == [
        rows[0],
        (f"e{delimiter}f", "↔"),
        *PAIRS,
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table("", zip(*PAIRS, strict=True)), "two rows"),
        ("".join(f"{pair}\n" for pair in PAIRS), "brackets"),
        ("".join(f"{list(pair)},\n" for pair in NUMBERS), "brackets"),
        ("source,target,rel\na,b,x\nc,d,\n", "line 3, column 3: the field is empty"),
    ],
)
def test_other_shapes_are_named(write, content, message):
    with pytest.raises(NbgraphError, match=message):
        read_graph(write(content))


@pytest.mark.parametrize(
    "content",
    [
        table("source,target", [("------", "------"), *PAIRS]),
        table('"V1","V2"', ((f'"{n + 1}"', *pair) for n, pair in COUNTED), " "),
    ],
)
def test_what_sql_clients_and_r_add(write, content):
    assert edges(read_graph(write(content))) == PAIRS


def test_a_matrix_in_a_frame_is_named():
    with pytest.raises(NbgraphError, match="adjacency matrix"):
        read_graph(nx.to_pandas_adjacency(nx.karate_club_graph()).astype(int))


def test_what_pandas_writes_for_columns_with_no_names(write):
    rows = [(n, TREES[a], TREES[b], 0.5) for n, (a, b) in enumerate(NUMBERS)]
    expected = [row[1:] for row in rows]
    assert (
        edges(read_graph(write(table(",0,1,2", rows))))
        == edges(read_graph(write(table("0,1,2", expected))))
        == expected
    )
