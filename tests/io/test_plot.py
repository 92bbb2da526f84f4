import json
import logging
import sys
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib.figure import Figure
from matplotlib.image import imread
from sklearn.neighbors import KNeighborsClassifier

from helpers.exports import model, store
from nbgraph.errors import InputError, MissingPackageError, OptionError
from nbgraph.io.plot import scene as plotting
from nbgraph.io.plot.scene import layout, plot


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    """Plot to out.svg, and return the panels of the figure that was saved."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *args, **kwargs: (figures.append(self), save(self, *args, **kwargs))
    )

    def run(embedding, pairs=None, **options):
        if pairs:
            options["labels"] = tmp_path / "labels.tsv"
            options["labels"].write_text("".join(f"{name}\t{label}\n" for name, label in pairs), "utf-8")
        plot(embedding, tmp_path / "out.svg", force=True, **options)
        return {axes.get_label(): axes for axes in figures[-1].axes}

    return run


def legend_of(panels):
    return [text.get_text() for text in panels["K"].get_legend().get_texts()]


def labels_by_colour(panels):
    """The legend's entry for the colour of each point, in the order drawn."""
    markers = panels["K"].get_legend().legend_handles
    entries = dict(zip((marker.get_color() for marker in markers), legend_of(panels), strict=True))
    return [entries[matplotlib.colors.to_hex(colour)] for colour in panels["P"].collections[0].get_facecolors()]


def test_the_layout_parts_more_clusters_than_a_flat_projection_can():
    random = np.random.default_rng(0)
    clusters = np.arange(600) % 20
    vectors = np.eye(32)[clusters] + random.normal(5, 0.12, (600, 32))
    points = layout(vectors, random)
    assert KNeighborsClassifier().fit(points[:300], clusters[:300]).score(points[300:], clusters[300:]) > 0.95


@settings(max_examples=15)
@given(
    arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=24), elements=st.floats(-(2.0**127), 1, width=32))
)
def test_any_vectors_get_finite_places(vectors):
    points = layout(vectors, np.random.default_rng(0))
    assert points.shape == (len(vectors), 2)
    assert np.isfinite(points).all()


def test_equal_vectors_get_finite_places():
    assert np.isfinite(layout(np.ones((40, 4), np.float32), np.random.default_rng(0))).all()


def test_each_point_has_its_label_s_colour_and_its_name(drawn):
    pairs = [("a", "10"), ("b", "10"), ("c", "10"), ("c", "9")]
    panels = drawn(model(list("abcd")), pairs)
    assert legend_of(panels) == ["9", "10", "no label"]
    name_at = {tuple(text.xy): text.get_text() for text in panels["P"].texts if text.get_text()}
    names = [name_at[tuple(point)] for point in panels["P"].collections[0].get_offsets()]
    assert dict(zip(names, labels_by_colour(panels), strict=True)) == {"a": "10", "b": "10", "c": "9", "d": "no label"}


def test_rare_labels_share_a_grey(drawn):
    names = [f"n{i}" for i in range(15)]
    panels = drawn(model(names), [*((name, name) for name in names), ("n0", "n9")])
    assert len(legend_of(panels)) == 13
    assert "n9" in legend_of(panels)
    assert labels_by_colour(panels).count("other") == 3


def test_types_colour_the_nodes_unless_one_is_chosen_and_labelled(drawn):
    embedding = model(["1", "1", "2"], ["user", "item", "item"])
    assert sorted(labels_by_colour(drawn(embedding))) == ["item", "item", "user"]
    assert labels_by_colour(drawn(embedding, [("1", "x")], type="item")) == ["no label", "x"]


