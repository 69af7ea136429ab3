"""Puts the nodes of an unsorted graph in running order, and finds its cycles."""

from collections.abc import Mapping, Sequence

from onnxscope.graph.elements import Node


def sort_nodes(
    nodes: Sequence[Node], producers: Mapping[str, Node]
) -> tuple[list[Node], list[list[Node]]]:
    """The nodes in an order as close to the file's as can run, and the groups that form cycles."""
    import networkx

    position = {node: at for at, node in enumerate(nodes)}
    edges: networkx.DiGraph[int] = networkx.DiGraph()
    edges.add_nodes_from(range(len(nodes)))
    edges.add_edges_from(
        (position[producers[id]], at)
        for at, node in enumerate(nodes)
        for id in node.reads
        if producers.get(id) in position
    )
    groups = networkx.condensation(edges)
    members = {group: sorted(groups.nodes[group]["members"]) for group in groups}
    order = networkx.lexicographical_topological_sort(groups, key=lambda g: members[g][0])
    ordered = [members[group] for group in order]
    cycles = [group for group in ordered if len(group) > 1 or edges.has_edge(group[0], group[0])]
    return (
        [nodes[at] for group in ordered for at in group],
        [[nodes[at] for at in group] for group in cycles],
    )
