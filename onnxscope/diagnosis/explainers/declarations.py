"""invalid_model: declared types that the run contradicts, and whether that does harm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxscope.diagnosis.context import Context
from onnxscope.display import count, join_words
from onnxscope.findings import Edit, Finding, Fix, Severity, Source
from onnxscope.graph import Dim, Tensor, ValueType
from onnxscope.graph.analysis import downstream, op_set
from onnxscope.shapes import has_own_shape
from onnxscope.verification import OPTIMIZED, Check, compare_outputs

_MOST_TRIED_ALONE = 6


@dataclass(frozen=True, slots=True)
class WrongDeclaration:
    """It is not `certain` if all that it breaks is a dim's name that no input has."""

    tensor: Tensor
    declared: ValueType
    observed: ValueType
    corrected: ValueType
    bindings: str
    certain: bool

    @property
    def edit(self) -> Edit:
        return Edit("declare", self.tensor.id, {"type": self.corrected.to_dict()})


def contradictions(context: Context) -> list[WrongDeclaration]:
    graph, run = context.graph, context.run
    sizes: dict[str, Dim] = {}
    for tensor in graph.inputs:
        if tensor.id in run and tensor.declared:
            pairs = zip(tensor.declared.shape or (), run.type(tensor.id).shape or (), strict=False)
            sizes |= {
                dim: size
                for dim, size in pairs
                if isinstance(dim, str) and dim not in sizes and dim != "?"
            }
    # A name on which the inputs themselves disagree promises nothing.
    of_inputs = set(sizes) - {
        dim
        for tensor in graph.inputs
        if tensor.id in run and tensor.declared
        for dim, size in zip(
            tensor.declared.shape or (), run.type(tensor.id).shape or (), strict=False
        )
        if isinstance(dim, str) and sizes.get(dim) != size
    }
    bodies = [body for node in graph.walk() for body in node.bodies.values()]
    declaring = [own for own in (graph, *bodies) if own.declarations]
    found = []
    for tensor in (t for own in declaring for t in own.tensors.values()):
        declared = tensor.graph.declarations.get(tensor.name)
        if (
            declared
            and declared.kind == "tensor"
            and tensor not in (*graph.inputs, *graph.defaults)
        ):
            types = dict.fromkeys(run.type(tensor.at(at)) for at in run.iterations(tensor.id))
            wrong = (_contradiction(tensor, declared, seen, sizes, of_inputs) for seen in types)
            found += [c for c in wrong if c][:1]
    return found


def harmless(found: Sequence[WrongDeclaration]) -> Iterator[Finding]:
    if certain := [contradiction for contradiction in found if contradiction.certain]:
        cause = "it does no harm in this run, but a tool that trusts declarations may fail on it"
        if certain[0].bindings:
            cause = f"the model may not follow that dim as it should. If only the name is wrong, {cause}"
        yield _finding(certain, "warning", cause, _fix(certain))


def without_symptoms(context: Context, findings: Sequence[Finding]) -> list[Finding]:
    """Where a size was frozen, a later declaration says what was meant, and is no second fault."""
    graph, frozen = context.graph, list[str]()
    for finding in findings:
        if finding.kind == "frozen_dim" and finding.node_id:
            frozen.append(finding.node_id)
        elif finding.kind == "unused_input" and finding.sources[0].kind == "input_dim":
            frozen += finding.related
    spoiled = set(downstream(graph, [id for node in frozen for id in graph.node(node).outputs]))
    return [
        finding
        for finding in findings
        if (finding.kind, finding.severity) != ("invalid_model", "warning")
        or spoiled.isdisjoint(finding.path)
    ]


def harmful(
    context: Context, found: Sequence[WrongDeclaration], harm: str, check: Check | None = None
) -> Finding | None:
    """The finding, if correcting the declarations is what repairs the user's own run."""
    if not found or not (evidence := context.as_user.attempt([c.edit for c in found], check)):
        return None
    suspects = sorted(found, key=lambda contradiction: not contradiction.certain)
    alone = (
        c
        for c in suspects[:_MOST_TRIED_ALONE]
        if len(found) == 1 or context.as_user.attempt([c.edit], check)
    )
    first = next(alone, suspects[0])
    ordered = [first, *(c for c in suspects if c is not first)]
    proof = "it gives the outputs of the run that trusted no declaration"
    captured = context.run.outputs
    is_right = check is not None or context.as_user.attempt(
        evidence.edits, lambda outputs: compare_outputs(outputs, captured, precision=OPTIMIZED)
    )
    cause = f"onnxruntime trusts the declaration, and {harm}. With every tensor exposed it runs"
    fix = evidence.fix(_fix(ordered).text, proof=proof if is_right else None)
    return _finding(ordered, "error", cause, fix)


def _contradiction(
    tensor: Tensor,
    declared: ValueType,
    observed: ValueType,
    sizes: dict[str, Dim],
    of_inputs: set[str],
) -> WrongDeclaration | None:
    if observed.kind != "tensor" or observed.shape is None:
        return None
    dims, names = declared.shape, []
    certain = declared.dtype not in (None, observed.dtype)
    if dims is not None and len(dims) != len(observed.shape):
        dims, certain = (None,) * len(observed.shape), True
    elif dims is not None:
        kept: list[Dim] = []
        for dim, size in zip(dims, observed.shape, strict=True):
            expected = sizes.setdefault(dim, size) if isinstance(dim, str) else dim
            kept.append(dim if expected in (None, size) else None)
            if expected not in (None, size):
                certain |= isinstance(dim, int) or dim in of_inputs
                names += [f"{dim} is {expected}"] if isinstance(dim, str) else []
        dims = tuple(kept)
    corrected = ValueType(observed.dtype, dims)
    if not certain and dims == declared.shape:
        return None
    # PyTorch declares a value that grows in a loop with its final size, as a matter of course.
    certain &= tensor.graph.loop_depth == 0
    # A merged decoder's cached step gives empty placeholders for the caches that it does not change.
    is_placeholder = 0 in observed.shape and tensor.producer in op_set("If")
    if declared.dtype in (None, observed.dtype) and (is_placeholder or has_own_shape(tensor)):
        certain = False
    return WrongDeclaration(
        tensor, declared, observed, corrected, join_words(dict.fromkeys(names)), certain
    )


def _fix(found: Sequence[WrongDeclaration]) -> Fix:
    return Fix(
        f"correct or remove {'that declaration' if len(found) == 1 else 'those declarations'}",
        edits=tuple(c.edit for c in found),
    )


def _finding(
    found: Sequence[WrongDeclaration], severity: Severity, cause: str, fix: Fix
) -> Finding:
    first, *rest = found
    tensor, where = first.tensor, f", where {first.bindings}" if first.bindings else ""
    return Finding(
        kind="invalid_model",
        severity=severity,
        **(tensor.producer.place() if tensor.producer else {}),
        message=f"{tensor.name} is declared {first.declared}, but is {first.observed}{where}",
        cause=cause,
        sources=tuple(Source("declaration", c.tensor.name) for c in found),
        path=(tensor.id,),
        fix=fix,
        details=(("also", count(len(rest), "more wrong declaration")),) if rest else (),
        related=tuple(c.tensor.producer.id for c in rest if c.tensor.producer),
    )
