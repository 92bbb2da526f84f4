"""`nbgraph explain`"""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from nbgraph.cli.flags import Json, ModelMemory, ModelPath, Paths
from nbgraph.cli.printing import one_field

if TYPE_CHECKING:
    from nbgraph.serving.explaining import Explanation


def explain(
    model: ModelPath,
    source: Annotated[str, typer.Option(metavar="NAME", help="The edge's source.")],
    target: Annotated[str, typer.Option(metavar="NAME", help="Its target.")],
    relation: Annotated[str | None, typer.Option(metavar="NAME", help="Its relation, if the model has any.")] = None,
    name_type: Annotated[str | None, typer.Option(help="The source's type, if in doubt.")] = None,
    target_type: Annotated[str | None, typer.Option(help="The target's.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many paths to list.")] = 10,
    paths: Paths = True,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """List the paths of known edges that speak most for an edge, each with its share."""
    from nbgraph.api.opening import opened

    ends = [name if kind is None else (kind, name) for name, kind in ((source, name_type), (target, target_type))]
    with opened(model, memory) as loaded:
        found = loaded.explain(ends[0], ends[1], relation, k, paths=paths)
        nodes = loaded.nodes
        spelt = [list(map(nodes.spelt, rows)) for rows in found.rows]
        shown = [
            {"display_names": [nodes.display_names[row] for row in rows]} if nodes.display_names else {}
            for rows in found.rows
        ]
    if as_json:
        keys = "source", "relation", "target"
        listed = [
            {"path": path, "share": share, "edges": [dict(zip(keys, edge, strict=True)) for edge in edges], **more}
            for (path, share), edges, more in zip(found, found.edges, shown, strict=True)
        ]
        facts = {"score": found.score, "parts_of_score": found.parts_of_score, "worth": found.worth}
        print(json.dumps({"source": source, "target": target, **facts, "paths": listed}))
        return
    print(f"Score {found.score:.4f}. {_meaning(found)}")
    for path, (_, share), edges in zip(spelt, found, found.edges, strict=True):
        has_relations = any(name is not None for _, name, _ in edges)
        facts_along = ["; ".join(" ".join(map(str, edge)) for edge in edges)] * has_relations
        print(f"{share:.1%}", *map(one_field, [" > ".join(path), *facts_along]), sep="\t")


def _meaning(found: "Explanation") -> str:
    if not found:
        return "No path of up to three known edges joins the two."
    if found.parts_of_score:
        return f"These are parts of the score: paths add {found.worth:.4f} to it, in these shares."
    return "These paths are only evidence, and no part of the score."
