"""The tree that the inspector opens level by level: modules, folded repeats and bodies."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from onnxscope.graph import Graph, Node

Scope = tuple[str, ...]
BoxKind = Literal["module", "repeat", "group", "body", "op"]
_DEEPEST_SCOPE = 24


@dataclass(eq=False, slots=True)
class Box:
    """A node, or a set of boxes that is drawn as one while it is closed."""

    kind: BoxKind
    label: str
    children: list["Box"] = field(default_factory=list)
    node: Node | None = None
    scope: Scope = ()

    def nodes(self) -> Iterator[Node]:
        if self.node:
            yield self.node
        for child in self.children:
            yield from child.nodes()


def module_tree(graph: Graph) -> list[Box]:
    """One graph's nodes, by module. Constants are left out: they are drawn in their consumer."""
    scopes = _adopted_scopes([node for node in graph.nodes if not node.is_constant])
    root = Box("module", "")
    modules: dict[Scope, Box] = {(): root}

    def module(scope: Scope) -> Box:
        if scope not in modules:
            modules[scope] = Box("module", scope[-1], scope=scope)
            module(scope[:-1]).children.append(modules[scope])
        return modules[scope]

    for node, scope in scopes.items():
        module(scope).children.append(Box("op", "", node=node))
    boxes = [_without_wrappers(child) for child in root.children]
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


def _adopted_scopes(nodes: list[Node]) -> dict[Node, Scope]:
    """A node without a scope joins the module that it both reads from and feeds.

    Scripted functions lose their scope on export, and would otherwise tie their module in a knot.
    """
    scopes = {node: node.scope[:_DEEPEST_SCOPE] for node in nodes}
    if all(scopes.values()) or not any(scopes.values()):
        return scopes
    made: dict[str, tuple[int, Scope]] = {}
    before: dict[Node, Scope] = {}
    for position, node in enumerate(nodes):
        before[node] = max((made[id] for id in node.reads if id in made), default=(0, ()))[1]
        made.update(dict.fromkeys(node.outputs, (position, scopes[node] or before[node])))
    first_reader: dict[str, tuple[int, Scope]] = {}
    readers: dict[str, list[Node]] = {}
    for position, node in reversed(list(enumerate(nodes))):
        firsts = (first_reader[id] for id in node.outputs if id in first_reader)
        after = scopes[node] or min(firsts, default=(0, ()))[1]
        first_reader.update(dict.fromkeys(node.reads, (position, after)))
        for id in node.reads:
            readers.setdefault(id, []).append(node)
        if scopes[node]:
            continue
        if all(node.graph.tensor(id).stored is not None for id in node.reads):
            scopes[node] = _shared([scopes[r] for id in node.outputs for r in readers.get(id, ())])
        else:
            scopes[node] = _shared([before[node], after])
    return scopes


def _shared(scopes: list[Scope]) -> Scope:
    """The innermost module around all of these."""
    agreeing = takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    return tuple(parts[0] for parts in agreeing)
