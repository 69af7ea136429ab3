"""bad_feed for a fed name that is no input, because the export traced it into a constant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.diagnosis.context import Context
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Node, Tensor, is_float
from onnxscope.graph.analysis import CAST_OPS, downstream, final_uses, op_set, operand_role
from onnxscope.inputs import check_feeds
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Failure

# A value that is read with item() or tolist() is short.
_MOST_ELEMENTS = 64
# The operands that a Python number becomes, other than axes and other fixed parts of a model.
_COUNTS = {("TopK", 1), ("Range", 1), ("Loop", 0), ("Slice", 2), ("Tile", 1), ("OneHot", 1)}
_FACTORS = op_set("Div Greater GreaterOrEqual Less LessOrEqual Mul NonMaxSuppression Pow")
_PASS_ON = CAST_OPS | op_set("Identity Squeeze Unsqueeze")
_OPEN_END = 2**31 - 1


@dataclass(frozen=True, slots=True)
class _Suspect:
    tensor: Tensor
    reader: Node
    is_equal: bool


def explain(context: Context, bad_feeds: Sequence[Finding]) -> list[Finding]:
    return [_explained(context, finding) for finding in bad_feeds]


def _explained(context: Context, finding: Finding) -> Finding:
    """The finding of a fed name that the model lacks, with the constant that took its place."""
    unknown = [p.name for p in check_feeds(context.graph, context.feeds) if p.kind == "unknown"]
    edits = finding.fix.edits if finding.fix else ()
    names = [source.name for source in finding.sources if source.name in unknown]
    if not names or any(edit.action == "rename_input" for edit in edits):
        return finding
    for name in names:
        value = context.feeds[name]
        suspects = list(_suspects(context, name, value)) if isinstance(value, np.ndarray) else []
        # Among several that only have the right shape, none is more likely than another.
        if chosen := [s for s in suspects if s.is_equal] or (
            suspects if len(suspects) == 1 else []
        ):
            others = [edit for edit in edits if edit.target != name]
            return _traced(context, finding, name, chosen[0], others)
    if not context.graph.exporter.startswith("pytorch"):
        return finding
    habit = (
        "PyTorch's exporter leaves out an argument that forward() does not use, or that it reads "
        "as a Python value, which tracing bakes in as a constant"
    )
    return replace(finding, details=(*finding.details, ("note", habit)))


def accounts_for(findings: Sequence[Finding], failure: Failure) -> bool:
    """Whether a node fails on what was computed from the constant of a traced input."""
    node, constants = failure.node, [f.sources[1] for f in findings if "traced_input" in f.facts]
    if node is None or not constants:
        return False
    reached = downstream(node.graph, [source.id or source.name for source in constants])
    return not set(node.inputs).isdisjoint(reached)


def _suspects(context: Context, name: str, fed: NDArray[Any]) -> Iterator[_Suspect]:
    for tensor in context.graph.all_tensors.values():
        shape, declared = tensor.stored_shape, tensor.stored is not None and tensor.declared
        if shape is None or not declared or fed.dtype.kind not in "fiu":
            continue
        uses = final_uses(context.graph, tensor.id, lambda node, _: node in _PASS_ON)
        if tensor.name == name and tensor.consumers:
            yield _Suspect(tensor, tensor.consumers[0], True)
        elif np.prod(shape) == fed.size <= _MOST_ELEMENTS and is_float(declared.dtype) == is_float(
            fed.dtype
        ):
            stored = tensor.value().ravel()
            if stored.dtype.kind not in "fiu":
                continue
            # Zeros and ones are in every model, so they match by chance.
            is_telling = (
                not np.isin(stored, (-1, 0, 1, _OPEN_END)).all() and stored.max() < _OPEN_END
            )
            is_equal = bool(np.allclose(stored, fed.ravel(), atol=0))
            readers = (node for node, at in uses if _takes_a_value(node, at, tensor, is_equal))
            if is_telling and (reader := next(readers, None)):
                yield _Suspect(tensor, reader, is_equal)


def _takes_a_value(node: Node, at: int, tensor: Tensor, is_equal: bool) -> bool:
    """Whether this is a place where a traced value ends up."""
    is_float_value = is_float(tensor.declared.dtype if tensor.declared else None)
    if tensor.stored_shape not in ((), (1,)):
        return is_equal or node.standard_op == "Split" or operand_role(node, at) == "index"
    if is_float_value:
        return is_equal and node in _FACTORS
    return (node.standard_op, at) in _COUNTS


def _traced(
    context: Context, finding: Finding, name: str, suspect: _Suspect, others: list[Edit]
) -> Finding:
    tensor, fed = suspect.tensor, context.feeds[name]
    stored = tensor.value()
    is_short = stored.size == fed.size <= _MOST_ELEMENTS
    is_same = stored.size == fed.size and np.allclose(stored.ravel(), fed.ravel(), atol=0)
    details = list(finding.details)
    is_sure = suspect.is_equal
    if is_short and not is_same:
        dropped = [*others, Edit("drop_input", name)]
        value = Edit("set_constant", tensor.id, {"value": fed.reshape(stored.shape).tolist()})
        if not context.as_user.attempt(dropped) and context.as_user.attempt([*dropped, value]):
            is_sure = True
            details.append(("tested", "without the feed it fails; with its value there, it runs"))
    cause = phrase(
        "{verb} baked {name} into the constant {constant}{value}, which {op} {node} reads. "
        "Tracing does that to a tensor that is read with item(), tolist() or int()",
        verb=phrase("the export") if is_sure else phrase("the export seems to have"),
        name=public(name),
        constant=public(tensor.name),
        value=phrase(" = {stored}", stored=stored) if is_short else phrase(""),
        op=public(suspect.reader.op_type),
        node=public(suspect.reader.label),
    )
    text = phrase(
        "export again so that {traced_input} stays a tensor. Leaving the feed out is no remedy: "
        "the model then uses the baked value, whatever was meant",
        traced_input=public(name),
    )
    constant = Source("constant", tensor.name, id=None if tensor.id == tensor.name else tensor.id)
    return replace(
        finding,
        cause=cause,
        details=tuple(details),
        sources=(Source("input", name), constant),
        fix=Fix(text),
        related=(suspect.reader.id,),
    )
