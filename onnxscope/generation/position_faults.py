"""The causes of a bad step that lie in where the new token is placed, and in what it may see."""

from collections.abc import Collection, Sequence

import numpy as np

from onnxscope.findings import Source
from onnxscope.generation.bad_step import BadStep, Cause
from onnxscope.generation.departure import Departure, made_from
from onnxscope.graph import is_float
from onnxscope.graph.analysis import SHAPE_OPS, Dependence, dependence_of, op_set, upstream
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Run
from onnxscope.verification import ANY_FILL, Array

_SHIFTING_OPS = op_set("Add Sub Range Trilu")


def idle_positions(bad: BadStep) -> Cause | None:
    """Positions may be idle by right, so the departure must lie where positions are made."""
    names, found = bad.wiring.named("positions"), bad.departure
    if not names or found is None or found.tensor in made_from(bad.run, bad.wiring.tokens):
        return None
    zeros = {name: np.zeros_like(bad.turn.feeds[name]) for name in names}
    if _mask_in(bad) or not bad.changes_nothing(zeros, list(bad.turn.outputs)):
        return None
    facts = {"input": public(names[0])}
    return Cause(
        phrase("{input} has no effect", **facts),
        phrase(
            "the outputs stay the same bit for bit when {input} is 0, so the new token is not "
            "placed after the cached ones{mended}",
            **facts,
            mended=bad.mended_text(found),
        ),
        (Source("input", names[0]), *constants_behind(bad, found)),
        phrase("export again, taking the positions from {input}", **facts),
    )


def stuck_positions(bad: BadStep) -> Cause | None:
    """An index of the new token falls short by exactly the number of cached tokens."""
    found = bad.departure
    if found is None or found.value.dtype.kind not in "iu" or _mask_in(bad):
        return None
    if (found.expected - found.value != bad.seen).any() or not bad.is_mended_at(found):
        return None
    return Cause(
        phrase("the positions do not advance: they ignore the length of the past"),
        phrase(
            "the new token's index falls short by {seen:,}, the number of cached tokens. With the "
            "uncached run's value at this node, the step agrees",
            seen=public(bad.seen),
        ),
        (*constants_behind(bad, found), found.node.as_source()),
        phrase("export again, keeping the past's length a tensor: no int()"),
    )


def wrong_mask(bad: BadStep) -> Cause | None:
    mask, found, length = _mask_in(bad), bad.departure, bad.uncached.new
    if mask is None or found is None:
        return None
    wrong = _hides(mask.value) != _hides(mask.expected)
    return Cause(
        phrase(
            "the mask is wrong for {number:,} of the {length:,} tokens in a cached step",
            number=public(int(wrong.reshape(-1, wrong.shape[-1]).any(0).sum())),
            length=public(length),
        ),
        phrase(
            "the mask does not follow the length of the past{mended}", mended=bad.mended_text(found)
        ),
        (found.node.as_source(), *constants_behind(bad, found)),
        phrase("export again, taking the mask's offset from the cache's shape as a tensor"),
    )


def constants_behind(bad: BadStep, found: Departure) -> Sequence[Source]:
    """The stored integers that are added on the way to an index or a mask."""
    if is_float(found.value.dtype.name) and not _hides(found.value).any():
        return ()
    return [
        Source("constant", bad.run.graph.tensor(id).name, value=value, id=id)
        for id, value in stored_offsets(bad.run, found.tensor).items()
    ]


def stored_offsets(run: Run, id: str, avoid: Collection[str] = ()) -> dict[str, int]:
    """The constant integers above 1 that shift a count on the way to a tensor, nearest first."""
    graph, found = run.graph, {}
    levels = dependence_of(graph)
    for reached in upstream(graph, [id], lambda node, _: node not in SHAPE_OPS):
        node = graph.producers.get(reached)
        if node is None or node not in _SHIFTING_OPS or reached in avoid:
            continue
        for operand in (i for i in node.inputs if i and levels[i] == Dependence.CONSTANT):
            if operand in run and set(run.type(operand).shape or ()) <= {1}:
                value = run[operand]
                if value.dtype.kind in "iu" and value.item() > 1:
                    found[operand] = value.item()
    return found


def _mask_in(bad: BadStep) -> Departure | None:
    """The first tensor of the chain that hides other tokens than the uncached run's does."""
    masks = (d for d in bad.chain if d.value.ndim and d.value.shape[-1] >= bad.uncached.new)
    return next((d for d in masks if (_hides(d.value) != _hides(d.expected)).any()), None)


def _hides(value: Array) -> Array:
    return ~value if value.dtype == bool else value.astype(np.float64) <= ANY_FILL
