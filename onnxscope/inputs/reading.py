"""Inputs, from wherever they are kept, as a dict of values that we own."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.errors import InputError
from onnxscope.graph import Graph
from onnxscope.inputs.values import Value, own_copy

InputsLike = Mapping[str, Any] | str | os.PathLike[str]


def read_inputs(inputs: InputsLike, graph: Graph) -> dict[str, Value]:
    """Read-only copies of the inputs, by name. They are not checked against the model."""
    if isinstance(inputs, str | os.PathLike):
        inputs = _read_npz(Path(inputs))
    if not isinstance(inputs, Mapping):
        raise InputError(f"Inputs are a mapping of names to arrays, not {type(inputs).__name__}.")
    declared = graph.declarations
    return {name: own_copy(value, declared.get(name), name) for name, value in inputs.items()}


def _read_npz(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except FileNotFoundError:
        raise InputError(f"The inputs {str(path)!r} do not exist.") from None
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {str(path)!r} as an .npz archive: {error}") from error
