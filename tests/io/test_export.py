"""Each format is read back with the reader that its users have."""

import csv
import importlib.util
import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import load_file

from helpers.environment import need
from helpers.exports import model, store
from nbgraph.errors import InputError, MissingPackageError, NbgraphError, OutputError
from nbgraph.io.export import rows as export_rows
from nbgraph.io.export.formats import FORMATS, export

CONTAINERS = ["npz", "hdf5", "safetensors", "pt"]
WORD2VEC = ["word2vec", "word2vec-binary"]


def read_npz(path):
    with np.load(path, allow_pickle=False) as file:
        return {key: array.tolist() if array.dtype.kind == "U" else array for key, array in file.items()}


def read_columns(lines):
    return dict(zip(["names", "types"], map(list, zip(*(line.split("\t") for line in lines), strict=True))))  # noqa: B905


def read_npy(path):
    return {"vectors": np.load(path), **read_columns(path.with_suffix(".names.txt").read_text("utf-8").splitlines())}


def read_projector(path):
    """By the Projector's rules: blank lines are skipped, and a first line with a tab is a header."""
    lines = [line for line in path.with_suffix(".metadata.tsv").read_bytes().decode().split("\n") if line.strip()]
    return {"vectors": np.loadtxt(path, np.float32, delimiter="\t", ndmin=2), **read_columns(lines["\t" in lines[0] :])}


def read_frame(frame):
    texts = {f"{heading}s": frame.pop(heading).tolist() for heading in ("name", "type") if heading in frame}
    return {**texts, "vectors": np.stack(frame["vector"]) if "vector" in frame else frame.to_numpy(np.float32)}


def read_word2vec(path, binary):
    words = KeyedVectors.load_word2vec_format(path, binary=binary)
    return {"names": words.index_to_key, "vectors": words.vectors}


def read_hdf5(path):
    with h5py.File(path) as file:
        return {key: data[:] if data.ndim == 2 else data.asstr()[:].tolist() for key, data in file.items()}


def read_safetensors(path):
    return {key: data if data.ndim == 2 else json.loads(data.tobytes()) for key, data in load_file(path).items()}


def read_torch(path):
    import torch

    content = torch.load(path, weights_only=True)
    return {key: data if isinstance(data, list) else data.numpy() for key, data in content.items()}


READERS = {
    "npz": read_npz,
    "npy": read_npy,
    "tsv": lambda path: read_frame(pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)),
    "csv": lambda path: read_frame(pd.read_csv(path, dtype=str, keep_default_na=False)),
    "word2vec": lambda path: read_word2vec(path, binary=False),
    "word2vec-binary": lambda path: read_word2vec(path, binary=True),
    "parquet": lambda path: read_frame(pd.read_parquet(path)),
    "hdf5": read_hdf5,
    "safetensors": read_safetensors,
    "pt": read_torch,
    "projector": read_projector,
}


@pytest.fixture(params=FORMATS)
def format(request):
    need(request.param != "pt" or importlib.util.find_spec("torch"), "torch")
    return request.param


@pytest.fixture
def through(tmp_path, monkeypatch):
    """Export in blocks of two rows, and read back."""
    monkeypatch.setattr(export_rows, "BLOCK_NUMBERS", 32)

    def run(embedding, format, **options):
        export(embedding, tmp_path / "out.data", format=format, force=True, **options)
        return READERS[format](tmp_path / "out.data")

    return run


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape, found.tobytes()) == (np.float32, expected.shape, expected.tobytes())


def test_names_and_vectors_come_back(through, format):
    embedding = model(["NA", "007", "-1", "Zoë", "東京", 'a,"b"', "#x"])
    found = through(embedding, format)
    assert_same_bits(found.pop("vectors"), embedding.vectors)
    assert found == {"names": embedding.graph.names}


NAMES = st.text(st.sampled_from(" \t\n\r\0\x85\u2028\ufeff\"',;=-_\\a1") | st.characters(codec="utf-8"), max_size=4)
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)


