"""Checks a model with a freed batch against the original, which takes the rows in turn."""

from collections.abc import Callable, Mapping

import numpy as np

from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError
from onnxscope.transforms import Feeds
from onnxscope.verification.equivalence import Outputs, compare_outputs

Runner = Callable[[Feeds], Outputs]
# Two turns show rows that mix; a third shows a fault that two happen to hide, as a transpose.
_TURNS = 3


def rows_agree(
    freed: Runner, original: Runner, feeds: Feeds, axes: Mapping[str, int], size: int
) -> bool:
    """Whether one run on several sets of rows gives what the original gives for each set.

    Args:
        freed: Runs the model that takes any number of rows.
        original: Runs the model that takes `size` of them.
        feeds: The rows to use. They are repeated if there are too few.
        axes: By input, the axis that holds the rows.
        size: The number of rows that the original takes.

    Returns:
        False also if one of the models does not run.
    """

    def rows(start: int, stop: int) -> Feeds:
        taken = np.arange(start, stop)
        return {**feeds, **{n: feeds[n].take(taken, a, mode="wrap") for n, a in axes.items()}}

    try:
        turns = [original(rows(turn * size, (turn + 1) * size)) for turn in range(_TURNS)]
        outputs = freed(rows(0, _TURNS * size))
    except ExecutionError:
        return False
    expected: dict[str, Value] = {}
    has_rows = False
    for name, value in outputs.items():
        parts = [turn[name] for turn in turns]
        if isinstance(value, list) and len(value) == _TURNS * size:
            # A ZipMap gives one map for each row.
            expected[name], has_rows = [row for part in parts for row in part], True
            continue
        if not isinstance(value, np.ndarray) or any(p.ndim != value.ndim for p in parts):
            return False
        grown = [axis for axis, n in enumerate(value.shape) if n != parts[0].shape[axis]]
        if len(grown) > 1 or len({tuple(np.delete(part.shape, grown)) for part in parts}) > 1:
            return False
        if not grown and not all(compare_outputs({name: value}, {name: part}) for part in parts):
            return False
        has_rows |= bool(grown)
        expected[name] = np.concatenate(parts, grown[0]) if grown else parts[0]
    return has_rows and bool(compare_outputs(outputs, expected))
