"""The result of a check."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from onnxscope.checks.blockers import Blocker
from onnxscope.checks.importers.cleared_blockers import Dims, Preparation
from onnxscope.checks.importers.profiles import Target
from onnxscope.checks.inventory import Inventory
from onnxscope.display import (
    Block,
    Displayable,
    Fields,
    Heading,
    Span,
    Text,
    count,
    join_words,
    shell_word,
)
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import SCHEMA, Finding, errors_first, has_error
from onnxscope.graph import Graph

# For a target that is predicted from a list, how `crosscheck` asks the importer itself.
_CROSSCHECKS = {"tract": "--runtime tract", "tensorrt": '--command "trtexec --onnx={model}"'}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Check(Displayable):
    """What `check` found in a model, without running it.

    Attributes:
        faults: The findings about the model itself.
        blockers: What would stop the `target`, each with its finding and its rule.
        dims: The sizes that were bound.
        preparation: The check of the model that `onnxscope shapes --output` would write.
        caveats: The target's notes on the operators that the model uses.
        inventory: The model's operators, dtypes and parameters.

    >>> from onnxscope import example
    >>> result = onnxscope.check(example("cnn.onnx"), target="wonnx")
    >>> result.ok, [finding.message for finding in result.findings]
    """

    graph: Graph
    faults: tuple[Finding, ...]
    blockers: tuple[Blocker, ...]
    target: Target | None
    dims: Dims
    preparation: Preparation | None
    caveats: tuple[str, ...]
    inventory: Inventory

    def __post_init__(self) -> None:
        object.__setattr__(self, "dims", MappingProxyType(dict(self.dims)))

    def __repr__(self) -> str:
        return f"<Check of {self.graph.name!r}{self._for_target()}: {self._tally()}>"

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The model's own faults and the target's blockers, errors first."""
        return errors_first([*self.faults, *(blocker.finding for blocker in self.blockers)])

    @property
    def ok(self) -> bool:
        """Whether no error was found. There may be warnings."""
        return not has_error(self.findings)

    def checklist(self) -> str:
        """Write the findings up, to file with the importer's maintainers.

        Returns:
            A checklist in Markdown.

        >>> print(result.checklist())
        """
        from onnxscope.checks.importers.checklist import checklist

        return checklist(self)

    def describe(self, *, inventory: bool | None = None) -> Sequence[Block]:
        """Internal: the blocks to show. By default, the inventory is in full only without a target."""
        brief = {id(blocker.finding): blocker.in_brief() for blocker in self.blockers}
        findings = (brief.get(id(finding), finding) for finding in self.findings)
        in_full = self.target is None if inventory is None else inventory
        tally = Span(self._tally(), "plain" if self.findings else "good")
        rows = list(self._summary_rows())
        return [
            *(self.inventory.describe() if in_full else self.inventory.summary()),
            *(block for finding in findings for block in finding.describe()),
            Heading([Span(self.graph.name, "name"), f"{self._for_target()}: ", tally]),
            *([Fields(rows)] if rows else ()),
        ]

    def to_dict(self) -> dict[str, Any]:
        entries = [item.to_dict() for item in (*self.faults, *self.blockers)]  # type: ignore[attr-defined]
        return {
            "schema": SCHEMA,
            "model": self.graph.name,
            "findings": sorted(entries, key=lambda entry: entry["severity"] != "error"),
            "target": self.target and self.target.to_dict(),
            "dims": {name: v if isinstance(v, int) else list(v) for name, v in self.dims.items()},
            "preparation": self.preparation and self.preparation.to_dict(),
            "crosscheck": self.crosscheck_command(),
            "caveats": list(self.caveats),
            "inventory": self.inventory.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], graph: Graph) -> Check:
        """Internal: the inverse of `to_dict`. Nothing is checked again."""
        try:
            entries = data["findings"]
            return cls(
                graph=graph,
                faults=tuple(Finding.from_dict(entry) for entry in entries if "rule" not in entry),
                blockers=tuple(Blocker.from_dict(entry) for entry in entries if "rule" in entry),
                target=data["target"] and Target.from_dict(data["target"]),
                dims={n: v if isinstance(v, int) else tuple(v) for n, v in data["dims"].items()},
                preparation=data["preparation"] and Preparation.from_dict(data["preparation"]),
                caveats=tuple(data["caveats"]),
                inventory=Inventory.from_dict(data["inventory"]),
            )
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise OnnxscopeError(f"This is not a saved check: {error!r}.") from error

    def preparation_text(self) -> str | None:
        """Internal: what preparing the model achieves, where it achieves anything."""
        gone = sum(blocker.prepared == "gone" for blocker in self.blockers)
        if self.preparation is None or not any(b.prepared != "remains" for b in self.blockers):
            return None
        errors, new = self.preparation.errors, self.preparation.new
        text = f"removes {gone:,} of {count(len(self.blockers), 'blocker')}, and leaves "
        text += count(errors, "error") if errors else "no error"
        return f"{text} ({len(new):,} new)" if new else text

    def crosscheck_command(self) -> str | None:
        """Internal: the command that tries the model in the target itself, where there is one."""
        how = _CROSSCHECKS.get(self.target.name) if self.target else None
        return (
            how and f"onnxscope crosscheck {shell_word(str(self.graph.path or 'model.onnx'))} {how}"
        )

    def _summary_rows(self) -> Iterator[tuple[str, Text]]:
        if self.target:
            yield "basis", self.target.basis
        if missing := [b.finding.op_type for b in self.blockers if b.rule == "operator"]:
            yield "missing", ", ".join(sorted(set(map(str, missing))))
        if deferred := sum(blocker.deferred for blocker in self.blockers):
            yield "then", f"{count(deferred, 'restriction')} among the warnings will block it too"
        if self.preparation and (achieved := self.preparation_text()):
            yield "prepare", Span(self.preparation.command, "name")
            yield "", achieved
            if examples := self.preparation.examples:
                yield "", Span(f"choose your own size for {join_words(examples)}", "muted")
            yield from (("new", message) for message in self.preparation.new)
        if command := self.crosscheck_command():
            yield "confirm", Span(command, "name")
        notes = {text for blocker in self.blockers for _, text in blocker.finding.details}
        said = {f"{use.name}: {note}" for use in self.inventory.operators for note in notes}
        unsaid = [caveat for caveat in self.caveats if caveat not in said]
        yield from (("" if at else "notes", Span(text, "muted")) for at, text in enumerate(unsaid))

    def _for_target(self) -> str:
        return f" for {self.target.name}" if self.target else ""

    def _tally(self) -> str:
        findings = self.findings
        errors = sum(finding.severity == "error" for finding in findings)
        parts = ((errors, "error"), (len(findings) - errors, "warning"))
        nothing = "no blocker found" if self.target else "no fault found"
        return ", ".join(count(number, word) for number, word in parts if number) or nothing
