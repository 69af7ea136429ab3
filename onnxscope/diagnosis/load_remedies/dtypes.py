"""The remedy for operands whose dtypes clash, or that their op does not take."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.diagnosis.load_remedies.dtype_origins import (
    PICKING_OPS,
    dtype_path,
    origin_source,
    type_variables,
)
from onnxscope.diagnosis.load_remedies.remedy import Remedy
from onnxscope.display import count, join_words
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.graph import Graph, Node, Tensor, is_float, numpy_dtype
from onnxscope.graph.analysis import (
    LAYOUT_OPS,
    MOVE_OPS,
    final_uses,
    op_set,
    operand_role,
)
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.shapes import Analysis
from onnxscope.transforms import can_retype, misfit_at, type_text

_KEEP_INTEGERS = MOVE_OPS | op_set("Add Max Min Mul Sub Where")
# A lone number says less about a model's precision than a weight or an input does.
_SCALAR_VOTE = 0.1
_WIDEST_FIRST = ("float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8")


@dataclass(frozen=True, slots=True)
class _Clash:
    """An operand that is `given` one dtype and needs the `wanted` one. `path` ends in it."""

    node: Node
    path: list[Tensor]
    given: str
    wanted: str
    words: str
    is_retyped: bool
    is_all_bool: bool


def wrong_dtypes(analysis: Analysis) -> Remedy | None:
    """One remedy for all clashes: a dtype that one node brings in may break many others."""
    misdeclared: dict[str, str] = {}
    while (plan := _Plan(analysis, misdeclared)).misdeclared.keys() - misdeclared.keys():
        misdeclared = plan.misdeclared
    if not (misdeclared or plan.clashes):
        return None
    for clash in plan.clashes:
        if advice := _why_no_cast(clash):
            return Remedy(replace(_finding(clash, [], 1, ()), fix=Fix(advice)), "")
    clashes = (_first_clash(analysis) if misdeclared else []) + plan.clashes
    first, *rest = clashes
    edits = [Edit("set_dtype", id, {"dtype": dtype}) for id, dtype in plan.retyped.items()]
    # Ids follow positions, so the one action that inserts nodes comes last.
    edits += [*plan.declarations(), *plan.insertions]
    proof = "every node then fits its definition, and each value that is cast survives it"
    finding = _finding(first, rest, len(plan.retyped) + len(plan.insertions), tuple(edits))
    return Remedy(finding, proof, casts=tuple(plan.casts))


def _why_no_cast(clash: _Clash) -> Phrase | None:
    """Advice for a bool whose Cast would load and run, but mean something else than in PyTorch."""
    node, name = clash.node, public(clash.path[-1].name)
    if clash.given != "bool":
        return None
    if operand_role(node, node.inputs.index(clash.path[-1].id)) == "index":
        return phrase(
            "{mask} is a mask, so select with Compress, or take its positions with NonZero. "
            "A Cast would only ever name the positions 0 and 1",
            mask=name,
        )
    if node.standard_op == "Add" and clash.is_all_bool:
        return phrase("use Or, which is what + means for two bools; or cast both to count them")
    return None


def _first_clash(analysis: Analysis) -> list[_Clash]:
    return _Plan(analysis, {}).clashes[-1:]


def _finding(clash: _Clash, rest: list[_Clash], changes: int, edits: tuple[Edit, ...]) -> Finding:
    origin, node, wanted = clash.path[0], clash.node, clash.wanted
    source, maker = origin_source(origin), origin.producer
    is_cast = bool(maker and maker.standard_op == "Cast")
    name = f"the {maker.op_type} {source.name}" if maker and source.kind == "node" else ""
    name = name or f"the {source.kind} {source.name}"
    message, cause = clash.words, f"{clash.given} comes from {name}"
    if not clash.is_retyped:
        text = f"cast {clash.path[-1].name} to {wanted} before {node.label}"
    elif is_cast:
        text = f"set the `to` of the Cast {source.name} to {wanted}"
    else:
        text = f"store the value of {source.name} as {wanted}"
    details = [("also", count(len(rest), "more clash", "more clashes"))] if rest else []
    if maker and _declared_otherwise(origin) == wanted:
        details.insert(0, ("breaks", f"{node.op_type} {node.label}: {message}"))
        message = (
            f"it casts to {clash.given}, but its result is declared {wanted}, and read as that"
        )
        cause = (
            "a conversion changed the declaration and left `to` as it was. Declaring the result "
            f"{clash.given} only moves the error to the nodes that read it"
        )
        node = maker
    others = (origin_source(other.path[0]) for other in rest)
    related = dict.fromkeys(c.node.id for c in (clash, *rest) if c.node is not node)
    return Finding(
        kind="invalid_model",
        severity="error",
        **node.place(),
        message=message,
        cause=cause,
        details=tuple(details),
        sources=tuple(dict.fromkeys((source, clash.node.as_source(), *others))),
        path=tuple(tensor.id for tensor in clash.path),
        fix=Fix(
            text + (f", and likewise {changes - 1:,} more" if changes > 1 else ""), edits=edits
        ),
        related=tuple(related),
    )


def _declared_otherwise(tensor: Tensor) -> str | None:
    """The dtype that a Cast's result is declared with, if that is not its `to`."""
    maker, declared = tensor.producer, tensor.declared
    if not (maker and maker.standard_op == "Cast" and declared and declared.dtype):
        return None
    return None if numpy_dtype(maker.attribute("to", 0)) == declared.dtype else declared.dtype


