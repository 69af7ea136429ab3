"""A failure that no other explainer knows: its node, that node's inputs, and the message."""

import numpy as np

from onnxscope.diagnosis.inquiry import Inquiry
from onnxscope.display import number_text, shape_text
from onnxscope.findings import Finding, Kind, Source
from onnxscope.provenance import Element, Trace
from onnxscope.provenance.steps import Step
from onnxscope.runtime import Failure

_MOST_LISTED = 8
_KINDS: dict[str, Kind] = {"crash": "crash", "graph": "invalid_model", "feed": "bad_feed"}


def explain(inquiry: Inquiry, failure: Failure) -> Finding:
    node = failure.node
    kind = _KINDS.get(failure.stage, "runtime_error")
    if node is None:
        return Finding(
            kind="invalid_model" if failure.stage == "load" else kind,
            severity="error",
            message=failure.message,
        )
    step = inquiry.step(node, failure.iterations)
    suspect = _suspect(step) if failure.stage in ("run", "crash") else None
    trace: Trace | None = suspect and inquiry.tracer.trace(suspect[0])
    sources: tuple[Source, ...] = trace.sources[:2] if trace else ()
    return Finding(
        kind=kind,
        severity="error",
        **node.place(failure.iterations),
        message=failure.message,
        cause=suspect and suspect[1],
        details=operand_details(failure),
        sources=(*sources, node.as_source()) if failure.stage != "interrupted" else (),
        path=trace.path if trace else (),
    )


def operand_details(failure: Failure) -> tuple[tuple[str, str], ...]:
    """Each input with its type, and its values if they are few."""
    ids = [id for id in (failure.node.inputs if failure.node else ()) if id in failure.operands]
    lines = []
    for id, (role, text) in zip(ids, failure.operand_lines(), strict=True):
        slot = failure.operands[id]
        if _is_short(slot.type.shape) and failure.stage != "graph":
            value = slot.read()
            text += (
                f" = {shape_text(map(number_text, value)) if value.ndim else number_text(value)}"
            )
        lines.append((role, text))
    return tuple(lines[:_MOST_LISTED])


def _is_short(shape: tuple[object, ...] | None) -> bool:
    return shape == () or shape in [(length,) for length in range(_MOST_LISTED)]


def _suspect(step: Step) -> tuple[Element, str] | None:
    """The one element that an op is known to refuse."""
    node = step.node
    position = {"Range": 2, "Slice": 4, "Div": 1, "Mod": 1}.get(node.op_type)
    if position is None or node.domain or not node.input(position):
        return None
    operand, word = step.input(position), "divisor" if position == 1 else "step"
    if (zero := operand.array == 0).any() and (word == "step" or operand.array.dtype.kind in "iu"):
        return operand.at_flat(zero.argmax()), f"its {word} is 0"
    if word == "divisor" and step.data.array.dtype.kind == "i" and (operand.array == -1).any():
        smallest = step.data.array == np.iinfo(step.data.array.dtype).min
        if smallest.any():
            return step.data.at_flat(
                smallest.argmax()
            ), f"the smallest {step.data.array.dtype} divided by -1 overflows"
    return None
