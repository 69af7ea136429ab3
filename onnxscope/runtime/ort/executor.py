"""The one way to run a model: in this process, or in a worker."""

from collections.abc import Mapping

from onnxscope.graph import Graph
from onnxscope.graph.io import MissingWeightError
from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.options import Options
from onnxscope.runtime.ort.isolation import IsolatedSession
from onnxscope.runtime.ort.session import Job, Session
from onnxscope.transforms import runnable_model

AnySession = Session | IsolatedSession


def open_session(job: Job) -> AnySession:
    return IsolatedSession(job) if job.options.isolate else Session(job)


def open_model(graph: Graph, options: Options, *, optimized_path: str | None = None) -> AnySession:
    """A session on the whole model, untouched. Raises ExecutionError if it does not load."""
    try:
        runnable = runnable_model(graph)
    except MissingWeightError as error:
        raise ExecutionError("graph", str(error)) from None
    return open_session(Job(runnable, options, optimized_path=optimized_path))


def run_untouched(graph: Graph, feeds: Mapping[str, Value], options: Options) -> dict[str, Value]:
    """The model's outputs, as a user's own session gives them. Raises ExecutionError."""
    session = open_model(graph, options)
    return dict(zip(session.names, session.run(feeds), strict=True))
