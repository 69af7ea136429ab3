"""Pick an importer, and see what would block the model in it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from onnxscope.checks import Check, Checker
from onnxscope.checks.importers import target_names
from onnxscope.errors import OnnxscopeError
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.state import finding_json
from onnxscope.shapes import Shapes

# Checking every target takes about 0.3 ms a node, which a page of a large model should not wait for.
_MOST_NODES_UNASKED = 2500


class Targets(Feature):
    @staticmethod
    def unpack(result: object) -> Iterable[object] | None:
        # Its blockers are listed under their target, so that picking another replaces them.
        return [result.graph, *result.faults] if isinstance(result, Check) else None

    def state(self) -> Any:
        given = self._given
        return {
            "names": list(dict.fromkeys([*given, *target_names()])),
            "given": next(map(_as_json, given.values()), None),
            "isRecorded": self._is_recorded(),
        }

    @request
    def blockers(self, target: str) -> Any:
        if target in self._given:
            return _as_json(self._given[target])
        if target not in target_names():  # The browser may not name a file.
            raise OnnxscopeError(f"There is no target {target!r}.")
        return _as_json(self._checker.check(target, faults=False))

    def record(self, recording: Recording) -> None:
        for target in dict.fromkeys([*self._given, *target_names()]) if self._is_recorded() else ():
            recording.add_request(self.blockers, target=target)

    @cached_property
    def _given(self) -> dict[str, Check]:
        return {result.target.name: result for result in self.subject.all(Check) if result.target}

    @cached_property
    def _checker(self) -> Checker:
        bound = [*self.subject.all(Check), *self.subject.all(Shapes)]
        dims = (result.dims for result in bound if result.dims)  # type: ignore[attr-defined]
        return Checker(self.subject.graph, next(dims, None))

    def _is_recorded(self) -> bool:
        is_small = len(self.subject.graph.all_nodes) <= _MOST_NODES_UNASKED
        return is_small or self.subject.first(Check) is not None


def _as_json(result: Check) -> dict[str, Any]:
    assert result.target
    achieved, preparation = result.preparation_text(), result.preparation
    return {
        "name": result.target.name,
        "basis": result.target.basis,
        "dims": [f"{name}={size}" for name, size in result.dims.items()],
        "blockers": [
            {**finding_json(blocker.in_brief()), "rule": blocker.rule, "prepared": blocker.prepared}
            for blocker in result.blockers
        ],
        "prepare": achieved and preparation and {"command": preparation.command, "text": achieved},
        "checklist": result.checklist(),
    }
