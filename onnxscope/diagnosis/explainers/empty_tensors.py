"""Follows a size of 0 to the node that found nothing."""

from collections.abc import Mapping, Sequence

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.size_conflicts import Clash, SizeCause
from onnxscope.display import shape_text
from onnxscope.findings import Edit, Fix
from onnxscope.graph import Iterations, Node
from onnxscope.phrases import Phrase, phrase, public

_FOUND_NOTHING = {
    "NonMaxSuppression": phrase("kept no box, since no score passes its threshold"),
    "NonZero": phrase("found nothing, since no element meets its condition"),
    "Compress": phrase("kept nothing, since no element meets its condition"),
}
_GUARD = phrase("guard the empty case, or keep at least one element, and export again")


def blame_emptiness(context: Context, clash: Clash) -> SizeCause | None:
    """For a node that fails on an operand which the values have left empty."""
    shapes = {id: slot.type.shape or () for id, slot in clash.failure.operands.items()}
    return empty_operand(context, clash.node, clash.failure.iterations, shapes)


def empty_operand(
    context: Context, node: Node, iterations: Iterations, shapes: Mapping[str, Sequence[object]]
) -> SizeCause | None:
    """The first of these operands that the values have left empty, and the node that did so."""
    trace = context.tracer.extents.at(iterations)
    for id, shape in shapes.items():
        for axis in (at for at, size in enumerate(shape) if size == 0):
            # A filter after an empty one is empty too, so go back to the first.
            origin, finder = None, None
            origins = trace.origins(id, axis)
            while earlier := next((o for o in origins if o.kind == "data" and o.value == 0), None):
                if not earlier.node or earlier == origin:
                    break
                origin, finder = earlier, context.graph.node(earlier.node)
                origins = [
                    other
                    for read in filter(None, finder.inputs)
                    for at, size in enumerate(trace.facts[read].shape or ())
                    for other in (trace.origins(read, at) if size == 0 else ())
                ]
            if origin and finder:
                sources = [finder.as_source(), node.as_source()]
                fix = _without_minus_one(context, node) or Fix(_GUARD)
                return SizeCause(sources, origin.path, _cause(finder, node), fix)
    return None


def _cause(finder: Node, failing: Node) -> Phrase:
    return phrase(
        "{finder} {found}, so its result is empty. These inputs are legal, but {failing} {fails}",
        finder=public(finder.label),
        found=_FOUND_NOTHING.get(finder.standard_op, phrase("gave nothing for these values")),
        failing=public(failing.label),
        fails=phrase("cannot work out its target from no elements")
        if failing.standard_op == "Reshape"
        else phrase("needs at least one element"),
    )


def _without_minus_one(context: Context, node: Node) -> Fix | None:
    """Beside a count of 0, a -1 could be any size. Inference knows which it is for any other count."""
    shape = context.analysis.facts[node.outputs[0]].shape if node.standard_op == "Reshape" else None
    if not shape or not node.input(1):
        return None
    data = context.analysis.facts[node.inputs[0]].shape or ()
    target = [int(dim) if isinstance(dim, int) else -1 for dim in shape]
    if target.count(-1) > 1:
        target = [
            0 if size < 0 and data[at : at + 1] == shape[at : at + 1] else size
            for at, size in enumerate(target)
        ]
    if target.count(-1) > 1:
        return None
    text = phrase(
        "write the size in place of -1, which gives {node} the target {target}; or guard the empty case",
        node=public(node.label),
        target=public(shape_text(target)),
    )
    fix = Fix(text, edits=(Edit("set_reshape_target", node.id, {"shape": target}),))
    proof = phrase("the model runs, and for any count above 0 that target gives the same shape")
    return context.trials.first_that_works([fix], proof=proof)
