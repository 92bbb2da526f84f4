import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import nbgraph
from helpers.checks.refinement import GRAPH, check_refinement
from helpers.classes import accuracy
from helpers.graphs import numbered, purity, small_graphs
from nbgraph import NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.backends.cpu.device import Cpu

QUICK = {"dim": 16, "walks": 40, "walk_length": 30, "seed": 0, "threads": 1}
VARIANTS = [
    {"method": "node2vec", "p": 0.25, "q": 4},
    {"method": "line"},
    {"method": "line", "order": "first"},
    {"method": "line", "order": "second"},
    {"optimizer": "sgd-mean"},
    {"optimizer": "adagrad"},
    {"optimizer": "adam"},
    {"negative_source": "batch"},
    {"negative_weight": 0.5},
    {"negatives": 3},
    {"context_weight": "distance"},
    {"context_weight": "uniform"},
    {"laplacian": 0.01},
    {"lr_floor": 0.5},
    {"epochs": 2},
    {"window": 2},
    {"threads": 3},
]


@pytest.fixture(scope="module")
def plain():
    return nbgraph.train(GRAPH, refine=0, **QUICK)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_each_option_changes_the_vectors_and_still_learns(plain, options):
    model = nbgraph.train(GRAPH, refine=0, **QUICK | options)  # refinement alone would find the communities
    assert purity(model.vectors) > 0.9
    assert model.report["loss"][-1] < model.report["loss"][0]
    assert not np.array_equal(model.vectors, plain.vectors)


def test_weights_decide_the_communities():
    sources, targets = np.triu_indices(40, 1)
    graph = numbered(40, sources, targets, np.where(sources % 4 == targets % 4, 50, 1))
    assert purity(nbgraph.train(graph, **QUICK).vectors) == 1


@settings(max_examples=40)
@given(small_graphs(), st.sampled_from(["deepwalk", "node2vec", "line"]), st.sampled_from([2, 3, 17, 128]))
def test_every_node_gets_a_unit_vector(graph, method, dim):
    vectors = nbgraph.train(graph, method=method, dim=dim, walks=2, walk_length=5, seed=1, threads=1).vectors
    assert (vectors.shape, vectors.dtype) == ((graph.node_count, dim), np.float32)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


def test_samples_count_the_nodes_of_the_walks(plain):
    assert plain.report["samples"] == 200 * 40 * 30
    chain = numbered(3, [0, 1], [1, 2], directed=True)
    assert nbgraph.train(chain, walks=7, epochs=2).report["samples"] == 2 * 7 * (3 + 2 + 1)


def test_a_seed_repeats_and_no_seed_is_recorded(tmp_path):
    options = QUICK | {"seed": None}
    first, second = nbgraph.train(GRAPH, **options), nbgraph.train(GRAPH, **options)
    assert not np.array_equal(first.vectors, second.vectors)
    again = nbgraph.train(GRAPH, output=tmp_path / "model", **first.options)
    assert first.vectors.tobytes() == again.vectors.tobytes()
    assert np.array_equal(embedding_of(first).tables.parts[0]["vertex"], embedding_of(again).tables.parts[0]["vertex"])


def test_unrefined_vectors_are_the_vertex_table():
    model = nbgraph.train(GRAPH, refine=0, normalize=False, **QUICK)
    assert np.array_equal(model.vectors, embedding_of(model).tables.parts[0]["vertex"])


def test_refinement_matches_its_twin(device):
    check_refinement(device)


def test_a_large_graph_joins_the_whitening_of_several_rounds(device, monkeypatch):
    monkeypatch.setattr("nbgraph.methods.walks.refinement._MANY_ROWS", 0)
    check_refinement(device, joined=2)


