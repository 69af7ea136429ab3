"""Calls the runtime on a case, and says whether it went wrong and how."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from onnxscope.crosschecks.parts import Case, Cutter
from onnxscope.crosschecks.programs import Program, Reply
from onnxscope.crosschecks.rounding import exceeds_noise
from onnxscope.display import ProgressBar, join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import downstream
from onnxscope.runtime import Run, may_be_random
from onnxscope.verification import (
    FLOAT32,
    Array,
    Metrics,
    Precision,
    as_table,
    coarsest,
    incomparable,
    masked_tensors,
    measure,
    precision_of,
    precision_of_run,
)

# About ten faults, at the 40 calls that one may take. Past it, what was found is reported.
MOST_CALLS = 400
# After one hang, a part is given this many times as long as the slowest call that ended.
_PATIENCE, _LEAST_SECONDS = 8, 4.0
# The part that is reported as a hang has had this many times as long again.
_PATIENCE_TO_CONFIRM = 5
# Two messages are about one fault if this share of their words agree, names and numbers apart.
_ALIKE = 0.8
_TOKENS = re.compile(r"""[^\s"'`(),\[\]{}<>=]+""")


class CutShort(Exception):
    """The search cannot go on. The message says why."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """A reply, judged. It is true if something is wrong.

    `values` are the runtime's outputs, `wrong` those that rounding does not explain, and `noisy`
    those that are outside the tolerance although it does. All are by the tensor's id.
    """

    reply: Reply
    words: tuple[str, ...] = ()
    values: Mapping[str, Array] = field(default_factory=dict)
    wrong: Mapping[str, Metrics] = field(default_factory=dict)
    noisy: Mapping[str, Metrics] = field(default_factory=dict)

    @classmethod
    def of_wrong_values(cls) -> "Verdict":
        """One that every wrong result is like."""
        return cls(Reply("ran", 0.0), wrong={"": incomparable("")})

    def __bool__(self) -> bool:
        return self.reply.ending != "ran" or bool(self.wrong)

    @property
    def ran(self) -> bool:
        return self.reply.ending == "ran"

    def is_like(self, other: "Verdict", *, wrapped: bool = False) -> bool:
        """Whether both show the same fault. Cutting a part out can cause a refusal of its own.

        With `wrapped`, the other's message may say more: which Loop the node is in, or what else
        the runtime lacks.
        """
        if not (self and other) or self.reply.ending != other.reply.ending:
            return False
        # Damaged memory ends in one signal or another, with other last words each time.
        if self.reply.ending in ("ran", "hung") or (self.reply.signal and other.reply.signal):
            return True
        common = (Counter(self.words) & Counter(other.words)).total()
        most = len(self.words) if wrapped and self.words else max(len(self.words), len(other.words))
        shared = common / most if most else 1.0
        return self.reply.status == other.reply.status and shared >= _ALIKE


class Judge:
    """Counts the calls, and makes none twice. `lowered` is the dtype that the runtime computes in."""

    def __init__(self, program: Program, run: Run, timeout: float, bar: ProgressBar) -> None:
        self.program, self.run, self.timeout, self._bar = program, run, timeout, bar
        self.calls, self.most_calls = 0, MOST_CALLS
        self.lowered: str | None = None
        self.has_values = False
        self._replies: dict[object, Reply] = {}
        self._verdicts: dict[object, Verdict] = {}
        self._slowest, self._has_hung = 0.0, False
        self._masked = masked_tensors(run.graph)
        graph = run.graph
        self._names = {*graph.all_nodes, *graph.all_tensors}
        self._names |= {node.label for node in graph.walk()}
        self._names -= {node.op_type for node in graph.walk()}

    def precision(self, case: Case, cutter: Cutter) -> Precision:
        """The coarsest that the case computes in."""
        ids = (id for node in case.nodes for id in (*node.reads, *node.outputs))
        dtypes = {self.lowered, *(cutter.type(id).dtype for id in ids if cutter.has_value(id))}
        has_bodies = any(node.bodies for node in case.nodes)
        inside = precision_of_run(self.run) if has_bodies else FLOAT32
        return coarsest(FLOAT32, inside, *map(precision_of, dtypes))

    @property
    def seconds(self) -> float:
        """The time limit of the next call."""
        if not (self._has_hung and self._slowest):
            return self.timeout
        return min(self.timeout, max(_LEAST_SECONDS, _PATIENCE * self._slowest))

    def still_hangs(self, case: Case, cutter: Cutter) -> Verdict | None:
        """The verdict on a case that seemed to hang, given longer. None if it was only slow."""
        reply, longer = self._replies[case.key], _PATIENCE_TO_CONFIRM * self.seconds
        if reply.seconds < self.timeout:
            reply = self._replies[case.key] = self.call(case, min(self.timeout, longer))
        return self.judged(reply, case, cutter) if reply.ending == "hung" else None

    def call(self, case: Case, seconds: float) -> Reply:
        if self.calls >= self.most_calls:
            raise CutShort(f"it reached its limit of {self.calls} calls")
        self._bar.done = self.calls = self.calls + 1
        reply = self.program.call(case.given, case.feeds, seconds)
        self._has_hung |= reply.ending == "hung"
        self._slowest = max(self._slowest, 0.0 if reply.ending == "hung" else reply.seconds)
        return reply

    def verdict(self, case: Case, cutter: Cutter, *, keep: bool = True) -> Verdict:
        """Without `keep`, the reply is neither remembered nor measured: it holds every tensor."""
        if not keep:
            return self.judged(self.call(case, self.seconds), case, cutter, measured=False)
        if case.key not in self._replies:
            self._replies[case.key] = self.call(case, self.seconds)
        if (key := (case.key, self.lowered)) not in self._verdicts:
            self._verdicts[key] = self.judged(self._replies[case.key], case, cutter)
        return self._verdicts[key]

    def judged(self, reply: Reply, case: Case, cutter: Cutter, *, measured: bool = True) -> Verdict:
        if reply.ending != "ran":
            return Verdict(reply, self._words(reply.message))
        values = self._values(reply, case, cutter)
        members = {*case.nodes, *(n for node in case.nodes for n in _inner_nodes(node))}
        drawn = [id for node in members if may_be_random(node) for id in node.outputs if id]
        precision = self.precision(case, cutter)
        random = set(downstream(cutter.graph, drawn, lambda node, _: node in members))
        metrics = {
            id: measure(value, cutter.value(id), precision=precision, masks=id in self._masked)
            for id, value in values.items()
            if measured and id not in random
        }
        outside = {id: found for id, found in metrics.items() if not found.match}
        wrong = exceeds_noise(case, cutter, outside, self.lowered) if outside else {}
        noisy = {id: found for id, found in outside.items() if id not in wrong}
        return Verdict(reply, (), values, wrong, noisy)

    def _values(self, reply: Reply, case: Case, cutter: Cutter) -> dict[str, Array]:
        if reply.outputs is None:
            return {}
        # `np.savez(path, *results)` numbers them, and not every runtime keeps their names.
        numbered = {f"arr_{at}": tensor.name for at, tensor in enumerate(case.graph.outputs)}
        is_numbered = reply.outputs.keys() <= numbered.keys() - numbered.values()
        written = {numbered[key] if is_numbered else key: v for key, v in reply.outputs.items()}
        values = {id: written[name] for name, id in case.ids.items() if name in written}
        if case.ids and written and written.keys().isdisjoint(numbered.values()):
            raise OnnxscopeError(
                f"{self.program.name} wrote {join_words(map(repr, reply.outputs))}, but the "
                f"model's outputs are {join_words(map(repr, case.ids))}. Write them by name, "
                "or in order with `np.savez(path, *outputs)`."
            )
        self.has_values |= bool(values)
        for id, value in values.items():
            dtype = as_table(cutter.value(id)).dtype
            if is_float(value.dtype) and is_float(dtype):  # Its width alone is no difference.
                with np.errstate(over="ignore"):
                    values[id] = value.astype(dtype, copy=False)
        return values

    def _words(self, message: str) -> tuple[str, ...]:
        tokens = (token.strip(".:;") for token in _TOKENS.findall(message))
        plain = (token for token in tokens if token not in self._names and "/" not in token)
        return tuple(token for token in plain if re.fullmatch(r"[^\W\d]+", token))


def _inner_nodes(node: Node) -> list[Node]:
    return [inner for body in node.bodies.values() for inner in body.walk()]
