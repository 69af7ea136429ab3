"""Follows a wrong rank through If and Squeeze to the size that decided it."""

from collections.abc import Iterator

from onnxscope.diagnosis import input_sizes
from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.size_conflicts import Clash, SizeCause
from onnxscope.diagnosis.explainers.size_remedies import symbol_of
from onnxscope.findings import Fix
from onnxscope.graph import Node
from onnxscope.graph.analysis import needed_nodes
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.provenance import is_dynamic_input
from onnxscope.shapes import Constraint, DimOrigin, DimTrace, Side, limits_of, sizes_near, source_of
from onnxscope.shapes.algebra import Dim, Expr, evaluate, symbols_of

_NAME_THE_AXIS = Fix(phrase("give squeeze() the axis to drop, and export again"))


def blame_rank(context: Context, clash: Clash) -> SizeCause | None:
    """None unless a node before the clash gives a rank that depends on a size."""
    trace = context.tracer.extents.at(clash.failure.iterations)
    for node in needed_nodes(context.graph, clash.node.inputs):
        if node.standard_op == "Squeeze" and not (node.input(1) or node.attribute("axes")):
            blames = _by_squeeze(context, clash, trace, node)
        elif node.standard_op == "If":
            blames = _by_branch(context, trace, node)
        else:
            continue
        if blame := next(blames, None):
            return blame
    return None


def _by_squeeze(context: Context, clash: Clash, trace: DimTrace, node: Node) -> Iterator[SizeCause]:
    """A Squeeze without axes drops a dynamic axis whenever that is 1, and only then."""
    data = node.inputs[0]
    is_about_rank = clash.constraint is None or clash.constraint.subject == "rank"
    symbolic = context.analysis.facts[data].shape
    for axis, size in enumerate(trace.facts[data].shape or ()):
        for origin in trace.origins(data, axis):
            sources = [node.as_source(), source_of(context.graph, origin)]
            if size == 1 and origin.kind == "data" and origin.node and is_about_rank:
                cause = phrase(
                    "{finder} found exactly one element, and {node} has no axes, so it drops that axis too",
                    finder=public(context.graph.node(origin.node).label),
                    node=public(node.label),
                )
                yield SizeCause(sources, node.outputs, cause, _NAME_THE_AXIS)
            if not is_dynamic_input(context.run, origin):
                continue
            if size == 1 and input_sizes.working_resizing(
                context, origin.tensor, origin.axis or 0, 2
            ):
                cause = phrase(
                    "{node} has no axes, so it also drops {where} when that is 1; at 2 the model runs",
                    node=public(node.label),
                    where=public(input_sizes.axis_text(context, origin.tensor, origin.axis or 0)),
                )
                yield SizeCause(sources, node.outputs, cause, _NAME_THE_AXIS)
            elif size != 1 and symbolic and is_about_rank:
                yield from _resized(context, node, origin, symbolic[axis], 1, _kept(node, size))


def _by_branch(context: Context, trace: DimTrace, node: Node) -> Iterator[SizeCause]:
    """PyTorch writes `squeeze(axis)` on a dynamic axis as an If on whether that axis is 1."""
    facts = context.analysis.facts
    ranks = {
        tuple(len(facts[tensor.id].shape or ()) for tensor in body.outputs)
        for body in node.bodies.values()
    }
    symbolic, seen = facts[node.inputs[0]].values, trace.facts[node.inputs[0]].values
    if len(ranks) < 2 or not (symbolic and seen and isinstance(seen[0], int)):
        return
    taken = node.bodies["then_branch" if seen[0] else "else_branch"]
    inner = (n for body in node.bodies.values() for n in body.nodes if n.standard_op == "Squeeze")
    squeeze = next(inner, None)
    effect = phrase("{node} takes the branch that gives another rank", node=public(node.label))
    if squeeze and squeeze.graph is taken:
        effect = phrase("an axis is 1, so {node} squeezes it away", node=public(node.label))
    elif squeeze:
        effect = phrase("an axis is not 1, so {node} skips its Squeeze", node=public(node.label))
    symbols = (context.analysis.symbols.get(symbol.name) for symbol in symbols_of(symbolic[0]))
    inputs = sorted((s.tensor, s.axis) for s in symbols if s and s.origin == "input")
    for origin in (origin for place in inputs for origin in trace.origins(*place)):
        yield from _resized(context, node, origin, symbolic[0], int(not seen[0]), effect)


def _kept(node: Node, size: Dim) -> Phrase:
    return phrase(
        "an axis has size {size}, not 1, so {node} keeps it",
        size=public(int(size)),  # type: ignore[arg-type]
        node=public(node.label),
    )


def _resized(
    context: Context, node: Node, origin: DimOrigin, dim: Dim, needed: int, effect: Phrase
) -> Iterator[SizeCause]:
    """Blames an input's axis, if the model runs once that makes `dim` the `needed` value."""
    name, fed = symbol_of(context, origin), context.sizes
    if not (name and isinstance(dim, Expr)) or evaluate(dim, fed) is None:
        return
    constraints = [
        *context.analysis.meant_constraints,
        Constraint("equal", Side(dim), Side(needed), node.id),
    ]
    if (sizes := sizes_near(fed, constraints, fed.keys() - {name})) is None:
        return
    if not (evidence := context.trials.attempt(input_sizes.edits_for_sizes(context, sizes))):
        return
    limits = limits_of(name, 1, constraints)
    works = (
        f"at least {limits.min:,}"
        if limits.max is None
        else f"from {limits.min:,} to {limits.max:,}"
    )
    cause = phrase(
        "{where} has size {size:,}, and must be {works}: as it is, {effect}",
        where=public(input_sizes.axis_text(context, origin.tensor, origin.axis or 0)),
        size=public(fed[name]),
        works=public(f"{sizes[name]:,}" if limits.min == limits.max else works),
        effect=effect,
    )
    text = (
        phrase("feed it in chunks of at most {size:,}", size=public(sizes[name]))
        if sizes[name] < fed[name]
        else phrase("give that axis size {size:,}", size=public(sizes[name]))
    )
    sources = [source_of(context.graph, origin), node.as_source()]
    yield SizeCause(sources, (*origin.path, *node.outputs[:1]), cause, evidence.fix(text))
