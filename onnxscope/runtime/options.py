"""The options that everything which runs a model shares."""

from __future__ import annotations

import inspect
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from onnxscope.errors import OnnxscopeError, did_you_mean
from onnxscope.runtime.memory import free_memory

CPU = "CPUExecutionProvider"
LEVEL_NAMES = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
LEVELS = tuple(LEVEL_NAMES)
LIBRARY = "library"  # The option that makes a provider a plugin, by naming its file.
# These run a kernel for each node. The others compile a graph, anew for each segment of a capture.
_KERNEL_PROVIDERS = {
    "CPU",
    "CUDA",
    "ROCM",
    "Dml",
    "Xnnpack",
    "WebGpu",
    "Js",
    "Azure",
    "ACL",
    "CANN",
}
DEFAULT_SHARE_OF_FREE_MEMORY = 0.25
# Past this, touching fresh pages costs about as much as replaying does. Weights count against it.
_MOST_DEFAULT_BYTES, _LEAST_DEFAULT_BYTES = 1_000_000_000, 256_000_000

Provider = str | tuple[str, Mapping[str, Any]]
Providers = Provider | Sequence[Provider]
PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Function = TypeVar("Function", bound=Callable[..., Any])

_LEVEL_ALIASES = {"disable_all": "none", "disabled": "none", "off": "none", "default": "all"}
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


class RunOptions(TypedDict, total=False):
    """
    Run options:
        providers: Execution providers, as names such as "cuda" or as `(name, settings)` pairs.
            The default is those of the given run or session, or else the CPU.
        optimization: onnxruntime's level: "none", "basic", "extended", "layout" or "all". The
            default is that of the given session, or else "none".
        memory: The budget for captured values, in bytes or as text such as "256MB".
        isolate: Run onnxruntime in a worker process, so that a native crash is a finding.
        custom_ops: The paths of custom op libraries.
        progress: True or False forces the progress bar on or off.
        threads: The threads for each kernel. The default is onnxruntime's.
    """

    providers: Providers | None
    optimization: Any
    memory: int | str | None
    isolate: bool
    custom_ops: Paths | None
    progress: bool | None
    threads: int | None


