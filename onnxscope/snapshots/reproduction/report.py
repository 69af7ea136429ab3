"""Writes report.md. Whatever came from the model goes inside a code block, where it stays text."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxscope.display import count, number_text, printable, to_text
from onnxscope.errors import ModelError
from onnxscope.graph import Node, Tensor
from onnxscope.inputs import Value
from onnxscope.runtime.ort import environment_of
from onnxscope.snapshots.reproduction.candidates import Candidate
from onnxscope.snapshots.reproduction.targets import Goal

_MOST_NODES, _MOST_ELEMENTS, _MOST_LINES = 30, 16, 20
_HEADLINES = {
    "error": "fails in onnxruntime",
    "crash": "crashes onnxruntime",
    "non_finite": "gives NaN or infinity",
    "mismatch": "departs from its reference",
    "outputs": "with captured inputs and outputs",
}


def report_for(
    target: Goal,
    candidate: Candidate,
    *,
    printed: str,
    verified: bool,
    seen_with: Mapping[str, Any],
    note: str | None,
) -> str:
    """`printed` is what repro.py printed here, and `seen_with` the environment of the run."""
    ops = {node.op_type for node in target.nodes}
    subject = ops.pop() if len(ops) == 1 else "A model"
    subject = subject if re.fullmatch(r"[A-Za-z0-9 ]{1,60}", subject) else "A node"
    lines = [f"# {subject} {_HEADLINES[target.symptom]}"]
    lines += [_fenced(note)] if note else []
    if target.finding:
        lines += ["## Diagnosis of the whole model", _fenced(to_text(target.finding.describe()))]
    verdict = (
        "This was run, and it shows the same as the whole model:"
        if verified
        else "This was run, and it does **not** show the same as the whole model:"
    )
    libraries = " LIBRARY" * bool(target.options.custom_ops)
    lines += [
        "## To reproduce",
        "The attached folder has `model.onnx`, its inputs in `test_data_set_0`, and a script.",
        f"```sh\npip install onnx onnxruntime numpy\npython repro.py{libraries}\n```",
        verdict,
        _fenced(printed, _MOST_LINES),
    ]
    if not verified and target.message:
        lines += ["The whole model gave:", _fenced(target.message)]
    lines += ["## The model", _fenced(_listing(candidate))]
    if candidate.zeroed:
        lines.append("A tensor that is marked as zeros has its real size, but not its real values.")
    here = environment_of(target.options)
    lines += ["## Environment", _fenced(_environment(here))]
    if dict(seen_with) != here:
        lines += ["The whole model was run with:", _fenced(_environment(seen_with))]
    return "\n\n".join(lines) + "\n"


def _listing(candidate: Candidate) -> str:
    graph = candidate.graph
    opsets = ", ".join(
        f"{domain or 'ai.onnx'} {version}" for domain, version in graph.opsets.items()
    )
    lines = [f"IR version {graph.ir_version}, opset {opsets}"]
    lines += [
        f"input {name}: {type}{_values(value)}" for name, (value, type) in candidate.feeds.items()
    ]
    lines += [
        f"initializer {tensor.name}: {tensor.declared}"
        + (", zeros" if tensor.name in candidate.zeroed else _stored_values(tensor))
        for tensor in graph.initializers[:_MOST_NODES]
    ]
    for node in graph.nodes[:_MOST_NODES]:
        call = f"{', '.join(node.outputs)} = {node.op_type}({', '.join(node.inputs)})"
        if not set(node.outputs).isdisjoint(candidate.zeroed):
            lines.append(f"{call}  zeros")
        else:
            settings = (f"  {name}={value!s:.60}" for name, value in _attributes(node).items())
            lines.append(call + "".join(settings))
    if hidden := graph.nodes[_MOST_NODES:]:
        lines.append(f"and {count(len(hidden), 'more node')}")
    return "\n".join(map(printable, lines))


def _attributes(node: Node) -> dict[str, Any]:
    try:
        return node.attributes
    except ModelError:
        return {}


def _stored_values(tensor: Tensor) -> str:
    is_few = tensor.stored_shape is not None and math.prod(tensor.stored_shape) <= _MOST_ELEMENTS
    return _values(tensor.value()) if is_few else ""


def _values(value: Value) -> str:
    if not isinstance(value, np.ndarray) or value.size > _MOST_ELEMENTS:
        return ""
    return f" = {_nested(value.tolist())}"[:400]


def _nested(value: Any) -> str:
    return f"[{', '.join(map(_nested, value))}]" if isinstance(value, list) else number_text(value)


def _environment(found: Mapping[str, Any]) -> str:
    spelled = {
        k: ", ".join(map(str, v)) if isinstance(v, list) else v for k, v in found.items() if v
    }
    return "\n".join(f"{name:<13} {value}" for name, value in spelled.items())


def _fenced(text: str, most_lines: int | None = None) -> str:
    body = "\n".join(printable(line)[:2000] for line in text.strip().splitlines()[:most_lines])
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}"
