"""The rows of the table of alternatives, by family of ops. Importing a module registers its rows."""

from onnxscope.comparison.alternatives.rows import (
    activations,
    arithmetic,
    indexing,
    recurrent,
    sampling,
    text,
    trees,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "indexing",
    "recurrent",
    "sampling",
    "text",
    "trees",
    "windows",
]