@settings(max_examples=30)
@given(names=st.lists(NAMES, min_size=3, max_size=3, unique=True), vectors=arrays(np.float32, (3, 2), elements=FLOATS))
def test_any_names_come_back_exact_or_are_refused_and_then_replaced(through, format, names, vectors):
    embedding = model(names, vectors=vectors)
    try:
        found = through(embedding, format, exact_names=True)
        assert found["names"] == names
    except InputError:
        try:
            found = through(embedding, format, replace="~")
        except InputError as error:
            assert "would both be written" in str(error)  # noqa: PT017
            return
        assert len(set(found["names"])) == 3
        assert "~" in "".join(found["names"])
    assert_same_bits(found["vectors"], vectors)


def test_types_are_written_or_their_clash_is_refused(through, format):
    embedding = model(["1", "1", "2", "3", "4"], ["user", "item", "user", "item", "item"])
    if format in WORD2VEC:
        with pytest.raises(InputError, match=r"'user' and 'item' both .* '1'.* --type"):
            through(embedding, format)
        assert through(model(["1", "2"], ["user", "item"]), format)["names"] == ["1", "2"]
    else:
        found = through(embedding, format)
        assert (found["names"], found["types"]) == (embedding.graph.names, embedding.nodes.types())
    items = through(embedding, format, type="item")
    assert items["names"] == ["1", "3", "4"]
    assert_same_bits(items["vectors"], embedding.vectors[[1, 3, 4]])


def test_relations_go_alone_or_beside_the_nodes(through, format):
    embedding = model(["a", "b"], relations=["likes", "knows", "owns"])
    alone = through(embedding, format, relations=True)
    assert_same_bits(alone.pop("vectors"), embedding.relation_vectors)
    assert alone == {"names": list(embedding.graph.relation_names)}
    if format in CONTAINERS:
        both = through(embedding, format)
        assert_same_bits(both["vectors"], embedding.vectors)
        assert_same_bits(both["relation_vectors"], embedding.relation_vectors)
        assert (both["names"], both["relation_names"]) == (embedding.graph.names, list(embedding.graph.relation_names))


@pytest.mark.parametrize("kind", WORD2VEC)
def test_a_space_is_refused_or_replaced(through, kind):
    with pytest.raises(InputError, match=r"'New York'.* --replace"):
        through(model(["a", "New York"]), kind)
    assert through(model(["a b c", "", "a_b"]), kind, replace="\\")["names"] == ["a\\b\\c", "\\", "a_b"]


@pytest.mark.parametrize(
    ("embedding", "kind"),
    [
        (model(["a_b", "x", "y", "a b"]), "word2vec"),
        (model(["a b", "a\tb"]), "word2vec"),
        (model(["1", "1"], ["a\tb", "a_b"]), "projector"),
    ],
)
def test_replacing_never_merges(through, embedding, kind):
    with pytest.raises(InputError, match="both be written 'a_b'"):
        through(embedding, kind, replace="_")


