"""The module that each node belongs to, for the inspector, for costs and for profiles."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.folded_quantizers import Fold, folded_quantizers
from onnxscope.graph.analysis.recovered_scopes import Scope, recovered_scopes
from onnxscope.graph.analysis.shape_arithmetic import shape_arithmetic_nodes
from onnxscope.graph.analysis.traversal import postorder

_DEEPEST_SCOPE = 24


@dataclass(frozen=True, slots=True)
class Modules:
    """How one graph's nodes, less its Constants, fall into modules. Both maps are in running order.

    Attributes:
        scopes: Each node's modules, outermost first.
        sources: Each node that is not folded, with those that it reads from.
        folds: The quantizers that are part of a neighbor, and in its module.
        is_recovered: Whether names suggested the modules, since the file records none.
    """

    scopes: Mapping[Node, Scope]
    sources: Mapping[Node, Sequence[Node]]
    folds: Mapping[Node, Fold]
    is_recovered: bool


def modules_of(graph: Graph) -> Modules:
    """The modules of one graph, without those of its subgraphs."""
    nodes = [node for node in graph.nodes if not node.is_constant]
    makers = {id: node for node in nodes for id in node.outputs if id}
    direct = {node: [makers[id] for id in node.reads if id in makers] for node in nodes}
    order, folds = postorder(nodes, direct.__getitem__), folded_quantizers(graph)
    hosts = {node: folds[node].host if node in folds else node for node in order}
    sources: dict[Node, list[Node]] = {node: [] for node in order if node not in folds}
    for node, host in hosts.items():
        sources[host] += [hosts[other] for other in direct[node] if hosts[other] is not host]
    # A quantizer is named after its tensor, which says nothing of a module.
    named = recovered_scopes(sources)
    # A block measures its input before it reads a weight, and that must not come between blocks.
    is_recovered = any(scope != node.scope for node, scope in named.items())
    followers = shape_arithmetic_nodes(graph) if is_recovered else ()
    adopted = _adopted_scopes({node: named.get(node, ()) for node in order}, followers)
    return Modules({node: adopted[hosts[node]] for node in order}, sources, folds, is_recovered)


def module_by_node(graph: Graph, outer: Scope = ()) -> dict[Node, Scope]:
    """Each node's modules, at every depth. In a subgraph, a node without any has its owner's."""
    scopes, found = modules_of(graph).scopes, {}
    for node in graph.nodes:
        found[node] = scopes.get(node) or outer
        for body in node.bodies.values():
            found |= module_by_node(body, found[node])
    return found


def with_outer_modules(scopes: Iterable[Scope]) -> list[Scope]:
    """These modules and those around them, each before its children, in order of first mention."""
    nested = dict.fromkeys(s[: n + 1] for s in dict.fromkeys(scopes) for n in range(len(s)))
    order = {scope: at for at, scope in enumerate(nested)}
    return sorted(order, key=lambda scope: [order[scope[: n + 1]] for n in range(len(scope))])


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
