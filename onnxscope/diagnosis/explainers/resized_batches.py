"""A Resize whose stored sizes change the batch or the channels, and not only the map."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.plain_failure import describe
from onnxscope.display import shape_text
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Node
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Failure

_SIZES = 3
_AXES = ("batch", "channels")


def explain_failure(context: Context, failure: Failure) -> Finding | None:
    """onnxruntime interpolates only over a map. The nearest neighbor works on any axis."""
    node = failure.node
    if node is None or node.attribute("mode", "nearest") == "nearest":
        return None
    sizes, data = _stored_sizes(context, node), failure.operands.get(node.input(0))
    if not (sizes and data and len(shape := data.type.shape or ()) == len(sizes)):
        return None
    is_channels_last = len(sizes) == 4 and sizes[3] == shape[3]
    # A 1 is what a script writes for an axis to leave alone. Any other size may be meant.
    if not is_channels_last and sizes[1] not in (1, shape[1]):
        return _other_layout(node, failure, shape, sizes)
    axes = [axis for axis in range(1 if is_channels_last else 2) if sizes[axis] != shape[axis]]
    if not axes:
        return None
    return replace(_finding(context, node, shape, axes), frames=node.frames(failure.iterations))


def _other_layout(
    node: Node, failure: Failure, shape: Sequence[object], sizes: list[int]
) -> Finding:
    """Whether the operand or the sizes are in the wrong layout, the file does not say."""
    cause = phrase(
        "it resizes {shape} to {sizes}, and onnxruntime interpolates only over a map. The two "
        "differ in their channels, or one of them has its channels last",
        shape=public(shape_text(shape)),
        sizes=public(shape_text(sizes)),
    )
    advice = phrase("give the operand and the sizes the same channels, on the same axis")
    sources = (node.as_source(), Source("constant", node.graph.tensor(node.inputs[_SIZES]).name))
    finding = describe(failure)
    return replace(finding, kind="shape_mismatch", cause=cause, sources=sources, fix=Fix(advice))


def explain(context: Context) -> Iterator[Finding]:
    """A static batch that was edited after the export. Inference reports a dynamic one."""
    for node in context.graph.nodes:
        if (sizes := _stored_sizes(context, node)) and node.outputs[0] in context.mattering:
            shape = context.analysis.facts[node.inputs[0]].shape or (None,)
            # Frames may be resampled on purpose, but hardly to one.
            if isinstance(shape[0], int) and shape[0] > sizes[0] == 1:
                finding = _finding(context, node, context.run.type(node.inputs[0]).shape or (), [0])
                yield replace(finding, kind="frozen_dim", severity="warning")
                return


def _stored_sizes(context: Context, node: Node) -> list[int] | None:
    """Of a Resize over images or volumes, which has a size for each axis."""
    if node.standard_op != "Resize" or not node.input(_SIZES) or node.attribute("axes"):
        return None
    tensor = context.graph.tensor(node.inputs[_SIZES]).origin
    return tensor.value().tolist() if tensor.stored_shape in ((4,), (5,)) else None


def _finding(context: Context, node: Node, shape: Sequence[object], axes: list[int]) -> Finding:
    tensor, sizes = context.graph.tensor(node.inputs[_SIZES]), _stored_sizes(context, node) or []
    what = public(" and the ".join(_AXES[axis] for axis in axes))
    text = phrase("read the {what} from the operand's shape", what=what)
    fix = Fix(text, edits=tuple(_keeping(context, {axis: sizes[axis] for axis in axes})))
    proof = phrase("the model runs, and each such Resize then changes only its map")
    return Finding(
        kind="shape_mismatch",
        severity="error",
        **node.place(),
        message=phrase(
            "it resizes {shape} to {sizes}, which also changes the {what}",
            shape=public(shape_text(shape)),
            sizes=public(shape_text(sizes)),
            what=what,
        ),
        cause=phrase("the export stored a size for every axis, also for those that should stay"),
        sources=(Source("constant", tensor.name, (axes[0],), value=sizes[axes[0]]),),
        path=(tensor.id, node.outputs[0]),
        fix=context.trials.first_that_works([fix], proof=proof) or Fix(text),
    )


def _keeping(context: Context, wrong: dict[int, int]) -> Iterator[Edit]:
    """An exporter repeats its mistake, and the Resizes that do not fail would drop samples."""
    for node in context.graph.walk():
        sizes = _stored_sizes(context, node) or []
        if axes := [axis for axis, size in wrong.items() if sizes and sizes[axis] == size]:
            kept = [["dim", node.inputs[0], at] if at in axes else None for at in range(len(sizes))]
            arguments = {"position": _SIZES, "form": "sizes", "sizes": kept}
            yield Edit("compute_operand", node.outputs[0], arguments)
