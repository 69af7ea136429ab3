"""If, Loop, Scan and function calls.

A symbol born inside a body means nothing outside it, so the owner's output gets one of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from onnxscope.graph import FUNCTION_BODY
from onnxscope.graph.analysis import wiring_of
from onnxscope.shapes.algebra import (
    Dim,
    Expr,
    Symbol,
    lower,
    maximum,
    of_atom,
    select,
    symbols_of,
)
from onnxscope.shapes.algebra.reals import Ratio
from onnxscope.shapes.facts import Facts, common_element
from onnxscope.shapes.step import Step, UndecidedError, rule

_MOST_TRIALS = 8
_ENDLESS = 2**31 - 1


class _Exit:
    """Restates what left a body in terms that hold outside it."""

    def __init__(self, step: Step) -> None:
        self.step, self.symbols = step, step.inference.symbols
        self.outer = set(self.symbols.entries)
        self.named: dict[Dim, Dim] = {}

    def inner(self, dim: Any) -> list[Symbol]:
        parts = (dim.over, dim.under) if isinstance(dim, Ratio) else (dim,)
        return [symbol for symbol in symbols_of(*parts) if symbol.name not in self.outer]

    def restate(self, facts: Facts, output: int) -> Facts:
        if facts.kind != "tensor":
            return self.blank(facts)
        if facts.shape is None:
            return facts
        shape = tuple(self._dim(dim, output, axis) for axis, dim in enumerate(facts.shape))
        values = facts.values and tuple(None if self.inner(v) else v for v in facts.values)
        span = None if any(map(self.inner, facts.span or ())) else facts.span
        return Facts(facts.dtype, shape, values, span)

    def blank(self, facts: Facts) -> Facts:
        """A container has no axis that could hold a symbol, so its inner dims become None."""
        if not any(map(self.inner, facts.dims())) and facts.values is None and not facts.items:
            return facts
        shape: Any = facts.shape and tuple(None if self.inner(d) else d for d in facts.shape)
        keeps_items = facts.items is not None and not any(map(self.inner, facts.dims()))
        return Facts(
            facts.dtype,
            shape,
            kind=facts.kind,
            element=facts.element and self.blank(facts.element),
            items=tuple(map(self.blank, facts.items or ())) if keeps_items else None,
            length=None if self.inner(facts.length) else facts.length,
        )

    def _dim(self, dim: Any, output: int, axis: int) -> Dim:
        if dim is None:
            return self.step.from_data(axis, output)
        if not self.inner(dim):
            return dim
        if dim not in self.named:
            entries = [self.symbols.entries.get(symbol.name) for symbol in self.inner(dim)]
            gap = next((e for e in entries if e and e.origin == "no_rule"), None)
            if gap:
                self.step.inference.gaps[self.step.node.id] = f"inside it, {gap.reason}"
            self.named[dim] = self.step.inference.new_dim(
                self.step.node,
                output,
                axis,
                "no_rule" if gap else "data",
                least=int(lower(dim) > 0),
            )
        return self.named[dim]

    def all(self, results: Sequence[Facts]) -> list[Facts]:
        pairs = enumerate(zip(self.step.node.outputs, results, strict=False))
        return [self.restate(facts, at) if id else Facts() for at, (id, facts) in pairs]


def call(step: Step) -> list[Facts]:
    leaving = _Exit(step)
    return leaving.all(step.inference.walk(step.node.bodies[FUNCTION_BODY], step.inputs))


@rule("If")
def _if(step: Step) -> list[Facts]:
    inference, bodies, condition = step.inference, step.node.bodies, step.scalar(0)
    leaving = _Exit(step)
    assumed = inference.assumed_branches.get(step.node.id)
    if assumed and not isinstance(condition, int):
        condition = int(assumed == "then_branch")
    if isinstance(condition, int):
        taken, idle = ("then_branch", "else_branch")[:: 1 if condition else -1]
        recorded = len(inference.constraints)
        with inference.perhaps():
            inference.walk(bodies[idle], ())
        del inference.constraints[recorded:]
        inference.branches[step.node.id] = taken
        return leaving.all(inference.walk(bodies[taken], ()))
    inference.branches.pop(step.node.id, None)
    with inference.perhaps():
        first, second = (
            inference.walk(bodies[name], ()) for name in ("then_branch", "else_branch")
        )
    # A condition that is not known is an inner symbol, so outputs that differ alike share a dim.
    condition = of_atom(Symbol("#condition")) if condition is None else condition
    results = [_either(*pair, condition) for pair in zip(first, second, strict=True)]
    ranks = [(one.shape, other.shape) for one, other in zip(first, second, strict=True)]
    if any(a is not None and b is not None and len(a) != len(b) for a, b in ranks):
        inference.gaps[step.node.id] = "its branches give different ranks"
    return leaving.all(results)


def _either(one: Facts, other: Facts, condition: Any) -> Facts:
    if one.kind != "tensor" or other.kind != "tensor":
        return _widened(one, other)
    merged = common_element([one, other])
    if merged.shape is None or one.shape is None or other.shape is None:
        return merged

    def choose(first: Any, second: Any) -> Any:
        if first == second:
            return first
        are_dims = isinstance(first, int | Expr) and isinstance(second, int | Expr)
        return select(condition, first, second) if are_dims else None

    shape = tuple(map(choose, one.shape, other.shape))
    has_values = one.values is not None and other.values is not None and one.shape == other.shape
    values = tuple(map(choose, one.values or (), other.values or ())) if has_values else None
    return Facts(merged.dtype, shape, values)


def _widened(before: Facts, after: Facts) -> Facts:
    """What is true of both."""
    if before.kind == after.kind == "tensor":
        return common_element([before, after])
    if before.kind != after.kind:
        wrapped = [f.element or Facts() if f.kind == "optional" else f for f in (before, after)]
        is_alike = wrapped[0].kind == wrapped[1].kind
        return Facts(kind="optional", element=_widened(*wrapped)) if is_alike else Facts()
    elements = [f.element or Facts() for f in (before, after) if f.length != 0]
    element = _widened(elements[0], elements[-1]) if elements else before.element
    length = before.length if before.length == after.length else None
    return Facts(before.dtype, kind=before.kind, element=element, length=length)


@rule("Loop")
def _loop(step: Step) -> list[Facts]:
    body, leaving = step.node.bodies["body"], _Exit(step)
    initial, most, goes_on = step.inputs[2:], step.scalar(0), step.scalar(1, 1)
    most = None if isinstance(most, int) and most >= _ENDLESS else most

    def once(carried: Sequence[Facts]) -> list[Facts]:
        # Inside the body, the condition is true.
        fed = [
            Facts("int64", _shape_of(step, 0)),
            Facts("bool", _shape_of(step, 1), (1,)),
            *carried,
        ]
        return step.inference.walk(body, fed)

    entering, results = _settle(step, initial, once)
    never_stops_early = goes_on == 1 and results[0].values == (1,)
    trips = maximum(most, 0) if most is not None and never_stops_early else None
    finals = [
        _after_loop(leaving, *states, trips)
        for states in zip(initial, entering, results[1:], strict=False)
    ]
    count = of_atom(Symbol("#trips")) if trips is None else trips
    for each in results[1 + len(initial) :]:
        finals.append(Facts(each.dtype, None if each.shape is None else (count, *each.shape)))
    return leaving.all(finals)


def _shape_of(step: Step, position: int) -> Any:
    """onnxruntime gives the counter and the condition the rank that the body declares."""
    declared = step.node.bodies["body"].inputs[position].declared
    return (1,) if declared and declared.shape else ()


def _settle(
    step: Step, initial: Sequence[Facts], once: Callable[[Sequence[Facts]], list[Facts]]
) -> tuple[list[Facts], list[Facts]]:
    """Widen the facts of the loop-carried values until they hold in every iteration.

    Returns those facts, and the facts of the subgraph's outputs.
    """
    inference, body = step.inference, step.node.bodies["body"]
    first_input, first_output = wiring_of(body).first_carried
    general = [_widened(facts, facts) for facts in initial]
    for _ in range(_MOST_TRIALS):
        mark = inference.mark()
        with inference.perhaps():
            pairs = zip(general, body.inputs[first_input:], strict=False)
            entering = [_with_symbols(step, facts, tensor.id) for facts, tensor in pairs]
            results = once(entering)
        wider = [_widened(*pair) for pair in zip(general, results[first_output:], strict=False)]
        if all(map(_says_the_same, general, wider)):
            return entering, results
        general = wider
        inference.rewind(mark)
    raise UndecidedError("what it carries does not settle")


def _says_the_same(one: Facts, other: Facts) -> bool:
    return one.to_type() == other.to_type() and one.length == other.length


def _with_symbols(step: Step, facts: Facts, id: str) -> Facts:
    def varying(axis: int) -> Dim:
        place = {"tensor": id, "axis": axis, "node": step.node.id}
        return step.inference.symbols.add("n_carried", 0, origin="data", **place)

    if facts.kind == "sequence" and facts.length is None:
        return replace(facts, length=of_atom(Symbol("#length")))
    if facts.shape is None:
        return facts
    return replace(
        facts, shape=tuple(varying(at) if d is None else d for at, d in enumerate(facts.shape))
    )


def _after_loop(
    leaving: _Exit, initial: Facts, entering: Facts, result: Facts, trips: Any
) -> Facts:
    def final(first: Any, before: Any, after: Any) -> Any:
        if not leaving.inner(before):
            return before
        if trips is None or first is None or after is None:
            return before
        if not leaving.inner(after - before):
            return first + (after - before) * trips
        return after if not leaving.inner(after) and lower(trips) >= 1 else before

    if entering.kind == "sequence":
        return replace(entering, length=final(initial.length, entering.length, result.length))
    if entering.shape is None:
        leaving.step.inference.gaps[leaving.step.node.id] = (
            "the rank of what it carries is not fixed"
        )
        return entering
    shape = map(final, initial.shape or (), entering.shape, result.shape or ())
    return Facts(entering.dtype, tuple(shape))


@rule("Scan")
def _scan(step: Step) -> list[Facts]:
    if step.opset < 9:
        raise UndecidedError("there is no shape rule for Scan before opset 9")
    leaving, wiring = _Exit(step), wiring_of(step.node.bodies["body"])
    states, slices, lengths = len(wiring.initial), [], []
    for at, (axis, _) in enumerate(wiring.scan_axes("input"), states):
        shape = step.ranked(at, 1)
        axis = step.axis(axis, len(shape))
        lengths.append(step.side(at, axis))
        step.same(lengths[0], lengths[-1], "scanned length")
        slices.append(Facts(step.inputs[at].dtype, (*shape[:axis], *shape[axis + 1 :])))

    def once(carried: Sequence[Facts]) -> list[Facts]:
        return step.inference.walk(wiring.subgraph, [*carried, *slices])

    finals, results = _settle(step, step.inputs[:states], once)
    for each, (axis, _) in zip(results[states:], wiring.scan_axes("output"), strict=True):
        stacked = list(each.shape or ())
        stacked.insert(axis % (len(stacked) + 1), lengths[0].dim)
        finals.append(Facts(each.dtype, None if each.shape is None else tuple(stacked)))
    return leaving.all(finals)


@rule("SequenceMap")
def _sequence_map(step: Step) -> list[Facts]:
    leaving, body = _Exit(step), step.node.bodies["body"]
    items = [
        facts.element or Facts() if facts.kind == "sequence" else facts for facts in step.inputs
    ]
    with step.inference.perhaps():
        fed = [
            _with_symbols(step, f, tensor.id) for f, tensor in zip(items, body.inputs, strict=True)
        ]
        results = step.inference.walk(body, fed)
    length = step.inputs[0].length
    return leaving.all([Facts(kind="sequence", element=each, length=length) for each in results])
