"""The search: find a fault, put onnxruntime's values in its place, and carry on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from onnxscope.comparison import Blame, blame_against
from onnxscope.crosschecks.faults import Fault, Subject
from onnxscope.crosschecks.interface import (
    comes_of_the_cut,
    interface_faults,
    passes_through_owners,
)
from onnxscope.crosschecks.judging import CutShort, Judge, Verdict
from onnxscope.crosschecks.parts import Cutter, Form, Part
from onnxscope.crosschecks.reduction import Reducer, first_true
from onnxscope.crosschecks.repeats import add_repeats, place_like
from onnxscope.crosschecks.suspects import is_beyond_rounding, lower_precision
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Node
from onnxscope.runtime import Run, may_be_random
from onnxscope.verification import Array

# One fault may take 40 calls. Its repeats get what the search and the repairs leave of that.
_CALLS_WITH_REPEATS, _LEAST_FOR_REPEATS = 33, 4
# Guesses that did not hold cost calls, so after these few the graph is halved instead.
_MOST_NAMED, _MOST_UNCONFIRMED = 2, 3
_MOST_ITERATIONS = 8  # Each takes a call.
_COPIES_HELD = 2  # Of exposed tensors: as they were read, and as the comparison keeps them.


@dataclass
class Outcome:
    """All that the search learns. `values` are the runtime's, by address, and `blames` its errors.

    `whole` is the verdict on the model as it is. `cut_short` says why the search ended early,
    and `is_static` that dynamic dims were given up on the way. The `untried` nodes have a tensor
    that the runtime does not take as an input or an output.
    """

    whole: Verdict
    faults: list[Fault] = field(default_factory=list)
    values: dict[str, Array] = field(default_factory=dict)
    blames: Sequence[Blame] = ()
    untried: list[Node] = field(default_factory=list)
    has_own_errors: bool = False
    is_static: bool = False
    cut_short: str | None = None


def search_model(judge: Judge, cutter: Cutter) -> Outcome:
    """Find every fault. What was found stays if the search is cut short."""
    whole = cutter.whole()
    verdict = judge.verdict(whole, cutter)
    outcome = Outcome(verdict, values=dict(verdict.values))
    search = _Search(judge, cutter, outcome, outcome.faults)
    if not verdict.ran:
        for fault in interface_faults(judge, cutter):
            outcome.faults.append(fault)
            if fault.subject == "dims":
                search.form, outcome.is_static = Form.STATIC, True
            if fault.subject == "opset" and fault.edits[0] not in cutter.edits:
                outcome.cut_short = "its nodes cannot be tried until it is converted"
                return outcome
    are_nodes_sound = False
    try:
        are_nodes_sound = search.run(None if outcome.faults else verdict)
    except CutShort as reason:
        outcome.cut_short = str(reason)
    outcome.whole = verdict = judge.verdict(whole, cutter)  # Its precision may be known by now.
    if verdict and not outcome.faults:
        subject: Subject = "file" if are_nodes_sound else "model"
        outcome.faults.append(Fault(cutter, whole, verdict, subject=subject))
    elif not (are_nodes_sound or outcome.cut_short):
        outcome.cut_short = "the other nodes still go wrong together, but no few of them do"
    return outcome


class _Search:
    """The search of one graph: the model's own, or a subgraph at one iteration."""

    def __init__(self, judge: Judge, cutter: Cutter, outcome: Outcome, faults: list[Fault]) -> None:
        self._judge, self._cutter, self._outcome, self._faults = judge, cutter, outcome, faults
        self.form = Form.STATIC if outcome.is_static else Form.DECLARED
        self._sound_to = -1  # The position of a node up to which the graph is known to work.
        self._exposed: set[tuple[Node, ...]] = set()
        self._states: set[object] = set()
        self._start = 0  # The calls made before the fault at hand.

    def run(self, verdict: Verdict | None = None) -> bool:
        """Whether what is left in the end is sound. `verdict` is the whole graph's, if known."""
        while nodes := self._remaining():
            verdict = self._verdict(nodes) if verdict is None else verdict
            if verdict:
                self._locate(nodes, verdict)
                if not self._has_moved(nodes):
                    return False
            elif not (verdict.noisy and self._look_inside(nodes)):
                random = [node for node in nodes if _draws(node)] if verdict.values else []
                if not random:
                    break
                self._cutter.replaced.update(random)  # Now what follows them can be judged.
            verdict = None
        return True

    def _has_moved(self, nodes: Sequence[Node]) -> bool:
        """Whether the last round changed anything. If not, the next would only repeat it."""
        state = tuple(nodes), tuple(self._remaining()), self.form, self._judge.lowered
        is_new = state not in self._states
        self._states.add(state)
        return is_new

    def _remaining(self) -> list[Node]:
        return [node for node in self._cutter.nodes if node not in self._cutter.replaced]

    def _verdict(self, nodes: Sequence[Node]) -> Verdict:
        case = self._cutter.cut(Part(frozenset(nodes), self.form))
        return self._judge.verdict(case, self._cutter)

    def _reducer(self, target: Verdict) -> Reducer:
        return Reducer(self._judge, self._cutter, target, self.form)

    def _locate(self, nodes: Sequence[Node], verdict: Verdict) -> None:
        if verdict.ran and self._look_inside(nodes):
            return None
        for node in _named_in(verdict.reply.message, nodes):
            if fault := self._reducer(verdict).alone(node):
                return self._accept(fault)
        position = self._cutter.position

        def shows(length: int) -> bool:
            found = self._verdict(nodes[:length])
            if not found:
                self._sound_to = max(self._sound_to, position[nodes[length - 1]])
            # A wrong value may be what a later node fails on. Another failure may come of the cut.
            return bool(found.wrong) or found.is_like(verdict, wrapped=True)

        sound = sum(position[node] <= self._sound_to for node in nodes[:-1])
        length = first_true(sound, len(nodes), shows)
        # An earlier failure comes first, since the message may only be a consequence of it.
        if length - 1 > sound and self._verdict(nodes[: length - 1]):
            sound = sum(position[node] <= self._sound_to for node in nodes[: length - 2])
            length = first_true(sound, length - 1, lambda n: bool(self._verdict(nodes[:n])))
        prefix = nodes[:length]
        found = self._verdict(prefix)
        if found.wrong and not verdict.ran and self._look_inside(prefix):
            return None
        if found and (fault := self._reducer(found).within(prefix)):
            self._accept(fault)
        return None

    def _look_inside(self, nodes: Sequence[Node]) -> bool:
        """Whether it helped to expose every tensor. The runtime holds them all at once."""
        budget, stretches = self._cutter.run.options.budget(), dict[int, list[Node]]()
        for node, total in zip(nodes, accumulate(map(self._cutter.bytes_made, nodes)), strict=True):
            stretches.setdefault(total // max(budget // _COPIES_HELD, 1), []).append(node)
        helped = [self._expose(stretch) for stretch in stretches.values()]
        return any(helped)

    def _expose(self, nodes: Sequence[Node]) -> bool:
        """Rerun each node in onnxruntime on the runtime's own inputs, and confirm those that differ."""
        cutter, judge, outcome = self._cutter, self._judge, self._outcome
        if tuple(nodes) in self._exposed:
            return False
        self._exposed.add(tuple(nodes))
        made = frozenset(id for node in nodes for id in node.outputs if cutter.travels(id))
        case = cutter.cut(Part(frozenset(nodes), self.form, exposed=made))
        exposed = judge.verdict(case, cutter, keep=False)
        if not exposed.values:
            return False
        given = {id: cutter.value(id) for n in nodes for id in n.reads if self._is_fed(id, made)}
        theirs = {self._key(id): value for id, value in exposed.values.items()}
        known = {**{self._key(id): value for id, value in given.items()}, **theirs}
        blames, broken = blame_against(cutter.run, known)
        members = {node.id for node in nodes if not _draws(node)}
        blames = [blame for blame in blames if not members.isdisjoint(blame.nodes[-1:])]
        if not outcome.has_own_errors:
            outcome.values, outcome.blames = {**theirs, **outcome.values}, blames
            outcome.has_own_errors = True
        was_lowered = judge.lowered
        judge.lowered = was_lowered or lower_precision(cutter, nodes, blames, exposed.values)
        wrong = {b.nodes[-1] for b in blames if is_beyond_rounding(cutter, b, judge.lowered)}
        suspects = [node for node in nodes if node.id in wrong and broken.isdisjoint(node.reads)]
        return self._confirm(suspects, nodes) or judge.lowered != was_lowered

    def _confirm(self, suspects: Sequence[Node], nodes: Sequence[Node]) -> bool:
        """Show each kind of suspect wrong on its true inputs, in the runtime."""
        cutter, cleared, confirmed = self._cutter, set[object](), False
        target = Verdict.of_wrong_values()
        for node in suspects:
            if node in cutter.replaced or node.op in cleared or len(cleared) >= _MOST_UNCONFIRMED:
                continue
            context = [n for n in nodes[: nodes.index(node) + 1] if n not in cutter.replaced]
            if fault := self._reducer(target).within(context):
                others = (n for n in suspects if n not in cutter.replaced and n not in fault.nodes)
                fault.repeats += filter(None, (place_like(fault, other) for other in others))
                self._accept(fault, find_repeats=False)
                confirmed = True
            else:
                cleared.add(node.op)
        return confirmed

    def _accept(self, fault: Fault, *, find_repeats: bool = True) -> None:
        cutter, judge = self._cutter, self._judge
        if (
            fault.form >= Form.DYNAMIC
            and not fault.verdict.ran
            and cutter.stored_sizes(fault.nodes)
        ):
            # A size that we made a constant clashes with the dynamic dims around it.
            self.form, self._outcome.is_static = Form.STATIC, True
            return
        if fault.verdict.reply.ending == "hung":
            if (confirmed := judge.still_hangs(fault.case, cutter)) is None:
                raise CutShort("a part that seemed to hang was only slow; try a longer --timeout")
            fault.verdict = confirmed
        is_new = not (fault.verdict.ran or fault.verdict.is_like(self._outcome.whole, wrapped=True))
        if is_new and comes_of_the_cut(fault, judge):
            self._outcome.untried += fault.nodes[-1:]
            self._replace(fault.nodes[-1:])
            return
        if not fault.is_minimal:
            self._add(fault)
            raise CutShort("a fault needs too many nodes to get past it")
        last = fault.nodes[-1]
        self._replace([last])
        alike = [node for node in self._remaining() if node.op == last.op]
        if find_repeats and alike and self._verdict(self._remaining()):
            calls = max(_LEAST_FOR_REPEATS, _CALLS_WITH_REPEATS - (judge.calls - self._start))
            add_repeats(fault, alike, judge, calls)
        self._replace([place[-1] for place in fault.repeats])
        # A runtime that reasons with dims would now fail on ties that only our cut has broken.
        if fault.form >= Form.DYNAMIC and not fault.verdict.ran and cutter.loses_formulas(last):
            self.form, self._outcome.is_static = Form.STATIC, True
        self._outcome.values |= {self._key(id): v for id, v in fault.verdict.values.items()}
        self._add(fault)
        if len(fault.nodes) == 1 and last.bodies and fault in self._faults:
            self._enter(fault)
        self._start = judge.calls

    def _add(self, fault: Fault) -> None:
        if known := next((other for other in self._faults if other.is_same_as(fault)), None):
            known.repeats += [place for place in fault.places if place not in known.places]
            known.presumed += fault.presumed
        else:
            self._faults.append(fault)

    def _enter(self, outer: Fault) -> None:
        """Search the subgraphs of each faulty If, Loop, Scan or call. What is found there clears it."""
        cleared = []
        for (owner,) in outer.places:
            inner: list[Fault] = []
            for cutter in self._bodies(owner):
                if not inner or not cutter.iterations:
                    inner += self._faults_inside(cutter, outer.verdict)
            # An importer reads both branches, so a refusal may come of the one that did not run.
            untaken = [] if inner or outer.verdict.ran else self._untaken_branch(owner)
            for cutter in untaken:
                found = self._faults_inside(cutter, outer.verdict)
                inner += (f for f in found if f.verdict.is_like(outer.verdict, wrapped=True))
            if not inner and owner.standard_op in ("If", "Loop", "Scan"):
                inner = self._faults_while_nested(
                    [*self._bodies(owner), *untaken], owner, outer.verdict
                )
            if not inner and outer.verdict.ran:
                inner = self._faults_in_between(owner, outer.verdict)
            for fault in inner:
                self._add(fault)
            if not any(fault.verdict.is_like(outer.verdict, wrapped=True) for fault in inner):
                break
            cleared.append(owner)
        if len(cleared) == len(outer.places):
            self._faults.remove(outer)
        elif cleared:  # The others are met again, each with a reproduction of its own.
            self._faults.remove(outer)
            self._cutter.replaced -= {place[-1] for place in outer.places[len(cleared) :]}
            self._sound_to = -1

    def _faults_inside(self, cutter: Cutter, outer: Verdict) -> list[Fault]:
        """Cut out, a subgraph's dynamic dims lose their ties, so they count only to explain `outer`."""
        found: list[Fault] = []
        plain = _Search(self._judge, cutter, self._outcome, found)
        fullest, plain.form = plain.form, Form.STATIC
        plain.run()
        if fullest > Form.STATIC and not any(f.verdict.is_like(outer, wrapped=True) for f in found):
            more: list[Fault] = []
            full = _Search(self._judge, cutter, self._outcome, more)
            if (nodes := full._remaining()) and full._verdict(nodes).is_like(outer, wrapped=True):
                full.run()
            found += (fault for fault in more if fault.verdict.is_like(outer, wrapped=True))
        return found

    def _faults_in_between(self, owner: Node, outer: Verdict) -> list[Fault]:
        """A node may be wrong only for some values, which the first and last iterations lack."""
        for cutter in self._bodies(owner, _MOST_ITERATIONS):
            if found := self._faults_inside(cutter, outer):
                return found
        return []

    def _faults_while_nested(
        self, cutters: Sequence[Cutter], owner: Node, outer: Verdict
    ) -> list[Fault]:
        """A runtime may run a subgraph by other code, so each part is put back into one."""
        found: list[Fault] = []
        for cutter in cutters:
            cutter.owners = (owner.op_type, *cutter.owners)
            nested = _Search(self._judge, cutter, self._outcome, found)
            nested.form = Form.STATIC
            ends = (id for node in cutter.nodes for id in node.outputs if id)
            if found or not all(map(cutter.travels, ends)):
                continue
            if not passes_through_owners(self._judge, cutter):
                break
            if nested._verdict(cutter.nodes).is_like(outer, wrapped=True):
                nested.run()
        return [fault for fault in found if fault.verdict.is_like(outer, wrapped=True)]

    def _bodies(self, owner: Node, most: int = 2, run: Run | None = None) -> Iterator[Cutter]:
        """Each subgraph that ran. Of a loop, `most` iterations from the first to the last."""
        run, around = run or self._cutter.run, self._cutter.iterations
        for body in owner.bodies.values():
            made = (id for node in body.nodes if not node.is_constant for id in node.outputs if id)
            seen = run.iterations(first) if (first := next(made, None)) else ()
            here = [at for at in seen if at[: len(around)] == around]
            spread = (here[n * (len(here) - 1) // (most - 1)] for n in range(most if here else 0))
            for iterations in dict.fromkeys(spread):
                yield self._cutter.inside(body, iterations, run)

    def _untaken_branch(self, owner: Node) -> list[Cutter]:
        """The other branch of an If, as far as onnxruntime runs it on the values that there are."""
        cutter = self._cutter
        if owner.standard_op != "If":
            return []
        condition = cutter.graph.tensor(owner.inputs[0]).at(cutter.iterations)
        taken = {inner.graph for inner in self._bodies(owner)}
        try:
            run = cutter.run.override({condition: np.asarray(~cutter.run[condition])})
        except OnnxscopeError:
            return []
        others = [inner for inner in self._bodies(owner, run=run) if inner.graph not in taken]
        for inner in others:
            inner.nodes = [n for n in inner.nodes if any(map(inner.has_value, n.outputs))]
        return others

    def _replace(self, nodes: Sequence[Node]) -> None:
        self._cutter.replaced.update(tied for node in nodes for tied in self._cutter.tied(node))

    def _is_fed(self, id: str, made: frozenset[str]) -> bool:
        is_computed = self._cutter.graph.tensor(id).kind == "computed"
        return id not in made and is_computed and self._cutter.travels(id)

    def _key(self, id: str) -> str:
        return str(self._cutter.graph.tensor(id).at(self._cutter.iterations))


def _draws(node: Node) -> bool:
    return may_be_random(node) or any(
        _draws(n) for body in node.bodies.values() for n in body.nodes
    )


def _named_in(message: str, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that a message may mean, by name or else by op. It is a guess that saves calls."""
    words = {word.rstrip(".:") for word in re.split(r"""[\s"'`(),;\[\]{}<>=]+""", message)}
    named = [node for node in nodes if len(node.name) > 1 and node.name in words]
    by_op = {node.op: node for node in reversed(nodes) if node.op_type in words}
    return (named or list(by_op.values()))[:_MOST_NAMED]
