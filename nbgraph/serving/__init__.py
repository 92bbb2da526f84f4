"""Answering questions of a trained model, many times and from many threads. It knows no method by name."""
