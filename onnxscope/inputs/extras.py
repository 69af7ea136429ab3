"""The optional libraries that read real data. Each loads on first use."""

from importlib import import_module
from typing import Any

from onnxscope.errors import InputError

# For each module: what needs it, and the extra that installs it.
_EXTRAS = {
    "PIL": ("an image", "images"),
    "tokenizers": ("text", "text"),
    "soundfile": ("audio", "audio"),
    "transformers": ("audio as a spectrogram", "spectrograms"),
}


class SetupError(InputError):
    """A missing library, or a choice that the user has not made. It holds for every sample."""


def library(module: str) -> Any:
    """The module, or an error with the command that installs it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError:
        what, extra = _EXTRAS[package]
        raise SetupError(
            f"Reading {what} needs {package}. Install it with: pip install 'onnxscope[{extra}]'"
        ) from None
