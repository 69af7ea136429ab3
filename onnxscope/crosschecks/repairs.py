"""Tries, in the runtime itself, the changes that may avoid each fault."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnxscope.crosschecks.equivalents import equivalents_of
from onnxscope.crosschecks.faults import Fault
from onnxscope.crosschecks.judging import Judge, Verdict
from onnxscope.crosschecks.parts import Case, Cutter, Form
from onnxscope.display import shell_word
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Edit, Fix
from onnxscope.graph import Graph
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import ExecutionError
from onnxscope.shapes import Analysis, prepared_graph
from onnxscope.transforms import apply_edits
from onnxscope.verification import Evidence, compare_outputs, seeded_outputs

_MOST_TRIED = 2  # Equivalents for one fault.


@dataclass(frozen=True, slots=True)
class _Change:
    """`edits`, or else preparing the model. If it `is_tried`, it avoided the fault in its part."""

    text: Phrase
    edits: tuple[Edit, ...] = ()
    is_tried: bool = False


def repairs_for(
    faults: Sequence[Fault], judge: Judge, cutter: Cutter
) -> tuple[dict[Fault, Fix], Graph | None]:
    """A fix for each fault that has one; and the model with all of them, if the runtime gets it right."""
    changes = {f: change for f in faults if (change := _edit_for(f, judge))}
    edits = [edit for change in changes.values() for edit in change.edits]
    edits.sort(key=lambda edit: not edit.target)  # Versions last: converting renames nodes.
    foldable = [fault for fault in faults if fault not in changes and _may_fold(fault)]
    edited = _edited(cutter.graph, edits)
    attempts: list[tuple[Phrase | None, Graph | None]] = [(None, edited if changes else None)]
    if foldable and edited:
        attempts = list(_preparations(edited, cutter, foldable))
    fixes = {fault: _partial(change) for fault, change in changes.items()}
    for command, graph in attempts:
        if graph is None or (len(changes) + len(foldable) < len(faults) and not command):
            continue
        verdict = judge.verdict(cutter.whole(graph), cutter)
        if not verdict:
            # Preparing a model also drops dead nodes, and may so avoid a fault of any kind.
            rest = {f: _Change(command) for f in faults if command and f not in changes}
            done = {**changes, **rest}
            return {
                f: _repair(c, len(done), graph, verdict, judge, cutter) for f, c in done.items()
            }, graph
        for fault in foldable:
            if command and _is_folded(fault, graph):
                outcome = phrase("its nodes are then gone, but other faults remain")
                fixes.setdefault(fault, Fix(command, outcome=outcome))
    return fixes, None


def _edit_for(fault: Fault, judge: Judge) -> _Change | None:
    if fault.edits:
        verb = "convert it to" if fault.edits[0].action == "convert_opset" else "mark it as"
        what = "IR version" if fault.subject == "ir_version" else "opset"
        facts = {"verb": verb, "what": what, "version": fault.edits[0].arguments["version"]}
        text = phrase("{verb} {what} {version}", **{k: public(v) for k, v in facts.items()})
        return _Change(text, fault.edits)
    cutter = fault.cutter
    if fault.between and cutter.graph.parent is None:
        links = [
            id
            for place in fault.places
            for node in place[:-1]
            for id in filter(cutter.travels, node.outputs)
        ]
        exposed = [Edit("add_output", id, {"type": _open_type(cutter, id)}) for id in links]
        text = phrase("make the tensor between them an output too, so that they are not fused")
        return _Change(text, tuple(exposed), is_tried=True)
    if fault.form >= Form.COMPUTED and not fault.verdict.ran:
        return None
    for at, node in reversed(list(enumerate(fault.nodes))[-2:]):
        for text, edit in list(equivalents_of(cutter, node))[:_MOST_TRIED]:
            own = next(
                n for n in fault.case.graph.nodes if n.outputs_in_file == node.outputs_in_file
            )
            changed = _edited(fault.case.graph, [replace(edit, target=own.id)])
            if changed is None or not _runs_alike(changed, fault.case, cutter):
                continue
            if not judge.verdict(replace(fault.case, graph=changed, key=object()), cutter):
                nodes = (place[at] for place in fault.repeats)
                others = (equivalents_of(cutter, n) for n in nodes if n.graph is cutter.graph)
                alike = [e for found in others for words, e in found if words == text]
                return _Change(text, (edit, *alike), is_tried=True)
    return None


def _open_type(cutter: Cutter, id: str) -> object:
    seen = cutter.type(id)
    return replace(seen, shape=(None,) * len(seen.shape or ())).to_dict()


def _edited(graph: Graph, edits: Sequence[Edit]) -> Graph | None:
    with suppress(OnnxscopeError):
        return apply_edits(graph, {}, edits)[0]
    return None


def _runs_alike(graph: Graph, case: Case, cutter: Cutter) -> bool:
    """Whether onnxruntime gives the same as before. Asking it first saves calls of the runtime."""
    try:
        outputs = seeded_outputs(graph, case.feeds, cutter.run.options)
    except ExecutionError:
        return False
    return bool(compare_outputs(outputs, {name: cutter.value(id) for name, id in case.ids.items()}))


def _may_fold(fault: Fault) -> bool:
    """Whether `onnxscope shapes --output` changes what the fault needs."""
    if fault.subject or fault.form > Form.STATIC or any(node.bodies for node in fault.nodes):
        return True
    made = (id for node in fault.nodes for id in node.outputs if id)
    return any(fault.cutter.is_constant(id) or fault.cutter.is_size(id) for id in made)


def _is_folded(fault: Fault, prepared: Graph) -> bool:
    return bool(fault.part) and not any(prepared.has_node(place[-1].id) for place in fault.places)


def _preparations(
    graph: Graph, cutter: Cutter, faults: Sequence[Fault]
) -> Iterator[tuple[Phrase, Graph]]:
    """With its dims left free, where that may be enough; and then with those of these inputs."""
    seen = {tensor.id: cutter.type(tensor.id).shape or () for tensor in cutter.graph.inputs}
    symbols = [s for s in cutter.analysis.symbols.values() if s.origin == "input"]
    sizes = {s.name: seen[s.tensor][s.axis] for s in symbols if s.tensor in seen}
    needs_sizes = any(f.subject == "dims" or f.form == Form.DYNAMIC for f in faults)
    choices = [{}] if not sizes else [sizes] if needs_sizes else [{}, sizes]
    for dims in choices:
        with suppress(OnnxscopeError):
            analysis = Analysis(graph, dims)  # type: ignore[arg-type]
            settings = "".join(f" --set {shell_word(f'{n}={size}')}" for n, size in dims.items())
            text = phrase(
                "prepare it{scope}: `onnxscope shapes {model}{settings} --output prepared.onnx`",
                scope=public(" for these sizes" if dims else ""),
                model=shell_word(str(cutter.graph.path or "model.onnx")),
                settings=public(settings),
            )
            if not analysis.clashes:
                yield text, prepared_graph(analysis)


def _partial(change: _Change) -> Fix:
    outcome = "the fault is then gone" if change.is_tried else "it reads that version"
    text = phrase("{outcome}, but the whole model still goes wrong", outcome=public(outcome))
    return Fix(change.text, edits=change.edits, outcome=text)


def _repair(
    change: _Change, number: int, graph: Graph, verdict: Verdict, judge: Judge, cutter: Cutter
) -> Fix:
    facts = {
        "runtime": public(judge.program.label),
        "with_all": public("with the other faults' repairs too, " if number > 1 else ""),
    }
    outcome = phrase("{with_all}{runtime} runs the model", **facts)
    proof = None
    if verdict.values:
        proof = phrase("{with_all}{runtime} gives onnxruntime's outputs", **facts)
    elif _runs_alike(graph, cutter.whole(graph), cutter):
        proof = phrase("{outcome}, and onnxruntime's outputs are unchanged", outcome=outcome)
    return Evidence(True, edits=change.edits).fix(change.text, outcome, proof=proof)
