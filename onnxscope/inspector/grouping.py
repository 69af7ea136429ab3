"""Keeps each level of the outline small enough to read, and to lay out at once."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from onnxscope.graph import Node
from onnxscope.graph.analysis import CAST_OPS, MOVE_OPS, SHAPE_OPS, op_set, postorder, reachable
from onnxscope.inspector.calls import acyclic_parts
from onnxscope.inspector.outline import Box

Sources = dict[Box, list[Box]]

_NUMBERED = re.compile(r"(.*?)[._/]?\d+")
_FEWEST_REPEATS = 3
_FEWEST_LOOSE = 5
# Layout takes about a millisecond for each box, and grows faster than the level does.
_LARGEST_LEVEL = 80
_TALLEST_STACK = 200
_GROUP_SIZES = (16, 44)
_SHAPE_ARITHMETIC_WEIGHT = 0.4
_PLUMBING = MOVE_OPS | CAST_OPS | SHAPE_OPS | op_set("Add ConstantOfShape Equal Mul")


def grouped(boxes: list[Box], arithmetic: set[Node]) -> list[Box]:
    """A level with its repeats folded and its crowds grouped, and so for every level below."""
    for box in boxes:
        if box.children:
            box.children = grouped(box.children, arithmetic)
            _fold_whole_module(box)
    boxes = _in_running_order(boxes)
    if len(boxes) < _FEWEST_REPEATS:
        return boxes

    def weight(box: Box) -> float:
        return _SHAPE_ARITHMETIC_WEIGHT if box.node in arithmetic else 1

    fewer = _split_crowd(_gather_loose_nodes(_fold_repeats(boxes), arithmetic), weight, arithmetic)
    return boxes if fewer is boxes else _in_running_order(fewer)


def _in_running_order(boxes: list[Box]) -> list[Box]:
    """By their last node, since exporters move a module's first nodes to the top of the graph."""
    boxes = sorted(boxes, key=lambda box: box.end)
    if len(boxes) < 2 or not any(box.children for box in boxes):
        return boxes
    return postorder(boxes, _sources(boxes).__getitem__)


def _sources(boxes: Sequence[Box]) -> Sources:
    """For each box of a level, the others that it reads from."""
    members = {box: list(box.nodes()) for box in boxes}
    makers = {id: box for box in boxes for node in members[box] for id in node.outputs if id}
    sources = {}
    for box in boxes:
        read = dict.fromkeys(makers.get(id) for node in members[box] for id in node.reads)
        sources[box] = [other for other in read if other is not None and other is not box]
    return sources


def _upstream_first(sources: Sources) -> list[Box]:
    """Depth first from the ends, so that each box comes just before its first reader."""
    read = {source for others in sources.values() for source in others}
    return postorder(sorted(sources, key=lambda box: box in read), sources.__getitem__)


def _replaced(boxes: Sequence[Box], groups: Iterable[Box]) -> list[Box]:
    owner = {child: group for group in groups for child in group.children}
    return list(dict.fromkeys(owner.get(box, box) for box in boxes))


def _families(boxes: list[Box]) -> dict[str, list[Box]]:
    """The modules whose names differ only in a number, by the rest of the name."""
    found: dict[str, list[Box]] = {}
    matches = {box: _NUMBERED.fullmatch(box.label) for box in boxes if box.kind == "module"}
    stems = {match[1] for match in matches.values() if match}
    for box, match in matches.items():
        if match:
            # The first call of `layer.0` has no number of its own, and the second is `layer.0_1`.
            found.setdefault(box.label if box.label in stems else match[1], []).append(box)
    return {stem: members for stem, members in found.items() if len(members) >= _FEWEST_REPEATS}


def _fold_repeats(boxes: list[Box]) -> list[Box]:
    for stem, members in _families(boxes).items():
        if len(members) < len(boxes) and _is_unbroken(members, _sources(boxes)):
            scope = (*members[0].scope[:-1], f"{stem}.*")
            boxes = _replaced(boxes, [Box("repeat", stem or "layers", members, scope=scope)])
    return boxes


def _fold_whole_module(box: Box) -> None:
    """A module that holds only repeats is itself the fold."""
    for stem, members in _families(box.children).items():
        if len(members) == len(box.children):
            box.kind, box.label = "repeat", f"{box.label}/{stem}".removesuffix("/")


def _is_unbroken(members: list[Box], sources: Sources) -> bool:
    """Whether no path leaves the members and comes back, so that folding them makes no cycle."""
    inside = set(members)
    outside = [source for box in members for source in sources[box] if source not in inside]
    return inside.isdisjoint(reachable(outside, sources.__getitem__))


