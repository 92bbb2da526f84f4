"""Models made by hand, and the data inside a model."""

from dataclasses import replace

from nbgraph import Model
from nbgraph.api.model import embedding_of
from nbgraph.methods import registry
from nbgraph.model import Embedding


def model_of(*fields, **more):
    return Model(Embedding(*fields, **more))


def with_fields(model, **fields):
    """A new model, with nothing cached, in which these fields differ."""
    return Model(replace(embedding_of(model), **fields))


def scorer_of(model, paths=True):
    return registry.scorer_of(embedding_of(model), paths)