class _Plan:
    """One pass in running order, which settles each clash and carries the new dtypes on.

    It stops at a clash that comes from a Cast whose declaration is right and whose `to` is not.
    Repairing that changes nodes already passed, so the caller starts again with `misdeclared`.
    """

    def __init__(self, analysis: Analysis, misdeclared: dict[str, str]) -> None:
        self._graph, self._votes = analysis.graph, _votes(analysis.graph)
        self._dtypes = {id: t.dtype for id, t in analysis.types.items() if t.kind == "tensor"}
        self._dtypes |= misdeclared
        self.misdeclared, self.retyped = dict(misdeclared), dict(misdeclared)
        self.clashes: list[_Clash] = []
        self.insertions: list[Edit] = []
        self.casts = [(self._graph.producers[id].inputs[0], to) for id, to in misdeclared.items()]
        for node in self._graph.walk():
            if node.inputs and not node.bodies and not misfit_at(node, node.opset or 0):
                self._settle(node)
            if len(self.misdeclared) > len(misdeclared):
                break

    def declarations(self) -> list[Edit]:
        """Those that the new dtypes contradict."""
        edits = []
        for id, dtype in self._dtypes.items():
            tensor = self._graph.tensor(id)
            declared = tensor.graph.declarations.get(tensor.name)
            if tensor.producer and declared and dtype and declared.dtype not in (None, dtype):
                edits.append(
                    Edit("declare", id, {"type": replace(declared, dtype=dtype).to_dict()})
                )
        return edits

    def _settle(self, node: Node) -> None:
        assert node.schema
        results, formal = type_variables(node, of_outputs=True), node.schema.inputs
        for variable, positions in type_variables(node).items():
            given = {at: d for at in positions if (d := self._dtypes.get(node.inputs[at]))}
            allowed = formal[min(positions[0], len(formal) - 1)].types
            usable = {dtype for dtype in set(given.values()) if type_text(dtype) in allowed}
            outputs = results.get(variable, [])
            result = next(iter(given.values()), None)
            if given and not (len(usable) == len(set(given.values())) == 1):
                others = [
                    dtype for dtype in (*_WIDEST_FIRST, "bool") if type_text(dtype) in allowed
                ]
                if wanted := self._choose(node, given, usable, others, outputs):
                    is_restored = not usable and node in PICKING_OPS and bool(outputs)
                    self._convert(node, given, wanted, outputs if is_restored else [])
                    result = result if is_restored else wanted
            for at in outputs if result else ():
                self._dtypes[node.outputs[at]] = result

    def _choose(
        self,
        node: Node,
        given: dict[int, str],
        usable: set[str],
        others: list[str],
        made: list[int],
    ) -> str | None:
        """The dtype that the operands were meant to have."""
        if "string" in given.values():
            return None
        if not usable:
            is_real = any(map(is_float, given.values()))
            ranked = sorted(
                others, key=lambda d: (is_float(d) != is_real, -self._votes[d] * is_real)
            )
            return next(iter(ranked), None)
        floats = {dtype for dtype in usable if is_float(dtype)}
        # As in PyTorch, an integer is promoted to a float, unless the result counts or indexes.
        if floats != usable and made and _must_be_integer(node, node.outputs[made[0]]):
            floats = set()
        if not floats:
            integers = sorted(usable - {d for d in usable if is_float(d)})
            # Neither of int8 and uint8 holds the other, so both are widened, as in PyTorch.
            wide = np.result_type(*integers).name
            if wide in set(others) - usable and not is_float(wide):
                return wide
            return min(integers, key=lambda d: (*_WIDEST_FIRST, d).index(d) + (d == "bool"))
        declared = node.graph.tensor(node.outputs[made[0]]).declared if made else None
        if declared and declared.dtype in floats and self._votes[declared.dtype] > 1:
            return declared.dtype
        return min(sorted(floats), key=lambda d: (-self._votes[d], (*_WIDEST_FIRST, d).index(d)))

    def _convert(self, node: Node, given: dict[int, str], wanted: str, restored: list[int]) -> None:
        inserted = []
        for at, dtype in given.items():
            if dtype == wanted or self._dtypes[node.inputs[at]] == wanted:
                continue
            path = dtype_path(self._graph.tensor(node.inputs[at]), self._dtypes)
            origin, maker = path[0], path[0].producer
            is_misdeclared = _declared_otherwise(origin) == wanted and origin.id not in self.retyped
            is_retyped = is_misdeclared or (not restored and _is_private(path, node, dtype, wanted))
            words = _clash_text(node, given, at, wanted)
            is_all_bool = set(given.values()) == {"bool"}
            self.clashes.append(_Clash(node, path, dtype, wanted, words, is_retyped, is_all_bool))
            if is_misdeclared:  # A converter treats all its Casts alike.
                alike = (
                    t for t in self._graph.all_tensors.values() if self._dtypes.get(t.id) == dtype
                )
                self.misdeclared |= {
                    t.id: wanted for t in alike if _declared_otherwise(t) == wanted
                }
                return
            if is_retyped:
                self.retyped[origin.id] = wanted
                self._dtypes |= {tensor.id: wanted for tensor in path}
                is_cast = maker and maker.standard_op == "Cast"
                self.casts.append((maker.inputs[0] if maker and is_cast else origin.id, wanted))
            else:
                inserted.append(at)
                self.casts.append((node.inputs[at], wanted))
        if inserted:
            back = {"outputs": restored, "restore": given[inserted[0]]} if restored else {}
            arguments = {"inputs": inserted, "dtype": wanted, **back}
            self.insertions.append(Edit("cast_around", node.id, arguments))


