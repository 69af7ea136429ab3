"""Patches onnxruntime's classes, so that a listener hears of every call of every session."""

import copy
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Protocol

import onnxruntime as ort
from onnxruntime.capi.onnxruntime_inference_collection import Session

from onnxscope.findings import Location
from onnxscope.inputs import Value
from onnxscope.runtime.ort.callers import caller_location, frames_from, is_own_call
from onnxscope.runtime.ort.user_sessions import source_of
from onnxscope.runtime.ort.user_values import Buffer, bound_to, copies, forget_bindings

Named = Iterable[tuple[str, Any]]


@dataclass(slots=True)
class Observed:
    """One call, with copies of its values."""

    session: Any
    location: Location | None
    inputs: Mapping[str, Value] = field(default_factory=dict)
    unread: Sequence[str] = ()
    outputs: Mapping[str, Value] = field(default_factory=dict)
    error: Exception | None = None


class Listener(Protocol):
    def heard(self, call: Observed) -> None: ...

    def missed(self, error: Exception) -> None:
        """A call could not be recorded. The program goes on as if nothing had listened."""


_listeners: tuple[Listener, ...] = ()
_originals: list[tuple[type, str, Any]] = []
_lock = threading.Lock()


def start_listening(listener: Listener) -> None:
    """Listeners may start and stop in any order. The first patches, and the last undoes it."""
    global _listeners
    with _lock:
        for owner, name, wrap in () if _listeners else _PATCHES:
            if original := vars(owner).get(name):
                _originals.append((owner, name, original))
                setattr(owner, name, wraps(original)(wrap(original)))
        _listeners = (*_listeners, listener)


def stop_listening(listener: Listener) -> None:
    global _listeners
    with _lock:
        _listeners = tuple(other for other in _listeners if other is not listener)
        if not _listeners:
            while _originals:
                setattr(*_originals.pop())
            forget_bindings()


def without_traceback(error: Exception) -> Exception:
    """A traceback would keep every local of the program's frames alive."""
    return copy.copy(error)


class _Watch:
    """One call in progress. No fault of its own reaches the program."""

    def __init__(self, session: Any, feeds: Callable[[], Named], depth: int) -> None:
        caller = sys._getframe(depth)
        self._listeners = () if is_own_call(caller) else _listeners
        if not self._listeners:
            return
        try:
            location = caller_location(frames_from(caller))
            self._call = Observed(session, location, *copies(feeds()))
        except Exception as problem:
            self._give_up(problem)

    def finish(self, outputs: Callable[[], Named] = tuple, error: Exception | None = None) -> None:
        if not self._listeners:
            return
        try:
            self._call.outputs = copies(outputs())[0]
            self._call.error = error and without_traceback(error)
            for listener in self._listeners:
                listener.heard(self._call)
        except Exception as problem:
            self._give_up(problem)

    def _give_up(self, problem: Exception) -> None:
        for listener in self._listeners:
            listener.missed(problem)
        self._listeners = ()


def _watched(
    session: Any,
    feeds: Callable[[], Named],
    call: Callable[[], Any],
    outputs: Callable[[Any], Named],
) -> Any:
    watch = _Watch(session, feeds, depth=3)
    try:
        result = call()
    except Exception as error:
        watch.finish(error=error)
        raise
    watch.finish(lambda: outputs(result))
    return result


def _named(session: Any, names: Sequence[str] | None, results: Iterable[Any]) -> Named:
    return zip(names or [output.name for output in session.get_outputs()], results, strict=False)


def _init(original: Any) -> Any:
    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        watch = _Watch(self, tuple, depth=2)
        try:
            original(self, *arguments, **keywords)
        except Exception as error:
            watch.finish(error=error)
            raise
        if not is_own_call(sys._getframe(1)):
            try:
                source_of(self, is_new=True)
            except OSError as problem:
                watch._give_up(problem)

    return __init__


