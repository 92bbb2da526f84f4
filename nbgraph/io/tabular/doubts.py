"""Signs that a text file is not the list of edges that it would be read as."""

import re
from collections import Counter
from dataclasses import replace

from nbgraph.errors import InputError
from nbgraph.io.tabular.advice import ambiguity
from nbgraph.io.tabular.reading import Reading
from nbgraph.io.tabular.rows import MAX_COLUMNS
from nbgraph.io.tabular.sample import Sample

_FEWEST_ROWS, _MOST_COLUMNS = 10, 8
_OVERRULE = "If it does have an edge a row, say so with --source-column 1."
_TRANSPOSE = "Transpose it, or save the two rows with numpy.save."


def refuse_other_tables(reading: Reading, rows: list[list[str]], most_rows: int) -> None:
    """`rows` are the file's first, and all of them if they are fewer than `most_rows`."""
    file, top, width = reading.file, rows[0], len(rows[0])
    if max(map(len, rows)) > MAX_COLUMNS:
        cause = f"{file} has more than {MAX_COLUMNS:,} columns, but an edge list has one edge a line."
        raise InputError(
            f"{cause} An adjacency list needs --input-format adjlist. For sources on one row: {_TRANSPOSE}"
        )
    if "source_column" in reading.given:
        return
    if all(
        re.fullmatch(r"[\[(]+[^\])]+", row[0]) and any(re.search(r"[\])],?$", cell) for cell in row) for row in rows
    ):
        cause = f"{file} has each row in brackets, as Python prints a tuple or a list."
        raise InputError(f"{cause} Remove the brackets and any quotes, or write it with csv.writer.")
    are_alike = all(cell.isdecimal() for row in rows[:2] for cell in row) or len({*top} & {*rows[-1]}) > 2
    if width > 4 and list(map(len, rows)) == [width, width] and are_alike:
        raise InputError(f"{file} has two rows, which look like sources and targets. {_TRANSPOSE} {_OVERRULE}")
    if width > 3 and len(rows) == min(width, most_rows):
        labelled = [row[0] for row in rows[1:]] == top[1 : len(rows)]
        if labelled or all(len(row) == width and re.fullmatch(r"0\b[.0e+]*", row[at]) for at, row in enumerate(rows)):
            raise _matrix(file)


def check_no_matrix(reading: Reading, sample: Sample, source: int, target: int) -> None:
    """Stop at a table whose ends would often both be zero, as in a matrix with any kind of heading."""
    zeros = ([number == 0 for number in sample.numbers(at)] for at in (source, target))
    is_large = "source_column" not in reading.given and min(sample.width, len(sample.cells(source))) > 3
    if is_large and all(own and sum(own) > 0.3 * len(own) for own in zeros):
        raise _matrix(reading.file)


def _matrix(file: str) -> InputError:
    cure = "Write it with one edge a row, or pass it as a SciPy matrix."
    return InputError(f"{file} looks like an adjacency matrix. {cure} {_OVERRULE}")


def check_first_row(reading: Reading, sample: Sample) -> None:
    """Stop at a first row that is unlike the rest, and so may be a header of words that are unknown here."""
    columns = [sample.cells(at) for at in range(min(sample.width, _MOST_COLUMNS))]
    first, rows = [own[0] for own in columns], list(zip(*columns, strict=True))[1:]
    if len(rows) > 1 and first[2:] and not first[-1] and all(map(str.isdecimal, filter(None, first))) and rows[0][-1]:
        raise _first_row_doubt(reading, sample, "its first row is shorter than the rest, and may count them")
    counts = Counter(cell for row in rows for cell in row)
    if len(rows) < _FEWEST_ROWS or not all(re.search(r"[^\W\d]", cell) and not counts[cell] for cell in first):
        return
    forms = [set(map(_form, own[1:])) for own in columns]
    odd = [len(own) <= 2 and _form(cell) not in own for cell, own in zip(first, forms, strict=True)]
    if sum(odd) > 1 or not any(all(counts[cell] == 1 for cell in row) for row in rows):
        raise _first_row_doubt(reading, sample, "its first row is unlike the rest")


def check_count_line(reading: Reading, sample: Sample, edges: int) -> None:
    """Stop at a first row that, as only the whole file shows, has the numbers of its nodes and of its edges."""
    columns = [sample.cells(at) for at in range(min(sample.width, 3))]
    if edges <= _FEWEST_ROWS / 2 or not all(cell.isdecimal() and len(cell) < 19 for own in columns[:2] for cell in own):
        return
    first, ids = (
        [int(own[0]) for own in columns if own[0].isdecimal()],
        {int(n) for own in columns[:2] for n in own[1:]},
    )
    if edges - 1 in first:
        first.remove(edges - 1)
        is_whole = edges == len(columns[0])
        if any(max(ids) <= nodes <= (max(ids) + 1 if is_whole else 2 * edges) for nodes in first):
            raise _first_row_doubt(reading, sample, "its first row seems to count the nodes and the edges")


def check_decimal_points(reading: Reading, sample: Sample, source: int, target: int) -> None:
    """Stop where 1 in one column is 1.0 in the other, as pandas writes a column that once had a gap."""
    for whole, pointed in (source, target), (target, source):
        if sample.values(pointed) and all(re.fullmatch(r"\d+\.0+", value) for value in sample.values(pointed)):
            twins = {value.partition(".")[0]: value for value in sample.values(pointed)}
            for name in sorted(twins.keys() & set(sample.values(whole)))[:1]:
                raise InputError(
                    f"{reading.file}: column {sample.label(pointed)} has decimal points and the other end has none, so "
                    f"{name} and {twins[name]} would be two nodes. Save the floats as whole numbers, as astype(int) "
                    "makes them. If the two columns list different things, pass --bipartite."
                )


def _first_row_doubt(reading: Reading, sample: Sample, cause: str) -> InputError:
    first = list(filter(None, (sample.cells(at)[0] for at in range(sample.width))))
    return ambiguity(reading, replace(sample, cells=lambda at: sample.cells(at)[1:]), cause, first)


def _form(cell: str) -> str:
    """Return "Aa Aa" for a name such as Ada Lovelace, and "A9" for P04637."""
    marks = "".join(
        "9" if each.isdigit() else "A" if each.isupper() else "a" if each.isalpha() else each for each in cell
    )
    return re.sub(r"(.)\1+", r"\1", marks)
