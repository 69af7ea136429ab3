"""Ops whose arithmetic is intricate. Change parts of an operand, and watch the result move.

Halving the part that moves it most ends at one element, in a few dozen runs of the node. So the
answer holds for whatever the kernel really does, with any mask, cache, layout or packing.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph import Op, is_float
from onnxscope.graph.analysis import ATTENTION_OPS, RECURRENT_OPS, OpSet, op_set
from onnxscope.provenance.steps import Element, Index, Step, element_rules
from onnxscope.runtime import ExecutionError
from onnxscope.runtime.capture import node_runner

Array = NDArray[Any]
# The positions of the operands to probe, in tiers. A tier is tried if those before have no part.
Tiers = Sequence[Sequence[int]]

_FIRST: Tiers = [[0]]
_FAMILIES: list[tuple[OpSet, Tiers]] = [
    (ATTENTION_OPS, _FIRST),
    # Attention averages its values. Queries and keys only choose among them.
    (op_set("Attention"), [[2, 5], [0, 1, 4]]),
    (op_set(microsoft="GroupQueryAttention SparseAttention"), [[2, 4], [0, 1, 3]]),
    (op_set(microsoft="MultiHeadAttention"), [[2, 7], [0, 1, 6]]),
    (op_set(microsoft="DecoderMaskedMultiHeadAttention"), [[2, 6], [0, 1, 5]]),
    (op_set(microsoft="PackedMultiHeadAttention"), [[2], [0, 1]]),
    (op_set(microsoft="Attention"), [[0, 4]]),
    (RECURRENT_OPS | op_set(microsoft="DynamicQuantizeLSTM"), [[0], [5, 6]]),
    (op_set("GridSample RoiAlign RotaryEmbedding", microsoft="GridSample RotaryEmbedding"), _FIRST),
    (op_set("DeformConv DFT STFT", microsoft="BiasSplitGelu FusedConv"), _FIRST),
    (op_set(microsoft="GroupNorm SkipGroupNorm"), _FIRST),
    (op_set(microsoft="FusedGemm FusedMatMul"), [[0, 1]]),
    (op_set("ConvInteger QLinearConv QLinearMatMul", microsoft="QGemm QLinearConv"), _FIRST),
    (op_set(microsoft="DynamicQuantizeMatMul MatMulIntegerToFloat"), _FIRST),
    (op_set(microsoft="MatMulBnb4 MatMulNBits"), _FIRST),
    (op_set(microsoft="QLinearAveragePool QLinearGlobalAveragePool QLinearSoftmax"), _FIRST),
    (op_set(microsoft="QLinearAdd QLinearMul"), [[0, 3]]),
]
_TIERS: dict[Op, Tiers] = {op: tiers for family, tiers in _FAMILIES for op in family.ops}
PROBED_OPS = OpSet(frozenset(_TIERS))


@element_rules.register(PROBED_OPS)
def probed(step: Step, index: Index) -> list[Element]:
    """The element that moves the result most; for a NaN or an Inf, the one that passed it on."""
    tiers = [
        [id for position in tier if (id := step.node.input(position))]
        for tier in _TIERS.get(step.node.op, _FIRST)
    ]
    is_broken = not math.isfinite(step.result.array.item(*index))
    arrays = {id: step.operand(id).array for id in step.node.inputs if id and _is_fed(step, id)}
    arrays |= {id: step.operand(id).array for tier in tiers for id in tier}
    broken = dict(_non_finite_operands(step)) if is_broken else {}
    options = replace(step.values.run.options, isolate=False)
    with node_runner([step.node], arrays | broken, options) as run:
        output = step.node.outputs[step.position]
        probe = _Probe(step, arrays, lambda changed: float(run(changed)[output].item(*index)))
        try:
            return probe.carrier(broken) or next(filter(None, map(probe.mover, tiers)), [])
        except ExecutionError:  # The kernel refuses the changed values.
            return []


@dataclass(frozen=True, slots=True)
class _Probe:
    """`result` gives the traced element, with some of the node's operands replaced."""

    step: Step
    arrays: Mapping[str, Array]
    result: Callable[[Mapping[str, Array]], float]

    def carrier(self, broken: Mapping[str, Array]) -> list[Element]:
        """The NaN or Inf that spoils the result when all the others are made finite."""
        clean = {id: _with(a, _non_finite_in(a), np.zeros_like(a)) for id, a in broken.items()}
        if not broken or not math.isfinite(self.result(clean)):
            return []  # The node made it, from finite values.
        for id, array in broken.items():

            def spoils(places: Array, id: str = id, array: Array = array) -> float:
                result = self.result(clean | {id: _with(clean[id], places, array)})
                return not math.isfinite(result)

            if (flat := _narrowed(_non_finite_in(array), spoils)) is not None:
                return [self.step.operand(id).at_flat(flat)]
        return []

    def mover(self, ids: Sequence[str]) -> list[Element]:
        """The element of these operands whose removal, or else change, moves the result most."""
        base = self.result({})
        for stand_in in (_removed, _nudged):
            found = []
            for id in ids:
                array, other = self.arrays[id], stand_in(self.arrays[id])

                def moves(
                    places: Array, id: str = id, array: Array = array, other: Array = other
                ) -> float:
                    return _distance(self.result({id: _with(array, places, other)}), base)

                if (flat := _narrowed(np.arange(array.size), moves)) is not None:
                    found.append((moves(np.array([flat])), self.step.operand(id).at_flat(flat)))
            if found:
                return [max(found, key=lambda pair: pair[0])[1]]
        return []


def _narrowed(places: Array, effect: Callable[[Array], float]) -> int | None:
    """Keep the half with the larger effect, down to one place. None if the effect is lost."""
    if len(places) < 2:
        return int(places[0]) if len(places) and effect(places) else None
    while len(places) > 1:
        halves = np.array_split(places, 2)
        effects = [effect(half) for half in halves]
        if not any(effects):
            return None
        places = halves[int(np.argmax(effects))]
    return int(places[0])


def _is_fed(step: Step, id: str) -> bool:
    """A weight stays an initializer, so that the kernel packs it only once."""
    return step.node.graph.tensor(id).stored is None or id in step.values.run.given


def _non_finite_operands(step: Step) -> Iterator[tuple[str, Array]]:
    for id in filter(None, step.node.inputs):
        array = step.operand(id).array
        if is_float(array.dtype) and _non_finite_in(array).size:
            yield id, array


def _non_finite_in(array: Array) -> Array:
    return np.flatnonzero(~np.isfinite(array))


def _with(array: Array, places: Array, other: Array) -> Array:
    changed = np.array(array, order="C")
    changed.flat[places] = other.flat[places]
    return changed


def _removed(array: Array) -> Array:
    """Zeros. Quantized values lie around their zero point, so their median stands in for it."""
    is_quantized = array.dtype.kind in "iu" and array.size
    return np.full_like(array, np.median(array) if is_quantized else 0)


def _nudged(array: Array) -> Array:
    """Other values, for where zeros change nothing. They vary, so their effects do not cancel."""
    if array.dtype.kind in "iu":
        return array ^ np.array(1 << (8 * array.itemsize - 2), array.dtype)
    noise = np.random.default_rng(0).uniform(1, 2, array.shape)
    return (array + noise).astype(array.dtype)


def _distance(result: float, base: float) -> float:
    if math.isfinite(result) and math.isfinite(base):
        return abs(result - base)
    return math.inf if math.isfinite(result) != math.isfinite(base) else 0
