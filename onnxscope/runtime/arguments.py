"""The one resolver of arguments: from whatever is passed as a model to its graph and its run.

A result takes part by its attributes: `graph` or `run`, and optionally `findings` and `parts`. A
new kind of argument is one more branch of `_opened`, which turns it into a Graph or such a result.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeGuard

import onnx

from onnxscope.display import Displayable
from onnxscope.errors import ModelError, OnnxscopeError
from onnxscope.graph import Graph
from onnxscope.graph import load as load_graph
from onnxscope.graph.io import load_ir, user_path
from onnxscope.inputs import InputsLike
from onnxscope.runtime.calls.call import Call, CalledModel
from onnxscope.runtime.calls.sequence import CallSequence
from onnxscope.runtime.options import RunOptions
from onnxscope.runtime.result import Run
from onnxscope.transforms import lacks_weights


class _Session(Protocol):
    def get_modelmeta(self) -> Any: ...


class _IrModel(Protocol):
    def graphs(self) -> Any: ...


class _Program(Protocol):
    @property
    def model_proto(self) -> Any: ...


# A Graph, every result and a Snapshot are Displayable. The protocols stand for an InferenceSession,
# an onnx_ir Model and a torch.onnx.ONNXProgram, whose libraries are slow to import or optional.
ModelLike = (
    str
    | os.PathLike[str]
    | bytes
    | onnx.ModelProto
    | Displayable
    | _Session
    | _IrModel
    | _Program
    | BaseException
)

_FIRST_ENTRY = slice(30, 43)  # In a zip, where a snapshot has the name of its manifest.


@dataclass(frozen=True)
class Resolved:
    """An argument that stands for a model. `source` is the Graph, result or snapshot itself."""

    source: Any
    graph: Graph

    @cached_property
    def run(self) -> Run | None:
        """The run that it holds. A Sweep computes its own on demand, so this is lazy too."""
        if isinstance(self.source, Call):
            return None if self.source.is_load else self.source.capture()
        held = getattr(self.source, "run", self.source)
        return held if isinstance(held, Run) else None

    @property
    def saved_report(self) -> Any:
        """A snapshot's Report, or None."""
        return getattr(self.source, "report", None)

    @property
    def left_out(self) -> Sequence[str]:
        """What a snapshot lacks, in words."""
        return getattr(self.source, "left_out", ())

    @property
    def generated(self) -> bool:
        """Whether the inputs of its run were made up."""
        return getattr(self.saved_report or self.source, "generated", False)

    def runnable(self) -> Graph:
        """The graph, for a job that will run it."""
        return self.graph if self.source is self.graph else require_weights(self.graph)

    def inputs(self, given: InputsLike | None) -> InputsLike | None:
        """The inputs that were given, or else those of its run."""
        if isinstance(self.source, Call) and given is None:
            return None if self.source.is_load else self.source.feeds()
        return self.run.inputs if given is None and self.run is not None else given

    def options(self, given: RunOptions) -> RunOptions:
        """The given options, over the providers and custom ops that its run needed."""
        if isinstance(self.source, Call | CalledModel):  # A session's level and threads too.
            chosen: Any = {name: value for name, value in given.items() if value not in (None, [])}
            return {**self.source.run_options, **chosen}
        if self.run is None or not self.run.is_live:
            return given
        held = self.run.options
        return {"providers": held.providers, "custom_ops": held.custom_ops, **given}

    def reference(self, argument: ModelLike) -> Resolved:
        """Resolve the job's second model, whose files are then not overwritten either."""
        other = resolve(argument)
        self.graph.weights.files_read |= other.graph.weights.files_read
        return other


