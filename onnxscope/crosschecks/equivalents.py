"""Other ways to write a node that compute the same, and that a runtime may get right."""

from collections.abc import Iterator
from typing import Any

from onnxscope.crosschecks.parts import Cutter
from onnxscope.findings import Edit
from onnxscope.graph import Node, attributes_with_defaults
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.transforms import definition_of

# For ops that ONNX does not define through others. `one` and `zero` have the operand's dtype.
_IDENTITIES = {
    "Abs": ["t = Neg(in0)", "out0 = Max(in0, t)"],
    "Neg": ["out0 = Sub(zero, in0)"],
    "Sub": ["t = Neg(in1)", "out0 = Add(in0, t)"],
    "Reciprocal": ["out0 = Div(one, in0)"],
    "Sigmoid": ["a = Neg(in0)", "b = Exp(a)", "c = Add(b, one)", "out0 = Div(one, c)"],
    "Tanh": ["a = Add(in0, in0)", "b = Sigmoid(a)", "c = Add(b, b)", "out0 = Sub(c, one)"],
    "Tan": ["a = Sin(in0)", "b = Cos(in0)", "out0 = Div(a, b)"],
    "IsNaN": ["t = Equal(in0, in0)", "out0 = Not(t)"],
    "Xor": ["t = Equal(in0, in1)", "out0 = Not(t)"],
}
_NARROWER = {"float64": "float32", "int64": "int32"}


def equivalents_of(cutter: Cutter, node: Node) -> Iterator[tuple[Phrase, Edit]]:
    """Each with what to do, in words. The words are the same for nodes that are changed alike."""
    if node.domain or node.bodies or not all(map(cutter.travels, node.reads)) or not node.reads:
        return
    op, dtype = public(node.op_type), cutter.type(node.reads[0]).dtype or ""
    if rewrite := _padded_pool(cutter, node):
        text = phrase("give it pads in place of ceil_mode, for inputs of this size")
        yield text, Edit("rewrite_node", node.id, rewrite)
    if steps := _IDENTITIES.get(node.op_type):
        used = {name: (n, dtype) for name, n in (("zero", 0), ("one", 1)) if name in "".join(steps)}
        text = phrase("write {op} with other ops", op=op)
        yield text, Edit("rewrite_node", node.id, {"steps": steps, "constants": used})
    types = [cutter.type(id) if id else None for id in node.inputs]
    if definition_of(node, types):
        text = phrase("replace {op} with the ops through which ONNX defines it", op=op)
        listed = [found and found.to_dict() for found in types]
        yield text, Edit("expand_node", node.id, {"types": listed})
    if dtype == "bool" or dtype in _NARROWER:
        yield from _in_another_dtype(cutter, node, dtype, _NARROWER.get(dtype, "int32"))


def _padded_pool(cutter: Cutter, node: Node) -> dict[str, Any] | None:
    """Padding at the end makes room for the last window, which is all that ceil_mode does."""
    given = attributes_with_defaults(node)
    if not given.get("ceil_mode") or given.get("count_include_pad"):
        return None
    before, after = (cutter.value(id).shape[2:] for id in (node.inputs[0], node.outputs[0]))
    rank = len(before)
    starts = list(given.get("pads") or [0] * rank)[:rank]
    strides, dilations = (given.get(name) or [1] * rank for name in ("strides", "dilations"))
    ends = [
        max(
            0,
            (after[at] - 1) * strides[at]
            + (kernel - 1) * dilations[at]
            + 1
            - before[at]
            - starts[at],
        )
        for at, kernel in enumerate(given["kernel_shape"])
    ]
    is_valid = all(end < kernel for end, kernel in zip(ends, given["kernel_shape"], strict=True))
    return {"attributes": {"ceil_mode": None, "pads": starts + ends}} if is_valid else None


def _in_another_dtype(
    cutter: Cutter, node: Node, own: str, other: str
) -> Iterator[tuple[Phrase, Edit]]:
    """Only the operands that share the first one's type variable are cast."""
    schema = node.schema
    if schema is None or not schema.inputs or node.op_type in ("Cast", "Shape"):
        return
    variable = schema.inputs[0].type_str

    def positions(ids: tuple[str, ...], formal: Any) -> list[int]:
        kinds = [formal[min(at, len(formal) - 1)].type_str for at in range(len(ids))]
        return [at for at, id in enumerate(ids) if id and kinds[at] == variable]

    inputs, outputs = positions(node.inputs, schema.inputs), positions(node.outputs, schema.outputs)
    text = phrase("compute it in {other}, not {own}", other=public(other), own=public(own))
    arguments = {"dtype": other, "inputs": inputs, "outputs": outputs, "restore": own}
    if variable.isidentifier():
        yield text, Edit("cast_around", node.id, arguments)
