"""Takes hidden values out of what was written about them: findings, messages and statistics."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from onnxscope.comparison import Comparison
from onnxscope.findings import Finding, Source
from onnxscope.graph import Node
from onnxscope.runtime import Failure
from onnxscope.snapshots.snapshot import Snapshot, slots_of

HIDDEN = "…"
_MAY_QUOTE = "left out, since it may quote a value"
_NUMBER = r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?"
_PARTS = re.compile(
    # A type, a measure of error, and the position of an element give no value away.
    r"(?P<kept>\b(?:b?float\w+|u?int\d+|bool|string) \[[\w ,?]*\]"
    rf"|{_NUMBER} ?(?:dB|%)|\b(?:axis|opset|iteration|has size) \d[\d,]*"
    r"|\btable of \d[\d,]* row|\d[\d,]* of \d[\d,]*"
    r"|(?<=[^\s=(])\[\d+(?:, \d+)*\])"
    r"""|(?P<quoted>(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))"""
    r"|(?P<name>(?:[^\W\d]|/)(?:[\w/#@]|[.:]+(?=\w))*)"
    rf"|(?P<number>{_NUMBER})"
)
# Their integers are sizes and versions.
_ABOUT_STRUCTURE = (
    "unsupported",
    "unused_input",
    "unresolved_shape",
    "frozen_dim",
    "invalid_model",
)
_ABOUT_VALUES = ("mismatch", "suspicious_value", "nondeterministic")
_ABSOLUTE_METRICS = {"mean_abs": None, "magnitude": 0.0, "atol": 0.0}


class Redactor:
    """`hidden` are the ids of the tensors whose values must not show.

    Words are written by many explainers and by onnxruntime, so no one knows which number came
    from where. Every fraction goes; integers and quoted text go wherever a hidden tensor of
    integers or of text is involved.
    """

    def __init__(self, snapshot: Snapshot, hidden: Collection[str], *, hides_all: bool) -> None:
        graph = snapshot.graph
        self._graph, self._hidden, self._hides_all = graph, hidden, hides_all
        types = {t.id: type for t in graph.index.tensors.values() if (type := t.declared)}
        types |= {address.id: slot.type for _, address, slot in slots_of(snapshot)}
        self._dtypes = {id: (type.element or type).dtype for id, type in types.items()}
        self._sizes = {str(size) for type in types.values() for size in type.shape or ()}
        self._names = {n.name for n in graph.walk()} | {
            t.name for t in graph.index.tensors.values()
        }

    def findings(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return tuple(map(self._finding, findings))

    def failure(self, failure: Failure) -> dict[str, Any]:
        """Its JSON, without onnxruntime's raw text."""
        dtypes = self._hidden_dtypes(self._operands(failure.node))
        is_unplaced = failure.node is None or bool(failure.node.bodies)
        if failure.stage in ("feed", "graph", "interrupted") or (
            is_unplaced and failure.stage == "load"
        ):
            message = self._text(failure.message, exact=False)
        else:
            dtypes = {None, *self._hidden_dtypes(self._dtypes)} if is_unplaced else dtypes
            message = self._message(failure.message, failure.node, dtypes)
        return failure.to_dict() | {"message": message, "raw": message}

    def remark(self, text: str) -> str:
        return self._text(text, exact=True)

    def comparison(self, comparison: Comparison) -> dict[str, Any]:
        """Its JSON. Of a hidden tensor, only ratios and counts stay."""
        data = comparison.to_dict()
        for key, metrics in data["tensors"].items():
            self._strip_metrics(key, metrics)
        for blame in data["blame"]:
            self._strip_metrics(blame["tensor"], blame["own"])
            blame["pattern"] = blame["pattern"] and self.remark(blame["pattern"])
        for change in data["changes"]:
            if change["kind"] in ("weight", "attribute"):
                change["text"] = f"the {change['kind']} {change['name']} differs"
        return data | {"findings": [f.to_dict() for f in self.findings(comparison.findings)]}

    def _strip_metrics(self, key: str, metrics: dict[str, Any]) -> None:
        if self._graph.address(key).id in self._hidden:
            metrics |= _ABSOLUTE_METRICS | {"worst_value": None, "worst_reference": None}
            metrics["max_abs"] = 0.0 if metrics["max_abs"] == 0 else None
            metrics["problem"] = metrics["problem"] and self.remark(metrics["problem"])

    def _finding(self, finding: Finding) -> Finding:
        graph = self._graph
        known = finding.node_id is not None and graph.has_node(finding.node_id)
        node = graph.node(finding.node_id or "") if known else None
        named = [s.id or s.name for s in finding.sources if s.kind in ("input", "constant")]
        dtypes = self._hidden_dtypes([*self._operands(node), *finding.path, *named])
        is_runtimes = finding.kind in ("runtime_error", "crash")
        if is_runtimes and (node is None or node.bodies):  # It may be about any tensor.
            dtypes = {None, *self._hidden_dtypes(self._dtypes)}
        exact = finding.kind not in _ABOUT_STRUCTURE and (
            any(map(_is_exact, dtypes))
            or (self._hides_all and node is None and not finding.sources)  # An unreadable sample.
            or (finding.kind in _ABOUT_VALUES and (self._hides_all or finding.kind == "mismatch"))
        )

        sizes = self._sizes if finding.kind == "shape_mismatch" else ()

        def text(words: Any) -> Any:
            if words and "string" in dtypes and finding.kind not in _ABOUT_STRUCTURE:
                return _MAY_QUOTE
            return words and self._text(words, exact=exact, known=sizes)

        fix = finding.fix
        return replace(
            finding,
            message=self._message(finding.message, node, dtypes)
            if is_runtimes
            else text(finding.message),
            cause=text(finding.cause),
            details=tuple(
                (self._text(label, exact=exact, known=sizes), text(line))
                for label, line in finding.details
            ),
            sources=tuple(self._source(source, text(source.note)) for source in finding.sources),
            fix=fix and replace(fix, text=text(fix.text), outcome=text(fix.outcome), edits=()),
        )

    def _source(self, source: Source, note: str | None) -> Source:
        if source.kind in ("input_dim", "declaration"):
            return replace(source, note=note)
        id = self._graph.address(source.id or source.name).id
        is_shown = source.kind != "node" and id not in self._hidden and not self._hides_all
        return replace(source, note=note, value=source.value if is_shown else None)

    def _message(self, message: str, node: Node | None, dtypes: set[str | None]) -> str:
        """onnxruntime puts text into its messages without quotes, and attributes too."""
        if "string" in dtypes or (node and node.domain not in ("", "com.microsoft")):
            return _MAY_QUOTE
        return self._text(message, exact=any(map(_is_exact, dtypes)))

    def _operands(self, node: Node | None) -> list[str]:
        return [id for id in (*node.reads, *node.outputs) if id in self._dtypes] if node else []

    def _hidden_dtypes(self, keys: Iterable[str]) -> set[str | None]:
        ids = (self._graph.address(key).id for key in keys)
        return {self._dtypes.get(id) for id in ids if id in self._hidden}

    def _text(self, text: str, *, exact: bool, known: Collection[str] = ()) -> str:
        """`exact` also hides quoted text, and the integers that are not `known` anyway."""

        def redact(match: re.Match[str]) -> str:
            part = match[0]
            if match.lastgroup == "quoted" and part[1:-1] not in self._names:
                return HIDDEN if exact else _PARTS.sub(redact, part[:-1]) + part[-1]
            if match.lastgroup == "number" and (exact or "." in part or "e" in part):
                return part if part.replace(",", "") in known else HIDDEN
            return part

        return re.sub(rf"{HIDDEN}(, {HIDDEN})+", HIDDEN, _PARTS.sub(redact, text))


def _is_exact(dtype: str | None) -> bool:
    """Whether its values may be spelt as integers or as text."""
    return dtype is None or not ("float" in dtype or dtype == "bool")
