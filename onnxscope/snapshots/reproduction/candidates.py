"""Models that may show a target, from the smallest and most discreet to the whole."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, Node, Tensor, ValueType
from onnxscope.graph.analysis import GATHER_OPS, Dependence, copies_of, dependence_of
from onnxscope.graph.io import is_left_out
from onnxscope.inputs import Value, type_of
from onnxscope.shapes import infer_shapes
from onnxscope.snapshots.reproduction.targets import Goal
from onnxscope.snapshots.values import known_bytes
from onnxscope.transforms import (
    LARGE_TABLE_BYTES,
    boundary,
    interface_of,
    standalone_model,
    without_tables,
)

_BYTES_OF_A_WORD = 8
_RADII = (0, 1, 2, 4, 8, 16)


@dataclass(frozen=True, slots=True)
class Candidate:
    """`feeds` and `expected` are by name, with their types. `zeroed` tensors keep only their size."""

    graph: Graph
    feeds: Mapping[str, tuple[Value, ValueType]]
    expected: Mapping[str, tuple[Value, ValueType]] = field(default_factory=dict)
    zeroed: tuple[str, ...] = ()


def candidates(target: Goal) -> Iterator[Candidate]:
    if target.in_context:
        yield from _in_context(target)
    elif target.symptom in ("error", "crash"):
        # Open sizes keep a kernel's error from turning into one of shape inference.
        for zeroed in _tables_to_zero(target, target.nodes):
            for generated in (True, False) if zeroed else (True,):
                part = _cut(target, target.nodes, zeroed, sized=False, generated=generated)
                yield from _discreet(part)
        yield from _discreet(_cut(target, target.nodes, zeroed, sized=True, generated=False))
    else:
        yield _cut(target, target.nodes, (), sized=True)


def _in_context(target: Goal) -> Iterator[Candidate]:
    run = target.run
    fed = {name: (slot.read(), slot.type) for name, slot in run.given.items()}
    yield Candidate(interface_of(run.graph), fed)
    seen: list[Node] = []
    for radius in _RADII if target.nodes else ():
        nodes = _neighborhood(target.nodes[0], radius)
        if nodes != seen and _has_inputs(target, nodes):
            for zeroed in _tables_to_zero(target, nodes):
                yield from _discreet(_cut(target, nodes, zeroed, sized=False))
        seen = nodes
    yield from _discreet(Candidate(run.graph, fed), outermost=True)


def _discreet(candidate: Candidate, *, outermost: bool = False) -> Iterator[Candidate]:
    for graph, names in without_tables(candidate.graph, outermost=outermost):
        yield replace(candidate, graph=graph, zeroed=(*candidate.zeroed, *names))


def _neighborhood(center: Node, radius: int) -> list[Node]:
    graph, found = center.graph, {center.id}
    for _ in range(radius):
        found |= {other for id in found for other in (*graph.nx.pred[id], *graph.nx.succ[id])}
    return [
        node
        for node in graph.nodes
        if node.id in found and (node is center or not node.is_constant)
    ]


def _has_inputs(target: Goal, nodes: Sequence[Node]) -> bool:
    return all(t.kind == "missing" or t.id in target.run for t in boundary(nodes)[0])


def _operands(target: Goal, nodes: Sequence[Node]) -> tuple[list[Tensor], list[Tensor]]:
    """The values and the stored tensors. An initializer that was fed, or overridden, is a value."""
    return boundary(nodes, fed={*target.run.given, *target.run.overridden})


def _tables_to_zero(target: Goal, nodes: Sequence[Node]) -> list[tuple[Tensor, ...]]:
    """First every large table, then those that hold no indices, and then only what is lacking."""
    values, stored = _operands(target, nodes)
    run, dependence = target.run, dependence_of(target.run.graph)
    lacking = [tensor for tensor in stored if is_left_out(tensor)]
    lacking += [t for t in values if t.kind != "missing" and t.at(target.iterations) not in run]
    fixed = [
        t
        for t in values
        if t.kind != "missing"
        and (dependence[t.id] < Dependence.VALUES or _holds_a_table(target, t, nodes))
    ]
    types = {tensor: _type(target, tensor) for tensor in (*lacking, *stored, *fixed)}
    large = [t for t, type in types.items() if _is_large(target, t, type)]
    no_indices = [tensor for tensor in large if types[tensor].dtype not in ("int32", "int64")]
    choices = (tuple(dict.fromkeys([*lacking, *more])) for more in (large, no_indices, ()))
    return list(dict.fromkeys(choices))


def _is_large(target: Goal, tensor: Tensor, type: ValueType) -> bool:
    address = tensor.at(target.iterations)
    if address in target.run and (type.kind == "sequence" or type.dtype == "string"):
        return _bytes_in(target.run[address]) >= LARGE_TABLE_BYTES
    return (_bytes_of(type) or 0) >= LARGE_TABLE_BYTES


def _bytes_in(value: Value) -> int:
    if not isinstance(value, np.ndarray):
        return sum(map(_bytes_in, value)) if isinstance(value, list) else 0
    return value.nbytes + (sum(map(len, value.flat)) if value.dtype.hasobject else 0)


def _holds_a_table(target: Goal, tensor: Tensor, nodes: Sequence[Node]) -> bool:
    """Whether it may hold a whole large weight, as one that a Loop carries or a Concat extends.

    A part of one is enough in a sequence, or where these nodes look elements up in it.
    """
    graph, type = target.run.graph, _type(target, tensor)
    is_looked_up = any(node in GATHER_OPS and node.input(0) == tensor.id for node in nodes)
    elements = math.inf if is_looked_up or type.kind == "sequence" else _elements(type)
    tables = [
        t.id
        for t in graph.all_tensors.values()
        if t.stored is not None and t.declared and _elements(t.declared) <= elements
        if (_bytes_of(t.declared) or 0) >= LARGE_TABLE_BYTES
    ]
    return bool(tables) and tensor.id in copies_of(graph, tables)


def _elements(type: ValueType) -> int:
    return math.prod(size if isinstance(size, int) else 0 for size in type.shape or ())


def _bytes_of(type: ValueType) -> int | None:
    """None for what zeros, or empty strings, cannot stand in for."""
    if type.kind == "tensor" and type.dtype == "string" and type.shape is not None:
        return _elements(type) * _BYTES_OF_A_WORD
    return known_bytes(type)


def _type(target: Goal, tensor: Tensor) -> ValueType:
    if tensor.kind != "initializer" and tensor.origin.stored is not None:
        return tensor.origin.declared or ValueType()
    return target.run.type(tensor.at(target.iterations))


def _cut(
    target: Goal,
    nodes: Sequence[Node],
    zeroed: Sequence[Tensor],
    *,
    sized: bool,
    generated: bool = True,
) -> Candidate:
    run, at = target.run, target.iterations
    sequences = [t for t in zeroed if t.at(at) in run and _type(target, t).kind == "sequence"]
    zeros = {tensor: _type(target, tensor) for tensor in zeroed if tensor not in sequences}
    for tensor, type in zeros.items():
        if _bytes_of(type) is None:
            raise OnnxscopeError(f"The snapshot lacks {tensor.id!r}, which this needs.")
    values = [t for t in _operands(target, nodes)[0] if t.kind != "missing" and t not in zeros]
    feeds = {t: (run[t.at(at)], run.type(t.at(at))) for t in values}
    for tensor in sequences:  # No initializer can hold one, so its zeros are fed.
        items, type = feeds[tensor]
        feeds[tensor] = [np.full_like(a, "" if a.dtype.hasobject else 0) for a in items], type
    inputs = {
        tensor: (target.in_context and tensor.declared) or (type if sized else _opened(type))
        for tensor, (_, type) in feeds.items()
    }
    results = _results(target, nodes)

    def build(outputs: Mapping[Tensor, ValueType]) -> Graph:
        return standalone_model(
            nodes, inputs, outputs, zeros, generated=generated, declarations=target.in_context
        )

    expected: dict[Tensor, tuple[Value, ValueType]] = {}
    if target.symptom in ("error", "crash"):
        inferred = infer_shapes(build(dict.fromkeys(results, ValueType())))
        outputs = {
            t: (target.in_context and t.declared) or _opened(inferred.get(t.name) or ValueType())
            for t in results
        }
    else:
        outputs = {tensor: run.type(tensor.at(at)) for tensor in results}
        if target.symptom == "mismatch":
            expected = {t: (target.expected[t.id], type_of(target.expected[t.id])) for t in results}
        elif target.symptom == "outputs":
            expected = {t: (run[t.at(at)], outputs[t]) for t in results}
    return Candidate(
        build(outputs),
        {tensor.name: fed for tensor, fed in feeds.items()},
        {tensor.name: value for tensor, value in expected.items()},
        tuple(tensor.name for tensor in zeroed),
    )


def _results(target: Goal, nodes: Sequence[Node]) -> list[Tensor]:
    """What the nodes give to the rest of the model, or to nobody."""
    graph, inside = nodes[0].graph, set(nodes)
    made = [graph.tensor(id) for node in nodes for id in node.outputs if id]
    if target.expected:
        return [tensor for tensor in made if tensor.id in target.expected]
    read = {id for node in nodes for id in node.reads}
    needed = {id for node in graph.nodes if node not in inside for id in node.reads}
    needed |= {tensor.id for tensor in graph.outputs}
    # A tensor that is an output shares no buffer, which would hide a wrong declaration.
    ends = [t for t in made if t.id not in read or (t.id in needed and not target.in_context)]
    return ends or made[-1:]


def _opened(type: ValueType) -> ValueType:
    """The type with its rank, and no sizes."""
    if type.kind != "tensor" or type.shape is None:
        return type
    return ValueType(type.dtype, (None,) * len(type.shape))
