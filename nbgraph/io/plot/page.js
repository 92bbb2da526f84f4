// The map of page.html. `scene` comes from scene.py. Users' text reaches the page only through `element` and `plain`.
// `x` and `y` are places in the layout. `across` and `down` are pixels from the map's top left corner.
const FIRST_FOUND = 20, MORE_FOUND = 100, MOST_NAMED = 150, LONGEST_NAME = 40;
const DOT_SIZES = [12, 8, 5, 3]; // few, because plotly goes over every node at each change
const FONT = { family: "sans-serif", size: 12, color: "#222" }, LINE = 16, ARROW = 35;
const TAP_SLIP = 10, TAP_REACH = 24; // how far a finger may move in a tap, and how far it may be from its node
const [map, search, reset, results, count, found, legend, tip] = [
  "map", "search", "reset", "results", "count", "found", "legend", "tip",
].map((id) => document.getElementById(id));
const element = (tag, text, more) => Object.assign(document.createElement(tag), { textContent: text }, more);
const plain = (text) => element("p", text).innerHTML.replaceAll("&nbsp;", " "); // plotly reads some tags
const number = (value) => value.toLocaleString("en");

const groups = scene.groups.toSorted((a, b) => b.isGrey - a.isGrey); // as traces, with the greys below
for (const group of groups) {
  group.nodes = group.ids.map((id, at) => {
    const displayName = group.displayNames[at], name = displayName ? `${id} (${displayName})` : id;
    return { id, displayName, name, detail: group.details[at], x: group.x[at], y: group.y[at], group };
  });
}
const nodes = groups.flatMap((group) => group.nodes);
const isShown = (node) => node.group.box.checked;
const described = (node) => [element("span", node.name), element("small", node.detail)];
let chosen = null, gesture = null;

// A view is the place at the map's centre, and a scale in pixels for each unit of the layout.

function fitted([left, right], [bottom, top]) {
  const scale = Math.min(map.clientWidth / (right - left), map.clientHeight / (top - bottom));
  return { x: (left + right) / 2, y: (bottom + top) / 2, scale };
}

function extent(axis) {
  const [low, high] = [Math.min, Math.max].map((pick) => nodes.reduce((end, node) => pick(end, node[axis]), nodes[0][axis]));
  const margin = 0.08 * (high - low) || 1;
  return [low - margin, high + margin];
}

function rangesOf({ x, y, scale }) {
  const around = (centre, pixels) => [centre - pixels / 2 / scale, centre + pixels / 2 / scale];
  return [around(x, map.clientWidth), around(y, map.clientHeight)];
}

const wholeView = () => fitted(extent("x"), extent("y"));
const currentView = () => fitted(map.layout.xaxis.range, map.layout.yaxis.range);

function show(view) {
  const [x, y] = rangesOf(view);
  tip.hidden = true;
  Plotly.relayout(map, { "xaxis.range": x, "yaxis.range": y });
}

// Returns the nodes that can be seen, each with its pixel.
function dotsInView() {
  const view = currentView(), [[left, right], [bottom, top]] = rangesOf(view);
  return nodes.filter((node) => left < node.x && node.x < right && bottom < node.y && node.y < top && isShown(node)).map(
    (node) => ({ node, across: (node.x - left) * view.scale, down: (top - node.y) * view.scale }),
  );
}

// Zooms in until a few dozen nodes are in view, and shows the node's colour if that was hidden.
function goTo(node) {
  const distances = Float64Array.from(nodes, ({ x, y }) => Math.hypot(x - node.x, y - node.y)).sort();
  const reach = distances[Math.min(15, nodes.length - 1)] || 0.01;
  chosen = node;
  if (!isShown(node)) node.group.box.click();
  results.classList.remove("open");
  show(fitted([node.x - reach, node.x + reach], [node.y - reach, node.y + reach]));
}

