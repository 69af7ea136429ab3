"""Inputs that are not what they claim to be: stray ones, and those used against their names."""

import re
from collections.abc import Iterator

from onnxscope.display import count, join_words
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Graph, Node, Tensor
from onnxscope.graph.analysis import (
    ATTENTION_OPS,
    BROADCAST_OPS,
    CAST_OPS,
    MOVE_OPS,
    SOFTMAX_OPS,
    Lookup,
    belongs_to,
    final_uses,
    lookups_by,
    op_set,
    role_of,
)

_MADE_UP_NAME = re.compile(r"onnx::\w+|\d+|\w+\.\d+")
_BUILD_A_MASK = MOVE_OPS | CAST_OPS | BROADCAST_OPS | op_set("Neg Not")
_TABLES = {"type": "token-type", "position": "position", "token": "word", "speaker": "speaker"}
_FIRST_IR_WITH_HIDDEN_WEIGHTS = 4


def stray_inputs(graph: Graph) -> Iterator[Finding]:
    unnamed = [t for t in graph.inputs if _is_unnamed(t, graph)]
    if unnamed and len(unnamed) < len(graph.inputs):
        names = join_words(tensor.name for tensor in unnamed)
        yield Finding(
            kind="bad_feed",
            severity="warning",
            message=f"{names} must be fed, but {'has' if len(unnamed) == 1 else 'have'} a name "
            "that the exporter made up",
            cause="forward() was traced with more arguments than input_names lists",
            sources=tuple(Source("input", tensor.name) for tensor in unnamed),
            fix=Fix("name it in input_names, or keep it out of the example arguments"),
            related=tuple(node.id for tensor in unnamed for node in tensor.consumers),
        )
    if graph.defaults and graph.ir_version >= _FIRST_IR_WITH_HIDDEN_WEIGHTS:
        names = join_words((tensor.name for tensor in graph.defaults), most=4)
        yield Finding(
            kind="unused_input",
            severity="warning",
            message=f"the inputs list {count(len(graph.defaults), 'initializer')} too: {names}",
            cause="a feed may replace such a weight, so runtimes cannot fold it",
            sources=tuple(Source("constant", tensor.name) for tensor in graph.defaults),
            fix=Fix("unless that is meant, export with keep_initializers_as_inputs=False"),
        )


def misnamed_inputs(graph: Graph) -> Iterator[Finding]:
    """A swap, which both inputs bear out, is an error. One odd use alone is a warning."""
    named = [tensor.id for tensor in graph.inputs if role_of(tensor.name) in (*_TABLES, "mask")]
    lookups = {id: lookups_by(graph, id) for id in named}
    explained: set[str] = set()
    for id in sorted(named, key=lambda id: role_of(id) != "mask"):
        lookup = None if id in explained else _wrong_lookup(id, lookups)
        if lookup is None:
            continue
        uses = (
            (other, _use_meant_for(id, other, lookup, lookups)) for other in named if other != id
        )
        if swap := next(((other, use) for other, use in uses if use), None):
            explained.add(swap[0])
            yield _swapped(id, lookup, *swap)
        elif lookup.role:
            yield Finding(
                kind="suspicious_value",
                severity="warning",
                **lookup.node.place(),
                message=f"{_indexes(id, lookup)}, which its name does not suggest",
                cause="input_names are given by position, and may be out of order",
                sources=(Source("input", id),),
                path=(id,),
            )


def _is_unnamed(tensor: Tensor, graph: Graph) -> bool:
    """`past.0` beside `past.1` is the user's numbering, and `input.1` alone is the tracer's."""
    stem, dot, _ = tensor.name.rpartition(".")
    siblings = (other for other in graph.inputs if other.name.startswith(f"{stem}."))
    return (
        graph.exporter.startswith("pytorch")
        and bool(_MADE_UP_NAME.fullmatch(tensor.name) and tensor.consumers)
        and not (dot and (tensor.name.endswith(".0") or len(list(siblings)) > 1))
    )


def _wrong_lookup(id: str, lookups: dict[str, list[Lookup]]) -> Lookup | None:
    if any(belongs_to(lookup, id) for lookup in lookups[id]):
        return None
    # Some models share one table between inputs, as GPT-2 does for words and token types.
    owned = {one.table for other, own in lookups.items() for one in own if belongs_to(one, other)}
    for lookup in lookups[id]:
        is_nameless = lookup.role is None and role_of(id) == "mask"
        if (is_nameless or belongs_to(lookup, id) is False) and lookup.table not in owned:
            return lookup
    return None


def _use_meant_for(id: str, other: str, lookup: Lookup, lookups: dict[str, list[Lookup]]) -> str:
    """In words, how `other` does the job that `id` is named for, if it has no job of its own."""
    if belongs_to(lookup, other) is False or any(belongs_to(own, other) for own in lookups[other]):
        return ""
    if role_of(id) == "mask":
        softmax = None if lookups[other] else _softmax_masked_by(lookup.node.graph, other)
        return f"{other} masks attention, at {softmax.label}" if softmax else ""
    return next((_indexes(other, own) for own in lookups[other] if belongs_to(own, id)), "")


def _softmax_masked_by(graph: Graph, id: str) -> Node | None:
    uses = final_uses(graph, id, lambda node, _: node in _BUILD_A_MASK)
    return next((node for node, _ in uses if node in SOFTMAX_OPS | ATTENTION_OPS), None)


def _indexes(id: str, lookup: Lookup) -> str:
    table = f"the {_TABLES[lookup.role]} table" if lookup.role in _TABLES else "the table"
    return f"{id} indexes {table} {lookup.table.name} ({count(lookup.rows, 'row')})"


def _swapped(id: str, lookup: Lookup, other: str, use: str) -> Finding:
    overruns = role_of(id) == "mask" and lookup.rows < 2
    return Finding(
        kind="index_out_of_bounds" if overruns else "bad_feed",
        severity="error",
        **lookup.node.place(),
        message=f"{_indexes(id, lookup)}, while {use}",
        cause=f"{id} and {other} look swapped in this export"
        + (": a mask's 1 is outside that table" if overruns else ""),
        sources=(Source("input", id), Source("input", other)),
        path=(id,),
        fix=Fix(
            "swap the two feeds, or re-export with input_names in forward() order",
            edits=(Edit("swap_inputs", id, {"other": other, "evidence": "names"}),),
        ),
    )