def with_run_options(function: Function) -> Function:
    """Spell out a function's `**options` in the signature and the docstring that `help` shows.

    The function is not wrapped, so calls, tracebacks and type checkers see it as it is written.
    """
    signature = inspect.signature(function)
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if name == "isolate" else None,
            annotation=annotation.__forward_arg__,
        )
        for name, annotation in RunOptions.__annotations__.items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *shared])
    text, returns, rest = (inspect.getdoc(function) or "").partition("\n\nReturns:")
    function.__doc__ = f"{text}\n\n{inspect.getdoc(RunOptions)}{returns}{rest}"
    return function


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The options, checked. `threads` 0 is onnxruntime's default.

    `given_memory` stays what the user asked for when a job divides `memory` among its runs.
    """

    providers: tuple[tuple[str, Mapping[str, Any]], ...] = ((CPU, {}),)
    optimization: str = "none"
    memory: int | None = None
    given_memory: int | None = None
    isolate: bool = False
    custom_ops: tuple[str, ...] = ()
    progress: bool | None = None
    threads: int = 0
    disabled_optimizers: tuple[str, ...] = ()

    @classmethod
    def of(cls, **given: Unpack[RunOptions]) -> Options:
        for name in given.keys() - RunOptions.__annotations__.keys():
            hint = did_you_mean(name, RunOptions.__annotations__)
            raise TypeError(f"There is no option {name!r}.{hint}")
        memory, threads = given.get("memory"), given.get("threads") or 0
        if not isinstance(threads, int) or threads < 0:
            raise OnnxscopeError(f"threads must be a positive number, not {threads!r}.")
        budget = None if memory is None else parse_size(memory)
        return cls(
            providers=_providers(given.get("providers")),
            optimization=_level(given.get("optimization")),
            memory=budget,
            given_memory=budget,
            isolate=given.get("isolate", False),
            custom_ops=_libraries(given.get("custom_ops")),
            progress=given.get("progress"),
            threads=threads,
        )

    @property
    def provider_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.providers)

    @property
    def compiles(self) -> bool:
        """Whether a provider compiles the graph, so that no tensor inside it can be seen."""
        names = {name.removesuffix("ExecutionProvider") for name in self.provider_names}
        return not names <= _KERNEL_PROVIDERS

    def budget(self, weights: int = 0) -> int:
        """The bytes for captured values and the running segment, in a model with these `weights`."""
        if self.memory is not None:
            return self.memory
        most = max(_MOST_DEFAULT_BYTES - weights, _LEAST_DEFAULT_BYTES)
        return min(int(DEFAULT_SHARE_OF_FREE_MEMORY * free_memory()), most)


def parse_size(size: int | float | str) -> int:
    """Bytes, from a number or from text such as `256MB` or `1.5 GiB`."""
    match = _SIZE.fullmatch(f"{size:f}" if isinstance(size, float) else str(size))
    if not match:
        raise OnnxscopeError(f"{size!r} is not a size. Give bytes, or text such as '256MB'.")
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _level(level: Any) -> str:
    name = str(getattr(level, "name", level)).lower().removeprefix("ort_").removeprefix("enable_")
    name = _LEVEL_ALIASES.get(name, name)
    if name not in LEVELS:
        raise OnnxscopeError(f"optimization must be one of {', '.join(LEVELS)}, not {level!r}.")
    return name


def provider_pairs(given: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each provider's name as it was given, with its options."""
    is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)
    listed = [given] if isinstance(given, str) or is_pair else given
    pairs = [(item, {}) if isinstance(item, str) else (item[0], dict(item[1])) for item in listed]
    for _, settings in pairs:
        if LIBRARY in settings:
            settings[LIBRARY] = str(Path(settings[LIBRARY]).expanduser().absolute())
    return pairs


def _providers(given: Any) -> tuple[tuple[str, Mapping[str, Any]], ...]:
    if not given:
        return ((CPU, {}),)
    # It imports onnxruntime, and this module too.
    from onnxscope.runtime.ort.providers import (
        available_providers,
        plugin_libraries,
        register_plugin,
    )

    chosen = []
    for name, settings in provider_pairs(given):
        if LIBRARY in settings:
            register_plugin(settings[LIBRARY])
        available = available_providers()
        spellings = {known.lower(): known for known in available}
        full = spellings.get(name.lower()) or spellings.get(f"{name.lower()}executionprovider")
        if full is None and LIBRARY in settings:
            raise OnnxscopeError(
                f"{Path(settings[LIBRARY]).name!r} was loaded, but offers no provider {name!r} "
                "for this machine's hardware. A plugin offers one only for a device that it "
                f"supports. This onnxruntime has {', '.join(available)}."
            )
        if full is None:
            gpu = " Install onnxruntime-gpu in its place." if "cuda" in name.lower() else ""
            raise OnnxscopeError(
                f"The provider {name!r} is not available. "
                f"This onnxruntime has {', '.join(available)}.{gpu}"
            )
        if full == CPU and settings:  # It accepts any option, so a slip would pass unseen.
            keys = ", ".join(map(repr, settings))
            warnings.warn(
                f"onnxruntime's CPU provider has no options, and ignores {keys}.", stacklevel=1
            )
        # A plugin that the user has loaded must be loaded again in a worker.
        library = plugin_libraries().get(full) if full != CPU else None
        chosen.append((full, {LIBRARY: library, **settings} if library else settings))
    return tuple(chosen)


def _libraries(given: Paths | None) -> tuple[str, ...]:
    paths = [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given or ()))
    for path in paths:
        if not path.is_file():
            raise OnnxscopeError(f"The custom op library {str(path)!r} does not exist.")
    return tuple(str(path.absolute()) for path in paths)
