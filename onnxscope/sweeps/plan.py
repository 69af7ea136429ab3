"""What every sample of a sweep is held to."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from google.protobuf.message import EncodeError

from onnxscope.comparison import Comparison, compare
from onnxscope.diagnosis import Report, examine
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, load
from onnxscope.graph.io import (
    MOST_INLINE_BYTES,
    MissingWeightError,
    file_size,
    load_named,
    to_proto,
)
from onnxscope.inputs import Value
from onnxscope.runtime import Options, RunOptions
from onnxscope.runtime.capture import capture
from onnxscope.verification import Tolerance

Feeds = Mapping[str, Value]


@dataclass(frozen=True, slots=True)
class Plan:
    """`options` are for diagnosing. Samples are screened at `level`, as a user's session is."""

    graph: Graph
    reference: Any  # A Graph, something to call, or None.
    tolerance: Tolerance
    options: Options
    level: str

    @property
    def reference_graph(self) -> Graph | None:
        return self.reference if isinstance(self.reference, Graph) else None

    def isolated(self) -> "Plan":
        return replace(self, options=replace(self.options, isolate=True))

    def diagnosis(self, feeds: Feeds) -> Report:
        return examine(capture(self.graph, feeds, self.options))

    def comparison(self, feeds: Feeds) -> Comparison:
        """Unoptimized, which shows every node; and if that matches, as the samples were run."""
        options: Any = {name: getattr(self.options, name) for name in RunOptions.__annotations__}
        for level in dict.fromkeys((self.options.optimization, self.level)):
            found = compare(
                self.graph,
                self.reference,
                feeds,
                rtol=self.tolerance.rtol,
                atol=self.tolerance.atol,
                outputs_only=True,
                **{**options, "optimization": level},
            )
            if not found.match:
                break
        return found

    def packed(self) -> bytes:
        """The plan with its models, for this sweep's own workers."""
        other = self.reference_graph
        models = _packed(self.graph), other and _packed(other), None if other else self.reference
        try:
            return pickle.dumps((*models, self.tolerance, self.options, self.level))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise OnnxscopeError(
                f"The reference cannot be sent to workers: {error}. Define it at the top level "
                "of a module, or sweep without an executor."
            ) from None

    @classmethod
    def unpacked(cls, data: bytes) -> "Plan":
        model, reference, function, *rest = pickle.loads(data)
        return cls(_unpacked(model), _unpacked(reference) if reference else function, *rest)


def _packed(graph: Graph) -> tuple[bytes, str] | Path:
    """A model that does not fit in one protobuf goes by its path, which workers must share."""
    if file_size(graph) <= MOST_INLINE_BYTES:
        try:
            return to_proto(graph).SerializeToString(), graph.name
        except (MissingWeightError, EncodeError):
            pass
    if graph.path is None:
        raise OnnxscopeError("This model cannot be sent to workers. Save it, and pass its path.")
    return graph.path


def _unpacked(model: tuple[bytes, str] | Path) -> Graph:
    return load(model) if isinstance(model, Path) else load_named(*model)