// Dots and names

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${FONT.size}px ${FONT.family}` });
const graphemes = new Intl.Segmenter();

function shortened(name) {
  const clusters = Array.from(graphemes.segment(name), ({ segment }) => segment);
  return clusters.length > LONGEST_NAME ? `${clusters.slice(0, LONGEST_NAME - 1).join("")}…` : name;
}

// Returns plotly's annotations: an arrow at the chosen node, and if the dots are few, each name for which there is room.
function namesOf(dots, size) {
  const overlap = (a, b) => Math.abs(a.across - b.across) < (a.width + b.width) / 2
    && Math.abs(a.down - b.down) < (a.height + b.height) / 2;
  const isInside = ({ across, down, width, height }) => Math.min(across, map.clientWidth - across) >= width / 2
    && Math.min(down, map.clientHeight - down) >= height / 2;
  const named = dots.length > MOST_NAMED ? [] : dots, annotations = [];
  const taken = named.map(({ across, down }) => ({ across, down, width: size, height: size }));
  const chosenFirst = [...dots.filter(({ node }) => node === chosen), ...named.filter(({ node }) => node !== chosen)];
  for (const { node, across, down } of chosenFirst) {
    const text = shortened(node.name), note = { x: node.x, y: node.y, text: plain(text), font: FONT };
    const width = ruler.measureText(text).width + 4;
    if (node === chosen) {
      annotations.push({ ...note, ax: 0, ay: -ARROW, standoff: size / 2, bgcolor: "#fff", bordercolor: "#222", borderpad: 3 });
      taken.push({ across, down: down - ARROW, width: width + 8, height: LINE + 8 });
      taken.push({ across, down: down - ARROW / 2, width: size, height: ARROW + size });
      continue;
    }
    const aside = (width + size) / 2 + 1, above = (LINE + size) / 2 + 1;
    const box = [[aside, 0], [-aside, 0], [0, -above], [0, above]]
      .map(([right, lower]) => ({ across: across + right, down: down + lower, width, height: LINE }))
      .find((place) => isInside(place) && !taken.some((other) => overlap(place, other)));
    if (!box) continue;
    annotations.push({ ...note, showarrow: false, xshift: box.across - across, yshift: down - box.down });
    taken.push(box);
  }
  return annotations;
}

// The more room each dot has, the larger it is.
function dotSize(dotCount) {
  const room = Math.sqrt(map.clientWidth * map.clientHeight / dotCount);
  return DOT_SIZES.find((size) => size < 0.5 * room) ?? DOT_SIZES.at(-1);
}

// Brings the dots and the names into line with the view and with the legend's boxes.
function redraw() {
  const dots = dotsInView(), size = dotSize(dots.length), annotations = namesOf(dots, size);
  const visible = groups.map((group) => group.box.checked);
  if (map.data.some((trace, at) => trace.visible !== visible[at] || trace.marker.size !== size)) {
    Plotly.update(map, { visible, "marker.size": size }, { annotations });
  } else if (annotations.length || map.layout.annotations?.length) {
    Plotly.relayout(map, { annotations });
  }
}

// Resizing the window stretches the map. plotly's `scaleanchor` would prevent that, but makes each step of a pinch slow.
function onViewChange() {
  const [x, y] = [map.layout.xaxis.range, map.layout.yaxis.range].map(([low, high]) => high - low);
  if (Math.abs(x / y * map.clientHeight / map.clientWidth - 1) > 0.001) show(currentView());
  else if (!gesture) redraw();
}

function showTip(node, { clientX, clientY }) {
  tip.replaceChildren(...described(node));
  tip.hidden = false;
  tip.style.left = `${Math.min(clientX + 12, innerWidth - tip.offsetWidth)}px`;
  tip.style.top = `${Math.min(clientY + 12, innerHeight - tip.offsetHeight)}px`;
}

// Searching

// Drops case and accents. Upper case, unlike lower, makes ß and ss alike. Unicode does not decompose the letters listed.
const BASE_LETTERS = { Ø: "O", Ł: "L", Đ: "D", Æ: "AE", Œ: "OE", "’": "'" };
const folded = (text) => text.normalize("NFKD").toUpperCase().replace(/(?=\p{M})\p{Diacritic}|\p{Variation_Selector}/gu, "")
  .replace(/[ØŁĐÆŒ’]/g, (letter) => BASE_LETTERS[letter]);

// Returns the nodes whose names hold a text. Those that are that text come first, then those that start with it.
function matchesOf(text) {
  const exact = text.normalize(), loose = folded(text);
  const tests = [
    (key) => key.normalize() === exact, (key) => folded(key) === loose, (key) => folded(key).startsWith(loose),
  ].flatMap((test) => [(node) => test(node.id), (node) => test(node.displayName)]).concat(() => true);
  return nodes.filter((node) => (node.folded ??= folded(node.name)).includes(loose))
    .map((node) => ({ node, rank: tests.findIndex((test) => test(node)) }))
    .sort((a, b) => a.rank - b.rank || a.node.name.length - b.node.name.length || (a.node.name < b.node.name ? -1 : 1))
    .map(({ node }) => node);
}

let matches = null, listed = 0;

function listMatches() {
  const rows = (matches ?? []).slice(0, listed).map((node) => {
    const row = element("button", "", { onclick: () => goTo(node) });
    row.append(...described(node));
    if (!isShown(node)) row.append(element("small", "Hidden. Choose it to show its colour.", { className: "hidden" }));
    return row;
  });
  count.textContent = !matches ? "" : rows.length ? `${number(rows.length)} found` : "None of the nodes drawn";
  if (matches?.length > listed) {
    count.textContent = `First ${number(listed)} of ${number(matches.length)}`;
    rows.push(element("button", "List more", { className: "more", onclick: listMore }));
  }
  found.replaceChildren(...rows);
}

function listMore() {
  const first = listed;
  listed += MORE_FOUND;
  listMatches();
  found.children[first].focus();
}

const openResults = () => results.classList.toggle("open", matches !== null);

search.addEventListener("input", () => {
  const text = search.value.trim();
  [matches, listed] = [text ? matchesOf(text) : null, FIRST_FOUND];
  listMatches();
  openResults();
  found.scrollTop = 0;
  if (!text) chosen = null, redraw();
});
search.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && found.firstChild?.click());
for (const kind of ["focus", "click"]) search.addEventListener(kind, openResults);
map.addEventListener("pointerdown", () => results.classList.remove("open"));

// Touch. plotly knows no pinch and names nothing on a tap, so it is given no touches.

// Returns the pixel midway between the first two fingers, and how far apart they are.
function gripOf([first, second = first]) {
  const { left, top } = map.getBoundingClientRect();
  const [across, down] = [(first.clientX + second.clientX) / 2 - left, (first.clientY + second.clientY) / 2 - top];
  return { across, down, spread: Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY) || 1 };
}

const distance = (a, b) => Math.hypot(a.across - b.across, a.down - b.down);

// Keeps under the fingers the place that they first touched.
function follow(grip) {
  const { start, view } = gesture, scale = view.scale * grip.spread / start.spread;
  const moved = (axis, middle) => (start[axis] - middle) / view.scale - (grip[axis] - middle) / scale;
  gesture.isTap &&= distance(grip, start) < TAP_SLIP;
  if (gesture.isTap) return;
  show({ x: view.x + moved("across", map.clientWidth / 2), y: view.y - moved("down", map.clientHeight / 2), scale });
}

function tap(finger) {
  const grip = gripOf([finger]), near = dotsInView().filter((dot) => distance(dot, grip) < TAP_REACH);
  const [nearest] = near.sort((a, b) => distance(a, grip) - distance(b, grip));
  if (nearest) showTip(nearest.node, finger);
}

function onTouch(event) {
  const { type, touches, changedTouches } = event;
  event.stopPropagation();
  if (event.cancelable) event.preventDefault(); // or the browser would go on to imitate a mouse
  tip.hidden = true;
  if (type === "touchmove") {
    follow(gripOf(touches));
  } else if (touches.length) { // each finger that comes or goes starts the gesture anew
    gesture = { start: gripOf(touches), view: currentView(), isTap: !gesture && touches.length === 1 };
  } else {
    if (gesture?.isTap && type === "touchend") tap(changedTouches[0]);
    gesture = null;
    redraw();
  }
}

// Starting

function onLegendChange() {
  listMatches();
  redraw();
}

for (const group of scene.groups) {
  group.box = element("input", "", { type: "checkbox", checked: true, onchange: onLegendChange });
  group.box.style.accentColor = group.colour;
  if (groups.length === 1 && !group.name) continue;
  legend.appendChild(element("label", ` ${group.name} (${number(group.ids.length)})`)).prepend(group.box);
}

document.title = document.querySelector("h1").textContent = scene.title;
const [xaxis, yaxis] = rangesOf(wholeView()).map((range) => ({ visible: false, range }));
Plotly.newPlot(
  map,
  groups.map(({ x, y, colour }) => {
    const marker = { color: colour, size: dotSize(nodes.length), opacity: 0.85 };
    return { type: "scattergl", mode: "markers", visible: true, x, y, hoverinfo: "none", marker };
  }),
  { xaxis, yaxis, margin: { l: 0, r: 0, t: 0, b: 0 }, dragmode: "pan", hovermode: "closest", showlegend: false },
  { scrollZoom: true, responsive: true, doubleClick: false, displayModeBar: false, showTips: false },
).then(() => {
  const zoomOut = () => show(wholeView());
  reset.addEventListener("click", zoomOut);
  map.on("plotly_doubleclick", zoomOut);
  map.on("plotly_relayout", (changes) => "annotations" in changes || onViewChange());
  map.on("plotly_unhover", () => (tip.hidden = true));
  map.on("plotly_hover", ({ points: [point], event }) => showTip(groups[point.curveNumber].nodes[point.pointNumber], event));
  for (const kind of ["touchstart", "touchmove", "touchend", "touchcancel"]) {
    map.addEventListener(kind, onTouch, { capture: true, passive: false });
  }
  addEventListener("pageshow", redraw); // on going back, the browser restores the boxes and sends no `change`
  redraw();
  map.dataset.ready = "true";
});
