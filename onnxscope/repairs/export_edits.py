"""Chooses the graph edits that repair a faulty export, keeping what it was meant to compute."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from onnxscope.display import count, join_words, jsonable
from onnxscope.findings import Edit, Finding
from onnxscope.graph import Graph, ValueType
from onnxscope.runtime import Options
from onnxscope.shapes import Analysis, contradictions
from onnxscope.shapes.frozen_dims import same_node
from onnxscope.transforms import (
    SIZE_ACTIONS,
    Feeds,
    apply_edits,
    is_only_a_stamp,
    without_declarations,
)
from onnxscope.verification import Outputs, seeded_outputs

Kind = Literal[
    "swapped_inputs",
    "declaration",
    "dropout",
    "baked_size",
    "version",
    "load",
    "form",
    "op_meaning",
]
_MOST_LISTED = 3
_LOAD_ACTIONS = frozenset(
    (
        "cast_around",
        "convert_node",
        "convert_opset",
        "copy_output",
        "import_opset",
        "rename_duplicates",
        "set_dtype",
        "sort_nodes",
    )
)


@dataclass(frozen=True, slots=True)
class GraphChange:
    """One fault that was repaired: in words, and as the edits of the graph."""

    kind: Kind
    text: str
    edits: tuple[Edit, ...]

    def to_dict(self) -> dict[str, Any]:
        return jsonable({"kind": self.kind, "text": self.text, "edits": self.edits})


def graph_change_for(graph: Graph, finding: Finding) -> GraphChange | None:
    """None if other inputs, a new export or a guess at the user's intent would be needed."""
    edits = finding.fix.edits if finding.fix else ()
    actions = {edit.action for edit in edits}
    is_restamped = finding.kind == "invalid_model" and "set_opset" in actions
    is_restamped |= bool(edits[1:] and actions & {"set_opset", "set_ir_version"})
    # A remedy for a refused model has edits only if nothing speaks against them.
    if finding.fix and (is_restamped or actions & _LOAD_ACTIONS):
        return GraphChange(
            "load" if finding.severity == "error" else "form", finding.fix.text, edits
        )
    # As after a refusal, the original has no outputs to hold the result against.
    is_rewritten = finding.kind in ("shape_mismatch", "invalid_model") and actions == {
        "rewrite_node"
    }
    is_typed = actions == {"declare"} and any(
        not t.declared and t.id == edits[0].target for t in graph.inputs
    )
    if finding.fix and (is_typed or (is_rewritten and finding.fix.kind == "repair")):
        return GraphChange("load", finding.fix.text, edits)
    match edits and edits[0].action:
        case "swap_inputs" if edits[0].arguments.get("evidence") == "names":
            one, other = edits[0].target, edits[0].arguments["other"]
            edit = Edit("exchange_input_names", one, {"other": other})
            text = f"exchanged the names of the inputs {one} and {other}"
            return GraphChange("swapped_inputs", text, (edit,))
        case "declare":
            return _declared(graph, _sharpened(graph, edits))
        case "stop_dropout":
            # A flag that is fed is the user's to set.
            flags = (graph.tensor(graph.node(e.target).input(2)).origin for e in edits)
            stuck = tuple(e for e, flag in zip(edits, flags, strict=True) if flag.kind != "input")
            names = join_words((graph.node(edit.target).label for edit in stuck), most=_MOST_LISTED)
            text = f"turned off training mode in {count(len(stuck), 'Dropout')}: {names}"
            return GraphChange("dropout", text, stuck) if stuck else None
        case "set_ir_version":
            text = f"stamped IR version {edits[0].arguments['version']}, for {graph.ir_version}"
            return GraphChange("version", text, edits)
        case "set_opset" if is_only_a_stamp(graph, edits[0]):
            text = f"stamped opset {edits[0].arguments['version']}, in which its ops are the same"
            return GraphChange("version", text, edits)
    return None


def is_repairable(graph: Graph, finding: Finding) -> bool:
    edits = finding.fix.edits if finding.fix else ()
    frees_a_dim = any(edit.action in SIZE_ACTIONS for edit in edits)
    return frees_a_dim or graph_change_for(graph, finding) is not None


