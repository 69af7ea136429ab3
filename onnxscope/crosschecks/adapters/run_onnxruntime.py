"""Runs an ONNX model in onnxruntime. It needs only numpy and onnxruntime, of any version.

Usage: python run_onnxruntime.py SETTINGS MODEL INPUTS.npz OUTPUTS.npz. The outputs are written in
the model's order. SETTINGS is JSON, with any of "providers" (pairs of a name and its options),
"level" and "custom_ops". Given only that, it prints the version.
"""

import json
import os
import sys
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort


def open_session(
    model: str, providers: Any = (("CPU", {}),), level: str = "ORT_ENABLE_ALL", custom_ops: Any = ()
) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    for library in custom_ops:
        options.register_custom_ops_library(library)
    chosen = [(full_name(name, settings), settings) for name, settings in providers]
    if any(word in name for name, _ in chosen for word in ("CUDA", "Tensor")):
        getattr(ort, "preload_dlls", lambda: None)()  # It is new in 1.21.
    has_plugin = any("library" in settings for _, settings in chosen)
    for name, settings in chosen if has_plugin else ():
        devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
        own = {key: value for key, value in settings.items() if key != "library"}
        options.add_provider_for_devices(devices[:1], own)
    session = ort.InferenceSession(
        model, options, None if has_plugin else chosen, enable_fallback=0
    )
    session.disable_fallback()
    for name in {name for name, _ in chosen} - set(session.get_providers()):
        sys.exit(f"The provider {name} could not be started.")
    return session


def full_name(name: str, settings: Any) -> str:
    known = ort.get_available_providers()
    if "library" in settings:
        ort.register_execution_provider_library(name, settings["library"])
        known = [device.ep_name for device in ort.get_ep_devices()]
    for full in known:
        if full.lower() in (name.lower(), f"{name.lower()}executionprovider"):
            return str(full)
    sys.exit(f"The provider {name} is not available. This onnxruntime has {', '.join(known)}.")


def as_array(value: Any) -> Any:
    """A ZipMap's rows get a column for each label, in sorted order. Other lists are left out."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return np.array([[row[label] for label in sorted(row)] for row in value], np.float32)
    if not isinstance(value, np.ndarray):
        return np.array(None)
    return value.astype(str) if value.dtype == object else value


def main(settings: str, model: str, inputs: str, outputs: str) -> None:
    session = open_session(model, **json.loads(settings))
    np.savez(outputs, *map(as_array, session.run(None, dict(np.load(inputs)))))


if __name__ == "__main__":
    ort.disable_telemetry_events()
    main(*sys.argv[1:]) if sys.argv[2:] else print(ort.__version__)
