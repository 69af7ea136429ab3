"""The tree that the inspector opens level by level: modules, folded repeats and bodies."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import postorder
from onnxscope.inspector.calls import Scope, acyclic_parts, numbered_calls
from onnxscope.inspector.quantizers import Fold, folded_quantizers
from onnxscope.inspector.recovered_scopes import recovered_scopes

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


def module_tree(graph: Graph, arithmetic: Container[Node]) -> list[Box]:
    """One graph's nodes, by call of a module. Constants are drawn in their consumer instead."""
    nodes = [node for node in graph.nodes if not node.is_constant]
    makers = {id: node for node in nodes for id in node.outputs if id}
    direct = {node: [makers[id] for id in node.reads if id in makers] for node in nodes}
    places = {node: at for at, node in enumerate(postorder(nodes, direct.__getitem__))}
    folds = folded_quantizers(graph)
    hosts = [node for node in places if node not in folds]
    folded: dict[Node, dict[Node, Fold]] = {node: {} for node in hosts}
    sources: dict[Node, list[Node]] = {node: [] for node in hosts}
    for node in places:
        host = folds[node].host if node in folds else node
        if node in folds:
            folded[host][node] = folds[node]
        others = (folds[other].host if other in folds else other for other in direct[node])
        sources[host] += [other for other in others if other is not host]
    # A quantizer is named after its tensor, which says nothing of a module.
    scopes = recovered_scopes(sources)
    # A block measures its input before it reads a weight, and that must not come between blocks.
    is_recovered = any(scope != node.scope for node, scope in scopes.items())
    followers = arithmetic if is_recovered else ()
    adopted = _adopted_scopes({node: scopes.get(node, ()) for node in places}, followers)
    calls = numbered_calls({node: adopted[node] for node in hosts})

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
            box.is_recovered = is_recovered and all(n.scope[: len(scope)] != scope for n in part)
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


def _adopted_scopes(given: dict[Node, Scope], followers: Container[Node]) -> dict[Node, Scope]:
    """A node without a scope joins the module around the nearest scoped nodes before and after it.

    Scripted functions lose their scope on export, and would otherwise tie their module in a knot.
    The `followers`, and nodes that read only constants, join the module around their readers.
    """
    nodes = list(given)
    scopes = {node: scope[:_DEEPEST_SCOPE] for node, scope in given.items()}
    if all(scopes.values()) or not any(scopes.values()):
        return scopes
    # For each tensor, the place and the scope of the nearest scoped node upstream, and downstream.
    last: dict[str, tuple[int, Scope]] = {}
    first: dict[str, tuple[int, Scope]] = {}
    before: dict[Node, Scope] = {}
    for position, node in enumerate(nodes):
        nearest = max((last[id] for id in node.reads if id in last), default=(-1, ()))
        before[node] = nearest[1]
        last.update(
            dict.fromkeys(node.outputs, (position, scopes[node]) if scopes[node] else nearest)
        )
    readers: dict[str, list[Node]] = {}
    for position, node in reversed(list(enumerate(nodes))):
        nearest = min((first[id] for id in node.outputs if id in first), default=(len(nodes), ()))
        after = (position, scopes[node]) if scopes[node] else nearest
        for id in node.reads:
            first[id] = min(first.get(id, after), after)
            readers.setdefault(id, []).append(node)
        if scopes[node]:
            continue
        if node in followers or all(node.graph.tensor(id).stored is not None for id in node.reads):
            scopes[node] = _shared([scopes[r] for id in node.outputs for r in readers.get(id, ())])
        else:
            scopes[node] = _shared([before[node], after[1]])
    return scopes


def _shared(scopes: list[Scope]) -> Scope:
    """The innermost module around all of these."""
    agreeing = takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    return tuple(parts[0] for parts in agreeing)
