"""The map of `plot -o map.html`, in a real browser."""

import shutil
import sys
from contextlib import contextmanager
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.environment import need
from helpers.exports import model, store
from nbgraph.errors import MissingPackageError
from nbgraph.io.plot.scene import COLOURS, Scene, _graphemes, nearest_rows, plot, write_page
from nbgraph.nodes import Names, Nodes

ODD_NAMES = [
    "</script><script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'>",
    '<a href="https://example.invalid">link</a>',
    "<!--<script>",
    "<b>bold</b> &amp; $x$ %{x}",
    "</body>",
    "Zoë 東京",
]
FAMILY = "👨‍👩‍👧‍👦"
DISPLAY_NAMES = {
    "135": "Down Periscope",
    "1352": "Up",
    "7": "135",
    "zoey": "",
    "a": "Zoë",
    "b": "Rene\u0301e",
    "c": "Renee",
    "d": "Søren of Łódź, Hauptstraße",
    "e": "x" * 35 + FAMILY * 9,
}
WIDE, NARROW = {"width": 1000, "height": 700}, {"width": 400, "height": 700}
PIXEL_OF = """(name) => {
    const node = nodes.find((each) => each.id === name), box = map.getBoundingClientRect();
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


@contextmanager
def visiting(browser):
    """Yield a function that opens a file with no network. The page must ask for nothing else, and raise no error."""
    context, troubles = browser.new_context(offline=True, viewport=WIDE, has_touch=True), []

    def opened(path):
        page = context.new_page()
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("#map[data-ready]")
        return page

    yield opened
    context.close()
    assert troubles == []


@pytest.fixture
def visit(browser):
    with visiting(browser) as opened:
        yield opened


@pytest.fixture(scope="module")
def shared_page(browser, tmp_path_factory):
    """A map of 3,000 nodes in twelve colours, which take turns in the order of DISPLAY_NAMES."""
    shown = DISPLAY_NAMES | {f"n{row}": f"A film with a long title, part {row}" for row in range(2991)}
    nodes = Nodes(Names.from_strings(shown), display_names=Names.from_strings(shown.values()))
    points, legend = np.random.default_rng(0).normal(size=(3000, 2)), [f"genre {each}" for each in "ABCDEFGHIJKL"]
    groups, path = np.arange(3000) % 12, tmp_path_factory.mktemp("map") / "map.html"
    write_page(Scene("Films", points, groups, legend, nodes, [legend[at] for at in groups], np.empty(0), None), path)
    with visiting(browser) as opened:
        yield opened(path)


@pytest.fixture
def page(shared_page):
    """The shared map, as it was when opened."""
    resize(shared_page, WIDE)
    shared_page.fill("#search", "")
    shared_page.evaluate("legend.querySelectorAll('input:not(:checked)').forEach((box) => box.click()); reset.click()")
    return shared_page


def resize(page, size):
    if page.viewport_size != size:
        page.set_viewport_size(size)
        page.wait_for_function("() => map.querySelector('svg').clientWidth === map.clientWidth")


def find(page, text):
    page.fill("#search", text)
    page.keyboard.press("Enter")


def names_written(page):
    return page.locator(".annotation-text").all_text_contents()


def boxes(page, selector):
    """The left, top, right and bottom of each element."""
    rectangles = page.eval_on_selector_all(selector, "all => all.map((each) => each.getBoundingClientRect().toJSON())")
    return [(each["left"], each["top"], each["right"], each["bottom"]) for each in rectangles]


def in_sight(page, selector):
    """Count the elements that are in the window, neither covered nor scrolled away."""
    count = """all => all.filter((each) => {
        const { x, y, width, height } = each.getBoundingClientRect();
        return each.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }).length"""
    return page.eval_on_selector_all(selector, count)


def touch(page, *steps):
    """Put fingers on the pixels of the first step, move them to those of the others, and lift them."""
    session = page.context.new_cdp_session(page)
    for kind, fingers in [("touchStart", steps[0]), *(("touchMove", step) for step in steps[1:]), ("touchEnd", [])]:
        points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def hover(page, name):
    page.mouse.move(*page.evaluate(PIXEL_OF, name))
    return page.wait_for_selector("#tip").eval_on_selector_all("*", "parts => parts.map(part => part.textContent)")


def span(page):
    return page.evaluate("map.layout.xaxis.range")


def wait_for_change(page, former):
    page.wait_for_function("former => `${map.layout.xaxis.range}` !== `${former}`", arg=former)
    return span(page)


def pixels_by_colour(page, tmp_path):
    from matplotlib.colors import to_rgb
    from matplotlib.image import imread

    page.locator("#map").screenshot(path=tmp_path / "map.png")
    pixels = imread(tmp_path / "map.png")[..., :3]
    faded = {colour: 0.85 * np.array(to_rgb(colour)) + 0.15 for colour in COLOURS}
    return {colour: (np.abs(pixels - shade).max(axis=2) < 0.02).sum() for colour, shade in faded.items()}


def colours_shown(page, tmp_path):
    return {colour for colour, count in pixels_by_colour(page, tmp_path).items() if count > 20}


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
    assert "n15" in names_written(page)
    page.mouse.dblclick(900, 30, delay=20)
    assert wait_for_change(page, found) == pytest.approx(whole)


def test_a_hidden_node_is_said_to_be_and_is_shown_when_chosen(page):
    page.fill("#search", "periscope")
    page.get_by_label("genre A").uncheck()
    assert "Hidden" in page.inner_text("#found")
    page.click("#found button")
    assert page.get_by_label("genre A").is_checked()
    assert "Hidden" not in page.inner_text("#found")
    assert hover(page, "135") == ["135 (Down Periscope)", "genre A"]
    assert page.locator(".annotation-arrow-g").count() == 1
    page.get_by_label("genre A").uncheck()
    assert page.locator(".annotation-arrow-g").count() == 0


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ("135", ["135", "7", "1352"]),
        ("zoe", ["a", "zoey"]),
        ("Ren\u00e9e", ["b", "c"]),
        ("Renee", ["c", "b"]),
        ("ZOE\u0308", ["a", "zoey"]),
        ("soren of lodz, hauptstrasse", ["d"]),
        ("135 (Down Periscope)", ["135"]),
    ],
)
def test_the_closest_match_is_first_whatever_its_case_and_accents(page, typed, first):
    find(page, typed)
    assert [name.split()[0] for name in page.locator("#found span").all_text_contents()[: len(first)]] == first
    left, top, right, bottom = boxes(page, "#map")[0]
    assert page.evaluate(PIXEL_OF, first[0]) == pytest.approx([(left + right) / 2, (top + bottom) / 2])


@pytest.mark.parametrize("size", [WIDE, NARROW], ids=["wide", "narrow"])
def test_many_matches_are_counted_and_in_sight_beside_the_legend(page, size):
    resize(page, size)
    page.fill("#search", "n13")
    assert page.inner_text("#count") == "First 20 of 111"
    assert in_sight(page, "#found button") >= 5
    assert in_sight(page, "#legend label, #count") == 13
    page.get_by_text("List more").click()
    assert (page.inner_text("#count"), page.locator("#found button").count()) == ("111 found", 111)
    page.get_by_text("n1399 ").click()
    assert hover(page, "n1399")[0].startswith("n1399 ")  # so the results no longer cover the map
    x, y = (np.ptp(page.evaluate(f"map.layout.{axis}axis.range")) for axis in "xy")
    assert x / y == pytest.approx(page.evaluate("map.clientWidth / map.clientHeight"))


def test_fingers_zoom_pan_and_name_a_node(page):
    find(page, "135")
    page.fill("#search", "")
    before, (x, y) = span(page), page.evaluate(PIXEL_OF, "135")
    touch(page, *([(x + 50 - gap, y), (x + 50 + gap, y)] for gap in (40, 80, 120)))
    assert np.ptp(span(page)) == pytest.approx(np.ptp(before) / 3, rel=0.01)
    assert page.evaluate(PIXEL_OF, "135") == pytest.approx([x - 100, y], abs=2)
    touch(page, [(x - 100, y)], [(x - 80, y + 30)], [(x - 60, y + 70)])
    assert page.evaluate(PIXEL_OF, "135") == pytest.approx([x - 60, y + 70], abs=2)
    assert page.is_hidden("#tip")
    page.touchscreen.tap(x - 52, y + 78)
    assert page.locator("#tip *").all_inner_texts() == ["135 (Down Periscope)", "genre A"]


@pytest.mark.parametrize("size", [NARROW, WIDE], ids=["narrow", "wide"])
def test_names_keep_apart_and_inside_the_map(page, size):
    resize(page, size)
    find(page, "135")
    names, (frame,) = boxes(page, ".annotation-text"), boxes(page, "#map")
    assert len(names) >= 10
    assert all(frame[axis] <= box[axis] and box[axis + 2] <= frame[axis + 2] for box in names for axis in (0, 1))
    for a, b in combinations(names, 2):
        assert any(a[axis + 2] <= b[axis] or b[axis + 2] <= a[axis] for axis in (0, 1))


def test_dots_grow_as_the_map_is_zoomed(page, tmp_path):
    def dot_area():
        return sum(pixels_by_colour(page, tmp_path).values()) / page.evaluate("dotsInView().length")

    far = dot_area()
    find(page, "135")
    assert dot_area() > max(60, 4 * far)


def test_a_name_is_shortened_between_grapheme_clusters(page):
    find(page, "e")
    assert f"e ({'x' * 35}{FAMILY}…" in names_written(page)


def test_a_picture_s_grapheme_clusters_are_the_browser_s(page):
    text = f"a{FAMILY}👍🏽🇫🇷🇯🇵🇧🇷❤️1️⃣🏴󠁧󠁢󠁳󠁣󠁴󠁿e\u0301\u0323 \u1112\u1161\u11ab한 क्षत्रिय น้ำ ｶﾞ"
    segmented = "text => Array.from(new Intl.Segmenter().segment(text), (each) => each.segment)"
    assert _graphemes(text) == page.evaluate(segmented, text)


def test_the_boxes_and_the_map_agree_after_going_back(page, tmp_path):
    page.get_by_label("genre A").uncheck()
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("#map[data-ready]")
    assert not page.get_by_label("genre A").is_checked()
    assert colours_shown(page, tmp_path) == set(COLOURS[1:])


def test_names_and_labels_stay_text(visit, tmp_path):
    embedding = model(ODD_NAMES, [ODD_NAMES[1]] * len(ODD_NAMES))
    (tmp_path / "labels.tsv").write_text("".join(f"{name}\t{ODD_NAMES[0]}\n" for name in ODD_NAMES), "utf-8")
    plot(embedding, tmp_path / "map.html", labels=tmp_path / "labels.tsv")
    page = visit(tmp_path / "map.html")
    shortened = [name if len(name) <= 40 else name[:39] + "…" for name in ODD_NAMES]
    assert sorted(names_written(page)) == sorted(shortened)
    assert page.inner_text("#legend").strip() == f"{ODD_NAMES[0]} (7)"
    assert hover(page, ODD_NAMES[1]) == [ODD_NAMES[1], f"{ODD_NAMES[1]}, {ODD_NAMES[0]}"]
    page.get_by_label("Find a node").fill("<")
    assert sorted(page.locator("#found span").all_text_contents()) == sorted(ODD_NAMES[:-1])
    assert page.evaluate("window.ran") is None
    assert page.locator("img, a, b").count() == 0


def test_a_hundred_thousand_points_are_drawn_by_webgl_and_can_be_found(visit, tmp_path):
    rows = np.arange(100_000)
    points, nodes = np.column_stack(np.divmod(rows, 400)), Nodes(Names.from_strings(f"n{row}" for row in rows))
    write_page(
        Scene("", points, rows % 3, ["a", "b", "c"], nodes, [""] * len(rows), np.empty(0), None), tmp_path / "m.html"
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
