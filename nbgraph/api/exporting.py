"""What `nbgraph export` and `Model.export` call."""

from pathlib import Path
from typing import Any

from nbgraph.api.reading import file_names, read_for
from nbgraph.errors import OptionError
from nbgraph.evaluation.naming import in_rows_of
from nbgraph.graph import Graph
from nbgraph.io.export import formats
from nbgraph.io.pbg.export import export_folder
from nbgraph.model import Embedding
from nbgraph.options.declare import flag


def export(model: Embedding, path: Path, *, edges: Any = None, force: bool = False, **options: Any) -> dict[str, Any]:
    """Write the vectors or, for PyTorch-BigGraph, the whole model with any test `edges`: a Graph or paths."""
    if options.get("format") != formats.PBG:
        if edges is not None:
            raise OptionError("--edges applies only to --format pbg.")
        return formats.export(model, path, force=force, **options)
    for name, value in options.items():
        if name != "format" and value not in (None, False):
            raise OptionError(f"{flag(name)} does not apply to pbg, which holds the whole model as it is.")
    if edges is not None:
        edges = in_rows_of(model, edges if isinstance(edges, Graph) else read_for(model, file_names(edges), {}))
    export_folder(model, path, edges, force)
    count, dim = model.vectors.shape
    return {"files": [str(path)], "format": formats.PBG, "rows": count, "dim": dim, "renamed": 0}
