"""The verdict of a comparison, and its findings: what differs, and why where that can be shown."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.diff.run_diff import Change
from onnxscope.comparison.quantization import N_BITS_OPS
from onnxscope.comparison.quantization_causes import with_quantization_cause, with_saturated_bias
from onnxscope.comparison.references.optimization import optimizer_finding
from onnxscope.comparison.references.preparation import Sides
from onnxscope.comparison.row_leaks import leak_finding
from onnxscope.comparison.swapped_names import swapped_names_finding
from onnxscope.comparison.tensor_differences import Difference
from onnxscope.comparison.value_patterns import dropout_share
from onnxscope.comparison.wording import extent_text, slice_text, worst_element_text
from onnxscope.display import count, join_words
from onnxscope.findings import Finding, Fix, Source, errors_first
from onnxscope.graph import Node, element_type, is_float
from onnxscope.graph.analysis import (
    ANY_CONV_OPS,
    ANY_MATMUL_OPS,
    CAST_OPS,
    LAYOUT_OPS,
    Dependence,
    dependence_of,
)
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import Failure, may_be_random
from onnxscope.verification import Metrics, Tolerance, measure, precision_of

_MOST_NODE_FINDINGS = 3
_SMALL_GROUP = 12
_LOST_SLICE_DB = 10.0  # The error is a third of the values.
_PAIR_BY_HAND = "pair them by hand, with `mapping` or --map MODEL_TENSOR=REFERENCE_TENSOR"


@dataclass(frozen=True, slots=True)
class Evidence:
    sides: Sides
    tensors: Mapping[str, Difference]
    blame: Sequence[Blame]
    changes: Sequence[Change]
    tolerance: Tolerance
    outputs_only: bool
    dropped_steps: Sequence[Finding] = ()

    @property
    def outputs(self) -> list[Difference]:
        ids = (tensor.id for tensor in self.sides.ours.graph.outputs)
        return [self.tensors[id] for id in ids if id in self.tensors]


def explain(evidence: Evidence) -> tuple[bool, tuple[Finding, ...]]:
    """Whether the two match, and the findings. They match just if no finding is an error."""
    judged = evidence.outputs if evidence.outputs_only else list(evidence.tensors.values())
    findings = list(_mismatches(evidence)) if not all(d.match for d in judged) else []
    explained = {finding.node_id for finding in findings}
    findings += _failures(evidence, is_first=not findings)
    if not judged and not findings:
        findings.append(_nothing_compared(evidence))
    findings = findings or list(_unpaired_outputs(evidence))
    match = not findings
    return match, errors_first([*findings, *_warnings(evidence, explained)])


def _mismatches(evidence: Evidence) -> Iterator[Finding]:
    sides, tolerance = evidence.sides, evidence.tolerance
    graph, theirs = sides.ours.graph, sides.alignment.theirs
    wrong = [difference for difference in evidence.tensors.values() if not difference.match]
    inputs = {tensor.id for tensor in graph.inputs}
    if fed := [difference for difference in wrong if difference.tensor in inputs]:
        yield Finding(
            kind="mismatch",
            severity="error",
            message=phrase(
                "the two sides were given different inputs: {state}",
                state=_state(fed[0].tensor, fed[0]),
            ),
            sources=tuple(
                Source("input", d.tensor, d.worst_index, value=d.worst_value) for d in fed
            ),
            fix=Fix("run both on the same inputs"),
        )
    if sides.module and (training := sides.module.training_mode_finding(tolerance)):
        yield training
        return
    if sides.kind == "rows":
        yield leak_finding(graph, evidence.tensors, evidence.blame)
        return
    # Two files that are wired otherwise show that in their changes.
    is_opaque = sides.kind in ("pytorch", "function", "tensors") and not fed
    is_blaming = bool(evidence.blame or evidence.dropped_steps)
    if (
        is_opaque
        and is_blaming
        and (swap := swapped_names_finding(sides, evidence.outputs, tolerance))
    ):
        yield swap
        return
    runs = [(sides.ours.run, "model")] + ([(theirs.run, "reference")] if theirs else [])
    optimizers = [found for run, who in runs if (found := optimizer_finding(run, tolerance, who))]
    yield from optimizers
    yield from evidence.dropped_steps
    significant = [blame for blame in evidence.blame if blame.significant]
    changed = {change.node for change in _real_changes(evidence)}
    # Among quantization's errors, a fault may not be the largest; but it shows in the files.
    culprits = [blame for blame in significant if changed.intersection(blame.nodes)]
    for blame in (culprits or significant[:1])[:_MOST_NODE_FINDINGS]:
        yield _blamed(evidence, blame)
    if not (significant or fed or optimizers or evidence.dropped_steps):
        node = graph.node(wrong[0].node) if wrong[0].node else None
        cause = "rounding errors add up: no node's own error stands out" if evidence.blame else None
        yield Finding(
            kind="mismatch",
            severity="error",
            message=_state(wrong[0].tensor, wrong[0]),
            cause=cause,
            details=tuple(_worst_element(wrong[0], wrong[0].tensor)),
            **(node.place(graph.address(wrong[0].tensor).iterations) if node else {}),
        )


def without_guessed_places(evidence: Evidence, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A group's lead is only a label. With nothing against it, show where the difference is seen."""
    graph = evidence.sides.ours.graph
    seen_at = {blame.node_id: graph.address(blame.tensor) for blame in evidence.blame}

    def placed(finding: Finding) -> Finding:
        address = seen_at.get(finding.node_id or "")
        is_guess = finding.severity == "error" and not (finding.sources or finding.cause)
        maker = graph.producer(address.id) if address and is_guess else None
        return replace(finding, **maker.place(address.iterations)) if address and maker else finding

    return tuple(placed(f) if f.kind == "mismatch" else f for f in findings)


