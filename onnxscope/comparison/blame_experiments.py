"""Sets a blamed node up for experiments, and clears one that only follows a dropped step."""

from collections.abc import Sequence
from dataclasses import replace

from onnxscope.comparison.alternatives.experiments import Experiment
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.references.preparation import Sides
from onnxscope.comparison.references.pytorch_scopes import Step
from onnxscope.comparison.rerunning import converted
from onnxscope.comparison.tensor_differences import Gauge
from onnxscope.comparison.value_patterns import pattern_of
from onnxscope.comparison.wording import extent_text
from onnxscope.findings import Finding, Fix, Source
from onnxscope.phrases import phrase, public
from onnxscope.runtime import may_be_random
from onnxscope.transforms import boundary
from onnxscope.verification import Tolerance, measure

_EXPORT_AGAIN = (
    "look at the code in between for a Python branch or loop that the example did not take, or "
    "for an in-place op, and export again with an example like these inputs"
)


def experiment_on(
    sides: Sides, gauge: Gauge, tolerance: Tolerance, blame: Blame
) -> Experiment | None:
    """The blamed nodes, on the reference's inputs. None if they cannot be run again."""
    run, graph, pairs = sides.ours.run, sides.ours.graph, sides.alignment.pairs
    address, nodes = graph.address(blame.tensor), [graph.node(id) for id in blame.nodes]
    if address not in pairs or any(map(may_be_random, nodes)):
        return None
    given = {}
    for id in {id for node in nodes for id in node.reads}:
        tensor = graph.tensor(id)
        at = tensor.at(address.iterations)
        if at in pairs and tensor.stored is None:
            given[id] = converted(pairs[at][1].read(), run.type(at).dtype)
    # A value that the group makes itself is not given, or a change to its node would not show.
    made = {id for node in nodes for id in node.outputs}
    given = {id: value for id, value in given.items() if id not in made}
    expected = {address.id: pairs[address][1].read()}
    return Experiment(
        run, expected, given, address.iterations, tolerance, gauge.precision(address.id)
    )


def without_dropped_steps(
    sides: Sides, gauge: Gauge, tolerance: Tolerance, ranked: Sequence[Blame]
) -> tuple[list[Blame], list[Finding]]:
    """The blame that stands, and a finding for each step that only the PyTorch module takes."""
    steps = sides.module.steps if sides.module else ()
    kept: list[Blame] = []
    findings: dict[str, Finding] = {}
    for blame in ranked:
        nodes = [sides.ours.graph.node(id) for id in blame.nodes]
        reads = {tensor.id for tensor in boundary(nodes)[0]}
        before = [s for s in steps if s.tensor in reads and not s.readers.isdisjoint(blame.nodes)]
        after = [s for s in steps if s.tensor == blame.tensor and not s.readers]
        is_suspect = blame.significant and (before or after)
        experiment = experiment_on(sides, gauge, tolerance, blame) if is_suspect else None
        if experiment:
            dtype = sides.ours.dtype
            taken = {s.tensor: converted(s.after.read(), dtype(s.tensor)) for s in reversed(before)}
            expected = {s.tensor: s.before.read() for s in after} or experiment.expected
            if replace(experiment, expected=expected).agreement(values=taken):
                findings |= {s.tensor: _dropped(sides, gauge, s) for s in (*before, *after)}
                continue
        kept.append(blame)
    return kept, list(findings.values())


def _dropped(sides: Sides, gauge: Gauge, step: Step) -> Finding:
    before, after = step.before.read(), step.after.read()
    maker = sides.ours.graph.producer(step.tensor)
    names = {"start": public(step.start), "end": public(step.end), "tensor": public(step.tensor)}
    details = [("tried", phrase("on the module's own values, the nodes on both sides match"))]
    if pattern := pattern_of(before, after, gauge.precision(step.tensor)):
        details.append(("result", phrase("is {pattern}", pattern=pattern)))
    return Finding(
        kind="mismatch",
        severity="error",
        message=phrase(
            "the export lacks a step between {start} and {end}: {tensor} {extent}",
            extent=extent_text(measure(before, after)),
            **names,
        ),
        cause=phrase(
            "PyTorch changes the value between {start} and {end}, and the export passes it on as it is",
            **names,
        ),
        sources=(
            maker.as_source("the step is missing after it")
            if maker
            else Source("input", step.tensor),
        ),
        details=tuple(details),
        fix=Fix(_EXPORT_AGAIN),
        **(maker.place() if maker else {}),
    )
