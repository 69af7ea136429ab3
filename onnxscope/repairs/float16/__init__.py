"""Converts a model to float16, without the nodes that would overflow."""