def _clash_text(node: Node, given: dict[int, str], at: int, wanted: str) -> str:
    names = node.input_names
    if others := [names[other] for other, dtype in given.items() if dtype == wanted]:
        return (
            f"its input {names[at]} is {given[at]} and {join_words(others, most=2)} "
            f"{'is' if len(others) == 1 else 'are'} {wanted}, but they must have one dtype"
        )
    return f"its input {names[at]} is {given[at]}, which {node.op_type} does not take there"


def _is_private(path: list[Tensor], reader: Node, given: str, wanted: str) -> bool:
    """Whether the origin can change its dtype, and only this reader would notice."""
    origin = path[0]
    # A Cast to an integer or a bool rounds, and that may be its purpose.
    rounds = origin.stored is None and (given == "bool" or is_float(given) != is_float(wanted))
    return (
        can_retype(origin)
        and not rounds
        and path[-1].consumers == (reader,)
        and all(len(t.consumers) == 1 and t not in t.graph.outputs for t in path)
        and all(tensor.producer in LAYOUT_OPS for tensor in path[1:])
    )


def _must_be_integer(node: Node, result: str) -> bool:
    def passes(reader: Node, at: int) -> bool:
        return reader in _KEEP_INTEGERS and operand_role(reader, at) == "data"

    uses = list(final_uses(node.graph, result, passes)) if node in _KEEP_INTEGERS else []
    return bool(uses) and all(
        operand_role(reader, at) in ("size", "index") and reader.op_type not in ("Range", "Resize")
        for reader, at in uses
    )


def _votes(graph: Graph) -> dict[str | None, float]:
    """How much of the model has each dtype, by its stored tensors, inputs and outputs."""
    votes: dict[str | None, float] = defaultdict(float)
    stored = (tensor for tensor in graph.all_tensors.values() if tensor.stored is not None)
    for tensor in (*stored, *graph.inputs, *graph.outputs):
        if declared := tensor.declared:
            votes[declared.dtype] += _SCALAR_VOTE if tensor.stored_shape in ((), (1,)) else 1
    return votes
