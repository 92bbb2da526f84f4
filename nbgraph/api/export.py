"""Chooses what `nbgraph export` and `Model.export` write: vectors, a TOML config or a PyTorch-BigGraph folder."""

from pathlib import Path
from typing import Any

from nbgraph.api.graphs import read_for
from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.io.export import formats
from nbgraph.io.export.rows import Rows
from nbgraph.io.pbg.export import export_folder
from nbgraph.methods.registry import options_of, scorer_of
from nbgraph.model import Embedding
from nbgraph.options.declarations import flag
from nbgraph.options.training import portable, write_config
from nbgraph.search.names import in_rows_of
from nbgraph.store.folder import check_not_input
from nbgraph.system.console import log
from nbgraph.tasks.model_cache import Served


def export(model: Embedding, path: Path, *, edges: Any = None, force: bool = False, **options: Any) -> dict[str, Any]:
    """Export a model, and return what was written. `edges`, a Graph or paths, are test edges for the pbg format."""
    format = options.get("format")
    if format == "toml" or (not format and path.suffix.lower() == ".toml"):
        _refuse_options(options | {"edges": edges}, "toml, which holds only the model's options")
        check_not_input(path, model.graph.files)
        stored = {**options_of(model.options["method"]).FORMERLY, **model.options, **model.graph.reading}
        write_config(portable(stored), path, force)
        return {"files": [str(path)], "format": "toml", "rows": 0, "dim": model.options.get("dim"), "renamed": 0}
    if format == formats.PBG:
        _refuse_options(options, "pbg, which holds the whole model as it is")
        if edges is not None:
            edges = in_rows_of(model, edges if isinstance(edges, Graph) else read_for(model, edges, {}))
        export_folder(model, path, edges, force)
        count, dim = model.vectors.shape
        return {"files": [str(path)], "format": formats.PBG, "rows": count, "dim": dim, "renamed": 0}
    if edges is not None:
        raise OptionError("--edges applies only to --format pbg.")
    return _export_vectors(model, path, force=force, **options)


def _refuse_options(options: dict[str, Any], what: str) -> None:
    for name, value in options.items():
        if name != "format" and value is not None and value is not False:
            raise OptionError(f"{flag(name.rstrip('_'))} does not apply to {what}.")


def _export_vectors(
    model: Embedding, path: Path, as_: str | None = None, relation: Any = None, **options: Any
) -> dict[str, Any]:
    """Write the stored vectors or, with `as_`, query or target vectors whose inner products give the model's ranks."""
    if as_ is None:
        if relation is not None:
            raise OptionError("--relation applies only with --as queries or --as targets.")
        result = formats.export(model, path, **options)
        has_scores = "method" in model.options and not options.get("relations")
        if has_scores and not scorer_of(model, paths=False).is_inner_product:
            cause = "Inner products of these vectors do not rank as the model does."
            log.warning("%s For that, use --as queries and --as targets.", cause)
        return result
    if as_ not in ("queries", "targets"):
        raise OptionError(f"--as must be queries or targets, not {as_!r}.")
    if options.get("relations"):
        raise OptionError("--as writes nodes, so it does not go with --relations. Leave one out.")

    def make_rows() -> Rows:
        from nbgraph.tasks.query_vectors import every_vector

        served = Served(scorer_of(model, paths=False))
        chosen, vectors = every_vector(served, as_ == "queries", relation, options.get("type"))
        return Rows(model.graph.nodes.take(chosen), vectors)

    return formats.export(model, path, make_rows=make_rows, **options)
