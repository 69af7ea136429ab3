"""A fed category that an encoder does not know. It silently gives its default, or else fails."""

import difflib
import unicodedata
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import plain_failure
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import CAST_OPS, MOVE_OPS, final_uses, op_set
from onnxscope.phrases import join_phrases, phrase, public
from onnxscope.provenance import Step
from onnxscope.runtime import Failure

_ENCODERS = op_set(ml="CategoryMapper LabelEncoder OneHotEncoder")
REFUSING_ENCODERS = op_set(ml="OneHotEncoder")
_KEEP_VALUES = MOVE_OPS | CAST_OPS | op_set("Where", ml="ArrayFeatureExtractor")
_KEYS = ("keys_strings", "keys_int64s", "keys_floats", "keys_tensor", "cats_strings", "cats_int64s")
_MISSING = ("", "nan")
_MOST_TRACED = 50
# More keys than this are a vocabulary, in which an unknown word is normal.
_MOST_CATEGORIES = 1000


def encoders_by_input(graph: Graph) -> dict[str, list[Node]]:
    """For each input, the encoders that read its values unchanged."""
    if not any(node in _ENCODERS for node in graph.walk()):
        return {}
    uses = {t.name: final_uses(graph, t.id, lambda n, _: n in _KEEP_VALUES) for t in graph.inputs}
    found = {name: [node for node, _ in own if node in _ENCODERS] for name, own in uses.items()}
    return {name: nodes for name, nodes in found.items() if nodes}


def categories_of(node: Node, is_text: bool, fewest: int = 2) -> list[Any]:
    """What an encoder knows. One key alone is an imputer's, for which all else is normal."""
    for name in _KEYS:
        keys = node.attribute(name)
        keys = onnx.numpy_helper.to_array(keys) if isinstance(keys, onnx.TensorProto) else keys
        known = [] if keys is None else np.ravel(keys).tolist()
        known = [key.decode(errors="replace") if isinstance(key, bytes) else key for key in known]
        if len(known) >= fewest and isinstance(known[0], str) == is_text:
            return known
    return []


def explain(context: Context) -> Iterator[Finding | None]:
    if context.run.failure:
        return
    encoders = encoders_by_input(context.graph).values()
    for node in dict.fromkeys(node for nodes in encoders for node in nodes):
        findings = (_unknown_to(context, step) for step in context.executions(node))
        yield next(filter(None, findings), None)


def explain_failure(context: Context, failure: Failure) -> Finding | None:
    """A OneHotEncoder without `zeros` refuses an unknown category, and does not say which."""
    if failure.node is None or failure.node not in REFUSING_ENCODERS or failure.stage != "run":
        return None
    step = context.step(failure.node, failure.iterations)
    if (finding := _unknown_to(context, step, has_failed=True)) is None:
        return None
    plain = plain_failure.describe(failure)
    return replace(
        finding,
        kind=plain.kind,
        severity="error",
        cause=phrase("the encoder was exported to refuse a category that it has not seen"),
        details=(*finding.details, ("onnxruntime", plain.message)),
    )


def unknown_positions(
    values: list[Any], known: Container[Any], *, missing_too: bool = False
) -> list[int]:
    """Where the values are that are not known. A missing one is rightly given the default."""
    unknown = (at for at, value in enumerate(values) if value not in known)
    return [at for at in unknown if missing_too or str(values[at]) not in _MISSING]


def _unknown_to(context: Context, step: Step, *, has_failed: bool = False) -> Finding | None:
    node, values = step.node, step.data.array.ravel().tolist()
    known = categories_of(node, step.data.array.dtype.kind in "OU", 1 if has_failed else 2)
    unknown = unknown_positions(values, set(known), missing_too=has_failed)
    if not (known and unknown) or (len(known) > _MOST_CATEGORIES and not has_failed):
        return None
    misspelled = (at for at in unknown[:_MOST_TRACED] if _nearest(values[at], known))
    value = values[next(misspelled, unknown[0])]
    alike = [at for at in unknown if values[at] == value]
    traces = [context.tracer.trace(step.data.at_flat(at)) for at in alike[:_MOST_TRACED]]
    source = traces[0].source
    if source is None or source.kind != "input" or source.index is None:
        return None
    fix = Fix(phrase("use a category that the model was trained on"))
    if near := _nearest(value, known):
        indices = [t.source.index for t in traces if t.source and t.source.name == source.name]
        edit = Edit("set_elements", source.name, {"indices": indices, "value": near})
        text = phrase("write {near!r} for {value!r}", near=near, value=value)
        fix = context.as_user.attempt([edit]).fix(text, phrase("the encoder knows it"))
    listed = join_phrases([phrase("{key!r}", key=key) for key in known], ", ", most=6)
    becomes = phrase("all zeros") if node.op_type == "OneHotEncoder" else phrase("its default")
    extent = phrase(
        "{unknown:,} of {fed:,} values", unknown=public(len(unknown)), fed=public(len(values))
    )
    return Finding(
        kind="suspicious_value",
        severity="warning",
        **node.place(step.iterations),
        message=phrase("{value!r} is not one of its categories", value=value),
        cause=phrase("an unknown category is silently encoded as {becomes}", becomes=becomes),
        details=(("known", listed), ("unknown", extent)),
        sources=traces[0].sources,
        path=traces[0].path,
        fix=fix,
    )


def _nearest(value: Any, known: list[Any]) -> str | None:
    if not isinstance(value, str):
        return None
    plain = {_plain(key): key for key in known}
    near = difflib.get_close_matches(_plain(value), plain, n=1, cutoff=0.8)
    return plain[near[0]] if near else None


def _plain(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).strip().casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
