"""Starts execution providers, and tells their own troubles from a model's."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

from onnxscope.errors import OnnxscopeError
from onnxscope.runtime.options import CPU, LIBRARY
from onnxscope.runtime.ort.messages import clean
from onnxscope.transforms import OLD_IR_VERSION, no_nodes

Providers = Sequence[tuple[str, Mapping[str, Any]]]

_USES_CUDA = re.compile("CUDA|Tensorrt|TensorRT")
_LOG_PREFIX = re.compile(r"\x1b\[[\d;]*m|\d{4}-\d\d-\d\d \S+ \[[A-Z]:[^\]]*\] ")
_ANY_OPSET = {"": 13}
_started: set[str] = set()


def new_session(model: bytes, settings: Any, providers: Providers, **more: Any) -> Any:
    """An InferenceSession on these providers. It raises whatever onnxruntime does."""
    built_in: Providers | None = providers
    # A plugin is chosen by its device, and then all must be.
    if any(LIBRARY in options for _, options in providers):
        built_in = None
        for name, options in providers:
            devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
            own = {key: str(value) for key, value in options.items() if key != LIBRARY}
            settings.add_provider_for_devices(devices[:1], own)
    # A retry on another provider would print to standard output.
    return ort.InferenceSession(model, settings, built_in, enable_fallback=0, **more)


def require_providers(providers: Providers) -> None:
    """Raise OnnxscopeError, with onnxruntime's reason, unless they run a model that has no nodes."""
    if list(providers) == [(CPU, {})] or repr(providers) in _started:
        return
    for _, options in providers:
        if LIBRARY in options:
            register_plugin(options[LIBRARY])
    names, error = [name for name, _ in providers], ""
    with _logged() as log:
        try:
            if any(map(_USES_CUDA.search, names)):
                _preload_cuda()
            model = no_nodes(OLD_IR_VERSION, _ANY_OPSET).model
            running = new_session(model, ort.SessionOptions(), providers).get_providers()
        except Exception as raised:  # onnxruntime's exceptions share no other base.
            running, error = [CPU], str(raised)
    failed = [name for name in names if name not in running]
    if failed or error:
        said = " ".join(_LOG_PREFIX.sub("", f"{error} {log[0]}").split())
        reason = clean(said) if said else "onnxruntime gives no reason"
        raise OnnxscopeError(
            f"The provider {(failed or names)[0]!r} could not be started: {reason}"
        )
    _started.add(repr(providers))


def register_plugin(library: str) -> None:
    """Load a plugin's providers, once in this process."""
    if any(
        Path(known).resolve() == Path(library).resolve() for known in plugin_libraries().values()
    ):
        return
    try:
        ort.register_execution_provider_library(f"onnxscope {library}", library)
    except Exception as error:
        problem = clean(str(error))
        raise OnnxscopeError(f"Cannot load the provider in {library!r}: {problem}") from None


def plugin_libraries() -> dict[str, str]:
    """The file of each plugin provider that has been loaded, and has a device."""
    found = {
        device.ep_name: device.ep_metadata.get("library_path") for device in ort.get_ep_devices()
    }
    return {name: library for name, library in found.items() if library}


def available_providers() -> list[str]:
    return list(dict.fromkeys([*ort.get_available_providers(), *plugin_libraries()]))


@cache
def _preload_cuda() -> None:
    """CUDA and cuDNN from pip are not on the library path. This prints what it cannot find."""
    with redirect_stdout(sys.stderr):
        ort.preload_dlls()


@contextmanager
def _logged() -> Iterator[list[str]]:
    """Why a provider did not start is only written to the process's standard error."""
    texts: list[str] = []
    saved = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield texts
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            log.seek(0)
            texts.append(log.read().decode(errors="replace").replace("\0", ""))
