"""Checks that no position depends on a later token, and finds where one does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.findings import Finding, Fix, Source
from onnxscope.generation.departure import computed, made_from
from onnxscope.generation.distance import distance
from onnxscope.generation.loop import Loop, Turn
from onnxscope.generation.position_faults import stored_offsets
from onnxscope.graph import Node
from onnxscope.graph.analysis import ATTENTION_OPS, SOFTMAX_OPS
from onnxscope.inputs import Value
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Run
from onnxscope.verification import Precision

_MOST_TRIED = 4


@dataclass(frozen=True, slots=True)
class Leak:
    """Two runs whose tokens differ only in the last, and whose earlier positions differ too."""

    turn: Turn
    changed: Turn
    precision: Precision


def find_leak(
    loop: Loop, tokens: Sequence[int], precision: Precision, turn: Turn | None = None
) -> Leak | None:
    """`turn` is the uncached run of these tokens, if it has been made."""
    if len(tokens) < 2 or loop.takes_one_token:
        return None
    turn = turn or loop.uncached(tokens)
    other = next((token for token in tokens if token != tokens[-1]), int(not tokens[-1]))
    changed = loop.uncached([*tokens[:-1], other])
    if not (turn.ok and changed.ok):
        return None
    pairs = zip(turn.logits[:-1], changed.logits[:-1], strict=True)
    leaks = any(distance(*pair) > precision.rtol for pair in pairs)
    # A model that returns only the last logits shows its earlier positions in the caches.
    for state in turn.model.wiring.carried if len(turn.logits) == 1 else ():
        if state.axis is not None and state.present and not state.is_buffer:
            values = turn.outputs[state.present], changed.outputs[state.present]
            leaks |= _reaches_back(*values, turn.new, precision)
    return Leak(turn, changed, precision) if leaks else None


def leak_finding(leak: Leak, step: int) -> tuple[Finding, Run]:
    run, changed = leak.turn.capture(), leak.changed.capture()
    length, activations = leak.turn.new, made_from(run, leak.turn.model.wiring.tokens)
    leaking = (
        (id, node)
        for id, node in computed(run)
        if id in activations and id in changed
        if _reaches_back(run[id], changed[id], length, leak.precision)
    )
    id, node = next(leaking, ("", None))
    who = phrase("the prompt") if step == 0 else phrase("an uncached run")
    evidence = phrase(
        "changing the last of {length:,} tokens changes the earlier positions",
        length=public(length),
    )
    finding = Finding(
        kind="mismatch",
        severity="error",
        **(node.place() if node else {}),
        step=step,
        message=phrase("{who} sees its future: a position depends on later tokens", who=who),
        details=(("symptom", evidence),),
    )
    if node is None:
        return finding, run
    for constant, value in list(stored_offsets(run, id, activations).items())[:_MOST_TRIED]:
        for meant in (0, 1):  # The length of the past; or one more, as the diagonal of a Trilu.
            if _is_mended(leak, (run, changed), id, {constant: np.full_like(run[constant], meant)}):
                name = run.graph.tensor(constant).name
                return replace(
                    finding,
                    message=phrase(
                        "the mask's offset is a constant, so {who} sees its future", who=who
                    ),
                    cause=phrase(
                        "the export stored {value} where the length of the past belongs. With "
                        "{meant} there, this node no longer lets a later token through",
                        value=public(value),
                        meant=public(meant),
                    ),
                    sources=(Source("constant", name, value=value, id=constant),),
                    fix=Fix(phrase("export again, keeping the past's length a tensor: no int()")),
                ), run
    return replace(finding, cause=_plain_cause(node), sources=(node.as_source(),)), run


def _plain_cause(node: Node) -> str:
    for flag in ("unidirectional", "is_causal") if node in ATTENTION_OPS else ():
        if node.attribute(flag) == 0:
            return phrase(
                "this attention has {flag}=0, and no mask hides later tokens", flag=public(flag)
            )
    if node in SOFTMAX_OPS | ATTENTION_OPS:
        return phrase("no causal mask hides the later tokens from this attention")
    return phrase("this node is the first to mix a later position into an earlier one")


def _is_mended(leak: Leak, runs: tuple[Run, Run], id: str, values: dict[str, Value]) -> bool:
    one, other = (run.override(values) for run in runs)  # type: ignore[arg-type]
    if id not in one or id not in other:
        return False
    weights, length = one[id], leak.turn.new
    # A mask that hides everything leaks nothing either.
    if weights.shape[-2:] == (length, length) and (
        np.triu(weights, 1).any() or not weights.diagonal(0, -2, -1).any(-1).all()
    ):
        return False
    return not _reaches_back(weights, other[id], length, leak.precision)


def _reaches_back(value: Value, changed: Value, length: int, precision: Precision) -> bool:
    """Whether two values differ away from the last token, along every axis that may hold tokens."""
    if not isinstance(value, np.ndarray) or length not in value.shape:
        return False
    if value.shape != np.shape(changed) or value.dtype.kind not in "fV":
        return False
    earlier = tuple(slice(-1 if size == length else None) for size in value.shape)
    one, other = value[earlier].astype(np.float64), changed[earlier].astype(np.float64)
    differs = one != other
    if not differs.any():
        return False
    scale = np.abs(one[differs]).max()
    return bool(np.abs(one[differs] - other[differs]).max() > precision.rtol * scale)
