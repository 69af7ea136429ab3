"""Why one node made a NaN or an Inf, and which of its operands to follow."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from onnxscope.display import number_text, shape_text
from onnxscope.graph import Node
from onnxscope.graph.analysis import (
    CAST_OPS,
    MOVE_OPS,
    NORMALIZATION_OPS,
    REDUCE_OPS,
    SOFTMAX_OPS,
    Dependence,
    dependence_of,
    op_set,
)
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.provenance import Element, Index, Lead, Step, Tracer, TrailEnds, weightiest
from onnxscope.verification import Array

_EPSILON = "add a small epsilon, or clamp its input"
_DOMAINS = {
    "Acos": "-1 to 1",
    "Asin": "-1 to 1",
    "Atanh": "between -1 and 1",
    "Acosh": "1 and above",
}
_NORMALIZATIONS = NORMALIZATION_OPS | op_set(
    "LpNormalization MeanVarianceNormalization",
    microsoft="""EmbedLayerNormalization QEmbedLayerNormalization SkipLayerNormalization
    SkipSimplifiedLayerNormalization""",
)
_NORMS = op_set("ReduceL1 ReduceL2 ReduceSumSquare Sqrt")
_KEEP_ZERO = MOVE_OPS | CAST_OPS | op_set("Sqrt")
_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Pow": "**"}


@dataclass(frozen=True, slots=True)
class Birth:
    """What a node did to make a NaN or an Inf, and the operand (`lead`) that made it do so."""

    what: Phrase
    advice: str
    lead: Lead | None
    cause: str | None = None
    has_a_wrong_element: bool = True  # If not, to overwrite one would only hide the fault.
    overflowed: str | None = None  # The dtype that was too narrow.


def birth_at(tracer: Tracer, step: Step, element: Element) -> Birth:
    op = step.node.standard_op
    if step.node in REDUCE_OPS and 0 in step.data.shape:
        empty = step.data.extent(step.data.shape.index(0))
        what, advice = phrase("a reduction over no elements"), "guard the empty case"
        return Birth(what, advice, empty, has_a_wrong_element=False)
    try:
        leads = list(Tracer(step.values.run).leads(element))
    except TrailEnds:
        return Birth(phrase("this op"), "look at its inputs for zeros or very large values", None)
    values = [step.values.of(lead) for lead in leads]
    texts = [number_text(value) for value in values]
    formula = f" {_SIGNS[op]} ".join(texts) if op in _SIGNS else None
    if step.node in SOFTMAX_OPS and values[0] == -math.inf:
        if _hides_its_diagonal(step.data.array, element.index):
            return Birth(
                phrase("a fully masked row"),
                "let each position see itself, as triu(diagonal=1) does. A finite fill would only "
                "hide the fault",
                leads[0],
                phrase(
                    "the causal mask hides the diagonal too, so the first position sees nothing"
                ),
                has_a_wrong_element=False,
            )
        cause = phrase(
            "every score in its row, around {index}, is masked with -inf",
            index=public(shape_text(element.index)),
        )
        return Birth(
            phrase("a fully masked row"),
            "keep at least one position unmasked, or mask with a large finite number",
            leads[0],
            cause,
            has_a_wrong_element=False,
        )
    if op in ("Log", "ReduceLogSum") and values[0] <= 0:
        what = phrase("the log of {operand}", operand=values[0] or 0)
        lost = _lost_epsilon(step, step.node.inputs[0], what) if values[0] == 0 else None
        return lost or Birth(what, _EPSILON, leads[0])
    if op == "Sqrt" or (op == "Pow" and values[0] < 0 and math.isnan(step.values.of(element))):
        return Birth(
            phrase("a root of the negative number {operand}", operand=values[0]),
            "clamp its input at 0",
            leads[0],
        )
    if op == "Div" and values == [0, 0] and _readers(step.node, "Atan"):
        return Birth(
            phrase("0 / 0"),
            "guard atan2 with Where, so that it gives 0 where both operands are 0",
            None,
            phrase(
                "atan2 was exported as the Atan of a quotient, which has no value where both "
                "operands are zero. Those inputs are legal"
            ),
        )
    if op in ("Div", "Reciprocal", "Mod") and values[-1] == 0:
        what = phrase("0 / 0") if values == [0, 0] else phrase("a division by 0")
        lost = _lost_epsilon(step, step.node.inputs[-1], what)
        return lost or Birth(what, "add a small epsilon to the divisor", leads[-1])
    if op == "Pow" and values[0] == 0:
        return Birth(phrase("0 to the power {operand}", operand=values[1]), _EPSILON, leads[0])
    if op in _DOMAINS:
        return Birth(
            phrase("{function} of {operand}", function=public(op.lower()), operand=values[0]),
            f"clamp its input: it is defined for {_DOMAINS[op]}",
            leads[0],
        )
    if infinite := [
        lead
        for lead, v in zip(leads, values, strict=True)
        if isinstance(v, float) and math.isinf(v)
    ]:
        finite = [lead for lead in leads if lead not in infinite]
        advice = "mask with Where, or with a large finite number"
        return Birth(
            phrase("{formula}", formula=formula) if formula else phrase("an infinite operand"),
            advice,
            (finite or infinite)[0],
            "a mask's infinity meets arithmetic",
        )
    if (
        op == "BatchNormalization"
        and step.values.of(variance := step.input(4).at(element.index[1:2])) < 0
    ):
        return Birth(
            phrase("a root of a negative variance"), "check its running statistics", variance
        )
    if op == "MeanVarianceNormalization" and _is_constant_around(step, element):
        return Birth(
            phrase("normalizing by a variance of 0"),
            "write the normalization out, with an epsilon under the root",
            leads[0],
            phrase(
                "the values that it normalizes together are all equal, and this op has no epsilon"
            ),
            has_a_wrong_element=False,
        )
    if step.node in _NORMALIZATIONS and math.isnan(step.values.of(element)):
        return Birth(
            phrase("normalizing by a variance that is 0, negative or too large"),
            "check its epsilon and its statistics",
            leads[0],
        )
    dtype = step.result.array.dtype
    largest = number_text(float(ml_dtypes.finfo(dtype).max)).removesuffix(".0")
    lead = (
        leads[-1]
        if op == "Div" and abs(values[1]) * abs(values[0]) < 1
        else weightiest(tracer.values, step.node, leads, ())
    )
    operation = formula or (
        f"exp({texts[0]})" if op == "Exp" else texts[0] if op == "Cast" else "the result"
    )
    advice = (
        "keep this node in float32, or scale its input down"
        if dtype.itemsize < 4
        else "scale or clamp its input"
    )
    stable_form = _stable_form(step.node) if op == "Exp" else None
    return Birth(
        phrase("{overflowed} overflow", overflowed=public(dtype.name)),
        stable_form or advice,
        lead,
        phrase(
            "{operation} is past the largest {dtype}, {largest}",
            operation=operation if formula or op in ("Exp", "Cast") else public(operation),
            dtype=public(dtype.name),
            largest=public(largest),
        ),
        has_a_wrong_element=stable_form is None,
        overflowed=dtype.name,
    )


def _hides_its_diagonal(scores: Array, index: Index) -> bool:
    """Padding hides columns, and a sound causal mask leaves each real token its own score."""
    if scores.ndim < 2 or scores.shape[-1] != scores.shape[-2]:
        return False
    hidden = np.isneginf(scores[index[:-2]].astype(np.float32))
    return bool(hidden[np.triu_indices(len(hidden))].all() and not hidden.diagonal(-1).all())


def _is_constant_around(step: Step, element: Element) -> bool:
    data = step.data.array
    axes = {axis % data.ndim for axis in step.node.attribute("axes", (0, 2, 3))}
    part = data[tuple(slice(None) if at in axes else i for at, i in enumerate(element.index))]
    return bool(part.min() == part.max())


def _lost_epsilon(step: Step, id: str, what: Phrase) -> Birth | None:
    """Nobody adds 0, or clamps a norm at 0. In float16, such a constant was an epsilon."""
    graph = step.node.graph
    while (guard := graph.producer(id)) and guard in _KEEP_ZERO:
        id = guard.inputs[0]
    if guard is None or guard.standard_op not in ("Add", "Clip", "Max"):
        return None
    if guard.standard_op != "Add" and graph.producer(guard.inputs[0]) not in _NORMS:
        return None
    for tensor in map(graph.tensor, filter(None, guard.inputs[:2])):
        if dependence_of(graph)[tensor.id] != Dependence.CONSTANT:
            continue
        value = step.values.array(tensor.at(step.iterations))
        if value.dtype == np.float16 and value.size == 1 and not value.any():
            cause = phrase(
                "{guard} should keep that operand from 0, but its epsilon, {constant}, is itself 0: "
                "float16 rounds anything below 3e-08 to 0",
                guard=public(guard.label),
                constant=public(tensor.name),
            )
            advice = "raise that epsilon to 1e-06 or more, or keep these nodes in float32"
            lead = Element(tensor.at(step.iterations), (0,) * value.ndim)
            return Birth(what, advice, lead, cause, has_a_wrong_element=False)
    return None


def _stable_form(exp: Node) -> str | None:
    """How to write, without overflow, the function that an Exp is part of."""
    if _readers(exp, "ReduceSum"):
        return (
            "this is a softmax or a log-sum-exp written out: use Softmax or ReduceLogSumExp, or "
            "subtract the maximum before Exp"
        )
    if any(_readers(add, "Log") for add in _readers(exp, "Add")):
        return "this is a softplus written out: use Softplus, which does not overflow"
    return None


def _readers(node: Node, op: str) -> list[Node]:
    return [other for other in node.graph.consumers(node.outputs[0]) if other.standard_op == op]
