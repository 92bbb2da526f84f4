"""The message for a table that can be read in several ways: its first rows, and the flags for each likely reading.

Signs that a text file is not the list of edges that it would be read as.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from nbgraph.errors import ESCAPES, InputError
from nbgraph.io.tabular.headers import named_roles
from nbgraph.io.tabular.reading import NONE, Reading, Roles
from nbgraph.io.tabular.rows import MAX_COLUMNS
from nbgraph.io.tabular.sample import Look, Sample
from nbgraph.io.tabular.words import MEASURES, are_two_kinds, is_thing, words

_ROWS, _COLUMNS, _CHARACTERS = 3, 12, 24  # the most that are shown

_FEWEST_ROWS, _MOST_COLUMNS = 10, 8
_OVERRULE = "If it does have an edge a row, say so with --source-column 1."
_TRANSPOSE = "Transpose it, or save the two rows with numpy.save."


def may_name_nodes(sample: Sample, column: int) -> bool:
    is_measure = sample.header and MEASURES & set(words(sample.header[column])[-1:])
    return not is_measure and sample.look(column) in (Look.TEXT, Look.WHOLE)


def ambiguity(reading: Reading, sample: Sample, cause: str, first_row: list[str] | None = None) -> InputError:
    """With a `first_row`, the doubt is whether that one, which lies above the sample, is an edge."""
    columns = range(min(sample.width, _COLUMNS))
    top = [list(sample.header or first_row or ())][: bool(sample.header or first_row)]
    rows = [[str(at + 1) for at in columns], *top, *zip(*(sample.cells(at)[:_ROWS] for at in columns), strict=False)]
    cells = [[(_short(row[at]) if at < len(row) else "") for at in columns] for row in rows]
    table = ["  ".join(row[at].ljust(max(len(each[at]) for each in cells)) for at in columns).rstrip() for row in cells]
    ways = {_flags(reading, sample, roles): _first_edge(sample, roles) for roles in _likely(reading, sample)}
    if first_row:
        ways = {f"--header {flags}".strip(): edge for flags, edge in ways.items()}
        ways |= {"--no-header": "the first row is an edge"} if len(first_row) == sample.width else {}
    lines = [f"{flags}    ({meaning})" for flags, meaning in ways.items()]
    return InputError(
        "\n  ".join([f"{reading.file} can be read in more than one way: {cause}.", *table])
        + "\n  ".join(["\nPass the flags of the reading that you mean:", *lines])
    )


def _likely(reading: Reading, sample: Sample) -> Iterator[Roles]:
    """Yield readings, the likeliest first. What the user has said stands in each."""
    columns, look = [at for at in range(min(sample.width, _COLUMNS)) if not sample.is_added(at)], sample.look
    asked = {role: reading.column_asked(role, sample.header) for role in ("source", "relation", "target", "weight")}
    said: Roles = {
        role: None if name == NONE else sample.column_named("", name, "") for role, name in asked.items() if name
    }
    named = named_roles(sample.header or ())
    said = {role: at for role, at in named.items() if role in ("weight", "relation") and at not in said.values()} | said

    def merit(pair: tuple[int, int]) -> tuple[float, ...]:
        fit = sum(may_name_nodes(sample, at) and not sample.counts_rows(at) for at in pair)
        is_named = pair == (named.get("source"), named.get("target"))
        labels = list(map(sample.label, pair))
        things = sum(is_thing(name) + (len(words(name)) > 1 and words(name)[-1] == "id") for name in labels)
        is_twice = sample.say_the_same(*pair) or sample.cells(pair[0]) == sample.cells(pair[1])
        alike = look(pair[0]) is look(pair[1]), sample.overlap(*pair), min(map(sample.variety, pair))
        return fit, is_named, not is_twice, are_two_kinds(*labels), things, *alike

    free = [at for at in columns if at not in said.values()]
    missing = [role for role in ("source", "target") if role not in said]
    ends = [said | dict(zip(missing, chosen, strict=True)) for chosen in combinations(free, len(missing))]
    best = sorted(ends, key=lambda roles: merit((roles["source"] or 0, roles["target"] or 0)), reverse=True)
    for roles in [*best[:2], *ends[:1]]:
        rest = sorted((at for at in free if at not in roles.values()), key=sample.counts_rows)
        useful = [at for at in rest if not sample.counts_rows(at)]
        between = range(roles["source"] or 0, roles["target"] or 0)
        relations = [at for at in useful if may_name_nodes(sample, at) and "relation" not in said]
        relations.sort(key=lambda at: (look(at) is not Look.TEXT, sample.variety(at)))
        weights = [at for at in rest if look(at).is_number and "weight" not in said]
        options: list[tuple[bool, Roles]] = []
        for at in relations[:1]:
            options.append((look(at) is Look.TEXT or at in between or reading.wants_relations, {"relation": at}))
        for at in (at for at in weights[:1] if at in useful or at > between.stop):
            is_likely = look(at) is Look.FRACTIONS or (look(at) is Look.WHOLE and at in useful and at > between.stop)
            options.append((is_likely, {"weight": at}))
        options = sorted([*options, (True, {})], key=lambda each: not each[0])
        yield from (roles | more for _, more in (options if roles in (best[0], ends[0]) else options[:1]))


def _flags(reading: Reading, sample: Sample, roles: Roles) -> str:
    if sample.width == 2:
        return ""
    refused = ["relation"] * reading.wants_relations + ["weight"] * (not sample.header and "relation" not in roles)
    chosen = dict.fromkeys(refused) | roles
    order = (role for role in ("source", "relation", "target", "weight") if role in chosen)
    return " ".join(f"--{role}-column {NONE if (at := chosen[role]) is None else at + 1}" for role in order)


def _first_edge(sample: Sample, roles: Roles) -> str:
    first = {role: repr(_short("".join(sample.cells(at)[:1]))) for role, at in roles.items() if at is not None}
    more = [f"{role} {first[role]}" for role in ("relation", "weight") if role in first]
    return ", ".join([f"{first['source']} to {first['target']}", *more])


def _short(cell: str) -> str:
    return (cell if len(cell) <= _CHARACTERS else cell[: _CHARACTERS - 3] + "...").translate(ESCAPES)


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