@pytest.mark.parametrize("kind", ["csv", "tsv"])
def test_formulas_gain_an_apostrophe_and_numbers_do_not(through, kind):
    formulas = ["=1+1", "'=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\t1", "\r1", "-1\n"]
    plain = ["-1", "+1.5e-3", "007", "'-1", "'tis", "a=b"]
    embedding = model(formulas + plain, ["=T"] * len(formulas + plain))
    found = through(embedding, kind)
    assert found["names"] == ["'" + name for name in formulas] + plain
    assert set(found["types"]) == {"'=T"}
    assert through(embedding, kind, exact_names=True)["names"] == embedding.graph.names


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_splitting_at_another_delimiter_frees_no_formula(tmp_path, name, delimiter):
    export(model(["a,=1", "a;=1", "a\t=1", "a\n=1"]), tmp_path / name)
    with (tmp_path / name).open(newline="") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file, delimiter=delimiter) for cell in row)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.xlsx", {}, r"\.npz.*--format"),
        ("out", {"format": "parqet"}, "Did you mean 'parquet'"),
        ("out.npz", {"relations": True}, "no relation vectors"),
        ("out.npz", {"relations": True, "type": "user"}, "does not go with"),
        ("out.npz", {"type": "user"}, "no types"),
        ("out.txt", {"replace": " "}, "one visible character"),
        ("out.txt", {"replace": ""}, "one visible character"),
        ("out.tsv", {"format": "projector"}, "one dimension"),
        ("missing/out.npz", {}, "no folder"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, name, options, message):
    with pytest.raises(NbgraphError, match=message):
        export(model(["a"], dim=1), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_one_huge_name_does_not_fill_the_disk(tmp_path):
    with pytest.raises(InputError, match="pads every name"):
        export(model(["x" * 10**6, *map(str, range(1100))]), tmp_path / "out.npz")


@pytest.mark.parametrize(("module", "name"), [("torch", "out.pt"), ("pyarrow", "out.parquet")])
def test_a_missing_package_is_named(tmp_path, monkeypatch, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingPackageError, match=f"pip install {module}"):
        export(model(["a"]), tmp_path / name)


@pytest.mark.parametrize("taken", ["out.npy", "out.names.txt"])
def test_neither_file_of_a_pair_is_overwritten_unasked(tmp_path, taken):
    (tmp_path / taken).write_text("mine")
    with pytest.raises(OutputError, match="--force"):
        export(model(["a"]), tmp_path / "out.npy")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {taken: "mine"}


@pytest.mark.parametrize("room", [100, 20_000, 150_000])
def test_a_failed_write_keeps_the_old_file(tmp_path, format, room):
    resource = pytest.importorskip("resource")
    embedding = model([f"node{i}" for i in range(2000)], dim=32)
    export(model(["a"]), tmp_path / "out", format=format)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OutputError, match=r"Cannot write .*out: File too large"):
            export(embedding, tmp_path / "out", format=format, force=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_vectors_are_never_copied_whole(tmp_path, monkeypatch, format):
    monkeypatch.setattr(export_rows, "BLOCK_NUMBERS", 4096)
    embedding = model([str(i) for i in range(1000)], vectors=np.ones((1000, 256), np.float32))
    export(model(["a"]), tmp_path / "imports", format=format)
    tracemalloc.start()
    try:
        export(embedding, tmp_path / "out", format=format)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < embedding.vectors.nbytes / 2


def test_an_unnamed_relation_is_called_edge(through):
    embedding = replace(model(["a"]), shared={"relations": np.ones((1, 3), np.float32)})
    assert through(embedding, "npz")["relation_names"] == ["edge"]


def test_the_command_reports_what_it_wrote(cli, tmp_path):
    folder = store(model(["=1+1", "a b", "c"], ["user", "user", "item"], ["likes"]), tmp_path / "model")
    out = tmp_path / "out.CSV"
    run = cli("export", folder, out, "--type", "user", "--json")
    assert json.loads(run.stdout) == {"files": [str(out)], "format": "csv", "rows": 2, "dim": 3, "renamed": 1}
    assert "--exact-names" in run.stderr
    assert "--force" in cli("export", folder, out, expect=2).stderr
    assert not cli("export", folder, out, "--force", "--exact-names").stderr
    assert READERS["csv"](out)["names"] == ["=1+1", "a b", "c"]
    assert "'a b' as 'a_b'" in cli("export", folder, tmp_path / "w", "--format", "word2vec", "--replace", "_").stderr
    assert "1 vectors of 6" in cli("export", folder, tmp_path / "relations.npz", "--relations").stdout


def test_the_help_lists_every_format():
    from nbgraph.cli.export import _FORMATS

    assert _FORMATS.split(", ") == list(FORMATS)


def test_exporting_does_not_import_numba(tmp_path):
    script = "import atexit, sys; atexit.register(lambda: print('numba' in sys.modules)); "
    script += "from nbgraph.cli.main import main; main()"
    arguments = ["export", store(model(["a"]), tmp_path / "model"), tmp_path / "out.npz"]
    run = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines()[-1] == "False"
