"""A reference that is a live PyTorch module: its submodules' outputs, matched to the scopes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxscope.comparison.changes import Change, weight_change
from onnxscope.comparison.metrics import Tolerance, coarsest, is_float, measure, precision_of
from onnxscope.comparison.pairs import Alignment, Twin
from onnxscope.comparison.pytorch_calls import Call, arguments_for, record_calls
from onnxscope.comparison.quantization import real_slot
from onnxscope.comparison.sketches import Sketches, distance, is_distinctive, sketch
from onnxscope.comparison.structure import Structure
from onnxscope.display import count, join_words
from onnxscope.errors import NotFoundError, did_you_mean
from onnxscope.findings import Finding, Fix
from onnxscope.graph import Address
from onnxscope.inputs.values import from_torch
from onnxscope.runtime import Slot
from onnxscope.runtime.store import Store

Scope = tuple[str, ...]
_REPEAT = re.compile(r"_\d+$")
_SAME_VALUE = 1e-4


class ModuleReference:
    """A value is named for its submodule: `fc`, `lstm[1][0]`, or `pool#2` on a second call."""

    def __init__(self, ours: Structure, module: Any, arguments: Any, budget: int) -> None:
        run = ours.run
        feeds = {t.name: run[t.id] for t in ours.graph.inputs if t.id in run}
        self._ours, self._module, self._store = ours, module, Store(budget)
        self._arguments = arguments_for(module, feeds) if arguments is None else arguments
        *self._calls, self._result = record_calls(module, self._arguments, self._store)

    def align(self, by_user: Mapping[str, str]) -> Alignment:
        ours = self._ours
        names = _call_names(self._calls)
        values = {f"output{place}": slot for place, slot in self._result.outputs.items()}
        for name, call in zip(names, self._calls, strict=True):
            values |= {name + place: slot for place, slot in call.outputs.items()}
        twins = dict(_Scopes(ours, self._calls, names).twins())
        twins |= {
            id: Twin(f"output{place}", "position") for id, place in self._outputs(self._result)
        }
        for id, name in by_user.items():
            if name not in values:
                raise NotFoundError(f"The module gave no {name!r}.{did_you_mean(name, values)}")
            twins[ours.graph.tensor(id).id] = Twin(name, "map")
        pairs = {
            at: (twins[at.id], values[twins[at.id].name])
            for at in ours.run.slots
            if at.id in twins and not at.iterations
        }
        used = {twin.name for twin, _ in pairs.values()}
        unused = tuple(name for name in values if name not in used)
        # A module often returns more than was exported. That matters only if an output is left too.
        is_complete = all(Address(tensor.id) in pairs for tensor in ours.graph.outputs)
        results = () if is_complete else (f"output{place}" for place in self._result.outputs)
        return Alignment(pairs, unused, missing=tuple(name for name in results if name in unused))

    def changes(self) -> Iterator[Change]:
        """The weights that kept their name in the export, and differ."""
        graph, state = self._ours.graph, self._module.state_dict()
        # An export folds a BatchNorm into the weights before it.
        folded = {
            earlier.stack[-1]
            for earlier, call in zip(self._calls, self._calls[1:], strict=False)
            if "BatchNorm" in call.kind and call.takes_previous
        }
        for tensor in graph.tensors.values():  # Equal weights are exported once, and copied.
            weight = state.get(tensor.name) if tensor.id in self._ours.run else None
            if not hasattr(weight, "detach") or tensor.name.rpartition(".")[0] in folded:
                continue
            value, reference = self._ours.run[tensor.id], from_torch(weight)
            if value.shape == reference.shape and (
                change := weight_change(tensor.id, value, reference)
            ):
                yield from (replace(change, node=node.id) for node in tensor.consumers)

    def training_mode_finding(self, tolerance: Tolerance) -> Finding | None:
        """For a mismatch: whether eval mode would mend it."""
        training = [part for part in self._module.modules() if part.training]
        if not training:
            return None
        run = self._ours.run
        calm = record_calls(self._module, self._arguments, self._store, as_eval=True, inner=False)[
            -1
        ]
        before = self._result.outputs
        if all(
            measure(slot.read(), before[at].read()).match
            for at, slot in calm.outputs.items()
            if at in before
        ):
            return None
        precision = coarsest(*(precision_of(slot.type.dtype) for slot in run.slots.values()))
        results = [
            measure(run[id], calm.outputs[place].read(), tolerance, precision=precision)
            for id, place in self._outputs(calm)
        ]
        mended = bool(results) and all(result.match for result in results)
        largest = max((result.max_abs or 0 for result in results), default=0)
        kinds = [type(part).__name__ for part in training]
        active = [kind for kind in kinds if "Dropout" in kind or "BatchNorm" in kind]
        which = join_words(
            count(active.count(kind), f"{kind} module") for kind in dict.fromkeys(active)
        )
        result = "match, within" if mended else "still differ, by up to"
        return Finding(
            kind="mismatch",
            severity="error",
            message="the PyTorch reference is in training mode"
            + (", and the export is fine" if mended else ""),
            cause=f"training mode changes what it computes{f': it has {which}' if which else ''}",
            fix=Fix(
                "call .eval() on the module before comparing",
                verified=mended,
                outcome=f"in eval mode the outputs {result} {largest:.2g}",
            ),
        )

    def _outputs(self, result: Call) -> Iterator[tuple[str, str]]:
        """Each graph output's place in the module's result: by key, or in order by shape."""
        ours, left = self._ours, dict(result.outputs)
        ids = [tensor.id for tensor in ours.graph.outputs if tensor.id in ours.run]
        for id in [id for id in ids if f".{id}" in left]:
            ids.remove(id)
            del left[f".{id}"]
            yield id, f".{id}"
        if len(ids) == len(left):
            yield from zip(ids, left, strict=True)
            return
        for id in ids:
            fitting = [place for place, slot in left.items() if slot.type.shape == ours.shape(id)]
            own = sketch(ours.run[id])
            same = [at for at in fitting if distance(own, sketch(left[at].read())) < _SAME_VALUE]
            for place in (same or fitting)[:1]:
                del left[place]
                yield id, place


class _Scopes:
    """Finds the tensor that leaves a submodule's scope with each of its outputs."""

    def __init__(self, ours: Structure, calls: Sequence[Call], names: Sequence[str]) -> None:
        self._ours, self._calls, self._names = ours, calls, names
        known = {spelling: call.stack for call in calls for spelling in _spellings(call.stack)}
        stacks = {node: _stack_of(node.scope, known) for node in ours.graph.nodes}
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

    def twins(self) -> Iterator[tuple[str, Twin]]:
        by_scope: dict[Scope, list[tuple[str, Slot]]] = {}
        for at, call in enumerate(self._calls):
            source = at + 1 if self._is_folded_with_next(at) else at
            if at and self._is_folded_with_next(at - 1) and call.stack not in self._inside:
                continue
            for place, slot in self._calls[source].outputs.items():
                by_scope.setdefault(call.stack, []).append((self._names[source] + place, slot))
        taken: set[str] = set()
        for scope, outputs in by_scope.items():  # Inner modules return first, and so are preferred.
            for id, name in self._in_scope(scope, outputs):
                if id not in taken:
                    taken.add(id)
                    yield id, Twin(name, "scope", sure=False)

    def _is_folded_with_next(self, at: int) -> bool:
        """Whether the export merged this module and the BatchNorm after it into one node."""
        after = self._calls[at + 1] if at + 1 < len(self._calls) else None
        if after is None or "BatchNorm" not in after.kind or not after.takes_previous:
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
                    same = self._sketches.near(sample, slot.type.shape, _SAME_VALUE)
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
