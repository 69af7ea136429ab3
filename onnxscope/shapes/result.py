"""The result of shape inference."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Unpack

from onnxscope.display import Block, Displayable, count
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import SCHEMA, Finding, errors_first
from onnxscope.graph import Graph, ValueType
from onnxscope.incomplete import collect_incomplete
from onnxscope.runtime import ModelLike, load
from onnxscope.shapes import size_findings, wording
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.binding import Settings
from onnxscope.shapes.limits import Limits
from onnxscope.shapes.symbols import DimSymbol
from onnxscope.shapes.unresolved_dims import Cause, causes

if TYPE_CHECKING:
    from onnxscope.inputs import InputsLike
    from onnxscope.runtime import RunOptions
    from onnxscope.shapes.preparation import PreparedModel


class Shapes(Displayable, Mapping[str, ValueType]):
    """A read-only mapping from each tensor's id, at any depth, to its `dtype` and `shape`.

    A dim is an integer, or the text of an expression in `symbols`. `dims` are the sizes that
    were bound, `limits` say what each unbound input dim may be, and `causes` say why the
    remaining dims are not numbers. Get one from `onnxscope.infer_shapes`.
    """

    graph: Graph
    dims: Mapping[str, int | tuple[int, ...]]
    symbols: Mapping[str, DimSymbol]
    limits: Mapping[str, Limits]
    causes: tuple[Cause, ...]
    findings: tuple[Finding, ...]
    _types: Mapping[str, ValueType]

    def __init__(self, **fields: Any) -> None:
        frozen = {k: MappingProxyType(v) if isinstance(v, dict) else v for k, v in fields.items()}
        vars(self).update(frozen)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Shapes is immutable: cannot set {name!r}.")

    def __getitem__(self, id: str) -> ValueType:
        return self._types.get(id) or self._types.get(self.graph.tensor(id).id, ValueType())

    def __contains__(self, id: object) -> bool:
        return id in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __repr__(self) -> str:
        sizes = f"{count(len(self), 'tensor')}, {count(len(self.symbols), 'symbol')}"
        return f"<Shapes of {self.graph.name!r}: {sizes}, {len(self.unknown):,} unknown>"

    @cached_property
    def unknown(self) -> tuple[str, ...]:
        """The tensors without a dtype or a rank, or with a dim that inference could not follow."""
        gaps = {name for name, symbol in self.symbols.items() if symbol.origin == "no_rule"}
        return tuple(
            id
            for id, found in self._types.items()
            if found.kind == "tensor"
            and (
                found.dtype is None
                or found.shape is None
                or (gaps and not gaps.isdisjoint(wording.symbols_in(found)))
            )
        )

    @cached_property
    def analysis(self) -> Analysis:
        """The inference behind it, for the other packages. It is not public."""
        return Analysis(self.graph, self.dims)

    def prepare(
        self, inputs: "InputsLike | None" = None, **options: Unpack["RunOptions"]
    ) -> "PreparedModel":
        """The model for an importer: dims bound, constant shape arithmetic folded, all declared.

        It is checked, and run beside the original on `inputs`, or else on generated ones.
        Raises OnnxscopeError if the bound sizes cannot work.

        >>> onnxscope.infer_shapes("bert.onnx", dims={"sequence": 16}).prepare().save("fixed.onnx")
        """
        from onnxscope.shapes.preparation import prepare

        return prepare(self.analysis, inputs, **options)

    def describe(self) -> Sequence[Block]:
        return wording.describe(self)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "dims": {name: v if isinstance(v, int) else list(v) for name, v in self.dims.items()},
            "tensors": {id: found.to_dict() for id, found in self._types.items()},
            "symbols": {
                name: symbol.to_dict()
                | (self.limits[name].to_dict() if name in self.limits else {})
                for name, symbol in self.symbols.items()
            },
            "causes": [cause.to_dict() for cause in self.causes],
            "findings": [finding.to_dict() for finding in self.findings],
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], graph: Graph) -> "Shapes":
        """The inverse of `to_dict`. Nothing is inferred again."""

        def fields(kind: Any, entry: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in entry.items() if key in kind.__slots__}

        try:
            entries = data["symbols"].items()
            return cls(
                graph=graph,
                dims={n: v if isinstance(v, int) else tuple(v) for n, v in data["dims"].items()},
                symbols={name: DimSymbol(name=name, **fields(DimSymbol, e)) for name, e in entries},
                limits={name: Limits(**fields(Limits, e)) for name, e in entries if "min" in e},
                causes=tuple(map(Cause.from_dict, data["causes"])),
                findings=tuple(map(Finding.from_dict, data["findings"])),
                _types={id: ValueType.from_dict(entry) for id, entry in data["tensors"].items()},
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise OnnxscopeError(f"These are not saved shapes: {error!r}.") from error


def infer_shapes(model: ModelLike, *, dims: Settings | None = None) -> Shapes:
    """Every tensor's dtype and shape, as expressions in the input dims. Nothing is run.

    `dims` binds a dim to a size, or an input to a whole shape. A name that the model lacks raises
    OnnxscopeError; a size that cannot work is a finding, at the node that objects.

    >>> shapes = onnxscope.infer_shapes("bert.onnx", dims={"batch_size": 1})
    >>> shapes["logits"].shape
    (1, 2)
    >>> shapes.limits["sequence"].max
    64
    """
    graph = load(model).root
    with collect_incomplete() as incomplete:
        analysis = Analysis(graph, dims)
    found = causes(analysis)
    findings = [
        *size_findings.clash_findings(analysis),
        *size_findings.frozen_findings(analysis),
        *size_findings.declaration_findings(analysis),
        *(cause.as_finding(graph, analysis.symbols) for cause in found),
    ]
    return Shapes(
        graph=graph,
        analysis=analysis,
        dims={**analysis.binding.sizes, **analysis.binding.shapes},
        symbols=analysis.symbols,
        limits=analysis.limits,
        causes=found,
        findings=errors_first([*findings, *incomplete]),
        _types=analysis.types,
    )
