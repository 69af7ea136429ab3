"""The findings of an inference: sizes that cannot work, frozen dims, and wrong declarations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnxscope.display import count, join_words, shape_text
from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph import Graph
from onnxscope.graph.analysis import MATMUL_OPS, downstream, pattern_of
from onnxscope.phrases import phrase, public
from onnxscope.shapes.algebra import (
    Expr,
    bare,
    common_factor,
    exact_quotient,
    format_dim,
    symbols_of,
)
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.constraints import Constraint, Side
from onnxscope.shapes.declarations import Contradiction, contradictions
from onnxscope.shapes.meant_sizes import PINNING, is_designed_one
from onnxscope.shapes.rules.attention import HEAD_COUNT, HEAD_SIZE
from onnxscope.shapes.tracing import DimOrigin

_MOST_CLASHES = 10


def clash_findings(analysis: Analysis) -> Iterator[Finding]:
    """One for each node that is sure to fail, unless it comes after another."""
    graph, broken = analysis.graph, set[str]()
    first = {clash.node: clash for clash in reversed(analysis.clashes)}
    blamed: set[object] = set()
    for node in (n for n in graph.walk() if n.id in first) if first else ():
        is_after = not broken.isdisjoint(node.reads) or node.graph.owner_id in first
        broken.update(list(downstream(graph, node.outputs, avoid=broken)))
        if not is_after and len(blamed) < _MOST_CLASHES:
            finding = _clash_finding(analysis, first[node.id])
            if (finding.cause or node.id) not in blamed:
                blamed.add(finding.cause or node.id)
                yield finding


def _clash_finding(analysis: Analysis, clash: Constraint) -> Finding:
    node, sizes = analysis.graph.node(clash.node), analysis.binding.sizes
    origins = constraint_origins(analysis, clash)
    details = tuple(
        (role, f"{id}  {analysis.facts[id].to_type()}")
        for role, id in zip(node.input_names, node.inputs, strict=True)
        if id and id in (clash.left.tensor, clash.right.tensor)
    )
    violated = analysis.unbound.violated(sizes) if sizes else []
    names = sorted({s.name for c in violated if c.node == node.id for s in c.symbols} & set(sizes))
    message, cause, fix = str(clash), None, None
    if names:
        symbols = analysis.unbound.symbols
        settings = join_words(f"{symbols[name].declared or name}={sizes[name]}" for name in names)
        message = f"{settings} cannot work here: {clash}"
        cause = "; ".join(filter(None, (_limits_text(analysis.unbound, name) for name in names)))
        cause = cause or f"{next(c for c in violated if c.node == node.id)}"
        near = analysis.unbound.nearest_sizes(sizes)
        if changes := [
            f"{n}={size}" for n, size in (near or {}).items() if size != sizes.get(n, size)
        ]:
            fix = Fix(f"the nearest sizes within the limits are {join_words(changes)}")
        origins.sort(key=lambda origin: origin.kind != "input")
    return Finding(
        kind="shape_mismatch",
        severity="error",
        message=message,
        cause=cause,
        sources=_sources(analysis.graph, origins),
        path=origins[0].path if origins else (),
        details=details,
        fix=fix,
        **node.place(),
    )


def _limits_text(analysis: Analysis, name: str) -> str:
    clauses = join_words(words for words, _ in analysis.limits[name].clauses())
    verb = "is" if analysis.limits[name].frozen_node else "must be"
    return clauses and f"`{analysis.symbols[name].declared or name}` {verb} {clauses}"


def constraint_origins(analysis: Analysis, constraint: Constraint) -> list[DimOrigin]:
    """Where a constraint's two sides were born; first, those of a side that is a plain number."""
    sides = sorted((constraint.right, constraint.left), key=lambda s: isinstance(s.dim, Expr))
    found = [origin for side in sides for origin in side_origins(analysis, constraint, side)]
    made_here = [origin for origin in found if origin.kind == "attribute"]
    return [origin for origin in found if origin not in made_here] + made_here


def side_origins(analysis: Analysis, constraint: Constraint, side: Side) -> list[DimOrigin]:
    """Where one side of a constraint was born."""
    trace = analysis.trace
    for other in trace.constraints:
        if _places(other) == _places(constraint):
            return trace.origins_of((other.left if side is constraint.left else other.right).dim)
    # No node checks a silent constraint, so the trace has not recorded it.
    if side.tensor is None:
        inputs = (analysis.symbols[symbol.name] for symbol in symbols_of(side.dim))
        return [origin for s in inputs for origin in trace.origins(s.tensor, s.axis)]
    facts = trace.facts[side.tensor]
    if side.axis is not None:
        return trace.origins(side.tensor, side.axis)
    dims = facts.values or facts.shape or ()
    chosen = dims if side.element is None else dims[side.element : side.element + 1]
    return [origin for dim in chosen for origin in trace.origins_of(dim)]


