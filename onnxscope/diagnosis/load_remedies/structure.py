"""Remedies for repeated names, untyped inputs, returned outer values, and nodes out of order."""

from onnxscope.checks.model import duplicate_name_finding, unsorted_finding
from onnxscope.diagnosis.load_remedies.remedy import Remedy
from onnxscope.display import count, join_words
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import ValueType
from onnxscope.inputs import type_of
from onnxscope.shapes import Analysis
from onnxscope.transforms import Feeds


def unique_names(analysis: Analysis) -> Remedy | None:
    finding = duplicate_name_finding(analysis.graph, is_refused=True)
    proof = "the file's order leaves one reading, in which every definition is used"
    return Remedy(finding, proof) if finding else None


def input_types(analysis: Analysis, feeds: Feeds) -> Remedy | None:
    untyped = (t.id for t in analysis.graph.inputs if not t.declared)
    types = {id: type_of(feeds[id]) for id in untyped if id in feeds}
    dtypes = {id: type.dtype for id, type in types.items() if type.kind == "tensor"}
    if not dtypes:
        return None
    finding = Finding(
        kind="invalid_model",
        severity="error",
        message=f"the model declares no type for {join_words(dtypes)}",
        cause="each input of a model needs a type, and the tool that wrote this one left it out",
        sources=tuple(Source("declaration", id) for id in dtypes),
        fix=Fix(
            f"declare {join_words(f'{id} as {dtype}' for id, dtype in dtypes.items())}",
            edits=tuple(
                Edit("declare", id, {"type": ValueType(dtype=dtype).to_dict()})
                for id, dtype in dtypes.items()
            ),
        ),
    )
    return Remedy(finding, "it takes these inputs", "the dtype is only that of what was fed")


def outer_outputs(analysis: Analysis) -> Remedy | None:
    """A branch or body that returns a value of an outer graph, which onnxruntime refuses."""
    found = [
        (node, attribute, tensor)
        for node in analysis.graph.walk()
        for attribute, body in node.bodies.items()
        for tensor in dict.fromkeys(body.outputs)
        if not node.is_call and tensor.graph is not body
    ]
    if not found:
        return None
    (node, attribute, tensor), *rest = found
    edits = (Edit("copy_output", n.id, {"subgraph": a, "name": t.name}) for n, a, t in found)
    finding = Finding(
        kind="invalid_model",
        severity="error",
        **node.place(),
        message=f"its {attribute} returns {tensor.name}, which belongs to an outer graph",
        cause="onnxruntime wants each output of a subgraph to be made inside it",
        details=(("also", count(len(rest), "more output")),) if rest else (),
        sources=(node.as_source(),),
        fix=Fix("return it through an Identity", edits=tuple(edits)),
        related=tuple(dict.fromkeys(other.id for other, _, _ in rest if other is not node)),
    )
    return Remedy(finding, "an Identity changes no value")


def running_order(analysis: Analysis) -> Remedy | None:
    finding = unsorted_finding(analysis.graph)
    return Remedy(finding, "only the order of its nodes changed") if finding else None
