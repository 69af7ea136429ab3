"""A program's own InferenceSession: its model and its options.

This is the only place that reads a session's private attributes.
"""

import re
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime as ort
import psutil

from onnxscope.errors import ModelError
from onnxscope.graph import Graph, element_type, is_float, numpy_dtype
from onnxscope.graph import load as load_graph
from onnxscope.graph.io import SMALL_FILE_BYTES, WatchedFile, load_read
from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.options import Options, RunOptions
from onnxscope.runtime.ort.executor import run_untouched
from onnxscope.runtime.ort.ort_values import to_feed
from onnxscope.runtime.ort.session import FATAL_ONLY
from onnxscope.runtime.randomness import may_be_random

# These provider options are addresses, which mean nothing to a worker or to a later session.
_ADDRESSES = re.compile("compute_stream|external")
# A process's start is known to a second or so, and a file's time may be rounded to two.
_CLOCK_SLACK_SECONDS = 3
# Sizes for dynamic dims: one that is cheap, and one that survives a vision model's strides.
_PROBE_SIZES = (2, 32)
_MOST_PROBE_ELEMENTS = 4_000_000
# A second session with the same options gives the same bits, but for the order of threaded sums.
_PROBE_TOLERANCE = 1e-3

_sources: "WeakKeyDictionary[Any, SessionSource]" = WeakKeyDictionary()


class SessionSource:
    """The file or the bytes that a session was made from, as they were when it was first seen."""

    def __init__(self, session: Any, *, is_new: bool) -> None:
        path, self.data = (
            getattr(session, "_model_path", None),
            getattr(session, "_model_bytes", None),
        )
        self.path = Path(path).absolute() if path else None
        self.name = self.path.name if self.path else "model"
        self._file: WatchedFile | None = None
        self._is_certain = is_new or not path
        if self.path and self.path.is_file():
            self._file = WatchedFile(self.path)
            started = psutil.Process().create_time() - _CLOCK_SLACK_SECONDS
            self._is_certain |= self.path.stat().st_ctime < started
            if self._file.size <= SMALL_FILE_BYTES:  # A program may delete its temporary export.
                self.data = self.path.read_bytes()
        elif self.data and hasattr(session, "_model_meta"):
            self.name = session.get_modelmeta().graph_name or self.name
        self._graph: Graph | None = None

    @property
    def identity(self) -> object:
        """Equal for sessions of one model."""
        return (self.path, self._file and self._file.stamp) if self.path else self.data

    @property
    def needs_session(self) -> bool:
        """Whether only the session itself can tell if the file has changed since it was made."""
        return not self._is_certain

    def graph(self, session: Any = None) -> Graph:
        if self._graph is None:
            graph = self._load()
            if not self._is_certain and (difference := _difference(session, graph)):
                raise self._changed(f": {difference}")
            self._graph = graph
        return self._graph

    def require_unchanged(self) -> None:
        if self._file is None:
            return
        try:
            with self._file.unchanged():
                return
        except ModelError:
            raise (self._changed("") if self._file.path.exists() else self._gone()) from None

    def _load(self) -> Graph:
        if self.data is not None:
            return load_read(self.data, self.path)
        if self.path is None:
            raise ModelError(
                "This session does not say which model it was made from: it has neither "
                "`_model_path` nor `_model_bytes`. Pass the model's path instead."
            )
        if self.path.is_dir():
            raise ModelError(
                f"{str(self.path)!r} is a folder. An InferenceSession takes the model's own file."
            )
        if self._file is None:
            raise self._gone()
        self.require_unchanged()
        return load_graph(self.path)

    def _gone(self) -> ModelError:
        return ModelError(
            f"The session's model {str(self.path)!r} no longer exists: it was removed, or its path "
            "is relative to another folder. Keep the file, or pass the model itself."
        )

    def _changed(self, how: str) -> ModelError:
        return ModelError(
            f"{str(self.path)!r} has changed since the session was made{how}. "
            "Make the session again, or pass the path to look at the file as it is now."
        )


def source_of(session: Any, *, is_new: bool = False) -> SessionSource:
    """`is_new` says that the session was made just now, so the file is still the one it read."""
    if is_new or session not in _sources:
        _sources[session] = SessionSource(session, is_new=is_new)
    return _sources[session]


def graph_of(session: Any) -> Graph:
    """The session's model. Raises ModelError if its file is gone, or is no longer that model."""
    source = source_of(session)
    source.require_unchanged()
    return source.graph(session)


def has_loaded(session: Any) -> bool:
    """False for one whose constructor raised."""
    return hasattr(session, "_providers")


def run_options_of(session: Any) -> RunOptions:
    """Its providers, optimization level and threads."""
    settings = getattr(session, "_sess_options", None) or ort.SessionOptions()
    options = RunOptions(
        optimization=settings.graph_optimization_level.name,
        threads=max(settings.intra_op_num_threads, 0),
    )
    if has_loaded(session):
        given = session.get_provider_options()
        options["providers"] = [
            (name, {k: v for k, v in given.get(name, {}).items() if not _ADDRESSES.search(k)})
            for name in session.get_providers()
        ]
    return options


def _difference(session: Any, graph: Graph) -> str | None:
    """How the session differs from this model. It keeps no time, so only its behavior can tell."""
    if not has_loaded(session):
        return None
    for what, own, declared in (
        ("inputs", session.get_inputs(), graph.inputs),
        ("outputs", session.get_outputs(), graph.outputs),
    ):
        if {value.name for value in own} != {tensor.name for tensor in declared}:
            return f"their {what} have other names"
    if any(map(may_be_random, graph.walk())):
        return None
    quiet = ort.RunOptions()
    quiet.log_severity_level = FATAL_ONLY
    for feeds in filter(None, (_probe(graph, size) for size in _PROBE_SIZES)):
        try:
            expected = run_untouched(graph, feeds, Options.of(**run_options_of(session)))
        except ExecutionError:
            continue
        try:
            fed = {name: to_feed(value) for name, value in feeds.items()}
            actual = session.run(list(expected), fed, quiet)
        except Exception:  # onnxruntime's exceptions share no other base.
            is_exotic = any(
                getattr(v, "dtype", np.dtype(int)).isbuiltin == 2 for v in expected.values()
            )
            return None if is_exotic else "the file runs on inputs that the session refuses"
        is_same = all(map(_is_close, actual, expected.values()))
        return None if is_same else "they give different outputs for the same inputs"
    return None


def _probe(graph: Graph, size: int) -> dict[str, Value] | None:
    """Any inputs will do, since both sides get the same."""
    feeds, random = {}, np.random.default_rng(0)
    for tensor in graph.inputs:
        declared = tensor.declared
        if not declared or declared.kind != "tensor" or declared.dtype in (None, "string"):
            return None
        dims = enumerate((None,) if declared.shape is None else declared.shape)
        shape = [
            dim if isinstance(dim, int) and dim >= 0 else size if at else 1 for at, dim in dims
        ]
        if np.prod(shape, dtype=float) > _MOST_PROBE_ELEMENTS:
            return None
        values = random.uniform(0.1, 1, shape) if is_float(declared.dtype) else np.ones(shape)
        feeds[tensor.name] = np.asarray(values, numpy_dtype(element_type(declared.dtype)))
    return feeds


def _is_close(one: Value, other: Value) -> bool:
    if not isinstance(one, np.ndarray) or one.dtype.hasobject:
        return True
    if not isinstance(other, np.ndarray) or (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    one, other = one.astype(np.float64), other.astype(np.float64)
    scale = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, rtol=0, atol=_PROBE_TOLERANCE * scale, equal_nan=True)
