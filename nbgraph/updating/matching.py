"""Finding all of one graph's nodes among another's, without making a Python string of each name."""

import numpy as np

from nbgraph.nodes import UNKNOWN, Names, Nodes
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident

_FACTORS = np.random.default_rng(0).integers(2**64, size=256, dtype=np.uint64)  # by a byte's place in its name


def matching_rows(old: Nodes, new: Nodes) -> np.ndarray:
    """Return, for each new node, the row of the old one with its name and type, or UNKNOWN."""
    check_resident({"the index of names": 24 * len(old) + 4 * len(new)})
    hashes = np.empty(len(old), np.uint64)
    for part in old.names.parts():
        hashes[part] = _hashes(old.names, part, _types(old, part))
    order = np.argsort(hashes).astype(np.int32)
    hashes = hashes[order]
    numbers = [old.type_names.index(name) if name in old.type_names else UNKNOWN for name in new.type_names] or [0]
    rows = np.full(len(new), UNKNOWN, np.int32)
    for part in new.names.parts():
        types = np.array(numbers)[_types(new, part)]
        wanted = _hashes(new.names, part, types)
        waiting = np.argsort(wanted)  # searching in order stays in the cache
        places = np.searchsorted(hashes, wanted[waiting])
        while len(waiting):  # more than once only where two names share a hash
            hit = (places < len(old)) & (hashes[places.clip(max=len(old) - 1)] == wanted[waiting])
            waiting, places = waiting[hit], places[hit]
            found = order[places]
            alike = _are_alike(old.names.take(found), new.names.take(part.start + waiting))
            alike &= types[waiting] == (0 if old.type_ids is None else gather(old.type_ids, found))
            rows[part][waiting[alike]] = found[alike]
            waiting, places = waiting[~alike], places[~alike] + 1
    return rows


def _types(nodes: Nodes, part: slice) -> np.ndarray:
    return np.zeros(len(range(len(nodes))[part]), np.int32) if nodes.type_ids is None else nodes.type_ids[part]


def _hashes(names: Names, part: slice, types: np.ndarray) -> np.ndarray:
    offsets = names.offsets[part.start : part.stop + 1]
    places = np.arange(offsets[0], offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    terms = _FACTORS[places & 255] * (names.data[offsets[0] : offsets[-1]] + np.uint64(1))
    terms *= (places >> 8 << 1 | 1).astype(np.uint64)
    return np.diff(np.cumsum(np.append(np.uint64(0), terms))[offsets - offsets[0]]) + types.astype(np.uint64)


def _are_alike(these: Names, those: Names) -> np.ndarray:
    lengths, others = np.diff(these.offsets), np.diff(those.offsets)
    alike = lengths == others
    differ = these.data[np.repeat(alike, lengths)] != those.data[np.repeat(alike, others)]
    alike[np.repeat(np.flatnonzero(alike), lengths[alike])[differ]] = False
    return alike
