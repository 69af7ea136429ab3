"""The libraries and the machine behind a run."""

import os
import platform
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from onnxscope.runtime.options import CPU, LEVELS, Options

# Options that name a file or an address belong to one machine, and could write over a reader's file.
_LOCAL_OPTION = re.compile("path|dir|file|lib|prefix|config|dump|stream|external", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"[\w.,:+ -]*", re.ASCII)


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
        "provider_options": {
            name: kept for name, own in options.providers if (kept := _portable(own))
        },
        "optimization": options.optimization,
        "threads": options.threads,
        "custom_ops": [Path(library).name for library in options.custom_ops],
    }


def options_like(environment: Mapping[str, Any]) -> Options:
    """The nearest options that work on this machine. A file never gets to name a library."""
    available = onnxruntime.get_available_providers()
    providers = [name for name in environment.get("providers", ()) if name in available]
    kept = environment.get("provider_options", {})
    level, threads = environment.get("optimization"), int(environment.get("threads", 0))
    return Options(
        providers=tuple((name, _portable(kept.get(name, {}))) for name in providers or [CPU]),
        optimization=level if level in LEVELS else "none",
        threads=threads if 0 <= threads <= (os.cpu_count() or 1) else 0,
        isolate=True,  # The model may have been sent because it crashes.
    )


def _portable(settings: Mapping[str, Any]) -> dict[str, str]:
    texts = {key: str(value) for key, value in settings.items() if not _LOCAL_OPTION.search(key)}
    return {key: text for key, text in texts.items() if _PLAIN_VALUE.fullmatch(text)}
