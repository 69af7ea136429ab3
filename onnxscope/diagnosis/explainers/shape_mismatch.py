"""shape_mismatch: which two sizes disagree, and where each was born."""

from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.plain_failure import operand_details
from onnxscope.diagnosis.explainers.size_blame import blame_for, special_blame
from onnxscope.diagnosis.explainers.size_conflicts import Clash
from onnxscope.display import shape_text
from onnxscope.findings import Finding
from onnxscope.graph import Node
from onnxscope.graph.analysis import operands
from onnxscope.provenance import is_dynamic_input, likeliest_first
from onnxscope.runtime import Failure
from onnxscope.shapes import PINNING, Constraint, DimOrigin, Side, side_origins, source_of
from onnxscope.shapes.algebra import Expr, substitute, symbols_of

_NEEDS = {
    "equal": "but",
    "same_count": "but",
    "broadcast": "but",
    "at_most": "which is too large, since",
    "at_least": "which is too small, since",
    "multiple_of": "which does not divide evenly, since",
}
_BARE_NEEDS = {"at_most": "at most ", "at_least": "at least ", "multiple_of": "a multiple of "}


def explain(context: Context, failure: Failure) -> Finding | None:
    node = failure.node
    assert node is not None
    trace = context.tracer.extents.at(failure.iterations)
    constraint = next(iter(trace.clashes(node.id)), None)
    details = operand_details(failure)
    if constraint:
        sides = [trace.origins_of(side.dim) for side in (constraint.left, constraint.right)]
        message = _message(failure, node, constraint)
        details += tuple(
            (f"{side.dim} from", _births(context, side, origins))
            for side, origins in zip((constraint.left, constraint.right), sides, strict=True)
            # A count of elements is a product, whose factors the sources list more clearly.
            if origins and not (node.standard_op == "Reshape" and side.axis is None)
        )
    elif failure.reason.about_shapes:  # The op's rule records no constraint.
        axes = [
            (id, axis)
            for id, slot in failure.operands.items()
            for axis in range(len(slot.type.shape or ()))
        ]
        sides, message = (
            [[o for id, axis in axes for o in trace.origins(id, axis)], []],
            failure.message,
        )
    else:
        sides, message = [[], []], failure.message
    is_about_shapes = constraint or failure.reason.about_shapes
    clash = _as_meant(context, Clash(failure, node, constraint, *sides))
    if (blame := (blame_for if is_about_shapes else special_blame)(context, clash)) is None:
        return None
    return Finding(
        kind="shape_mismatch",
        severity="error",
        **node.place(failure.iterations),
        message=message,
        details=details,
        cause=blame.cause,
        sources=tuple(dict.fromkeys(blame.sources)) or (node.as_source(),),
        path=blame.path,
        fix=blame.fix,
    )


def _as_meant(context: Context, clash: Clash) -> Clash:
    """The clash between the sizes that were meant to be equal.

    The run has only numbers. It cancels a batch of 3 against 3 heads, and beside a -1 it knows
    only that a count does not divide. Inference keeps the dims apart.
    """
    analysis, sizes = context.analysis, context.sizes
    moving = [any(is_dynamic_input(context.run, o) for o in s) for s in (clash.left, clash.right)]
    if clash.constraint is None or (clash.node.standard_op != "Reshape" and any(moving)):
        return clash
    own = (c for c in analysis.misfits(sizes) if c.node == clash.node.id and c.relation in PINNING)
    meant = next((c for c in own if int in (type(c.left.dim), type(c.right.dim))), None)
    if meant is None:
        return clash
    should_move = [isinstance(side.dim, Expr) for side in (meant.left, meant.right)]
    if clash.constraint.relation in PINNING and moving == should_move:
        return clash
    names = {symbol.name for symbol in meant.symbols}
    left, right = (
        [
            replace(origin, value=substitute(origin.value, sizes))
            for origin in side_origins(analysis, meant, side)
            # The batch is a factor of the axis, but no part of what is compared.
            if {symbol.name for symbol in symbols_of(origin.value)} <= names
        ]
        for side in (meant.left, meant.right)
    )
    return replace(clash, constraint=meant.at(sizes), left=left, right=right)


def _message(failure: Failure, node: Node, constraint: Constraint) -> str:
    if node.standard_op == "Reshape" and constraint.relation in ("same_count", "multiple_of"):
        data, target = (failure.operands.get(node.input(position)) for position in (0, 1))
        if data and target:
            return f"{shape_text(data.type.shape)} cannot be reshaped to {shape_text(target.read().tolist())}"
    left, right = (
        _side_text(node, constraint, constraint.left),
        _side_text(node, constraint, constraint.right),
    )
    if constraint.right.tensor is None:
        return (
            f"{left}, but must be {_BARE_NEEDS.get(constraint.relation, '')}{constraint.right.dim}"
        )
    text = f"{left}, {_NEEDS[constraint.relation]} {right}"
    return f"{text}: they do not broadcast" if constraint.relation == "broadcast" else text


def _side_text(node: Node, constraint: Constraint, side: Side) -> str:
    if side.tensor is None:
        return f"the {constraint.subject} is {side.dim}"
    role = (
        node.input_names[node.inputs.index(side.tensor)]
        if side.tensor in node.inputs
        else side.tensor
    )
    if side.axis == 0 and side.tensor in operands(node, "size"):
        return f"the number of values in {role} is {side.dim}"
    if side.axis is not None:
        return f"axis {side.axis} of {role} is {side.dim}"
    if side.element is not None:
        return f"{role}[{side.element}] is {side.dim}"
    if node.standard_op == "Split" and side.tensor == node.input(1):
        return f"the sizes in {role} add up to {side.dim}"
    return f"the {constraint.subject} of {role} is {side.dim}"


def _births(context: Context, side: Side, origins: list[DimOrigin]) -> str:
    # Where a Slice clamped, the size that was asked for has no part in the result.
    clamping = [o for o in origins if o.kind in ("constant", "weight") and o.value == side.dim]
    ordered = likeliest_first(context.run, clamping if side.dim != 1 and clamping else origins)
    return "; ".join(
        str(source_of(context.graph, origin)).replace("   (", " (") for origin in ordered[:2]
    )
