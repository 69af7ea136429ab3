"""Call: what one call of a model was fed, what it returned, and where its inputs came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onnxscope.display import Block, Displayable, Fields, Heading, Span, Text, join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Location
from onnxscope.graph import Graph
from onnxscope.inputs import Value
from onnxscope.runtime.options import RunOptions
from onnxscope.runtime.result import Run
from onnxscope.runtime.store.slots import Slot

_MOST_SHOWN = 8


class CalledModel:
    """A model with the options that it was called with. It is opened when `graph` is first read."""

    def __init__(self, name: str, open: Callable[[], Graph], run_options: RunOptions) -> None:
        self.name, self.run_options, self._open = name, run_options, open

    def __repr__(self) -> str:
        return f"<CalledModel {self.name!r}>"

    @classmethod
    def of(cls, graph: Graph, run_options: RunOptions) -> CalledModel:
        return cls(graph.name, lambda: graph, run_options)

    @cached_property
    def graph(self) -> Graph:
        return self._open()

    @property
    def can_be_opened(self) -> bool:
        """False if its file is gone, has changed or is no ONNX model. `graph` then says why."""
        try:
            return self.graph is not None
        except OnnxscopeError:
            return False


class Link(NamedTuple):
    """An input's origin: it equals, bit for bit, this output of the call with this `index`."""

    call: int
    output: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Call(Displayable):
    """One call of a model. It stands for the model and its inputs in `diagnose`, `run` and the rest.

    Attributes:
        index: Its place among the calls of all models, from 0.
        step: Its place among the calls of its own model, from 0.
        given: The inputs, as slots. `inputs` has the values.
        returned: The outputs that the caller asked for, likewise. `outputs` has the values.
        links: For each input that is an earlier call's output, which one.
        error: What onnxruntime raised, or None.
        non_finite: The outputs that hold a NaN or +Inf. Masked scores are -Inf by design.
        unread: The inputs whose values could not be read, such as those in a GPU's memory.
        is_load: Whether it is a session that could not be made, and so was never fed.
        location: The caller's line.
        thread: The caller's thread, by name.

    >>> from onnxscope import example
    >>> import numpy, onnxruntime
    >>> session = onnxruntime.InferenceSession(example("cnn.onnx"))
    >>> with onnxscope.record() as recording:
    ...     session.run(None, {"image": numpy.ones((1, 3, 12, 12), "float32")})
    >>> call = recording.calls[-1]
    >>> call.status, call.outputs["grid"].shape
    ('ran', (1, 6, 6, 6))
    """

    called: CalledModel
    index: int = 0
    step: int = 0
    given: Mapping[str, Slot] = field(default_factory=dict)
    returned: Mapping[str, Slot] = field(default_factory=dict)
    links: Mapping[str, Link] = field(default_factory=dict)
    error: Exception | None = None
    non_finite: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    is_load: bool = False
    location: Location | None = None
    thread: str = ""

    def __repr__(self) -> str:
        return f"<Call {self.step} of {self.called.name!r}: {self.status}>"

    @property
    def model(self) -> Graph:
        """The model that was called. `graph` is another name for it."""
        return self.called.graph

    graph = model

    @property
    def run_options(self) -> RunOptions:
        """The providers and other options of its session."""
        return self.called.run_options

    @property
    def inputs(self) -> dict[str, Value]:
        """The values that were fed, by name."""
        return {name: slot.read() for name, slot in self.given.items()}

    @property
    def outputs(self) -> dict[str, Value]:
        """The values that were returned, by name."""
        return {name: slot.read() for name, slot in self.returned.items()}

    @property
    def ok(self) -> bool:
        """Whether it ran, and no output holds NaN or +Inf."""
        return self.error is None and not self.non_finite

    @property
    def is_blank(self) -> bool:
        """Whether it was fed arrays, and each holds one value throughout."""
        arrays = [value for value in self.inputs.values() if isinstance(value, np.ndarray)]
        is_flat = all(not array.size or (array == array.flat[0]).all() for array in arrays)
        return is_flat and len(arrays) == len(self.given) and any(a.size > 1 for a in arrays)

    @property
    def status(self) -> str:
        """Its outcome in words: "ran", "failed" or "NaN or Inf"."""
        return "failed" if self.error else "NaN or Inf" if self.non_finite else "ran"

    def feeds(self) -> dict[str, Value]:
        """Internal: the inputs, for a job that needs all of them."""
        if self.unread:
            raise OnnxscopeError(
                f"The values of {join_words(map(repr, self.unread))} could not be read: they are "
                "no arrays, or were bound by address. Feed NumPy arrays, or bind them in the CPU's "
                "memory inside `onnxscope.record()`."
            )
        return self.inputs

    def capture(self, options: RunOptions | None = None) -> Run:
        """Make the call again, and capture every tensor.

        Args:
            options: A dict of run options, to use over those of the call's session.

        Returns:
            A new Run, which the recording does not keep.

        >>> call.capture()["relu"].shape
        """
        from onnxscope.runtime.capture.runner import run  # It resolves its arguments, a Call too.

        return run(self, **(options or {}))

    def describe(self) -> Sequence[Block]:
        status = Span(self.status, "good" if self.ok else "error")
        rows: list[tuple[str, Text]] = [("line", str(self.location))] if self.location else []
        rows += [("error", str(self.error))] if self.error else []
        for label, slots in (("inputs", self.given), ("outputs", self.returned)):
            lines = [f"{name}  {slot.type}" for name, slot in slots.items()]
            if len(lines) > _MOST_SHOWN:
                lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN:,} more"]
            rows += [("" if at else label, line) for at, line in enumerate(lines)]
        title: Text = [f"Call {self.step:,} of ", Span(self.called.name, "name"), ": ", status]
        return [Heading(title), Fields(rows)]

    def to_dict(self) -> dict[str, Any]:
        """Convert it to plain data.

        Returns:
            The call with the types of its values, ready for JSON. It holds no values.

        >>> call.to_dict()["step"]
        0
        """
        return {
            "index": self.index,
            "model": self.called.name,
            "step": self.step,
            "inputs": {name: slot.type.to_dict() for name, slot in self.given.items()},
            "outputs": {name: slot.type.to_dict() for name, slot in self.returned.items()},
            "links": {name: link._asdict() for name, link in self.links.items()},
            "error": self.error and str(self.error),
            "non_finite": list(self.non_finite),
            "unread": list(self.unread),
            "is_load": self.is_load,
            "location": self.location and self.location.to_dict(),
            "thread": self.thread,
        }
