"""Takes hidden values out of what was written about them: findings, messages and statistics."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from onnxscope.comparison import Comparison
from onnxscope.findings import Finding, Source
from onnxscope.graph import Node, is_float
from onnxscope.phrases import Phrase, without_values
from onnxscope.runtime import Failure
from onnxscope.snapshots.snapshot import Snapshot, slots_of

_MAY_QUOTE = "left out, since it may quote a value"
# Their integers are sizes and versions.
_ABOUT_STRUCTURE = (
    "unsupported",
    "unused_input",
    "unresolved_shape",
    "frozen_dim",
    "invalid_model",
)
# onnxruntime gives these reasons from the graph alone, before it has read a value.
_REASONS_WITHOUT_VALUES = ("opset", "ir_version", "unknown_op", "no_kernel", "duplicate_node_name")
_ABSOLUTE_METRICS = {"mean_abs": None, "magnitude": 0.0, "atol": 0.0}


class Redactor:
    """Hides the values of the `hidden` tensors. With `hides_all`, no input or result may show.

    A phrase loses its private facts, and a plain string every number that the graph does not
    show anyway. Integers stay only if just weights are hidden, and none of those involved holds any.
    """

    def __init__(self, snapshot: Snapshot, hidden: Collection[str], *, hides_all: bool) -> None:
        graph = snapshot.graph
        self._graph, self._hidden, self._hides_all = graph, hidden, hides_all
        types = {t.id: type for t in graph.all_tensors.values() if (type := t.declared)}
        types |= {address.id: slot.type for _, address, slot in slots_of(snapshot)}
        self._dtypes = {id: (type.element or type).dtype for id, type in types.items()}
        self._names = {*graph.all_tensors, *map(str, types.values())}
        self._names.update(tensor.name for tensor in graph.all_tensors.values())
        self._names.update(node.name for node in graph.walk())
        sizes = [size for type in types.values() for size in type.shape or ()]
        versions = [*graph.opsets.values(), graph.ir_version]
        self._names_and_sizes = {*self._names, *map(str, (*sizes, *versions))}

    def findings(self, findings: Iterable[Finding], *, static: bool = False) -> tuple[Finding, ...]:
        """`static` findings were made without a run, so their integers are sizes."""
        return tuple(self._finding(finding, static) for finding in findings)

    def failure(self, failure: Failure) -> dict[str, Any]:
        """Its JSON, without onnxruntime's raw text."""
        dtypes = self._hidden_dtypes(self._operands(failure.node))
        is_unplaced = failure.node is None or bool(failure.node.bodies)
        if failure.stage == "load" and failure.reason.kind in _REASONS_WITHOUT_VALUES:
            message = failure.message
        elif failure.stage in ("feed", "graph", "interrupted") or (
            is_unplaced and failure.stage == "load"
        ):
            message = self._with_sizes(failure.message)
        else:
            dtypes = {None, *self._hidden_dtypes(self._dtypes)} if is_unplaced else dtypes
            message = self._message(failure.message, failure.node, dtypes)
        return failure.to_dict() | {"message": message, "raw": message}

    def remark(self, text: str) -> str:
        return without_values(text, self._names)

    def comparison(self, comparison: Comparison) -> dict[str, Any]:
        """Its JSON. Of a hidden tensor, only ratios and counts stay."""
        data = comparison.to_dict()
        for key, metrics in data["tensors"].items():
            self._strip_metrics(key, metrics)
        for blame in data["blame"]:
            self._strip_metrics(blame["tensor"], blame["own"])
            blame["pattern"] = blame["pattern"] and self.remark(blame["pattern"])
        data["quantized"] = [  # A range is made of two elements.
            ranges
            for ranges in data["quantized"]
            if not self._hides_all and ranges["kind"] != "weight"
            if ranges["source"] not in self._hidden
        ]
        for change in data["changes"]:
            if change["kind"] in ("weight", "attribute"):
                change["text"] = f"the {change['kind']} {change['name']} differs"
        return data | {"findings": [f.to_dict() for f in self.findings(comparison.findings)]}

    def _strip_metrics(self, key: str, metrics: dict[str, Any]) -> None:
        if self._graph.address(key).id in self._hidden:
            metrics |= _ABSOLUTE_METRICS | {"worst_value": None, "worst_reference": None}
            if metrics.get("task"):
                metrics["task"]["first_flip"] = None
            metrics["max_abs"] = 0.0 if metrics["max_abs"] == 0 else None
            metrics["problem"] = metrics["problem"] and self.remark(metrics["problem"])

    def _finding(self, finding: Finding, static: bool) -> Finding:
        graph = self._graph
        known = finding.node_id is not None and graph.has_node(finding.node_id)
        node = graph.node(finding.node_id or "") if known else None
        named = [s.id or s.name for s in finding.sources if s.kind in ("input", "constant")]
        dtypes = self._hidden_dtypes([*self._operands(node), *finding.path, *named])
        is_runtimes = finding.kind in ("runtime_error", "crash")
        if is_runtimes and (self._hides_all or node is None or node.bodies):  # About any tensor.
            dtypes = {None, *self._hidden_dtypes(self._dtypes)}
        is_structural = finding.kind in _ABOUT_STRUCTURE
        if self._hides_all:
            keep_integers = static
            dtypes |= self._hidden_dtypes(self._dtypes) & {"string"}  # Text may be quoted anywhere.
        else:
            has_integers = any(map(_may_hold_integers, dtypes)) or finding.kind == "mismatch"
            keep_integers = is_structural or not has_integers
        has_sizes = is_structural or finding.kind == "shape_mismatch"
        shown = self._names_and_sizes if has_sizes else self._names
        labels = {label for label, _ in finding.details}

        def hide(text: str) -> str:
            may_quote = "string" in dtypes and not (is_structural or static or text in labels)
            if may_quote and not isinstance(text, Phrase):
                return _MAY_QUOTE
            return without_values(text, shown, keep_integers=keep_integers)

        hidden = finding.map_texts(hide)
        return replace(
            hidden,
            message=self._message(finding.message, node, dtypes) if is_runtimes else hidden.message,
            sources=tuple(map(self._source, hidden.sources)),
            fix=hidden.fix and replace(hidden.fix, edits=()),
            location=None,  # Like the model's doc strings, it holds paths and lines of source.
        )

    def _source(self, source: Source) -> Source:
        if source.kind in ("input_dim", "declaration"):
            return source
        id = self._graph.address(source.id or source.name).id
        is_shown = source.kind != "node" and id not in self._hidden and not self._hides_all
        return source if is_shown else replace(source, value=None)

    def _message(self, message: str, node: Node | None, dtypes: set[str | None]) -> str:
        """onnxruntime puts text into its messages without quotes, and attributes too."""
        if "string" in dtypes or (node and node.domain not in ("", "com.microsoft")):
            return _MAY_QUOTE
        if any(map(_may_hold_integers, dtypes)):
            return without_values(message, self._names)
        return self._with_sizes(message)

    def _with_sizes(self, message: str) -> str:
        return without_values(message, self._names_and_sizes, keep_integers=not self._hides_all)

    def _operands(self, node: Node | None) -> list[str]:
        return [id for id in (*node.reads, *node.outputs) if id in self._dtypes] if node else []

    def _hidden_dtypes(self, keys: Iterable[str]) -> set[str | None]:
        ids = (self._graph.address(key).id for key in keys)
        return {self._dtypes.get(id) for id in ids if id in self._hidden}


def _may_hold_integers(dtype: str | None) -> bool:
    """Whether its values may be written as integers or as text."""
    return dtype is None or not (is_float(dtype) or dtype == "bool")
