"""Is each of a decoder's pasts the present of the same name, and does its flag say so?"""

from collections.abc import Iterator, Mapping

import numpy as np

from onnxscope.diagnosis.across_calls.faults import CROSSED, LoopFault, step_text
from onnxscope.diagnosis.across_calls.history import Turn
from onnxscope.graph.analysis import Cache
from onnxscope.inputs import Value
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime.calls import Call


def cache_faults(turn: Turn, turns: Mapping[int, Turn]) -> Iterator[LoopFault]:
    """`turns` has the same model's other calls, by index."""
    if (parent := turn.parent) is None:
        yield from _not_carried(turn)
        yield from _flag_without_cache(turn)
    elif turn.flag is False:
        yield from _cache_without_flag(turn, parent)
    else:
        yield from _never_updated(turn, parent, turns)
        yield from _wrong_outputs(turn, parent)
        yield from _encoder_caches(turn, parent)


def continues(turn: Turn, call: Call) -> bool:
    """Whether its positions or its mask go on from where that call's ended."""
    decoder = turn.decoder
    now, then = turn.get(decoder.positions), turn.get(decoder.positions, call)
    if np.ndim(now) and np.ndim(then) and now.size and then.size:
        return bool(now[..., 0].max() == then.max() + 1)
    mask, earlier = turn.mask(), turn.mask(call)
    if mask is None or earlier is None:
        return False
    return bool(mask.sum(1).max() == earlier.sum(1).max() + turn.new)


def takes_likeliest_token(turn: Turn, call: Call) -> bool:
    """Whether its one token is the best of that call's logits, as in greedy decoding."""
    tokens = turn[turn.decoder.tokens]
    caches = {turn.present(cache, call) for cache in turn.decoder.caches}
    others = [slot.read() for name, slot in call.returned.items() if name not in caches]
    # Beside hidden states, the logits are the widest output.
    scores = [value for value in others if np.ndim(value) in (2, 3)]
    logits: Value = max(scores, key=lambda value: np.shape(value)[-1], default=None)
    logits = logits.swapaxes(0, 1) if turn.time_first and np.ndim(logits) == 3 else logits
    if tokens.shape != (turn.rows, 1) or np.ndim(logits) not in (2, 3) or not np.size(logits):
        return False
    best = (logits[:, -1] if logits.ndim == 3 else logits).argmax(-1)
    return np.array_equal(best, tokens[:, 0])


def _presents(turn: Turn, call: Call, caches: tuple[Cache, ...]) -> dict[str, Value]:
    """What the caches should have been, with the rows in the order that the loop chose."""
    meant = {}
    for cache in caches:
        if name := turn.present(cache, call):
            meant[cache.past] = call.returned[name].read()
    is_moved = any(row not in sources for row, sources in enumerate(turn.parent_rows))
    return {} if is_moved else meant


def _advice(turn: Turn, cache: Cache, call: Call) -> Phrase:
    return phrase(
        "feed {past} the previous call's {present}, and pair the other caches by name too",
        past=public(cache.past),
        present=public(turn.present(cache, call)),
    )


def _wrong_outputs(turn: Turn, parent: Call) -> Iterator[LoopFault]:
    origins = {c: origin for c, origin in turn.origins.items() if turn.present(c, parent)}
    crossed = tuple(c for c, o in origins.items() if o and o[0] != turn.present(c, parent))
    lost = tuple(cache for cache, origin in origins.items() if origin is None)
    step = step_text(parent, turn.call)
    if crossed:
        cache = crossed[0]
        yield LoopFault(
            rule="crossed caches",
            call=turn.call,
            inputs=tuple(cache.past for cache in crossed),
            message=phrase(
                "{past} was fed {fed} of {step}, not {present}",
                past=public(cache.past),
                fed=public(next(iter(origins[cache] or ()))),
                step=step,
                present=public(turn.present(cache, parent)),
            ),
            cause=CROSSED,
            advice=_advice(turn, cache, parent),
            meant=_presents(turn, parent, crossed),
        )
    if lost:
        cache, before = lost[0], turn.get(lost[0].past, parent)
        is_zero = not turn[cache.past].any()
        is_old = before is not None and turn.rows_in(cache, before) is not None
        is_cut = turn.room != turn.length_after(parent)
        # An attention sink's cache shifts its keys' rotation when it drops tokens.
        if is_zero or is_old or not is_cut:
            yield LoopFault(
                rule="lost caches",
                call=turn.call,
                inputs=tuple(cache.past for cache in lost),
                message=phrase(
                    "{past} is not {present} of {step}: {what}",
                    past=public(cache.past),
                    present=public(turn.present(cache, parent)),
                    step=step,
                    what=phrase("it holds no token")
                    if is_zero
                    else phrase("it is what that step was fed")
                    if is_old
                    else phrase("it holds other values"),
                ),
                cause=phrase(
                    "the other caches were carried over as they were, and this one was not"
                ),
                advice=_advice(turn, cache, parent),
                meant=_presents(turn, parent, lost),
                severity="error" if is_zero or is_old else "warning",
            )
    if not crossed:
        yield from _rows_disagree(turn, parent)


def _rows_disagree(turn: Turn, parent: Call) -> Iterator[LoopFault]:
    found = {cache: origin[1] for cache, origin in turn.origins.items() if origin}
    if not found:
        return
    first, sources = next(iter(found.items()))
    odd = tuple(
        cache.past
        for cache, rows in found.items()
        if any(one and other and not one & other for one, other in zip(sources, rows, strict=True))
    )
    if odd:
        yield LoopFault(
            rule="rows of caches",
            call=turn.call,
            inputs=(*odd, first.past),
            message=phrase(
                "{past} and {other} take the rows of {step} in different orders",
                past=public(odd[0]),
                other=public(first.past),
                step=step_text(parent, turn.call),
            ),
            cause=phrase("only some of the caches follow the beams"),
            advice=phrase("reorder every cache with the same beam indices"),
        )


