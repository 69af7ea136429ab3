"""From a node at which things go wrong to the fewest nodes that show it, and what they need."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from onnxscope.crosschecks.faults import Fault
from onnxscope.crosschecks.judging import Judge, Verdict
from onnxscope.crosschecks.parts import Cutter, Form, Part
from onnxscope.graph import Node
from onnxscope.graph.analysis import reachable

# A fault that needs many nodes, such as a limit on their number, would take calls without end.
_MOST_CALLS = 48
_MOST_CONSTANTS_TRIED = 3


def first_true(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """A number that `holds` and follows one that does not. `low` does not hold, and `high` does."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


class Reducer:
    """Looks for parts that go wrong as the `target` did. `form` is the fullest that it may use."""

    def __init__(self, judge: Judge, cutter: Cutter, target: Verdict, form: Form) -> None:
        self._judge, self._cutter, self._target, self._form = judge, cutter, target, form
        self._last_call, self._closed = judge.calls + _MOST_CALLS, False

    def alone(self, node: Node) -> Fault | None:
        """The fault, if this node shows it with no other."""
        nodes = frozenset([node])
        if self._shows(Part(nodes, Form.STATIC)) or self._show(nodes):
            return self._described(nodes)
        return None

    def within(self, context: Sequence[Node]) -> Fault | None:
        """The fault in these nodes, which is likely to need the last. None if they do not show it."""
        if fault := self.alone(context[-1]):
            return fault
        if not self._show(context):
            return None
        nodes, is_minimal = self._grown(context)
        rest = self._cutter.ordered(nodes)[:-1]
        if not is_minimal:
            part = Part(nodes, self._form, closed=self._closed)
            return Fault(
                self._cutter, self._cutter.cut(part), self._verdict(part), part, is_minimal=False
            )
        # The last node may only make a wrong value plain, or keep a tensor from being an output.
        was_closed, self._closed = self._closed, True
        if rest and self._show(rest):
            return self.within(rest)
        self._closed = was_closed
        return self._described(nodes)

    def _grown(self, context: Sequence[Node]) -> tuple[frozenset[Node], bool]:
        """Add nodes, nearest first, until it shows. The last one added is needed; then start over."""
        members = set(context)
        above = reachable(
            context[-1:], lambda n: [m for m in self._cutter.makers(n) if m in members]
        )
        candidates = list(dict.fromkeys([*above, *reversed(context)]))[1:]
        needed = [context[-1]]
        while candidates and not self._show(needed):
            if self._judge.calls >= self._last_call:
                return frozenset([*needed, *candidates]), False

            def holds(number: int, others: Sequence[Node] = candidates) -> bool:
                return self._show([*needed, *others[:number]])

            # A runtime fuses neighbors, so a few nodes are tried before the rest is halved.
            low, high = 0, len(candidates)
            for number in (n for n in (2, 6) if n < high):
                if holds(number):
                    high = number
                    break
                low = number
            enough = first_true(low, high, holds)
            needed.append(candidates[enough - 1])
            candidates = candidates[: enough - 1]
        return frozenset(needed), True

    def _described(self, nodes: frozenset[Node]) -> Fault:
        """Take away one thing at a time, to learn what the fault needs."""
        cutter = self._cutter
        *plainer, fullest = (Part(nodes, f, closed=self._closed) for f in Form if f <= self._form)
        part = next(filter(self._shows, plainer), fullest)
        # Without Constant nodes, the parts are the same model and no call is made.
        part = next(filter(self._shows, [replace(part, keeps_constants=False)]), part)
        reads = list(
            dict.fromkeys(id for node in cutter.ordered(nodes) for id in node.inputs if id)
        )
        made = {id for node in nodes for id in node.outputs}
        case = cutter.cut(part)
        between = [id for id in reads if id in made and id not in case.ids.values()]
        between = list(filter(cutter.travels, between))
        if between and self._verdict(replace(part, exposed=frozenset(between))):
            between = []
        constants = [id for id in reads if id not in made and cutter.is_constant(id)]
        constants = list(filter(cutter.travels, constants))

        def is_gone_without(ids: Iterable[str]) -> bool:
            return not self._verdict(replace(part, loosened=frozenset(ids)))

        if constants and not is_gone_without(constants):
            constants = []
        elif len(constants) <= _MOST_CONSTANTS_TRIED:
            constants = next(([id] for id in constants if is_gone_without([id])), constants)
        verdict = self._verdict(part)
        return Fault(cutter, case, verdict, part, None, tuple(constants), tuple(between))

    def _show(self, nodes: Iterable[Node]) -> bool:
        return self._shows(Part(frozenset(nodes), self._form, closed=self._closed))

    def _shows(self, part: Part) -> bool:
        return self._verdict(part).is_like(self._target, wrapped=True)

    def _verdict(self, part: Part) -> Verdict:
        return self._judge.verdict(self._cutter.cut(part), self._cutter)
