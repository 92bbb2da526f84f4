"""Writes a scene as one web page, with plotly.js inside it."""

import json
from pathlib import Path

import numpy as np

from nbgraph.errors import ESCAPES
from nbgraph.io.plot.shown import Scene

_FOLDER = Path(__file__).parent


def write_page(scene: Scene, path: Path) -> None:
    from plotly.offline import get_plotlyjs

    groups = []
    for group in scene.present:
        members, (name, colour) = np.flatnonzero(scene.groups == group), scene.entry(group)
        x, y = scene.points[members].T.astype(float).round(4).tolist()
        names, details = ([texts[at].translate(ESCAPES) for at in members] for texts in (scene.names, scene.details))
        groups.append({"name": name.translate(ESCAPES), "colour": colour, "isGrey": group < 0})
        groups[-1] |= {"x": x, "y": y, "names": names, "details": details}
    # With no `<`, nothing in a name can end the script that holds it.
    data = json.dumps({"title": scene.title, "groups": groups}, separators=(",", ":")).replace("<", r"\u003c")
    page, script = ((_FOLDER / name).read_text("utf-8") for name in ("page.html", "page.js"))
    scripts = "".join(f"<script>{text}</script>\n" for text in (get_plotlyjs(), f"const scene = {data};", script))
    path.write_text(page.replace("</body>", f"{scripts}</body>"), "utf-8")
