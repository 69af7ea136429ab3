"""Runs a model in onnx's reference evaluator, as a second opinion on onnxruntime."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxscope.display import ProgressBar
from onnxscope.graph import Address, Node, ValueType
from onnxscope.graph.analysis import ML
from onnxscope.graph.io import to_proto
from onnxscope.inputs import Value, type_of
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.randomness import may_be_random
from onnxscope.runtime.result import Run
from onnxscope.runtime.store.replay import keep_value
from onnxscope.runtime.store.slots import Slot
from onnxscope.runtime.store.value_store import Store
from onnxscope.transforms import boundary, cut


def evaluate(run: Run) -> Run:
    """The same model on the same inputs, a node at a time, so that values past the budget spill.

    A random op repeats the draw of `run`. The tensors inside bodies are not kept.
    """
    graph, store = run.graph, Store(run.options.budget())
    fed = [Address(tensor.id) for tensor in (*graph.inputs, *graph.defaults)]
    slots: dict[Address, Slot] = {at: run.slots[at] for at in fed if at in run.slots}
    failures = []
    with ProgressBar("Evaluating", len(graph.nodes), enabled=run.options.progress) as bar:
        for bar.done, node in enumerate(graph.nodes):
            outputs = [Address(id) for id in node.outputs if id]
            if node.is_constant or may_be_random(node):
                slots |= {at: run.slots[at] for at in outputs if at in run.slots}
                continue
            reads = [Address(tensor.id) for tensor in boundary([node], fed=run.given)[0]]
            if not all(at in slots for at in reads):
                continue
            try:
                values = _evaluate_node(node, {at.id: slots[at] for at in reads})
            except Exception as error:  # Each op raises what it likes.
                message = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
                failures.append(Failure(stage="run", message=message, node=node))
                continue
            for at, value in zip(outputs, values, strict=False):
                slots[at] = keep_value(store, value, type_of(value))
    return Run(graph, slots, given=run.given, failures=failures, options=run.options)


def _evaluate_node(node: Node, reads: Mapping[str, Slot]) -> list[Value]:
    from onnx.inliner import inline_local_functions
    from onnx.reference import ReferenceEvaluator

    if node.op == (ML, "ZipMap"):  # The evaluator lacks it, and most classifiers end in one.
        labels = node.attribute("classlabels_int64s") or node.attribute("classlabels_strings")
        rows = np.atleast_2d(reads[node.inputs[0]].read()).tolist()
        return [[dict(zip(labels, row, strict=True)) for row in rows]]
    tensor = node.graph.tensor
    inputs = {tensor(id): slot.type for id, slot in reads.items()}
    alone = cut([node], inputs, {tensor(id): ValueType() for id in node.outputs if id})
    feeds = {tensor(id).name: _owned(slot.read()) for id, slot in reads.items()}
    model = to_proto(alone)
    if model.functions:  # Several of the evaluator's ops cannot take an attribute from a call.
        model = inline_local_functions(model)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [_owned(value) for value in ReferenceEvaluator(model).run(None, feeds)]


def _owned(value: Any) -> Value:
    """A copy, since some ops write to their inputs, or return a view of one."""
    if isinstance(value, list):
        return [_owned(item) for item in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.array(value, order="C")
    return array.astype(object) if array.dtype.kind == "U" else array