def test_a_big_model_is_sampled_labelled_nodes_first_and_always_alike(drawn, monkeypatch):
    monkeypatch.setattr(plotting, "MOST_POINTS", 60)
    embedding, pairs = model([str(i) for i in range(5000)]), [(i, "x") for i in range(4000, 4010)]
    first, second = drawn(embedding, pairs), drawn(embedding, pairs)
    assert labels_by_colour(first) == ["no label"] * 50 + ["x"] * 10
    assert "60 of 5,000" in first["P"].get_title("left")
    assert np.array_equal(first["P"].collections[0].get_offsets(), second["P"].collections[0].get_offsets())


def test_the_loss_spans_the_epochs_or_is_left_out(drawn):
    embedding = replace(model(["a"]), options={"epochs": 2}, report={"loss": [4, 3, 2, 1]})
    assert drawn(embedding)["L"].lines[0].get_xydata().tolist() == [[0.5, 4], [1, 3], [1.5, 2], [2, 1]]
    assert "L" not in drawn(replace(embedding, report={"loss": []}))


def test_names_and_labels_stay_text(drawn, tmp_path, caplog):
    texts = [r"$\nosuch$", "--><script>x</script>", "_hidden", "bell\x07", "東京"]
    with matplotlib.rc_context({"text.usetex": True}), caplog.at_level(logging.INFO, "nbgraph"):
        panels = drawn(model(texts), [(text, text) for text in texts])
        assert matplotlib.rcParams["text.usetex"]
    assert legend_of(panels) == [*texts[:3], "bell\ufffd", "東京"]
    assert not any(element.tag.endswith("script") for element in ElementTree.parse(tmp_path / "out.svg").iter())
    assert "font lacks" in caplog.text


def test_mistakes_are_named_and_leave_nothing(tmp_path, monkeypatch):
    with pytest.raises(OptionError, match=r"\.png"):
        plot(model(["a"]), tmp_path / "out.doc")
    with pytest.raises(InputError, match="no file"):
        plot(model(["a"]), tmp_path / "out.png", labels=tmp_path / "missing")
    with pytest.raises(InputError, match="not finite"):
        plot(model(["a"], vectors=np.full((1, 2), np.nan)), tmp_path / "out.png")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MissingPackageError, match="pip install matplotlib"):
        plot(model(["a"]), tmp_path / "out.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "start"), [("out.pdf", b"%PDF"), ("out.JPG", b"\xff\xd8")])
def test_the_suffix_chooses_the_kind(tmp_path, name, start):
    plot(model(["a", "b"]), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_the_command_draws_and_overwrites_nothing_unasked(cli, tmp_path):
    folder, out = store(model(["a", "b"]), tmp_path / "model"), tmp_path / "out.png"
    (tmp_path / "labels").write_text("a,x\n")
    out.write_text("mine")
    assert "--force" in cli("plot", folder, "-o", out, expect=2).stderr
    assert out.read_text() == "mine"
    run = cli("plot", folder, "-o", out, "--labels", tmp_path / "labels", "--force", "--json")
    assert json.loads(run.stdout) == {"file": str(out), "nodes": 2, "drawn": 2}
    assert np.ptp(imread(out)[..., :3], axis=2).max() > 0.3  # something has a colour


def test_crowded_names_are_all_written_and_cover_no_other(drawn):
    names = [f"a fairly long name, number {number}" for number in range(40)]
    axes = drawn(model(names, vectors=np.eye(3, dtype=np.float32)[np.arange(40) % 3]))["P"]
    axes.figure.draw_without_rendering()
    boxes = {text.get_text(): text.get_window_extent() for text in axes.texts if text.get_text()}
    assert sorted(boxes) == sorted(names)
    assert all(box.count_overlaps(list(boxes.values())) == 1 for box in boxes.values())
    assert all(axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max) for box in boxes.values())


@pytest.mark.parametrize("cluster", ["👩‍👩‍👧", "🇫🇷", "👍🏽", "e\u0301"])
def test_a_text_is_shortened_between_grapheme_clusters(cluster):
    assert plotting._printable(cluster * 32) == cluster * 32
    assert plotting._printable(cluster * 33) == cluster * 31 + "…"
