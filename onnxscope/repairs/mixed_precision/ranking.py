"""Orders what can be restored by the accuracy that it buys for each byte."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onnxscope.comparison import Blame
from onnxscope.repairs.mixed_precision.splice_points import SplicePoints

# A node without weights is not free: it costs casts and float time. So it counts as this share
# of the model, and such nodes rank among themselves by their harm.
_SHARE_FOR_ANY_MOVE = 2e-3
_MOST_NOISE = 1e6


@dataclass(frozen=True, slots=True)
class Move:
    """Splice points to restore together, and the blamed node for which they are."""

    splice_points: frozenset[str]
    blame: Blame


def ranked_moves(
    splice_points: SplicePoints, blames: Iterable[Blame], model_bytes: int
) -> Iterator[Move]:
    """Greedily, since splice points may share nodes and weights: what one move paid for is then free."""
    left: dict[frozenset[str], Blame] = {}
    for blame in sorted(blames, key=noise_of):
        if (wanted := splice_points.to_mend(blame.tensor)) and noise_of(blame) > 0:
            if math.isinf(blame.own_snr_db) and blame.own_snr_db < 0:
                # It overflows, so its result cannot be narrowed either.
                readers = (splice_points.splice_points[id].readers for id in wanted)
                wanted = wanted.union(*readers) & splice_points.restorable
            left[wanted] = blame
    weights = {
        move: {
            id: size
            for splice_point in move
            for id, size in splice_points.splice_points[splice_point].weights.items()
        }
        for move in left
    }
    restored: set[str] = set()
    paid: set[str] = set()

    def worth(move: frozenset[str]) -> float:
        added = sum(size for id, size in weights[move].items() if id not in paid)
        return noise_of(left[move]) / (added + _SHARE_FOR_ANY_MOVE * model_bytes)

    while left:
        best = max(left, key=worth)
        blame = left.pop(best)
        if new := best - restored:
            restored |= new
            paid.update(weights[best])
            yield Move(new, blame)


def noise_of(blame: Blame) -> float:
    """The power of the error that it alone puts into the outputs, as a share of theirs."""
    effect = blame.own_snr_db if blame.effect_snr_db is None else blame.effect_snr_db
    return _MOST_NOISE if effect < -60 else 10 ** (-effect / 10)
