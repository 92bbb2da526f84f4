"""The nodes of a graph, and finding their rows by name.

Each node has a name (its id in the input) and, in some graphs, a type and a display name. A node's row is its position
in the graph, and in the model's matrix of vectors.
"""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from numbers import Integral
from os.path import commonprefix
from typing import Any
from zlib import crc32

import numpy as np

from nbgraph.errors import InputError, UnknownNameError, suggest
from nbgraph.system.blocks import gather, joined_ranges, row_blocks
from nbgraph.system.budget import big_array, check_resident, in_memory

MAX_NODES = 2**31 - 1  # rows are int32
UNKNOWN = -1
_AMBIGUOUS = -2
_MOST_CANDIDATES = 100_000  # difflib takes about a second over this many
_MOST_IN_DICT = 100_000  # a dict is the quickest index, but takes 130 bytes a name
_NAMES_AT_ONCE = 1 << 14
_FEW_NAMES = 64  # up to this many are quicker to decode one by one than to gather first
_ROW_BITS = np.uint64(2**32 - 1)
# Names that are numbers: a whole one, the same as pandas writes it in a column with gaps, and one like 1.5 or 1.0.2.
WHOLE, POINTED = (re.compile(rf"(0|-?[1-9][0-9]*){end}\Z") for end in ("", r"\.0"))
DOTTED = re.compile(r"-?[0-9]+\.(?!0\Z)[0-9]")
_WORDS = re.compile(r"(?!-?[0-9]*\Z)")


