"""The one way to run a model: in this process, or in a worker."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from onnxscope.graph import Graph
from onnxscope.graph.io import MissingWeightError
from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.memory import is_heavy, require_room_for_session, weights_fit
from onnxscope.runtime.options import Options
from onnxscope.runtime.ort.isolation import IsolatedSession
from onnxscope.runtime.ort.session import Job, Session
from onnxscope.transforms import runnable_model

if TYPE_CHECKING:
    from onnxscope.runtime.capture.segmented_session import SegmentedSession

AnySession = Session | IsolatedSession


def open_session(job: Job) -> AnySession:
    return IsolatedSession(job) if job.options.isolate else Session(job)


def fits_in_one_session(graph: Graph, options: Options) -> bool:
    """Whether all the weights fit in memory at once, and in the budget if the user gave one."""
    return weights_fit(graph.stored_bytes, options.given_memory)


def open_model(
    graph: Graph, options: Options, *, optimized_path: str | None = None, profile: bool = False
) -> "AnySession | SegmentedSession":
    """A session on the whole model, untouched. Raises ExecutionError if it does not load.

    Without optimization, a model that does not fit in one session is run in segments, unless
    it is to be profiled.
    """
    if options.optimization == "none" and not profile and not fits_in_one_session(graph, options):
        from onnxscope.runtime.capture.segmented_session import SegmentedSession  # It calls this.

        return SegmentedSession(graph, options)
    require_room_for_session(graph)
    # A saved graph would refer to the mapped files, from another folder.
    mapped = not optimized_path and (options.isolate or is_heavy(graph))
    try:
        runnable = runnable_model(graph, mapped=mapped)
    except MissingWeightError as error:
        raise ExecutionError("graph", str(error)) from None
    options = replace(options, isolate=True) if runnable.files else options
    return open_session(Job(runnable, options, profile=profile, optimized_path=optimized_path))


def run_untouched(graph: Graph, feeds: Mapping[str, Value], options: Options) -> dict[str, Value]:
    """The model's outputs, as a user's own session gives them. Raises ExecutionError."""
    session = open_model(graph, options)
    return dict(zip(session.names, session.run(feeds), strict=True))
