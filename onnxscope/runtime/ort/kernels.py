"""What the installed onnxruntime has kernels for. Sessions are opened here, and never run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import onnxruntime as ort

from onnxscope.graph import Graph, Node, ValueType
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.options import Options
from onnxscope.runtime.ort.executor import open_model, open_session
from onnxscope.runtime.ort.ort_values import parse_type
from onnxscope.runtime.ort.reasons import Reason
from onnxscope.runtime.ort.session import Job
from onnxscope.transforms import OLD_IR_VERSION, Runnable, lone_node, no_nodes

VERSION: str = ort.__version__

_OLD_OPSET = 13


@dataclass(frozen=True, slots=True)
class Kernel:
    """One registration. `types` has the schema's spelling of what each type variable may be."""

    provider: str
    first: int
    last: int
    types: Mapping[str, Sequence[str]]

    def dtypes(self, variable: str) -> list[str]:
        found = map(parse_type, self.types.get(variable, ()))
        return [t.dtype for t in found if t.kind == "tensor" and t.dtype]


def kernels_for(node: Node) -> list[Kernel]:
    """Those of every provider of this build, for the node's operator at its opset."""
    since = node.schema.since_version if node.schema else node.opset or 0
    # An open range covers only the version of the operator that it starts at.
    return [
        kernel
        for kernel in _kernels().get((node.domain, node.op_type), ())
        if kernel.first == since or kernel.first <= since <= kernel.last < 2**31 - 1
    ]


def defines(domain: str, op_type: str, *, at: int | None = None) -> bool:
    """Whether onnxruntime has this operator by that opset. It adds some to ONNX's own domain."""
    first = _first_opsets().get((domain, op_type))
    return first is not None and (at is None or first <= at)


def refusals_of_versions(graph: Graph, options: Options) -> list[Reason]:
    """Of the IR version and of each opset. onnxruntime itself stops at the first."""
    probes = [no_nodes(graph.ir_version, {"": _OLD_OPSET})]
    probes += [no_nodes(OLD_IR_VERSION, {"": _OLD_OPSET, d: v}) for d, v in graph.opsets.items()]
    refusals = (_refusal(probe, options) for probe in probes)
    return [error.reason for error in refusals if error and error.reason.limit is not None]


def refusal_of_node(
    node: Node, types: Sequence[ValueType], limits: Mapping[str, int], options: Options
) -> ExecutionError | None:
    """Load one node alone, with no opset above its limit.

    The list of kernels cannot answer this: onnxruntime also expands an operator's function, and
    computes float16 in float32.
    """
    opsets = {d: min(version, limits.get(d, version)) for d, version in node.graph.opsets.items()}
    return _refusal(lone_node(node, types, opsets), options)


def loads_when_optimized(graph: Graph, options: Options) -> bool:
    """The optimizer may fold or fuse away a node without a kernel. Folding can crash, so isolate."""
    try:
        open_model(graph, replace(options, optimization="all", isolate=True))
    except ExecutionError:
        return False
    return True


def _refusal(runnable: Runnable, options: Options) -> ExecutionError | None:
    try:
        open_session(Job(runnable, options))
    except ExecutionError as error:
        return error
    return None


@cache
def _kernels() -> Mapping[tuple[str, str], list[Kernel]]:
    found: dict[tuple[str, str], list[Kernel]] = {}
    # The list is private, and some builds lack it.
    for entry in getattr(ort.capi.onnxruntime_pybind11_state, "get_all_opkernel_def", list)():
        kernel = Kernel(entry.provider, *entry.version_range, entry.type_constraints)  # type: ignore[call-arg]
        found.setdefault((entry.domain, entry.op_name), []).append(kernel)
    return found


@cache
def _first_opsets() -> Mapping[tuple[str, str], int]:
    schemas: list[Any] = getattr(
        ort.capi.onnxruntime_pybind11_state, "get_all_operator_schema", list
    )()
    known = [(schema.since_version, schema.domain, schema.name) for schema in schemas]
    return {(domain, name): since for since, domain, name in sorted(known, reverse=True)}
