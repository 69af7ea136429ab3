"""The libraries and the machine behind a run."""

import os
import platform
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from onnxscope.runtime.options import CPU, LEVELS, Options


def environment_of(options: Options | None) -> dict[str, Any]:
    """JSON that names no user, host or folder. Without `options`, nothing was run."""
    found: dict[str, Any] = {
        "onnxscope": import_module("onnxscope").__version__,  # It is above every layer.
        "onnxruntime": onnxruntime.__version__,
        "onnx": onnx.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    if options is None:
        return found
    return found | {
        "providers": list(options.provider_names),
        "optimization": options.optimization,
        "threads": options.threads,
        "custom_ops": [Path(library).name for library in options.custom_ops],
    }


def options_like(environment: Mapping[str, Any]) -> Options:
    """The nearest options that work on this machine. A file never gets to name a library."""
    available = onnxruntime.get_available_providers()
    providers = [name for name in environment.get("providers", ()) if name in available]
    level, threads = environment.get("optimization"), int(environment.get("threads", 0))
    return Options(
        providers=tuple((name, {}) for name in providers or [CPU]),
        optimization=level if level in LEVELS else "none",
        threads=threads if 0 <= threads <= (os.cpu_count() or 1) else 0,
        isolate=True,  # The model may have been sent because it crashes.
    )
