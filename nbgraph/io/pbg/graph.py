"""Reads PyTorch-BigGraph's imported edges as a Graph. Nodes come by type, in the config's order, then by partition."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, product
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph, checked_weights, select_edges
from nbgraph.io.pbg import files
from nbgraph.io.pbg.config import Config
from nbgraph.io.pbg.files import Dictionary
from nbgraph.nodes import MAX_NODES, Names, Nodes, feature_type

_SIDES = ("lhs", "rhs")
_SEPARATORS = " ,;|\t\x1f"
Bags = dict[tuple[int, ...], int]  # from the positions of a bag's features to the bag's position in its type


class Imported(NamedTuple):
    graph: Graph
    bags: dict[str, Bags]  # by featurized type
    separators: dict[str, str]  # by featurized type: what joins the features' names into a bag's


class _Edges(NamedTuple):
    """Edges whose ends are numbered within their own types."""

    sources: np.ndarray
    targets: np.ndarray
    relations: np.ndarray
    weights: np.ndarray | None


def read_imported(config: Config, dictionary: Dictionary, edge_folders: Sequence[Path]) -> Imported:
    reader = _BucketReader(config, dictionary)
    buckets = [reader.read(*bucket) for folder in edge_folders for bucket in _bucket_files(folder, config)]
    edges = _joined([bucket for bucket in buckets if bucket is not None])
    separators = {name: _separator(name, dictionary.entities[name]) for name in reader.bags}
    names = _names_by_type(dictionary, reader.bags, separators)
    sizes = list(map(len, names.values()))
    if sum(sizes) > MAX_NODES:
        raise InputError(f"There are {sum(sizes):,} entities, and a graph holds at most {MAX_NODES:,}.")
    nodes = Nodes(Names.from_strings(chain.from_iterable(names.values())))
    if len(names) > 1:
        nodes = Nodes(nodes.names, np.repeat(np.arange(len(names), dtype=np.int32), sizes), tuple(names))
    first_rows = np.array([0, *accumulate(sizes)], np.int32)
    for side, ends in zip(_SIDES, edges[:2], strict=True):
        ends += first_rows[reader.end_types[side]][edges.relations]
    graph = Graph(nodes, edges.sources, edges.targets, edges.weights, edges.relations, dictionary.relations, True)
    return Imported(graph if edges.weights is None else select_edges(graph, edges.weights > 0), reader.bags, separators)


def _bucket_files(folder: Path, config: Config) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """Return the bucket files that exist, each with the partitions of its sources and targets."""
    ends = {tuple(config.entities[getattr(each, side)].num_partitions for side in _SIDES) for each in config.relations}
    counts = map(max, zip(*ends, strict=True))
    expected = {folder / files.BUCKET.format(*parts): parts for parts in product(*map(range, counts))}
    found = set(folder.glob(files.BUCKET.format("*", "*[0-9]")))
    if not found & expected.keys():
        raise InputError(f"{folder} holds no imported edges. Run torchbiggraph_import_from_tsv, or mend edge_paths.")
    # PyTorch-BigGraph's importer writes no file for an empty bucket, but its trainer refuses to go without one, and an
    # empty bucket cannot be told from a lost one. Only a bucket that no relation's partitions reach is surely empty.
    reached = (product(*map(range, each)) for each in ends)
    if missing := {folder / files.BUCKET.format(*parts) for parts in chain.from_iterable(reached)} - found:
        raise InputError(
            f"{folder} lacks {len(missing):,} of its {len(expected):,} buckets, such as {min(missing).name}. Restore "
            "them. If they were too small to get any edge, import again with a lower num_partitions."
        )
    if extra := found - expected.keys():
        cause = f"{folder} has buckets beyond the config's num_partitions, such as {min(extra).name}."
        raise InputError(f"{cause} Set it as it was for the import, or remove them if an earlier import left them.")
    return ((path, parts) for path, parts in expected.items() if path in found)


class _BucketReader:
    """Reads bucket files, and numbers the distinct bags of features in them as it goes."""

    def __init__(self, config: Config, dictionary: Dictionary) -> None:
        self._sizes = dictionary.sizes
        self._type_names = list(config.entities)
        self._relation_count = len(dictionary.relations)
        relations = config.relations * (self._relation_count if config.dynamic_relations else 1)
        number = self._type_names.index
        self.end_types = {side: np.array([number(getattr(r, side)) for r in relations], np.int32) for side in _SIDES}
        self.bags: dict[str, Bags] = {name: {} for name, entity in config.entities.items() if entity.featurized}

    def read(self, path: Path, parts: tuple[int, ...]) -> _Edges | None:
        with files.open_hdf5(path) as file:
            if not len(file):
                return None
            relations = _ids(file["rel"][:], self._relation_count, "rel")
            weights = file["weight"][:] if "weight" in file else None
            if any(file[key].shape != relations.shape for key in (*_SIDES, "weight") if key in file):
                raise ValueError("its columns differ in length")
            sources, targets = (self._ends(file, *end, relations) for end in zip(_SIDES, parts, strict=True))
        try:
            return _Edges(sources, targets, relations, None if weights is None else checked_weights(weights))
        except InputError as error:
            raise InputError(f"In {path}, {error}") from error

    def _ends(self, file: h5py.File, side: str, bucket_part: int, relations: np.ndarray) -> np.ndarray:
        ends = np.empty(len(relations), np.int32)
        offsets, types = file[side][:], self.end_types[side][relations]
        for type_id in np.flatnonzero(np.bincount(types)).tolist():
            type_name, chosen = self._type_names[type_id], types == type_id
            sizes = self._sizes[type_name]
            part = bucket_part if len(sizes) > 1 else 0  # an unpartitioned type is in every bucket
            first = sum(sizes[:part])
            if type_name in self.bags:
                known, bags = self.bags[type_name], _bags(file, side, chosen, first, sizes[part])
                ends[chosen] = [known.setdefault(bag, len(known)) for bag in bags]
            else:
                ends[chosen] = first + _ids(offsets[chosen], sizes[part], side)
        return ends


def _bags(file: h5py.File, side: str, chosen: np.ndarray, first: int, count: int) -> Iterator[tuple[int, ...]]:
    features, offsets = file[f"{side}d_data"][:].tolist(), file[f"{side}d_offsets"][:]
    if offsets.shape != (len(chosen) + 1,) or offsets.min() < 0 or offsets.max() > len(features):
        raise ValueError(f"{side}d_offsets does not fit its edges")
    for start, stop in zip(offsets[:-1][chosen].tolist(), offsets[1:][chosen].tolist(), strict=True):
        bag = features[start:stop]
        if not bag or min(bag) < 0 or max(bag) >= count:
            raise ValueError(f"a featurized {side} needs one feature or more, each below {count:,}, but has {bag}")
        yield tuple(first + feature for feature in bag)


def _ids(values: np.ndarray, count: int, column: str) -> np.ndarray:
    if values.ndim != 1 or values.dtype.kind not in "iu" or not np.all((values >= 0) & (values < count)):
        raise ValueError(f"{column} must hold ids below {count:,}; was it imported along with this entity_path")
    return values.astype(np.int32)


def _joined(buckets: list[_Edges]) -> _Edges:
    sources, targets, relations = (
        np.concatenate([np.empty(0, np.int32), *(bucket[column] for bucket in buckets)]) for column in range(3)
    )
    if all(bucket.weights is None for bucket in buckets):
        return _Edges(sources, targets, relations, None)
    weights = [np.ones(len(each.sources), np.float32) if each.weights is None else each.weights for each in buckets]
    return _Edges(sources, targets, relations, np.concatenate(weights))


def _separator(type_name: str, features: list[str]) -> str:
    text = "".join(features)
    unused = [separator for separator in _SEPARATORS if separator not in text]
    if not unused or "" in features:
        raise InputError(f"The features of {type_name} need names that are not empty, and free of spaces or of commas.")
    return unused[0]


def _names_by_type(dictionary: Dictionary, bags: dict[str, Bags], separators: dict[str, str]) -> dict[str, list[str]]:
    """Return node names by type. A featurized type has a node per bag of features, and its features form a new type."""
    names = dict(dictionary.entities)
    for type_name, known in bags.items():
        if feature_type(type_name) in names:
            raise InputError(f"The features of {type_name} need the type name {feature_type(type_name)}. Rename that.")
        features = names[feature_type(type_name)] = names[type_name]
        names[type_name] = [separators[type_name].join(features[each] for each in bag) for bag in known]
    return names
