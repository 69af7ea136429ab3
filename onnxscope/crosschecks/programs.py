"""Another runtime as a black box: a program that takes a model and its inputs."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil

from onnxscope.display import join_words
from onnxscope.errors import OnnxscopeError, did_you_mean
from onnxscope.graph import Graph
from onnxscope.graph.io import temporary_folder, temporary_space, user_path, write_model
from onnxscope.runtime import signal_text
from onnxscope.runtime.ort import VERSION
from onnxscope.verification import Array

# By name: the adapter, and how to get the runtime.
RUNTIMES = {
    "openvino": ("run_openvino.py", "pip install --no-deps openvino"),
    "tract": ("run_tract.py", "pip install tract"),
    "onnxruntime": ("run_onnxruntime.py", "pip install onnxruntime"),
    "onnxruntime-web": ("run_onnxruntime_web.py", "npm install onnxruntime-web"),
}
MODEL, INPUTS, OUTPUTS = "model.onnx", "inputs.npz", "outputs.npz"
_FILES = {"{model}": MODEL, "{inputs}": INPUTS, "{outputs}": OUTPUTS}
_ADAPTERS = Path(__file__).with_name("adapters")
# A shell reports a signal as 128 and its number. Rust exits with 101 after a panic.
_SIGNALED, _MOST_SIGNALS, _PANIC = 128, 32, 101
_CRASH_WORDS = re.compile(r"panicked at|PanicException|RuntimeError: (Aborted|memory access)")
_NOISE = re.compile(
    r"\x1b\[[\d;]*m|^Traceback \(most recent call last\):\n(?:[ \t].*\n)*|^Stack backtrace:(?s:.*)"
    r"|^Exception from \S+:\d+:$|^note: run with `RUST_BACKTRACE.*|^\d{4}-\d\d-\d\d \S+ \[[WI]:.*",
    re.MULTILINE,
)
_LOG_BYTES, _LONGEST_MESSAGE = 1 << 16, 700
_START_SECONDS = 60.0

Ending = Literal["ran", "refused", "crashed", "hung"]


@dataclass(frozen=True, slots=True)
class Reply:
    """What one call gave. `outputs` is None if the program wrote none."""

    ending: Ending
    seconds: float
    status: int = 0
    message: str = ""
    outputs: Mapping[str, Array] | None = field(default=None, repr=False)

    @property
    def brief(self) -> str:
        """The message, without its middle if it is long."""
        text = self.message
        if len(text) <= _LONGEST_MESSAGE:
            return text
        return f"{text[: _LONGEST_MESSAGE // 3]} … {text[-_LONGEST_MESSAGE * 2 // 3 :]}"

    @property
    def signal(self) -> int | None:
        number = -self.status if self.status < 0 else self.status - _SIGNALED
        return number if 0 < number < _MOST_SIGNALS else None

    @property
    def death(self) -> str:
        """How the process ended, in words."""
        if self.signal:
            return signal_text(self.signal)
        return f"the process exited with status {self.status}"


@dataclass(frozen=True, slots=True)
class Program:
    """`words` are its command, with the three placeholders. Ours have an `adapter`."""

    name: str
    version: str | None
    words: tuple[str, ...]
    adapter: Path | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name

    @property
    def label(self) -> str:
        """Its name in a sentence, in which a bare "onnxruntime" is the reference."""
        if self.name != "onnxruntime":
            return self.name
        return "the optimized onnxruntime" if self.version == VERSION else str(self)

    def call(self, graph: Graph, feeds: Mapping[str, Array], seconds: float) -> Reply:
        with temporary_folder() as folder:
            with temporary_space():
                write_case(folder, graph, feeds)
            return self.call_on(folder, seconds, folder / OUTPUTS)

    def call_on(self, folder: Path, seconds: float, written: Path) -> Reply:
        """Run it on the files that `write_case` wrote. Its outputs go to `written`."""
        paths = {mark: str(folder.absolute() / name) for mark, name in _FILES.items()}
        start = time.monotonic()
        status, said = _execute(self.filled({**paths, "{outputs}": str(written)}), seconds)
        taken = time.monotonic() - start
        if status == 0:
            return Reply("ran", taken, outputs=self._read(written))
        message = _cleaned(said.replace(f"{folder.absolute()}{os.sep}", ""))
        if status is None:
            return Reply("hung", seconds, message=message)
        is_killed = not 0 < status <= _SIGNALED and status != 255  # `exit(-1)` gives 255.
        has_crashed = is_killed or status == _PANIC or _CRASH_WORDS.search(said)
        return Reply("crashed" if has_crashed else "refused", taken, status, message)

    def filled(self, paths: Mapping[str, str] = _FILES) -> list[str]:
        marks = re.compile("|".join(map(re.escape, paths)))
        return [marks.sub(lambda mark: paths[mark[0]], word) for word in self.words]

    def _read(self, path: Path) -> dict[str, Array] | None:
        if not path.exists() or not path.stat().st_size:
            return None
        outputs = {}
        try:
            with np.load(path, allow_pickle=False) as archive:
                for name in archive:
                    with suppress(ValueError):  # A sequence or a map, which numpy pickled.
                        value = archive[name]
                        outputs[name] = value.astype(object) if value.dtype.kind == "U" else value
        except (OSError, ValueError, TypeError, AttributeError, zipfile.BadZipFile) as error:
            raise OnnxscopeError(
                f"What {self.name} wrote to {{outputs}} is no .npz of arrays: {error}"
            ) from None
        return outputs


def write_case(folder: Path, graph: Graph, feeds: Mapping[str, Array]) -> None:
    write_model(graph, folder / MODEL)
    write_arrays(folder / INPUTS, feeds)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """`np.savez` would take a tensor named `file` for its own argument, and pickle text."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                plain = value.astype(str) if value.dtype.hasobject else value
                np.lib.format.write_array(entry, np.asarray(plain, order="C"), allow_pickle=False)


