"""Decides which column is which: by the flags, then by the header, and else as usual, unless the values object."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from nbgraph.errors import OptionError
from nbgraph.io.tabular.ambiguity import ambiguity, check_no_matrix, may_name_nodes
from nbgraph.io.tabular.headers import named_roles
from nbgraph.io.tabular.reading import NONE, Reading, Roles
from nbgraph.io.tabular.sample import Look, Sample, listed
from nbgraph.io.tabular.words import MEASURES, is_thing, plain, thing_in, words
from nbgraph.options.declarations import flag

_DIRECTIONS = {"directed", "undirected", "mutual", "mixed"}
_ENOUGH_ROWS, _MANY = 50, 8  # to tell numbered relations from nodes; and of distinct values


class Columns(NamedTuple):
    """Positions from 0."""

    source: int
    relation: int | None
    target: int
    weight: int | None = None
    source_type: int | None = None
    target_type: int | None = None
    direction: int | None = None  # Gephi's Type
    extra: int | None = None


def choose_columns(reading: Reading, sample: Sample, settled: Roles | None = None) -> Columns:
    """`settled` is what the format itself says."""
    known = _asked(reading, sample)
    named: Roles = dict(settled or named_roles(sample.header or ()))
    if "bipartite" in reading.given or known.keys() & {"source", "target", "source_type", "target_type"}:
        named = {role: at for role, at in named.items() if not role.endswith("_type")}
    known |= {role: at for role, at in named.items() if role not in known and (at is None or at not in known.values())}
    for column, name in enumerate(sample.header or ()):
        if plain(name) == "type" and column not in (*known.values(), *sample.declared):
            known |= {"direction": column} if _DIRECTIONS & set(map(str.casefold, sample.values(column)[:1])) else {}
    roles = known | _usual(reading, sample, known)
    spare = [at for at in range(sample.width) if at not in roles.values() and not sample.is_added(at)]
    spare = [at for at in spare if plain(sample.label(at)) != "id"]
    for at in spare if reading.extra.is_optional else ():
        if plain(sample.label(at)) == reading.extra.usual or (not sample.header and at == sample.width - 1):
            roles["extra"] = at
    if cause := next(_objections(reading, sample, roles, known, spare), None):
        raise ambiguity(reading, sample, cause)
    _report(reading, sample, roles, spare)
    return Columns(*map(roles.get, Columns._fields))  # type: ignore[arg-type]


def _asked(reading: Reading, sample: Sample) -> Roles:
    roles: Roles = {}
    for role in Columns._fields:
        is_extra = role == "extra"
        name = (
            reading.extra.column(sample.header, sample.width) if is_extra else reading.column_asked(role, sample.header)
        )
        if name is not None:
            optional = name == NONE and role not in ("source", "target")
            option = reading.extra.flag if is_extra else flag(f"{role}_column")
            column = None if optional else sample.column_named(option, name, reading.file)
            for other, taken in roles.items():
                if column is not None and column == taken:
                    raise OptionError(f"{flag(other + '_column')} and {option} both name column {column + 1}.")
            roles[role] = column
    return roles


def _usual(reading: Reading, sample: Sample, known: Roles) -> Roles:
    """The ends come first. With no header, three columns are a triple or a weighted pair, as the method has it."""
    roles, (first, second, third) = dict[str, int | None](), range(sample.first, sample.first + 3)
    if sample.header is None and third < sample.width:
        taken = {at for role, at in known.items() if role != "extra" or (at or 0) <= third}
        if reading.wants_relations and "relation" not in known:
            is_triple = second not in taken and third not in (known.get("weight"), known.get("extra"))
            roles |= {"relation": second} if is_triple else {}
        elif "weight" not in known and known.get("relation") is None and taken <= {None, first, second}:
            roles["weight"] = third
    free = sorted((at for at in range(sample.width) if at not in (known | roles).values()), key=sample.is_added)
    for role in (role for role in ("source", "target") if role not in known):
        if not free:
            raise OptionError(f"{reading.file}: no column is left for the {role}. Check the flags and --delimiter.")
        roles[role] = free.pop(0)
    return roles


def _objections(reading: Reading, sample: Sample, roles: Roles, known: Roles, spare: list[int]) -> Iterator[str]:
    """Yield whatever in the columns speaks against the roles that were only guessed."""
    source, target, look = roles["source"] or 0, roles["target"] or 0, sample.look
    weight, relation = (None if role in known else roles.get(role) for role in ("weight", "relation"))
    if weight is not None and look(weight) not in (Look.WHOLE, Look.FRACTIONS):
        yield f"column {weight + 1} {look(weight).value}, and so is no likely weight"
    may_be_triples = weight is not None and not {"relation", "target"} & known.keys()
    if may_be_triples and [look(at or 0) for at in (source, target, weight)] == [Look.WHOLE, Look.TEXT, Look.WHOLE]:
        yield "the third column could be a target or a weight"
    others = [at for at in (weight, relation, *spare[:_MANY]) if at is not None]
    if {"source", "target"} <= known.keys():
        named = not {"source_column", "target_column"} & reading.given.keys()
        if named and look(source) is look(target) and look(source) in (Look.DATES, Look.FRACTIONS) and len(others) > 1:
            yield f"{sample.label(source)} {look(source).value}, as does {sample.label(target)}"
    elif len({thing_in(name) for name in map(sample.label, (source, target)) if is_thing(name)}) < 2:
        check_no_matrix(reading, sample, source, target)
        rivals = [at for at in others if may_name_nodes(sample, at)]
        for role, end, other in ("source", source, target), ("target", target, source):
            if role not in known:
                yield from (f"column {end + 1} {fault}" for at in rivals for fault in _faults(sample, end, other, at))
        for pair in combinations([at for at in rivals if look(at) is Look.TEXT and sample.variety(at) > _MANY], 2):
            if sample.overlap(*pair) > 0.3 and not sample.overlap(source, target):
                yield f"columns {pair[0] + 1} and {pair[1] + 1} share their names, as the ends of edges do"
    if relation is not None and "target" not in known and _unlike_triples(sample, source, relation, target):
        yield f"{reading.method} reads three columns as source, relation and target, but these look otherwise"
    spare = [at for at in spare if at != roles.get("extra") or not {*sample.values(at)} <= {"0", "1"}]
    if reading.wants_relations and "relation" not in roles and any(map(sample.values, spare)):
        yield f"{reading.method} learns relations, which column {sample.label(spare[0])} may or may not hold"


def _faults(sample: Sample, end: int, other: int, rival: int) -> Iterator[str]:
    """Yield the reasons to think that the `rival` column goes with the `other` end better than this `end` does."""
    look, values, own, theirs, its = sample.look, sample.values(end), *map(sample.variety, (end, other, rival))
    if its > _MANY or 2 * its >= theirs:
        is_path = sample.counts_rows(other, slice(-1)) and sample.overlap(end, other) > 0.5
        is_key = plain(sample.label(end)) == "id" and own == len(values) > 4 and look(rival) is look(other)
        if end < other and (is_key or (sample.counts_rows(end) and not is_path)):
            yield "counts the rows"
        if look(end) in (Look.DATES, Look.TIMES, Look.FRACTIONS) and look(end) is not look(other):
            yield look(end).value
        if MEASURES & set(words(sample.label(end))[-1:]):
            yield f"is headed {sample.label(end)!r}"
    if sample.header and end > other and sample.say_the_same(other, end):
        yield f"only names what column {other + 1} has"
    if look(rival) is not look(other):
        return
    shared = sample.overlap(rival, other) * (its > _MANY)
    if 2 * own > _MANY and shared > max(0.5, 10 * sample.overlap(end, other)):
        yield f"shares fewer names with column {other + 1} than column {rival + 1} does"
    # A sorted file starts with few sources. A relation taken for an end gives itself away by repeated edges.
    repeats = sample.pairs(end, other) < 0.8 * len(values)
    is_sorted = end < other and own > sum(map(str.__ne__, values, values[1:])) and not repeats
    if look(rival) is Look.TEXT:
        alike = not sample.overlap(end, other) and (sample.overlap(rival, other) or not is_sorted)
    else:
        low, high = sorted(max(sample.numbers(at)) for at in (other, rival))
        is_enough = look(end) is Look.TEXT or len(values) >= _ENOUGH_ROWS or shared > 0.7
        alike = is_enough and not is_sorted and (high <= 2 * low or (end > other and repeats))
    if alike and 2 * own < min(theirs, its):
        yield f"has a few values where column {rival + 1} has many"


def _unlike_triples(sample: Sample, source: int, relation: int, target: int) -> bool:
    look, fewer = sample.look, sample.variety(target) / max(sample.variety(relation), 1)
    if look(source).is_number and look(target).is_number:
        return fewer < 1 or (look(target) is not look(source) and Look.WHOLE is not look(target))
    odd = look(target) is not Look.TEXT or sample.overlap(source, relation) > 0 or fewer < 0.5
    return odd and not sample.overlap(source, target)


def _report(reading: Reading, sample: Sample, roles: Roles, spare: list[int]) -> None:
    reading.header, reading.roles, reading.weighted = sample.header, roles, roles.get("weight") is not None
    shown = [role for role in Columns._fields if f"{role}_column" in reading.given or role in Columns._fields[:4]]
    chosen = [f"{role} = {sample.label(at)}" for role in shown if (at := roles.get(role)) is not None]
    reading.how.append(f"{'columns' if sample.header else 'no header, columns'} {', '.join(chosen)}")
    looks = {at: sample.declared.get(at) or sample.look(at) for at in spare[:_ENOUGH_ROWS]}
    if numeric := [sample.label(at) for at, look in looks.items() if look.is_number]:
        reading.remarks.append(f"unused numeric columns: {listed(numeric)} (--weight-column would use one)")
    if other := [sample.label(at) for at, look in looks.items() if not look.is_number]:
        reading.remarks.append(f"unused text columns: {listed(other)}")
    for at in (at for at, look in looks.items() if look is Look.TEXT and at not in sample.declared):
        if "relation" not in roles and 1 < sample.variety(at) <= len(sample.values(at)) / 2:
            cure = f"--relation-column {at + 1} would read it so"
            reading.remarks.append(f"column {sample.label(at)} has a few words, and may be the relation ({cure})")
            break