def _gather_loose_nodes(boxes: list[Box], arithmetic: set[Node]) -> list[Box]:
    """Among large modules, connected plain nodes become one group, so the modules stand out."""
    loose = [box for box in boxes if box.node and not box.node.bodies and not box.label]
    if len(loose) < _FEWEST_LOOSE or len(loose) * 3 > sum(1 for b in boxes for _ in b.hosts()):
        return boxes
    sources, is_loose = _sources(boxes), set(loose)
    modules_above: dict[Box, frozenset[Box]] = {}
    cluster = {box: [box] for box in loose}
    for box in _upstream_first(sources):
        # Measuring a module's output is no reason to start another group.
        measures = box.node is not None and box.node.standard_op == "Shape"
        inherited = () if measures else (modules_above.get(s, ()) for s in sources[box])
        above = frozenset[Box]().union(*inherited)
        modules_above[box] = above if box in is_loose else above | {box}
        for source in sources[box] if box in is_loose else ():
            joins = source in is_loose and modules_above.get(source) == above
            if joins and cluster[source] is not cluster[box]:
                small, large = sorted((cluster[source], cluster[box]), key=len)
                large += small
                cluster.update(dict.fromkeys(small, large))
    parts = acyclic_parts(
        postorder(boxes, sources.__getitem__),
        lambda box: id(cluster.get(box, box)),
        sources.__getitem__,
    )
    groups = [
        _group(grouped(members, arithmetic), arithmetic)
        for members in parts
        if sum(box.node not in arithmetic for box in members) >= _FEWEST_LOOSE
    ]
    owner = {node: group for group in groups for node in group.nodes()}
    return list(dict.fromkeys(owner.get(box.node, box) if box.node else box for box in boxes))


def _split_crowd(
    boxes: list[Box], weight: Callable[[Box], float], arithmetic: set[Node]
) -> list[Box]:
    """Cut a crowded level into runs, at the places that the fewest edges cross."""
    while sum(map(weight, boxes)) > _LARGEST_LEVEL and not _is_one_stack(boxes):
        sources = _sources(boxes)
        order = _upstream_first(sources)
        crossing = _crossing_edges(order, sources, weight)
        totals = list(accumulate(map(weight, order), initial=0.0))
        fewest, most = _GROUP_SIZES
        boxes, start = [], 0
        while start < len(order):
            end = len(order)
            if totals[end] - totals[start] > most:
                reach = range(start + 1, min(end, start + int(most / _SHAPE_ARITHMETIC_WEIGHT)))
                cuts = [at for at in reach if fewest <= totals[at] - totals[start] <= most]
                end = min(reversed(cuts), key=crossing.__getitem__)
            run = _in_running_order(order[start:end])
            boxes.append(_group(run, arithmetic) if len(run) > 1 else run[0])
            start = end
    return boxes


def _is_one_stack(boxes: list[Box]) -> bool:
    """Repeated layers form a chain, which is quick to lay out and easy to read at any length."""
    return any(
        len(members) == len(boxes) <= _TALLEST_STACK for members in _families(boxes).values()
    )


def _crossing_edges(
    order: list[Box], sources: Sources, weight: Callable[[Box], float]
) -> list[float]:
    """For each position, the weight of the earlier boxes that are read from there on."""
    last_reader = {source: at for at, box in enumerate(order) for source in sources[box]}
    changes = [0.0] * (len(order) + 1)
    for at, box in enumerate(order):
        if last_reader.get(box, -1) > at:
            changes[at + 1] += weight(box)
            changes[last_reader[box] + 1] -= weight(box)
    return [round(total, 3) for total in accumulate(changes)]


def _group(children: list[Box], arithmetic: set[Node]) -> Box:
    """A group is named for its modules, or else for its most telling ops."""
    modules = [box.label for box in children if box.kind in ("module", "repeat")]
    if len(modules) * 2 > len(children):
        return Box("group", f"{modules[0]} … {modules[-1]}", children)
    nodes = [node for box in children for node in box.hosts()]
    for box in children:
        if box.kind == "module" and sum(1 for _ in box.hosts()) * 2 > len(nodes):
            return Box("group", f"{box.label}, …", children)
    ops = Counter(node.op_type for node in [n for n in nodes if n not in arithmetic] or nodes)
    plumbing = {node.op_type for node in nodes if node in _PLUMBING}
    telling = sorted(ops, key=lambda op: (op in plumbing, -ops[op]))
    return Box("group", ", ".join(telling[:2]) + (", …" if len(ops) > 2 else ""), children)
