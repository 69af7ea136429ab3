"""Matches the calls of a PyTorch module's submodules to the scopes of its export."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Match
from onnxscope.comparison.matching.value_samples import Sketches, distance, is_distinctive, sketch
from onnxscope.comparison.quantization import real_slot
from onnxscope.comparison.references.pytorch_calls import Call
from onnxscope.graph import Address, is_float
from onnxscope.runtime import Slot

Scope = tuple[str, ...]
SAME_VALUE = 1e-4
_REPEAT = re.compile(r"_\d+$")


@dataclass(frozen=True, slots=True)
class Entry:
    """The tensor that carries a call's input into its scope, and the nodes there that read it."""

    tensor: str
    call: str
    value: Slot
    readers: frozenset[str]


@dataclass(frozen=True, slots=True)
class Step:
    """One tensor of the export that stands for two values of the module, at `start` and at `end`.

    The `readers` take it for the later value. There are none if that is the module's result.
    """

    tensor: str
    start: str
    end: str
    before: Slot
    after: Slot
    readers: frozenset[str] = frozenset()


class Scopes:
    """Finds the tensor that leaves a submodule's scope with each of its outputs."""

    def __init__(self, ours: Structure, calls: Sequence[Call]) -> None:
        self._ours, self._calls, self.names = ours, calls, _call_names(calls)
        known = {spelling: call.stack for call in calls for spelling in _spellings(call.stack)}
        self.stacks = stacks = {node: _stack_of(node.scope, known) for node in ours.graph.nodes}
        outputs = {tensor.id for tensor in ours.graph.outputs}
        self._inside: dict[Scope, list[str]] = {}
        self._exits: dict[Scope, list[str]] = {}
        computed = []
        for node, stack in stacks.items():
            for id in node.outputs:
                if id not in ours.first or id in ours.constant or id in ours.internal:
                    continue
                computed.append(id)
                readers = [stacks.get(reader, ()) for reader in ours.graph.consumers(id)]
                for scope in (stack[:depth] for depth in range(1, len(stack) + 1)):
                    self._inside.setdefault(scope, []).append(id)
                    if id in outputs or any(other[: len(scope)] != scope for other in readers):
                        self._exits.setdefault(scope, []).append(id)
        self._sketches = Sketches((id, real_slot(ours.run, Address(id))) for id in computed)

    def matches(self) -> Iterator[tuple[str, Match]]:
        by_scope: dict[Scope, list[tuple[str, Slot]]] = {}
        for at, call in enumerate(self._calls):
            source = at + 1 if self._is_folded_with_next(at) else at
            if at and self._is_folded_with_next(at - 1) and call.stack not in self._inside:
                continue
            for place, slot in self._calls[source].outputs.items():
                by_scope.setdefault(call.stack, []).append((self.names[source] + place, slot))
        taken: set[str] = set()
        for scope, outputs in by_scope.items():  # Inner modules return first, and so are preferred.
            for id, name in self._in_scope(scope, outputs):
                if id not in taken:
                    taken.add(id)
                    yield id, Match(name, "scope", sure=False)

    def entries(self) -> Iterator[Entry]:
        """Each input of a call that only one tensor can be, by its shape. Inner calls come first."""
        ours, calls = self._ours, Counter(call.stack for call in self._calls)
        readers: dict[Scope, dict[str, set[str]]] = {}
        for node, stack in self.stacks.items():
            for read in (t for t in node.reads if t in ours.first and t not in ours.constant):
                maker = ours.graph.producer(read)
                made_in = self.stacks.get(maker, ()) if maker else ()
                for scope in (stack[:depth] for depth in range(1, len(stack) + 1)):
                    if made_in[: len(scope)] != scope:
                        readers.setdefault(scope, {}).setdefault(read, set()).add(node.id)
        for at, call in enumerate(self._calls):
            if calls[call.stack] > 1 or (at and self._is_folded_with_next(at - 1)):
                continue
            entering = readers.get(call.stack, {})
            slots = {id(slot): slot for slot in call.inputs.values()}.values()
            kinds = [(slot.type.shape, is_float(slot.type.dtype)) for slot in slots]
            for slot, kind in zip(slots, kinds, strict=True):
                fitting = [t for t in entering if (ours.shape(t), is_float(ours.dtype(t))) == kind]
                if len(fitting) == kinds.count(kind) == 1 and not self._is_refuted(
                    call, fitting[0], slot
                ):
                    yield Entry(fitting[0], self.names[at], slot, frozenset(entering[fitting[0]]))

    def _is_refuted(self, call: Call, tensor: str, value: Slot) -> bool:
        """If the call's result is right from a tensor unlike its input, the export moved a step."""
        if distance(sketch(self._ours.run[tensor]), sketch(value.read())) < SAME_VALUE:
            return False
        samples = [(sketch(slot.read()), slot.type.shape) for slot in call.outputs.values()]
        return all(
            s is not None and self._sketches.near(s, shape, SAME_VALUE) for s, shape in samples
        )

    def _is_folded_with_next(self, at: int) -> bool:
        """Whether the export merged this module and the BatchNorm after it into one node."""
        after = self._calls[at + 1] if at + 1 < len(self._calls) else None
        if after is None or not after.may_fold_into_previous:
            return False
        return after.stack not in self._inside or self._calls[at].stack not in self._inside

    def _in_scope(
        self, scope: Scope, outputs: Sequence[tuple[str, Slot]]
    ) -> Iterator[tuple[str, str]]:
        ours = self._ours
        inside, exits = self._inside.get(scope, []), self._exits.get(scope, [])
        by_type: dict[object, list[tuple[str, Slot]]] = {}
        for name, slot in outputs:
            by_type.setdefault((slot.type.shape, is_float(slot.type.dtype)), []).append(
                (name, slot)
            )
        for kind, alike in by_type.items():
            fitting = [id for id in exits if (ours.shape(id), is_float(ours.dtype(id))) == kind]
            for at, (name, slot) in enumerate(alike):
                sample = sketch(slot.read())
                same: list[str] = []
                if sample is not None and is_distinctive(sample):
                    same = self._sketches.near(sample, slot.type.shape, SAME_VALUE)
                if same:
                    yield min(same, key=lambda id: (id not in fitting, id not in inside)), name
                elif len(fitting) == len(alike) and name.count("#") == (at > 0):
                    yield fitting[at], name
                elif len(fitting) >= len(alike):
                    nearest = min(
                        fitting[::-1], key=lambda id: distance(sample, self._sketches.get(id))
                    )
                    yield nearest, name


def _call_names(calls: Sequence[Call]) -> list[str]:
    seen: dict[str, int] = {}
    names = []
    for call in calls:
        name = call.stack[-1]
        seen[name] = seen.get(name, 0) + 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names


def _spellings(stack: Scope) -> Iterator[Scope]:
    """How the dynamo exporter spells a stack of modules, and how the TorchScript one does."""
    outers = ("", *stack)
    yield tuple(name.removeprefix(f"{outer}.") for outer, name in zip(outers, stack, strict=False))
    yield tuple(re.sub(r"^.*\.(?=[^.]*[^.\d][^.]*(\.\d+)*$)", "", name) for name in stack)


def _stack_of(scope: Scope, known: Mapping[Scope, Scope]) -> Scope:
    """The innermost known call around a node. A repeated call has a number after its name."""
    # The model may have been exported inside a wrapper.
    for start in range(min(len(scope), 3)):
        found: Scope = ()
        for part in scope[start:]:
            plain = _REPEAT.sub("", part).partition("@")[0]
            step = next((name for name in (part, plain) if (*found, name) in known), None)
            if step is None:
                break
            found = (*found, step)
        if found:
            return known[found]
    return ()
