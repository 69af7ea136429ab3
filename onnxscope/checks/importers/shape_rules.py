"""Follows an importer's own shape and rank inference, to find where it would lose track."""

from collections.abc import Iterator, Mapping

from onnxscope.checks.blockers import Objection, op_name
from onnxscope.checks.importers.importer import Importer
from onnxscope.checks.importers.profiles import Entry
from onnxscope.findings import Source
from onnxscope.graph import Node, Tensor
from onnxscope.graph.analysis import SHAPE_OPS, op_set

# For each tensor that the importer knows too little of, the one at which that began.
_Lost = dict[str, Tensor]
_RANK_OF_THEIR_OWN = SHAPE_OPS | op_set("ConstantOfShape Flatten NonZero Range Reshape")


def shape_objections(importer: Importer) -> Iterator[Objection]:
    entries = [entry for entry in importer.entries.values() if entry]
    is_static = importer.rules.get("static_shapes")
    if is_static or any("known_shape_inputs" in entry for entry in entries):
        shapeless = _shapeless(importer)
        yield from _needs(importer, "shape", shapeless)
        yield from _undeclared(importer, shapeless) if is_static else ()
    if any("known_rank_inputs" in entry for entry in entries):
        yield from _needs(importer, "rank", _rankless(importer))


def _shapeless(importer: Importer) -> _Lost:
    through = importer.rules.get("infers_shape_through")
    lost = _inputs_without_rank(importer)
    for node, entry in importer.entries.items():
        positions = (entry or {}).get("shape_from_inputs")
        has_rule = through is None or node.op_type in through or positions is not None
        if positions is None:
            is_first = importer.rules.get("shape_from_first_input")
            positions = range(1 if is_first else len(node.inputs))
        reads = [node.input(at) for at in positions]
        _spread(importer, node, lost, reads if has_rule or node.is_constant else None)
    return lost


def _rankless(importer: Importer) -> _Lost:
    lost = _inputs_without_rank(importer)
    for node, entry in importer.entries.items():
        if entry is None:  # It is a blocker already, and one fault is one finding.
            continue
        reads = [] if node in _RANK_OF_THEIR_OWN else list(node.inputs)
        _spread(importer, node, lost, None if _loses_rank(importer, node, entry) else reads)
    return lost


def _loses_rank(importer: Importer, node: Node, entry: Entry) -> bool:
    operands = filter(None, map(node.input, entry.get("rank_from_values", ())))
    return entry.get("dropped", False) or not all(
        importer.is_constant(id, "computable_at_import") for id in operands
    )


def _inputs_without_rank(importer: Importer) -> _Lost:
    # An importer that needs static shapes has objected to these already.
    inputs = () if importer.rules.get("static_shapes") else importer.graph.inputs
    return {tensor.id: tensor for tensor in inputs if importer.rank(tensor.id) is None}


def _spread(importer: Importer, node: Node, lost: _Lost, reads: list[str] | None) -> None:
    """A node's outputs are lost with any of `reads`; and with None, they are lost right here."""
    graph = importer.graph
    origins = (graph.tensor(id).origin.id for id in reads or () if id)
    inherited = next((lost[id] for id in origins if id in lost), None)
    for id in filter(None, node.outputs):
        tensor = graph.tensor(id)
        is_lost = reads is None or inherited or importer.rank(id) is None
        if is_lost and not _is_declared(importer, tensor):
            lost[id] = inherited or tensor


def _is_declared(importer: Importer, tensor: Tensor) -> bool:
    declared = tensor.declared if importer.rules.get("reads_value_info") else None
    if declared is None or declared.shape is None:
        return False
    if not importer.rules.get("static_shapes"):
        return True
    # A name that is an input's dim counts once it is bound, and until then is reported there.
    names = importer.analysis.inputs.spellings
    return all(isinstance(dim, int) or dim in names for dim in declared.shape)


def _needs(importer: Importer, what: str, lost: Mapping[str, Tensor]) -> Iterator[Objection]:
    for node, entry in importer.entries.items():
        for at in entry.get(f"known_{what}_inputs", ()) if entry else ():
            id = node.input(at)
            if start := id and lost.get(importer.graph.tensor(id).origin.id):
                maker = start.producer
                yield Objection(
                    f"known_{what}",
                    f"by its list, {importer.name} needs the {what} of {op_name(node)}'s input, "
                    "and cannot work it out",
                    node,
                    cause=_why_lost(importer, what, start),
                    sources=(maker.as_source() if maker else Source("input", start.name),),
                    path=tuple(dict.fromkeys((start.id, id))),
                    about=(op_name(node), maker and maker.op_type),
                )
                break


def _why_lost(importer: Importer, what: str, start: Tensor) -> str:
    node, name = start.producer, importer.name
    if node is None:
        return f"the input {start.name} declares no shape"
    entry, op = importer.entries[node] or {}, op_name(node)
    if entry.get("dropped"):
        why = f"it drops the {op} before it, which leaves no {what}"
        why += f" ({entry['note'].rstrip('.')})" if "note" in entry else ""
    elif importer.rank(start.id) is None:
        why = f"the rank of {op}'s output depends on values that are not known before a run"
    elif what == "rank":
        why = f"{name} gives {op} a rank only if it can fold that node's other inputs"
    else:
        why = f"{name} has no shape rule for {op}"
    reads = importer.rules.get("reads_value_info")
    if reads is False:
        return f"{why}. It never reads value_info, so declaring shapes does not help"
    return f"{why}, and the file does not declare it" if reads else why


def _undeclared(importer: Importer, lost: Mapping[str, Tensor]) -> Iterator[Objection]:
    """Where every tensor needs a shape: the supported nodes at which the importer has none."""
    for id, start in lost.items():
        node = start.producer
        if id == start.id and node and importer.entries[node] is not None:
            yield Objection(
                "known_shape",
                f"by its list, {importer.name} needs every tensor's shape, and cannot infer these",
                node,
                cause=_why_lost(importer, "shape", start),
                about="undeclared",
            )
