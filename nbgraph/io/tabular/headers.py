"""Interprets the words of a header: which columns are the source, target, weight and relation, and what kind of thing
(a user, a movie) each column lists.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

_WEIGHT = re.compile("(edge)?weights?")
_RELATION = re.compile(r"(relation|relationship|rel|predicate)(type|id|name)?|edgetype|metaedge")
_DECORATED_RELATION = re.compile(r".*:TYPE|_type|~label|type\(\w+\)")  # as Neo4j and Gremlin have it
_INITIALS = ["h", "r", "t"], ["s", "p", "o"]
_MOST_NAMED_COLUMNS = 200
# The headers of the tables that nbgraph writes: of scored edges, and of nodes with their vectors or their classes.
_RESULTS = "source(,relation)?,target(,source_[a-z_]+,target_[a-z_]+)*,(score|probability)(,probability|,rank)*"
_OF_NODES = r"name(,type)?(,display_name)?(,d\d+)+|node(,[a-z_]+)*,label,confidence|id(,type)?,display_name"
_OWN_HEADER = re.compile(f"{_RESULTS}|{_OF_NODES}")


def _sets(text: str) -> list[frozenset[str]]:
    return [frozenset(each.split()) for each in text.split(";")]


# Pairs of word sets that tell a source's heading from its target's: _ROLES by meaning, and _MARKS as suffixes.
_ROLES = [
    _sets("source src from start origin orig; target tgt trg dst dest destination to end sink"),
    *map(_sets, ["head; tail", "subject subj; object obj", "parent; child", "sender; receiver recipient"]),
    *map(_sets, ["follower; followee followed following", "citing; cited", "lhs; rhs", "node; neighbor neighbour"]),
]
_USER_AND_ITEM = _sets("user customer; item movie product book artist track song business")
_MARKS = [_sets(each) for each in ("1; 2", "a; b", "0; 1", "x; y", "i; j", "u; v", "out; in")]
# Words that add nothing to a heading; that mean a type; that head a quantity; and that mean "one like the other end".
FILLERS, _TYPES, MEASURES, PEERS = _sets(
    """node vertex entity n v id ids idx index name label key;
    type kind category;
    time timestamp ts date datetime at year month day hour weight score rating count value age lat lon lng latitude
    longitude port pos position offset size degree rank overall stars layer amount price quantity;
    friend contact colleague peer trustor truster trustee referrer manager spouse partner related similar
    other next previous"""
)
# Kinds of thing. Two of one group, such as buyer and seller, may well be the same things under the same names.
_GROUPS = _sets(
    """user uid customer client person member visitor reviewer buyer seller student author actor director player patient
    employee account; item iid product asin sku stockcode movie film video book isbn game app course job event;
    paper article document post page; track song; album; artist; playlist; genre tag category topic keyword subject;
    word term; order basket invoice transaction session; business company store shop team club group; plant;
    city country place location station airport; gene protein; drug compound chemical; disease"""
)
# Headings of the time of an event, as `plain` spells them. That of a birth, a release or a delivery is not an edge's.
_EVENT = (
    "event|action|activity|interaction|edge|log|invoice|order|transaction|trans|txn?|purchase|sale|payment|booking|"
    "review|rating|rate|click|view|visit|watch(?=ed)|play(?=ed)|listen(?=ed)|message|call(?!time)|post|comment|"
    "checkin|create|creation|sent|occurred|happened"
)
_WHEN = "timestamp|timestep|datetime|date|time|ts"
_TIME = re.compile(
    rf"(unix|epoch|utc|local)?(({_EVENT})(e?d)?(at|on|{_WHEN})|({_WHEN})(of)?(({_EVENT})(e?d)?)?|created|when|tdat)"
    r"(utc|gmt|unix|epoch|iso|[mun]?s|millis|seconds)?"
)
_LONGEST = 200  # characters of a heading; any cell may be tried as one
_SYNONYMS = {"uid": "user", "iid": "item", "film": "movie"}
_GROUP_OF = {word: group for group, own in enumerate(_GROUPS) for word in own}
_OF_ENDS = frozenset().union(*(side for pair in (*_ROLES, *_MARKS) for side in pair)) - {"subject"}


def plain(name: str) -> str:
    """Return a heading in a form for comparing: `User-ID` becomes `userid`."""
    return "".join(words(name))


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """Split a heading into lower-case words, without punctuation, a unit in brackets or a type as in `id:token`."""
    name = re.sub(r"(?<=\w)\s*[(\[].*", "", name[:_LONGEST])
    name = re.sub(r"(?i)(?<=\w):(token|float|double|int|long|string|boolean|date|datetime)(_seq)?$", "", name)
    name = re.sub(r".*(?=:(START_ID|END_ID|ID|TYPE|LABEL)$)", "", name)  # in Neo4j's, the role follows any name
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)", " ", name).casefold()
    name = re.sub(r"(?:(?<=\w{3})|(?<=\bto))(node)?(id|name|node)\b", r" \1 \2", name.replace("_", " "))
    return tuple(re.findall(r"\w+", name))


def names_a_time(name: str) -> bool:
    """Say whether a heading names the time of an edge, as `InvoiceDate` does and `birth_date` does not."""
    return bool(_TIME.fullmatch(plain(name))) and plain(name) != "times"  # which counts


def is_own_header(header: Sequence[str]) -> bool:
    """Say whether a header is that of a table that nbgraph writes."""
    return bool(_OWN_HEADER.fullmatch(",".join(header)))


def first_cells(start: bytes) -> list[str]:
    """Split the first line of a CSV or TSV file, so as to see whether nbgraph wrote it."""
    return re.split("[,\t]", re.split(rb"[\r\n]", start, maxsplit=1)[0].decode("utf-8-sig", "replace"))


def thing_in(name: str) -> str:
    """Return the entity kind in a heading: "movie" for `movieId` or `movie2`, and "" for `from` and the like."""
    unsaid = FILLERS | _OF_ENDS | PEERS | {"title"}
    own = [word for word in words(name) if not {word, word.removesuffix("s")} & unsaid]
    last = own[-1].removesuffix("s") if own else ""
    return _SYNONYMS.get(last, last) if last in _GROUP_OF else " ".join(own)


def is_thing(name: str) -> bool:
    """Say whether a heading names only a known entity kind, as `movieId` does and "Kansas City" does not."""
    own = [word for word in words(name) if word not in FILLERS and word != "title"]
    return len(own) == 1 and thing_in(name) in _GROUP_OF


def group_of(name: str) -> int | None:
    """Return a number for the group of known kinds that a heading's thing is in, if any."""
    return _GROUP_OF.get(thing_in(name))


