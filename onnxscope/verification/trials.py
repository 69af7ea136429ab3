"""Tries a fix on the whole model, as its user would run it. Only this marks a Fix verified."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.findings import UNPROVEN, Edit, Fix
from onnxscope.graph import Address, Graph, is_float
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError, Options, are_large, is_heavy, open_model
from onnxscope.runtime.capture import SegmentedSession
from onnxscope.transforms import Feeds, apply_edits, data_lost
from onnxscope.verification.equivalence import Agreement, Outputs, compare_outputs

Check = Callable[[Outputs], Agreement | bool]
Overrides = Mapping[Address, Value]
RUNS, NOT_ENOUGH = "the model runs", "that alone is not enough"
_AGREES = "the outputs match the expected ones"


@dataclass(frozen=True, slots=True)
class Evidence:
    """What trying a fix showed. It is true if the model ran and passed the check, if there was one.

    `feeds` are the user's inputs before the `edits`, from which one can tell what an edit drops.
    """

    ran: bool
    check: Agreement | bool | None = None
    edits: tuple[Edit, ...] = ()
    feeds: Feeds | None = None

    def __bool__(self) -> bool:
        return self.ran and (self.check is None or bool(self.check))

    def fix(
        self,
        text: str,
        outcome: str = RUNS,
        otherwise: str | None = NOT_ENOUGH,
        *,
        proof: str | None = None,
        loses: str | None = None,
    ) -> Fix:
        """The fix that was tried, with its kind. This is the one place that decides the kind.

        It is a repair if it loses nothing, and either the check compared outputs (an Agreement)
        or there is a `proof`. Anything else that worked is a workaround.

        Args:
            text: What the user should do.
            outcome: What the trial showed, if it worked.
            otherwise: What it showed if it did not.
            proof: Evidence beyond "it runs" that the result is right, which the caller has
                checked: "the model runs, and its declared axes leave one reading". It becomes
                a repair's outcome.
            loses: A cost that the edits do not show, or better words for the one that they do.
        """
        if not self:
            return Fix(text, False, self.edits, otherwise)
        loses = loses or data_lost(self.feeds or {}, self.edits)
        if not proof and isinstance(self.check, Agreement) and self.check.metrics:
            proof = _AGREES if outcome == RUNS else outcome
        if proof and not loses:
            return Fix(text, True, self.edits, proof, "repair")
        return Fix(text, True, self.edits, outcome, "workaround", loses or UNPROVEN)


class CachedSession:
    """A session that stays open. If the model does not load, every run raises that `refusal`."""

    def __init__(self, graph: Graph, options: Options, overrides: Overrides | None = None) -> None:
        self._session = None
        self.refusal: ExecutionError | None = None
        try:
            self._session = open_model(graph, options)
            if overrides:  # The whole model loads, but only segments take a value in mid-graph.
                self._session = SegmentedSession(graph, options, overrides)
        except ExecutionError as error:
            self.refusal = error
        typed = zip(self._session.names, self._session.types, strict=True) if self._session else ()
        self.float_outputs = [id for id, t in typed if t.kind == "tensor" and is_float(t.dtype)]

    def run(self, feeds: Feeds, *, brief: bool = False) -> Outputs:
        if self._session is None:
            assert self.refusal
            raise ExecutionError(self.refusal.stage, self.refusal.raw)
        return dict(zip(self._session.names, self._session.run(feeds, brief=brief), strict=True))


class Trials:
    """Runs of one model, with and without edits. `options` say how it is optimized.

    `overrides` stay in force in each one, since a fault that they cause would pass any other trial.
    """

    def __init__(
        self,
        graph: Graph,
        feeds: Feeds,
        options: Options,
        overrides: Overrides | None = None,
    ) -> None:
        self.graph, self.feeds, self.options, self.overrides = graph, feeds, options, overrides
        self._kept: CachedSession | None = None

    def outputs(self) -> Outputs:
        """The outputs without any edit. Raises ExecutionError."""
        return self._session.run(self.feeds)

    def attempt(
        self, edits: Sequence[Edit] = (), check: Check | None = None, *, twice: bool = False
    ) -> Evidence:
        """Run with the edits. With `twice`, the check is that a second run gives the same."""
        try:
            graph, feeds = apply_edits(self.graph, self.feeds, edits)
            session = (
                self._session
                if graph is self.graph
                else CachedSession(graph, self.options, self.overrides)
            )
            outputs = session.run(feeds)
            # Only a second run of the same session draws new random numbers.
            again = compare_outputs(session.run(feeds), outputs) if twice else None
        except ExecutionError:
            return Evidence(False, None, tuple(edits), self.feeds)
        return Evidence(True, check(outputs) if check else again, tuple(edits), self.feeds)

    def verify(
        self, fix: Fix, check: Check | None = None, outcome: str = RUNS, *, proof: str | None = None
    ) -> Fix:
        """The fix, with what trying it showed. `Evidence.fix` says what a `proof` is."""
        if not fix.edits:
            return fix
        return self.attempt(fix.edits, check).fix(fix.text, outcome, proof=proof, loses=fix.loses)

    def first_that_works(
        self,
        fixes: Iterable[Fix],
        check: Check | None = None,
        outcome: str = RUNS,
        *,
        proof: str | None = None,
    ) -> Fix | None:
        tried = (self.verify(fix, check, outcome, proof=proof) for fix in fixes)
        return next((fix for fix in tried if fix.verified), None)

    @property
    def _session(self) -> CachedSession:
        """With heavy weights or large inputs, each trial loads anew: two sessions never pile up."""
        session = self._kept or CachedSession(self.graph, self.options, self.overrides)
        if session.refusal or not (is_heavy(self.graph) or are_large(self.feeds.values())):
            self._kept = session
        return session
