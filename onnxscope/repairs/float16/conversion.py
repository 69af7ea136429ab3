"""The block list that keeps a float16 conversion finite, and the conversion that proves it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnxscope.display import Block, Heading, Paragraph, Span, Table, Text, count, jsonable
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, Node, has_non_finite, load
from onnxscope.graph.io import MOST_INLINE_BYTES, file_size, to_proto
from onnxscope.repairs.float16.ranges import OutOfRange, Ranges
from onnxscope.repairs.mixed_precision.result import argument_text, block_list
from onnxscope.repairs.result import Repair, require_success
from onnxscope.runtime import ExecutionError, Options, Run, may_be_random, run_untouched
from onnxscope.runtime.capture import capture
from onnxscope.runtime.ort import to_float16
from onnxscope.transforms import (
    Feeds,
    with_float_captures,
    with_ids_as_names,
    without_round_trips,
)
from onnxscope.verification import Unverified, compare_outputs

_MOST_SHOWN = 15
_ROUND_TRIPS = (
    "Pass the list to onnxruntime's OnnxModel.convert_float_to_float16. The bare function of that "
    "name still casts to float16 between two blocked nodes."
)
_CAPTURES = (
    "onnxruntime's converter does not cast what a blocked If, Loop or Scan reads from outside, "
    "so its result may not load. This model has those casts."
)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Float16Conversion(Repair):
    """`nodes` is the `node_block_list` that avoids the `overflows`, and `graph` avoids them too.

    `underflows` are the tensors that would become a zero to divide by.
    """

    overflows: tuple[OutOfRange, ...]
    underflows: tuple[OutOfRange, ...]
    nodes: tuple[str, ...]

    def describe(self) -> Sequence[Block]:
        summary = Span(self.summary, "good" if self.ok else "error")
        blocks: list[Block] = [Heading([Span(self.original.name, "name"), ": ", summary])]
        if listed := self.overflows + self.underflows:
            rows: list[list[Text]] = [
                [f"{one.value:.4g}", f"{one.elements:,}", one.kind, Span(one.tensor, "name")]
                for one in listed[:_MOST_SHOWN]
            ]
            if hidden := len(listed[_MOST_SHOWN:]):
                rows.append(["", "", "", Span(f"and {hidden:,} more", "muted")])
            blocks.append(Table(["reaches", "elements", "", "tensor"], rows, numeric=(0, 1)))
        if self.nodes:
            blocks.append(Paragraph(argument_text("node_block_list", self.nodes)))
        return [*blocks, *self._closing()]

    def to_dict(self) -> dict[str, Any]:
        tensors = {"overflows": self.overflows, "underflows": self.underflows}
        return {**Repair.to_dict(self), **jsonable({**tensors, "node_block_list": self.nodes})}


def convert(graph: Graph, feeds: Feeds, options: Options) -> Float16Conversion:
    run = require_success(capture(graph, feeds, replace(options, optimization="none")))
    if any(slot.type.dtype == "float16" for slot in run.slots.values()):
        raise OnnxscopeError(
            f"{graph.name!r} computes in float16 already. Give the float32 model: in its place, "
            "or as the reference, with an SNR to reach."
        )
    ranges = Ranges.of(run)
    if not ranges.by_id:
        raise OnnxscopeError(f"{graph.name!r} has no float32 tensors to convert.")
    overflows, underflows = tuple(ranges.overflows()), tuple(ranges.underflows())
    near = [found.tensor.id for found in ranges.near_misses()]
    blocked = _blocked(graph, [*(one.tensor for one in overflows + underflows), *near])
    summary = f"{count(len(overflows), 'tensor')} would overflow float16"
    summary += f", and {len(underflows):,} underflow to a harmful zero" if underflows else ""
    result = Float16Conversion(
        original=graph,
        graph=None,
        ok=True,
        summary=f"{summary}; keep {count(len(blocked), 'node')} in float"
        if blocked
        else "nothing overflows float16",
        overflows=overflows,
        underflows=underflows,
        nodes=block_list(blocked),
        notes=tuple(_notes(ranges, blocked)),
    )
    if file_size(graph) > MOST_INLINE_BYTES:
        note = "The list was not tried: onnxruntime's converter needs a model under 2 GB."
        return replace(result, notes=(*result.notes, note))
    try:
        half = _converted(graph, blocked, ranges)
        return replace(result, graph=half, verification=tuple(_verify(half, run, ranges)))
    except (ExecutionError, Unverified) as error:
        return replace(result, ok=False, summary=f"{result.summary}; but once converted, {error}")


def _blocked(graph: Graph, tensors: Sequence[str]) -> list[Node]:
    """Whatever makes or reads such a tensor. The converter can only leave a body out whole."""
    found: set[str | None] = set()
    for tensor in map(graph.tensor, tensors):
        for node in filter(None, (tensor.producer, *tensor.consumers, tensor.graph.owner)):
            found.add(node.frames()[0].node_id if node.graph.owner else node.id)
    return [node for node in graph.nodes if node.id in found]


def _converted(graph: Graph, blocked: Sequence[Node], ranges: Ranges) -> Graph:
    named = with_ids_as_names(graph, [node.id for node in blocked if not node.name])
    half = load(to_float16(to_proto(named), [node.label for node in blocked]))
    owners = [node.label for node in blocked if node.captures]
    floats = {found.tensor.name for found in ranges.by_id.values()}
    return without_round_trips(with_float_captures(half, owners, floats), named)


def _verify(half: Graph, run: Run, ranges: Ranges) -> Iterator[str]:
    """On a CPU, onnxruntime computes chains of float16 ops in float32. A capture shows each result."""
    narrow = capture(half, run.inputs, run.options)
    if narrow.failure:
        raise Unverified(f"it fails: {narrow.failure.message}")
    if stray := next(_newly_infinite(narrow, ranges), None):
        raise Unverified(f"{stray} is still not finite")
    try:  # In a worker: the optimizer is known to crash on some float16 models.
        optimized = replace(run.options, optimization="all", isolate=True)
        outputs = run_untouched(half, run.inputs, optimized)
    except ExecutionError as error:
        raise Unverified(f"it runs only with onnxruntime's optimizations off: {error}") from None
    agreement = compare_outputs(outputs, run.outputs)
    if any(metrics.non_finite for metrics in agreement.metrics.values()):
        raise Unverified("its outputs are not finite")
    yield "once converted, it runs, and each float16 tensor is as finite as in float32"
    worst = agreement.snr_db
    if not any(map(may_be_random, run.graph.walk())):
        yield f"its worst output is {'the same' if worst == math.inf else f'at {worst:.1f} dB'}"


def _newly_infinite(narrow: Run, ranges: Ranges) -> Iterator[str]:
    """A mask may hold an infinity in float32 too, and so may the converter's casts of it."""
    excused = {found.tensor.name for found in ranges.by_id.values() if not found.is_finite}
    casts = (n for n in narrow.graph.walk() if n.standard_op == "Cast")
    pairs = [{n.graph.tensor(id).name for id in (*n.inputs, *n.outputs)} for n in casts]
    excused = excused.union(*(pair for pair in pairs if pair & excused))
    for address, slot in narrow.slots.items():
        is_half = slot.type.kind == "tensor" and slot.type.dtype == "float16"
        is_checked = is_half and narrow.graph.tensor(address.id).name not in excused
        if is_checked and has_non_finite(slot.read()):
            yield str(address)


def _notes(ranges: Ranges, blocked: Sequence[Node]) -> Iterator[str]:
    if near := ranges.near_misses():
        yield (
            f"The list also covers {count(len(near), 'tensor')} that came within a factor "
            f"of 2 of overflowing, such as {near[0].tensor.id} at {near[0].peak:.4g}."
        )
    if unnamed := [node for node in blocked if not node.name]:
        yield (
            f"The list lacks {count(len(unnamed), 'node')} without a name, such as {unnamed[0].id}. "
            "Name the model's nodes, or save this model."
        )
    if blocked:
        yield _ROUND_TRIPS
    if any(node.captures for node in blocked):
        yield _CAPTURES
