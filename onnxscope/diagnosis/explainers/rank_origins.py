"""Follows a rank that a node cannot take to the input or the node that set it."""

from collections.abc import Iterator

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.plain_failure import operand_details
from onnxscope.diagnosis.explainers.size_conflicts import Clash, SizeCause
from onnxscope.diagnosis.explainers.wrong_ranks import blame_rank
from onnxscope.display import join_words, shape_text
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Node
from onnxscope.graph.analysis import (
    BROADCAST_OPS,
    CAST_OPS,
    GATHER_OPS,
    Dependence,
    dependence_of,
    op_set,
    upstream,
)
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Failure
from onnxscope.transforms import unsqueeze_step

# Their result has a rank of its own, even if an operand's happens to be the same.
_SETS_THE_RANK = op_set("ConstantOfShape Flatten Reshape")
_MOST_TRIED_INPUTS = 4


def explain_missing_axis(context: Context, failure: Failure) -> Finding | None:
    """`x.shape[1]` of a vector is an index out of bounds, but it is the rank that is wrong."""
    node = failure.node
    if node is None or node.standard_op != "Gather" or not (id := _measured(context, node)):
        return None
    facts = context.tracer.extents.at(failure.iterations).facts
    shape, asked = facts[id].shape, facts[node.inputs[1]].values or ()
    if shape is None:
        return None
    missing = [at for at in asked if isinstance(at, int) and not -len(shape) <= at < len(shape)]
    if not missing:
        return None
    blame = blame_rank(context, Clash(failure, node, None, (), ()))
    blame = blame or blame_undeclared_rank(context, failure, id)
    blame = blame or blame_rank_origin(context, failure, id)
    return Finding(
        kind="shape_mismatch",
        severity="error",
        **node.place(failure.iterations),
        message=phrase(
            "it asks for the size of axis {axis} of {tensor}, whose shape is {shape}",
            axis=public(int(missing[0])),
            tensor=public(context.graph.tensor(id).name),
            shape=public(shape_text(shape)),
        ),
        details=operand_details(failure),
        cause=blame.cause,
        sources=tuple(blame.sources),
        path=blame.path,
        fix=blame.fix,
    )


def _measured(context: Context, lookup: Node) -> str | None:
    """The tensor whose whole shape a Gather reads."""
    node = context.graph.producer(lookup.inputs[0])
    while node and node in CAST_OPS:
        node = context.graph.producer(node.inputs[0])
    if node is None or node.standard_op != "Shape":
        return None
    return None if node.attribute("start") or node.attribute("end") else node.inputs[0]


def blame_rank_origin(context: Context, failure: Failure, id: str) -> SizeCause:
    """For an operand whose rank the failing node does not take."""
    assert failure.node is not None
    path, own = rank_path(context, failure, id), failure.node.as_source()
    tensor = context.graph.tensor(path[0])
    rank = len(context.tracer.extents.at(failure.iterations).facts[tensor.id].shape or ())
    facts = {"tensor": public(tensor.name), "rank": public(rank)}
    if tensor.stored is not None:
        cause = phrase("{tensor} is stored with rank {rank}, so no input can help", **facts)
        advice = phrase("correct that constant's shape, and export again")
        return SizeCause([Source("constant", tensor.name), own], path, cause, Fix(advice))
    advice = phrase("add or drop an axis of size 1 in between, or correct this node")
    if tensor.producer is None:
        cause = phrase("that rank comes from the input {tensor}", **facts)
        if tensor.declared and tensor.declared.shape is not None:
            cause = phrase("{cause}, as it is declared, so the model is at fault", cause=cause)
        else:
            advice = phrase("feed it with the rank that the model was exported for")
        return SizeCause([own, Source("input", tensor.name)], path, cause, Fix(advice))
    cause = phrase(
        "{node} gives {tensor} rank {rank}, and this node was written for another",
        node=public(tensor.producer.label),
        **facts,
    )
    fix = context.trials.first_that_works(_with_a_batch_axis(tensor.producer))
    return SizeCause([tensor.producer.as_source(), own], path, cause, fix or Fix(advice))


