"""onnx's own inference, for a node that has no rule here or whose rule gave up."""

from dataclasses import replace
from typing import Any

from onnxscope.graph import ValueType, fixed_output_dtypes, infer_with_onnx
from onnxscope.shapes.algebra import Dim
from onnxscope.shapes.facts import Facts
from onnxscope.shapes.step import Step

_ALWAYS_SIZED_BY_DATA = ("ImageDecoder", "StringNormalizer", "StringSplit")


def ask_onnx(step: Step, failure: str | None) -> list[Facts]:
    """onnx passes symbols through by name, and computes with the dims that are integers."""
    node, inference = step.node, step.inference
    dims: dict[str, Dim] = {}
    found: list[ValueType | None] = [None] * len(node.outputs)
    try:
        if not node.bodies:
            found = _infer(step, dims)
    except Exception as error:  # onnx raises several unrelated kinds.
        if node.schema is not None:
            failure = failure or str(error).strip().partition("\n")[0][:200]
    for body in node.bodies.values():
        with inference.perhaps():
            inference.walk(body, [Facts.of_type(tensor.declared) for tensor in body.inputs])

    results = [_facts(given, dims) for given in found]
    if failure is None and node.op_type in _ALWAYS_SIZED_BY_DATA:
        return [_with_data_dims(step, output, facts) for output, facts in enumerate(results)]
    if not all(_is_complete(facts) for id, facts in zip(node.outputs, results, strict=True) if id):
        op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        inference.gaps[node.id] = failure or f"there is no shape rule for {op}"
    for output, dtype in enumerate(fixed_output_dtypes(node)):
        if node.outputs[output] and results[output].kind == "tensor":
            results[output] = _completed(step, output, results[output], dtype)
    return results


def onnx_refuses(step: Step) -> bool:
    """Whether onnx knows the op, and finds this node invalid."""
    try:
        _infer(step, {})
    except Exception:
        return step.node.schema is not None
    return False


def _infer(step: Step, dims: dict[str, Dim]) -> list[ValueType | None]:
    data = {at: facts.numbers() for at, facts in enumerate(step.inputs) if facts.is_constant}
    return infer_with_onnx(step.node, [_named(facts, dims) for facts in step.inputs], data)


def _named(facts: Facts, dims: dict[str, Dim]) -> ValueType:
    named = facts.to_type()
    for name, dim in zip(named.shape or (), facts.shape or (), strict=True):
        if isinstance(name, str):
            dims[name] = dim
    return named


def _facts(found: ValueType | None, dims: dict[str, Dim]) -> Facts:
    if found is None or found.shape is None:
        return Facts.of_type(found)
    shape: list[Any] = [dims.get(dim) if isinstance(dim, str) else dim for dim in found.shape]
    return Facts(found.dtype, tuple(shape))


def _is_complete(facts: Facts) -> bool:
    return facts.kind != "tensor" or (facts.shape is not None and None not in facts.shape)


def _with_data_dims(step: Step, output: int, facts: Facts) -> Facts:
    if facts.shape is None:
        return facts
    dims = [step.from_data(at, output) if d is None else d for at, d in enumerate(facts.shape)]
    return Facts(facts.dtype, tuple(dims))


def _completed(step: Step, output: int, facts: Facts, dtype: str | None) -> Facts:
    """For an op that nobody knows, the file's word is taken for dtype and rank, but not for sizes."""
    facts = replace(facts, dtype=facts.dtype or dtype)
    declared = step.node.graph.tensor(step.node.outputs[output]).declared
    if declared is None or step.node.schema is not None or step.node.bodies:
        return facts
    if declared.kind != "tensor":
        return Facts.of_type(declared)
    unknown: Any = None if declared.shape is None else (None,) * len(declared.shape)
    return Facts(declared.dtype, unknown)
