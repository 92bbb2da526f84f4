"""The words that headers are made of."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any


def _sets(text: str) -> list[frozenset[str]]:
    return [frozenset(each.split()) for each in text.split(";")]


# What sets a source's column apart from its target's: a role, or a mere mark.
ROLES = [
    _sets("source src from start origin orig; target tgt trg dst dest destination to end sink"),
    *map(_sets, ["head; tail", "subject subj; object obj", "parent; child", "sender; receiver recipient"]),
    *map(_sets, ["follower; followee followed following", "citing; cited", "lhs; rhs", "node; neighbor neighbour"]),
]
USER_AND_ITEM = _sets("user customer; item movie product book artist track song business")
MARKS = [_sets(each) for each in ("1; 2", "a; b", "0; 1", "x; y", "i; j", "u; v", "out; in")]
FILLERS, TYPES, MEASURES, PEERS = _sets(
    """node vertex entity n v id ids idx index name label key;
    type kind category;
    time timestamp ts date datetime at year month day hour weight score rating count value age lat lon lng latitude
    longitude port pos position offset size degree rank overall stars layer;
    friend contact colleague peer trustor truster trustee referrer manager spouse partner related similar
    other next previous"""
)
# Kinds of thing. Two of one group, such as buyer and seller, may well be the same things under the same names.
_GROUPS = _sets(
    """user uid customer client person member visitor reviewer reader buyer seller shopper student teacher author actor
    director player patient doctor employee developer voter investor profile account;
    item iid product asin sku stockcode movie film video book isbn game app course recipe anime show ad job event;
    paper article document doc patent news post page url question; track song; album; artist; playlist;
    genre tag category topic keyword hashtag subject skill interest; word term; ingredient; brand; venue journal;
    order basket cart invoice transaction session; query; project repo repository; bill; exercise problem;
    business company store shop merchant restaurant hotel organization institution school team club group subreddit;
    city country place location station airport poi; gene protein; drug compound chemical; disease phenotype symptom;
    pathway; cell sample tissue; plant; pollinator; device; language"""
)
_LONGEST = 200  # characters of a heading; any cell may be tried as one
_SYNONYMS = {"uid": "user", "iid": "item", "film": "movie"}
_GROUP_OF = {word: group for group, own in enumerate(_GROUPS) for word in own}
_OF_ENDS = frozenset().union(*(side for pair in (*ROLES, *MARKS) for side in pair)) - {"subject"}


def plain(name: str) -> str:
    return "".join(words(name))


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """Split a column's name, less its decoration: case, punctuation, a unit in brackets, or a type as in `id:token`."""
    name = re.sub(r"(?<=\w)\s*[(\[].*", "", name[:_LONGEST])
    name = re.sub(r"(?i)(?<=\w):(token|float|double|int|long|string|boolean|date|datetime)(_seq)?$", "", name)
    name = re.sub(r".*(?=:(START_ID|END_ID|ID|TYPE|LABEL)$)", "", name)  # in Neo4j's, the role follows any name
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)", " ", name).casefold()
    name = re.sub(r"(?:(?<=\w{3})|(?<=\bto))(node)?(id|name|node)\b", r" \1 \2", name.replace("_", " "))
    return tuple(re.findall(r"\w+", name))


def thing_in(name: str) -> str:
    """Return what a column lists: "movie" for `movieId` or `movie2`. Empty for `from` and the like."""
    unsaid = FILLERS | _OF_ENDS | PEERS | {"title"}
    own = [word for word in words(name) if not {word, word.removesuffix("s")} & unsaid]
    last = own[-1].removesuffix("s") if own else ""
    return _SYNONYMS.get(last, last) if last in _GROUP_OF else " ".join(own)


def is_thing(name: str) -> bool:
    """Say whether a name is just that of a kind of thing, as `movieId` is and "Kansas City" is not."""
    own = [word for word in words(name) if word not in FILLERS and word != "title"]
    return len(own) == 1 and thing_in(name) in _GROUP_OF


def are_two_kinds(first: str, second: str) -> bool:
    """Say whether two columns surely list different things, as `userId` and `movieId` do."""
    groups = {_GROUP_OF.get(thing_in(name)) for name in (first, second)}
    return len(groups) == 2 and None not in groups


def renamed_as(known: Sequence[str], types: tuple[Any, ...]) -> Any:
    """Spell types as the `known` ones of the same things are. Of two and two, one match settles the other."""
    spelt = {thing_in(name): name for name in known if thing_in(name)} | {name: name for name in known}
    found = [spelt.get(name) or spelt.get(thing_in(name)) for name in types]
    if len(known) == len({*types}) == 2 and found.count(None) == 1:
        return tuple(name or next(other for other in known if other not in found) for name in found)
    renamed = tuple(name or own for name, own in zip(found, types, strict=True))
    return renamed if len({*renamed}) == len({*types}) else types
