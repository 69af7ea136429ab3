"""An onnxruntime session in this process."""

import errno
import json
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import ValueType
from onnxscope.graph.io import FileArray, temporary_space
from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.options import CPU, LEVEL_NAMES, Options
from onnxscope.runtime.ort import ort_values
from onnxscope.runtime.ort.messages import clean
from onnxscope.runtime.ort.providers import new_session, require_providers
from onnxscope.transforms import PLACEHOLDER, Runnable

FATAL_ONLY = 4
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_arena_is_registered = False


@dataclass(frozen=True, slots=True)
class Job:
    """All that a session is made from. It can be sent to another process.

    A `segment` shares one memory arena with the others. A `lingering` one stays open while others
    run, so its threads must not spin. `optimized_path` gets the graph that onnxruntime really runs.
    """

    runnable: Runnable
    options: Options
    segment: bool = False
    lingering: bool = False
    profile: bool = False
    optimized_path: str | None = None


class Session:
    """Raises ExecutionError for a fault of the model, and OnnxscopeError for one of the options."""

    def __init__(self, job: Job) -> None:
        with temporary_space():
            self._profile_folder = tempfile.TemporaryDirectory() if job.profile else None
        settings = self._settings(job)
        require_providers(job.options.providers)
        try:
            self._session = new_session(
                job.runnable.model,
                settings,
                job.options.providers,
                disabled_optimizers=set(job.options.disabled_optimizers),
            )
        except Exception as error:  # onnxruntime's exceptions share no other base.
            raise ExecutionError("load", str(error)) from None
        for name in set(job.options.provider_names) - set(self._session.get_providers()):
            raise OnnxscopeError(f"The provider {name!r} is installed, but could not be started.")
        outputs = self._session.get_outputs()
        self.names: list[str] = [output.name for output in outputs]
        self.types: list[ValueType] = [ort_values.parse_type(output.type) for output in outputs]
        self._has_exotic_output = any(map(ort_values.is_exotic, set(self.types)))

    def run(self, feeds: Mapping[str, Value], *, brief: bool = False) -> list[Value]:
        """Every output, in the order of `names`. Ctrl-C stops it, unless it is known to be `brief`."""
        if brief:
            return self._run(feeds, None)
        stop = ort.RunOptions()
        return _interruptibly(lambda: self._run(feeds, stop), stop)

    def kernel_times(self) -> list[list[tuple[str, int]]]:
        """End profiling, and return for each run its kernels' names and microseconds."""
        runs: list[list[tuple[str, int]]] = [[]]
        with temporary_space():
            try:
                events = json.loads(Path(self._session.end_profiling()).read_bytes())
            except ValueError:  # onnxruntime does not notice a full disk.
                raise OSError(errno.ENOSPC, "the profile was cut short") from None
        for event in events:
            if event["name"] == "model_run":
                runs.append([])
            elif event["name"].endswith("_kernel_time"):
                runs[-1].append((event["name"], event["dur"]))
        return runs[:-1]

    def _run(self, feeds: Mapping[str, Value], stop: Any) -> list[Value]:
        try:
            if self._has_exotic_output:
                return self._run_with_ort_values(feeds, stop)
            fed = {name: ort_values.to_feed(value) for name, value in feeds.items()}
            return self._session.run(self.names, fed, stop)
        except Exception as error:
            raise ExecutionError("run", str(error)) from None

    def _run_with_ort_values(self, feeds: Mapping[str, Value], stop: Any) -> list[Value]:
        types = {i.name: ort_values.parse_type(i.type) for i in self._session.get_inputs()}
        fed = {
            name: ort_values.to_ort_value(value, types.get(name))
            for name, value in feeds.items()
            if value is not None
        }
        results = self._session.run_with_ort_values(self.names, fed, stop)
        return [ort_values.from_ort_value(*pair) for pair in zip(results, self.types, strict=True)]

    def _settings(self, job: Job) -> Any:
        settings, options = ort.SessionOptions(), job.options
        settings.log_severity_level = FATAL_ONLY
        settings.intra_op_num_threads = options.threads
        settings.graph_optimization_level = getattr(
            ort.GraphOptimizationLevel, LEVEL_NAMES[options.optimization]
        )
        if job.segment:
            settings.enable_mem_pattern = False
            settings.enable_cpu_mem_arena = False
            if _arena_is_registered or renew_arena():
                settings.add_session_config_entry("session.use_env_allocators", "1")
        if job.lingering:
            settings.add_session_config_entry("session.force_spinning_stop", "1")
        if self._profile_folder:
            settings.enable_profiling = True
            settings.profile_file_prefix = str(Path(self._profile_folder.name, "profile"))
        if job.optimized_path:
            settings.optimized_model_filepath = job.optimized_path
        for library in options.custom_ops:
            try:
                settings.register_custom_ops_library(library)
            except Exception as error:
                problem = clean(str(error))
                raise OnnxscopeError(
                    f"Cannot load the custom ops in {library!r}: {problem}"
                ) from None
        self._hand_over_weights(job, settings)
        return settings

    def _hand_over_weights(self, job: Job, settings: Any) -> None:
        weights = job.runnable.weights
        if job.runnable.folder:
            settings.add_session_config_entry(_DATA_FOLDER, job.runnable.folder)
        arrays = (w.read() if isinstance(w, FileArray) else w for w in weights.values())
        # onnxruntime refers to these for as long as the session lives.
        self._weights = list(map(ort_values.to_ort_value, arrays))
        if not weights:
            return
        if (
            job.segment
            and job.options.optimization == "none"
            and job.options.provider_names == (CPU,)
        ):
            # Sharing saves a copy, but an optimizer would read the placeholder instead.
            settings.add_session_config_entry(_DATA_FOLDER, str(PLACEHOLDER.parent))
            for name, value in zip(weights, self._weights, strict=True):
                settings.add_initializer(name, value)
        else:
            settings.add_external_initializers(list(weights), self._weights)


def renew_arena() -> bool:
    """Give later segments a new arena. The old one is freed with the last value in it.

    Sharing one arena halves the time of a capture, since fresh pages are slow to touch.
    """
    global _arena_is_registered
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    with suppress(Exception):  # Some versions refuse to replace one.
        ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))
        _arena_is_registered = True
    return _arena_is_registered


def _interruptibly(work: Callable[[], list[Value]], stop: Any) -> list[Value]:
    """Python sees Ctrl-C only between native calls, so wait here while a thread makes the call."""
    outcome: list[Any] = []
    done = threading.Event()

    def call() -> None:
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)
        finally:
            done.set()

    try:
        threading.Thread(target=call, daemon=True).start()
        while not done.wait(0.1):
            pass
    except BaseException:
        stop.terminate = True
        done.wait(1)  # A running kernel finishes first.
        raise
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    return outcome.pop()
