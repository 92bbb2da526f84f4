"""The message for a table that can be read in several ways: its first rows, and the flags for each likely reading."""

from collections.abc import Iterator
from itertools import combinations

from nbgraph.errors import ESCAPES, InputError
from nbgraph.io.tabular.headers import named_roles
from nbgraph.io.tabular.reading import NONE, Reading, Roles
from nbgraph.io.tabular.sample import Look, Sample
from nbgraph.io.tabular.words import MEASURES, are_two_kinds, is_thing, words

_ROWS, _COLUMNS, _CHARACTERS = 3, 12, 24  # the most that are shown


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
