"""Measures every pair of tensors, in running order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Alignment, covered
from onnxscope.comparison.quantization import Dequantized, real_slot
from onnxscope.display import ProgressBar, jsonable
from onnxscope.graph import Address, is_float
from onnxscope.graph.analysis import CONVERSION_OPS, LAYOUT_OPS, QUANTIZE_OPS, REPEAT_OPS, op_set
from onnxscope.inputs import Value
from onnxscope.runtime import Slot
from onnxscope.verification import (
    EXACT,
    Metrics,
    Precision,
    Slice,
    TaskFigures,
    Tolerance,
    coarsest,
    has_slices,
    magnitude_of,
    masked_tensors,
    measure,
    metric_fields,
    precision_of,
    task_figures,
    task_of,
    worst_slice,
)

_GOOD_SLICE_DB = 40.0  # An error under 1% is not worth a reader's attention.

# An op whose result may cancel to nothing is judged by this share of its operands' magnitude.
_SHARE_OF_OPERANDS = {
    **dict.fromkeys(("ReduceMean", "ReduceSum", "GlobalAveragePool"), 1.0),
    **dict.fromkeys(("Add", "Sub", "Sum"), 0.01),
}
# A slice or a gather is left out: it may pick only the small elements.
_KEEPS_MAGNITUDE = LAYOUT_OPS | REPEAT_OPS | CONVERSION_OPS | QUANTIZE_OPS | op_set("Neg")


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Difference(Metrics):
    """One tensor against its counterpart, which is named `reference` and was found `paired_by`.

    It was compared within `clamp` if a quantizer folded a Relu or Clip into the next node. An
    output also has its `worst_slice`, and `task` figures if it holds logits or labels.
    """

    tensor: str
    reference: str
    paired_by: str
    node: str | None = None
    dtype: str | None = None
    reference_dtype: str | None = None
    dequantized: bool = False
    clamp: tuple[float, float] | None = None
    worst_slice: Slice | None = None
    task: TaskFigures | None = None

    @property
    def hides(self) -> bool:
        """Whether its SNR hides a channel or column that is far worse off."""
        worst = self.worst_slice
        return bool(worst and worst.apart and worst.snr_db < min(self.snr_db - 10, _GOOD_SLICE_DB))

    def __repr__(self) -> str:
        verdict = self.problem or ("identical" if self.identical else f"{self.snr_db:.1f} dB")
        return f"<Difference of {self.tensor!r}: {verdict}>"

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        labels = jsonable({name: getattr(self, name) for name in _LABELS})
        return {**labels, **Metrics.to_dict(self)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Difference":
        """Internal: the inverse of `to_dict`."""
        labels = {name: data.get(name) for name in _LABELS}
        readers: dict[str, Callable[[Any], Any]] = {
            "clamp": lambda bounds: tuple(map(float, bounds)),
            "worst_slice": Slice.from_dict,
            "task": TaskFigures.from_dict,
        }
        labels |= {name: read(labels[name]) for name, read in readers.items() if labels[name]}
        return cls(**labels, **metric_fields(data))  # type: ignore[arg-type]


_METRICS = [field.name for field in fields(Metrics)]
_LABELS = [field.name for field in fields(Difference) if field.name not in _METRICS]


class Gauge:
    """Measures a value of the model's against the reference's, with that tensor's tolerance."""

    def __init__(self, ours: Structure, alignment: Alignment, tolerance: Tolerance) -> None:
        self._ours, self._alignment, self._tolerance = ours, alignment, tolerance
        self._precisions = path_precisions(ours)
        self._their_precisions = path_precisions(alignment.theirs) if alignment.theirs else {}
        self.masked = masked_tensors(ours.graph)
        self._magnitudes: dict[Address, float] = {}

    def precision(self, id: str) -> Precision:
        matched = self._alignment.matches.get(id)
        theirs = self._their_precisions.get(matched.name, EXACT) if matched else EXACT
        return coarsest(self._precisions.get(id, EXACT), theirs)

    def flowing_on(self, id: str, value: Value) -> Value:
        """The value after any Relu or Clip that was folded into the quantizer that reads it."""
        matched = self._alignment.matches.get(id)
        return np.clip(value, *matched.clamp) if matched and matched.clamp else value

    def measure(self, address: Address, value: Value, reference: Slot) -> Metrics:
        metrics = measure(
            self.flowing_on(address.id, value),
            reference.read(),
            self._tolerance,
            precision=self.precision(address.id),
            least_magnitude=self._least_magnitude(address),
            masks=address.id in self.masked,
            where=covered(reference),
        )
        self._magnitudes.setdefault(address, metrics.magnitude)
        return metrics

    def _least_magnitude(self, address: Address) -> float:
        graph, run = self._ours.graph, self._ours.run
        node = graph.producer(address.id)
        if node is None or not node.input(0) or not is_float(self._ours.dtype(node.inputs[0])):
            return 0.0
        reads = [graph.tensor(id).at(address.iterations) for id in node.reads]
        if node in _KEEPS_MAGNITUDE:
            return self._magnitudes.get(reads[0], 0.0)
        share = _SHARE_OF_OPERANDS.get(node.standard_op, 0.0)
        if share == 1 and reads[0] not in self._magnitudes and reads[0] in run:
            return magnitude_of(run[reads[0]])
        reads = reads[:1] if share == 1 else reads
        return share * max(self._magnitudes.get(read, 0.0) for read in reads) if share else 0.0


def path_precisions(side: Structure) -> dict[str, Precision]:
    """Of each float tensor, the coarsest dtype that it passed through."""
    found = {id: precision_of(side.dtype(id)) for id in side.first if is_float(side.dtype(id))}
    if len(set(found.values())) > 1:
        for node in side.nodes:
            results = [tensor.id for body in node.bodies.values() for tensor in body.outputs]
            ids = (*node.reads, *results)
            inherited = coarsest(EXACT, *(found.get(id, EXACT) for id in ids))
            found |= {id: coarsest(found[id], inherited) for id in node.outputs if id in found}
    return found


def measure_pairs(ours: Structure, alignment: Alignment, gauge: Gauge) -> dict[Address, Difference]:
    run, graph = ours.run, ours.graph
    found, outputs = {}, {tensor.id for tensor in graph.outputs}
    with ProgressBar("Comparing", len(alignment.pairs), enabled=run.options.progress) as bar:
        for address, (matched, reference) in alignment.pairs.items():
            slot, node = real_slot(run, address), graph.producer(address.id)
            metrics = gauge.measure(address, slot.read(), reference)
            stored = reference.raw if isinstance(reference, Dequantized) else reference
            found[address] = Difference(
                tensor=str(address),
                reference=matched.name,
                paired_by=matched.how,
                node=node.id if node else None,
                dtype=run.type(address).dtype,
                reference_dtype=stored.type.dtype,
                dequantized=isinstance(slot, Dequantized) or stored is not reference,
                clamp=matched.clamp,
                **(
                    _output_figures(ours, address, slot, reference, metrics)
                    if address.id in outputs
                    else {}
                ),
                **{name: getattr(metrics, name) for name in _METRICS},
            )
            bar.done += 1
    return found


def _output_figures(
    ours: Structure, address: Address, slot: Slot, reference: Slot, metrics: Metrics
) -> dict[str, Any]:
    if metrics.problem:
        return {}
    value, expected = slot.read(), reference.read()
    task = task_of(ours.graph, address.id, expected)
    return {
        "task": task and task_figures(value, expected, task, covered(reference)),
        "worst_slice": worst_slice(value, expected)
        if has_slices(task) and not metrics.identical
        else None,
    }
