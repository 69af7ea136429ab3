"""Puts a fault in words, with what experiments in onnxruntime and onnx's evaluator add to it."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from onnxscope.comparison import extent_text, pattern_of
from onnxscope.comparison.alternatives import Budget, Experiment, find_causes
from onnxscope.crosschecks.faults import Fault
from onnxscope.crosschecks.judging import Judge
from onnxscope.crosschecks.parts import Form
from onnxscope.display import count, element_text, join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding, Fix, Kind
from onnxscope.phrases import Phrase, join_phrases, phrase, public
from onnxscope.runtime import evaluate
from onnxscope.runtime.capture import capture
from onnxscope.verification import as_table, measure

_KINDS: dict[str, Kind] = {
    "refused": "unsupported",
    "crashed": "crash",
    "hung": "crash",
    "ran": "mismatch",
}
# The evaluator pools and samples in Python loops, at about 50,000 elements a second.
_MOST_EVALUATED_ELEMENTS = 250_000
_MOST_NAMED = 4
_FLOAT16_MAX = 65504
_NEEDS = {
    Form.COMPUTED: "a size that is computed at run time; with a constant it works",
    Form.DYNAMIC: "dynamic dims; with fixed ones it works",
    Form.DECLARED: "the shapes that the file declares; without them it works",
}
Row = tuple[str, Phrase]


def finding_for(fault: Fault, judge: Judge, fix: Fix | None, budget: Budget) -> Finding:
    nodes, reply = fault.nodes, fault.verdict.reply
    details = [("it says", phrase("{said}", said=reply.brief))] if reply.message else []
    needs = list(_needs(fault))
    cause = phrase("it needs {needs}", needs=join_phrases(needs, ". It needs ")) if needs else None
    if fault.verdict.ran:
        details += _worst(fault)
        meaning, opinion = _meaning(fault, judge, budget), _second_opinion(fault, judge)
        details += [("evaluator", opinion)] if opinion else []
        cause = join_phrases(found, "; ") if (found := [c for c in (meaning, cause) if c]) else None
    related = [n.id for place in fault.places for n in place if n is not nodes[-1]]
    return Finding(
        kind=_KINDS[reply.ending],
        severity="error",
        message=_message(fault, judge),
        cause=cause,
        details=(*details, *_extent(fault)),
        related=tuple(dict.fromkeys(related)),
        fix=fix,
        **(nodes[-1].place(fault.cutter.iterations) if nodes else {}),
    )


def _message(fault: Fault, judge: Judge) -> Phrase:
    graph, reply, runtime = fault.cutter.graph, fault.verdict.reply, public(judge.program.label)
    what = {
        None: "it",
        "dims": "any model whose inputs have dynamic dims",
        "ir_version": f"IR version {graph.ir_version}",
        "opset": f"opset {graph.opsets.get('')}",
        "file": "the file, though it gets all of its nodes right in a new one",
        "model": "the model, and no smaller part was found that shows it",
    }[fault.subject]
    if reply.ending == "ran":
        id, metrics = next(iter(fault.verdict.wrong.items()))
        return phrase(
            "in {runtime}, {tensor} {extent}",
            runtime=runtime,
            tensor=public(id),
            extent=extent_text(metrics),
        )
    if reply.ending == "refused":
        return phrase("{runtime} refuses {what}", runtime=runtime, what=public(what))
    if reply.ending == "hung":
        return phrase(
            "{runtime} hangs on {what}: it gave no answer in {seconds:.0f} s",
            runtime=runtime,
            what=public(what),
            seconds=public(reply.seconds),
        )
    return phrase(
        "{runtime} crashes on {what}: {death}",
        runtime=runtime,
        what=public(what),
        death=public(reply.death),
    )


def _needs(fault: Fault) -> Iterator[Phrase]:
    nodes = fault.nodes
    if len(nodes) > 1:
        others = join_words(f"{node.op_type} {node.label}" for node in nodes[:-1])
        if len(nodes) > _MOST_NAMED:
            ops = join_words(dict.fromkeys(node.op_type for node in nodes[:-1]))
            others = f"{count(len(nodes) - 1, 'node')} ({ops})"
        hidden = ", and is gone when the tensor between them is an output" * bool(fault.between)
        yield phrase(
            "{others} together with this node{hidden}", others=public(others), hidden=public(hidden)
        )
    if owners := fault.case.owners:
        op = public(owners[-1])
        yield phrase("to be in the subgraph of its {op}; in the main graph it works", op=op)
    if fault.form in _NEEDS:
        yield phrase("{needs}", needs=public(_NEEDS[fault.form]))
    if fault.constants:
        roles = (
            f"{role} ({id})"
            for node in nodes
            for role, id in zip(node.input_names, node.inputs, strict=True)
            if id in fault.constants
        )
        yield phrase(
            "a constant operand, {operands}; fed as an input it works",
            operands=public(join_words(roles, most=3, last="or")),
        )


def _extent(fault: Fault) -> Iterator[Row]:
    if fault.part:
        node, cutter = fault.nodes[-1], fault.cutter
        types = [str(cutter.type(id)) for id in node.inputs if cutter.travels(id)]
        settings = [f"{name}={value}"[:60] for name, value in node.attributes.items()]
        yield "given", phrase("{types}", types=public(join_words(types) or "no tensor"))
        if settings:
            yield "with", phrase("{attributes}", attributes=join_words(settings))
    if fault.repeats:
        labels = public(join_words((place[-1].label for place in fault.repeats), most=3))
        guess = f" ({count(fault.presumed, 'place')} judged by likeness, and not run alone)"
        yield (
            "also at",
            phrase("{nodes}{guess}", nodes=labels, guess=public(guess * bool(fault.presumed))),
        )
    if fault.subject in ("file", "model") and fault.verdict.ran:
        yield "caution", phrase("no smaller part was found that shows it")
    if not fault.is_minimal:
        yield (
            "caution",
            phrase(
                "the reduction stopped at {nodes}; fewer may show it",
                nodes=public(count(len(fault.nodes), "node")),
            ),
        )


def _worst(fault: Fault) -> Iterator[Row]:
    id, metrics = next(iter(fault.verdict.wrong.items()))
    if metrics.worst_index is not None:
        yield (
            "worst",
            phrase(
                "{element} is {value}, and in onnxruntime {reference}",
                element=public(element_text(id, metrics.worst_index)),
                value=metrics.worst_value,
                reference=metrics.worst_reference,
            ),
        )


def _meaning(fault: Fault, judge: Judge, budget: Budget) -> Phrase | None:
    """What the runtime computes instead: a row of the table of alternatives, or a pattern."""
    cutter, runtime = fault.cutter, judge.program.label
    expected = {id: fault.verdict.values[id] for id in fault.verdict.wrong}
    precision = judge.precision(fault.case, cutter)
    experiment = Experiment(cutter.run, expected, {}, cutter.iterations, precision=precision)
    suspects = fault.nodes if fault.is_minimal else ()  # Among many, one fits by chance.
    if causes := find_causes(experiment, suspects, budget=budget).causes:
        parts = causes[0].alternatives[0].cause.parts
        # The table was written for `compare`, where the other side is the reference.
        return Phrase.of(
            part._replace(text=part.text.replace("the reference", runtime)) for part in parts
        )
    id, value = next(iter(expected.items()))
    ours = as_table(cutter.value(id))
    if judge.lowered == "float16" and np.isinf(value).any() and np.abs(ours).max() > _FLOAT16_MAX:
        return phrase(
            "its result overflows float16, in which {runtime} computes", runtime=public(runtime)
        )
    if pattern := pattern_of(value, ours, precision):
        return phrase(
            "its result is {pattern}", pattern=pattern.replace("the reference", "onnxruntime's")
        )
    return None


def _second_opinion(fault: Fault, judge: Judge) -> Phrase | None:
    """Which side onnx's reference evaluator is on, where it can run the part."""
    case, cutter = fault.case, fault.cutter
    made = [id for node in case.nodes for id in node.outputs if cutter.travels(id)]
    if sum(math.prod(cutter.value(id).shape) for id in made) > _MOST_EVALUATED_ELEMENTS:
        return None
    precision = judge.precision(case, cutter)
    with suppress(OnnxscopeError):
        third = evaluate(capture(case.graph, case.feeds, cutter.run.options))
        results = {id: third[name] for name, id in case.ids.items() if id in fault.verdict.wrong}
        ours, theirs = (
            all(measure(side(id), v, precision=precision).match for id, v in results.items())
            for side in (cutter.value, fault.verdict.values.__getitem__)
        )
        if ours and theirs:
            return phrase("onnx's reference evaluator lies between the two")
        if theirs:
            return phrase(
                "onnx's reference evaluator agrees with {runtime}, so onnxruntime may be the wrong one",
                runtime=public(str(judge.program)),
            )
        side = "onnxruntime" if ours else "neither"
        return phrase("onnx's reference evaluator agrees with {side}", side=public(side))
    return None
