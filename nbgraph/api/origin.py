"""The model that `train --init` starts from."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from nbgraph.api.evaluation import read_for
from nbgraph.api.inference import check_usable
from nbgraph.api.model import load
from nbgraph.api.reading import file_names
from nbgraph.errors import InputError
from nbgraph.graph import Graph, with_direction
from nbgraph.model import Embedding
from nbgraph.options.training import Options
from nbgraph.store.manifest import MANIFEST, read_manifest
from nbgraph.store.model import verify_model
from nbgraph.updating.inheriting import inherited_options, inherited_tables
from nbgraph.updating.start import SageStart, WarmStart


class Origin:
    def __init__(self, init: Any) -> None:
        if not isinstance(init, Embedding | str | os.PathLike):
            raise InputError(f"init must be a Model or the path of one, not this {type(init).__name__}.")
        self._init = init

    @property
    def memory(self) -> str | None:
        """The budget that it was trained under."""
        if isinstance(self._init, Embedding):
            return self._init.options.get("memory")
        path = Path(self._init)
        return read_manifest(path).current.options.get("memory") if (path / MANIFEST).exists() else None

    @cached_property
    def _model(self) -> Embedding:
        """Opened late, so that the budget knows of its mappings."""
        model = self._init
        if not isinstance(model, Embedding):
            path, model = Path(model), load(model)
            verify_model(path)
        check_usable(model)
        return model

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return inherited_options(self._model, given)

    def read(self, paths: Any, reading: Mapping[str, Any]) -> Graph:
        return read_for(self._model, file_names(paths), reading)

    def adapt(self, graph: Graph, training: Mapping[str, Any]) -> tuple[Graph, dict[str, Any]]:
        """With the model's direction, unless the graph has its own, and with the model's types and operators."""
        old = self._model.graph
        if "directed" in old.reading and not ("directed" in graph.reading or graph.directed or graph.folded):
            graph = with_direction(graph, old.directed)
        return graph, {**training, **inherited_tables(self._model, graph, training)}

    def start(self, graph: Graph, options: Options) -> tuple[WarmStart, dict[str, int]]:
        """And its counts. The model is let go, for it may be in memory."""
        start = (SageStart if options.method == "sage" else WarmStart)(vars(self).pop("_model"), graph, options)
        return start, start.counts
