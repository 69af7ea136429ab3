"""Do a decoder's positions advance, and does its mask follow its cache?"""

from collections.abc import Iterator, Mapping

import numpy as np

from onnxscope.diagnosis.across_calls.caches import takes_likeliest_token
from onnxscope.diagnosis.across_calls.faults import LoopFault, step_text
from onnxscope.diagnosis.across_calls.history import Turn
from onnxscope.inputs import Value
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime.calls import Call


def position_faults(turn: Turn, turns: Mapping[int, Turn]) -> Iterator[LoopFault]:
    parent = turn.parent
    if parent is None or turn.flag is False or not turn.parent_rows:
        return
    if _is_buffer(turn, parent):
        total, before = _filled(turn, turn.call), _filled(turn, parent)
        if total is None or before is None:
            return  # Nothing says whether the buffer was started afresh.
        if fault := _buffer_length(turn, parent, total - before, turns):
            yield fault
            if fault.inputs == (turn.decoder.positions,):
                return
        trimmed = before + turn.new - total
        if total > turn.new and trimmed >= 0:
            yield from _positions(turn, parent, total - turn.new, trimmed)
        return
    trimmed = (turn.length_after(parent) or 0) - turn.room
    if not trimmed and (fault := _tokens_fed_again(turn, parent)):
        yield fault  # Its positions and its mask follow from that.
        return
    yield from _positions(turn, parent, turn.room, trimmed)
    yield from _mask_length(turn, parent)
    if not trimmed:
        yield from _mask_content(turn, parent)


def _tokens_fed_again(turn: Turn, parent: Call) -> LoopFault | None:
    """A loop that was written without a cache appends to its tokens, and feeds them all."""
    name = turn.decoder.tokens
    before = turn.get(name, parent)
    if not np.array_equal(before, turn[name][:, :-1]) or len(np.unique(before)) < 2:
        return None
    return LoopFault(
        rule="tokens fed again",
        call=turn.call,
        inputs=(name,),
        message=phrase(
            "{input} repeats the {cached:,} tokens of {step}, which are already in the cache",
            input=public(name),
            cached=public(turn.new - 1),
            step=step_text(parent, turn.call),
        ),
        cause=phrase("the model sees them twice: in the cache, and as new tokens"),
        advice=phrase("with a cache, feed only the newest token as {input}", input=public(name)),
    )


def _is_buffer(turn: Turn, parent: Call) -> bool:
    cache = turn.decoder.growing[0]
    before = turn.get(cache.past, parent)
    is_same = before is not None and before.shape[cache.axis] == turn.length_after(parent)
    return turn.decoder.has_buffer and is_same


def _filled(turn: Turn, call: Call) -> int | None:
    """How many tokens a call says that a buffer holds, its new ones included."""
    if (mask := turn.mask(call)) is not None:
        return int(mask.sum(1).max())
    if (last := turn.get(turn.decoder.last_positions, call)) is not None:
        return int(last.max(initial=0)) + 1
    positions, tokens = turn.get(turn.decoder.positions, call), turn.get(turn.decoder.tokens, call)
    if turn.decoder.mask or positions is None or not positions.size or np.ndim(tokens) < 2:
        return None
    return int(positions.max()) + (tokens.shape[1] if positions.size == 1 else 1)