def test_refinement_by_strips_matches_its_twin():
    check_refinement(Cpu(), lines=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dim": 0}, "--dim must be a whole number at least 1"),
        ({"dim": 2.5}, "--dim must be"),
        ({"dim": True}, "--dim must be"),
        ({"lr": float("nan")}, "--lr must be a number above 0"),
        ({"walk_lenght": 5}, "Did you mean 'walk_length'"),
        ({"method": "deep"}, "one of deepwalk"),
        ({"p": 2}, "--p does not apply to deepwalk.*node2vec"),
        ({"method": "line", "window": 2}, "--window does not apply"),
        ({"method": "line", "dim": 1}, "--dim 2 or more"),
        ({"delimiter": ","}, "--delimiter applies to reading"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(NbgraphError, match=words):
        nbgraph.train(GRAPH, **options)


def test_what_is_no_graph_is_refused():
    with pytest.raises(NbgraphError, match=r"Graph\.from_edges"):
        nbgraph.train([1, 2, 3])
    with pytest.raises(NbgraphError, match="targets are out of range"):
        nbgraph.train(numbered(2, [0], [2]))


def test_what_cannot_fit_is_refused_by_name():
    with pytest.raises(NbgraphError, match=r"may use 10\.0 MB: .*the tables 16\.0 MB.*Raise --memory or --partitions"):
        nbgraph.train(GRAPH, dim=10_000, memory="10M", partitions=1, refine=0)
    with pytest.raises(NbgraphError, match=r"refinement 4\.0 GB.*Raise --memory, or lower --dim\.$"):
        nbgraph.train(GRAPH, dim=10_000, memory="10M", partitions=1)
    with pytest.raises(NbgraphError, match=r"may use 50\.0 kB: .*the adjacency 17\.3 kB"):
        nbgraph.train(GRAPH, memory="50k")


@pytest.mark.parametrize("lr", [50, 1e30])
def test_divergence_stops_the_run_and_saves_nothing(tmp_path, lr):
    with pytest.raises(NbgraphError, match="lower --lr"):
        nbgraph.train(GRAPH, lr=lr, output=tmp_path / "new" / "model")
    assert not list(tmp_path.iterdir())


def test_the_library_is_silent_unless_asked(capfd):
    nbgraph.train(GRAPH, **QUICK)
    assert capfd.readouterr() == ("", "")
    nbgraph.train(GRAPH, verbose=True, **QUICK)
    out, err = capfd.readouterr()
    assert not out
    assert all(words in err for words in ("6,400 parameters", "of memory", "steps/s", "loss", "left"))


def test_a_config_gives_options_that_arguments_override(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text("dim = 8\nwalk-length = 4\nwalks = 3\n")
    options = nbgraph.train(GRAPH, config=config, walks=1).options
    assert (options["dim"], options["walk_length"], options["walks"]) == (8, 4, 1)
    config.write_text("dim = \n")
    with pytest.raises(NbgraphError, match=r"run\.toml is not TOML.*line 1"):
        nbgraph.train(GRAPH, config=config)


@pytest.mark.parametrize(
    ("name", "cleora"), [("blogcatalog", 0.407), ("ppi", 0.224), ("cora", 0.819), ("wikipedia", 0.5)]
)
def test_the_defaults_beat_cleora(data, cli, tmp_path, name, cleora):
    cli("train", data / name / "edges.tsv.gz", "-o", tmp_path / "model", "--seed", 0, "--threads", 1)
    scores = json.loads(cli("eval", tmp_path / "model", "--labels", data / name / "labels.tsv.gz", "--json").stdout)
    assert scores["micro_f1"] > cleora


def test_training_works_with_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    script = "from nbgraph.backends.cpu.random import *; print(alias_tables(np.ones(2, 'f'))[:, 1])"
    variables = {"XDG_CACHE_HOME": str(tmp_path / "file")}
    assert subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True).stdout == b"[0 1]\n"


def test_a_graph_that_holds_one_triangle_is_not_made_directed(cli, tmp_path):
    with pytest.raises(NbgraphError, match="would lose half"):
        nbgraph.train(nbgraph.Graph.from_scipy(sparse.csr_array([[0, 1], [1, 0]])), directed=True)
    (tmp_path / "m.mtx").write_text("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1\n")
    cli("import", tmp_path / "m.mtx", "-o", tmp_path / "m.h5")
    assert "would lose half" in cli("walk", tmp_path / "m.h5", "--directed", expect=2).stderr


def test_an_idle_option_gets_a_note(capfd):
    nbgraph.train(GRAPH, bucket_order="random", verbose=True, **QUICK)
    assert "--bucket-order has no effect with one partition" in capfd.readouterr().err


def library():
    """Authors and papers are of four fields. A paper's venue is of its field, and its year is of none."""
    random = np.random.default_rng(0)
    papers = np.arange(400).repeat(2)
    authors, venues = (
        random.integers(25, size=800) * 4 + papers % 4,
        random.integers(2, size=400) * 4 + np.arange(400) % 4,
    )
    ends = np.r_[papers, 0:400, 0:400], np.r_[authors, venues, random.integers(3, size=400)]
    kinds = ["author"] * 800 + ["venue"] * 400 + ["year"] * 400
    return nbgraph.Graph.from_edges(*ends, relations=kinds, types=("paper", kinds))


@pytest.mark.parametrize(
    "metapath", ["author,paper,venue", ["author", "paper", "author"], ["author,paper,author", "venue,paper"]]
)
def test_metapath2vec_learns_from_the_types_that_it_is_given(metapath):
    model = nbgraph.train(library(), metapath=metapath, dim=16, seed=0)
    assert model.options["method"] == "metapath2vec"
    assert purity(model[[("author", number) for number in range(100)]]) > 0.95


def test_metapaths_at_the_shell(cli, tmp_path):
    (tmp_path / "e.csv").write_text("user,item\n1,1\n2,1\n")
    walks = cli(
        "walk",
        tmp_path / "e.csv",
        "--metapath",
        "user,item",
        "--metapath",
        "item,user",
        "--walks",
        1,
        "--walk-length",
        3,
    )
    assert sorted(line.count("user") for line in walks.stdout.splitlines()) == [1, 2, 2]
    for flags, message in {
        "--metapath user,iten": "Did you mean 'item'",
        "--metapath user,user": "No edge leads",
        "--method metapath2vec": "needs a --metapath",
    }.items():
        assert message in cli("walk", tmp_path / "e.csv", *flags.split(), expect=2).stderr


def test_a_relations_weight_multiplies_its_edges():
    graph, options = library(), {"method": "deepwalk", "dim": 8, "walks": 1, "seed": 0, "threads": 1}
    by_hand = replace(graph, weights=np.where(graph.relations == 2, 0.125, 1).astype(np.float32))
    found = nbgraph.train(graph, relations={"year": {"weight": 0.125}}, **options).vectors
    assert found == pytest.approx(nbgraph.train(by_hand, **options).vectors, abs=1e-3)


@pytest.mark.parametrize(("name", "preset", "least"), [("cora", "default", 0.72), ("pubmed", "fast", 0.74)])
def test_few_labels_suffice_on_a_sparse_graph(data, name, preset, least):
    folder = data / "classes" / name
    assert accuracy(nbgraph.train(folder / "edges.tsv.gz", preset=preset, seed=0, threads=1), folder) >= least
