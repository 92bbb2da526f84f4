"""The names in an entity path."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from nbgraph.errors import InputError
from nbgraph.io.pbg import files
from nbgraph.io.pbg.config import Config
from nbgraph.system.console import log


@dataclass(frozen=True)
class Dictionary:
    entities: dict[str, list[str]]  # by type, partition after partition; a featurized type lists its features
    sizes: dict[str, list[int]]  # of each type's partitions
    relations: tuple[str, ...]


def holds_entities(folder: Path, config: Config) -> bool:
    return (folder / files.ENTITY_COUNT.format(next(iter(config.entities)), 0)).is_file()


def read_dictionary(folder: Path, config: Config) -> Dictionary:
    entities, sizes = {}, {}
    for type_name, entity in config.entities.items():
        parts = []
        for part in range(entity.num_partitions):
            count_file = folder / files.ENTITY_COUNT.format(type_name, part)
            names_file = folder / files.ENTITY_NAMES.format(type_name, part)
            parts.append(_read_names(count_file, names_file, f"{part}_" if entity.num_partitions > 1 else ""))
        entities[type_name] = _distinct([name for part in parts for name in part], folder, type_name)
        sizes[type_name] = list(map(len, parts))
    return Dictionary(entities, sizes, tuple(_distinct(_relation_names(folder, config), folder, "relation")))


def _relation_names(folder: Path, config: Config) -> list[str]:
    if config.dynamic_relations:
        return _read_names(folder / files.RELATION_COUNT, folder / files.RELATION_NAMES, "")
    names = [relation.name for relation in config.relations]
    uses = Counter(names)  # to PyTorch-BigGraph a relation is its position, so names may repeat
    return [name if uses[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]


def _read_names(count_file: Path, names_file: Path, prefix: str) -> list[str]:
    count = files.read_number(count_file)
    if not names_file.exists():
        log.warning("There is no %s, so numbers stand for those names: %s0, %s1 and so on.", names_file, prefix, prefix)
        return [f"{prefix}{offset}" for offset in range(count)]
    names = files.read_json(names_file)
    if not isinstance(names, list) or len(names) != count:
        raise InputError(f"{names_file} does not list the {count:,} names that {count_file.name} counts. Import again.")
    return list(map(str, names))


def _distinct(names: list[str], folder: Path, what: str) -> list[str]:
    if len(set(names)) < len(names):
        ((name, _),) = Counter(names).most_common(1)
        raise InputError(f"{folder} has more than one {what} named {name!r}. Rename one.")
    return names
