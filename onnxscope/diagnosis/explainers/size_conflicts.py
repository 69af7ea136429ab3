"""Two sizes that disagree, and the blame for that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from onnxscope.diagnosis.context import Context
from onnxscope.findings import Fix, Source
from onnxscope.graph import Node
from onnxscope.provenance import likeliest_first
from onnxscope.runtime import Failure
from onnxscope.shapes import Constraint, DimOrigin, source_of


@dataclass(frozen=True)
class Clash:
    """`left` and `right` are where the two sizes were born."""

    failure: Failure
    node: Node
    constraint: Constraint | None
    left: Sequence[DimOrigin]
    right: Sequence[DimOrigin]

    @cached_property
    def origins(self) -> list[DimOrigin]:
        return [*self.left, *self.right]


@dataclass(frozen=True, slots=True)
class SizeCause:
    sources: Sequence[Source]
    path: tuple[str, ...] = ()
    cause: str | None = None
    fix: Fix | None = None


def blame_on(
    context: Context, first: DimOrigin, clash: Clash, cause: str | None, fix: Fix | None
) -> SizeCause:
    opposite = clash.right if first in clash.left else clash.left
    rest = likeliest_first(context.run, opposite)[:1] + likeliest_first(context.run, clash.origins)
    origins = [
        first,
        *(origin for origin in rest if origin.tensor != first.tensor or origin.axis != first.axis),
    ]
    return SizeCause(
        [source_of(context.graph, origin) for origin in origins], first.path, cause, fix
    )