def _real_changes(evidence: Evidence) -> list[Change]:
    return [c for c in evidence.changes if c.kind not in ("added", "removed") and not c.rounding]


def _blamed(evidence: Evidence, blame: Blame) -> Finding:
    graph = evidence.sides.ours.graph
    node, group = graph.node(blame.node_id), [graph.node(id) for id in blame.nodes]
    changes = [change for change in _real_changes(evidence) if change.node in blame.nodes]
    details = list(_worst_element(blame.own, blame.tensor))
    is_alike = evidence.sides.kind not in ("tensors", "function") or _is_quantized(group)
    theirs = evidence.tensors.get(blame.tensor) if evidence.sides.module else None
    module, is_input, _ = theirs.reference.partition(":input") if theirs else ("", "", "")
    before = f"in a step before {module} that the export lacks"
    is_wide = _has_several_suspects(evidence.sides, group, node) and not changes
    if is_wide:
        message = _state(blame.tensor, blame.own)
        where = f"somewhere in the {count(len(group), 'node')} above it"
        where += f", or {before}" if is_input else ""
        details.append(("arises", f"{where}: the reference has no value between them"))
        if len(group) <= _SMALL_GROUP:
            workers = _workers(evidence.sides, group) or group
            details.append(("among", join_words((other.label for other in workers), most=6)))
        details += _wrong_operands(evidence, blame)
    else:
        message = phrase(
            "on the reference's own inputs, its result {extent}", extent=extent_text(blame.own)
        )
        if is_input:
            details.append(("arises", phrase("here, or {before}", before=public(before))))
        elif not is_alike:
            details.append(("arises", phrase("here, or in a step beside it that the export lacks")))
        others = [other.label for other in group if other is not node]
        details += [("with", join_words(others, most=3))] if others else []
    if blame.pattern and changes:  # Otherwise it is the cause.
        details.append(("result", f"is {blame.pattern}"))
    cause = "; ".join(change.text for change in changes[:3]) or _cause(evidence, blame, group)
    sources = [_source(change, graph.node(change.node or "")) for change in changes]
    finding = Finding(
        kind="mismatch",
        severity="error",
        message=message,
        cause=cause,
        sources=tuple(dict.fromkeys(sources or ([] if is_wide else [node.as_source()]))),
        details=tuple(details),
        **node.place(graph.address(blame.tensor).iterations),
    )
    if saturated := with_saturated_bias(finding, group, evidence.sides, is_sure=bool(changes)):
        return saturated
    if changes or blame.pattern or not (_is_quantized(group) or node in N_BITS_OPS):
        return _with_overflow(finding, blame, node)
    return with_quantization_cause(finding, blame, evidence.sides, evidence.tensors, is_wide)


def _has_several_suspects(sides: Sides, group: Sequence[Node], lead: Node) -> bool:
    """A fused group is one step of the reference. Between plain values, any node may be at fault."""
    if sides.kind not in ("tensors", "function", "pytorch") or _is_quantized(group):
        return len(group) > _SMALL_GROUP
    if sides.kind != "pytorch":
        return sum(not sides.ours.constant.issuperset(node.outputs) for node in group) > 1
    # One layer of PyTorch's is an op that does the work, its bias, and the layout around them.
    others = [node for node in _workers(sides, group) if node is not lead]
    has_bias = lead in ANY_MATMUL_OPS | ANY_CONV_OPS and any(
        node.standard_op == "Add" and not sides.ours.constant.isdisjoint(node.inputs)
        for node in others
    )
    return len(group) > _SMALL_GROUP or len(others) > has_bias


