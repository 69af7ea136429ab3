"""What a rule sees of one node, and the table of rules."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from onnxscope.graph import Node, plain_attributes
from onnxscope.shapes.algebra import Dim, Expr, broadcast, complexity
from onnxscope.shapes.constraints import Relation, Side
from onnxscope.shapes.facts import Facts, Shape, is_integer, is_small

if TYPE_CHECKING:
    from onnxscope.shapes.inference import Inference

Rule = Callable[["Step"], Facts | Sequence[Facts]]

RULES: dict[tuple[str, str], Rule] = {}


class UndecidedError(Exception):
    """A rule cannot go on. onnx's own inference is then asked what it can tell."""


def rule(op_types: str, *, domain: str = "") -> Callable[[Rule], Rule]:
    """Register a rule for a family of ops. It may give None for a dim that it cannot work out."""

    def register(function: Rule) -> Rule:
        for op_type in op_types.split():
            RULES[domain, op_type] = function
        return function

    return register


class Step:
    __slots__ = ("_attributes", "inference", "inputs", "node")

    def __init__(self, inference: "Inference", node: Node, inputs: list[Facts]) -> None:
        self.inference, self.node, self.inputs = inference, node, inputs
        self._attributes: dict[str, Any] | None = None

    @property
    def dtype(self) -> str | None:
        return self.inputs[0].dtype

    @property
    def opset(self) -> int:
        return self.node.opset or 0

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.node.inputs[position] != ""

    def attribute(self, name: str, default: Any = None) -> Any:
        if self._attributes is None:
            self._attributes = plain_attributes(self.node)
        return self._attributes.get(name, default)

    def shape(self, position: int = 0) -> Shape:
        shape = self.inputs[position].shape
        if shape is None:
            raise UndecidedError("an operand's rank is unknown")
        return shape

    def ranked(self, position: int, least: int, most: int | None = None) -> Shape:
        """An operand's shape, which must have a rank from `least` to `most`."""
        shape = self.shape(position)
        if len(shape) < least or (most is not None and len(shape) > most):
            relation: Relation = "at_least" if len(shape) < least else "at_most"
            bound = Side(least if most is None or len(shape) < least else most)
            rank = Side(len(shape), self.node.inputs[position])
            self.require("equal" if least == most else relation, rank, bound, "rank")
            raise UndecidedError("an operand has the wrong rank")
        return shape

    def axis(self, axis: int, rank: int) -> int:
        """An axis, counted from the front."""
        if not -rank <= axis < rank:
            needed = Side(axis + 1 if axis >= 0 else -axis)
            self.require("at_least", Side(rank, self.node.inputs[0]), needed, "rank")
            raise UndecidedError(f"axis {axis} is outside a rank of {rank}")
        return int(axis) % rank

    def values(self, position: int, attribute: str = "") -> Sequence[Any] | None:
        """An operand's elements, with None for an unknown one; or None if it is omitted.

        Older opsets give the same in an `attribute`.
        """
        if not self.has(position):
            return self.attribute(attribute) if attribute else None
        facts = self.inputs[position]
        if facts.values is not None:
            return facts.values
        tensor = self.node.graph.tensor(self.node.inputs[position]).origin
        if tensor.stored is not None and is_integer(facts.dtype):  # Such as a long list of splits.
            return tensor.value().ravel().tolist()
        if not is_small(facts.shape):
            raise UndecidedError("the length of an operand that gives sizes is unknown")
        return facts.array().ravel().tolist()

    def integers(self, position: int, attribute: str = "") -> Sequence[int] | None:
        values = self.values(position, attribute)
        if values is not None and not all(isinstance(value, int) for value in values):
            raise UndecidedError("its axes are not constant")
        return values

    def scalar(self, position: int, default: Any = None) -> Any:
        values = self.inputs[position].values if self.has(position) else (default,)
        return values[0] if values else None

    def side(self, position: int, axis: int) -> Side:
        shape = self.shape(position)
        return Side(shape[axis], self.node.inputs[position], axis % len(shape))

    def require(self, relation: Relation, left: Side, right: Side, subject: str = "size") -> None:
        if left.dim is not None and right.dim is not None:
            self.inference.require(relation, left, right, self.node, subject)

    def same(self, left: Side, right: Side, subject: str = "size") -> Dim:
        """Require two dims to be equal, and give the simpler."""
        if left.dim == right.dim:
            return left.dim
        self.require("equal", left, right, subject)
        return min(left.dim, right.dim, key=complexity)

    def broadcast(self, *operands: tuple[int, Sequence[Any]], by_value: int = -1) -> Shape:
        """Broadcast shapes, each given with its operand's position.

        That of the operand `by_value` is its values, rather than its shape.
        """

        def side(position: int, axis: int, dim: Dim) -> Side:
            id = self.node.inputs[position]
            return Side(dim, id, None, axis) if position == by_value else Side(dim, id, axis)

        rank = max(len(shape) for _, shape in operands)
        result: list[Any] = [1] * rank
        owners: list[Any] = [None] * rank
        for position, shape in operands:
            for axis, dim in enumerate(shape):
                at = axis + rank - len(shape)
                held = result[at]
                if owners[at] is None or (type(held) is int and held == 1):
                    result[at], owners[at] = dim, (position, axis)
                elif held is None or dim is None:
                    known = dim if held is None else held
                    result[at] = known if isinstance(known, int) and known != 1 else None
                elif dim is not held and (type(dim) is not int or dim != 1):
                    if dim != held:
                        first = side(owners[at][0], owners[at][1], held)
                        self.require("broadcast", first, side(position, axis, dim))
                    result[at] = broadcast(held, dim)
                    if result[at] is dim:
                        owners[at] = position, axis
        return tuple(result)

    def from_data(self, axis: int, output: int = 0, least: int = 0) -> Dim:
        """A size that this node takes from values."""
        return self.inference.new_dim(self.node, output, axis, "data", least=least)

    def unknown(self, axis: int, output: int = 0) -> Dim:
        """A size that the rule cannot work out: data-dependent if its size operands are."""
        return self.inference.new_dim(self.node, output, axis)


def as_dim(value: Any) -> Any:
    """An element as a dim; None if it is none."""
    return value if isinstance(value, int | Expr) else None