def are_two_kinds(first: str, second: str) -> bool:
    """Say whether two columns surely list different things, as `userId` and `movieId` do."""
    groups = {group_of(first), group_of(second)}
    return len(groups) == 2 and None not in groups


def renamed_as(known: Sequence[str], types: tuple[Any, ...]) -> Any:
    """Rename `types` to the equivalent `known` types. If there are two of each and one matches, so does the other."""
    spelt = {thing_in(name): name for name in known if thing_in(name)} | {name: name for name in known}
    found = [spelt.get(name) or spelt.get(thing_in(name)) for name in types]
    if len(known) == len({*types}) == 2 and found.count(None) == 1:
        return tuple(name or next(other for other in known if other not in found) for name in found)
    renamed = tuple(name or own for name, own in zip(found, types, strict=True))
    return renamed if len({*renamed}) == len({*types}) else types


def named_roles(header: Sequence[str]) -> dict[str, int]:
    """Return the column of each role ("source", "weight" and so on) that the headings name."""
    names = [plain(name) for name in header]
    if names in _INITIALS:
        return {"source": 0, "relation": 1, "target": 2}
    roles = _worded_ends(header) or _paired_ends(header)
    for column, name in enumerate(names):
        if _WEIGHT.fullmatch(name) or _RELATION.fullmatch(name) or _DECORATED_RELATION.fullmatch(header[column]):
            roles.setdefault("weight" if _WEIGHT.fullmatch(name) else "relation", column)
    return roles


def names_both_ends(cells: Sequence[str]) -> bool:
    return list(map(plain, cells)) in _INITIALS or bool(_worded_ends(cells))


def _worded_ends(header: Sequence[str]) -> dict[str, int]:
    """Find the source and target columns by headings such as `from` and `to`."""
    pairs = [own for sides in (*_ROLES[:3], _USER_AND_ITEM, *_ROLES[3:]) if () in (own := _pairs(header, sides))]
    pairs.sort(key=lambda own: any(len(words(header[column])) > 1 for column in own[()]))  # `to` goes before `to_id`
    return _roles(pairs[0], ()) if pairs else {}


def _paired_ends(header: Sequence[str]) -> dict[str, int]:
    """Find source and target by headings such as gene1 and gene2, unless they seem to describe two earlier columns."""
    for sides in (*_ROLES, *_MARKS):
        for stem, (source, _) in sorted((pairs := _pairs(header, sides)).items(), key=lambda each: bool(each[0])):
            before = [name for name in header[:source] if not {*words(name)[-1:]} <= MEASURES | {"id", "index"}]
            if len(words(header[source])) > 1 and not {*stem} & (MEASURES | _TYPES) and (len(before) < 2 or not stem):
                return _roles(pairs, stem)
    return {}


def _pairs(header: Sequence[str], sides: Sequence[frozenset[str]]) -> dict[tuple[str, ...], tuple[int, int]]:
    """Find column pairs whose headings differ only by a word from each set in `sides`. Key them by the shared words."""
    found: list[dict[tuple[str, ...], int]] = [{}, {}]
    for column, name in sorted(enumerate(header[:_MOST_NAMED_COLUMNS]), key=lambda each: len(words(each[1])) > 1):
        for side in (1, 0):
            if word := next((word for word in words(name) if word in sides[side]), None):
                stem = tuple(other for other in words(name) if other != word and other not in FILLERS)
                if all(len(other) > 1 and other.isalpha() for other in stem):  # `src1,dst1` is data, not a header
                    found[side].setdefault(stem, column)
                break
    return {stem: (source, found[1][stem]) for stem, source in found[0].items() if stem in found[1]}


def _roles(pairs: dict[tuple[str, ...], tuple[int, int]], stem: tuple[str, ...]) -> dict[str, int]:
    types = next((pairs[word,] for word in sorted(_TYPES, reverse=True) if (word,) in pairs), ())
    return dict(zip(("source", "target", "source_type", "target_type"), (*pairs[stem], *types), strict=False))
