"""The commands that take known answers: eval, which measures a model, and classify, which labels its nodes."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import (
    PATHS_HELP,
    READING,
    ExactNames,
    Force,
    IdColumn,
    Json,
    LabelColumn,
    ModelMemory,
    ModelPath,
    TablePath,
    Threads,
    with_options,
)
from nbgraph.cli.output import one_field, print_facts, table_output
from nbgraph.system.console import log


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
    pairs: Annotated[str | None, typer.Option(metavar="FILE", help="Edges with a label of 1 or 0.")] = None,
    relation: Annotated[str | None, typer.Option(metavar="NAME", help="Only the edges of this relation.")] = None,
    memory: ModelMemory = None,
    as_json: Json = False,
    id_column: IdColumn = None,
    label_column: LabelColumn = None,
    node_type: Annotated[str | None, _labels("--type", help="The labelled nodes' type.")] = None,
    train_share: Annotated[float | None, _TRAIN_SHARE] = None,
    filters: Annotated[list[str] | None, _FILTER] = None,
    raw: Annotated[bool, _edges("--raw", help="Leave no true edge out of the rankings.")] = False,
    per_relation: Annotated[bool, _edges("--per-relation", help="Add each relation's figures.")] = False,
    sample: Annotated[int | None, _edges(metavar="N", min=1, help="Rank among N random nodes, not all.")] = None,
    seed: Annotated[int | None, _edges(metavar="N", min=0, help="Of --sample. Default: 0.")] = None,
    device: Annotated[str | None, _edges(help="Rank on cpu (the default), cuda or cuda:N.")] = None,
    k: Annotated[int | None, _edges("-k", metavar="N", min=1, help="Of Recall@k and NDCG@k. Default: 20.")] = None,
    baselines: Annotated[bool, _edges("--baselines", help="Add those of rules that need no training.")] = False,
    repeats: Annotated[bool, _edges("--repeats", help="Rank and count the pairs that were trained on too.")] = False,
    paths: Annotated[bool, _edges("--paths/--no-paths", help=PATHS_HELP, show_default=False)] = True,
    **reading: Any,
) -> None:
    """Evaluate a model on node labels (Micro- and Macro-F1) or on edges (MRR, Recall and more)."""
    from nbgraph.api.stored_models import opened

    asked: dict[str, Any] = {
        "raw": raw or None,
        "per_relation": per_relation or None,
        "sample": sample,
        "seed": seed,
        "device": device,
    }
    asked |= {"k": k, "baselines": baselines or None, "paths": None if paths else False, "filter": filters}
    asked |= {"id_column": id_column, "label_column": label_column, "relation": relation, "pairs": pairs}
    asked["repeats"] = repeats or None
    with opened(model, memory) as loaded:
        result = loaded.evaluate(edges, labels=labels, type=node_type, train_share=train_share, **asked, **reading)
    _print_figures(result, as_json)


def classify(
    model: ModelPath,
    labels: Annotated[Path, typer.Option(metavar="FILE", help="A node and a label a line. A node may have several.")],
    output: TablePath = None,
    id_column: IdColumn = None,
    label_column: LabelColumn = None,
    node_type: Annotated[str | None, typer.Option("--type", help="The labelled nodes' type.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Of the labels. Default: utf-8.")] = None,
    missing: Annotated[str | None, typer.Option(metavar="TEXT|none", help="What stands for no label.")] = None,
    exact_names: ExactNames = False,
    force: Force = False,
    threads: Threads = None,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """Give every node a label and a confidence, from the labels of some, and say how well that is likely to do."""
    from nbgraph.api.model import embedding_of
    from nbgraph.api.queries import labelled_nodes
    from nbgraph.api.stored_models import opened

    report: dict[str, Any] = {}
    write = table_output(output, force, exact_names, as_json, "nodes", report)
    reading = {"id_column": id_column, "label_column": label_column, "encoding": encoding, "missing": missing}
    with opened(model, memory, output, [labels]) as loaded:
        figures, batches = labelled_nodes(embedding_of(loaded), labels, node_type, threads, reading)
        report |= figures
        _say_expectation(report)
        write({name: values for name, values in columns.items() if name != "row"} for columns in batches)


def _say_expectation(report: dict[str, Any]) -> None:
    if report["unreached"]:
        log.info(
            "Nodes that are far from any label, and so go by their degree and features: %s.", f"{report['unreached']:,}"
        )
    if "expected" not in report:
        log.warning("No label has two nodes, so none could be held out, and the confidences are guesses.")
        return
    measure, views = {"accuracy": "an accuracy", "micro_f1": "a Micro-F1"}[report["measure"]], report["views"]
    note = "From held-out labels, expect %s of %.3f, give or take %.3f. The commonest label alone gets %.3f."
    log.info(note, measure, report["expected"], report["margin"], report["commonest"])
    alone = (f"{name} {views[name]:.3f}" for name in sorted(views, key=views.get, reverse=True))
    log.info("Each view alone: %s.", ", ".join(alone))


def _print_figures(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_facts(result, as_json)
        return
    by_side, by_source, by_rule = (result.pop(key, {}) for key in ("sides", "sources", "baselines"))
    by_relation = result.pop("per_relation", {})
    by_source = by_source if result.get("unseen") else {}  # or else it would repeat the figures above
    rules_by_source = {
        f"{name}, {who}": own
        for who, figures in by_source.items()
        for name, own in figures.pop("baselines", {}).items()
    }
    print_facts(result, as_json)
    tables = {"side": by_side, "sources": by_source, "baseline, sources": rules_by_source}
    for heading, table in (tables | {"baseline": by_rule, "relation": by_relation}).items():
        columns = max(table.values(), key=len, default=())
        if columns:
            print(f"\n{heading}", *columns, sep="\t")
        for name, figures in table.items():
            print(one_field(name), *(_cell(figures.get(column)) for column in columns), sep="\t")


def _cell(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.4f}" if isinstance(figure, float) else str(figure)
