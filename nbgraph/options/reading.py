"""The options of every command that reads edges."""

from dataclasses import dataclass

from nbgraph.options.declarations import under

_option = under("Reading")
_COLUMN = "a header name or a number from 1"
_TEXT_FORMATS = "edgelist", "adjlist", "sif", "mtx"
_TABLE_FORMATS = "parquet", "feather", "arrow", "jsonl", "json", "workbook", "npy", "npz"
_GRAPH_FORMATS = "graphml", "gexf", "gml", "pajek", "ntriples", "turtle", "ogb", "graph"
_FORMATS = _TEXT_FORMATS + _TABLE_FORMATS + _GRAPH_FORMATS


@dataclass(frozen=True)
class ReadingOptions:
    """How to read a file of edges. An option that is None is inferred from the file."""

    source_column: str | None = _option(str, None, f"Column of the edges' sources: {_COLUMN}.")
    target_column: str | None = _option(str, None, f"Column of the edges' targets: {_COLUMN}.")
    weight_column: str | None = _option(str, None, f"Column of weights: {_COLUMN}, or none.")
    relation_column: str | None = _option(str, None, f"Column of relations: {_COLUMN}, or none.")
    time_column: str | None = _option(str, None, f"Column of dates or other times: {_COLUMN}, or none.")
    day_first: bool | None = _option(bool, None, "Whether 03/04/2024 is 3 April, where no date in the file tells.")
    source_type_column: str | None = _option(str, None, f"Column of the sources' types: {_COLUMN}, or none.")
    target_type_column: str | None = _option(str, None, f"Column of the targets' types: {_COLUMN}, or none.")
    nodes: str | None = _option(
        str, None, "A table of the nodes, with a column id and any of type and name.", table=True
    )
    min_weight: float = _option(float, 0.0, "Drop lighter edges, negative ones too; their nodes stay.", at_least=0)
    missing: str | None = _option(str, None, "The text that stands for an absent name, such as NA, or none.")
    input_format: str | None = _option(str, None, "The file's format, where its name does not tell.", words=_FORMATS)
    header: bool | None = _option(bool, None, "Whether the first row names the columns.")
    delimiter: str | None = _option(str, None, "What separates fields: tab, space, or characters such as ; or ::.")
    sheet: str | None = _option(str, None, "The sheet to read, of a workbook that has several.")
    comment: str | None = _option(str, None, "Marks that start a comment line, or none. Default: # and %.")
    encoding: str = _option(str, "utf-8", "The text's encoding.")
    directed: bool | None = _option(bool, None, "Follow each edge from source to target only.")
    bipartite: bool = _option(bool, False, "Keep the names of sources and of targets apart, or never do.")
