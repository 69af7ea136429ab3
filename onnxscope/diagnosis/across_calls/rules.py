"""Asks each rule about each model's calls, and reports a fault once, where it first shows."""

from collections.abc import Iterator
from itertools import groupby

from onnxscope.diagnosis.across_calls.caches import cache_faults
from onnxscope.diagnosis.across_calls.faults import LoopFault, as_finding
from onnxscope.diagnosis.across_calls.history import Turn
from onnxscope.diagnosis.across_calls.positions import position_faults
from onnxscope.diagnosis.across_calls.streams import stream_faults
from onnxscope.findings import Finding
from onnxscope.graph.analysis import Decoder, decoder_of
from onnxscope.runtime import Options, RunOptions, resolve
from onnxscope.runtime.calls import Call, CalledModel, CallSequence

_MOST_EARLIER = 32
# These rest on a token being the last call's likeliest. Once may be chance; three in a row is a loop.
_NEED_A_STREAK, _LEAST_STREAK = ("restarts", "stale loop"), 3
# A stale cache also puts the positions and the mask out of step with it.
_EXPLAIN_THE_REST = ("stale caches",)


def loop_findings(
    sequence: CallSequence, model: CalledModel, options: RunOptions
) -> list[tuple[Call, Finding]]:
    """What is wrong with the way in which this model was called, each with its call."""
    calls = [call for call in sequence.calls_of(model) if not (call.is_load or call.unread)]
    if decoder := decoder_of(model.graph):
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


def _decoder_faults(
    sequence: CallSequence, calls: list[Call], decoder: Decoder
) -> Iterator[LoopFault]:
    every = (Turn(call, decoder, sequence, _earlier(sequence, call)) for call in calls)
    turns = {turn.call.index: turn for turn in every if turn.is_whole}
    is_explained = False
    for turn in turns.values():
        faults = list(cache_faults(turn, turns))
        is_explained |= any(fault.rule in _EXPLAIN_THE_REST for fault in faults)
        yield from faults
        if not is_explained:
            yield from position_faults(turn, turns)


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
