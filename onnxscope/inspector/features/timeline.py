"""The steps of a generation, with the token and the error of each."""

from typing import Any

from onnxscope.inspector.feature import Feature
from onnxscope.inspector.features.calls import shown_calls
from onnxscope.inspector.subject import Subject


class Timeline(Feature):
    """A step is a call, so the `calls` feature opens it."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.report = shown_calls(subject)

    def applies(self) -> bool:
        is_generation = self.report is not None and self.report.generation is not None
        return is_generation and not self.subject.hide_values

    def state(self) -> Any:
        if (report := self.report) is None or (made := report.generation) is None:
            return None
        names = ("step", "token", "text", "error", "reference_error", "kl", "agrees")
        return {
            "steps": [
                {name: step[name] for name in names}
                | {"is_kept": report.recording.at(step["step"]) is not None}
                for step in made["steps"]
            ],
            "bad": made["first_bad_step"],
            "open": report.focus.index,
            "reference": made["reference"],
        }
