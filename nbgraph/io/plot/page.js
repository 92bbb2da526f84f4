// The map of page.html. `scene` comes from renderers.py. Users' text reaches the page only through `element` and `plain`.
const MOST_FOUND = 20, MOST_NAMED = 50, LONGEST_NAME = 40;
const [map, search, count, found, legend, tip] = ["map", "search", "count", "found", "legend", "tip"].map(
  (id) => document.getElementById(id),
);
const element = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
const plain = (text) => element("p", text).innerHTML.replaceAll("&nbsp;", " "); // plotly reads some tags

const groups = scene.groups.toSorted((a, b) => b.isGrey - a.isGrey); // as traces, with the greys below
for (const group of groups) {
  group.isShown = true;
  group.nodes = group.names.map((name, at) => (
    { name, folded: name.toLowerCase(), detail: group.details[at], x: group.x[at], y: group.y[at], group }
  ));
}
const nodes = groups.flatMap((group) => group.nodes);
let chosen = null;

const described = (node) => [element("span", node.name), element("small", node.detail)];

function whole(axis) {
  const [low, high] = [Math.min, Math.max].map((pick) => nodes.reduce((end, node) => pick(end, node[axis]), nodes[0][axis]));
  const margin = 0.08 * (high - low) || 1;
  return [low - margin, high + margin];
}

// Labels the chosen node with its name, and all the nodes in view if they are few.
function annotate() {
  const [[left, right], [bottom, top]] = [map.layout.xaxis.range, map.layout.yaxis.range];
  const inView = nodes.filter(({ x, y, group }) => group.isShown && left < x && x < right && bottom < y && y < top);
  const note = ({ name, x, y }) => (
    { x, y, text: plain(name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME - 1)}…` : name) }
  );
  const annotations = (inView.length > MOST_NAMED ? [] : inView).filter((node) => node !== chosen).map(
    (node) => ({ ...note(node), showarrow: false, xanchor: "left", xshift: 5, font: { size: 11 } }),
  );
  if (chosen) annotations.push({ ...note(chosen), ax: 0, ay: -35, standoff: 6, bgcolor: "#fff", bordercolor: "#222", borderpad: 3 });
  if (annotations.length || map.layout.annotations?.length) Plotly.relayout(map, { annotations });
}

// Zooms in until about thirty nodes are in view.
function goTo(node) {
  const distances = Float64Array.from(nodes, ({ x, y }) => Math.hypot(x - node.x, y - node.y)).sort();
  const reach = distances[Math.min(15, nodes.length - 1)] || 0.01;
  chosen = node;
  Plotly.relayout(map, { "xaxis.range": [node.x - reach, node.x + reach], "yaxis.range": [node.y - reach, node.y + reach] });
}

search.addEventListener("input", () => {
  const text = search.value.trim().toLowerCase();
  const matches = text ? nodes.filter((node) => node.folded.includes(text)) : [];
  matches.sort((a, b) => a.name.length - b.name.length); // so that an exact match is first
  count.textContent = text ? `${matches.length.toLocaleString("en")} found` : "";
  found.replaceChildren(...matches.slice(0, MOST_FOUND).map((node) => {
    const button = element("button", "");
    button.append(...described(node));
    button.addEventListener("click", () => goTo(node));
    return button;
  }));
  if (!text) chosen = null, annotate();
});
search.addEventListener("keydown", ({ key }) => key === "Enter" && found.firstChild?.click());

for (const group of groups.length > 1 || groups[0].name ? scene.groups : []) {
  const box = Object.assign(element("input", ""), { type: "checkbox", checked: true });
  box.style.accentColor = group.colour;
  box.addEventListener("change", () => {
    group.isShown = box.checked;
    Plotly.restyle(map, { visible: box.checked }, groups.indexOf(group)).then(annotate);
  });
  legend.appendChild(element("label", ` ${group.name} (${group.nodes.length.toLocaleString("en")})`)).prepend(box);
}

document.title = document.querySelector("h1").textContent = scene.title;
const size = Math.min(10, Math.max(3, 400 / Math.sqrt(nodes.length)));
Plotly.newPlot(
  map,
  groups.map(({ x, y, colour }) => (
    { type: "scattergl", mode: "markers", x, y, hoverinfo: "none", marker: { color: colour, size, opacity: 0.85 } }
  )),
  {
    xaxis: { visible: false, range: whole("x") },
    yaxis: { visible: false, range: whole("y"), scaleanchor: "x" },
    margin: { l: 0, r: 0, t: 0, b: 0 },
    dragmode: "pan",
    hovermode: "closest",
    showlegend: false,
  },
  { scrollZoom: true, responsive: true, doubleClick: "reset", displayModeBar: false, showTips: false },
).then(() => {
  map.on("plotly_relayout", (changes) => "annotations" in changes || annotate());
  map.on("plotly_unhover", () => (tip.hidden = true));
  map.on("plotly_hover", ({ points: [point], event }) => {
    tip.replaceChildren(...described(groups[point.curveNumber].nodes[point.pointNumber]));
    tip.hidden = false;
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth)}px`;
    tip.style.top = `${Math.min(event.clientY + 12, innerHeight - tip.offsetHeight)}px`;
  });
  annotate();
  map.dataset.ready = "true";
});
