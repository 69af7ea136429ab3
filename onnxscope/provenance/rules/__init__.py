"""The element provenance rules, one module for each family of ops. Importing one registers it."""

from onnxscope.provenance.rules import (
    elementwise,
    layout,
    lookups,
    normalizations,
    probed,
    products,
    reductions,
    sequences,
    sizes,
    tagged,
    trees,
)

__all__ = [
    "elementwise",
    "layout",
    "lookups",
    "normalizations",
    "probed",
    "products",
    "reductions",
    "sequences",
    "sizes",
    "tagged",
    "trees",
]
