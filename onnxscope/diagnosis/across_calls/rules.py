"""Asks each rule about each model's calls, and reports a fault once, where it first shows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from onnxscope.diagnosis.across_calls.caches import cache_faults
from onnxscope.diagnosis.across_calls.faults import LoopFault, as_finding
from onnxscope.diagnosis.across_calls.history import Turn
from onnxscope.diagnosis.across_calls.positions import position_faults
from onnxscope.diagnosis.across_calls.streams import stream_faults
from onnxscope.findings import Finding
from onnxscope.graph import Graph
from onnxscope.graph.analysis import (
    Decoder,
    buffers_of,
    decoder_around,
    decoder_of,
    is_time_first,
    lookups_by,
    role_of,
)
from onnxscope.runtime import Options, RunOptions, resolve
from onnxscope.runtime.calls import Call, CalledModel, CallSequence

_MOST_EARLIER = 32
# These rest on a token being the last call's likeliest. Once may be chance; three in a row is a loop.
_NEED_A_STREAK, _LEAST_STREAK = ("restarts", "stale loop", "overwrites"), 3
# A stale cache also puts the positions and the mask out of step with it.
_EXPLAIN_THE_REST = ("stale caches",)


def loop_findings(
    sequence: CallSequence, model: CalledModel, options: RunOptions
) -> list[tuple[Call, Finding]]:
    """What is wrong with the way in which this model was called, each with its call."""
    calls = [call for call in sequence.calls_of(model) if not (call.is_load or call.unread)]
    if decoder := _decoder_in(model.graph, calls):
        faults = list(_decoder_faults(sequence, calls, decoder))
    else:
        faults = list(stream_faults(sequence, calls, options))
    chosen, found = Options.of(**resolve(model).options(options)), []
    for rule, group in groupby(sorted(faults, key=lambda fault: fault.rule), lambda f: f.rule):
        first, *later = group
        if rule in _NEED_A_STREAK and not _is_streak([first, *later]):
            continue
        if finding := as_finding(first, len(later), chosen):
            found.append((first.call, finding))
    return sorted(found, key=lambda pair: pair[0].index)


def _decoder_in(graph: Graph, calls: list[Call]) -> Decoder | None:
    """The model as a decoder, with one input for its positions, if there is any."""
    decoder = decoder_of(graph)
    is_static = decoder is None and bool(buffers := buffers_of(graph))
    if is_static:
        decoder = decoder_around(graph, buffers)
    if decoder is None or (is_static and not lookups_by(graph, decoder.tokens)):
        return None
    positions = decoder.positions or decoder.past_length
    is_sure = (
        is_static or positions == decoder.past_length or role_of(positions or "") == "position"
    )
    if positions and not is_sure and not _counts_up(positions, calls):
        positions = None
    if is_static:  # Its positions say where it writes, and its mask may be ones throughout.
        decoder = replace(decoder, has_buffer=True, mask=None if positions else decoder.mask)
    return replace(decoder, positions=positions)


def _counts_up(name: str, calls: list[Call]) -> bool:
    """A speaker or a token's type picks a table's rows too, but only positions go up by one."""
    fed = (np.ravel(call.given[name].read()) for call in calls if name in call.given)
    values = np.concatenate([[], *(row for row in fed if row.dtype.kind in "iu")])
    rises = np.diff(values) == 1
    return bool((rises[1:] & rises[:-1]).any() or (values.size and rises[:1].all()))


def _decoder_faults(
    sequence: CallSequence, calls: list[Call], decoder: Decoder
) -> Iterator[LoopFault]:
    pasts = [cache.past for cache in decoder.growing]
    is_turned = bool(calls) and is_time_first(calls[0].model, decoder.tokens, pasts)
    turned = {decoder.tokens, decoder.positions} if is_turned else set()
    pads = _marks_padding(decoder, calls)
    every = (Turn(c, decoder, sequence, _earlier(sequence, c), turned, pads) for c in calls)
    turns = {turn.call.index: turn for turn in every if turn.is_whole}
    is_explained = False
    for turn in turns.values():
        faults = list(cache_faults(turn, turns))
        is_explained |= any(fault.rule in _EXPLAIN_THE_REST for fault in faults)
        yield from faults
        if not is_explained:
            yield from position_faults(turn, turns)


def _marks_padding(decoder: Decoder, calls: list[Call]) -> bool:
    """A batch is as long as its longest prompt, so in the usual mask, its last column has a one."""
    masks = (slot.read() for call in calls if (slot := call.given.get(decoder.mask or "")))
    ends = [mask[:, -1].any() for mask in masks if np.ndim(mask) == 2 and mask.size]
    return not (decoder.has_buffer or any(ends))


def _earlier(sequence: CallSequence, call: Call) -> list[Call]:
    """The calls just before it, latest first, as far back as none was dropped."""
    found = []
    for index in range(call.index - 1, call.index - 1 - _MOST_EARLIER, -1):
        if (earlier := sequence.at(index)) is None:
            break
        found.append(earlier)
    return found


def _is_streak(faults: list[LoopFault]) -> bool:
    steps = {fault.call.step for fault in faults}
    return any(steps.issuperset(range(step, step + _LEAST_STREAK)) for step in steps)
