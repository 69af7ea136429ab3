"""Kernel time by node, measured when the user asks for it."""

from collections.abc import Mapping
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.inspector.feature import Feature, request
from onnxscope.runtime import Profile


class Timing(Feature):
    def applies(self) -> bool:
        return self.subject.first(Profile) is not None or self._can_measure()

    def state(self) -> Any:
        given = self.subject.first(Profile)
        return {"given": given and _as_json(given), "canMeasure": self._can_measure()}

    @request
    def measure(self) -> Mapping[str, Any]:
        if self.subject.run is None:
            raise OnnxscopeError("Timing needs a run.")
        return _as_json(self.subject.run.profile())

    def _can_measure(self) -> bool:
        return self.subject.run is not None and self.subject.run.is_live


def _as_json(profile: Profile) -> Mapping[str, Any]:
    return {"seconds": dict(profile.seconds), "calls": dict(profile.calls)}