def adapter_for(
    runtime: str, python: str | os.PathLike[str] | None, settings: Mapping[str, Any]
) -> Program:
    """One of our adapters, once it has shown that it starts. `settings` are for onnxruntime."""
    if runtime not in RUNTIMES:
        raise OnnxscopeError(
            f"There is no runtime {runtime!r}.{did_you_mean(str(runtime), RUNTIMES)} The runtimes "
            f"are {join_words(RUNTIMES)}; any other can be given as a command."
        )
    script, install = RUNTIMES[runtime]
    words = [_interpreter(python), str(_ADAPTERS / script)]
    words += [json.dumps(settings)] if runtime == "onnxruntime" else []
    status, said = _execute(words, _START_SECONDS)
    if status != 0:
        lines = [line for line in said.splitlines() if re.match(r"[\w.]*Error\b", line)]
        reason = "it did not answer" if status is None else _cleaned("\n".join(lines) or said)
        raise OnnxscopeError(
            f"{runtime} cannot be started by {words[0]}: {reason.rstrip('.')}. Install it with "
            f"`{install}`, or name an environment that has it with --python."
        )
    version = next(iter(re.findall(r"^\d\S*$", said, re.MULTILINE)), None)
    providers = [f"on {name}" for name, _ in settings.get("providers", ())]
    name = " ".join([runtime, *providers[:1]]).removesuffix("ExecutionProvider")
    return Program(name, version, (*words, *_FILES), _ADAPTERS / script)


def command_for(command: str | Sequence[str | os.PathLike[str]]) -> Program:
    """A user's own program. A string is split into words, and no shell is involved."""
    try:
        # On Windows a backslash separates folders.
        escaped = command.replace("\\", "\\\\") if os.name == "nt" else command  # type: ignore[union-attr]
        words = shlex.split(escaped) if isinstance(escaped, str) else list(map(str, command))
    except ValueError as error:
        raise OnnxscopeError(f"The command cannot be split into words: {error}.") from None
    if not any("{model}" in word for word in words):
        raise OnnxscopeError(
            'The command must say where the model goes, as in "PROGRAM {model} {inputs} {outputs}".'
        )
    is_interpreter = re.fullmatch(r"(python[\d.]*|node|bash|sh)(\.exe)?", Path(words[0]).name)
    script = next((word for word in words[1:] if Path(word).suffix and "{" not in word), words[0])
    return Program(Path(script if is_interpreter else words[0]).name, None, tuple(words))


def _interpreter(python: str | os.PathLike[str] | None) -> str:
    if python is None:
        return sys.executable
    path = user_path(python)
    for candidate in (path / "bin/python", path / "Scripts/python.exe", path / "python.exe", path):
        if found := shutil.which(candidate):
            return str(Path(found).absolute())  # Resolving its link would leave the environment.
    raise OnnxscopeError(f"{str(path)!r} is neither a Python nor an environment that has one.")


def _execute(words: Sequence[str], seconds: float) -> tuple[int | None, str]:
    """The exit status, or None if time ran out; and the end of its errors, or else of its output."""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0"}
    with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment
            )
        except OSError as error:
            raise OnnxscopeError(f"Cannot start {words[0]!r}: {error.strerror}.") from None
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            _stop(process)
        texts = []
        for log in (errors, output):
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
            texts.append(log.read().decode(errors="replace"))
    return status, "\n".join(texts) if status == 0 or not texts[0].strip() else texts[0]


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """A wrapper script leaves the work to its children, so they go too."""
    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        process.kill()
        process.wait()


def _cleaned(said: str) -> str:
    return " ".join(_NOISE.sub("", said).split())
