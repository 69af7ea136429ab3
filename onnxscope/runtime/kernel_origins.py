"""Which of the user's nodes each node of an optimized graph stands for.

onnxruntime keeps no record of it. But a fused node keeps the name of its last tensor, or is named
after a node or a tensor that it replaced, and so stands for all between there and the node before.
"""

import re
from collections import Counter
from collections.abc import Iterator

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import (
    CAST_OPS,
    LAYOUT_OPS,
    Dependence,
    dependence_of,
    needed_nodes,
    op_set,
    reachable,
)

# What optimizers add to the name of the node or tensor that they replace.
_SUFFIX = re.compile(r"(_token_\d+|(_bn|_mul)?_nchwc|_quant|/\w+(Fusion|Transformer)\w*/?)$")
_ADAPTERS = LAYOUT_OPS | CAST_OPS
# The optimizer drops these. No kernel does their work.
_IDLE_OPS = op_set("Dropout Identity")
# The operand of a blocked Conv that is added to its result.
_RESIDUAL = 3


def kernel_origins(graph: Graph, optimized: Graph) -> dict[Node, tuple[Node, ...]]:
    """For each node of `optimized`, the nodes of `graph` whose work it does, in running order.

    A node that the optimizer only inserted, such as a change of layout, has none.
    """
    names = Counter(tensor.name for tensor in graph.all_tensors.values())
    by_name = {t.name: id for id, t in graph.all_tensors.items() if names[t.name] == 1}

    def own(id: str) -> str | None:
        """The user's id for a tensor of the optimized graph."""
        return id if graph.has_tensor(id) else id and by_name.get(optimized.tensor(id).name)

    kernels = list(optimized.walk())
    ends = {kernel: list(filter(None, map(own, kernel.outputs))) for kernel in kernels}
    for kernel in reversed(kernels):
        # An inserted Reshape or reordering may carry the name of the result before it.
        source = optimized.producers.get(kernel.input(0)) if kernel in _ADAPTERS else None
        made_by = {graph.producers[id].op for id in ends[kernel] if id in graph.producers}
        if source and not own(kernel.input(0)) and kernel.op not in made_by:
            ends[source], ends[kernel] = ends[source] + ends[kernel], []
    for kernel in kernels:
        ends[kernel] = ends[kernel] or _ends_by_name(graph, kernel)
    given = {id for ids in ends.values() for id in ids}
    dependence, order = dependence_of(graph), {node: at for at, node in enumerate(graph.walk())}
    origins: dict[Node, tuple[Node, ...]] = {}
    taken: set[Node] = set()
    for kernel in kernels:
        nodes = {graph.producers[id] for id in ends[kernel] if id in graph.producers}
        if not any(node.op == kernel.op and node.inputs == kernel.inputs for node in nodes):
            # What does not depend on values was folded away, not fused.
            nodes.update(
                node
                for node in needed_nodes(graph, ends[kernel], given)
                if any(dependence[id] == Dependence.VALUES for id in node.outputs if id)
            )
        working = {node for node in nodes if node not in _IDLE_OPS or node.op == kernel.op}
        origins[kernel] = tuple(sorted(working - taken, key=order.__getitem__))
        taken |= nodes
    return origins


def nearest_origins(kernel: Node, origins: dict[Node, tuple[Node, ...]]) -> tuple[Node, ...]:
    """A kernel's origins; or for an inserted one, those of the kernel that it serves."""

    def neighbors(node: Node) -> Iterator[Node]:
        yield from (user for id in node.outputs if id for user in node.graph.consumers(id))
        yield from filter(None, map(node.graph.producers.get, node.inputs))

    return next(filter(None, map(origins.get, reachable([kernel], neighbors))), ())


def named_after(graph: Graph, name: str) -> str | None:
    """The id of the user's node or tensor from which an optimizer made this name."""
    while not (graph.has_node(name) or name in graph.producers):
        name, found = _SUFFIX.subn("", name)
        if not found:
            return None
    return name


def _ends_by_name(graph: Graph, kernel: Node) -> list[str]:
    name = named_after(graph, kernel.name)
    if name is None:
        return []
    if name not in graph.producers:
        return list(filter(None, graph.node(name).outputs))
    # A blocked Conv keeps its name when it takes in the sum and the activation that follow it.
    absorbed = [("Add", "Sum")] if kernel.op_type == "Conv" and kernel.input(_RESIDUAL) else []
    for op_types in (*absorbed, (kernel.attribute("activation"),)):
        users = graph.consumers(name)
        if len(users) == 1 and users[0].standard_op in op_types:
            name = users[0].outputs[0]
    return [name]
