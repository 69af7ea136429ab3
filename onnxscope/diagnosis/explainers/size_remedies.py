"""The nearest input sizes at which a model runs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from onnxscope.diagnosis import input_sizes
from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.size_conflicts import Clash
from onnxscope.inputs import shapes_of
from onnxscope.shapes import PINNING, Constraint, DimOrigin, Side, sizes_near
from onnxscope.shapes.frozen_dims import traced_sizes
from onnxscope.transforms import apply_edits
from onnxscope.verification import Evidence

_MOST_PROBED_AXES = 3


@dataclass(frozen=True, slots=True)
class Remedy:
    """A size for an input axis, and what running with it showed. `sizes` are inference's symbols."""

    axis: DimOrigin
    size: int
    evidence: Evidence
    sizes: Mapping[str, int] | None = None
    is_nearest: bool = True


def symbol_of(context: Context, origin: DimOrigin) -> str | None:
    shape = context.analysis.facts[origin.tensor].shape
    name = str(shape[origin.axis]) if shape and origin.axis is not None else None
    return name if name in context.sizes else None


def find_remedy(context: Context, clash: Clash, axes: Sequence[DimOrigin]) -> Remedy | None:
    inferred: list[Remedy] = []
    for axis, size, sizes, is_nearest in _inferred_sizes(context, clash, axes):
        if all(sizes != tried.sizes for tried in inferred):
            evidence = context.trials.attempt(input_sizes.edits_for_sizes(context, sizes))
            inferred.append(Remedy(axis, size, evidence, sizes, is_nearest))
            if evidence:
                return inferred[-1]
    sides = (clash.constraint.left, clash.constraint.right) if clash.constraint else ()
    hints = [int(side.dim) for side in sides if isinstance(side.dim, int)]
    for axis in ([remedy.axis for remedy in inferred[:1]] or axes)[:_MOST_PROBED_AXES]:
        found = input_sizes.nearest_that_works(context, axis.tensor, axis.axis or 0, hints)
        if found and not _is_lucky(context, clash, *found):
            return Remedy(axis, *found)
    return inferred[0] if inferred else None


def _is_lucky(context: Context, clash: Clash, size: int, evidence: Evidence) -> bool:
    """Whether a size that was found by trial runs only by accident."""
    feeds = apply_edits(context.graph, context.feeds, evidence.edits)[1]
    # With no rule to say that a 1 is meant, it most likely just broadcasts.
    is_unexplained = size == 1 and clash.constraint is None
    return is_unexplained or bool(
        context.analysis.misfits(context.analysis.sizes_of(shapes_of(feeds)))
    )


def _inferred_sizes(
    context: Context, clash: Clash, axes: Sequence[DimOrigin]
) -> Iterator[tuple[DimOrigin, int, Mapping[str, int], bool]]:
    """Change one dim; failing that, several, as when both height and width are off."""
    analysis, fed = context.analysis, context.sizes
    symbols = {name: axis for axis in axes if (name := symbol_of(context, axis))}
    # An image that is off on one axis was most likely meant to be as square as the other.
    for (name, axis), (other, partner) in itertools.permutations(symbols.items(), 2):
        square = {**fed, name: fed[other]}
        is_pair = axis.tensor == partner.tensor and axis.axis and partner.axis
        if is_pair and _pins_a_product(clash) and not analysis.misfits(square):
            yield axis, fed[other], square, False
    # Strides let a few sizes give one map. The roundest of them leaves no pixel unread.
    if len(symbols) > 1 and _pins_a_product(clash) and (traced := traced_sizes(analysis, fed)):
        for name in [name for name in symbols if traced[name] != fed[name]][:1]:
            yield symbols[name], traced[name], traced, False
    strict = _strict_constraints(context, clash)
    for constraints in (strict, analysis.meant_constraints):
        alone = [sizes_near(fed, constraints, fed.keys() - {name}) for name in symbols]
        found = list(filter(None, [*alone, sizes_near(fed, constraints)]))
        if len({axis.tensor for axis in axes}) == 1:
            found.sort(
                key=lambda sizes: sum(math.log((sizes[n] + 1) / (fed[n] + 1)) ** 2 for n in fed)
            )
        for sizes in found:
            if changed := [name for name in symbols if sizes[name] != fed[name]]:
                yield symbols[changed[0]], sizes[changed[0]], sizes, True


def _strict_constraints(context: Context, clash: Clash) -> list[Constraint]:
    """Also rules out sizes that run but make no sense: by a broadcast 1, or with another batch."""
    analysis, graph = context.analysis, context.graph
    constraints = [
        replace(c, relation="equal") if (c.node, c.relation) == (clash.node.id, "broadcast") else c
        for c in analysis.meant_constraints
    ]
    batches = {
        tensor.declared.shape[0]: (analysis.facts[tensor.id].shape or ())[0]
        for tensor in graph.inputs
        if tensor.declared and tensor.declared.shape and tensor.declared.shape[0] is not None
    }
    for tensor in graph.outputs:
        declared, inferred = (
            tensor.declared and tensor.declared.shape,
            analysis.facts[tensor.id].shape,
        )
        if declared and inferred and declared[0] in batches:
            kept = Constraint("equal", Side(inferred[0]), Side(batches[declared[0]]), clash.node.id)
            constraints += [kept] if {s.name for s in kept.symbols} <= context.sizes.keys() else []
    return constraints


def _pins_a_product(clash: Clash) -> bool:
    """Whether one side is fixed, and the other grows with several input axes."""
    moving = [sum(origin.kind == "input" for origin in side) for side in (clash.left, clash.right)]
    return (
        clash.constraint is not None and clash.constraint.relation in PINNING and min(moving) == 0
    )
