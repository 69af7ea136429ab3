"""How near a tensor of the model is to one of the reference's, while they are being paired."""

from collections.abc import Mapping
from functools import cached_property

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Match
from onnxscope.comparison.matching.value_samples import Sketches, distance, sketch
from onnxscope.comparison.quantization import real_slot
from onnxscope.comparison.rerunning import Anchor, Rerunner
from onnxscope.graph import Address
from onnxscope.graph.analysis import QUANTIZE_OPS
from onnxscope.runtime import ExecutionError
from onnxscope.verification import Array, coarsest, precision_of

_MOST_RERUN = 48
_FLOAT32_NOISE = 2e-5


class Probe:
    """It reads no value until it is asked, and sees `matches` as they grow."""

    def __init__(self, ours: Structure, theirs: Structure, matches: Mapping[str, Match]) -> None:
        self._ours, self._theirs, self._matches = ours, theirs, matches

    def forced(self, id: str) -> tuple[Array | None, object]:
        """The sketch and the shape of the tensor as it comes out of the reference's values."""
        group = self._rerunner.group(self._ours.first[id], _MOST_RERUN)
        try:
            if group and group.stale:
                value = self._rerunner.value(group)
                return sketch(value), getattr(value, "shape", None)
        except ExecutionError:
            pass
        return self.our_sketches.get(id), self._ours.shape(id)

    def is_rounded(self, id: str) -> bool:
        """Whether only the model rounds it to 8 bits on its way from the reference's values."""
        group = self._rerunner.group(self._ours.first[id], _MOST_RERUN) if self._rounds else None
        return group is not None and any(
            node in QUANTIZE_OPS and self._ours.dtype(node.outputs[0]) in ("int8", "uint8")
            for node in group.stale
        )

    @cached_property
    def _rounds(self) -> bool:
        ours, theirs = (any(n in QUANTIZE_OPS for n in s.nodes) for s in (self._ours, self._theirs))
        return ours and not theirs

    def _anchor(self, address: Address) -> Anchor | None:
        if (matched := self._matches.get(address.id)) is None:
            return None
        other = self._theirs.graph.tensor(matched.name).at(address.iterations)
        if other not in self._theirs.run:
            return None
        differs = self.distance(self.our_sketches.get(address.id), matched.name) > self.noise / 8
        return Anchor(real_slot(self._theirs.run, other), differs)

    def distance(self, sample: Array | None, other: str) -> float:
        return distance(sample, self.their_sketches.get(other))

    @cached_property
    def noise(self) -> float:
        """How far rounding alone takes one node's result."""
        runs = (self._ours.run, self._theirs.run)
        dtypes = {slot.type.dtype for run in runs for slot in run.slots.values()}
        return max(coarsest(*map(precision_of, {None, *dtypes})).rtol / 8, _FLOAT32_NOISE)

    @cached_property
    def _rerunner(self) -> Rerunner:
        return Rerunner(self._ours.run, self._anchor)

    @cached_property
    def our_sketches(self) -> Sketches:
        return _sketches(self._ours)

    @cached_property
    def their_sketches(self) -> Sketches:
        return _sketches(self._theirs)


def _sketches(side: Structure) -> Sketches:
    computed = (at for at in side.first.values() if side.graph.tensor(at.id).stored is None)
    return Sketches((at.id, real_slot(side.run, at)) for at in computed)
