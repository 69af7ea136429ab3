"""Runs a sample at plain speed, and diagnoses it only if something shows."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from onnxscope.diagnosis import Report
from onnxscope.findings import Finding
from onnxscope.inputs import Value, check_feeds, read_inputs
from onnxscope.runtime import ExecutionError
from onnxscope.sweeps.departures import Departures
from onnxscope.sweeps.plan import Feeds, Plan
from onnxscope.sweeps.verdicts import PASSED, Assessment, Verdict, diagnosing, why_not_diagnosed
from onnxscope.verification import (
    CachedSession,
    Outputs,
)

_MOST_REMEMBERED = 1000


class Judge:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        options = replace(plan.options, optimization=plan.level)
        self._model = CachedSession(plan.graph, options)
        # Only a Loop can run for ever, and need the thread that lets Ctrl-C stop it.
        graphs = filter(None, (plan.graph, plan.reference_graph))
        self._brief = all(node.standard_op != "Loop" for graph in graphs for node in graph.walk())
        has_reference = plan.reference is not None
        self._departures = Departures(plan, options, brief=self._brief) if has_reference else None
        # What holds whatever the values are: a refusal of the model, or of these dtypes and shapes.
        self._refusals: dict[Hashable, Verdict] = {}
        self._intended_infinities: set[int] = set()

    def assess(self, feeds: Feeds) -> Assessment:
        try:
            outputs = self._model.run(feeds, brief=self._brief)
        except ExecutionError as error:
            return Assessment(self._of_failure(feeds, error))
        for id in self._model.float_outputs:
            if 0 in np.isfinite(outputs[id]).tobytes():  # On small arrays, 3x as fast as all().
                if verdict := self._of_non_finite(feeds, outputs):
                    return Assessment(verdict)
                break
        return self._departures.assess(feeds, outputs) if self._departures else PASSED

    def _of_failure(self, feeds: Feeds, error: ExecutionError) -> Verdict:
        problems = tuple(check_feeds(self._plan.graph, feeds))
        if known := self._refusals.get(problems):
            return known
        report, trouble = self._diagnosis(feeds)
        cause = trouble or "it did not fail when it was run again"
        plain = replace(error.as_failure().as_finding(), cause=cause)
        verdict = Verdict(report.findings[0] if report and not report.ok else plain, "diagnosis")
        values_matter = report is None or any(f.stage == "run" for f in report.run.failures)
        is_general = problems or (self._model.refusal and not values_matter)
        if is_general and len(self._refusals) < _MOST_REMEMBERED:
            self._refusals[problems] = verdict
        return verdict

    def _of_non_finite(self, feeds: Feeds, outputs: Outputs) -> Verdict | None:
        seen = {
            id: kinds for id in self._model.float_outputs if (kinds := _non_finite(outputs[id]))
        }
        places = (np.isfinite(outputs[id]).tobytes() for id in self._model.float_outputs)
        pattern = hash((*seen.items(), *places))
        if pattern in self._intended_infinities:
            return None
        report, trouble = self._diagnosis(feeds)
        if report and not report.ok:
            return Verdict(report.findings[0], "diagnosis")
        again = report and {name: _non_finite(report.run.outputs.get(name)) for name in seen}
        if again == seen and not any("NaN" in kinds for kinds in seen.values()):
            self._intended_infinities.add(pattern)  # Such as a mask's -inf.
            return None
        name, kinds = next(iter(seen.items()))
        maker = self._plan.graph.producer(name)
        vanished = "it is not there in a run without optimizations" if again != seen else None
        finding = Finding(
            kind="non_finite",
            severity="error",
            message=f"the output {name} has {' and '.join(kinds)}",
            cause=trouble or vanished,
            **(maker.place() if maker else {}),
        )
        return Verdict(finding, "diagnosis")

    def _diagnosis(self, feeds: Feeds) -> tuple[Report | None, str | None]:
        """The report, or why there is none: one sample must not end the sweep."""
        try:
            with diagnosing:
                return self._plan.diagnosis(read_inputs(feeds, self._plan.graph)), None
        except Exception as error:
            return None, why_not_diagnosed(error)


def _non_finite(value: Value) -> tuple[str, ...]:
    if not isinstance(value, np.ndarray):
        return ()
    tests = {"NaN": np.isnan(value), "inf": value == np.inf, "-inf": value == -np.inf}
    return tuple(kind for kind, found in tests.items() if found.any())
