"""A cause for a node whose operands or attributes break its op's rules, whatever their sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.feed_layouts import fits
from onnxscope.diagnosis.explainers.needless_squeezes import declared_ranks
from onnxscope.diagnosis.explainers.rank_origins import blame_rank_origin, blame_undeclared_rank
from onnxscope.diagnosis.explainers.size_conflicts import SizeCause
from onnxscope.diagnosis.input_sizes import axis_text, working_resizing
from onnxscope.display import shape_text
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Node
from onnxscope.graph.analysis import op_set
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Failure
from onnxscope.shapes import Constraint, source_of
from onnxscope.verification import Outputs

_POOLS = op_set("AveragePool LpPool MaxPool")


def with_cause(context: Context, failure: Failure, finding: Finding) -> Finding:
    """For a finding that no other explainer found a cause for."""
    node = failure.node
    assert node is not None
    clash = next(iter(context.tracer.extents.at(failure.iterations).clashes(node.id)), None)
    blame: SizeCause | None
    if clash and clash.subject == "number of pads":
        blame = _pads_for_another_rank(context, failure, node, clash)
    elif clash and clash.subject == "rank" and (id := clash.left.tensor):
        blame = blame_undeclared_rank(context, failure, id)
        blame = blame or _gemm_of_a_batch(context, failure, node, id)
        blame = blame or blame_rank_origin(context, failure, id)
    else:
        blame = _oversized_pads(node) or _several_open_sizes(context, failure, node)
        blame = blame or _empty_input(context, failure, node)
        blame = blame or blame_undeclared_rank(context, failure, *filter(None, node.inputs))
    if blame is None and clash is None:
        # With no two sizes known to disagree, where the operands' sizes came from blames nothing.
        return replace(finding, sources=tuple(dict.fromkeys((node.as_source(), *finding.sources))))
    if blame is None:
        return finding
    sources = tuple(dict.fromkeys(blame.sources))
    return replace(finding, cause=blame.cause, sources=sources, path=blame.path, fix=blame.fix)


def _oversized_pads(node: Node) -> SizeCause | None:
    kernel, pads = node.attribute("kernel_shape", ()), node.attribute("pads", ())
    if node not in _POOLS or all(pad < size for pad, size in zip(pads, kernel * 2, strict=False)):
        return None
    cause = phrase(
        "its pads are {pads} and its kernel is {kernel}, so a window could lie wholly in the "
        "padding. ONNX allows that, and onnxruntime does not",
        pads=public(shape_text(pads)),
        kernel=public(shape_text(kernel)),
    )
    advice = phrase(
        "if the exporter padded to round the result's size up, use ceil_mode=1 instead; "
        "if the padding is meant, move it into a Pad before this node"
    )
    return SizeCause([node.as_source()], cause=cause, fix=Fix(advice))


def _several_open_sizes(context: Context, failure: Failure, node: Node) -> SizeCause | None:
    """Most often a script made the batch dynamic by writing -1 for it."""
    slot = failure.operands.get(node.input(1)) if node.standard_op == "Reshape" else None
    target = slot.read().reshape(-1).tolist() if slot else []
    if target.count(-1) < 2:
        return None
    step = context.step(node, failure.iterations)
    trace = context.tracer.trace(step.input(1).at_flat(target.index(-1)))
    cause = phrase("its target has more than one -1, and only one size can be inferred")
    fix = Fix(phrase("write 0, which copies the operand's size on that axis, for all but one -1"))
    if target[0] == -1 and target.count(-1) == 2 and not node.attribute("allowzero"):
        guess = phrase("that the first axis is meant to stay is a guess")
        edit = Edit("set_reshape_target", node.id, {"shape": [0, *target[1:]]})
        copying = Fix(phrase("write 0 for the first -1"), edits=(edit,), loses=guess)
        fix = context.trials.first_that_works([copying]) or fix
    return SizeCause([trace.source, node.as_source()], trace.path, cause, fix)


def _empty_input(context: Context, failure: Failure, node: Node) -> SizeCause | None:
    """An empty cache is legal, so an empty axis is blamed only if one element is enough."""
    trace = context.tracer.extents.at(failure.iterations)
    origins = (
        origin
        for id, slot in failure.operands.items()
        for axis, size in enumerate(slot.type.shape or ())
        for origin in (trace.origins(id, axis) if size == 0 else ())
    )
    origin = next((o for o in origins if o.kind == "input" and o.value == 0), None)
    if not origin or not (
        evidence := working_resizing(context, origin.tensor, origin.axis or 0, 1)
    ):
        return None
    cause = phrase(
        "{where} is empty, and this node cannot take that",
        where=public(axis_text(context, origin.tensor, origin.axis or 0)),
    )
    fix = evidence.fix(phrase("skip an empty input, or feed at least one element on that axis"))
    return SizeCause([source_of(context.graph, origin), node.as_source()], origin.path, cause, fix)


def _pads_for_another_rank(
    context: Context, failure: Failure, node: Node, clash: Constraint
) -> SizeCause:
    if blame := blame_undeclared_rank(context, failure, node.inputs[0]):
        return blame
    cause = phrase(
        "a Pad takes the start of each axis that it pads, and then the end of each: {needed} values",
        needed=public(clash.right.dim),
    )
    advice = phrase(
        "give it a 0 at both ends of each axis that stays as it is, or give the data the rank "
        "that these pads were written for"
    )
    pads = context.graph.tensor(node.inputs[1]) if node.input(1) else None
    stored = [Source("constant", pads.name)] if pads and pads.stored is not None else []
    return SizeCause([*stored, node.as_source()], cause=cause, fix=Fix(advice))


def _gemm_of_a_batch(context: Context, failure: Failure, node: Node, id: str) -> SizeCause | None:
    """None unless one reading of the Gemm runs, and gives the outputs their declared ranks."""
    if node.standard_op != "Gemm" or id != node.inputs[0] or node.attribute("transA"):
        return None
    if len(failure.operands[id].type.shape or ()) < 3 or not (ranks := declared_ranks(context)):
        return None
    proof = phrase("the model runs, and only so do its outputs have their declared ranks")
    shapes = {id: context.graph.declarations[id].shape or () for id in ranks}

    def is_as_declared(outputs: Outputs) -> bool:
        return all(fits(np.shape(outputs[id]), dims) for id, dims in shapes.items())

    readings = _readings_of_gemm(node, context.analysis.facts[id].shape)
    tried = (context.trials.verify(fix, is_as_declared, proof=proof) for fix in readings)
    if len(working := [fix for fix in tried if fix.verified]) != 1:
        return None
    cause = phrase("a Gemm multiplies only matrices, and was written for an operand with more axes")
    return SizeCause([node.as_source()], (id,), cause, working[0])


def _readings_of_gemm(node: Node, shape: Sequence[object] | None) -> Iterator[Fix]:
    """Caffe's layer flattens each sample, and PyTorch's acts on the last axis."""
    bias = ", in2" if node.input(2) else ""
    steps = ["rows = Flatten(in0)", f"out0 = Self(rows, in1{bias})"]
    is_fixed = shape is not None and all(isinstance(dim, int) for dim in shape[1:])
    yield Fix(
        phrase("put a Flatten before it"),
        edits=(Edit("rewrite_node", node.id, {"steps": steps}),),
        loses=None if is_fixed else phrase("its dynamic axes fit the weight only at these sizes"),
    )
    if node.attribute("alpha", 1) != 1 or node.attribute("beta", 1) != 1:
        return
    weight, result = "turned" if node.attribute("transB") else "in1", "product" if bias else "out0"
    steps = [
        *(["turned = Transpose(in1)"] if node.attribute("transB") else ()),
        f"{result} = MatMul(in0, {weight})",
        *(["out0 = Add(product, in2)"] if bias else ()),
    ]
    yield Fix(
        phrase("write it as a MatMul, which acts on the last axis, and an Add of its bias"),
        edits=(Edit("rewrite_node", node.id, {"steps": steps}),),
    )
