"""Comparison: all that `compare` found."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.diff.run_diff import Change
from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.quantization import real_slot
from onnxscope.comparison.quantized_ranges import QuantizedTensor, RangeReader
from onnxscope.comparison.summary import describe
from onnxscope.comparison.tensor_differences import Difference
from onnxscope.display import Block, Displayable, count, jsonable
from onnxscope.errors import NotFoundError
from onnxscope.findings import SCHEMA, Finding
from onnxscope.graph import Address, Graph, is_float
from onnxscope.inputs import Value
from onnxscope.runtime import Run, Slot
from onnxscope.verification import Array, decibels, error_of, masked_tensors


@dataclass(frozen=True, slots=True)
class ModuleError:
    """A module's own error, summed over its nodes, and the SNR of the worst tensor in it."""

    scope: tuple[str, ...]
    own_snr_db: float
    snr_db: float

    @property
    def name(self) -> str:
        """The module's path, such as `encoder/layer.0`."""
        return "/".join(self.scope)

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        numbers = {"own_snr_db": self.own_snr_db, "snr_db": self.snr_db}
        return jsonable({"module": self.name, "scope": self.scope, **numbers})


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Displayable):
    """What `compare` found: a model against a reference. Nodes and tensors are the model's.

    A node's own error is what it adds to the error that it inherits from its inputs.

    Attributes:
        match: Whether the two agree. `ok` is the same.
        findings: Where they first differ, and why.
        tensors: A Difference for each tensor that was compared, in running order.
        unmatched: The tensors that the reference has no counterpart for.
        unmatched_reference: The reference's tensors that the model has no counterpart for.
        blame: The nodes that add error, the worst first.
        changes: The differences between two models' files.
        reference: The reference's name.
        opsets: The model's version and the reference's, for each domain where they differ.
        run: The model's run.

    >>> from onnxscope import example
    >>> int8, fp32 = example("detector_int8.onnx"), example("detector_fp32.onnx")
    >>> diff = onnxscope.compare(int8, fp32, example("detector.inputs.npz"), blame=False)
    >>> diff.ok, diff.tensors["output0"].snr_db
    """

    run: Run
    reference: str
    match: bool
    tensors: Mapping[str, Difference]
    unmatched: tuple[str, ...]
    unmatched_reference: tuple[str, ...]
    blame: tuple[Blame, ...]
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    reference_slots: Mapping[str, Slot] = field(default_factory=dict)
    reference_run: Run | None = None
    opsets: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    _saved_quantized: tuple[QuantizedTensor, ...] | None = None

    def __post_init__(self) -> None:
        for name in ("tensors", "reference_slots"):
            object.__setattr__(self, name, MappingProxyType(getattr(self, name)))

    def __repr__(self) -> str:
        first = self.first_divergence
        verdict = (
            "match" if self.match else f"differs from {first.tensor!r}" if first else "no match"
        )
        return f"<Comparison of {self.graph.name!r}: {count(self.compared, 'tensor')}, {verdict}>"

    @property
    def graph(self) -> Graph:
        """The model that was compared with the reference."""
        return self.run.graph

    @property
    def ok(self) -> bool:
        """The same as `match`, under the name that every result has."""
        return self.match

    @property
    def compared(self) -> int:
        """How many tensors were compared."""
        return len(self.tensors)

    @property
    def outputs(self) -> dict[str, Difference]:
        """The differences of the model's outputs, by id."""
        return {t.id: self.tensors[t.id] for t in self.graph.outputs if t.id in self.tensors}

    @cached_property
    def first_divergence(self) -> Difference | None:
        """The first tensor, in running order, that is outside its tolerance."""
        return next((found for found in self.tensors.values() if not found.match), None)

    @cached_property
    def worst(self) -> Difference | None:
        """The tensor with the largest error for its magnitude; None if all are identical."""
        differing = [found for found in self.tensors.values() if not found.identical]
        return min(differing, key=lambda found: (found.match, found.scaled_snr_db), default=None)

    @cached_property
    def modules(self) -> tuple[ModuleError, ...]:
        """Every module that holds a difference, at every depth."""
        own: dict[tuple[str, ...], float] = {}
        total: dict[tuple[str, ...], float] = {}
        for found in self.tensors.values():
            if found.node and not found.identical and (is_float(found.dtype) or not found.match):
                for scope in self._scopes_around(found.node):
                    total[scope] = min(total.get(scope, math.inf), found.scaled_snr_db)
        for blame in self.blame:
            for scope in self._scopes_around(blame.node_id):
                own[scope] = own.get(scope, 0.0) + 10 ** min(-blame.own_snr_db / 10, 300)
        modules = (
            ModuleError(scope, decibels(1, own.get(scope, 0)), total.get(scope, math.inf))
            for scope in total | own
        )
        return tuple(sorted(modules, key=lambda module: (module.own_snr_db, module.snr_db)))

    @cached_property
    def quantized(self) -> tuple[QuantizedTensor, ...]:
        """Each quantized tensor's ranges and errors, the worst first."""
        if self._saved_quantized is not None:
            return self._saved_quantized
        sides = Structure(self.run), self.tensors, self.reference_slots, self.reference_run
        return tuple(sorted(RangeReader(*sides).read(), key=lambda tensor: tensor.snr_db))

    def values(self, tensor: str | Address) -> tuple[Value, Value]:
        """Read both sides of one tensor, or of a weight that differs by more than rounding.

        Args:
            tensor: Its id or address in the model.

        Returns:
            The model's value and the reference's, dequantized, as they were compared.

        >>> value, expected = diff.values("output0")
        """
        address = self.graph.address(tensor)
        slot = self.reference_slots.get(str(address))
        if slot is None:
            self.run.slot(address)  # It explains a wrong name, or a tensor that has no value.
            why = (
                "its reference was left out"
                if str(address) in self.tensors
                else "the reference has none like it"
            )
            raise NotFoundError(f"{str(address)!r} cannot be compared: {why}.")
        value, found = real_slot(self.run, address).read(), self.tensors.get(str(address))
        return np.clip(value, *found.clamp) if found and found.clamp else value, slot.read()

    def error(self, tensor: str | Address) -> Array:
        """Subtract the reference's value of one tensor from the model's.

        Args:
            tensor: Its id or address in the model.

        Returns:
            The difference of each element. It is NaN or infinite where one side is.

        >>> diff.error("output0").shape
        (1, 7, 64)
        """
        address = self.graph.address(tensor)
        value, reference = self.values(address)
        if (found := self.tensors.get(str(address))) is None:  # A weight.
            if value.shape != reference.shape or value.dtype.kind == "O":
                raise NotFoundError(f"{str(address)!r} has no difference to show.")
            return error_of(value, reference, masks=False, rtol=0)
        if (
            found.problem
            or not isinstance(value, np.ndarray)
            or "string" in (found.dtype, found.reference_dtype)
        ):
            why = f"it has {found.problem}" if found.problem else "it is no tensor of numbers"
            raise NotFoundError(f"{str(address)!r} has no difference to show: {why}.")
        masks = address.id in masked_tensors(self.graph)
        return error_of(value, reference, masks=masks, rtol=found.rtol)

    def describe(self, *, top: int | None = None) -> Sequence[Block]:
        """Internal: at most 50 lines; or with `top`, that many rows in each table."""
        return describe(self, top)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": self.graph.name,
            "reference": self.reference,
            "match": self.match,
            "ok": self.ok,
            "opsets": {domain: list(pair) for domain, pair in self.opsets.items()},
            "compared": self.compared,
            "unmatched": list(self.unmatched),
            "unmatched_reference": list(self.unmatched_reference),
            "first_divergence": self._place(self.first_divergence),
            "worst": self._place(self.worst),
            "blame": [blame.to_dict() for blame in self.blame],
            "modules": [module.to_dict() for module in self.modules],
            "changes": [change.to_dict() for change in self.changes],
            "quantized": [tensor.to_dict() for tensor in self.quantized],
            "tensors": {name: found.to_dict() for name, found in self.tensors.items()},
            "findings": [finding.to_dict() for finding in self.findings],
        }

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], run: Run, reference_slots: Mapping[str, Slot]
    ) -> Comparison:
        """Internal: rebuild one from `to_dict()`, its run, and the reference values that were kept."""
        return cls(
            run=run,
            reference=data["reference"],
            match=data["match"],
            tensors={name: Difference.from_dict(d) for name, d in data["tensors"].items()},
            unmatched=tuple(data["unmatched"]),
            unmatched_reference=tuple(data["unmatched_reference"]),
            blame=tuple(map(Blame.from_dict, data["blame"])),
            changes=tuple(map(Change.from_dict, data["changes"])),
            findings=tuple(map(Finding.from_dict, data["findings"])),
            reference_slots=reference_slots,
            opsets={domain: tuple(pair) for domain, pair in data.get("opsets", {}).items()},
            _saved_quantized=tuple(map(QuantizedTensor.from_dict, data.get("quantized", ()))),
        )

    def _place(self, found: Difference | None) -> dict[str, Any] | None:
        if found is None:
            return None
        node = self.graph.node(found.node) if found.node else None
        where = {
            "node": node and node.label,
            "node_id": found.node,
            "op_type": node and node.op_type,
        }
        return jsonable({**where, "tensor": found.tensor, "snr_db": found.snr_db})

    def _scopes_around(self, id: str) -> list[tuple[str, ...]]:
        scope = self.graph.node(id).scope
        return [scope[:depth] for depth in range(1, len(scope) + 1)]
