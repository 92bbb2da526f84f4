"""The options of every command that reads edges."""

from dataclasses import dataclass

from nbgraph.options.declare import under

_option = under("Reading")
_COLUMN = "a header name or a number from 1"
_FORMATS = ("edgelist", "adjlist", "mtx", "parquet", "npy", "npz", "ogb", "graph")


@dataclass(frozen=True)
class ReadingOptions:
    """None leaves the choice to the file."""

    source_column: str | None = _option(str, None, f"Column of the edges' sources: {_COLUMN}.")
    target_column: str | None = _option(str, None, f"Column of the edges' targets: {_COLUMN}.")
    weight_column: str | None = _option(str, None, f"Column of weights: {_COLUMN}, or none.")
    relation_column: str | None = _option(str, None, f"Column of relations: {_COLUMN}, or none.")
    min_weight: float = _option(float, 0.0, "Drop edges lighter than this; their nodes stay.", at_least=0)
    input_format: str | None = _option(str, None, "The file's format, where its name does not tell.", words=_FORMATS)
    header: bool | None = _option(bool, None, "Whether the first row names the columns.")
    delimiter: str | None = _option(str, None, "What separates fields: one character, tab or space.")
    comment: str | None = _option(str, None, "Marks that start a comment line, or none. Default: # and %.")
    encoding: str = _option(str, "utf-8", "The text's encoding.")
    directed: bool | None = _option(bool, None, "Follow each edge from source to target only.")
    bipartite: bool = _option(bool, False, "Keep the names of sources and of targets apart.")
