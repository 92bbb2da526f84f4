"""The commands `export`, which writes a model in other tools' formats, and `plot`, which draws its vectors."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import ExactNames, Force, IdColumn, Json, LabelColumn, ModelMemory, ModelPath, NodeType

_FORMATS = "npz, npy, tsv, csv, word2vec, word2vec-binary, parquet, hdf5, safetensors, pt, projector"
_OUT = typer.Argument(metavar="OUT", help="The file to write, such as vectors.npz; for pbg, a folder.")
_FORMAT = f"One of: {_FORMATS}, pbg; or toml, for its options. Default: by the suffix of OUT."
_REPLACE = typer.Option("--replace", metavar="CHAR", help="Write this for what the format cannot hold in a name.")
_AS = "queries or targets: vectors whose inner products rank as the model does."
_EDGES = typer.Option(metavar="FILE", help="With pbg: test edges, to write with the folder's ids.")
_OUTPUT = "A .png, .jpg, .svg or .pdf; or an .html map to pan, zoom and search."


def export(
    model: ModelPath,
    out: Annotated[Path, _OUT],
    format: Annotated[str | None, typer.Option("--format", help=_FORMAT)] = None,
    node_type: NodeType = None,
    role: Annotated[str | None, typer.Option("--as", metavar="ROLE", help=_AS)] = None,
    relation: Annotated[str | None, typer.Option(metavar="NAME", help="With --as: the relation to rank by.")] = None,
    relations: Annotated[bool, typer.Option("--relations", help="Write the relations instead of the nodes.")] = False,
    replace: Annotated[str | None, _REPLACE] = None,
    exact_names: ExactNames = False,
    edges: Annotated[str | None, _EDGES] = None,
    force: Force = False,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """Write the vectors in a format that other tools open."""
    from nbgraph.api.stored_models import opened

    options: dict[str, Any] = {"format": format, "type": node_type, "relations": relations, "replace": replace}
    with opened(model, memory, out) as loaded:
        result = loaded.export(
            out, **options, as_=role, relation=relation, exact_names=exact_names, edges=edges, force=force
        )
    summary = f"Wrote {result['rows']:,} vectors of {result['dim']:,} numbers to {' and '.join(result['files'])}."
    summary = f"Wrote its options to {out}, for `nbgraph train --config`." if result["format"] == "toml" else summary
    print(json.dumps(result) if as_json else summary)


def plot(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PICTURE", help=_OUTPUT)],
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Colour by these `node, label` pairs.")] = None,
    id_column: IdColumn = None,
    label_column: LabelColumn = None,
    node_type: NodeType = None,
    force: Force = False,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """Draw the vectors in two dimensions, as a picture or as a map to explore."""
    from nbgraph.api.model import embedding_of
    from nbgraph.api.stored_models import opened
    from nbgraph.io.plot import scene

    with opened(model, memory, output, [labels]) as loaded:
        result = scene.plot(
            embedding_of(loaded),
            output,
            labels=labels,
            type=node_type,
            force=force,
            id_column=id_column,
            label_column=label_column,
        )
    print(json.dumps(result) if as_json else f"Drew {result['drawn']:,} of {result['nodes']:,} nodes in {output}.")
