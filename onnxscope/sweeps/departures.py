"""Holds a sample's outputs to the reference's, and diagnoses one example of each way they differ."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from onnxscope.comparison.matching import pair_ends
from onnxscope.comparison.references import call_reference, feeds_for
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.graph import Graph
from onnxscope.graph.analysis import DEQUANTIZE_OPS, QUANTIZE_OPS, op_set
from onnxscope.runtime import ExecutionError, Options
from onnxscope.sweeps.accuracy import Score
from onnxscope.sweeps.plan import Feeds, Plan
from onnxscope.sweeps.verdicts import Assessment, Verdict, diagnosing, why_not_diagnosed
from onnxscope.verification import (
    FLOAT32,
    Agreement,
    CachedSession,
    Outputs,
    Task,
    as_table,
    coarsest,
    compare_outputs,
    precision_of,
    task_figures,
    task_of,
)

# A sample with ten times the error of every example so far, or a tenth, may have another cause.
_SAME_SYMPTOM_DB = 20.0
# A fault may show in the same way as another, so this many examples must agree on its node.
# Rounding to a narrower type is one cause wherever it is worst, and one example will do.
_AGREEING_EXAMPLES = 3
_ROUNDING_OPS = QUANTIZE_OPS | DEQUANTIZE_OPS | op_set(microsoft="MatMulNBits")


@dataclass(slots=True)
class _Symptom:
    """The outputs that differ and how, their SNR, and the verdicts on the samples diagnosed."""

    outputs: Hashable
    snr_db: float
    verdicts: list[Verdict] = field(default_factory=list)


class Departures:
    def __init__(self, plan: Plan, options: Options, *, brief: bool) -> None:
        self._plan, self._brief, other = plan, brief, plan.reference_graph
        self._session = CachedSession(other, options) if other else None
        self._matches = pair_ends(plan.graph.outputs, other.outputs) if other else {}
        graphs: list[Graph] = [graph for graph in (plan.graph, other) if graph]
        dtypes = {t.declared.dtype for graph in graphs for t in graph.initializers if t.declared}
        self._precision = coarsest(*map(precision_of, dtypes))
        is_quantized = any(node in _ROUNDING_OPS for graph in graphs for node in graph.walk())
        is_narrow = is_quantized or self._precision.rtol > FLOAT32.rtol
        self._examples = 1 if is_narrow else _AGREEING_EXAMPLES
        self._tasks: dict[str, Task | None] = {}
        self._symptoms: list[_Symptom] = []

    def assess(self, feeds: Feeds, outputs: Outputs) -> Assessment:
        try:
            expected = self._expected(feeds, outputs)
        except ExecutionError:
            return Assessment(self._diagnosis(feeds))
        except OnnxscopeError as error:
            failure = Finding(
                kind="mismatch", severity="error", message="the reference fails", cause=str(error)
            )
            return Assessment(Verdict(failure, "diagnosis"))
        agreement = compare_outputs(outputs, expected, self._plan.tolerance, self._precision)
        scores = {}
        for id, metrics in agreement.metrics.items():
            reference = as_table(expected[id])
            if id not in self._tasks:
                self._tasks[id] = task_of(self._plan.graph, id, reference)
            task = self._tasks[id]
            scores[id] = Score(
                metrics.snr_db,
                task_figures(as_table(outputs[id]), reference, task) if task else None,
            )
        return Assessment(None if agreement else self._verdict(feeds, agreement), scores)

    def _expected(self, feeds: Feeds, outputs: Outputs) -> Outputs:
        plan, other = self._plan, self._plan.reference_graph
        if self._session and other:
            results = self._session.run(feeds_for(other, plan.graph, feeds), brief=self._brief)
            return {id: results[matched.name] for id, matched in self._matches.items()}
        called = call_reference(plan.reference, plan.graph, feeds, outputs)
        if expected := {id: value for id, value in called.items() if id in outputs}:
            return expected
        raise OnnxscopeError("It returned none of the model's outputs.")

    def _verdict(self, feeds: Feeds, agreement: Agreement) -> Verdict | None:
        wrong = {id: agreement.metrics[id] for id in agreement.mismatched}
        # In a narrow model, a label that flips is the same rounding as in the scores.
        outputs = tuple(
            (id, bool(m.problem), bool(m.non_finite))
            for id, m in wrong.items()
            if m.rtol or self._examples > 1
        )
        level = min((m.snr_db for m in wrong.values() if m.rtol), default=agreement.snr_db)
        alike = (s for s in self._symptoms if s.outputs == outputs)
        symptom = next(
            (s for s in alike if s.snr_db == level or abs(s.snr_db - level) < _SAME_SYMPTOM_DB),
            None,
        )
        if symptom is None:
            self._symptoms.append(symptom := _Symptom(outputs, level))
        known = symptom.verdicts
        if len(known) >= self._examples and len({v.finding.node_id for v in known}) == 1:
            return replace(known[0], is_diagnosed=False)
        if (verdict := self._diagnosis(feeds)) and len(known) < self._examples:
            known.append(verdict)
        return verdict

    def _diagnosis(self, feeds: Feeds) -> Verdict | None:
        try:
            with diagnosing:
                comparison = self._plan.comparison(feeds)
        except Exception as error:
            message, cause = "its outputs are not the reference's", why_not_diagnosed(error)
            return Verdict(
                Finding(kind="mismatch", severity="error", message=message, cause=cause),
                "diagnosis",
            )
        return None if comparison.match else Verdict(comparison.findings[0], "comparison")
