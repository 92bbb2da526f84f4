"""`nbgraph eval`"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import PATHS_HELP, READING, Json, ModelMemory, ModelPath, with_options
from nbgraph.cli.printing import one_field, print_facts
from nbgraph.errors import OptionError
from nbgraph.options.declare import flag


def _labels(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="With --labels", **details)


def _edges(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="With --edges", **details)


_TRAIN_SHARE = _labels(min=0, max=1, help="Of the labelled nodes, to learn from. Default: 0.5.")
_FILTER = _edges("--filter", metavar="FILE", help="More true edges to leave out; may be repeated.")


@with_options(READING)
def evaluate(
    model: ModelPath,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="A node and a label a line.")] = None,
    edges: Annotated[str | None, typer.Option(metavar="FILE", help="Edges to rank; - is standard input.")] = None,
    memory: ModelMemory = None,
    as_json: Json = False,
    node_type: Annotated[str | None, _labels("--type", help="The labelled nodes' type.")] = None,
    train_share: Annotated[float | None, _TRAIN_SHARE] = None,
    filters: Annotated[list[str] | None, _FILTER] = None,
    raw: Annotated[bool, _edges("--raw", help="Leave no true edge out of the rankings.")] = False,
    per_relation: Annotated[bool, _edges("--per-relation", help="Add each relation's figures.")] = False,
    sample: Annotated[int | None, _edges(metavar="N", min=1, help="Rank among N random nodes, not all.")] = None,
    seed: Annotated[int | None, _edges(metavar="N", min=0, help="Of --sample. Default: 0.")] = None,
    device: Annotated[str | None, _edges(help="Rank on cpu (the default), cuda or cuda:N.")] = None,
    k: Annotated[int | None, _edges("-k", metavar="N", min=1, help="Of Recall@k and NDCG@k. Default: 20.")] = None,
    baselines: Annotated[bool, _edges("--baselines", help="Add those of popularity and of counting paths.")] = False,
    paths: Annotated[bool, _edges("--paths/--no-paths", help=PATHS_HELP, show_default=False)] = True,
    **reading: Any,
) -> None:
    """Score how well a model predicts labels or edges. By Micro- and Macro-F1, or by MRR, Recall and more."""
    from nbgraph.api.evaluation import evaluate_edges, evaluate_labels
    from nbgraph.api.opening import opened

    asked = {"raw": raw or None, "per_relation": per_relation or None, "sample": sample, "seed": seed, "device": device}
    asked |= {"k": k, "baselines": baselines or None, "paths": None if paths else False}
    ranking = {name: value for name, value in (asked | reading).items() if value is not None}
    if labels is not None and edges is None:
        _refuse({"filter": filters or None, **ranking}, "--edges")
        share = 0.5 if train_share is None else train_share
        with opened(model, memory) as loaded:
            print_facts(evaluate_labels(loaded, labels, node_type, share), as_json)
    elif edges is not None and labels is None:
        _refuse({"type": node_type, "train_share": train_share}, "--labels")
        with opened(model, memory) as loaded:
            _print_ranking(evaluate_edges(loaded, edges, filters or (), **ranking), as_json)
    else:
        raise OptionError("Give either --labels FILE or --edges FILE.")


def _refuse(options: Mapping[str, Any], owner: str) -> None:
    for name, value in options.items():
        if value is not None:
            spelled = {"k": "-k", "paths": "--no-paths"}.get(name, flag(name))
            raise OptionError(f"{spelled} applies only with {owner}. Leave it out.")


def _print_ranking(result: dict[str, Any], as_json: bool) -> None:
    by_relation = {} if as_json else result.pop("per_relation", {})
    by_rule = {} if as_json else result.pop("baselines", {})
    print_facts(result, as_json)
    for heading, table in ("baseline", by_rule), ("relation", by_relation):
        if table:
            print(f"\n{heading}", *next(iter(table.values())), sep="\t")
        for name, figures in table.items():
            print(one_field(name), *(f"{x:.4f}" if isinstance(x, float) else x for x in figures.values()), sep="\t")
