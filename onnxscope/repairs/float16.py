"""What would overflow float16, seen in a float32 run, and the block list that avoids it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from onnxscope.comparison.metrics import measure
from onnxscope.diagnosis.edits import Feeds
from onnxscope.display import Block, Heading, Paragraph, Span, Table, count, jsonable
from onnxscope.display.progress import ProgressBar
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Address, Graph, Node, Tensor, load
from onnxscope.graph.casts import without_round_trips
from onnxscope.graph.grafting import file_size
from onnxscope.graph.naming import with_ids_as_names
from onnxscope.graph.writing import MOST_INLINE_BYTES, to_proto
from onnxscope.inputs import Value
from onnxscope.repairs.agreement import Unverified
from onnxscope.repairs.mixed import argument_text
from onnxscope.repairs.result import Repair
from onnxscope.runtime import ExecutionError, Options, Run, capture, run_untouched
from onnxscope.runtime.conversion import to_float16
from onnxscope.runtime.randomness import may_be_random

LARGEST = float(np.finfo(np.float16).max)
_MOST_SHOWN = 15
_ROUND_TRIPS = (
    "onnxruntime's bare convert_float_to_float16 still casts to float16 between two blocked nodes. "
    "Use OnnxModel.convert_float_to_float16 or onnxconverter-common, or save this model."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Overflow:
    """A tensor with `elements` finite values beyond float16's range. `peak` is the furthest."""

    tensor: str
    kind: Literal["input", "constant", "computed"]
    node: str | None
    peak: float
    elements: int

    def to_dict(self) -> dict[str, Any]:
        return jsonable({name: getattr(self, name) for name in self.__slots__})


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Float16Conversion(Repair):
    """`nodes` is the `node_block_list` that avoids the `overflows`, and `graph` is made with it."""

    overflows: tuple[Overflow, ...]
    nodes: tuple[str, ...]

    def describe(self) -> Sequence[Block]:
        summary = Span(self.summary, "good" if self.ok else "error")
        blocks: list[Block] = [Heading([Span(self.original.name, "name"), ": ", summary])]
        if self.overflows:
            rows: list[Any] = [
                [f"{found.peak:.4g}", f"{found.elements:,}", found.kind, Span(found.tensor, "name")]
                for found in self.overflows[:_MOST_SHOWN]
            ]
            if hidden := len(self.overflows[_MOST_SHOWN:]):
                rows.append(["", "", "", Span(f"and {hidden:,} more", "muted")])
            blocks.append(Table(["peak", "elements", "", "tensor"], rows, numeric=(0, 1)))
            blocks.append(Paragraph(argument_text("node_block_list", self.nodes)))
        return [*blocks, *self._closing()]

    def to_dict(self) -> dict[str, Any]:
        lists = {"overflows": self.overflows, "node_block_list": self.nodes}
        return {**Repair.to_dict(self), **jsonable(lists)}


def convert(graph: Graph, feeds: Feeds, options: Options) -> Float16Conversion:
    run = capture(graph, feeds, replace(options, optimization="none"))
    if run.failure:
        raise OnnxscopeError(
            f"{graph.name!r} does not run on these inputs: {run.failure.message}. "
            "`onnxscope debug` says why."
        )
    peaks, infinite = _peaks(run)
    if not peaks:
        raise OnnxscopeError(f"{graph.name!r} has no float32 tensors to convert.")
    overflows = tuple(found for found in peaks if found.elements)
    blocked = _blocked(graph, overflows)
    listed = f"{count(len(overflows), 'tensor')} would overflow float16"
    result = Float16Conversion(
        original=graph,
        graph=None,
        ok=True,
        summary=f"{listed}; keep {count(len(blocked), 'node')} in float"
        if overflows
        else "nothing overflows float16",
        overflows=overflows,
        nodes=tuple(node.name for node in blocked if node.name),
        notes=tuple(_notes(peaks, blocked)),
    )
    if file_size(graph) > MOST_INLINE_BYTES:
        note = "The list was not tried: onnxruntime's converter needs a model under 2 GB."
        return replace(result, notes=(*result.notes, note))
    try:
        named = with_ids_as_names(graph, [node.id for node in blocked if not node.name])
        half = load(to_float16(to_proto(named), [node.label for node in blocked]))
        half = without_round_trips(half, named)
        return replace(result, graph=half, verification=tuple(_verify(half, run, infinite)))
    except (ExecutionError, Unverified) as error:
        return replace(result, ok=False, summary=f"{result.summary}, but converted so, {error}")


