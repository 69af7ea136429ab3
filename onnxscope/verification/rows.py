"""Checks a model with a freed batch against the original, which takes the rows in turn."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from onnxscope.graph import has_non_finite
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
        feeds: The rows to use. They are repeated if there are too few, and an input whose rows
            are all alike is also tried with rows that differ.
        axes: By input, the axis that holds the rows.
        size: The number of rows that the original takes.

    Returns:
        False also if one of the models does not run.
    """
    taken = np.arange(_TURNS * size)
    feeds = {**feeds, **{n: feeds[n].take(taken, axis, mode="wrap") for n, axis in axes.items()}}

    def in_turns(rows: Feeds) -> list[Outputs]:
        return [
            original({**rows, **{n: rows[n].take(part, axis) for n, axis in axes.items()}})
            for part in np.split(taken, _TURNS)
        ]

    try:
        if not _is_joined(freed(feeds), in_turns(feeds), size):
            return False
        for varied in _with_rows_that_differ(feeds, axes):
            turns = None
            with suppress(ExecutionError):  # The changed values may be out of the model's range.
                turns = in_turns(varied)
            if turns and not any(has_non_finite(dict(turn)) for turn in turns):
                return _is_joined(freed(varied), turns, size)
    except ExecutionError:
        return False
    return True


def takes_rows_alone(original: Runner, feeds: Feeds, axes: Mapping[str, int], size: int) -> bool:
    """Whether a row's result depends neither on its place nor on the other rows.

    If so, a freed model whose rows do not agree is wrong. The `feeds` need over `size` rows.
    """
    rows, half = np.arange(size), (size + 1) // 2
    # Turning shows a row that depends on its place. No row is in all of the later sets, so a
    # maximum over the rows cannot stay the same by chance.
    sets = [np.roll(rows, 1), rows, rows + half, rows + 2 * half]
    try:
        results = [
            original({**feeds, **{n: feeds[n].take(s, a, mode="wrap") for n, a in axes.items()}})
            for s in sets
        ]
    except ExecutionError:
        return False
    verdicts = [
        _follows_rows(before[name], after[name], *taken)
        for (before, after), taken in zip(
            itertools.pairwise(results), itertools.pairwise(sets), strict=True
        )
        for name in before
        if not _are_close(before[name], after[name])
    ]
    return bool(verdicts) and all(verdicts)


def _follows_rows(before: Value, after: Value, rows_before: Value, rows_after: Value) -> bool:
    """Whether, on some axis, each row that both runs had has the same result in both."""
    common, *places = np.intersect1d(rows_before, rows_after, return_indices=True)
    if not (isinstance(before, np.ndarray) and before.shape == after.shape and common.size):
        return False
    for axis, length in enumerate(before.shape):
        if length % len(rows_before) == 0:
            parts = (np.stack(np.split(value, len(rows_before), axis)) for value in (before, after))
            if _are_close(*(part[at] for part, at in zip(parts, places, strict=True))):
                return True
    return False


def _are_close(first: Value, second: Value) -> bool:
    return bool(compare_outputs({"": first}, {"": second}))


def _with_rows_that_differ(feeds: Feeds, axes: Mapping[str, int]) -> Iterator[Feeds]:
    """A mask of ones cannot show that every row was given the first row's mask.

    Zeros are changed only in the first proposal, since a table of token types may have one row.
    """
    alike = [
        name
        for name, axis in axes.items()
        if feeds[name].size
        and feeds[name].dtype.kind in "biuf"
        and (feeds[name] == feeds[name].take([0], axis)).all()
    ]
    for names in dict.fromkeys((tuple(alike), tuple(n for n in alike if feeds[n].any()))):
        if names:
            yield {**feeds, **{name: _padded(feeds[name], axes[name]) for name in names}}


def _padded(value: Value, axis: int) -> Value:
    """Row n has its last n elements changed: ones become zeros, and a position stays in range."""
    changed = value.copy()
    for number, row in enumerate(np.moveaxis(changed[..., None], axis, 0)):
        tail = slice(row.size - min(number, max(row.size // 2, 1)), None)
        row.flat[tail] = np.where(row.flat[tail] == 0, 1, row.flat[tail] // 2)
    return changed


def _is_joined(outputs: Outputs, turns: Sequence[Outputs], size: int) -> bool:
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
        if not grown and not all(_are_close(value, part) for part in parts):
            return False
        has_rows |= bool(grown)
        expected[name] = np.concatenate(parts, grown[0]) if grown else parts[0]
    return has_rows and bool(compare_outputs(outputs, expected))