def wrong_declarations(analysis: Analysis) -> GraphChange | None:
    """Those that inference contradicts. A run shows only the ones that are wrong at its sizes."""
    # PyTorch declares a value that grows in a loop with its final size, as a matter of course.
    found = [
        c for c in contradictions(analysis) if not analysis.graph.tensor(c.tensor).graph.loop_depth
    ]
    types = {c.tensor: _corrected(analysis, c.tensor, c.declared) for c in found}
    edits = [Edit("declare", id, {"type": new.to_dict()}) for id, new in types.items()]
    return _declared(analysis.graph, edits) if edits else None


def restated(graph_change: GraphChange, graph: Graph, original: Graph) -> GraphChange:
    """A change to `graph`, with the ids that its Dropouts have in the original."""
    if graph_change.kind != "dropout":
        return graph_change
    matches = ((e, same_node(graph.node(e.target), original)) for e in graph_change.edits)
    return replace(
        graph_change, edits=tuple(replace(e, target=n.id) if n else e for e, n in matches)
    )


def as_meant(graph_changes: Sequence[GraphChange], feeds: Feeds) -> tuple[list[Edit], Feeds]:
    """The edits and the inputs with which the original computes what the repaired model should."""
    edits: list[Edit] = []
    swapped = dict(feeds)
    for graph_change in reversed(graph_changes):
        if graph_change.kind == "swapped_inputs":
            one, other = graph_change.edits[0].target, graph_change.edits[0].arguments["other"]
            swapped[one], swapped[other] = swapped[other], swapped[one]
        elif graph_change.kind in ("dropout", "version"):
            edits += graph_change.edits
    return edits, swapped


def _declared(graph: Graph, edits: Sequence[Edit]) -> GraphChange:
    def text_of(edit: Edit) -> str:
        tensor, new = graph.tensor(edit.target), edit.arguments["type"]
        old = tensor.graph.declarations.get(tensor.name)
        return f"{tensor.name} as {ValueType.from_dict(new) if new else 'open'}, not {old}"

    rest = edits[_MOST_LISTED:]
    more = f"; and corrected {count(len(rest), 'more declaration')}" if rest else ""
    text = f"declared {'; '.join(map(text_of, edits[:_MOST_LISTED]))}{more}"
    return GraphChange("declaration", text, tuple(edits))


def _sharpened(graph: Graph, edits: Sequence[Edit]) -> list[Edit]:
    """A run only shows that a dim is wrong. Inference may know what it is."""
    analysis, sharpened = Analysis(graph), []
    for edit in edits:
        seen = edit.arguments["type"] and ValueType.from_dict(edit.arguments["type"])
        if seen and seen.shape:
            inferred = _corrected(analysis, edit.target, seen).shape or ()
            if len(inferred) == len(seen.shape):
                pairs = zip(seen.shape, inferred, strict=True)
                shape = tuple(known if dim is None else dim for dim, known in pairs)
                edit = replace(edit, arguments={"type": replace(seen, shape=shape).to_dict()})
        sharpened.append(edit)
    return sharpened


def _corrected(analysis: Analysis, id: str, declared: ValueType) -> ValueType:
    """The inferred type, with each dim a number, the file's name for an input's dim, or open."""
    inferred = analysis.types[id]
    if inferred.shape is None:
        return (
            inferred if inferred.kind != declared.kind else replace(declared, dtype=inferred.dtype)
        )
    names = {name: analysis.symbols[name] for name in analysis.limits}

    def declarable(dim: int | str | None) -> int | str | None:
        if not isinstance(dim, str) or dim not in names:
            return dim if isinstance(dim, int) else None
        symbol = names[dim]
        shape = getattr(analysis.graph.tensor(symbol.tensor).declared, "shape", None)
        return shape[symbol.axis] if shape and symbol.axis is not None else None

    return replace(inferred, shape=tuple(map(declarable, inferred.shape)))


class Oracle:
    """The original, run so that the faults that were repaired do not show.

    It has no declarations to trust, Dropout is off, and swapped inputs are fed swapped.
    """

    def __init__(
        self, original: Graph, graph_changes: Sequence[GraphChange], options: Options
    ) -> None:
        self.original, self._graph_changes = original, graph_changes
        self._options = replace(options, optimization="none")

    def expected(self, feeds: Feeds) -> Outputs:
        """Raises ExecutionError."""
        edits, meant = as_meant(self._graph_changes, feeds)
        graph, _ = apply_edits(self.original, {}, edits)
        return self.run(without_declarations(graph), meant)

    def run(self, graph: Graph, feeds: Feeds) -> Outputs:
        return seeded_outputs(graph, feeds, self._options)