def _buffer_length(
    turn: Turn, parent: Call, growth: int, turns: Mapping[int, Turn]
) -> LoopFault | None:
    """A length that shrinks rolls tokens back. One that stands still for long overwrites them."""
    decoder = turn.decoder
    name = decoder.mask or decoder.last_positions or decoder.positions or ""
    children = (other for other in turns.values() if other.parent is turn.call)
    is_stuck = growth == 0 and any(_filled(t, t.call) == _filled(t, parent) for t in children)
    # A buffer that is used again for a new prompt starts at 0 too. But a prompt is not, time after
    # time, the answer of the call before.
    is_fresh = _filled(turn, turn.call) == turn.new
    overwrites = is_fresh and takes_likeliest_token(turn, parent)
    if not (growth > turn.new or (is_stuck and not is_fresh) or overwrites):
        return None
    facts = {"input": public(name), "new": public(turn.new), "step": step_text(parent, turn.call)}
    return LoopFault(
        rule="overwrites" if overwrites else "mask length",
        call=turn.call,
        inputs=(name,),
        message=phrase("{input} starts at 0 again, though this call goes on from {step}", **facts)
        if overwrites
        else phrase(
            "{input} counts {growth:,} more tokens than at {step}, and {new:,} are new",
            growth=public(growth),
            **facts,
        ),
        cause=phrase(
            "the model takes that count for the place in its buffer to write the new tokens to"
        ),
        advice=phrase("advance {input} by the new tokens in each call", **facts),
    )


def _positions(turn: Turn, parent: Call, cached: int, trimmed: int) -> Iterator[LoopFault]:
    name = turn.decoder.positions
    given, mask = turn.get(name), turn.mask()
    if name is None or given is None or not given.size:
        return
    if mask is not None and (len(mask) != turn.rows or mask.shape[1] < turn.new):
        mask = None
    now, meant, wrong = _by_row(given, turn.rows), [], []
    for row, sources in enumerate(turn.parent_rows):
        fitting = [at for source in sorted(sources) for at in _next_positions(turn, parent, source)]
        if trimmed > 0:  # A rollback goes back, a window goes on, and a sink counts its cache.
            fitting += [*(at - trimmed for at in fitting), cached]
        if trimmed or turn.get(name, parent) is None or _is_length(turn):
            fitting += [cached] if mask is None else [int(mask[row].sum()) - turn.new, cached]
        is_padding = mask is not None and not _is_buffer(turn, parent) and not mask[row, -turn.new]
        is_wrong = bool(sources and fitting) and now[row, 0] not in fitting and not is_padding
        meant.append(fitting[0] if is_wrong else now[row, 0])
        wrong += [row] * is_wrong
    if not wrong:
        return
    row, before = wrong[0], turn.get(name, parent)
    shift = np.array(meant) - now[:, 0]
    is_by_row = given.ndim > 0 and len(given) == turn.rows and given.ndim <= 2
    shift = shift.reshape(-1, *[1] * (given.ndim - 1)) if is_by_row else shift[row]
    is_fresh = now[row, 0] == 0 or (before is not None and now[row, 0] == before.flat[0])
    yield LoopFault(
        rule="positions",
        call=turn.call,
        inputs=(name,),
        message=phrase(
            "{input} is {given}{where}, but the next position after {step} is {meant}",
            input=public(name),
            given=now[row, 0],
            where=_row_text(turn, row),
            step=step_text(parent, turn.call),
            meant=meant[row],
        ),
        cause=phrase("the positions do not advance with the cache")
        if is_fresh
        else phrase("the positions do not go on from those of the cached tokens"),
        advice=phrase(
            "start {input} in each call just after the last position of the call before",
            input=public(name),
        ),
        meant={name: turn.turned(name, np.asarray(given + shift, given.dtype))},
    )


def _is_length(turn: Turn) -> bool:
    """One number may count the tokens in the cache, which a sliding window keeps short."""
    return turn.decoder.positions == turn.decoder.past_length and not turn.decoder.has_buffer


def _by_row(positions: Value, rows: int) -> Value:
    """As [rows, tokens]. Of several axes of positions, as for images, the largest counts."""
    if positions.ndim > 2:
        is_first = len(positions) == rows and positions.shape[-2] != rows
        positions = positions.max(1 if is_first else 0)
    if positions.ndim == 1 and len(positions) == rows:
        positions = positions[:, None]
    table = positions.reshape(-1, positions.shape[-1] if positions.ndim else 1)
    return table if len(table) == rows else np.broadcast_to(table[:1], (rows, table.shape[1]))


