"""The named tolerances within which two values agree."""

import math
import numbers
from dataclasses import dataclass

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import is_float
from onnxscope.runtime import Run


@dataclass(frozen=True, slots=True)
class Precision:
    """What rounding does in a dtype: to a whole model (`rtol`), and in one node (`own_snr_db`)."""

    rtol: float
    least_atol: float
    own_snr_db: float


FLOAT32 = Precision(1e-4, 1e-9, 90.0)
_FLOAT8 = Precision(0.25, 1e-2, 18.0)
_PRECISIONS = {
    "float64": Precision(1e-9, 1e-15, 200.0),
    "float32": FLOAT32,
    "float16": Precision(2e-2, 1e-4, 46.0),
    "bfloat16": Precision(1e-1, 1e-9, 30.0),
}
EXACT = Precision(0.0, 0.0, math.inf)
# `diagnose` has no reference, so it warns of an optimizer only when outputs move far more than
# rounding explains. Fusing quantized or float16 ops changes where they round, and moves them most.
OPTIMIZED = Precision(1e-2, 1e-5, 40.0)
OPTIMIZED_LOW_PRECISION = Precision(0.25, 2.5e-4, 12.0)


def precision_of(dtype: str | None) -> Precision:
    return _PRECISIONS.get(dtype or "", _FLOAT8) if is_float(dtype) else EXACT


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=lambda precision: precision.rtol, default=EXACT)


def precision_of_run(run: Run) -> Precision:
    dtypes = dict.fromkeys(slot.type.dtype for slot in run.slots.values())
    return coarsest(*map(precision_of, dtypes))


@dataclass(frozen=True, slots=True)
class Tolerance:
    """An element agrees if `|value - reference| <= atol + rtol * |reference|`.

    None takes the precision's: its `rtol`, and as `atol` that share of the tensor's magnitude.
    """

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, limit in (("rtol", self.rtol), ("atol", self.atol)):
            if limit is None:
                continue
            if not (isinstance(limit, numbers.Real) and limit >= 0):
                raise OnnxscopeError(f"{name} must be a number, zero or more, not {limit!r}.")
            object.__setattr__(self, name, float(limit))

    def limits(self, precision: Precision, magnitude: float) -> tuple[float, float]:
        rtol = precision.rtol if self.rtol is None else self.rtol
        if self.atol is not None:
            return rtol, self.atol
        return rtol, max(min(rtol, precision.rtol) * magnitude, precision.least_atol * (rtol > 0))


ROUNDING = Tolerance()  # The default: only what rounding in the dtype explains.
