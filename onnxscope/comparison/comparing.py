"""`compare`: from a model and a reference to a Comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from onnxscope.comparison.blame import Blame, Blamer
from onnxscope.comparison.blame_experiments import without_dropped_steps
from onnxscope.comparison.causes import Evidence, explain, without_guessed_places
from onnxscope.comparison.confirmed_causes import with_confirmed_causes
from onnxscope.comparison.diff.run_diff import Change, ChangeFinder
from onnxscope.comparison.matching.alignment import by_matches
from onnxscope.comparison.quantization import real_slot
from onnxscope.comparison.references.preparation import Sides, prepare
from onnxscope.comparison.result import Comparison
from onnxscope.comparison.tensor_differences import Difference, Gauge, measure_pairs
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Address, Graph
from onnxscope.inputs import InputsLike
from onnxscope.runtime import ModelLike, Options, Run, RunOptions, Slot, resolve, with_run_options
from onnxscope.runtime.ort import start_worker
from onnxscope.verification import Tolerance


@with_run_options
def compare(
    model: ModelLike,
    reference: Any,
    inputs: InputsLike | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    mapping: Mapping[str, str] | None = None,
    outputs_only: bool = False,
    blame: bool = True,
    effects: bool | Sequence[str] | None = None,
    reference_inputs: Any = None,
    **options: Unpack[RunOptions],
) -> Comparison:
    """Find where a model's numbers first depart from a reference's, and which node is to blame.

    Args:
        model: A path, or anything else that `load` takes.
        reference: Another model, a Run or a snapshot; a mapping or file of expected tensors; a
            `torch.nn.Module`, a scikit-learn estimator or any function of the inputs; or the model
            itself run another way: "evaluator", "rows", "optimization=all" or "provider=cuda".
        inputs: As for `run`. A result or a snapshot brings its own as the default.
        rtol: The relative tolerance. The default suits each tensor's dtype.
        atol: The absolute tolerance. The default suits each tensor's dtype and magnitude.
        mapping: Pairs that you choose, from a tensor of the model to one of the reference.
        outputs_only: Let only the outputs decide `match`.
        blame: Whether to measure the error that each node adds.
        effects: True ranks every blamed node by its effect on the outputs; a list names the outputs.
            By default that is done for the likeliest nodes of a statically quantized model.
        reference_inputs: The inputs for a reference that takes other ones.
        **options: The run options below.

    Returns:
        The difference of each tensor, the first one that is too large, and the nodes to blame.

    >>> from onnxscope import example
    >>> model, reference = example("cnn_simplified.onnx"), example("cnn.onnx")
    >>> diff = onnxscope.compare(model, reference, example("cnn.inputs.npz"))
    >>> diff.ok
    False
    >>> diff.first_divergence.node, diff.blame[0].node
    """
    tolerance = Tolerance(rtol, atol)
    given = resolve(model)
    other_inputs = inputs is not None and not isinstance(model, Run)
    subject = given.runnable() if given.run is None or other_inputs else given.run
    chosen = _options(given.run, options)
    if chosen.isolate:
        start_worker()
    if effects and not blame:
        raise OnnxscopeError("Effects are measured for the blamed nodes, so they need blame.")
    sides = prepare(subject, reference, inputs, reference_inputs, mapping or {}, chosen)
    ours, alignment = sides.ours, sides.alignment
    gauge = Gauge(ours, alignment, tolerance)
    differences = _without_refuted_guesses(sides, measure_pairs(ours, alignment, gauge))
    changes, unchanged = _changes(sides, differences)
    ranked: Sequence[Blame] = ()
    if blame:
        blamer = _blamer_from_the_plain_side(sides, changes, tolerance) or Blamer(
            ours, alignment, differences, gauge, changes, unchanged
        )
        ranked = blamer.ranked()
        if effects:
            named = _their_outputs(sides, effects) if isinstance(effects, list | tuple) else None
            ranked = blamer.with_effects(ranked, outputs=named)
        elif effects is None and not sides.fused and (chosen_nodes := blamer.worth_trying(ranked)):
            ranked = blamer.with_effects(ranked, chosen_nodes)
        differences = {at: d for at, d in differences.items() if at not in blamer.refuted}
    # An input says nothing of the model, unless the two sides were given different ones.
    outputs = {tensor.id for tensor in ours.graph.outputs}
    tensors = {
        difference.tensor: difference
        for address, difference in differences.items()
        if difference.node is not None or address.id in outputs or not difference.match
    }
    ranked, dropped = without_dropped_steps(sides, gauge, tolerance, ranked)
    evidence = Evidence(sides, tensors, ranked, changes, tolerance, outputs_only, dropped)
    match, findings = explain(evidence)
    findings = without_guessed_places(evidence, with_confirmed_causes(evidence, gauge, findings))
    compared = {address.id for address in differences}
    return Comparison(
        run=ours.run,
        reference=sides.name,
        match=match,
        tensors=tensors,
        unmatched=tuple(
            id
            for node in ours.nodes
            for id in node.outputs
            if id and id not in compared and (id in ours.first or node.graph is ours.graph)
        ),
        unmatched_reference=alignment.unused,
        blame=tuple(ranked),
        changes=tuple(changes),
        findings=findings,
        reference_slots={
            **(_changed_weights(alignment.theirs.run, changes) if alignment.theirs else {}),
            **{str(at): slot for at, (_, slot) in alignment.pairs.items() if str(at) in tensors},
        },
        opsets=_differing_opsets(ours.graph, alignment.theirs.graph) if alignment.theirs else {},
        reference_run=alignment.theirs.run if alignment.theirs else None,
    )


def _changed_weights(reference: Run, changes: Sequence[Change]) -> dict[str, Slot]:
    """Not those that were only rounded: a snapshot would then hold all of the float model too."""
    return {
        change.name: real_slot(reference, Address(change.reference_name))
        for change in changes
        if change.name and change.reference_name and not change.rounding
    }


def _their_outputs(sides: Sides, names: Sequence[str]) -> list[str]:
    ids = (sides.ours.graph.tensor(name).id for name in names)
    return [sides.alignment.matches[id].name for id in ids if id in sides.alignment.matches]


def _differing_opsets(ours: Graph, theirs: Graph) -> dict[str, tuple[int, int]]:
    both = (
        (domain, ours.opsets[domain], theirs.opsets[domain])
        for domain in ours.opsets
        if domain in theirs.opsets
    )
    return {domain or "ai.onnx": (own, other) for domain, own, other in both if own != other}


def _options(run: object, given: RunOptions) -> Options:
    """Two runs share the budget. The reference of a Run is run as that was, so that bits agree."""
    chosen = Options.of(**given)
    if isinstance(run, Run) and run.is_live:
        inherited = {name: getattr(run.options, name) for name in RunOptions.__annotations__}
        chosen = replace(chosen, **{k: v for k, v in inherited.items() if k not in given})
    return replace(chosen, memory=chosen.budget() // 2)


def _without_refuted_guesses(
    sides: Sides, differences: dict[Address, Difference]
) -> dict[Address, Difference]:
    """Where every output agrees, a guessed pair that does not was a wrong guess."""
    outputs = [differences.get(Address(tensor.id)) for tensor in sides.ours.graph.outputs]
    compared = [difference for difference in outputs if difference]
    if not compared or not all(difference.match for difference in compared):
        return differences
    pairs = sides.alignment.pairs
    return {at: found for at, found in differences.items() if found.match or pairs[at][0].sure}


def _changes(
    sides: Sides, differences: Mapping[Address, Difference]
) -> tuple[list[Change], set[str]]:
    """What differs in the files, and the nodes that are sure to compute the same on both sides."""
    ours, theirs = sides.ours, sides.alignment.theirs
    if sides.module:
        return sides.module.changes, set()
    if theirs is None:
        return [], set()
    runs = ours.run, theirs.run
    engines = [(run.options.providers, run.options.threads) for run in runs]
    run_alike = engines[0] == engines[1] and all(r.is_live and not r.overridden for r in runs)
    if theirs.graph is ours.graph:
        return [], set()
    finder = ChangeFinder(ours, theirs, sides.alignment.matches)
    # Two exports may spell one step in two ways, and a guess may pair nodes that are unrelated.
    wrong = {found.node for found in differences.values() if not found.match}
    matches = sides.alignment.matches
    guessed = {ours.core(id) for id, matched in matches.items() if not matched.sure}
    doubtful = {node.id for node in guessed if node and node.id not in wrong}
    changes = [
        change
        for change in finder.find()
        if change.node not in doubtful or change.kind == "added" or change.rounding
    ]
    return changes, finder.unchanged if run_alike else set()


def _blamer_from_the_plain_side(
    sides: Sides, changes: Sequence[Change], tolerance: Tolerance
) -> Blamer | None:
    """A fused node cannot be rerun alone. So rerun the plain nodes on the optimized values."""
    theirs, matches = sides.alignment.theirs, sides.alignment.matches
    if not sides.fused or theirs is None or not theirs.run.is_live or changes:
        return None
    if any(id != matched.name for id, matched in matches.items()):
        return None
    mirrored = by_matches(
        theirs, sides.ours, {i: t for i, t in matches.items() if i not in sides.fused}
    )
    gauge = Gauge(theirs, mirrored, tolerance)
    return Blamer(theirs, mirrored, measure_pairs(theirs, mirrored, gauge), gauge)