def _workers(sides: Sides, group: Sequence[Node]) -> list[Node]:
    levels = dependence_of(sides.ours.graph)
    return [
        node
        for node in group
        if node not in LAYOUT_OPS | CAST_OPS
        if any(id and levels[id] == Dependence.VALUES for id in node.outputs)
    ]


def _wrong_operands(evidence: Evidence, blame: Blame) -> Iterator[tuple[str, str]]:
    """Where a Concat makes the tensor, its parts that agree clear the nodes above them."""
    ours, pairs = evidence.sides.ours, evidence.sides.alignment.pairs
    address = ours.graph.address(blame.tensor)
    concat = ours.graph.producer(address.id)
    if concat is None or concat.standard_op != "Concat" or blame.own.problem:
        return
    axis, precision = concat.attribute("axis"), precision_of(ours.dtype(address.id) or "")
    parts = [ours.run[ours.graph.tensor(id).at(address.iterations)] for id in concat.inputs]
    ends = np.cumsum([part.shape[axis] for part in parts])[:-1]
    expected = np.split(pairs[address][1].read(), ends, axis)
    wrong = [
        id
        for id, part, meant in zip(concat.inputs, parts, expected, strict=True)
        if not measure(part, meant, evidence.tolerance, precision=precision).match
    ]
    if 0 < len(wrong) < len(parts):
        yield "only in", f"what {concat.label} takes from {join_words(wrong, most=3)}"


def _with_overflow(finding: Finding, blame: Blame, node: Node) -> Finding:
    """For a Cast to float16 that is given a number beyond its range."""
    is_narrowing = node.standard_op == "Cast" and node.attribute("to") == element_type("float16")
    size = abs(blame.own.worst_reference or 0) if blame.own.non_finite else 0
    if not (
        is_narrowing and float(np.finfo(np.float16).max) < size < math.inf and len(blame.nodes) == 1
    ):
        return finding
    cause = phrase("it casts {size:.3g} to float16, whose largest number is 65504", size=size)
    readers = node.graph.consumers(node.outputs[0])
    advice = "keep this tensor and its readers in float32; `fix --fp16` lists such nodes"
    if readers and all(
        reader.standard_op == "Cast" and reader.attribute("to") == element_type("float32")
        for reader in readers
    ):
        cause = phrase("{cause}, and the next node only casts it back", cause=cause)
        advice = (
            "remove both Casts. onnxruntime's bare convert_float_to_float16 leaves such a pair "
            "between two blocked nodes, and OnnxModel's method of that name does not"
        )
    return replace(finding, cause=cause, fix=Fix(advice))


def _is_quantized(group: Sequence[Node]) -> bool:
    return any("uantize" in n.op_type or n.op_type.startswith(("QL", "QG")) for n in group)


def _source(change: Change, node: Node) -> Source:
    if change.kind == "weight" and change.name:
        name = node.graph.tensor(change.name).name
        return Source(
            "constant", name, change.index, id=None if name == change.name else change.name
        )
    return node.as_source(change.name and f"its attribute {change.name}")


def _cause(evidence: Evidence, blame: Blame, group: Sequence[Node]) -> str | None:
    ours, theirs = evidence.sides.ours, evidence.sides.alignment.theirs
    if blame.pattern:
        return f"the result is {blame.pattern}"
    if random := next(filter(may_be_random, group), None):
        return f"{random.op_type} {random.label} is random, and draws differently each time"
    if _is_quantized(group):
        return "quantization"
    dtypes = {ours.dtype(id) for node in group for id in node.outputs if id}
    if blame.own.non_finite and "float16" in dtypes:
        return "probably an overflow of float16, whose largest number is 65504"
    if (
        theirs
        and len(group) == 1
        and any(
            change.kind == "added" and change.node == blame.node_id for change in evidence.changes
        )
    ):
        return f"the reference has no such {blame.op_type} here"
    if evidence.sides.kind in ("tensors", "function"):
        address = ours.graph.address(blame.tensor)
        expected = evidence.sides.alignment.pairs.get(address)
        if expected and (share := dropout_share(ours.run[address], expected[1].read())):
            return phrase(
                "the reference has zeros in {share:.0%} of the elements, and the rest scaled up to "
                "make up for them, as dropout does. Call .eval() on its module",
                share=public(share),
            )
    return None


