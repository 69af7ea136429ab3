"""For each quantized tensor: what its levels can hold, what they were given, and what is lost."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.quantization import Dequantized, channel_axis, packed_weight, real_slot
from onnxscope.comparison.tensor_differences import Difference
from onnxscope.display import jsonable
from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import CLAMP_OPS, DEQUANTIZE_OPS, QUANTIZE_OPS
from onnxscope.runtime import Run, Slot
from onnxscope.verification import Array, Slice, decibels, sum_of_products, worst_slice

# Rounding error is even, so this many elements give its power to within 0.1 dB.
_SAMPLE_ELEMENTS = 1 << 15
_RELU6 = 6.0


@dataclass(frozen=True, slots=True, kw_only=True)
class QuantizedTensor:
    """One quantized `tensor`, which stands for the real numbers of `source`.

    `node` quantizes an activation, or reads a weight. `step` is the widest gap between two levels.
    `clipped` is the share of the elements outside `representable`. The two SNRs are those of
    clipping alone and of rounding alone. `zero_channels` lie along `axis`, and round to nothing
    but zeros. `per_channel_snr_db` estimates what a weight with one scale would have with many.
    """

    tensor: str
    source: str
    node: str
    kind: Literal["activation", "weight"]
    dtype: str
    step: float
    representable: tuple[float, float]
    observed: tuple[float, float]
    clipped: float
    clipping_snr_db: float
    rounding_snr_db: float
    axis: int | None = None
    zero_channels: tuple[int, ...] = ()
    worst_slice: Slice | None = None
    per_channel_snr_db: float | None = None

    @property
    def snr_db(self) -> float:
        """The SNR of clipping and rounding together, in decibels."""
        levels = self.clipping_snr_db, self.rounding_snr_db
        return decibels(1, sum(10 ** (-level / 10) for level in levels))

    @property
    def is_clipped(self) -> bool:
        """Whether clipping costs more than rounding."""
        return self.clipping_snr_db < self.rounding_snr_db

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return jsonable({name: getattr(self, name) for name in self.__slots__})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "QuantizedTensor":
        """Internal: the inverse of `to_dict`."""
        plain: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in data.items()}
        plain |= {k: float(v) for k, v in data.items() if k.endswith("_db") and v is not None}
        plain["worst_slice"] = data["worst_slice"] and Slice.from_dict(data["worst_slice"])
        return cls(**plain)


class RangeReader:
    """Real numbers come from the reference where it has them, so that no error is inherited."""

    def __init__(
        self,
        ours: Structure,
        tensors: Mapping[str, Difference],
        reference_slots: Mapping[str, Slot],
        reference: Run | None,
    ) -> None:
        self._ours, self._tensors, self._slots = ours, tensors, reference_slots
        self._reference = reference

    def read(self, nodes: Collection[Node] | None = None) -> Iterator[QuantizedTensor]:
        """The tensors that these nodes quantize, and the weights that they read."""
        seen: set[str] = set()
        for node in self._ours.nodes if nodes is None else nodes:
            if not node.outputs or node.outputs[0] not in self._ours.first:
                continue
            for found in (*self._weights(node, seen), self._activation(node)):
                if found:
                    yield found

    def real_values(self, node: Node) -> Array | None:
        """What a node quantizes, after any Relu or Clip that was folded into its range."""
        ours = self._ours
        if node not in QUANTIZE_OPS:
            return self._reference_value(node.outputs[0])
        source = node.inputs[0]
        if (real := self._reference_value(source)) is not None:
            return real
        address, slot = ours.first.get(source), self._encoded(node.outputs[0])
        if address is None or slot is None or address not in ours.run:
            return None
        real, (low, high, step) = ours.run[address], slot.limits()
        may_be_folded = self._reference is None and ours.graph.producer(source) is not None
        if may_be_folded and node.op_type == "QuantizeLinear" and not low.any():
            # Without a graph to say otherwise, such a range is taken for a Relu or a Relu6.
            return np.clip(real, 0, _RELU6 if (abs(high - _RELU6) < step).all() else None)
        return real

    def _reference_value(self, id: str) -> Array | None:
        slot = self._slots.get(str(self._ours.first.get(id)))
        is_real = slot and slot.available and not isinstance(slot, Dequantized)
        return slot.read() if slot and is_real and is_float(slot.type.dtype) else None

    def _encoded(self, id: str) -> Dequantized | None:
        run = self._ours.run
        address = self._ours.first.get(id) or run.graph.address(id)
        slot = real_slot(run, address) if address in run else None
        if slot is None or not slot.available:
            return None
        # A bias is int32, which is too fine to matter.
        return slot if isinstance(slot, Dequantized) and slot.raw.type.dtype != "int32" else None

    def _activation(self, node: Node) -> QuantizedTensor | None:
        if not (node in QUANTIZE_OPS or node.op_type.startswith(("QLinear", "QGemm"))):
            return None
        id = node.outputs[0]
        if (slot := self._encoded(id)) is None or (real := self.real_values(node)) is None:
            return None
        source = node.inputs[0] if node in QUANTIZE_OPS else id
        return _measured(slot, real, None, tensor=id, source=source, node=node.id)

    def _weights(self, node: Node, seen: set[str]) -> Iterator[QuantizedTensor | None]:
        if node in QUANTIZE_OPS | DEQUANTIZE_OPS or self._reference is None:
            return
        ours, theirs = self._ours, self._reference
        for id in ours.operands(node.outputs[0]):
            if id in seen or ours.graph.tensor(id).stored is None:
                continue
            slot = packed_weight(ours.run, node) if id == node.input(1) else None
            if (slot := slot or self._encoded(id)) is None or not slot.type.shape:
                continue
            seen.add(id)
            for name in self._float_weights(node, slot.type.shape):
                real = theirs[name]
                # Dynamic quantization turns a Gemm into a MatMul, and transposes its weight.
                for view in (real, real.T):
                    if view.shape == slot.type.shape and _is_rounded_to(view, slot):
                        axis = channel_axis(node) % view.ndim
                        yield _measured(slot, view, axis, tensor=id, source=name, node=node.id)
                        break

    def _float_weights(self, node: Node, shape: tuple[Any, ...]) -> list[str]:
        """The stored operands of the reference's node, if they have this weight's dims in any order."""
        ours, theirs = self._ours, self._reference
        assert theirs is not None
        made, found = [node.outputs[0]], None
        for _ in range(4):  # An integer product is compared only once it is rescaled.
            if found := self._tensors.get(str(ours.first.get(made[-1]))):
                break
            made += [reader.outputs[0] for reader in ours.graph.consumers(made[-1])[:1]]
        if found is None:
            return []
        maker = theirs.graph.producer(theirs.graph.address(found.reference).id)
        if maker and maker in CLAMP_OPS:
            maker = theirs.graph.producer(maker.inputs[0])
        return [
            read
            for read in (maker.reads if maker else ())
            if theirs.graph.tensor(read).stored is not None
            and read in theirs
            and is_float(theirs.type(read).dtype)
            and Counter(theirs.type(read).shape or ()) == Counter(shape)
        ]


def _sampled(real: Array, *parameters: Array) -> list[Array]:
    """Evenly spaced rows of a tensor, and of the parameters that broadcast to it."""
    stride = max(1, min(real.size // _SAMPLE_ELEMENTS, len(real) // 64)) if real.ndim else 1
    whole = [real, *(np.broadcast_to(parameter, real.shape) for parameter in parameters)]
    return [part[::stride] for part in whole] if stride > 1 else whole


def _is_rounded_to(real: Array, slot: Dequantized) -> bool:
    """Whether these are the numbers that the weight was made from, and not another's."""
    parameters = *slot.limits(), *slot.parameters(real.shape)
    sample, raw, low, high, step, scale, zero_point = _sampled(real, slot.raw.read(), *parameters)
    if raw.dtype.name.startswith("float"):
        return True
    decoded = (raw.astype(np.float32) - zero_point) * scale  # A block's scale may be negative.
    return bool((np.abs(decoded - np.clip(sample, low, high)) <= step).all())


