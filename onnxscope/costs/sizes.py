"""The shapes that costs are counted from."""

from collections.abc import Iterable, Mapping

from onnxscope.costs.amounts import UNKNOWN
from onnxscope.graph import element_type, numpy_dtype
from onnxscope.graph.io import bits_of
from onnxscope.shapes import Analysis, Facts
from onnxscope.shapes.algebra import Dim, bare, ceildiv, product, substitute


class UnknownSizeError(Exception):
    """Inference did not find a size that a count needs."""


class TensorSizes:
    """Tensors' shapes and bytes. The symbols that are `pinned` have those sizes."""

    def __init__(self, analysis: Analysis, pinned: Mapping[str, int]) -> None:
        self.analysis, self.pinned = analysis, pinned
        self._dims: dict[Dim, Dim] = {}

    def facts(self, id: str) -> Facts:
        return self.analysis.facts.get(id) or Facts()

    def shape(self, id: str) -> tuple[Dim, ...]:
        """Raises UnknownSizeError."""
        return self._shape(self.facts(id))

    def elements(self, id: str) -> Dim:
        """Raises UnknownSizeError."""
        return product(self.shape(id))

    def scalar(self, id: str) -> Dim | None:
        """The value of a tensor of one integer, if inference followed it."""
        values = self.facts(id).values
        return self._dim(values[0]) if values and isinstance(values[0], Dim) else None

    def bytes(self, id: str) -> Dim:
        """Text and maps have no fixed size, and count as nothing."""
        try:
            return self._bytes(self.facts(id))
        except (UnknownSizeError, ArithmeticError):
            return UNKNOWN

    def _bytes(self, facts: Facts) -> Dim:
        if facts.kind == "map" or facts.dtype == "string":
            return 0
        if facts.kind == "tensor":
            return bytes_of(facts.dtype, self._shape(facts))
        if facts.items is not None:
            return sum(map(self._bytes, facts.items))
        each = self._bytes(facts.element or Facts())
        return each if each == 0 or facts.kind == "optional" else each * self._dim(facts.length)

    def _shape(self, facts: Facts) -> tuple[Dim, ...]:
        if facts.shape is None:
            raise UnknownSizeError
        return tuple(map(self._dim, facts.shape))

    def _dim(self, dim: Dim | None) -> Dim:
        if dim is None:
            raise UnknownSizeError
        if isinstance(dim, int):
            return max(int(dim), 0)
        if dim not in self._dims:
            self._dims[dim] = substitute(bare(dim), self.pinned) if self.pinned else bare(dim)
        return self._dims[dim]


def bytes_of(dtype: str | None, shape: Iterable[Dim]) -> Dim:
    """The bytes of a tensor. Raises UnknownSizeError."""
    element = numpy_dtype(element_type(dtype)) if dtype else None
    if element is None:
        raise UnknownSizeError
    return ceildiv(product(shape) * bits_of(element), 8)
