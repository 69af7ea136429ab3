"""What each edit of the feeds costs of the user's data. A fix that loses any is a workaround.

Every action on the feeds is listed here. Edits of the graph leave the user's data alone.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxscope.findings import Edit
from onnxscope.phrases import Phrase, join_phrases, phrase, public
from onnxscope.transforms.edits import ACTIONS, INPUT_ACTIONS, Feeds

# A rule gets the edit, and its target's value before and after. None means that nothing is lost.
Loss = Callable[[Edit, Any, Any], Phrase | None]
LOSSES: dict[str, Loss] = {}
# Rounding to float16 or bfloat16 moves a value by less than this share of the largest one.
_ROUNDING = 2**-7


def data_lost(feeds: Feeds, edits: Sequence[Edit]) -> Phrase | None:
    """What the edits clip, crop, overwrite or drop, with numbers; None if they keep it all."""
    losses = []
    for edit in edits:
        if edit.action in INPUT_ACTIONS:
            edited = ACTIONS[edit.action].apply(feeds, [edit])
            rule = LOSSES.get(edit.action, _overwritten)
            losses.append(rule(edit, feeds.get(edit.target), edited.get(edit.target)))
            feeds = edited
    lost = [loss for loss in losses if loss]
    return join_phrases(lost, "; ", most=3) if lost else None


def loss_of(*actions: str) -> Callable[[Loss], Loss]:
    def register(rule: Loss) -> Loss:
        LOSSES.update(dict.fromkeys(actions, rule))
        return rule

    return register


@loss_of("extend_mask", "reinterpret", "rename_input", "rescale", "swap_inputs", "transpose")
def _nothing(edit: Edit, before: Any, after: Any) -> None:
    return None


@loss_of("drop_input")
def _dropped(edit: Edit, before: Any, after: Any) -> Phrase:
    size = before.size if isinstance(before, np.ndarray) else len(before or ())
    return phrase(
        "{input} is dropped, with its {dropped:,} {values}",
        input=public(edit.target),
        dropped=public(size),
        values=phrase("value") if size == 1 else phrase("values"),
    )


@loss_of("clip", "replace_non_finite", "set_elements")
def _overwritten(edit: Edit, before: Any, after: Any) -> Phrase | None:
    if not isinstance(before, np.ndarray) or np.shape(after) != before.shape:
        return phrase("{input} is replaced by made-up values", input=public(edit.target))
    changed = (before != after) & ~((before != before) & (after != after))
    verb = phrase("clipped") if edit.action == "clip" else phrase("overwritten")
    return _share(edit, int(changed.sum()), before.size, verb)


@loss_of("cast")
def _cast(edit: Edit, before: Any, after: Any) -> Phrase | None:
    verb = phrase("changed by the cast to {dtype}", dtype=public(str(after.dtype)))
    return _share(edit, int(changed_by_cast(before, after).sum()), before.size, verb)


def changed_by_cast(before: Any, after: Any) -> Any:
    """Which elements a cast changes by more than rounding."""
    wide = np.complex128 if "c" in (before.dtype.kind, after.dtype.kind) else np.float64
    old, new = before.astype(wide), after.astype(wide)
    is_exact = after.dtype.kind in "iub" or before.dtype.kind in "iub"
    finite = old[np.isfinite(old)]
    largest, spread = (np.abs(part).max(initial=0) for part in (finite, finite - finite[:1]))
    # Times and coordinates share a large offset, and what they say lies in their differences.
    slack = 0 if is_exact else _ROUNDING * min(largest, spread or largest)
    return ~np.isclose(new, old, rtol=0, atol=slack, equal_nan=True)


@loss_of("reshape")
def _mixed(edit: Edit, before: Any, after: Any) -> Phrase | None:
    if not mixes_axes(before.shape, after.shape):
        return None
    return phrase("the axes of {input} are mixed up", input=public(edit.target))


@loss_of("resize")
def _cropped_or_repeated(edit: Edit, before: Any, after: Any) -> Phrase | None:
    axis = edit.arguments["axis"]
    old, new = before.shape[axis], after.shape[axis]
    if old == new:
        return None
    return phrase(
        "{changed:,} of {positions:,} positions on axis {along} of {input} {are} {fate}",
        changed=public(abs(old - new)),
        positions=public(max(old, new)),
        along=public(axis),
        input=public(edit.target),
        are=phrase("is") if abs(old - new) == 1 else phrase("are"),
        fate=phrase("dropped") if new < old else phrase("made up"),
    )


def mixes_axes(old: Sequence[int], new: Sequence[int]) -> bool:
    """Whether a reshape cuts across axes, rather than only merging or only splitting them."""
    before, after = (
        {math.prod(shape[:end]) for end in range(len(shape) + 1)} for shape in (old, new)
    )
    return not (before <= after or after <= before)


def _share(edit: Edit, changed: int, size: int, fate: Phrase) -> Phrase | None:
    if not changed:
        return None
    return phrase(
        "{changed:,} of {values:,} values of {input} {are} {fate}",
        changed=public(changed),
        values=public(size),
        input=public(edit.target),
        are=phrase("is") if changed == 1 else phrase("are"),
        fate=fate,
    )