def _state(tensor: str, metrics: Metrics) -> Phrase:
    return phrase("{tensor} {extent}", tensor=public(tensor), extent=extent_text(metrics))


def _worst_element(metrics: Metrics, name: str) -> Iterator[tuple[str, str]]:
    if metrics.worst_index is not None:
        yield "worst", worst_element_text(metrics, name)


def _failures(evidence: Evidence, *, is_first: bool) -> Iterator[Finding]:
    sides = evidence.sides
    run, theirs = sides.ours.run, sides.alignment.theirs
    if failure := run.failure:
        if is_first and (optimizer := optimizer_finding(run, evidence.tolerance, "model")):
            yield optimizer
        at = failure.node.id if failure.node else None
        changes = [change for change in _real_changes(evidence) if at and change.node == at]
        yield Finding(
            kind=failure.as_finding().kind,
            severity="error",
            message=f"the model fails: {failure.message}",
            cause="; ".join(change.text for change in changes[:3]) or None,
            fix=None if changes else Fix("`onnxscope debug` says why it fails"),
            **(failure.node.place(failure.iterations) if failure.node else {}),
        )
    if theirs and (failure := theirs.run.failure):
        if is_first and (
            optimizer := optimizer_finding(theirs.run, evidence.tolerance, "reference")
        ):
            yield optimizer
        yield Finding(
            kind=failure.as_finding().kind,
            severity="error",
            message=f"the reference fails{_where(failure)}: {failure.message}",
        )


def _where(failure: Failure) -> str:
    return f" at {failure.node.op_type} {failure.node.label}" if failure.node else ""


def _nothing_compared(evidence: Evidence) -> Finding:
    sides = evidence.sides
    outputs = join_words(tensor.id for tensor in sides.ours.graph.outputs)
    has = join_words(sides.alignment.unused) or "no values"
    return Finding(
        kind="mismatch",
        severity="error",
        message=f"{'no output' if evidence.tensors else 'nothing'} was compared",
        cause=f"the model gives {outputs}, and the reference has {has}",
        fix=Fix(_PAIR_BY_HAND),
    )


def _unpaired_outputs(evidence: Evidence) -> Iterator[Finding]:
    """With a result left over on each side, the two may well be one result that went wrong."""
    sides = evidence.sides
    left = [t.id for t in sides.ours.graph.outputs if t.id not in evidence.tensors]
    if left and (missing := sides.alignment.missing):
        yield Finding(
            kind="mismatch",
            severity="error",
            message=f"the output {join_words(left)} was not compared",
            cause=f"the reference has {join_words(missing)}, which the model does not compute",
            fix=Fix(_PAIR_BY_HAND),
        )


def _warnings(evidence: Evidence, explained: set[str | None]) -> Iterator[Finding]:
    sides = evidence.sides
    graph = sides.ours.graph

    def warning(message: str, node: Node | None = None) -> Finding:
        place = node.place() if node else {}
        return Finding(kind="mismatch", severity="warning", message=message, **place)

    if evidence.tensors and not sides.ours.run.failure:
        missing, theirs = sides.alignment.missing, sides.alignment.theirs
        left = [t.id for t in graph.outputs if t.id not in evidence.tensors]
        if missing and (explained or not left):
            yield warning(f"the model has no counterpart for the reference's {join_words(missing)}")
        if left and theirs and not theirs.run.failure and (explained or not missing):
            yield warning(f"the reference has no value for the output {join_words(left)}")
    for difference in evidence.outputs:
        if difference.match and difference.worst_slice and difference.hides:
            lost = slice_text(difference.tensor, difference.worst_slice)
            if difference.worst_slice.snr_db < _LOST_SLICE_DB:
                yield warning(phrase("the output is within tolerance, but {lost}", lost=lost))
        dtypes = difference.dtype, difference.reference_dtype
        if dtypes[0] != dtypes[1] and not all(map(is_float, dtypes)):
            yield warning(f"{difference.tensor} is {dtypes[0]}, and the reference's is {dtypes[1]}")
    if not explained:  # A change that these inputs do not bring out may still matter on others.
        for change in _real_changes(evidence)[:_MOST_NODE_FINDINGS]:
            if change.node and not sides.ours.run.failure:
                yield warning(f"the results agree, but {change.text}", graph.node(change.node))
