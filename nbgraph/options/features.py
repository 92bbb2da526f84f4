"""The options of the families that take node features."""

from dataclasses import dataclass

from nbgraph.options.declarations import under
from nbgraph.options.training import Options

_features = under("Node features")


@dataclass(frozen=True)
class FeatureOptions(Options):
    features: str | None = _features(str, None, "A table of a name and numbers for each node, or a .npy or .npz file.")
    id_column: str | None = _features(str, None, "Its column of names: a header name or a number from 1.")
