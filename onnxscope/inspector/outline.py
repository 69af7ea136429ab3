"""The tree that the inspector opens level by level: modules, folded repeats and bodies."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import Fold, Scope, modules_of
from onnxscope.inspector.calls import acyclic_parts, numbered_calls

BoxKind = Literal["module", "repeat", "group", "body", "op"]


@dataclass(eq=False, slots=True)
class Box:
    """A node, or a set of boxes that is drawn as one while it is closed."""

    kind: BoxKind
    label: str
    children: list["Box"] = field(default_factory=list)
    node: Node | None = None
    scope: Scope = ()
    is_later_call: bool = False
    is_recovered: bool = False  # Names suggest it, but the file records no such module.
    end: int = 0  # The place of its last node in running order.
    folded: dict[Node, Fold] = field(default_factory=dict)  # The quantizers drawn as part of it.

    def __post_init__(self) -> None:
        self.end = max((child.end for child in self.children), default=self.end)

    def nodes(self) -> Iterator[Node]:
        """Every node in it, in running order."""
        if self.folded and self.node:
            after = set(self.node.outputs)
            for node in self.folded:
                if node.inputs[0] in after:
                    after.update(node.outputs)
            yield from (node for node in self.folded if node.outputs[0] not in after)
            yield self.node
            yield from (node for node in self.folded if node.outputs[0] in after)
        elif self.node:
            yield self.node
        for child in self.children:
            yield from child.nodes()

    def hosts(self) -> Iterator[Node]:
        """Its nodes, without the folded quantizers."""
        if self.node:
            yield self.node
        for child in self.children:
            yield from child.hosts()


def module_tree(graph: Graph) -> list[Box]:
    """One graph's nodes, by call of a module. Constants are drawn in their consumer instead."""
    modules = modules_of(graph)
    sources, hosts = modules.sources, list(modules.sources)
    places = {node: at for at, node in enumerate(modules.scopes)}
    folded: dict[Node, dict[Node, Fold]] = {node: {} for node in hosts}
    for node in filter(modules.folds.__contains__, places):
        folded[modules.folds[node].host][node] = modules.folds[node]
    calls = numbered_calls({node: modules.scopes[node] for node in hosts})

    def op_box(node: Node) -> Box:
        return Box("op", "", node=node, end=places[node], folded=folded[node])

    def level(members: list[Node], depth: int) -> list[Box]:
        def owner(node: Node) -> Scope | Node:
            return calls[node][depth] if depth < len(calls[node]) else node

        if all(len(calls[node]) <= depth for node in members):
            return list(map(op_box, members))
        boxes, seen = [], Counter[Scope]()
        for part in acyclic_parts(members, owner, sources.__getitem__):
            if isinstance(scope := owner(part[0]), Node):
                boxes.append(op_box(scope))
                continue
            seen[scope] += 1
            label = scope[-1] if seen[scope] == 1 else f"{scope[-1]} ({seen[scope]})"
            is_later = seen[scope] > 1 or any(
                inner[: depth + 1] != scope for inner in {calls[node][-1] for node in part}
            )
            children = level(part, depth + 1)
            box = Box("module", label, children, scope=scope, is_later_call=is_later)
            box.is_recovered = modules.is_recovered and all(
                n.scope[: len(scope)] != scope for n in part
            )
            boxes.append(box)
        return boxes

    boxes = [_without_wrappers(box) for box in level(hosts, 0)]
    # A module around everything says nothing, and would open as one closed box.
    return boxes[0].children if len(boxes) == 1 and boxes[0].children else boxes


def _without_wrappers(box: Box) -> Box:
    """A module with one child becomes that child, under both names."""
    box.children = [_without_wrappers(child) for child in box.children]
    if len(box.children) != 1:
        return box
    [child] = box.children
    child.label = f"{box.label}/{child.label}" if child.label else box.label
    return child
