"""What a target has against dims that are not numbers."""

import math
from collections.abc import Iterator, Sequence

from onnxscope.checks.blockers import Objection, op_name
from onnxscope.checks.importers.importer import Importer
from onnxscope.checks.importers.profiles import Entry
from onnxscope.display import count, shape_text
from onnxscope.findings import Source
from onnxscope.graph import Dim, Node
from onnxscope.shapes import causes, contradictions
from onnxscope.shapes.algebra import symbols_of

_ABOUT_DIMS = ("static_axes", "max_dynamic_dims", "merges_computed_dims", "bodies_not_sized_by")


def dim_objections(importer: Importer) -> Iterator[Objection]:
    rules = importer.rules
    if rules.get("static_shapes"):
        yield from _not_static(importer)
    elif rules.get("named_input_dims"):
        yield from _unnamed_dims(importer)
    yield from _unproven(importer)
    if rules.get("enforces_value_info"):
        yield from _value_info(importer)
    for node, entry in importer.entries.items():
        if entry and not entry.keys().isdisjoint(_ABOUT_DIMS):
            yield from _of_node(importer, node, entry)


def _not_static(importer: Importer) -> Iterator[Objection]:
    graph, analysis = importer.graph, importer.analysis
    needs = f"{importer.name} is listed as needing static shapes"
    for cause in causes(analysis, still=bool(analysis.binding)):
        node = graph.node(cause.node) if cause.node else None
        message, advice = cause.message, cause.advice
        if cause.origin == "data":
            advice = "keep this part out of the model, or pad its result to a fixed size"
        yield Objection(
            "static_shape",
            f"{needs}: {message}",
            node,
            # Where our own inference gave up, the importer's need not.
            "warning" if cause.origin == "no_rule" else "error",
            advice=advice,
            sources=cause.as_finding(graph, analysis.symbols).sources,
            about=(cause.origin, node.op_type if node else (cause.tensor, *cause.symbols)),
        )


def _unnamed_dims(importer: Importer) -> Iterator[Objection]:
    for tensor in importer.graph.inputs:
        declared = tensor.declared.shape if tensor.declared else None
        shape = importer.type(tensor.id).shape
        pairs = enumerate(zip(declared or (), shape or (), strict=False))
        axes = [axis for axis, (named, dim) in pairs if named is None and not isinstance(dim, int)]
        if axes or (shape is None and importer.type(tensor.id).kind == "tensor"):
            yield Objection(
                "dynamic_dim",
                f"{importer.name} is listed as needing a size or a name for each dim of an input, "
                f"and `{tensor.name}` is declared {shape_text(declared)}",
                sources=(Source("input_dim", tensor.name, axis=next(iter(axes), None)),),
                about=("unnamed", tensor.id),
            )


def _unproven(importer: Importer) -> Iterator[Objection]:
    for constraint in importer.analysis.constraints:
        node = importer.graph.node(constraint.node)
        must_prove = (importer.entries[node] or {}).get("proves_equal_dims")
        if must_prove and constraint.relation == "equal" and constraint.holds() is None:
            origins = {importer.analysis.symbols[s.name].origin for s in constraint.symbols}
            if origins == {"input"}:
                yield Objection(
                    "dynamic_dim",
                    f"{importer.name} is listed as needing sizes to agree at every input size, and "
                    f"here {constraint}",
                    node,
                    about=("unproven", node.op_type),
                )


def _value_info(importer: Importer) -> Iterator[Objection]:
    """To such an importer, two names are two sizes, and a name is never a number."""
    graph, analysis = importer.graph, importer.analysis
    wrong = {found.tensor for found in contradictions(analysis)}
    for node in importer.entries:
        for id in filter(None, node.outputs if node.graph.declarations else ()):
            tensor, inferred = graph.tensor(id), importer.type(id)
            if tensor.declared is None or tensor in graph.outputs:
                continue
            pairs = zip(tensor.declared.shape or (), inferred.shape or (), strict=False)
            if id in wrong or any(_differs(importer, *pair) for pair in pairs):
                yield Objection(
                    "declaration",
                    f"{importer.name} is listed as refusing value_info that differs from what it "
                    f"infers, and `{tensor.name}` is declared {tensor.declared}",
                    node,
                    cause=f"it is {inferred}"
                    if inferred != tensor.declared
                    else "it has its own names for sizes that depend on data",
                    advice="remove the model's value_info",
                    sources=(Source("declaration", tensor.name),),
                    about="value_info",
                )


def _differs(importer: Importer, declared: Dim, inferred: Dim) -> bool:
    if isinstance(declared, int):
        return declared != inferred
    if declared is None or declared.startswith("unk__") or not declared.isidentifier():
        return False  # onnx's name for no name; or an expression, which has many spellings.
    symbol = importer.analysis.symbols.get(str(inferred))
    return symbol is None or symbol.declared != declared


def _of_node(importer: Importer, node: Node, entry: Entry) -> Iterator[Objection]:
    shape = importer.type(node.input(0)).shape or ()
    dynamic = [dim for dim in shape if isinstance(dim, str)]
    demands = [
        f"axis {axis} of its input is static"
        for axis in entry.get("static_axes", ())
        if -len(shape) <= axis < len(shape) and not isinstance(shape[axis], int)
    ]
    if len(dynamic) > entry.get("max_dynamic_dims", math.inf):
        demands.append(f"its input has at most {count(entry['max_dynamic_dims'], 'dynamic dim')}")
    if entry.get("merges_computed_dims") is False and _merges_a_sum(importer, node, dynamic):
        demands.append("it does not merge computed dims beside another dynamic one")
    takes = f"{importer.name} lists {op_name(node)} only where"
    for demand in demands:
        cause = f"its input is {shape_text(shape)}"
        yield Objection("dynamic_dim", f"{takes} {demand}", node, cause=cause)
    for maker in _sizers_of_results(importer, node):
        if maker.op_type in entry.get("bodies_not_sized_by", ()):
            message = f"{takes} no result's size depends on the values that reach {maker.op_type}"
            yield Objection("dynamic_dim", message, node, sources=(maker.as_source(),))


def _sizers_of_results(importer: Importer, node: Node) -> Iterator[Node]:
    """The nodes inside its bodies at which a result's data-dependent size is born."""
    analysis = importer.analysis
    for body in node.bodies.values():
        for facts in filter(None, (analysis.facts.get(result.id) for result in body.outputs)):
            for name in sorted(symbol.name for symbol in symbols_of(*facts.shape or ())):
                born = analysis.symbols.get(name)
                maker = (
                    body.node(born.node) if born and born.origin == "data" and born.node else None
                )
                if maker and maker.graph is body:
                    yield maker


def _merges_a_sum(importer: Importer, node: Node, dynamic: Sequence[str]) -> bool:
    """Whether it resolves a -1 by dividing a product of sums by a dynamic dim."""
    target = importer.analysis.facts.get(node.input(1))
    result = importer.type(next(iter(node.outputs), "")).shape or ()
    merged = [dim for dim in dynamic if dim not in result]
    return (
        target is not None
        and any(isinstance(size, int) and size == -1 for size in target.values or ())
        and 1 < len(merged) < len(dynamic)
        and any("+" in dim or "-" in dim for dim in merged)
    )
