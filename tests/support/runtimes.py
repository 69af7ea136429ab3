"""Other runtimes, each installed on first use in an environment of its own, outside the repository.

Mark their tests `network`. OpenVINO is installed without its telemetry package.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onnxscope-runtimes"
OPENVINO = ("openvino==2026.5.1", "numpy")
OLD_ONNXRUNTIME = ("onnxruntime==1.17.3", "numpy<2")
OPENVINO_PLUGIN = ("onnxruntime-ep-openvino==1.8.1",)
NEW_TOKENIZERS = ("tokenizers==1.0.1",)  # A fresh install gets it; transformers holds ours back.
ONNXRUNTIME_WEB = "onnxruntime-web@1.31.1"


def environment_with(requirements):
    """A virtual environment that has these packages and none of their dependencies."""

    def install(folder):
        venv.create(folder, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
        subprocess.run([*pip, "--quiet", "--no-deps", "--no-compile", *requirements], check=True)

    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return _cached(f"{requirements[0].replace('==', '-')}-{python}", install)


def node_modules_with(package):
    def install(folder):
        flags = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder]
        subprocess.run(["npm", "install", "--silent", *flags, package], check=True)

    return _cached(package, install) / "node_modules"


def _cached(name, install):
    folder = CACHE / name
    if not (folder / ".installed").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        install(folder)
        (folder / ".installed").touch()
    return folder
