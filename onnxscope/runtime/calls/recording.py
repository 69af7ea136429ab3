"""`record`, and the other ways from a program's own session to a Call."""

from __future__ import annotations

import os
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

from onnxscope.errors import OnnxscopeError
from onnxscope.runtime.calls.call import Call, CalledModel
from onnxscope.runtime.calls.sequence import CallSequence
from onnxscope.runtime.ort.interception import Observed, start_listening, stop_listening
from onnxscope.runtime.ort.tracebacks import call_behind
from onnxscope.runtime.ort.user_sessions import graph_of, has_loaded, run_options_of, source_of

_MOST_REMARKS = 5


class Recording(CallSequence):
    """The calls that were made inside a `with onnxscope.record()` block.

    `calls` has those that were kept, `dropped` counts the rest, and `notes` says why.

    >>> from onnxscope import example
    >>> import numpy, onnxruntime
    >>> session = onnxruntime.InferenceSession(example("cnn.onnx"))
    >>> with onnxscope.record() as recording:
    ...     session.run(None, {"image": numpy.ones((1, 3, 12, 12), "float32")})
    >>> [call.status for call in recording.calls]
    ['ran']
    """

    def __init__(self, memory: int | str | None = None) -> None:
        super().__init__(memory)
        self._by_session: WeakKeyDictionary[Any, CalledModel] = WeakKeyDictionary()
        self._by_identity: dict[Hashable, CalledModel] = {}
        self._paths: dict[CalledModel, Path] = {}
        self._is_open = False

    def __enter__(self) -> Self:
        if self._is_open:
            raise OnnxscopeError("This recording is running already. Call `record()` for another.")
        self._is_open = True
        start_listening(self)
        return self

    def __exit__(self, *_: object) -> None:
        stop_listening(self)
        self._is_open = False

    def heard(self, call: Observed) -> None:
        """Internal: keep a call that a session has just made."""
        if self._is_open:  # A thread's call may end after the block has.
            _add(self, self._model(call.session), call)

    def missed(self, error: Exception) -> None:
        """Internal: note a call that could not be recorded."""
        remark = f"A call could not be recorded: {type(error).__name__}: {error}"
        if remark not in self.remarks and len(self.remarks) < _MOST_REMARKS:
            self.remarks.append(remark)

    def _model(self, session: Any) -> CalledModel:
        """A program that makes a session for each request still calls one model."""
        with self._lock:
            if model := self._by_session.get(session):
                return model
            source = source_of(session, is_new=not has_loaded(session))
            options = run_options_of(session)
            open = partial(source.graph, session if source.needs_session else None)
            model = self._by_session[session] = self._by_identity.setdefault(
                (source.identity, repr(options)), CalledModel(source.name, open, options)
            )
            if source.path:
                self._paths[model] = source.path
                self._tell_apart(source.path)
            return model

    def _tell_apart(self, path: Path) -> None:
        """Exporters call every file `model.onnx`, so namesakes get their folders' names."""
        namesakes = {model: own for model, own in self._paths.items() if own.name == path.name}
        if len(set(namesakes.values())) > 1:
            root = os.path.commonpath(list(namesakes.values()))
            for model, own in namesakes.items():
                model.name = own.relative_to(root).as_posix()


def record(*, memory: int | str | None = None) -> Recording:
    """Capture every call of every InferenceSession inside a `with` block, in any thread.

    The program and its results stay as they are. Feeds and outputs are copied at the call.

    Args:
        memory: The room for those copies, "256MB" by default. Past it, the failures and the first
            and latest calls are kept.

    Returns:
        The recording, for `diagnose`, `inspect` and `save`.

    >>> from onnxscope import example
    >>> import numpy, onnxruntime
    >>> session = onnxruntime.InferenceSession(example("cnn.onnx"))
    >>> with onnxscope.record() as recording:
    ...     session.run(None, {"image": numpy.ones((1, 3, 12, 12), "float32")})
    >>> onnxscope.diagnose(recording).ok
    True
    """
    return Recording(memory)


def model_of_session(session: Any) -> CalledModel:
    return CalledModel.of(graph_of(session), run_options_of(session))


def call_of_error(error: BaseException) -> Call:
    """The call that raised this exception, or one that it is chained to."""
    observed = call_behind(error)
    return _add(CallSequence(), model_of_session(observed.session), observed)


def _add(sequence: CallSequence, model: CalledModel, call: Observed) -> Call:
    return sequence.add(
        model,
        call.inputs,
        call.outputs,
        error=call.error,
        location=call.location,
        unread=call.unread,
        is_load=not has_loaded(call.session),
    )
