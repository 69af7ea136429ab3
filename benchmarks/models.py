"""The benchmarks' models and inputs. What is not a test fixture is kept in a cache folder."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support import downloads
from tests.support.models import EXPORTS, FIXTURES, export_path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onnxscope-benchmarks"


def model_path(name: str) -> Path:
    if name in EXPORTS:
        return export_path(name)
    if name.startswith("resnet18"):
        return resnet18_folder() / f"{name}.onnx"
    if name != "llama80":
        return downloads.full_size_path(name)
    path = _cached("llama80.onnx")
    if not path.exists():  # In another process, so that torch stays out of the measured one.
        subprocess.run([sys.executable, "-m", "benchmarks.export_llama80", path], check=True)
    return path


def inputs_path(name: str, which: str = "inputs") -> Path:
    if name in EXPORTS:
        return FIXTURES / "models" / f"{name}.{which}.npz"
    if name.startswith("resnet18"):
        return resnet18_folder() / f"resnet18.{which}.npz"
    if name == "llama80":
        return inputs_path("gpt2", which)  # The same two inputs, and the same vocabulary.
    path = _cached(f"{name}.{which}.npz")
    np.savez(path, **downloads.full_size_inputs(name, which))
    return path


def resnet18_folder() -> Path:
    """The files that `export_resnet18` writes."""
    folder = _cached("resnet18")
    if not (folder / "resnet18_unnormalized.onnx").exists():  # It is written last.
        subprocess.run([sys.executable, "-m", "benchmarks.export_resnet18", folder], check=True)
    return folder


def minilm_inputs_path(batch: int, length: int) -> Path:
    path = _cached(f"minilm.{batch}x{length}.npz")
    np.savez(path, **downloads.minilm_inputs(np.random.default_rng(0), batch, length))
    return path


def _cached(filename: str) -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    return CACHE / filename