def _never_updated(turn: Turn, parent: Call, turns: Mapping[int, Turn]) -> Iterator[LoopFault]:
    """Two calls may share a prefix's cache. But then the second does not go on from the first."""
    sibling = turn.last and turns.get(turn.last.index)
    if not sibling or sibling.call is parent or sibling.parent is not parent:
        return
    if turn.room != sibling.room or turn.length_after(parent) != turn.room:
        return
    decoder = turn.decoder
    is_stale = continues(turn, sibling.call) and not continues(turn, parent)
    # Where nothing but the token moves on, only the choice of that token tells a loop from a tree.
    is_greedy = takes_likeliest_token(turn, sibling.call) and not takes_likeliest_token(
        turn, parent
    )
    if is_stale or is_greedy:
        cache = decoder.growing[0]
        yield LoopFault(
            rule="stale caches" if is_stale else "stale loop",
            call=turn.call,
            inputs=tuple(cache.past for cache in decoder.growing),
            message=phrase(
                "{past} is still the cache of {step}, and lacks the tokens since",
                past=public(cache.past),
                step=step_text(parent, turn.call),
            ),
            cause=phrase("the loop goes on to the next token, but does not replace its caches"),
            advice=_advice(turn, cache, sibling.call),
            meant=_presents(turn, sibling.call, decoder.growing),
        )


def _not_carried(turn: Turn) -> Iterator[LoopFault]:
    """A call that goes on from the last one, with none of its tokens in the caches."""
    last, decoder = turn.last, turn.decoder
    if last is None or (turn.has_cache and turn.room != turn.length_after(last)):
        return  # It may be a prefix's cache from before the recording.
    if not continues(turn, last):
        before = turn.get(decoder.tokens, last)
        # A loop that restarts everything looks like new prompts, but each is the last one's answer.
        if turn.has_cache or before is None or not takes_likeliest_token(turn, last):
            return
    cache = decoder.growing[0]
    yield LoopFault(
        rule="no caches" if continues(turn, last) else "restarts",
        call=turn.call,
        inputs=tuple(cache.past for cache in decoder.growing),
        message=phrase(
            "{past} {what}, though this call goes on from {step}",
            past=public(cache.past),
            what=phrase("is not the last present") if turn.has_cache else phrase("holds no token"),
            step=step_text(last, turn.call),
        ),
        cause=phrase("the caches are changed between the calls")
        if turn.has_cache
        else phrase("the caches are not carried over, so the model sees only the newest tokens"),
        advice=_advice(turn, cache, last),
        meant=_presents(turn, last, decoder.growing) | _flag(turn, True),
        severity="warning" if turn.has_cache else "error",
    )


def _flag(turn: Turn, value: bool) -> dict[str, Value]:
    name = turn.decoder.cache_flag
    return {name: np.full_like(turn[name], value)} if name and turn.flag is not None else {}


def _cache_without_flag(turn: Turn, parent: Call) -> Iterator[LoopFault]:
    if turn.new > turn.room:
        return  # It feeds the whole text again, which is slow and right.
    flag = public(turn.decoder.cache_flag)
    yield LoopFault(
        rule="flag",
        call=turn.call,
        inputs=(flag.value,),
        message=phrase(
            "{flag} is false, though the caches of {step} are fed",
            flag=flag,
            step=step_text(parent, turn.call),
        ),
        cause=phrase("the branch without caches runs, so the model sees only the newest tokens"),
        advice=phrase("set {flag} to true in every call after the prompt's", flag=flag),
        meant=_flag(turn, True),
    )


def _flag_without_cache(turn: Turn) -> Iterator[LoopFault]:
    if turn.flag and not turn.has_cache and not (turn.last and continues(turn, turn.last)):
        flag = public(turn.decoder.cache_flag)
        yield LoopFault(
            rule="flag at the start",
            call=turn.call,
            inputs=(flag.value,),
            message=phrase("{flag} is true, though the caches hold no token", flag=flag),
            cause=phrase("the branch with caches runs, and takes the placeholders for real keys"),
            advice=phrase("set {flag} to false in the prompt's call", flag=flag),
            meant=_flag(turn, False),
            needs_effect=True,
        )


def _encoder_caches(turn: Turn, parent: Call) -> Iterator[LoopFault]:
    """The first step makes them. A merged decoder's later steps return placeholders instead."""
    wrong, meant = [], {}
    was_cached = np.any(turn.get(turn.decoder.cache_flag, parent)) or turn.flag is None
    for cache in turn.decoder.caches:
        if cache.grows:
            continue
        kept, name = turn.get(cache.past, parent), turn.present(cache, parent)
        if kept is None or not was_cached:
            kept = parent.returned[name].read() if name else None
        if kept is not None and kept.any() and turn.rows_in(cache, kept) is None:
            wrong.append(cache.past)
            meant[cache.past] = kept
    if wrong:
        link = turn.call.links.get(wrong[0])
        yield LoopFault(
            rule="encoder caches",
            call=turn.call,
            inputs=tuple(wrong),
            message=phrase(
                "{past} is not the cache that the prompt's call made: {what}",
                past=public(wrong[0]),
                what=phrase("it was fed {fed}", fed=public(link.output))
                if link
                else phrase("it holds other values")
                if turn[wrong[0]].any()
                else phrase("it is empty"),
            ),
            cause=phrase("only the first step computes the encoder's keys and values"),
            advice=phrase(
                "keep the first step's encoder caches, and feed each to its own input in every later call"
            ),
            meant=meant,
        )