def _places(constraint: Constraint) -> tuple[object, ...]:
    return constraint.node, constraint.subject, constraint.left[1:], constraint.right[1:]


def is_learned(graph: Graph, origin: DimOrigin) -> bool:
    """Whether a size is that of a learned weight, and not of a pattern that an export folded."""
    if origin.kind != "weight" or origin.axis is None:
        return False
    declared = graph.tensor(origin.tensor).declared
    is_integer = declared and declared.dtype in ("int64", "int32", "bool")
    return not is_integer and pattern_of(graph, origin.tensor, origin.axis) is None


def source_of(graph: Graph, origin: DimOrigin) -> Source:
    """A dim's origin, as the source of a finding."""
    tensor, value = graph.tensor(origin.tensor), origin.value
    size = int(value) if isinstance(value, int) else None
    id = None if tensor.id == tensor.name else tensor.id
    match origin.kind:
        case "input":
            return Source("input_dim", tensor.name, axis=origin.axis, value=size)
        case "input_value":
            return Source("input", tensor.name, origin.index, value=size)
        case "constant" if origin.index is None:  # It sets the size without holding it.
            return Source("constant", tensor.name, id=id)
        case "constant":
            return Source("constant", tensor.name, origin.index, value=size, id=id)
        case "weight":
            return Source(
                "constant", tensor.name, note=f"axis {origin.axis} has size {size}", id=id
            )
    return graph.node(origin.node).as_source() if origin.node else Source("input", tensor.name)


def _sources(graph: Graph, origins: Iterable[DimOrigin]) -> tuple[Source, ...]:
    first: dict[tuple[str, int | None], DimOrigin] = {}
    for origin in origins:
        first.setdefault((origin.tensor, origin.axis), origin)
    return tuple(source_of(graph, origin) for origin in list(first.values())[:3])


def frozen_findings(analysis: Analysis, fed: Mapping[str, int] | None = None) -> Iterator[Finding]:
    """One for each input dim, or product of them, that is declared dynamic but has one size.

    Where inference cannot prove a limit on a product, `fed` sizes that break it show that too.
    """
    reported: set[str] = set()
    for name, limits in analysis.limits.items():
        if limits.frozen_node:
            reported.add(name)
            own = (
                c
                for c in analysis.meant_constraints
                if c.node == limits.frozen_node and any(s.name == name for s in c.symbols)
            )
            constraint = min(own, key=lambda c: (c.relation not in PINNING, _has_two_dims(c)))
            spelling = analysis.symbols[name].declared or name
            message = f"`{spelling}` is declared dynamic, but is frozen at {limits.frozen:,}"
            # genai's builder names a cache's head size, although no other size could ever fit.
            if constraint.subject not in (HEAD_COUNT, HEAD_SIZE):
                yield _frozen_finding(analysis, constraint, [name], message)
    for constraint in analysis.meant_constraints:
        names = sorted(symbol.name for symbol in constraint.symbols)
        number, dim = sorted(
            (constraint.left.dim, constraint.right.dim), key=lambda d: isinstance(d, Expr)
        )
        pins = constraint.relation in PINNING and isinstance(number, int)
        is_bounded = all(analysis.limits[name].max is not None for name in names)
        is_bounded |= bool(fed) and constraint.holds(fed) is False
        if pins and is_bounded and not (reported.issuperset(names) or is_designed_one(constraint)):
            reported.update(names)
            shared = common_factor(dim, number)
            dim, number = (exact_quotient(bare(side), shared) or 0 for side in (dim, number))
            listed = join_words(f"`{analysis.symbols[name].declared or name}`" for name in names)
            verb = "is" if len(names) == 1 else "are"
            message = (
                f"{listed} {verb} declared dynamic, but {format_dim(dim)} is frozen at {number}"
            )
            yield _frozen_finding(analysis, constraint, names, message)


def _has_two_dims(constraint: Constraint) -> bool:
    return all(isinstance(side.dim, Expr) for side in (constraint.left, constraint.right))


