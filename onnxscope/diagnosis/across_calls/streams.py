"""Is the state of a streaming model, such as an RNN or a voice detector, carried over?"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from onnxscope.diagnosis.across_calls.faults import CROSSED, LoopFault, step_text
from onnxscope.graph import is_float
from onnxscope.graph.analysis import MATMUL_OPS, STATEFUL_OPS, downstream, role_of, states_of
from onnxscope.inputs import Value
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import Run, RunOptions
from onnxscope.runtime.calls import Call, CallSequence, same_value

# Two calls with one state are two clips, or a warm-up. A stream has more.
_LEAST_STREAM = 3

States = Mapping[str, str]


def stream_faults(
    sequence: CallSequence, calls: Sequence[Call], options: RunOptions
) -> Iterator[LoopFault]:
    """`calls` are those of one model."""
    calls = [call for call in calls if call.error is None]
    if len(calls) < 2:
        return
    states = states_of(calls[0].model) or _unnamed_states(calls)
    if not (states := {n: out for n, out in states.items() if all(n in c.given for c in calls)}):
        return
    for call in calls:
        yield from _partly_carried(sequence, call, states)
    used = {link.call for call in calls for name in states if (link := call.links.get(name))}
    for thread in dict.fromkeys(call.thread for call in calls):
        own = [call for call in calls if call.thread == thread]
        # Equal values share a slot, so these are the runs of calls with one and the same state.
        for _, group in groupby(own, lambda call: [call.given[name] for name in states]):
            same = list(group)
            if len(same) >= _LEAST_STREAM and used.isdisjoint(call.index for call in same):
                yield from _dropped(same, states, options)


def _unnamed_states(calls: Sequence[Call]) -> dict[str, str]:
    """Inputs that start at zero, with the one output of their type that is computed from them."""
    first, states = calls[0], {}
    for name, slot in first.given.items():
        value = slot.read()
        if not isinstance(value, np.ndarray) or not is_float(value.dtype) or value.any():
            continue
        alike = [out for out, other in first.returned.items() if other.type == slot.type]
        is_alone = sum(other.type == slot.type for other in first.given.values()) == 1
        has_others = len(first.given) > 1 and len(first.returned) > 1
        if len(alike) != 1 or not (is_alone and has_others and value.size) or role_of(name):
            continue
        if first.model.has_tensor(name) and alike[0] in downstream(first.model, [name]):
            states[name] = alike[0]
    return states


def _output(call: Call, name: str) -> Value:
    return call.returned[name].read() if name in call.returned else None


def _advice(name: str, states: States) -> Phrase:
    return phrase(
        "feed {input} the previous call's {output}, and reset it only where a stream starts",
        input=public(name),
        output=public(states[name]),
    )


def _partly_carried(sequence: CallSequence, call: Call, states: States) -> Iterator[LoopFault]:
    links = {name: link for name in states if (link := call.links.get(name))}
    parent = sequence.at(max((link.call for link in links.values()), default=-1))
    if parent is None or parent.called is not call.called:
        return  # Another model may make the first state, as an encoder does.
    crossed, stuck = [], []
    for name, output in states.items():
        value, link = call.given[name].read(), links.get(name)
        if same_value(value, _output(parent, output)):
            continue
        if link and link.call == parent.index and link.output in states.values():
            crossed.append(name)
        elif call.given[name] is parent.given.get(name):
            stuck.append(name)
    if not (wrong := crossed or stuck):
        return
    facts = {
        "input": public(wrong[0]),
        "output": public(states[wrong[0]]),
        "step": step_text(parent, call),
    }
    yield LoopFault(
        rule="crossed states" if crossed else "stuck states",
        call=call,
        inputs=tuple(wrong),
        message=phrase(
            "{input} was fed {fed} of {step}, not {output}",
            fed=public(links[wrong[0]].output),
            **facts,
        )
        if crossed
        else phrase("{input} is what {step} was fed, not its {output}", **facts),
        cause=CROSSED
        if crossed
        else phrase("the rest of the state is carried over, and this part is not"),
        advice=_advice(wrong[0], states),
        meant={n: value for n in wrong if (value := _output(parent, states[n])) is not None},
    )


def _dropped(calls: Sequence[Call], states: States, options: RunOptions) -> Iterator[LoopFault]:
    first, second = calls[:2]
    if all(call.given == first.given for call in calls):
        return  # One call, repeated as a benchmark does.
    run = first.capture(options)
    returned = {name: run[output] for name, output in states.items() if output in run}
    if not (
        changed := [n for n, v in returned.items() if not same_value(v, first.given[n].read())]
    ):
        return
    is_stream = bool(states_of(first.model)) and _takes_one_time_step(run)
    # A stream's chunks have one size, but for the last. Whole sequences seldom do.
    sizes = {tuple(slot.type for slot in call.given.values()) for call in calls[:-1]}
    if not is_stream and len(sizes) > 1:
        return
    cause = phrase("the state is dropped after each call, so the model forgets all earlier chunks")
    yield LoopFault(
        rule="dropped state",
        call=second,
        inputs=tuple(changed),
        message=phrase(
            "{input} is {what} in {calls:,} calls in a row, and {output} is never fed back",
            input=public(changed[0]),
            what=phrase("the same") if np.any(first.given[changed[0]].read()) else phrase("zero"),
            calls=public(len(calls)),
            output=public(states[changed[0]]),
        ),
        cause=cause
        if is_stream
        else phrase("{cause}. That is right only if each call is a whole sequence", cause=cause),
        advice=_advice(changed[0], states),
        meant={name: returned[name] for name in changed},
        severity="error" if is_stream else "warning",
        needs_effect=True,
    )


def _takes_one_time_step(run: Run) -> bool:
    """Then the model has nothing to remember but its state. Several steps use a weight again."""
    weights: list[str] = []
    for node in run.graph.walk():
        if run.status(node) != "ran":
            continue
        if node.graph.loop_depth:
            return False
        if node in STATEFUL_OPS and np.shape(run[node.inputs[0]])[node.attribute("layout", 0)] > 1:
            return False
        if node in MATMUL_OPS:
            weights.append(node.graph.tensor(node.inputs[1]).origin.id)
    return len(weights) == len(set(weights))
