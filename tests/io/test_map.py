"""The map of `plot -o map.html`, in a real browser."""

import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.environment import need
from helpers.exports import model, store
from nbgraph.errors import MissingPackageError
from nbgraph.io.plot.scene import COLOURS, Scene, nearest_rows, plot, write_page

ODD_NAMES = [
    "</script><script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'>",
    '<a href="https://example.invalid">link</a>',
    "<!--<script>",
    "<b>bold</b> &amp; $x$ %{x}",
    "</body>",
    "Zoë 東京",
]
PIXEL_OF = """(name) => {
    const node = nodes.find((each) => each.name === name), box = map.getBoundingClientRect();
    const [[left, right], [bottom, top]] = [map.layout.xaxis.range, map.layout.yaxis.range];
    const [across, down] = [(node.x - left) / (right - left), (top - node.y) / (top - bottom)];
    return [box.left + box.width * across, box.top + box.height * down];
}"""


@pytest.fixture(scope="module")
def browser():
    need(program := shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Open a file with no network. The page must ask for nothing else, and raise no error."""
    context, troubles = browser.new_context(offline=True, viewport={"width": 1000, "height": 700}), []

    def opened(path):
        page = context.new_page()
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("#map[data-ready]")
        return page

    yield opened
    context.close()
    assert troubles == []


def hover(page, name):
    page.mouse.move(*page.evaluate(PIXEL_OF, name))
    return page.wait_for_selector("#tip").eval_on_selector_all("*", "parts => parts.map(part => part.textContent)")


def span(page):
    return page.evaluate("map.layout.xaxis.range")


def wait_for_change(page, former):
    page.wait_for_function("former => `${map.layout.xaxis.range}` !== `${former}`", arg=former)
    return span(page)


def colours_shown(page, tmp_path):
    from matplotlib.colors import to_rgb
    from matplotlib.image import imread

    page.locator("#map").screenshot(path=tmp_path / "map.png")
    pixels = imread(tmp_path / "map.png")[..., :3]
    faded = {colour: 0.85 * np.array(to_rgb(colour)) + 0.15 for colour in COLOURS}
    return {colour for colour, shade in faded.items() if (np.abs(pixels - shade).max(axis=2) < 0.02).sum() > 20}


def test_a_map_is_coloured_and_can_be_explored(visit, cli, tmp_path):
    kinds = np.arange(300) // 150
    vectors = (np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.2, (300, 8))).astype(np.float32)
    names = [f"n{row}" for row in range(300)]
    folder = store(model(names, [["user", "film"][kind] for kind in kinds], vectors=vectors), tmp_path / "model")
    assert "Drew 300 of 300" in cli("plot", folder, "-o", tmp_path / "map.html").stdout
    page = visit(tmp_path / "map.html")
    assert page.locator("#legend label").all_inner_texts() == [" user (150)", " film (150)"]
    assert colours_shown(page, tmp_path) == set(COLOURS[:2])
    page.get_by_label("user").uncheck()
    assert colours_shown(page, tmp_path) == {COLOURS[1]}
    page.get_by_label("user").check()

    whole = span(page)
    page.mouse.move(600, 300)
    page.mouse.down()
    page.mouse.move(700, 300, steps=3)
    page.mouse.up()
    panned = wait_for_change(page, whole)
    assert panned[0] < whole[0]
    assert np.ptp(panned) == pytest.approx(np.ptp(whole))
    page.mouse.wheel(0, -300)
    assert np.ptp(zoomed := wait_for_change(page, panned)) < np.ptp(whole)

    page.get_by_label("Find a node").fill("N15")
    assert page.inner_text("#count") == "11 found"
    page.keyboard.press("Enter")
    assert np.ptp(found := wait_for_change(page, zoomed)) < np.ptp(whole) / 2
    assert page.evaluate(PIXEL_OF, "n15") == pytest.approx([635, 350], abs=20)
    assert hover(page, "n15") == ["n15", "user"]
    assert "n15" in page.locator(".annotation-text").all_text_contents()
    page.mouse.dblclick(900, 30, delay=20)
    assert wait_for_change(page, found) == pytest.approx(whole)


def test_names_and_labels_stay_text(visit, tmp_path):
    embedding = model(ODD_NAMES, [ODD_NAMES[1]] * len(ODD_NAMES))
    (tmp_path / "labels.tsv").write_text("".join(f"{name}\t{ODD_NAMES[0]}\n" for name in ODD_NAMES), "utf-8")
    plot(embedding, tmp_path / "map.html", labels=tmp_path / "labels.tsv")
    page = visit(tmp_path / "map.html")
    shortened = [name if len(name) <= 40 else name[:39] + "…" for name in ODD_NAMES]
    assert sorted(page.locator(".annotation-text").all_text_contents()) == sorted(shortened)
    assert page.inner_text("#legend").strip() == f"{ODD_NAMES[0]} (7)"
    assert hover(page, ODD_NAMES[1]) == [ODD_NAMES[1], f"{ODD_NAMES[1]}, {ODD_NAMES[0]}"]
    page.get_by_label("Find a node").fill("<")
    assert sorted(page.locator("#found span").all_text_contents()) == sorted(ODD_NAMES[:-1])
    assert page.evaluate("window.ran") is None
    assert page.locator("img, a, b").count() == 0


def test_a_hundred_thousand_points_are_drawn_by_webgl_and_can_be_found(visit, tmp_path):
    rows = np.arange(100_000)
    points, names = np.column_stack(np.divmod(rows, 400)), [f"n{row}" for row in rows]
    write_page(
        Scene("", points, rows % 3, ["a", "b", "c"], names, [""] * len(rows), np.empty(0), None), tmp_path / "m.html"
    )
    page = visit(tmp_path / "m.html")
    assert page.locator("*").count() < 500
    whole = span(page)
    page.get_by_label("Find a node").fill("n54321")
    page.keyboard.press("Enter")
    wait_for_change(page, whole)
    assert hover(page, "n54321")[0] == "n54321"
    assert colours_shown(page, tmp_path) == set(COLOURS[:3])


def test_one_node_makes_a_map(visit, tmp_path):
    plot(model(["alone"]), tmp_path / "map.html")
    assert hover(visit(tmp_path / "map.html"), "alone") == ["alone", ""]


def test_a_map_needs_plotly_and_not_matplotlib(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert plot(model(["a", "b"]), tmp_path / "map.html")["drawn"] == 2
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(MissingPackageError, match="pip install plotly"):
        plot(model(["a", "b"]), tmp_path / "other.html")


@given(st.integers(5, 700), st.integers(1, 30))
def test_the_neighbours_are_the_nearest(size, count):
    rows, count = np.random.default_rng(size).standard_normal((size, 5), np.float32), min(count, size - 1)
    products = np.where(np.eye(size), -np.inf, rows @ rows.T)
    found = np.take_along_axis(products, nearest_rows(rows, count), 1)
    np.testing.assert_allclose(found, -np.sort(-products)[:, :count], atol=1e-5)
