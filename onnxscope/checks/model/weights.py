"""NaN and Inf in the tensors that a model stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import count, join_words
from onnxscope.findings import Finding, Fix, Severity, Source
from onnxscope.graph import Graph, Node, Tensor
from onnxscope.graph.io import MissingWeightError, is_left_out

_PASS_ON = frozenset(
    "Cast CastLike Concat Expand Flatten Identity Reshape Slice Squeeze Transpose Unsqueeze".split()
)
# For ops that multiply by a weight, the positions at which even an Inf spoils the result.
_FACTORS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Mul"), (0, 1)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (1, 2)),
    **dict.fromkeys(
        """BatchNormalization DequantizeLinear GroupNormalization InstanceNormalization
        LayerNormalization RMSNormalization""".split(),
        (1,),
    ),
}
_ARITHMETIC = frozenset({*_FACTORS, "Add", "Div", "Gather", "PRelu", "Pow", "Sub", "Sum"})
# Ops that can make a finite result of an Inf.
_ABSORB_INF = frozenset(
    """ArgMax ArgMin Clip Equal Greater GreaterOrEqual Less LessOrEqual Max Min ReduceMax ReduceMin
    TopK""".split()
)


@dataclass(frozen=True, slots=True)
class _Spoilt:
    tensor: Tensor
    node: Node
    severity: Severity
    source: Source
    extent: str


def weight_findings(graph: Graph, matter: set[str]) -> Iterator[Finding]:
    """One for the weights that must spoil an output, and one for those that may."""
    groups: dict[Severity, list[_Spoilt]] = {}
    unreadable = {fault.tensor for fault in graph.faults}
    for tensor in graph.index.tensors.values():
        if tensor.stored is None or tensor.id not in matter or tensor.id in unreadable:
            continue
        if is_left_out(tensor):  # By a snapshot, which is no fault of the model.
            continue
        try:
            spoilt = _spoilt(tensor)
        except MissingWeightError as error:
            source = Source("constant", tensor.name)
            yield Finding(
                kind="invalid_model", severity="error", message=str(error), sources=(source,)
            )
        else:
            if spoilt:
                groups.setdefault(spoilt.severity, []).append(spoilt)
    for severity, (first, *rest) in groups.items():
        names = join_words((other.tensor.name for other in rest), most=4)
        yield Finding(
            kind="non_finite",
            severity=severity,
            **first.node.place(),
            message=f"the stored tensor {first.tensor.name} holds {first.extent}",
            cause="training diverged, or a conversion to a narrower dtype overflowed"
            + ("" if severity == "error" else ", unless it is meant as a mask or a marker"),
            sources=tuple(spoilt.source for spoilt in (first, *rest)),
            path=(first.tensor.id,),
            fix=Fix("check the checkpoint, and each conversion since"),
            details=(("likewise", f"{count(len(rest), 'tensor')}: {names}"),) if rest else (),
            related=tuple(dict.fromkeys(other.node.id for other in rest)),
        )


def _spoilt(tensor: Tensor) -> _Spoilt | None:
    declared = tensor.declared
    if not (declared and declared.dtype and "float" in declared.dtype):
        return None
    array = tensor.value()
    finite = np.isfinite(array)
    if finite.all():
        return None
    nans = np.isnan(array)
    uses = list(_uses(tensor))
    if not nans.any():  # To divide by Inf gives zero.
        uses = [(node, at) for node, at in uses if (node.op_type, at) != ("Div", 1)]
    factors = [node for node, at in uses if at in _FACTORS.get(node.op_type, ())]
    arithmetic = [node for node, _ in uses if node.op_type in _ARITHMETIC]
    blamed, is_sure = factors or arithmetic, array.size > 1
    if not nans.any() and array.size == 1:  # A bound, or what a mask is filled with.
        return None
    if not nans.any() and not factors and _may_be_mask(array[~finite], uses):
        if _has_one_finite_value(array, finite):
            return None
        is_sure = False
    if not blamed:
        return None
    if all(_is_handled(node, is_nan=bool(nans.any()), is_factor=bool(factors)) for node in blamed):
        is_sure = False
    bad = nans if nans.any() else ~finite
    index = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
    id = None if tensor.id == tensor.name else tensor.id
    extent = f"{'NaN' if nans.any() else 'Inf'} in {bad.sum():,} of {count(array.size, 'element')}"
    source = Source("constant", tensor.name, index, value=float(array[index]), id=id)
    return _Spoilt(tensor, blamed[0], "error" if is_sure else "warning", source, extent)


def _is_handled(node: Node, *, is_nan: bool, is_factor: bool) -> bool:
    """Whether the model goes on to test the result, or to take a bound or an extreme of it."""
    results = map(node.graph.tensor, filter(None, node.outputs))
    readers = {reader.op_type for result in results for reader, _ in _uses(result)}
    if is_nan or is_factor:  # Inf times zero is NaN.
        return "IsNaN" in readers
    return bool(readers) and ("IsInf" in readers or readers <= _ABSORB_INF)


def _may_be_mask(infinities: NDArray[Any], uses: list[tuple[Node, int]]) -> bool:
    """A mask adds -inf, or subtracts +inf."""
    is_subtracted = any((node.op_type, at) == ("Sub", 1) for node, at in uses)
    return is_subtracted or bool((infinities < 0).all())


def _has_one_finite_value(array: NDArray[Any], finite: NDArray[np.bool_]) -> bool:
    return bool(((array == array.flat[finite.argmax()]) | ~finite).all())


def _uses(tensor: Tensor) -> Iterator[tuple[Node, int]]:
    """The nodes that compute with a tensor's values, and the position at which each takes them."""
    seen, unvisited = {tensor.id}, [tensor.id]
    while unvisited:
        id = unvisited.pop()
        for node in tensor.graph.consumers(id):
            reached: list[str] = []
            if node.is_call:
                reached = [t.id for b in node.bodies.values() for t in b.inputs if t.bound_to == id]
            elif node.op_type in _PASS_ON:
                reached = list(filter(None, node.outputs))
            else:
                yield node, node.inputs.index(id)
            unvisited += [other for other in reached if other not in seen]
            seen.update(reached)
