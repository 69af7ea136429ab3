"""The module that a node or a weight belongs to, and the tree that modules form."""

from collections.abc import Iterable

from onnxscope.graph.analysis.ops import CONVERSION_OPS, LAYOUT_OPS
from onnxscope.graph.elements import Node, Tensor

Scope = tuple[str, ...]
_CONVERTS = CONVERSION_OPS | LAYOUT_OPS


def module_of(node: Node) -> Scope:
    """A node's modules, outermost first. In a subgraph, one without any has its owner's."""
    owner = node.graph.owner
    return node.scope or (module_of(owner) if owner else ())


def module_of_weight(tensor: Tensor, reader: Node | None) -> Scope:
    """The module of a weight's reader. Where nodes are named `Conv_3`, its own name may say."""
    if reader and (scope := module_of(reader)):
        return scope
    # A DequantizeLinear or a Transpose that a tool added sits outside every module.
    for id in filter(None, reader.outputs if reader and reader in _CONVERTS else ()):
        if later := next((node for node in tensor.graph.consumers(id) if node.scope), None):
            return later.scope
    return tuple(filter(None, tensor.name.split(".")[:-1]))


def module_tree(scopes: Iterable[Scope]) -> list[Scope]:
    """These modules and those around them, each before its children, in order of first mention."""
    nested = dict.fromkeys(scope[: n + 1] for scope in scopes for n in range(len(scope)))
    order = {scope: at for at, scope in enumerate(nested)}
    return sorted(order, key=lambda scope: [order[scope[: n + 1]] for n in range(len(scope))])
