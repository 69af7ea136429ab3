"""How two paired nodes differ, whichever way they were paired."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxscope.graph import Node, attributes_with_defaults
from onnxscope.graph.analysis import op_set

COMMUTATIVE_OPS = op_set(
    "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Mean Min Mul Or Sum Xor"
)


def attribute_differences(node: Node, other: Node) -> Iterator[tuple[str, Any, Any]]:
    """Each attribute that differs, defaults included, and its two values. None means unset."""
    if node.has_attributes_of(other) and node.opset == other.opset:
        return
    ours, theirs = attributes_with_defaults(node), attributes_with_defaults(other)
    for name in dict.fromkeys([*ours, *theirs]):
        # Between two versions of an op, an attribute that one lacks has become an input.
        is_comparable = (name in ours and name in theirs) or op_version(node) == op_version(other)
        if is_comparable and not is_same_value(ours.get(name), theirs.get(name)):
            yield name, ours.get(name), theirs.get(name)


def operand_key(node: Node, operands: Sequence[Hashable]) -> Hashable:
    """A key for what stands for a node's operands. It ignores their order where the op does."""
    return frozenset(Counter(operands).items()) if node in COMMUTATIVE_OPS else tuple(operands)


def op_version(node: Node) -> int | None:
    return node.schema.since_version if node.schema else node.opset


def is_same_value(one: Any, other: Any) -> bool:
    """Whether two weights or attributes are equal. A NaN equals a NaN."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        is_alike = (one.dtype, one.shape) == (other.dtype, other.shape)
        return is_alike and bool(((one == other) | ((one != one) & (other != other))).all())
    return type(one) is type(other) and repr(one) == repr(other)
