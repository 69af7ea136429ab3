"""Kernel time by node, measured when the user asks for it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.inspector.feature import Feature, request
from onnxscope.runtime import Profile, best_profile


class Timing(Feature):
    def applies(self) -> bool:
        return self.subject.first(Profile) is not None or self._can_measure()

    def state(self) -> Any:
        given = self.subject.first(Profile)
        return {"given": given and _as_json(given), "canMeasure": self._can_measure()}

    @request
    def measure(self, optimized: bool | None = None) -> Mapping[str, Any]:
        if (run := self.subject.run) is None:
            raise OnnxscopeError("Timing needs a run.")
        return _as_json(
            best_profile(run) if optimized is None else run.profile(optimized=optimized)
        )

    def _can_measure(self) -> bool:
        return self.subject.run is not None and self.subject.run.is_live


def _as_json(profile: Profile) -> Mapping[str, Any]:
    unfused = defaultdict(list)
    for left in getattr(profile, "unfused", None) or ():
        unfused[left.pattern].append(left.node)
    return {
        "seconds": dict(profile.seconds),
        "calls": dict(profile.calls),
        "isOptimized": profile.is_optimized,
        "measured": profile.measured,
        "fused": Counter(kernel.op_type for kernel in getattr(profile, "fused", ())),
        "unfused": [{"pattern": pattern, "nodes": nodes} for pattern, nodes in unfused.items()],
    }
