"""What `nbgraph export` and `Model.export` call."""

from pathlib import Path
from typing import Any

from nbgraph.api.graphs import read_for
from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.io.export import formats
from nbgraph.io.export.rows import Rows
from nbgraph.io.pbg.export import export_folder
from nbgraph.methods.table import options_of, scorer_of
from nbgraph.model import Embedding
from nbgraph.options.config import portable, write_config
from nbgraph.options.declarations import flag
from nbgraph.search.names import in_rows_of
from nbgraph.store.folder import check_spared
from nbgraph.system.console import log
from nbgraph.tasks.served import Served

_ROLES, _TOML = ("queries", "targets"), "toml"


def export(model: Embedding, path: Path, *, edges: Any = None, force: bool = False, **options: Any) -> dict[str, Any]:
    """Write the vectors or, for PyTorch-BigGraph, the whole model with any test `edges`: a Graph or paths."""
    if options.get("format") == _TOML or (not options.get("format") and path.suffix.lower() == f".{_TOML}"):
        _refuse_others(options | {"edges": edges}, "toml, which holds only the model's options")
        check_spared(path, model.graph.files)
        stored = {**options_of(model.options["method"]).FORMERLY, **model.options, **model.graph.reading}
        write_config(portable(stored), path, force)
        return {"files": [str(path)], "format": _TOML, "rows": 0, "dim": model.options.get("dim"), "renamed": 0}
    if options.get("format") != formats.PBG:
        if edges is not None:
            raise OptionError("--edges applies only to --format pbg.")
        return _export_rows(model, path, force=force, **options)
    _refuse_others(options, "pbg, which holds the whole model as it is")
    if edges is not None:
        edges = in_rows_of(model, edges if isinstance(edges, Graph) else read_for(model, edges, {}))
    export_folder(model, path, edges, force)
    count, dim = model.vectors.shape
    return {"files": [str(path)], "format": formats.PBG, "rows": count, "dim": dim, "renamed": 0}


def _refuse_others(options: dict[str, Any], what: str) -> None:
    for name, value in options.items():
        if name != "format" and value is not None and value is not False:
            raise OptionError(f"{flag(name.rstrip('_'))} does not apply to {what}.")


def _export_rows(
    model: Embedding, path: Path, as_: str | None = None, relation: Any = None, **options: Any
) -> dict[str, Any]:
    if as_ is None:
        if relation is not None:
            raise OptionError("--relation applies only with --as queries or --as targets.")
        result = formats.export(model, path, **options)
        has_scores = "method" in model.options and not options.get("relations")
        if has_scores and not scorer_of(model, paths=False).is_inner_product:
            cause = "Inner products of these vectors do not rank as the model does."
            log.warning("%s For that, use --as queries and --as targets.", cause)
        return result
    if as_ not in _ROLES:
        raise OptionError(f"--as must be queries or targets, not {as_!r}.")
    if options.get("relations"):
        raise OptionError("--as writes nodes, so it does not go with --relations. Leave one out.")

    def rows() -> Rows:
        from nbgraph.api.queries import every_vector  # imports numba

        chosen, vectors = every_vector(
            Served(scorer_of(model, paths=False)), as_ == _ROLES[0], relation, options.get("type")
        )
        return Rows(model.nodes.take(chosen), vectors)

    return formats.export(model, path, instead=rows, **options)
