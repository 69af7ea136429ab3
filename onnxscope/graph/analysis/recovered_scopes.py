"""Modules for nodes whose names have no scopes: from their weights' names, and from prefixes.

These only arrange the drawing and the costs. A finding names a module only where the exporter recorded one.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from onnxscope.graph import Node
from onnxscope.graph.analysis.ops import (
    CAST_OPS,
    CONVERSION_OPS,
    LAYOUT_OPS,
    MATMUL_OPS,
    QUANTIZE_OPS,
    UNARY_OPS,
    op_set,
)

Scope = tuple[str, ...]
_PATH = re.compile(r"[A-Za-z_]\w*(\.\w+)+|[\w.-]+(/[\w.:-]+)+")
# `block_3` in `block_3_expand`, `conv2` and `conv2_block1` in `conv2_block1_out`, and `res2a`.
_PREFIX_END = re.compile(r"(?:(?<=[A-Za-z])|(?<=[A-Za-z]_))\d+[a-z]?(?=_.*[A-Za-z])")
_NUMBER_AT_END = re.compile(r"[._]?\d+[a-z]?$")
_CARRIES_WEIGHT = CONVERSION_OPS | QUANTIZE_OPS | LAYOUT_OPS
_PRODUCTS = MATMUL_OPS | op_set("MatMulInteger")
_MEASURES = op_set("Pow ReduceMean")
_MEASURED_PARTS = CAST_OPS | op_set("Pow Sub")
# By the op that reads a layer's named weight: the ops before it, and one that must be among them.
_LAYER_PARTS = {
    "Add": (_PRODUCTS | CAST_OPS | op_set("Mul"), _PRODUCTS),
    "Mul": (_MEASURES | _MEASURED_PARTS | op_set("Add Div Mul Reciprocal Sqrt"), _MEASURES),
}
_LARGEST_LAYER = 16
# In a traced Llama only the norms keep their names, and they are two of a layer's nine weights.
_LEAST_NAMED_SHARE = 0.2
_LONGEST_CARRY = 3  # QuantizeLinear, DequantizeLinear and Transpose.
_LONGEST_NAME = 300
# An optimizer gives a few new nodes names with slashes, which does not make a scoped graph.
_MOST_SCOPED_SHARE = 0.1


def recovered_scopes(sources: Mapping[Node, Sequence[Node]]) -> dict[Node, Scope]:
    """The scope of each node: its own, or else what names suggest. A node with no hint has ().

    `sources` has the nodes in running order, each with those that it reads from.
    """
    nodes = list(sources)
    scopes = {node: node.scope for node in nodes}
    scoped = [node for node in nodes if scopes[node]]
    is_flat = len(scoped) <= len(nodes) * _MOST_SCOPED_SHARE
    if not is_flat and any(n.name.startswith("/") or "/" not in n.name for n in scoped):
        return scopes  # PyTorch's exporters record the real modules.
    op_types = {node.op_type.lower() for node in nodes}
    by_name = _under_prefixes(
        {n: (*scopes[n], "" if scopes[n] else n.name) for n in nodes}, op_types
    )
    if not is_flat or sum(map(bool, by_name.values())) * 2 > len(nodes):
        return by_name
    paths = _weight_paths(nodes)
    by_weight = _under_prefixes(paths, op_types)
    named = [scope for scope in by_weight.values() if scope]
    if len(set(named)) < 2 or len(named) < len(paths) * _LEAST_NAMED_SHARE:
        return by_name
    found = {node: by_weight.get(node) or by_name[node] for node in nodes}
    readers: dict[Node, set[Node]] = defaultdict(set)
    for node in nodes:
        for source in sources[node]:
            readers[source].add(node)
    for node in [node for node in nodes if found[node]]:
        unnamed = _rest_of_layer(node, sources, readers)
        found.update({other: found[node] for other in unnamed if not found[other]})
    return _with_block_ends(found, sources)


def _rest_of_layer(
    last: Node, sources: Mapping[Node, Sequence[Node]], readers: Mapping[Node, set[Node]]
) -> list[Node]:
    """The earlier nodes of a layer in which only a late one has a named weight.

    Tracing loses the name of a Linear's weight, but not of its bias. A decomposed norm reads its
    weight last.
    """
    if not last.standard_op or last.standard_op not in _LAYER_PARTS:
        return []
    parts, core = _LAYER_PARTS[last.standard_op]
    layer = [last]
    for node in layer:
        for source in () if node in _PRODUCTS else sources[node]:
            # What a norm measures is its input, unless it is the norm's own difference or square.
            is_measured = any(reader in _MEASURES for reader in readers[source])
            is_input = (is_measured and source not in _MEASURED_PARTS) or _is_sum(source, sources)
            is_private = source not in layer and readers[source].issubset(layer)
            if source in parts and is_private and not is_input and len(layer) < _LARGEST_LAYER:
                layer.append(source)
    return layer if any(node in core for node in layer) else []


def _is_sum(node: Node, sources: Mapping[Node, Sequence[Node]]) -> bool:
    """Whether it adds two computed tensors, as a residual connection does."""
    fed = sum(node.graph.tensor(id).kind == "input" for id in node.reads)
    return node.standard_op == "Add" and len(sources[node]) + fed == 2


def _weights(node: Node) -> Iterator[str]:
    """The names of the initializers that it reads, also through casts and quantizers."""
    for id in filter(None, node.inputs):
        tensor = node.graph.tensor(id)
        for _ in range(_LONGEST_CARRY):
            maker = tensor.producer
            if maker is not None and maker in _CARRIES_WEIGHT and maker.input(0):
                tensor = node.graph.tensor(maker.input(0))
        if tensor.kind == "initializer" and math.prod(tensor.stored_shape or ()) > 1:
            yield tensor.name


def _weight_paths(nodes: Sequence[Node]) -> dict[Node, Scope]:
    """The parts of the name of each node's weight. A shared weight is in no one place."""
    users: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in () if node in _CARRIES_WEIGHT else dict.fromkeys(_weights(node)):
            users[name].append(node)
    paths: dict[Node, Scope] = {}
    for name, [node, *others] in users.items():
        if others or len(name) > _LONGEST_NAME or len(paths.get(node, ())) > 1:
            continue
        parts = re.split(r"/" if "/" in name else r"\.(?!\d+(?:\.|$))", name)
        paths[node] = tuple(parts) if _PATH.fullmatch(name) else (name,)
    return paths


