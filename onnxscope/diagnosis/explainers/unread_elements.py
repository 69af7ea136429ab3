"""unused_input for the end of a dynamic axis that nothing reads, as after a loop was unrolled."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.input_sizes import axis_text, is_dynamic
from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph import Node, has_non_finite, is_float
from onnxscope.graph.analysis import Dependence, dependence_of, upstream
from onnxscope.phrases import phrase, public
from onnxscope.provenance import Step
from onnxscope.runtime import ExecutionError
from onnxscope.verification import CachedSession, Outputs, compare_outputs

# One short read is a design: a pooled first token, or the RGB of RGBA. Two in a row are a loop.
_LONGEST_DESIGNED_READ = 4
_MOST_TRIED = 4


@dataclass(frozen=True, slots=True)
class _Prefix:
    """The `nodes` read the first `length` of a tensor's `size` positions on one axis."""

    tensor: str
    size: int
    length: int
    nodes: tuple[Node, ...]


def explain(context: Context) -> Iterator[Finding]:
    """The graph gives the suspects. Changing the rest of the input, to no effect, is the test."""
    if isinstance(context.untouched, ExecutionError):
        return
    session = cache(lambda: CachedSession(context.graph, context.as_user.options))
    tried: set[tuple[str, int, int]] = set()
    for prefix in _prefixes(context):
        axes = [
            (name, axis)
            for name in upstream(context.graph, [prefix.tensor])
            if name in context.mattering
            for axis, size in enumerate(context.input_shapes.get(name, ()))
            if size == prefix.size and is_dynamic(context, name, axis)
        ]
        for name, axis in axes:
            if (name, axis, prefix.length) not in tried and len(tried) < _MOST_TRIED:
                tried.add((name, axis, prefix.length))
                if start := _unread_from(context, session(), name, axis, prefix.length):
                    yield _finding(context, prefix, name, axis, start)
                    return


def _prefixes(context: Context) -> Iterator[_Prefix]:
    reads: dict[tuple[str, int, int], dict[range, Node]] = defaultdict(dict)
    for node in context.graph.walk():
        if node.standard_op in ("Gather", "Slice") and _has_fixed_positions(context, node):
            for step in context.executions(node):
                for axis, positions in _positions(step):
                    reads[node.inputs[0], axis, step.data.shape[axis]][positions] = node
    for (tensor, _, size), own in reads.items():
        length = 0
        for positions in sorted(own, key=lambda positions: positions.start):
            length = max(length, positions.stop) if positions.start <= length else size
        if length < size and (len(own) > 1 or length > _LONGEST_DESIGNED_READ):
            yield _Prefix(tensor, size, length, tuple(dict.fromkeys(own.values())))


def _has_fixed_positions(context: Context, node: Node) -> bool:
    """Whether it reads fed data at stored positions, or at those of a Loop with a stored count."""
    dependence, owner = dependence_of(context.graph), node.graph.owner
    is_counted = owner and owner.standard_op == "Loop" and owner.input(0)
    is_fixed_loop = owner and is_counted and dependence[owner.inputs[0]] == Dependence.CONSTANT
    most = Dependence.SIZES if is_fixed_loop else Dependence.CONSTANT
    return dependence.get(node.input(0)) == Dependence.VALUES and all(
        dependence[id] <= most for id in node.inputs[1:] if id
    )


def _positions(step: Step) -> Iterator[tuple[int, range]]:
    """By axis, the run of positions that is read. Counted from the end or strided, it is all."""
    shape = step.data.shape
    if step.node.standard_op == "Gather":
        axis, picked = step.axis(0), np.unique(step.input(1).array)
        is_run = picked.size and picked[0] >= 0 and picked[-1] - picked[0] + 1 == picked.size
        yield axis, range(picked[0], picked[-1] + 1) if is_run else range(shape[axis])
        return
    starts, ends = step.integers(1, "starts") or [], step.integers(2, "ends") or []
    axes = step.integers(3, "axes") or range(len(starts))
    steps = step.integers(4, "steps") or [1] * len(starts)
    for axis, start, end, stride in zip(axes, starts, ends, steps, strict=False):
        is_run = stride == 1 and 0 <= start < end
        yield axis % len(shape), range(start, end) if is_run else range(shape[axis])


def _unread_from(
    context: Context, session: CachedSession, name: str, axis: int, length: int
) -> int | None:
    array = context.feeds[name]

    def outputs(positions: slice) -> Outputs:
        changed = array.copy()
        part = np.moveaxis(changed, axis, 0)[positions]
        # Ids are exchanged for others that the input has, so that they stay valid.
        low, high = array.min(), array.max()
        part[...] = np.abs(part) + 1 if is_float(array.dtype) else np.where(part == low, high, low)
        return session.run({**context.feeds, name: changed})

    def is_same(other: Outputs) -> bool:
        return all(m.identical for m in compare_outputs(other, plain).metrics.values())

    if array.dtype.kind not in "fiub":
        return None
    try:
        plain = outputs(slice(0))
        if any(map(has_non_finite, plain.values())) or is_same(outputs(slice(length))):
            return None  # Then no change would show.
        # A window in front of the reads carries a few more positions into them.
        starts = dict.fromkeys((length, (length + array.shape[axis]) // 2))
        return next((start for start in starts if is_same(outputs(slice(start, None)))), None)
    except ExecutionError:
        return None


def _finding(context: Context, prefix: _Prefix, name: str, axis: int, start: int) -> Finding:
    last, length = prefix.nodes[-1], public(prefix.length)
    if len(prefix.nodes) > 1 or last.graph.loop_depth:
        cause = phrase(
            "the model reads only the first {length:,} positions, up to {node}: a Python loop "
            "was unrolled at export, and its count was frozen at the length that was traced",
            length=length,
            node=public(last.label),
        )
        advice = "export again with the loop scripted or vectorized, so that it follows the input"
    else:
        cause = phrase(
            "{node} stops at the constant {length:,}, which may be a length that tracing froze",
            length=length,
            node=public(last.label),
        )
        advice = (
            "unless the cut is meant, export again with that length read from the tensor's shape"
        )
    return Finding(
        kind="unused_input",
        severity="warning",
        message=phrase(
            "{where} has length {size:,}, but positions {start:,} and later are never read",
            where=public(axis_text(context, name, axis)),
            size=public(prefix.size),
            start=public(start),
        ),
        cause=cause,
        details=(("tested", "with other values there, the outputs are the same, bit for bit"),),
        sources=(Source("input_dim", name, axis=axis, value=prefix.size), last.as_source()),
        path=tuple(dict.fromkeys((name, prefix.tensor))),
        fix=Fix(advice),
        related=tuple(node.id for node in prefix.nodes),
    )
