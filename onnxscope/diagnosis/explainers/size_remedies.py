"""The nearest input sizes at which a model runs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from onnxscope.diagnosis import resizing
from onnxscope.diagnosis.explainers.clashes import PINNING, Clash
from onnxscope.diagnosis.inquiry import Inquiry
from onnxscope.diagnosis.resizing import Edits
from onnxscope.shapes import DimOrigin

_MOST_PROBED_AXES = 3


@dataclass(frozen=True, slots=True)
class Remedy:
    """At `size`, with these edits, the axis is no longer in the way. `sizes` are inference's symbols."""

    axis: DimOrigin
    size: int
    edits: Edits
    verified: bool
    sizes: Mapping[str, int] | None = None
    is_nearest: bool = True


def symbol_of(inquiry: Inquiry, origin: DimOrigin) -> str | None:
    shape = inquiry.analysis.facts[origin.tensor].shape
    name = str(shape[origin.axis]) if shape and origin.axis is not None else None
    return name if name in inquiry.sizes else None


def find_remedy(inquiry: Inquiry, clash: Clash, axes: Sequence[DimOrigin]) -> Remedy | None:
    inferred = list(_inferred_remedies(inquiry, clash, axes))
    for remedy in inferred:
        if inquiry.trials.passes(remedy.edits):
            return replace(remedy, verified=True)
    sides = (clash.constraint.left, clash.constraint.right) if clash.constraint else ()
    hints = [int(side.dim) for side in sides if isinstance(side.dim, int)]
    for axis in ([remedy.axis for remedy in inferred[:1]] or axes)[:_MOST_PROBED_AXES]:
        if found := resizing.nearest_that_works(inquiry, axis.tensor, axis.axis or 0, hints):
            return Remedy(axis, *found, verified=True)
    return inferred[0] if inferred else None


def _inferred_remedies(
    inquiry: Inquiry, clash: Clash, axes: Sequence[DimOrigin]
) -> Iterator[Remedy]:
    """Change one dim; failing that, several, as when both height and width are off."""
    analysis, fed = inquiry.analysis, inquiry.sizes
    symbols = {name: axis for axis in axes if (name := symbol_of(inquiry, axis))}
    # An image that is off on one axis was most likely meant to be as square as the other.
    for (name, axis), (other, partner) in itertools.permutations(symbols.items(), 2):
        square = {**fed, name: fed[other]}
        is_pair = axis.tensor == partner.tensor and axis.axis and partner.axis
        if is_pair and _pins_a_product(clash) and not analysis.violated(square):
            edits = resizing.edits_for_sizes(inquiry, square)
            yield Remedy(axis, fed[other], edits, False, square, is_nearest=False)
    alone = [analysis.nearest_sizes(fed, fixed=fed.keys() - {name}) for name in symbols]
    for sizes in (*alone, analysis.nearest_sizes(fed)):
        changed = [name for name in symbols if sizes and sizes[name] != fed[name]]
        if sizes and changed:
            yield Remedy(
                symbols[changed[0]],
                sizes[changed[0]],
                resizing.edits_for_sizes(inquiry, sizes),
                False,
                sizes,
            )


def _pins_a_product(clash: Clash) -> bool:
    """Whether one side is fixed, and the other grows with several input axes."""
    moving = [sum(origin.kind == "input" for origin in side) for side in (clash.left, clash.right)]
    return (
        clash.constraint is not None and clash.constraint.relation in PINNING and min(moving) == 0
    )
