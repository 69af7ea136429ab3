"""Finds the other nodes that have a fault, without a call for each of hundreds."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.crosschecks.faults import Fault
from onnxscope.crosschecks.judging import Judge
from onnxscope.crosschecks.parts import Cutter, Form
from onnxscope.graph import Node, attributes_with_defaults
from onnxscope.shapes import MOST_VALUES

Place = tuple[Node, ...]


def place_like(fault: Fault, last: Node) -> Place | None:
    """The nodes that end in `last` and are wired as the fault's are, if there are such."""
    own, producer = fault.nodes, fault.cutter.graph.producer
    twins = {own[-1]: last}
    for node in reversed(own):
        if node not in twins or twins[node].op != node.op:
            return None
        makers = [maker for id in twins[node].reads if (maker := producer(id))]
        for maker in (maker for maker in map(producer, node.reads) if maker in own):
            free = (m for m in makers if m.op == maker.op and m not in twins.values())
            if maker not in twins and (twin := next(free, None)) and twin.graph is last.graph:
                twins[maker] = twin
    return tuple(twins[node] for node in own)


def add_repeats(fault: Fault, nodes: Sequence[Node], judge: Judge, calls: int) -> None:
    """Run places like the fault's, unlike ones first. Past `calls`, judge each by those most like it.

    One that is not settled here stays in the model, where the search meets it again.
    """
    assert fault.part
    cutter, last_call = fault.cutter, judge.calls + calls
    places = [place for node in nodes if (place := place_like(fault, node))]
    likenesses: list[Callable[[Place], Hashable]] = [
        lambda place: (),
        lambda place: tuple(_kind(cutter, node, fault.form) for node in place),
        lambda place: tuple((_kind(cutter, n, fault.form), _sizes(cutter, n)) for n in place),
    ]
    keys = {place: [key(place) for key in likenesses] for place in (fault.nodes, *places)}
    shown = {fault.nodes: True}
    # Two twins of the first come first: if they are sound, likeness does not predict this fault.
    twins = [place for place in places if keys[place][-1] == keys[fault.nodes][-1]]
    order = [*twins[-1:], *twins[len(twins) // 2 :][:1]]
    for level in (1, 2):
        order += {keys[place][level]: place for place in places}.values()
    for place in dict.fromkeys([*order, *places]):
        if judge.calls < last_call:
            case = cutter.cut(replace(fault.part, nodes=frozenset(place)))
            shown[place] = judge.verdict(case, cutter).is_like(fault.verdict)
    for place in places:
        by_level = ([shown[p] for p in shown if keys[p][at] == keys[place][at]] for at in (2, 1, 0))
        is_presumed = place not in shown and all(next(filter(None, by_level)))
        if is_presumed or shown.get(place):
            fault.repeats.append(place)
            fault.presumed += is_presumed


def _kind(cutter: Cutter, node: Node, form: Form) -> Hashable:
    """What an importer sees of a node, its sizes apart."""
    types = [cutter.type(id) if cutter.travels(id) else None for id in node.inputs]
    origins = [id and (cutter.is_constant(id), cutter.is_size(id)) for id in node.inputs]
    inferred = cutter.analysis.types if form >= Form.DYNAMIC else {}
    shapes = [getattr(inferred.get(id), "shape", None) or () for id in node.inputs]
    return (
        repr(attributes_with_defaults(node)),
        *((found.dtype, len(found.shape or ())) if found else None for found in types),
        *origins,
        *(tuple(isinstance(dim, int) for dim in shape) for shape in shapes),
        *map(bool, node.outputs),
    )


def _sizes(cutter: Cutter, node: Node) -> Hashable:
    """Its operands' shapes, and the values of those that are settings or indices."""
    found: list[Hashable] = []
    for id in filter(cutter.travels, node.inputs):
        shape, dtype = cutter.type(id).shape or (), cutter.type(id).dtype or ""
        size = np.prod(shape)  # type: ignore[arg-type]
        is_setting = size == 1 or (size <= MOST_VALUES and "int" in dtype)
        is_fixed = cutter.is_constant(id) or cutter.is_size(id)
        found.append((shape, repr(cutter.value(id)) if is_setting and is_fixed else None))
    return tuple(found)
