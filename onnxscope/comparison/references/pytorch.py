"""A reference that is a live PyTorch module: its submodules' values, matched to the scopes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Alignment, Match
from onnxscope.comparison.matching.value_samples import distance, sketch
from onnxscope.comparison.references.pytorch_calls import (
    Call,
    arguments_for,
    record_calls,
    untraced_values,
)
from onnxscope.comparison.references.pytorch_scopes import SAME_VALUE, Scopes, Step
from onnxscope.comparison.references.pytorch_weights import weight_changes
from onnxscope.display import count, join_words
from onnxscope.errors import NotFoundError, did_you_mean
from onnxscope.findings import Finding
from onnxscope.graph import Address
from onnxscope.graph.analysis import downstream
from onnxscope.inputs import Value
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Slot
from onnxscope.runtime.store import Store
from onnxscope.verification import Evidence, Tolerance, compare_outputs, measure, precision_of_run


class ModuleReference:
    """A value is named for its submodule: `fc`, `lstm[1][0]`, or `pool#2` on a second call.

    What `fc` takes is `fc:input`. After `align`, `steps` has what the export may have left out.
    """

    def __init__(self, ours: Structure, module: Any, arguments: Any, budget: int) -> None:
        run = ours.run
        feeds = {t.name: run[t.id] for t in ours.graph.inputs if t.id in run}
        self._ours, self._module, self._store = ours, module, Store(budget)
        self._arguments = arguments_for(module, feeds) if arguments is None else arguments
        *self._calls, self._result = record_calls(module, self._arguments, self._store)
        self.steps: list[Step] = []
        self._scopes = Scopes(ours, self._calls)
        self.changes = list(weight_changes(run, module, self._calls, self._scopes.stacks))

    def align(self, by_user: Mapping[str, str]) -> Alignment:
        ours = self._ours
        values = {f"output{place}": slot for place, slot in self._result.outputs.items()}
        for name, call in zip(self._scopes.names, self._calls, strict=True):
            values |= {name + place: slot for place, slot in call.outputs.items()}
        # Below a changed weight, a difference does not refute a pair, however the outputs agree.
        changed = [ours.graph.node(c.node) for c in self.changes if c.node and not c.rounding]
        spoiled = set(downstream(ours.graph, [id for node in changed for id in node.outputs]))
        matches = {
            id: replace(matched, sure=id in spoiled) for id, matched in self._scopes.matches()
        }
        for id, place in self._outputs(self._result):
            if inner := matches.get(id):
                ends = values[inner.name], values[f"output{place}"]
                self._note(Step(id, inner.name, "the output", *ends))
            matches[id] = Match(f"output{place}", "position")
        inputs = self._pair_inputs(matches, values, spoiled)
        results, values = list(values), values | inputs
        for id, name in by_user.items():
            if name not in values:
                raise NotFoundError(f"The module gave no {name!r}.{did_you_mean(name, values)}")
            matches[ours.graph.tensor(id).id] = Match(name, "map")
        pairs = {
            at: (matches[at.id], values[matches[at.id].name])
            for at in ours.run.slots
            if at.id in matches and not at.iterations
        }
        used = {matched.name for matched, _ in pairs.values()}
        unused = tuple(name for name in results if name not in used)
        # A module often returns more than was exported. That matters only if an output is left too.
        is_complete = all(Address(tensor.id) in pairs for tensor in ours.graph.outputs)
        left = () if is_complete else (f"output{place}" for place in self._result.outputs)
        return Alignment(pairs, unused, missing=tuple(name for name in left if name in unused))

    def _pair_inputs(
        self, matches: dict[str, Match], values: Mapping[str, Slot], spoiled: set[str]
    ) -> dict[str, Slot]:
        """Add the submodules' inputs to `matches`, and return those that were added, by name."""
        run, inputs = self._ours.run, dict[str, Slot]()
        for entry in self._scopes.entries():
            id, name = entry.tensor, f"{entry.call}:input"
            if id in matches:
                start = matches[id].name
                before = inputs[start] if start in inputs else values[start]
            elif run.graph.producer(id) is None:
                start, before = "the input", run.slot(id)
            else:
                name += f"#{len(inputs)}" if name in inputs else ""
                matches[id], inputs[name] = Match(name, "scope", sure=id in spoiled), entry.value
                continue
            self._note(Step(id, start, entry.call, before, entry.value, entry.readers))
        return inputs

    def _note(self, step: Step) -> None:
        if (
            step.before is not step.after
            and not measure(step.before.read(), step.after.read()).match
        ):
            self.steps.append(step)

    def untraced_values(self, sizes: Collection[int]) -> list[Value]:
        """What tracing on these inputs would store as constants of these sizes."""
        return untraced_values(self._module, self._arguments, sizes)

    def training_mode_finding(self, tolerance: Tolerance) -> Finding | None:
        """For a mismatch: whether eval mode would repair it."""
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
        expected = {id: calm.outputs[place].read() for id, place in self._outputs(calm)}
        outputs = {id: run[id] for id in expected}
        agreement = compare_outputs(outputs, expected, tolerance, precision_of_run(run))
        mended = Evidence(ran=bool(expected), check=agreement)
        largest = max((found.max_abs or 0 for found in agreement.metrics.values()), default=0)
        kinds = [type(part).__name__ for part in training]
        active = [kind for kind in kinds if "Dropout" in kind or "BatchNorm" in kind]
        which = join_words(
            count(active.count(kind), f"{kind} module") for kind in dict.fromkeys(active)
        )
        return Finding(
            kind="mismatch",
            severity="error",
            message=phrase(
                "the PyTorch reference is in {reference_mode} mode{verdict}",
                reference_mode=public("training"),
                verdict=phrase(", and the export is fine") if mended else phrase(""),
            ),
            cause=f"training mode changes what it computes{f': it has {which}' if which else ''}",
            fix=mended.fix(
                "call .eval() on the module before comparing",
                f"in eval mode the outputs match, within {largest:.2g}",
                f"in eval mode the outputs still differ, by up to {largest:.2g}",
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
            same = [at for at in fitting if distance(own, sketch(left[at].read())) < SAME_VALUE]
            for place in (same or fitting)[:1]:
                del left[place]
                yield id, place
