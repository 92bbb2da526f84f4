"""GraphSAGE: vectors computed from features, so that all the parameters are shared."""
