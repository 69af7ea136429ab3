"""Settles by experiment what an input means, where its name and the graph leave several readings.

A loop that feeds a sound model wrongly would blame the model.
"""

from collections.abc import Mapping

from onnxscope.errors import OnnxscopeError
from onnxscope.generation.distance import distance, own_precision
from onnxscope.generation.loop import Loop, Model
from onnxscope.generation.wiring import COUNTERS, cannot_feed
from onnxscope.graph.analysis import declared_dtype, role_of, words_of
from onnxscope.verification import Array

# Any vocabulary has these ids. The second list differs in the token that the mask is to hide.
_TOKENS, _OTHERS, _HIDDEN = [2, 0, 3, 1], [2, 3, 3, 1], 1
# A hidden token still moves the scale of a quantizer, so its effect need not be 0.
_LEAST_DROP = 5


def settled(loop: Loop, by_user: Mapping[str, str]) -> Loop:
    """The loop with each mask the right way up, and each counter's meaning known."""
    wiring = loop.model.wiring
    for id in wiring.named("mask"):
        words = words_of(id)
        is_usual = "mask" in words and not {"pad", "padding"}.intersection(words)
        is_usual &= declared_dtype(loop.model.graph.tensor(id)).startswith("int")
        if is_usual or id in by_user or _hides(loop):
            continue
        if _hides(other := _with_role(loop, id, "inverted_mask")):
            loop = other
    for id in wiring.named("counter"):
        loop = _with_counter(loop, id)
    return loop


def _with_counter(loop: Loop, id: str) -> Loop:
    """A cached step agrees with an uncached run under one reading, unless the model has a fault."""
    graph = loop.model.graph
    loops = [_with_role(loop, id, role) for role in COUNTERS]
    agreeing = [other for other in loops if _agrees(other)]
    # The last position and the length differ by one in every call, so both agree if either does.
    # Rotary positions do not mind that. Otherwise only the name can tell.
    if 0 < len(agreeing) < len(loops) and (
        role_of(id) == "length" or all(_agrees(agreeing[-1], other) for other in agreeing)
    ):
        return agreeing[-1]
    if role_of(id) == "position":
        return next(iter(agreeing), loops[0])
    raise OnnxscopeError(cannot_feed(graph, [graph.tensor(id)]))


def _with_role(loop: Loop, id: str, role: str) -> Loop:
    def changed(model: Model) -> Model:
        return model.with_roles({id: role}) if id in model.wiring.roles else model

    return Loop(*map(changed, dict.fromkeys((loop.model, loop.first))))


def _agrees(loop: Loop, other: Loop | None = None) -> bool:
    """Whether its cached step agrees with its own uncached run, or with another loop's."""
    cached, whole = _last_logits(loop, _TOKENS), (other or loop).uncached(_TOKENS)
    if cached is None or not whole.ok:
        return False
    return distance(cached, whole.logits[-1]) <= own_precision(loop.model.graph).rtol


def _hides(loop: Loop) -> bool:
    """Whether a token that the mask is meant to hide has no effect, though it has one otherwise."""

    def effect(hidden: int | None) -> float | None:
        loop.model.feeder.hidden = loop.first.feeder.hidden = hidden
        one, other = _last_logits(loop, _TOKENS), _last_logits(loop, _OTHERS)
        return None if one is None or other is None else distance(one, other)

    hidden, seen = effect(_HIDDEN), effect(None)
    return hidden is not None and seen is not None and hidden < seen / _LEAST_DROP


def _last_logits(loop: Loop, tokens: list[int]) -> Array | None:
    """After a prompt and one cached step. None if either fails."""
    turns = list(loop.turns(tokens, len(tokens) - 1))
    return turns[-1].logits[-1] if len(turns) == 2 and turns[-1].ok else None