def load(model: ModelLike) -> Graph:
    """Open a model, without reading its weights. A broken one opens too, and lists its `faults`.

    Args:
        model: A path, bytes or a ModelProto, in binary or in one of onnx's text formats; an
            InferenceSession, an onnx_ir Model or a torch.onnx.ONNXProgram; or a Graph, a result,
            a snapshot or a snapshot's path.

    Returns:
        Its graph. What is no ONNX model raises `OnnxscopeError`, and so does external data
        outside the model's folder.

    >>> from onnxscope import example
    >>> onnxscope.load(example("cnn.onnx"))
    <Graph 'cnn.onnx': 16 nodes>
    """
    return resolve(model).graph


def resolve(argument: object) -> Resolved:
    """What a public function's `model` argument stands for."""
    if resolved := recognize(argument):
        return resolved
    if isinstance(argument, CallSequence):
        raise ModelError(
            f"This recording has {argument.summary}. Pass one of its `calls`, or diagnose it."
        )
    raise ModelError(
        "A model is a path, bytes, a ModelProto, an InferenceSession, an onnx_ir Model, an "
        "ONNXProgram, a Graph, or a result or snapshot that holds one; "
        f"not this {type(argument).__name__}."
    )


def recognize(argument: object) -> Resolved | None:
    """`resolve`, for an argument that may be something else, such as expected tensors."""
    source = _opened(argument)
    graph = getattr(source, "graph", None) or getattr(getattr(source, "run", None), "graph", source)
    return Resolved(source, graph) if isinstance(graph, Graph) else None


def parts_of(argument: object) -> Sequence[object] | None:
    """The model, run and findings that an argument names or holds. None if it has none."""
    if (source := _opened(argument)) is not argument:
        return [source]
    if (parts := getattr(source, "parts", None)) is not None:
        return parts
    held = (getattr(source, name, None) for name in ("graph", "run"))
    models = [part for part in held if isinstance(part, Graph | Run)]
    findings = getattr(source, "findings", None)
    return [*models, *(findings or ())] if models or findings is not None else None


def snapshot_at(argument: object) -> Any:
    """The Snapshot that a path names, or None."""
    if not is_snapshot_path(argument):
        return None
    from onnxscope.snapshots import load_snapshot  # The package's one import from a higher layer.

    return load_snapshot(argument)


def is_snapshot_path(argument: object) -> TypeGuard[str | os.PathLike[str]]:
    """Judged by the suffix, or by the first bytes, since a bug tracker may have made it a .zip."""
    if not isinstance(argument, str | os.PathLike):
        return False
    path = user_path(argument)
    try:
        if path.suffix.lower() in (".onnx", ".onnxscope") or not path.is_file():
            return path.suffix.lower() == ".onnxscope"
        with path.open("rb") as file:
            head = file.read(_FIRST_ENTRY.stop)
    except (OSError, ValueError):
        return False
    return head.startswith(b"PK\x03\x04") and head[_FIRST_ENTRY] == b"manifest.json"


def require_weights(graph: Graph) -> Graph:
    """The graph itself, unless it comes from a snapshot that left out weights."""
    if lacks_weights(graph):
        raise OnnxscopeError("The snapshot's model cannot run: its weights were left out.")
    return graph


def _opened(argument: Any) -> object:
    """A Graph or a result in place of what only names or encodes one. Anything else is kept."""
    if snapshot := snapshot_at(argument):
        return snapshot
    if isinstance(argument, str | os.PathLike | bytes | bytearray | memoryview | onnx.ModelProto):
        return load_graph(argument)  # type: ignore[arg-type]
    if _is_instance(argument, "torch.onnx", "ONNXProgram"):
        return load_ir(argument.model)
    if _is_instance(argument, "onnx_ir", "Model"):
        return load_ir(argument)
    is_session = _is_instance(argument, "onnxruntime", "InferenceSession")
    if is_session or isinstance(argument, BaseException):
        from onnxscope.runtime.calls import recording  # It imports onnxruntime.

        return (recording.model_of_session if is_session else recording.call_of_error)(argument)
    return argument


def _is_instance(argument: object, module: str, name: str) -> bool:
    """Nothing is an instance of a class whose module was never imported."""
    return isinstance(argument, getattr(sys.modules.get(module), name, ()))
