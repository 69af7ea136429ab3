"""A blocker is one cause for which a target would refuse a model, with all the nodes it hits."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from onnxscope.display import count, join_words
from onnxscope.findings import Finding, Fix, Kind, Severity, Source
from onnxscope.graph import Node

# In the order in which importers meet them.
RULES = (
    "version",
    "domain",
    "static_shape",
    "known_shape",
    "operator",
    "subgraph",
    "opset",
    "known_rank",
    "dynamic_dim",
    "declaration",
    "dtype",
    "rank",
    "attribute",
    "constant_input",
    "operand",
    "structure",
)
_BASIS = "basis"
_ABOUT_SHAPES = ("static_shape", "known_shape", "known_rank", "dynamic_dim")

Prepared = Literal["gone", "fewer", "remains"]


@dataclass(frozen=True, slots=True)
class Objection:
    """What a target has against one node, or the whole model. Equal `key`s are one blocker.

    The key is the rule and the message, unless `about` stands in for a message that varies.
    """

    rule: str
    message: str
    node: Node | None = None
    severity: Severity = "error"
    cause: str | None = None
    advice: str | None = None
    sources: tuple[Source, ...] = ()
    path: tuple[str, ...] = ()
    note: str | None = None
    about: Hashable = field(default=None, kw_only=True)

    @property
    def key(self) -> Hashable:
        return self.rule, self.message if self.about is None else self.about


@dataclass(frozen=True, slots=True)
class Blocker:
    """A `finding` about the target, and the `rule` behind it.

    `prepared` is what became of it in the prepared model; None if that was not tried.
    A `deferred` one blocks too, but is a warning for as long as an operator is missing.
    """

    rule: str
    finding: Finding
    prepared: Prepared | None = None
    deferred: bool = False

    @property
    def nodes(self) -> tuple[str, ...]:
        """The ids of all that it blocks."""
        return tuple(filter(None, (self.finding.node_id, *self.finding.related)))

    def in_brief(self) -> Finding:
        """Internal: the finding for a list that gives the basis and the command only once."""
        finding, fix = self.finding, self.finding.fix
        sources = tuple(s for s in finding.sources if (s.kind, s.name) != ("node", finding.node))
        if fix and self.prepared in ("gone", "fewer"):
            fix = Fix(finding.facts.get("remedy", fix.text), outcome=fix.outcome)
        details = tuple(row for row in finding.details if row[0] != _BASIS)
        return replace(finding, sources=sources, fix=fix, details=details)

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        own = {"rule": self.rule, "prepared": self.prepared, "deferred": self.deferred}
        return {**self.finding.to_dict(), **own}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Blocker":
        """Internal: the inverse of `to_dict`."""
        return cls(
            data["rule"], Finding.from_dict(data), data["prepared"], data.get("deferred", False)
        )


def grouped(objections: Iterable[Objection]) -> list[list[Objection]]:
    """By cause: errors first, then by rule, then in running order."""
    groups: dict[Hashable, list[Objection]] = {}
    for objection in objections:
        groups.setdefault(objection.key, []).append(objection)
    return sorted(groups.values(), key=lambda g: (g[0].severity != "error", RULES.index(g[0].rule)))


def with_restrictions_deferred(blockers: Sequence[Blocker]) -> list[Blocker]:
    """While operators are missing, an `unsupported` error with an op type names one of them.

    Otherwise a script could not tell a missing Erf from an Add that is there, but restricted.
    """
    if not any(b.rule == "operator" and b.finding.severity == "error" for b in blockers):
        return list(blockers)

    def deferred(blocker: Blocker) -> Blocker:
        finding = blocker.finding
        is_alike = (finding.kind, finding.severity) == ("unsupported", "error") and finding.op_type
        if blocker.rule == "operator" or not is_alike:
            return blocker
        details = (("blocks", "too: it is an error once no operator is missing"), *finding.details)
        later = replace(finding, severity="warning", details=details)
        return replace(blocker, finding=later, deferred=True)

    return sorted(map(deferred, blockers), key=lambda blocker: blocker.finding.severity != "error")


def finding_of(group: Sequence[Objection], basis: str, fix: Fix | None = None) -> Finding:
    first = group[0]
    nodes = list(dict.fromkeys(objection.node for objection in group if objection.node))
    kind: Kind = "unresolved_shape" if first.rule in _ABOUT_SHAPES else "unsupported"
    details = [("affects", _extent(nodes))] if len(nodes) > 1 else []
    details += [("note", first.note)] if first.note else []
    return Finding(
        kind=kind,
        severity=first.severity,
        **(nodes[0].place() if nodes else {}),
        message=first.message,
        cause=first.cause,
        sources=first.sources or tuple(node.as_source() for node in nodes[:1]),
        path=first.path,
        fix=fix or (Fix(first.advice) if first.advice else None),
        details=(*details, (_BASIS, basis)),
        related=tuple(node.id for node in nodes[1:]),
    )


def op_name(node: Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def _extent(nodes: list[Node]) -> str:
    text, ops = count(len(nodes), "node"), Counter(node.op_type for node in nodes)
    if inner := sum(node.graph.parent is not None for node in nodes):
        text += f", {inner:,} of them in subgraphs or functions"
    kinds = join_words(f"{op} x{number:,}" for op, number in ops.most_common())
    return f"{text}: {kinds}" if len(ops) > 1 else text
