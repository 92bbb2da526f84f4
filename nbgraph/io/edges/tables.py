"""Edges from a table whose columns have types."""

from collections.abc import Iterator

from nbgraph.io.edges.batches import BATCH_EDGES, Batch, Directions, end_types
from nbgraph.io.edges.weights import WeightParser, checked
from nbgraph.io.tabular.arrow_files import naming_arrow_failures
from nbgraph.io.tabular.columns import choose_columns
from nbgraph.io.tabular.fields import Fields
from nbgraph.io.tabular.reading import TEXT_OPTIONS, Reading, row_place
from nbgraph.io.tabular.table import Table, numbers_in, texts_in
from nbgraph.nodes import Names


def read_table(reading: Reading, table: Table, what: str) -> Iterator[Batch]:
    reading.refuse_options(what, *TEXT_OPTIONS)
    reading.how.append(what.removeprefix("a ").removeprefix("an "))
    with naming_arrow_failures(reading.file, what):
        if table.height:
            yield from _batches(reading, table)


def _batches(reading: Reading, table: Table) -> Iterator[Batch]:
    sample = table.sample()
    used = {role: at for role, at in choose_columns(reading, sample)._asdict().items() if at is not None}
    start, parser, directions = 0, WeightParser(), Directions(reading)
    for columns in table.parts(list(used.values()), BATCH_EDGES):
        part, place = dict(zip(used, columns, strict=True)), row_place(reading.file, start)
        fields = {
            role: table.names_in(values, sample.label(used[role]), place)
            if role in ("source", "relation", "target") or f"{role}_column" in reading.given
            else Fields.from_names(Names.from_strings(texts_in(values)))
            for role, values in part.items()
            if role != "weight"
        }
        batch = Batch(
            fields["source"].interleave(fields["target"]), relations=fields.get("relation"), extra=fields.get("extra")
        )
        if "weight" in part:
            numbers = numbers_in(part["weight"])
            batch = batch._replace(
                weights=parser.parse(numbers, place) if isinstance(numbers, Fields) else checked(numbers, place)
            )
        if "direction" in part:
            directions.watch(fields["direction"], len(columns[0]))
        yield batch._replace(types=end_types(reading, fields.get("source_type"), fields.get("target_type")))
        start += len(columns[0])
    parser.finish(semicolons=False)
    directions.finish()
