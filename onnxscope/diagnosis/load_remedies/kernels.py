"""The remedy for nodes that onnxruntime has no kernel for: compute them in another dtype."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from onnxscope.diagnosis.load_remedies.dtype_origins import (
    PICKING_OPS,
    dtype_path,
    origin_source,
    type_variables,
)
from onnxscope.diagnosis.load_remedies.remedy import Remedy
from onnxscope.display import count, join_words
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.graph import Node, ValueType, is_float
from onnxscope.graph.analysis import op_set
from onnxscope.runtime import Options
from onnxscope.runtime.ort import refusal_of_node
from onnxscope.shapes import Analysis
from onnxscope.transforms import signature

# Their integer results are rounded or wrapped by the dtype, so another would change them.
_BOUND_TO_DTYPE = op_set("BitShift Cast CastLike Div Mod Pow ReduceMean Resize")


def other_kernels(analysis: Analysis, options: Options) -> Remedy | None:
    ways: dict[Hashable, dict[str, object] | None] = {}
    found = []
    for node in analysis.graph.walk():
        if node.schema and node.inputs and not node.bodies:
            types = [analysis.types.get(id) or ValueType() for id in node.inputs]
            if (key := signature(node, types)) not in ways:
                ways[key] = _way_round(node, types, options)
            if way := ways[key]:
                found.append((node, Edit("cast_around", node.id, way)))
    if not found:
        return None
    (first, edit), *rest = found
    old, new = edit.arguments["restore"], edit.arguments["dtype"]
    ops = join_words(dict.fromkeys(node.op_type for node, _ in found), most=4)
    what = f"these {len(found):,} nodes ({ops})" if rest else "it"
    finding = replace(
        no_kernel_finding(analysis, first, options, edit.arguments["inputs"][0]),
        fix=Fix(
            f"compute {what} in {new}, with a Cast on each side",
            edits=tuple(edit for _, edit in found),
        ),
        details=(("also", count(len(rest), "more node")),) if rest else (),
        related=tuple(node.id for node, _ in rest),
    )
    rounded = sum(edit.arguments["restore"] == "float64" for _, edit in found)
    return Remedy(
        finding,
        f"{new} holds each {old} value exactly",
        f"float64's 16 digits become 7 in {count(rounded, 'node')}" if rounded else None,
        tuple(
            (n.inputs[at], e.arguments["dtype"]) for n, e in found for at in e.arguments["inputs"]
        ),
    )


def no_kernel_finding(analysis: Analysis, node: Node, options: Options, at: int = 0) -> Finding:
    """The finding, with the dtype of the operand `at` followed to where it came from."""
    types = [analysis.types.get(id) or ValueType() for id in node.inputs if id]
    dtypes = join_words(dict.fromkeys(t.dtype or t.kind for t in types)) or "these dtypes"
    providers = join_words(
        name.removesuffix("ExecutionProvider") for name in options.provider_names
    )
    known = {id: t.dtype for id, t in analysis.types.items()}
    operand = node.input(at)
    path = dtype_path(node.graph.tensor(operand), known) if known.get(operand) else []
    origins = [origin_source(tensor) for tensor in path[:1]]
    return Finding(
        kind="unsupported",
        severity="error",
        **node.place(),
        message=f"onnxruntime has no {providers} kernel for {node.op_type} "
        f"on {dtypes}, at opset {node.opset}",
        cause=next((f"{known[operand]} comes from {s.kind} {s.name}" for s in origins), None),
        sources=(node.as_source(), *origins),
        path=tuple(tensor.id for tensor in path),
        fix=Fix(
            "cast its inputs to a dtype that has a kernel, such as float32, or use another provider"
        ),
    )


def _way_round(node: Node, types: list[ValueType], options: Options) -> dict[str, object] | None:
    """The arguments of a `cast_around` with which a node that has no kernel loads."""
    refusal = (
        refusal_of_node(node, types, {}, options)
        if all(t.dtype for id, t in zip(node.inputs, types, strict=True) if id)
        else None
    )
    if refusal is None or refusal.reason.kind != "no_kernel":
        return None
    results = type_variables(node, of_outputs=True)
    for variable, positions in type_variables(node).items():
        old = types[positions[0]].dtype or ""
        for new in _stand_ins(node, old):
            cast = [replace(t, dtype=new) if at in positions else t for at, t in enumerate(types)]
            if refusal_of_node(node, cast, {}, options) is None:
                outputs = results.get(variable, [])
                return {"inputs": positions, "dtype": new, "outputs": outputs, "restore": old}
    return None


def _stand_ins(node: Node, dtype: str) -> Iterator[str]:
    if is_float(dtype):
        yield from {"float32"} - {dtype}
    elif dtype != "string" and node not in _BOUND_TO_DTYPE:
        others = [other for other in ("int32", "int64", "float32", "float64") if other != dtype]
        # A sum in a narrower dtype may overflow although its operands fit. A choice cannot.
        yield from (o for o in others if not is_float(o) and np.can_cast(dtype, o))
        yield from others if node in PICKING_OPS else ()
