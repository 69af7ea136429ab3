"""Reads a quantized tensor as the real numbers that it stands for."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from onnxscope.graph import Address, Node, ValueType, element_type, numpy_dtype
from onnxscope.graph.analysis import (
    DEQUANTIZE_OPS,
    MICROSOFT,
    MOVE_OPS,
    OPERAND_ROLES,
    QUANTIZE_OPS,
    op_set,
    upstream,
)
from onnxscope.runtime import Run, Slot
from onnxscope.verification import Array, decibels, sum_of_products

INTEGER_OPS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
# MatMulBnb4 packs its weight too, but its levels are not evenly spaced.
N_BITS_OPS = op_set(microsoft="MatMulNBits")
# The operands of a Concat may each have their own scale.
_KEEPS_SCALE = MOVE_OPS - op_set("Concat") | op_set("MaxPool Resize")
_KEEPS_VALUES = _KEEPS_SCALE - op_set("Resize")
_FURTHEST = 8
_BLOCK_ELEMENTS = 1 << 15
_HALF_A_STEP = 0.51
_QUANTIZED_DTYPES = ("int8", "uint8", "int16", "uint16", "int4", "uint4", "int2", "uint2", "float8")


@dataclass(frozen=True, slots=True)
class Encoding:
    """The ids of a tensor's scale and zero point, and the axis that they run along."""

    scale: str
    zero_point: str
    axis: int = 1
    block_size: int = 0


