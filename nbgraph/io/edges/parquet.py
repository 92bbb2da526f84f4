"""Parquet files, whose text goes from Arrow's buffers to the kernels with no Python object between."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from nbgraph.errors import InputError, require
from nbgraph.io.edges.batches import BATCH_EDGES, Batch, Directions
from nbgraph.io.edges.weights import checked
from nbgraph.io.tabular.columns import SAMPLE_ROWS, Sample, choose_columns
from nbgraph.io.tabular.fields import Fields, padded
from nbgraph.io.tabular.reading import TEXT_OPTIONS, Place, Reading, row_place


def read_parquet(reading: Reading, stream: BinaryIO) -> Iterator[Batch]:
    reading.refuse_options("a Parquet file", *TEXT_OPTIONS)
    arrow, parquet = (require(module, "pyarrow", "Reading Parquet") for module in ("pyarrow", "pyarrow.parquet"))
    reading.how.append("Parquet")
    try:
        yield from _batches(reading, parquet.ParquetFile(stream))
    except arrow.ArrowException as error:
        file = reading.file
        raise InputError(f"{file} is damaged, or is not Parquet that holds names and numbers: {error}") from error


def _batches(reading: Reading, file: Any) -> Iterator[Batch]:
    header, first = file.schema_arrow.names, next(file.iter_batches(SAMPLE_ROWS), None)
    if first is None:
        return
    rows = [["" if value is None else str(value) for value in row.values()] for row in first.to_pylist()]
    columns = choose_columns(reading, Sample(header, rows, len(header)))
    start, directions = 0, Directions(reading)
    wanted = [*columns.used(), *([] if columns.direction is None else [columns.direction])]
    for part in file.iter_batches(BATCH_EDGES, columns=[header[column] for column in wanted]):
        place = row_place(reading.file, start)
        sources, targets = (_names(part, header[column], place) for column in (columns.source, columns.target))
        batch = Batch(sources.interleave(targets))
        if columns.weight is not None:
            weights = part[header[columns.weight]].cast("float64", safe=False).to_numpy(zero_copy_only=False)
            batch = batch._replace(weights=checked(weights, place))
        if columns.relation is not None:
            batch = batch._replace(relations=_names(part, header[columns.relation], place))
        if columns.direction is not None:
            directions.watch(_names(part, header[columns.direction], place), len(part))
        yield batch
        start += len(part)
    directions.finish()


def _names(part: Any, column: str, place: Place) -> Fields:
    values = part[column]
    if values.null_count:
        row = values.is_null().index(True).as_py()
        raise InputError(f"{place(row)}: column {column} has no value. Fill it or remove the row.")
    kind = str(getattr(values.type, "value_type", values.type))  # a categorical column's values
    if kind.startswith(("halffloat", "float", "double")):
        raise InputError(f"{place(0)}: column {column} holds floats, but a name is text or a whole number. Convert it.")
    values = values.cast("large_string")
    values.validate(full=True)  # that it is UTF-8
    _, offsets, data = values.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    return Fields.from_offsets(padded(data or b""), offsets).filled(place)
