"""The indices of a Gather or Scatter, and the range that each must lie in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph.analysis import op_set
from onnxscope.provenance import Element, Index, Operand, Step, replaced

_ALONG_AXIS = {"Gather", "GatherElements", "ScatterElements", "Scatter"}
_LOSSES = {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}
_FUSED_EMBEDDINGS = op_set(microsoft="EmbedLayerNormalization QEmbedLayerNormalization")
_BY_COORDINATES = op_set("GatherND ScatterND", microsoft="GatherND")
_NEIGHBORS = 3


@dataclass(frozen=True)
class Indexing:
    """`axes` gives, for each index or for each column of them, the axis of `table` that it is on."""

    table: Operand
    indices: Operand
    axes: NDArray[np.intp]
    ignored: int | None = None
    wraps: bool = True

    @classmethod
    def of(cls, step: Step) -> "Indexing | None":
        """None for another op, or when the operands do not even have fitting ranks."""
        node, op = step.node, step.node.standard_op
        if node in _FUSED_EMBEDDINGS:
            return cls._of_fused_embeddings(step)
        if (
            not (node.input(0) and node.input(1))
            or step.values.run.type(step.data.address).kind != "tensor"
        ):
            return None
        if op in _ALONG_AXIS:
            axes = np.array(node.attribute("axis", 0))
        elif node in op_set(microsoft="GatherBlockQuantized"):
            axes = np.array(node.attribute("gather_axis", 0))
        elif op in _LOSSES:
            axes = np.array(1)
        elif node in _BY_COORDINATES and step.input(1).shape:
            axes = node.attribute("batch_dims", 0) + np.arange(step.input(1).shape[-1])
        else:
            return None
        rank = len(step.data.shape)
        if step.input(1).array.dtype.kind != "i" or ((axes < -rank) | (axes >= rank)).any():
            return None
        return cls(step.data, step.input(1), axes % rank, node.attribute("ignore_index"))

    @classmethod
    def _of_fused_embeddings(cls, step: Step) -> "Indexing | None":
        """The first of its lookups that fails: of words, of token types, or of fed positions."""
        places = [(2, 0), (4, 1)] + [(3, 8)] * (step.node.op_type == "EmbedLayerNormalization")
        lookups = (
            cls(step.input(table), step.input(ids), np.array(0), wraps=False)
            for table, ids in places
            if step.node.input(table) and step.node.input(ids) and step.input(table).shape
        )
        return next((lookup for lookup in lookups if lookup.outside.any()), None)

    @cached_property
    def outside(self) -> NDArray[np.bool_]:
        sizes, values = np.array(self.table.shape)[self.axes], self.indices.array
        lowest = -sizes if self.wraps else 0
        return np.asarray(((values >= sizes) | (values < lowest)) & (values != self.ignored))

    @cached_property
    def first(self) -> Element:
        return self.indices.at_flat(self.outside.argmax())

    @property
    def value(self) -> int:
        return self.indices.values.of(self.first)

    @property
    def axis(self) -> int:
        """The table's axis that the first bad index is on."""
        return int(self.axes[self.first.index[-1]] if self.axes.ndim else self.axes)

    @property
    def rows(self) -> int:
        return self.table.shape[self.axis]

    @property
    def peers(self) -> NDArray[np.bool_]:
        """Which indices are on that same axis."""
        return np.broadcast_to(self.axes == self.axis, self.indices.shape)

    def sound_neighbors(self) -> list[Element]:
        """A few indices in range that differ from the first bad one on one axis only."""
        found = []
        for axis in range(len(self.indices.shape) - self.axes.ndim):
            sound = np.flatnonzero(~self.outside[self._line(axis)])
            found += [
                self.indices.at(replaced(self.first.index, axis, i)) for i in sound[-_NEIGHBORS:]
            ]
        return found

    def ramp_axis(self) -> int | None:
        """The axis along which the indices count up, from inside the table to past its end."""
        for axis, position in enumerate(
            self.first.index[: len(self.indices.shape) - self.axes.ndim]
        ):
            line = self.indices.array[self._line(axis)]
            if position >= 2 and self.value == self.rows and (np.diff(line) == 1).all():
                return axis
        return None

    def _line(self, axis: int) -> Any:
        index: Index = self.first.index
        return replaced(index, axis, slice(None))
