"""Which blockers go away in the model that `onnxscope shapes --output` writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscope.checks.blockers import Blocker, Objection, Prepared, finding_of, grouped
from onnxscope.display import count, shell_word
from onnxscope.findings import Fix
from onnxscope.phrases import phrase, public
from onnxscope.shapes import Analysis, prepared_graph

ObjectionFinder = Callable[[Analysis], list[Objection]]
Dims = Mapping[str, int | tuple[int, ...]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Preparation:
    """The check of the prepared model. `command` writes it, with these `dims`.

    `examples` names the dims whose sizes we chose. `errors` counts its errors, the deferred ones too,
    and `new` has the messages of those that the model itself does not have.
    """

    command: str
    dims: Dims
    examples: tuple[str, ...]
    errors: int
    new: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "command": self.command,
            "dims": {name: v if isinstance(v, int) else list(v) for name, v in self.dims.items()},
            "examples": list(self.examples),
            "errors": self.errors,
            "new": list(self.new),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Preparation":
        return cls(
            command=data["command"],
            dims={name: v if isinstance(v, int) else tuple(v) for name, v in data["dims"].items()},
            examples=tuple(data["examples"]),
            errors=data["errors"],
            new=tuple(data["new"]),
        )


class Preparer:
    """Prepares a model once, for any number of targets. Unbound dims get example sizes."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._examples: dict[str, int] = {}
        self._prepared: Analysis | None = None
        self._is_tried = False

    def blockers(
        self, judge: ObjectionFinder, basis: str
    ) -> tuple[list[Blocker], Preparation | None]:
        groups = grouped(judge(self._analysis))
        prepared = self._prepare() if groups else None
        if prepared is None:
            return [Blocker(group[0].rule, finding_of(group, basis)) for group in groups], None
        after = grouped(judge(prepared))
        # A node's objection can change its words, once the cause before it has been folded away.
        left = {_identity(objection) for group in after for objection in group}
        before = {_identity(objection) for group in groups for objection in group}
        keys = {group[0].key for group in groups}
        errors = [group for group in after if group[0].severity == "error"]
        new = [g for g in errors if g[0].key not in keys and before.isdisjoint(map(_identity, g))]
        dims = self._dims()
        settings = "".join(f" --set {shell_word(f'{n}={_size_text(v)}')}" for n, v in dims.items())
        graph = self._analysis.graph
        model = shell_word(graph.path.name) if graph.path else "MODEL"
        preparation = Preparation(
            command=f"onnxscope shapes {model}{settings} --output prepared.onnx",
            dims=dims,
            examples=tuple(self._examples),
            errors=len(errors),
            new=tuple(group[0].message for group in new),
        )
        survivors = {group[0].key: len(group) for group in after}
        return [_blocker(g, left, survivors, preparation, basis) for g in groups], preparation

    def _dims(self) -> Dims:
        binding = self._analysis.binding
        return {**binding.sizes, **binding.shapes, **self._examples}

    def _prepare(self) -> Analysis | None:
        analysis = self._analysis
        if not self._is_tried and not analysis.graph.faults and not analysis.clashes:
            batches = {name: 1 for name in analysis.limits if analysis.symbols[name].axis == 0}
            self._examples = analysis.nearest_sizes(batches) or {}
            bound = Analysis(analysis.graph, self._dims()) if self._examples else analysis
            if not bound.clashes:
                self._prepared = Analysis(prepared_graph(bound))
        self._is_tried = True
        return self._prepared


def _identity(objection: Objection) -> object:
    is_loose = objection.node and objection.rule in ("known_shape", "known_rank")
    return (objection.rule if is_loose else objection.key), objection.node and objection.node.id


def _blocker(
    group: Sequence[Objection],
    left: set[object],
    survivors: Mapping[object, int],
    preparation: Preparation,
    basis: str,
) -> Blocker:
    first = group[0]
    # Folding can also move an objection to another node, such as a new initializer's reader.
    remaining = max(sum(_identity(one) in left for one in group), survivors.get(first.key, 0))
    if remaining >= len(group):
        return Blocker(first.rule, finding_of(group, basis), "remains")
    fate: Prepared = "fewer" if remaining else "gone"
    outcome = f"it still affects {count(remaining, 'node')}" if remaining else "this is gone"
    verb = "reduce it" if remaining else "remove it"
    remedy = f"{_remedy(first, preparation)} to {verb}"
    if first.rule == "static_shape" and first.advice:
        remedy = first.advice
    text = phrase("{remedy}: `{command}`", remedy=public(remedy), command=preparation.command)
    fix = Fix(text, outcome=f"in the prepared model, {outcome}")
    return Blocker(first.rule, finding_of(group, basis, fix), fate)


def _remedy(objection: Objection, preparation: Preparation) -> str:
    if objection.rule == "subgraph":
        return "inline functions and decided branches"
    binds = "bind dims and " if preparation.dims else ""
    if objection.rule == "declaration" or objection.about == "undeclared":
        return f"{binds}declare every tensor's true shape"
    return f"{binds}fold the shape arithmetic"


def _size_text(size: int | tuple[int, ...]) -> str:
    if isinstance(size, int):
        return str(size)
    return ",".join(map(str, size)) if len(size) > 1 else str(list(size))