def _power(values: Array) -> float:
    flat = values.reshape(-1).astype(np.float64)
    return sum_of_products(flat, flat)


def _measured(
    slot: Dequantized, real: Array, weight_axis: int | None, **names: str
) -> QuantizedTensor | None:
    if real.shape != slot.type.shape or not real.size:
        return None
    real = real.astype(np.float32, copy=False)
    others = tuple(other for other in range(real.ndim) if other != weight_axis)
    least, greatest = real.min(others), real.max(others)
    observed = float(least.min()), float(greatest.max())
    if not all(map(math.isfinite, observed)):
        return None
    low, high, step = slot.limits()
    sample, *limits = _sampled(real, low, high, step)
    kept = np.clip(sample, limits[0], limits[1])
    rounding = _power(slot.rounded(kept, limits[2]) - kept) / sample.size
    clipped = clipping = 0.0
    if observed[0] < low.max() or observed[1] > high.min():
        # Within half a step of the range, a value is merely rounded.
        beyond = np.abs(real - np.clip(real, low, high))
        beyond = beyond[beyond > step / 2]
        clipped, clipping = beyond.size / real.size, _power(beyond) / real.size
    signal = _power(real) / real.size if clipped else _power(sample) / sample.size
    channels: dict[str, Any] = {}
    if weight_axis is not None:
        finest = step if step.size == 1 else np.broadcast_to(step, real.shape).min(others)
        if others and not str(slot.raw.type.dtype).startswith("float"):
            peaks = np.maximum(greatest, -least)
            channels = {"axis": weight_axis, **_weight_channels(peaks, finest, slot, signal)}
    elif worst := worst_slice(slot.rounded(np.clip(real, low, high), step), real):
        channels = {"axis": worst.axis, "zero_channels": worst.zeroed, "worst_slice": worst}
    return QuantizedTensor(
        kind="activation" if weight_axis is None else "weight",
        dtype=str(slot.raw.type.dtype),
        step=float(step.max()),
        representable=(float(low.min()), float(high.max())),
        observed=observed,
        clipped=clipped,
        clipping_snr_db=decibels(signal, clipping),
        rounding_snr_db=decibels(signal, rounding),
        **channels,
        **names,  # type: ignore[arg-type]
    )


def _weight_channels(peaks: Array, step: Array, slot: Dequantized, signal: float) -> dict[str, Any]:
    zero = np.flatnonzero((peaks > 0) & (peaks < step / 2))
    found: dict[str, Any] = {"zero_channels": tuple(zero.tolist())}
    if step.size == 1:  # Rounding to a step of s adds a power of s * s / 12.
        steps = 2 * peaks / (slot.levels[1] - slot.levels[0])
        found["per_channel_snr_db"] = decibels(signal, _power(steps) / steps.size / 12)
    return found
