"""The plain data of a finding. Every analysis returns these; docs/reports.md has their JSON."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any, Literal

from onnxscope.display import (
    Block,
    Displayable,
    Fields,
    Heading,
    Span,
    Text,
    element_text,
    jsonable,
    number_text,
)
from onnxscope.phrases import Part, Phrase, phrase

SCHEMA = 1
MOST_SOURCES = 3

Kind = Literal[
    "index_out_of_bounds",
    "shape_mismatch",
    "bad_feed",
    "unsupported",
    "invalid_model",
    "non_finite",
    "nondeterministic",
    "unused_input",
    "suspicious_value",
    "frozen_dim",
    "unresolved_shape",
    "mismatch",
    "crash",
    "runtime_error",
    "incomplete",
]
Severity = Literal["error", "warning"]
SourceKind = Literal["input", "input_dim", "constant", "node", "declaration"]
FixKind = Literal["repair", "workaround", "advice"]

UNPROVEN = phrase("nothing shows that its result is right")
# Version 1 did not record a fix's kind. These of its actions keep the data and its meaning.
_VERSION_1_REPAIRS = {
    *("cast", "rename_input", "swap_inputs", "transpose"),
    *("declare", "exchange_input_names", "set_reshape_target", "stop_dropout"),
}


@dataclass(frozen=True, slots=True)
class Source:
    """Where a fault comes from: an input's element or dim, a constant, a node or a declaration.

    `index` is the element, `axis` the dim, and `value` what it held. `id` is the tensor's or node's
    id, where that is not `name`.
    """

    kind: SourceKind
    name: str
    index: tuple[int, ...] | None = None
    axis: int | None = None
    value: Any = None
    note: str | None = None
    id: str | None = None

    def __str__(self) -> str:
        if self.kind == "input_dim" and self.axis is not None:
            text = f"input {self.name}, axis {self.axis}"
            text += "" if self.value is None else f" has size {self.value}"
        else:
            text = f"{self.kind.removesuffix('_dim')} {element_text(self.name, self.index)}"
            text += "" if self.value is None else f" = {number_text(self.value)}"
        return f"{text}   ({self.note})" if self.note else text

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        optional = ("index", "axis", "value", "note", "id")
        known = {key: value for key in optional if (value := getattr(self, key)) is not None}
        return jsonable({"kind": self.kind, "name": self.name, **known})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Source":
        """Internal: the inverse of `to_dict`."""
        index = data.get("index")
        optional = {key: data.get(key) for key in ("axis", "value", "note", "id")}
        return cls(data["kind"], data["name"], None if index is None else tuple(index), **optional)


@dataclass(frozen=True, slots=True)
class Frame:
    """A node that encloses another: an If, a function call, or a Loop or Scan at an iteration."""

    node: str
    iteration: int | None = None
    node_id: str | None = None

    def __str__(self) -> str:
        return self.node if self.iteration is None else f"{self.node}, iteration {self.iteration}"

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        data: dict[str, Any] = {"node": self.node, "iteration": self.iteration}
        return data if self.node_id in (None, self.node) else {**data, "node_id": self.node_id}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Frame":
        """Internal: the inverse of `to_dict`."""
        return cls(data["node"], data.get("iteration"), data.get("node_id", data["node"]))


@dataclass(frozen=True, slots=True)
class Location:
    """A line of the user's code. `code` is its text, where that was recorded.

    If the line only calls an installed library, `library` is the line there that did the work.
    """

    file: str
    line: int
    code: str | None = None
    library: "Location | None" = None

    def __str__(self) -> str:
        place = f"{PureWindowsPath(self.file).name}:{self.line}"  # It splits at either slash.
        return f"{place}  {self.code}" if self.code else place

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        data = {"file": self.file, "line": self.line, "code": self.code}
        return {**data, "library": self.library.to_dict()} if self.library else data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Location":
        """Internal: the inverse of `to_dict`."""
        library = cls.from_dict(data["library"]) if data.get("library") else None
        return cls(data["file"], data["line"], data.get("code"), library)


@dataclass(frozen=True, slots=True)
class Edit:
    """One change to the inputs or the graph, as data: an action, what it acts on, and how."""

    action: str
    target: str
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return jsonable({"action": self.action, "target": self.target, "arguments": self.arguments})


@dataclass(frozen=True, slots=True)
class Fix:
    """What to do about a finding. It is `verified` only if it was run, and the fault was gone.

    Its `kind` says how far to trust it. A repair keeps the user's data, and its `outcome` names
    evidence that the result is right. A workaround ran, at the cost in `loses`. The rest is advice.
    """

    text: str
    verified: bool = False
    edits: tuple[Edit, ...] = ()
    outcome: str | None = None  # What the trial showed, such as "the model runs".
    kind: FixKind = "advice"
    loses: str | None = None

    def rows(self) -> list[tuple[str, Text]]:
        """Internal: its lines in a report."""
        if self.kind == "repair":
            return [("repair", [self.text, Span(f"   (✓ tried: {self.outcome})", "good")])]
        tried = Span(f"   (tried: {self.outcome})" if self.outcome else "", "muted")
        if self.kind == "advice":
            return [("fix", [self.text, tried])]
        caution = Span(self.loses or UNPROVEN, "warning")
        return [("workaround", [self.text, tried]), ("caution", caution)]

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        data = {"text": self.text, "verified": self.verified, "outcome": self.outcome}
        edits = [edit.to_dict() for edit in self.edits]
        return {**data, "kind": self.kind, "loses": self.loses, "edits": edits}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Fix":
        """Internal: the inverse of `to_dict`."""
        edits = tuple(Edit(e["action"], e["target"], e["arguments"]) for e in data.get("edits", ()))
        fix = cls(data["text"], data["verified"], edits, data.get("outcome"))
        if "kind" in data or not fix.verified:
            return replace(fix, kind=data.get("kind", "advice"), loses=data.get("loses"))
        if edits and all(edit.action in _VERSION_1_REPAIRS for edit in edits):
            return replace(fix, kind="repair")
        return replace(fix, kind="workaround", loses=UNPROVEN)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Finding(Displayable):
    """One fault: what is wrong, where it shows, where it came from and what to do.

    Attributes:
        kind: What sort of fault it is, such as "shape_mismatch". docs/reports.md lists them.
        severity: "error" or "warning".
        message: What is wrong.
        node: The name of the node at which it shows, with its `op_type` and `node_id`.
        frames: The If, Loop, Scan and function calls around that node.
        cause: Why it happened, if that is known.
        sources: The inputs, constants or nodes that it comes from, the likeliest first.
        path: The tensors from the first source to the node.
        fix: What to do, and whether that was tried.
        details: Labeled lines of evidence.
        related: The ids of other nodes that the same fault breaks.
        module: The module that made the node, where the file records it.
        location: The line of code that made the node, where the file records it.
        step: The call that it shows in, among several calls of one model.

    >>> from onnxscope import example
    >>> model, inputs = example("long_sequence.onnx"), example("long_sequence.inputs.npz")
    >>> finding = onnxscope.diagnose(model, inputs).findings[0]
    >>> finding.severity, finding.sources[0].kind
    ('error', 'input_dim')
    """

    kind: Kind
    severity: Severity
    message: str
    node: str | None = None
    op_type: str | None = None
    node_id: str | None = None
    frames: tuple[Frame, ...] = ()
    cause: str | None = None
    sources: tuple[Source, ...] = ()
    path: tuple[str, ...] = ()
    fix: Fix | None = None
    details: tuple[tuple[str, str], ...] = ()
    related: tuple[str, ...] = ()
    module: str | None = None
    location: Location | None = None
    step: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", tuple(self.sources[:MOST_SOURCES]))

    def __repr__(self) -> str:
        where = f" at {self.node!r}" if self.node else ""
        return f"<Finding {self.severity} {self.kind}{where}: {self.message!r}>"

    @property
    def facts(self) -> dict[str, Any]:
        """The numbers and names in its texts, as data. The message's come first."""
        parts = [part for text in self._phrases() for part in text.parts]
        return {part.name: part.value for part in reversed(parts) if part.name}

    def map_texts(self, change: Callable[[str], str]) -> "Finding":
        """Internal: a copy with `change` applied to every text that is written in words."""

        def text(words: Any) -> Any:
            return words and change(words)

        fix = self.fix
        return replace(
            self,
            message=text(self.message),
            cause=text(self.cause),
            details=tuple((text(label), text(line)) for label, line in self.details),
            sources=tuple(replace(source, note=text(source.note)) for source in self.sources),
            fix=fix
            and replace(fix, text=text(fix.text), outcome=text(fix.outcome), loses=text(fix.loses)),
        )

    def _phrases(self) -> list[Phrase]:
        texts: list[str] = []

        def note(text: str) -> str:
            texts.append(text)
            return text

        self.map_texts(note)
        return [text for text in texts if isinstance(text, Phrase)]

    def describe(self) -> Sequence[Block]:
        where: list[str | Span] = (
            [f"{self.op_type} ", Span(self.node, "name"), ": "] if self.node else []
        )
        title: Text = [Span(self.severity, self.severity), "  ", *where, self.message]
        rows: list[tuple[str, Text]] = [("inside", str(frame)) for frame in self.frames]
        rows += [] if self.step is None else [("step", str(self.step))]
        # A TorchScript export's node names spell out the module already.
        if self.module and self.module not in (self.node or "").replace("/", "."):
            rows.append(("module", self.module))
        if self.location:
            rows.append(("line", str(self.location)))
            rows += [("", f"in {self.location.library}")] if self.location.library else []
        rows += self.details
        rows += [("" if at else "source", str(source)) for at, source in enumerate(self.sources)]
        if len(self.path) > 1:
            rows.append(("path", _short_path(self.path)))
        if self.cause:
            rows.append(("cause", self.cause))
        rows += self.fix.rows() if self.fix else []
        return [Heading(title), Fields(rows)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "severity": self.severity,
            "node": self.node,
            "op_type": self.op_type,
            "node_id": self.node_id,
            "frames": [frame.to_dict() for frame in self.frames],
            "module": self.module,
            "location": self.location.to_dict() if self.location else None,
            "step": self.step,
            "message": self.message,
            "cause": self.cause,
            "sources": [source.to_dict() for source in self.sources],
            "path": list(self.path),
            "fix": self.fix.to_dict() if self.fix else None,
            "details": [{"label": label, "text": text} for label, text in self.details],
            "related": list(self.related),
            "facts": jsonable(self.facts),
            "phrases": jsonable([text.parts for text in self._phrases()]),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Finding":
        """Rebuild a finding from its plain data.

        Args:
            data: What `to_dict` returned, or a finding from a command's JSON.

        Returns:
            The finding.

        >>> onnxscope.Finding.from_dict(finding.to_dict()).message == finding.message
        True
        """
        words: dict[str, Any] = {
            key: data.get(key) for key in ("node", "op_type", "node_id", "cause", "module", "step")
        }
        phrases = [Phrase.of(Part(*part) for part in parts) for parts in data.get("phrases", ())]
        by_text: dict[str, str] = {text: text for text in phrases}
        return cls(
            kind=data["kind"],
            severity=data["severity"],
            message=data["message"],
            **words,
            location=Location.from_dict(data["location"]) if data.get("location") else None,
            frames=tuple(map(Frame.from_dict, data.get("frames", ()))),
            sources=tuple(map(Source.from_dict, data.get("sources", ()))),
            path=tuple(data.get("path", ())),
            fix=Fix.from_dict(data["fix"]) if data.get("fix") else None,
            details=tuple((row["label"], row["text"]) for row in data.get("details", ())),
            related=tuple(data.get("related", ())),
        ).map_texts(lambda text: by_text.get(text, text))


def errors_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: (f.severity != "error", f.kind == "incomplete")))


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def _short_path(path: Sequence[str]) -> str:
    shown = path if len(path) <= 4 else [*path[:2], f"({len(path) - 3} more)", path[-1]]
    return " -> ".join(shown)
