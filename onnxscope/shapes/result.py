"""The result of shape inference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Unpack

from onnxscope.display import Block, Displayable, count
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import SCHEMA, Finding, errors_first, has_error
from onnxscope.graph import Graph, ValueType
from onnxscope.incomplete import collect_incomplete
from onnxscope.runtime import ModelLike, load, with_run_options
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

    Get one from `onnxscope.infer_shapes`. A dim is an integer, or the text of an expression.

    Attributes:
        symbols: What each name in those expressions stands for.
        dims: The sizes that were bound.
        limits: The sizes that each unbound input dim may take.
        causes: Why the remaining dims are not numbers.
        findings: Sizes that cannot work, wrong declarations and unresolved dims, errors first.

    >>> from onnxscope import example
    >>> shapes = onnxscope.infer_shapes(example("long_sequence.onnx"), dims={"batch": 1})
    >>> shapes["output"].shape
    (1, 'sequence', 3)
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

    @property
    def ok(self) -> bool:
        """Whether no error was found. There may be warnings."""
        return not has_error(self.findings)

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
        """Internal: the inference behind it, for the other packages."""
        return Analysis(self.graph, self.dims)

    @with_run_options
    def prepare(
        self, inputs: InputsLike | None = None, **options: Unpack[RunOptions]
    ) -> PreparedModel:
        """Make the model that importers want: dims bound, shape arithmetic folded, types declared.

        The new model is checked, and run beside the original.

        Args:
            inputs: The inputs for that run. By default they are generated.
            **options: The run options below.

        Returns:
            The new model, with `save`. Bound sizes that cannot work raise OnnxscopeError.

        >>> shapes.prepare().save("static.onnx")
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
    def from_dict(cls, data: Mapping[str, Any], graph: Graph) -> Shapes:
        """Internal: the inverse of `to_dict`. Nothing is inferred again."""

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
    """Infer every tensor's dtype and shape, as expressions in the input dims. Nothing is run.

    Args:
        model: A path, or anything else that `load` takes.
        dims: A size for a dim (`{"batch": 1}`) or a shape for an input (`{"x": (1, 3, 8, 8)}`).
            A name that the model lacks raises OnnxscopeError.

    Returns:
        The shapes. A size that cannot work is among their `findings`, at the node that objects.

    >>> from onnxscope import example
    >>> shapes = onnxscope.infer_shapes(example("long_sequence.onnx"), dims={"batch": 1})
    >>> shapes["output"].shape
    (1, 'sequence', 3)
    >>> shapes.limits["sequence"].max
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
