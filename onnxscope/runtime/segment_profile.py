"""Times the segments of a run, with onnxruntime's profiler."""

import copy
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from types import MappingProxyType

from onnxscope.display import ProgressBar
from onnxscope.graph import Graph
from onnxscope.inputs import Value, type_of
from onnxscope.runtime.capture.segments import Segment, input_type
from onnxscope.runtime.options import Options
from onnxscope.runtime.profile import Profile
from onnxscope.runtime.store.replay import CapturedSlot, Recipe
from onnxscope.runtime.store.slots import Slot


def measure(graph: Graph, slots: Iterable[Slot], options: Options) -> Profile:
    """Run again, with the profiler on, the segments that made these values."""
    recipes = dict.fromkeys(s.recipe for s in slots if isinstance(s, CapturedSlot) and s.recipe)
    by_segment: dict[Segment, list[Recipe]] = {}
    for recipe in recipes:
        by_segment.setdefault(recipe.segment, []).append(recipe)
    microseconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    with ProgressBar("Profiling", len(by_segment), enabled=options.progress) as bar:
        for segment, executions in by_segment.items():
            microseconds.update(_time_segment(segment, executions))
            calls.update({node.id: len(executions) for node in segment.nodes})
            bar.done += 1
    seconds = {id: microseconds[id] / 1e6 for id in calls}
    return Profile(graph, MappingProxyType(seconds), MappingProxyType(dict(calls)))


def _time_segment(segment: Segment, executions: Sequence[Recipe]) -> Counter[str]:
    times = _kernel_times(segment, (recipe.input_values() for recipe in executions))
    # An op that onnxruntime expands shows only under other names, so time it alone.
    for node in [node for node in segment.nodes if node.id not in times]:
        for recipe in executions:
            given = recipe.input_values()
            values = dict(zip([tensor.id for tensor in segment.inputs], given, strict=True))
            values |= zip(segment.outputs, segment.execute(given)[0], strict=True)
            alone = Segment([node], segment.options, values.keys())
            alone.types = tuple(
                input_type(t, type_of(values[t.id], t.declared)) for t in alone.inputs
            )
            times.update(_kernel_times(alone, [[values[tensor.id] for tensor in alone.inputs]]))
    return times


def _kernel_times(segment: Segment, runs: Iterable[Sequence[Value]]) -> Counter[str]:
    profiled, remaining = copy.copy(segment), iter(runs)
    profiled.profile = True
    first = next(remaining)
    session = profiled.open(first)
    for values in itertools.chain(
        [first, first], remaining
    ):  # The first run pays for fresh memory.
        session.run(segment.feeds(values))
    times: Counter[str] = Counter()
    for kernels in session.kernel_times()[1:]:
        if segment.nodes[0].bodies:  # Its own event already covers those of its body.
            kernels = [
                kernel for kernel in kernels if segment.position_in(kernel[0]) == 0
            ] or kernels
        for name, duration in kernels:
            if (at := 0 if len(segment.nodes) == 1 else segment.position_in(name)) is not None:
                times[segment.nodes[at].id] += duration
    return times
