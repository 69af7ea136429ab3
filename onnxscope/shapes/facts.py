"""What inference knows about one value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph import ValueType
from onnxscope.shapes.algebra import Dim, Expr, format_dim, lower

# Shape arithmetic works on short vectors. Anything longer is data.
MOST_VALUES = 64

Shape = tuple[Dim, ...]
Values = tuple[Any, ...]


@dataclass(slots=True, eq=False)
class Facts:
    """A tensor, or a container of them. Never changed once a rule has returned it.

    `values` are a small tensor's elements in row-major order. Each is a dim (booleans are 0 and
    1), a float, a Ratio, or None where unknown. `span` is the least and the greatest element of
    an integer tensor of any size; both do occur in it, so a limit can be derived from them.
    A `ramp` is the first element and the step of a vector that counts, as Range's does.

    A sequence has `items` if each is known. Otherwise it has a `length`, if that is known, and
    an `element` that describes them all, with None for a dim in which they differ. If it
    was `cut` from one tensor, that gives the axis, the size of all but the last item, and the total.
    """

    dtype: str | None = None
    shape: Shape | None = None
    values: Values | None = None
    span: tuple[Dim, Dim] | None = None
    ramp: tuple[Dim, Dim] | None = None
    kind: str = "tensor"
    element: "Facts | None" = None
    items: "tuple[Facts, ...] | None" = None
    length: "Dim | None" = None
    cut: tuple[int, Dim, Dim] | None = None

    @property
    def is_constant(self) -> bool:
        """Whether every element is a known number."""
        return self.values is not None and all(isinstance(v, int | float) for v in self.values)

    @property
    def extremes(self) -> tuple[Dim, Dim] | None:
        values = self.values
        if values and all(isinstance(value, int) for value in values):
            return min(values), max(values)
        if values and len(values) == 1 and isinstance(values[0], Expr):
            return values[0], values[0]
        return self.span

    def array(self) -> NDArray[Any]:
        """The values as an array of objects. The tensor must be `is_small`."""
        shape = [int(dim) for dim in self.shape or ()]  # type: ignore[arg-type]
        array = np.empty(math.prod(shape), object)
        if self.values is not None:
            array[:] = self.values
        return array.reshape(shape)

    def numbers(self) -> NDArray[Any]:
        """The values, in the tensor's dtype. It must be `is_constant`."""
        return np.array(self.values, self.dtype).reshape(self.array().shape)

    def dims(self) -> Iterator[Any]:
        """Everything in it that may hold a symbol, but for its values."""
        yield from self.shape or ()
        yield self.length
        for inner in (*(self.items or ()), *([self.element] if self.element else ())):
            yield from inner.dims()

    def to_type(self) -> ValueType:
        if self.kind != "tensor":
            element = self.element and self.element.to_type()
            return ValueType(self.dtype, None, self.kind, element)  # type: ignore[arg-type]
        if self.shape is None:
            return ValueType(self.dtype)
        return ValueType(self.dtype, tuple([spelled(dim) for dim in self.shape]))

    @classmethod
    def of_type(cls, declared: ValueType | None) -> "Facts":
        """A type's dtype and structure, without its shape."""
        if declared is None:
            return cls()
        element = cls.of_type(declared.element) if declared.element else None
        return cls(declared.dtype, kind=declared.kind, element=element)


def spelled(dim: "Dim | None") -> int | str | None:
    if isinstance(dim, Expr):
        return format_dim(dim)
    return None if dim is None else int(dim)


def is_small(shape: Sequence[Any] | None) -> bool:
    """Whether a tensor of this shape has few enough elements to follow each."""
    if shape is None:
        return False
    size = 1
    for dim in shape:
        if not isinstance(dim, int) or not 0 <= dim <= MOST_VALUES:
            return False
        size *= int(dim)
    return size <= MOST_VALUES


def of_array(dtype: str | None, shape: Shape, array: Any) -> Facts:
    return Facts(dtype, shape, tuple(np.asarray(array, object).ravel().tolist()))


def counting(dtype: str | None, count: Dim, start: Dim, delta: Dim) -> Facts:
    """The vector `start, start + delta, ...`."""
    values = span = None
    if isinstance(count, int) and is_small((count,)):
        values = tuple(start + delta * at for at in range(count))
    if isinstance(delta, int) and lower(count) >= 1:
        last = start + (count - 1) * delta
        span = (start, last) if delta > 0 else (last, start)
    return Facts(dtype, (count,), values, span, (start, delta))


def is_integer(dtype: str | None) -> bool:
    return dtype is not None and (dtype.startswith(("int", "uint")) or dtype == "bool")


def common_element(items: Sequence[Facts]) -> Facts:
    """What these tensors share."""
    dtype = next((item.dtype for item in items if item.dtype), None)
    shapes = [item.shape for item in items if item.shape is not None]
    if len(shapes) < len(items) or len({len(shape) for shape in shapes}) != 1:
        return Facts(dtype)
    shared: list[Any] = [d[0] if len(set(d)) == 1 else None for d in zip(*shapes, strict=True)]
    return Facts(dtype, tuple(shared))


def sequence_of(items: Sequence[Facts], dtype: str | None = None) -> Facts:
    element = common_element(items) if items else Facts(dtype)
    return Facts(kind="sequence", element=element, items=tuple(items), length=len(items))