def _under_prefixes(paths: Mapping[Node, Scope], op_types: Collection[str]) -> dict[Node, Scope]:
    """Paths without their last part, and with a level for each numbered prefix that names share.

    A prefix counts if it has two names, and is one of a series, as `block_1` and `block_2` are.
    """
    names: dict[tuple[Scope, str], set[str]] = defaultdict(set)
    for path in set(paths.values()):
        for depth, part in enumerate(path):
            for prefix in _prefixes(part):
                names[path[:depth], prefix].add(part)
    series: dict[tuple[Scope, str], list[str]] = defaultdict(list)
    for (outer, prefix), parts in names.items():
        stem = _NUMBER_AT_END.sub("", prefix)
        # Tools name the nodes that they add after the old one, as in `MatMul_12_quant`.
        is_op = stem != stem.lower() and re.split("[_:]", stem.lower())[-1] in op_types
        if len(parts) > 1 and not is_op and "_quant" not in "".join(parts):
            series[outer, stem].append(prefix)
    modules = {(o, p) for (o, _), prefixes in series.items() if len(prefixes) > 1 for p in prefixes}

    def scope(path: Scope) -> Scope:
        found: list[str] = []
        for depth, part in enumerate(path):
            found += [*(p for p in _prefixes(part) if (path[:depth], p) in modules), part]
        return tuple(found[:-1])

    return {node: scope(path) if modules else path[:-1] for node, path in paths.items()}


def _prefixes(name: str) -> list[str]:
    return [name[: match.end()] for match in _PREFIX_END.finditer(name[:_LONGEST_NAME])]


def _with_block_ends(
    scopes: dict[Node, Scope], sources: Mapping[Node, Sequence[Node]]
) -> dict[Node, Scope]:
    """A numbered block goes on past its last weight, to its residual sum and that sum's activation."""
    places: dict[Node, int] = {}  # The place of the nearest named node upstream,
    blocks: dict[Node, Scope] = {}  # and its block.
    ends: set[Node] = set()
    for at, (node, scope) in enumerate(scopes.items()):
        latest = max(
            filter(places.__contains__, sources[node]), key=places.__getitem__, default=None
        )
        if scope or latest is None:
            places[node], blocks[node] = at if scope else -1, _block(scope)
            continue
        places[node], blocks[node] = places[latest], blocks[latest]
        if _is_sum(node, sources) or (node in UNARY_OPS and latest in ends):
            ends.add(node)
    inside: set[Node] = set()  # These lead to more of their block, and need no help to be in it.
    for node in reversed(scopes):
        before = [source for source in sources[node] if blocks.get(source) == blocks[node]]
        if scopes[node] or node in inside:
            inside.update(before)
        elif node in ends:
            scopes[node] = blocks[node]
            ends.update(before)
    return scopes


def _block(scope: Scope) -> Scope:
    """The outermost entry of a list of modules, such as `h.3` in `h.3/mlp/c_fc`; or ()."""
    ends = (at + 1 for at, part in enumerate(scope) if re.search(r"\.\d+$", part))
    return scope[: next(ends, 0)]
