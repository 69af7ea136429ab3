"""A failure that no other explainer knows: its node, that node's inputs, and the message."""

from dataclasses import replace

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.display import number_text, shape_text
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import OPERAND_ROLES, RECURRENT_OPS, REPEAT_OPS, op_set
from onnxscope.phrases import phrase, public
from onnxscope.provenance import Lead, Step
from onnxscope.runtime import Failure

_MOST_LISTED = 8
_SEQUENCE_LENS = 4
_NONZERO_OPERANDS = {
    "Range": (2, "step"),
    "Slice": (4, "step"),
    "Div": (1, "divisor"),
    "Mod": (1, "divisor"),
}
# Their last size operand holds lengths. Bounds, pads and axes, unlike lengths, may be negative.
_SIZED_OPS = REPEAT_OPS | op_set("ConstantOfShape Reshape Resize Split TopK")
_LEAST_SIZES = {"Reshape": -1, "Resize": 1}


def explain(context: Context, failure: Failure) -> Finding:
    finding = describe(failure)
    if failure.node is None or failure.stage not in ("load", "run", "crash"):
        return finding
    if (suspect := refused_value(context.step(failure.node, failure.iterations))) is None:
        return finding
    trace = context.tracer.trace(suspect[0])
    sources = (*trace.sources[:2], *finding.sources)
    fix = _keep_with_one(context, failure.node)
    return replace(finding, cause=suspect[1], sources=sources, path=trace.path, fix=fix)


def _keep_with_one(context: Context, node: Node) -> Fix | None:
    """PyTorch's `expand` keeps an axis with -1, where ONNX's Expand does so with 1."""
    if node.standard_op != "Expand":
        return None
    text = phrase("write 1 in place of -1, which is how Expand keeps an axis")
    shape = context.graph.tensor(node.inputs[1])
    if shape.stored is None or shape.consumers != (node,):
        return Fix(text)
    sizes = [1 if size == -1 else size for size in shape.value().tolist()]
    fix = Fix(text, edits=(Edit("set_constant", shape.id, {"value": sizes}),))
    proof = "the model runs, and a -1 has no other meaning there"
    return context.trials.first_that_works([fix], proof=proof) or Fix(text)


def describe(failure: Failure) -> Finding:
    """What the failure itself says, with no tracing."""
    node = failure.node if failure.stage != "interrupted" else None
    sources = (node.as_source(),) if node else ()
    return replace(failure.as_finding(), details=operand_details(failure), sources=sources)


def operand_details(failure: Failure) -> tuple[tuple[str, str], ...]:
    """Each input with its type, and its values if they are a few sizes, indices or words."""
    ids = [id for id in (failure.node.inputs if failure.node else ()) if id in failure.operands]
    lines = []
    for id, (role, text) in zip(ids, failure.operand_lines(), strict=True):
        slot = failure.operands[id]
        if (
            _is_short(slot.type.shape)
            and not is_float(slot.type.dtype)
            and failure.stage != "graph"
        ):
            value = slot.read()
            text += (
                f" = {shape_text(map(number_text, value)) if value.ndim else number_text(value)}"
            )
        lines.append((role, text))
    return tuple(lines[:_MOST_LISTED])


def _is_short(shape: tuple[object, ...] | None) -> bool:
    return shape == () or shape in [(length,) for length in range(_MOST_LISTED)]


def refused_value(step: Step) -> tuple[Lead, str] | None:
    """The one element, or the empty axis, that an op is known to refuse."""
    node, op = step.node, step.node.standard_op
    position, word = _NONZERO_OPERANDS.get(op, (0, "size"))
    if node in _SIZED_OPS:
        position = len(OPERAND_ROLES[node.op]) - 1
    if (op in _NONZERO_OPERANDS or node in _SIZED_OPS) and node.input(position):
        operand = step.input(position)
        if word == "size":
            bad = operand.array < _LEAST_SIZES.get(op, 0)
        else:
            bad = (operand.array == 0) & (word == "step" or operand.array.dtype.kind in "iu")
        if bad.any():
            element = operand.at_flat(bad.argmax())
            return element, f"its {word} is {number_text(step.values.of(element))}"
        if word == "divisor" and step.data.array.dtype.kind == "i" and (operand.array == -1).any():
            smallest = step.data.array == np.iinfo(step.data.array.dtype).min
            if smallest.any():
                why = f"the smallest {step.data.array.dtype} divided by -1 overflows"
                return step.data.at_flat(smallest.argmax()), why
    if node in RECURRENT_OPS and node.input(_SEQUENCE_LENS) and len(step.data.shape) == 3:
        lengths, steps = step.input(_SEQUENCE_LENS), step.data.shape[node.attribute("layout", 0)]
        if (bad := (lengths.array < 0) | (lengths.array > steps)).any():
            element = lengths.at_flat(bad.argmax())
            return element, phrase(
                "a sequence's length is given as {length}, but it has {steps:,} steps",
                length=step.values.of(element),
                steps=public(steps),
            )
    if op in ("ArgMax", "ArgMin") and 0 in step.data.shape:
        return step.data.extent(step.data.shape.index(0)), "it has no element to choose from"
    return None