def _run(original: Any) -> Any:
    def run(self: Any, output_names: Any, input_feed: Any, *rest: Any, **keywords: Any) -> Any:
        return _watched(
            self,
            lambda: input_feed.items(),
            lambda: original(self, output_names, input_feed, *rest, **keywords),
            lambda results: _named(self, output_names, results),
        )

    return run


def _run_with_ort_values(original: Any) -> Any:
    def run(
        self: Any, output_names: Any, input_dict_ort_values: Any, *rest: Any, **keywords: Any
    ) -> Any:
        return _watched(
            self,
            lambda: input_dict_ort_values.items(),
            lambda: original(self, output_names, input_dict_ort_values, *rest, **keywords),
            lambda results: _named(self, output_names, results),
        )

    return run


def _run_with_vectors(original: Any) -> Any:
    def run(
        self: Any,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> Any:
        return _watched(
            self,
            lambda: zip(feed_names, feeds, strict=False),
            lambda: original(
                self, run_options, feed_names, feeds, fetch_names, fetches, fetch_devices
            ),
            lambda _: zip(fetch_names, fetches, strict=False),
        )

    return run


def _run_with_binding(original: Any) -> Any:
    def run(self: Any, iobinding: Any, *rest: Any, **keywords: Any) -> Any:
        return _watched(
            self,
            lambda: bound_to(iobinding).inputs.items(),
            lambda: original(self, iobinding, *rest, **keywords),
            lambda _: zip(bound_to(iobinding).outputs, iobinding.get_outputs(), strict=True),
        )

    return run


def _run_async(original: Any) -> Any:
    def run(
        self: Any, output_names: Any, input_feed: Any, callback: Any, *rest: Any, **keywords: Any
    ) -> Any:
        watch = _Watch(self, lambda: input_feed.items(), depth=2)

        def done(results: Any, user_data: Any, message: str) -> Any:
            error = RuntimeError(message) if message else None
            watch.finish(lambda: _named(self, output_names, results), error)
            return callback(results, user_data, message)

        try:
            return original(self, output_names, input_feed, done, *rest, **keywords)
        except Exception as error:
            watch.finish(error=error)
            raise

    return run


def _noting(note: Callable[..., object]) -> Callable[[Any], Any]:
    """Wrap a method of IOBinding, so that `note` follows each call that succeeds."""

    def wrap(original: Any) -> Any:
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            result = original(self, *arguments, **keywords)
            if _listeners:
                note(bound_to(self), *arguments, **keywords)
            return result

        return method

    return wrap


def _note_buffer(
    bound: Any,
    name: str,
    device_type: str,
    device_id: int,
    element_type: Any,
    shape: Any,
    buffer_ptr: int,
) -> None:
    bound.inputs[name] = Buffer(device_type, element_type, tuple(map(int, shape)), buffer_ptr)


_note_output = _noting(lambda bound, name, *_, **__: bound.outputs.setdefault(name))
_PATCHES: tuple[tuple[type, str, Callable[[Any], Any]], ...] = (
    (ort.InferenceSession, "__init__", _init),
    (Session, "run", _run),
    (Session, "run_async", _run_async),
    (Session, "run_with_ort_values", _run_with_ort_values),
    (Session, "run_with_ortvaluevector", _run_with_vectors),
    (Session, "run_with_iobinding", _run_with_binding),
    (ort.IOBinding, "bind_input", _noting(_note_buffer)),
    (
        ort.IOBinding,
        "bind_cpu_input",
        _noting(lambda bound, name, arr_on_cpu: bound.inputs.update({name: arr_on_cpu})),
    ),
    (
        ort.IOBinding,
        "bind_ortvalue_input",
        _noting(lambda bound, name, ortvalue: bound.inputs.update({name: ortvalue})),
    ),
    (ort.IOBinding, "bind_output", _note_output),
    (ort.IOBinding, "bind_ortvalue_output", _note_output),
    (ort.IOBinding, "clear_binding_inputs", _noting(lambda bound: bound.inputs.clear())),
    (ort.IOBinding, "clear_binding_outputs", _noting(lambda bound: bound.outputs.clear())),
)