def _weight_of_rows(analysis: Analysis, constraint: Constraint) -> str | None:
    """For a Reshape that cuts rows of a fixed length: the weight that they are multiplied by."""
    graph, node = analysis.graph, analysis.graph.node(constraint.node)
    target = analysis.facts[node.inputs[1]].values if node.standard_op == "Reshape" else None
    if target != (-1, constraint.right.dim):
        return None
    products = (other for other in graph.consumers(node.outputs[0]) if other in MATMUL_OPS)
    factors = (graph.tensor(other.inputs[1]) for other in products)
    return next((tensor.name for tensor in factors if tensor.stored is not None), None)


def _frozen_finding(
    analysis: Analysis, constraint: Constraint, names: Sequence[str], message: str
) -> Finding:
    origins = constraint_origins(analysis, constraint)
    fixed = [origin for origin in origins if isinstance(origin.value, int)]
    # A size baked in at export is likelier to be the fault than a weight or a static axis.
    symbolic_side_only = [origin for origin in origins if origin not in fixed]
    if not fixed or fixed[0].kind == "weight":
        baked = (
            o for o in fixed if o.kind == "constant" and o.value == analysis.limits[names[0]].frozen
        )
        fixed = [*baked, *fixed]
    cause, advice = None, "declare it with that size"
    if weight := _weight_of_rows(analysis, constraint):
        fixed, symbolic_side_only = [], [*(o for o in symbolic_side_only if o.axis), *fixed]
        cause = f"a sample must fit the weight `{weight}`. The -1 cuts a larger one into several"
        advice = "feed the size that the model was trained at, and declare it"
    elif fixed and fixed[0].kind == "constant":
        cause = f"the export baked a size into the constant `{fixed[0].tensor}`"
        advice = "export again with that size read from the tensor's shape, or declare it as fixed"
    elif fixed and fixed[0].kind == "input":
        cause = (
            f"axis {fixed[0].axis} of the input `{fixed[0].tensor}` is fixed at {fixed[0].value}"
        )
        advice = f"make that axis of `{fixed[0].tensor}` dynamic too"
    elif fixed and fixed[0].kind == "weight":
        stored = analysis.facts[fixed[0].tensor].shape
        cause = f"it must fit `{fixed[0].tensor}`, which is stored as {shape_text(stored)}"
        if pattern := pattern_of(analysis.graph, fixed[0].tensor, fixed[0].axis or 0):
            cause = phrase(
                "the export baked a size into `{name}` {shape}, which holds only {pattern}",
                name=public(fixed[0].tensor),
                shape=public(shape_text(stored)),
                pattern=public(pattern),
            )
            advice = (
                "`onnxscope fix` may free it; or build it from the input's shape, and export again"
            )
    return Finding(
        kind="frozen_dim",
        severity="warning",
        message=message,
        cause=cause,
        sources=_sources(analysis.graph, [*fixed[:2], *symbolic_side_only]),
        path=fixed[0].path if fixed else (),
        details=(("needs", str(constraint)),),
        fix=Fix(advice),
        **analysis.graph.node(constraint.node).place(),
    )


def declaration_findings(analysis: Analysis) -> Iterator[Finding]:
    """One for each way in which declarations are wrong, however many tensors share it."""
    groups: dict[object, list[Contradiction]] = {}
    for found in contradictions(analysis):
        sides = (found.declared, found.inferred)
        dims = found.axis is not None and tuple((side.shape or ())[found.axis] for side in sides)
        groups.setdefault(dims or (found.aspect, *(side.dtype for side in sides)), []).append(found)
    for first, *others in groups.values():
        tensor = analysis.graph.tensor(first.tensor)
        maker = f"{tensor.producer.op_type} gives" if tensor.producer else "it is stored as"
        names = join_words((other.tensor for other in others), most=4)
        makers = (analysis.graph.producer(other.tensor) for other in others)
        yield Finding(
            kind="invalid_model",
            # onnxruntime refuses a wrong dtype, but usually overlooks a wrong shape.
            severity="error" if first.aspect in ("kind", "dtype") else "warning",
            message=f"`{tensor.name}` is declared {first.declared}, but {maker} {first.inferred}",
            sources=(
                Source(
                    "declaration",
                    tensor.name,
                    axis=first.axis,
                    id=None if tensor.id == tensor.name else tensor.id,
                ),
            ),
            details=(("likewise", f"{count(len(others), 'tensor')}: {names}"),) if others else (),
            fix=Fix("`onnxscope shapes --output` writes the model with true declarations"),
            related=tuple(node.id for node in makers if node),
            **(tensor.producer.place() if tensor.producer else {}),
        )
