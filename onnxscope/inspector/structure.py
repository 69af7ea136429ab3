"""A model's structure as the browser reads it: all that it needs to draw, search and describe."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from onnxscope.display import jsonable, number_text, shape_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import (
    Excerpt,
    Graph,
    Node,
    SourceLine,
    Tensor,
    ValueType,
    is_float,
    own_frames,
)
from onnxscope.graph.analysis import (
    TREE_OPS,
    Forest,
    edges_into,
    parameters_of,
    shape_arithmetic_nodes,
    wiring_of,
)
from onnxscope.inspector.grouping import grouped
from onnxscope.inspector.outline import Box, module_tree

Json = dict[str, Any]
ABSENT = -1
_MOST_INLINE_ELEMENTS = 8  # An image's `pads` has eight.
_TREE_ARRAYS = ("nodes_", "class_", "target_", "leaf_", "tree_roots", "membership_values")
_MOST_ATTRIBUTE_ITEMS = 32
_LONGEST_TEXT = 400
_MOST_TERMINALS = 6
_MOST_CALLERS = 8
_MOST_NOTES = 200
_LONGEST_NOTE = 40_000  # ImageNet's thousand class names fit. A whole tokenizer does not.
_BEFORE_NUMBER = re.compile(r"(\D*?)[._/]?\d")


class Table:
    """Numbers each distinct entry once: a model repeats few types and ops many times."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}

    def number(self, entry: Hashable) -> int:
        return self.numbers.setdefault(entry, len(self.numbers))


def type_entries(types: Table) -> list[Json]:
    return [{**kind.to_dict(), "text": str(kind)} for kind in types.numbers]


def structure_of(graph: Graph, *, hide_weights: bool = False) -> Json:
    """`items` is the outline in preorder; each names its parent, and the tensors it touches."""
    return _Writer(graph, hide_weights).write()


