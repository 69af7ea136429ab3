"""The causes of a bad step that lie in what the caches hold."""

from collections.abc import Iterator

import numpy as np

from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Source
from onnxscope.generation.bad_step import BadStep, Cause
from onnxscope.generation.departure import Departure
from onnxscope.generation.wiring import State
from onnxscope.graph.analysis import SCATTER_OPS, continuations, copies_from
from onnxscope.phrases import phrase, public
from onnxscope.verification import Array


def short_cache(bad: BadStep) -> Cause | None:
    """A sliding window drops tokens by right, so a longer cache must be what the step lacks."""
    for state in bad.wiring.carried:
        if state.axis is None or (held := bad.turn.feeds[state.past].shape[state.axis]) >= bad.seen:
            continue
        if held and bad.pair.ignores_first(bad.seen - held):
            return None
        facts = {"present": public(state.present), "held": public(held)}
        return Cause(
            phrase("{present} holds {held:,} of {seen:,} tokens", **facts, seen=public(bad.seen)),
            phrase("the cache drops tokens that an uncached run still attends to"),
            (Source("input_dim", state.past, axis=state.axis, value=held),),
            phrase("return the past with the new tokens behind it, as {present}", **facts),
        )
    return None


def swapped_caches(bad: BadStep) -> Cause | None:
    """Feed each past the output that the graph makes from it, whatever that is called."""
    states = bad.wiring.carried
    holder = {state.present: state for state in states}
    made = continuations(
        bad.run.graph, [state.past for state in states], list(filter(None, holder))
    )
    crossed = [
        (s, holder[made[s.past]]) for s in states if made.get(s.past, s.present) != s.present
    ]
    feeds = {own.past: bad.turn.feeds[other.past] for own, other in crossed}
    if not crossed or not bad.agrees(bad.turn.again(feeds)):
        return None
    own, other = crossed[0]
    facts = {"past": public(own.past), "own": public(own.present), "other": public(other.present)}
    advice = phrase("export again, with the outputs named in the order that they are returned")
    return Cause(
        phrase("the caches are swapped: {past} needs {other}, not {own}", **facts),
        phrase(
            "the graph continues {past} as {other}. With {number:,} caches fed that way, the step agrees",
            **facts,
            number=public(len(crossed)),
        ),
        (Source("input", own.past), Source("input", other.past)),
        phrase("wire {past} to {other}", **facts) if own.paired_by == "map" else advice,
    )


def wrong_cache(bad: BadStep) -> Cause | None:
    """The first node to depart extends a cache, and it is the cached part that differs."""
    found = bad.departure
    for state in pasts_read(bad):
        if state.paired_by == "order":
            raise OnnxscopeError(
                f"Cannot tell the wiring: by order, {state.past!r} takes {state.present!r}, but then "
                "a cached step differs from an uncached run. Give each pair with --map "
                "INPUT=OUTPUT, or in Python with `wiring=`."
            )
        if found is None or (kept := _kept(bad, found)) is None:
            continue
        wanted, shape = found.expected[kept], bad.run[found.node.inputs[0]].shape
        if bad.is_same(found.value[kept], wanted):
            continue
        facts = {"present": public(state.present), "past": public(state.past)}
        sources = (Source("input", state.past),)
        for value in _cached_values(bad, shape):
            if bad.is_same(value[kept], wanted):
                return Cause(
                    phrase(
                        "the caches are swapped: {present} is not in the order of {past}", **facts
                    ),
                    phrase("another part of the caches holds the values that this node needs"),
                    sources,
                    phrase("return the keys, values and layers in the order that they are read"),
                )
        return Cause(
            phrase("{present} is not what {past} needs in the next step", **facts),
            phrase(
                "for the cached tokens, an uncached run uses other values here than the step "
                "before returned"
            ),
            sources,
            phrase("return as {present} the very tensor that attention reads", **facts),
        )
    return None


def frozen_state(bad: BadStep) -> Cause | None:
    """A state that the first node to depart reads, and that takes nothing from the new token."""
    name = bad.wiring.tokens
    other = {name: (bad.turn.feeds[name] == 0).astype(bad.turn.feeds[name].dtype)}
    for state in pasts_read(bad):
        if state.present and bad.changes_nothing(other, [state.present]):
            facts = {"present": public(state.present), "past": public(state.past)}
            return Cause(
                phrase("{present} takes nothing from the new token", **facts),
                phrase(
                    "it stays the same bit for bit when the token changes, so {past} never holds "
                    "the tokens before",
                    **facts,
                ),
                (Source("input", state.past),),
                phrase("return as {present} the state after the last token", **facts),
            )
    return None


def idle_cache(bad: BadStep) -> Cause | None:
    feeds, carried = bad.turn.feeds, bad.wiring.carried
    changed = {state.past: feeds[state.past] + 1 for state in carried}
    if not bad.changes_nothing(changed, [bad.wiring.logits]):
        return None
    facts = {"past": public(carried[0].past)}
    return Cause(
        phrase("the caches have no effect"),
        phrase("the logits stay the same bit for bit when {past} and the rest change", **facts),
        tuple(Source("input", state.past) for state in carried),
        phrase("export again from a step that has a past, so that its branch is traced"),
    )


def pasts_read(bad: BadStep) -> list[State]:
    """The states whose values the first node to depart reads."""
    operands = set(bad.departure.node.inputs) if bad.departure else set()
    return [s for s in bad.wiring.carried if operands & copies_from(bad.run.graph, s.past)]


def _kept(bad: BadStep, found: Departure) -> Array | tuple[slice, ...] | None:
    """Indexes the elements that a node carries over from its first operand."""
    if found.node.standard_op == "Concat":
        return tuple(map(slice, bad.run[found.node.inputs[0]].shape))
    return found.value == bad.run[found.node.inputs[0]] if found.node in SCATTER_OPS else None


def _cached_values(bad: BadStep, shape: tuple[int, ...]) -> Iterator[Array]:
    """Each past, or part of a past, that has this shape."""
    for state in bad.wiring.carried:
        ids = sorted(id for id in copies_from(bad.run.graph, state.past) if id in bad.run)
        yield from (bad.run[id] for id in ids if np.shape(bad.run[id]) == shape)
