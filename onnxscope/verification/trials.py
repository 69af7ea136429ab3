"""The one verifier: it applies a fix, and runs the whole model as its user would."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from onnxscope.findings import Edit, Fix
from onnxscope.graph import Graph
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError, Options, open_model
from onnxscope.runtime.ort import AnySession
from onnxscope.transforms import Feeds, apply_edits

Outputs = Mapping[str, Value]
Check = Callable[[Outputs], bool]
RUNS = "the model runs"


class Trials:
    """Runs of one model, untouched, with and without edits. `options` say how it is optimised."""

    def __init__(self, graph: Graph, feeds: Feeds, options: Options) -> None:
        self.graph, self.feeds, self.options = graph, feeds, options
        self._session: AnySession | ExecutionError | None = None

    def outputs(self, edits: Sequence[Edit] = ()) -> dict[str, Value]:
        """Raises ExecutionError."""
        return next(iter(self.repeated(edits, 1)))

    def repeated(self, edits: Sequence[Edit], times: int) -> list[dict[str, Value]]:
        """The outputs of several runs of one session."""
        graph, feeds = apply_edits(self.graph, self.feeds, edits)
        session = self._own_session() if graph is self.graph else open_model(graph, self.options)
        return [dict(zip(session.names, session.run(feeds), strict=True)) for _ in range(times)]

    def passes(self, edits: Sequence[Edit], check: Check | None = None) -> bool:
        try:
            outputs = self.outputs(edits)
        except ExecutionError:
            return False
        return check is None or check(outputs)

    def first_that_works(
        self, fixes: Iterable[Fix], check: Check | None = None, outcome: str = RUNS
    ) -> Fix | None:
        for fix in fixes:
            if fix.edits and self.passes(fix.edits, check):
                return replace(fix, verified=True, outcome=outcome)
        return None

    def verify(self, fix: Fix, check: Check | None = None, outcome: str = RUNS) -> Fix:
        """The fix, with what trying it showed."""
        if not fix.edits:
            return fix
        return self.first_that_works([fix], check, outcome) or replace(
            fix, outcome="that alone is not enough"
        )

    def _own_session(self) -> AnySession:
        if self._session is None:
            try:
                self._session = open_model(self.graph, self.options)
            except ExecutionError as error:
                self._session = error
        if isinstance(self._session, ExecutionError):
            raise self._session
        return self._session
