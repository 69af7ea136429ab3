"""A comparison's quantized tensors: their ranges on the histogram, and by channel."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxscope.display import jsonable
from onnxscope.errors import NotFoundError
from onnxscope.graph.analysis import QUANTIZE_OPS
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.subject import is_analysis

if TYPE_CHECKING:
    from onnxscope.comparison import Comparison, QuantizedTensor

_MOST_RECORDED = 24  # A page holds the channels of the worst tensors, and of the most blamed.
_MOST_BARS = 2048  # More channels than this, as in a vocabulary, are drawn in groups.


class Quantization(Feature):
    def applies(self) -> bool:
        subject = self.subject
        if subject.hide_values or subject.hide_weights or self._comparison is None:
            return False  # A range is made of two elements.
        return any(node in QUANTIZE_OPS for node in self._comparison.graph.walk())

    @request
    def tensors(self) -> Any:
        """By the id of the tensor that is quantized; for a weight, by its own."""
        recorded = self._recorded
        return jsonable(
            {key: {**t.to_dict(), "recorded": key in recorded} for key, t in self._by_key.items()}
        )

    @request
    def channels(self, key: str) -> Any:
        """Each channel's least and greatest value, and the least and greatest that it can hold."""
        from onnxscope.comparison import Dequantized, real_slot

        comparison, found = self._comparison, self._by_key.get(key)
        if comparison is None or found is None:
            raise NotFoundError(f"{key!r} is not quantized.")
        run = comparison.run
        encoded = real_slot(run, run.graph.address(found.tensor))
        if key in comparison.tensors:
            values = np.atleast_1d(comparison.values(key)[0])
        else:
            values = np.atleast_1d(real_slot(run, run.graph.address(key)).read())
        if not isinstance(encoded, Dequantized):
            raise NotFoundError(f"The scale of {key!r} was left out.")
        axis = found.axis
        if axis is None or not (found.kind == "weight" or found.zero_channels):
            axis = 1 if values.ndim > 3 else values.ndim - 1
        others = tuple(other for other in range(values.ndim) if other != axis)
        group = -(-values.shape[axis] // _MOST_BARS)
        starts = np.arange(0, values.shape[axis], group)

        def extreme(pick: np.ufunc, array: Any) -> Any:
            each = pick.reduce(np.broadcast_to(array, values.shape), others)
            return pick.reduceat(each, starts).astype(np.float32)

        low, high, _ = encoded.limits()
        return {
            "axis": axis,
            "group": group,
            "min": extreme(np.minimum, values),
            "max": extreme(np.maximum, values),
            "low": extreme(np.minimum, low),
            "high": extreme(np.maximum, high),
        }

    def record(self, recording: Recording) -> None:
        recording.add_request(self.tensors)
        for key in self._recorded:
            recording.add_request(self.channels, key=key)

    @cached_property
    def _recorded(self) -> list[str]:
        assert self._comparison is not None
        blamed = {id for blame in self._comparison.blame[:_MOST_RECORDED] for id in blame.nodes}
        return [
            key
            for at, (key, found) in enumerate(self._by_key.items())
            if at < _MOST_RECORDED or found.node in blamed
        ]

    @cached_property
    def _by_key(self) -> "dict[str, QuantizedTensor]":
        assert self._comparison is not None
        return {t.tensor if t.kind == "weight" else t.source: t for t in self._comparison.quantized}

    @cached_property
    def _comparison(self) -> "Comparison | None":
        if not any(map(is_analysis, self.subject.results)):
            return None
        from onnxscope.comparison import Comparison

        return self.subject.first(Comparison)
