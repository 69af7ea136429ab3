"""One reason why a model does not load, and what repairs it."""

from dataclasses import dataclass

from onnxscope.findings import Edit, Finding


@dataclass(frozen=True, slots=True)
class Remedy:
    """A finding, whose fix has the edits, and the grounds for believing that they are right.

    Attributes:
        finding: Its fix has no edits if the file does not say what was meant.
        proof: Why the edits keep the model's meaning, beyond that it then runs.
        loses: The precision that they cost.
        casts: Each tensor that they cast, with its new dtype. Its values must survive that.
        rivals: Other readings of the file, in words and as edits. They must give the same outputs.
    """

    finding: Finding
    proof: str
    loses: str | None = None
    casts: tuple[tuple[str, str], ...] = ()
    rivals: tuple[tuple[str, tuple[Edit, ...]], ...] = ()

    @property
    def edits(self) -> tuple[Edit, ...]:
        return self.finding.fix.edits if self.finding.fix else ()