class _Writer:
    def __init__(self, graph: Graph, hide_weights: bool) -> None:
        self.graph, self.hide_weights = graph, hide_weights
        self.tensors = {id: number for number, id in enumerate(graph.all_tensors)} | {"": ABSENT}
        self.arithmetic, self.parameters = shape_arithmetic_nodes(graph), parameters_of(graph)
        self.types, self.lines, self.op_numbers = Table(), Table(), Table()
        self.ops: list[Json] = []
        self.items: list[Json] = []
        self.taken = {*graph.all_nodes, *graph.all_tensors}

    def write(self) -> Json:
        graph = self.graph
        self._add_graph(graph, self._add("module", ABSENT, "/", label=graph.name), "")
        tensors = [self._tensor(tensor) for tensor in graph.all_tensors.values()]
        return {
            "name": graph.name,
            "about": {
                "made by": graph.exporter,
                "opsets": ", ".join(f"{d or 'ai.onnx'} {v}" for d, v in graph.opsets.items()),
                "IR version": str(graph.ir_version),
            },
            "notes": self._notes(graph.doc_entries),
            "nodeCount": len(graph.all_nodes),
            "items": self.items,
            "tensors": tensors,
            "types": type_entries(self.types),
            "ops": self.ops,
            "lines": [_source(*entry) for entry in self.lines.numbers],
        }

    def _notes(self, notes: list[tuple[str, str]], longest: int = _LONGEST_NOTE) -> list[Json]:
        """Free text may say anything, so it is left out wherever the weights are."""
        if self.hide_weights:
            return []
        notes = list(dict.fromkeys(notes))
        if (extra := len(notes) - _MOST_NOTES) > 0:
            notes = [*notes[:_MOST_NOTES], ("…", f"and {extra:,} more")]
        return [
            {"name": name[:_LONGEST_TEXT], "text": text[:longest], "length": len(text)}
            for name, text in notes
        ]

    def _add(self, kind: str, parent: int, id: str, **fields: Any) -> int:
        if kind not in ("op", "input", "output"):
            wanted, copies = id, 1
            while id in self.taken:
                copies += 1
                id = f"{wanted}#{copies}"
            self.taken.add(id)
        self.items.append({"kind": kind, "parent": parent, "id": id, **fields})
        return len(self.items) - 1

    def _add_graph(self, graph: Graph, parent: int, prefix: str) -> None:
        """A subgraph's inputs and outputs also touch its owner's, so that edges lead through."""
        wiring = wiring_of(graph) if graph.owner else None
        self._add_terminals("input", parent, graph.inputs, wiring.passed if wiring else ())
        for box in grouped(module_tree(graph), self.arithmetic):
            self._add_box(box, parent, prefix)
        self._add_terminals("output", parent, graph.outputs, wiring.results if wiring else ())

    def _add_terminals(
        self, kind: str, parent: int, tensors: Sequence[Tensor], outer: Sequence[str]
    ) -> None:
        """A crowd of numbered inputs or outputs, such as a key/value cache, is folded."""
        families: dict[str, list[int]] = {}
        for position, tensor in enumerate(tensors):
            stem = _BEFORE_NUMBER.match(tensor.name) if len(tensors) > _MOST_TERMINALS else None
            families.setdefault(stem[1] if stem else f"\0{position}", []).append(position)
        for name, positions in families.items():
            holder = parent
            if len(positions) > 2:
                holder = self._add("repeat", parent, f"{name}.*/", label=name or f"{kind}s")
            for position in positions:
                tensor = tensors[position]
                ends = self._numbers(outer[position : position + 1]), self._numbers([tensor.id])
                reads, writes = ends if kind == "input" else ends[::-1]
                self._add(kind, holder, tensor.id, label=tensor.name, reads=reads, writes=writes)

    def _add_box(self, box: Box, parent: int, prefix: str) -> None:
        if box.node:
            for node in box.nodes():
                if node is box.node:
                    self._add_node(node, box.label, parent)
                else:
                    self._add_node(node, "", parent)
                    self.items[-1]["fold"] = box.folded[node].kind
            return
        id = prefix + "".join(f"{part}/" for part in box.scope)
        if box.kind == "group":
            id = f"{self.items[parent]['id']}({box.label})/".lstrip("/")
        number = self._add(box.kind, parent, id, label=box.label)
        if box.is_later_call or box.is_recovered:
            self.items[number]["entry"] = next(box.hosts()).id
        if box.is_recovered:
            self.items[number]["isRecovered"] = True
        for child in box.children:
            self._add_box(child, number, prefix)

    def _add_node(self, node: Node, label: str, parent: int) -> None:
        reads, writes = self._numbers(node.inputs), self._numbers(node.outputs)
        fields: Json = {"op": self._op(node), "reads": reads, "writes": writes}
        if label:
            fields["label"] = label
        if parameters := self.parameters.get(node):
            fields["parameters"] = parameters
        if node in self.arithmetic:
            fields["isShapeArithmetic"] = True
        if frames := own_frames(node.stack_trace)[: 1 + _MOST_CALLERS]:
            fields["line"] = self.lines.number((frames, node.source_excerpt))
        if notes := self._notes(node.doc_entries, _LONGEST_TEXT):
            fields["notes"] = notes
        number = self._add("op", parent, node.id, **fields)
        for name, body in node.bodies.items():
            prefix = f"{node.id}/{name}/"
            only = len(node.bodies) == 1
            inside = number if only else self._add("body", number, prefix, label=name)
            self._add_graph(body, inside, prefix)

    def _numbers(self, ids: Sequence[str]) -> list[int]:
        return [self.tensors[id] for id in ids]

    def _op(self, node: Node) -> int:
        try:
            attributes = tuple((name, self._text(v)) for name, v in _attributes(node).items())
        except OnnxscopeError as error:
            attributes = (("unreadable", str(error)),)
        sizes = len(node.inputs), len(node.outputs)
        number = self.op_numbers.number((node.op_type, node.domain, node.opset, sizes, attributes))
        if number == len(self.ops):
            self.ops.append(
                {
                    "type": node.op_type,
                    "domain": node.domain,
                    "opset": node.opset,
                    "inputs": node.input_names,
                    "outputs": node.output_names,
                    "attributes": attributes,
                    "summary": _first_sentence(getattr(node.schema, "doc", None) or ""),
                }
            )
        return number

    def _text(self, value: Any) -> str:
        if isinstance(value, np.ndarray):
            if self.hide_weights or value.size > _MOST_INLINE_ELEMENTS:
                return f"{value.dtype.name} {shape_text(value.shape)}"
            return _inline_text(value)
        if isinstance(value, tuple):
            if self.hide_weights and len(value) > _MOST_ATTRIBUTE_ITEMS:
                return f"{len(value):,} values"
            rest = [f"… {len(value):,} in all"] if len(value) > _MOST_ATTRIBUTE_ITEMS else []
            return shape_text([*map(self._text, value[:_MOST_ATTRIBUTE_ITEMS]), *rest])
        return number_text(value) if isinstance(value, float) else str(value)[:_LONGEST_TEXT]

    def _tensor(self, tensor: Tensor) -> Json:
        entry: Json = {"id": tensor.id, "kind": tensor.kind}
        declared: ValueType | None = tensor.declared
        if declared:
            entry["type"] = self.types.number(declared)
        if parameters := self.parameters.get(tensor):
            entry["parameters"] = parameters
        if tensor.kind == "constant" and tensor.producer:
            entry["constantNode"] = tensor.producer.id
        if tensor.producer.bodies if tensor.producer else tensor.graph.owner:
            # At a subgraph's border, a tensor does not come from what its drawn node reads.
            entry["from"] = self._numbers([edge[0] for edge in edges_into(self.graph, tensor.id)])
        shape = None if self.hide_weights else tensor.stored_shape
        # Sizes and scalars are part of the structure. A learned bias is data, however short.
        is_learned = tensor.kind == "initializer" and bool(declared and is_float(declared.dtype))
        most = 1 if is_learned else _MOST_INLINE_ELEMENTS
        if shape is not None and math.prod(shape) <= most:
            with suppress(OnnxscopeError):  # The graph's faults name what cannot be read.
                entry["text"] = _inline_text(tensor.value())
        return entry


def _source(frames: Sequence[SourceLine], excerpt: Excerpt | None) -> Json:
    own, *callers = map(asdict, frames)
    return {**own, "callers": callers, "excerpt": excerpt and asdict(excerpt)}


def _attributes(node: Node) -> Mapping[str, Any]:
    """A tree ensemble's size stands for its arrays, unless they are damaged or were left out."""
    if node in TREE_OPS:
        with suppress(LookupError, StopIteration, TypeError, ValueError):
            rest = {k: v for k, v in node.attributes.items() if not k.startswith(_TREE_ARRAYS)}
            return Forest(node).size() | rest
    return node.attributes


def _inline_text(array: np.ndarray[Any, Any]) -> str:
    def format_dim(value: Any) -> str:
        if isinstance(value, list):
            return shape_text(map(format_dim, value))
        return f"{value:.5g}" if isinstance(value, float) else str(jsonable(value))

    return format_dim(array.tolist())[:_LONGEST_TEXT]


def _first_sentence(markdown: str) -> str:
    paragraph = " ".join(markdown.replace("`", "").strip().split("\n\n")[0].split())
    plain = re.sub(r"\[([^\]]+)\]\(\S+\)", r"\1", paragraph)
    return re.split(r"(?<=[a-z)]{2}\.)\s", plain)[0]