def _peaks(run: Run) -> tuple[list[Overflow], set[str]]:
    """Of each float32 tensor in running order, over all iterations; and those that are not finite."""
    graph, infinite = run.graph, set[str]()
    read = {id for node in graph.walk() for id in node.reads}
    stored = [t.id for t in graph.index.tensors.values() if t.stored is not None and t.id in read]
    addresses = dict.fromkeys([*map(Address, stored), *run.slots])
    peaks: dict[str, Overflow] = {}
    with ProgressBar("Ranges", len(addresses), enabled=run.options.progress) as bar:
        for address in addresses:
            bar.done += 1
            tensor, kind = graph.tensor(address.id), run.type(address)
            if (kind.element or kind).dtype != "float32" or kind.kind == "map" or tensor.bound_to:
                continue
            for array in _arrays(run[address]):
                finite = np.isfinite(array)
                infinite.update([] if finite.all() else [tensor.name])
                ends = array.min(where=finite, initial=0), array.max(where=finite, initial=0)
                peak = float(max(ends, key=abs))
                over = (
                    np.count_nonzero(finite & (abs(array) > LARGEST)) if abs(peak) > LARGEST else 0
                )
                before = peaks.get(tensor.id) or _unseen(tensor)
                peaks[tensor.id] = replace(
                    before,
                    peak=max(before.peak, peak, key=abs),
                    elements=before.elements + int(over),
                )
    return list(peaks.values()), infinite


def _arrays(value: Value) -> list[Any]:
    return [
        item
        for item in (value if isinstance(value, list | tuple) else [value])
        if isinstance(item, np.ndarray)
    ]


def _unseen(tensor: Tensor) -> Overflow:
    is_fed = tensor in tensor.graph.root.inputs
    kind: Any = "constant" if tensor.stored is not None else "input" if is_fed else "computed"
    node = tensor.producer.label if tensor.producer else None
    return Overflow(tensor=tensor.id, kind=kind, node=node, peak=0.0, elements=0)


def _blocked(graph: Graph, overflows: Sequence[Overflow]) -> list[Node]:
    """Whatever makes or reads such a tensor. The converter can only leave a body out whole."""
    found: set[Node] = set()
    for tensor in (graph.tensor(overflow.tensor) for overflow in overflows):
        for node in filter(None, (tensor.producer, *tensor.consumers, tensor.graph.owner)):
            found.add(graph.node(node.frames()[0].node_id or "") if node.graph.owner else node)
    return [node for node in graph.nodes if node in found]


def _verify(half: Graph, run: Run, infinite: set[str]) -> Iterator[str]:
    """On a CPU, onnxruntime computes chains of float16 ops in float32. A capture shows each result."""
    narrow = capture(half, run.inputs, run.options)
    if narrow.failure:
        raise Unverified(f"it fails: {narrow.failure.message}")
    excused = set(infinite)  # They hold an infinity in float32 too, as a mask may.
    for cast in (node for node in half.walk() if node.op_type == "Cast"):
        ends = {cast.proto.input[0], cast.proto.output[0]}
        excused |= ends if ends & infinite else set()
    for address in narrow.slots:
        is_half = narrow.type(address).kind == "tensor" and narrow.type(address).dtype == "float16"
        if (
            is_half
            and half.tensor(address.id).name not in excused
            and not np.isfinite(narrow[address]).all()
        ):
            raise Unverified(f"{address} is still not finite, perhaps after an underflow")
    outputs = run_untouched(half, run.inputs, replace(run.options, optimization="all"))
    found = [measure(outputs[id], value) for id, value in run.outputs.items()]
    is_random = any(map(may_be_random, run.graph.walk()))
    if any(metrics.non_finite for metrics in found):
        raise Unverified("its outputs are not finite")
    yield "converted with that list, it runs, and each float16 tensor is as finite as in float32"
    worst = min((metrics.snr_db for metrics in found), default=math.inf)
    if not is_random:
        yield f"its worst output is {'the same' if worst == math.inf else f'at {worst:.1f} dB'}"


def _notes(peaks: Sequence[Overflow], blocked: Sequence[Node]) -> Iterator[str]:
    near = [
        p for p in peaks if not p.elements and p.kind != "constant" and abs(p.peak) > LARGEST / 2
    ]
    if near:
        yield (
            f"Other inputs may overflow more: {count(len(near), 'tensor')} came within a factor "
            f"of 2, such as {near[0].tensor} at {near[0].peak:.4g}."
        )
    if unnamed := [node for node in blocked if not node.name]:
        yield (
            f"The list lacks {count(len(unnamed), 'node')} without a name, such as {unnamed[0].id}. "
            "Name the model's nodes, or save this model."
        )
    if blocked:
        yield _ROUND_TRIPS