class Dequantized(Slot):
    __slots__ = ("_encoding", "_scale", "_zero_point", "raw")

    def __init__(self, raw: Slot, scale: Slot, zero_point: Slot | None, encoding: Encoding) -> None:
        self.raw, self._scale, self._zero_point, self._encoding = raw, scale, zero_point, encoding

    @property
    def type(self) -> ValueType:
        return ValueType("float32", self.raw.type.shape)

    @property
    def available(self) -> bool:
        return all(s.available for s in (self.raw, self._scale, self._zero_point) if s)

    def read(self) -> Array:
        return self.decode(self.raw.read())

    def rounding_snr_db(self, real: Array) -> float | None:
        """Its SNR against `real`, if it is just those numbers rounded to its levels.

        It goes a few rows at a time: decoding a large weight whole takes longer than the rest.
        """
        raw = self.raw.read()
        if raw.shape != real.shape or not raw.ndim or not raw.size:
            return None
        scale, zero_point = (np.broadcast_to(p, raw.shape) for p in self.parameters(raw.shape))
        most = _HALF_A_STEP * np.abs(self._scale.read().astype(np.float32)).max()
        signal = noise = 0.0
        step = max(1, _BLOCK_ELEMENTS * len(raw) // raw.size)
        for rows in (slice(start, start + step) for start in range(0, len(raw), step)):
            wanted, error = real[rows].astype(np.float32, copy=False), raw[rows].astype(np.float32)
            error -= zero_point[rows]
            error *= scale[rows]
            error -= wanted
            if not max(error.max(), -error.min()) <= most:
                return None
            signal += sum_of_products(wanted.ravel(), wanted.ravel())
            noise += sum_of_products(error.ravel(), error.ravel())
        return decibels(signal, noise)

    def decode(self, raw: Array) -> Array:
        scale, zero_point = self.parameters(raw.shape)
        real = raw.astype(np.float32)
        real -= zero_point
        real *= scale
        return real

    def encode(self, real: Array) -> Array:
        scale, zero_point = self.parameters(real.shape)
        levels = self._to_levels(real / scale) + zero_point
        return np.asarray(np.clip(levels, *self.levels)).astype(self._dtype)

    @property
    def levels(self) -> tuple[float, float]:
        """The least and the greatest number of its dtype."""
        info = (ml_dtypes.finfo if self._is_float else ml_dtypes.iinfo)(self._dtype)
        return float(info.min), float(info.max)

    def limits(self) -> tuple[Array, Array, Array]:
        """The least and the greatest real number that it holds, and its scale. They broadcast."""
        scale, zero_point = self.parameters(self.raw.type.shape or ())  # type: ignore[arg-type]
        low, high = (np.asarray((level - zero_point) * scale) for level in self.levels)
        return np.minimum(low, high), np.maximum(low, high), np.abs(scale)

    def rounded(self, real: Array, scale: Array) -> Array:
        """Real numbers within its limits, rounded as it would round them."""
        with np.errstate(all="ignore"):
            return np.where(scale > 0, self._to_levels(real / scale) * scale, 0)

    @property
    def _dtype(self) -> Any:
        return numpy_dtype(element_type(self.raw.type.dtype or "int8"))

    @property
    def _is_float(self) -> bool:
        return str(self.raw.type.dtype).startswith("float")

    def _to_levels(self, scaled: Array) -> Array:
        if self._is_float:
            return np.asarray(np.clip(scaled, *self.levels)).astype(self._dtype).astype(np.float32)
        return np.asarray(np.rint(scaled))

    def parameters(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """Its scale and zero point, which broadcast to this shape."""
        zero_point = self._spread(self._zero_point.read(), shape) if self._zero_point else 0
        return self._spread(self._scale.read(), shape), zero_point

    def _spread(self, parameter: Array, shape: tuple[int, ...]) -> Array:
        parameter = parameter.astype(np.float32)
        if parameter.size == 1:
            return parameter.reshape(())
        axis = self._encoding.axis % len(shape)
        if self._encoding.block_size:
            return parameter.take(np.arange(shape[axis]) // self._encoding.block_size, axis)
        return parameter.reshape([-1] + [1] * (len(shape) - axis - 1))


def real_slot(run: Run, address: Address) -> Slot:
    """A value's slot; for a quantized one, a slot that reads it dequantized."""
    slot = run.slot(address)
    dtype = slot.type.dtype or ""
    if slot.type.kind != "tensor" or not dtype.startswith((*_QUANTIZED_DTYPES, "int32")):
        return slot
    encoding = _from_producer(run, address.id) or _from_consumers(run, address.id)
    if encoding is None:
        return slot
    ids = filter(None, (encoding.scale, encoding.zero_point))
    addresses = [run.graph.tensor(id).at(address.iterations) for id in ids]
    if not all(parameter in run for parameter in addresses):
        return slot
    scale, zero_point = [*map(run.slot, addresses), None][:2]
    assert scale is not None
    fits = _fits(scale.type.shape, slot.type.shape, encoding)
    return Dequantized(slot, scale, zero_point, encoding) if fits else slot


class _Unpacked(Slot):
    __slots__ = ("_value",)

    def __init__(self, value: Array) -> None:
        self._value = value

    @property
    def type(self) -> ValueType:
        return ValueType(self._value.dtype.name, self._value.shape)

    def read(self) -> Array:
        return self._value


def packed_weight(run: Run, node: Node) -> Dequantized | None:
    """A MatMulNBits' weight as the K x N matrix that it stands for, in blocks along K."""
    bits, ids = node.attribute("bits", 4), [node.input(at) for at in (1, 2, 3)]
    is_plain = node in N_BITS_OPS and bits in (2, 4, 8) and not node.input(4)
    if not is_plain or not all(id in run and run.slot(Address(id)).available for id in ids if id):
        return None
    rows, columns = node.attribute("K"), node.attribute("N")

    def unpacked(id: str, length: int) -> Array:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)  # The low bits come first.
        levels = (run[id].reshape(columns, -1, 1) >> shifts) & np.uint8(2**bits - 1)
        return np.asarray(levels.reshape(columns, -1)[:, :length].T)

    scale = run[ids[1]].reshape(columns, -1).T
    if not ids[2]:
        zero_point = np.array(2 ** (bits - 1))
    elif run.type(ids[2]).dtype == "uint8":
        zero_point = unpacked(ids[2], len(scale))
    else:
        zero_point = run[ids[2]].reshape(columns, -1).T
    raw = unpacked(ids[0], rows).astype(numpy_dtype(element_type(f"uint{bits}")))
    encoding = Encoding(ids[1], ids[2], axis=0, block_size=node.attribute("block_size"))
    return Dequantized(_Unpacked(raw), _Unpacked(scale), _Unpacked(zero_point), encoding)


def _fits(scale: Any, shape: Any, encoding: Encoding) -> bool:
    if scale is None or shape is None or all(size == 1 for size in scale):
        return True
    if not -len(shape) <= encoding.axis < len(shape):
        return False
    return len(scale) == len(shape) if encoding.block_size else scale == (shape[encoding.axis],)


def _linear(node: Node) -> Encoding:
    axis, block_size = node.attribute("axis", 1), node.attribute("block_size", 0)
    return Encoding(node.input(1), node.input(2), axis, block_size)


def _from_producer(run: Run, id: str, depth: int = 0) -> Encoding | None:
    node = run.graph.producer(id)
    if node is None or node.outputs[0] != id:
        return None
    if node.standard_op == "DynamicQuantizeLinear":
        return Encoding(node.outputs[1], node.outputs[2])
    if node in QUANTIZE_OPS:
        return _linear(node)
    if quantized_operands(node) and node not in DEQUANTIZE_OPS:
        at = len(OPERAND_ROLES[node.op]) - 2  # The output's scale and zero point come last.
        return Encoding(node.input(at), node.input(at + 1)) if node.input(at) else None
    if node.op == (MICROSOFT, "QLinearConcat"):
        return Encoding(node.input(0), node.input(1))
    if node in _KEEPS_SCALE and node.input(0) and depth < _FURTHEST:
        return _from_producer(run, node.inputs[0], depth + 1)
    return None


def _from_consumers(run: Run, id: str, depth: int = 0) -> Encoding | None:
    for node in run.graph.consumers(id):
        at = node.inputs.index(id)
        axis = channel_axis(node)
        if node in DEQUANTIZE_OPS and at == 0:
            return _linear(node)
        is_concatenated = node.op == (MICROSOFT, "QLinearConcat") and at % 3 == 2
        if is_concatenated or at in quantized_operands(node):
            return Encoding(node.input(at + 1), node.input(at + 2), axis)
        if node.standard_op in INTEGER_OPS and at == 1 and (scale := _weight_scale(node)):
            return Encoding(scale, node.input(3), axis)
        is_weight = run.graph.tensor(id).stored is not None
        if node in _KEEPS_SCALE and at == 0 and depth < _FURTHEST:
            found = _from_consumers(run, node.outputs[0], depth + 1)
            if found and (not is_weight or run.graph.tensor(found.scale).stored is not None):
                return found
    return None


def channel_axis(node: Node) -> int:
    """The axis of a node's weight that its output channels, and so its scales, run along."""
    if node.op_type == "ConvTranspose":
        return 1
    return 0 if "Conv" in node.op_type or node.attribute("transB") else -1


def repeats_rounding(run: Run, node: Node) -> bool:
    """Whether a QuantizeLinear only restores the levels that its input was decoded from.

    A quantizer wraps each Reshape or MaxPool in a Q and DQ pair with the scale of the pair before.
    """
    if node not in QUANTIZE_OPS or node.op_type != "QuantizeLinear":
        return False
    sources = upstream(run.graph, node.inputs[:1], lambda n, at: n in _KEEPS_VALUES and at == 0)
    earlier = next((n for n in map(run.graph.producer, sources) if n in DEQUANTIZE_OPS), None)
    if earlier is None:
        return False
    pairs = [(node.input(at), earlier.input(at)) for at in (1, 2)]
    return all(
        one == other or (one in run and other in run and np.array_equal(run[one], run[other]))
        for one, other in pairs
    )


def quantized_operands(node: Node) -> tuple[int, ...]:
    """The positions of the quantized operands, each followed by its scale and zero point."""
    roles = () if node in QUANTIZE_OPS else OPERAND_ROLES.get(node.op, ())
    # Positions 0 and 3 only: QGemm's bias, at 6, is followed by the output's scale.
    return tuple(at for at in (0, 3) if roles[at : at + 2] == ("data", "scale"))


def rescaling(node: Node) -> tuple[Node, Node] | None:
    """The Cast and the Mul that turn an integer op's result into real numbers."""
    chain = [node]
    for op_type in ("Cast", "Mul"):
        readers = node.graph.consumers(chain[-1].outputs[0])
        if len(readers) != 1 or readers[0].standard_op != op_type:
            return None
        chain.append(readers[0])
    return chain[1], chain[2]


def _weight_scale(node: Node) -> str | None:
    graph = node.graph
    if (tail := rescaling(node)) is None:
        return None
    makers = [graph.producer(id) for id in tail[1].inputs]
    factors = [
        id for maker in makers if maker and maker.standard_op == "Mul" for id in maker.inputs
    ]
    stored = [id for id in factors if graph.tensor(id).stored is not None]
    return stored[0] if len(stored) == 1 else None
