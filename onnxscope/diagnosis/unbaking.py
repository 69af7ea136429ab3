"""Rewrites the Reshape targets into which an export baked a size that should follow the inputs."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.diagnosis.edits import apply_edits
from onnxscope.findings import Edit
from onnxscope.graph import Graph, Node
from onnxscope.shapes import Analysis

Sizes = Mapping[str, int]
_SEARCH_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Unbaking:
    """`graph` has the `edits`, and `analysis` is of that graph."""

    edits: tuple[Edit, ...]
    graph: Graph
    analysis: Analysis


def unbake(analysis: Analysis, working: Sizes, wanted: Sizes) -> Unbaking:
    """Mend one Reshape after another, for as long as inference objects to the wanted sizes.

    Every shape stays as it was at the `working` sizes.
    """
    result = Unbaking((), analysis.graph, analysis)
    deadline = time.monotonic() + _SEARCH_SECONDS
    while result.analysis.violated(wanted) and time.monotonic() < deadline:
        done = {edit.target for edit in result.edits}
        edit = next(_edits(result.analysis, working, wanted, done), None)
        if edit is None:
            break
        graph, _ = apply_edits(result.graph, {}, [edit])
        result = Unbaking((*result.edits, edit), graph, Analysis(graph))
    return result


def _edits(analysis: Analysis, working: Sizes, wanted: Sizes, done: set[str]) -> Iterator[Edit]:
    objecting = analysis.violated(wanted)[0].node
    for node in analysis.graph.walk():
        is_new = node.op_type == "Reshape" and node.id not in done and node.input(1)
        if is_new and (target := _target(analysis, node, working, wanted)):
            yield Edit("set_reshape_target", node.id, {"shape": target})
        if node.id == objecting:
            return


def _target(analysis: Analysis, node: Node, working: Sizes, wanted: Sizes) -> list[int] | None:
    """A target of 0s, a -1 and constants that carries the changed axes through; None if none is needed."""
    data, result = node.inputs[0], node.outputs[0]
    shapes = [analysis.shape_at(id, sizes) for id in (data, result) for sizes in (working, wanted)]
    if any(shape is None or not all(shape) for shape in shapes):
        return None
    old, new, old_result, new_result = ([size or 0 for size in shape or ()] for shape in shapes)
    if old == new or math.prod(old) != math.prod(old_result):
        return None
    carried = _carried(old, new, old_result)
    absorbs_leading_axis = old[0] != new[0] and old_result[0] == new_result[0] == old[0]
    fits = math.prod(new) == math.prod(new_result)
    if carried is None or carried == new_result or (fits and not absorbs_leading_axis):
        return None
    inner, outer = analysis.facts[data].shape or (), analysis.facts[result].shape or ()
    requested = analysis.facts[node.inputs[1]].values or [0] * len(carried)
    target = []
    for axis, size in enumerate(carried):
        was_inferred = isinstance(requested[axis], int) and requested[axis] == -1
        same_place = axis < len(old) and (old[axis], new[axis]) == (old_result[axis], size)
        if same_place and not isinstance(inner[axis], int):
            target.append(0)
        else:
            varies = size != old_result[axis] or was_inferred or not isinstance(outer[axis], int)
            target.append(-1 if varies else size)
    if target.count(-1) > 1:  # One that was only inferred can be written out.
        target = [
            s if s == old_result[a] and requested[a] == -1 else t
            for a, (t, s) in enumerate(zip(target, carried, strict=True))
        ]
    return target if target.count(-1) <= 1 else None


def _carried(old: Sequence[int], new: Sequence[int], result: Sequence[int]) -> list[int] | None:
    """The shape that `result` becomes when the data's shape goes from `old` to `new`."""
    carried = list(result)
    for axis in (axis for axis in range(len(old)) if old[axis] != new[axis]):
        before = math.prod(old[:axis])
        through = before * old[axis]
        spans = [(math.prod(result[:at]), math.prod(result[: at + 1])) for at in range(len(result))]
        same = [at for at, span in enumerate(spans) if span == (before, through)]
        merged = [at for at, (start, end) in enumerate(spans) if start <= before < end]
        if not (places := [at for at in same if at == axis] or same or merged):
            return None
        if carried[places[0]] * new[axis] % old[axis]:
            return None
        carried[places[0]] = carried[places[0]] * new[axis] // old[axis]
    return carried
