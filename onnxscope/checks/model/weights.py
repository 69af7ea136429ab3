"""NaN and Inf in the tensors that a model stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import count, join_words
from onnxscope.findings import Finding, Fix, Severity, Source
from onnxscope.graph import Graph, Node, Tensor, is_float
from onnxscope.graph.analysis import (
    ARITHMETIC_OPS,
    CAST_OPS,
    COMPARISON_OPS,
    CONV_OPS,
    DEQUANTIZE_OPS,
    GATHER_OPS,
    MATMUL_OPS,
    MOVE_OPS,
    NORMALIZATION_OPS,
    RANKING_OPS,
    RECURRENT_OPS,
    final_uses,
    op_set,
)
from onnxscope.graph.io import MissingWeightError, is_left_out

# A Gather counts as a use: which rows it reads is not known without a run.
_PASS_THROUGH = (MOVE_OPS - GATHER_OPS) | CAST_OPS
_PRODUCTS = MATMUL_OPS | CONV_OPS | op_set("Mul")
_ARITHMETIC = (
    _PRODUCTS | RECURRENT_OPS | NORMALIZATION_OPS | DEQUANTIZE_OPS | ARITHMETIC_OPS | GATHER_OPS
) | op_set("PRelu")
# Ops that can make a finite result of an Inf.
_ABSORB_INF = RANKING_OPS | COMPARISON_OPS | op_set("Clip Max Min ReduceMax ReduceMin")


@dataclass(frozen=True, slots=True)
class _NonFiniteWeight:
    tensor: Tensor
    node: Node
    severity: Severity
    source: Source
    extent: str


def weight_findings(graph: Graph, matter: set[str]) -> Iterator[Finding]:
    """One for the weights that must spoil an output, and one for those that may."""
    groups: dict[Severity, list[_NonFiniteWeight]] = {}
    unreadable = {fault.tensor for fault in graph.faults}
    for tensor in graph.all_tensors.values():
        if tensor.stored is None or tensor.id not in matter or tensor.id in unreadable:
            continue
        if is_left_out(tensor):  # By a snapshot, which is no fault of the model.
            continue
        try:
            weight = _non_finite_weight(tensor)
        except MissingWeightError as error:
            source = Source("constant", tensor.name)
            yield Finding(
                kind="invalid_model", severity="error", message=str(error), sources=(source,)
            )
        else:
            if weight:
                groups.setdefault(weight.severity, []).append(weight)
    for severity, (first, *rest) in groups.items():
        names = join_words((other.tensor.name for other in rest), most=4)
        yield Finding(
            kind="non_finite",
            severity=severity,
            **first.node.place(),
            message=f"the stored tensor {first.tensor.name} holds {first.extent}",
            cause="training diverged, or a conversion to a narrower dtype overflowed"
            + ("" if severity == "error" else ", unless it is meant as a mask or a marker"),
            sources=tuple(weight.source for weight in (first, *rest)),
            path=(first.tensor.id,),
            fix=Fix("check the checkpoint, and each conversion since"),
            details=(("likewise", f"{count(len(rest), 'tensor')}: {names}"),) if rest else (),
            related=tuple(dict.fromkeys(other.node.id for other in rest)),
        )


def _non_finite_weight(tensor: Tensor) -> _NonFiniteWeight | None:
    declared = tensor.declared
    if not (declared and is_float(declared.dtype)):
        return None
    array = tensor.value()
    finite = np.isfinite(array)
    if finite.all():
        return None
    nans = np.isnan(array)
    uses = list(_uses(tensor))
    if not nans.any():  # To divide by Inf gives zero.
        uses = [(node, at) for node, at in uses if (node.standard_op, at) != ("Div", 1)]
    factors = [node for node, at in uses if _is_factor(node, at)]
    arithmetic = [node for node, _ in uses if node in _ARITHMETIC]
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
    return _NonFiniteWeight(tensor, blamed[0], "error" if is_sure else "warning", source, extent)


def _is_factor(node: Node, position: int) -> bool:
    """Whether the node multiplies by this operand, so that even an Inf in it spoils the result."""
    if node in RECURRENT_OPS:
        return position in (1, 2)
    if node in NORMALIZATION_OPS | DEQUANTIZE_OPS:
        return position == 1
    return node in _PRODUCTS and position < 2


def _is_handled(node: Node, *, is_nan: bool, is_factor: bool) -> bool:
    """Whether the model goes on to test the result, or to take a bound or an extreme of it."""
    results = map(node.graph.tensor, filter(None, node.outputs))
    readers = [reader for result in results for reader, _ in _uses(result)]
    names = {reader.standard_op for reader in readers}
    if is_nan or is_factor:  # Inf times zero is NaN.
        return "IsNaN" in names
    return bool(readers) and ("IsInf" in names or all(r in _ABSORB_INF for r in readers))


def _may_be_mask(infinities: NDArray[Any], uses: list[tuple[Node, int]]) -> bool:
    """A mask adds -inf, or subtracts +inf."""
    is_subtracted = any((node.standard_op, at) == ("Sub", 1) for node, at in uses)
    return is_subtracted or bool((infinities < 0).all())


def _has_one_finite_value(array: NDArray[Any], finite: NDArray[np.bool_]) -> bool:
    return bool(((array == array.flat[finite.argmax()]) | ~finite).all())


def _uses(tensor: Tensor) -> Iterator[tuple[Node, int]]:
    """The nodes that compute with a tensor's values, and the position at which each takes them."""
    return final_uses(tensor.graph, tensor.id, lambda node, _: node in _PASS_THROUGH)
