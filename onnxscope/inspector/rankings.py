"""The highest of a row of scores, with their names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.graph import is_float
from onnxscope.inspector import arrays
from onnxscope.verification import log_softmax

TOP = 10
_ROUNDING = 0.01  # A forest's votes add up to a little over 1, and int8 has steps of 0.004.


def top_classes(rows: Sequence[arrays.Array], names: Sequence[str] | None) -> dict[str, Any]:
    """The classes in the top of any of these rows, in the first row's order. A NaN comes first.

    For each row there are its `scores` for those classes, their `ranks` from 1, and their
    `shares` after a softmax, or None if the row holds no logits.
    """
    numbers = [arrays.as_numbers(row).astype(np.float64) for row in rows]
    orders = [np.argsort(np.where(np.isnan(row), -np.inf, -row), kind="stable") for row in numbers]
    ranks = [np.empty(len(order), np.int32) for order in orders]
    for rank, order in zip(ranks, orders, strict=True):
        rank[order] = np.arange(1, len(order) + 1)
    classes = np.unique([order[:TOP] for order in orders])
    classes = classes[np.argsort(ranks[0][classes])]
    return {
        "classes": classes.tolist(),
        "names": names and [names[at] if at < len(names) else "" for at in classes],
        "sides": [
            {
                "scores": row[classes],
                "ranks": rank[classes].tolist(),
                "shares": np.exp(log_softmax(row)[classes]) if _are_logits(row, given) else None,
            }
            for row, rank, given in zip(numbers, ranks, rows, strict=True)
        ],
    }


def _are_logits(row: arrays.Array, given: arrays.Array) -> bool:
    """Scores from 0 to 1 are taken for probabilities. A masked logit may be -Inf."""
    is_usable = is_float(given.dtype) and bool(np.isfinite(row.max()))
    return is_usable and (row.min() < -_ROUNDING or row.max() > 1 + _ROUNDING)
