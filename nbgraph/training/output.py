"""A run's files in its model's folder."""

import math
from collections.abc import Callable

from nbgraph.graph import Graph
from nbgraph.model import Embedding
from nbgraph.store.folder import ModelFolder
from nbgraph.store.model import open_entry
from nbgraph.store.partitions import PartitionFiles
from nbgraph.tables import RESIDENT, Arrays, Tables


class RunFolder:
    """Unless the model is to be `kept`, the folder only holds partitions, and nothing is committed."""

    def __init__(self, folder: ModelFolder, kept: bool, resume: bool) -> None:
        self.folder, self.path, self.kept = folder, folder.path, kept
        self.entry = (folder.manifest.checkpoint or folder.manifest.model) if resume else None  # to go on from
        self._files = dict(self.entry.files) if self.entry else {}
        self._files.pop("index", None)  # the vectors are about to change
        self.partitions = PartitionFiles(folder, self._files)

    def graph_file(self, graph: Graph) -> str:
        self._files["graph"] = self._files.get("graph") or self.folder.add("graph", graph)
        return self._files["graph"]

    def open_earlier(self) -> Embedding | None:
        """Open the checkpoint or the model that a resumed run goes on from, and check all its files."""
        return open_entry(self.path, self.entry, math.inf) if self.entry else None

    def save_checkpoint(
        self, graph: Graph, describe: Callable[[], Embedding], resident: Arrays, shared: Arrays, best: Arrays
    ) -> None:
        """Commit the parameters, with the `best` vectors so far if there are any."""
        self.graph_file(graph)
        self._files.pop("vectors", None)
        contents = {f"tables-{RESIDENT}": resident, "shared": shared} | ({"vectors": best} if best else {})
        self._files |= self.partitions.seal() | {role: self.folder.add(role, each) for role, each in contents.items()}
        self.folder.commit(self._files, describe(), finished=False)

    def open_checkpoint(self) -> tuple[Tables, Arrays]:
        assert self.folder.manifest.checkpoint
        stored = open_entry(self.path, self.folder.manifest.checkpoint, None)
        assert stored.tables
        return stored.tables, stored.shared

    def save_model(self, describe: Callable[[], Embedding], arrays: Arrays) -> None:
        """Commit the last checkpoint as the model, with these finished arrays unless it has kept the best."""
        self._files["vectors"] = self._files.get("vectors") or self.folder.add("vectors", arrays)
        self.folder.commit(self._files, describe(), finished=True)