def rank_path(context: Context, failure: Failure, id: str) -> tuple[str, ...]:
    """The tensors that hand a rank on, from the one that first had it to this one."""
    facts, path = context.tracer.extents.at(failure.iterations).facts, [id]
    dependence, rank = dependence_of(context.graph), len(facts[id].shape or ())
    while (node := context.graph.producer(path[-1])) and node not in _SETS_THE_RANK:
        # Axes and shapes are vectors too, so only a lookup or a broadcast has a second candidate.
        operands = node.inputs[:2] if node in BROADCAST_OPS | GATHER_OPS else node.inputs[:1]
        shapes = {read: facts[read].shape for read in operands if read and not node.bodies}
        same = [read for read, shape in shapes.items() if shape is not None and len(shape) == rank]
        same = [read for read in same if dependence[read] != Dependence.CONSTANT]
        if not same:
            break
        path.append(same[0])
    return tuple(reversed(path))


def blame_undeclared_rank(context: Context, failure: Failure, *ids: str) -> SizeCause | None:
    """onnxruntime lets any rank into an input that is a scalar, or declares no shape."""
    assert failure.node is not None
    before, own = set(upstream(context.graph, ids)), failure.node.as_source()
    declared = {
        tensor.name: tensor.declared.shape
        for tensor in context.graph.inputs
        if tensor.declared and isinstance(context.feeds.get(tensor.name), np.ndarray)
    }
    wrapped = [name for name, shape in declared.items() if shape == () and context.feeds[name].ndim]
    if before.intersection(wrapped) and (fix := _as_scalars(context, wrapped)):
        cause = phrase(
            "{input} is declared a scalar, but has shape {shape}, which onnxruntime lets pass",
            input=public(wrapped[0]),
            shape=public(shape_text(context.input_shapes[wrapped[0]])),
        )
        return SizeCause([*(Source("input", name) for name in wrapped), own], (), cause, fix)
    open_inputs = [name for name, shape in declared.items() if shape is None]
    groups = [[name] for name in open_inputs if name in before][:_MOST_TRIED_INPUTS]
    # A tokenizer's ids and mask lack the batch axis together.
    for names in (*groups, *([open_inputs] if groups and open_inputs[1:] else ())):
        if fix := context.trials.first_that_works(_reshaped_feeds(context, names)):
            cause = phrase(
                "{input} declares no shape, so nothing checked the rank that it was fed with",
                input=public(names[0]),
            )
            return SizeCause([*(Source("input", name) for name in names), own], (), cause, fix)
    return None


def _as_scalars(context: Context, names: list[str]) -> Fix | None:
    if any(context.feeds[name].size != 1 for name in names):
        return None
    text = phrase("feed {inputs} with shape []", inputs=public(join_words(names)))
    fix = Fix(text, edits=tuple(Edit("reshape", name, {"shape": ()}) for name in names))
    proof = phrase("the model runs, and that is the shape that it declares")
    return context.trials.first_that_works([fix], proof=proof)


def _reshaped_feeds(context: Context, names: list[str]) -> Iterator[Fix]:
    shapes = {name: context.input_shapes[name] for name in names}
    inputs = public(join_words(shapes))
    edits = tuple(Edit("reshape", name, {"shape": (1, *old)}) for name, old in shapes.items())
    yield Fix(phrase("add a batch axis to {inputs}", inputs=inputs), edits=edits)
    if all(old[:1] == (1,) for old in shapes.values()):
        edits = tuple(Edit("reshape", name, {"shape": old[1:]}) for name, old in shapes.items())
        yield Fix(phrase("drop the first axis of {inputs}", inputs=inputs), edits=edits)


def _with_a_batch_axis(node: Node) -> Iterator[Fix]:
    """Two models that were merged often disagree on it."""
    if node.bodies or not all((*node.inputs, *node.outputs)) or len(node.outputs) > 1:
        return
    operands = ", ".join(f"in{at}" for at in range(len(node.inputs)))
    last, constants = unsqueeze_step(node.graph, "out0", "bare", [0])
    steps = [f"bare = Self({operands})", last]
    rewrite = {"steps": steps, "constants": constants, "reshapes": True}
    yield Fix(
        phrase("add a batch axis to the result of {node}", node=public(node.label)),
        edits=(Edit("rewrite_node", node.id, rewrite),),
        loses=phrase("the place of that axis is a guess: the file does not say what was meant"),
    )
