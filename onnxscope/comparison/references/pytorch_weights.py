"""The weights that differ between a PyTorch module and its export."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from onnxscope.comparison.diff.run_diff import Change, weight_change
from onnxscope.comparison.references.pytorch_calls import Call
from onnxscope.comparison.references.pytorch_scopes import Scope
from onnxscope.graph import Node
from onnxscope.inputs import from_torch
from onnxscope.runtime import Run


def weight_changes(
    run: Run, module: Any, calls: Sequence[Call], stacks: Mapping[Node, Scope]
) -> Iterator[Change]:
    """Of those that kept their name, and of each Linear's, which exporters transpose and rename."""
    folded = {earlier.stack[-1] for earlier, call in pairwise(calls) if call.may_fold_into_previous}
    state = {
        name: weight
        for name, weight in module.state_dict().items()
        if hasattr(weight, "detach") and name.rpartition(".")[0] not in folded
    }
    yield from _by_name(run, state)
    names = {call.stack: f"{call.stack[-1]}.weight" for call in calls if call.kind == "Linear"}
    linears = {stack: state[name] for stack, name in names.items() if name in state}
    for node, stack in stacks.items():
        if stack in linears and node.input(1) not in state:
            yield from _of_linear(run, node, linears, stack)


def _by_name(run: Run, state: Mapping[str, Any]) -> Iterator[Change]:
    for tensor in run.graph.tensors.values():  # Equal weights are exported once, and copied.
        if tensor.name not in state or tensor.id not in run:
            continue
        value, reference = run[tensor.id], from_torch(state[tensor.name])
        if value.shape == reference.shape and (
            change := weight_change(tensor.id, value, reference)
        ):
            yield from (replace(change, node=node.id) for node in tensor.consumers)


def _of_linear(
    run: Run, node: Node, linears: Mapping[Scope, Any], stack: Scope
) -> Iterator[Change]:
    if node.standard_op not in ("MatMul", "Gemm") or not node.input(1):
        return
    tensor = node.graph.tensor(node.inputs[1])
    if tensor.stored is None or tensor.id not in run:
        return

    def as_exported(weight: Any) -> Any:
        return from_torch(weight if node.attribute("transB") else weight.T)

    value, reference = run[tensor.id], as_exported(linears[stack])
    if value.shape != reference.shape or not (change := weight_change(tensor.id, value, reference)):
        return
    alike = (weight for weight in linears.values() if weight.shape == linears[stack].shape)
    # If it is another Linear's, the scopes were matched wrongly.
    if change.rounding or not any(np.array_equal(value, as_exported(w)) for w in alike):
        yield replace(change, node=node.id, text=f"{change.text} (from {stack[-1]}.weight)")