def _next_positions(turn: Turn, parent: Call, row: int) -> list[int]:
    """What may follow that row of the parent. There are two if it was padded on the right."""
    given, tokens = turn.get(turn.decoder.positions, parent), turn.get(turn.decoder.tokens, parent)
    if given is None or np.ndim(tokens) < 2 or not given.size or row >= len(tokens):
        return []
    positions, new = _by_row(given, len(tokens))[row], tokens.shape[1]
    if len(positions) != new:  # It is only the first token's position.
        return [int(positions[0]) + new]
    mask = turn.mask(parent)
    is_aligned = mask is not None and row < len(mask) and mask.shape[1] >= new
    real = positions[mask[row, -new:]] if is_aligned else positions
    return [int(last) + 1 for last in (*real[-1:], positions[-1], positions.max())]


def _row_text(turn: Turn, row: int) -> Phrase:
    return phrase(" in row {row}", row=public(row)) if turn.rows > 1 else phrase("")


def _mask_length(turn: Turn, parent: Call) -> Iterator[LoopFault]:
    name, mask, total = turn.decoder.mask, turn.mask(), turn.room + turn.new
    if name is None or mask is None or mask.shape[1] >= total:
        return
    dims = [turn.call.model.tensor(id).declared for id in (name, turn.decoder.tokens)]
    lengths = {type.shape[1] if type and type.shape else None for type in dims}
    facts = {"mask": public(name), "total": public(total)}
    meant, before = np.ones((len(mask), total), turn[name].dtype), turn.mask(parent)
    if before is not None and before.shape == (len(mask), turn.room):
        meant[:, : turn.room] = before
    yield LoopFault(
        rule="mask length",
        call=turn.call,
        inputs=(name,),
        message=phrase(
            "{mask} covers {length:,} of {cached:,} cached + {new:,} new = {total:,} tokens",
            length=public(mask.shape[1]),
            cached=public(turn.room),
            new=public(turn.new),
            **facts,
        ),
        cause=phrase("a decoder's mask must cover the cached tokens as well as the new ones"),
        advice=phrase("append a one to {mask} for each new token", **facts),
        meant={name: meant},
        needs_effect=len(lengths) == 1,  # The model may mean its mask to be as long as its tokens.
    )


def _mask_content(turn: Turn, parent: Call) -> Iterator[LoopFault]:
    name, mask, before = turn.decoder.mask, turn.mask(), turn.mask(parent)
    if name is None or mask is None or before is None:
        return
    if mask.shape != (turn.rows, turn.room + turn.new) or before.shape[1] != turn.room:
        return
    meant, faults = mask.copy(), []
    for row, sources in enumerate(turn.parent_rows):
        earlier, cached = [before[at] for at in sources if at < len(before)], mask[row, : turn.room]
        if earlier and all((cached & ~other).any() for other in earlier):
            faults.append(
                (
                    row,
                    phrase("no longer hides the padding"),
                    phrase("the padding's keys are in the cache, and are now attended to"),
                )
            )
        elif earlier and not cached.any() and mask[row].any() and earlier[0].any():
            faults.append(
                (
                    row,
                    phrase("hides every cached token"),
                    phrase("the model sees only the newest tokens"),
                )
            )
        else:
            continue
        meant[row, : turn.room] = earlier[0]
    # A row that has finished may hide its new token, but not every row.
    if not faults and not mask[:, turn.room :].any():
        meant[:, turn.room :] = True
        faults.append(
            (
                0,
                phrase("hides the new token"),
                phrase("a token must attend to itself, and later tokens to it"),
            )
        )
    if faults:
        row, what, cause = faults[0]
        yield LoopFault(
            rule="mask content",
            call=turn.call,
            inputs=(name,),
            message=phrase(
                "{mask} {what}{where}", mask=public(name), what=what, where=_row_text(turn, row)
            ),
            cause=cause,
            advice=phrase(
                "keep the last call's {mask}, and append a one for each new token",
                mask=public(name),
            ),
            meant={name: meant.astype(turn[name].dtype)},
        )
