"""Saves the repaired model, from a finding whose fix was verified; and shows the result of `fix`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.graph.io import user_path
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.subject import is_analysis


class Repairs(Feature):
    @staticmethod
    def unpack(result: object) -> Iterable[object] | None:
        if not is_analysis(result):
            return None
        from onnxscope.repairs import Repair

        if not isinstance(result, Repair):
            return None
        shown = [result.graph, result.original] if result.graph else [result.original]
        return [*shown, *result.findings]

    def applies(self) -> bool:
        return self.subject.run is not None and self.subject.run.is_live

    def state(self) -> Any:
        """`actions` are the first edits of the findings that the model itself can be rid of."""
        fixable = [f for f in self.subject.findings if f.fix and f.fix.verified and f.fix.edits]
        if not fixable:
            return {"actions": []}
        from onnxscope.repairs import is_repairable

        graph = self.subject.graph
        actions = {f.fix.edits[0].action for f in fixable if f.fix and is_repairable(graph, f)}
        return {"actions": sorted(actions), "filename": _unused(Path(graph.name).stem).name}

    @request
    def save(self, filename: str) -> Any:
        """Beside the notebook, where the model's own code can load it; and never over a file."""
        from onnxscope.repairs import fix

        path = user_path(filename).absolute()
        if path.suffix != ".onnx":
            raise OnnxscopeError(f"End {filename!r} in .onnx.")
        if path.exists():
            raise OnnxscopeError(f"{str(path)!r} exists already. Choose another name.")
        run = self.subject.run
        reports = (r for r in self.subject.results if getattr(r, "run", None) is run)
        diagnosed: Any = next(reports, run)  # A Report knows whether its inputs were generated.
        mended = fix(diagnosed, isolate=True, progress=False)
        return {
            "path": str(mended.save(path)),
            "changes": [change.text for change in mended.changes],
            "verification": mended.verification,
            "notes": mended.notes,
        }


def _unused(stem: str) -> Path:
    safe = "".join(letter if letter.isalnum() or letter in "-_." else "_" for letter in stem)
    path, number = Path(f"{safe}.repaired.onnx"), 1
    while path.exists():
        number += 1
        path = Path(f"{safe}.repaired{number}.onnx")
    return path
