"""Reads a typed reason out of onnxruntime's error text. No other module matches its wording."""

import re
from dataclasses import dataclass
from typing import Literal

from onnxscope.runtime.ort.messages import clean

ReasonKind = Literal[
    "opset",
    "ir_version",
    "unknown_op",
    "no_kernel",
    "duplicate_node_name",
    "invalid_node",
    "shape",
    "other",
]

# The first that matches wins: an unknown op is reported as INVALID_GRAPH too.
_KINDS: dict[ReasonKind, str] = {
    "opset": r"support for domain (?P<domain>\S+) is till opset (?P<limit>\d+)",
    "ir_version": r"max supported IR version: (?P<limit>\d+)",
    "unknown_op": r"No Op registered|not a registered function/op|No opset import|is deprecated",
    "no_kernel": r"Could not find an implementation|Failed to find kernel|Kernel not found",
    "duplicate_node_name": r"same node name",
    "invalid_node": r"Type Error|TypeInferenceError|INVALID_GRAPH"
    r"|(?:Unrecognized|Required|Mismatched) attribute",
}
_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|bad allocation|MemoryError|Cannot allocate memory|killed by SIGKILL"
    r"|Failed to allocate memory(?: for requested buffer of size (\d+))?"
)
_SHAPE_WORDS = re.compile(r"shape|dimension|\bdims?\b|broadcast|\brank\b|mismatch", re.IGNORECASE)
_NODE = re.compile(r"Name:'(.+?)' Status|Node \((.+?)\) Op|with name '(.+?)'|of node \((.+?)\)")
_OP = re.compile(
    r"(?:No Op registered|an implementation) for (\w+)|:(\S+)\(-?\d+\) is not a registered"
)


@dataclass(frozen=True, slots=True)
class Reason:
    """Why onnxruntime refused a model or failed on it.

    `limit` is the newest IR version, or opset of `domain`, that it supports. `nodes` and
    `op_types` are those that its message names. An invalid node can be `about_shapes` too.
    """

    kind: ReasonKind
    domain: str = ""
    limit: int | None = None
    nodes: tuple[str, ...] = ()
    op_types: tuple[str, ...] = ()
    about_shapes: bool = False
    summary: str = ""  # The message, without the advice that onnxruntime appends.
    out_of_memory: bool = False
    bytes_asked: int | None = None


def parse_reason(raw: str) -> Reason:
    message = clean(raw)  # The C++ noise has "Shape" in its signatures, whatever the fault is.
    about_shapes = bool(_SHAPE_WORDS.search(message))
    kind: ReasonKind = "shape" if about_shapes else "other"
    fields: dict[str, str] = {}
    for candidate, pattern in _KINDS.items():
        if match := re.search(pattern, raw):
            kind, fields = candidate, match.groupdict()
            break
    shortage = _OUT_OF_MEMORY.search(raw)
    return Reason(
        kind,
        domain="" if fields.get("domain") == "ai.onnx" else fields.get("domain", ""),
        limit=int(fields["limit"]) if "limit" in fields else None,
        nodes=tuple(map("".join, _NODE.findall(raw))),
        op_types=tuple(map("".join, _OP.findall(raw))),
        about_shapes=about_shapes,
        summary=message.partition(". Validate")[0],
        out_of_memory=bool(shortage),
        bytes_asked=int(shortage[1]) if shortage and shortage[1] else None,
    )