@dataclass(frozen=True, eq=False)
class Names:
    """A list of strings, stored as concatenated UTF-8: name `i` is `data[offsets[i]:offsets[i + 1]]`."""

    data: np.ndarray  # uint8
    offsets: np.ndarray  # int64, one more than there are names

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> "Names":
        try:
            encoded = [string.encode() for string in strings]
        except UnicodeEncodeError as error:
            raise InputError(f"The name {error.object!r} is not valid Unicode text.") from error
        offsets = np.zeros(len(encoded) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets)

    @classmethod
    def blank(cls, count: int) -> "Names":
        return cls(np.zeros(0, np.uint8), np.zeros(count + 1, np.int64))

    @classmethod
    def joined(cls, groups: Sequence["Names"]) -> "Names":
        data = big_array((sum(len(each.data) for each in groups),), np.uint8)
        offsets, row = big_array((sum(map(len, groups)) + 1,), np.int64), 0
        for each in groups:
            np.add(each.offsets, int(offsets[row]), out=offsets[row : row + len(each) + 1])
            data[offsets[row] : offsets[row + len(each)]] = each.data
            row += len(each)
        return cls(data, offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes().decode()

    def tolist(self, start: int = 0, stop: int | None = None) -> list[str]:
        return list(map(bytes.decode, self.encoded(start, stop)))

    def some(self, rows: np.ndarray) -> list[str]:
        """Return the names in these rows."""
        if len(rows) > _FEW_NAMES:
            return self.take(rows).tolist()
        data, starts, stops = self.data.data, self.offsets[rows].tolist(), self.offsets[1:][rows].tolist()
        return [str(data[start:stop], "utf-8") for start, stop in zip(starts, stops, strict=True)]

    def encoded(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        offsets = self.offsets[start : None if stop is None else stop + 1]
        data = self.data[offsets[0] : offsets[-1]].tobytes()
        return (data[begin:end] for begin, end in pairwise((offsets - offsets[0]).tolist()))

    def parts(self) -> Iterator[slice]:
        """Yield slices of rows, each short enough to hold as Python strings."""
        return row_blocks(self.offsets[1:], _NAMES_AT_ONCE)

    def take(self, rows: np.ndarray) -> "Names":
        offsets = big_array((len(rows) + 1,), np.int64)
        for part in row_blocks(rows, _NAMES_AT_ONCE):
            lengths = gather(self.offsets[1:], rows[part]) - gather(self.offsets[:-1], rows[part])
            offsets[1:][part] = offsets[part.start] + np.cumsum(lengths)
        data = big_array((int(offsets[-1]),), np.uint8)
        for part in row_blocks(rows, _NAMES_AT_ONCE):
            bounds = offsets[part.start : part.stop + 1]
            shifts = np.repeat(gather(self.offsets[:-1], rows[part]) - bounds[:-1], np.diff(bounds))
            data[bounds[0] : bounds[-1]] = gather(self.data, shifts + np.arange(bounds[0], bounds[-1]))
        return Names(data, offsets)

    def matches(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Find many names. Return two arrays: a position in `names` and a row that has that name, for each match."""
        wanted = [name.encode(errors="surrogatepass") for name in names]
        hashes = _hashes(wanted)
        starts, stops = np.searchsorted(self._keys, hashes), np.searchsorted(self._keys, hashes | _ROW_BITS)
        positions, places = joined_ranges(starts, stops)
        rows = (self._keys[places] & _ROW_BITS).astype(np.int32)
        pairs = zip(positions.tolist(), self.take(rows).encoded(), strict=True)
        alike = np.fromiter((wanted[position] == name for position, name in pairs), bool, len(rows))
        return positions[alike], rows[alike]

    def rows_named(self, name: str) -> list[int]:
        """Return the rows that have this name. For one name it is ten times as fast as `matches`."""
        key = crc32(name.encode(errors="surrogatepass")) << 32
        start, stop = self._keys.searchsorted(np.array([key, key | int(_ROW_BITS)], np.uint64))
        return [row for row in (self._keys[start:stop] & _ROW_BITS).tolist() if self[row] == name]

    def equal_hashes(self) -> Iterator[np.ndarray]:
        """Yield pairs of rows whose names have the same hash. Any repeated name is among them."""
        for at in np.flatnonzero(self._keys[1:] ^ self._keys[:-1] <= _ROW_BITS):
            yield self._keys[at : at + 2] & _ROW_BITS

    @cached_property
    def _keys(self) -> np.ndarray:
        """The index for look-ups: a sorted uint64 for each name, with its hash in the high half and its row below."""
        check_resident({"the index of names": 8 * len(self), "the names": in_memory(self.data, self.offsets)})
        keys = np.arange(len(self), dtype=np.uint64)
        for part in self.parts():
            keys[part] |= _hashes(self.encoded(part.start, part.stop))
        keys.sort()
        return keys


def _shared_start(name: str, other: str) -> int:
    return len(commonprefix([name, other]))  # noqa: RUF071 (by character is what is wanted)


def _hashes(names: Iterable[bytes]) -> np.ndarray:
    """Hash names into the high half of a word. Python's hash would differ in a process that unpickles an index."""
    return np.fromiter(map(crc32, names), np.uint64) << np.uint64(32)


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes in row order. Where there are types, two nodes of different types may share a name."""

    names: Names
    type_ids: np.ndarray | None = None  # int32, into type_names
    type_names: tuple[str, ...] = ()
    display_names: Names | None = None  # for people to read; empty where a node has none, and not always distinct

    def __len__(self) -> int:
        return len(self.names)

    def types(self) -> list[str] | None:
        return None if self.type_ids is None else [self.type_names[i] for i in self.type_ids.tolist()]

    def key(self, row: int) -> str | tuple[str, str]:
        """Return what identifies a node, in the form that `row` takes: a name, or a (type, name) pair."""
        name = self.names[row]
        return name if self.type_ids is None else (self.type_names[self.type_ids[row]], name)

    def take(self, rows: np.ndarray) -> "Nodes":
        type_ids, shown = None if self.type_ids is None else self.type_ids[rows], self.display_names
        return Nodes(self.names.take(rows), type_ids, self.type_names, None if shown is None else shown.take(rows))

    def of_types(self, types: Sequence[str]) -> "Nodes":
        """Return these nodes with types. `types` has the name of each node's type."""
        ids = {name: number for number, name in enumerate(sorted(set(types)))}
        return replace(self, type_ids=np.fromiter(map(ids.__getitem__, types), np.int32), type_names=tuple(ids))

    def shown(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' display names as an object array, with "" for UNKNOWN rows and for nodes that have none."""
        found = np.full(rows.shape, "", object)
        if self.display_names is not None:
            found[rows >= 0] = self.display_names.some(rows[rows >= 0])
        return found

    def spelt(self, row: int) -> str:
        """Return a node's name, with any display name in brackets."""
        shown = "" if self.display_names is None else self.display_names[row]
        return f"{self.names[row]} ({shown})" if shown else self.names[row]

    def types_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of each row's type, which is 0 where nodes have no types."""
        return np.zeros(len(rows), np.int32) if self.type_ids is None else gather(self.type_ids, rows)

    def type_id(self, type_name: str) -> int:
        if type_name not in self.type_names:
            known = f"The types are {', '.join(self.type_names)}." if self.type_names else "These nodes have no types."
            raise UnknownNameError(f"There is no node type {type_name!r}. {known}")
        return self.type_names.index(type_name)

    @cached_property
    def type_ranges(self) -> list[range]:
        """The range of rows of each type. Untyped nodes count as one type."""
        if self.type_ids is None:
            return [range(len(self))]
        if (self.type_ids[1:] < self.type_ids[:-1]).any():
            raise InputError("The graph is damaged: its nodes are not grouped by type.")
        bounds = np.searchsorted(self.type_ids, np.arange(len(self.type_names) + 1, dtype=np.int32))
        return [range(*ends) for ends in pairwise(bounds.tolist())]

    @cached_property
    def shared_name(self) -> str | None:
        """A name that nodes of several types have, if there is one."""
        pairs = (self.names.some(rows.astype(int)) for rows in self.names.equal_hashes())
        return next((name for name, other in pairs if name == other), None) if len(self.type_names) > 1 else None

    def rows_of_type(self, type_name: str) -> np.ndarray:
        return np.flatnonzero(self.type_ids == self.type_id(type_name))

    def row(self, key: Any, type_name: str | None = None) -> int:
        """Return the row of a name, a display name or a (type, name) pair. If unknown, raise and suggest others."""
        type_name, name = self._type_and_name(key, type_name)
        row = int(self.or_by_display_name(self.find([name], type_name), [name], type_name)[0])
        if row == UNKNOWN:
            for titled in self._titled(name, [type_name]):
                cause = f"There is no {type_name or 'node'} with the id {name!r}."
                raise UnknownNameError(f"{cause} For the one with that display name, give {self.key(titled)!r}.")
            shown = [] if self.display_names is None else [self._by_display_name]
            known = (other for nodes in (self, *shown) for other in nodes._names_near(name, type_name))
            raise UnknownNameError(f"There is no {type_name or 'node'} named {name!r}.{suggest(name, known)}")
        return row

    def has(self, key: Any) -> bool:
        """Say whether any node has this name, display name or (type, name) pair."""
        type_name, name = self._type_and_name(key, None)
        if type_name is not None and type_name not in self.type_names:
            return False
        return bool(self._look_up([name], type_name)[0] != UNKNOWN or self._shown_as(name, [type_name]))

    def _type_and_name(self, key: Any, type_name: str | None) -> tuple[str | None, str]:
        is_pair = isinstance(key, tuple) and len(key) == 2 and self.type_ids is not None
        return (key[0], str(key[1])) if is_pair else (type_name, str(key))

    def has_each(self, names: Sequence[str], or_display_name: bool = False) -> np.ndarray:
        """Return a mask of the names that belong to a node of any type."""
        found = self._look_up(names, None) != UNKNOWN
        for at in np.flatnonzero(~found).tolist() if or_display_name and self.display_names is not None else ():
            found[at] = bool(self._shown_as(names[at], [None]))
        return found

    def rows(self, names: Sequence[str], type_name: str | None = None) -> np.ndarray:
        """Return the rows of many names or display names, all of which must be known."""
        rows = self.or_by_display_name(self.find(names, type_name), names, type_name)
        if (rows == UNKNOWN).any():
            self.row(names[int(rows.argmin())], type_name)
        return rows

    def or_by_display_name(self, rows: np.ndarray, names: Sequence[str], *types: str | None) -> np.ndarray:
        """Fill the UNKNOWN entries of `rows` in place, by looking up their `names` as display names within `types`."""
        for at in () if self.display_names is None else np.flatnonzero(rows == UNKNOWN).tolist():
            rows[at], *others = self._shown_as(names[at], types or [None]) or [UNKNOWN]
            if others:
                ids = ", ".join(repr(self.key(row)) for row in [rows[at], *others[:9]])
                raise UnknownNameError(f"{len(others) + 1:,} nodes are called {names[at]!r}. Give one's id: {ids}.")
        return rows

    def _shown_as(self, name: str, types: Sequence[str | None]) -> list[int]:
        """Return the rows with a display name. Where ids are numbers and display names are words, a number is always
        an id, so that a new film 300 is not taken for the film titled 300.
        """
        return [row for row in self._titled(name, types) if not (WHOLE.match(name) and self._has_number_and_title(row))]

    def _titled(self, name: str, types: Sequence[str | None]) -> list[int]:
        rows = self.display_names.rows_named(name) if name and self.display_names is not None else []
        return [row for row in rows if None in types or self.key(row)[0] in types]

    def _has_number_and_title(self, row: int) -> bool:
        type_name = self.key(row)[0] if self.type_names else None
        return bool(WHOLE.match(self.names[row])) and self._by_display_name.has_like(_WORDS, type_name)

    @cached_property
    def _by_display_name(self) -> "Nodes":
        return Nodes(self.display_names or self.names, self.type_ids, self.type_names)

    def find(self, names: Sequence[str], type_name: str | None = None) -> np.ndarray:
        """Return the rows of many names, UNKNOWN for those that are absent."""
        rows = self._look_up(names, type_name)
        if (rows == _AMBIGUOUS).any():
            name = names[int(np.argmax(rows == _AMBIGUOUS))]
            types = [type_name for type_name in self.type_names if self.has((type_name, name))]
            cause = f"{name!r} names a node of more than one type ({', '.join(types)})."
            raise UnknownNameError(f"{cause} Say which: --type {types[0]}, or ({types[0]!r}, {name!r}) in Python.")
        return rows

    def has_like(self, pattern: re.Pattern[str], type_name: str | None = None) -> bool:
        """Say whether a pattern matches any of the first names of a type, or of any type."""
        if (pattern, type_name) not in self._likenesses:
            types = self.type_names if type_name is None else [type_name]
            groups = list(map(self.rows_of_type, types)) or [np.arange(min(len(self), _NAMES_AT_ONCE))]
            firsts = (self.names.some(rows[:_NAMES_AT_ONCE]) for rows in groups)
            self._likenesses[pattern, type_name] = any(any(map(pattern.match, names)) for names in firsts)
        return self._likenesses[pattern, type_name]

    def or_by_other_spelling(self, rows: np.ndarray, new: "Nodes") -> np.ndarray:
        """Fill the UNKNOWN entries of `rows`, which has one for each `new` node, in place, where 7 is 7.0 here."""
        for number, name in enumerate(new.type_names or [None]):
            is_ours = name in (self.type_names or [None])
            own = np.flatnonzero((rows == UNKNOWN) & (True if new.type_ids is None else new.type_ids == number))
            if is_ours and len(own) and (self.has_like(POINTED, name) or new.has_like(POINTED, name)):
                rows[own] = UNKNOWN if new.has_like(DOTTED, name) else self.find(new.names.some(own), name)
        return rows

    def _look_up(self, names: Sequence[str], type_name: str | None) -> np.ndarray:
        """Find names as they are, or else 7 as 7.0 and 7.0 as 7. Beside a name like 7.5, those are two versions."""
        rows = self._look_up_exactly(names, type_name)
        if UNKNOWN not in rows:
            return rows
        twins = {at: twin for at in np.flatnonzero(rows == UNKNOWN).tolist() if (twin := _other_spelling(names[at]))}
        found = self._look_up_exactly(list(twins.values()), type_name) if twins else rows[:0]
        if (found != UNKNOWN).any() and not self.has_like(DOTTED, type_name) and not any(map(DOTTED.match, names)):
            rows[list(twins)] = found
        return rows

    def _look_up_exactly(self, names: Sequence[str], type_name: str | None) -> np.ndarray:
        if len(self) <= _MOST_IN_DICT:
            index = self._index(type_name)
            return np.fromiter((index.get(name, UNKNOWN) for name in names), np.int32, len(names))
        if len(names) == 1:
            among = range(len(self)) if type_name is None else self.type_ranges[self.type_id(type_name)]
            own = [row for row in self.names.rows_named(names[0]) if row in among]
            return np.array([_AMBIGUOUS if len(own) > 1 else own[0] if own else UNKNOWN], np.int32)
        found = np.full(len(names), UNKNOWN, np.int32)
        for part in row_blocks(found, _NAMES_AT_ONCE):
            positions, rows = self.names.matches(names[part])
            fits = self._are_of_type(rows, type_name)
            found[part][positions[fits]] = rows[fits]
            found[part][np.flatnonzero(np.bincount(positions[fits]) > 1)] = _AMBIGUOUS
        return found

    def _are_of_type(self, rows: np.ndarray, type_name: str | None) -> np.ndarray:
        type_id = None if type_name is None else self.type_id(type_name)
        if type_id is None or self.type_ids is None:
            return np.ones(len(rows), bool)
        return gather(self.type_ids, rows) == type_id

    def _names_near(self, name: str, type_name: str | None) -> Iterable[str]:
        """Return the names to search for suggestions: all, or in a large graph those that start most like `name`."""
        count = len(self) if type_name is None else np.count_nonzero(self.type_ids == self.type_id(type_name))
        if count <= _MOST_CANDIDATES:
            return self._each_name(type_name)
        folded, start = name.casefold(), name[:3].casefold()
        alike = (other for other in self._each_name(type_name) if other[:3].casefold() == start)
        return heapq.nlargest(_MOST_CANDIDATES, alike, lambda other: _shared_start(folded, other.casefold()))

    def _each_name(self, type_name: str | None) -> Iterator[str]:
        for part in self.names.parts():
            fits = self._are_of_type(np.arange(*part.indices(len(self))), type_name)
            yield from compress(self.names.tolist(part.start, part.stop), fits.tolist())

    def _index(self, type_name: str | None) -> dict[str, int]:
        if type_name not in self._indexes:
            rows = np.arange(len(self)) if type_name is None else self.rows_of_type(type_name)
            names = (self.names if type_name is None else self.names.take(rows)).tolist()
            index = dict(zip(names, rows.tolist(), strict=True))
            if len(index) < len(names):
                for name, row in zip(names, rows.tolist(), strict=True):
                    if index[name] != row:
                        index[name] = _AMBIGUOUS
            self._indexes[type_name] = index
        return self._indexes[type_name]

    @cached_property
    def _indexes(self) -> dict[str | None, dict[str, int]]:
        return {}

    @cached_property
    def _likenesses(self) -> dict[tuple[re.Pattern[str], str | None], bool]:
        return {}


def spelt_as(known: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Spell names as the `known` ones do, where 7 is 7.0 there or the other way round, as `Nodes` finds them."""
    if set(names) <= set(known):
        return tuple(names)
    rows = Nodes(Names.from_strings(known)).find(names).tolist()
    return tuple(name if row == UNKNOWN else known[row] for name, row in zip(names, rows, strict=True))


def _other_spelling(name: str) -> str | None:
    return name + ".0" if WHOLE.match(name) else name.removesuffix(".0") if POINTED.match(name) else None


def joined_nodes(groups: Sequence[Nodes]) -> Nodes:
    """Concatenate tables of nodes. Types that have the same name become one type."""
    names = tuple(dict.fromkeys(name for each in groups for name in each.type_names))
    typed = [each for each in groups if each.type_ids is not None]
    if typed and len(typed) < len(groups):
        raise InputError("Some of these nodes have types, and some have none. Give each a type.")
    type_ids = [np.array(list(map(names.index, each.type_names)), np.int32)[each.type_ids] for each in typed]
    shown = None
    if any(each.display_names is not None for each in groups):
        shown = Names.joined([each.display_names or Names.blank(len(each)) for each in groups])
    joined = Names.joined([each.names for each in groups])
    return Nodes(joined, np.concatenate(type_ids) if typed else None, names, shown)


def feature_type(type_name: str) -> str:
    """Name the type that holds the features of a featurized type, whose nodes are bags of those features."""
    return f"{type_name}_feature"


def column(values: Any, label: str) -> np.ndarray:
    """Return a sequence as a 1-D array. A list is kept as objects, since NumPy would convert [1, nan] or [1, "a"]."""
    if np.ma.is_masked(values):
        raise InputError(f"{label} has masked values. Drop or fill them first.")
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, object)
    if array.ndim != 1:
        raise InputError(f"{label} must be a one-dimensional array or list, but has shape {array.shape}.")
    return array


def is_exact_whole(values: Any) -> Any:
    """Say of a float, or of each in an array, whether it is a whole number too small to have lost digits."""
    return (values == np.floor(values)) & (np.abs(values) < 2 ** (np.finfo(np.result_type(values)).nmant + 1))


def _whole_if_floats(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) if values.dtype.kind == "f" and is_exact_whole(values).all() else values


def name_strings(values: np.ndarray, label: str) -> list[str]:
    """Return names as text. A float must be an exact whole number, or else it is a missing value or has lost digits."""
    if values.dtype.kind in "mM":
        raise InputError(f"{label} holds dates or times, but a name is text or a whole number.")
    names = _whole_if_floats(values).tolist()
    for position, name in enumerate(names):
        if isinstance(name, str):
            continue
        if isinstance(name, float | np.floating) and is_exact_whole(values[position]):
            name = int(name)
        if isinstance(name, bool) or not isinstance(name, Integral):
            cause = f"{label}[{position}] is {name!r}, but a name is text or a whole number."
            raise InputError(f"{cause} Drop missing values, and convert the rest with astype(int) or astype(str).")
        names[position] = str(name)
    return names


def number_names(columns: Mapping[str, np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """Return the distinct names in equally long columns, and each column as int32 positions among them."""
    columns = {label: _whole_if_floats(values) for label, values in columns.items()}
    if not all(values.dtype.kind in "iu" for values in columns.values()):
        texts = [name_strings(values, label) for label, values in columns.items()]
        if not all(isinstance(value, Integral) for values in columns.values() for value in values):
            row_of: dict[str, int] = {}
            rows = [row_of.setdefault(name, len(row_of)) for edge in zip(*texts, strict=True) for name in edge]
            return list(row_of), list(np.array(rows, np.int32).reshape(-1, len(columns)).T.copy())
    # int64 beside uint64 would become floats.
    exact = np.result_type(*columns.values()).kind != "f"
    numbers = np.concatenate(list(columns.values()), dtype=None if exact else object)
    distinct, positions = np.unique(numbers, return_inverse=True)
    return [str(number) for number in distinct.tolist()], list(positions.astype(np.int32).reshape(len(columns), -1))
