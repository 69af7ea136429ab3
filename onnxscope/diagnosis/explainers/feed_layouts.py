"""The ways to read an array whose shape the model refuses, without cropping it or mixing its axes."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.display import shape_text
from onnxscope.findings import Edit, Fix
from onnxscope.phrases import Phrase, join_phrases, phrase, public
from onnxscope.transforms import mixes_axes

Shape = tuple[int, ...]
Dims = Sequence[int | str | None]

_BATCH = re.compile(r"batch|^(n|b|bs)$", re.IGNORECASE)
_COLOR_CHANNELS = (1, 3, 4)  # Gray, RGB and RGBA.
_RGB = 3
_MOST_MISSING_AXES = 2  # A gray image lacks both its batch and its channel.
_LEAST_SAMPLES = 400  # One window of 25 ms, at 16 kHz.


@dataclass(frozen=True, slots=True)
class Reading:
    """One way to give an array the declared shape.

    It `is_settled` if a convention or an axis's name picks it, whatever else fits. Its fix has
    `loses` if it is a guess even when nothing else fits.
    """

    cause: Phrase
    fix: Fix
    shape: Shape
    is_settled: bool = False


def readings(name: str, shape: Shape, dims: Dims, sizes: Mapping[str, int]) -> list[Reading]:
    """Each reading that fits `dims`, the likeliest first. Other inputs set the dims in `sizes`."""
    found: dict[Shape, Reading] = {}
    known = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
    candidates = (*_same_order(name, shape, dims, known), *_moved(name, shape, dims, known))
    for reading in sorted(candidates, key=lambda reading: not reading.is_settled):
        if fits(reading.shape, dims):
            found.setdefault(reading.shape, reading)
    agreeing = [reading for reading in found.values() if fits(reading.shape, known)]
    return agreeing or list(found.values()) or list(_regrouped(name, shape, dims))


def fits(shape: Shape, dims: Dims) -> bool:
    return len(shape) == len(dims) and all(
        dim == size or not isinstance(dim, int) for size, dim in zip(shape, dims, strict=True)
    )


def exchanges_height_and_width(shape: Shape, dims: Dims) -> bool:
    """Whether an image would fit on its side, as after `cv2.resize(image, (height, width))`."""
    if len(shape) != 4 or fits(shape, dims):
        return False
    n, a, b, c = shape
    return (a in _COLOR_CHANNELS and fits((n, a, c, b), dims)) or (
        c in _COLOR_CHANNELS and fits((n, b, a, c), dims)
    )


def is_stereo(shape: Shape, dims: Dims) -> bool:
    """Whether samples come in pairs, as soundfile reads them, where one row of them is declared."""
    *ones, length = dims or (None,)
    sizes = [size for size in shape if size != 1]
    if len(sizes) != 2 or sizes[1] != 2 or sizes[0] < _LEAST_SAMPLES:
        return False
    # Many pairs may also be many samples of two features, but then a 2 is declared.
    return all(dim == 1 for dim in ones) and (not isinstance(length, int) or length == sizes[0])


def _same_order(name: str, shape: Shape, dims: Dims, known: Dims) -> Iterator[Reading]:
    """Add or drop axes of size 1."""
    missing = len(dims) - len(shape)
    if 0 < missing <= _MOST_MISSING_AXES:
        for axes in itertools.combinations(range(len(dims)), missing):
            if _is_a_photo(shape) and axes[0] != 0:
                continue  # Its rows would become a batch.
            rest = iter(shape)
            new = tuple(1 if axis in axes else next(rest) for axis in range(len(dims)))
            is_named = all(dims[axis] == 1 or axis == _batch_axis(dims) for axis in axes)
            fix = _reshape(name, new, _doubtful_batch(new, axes, dims, known))
            yield Reading(_missing(axes), fix, new, is_named)
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    for axes in itertools.combinations(ones, -missing) if missing < 0 else ():
        new = tuple(size for axis, size in enumerate(shape) if axis not in axes)
        cause = (
            phrase("axes {axes} are too many", axes=public(list(axes)))
            if axes[1:]
            else phrase("axis {axis} is one too many", axis=public(axes[0]))
        )
        yield Reading(cause, _reshape(name, new), new)


def _batch_axis(dims: Dims) -> int | None:
    """The one axis that is named as a batch. Beside a `batch`, an `n` counts something else."""
    named = [axis for axis, dim in enumerate(dims) if _BATCH.search(str(dim))]
    named = [axis for axis in named if "batch" in str(dims[axis]).lower()] or named
    return named[0] if len(named) == 1 else None


def _doubtful_batch(new: Shape, added: Sequence[int], dims: Dims, known: Dims) -> Phrase | None:
    """Why the array's first axis may not be the batch that it becomes."""
    if 0 in added or new[0] == 1 or isinstance(known[0], int) or _batch_axis(dims) in added:
        return None
    if any(known[axis] != 1 for axis in added):
        return phrase("its first axis is taken for samples, and may be frames or steps of one")
    if len(new) == 4 and tuple(added) == (1,) and new[0] == _RGB:
        return phrase("its first axis is taken for 3 gray images, and may be the colors of one")
    return None


def _moved(name: str, shape: Shape, dims: Dims, known: Dims) -> Iterator[Reading]:
    """Move one axis and keep the order of the others, so that no image is mirrored."""
    lacks_batch = len(shape) + 1 == len(dims) and len(shape) > 1
    if not (lacks_batch or len(shape) == len(dims)) or exchanges_height_and_width(shape, dims):
        return
    if (rank := len(shape)) < 2:
        return
    first = 0 if lacks_batch or rank == 2 or _is_one_image(dims) else 1  # Where channels go.
    channels = {
        (rank - 1, first): phrase("channels-last"),
        (first, rank - 1): phrase("channels-first"),
    }
    others = () if lacks_batch else itertools.permutations(range(0 if rank <= 3 else 1, rank), 2)
    for source, target in (*channels, *others):
        order = [axis for axis in range(rank) if axis != source]
        order.insert(target, source)
        turned = tuple(shape[axis] for axis in order)
        new = (1, *turned) if lacks_batch else turned
        is_channel = (source, target) in channels and rank > 2
        is_declared = isinstance(dims[target + lacks_batch], int)
        is_color = is_channel and shape[source] in _COLOR_CHANNELS
        if lacks_batch and not (is_declared or is_color):
            continue
        layout = channels[source, target] if is_channel else phrase("transposed")
        causes = [phrase("it looks {layout}", layout=layout)]
        texts = [
            phrase(
                "transpose it by {order}, to {shape}",
                order=public(tuple(order)),
                shape=public(shape_text(turned)),
            )
        ]
        edits = [Edit("transpose", name, {"order": tuple(order)})]
        if lacks_batch:
            causes.append(phrase("it lacks the batch axis"))
            texts.append(phrase("add a batch axis, to {shape}", shape=public(shape_text(new))))
            edits.append(Edit("reshape", name, {"shape": new}))
        # Three samples of five features also fit [N, 3] when turned. Fixed sizes are no accident.
        is_chance = rank == 2 and not all(isinstance(dim, int) for dim in dims[lacks_batch:])
        doubt = phrase("its sizes may fit that way by chance") if is_chance else None
        # Channels move around a batch that comes first. Nothing says where any other batch was.
        is_settled = is_channel and (is_declared or is_color) and not _batch_axis(dims)
        if not is_settled and rank == len(dims) == 3 and _has_another_order(shape, order, known):
            doubt = phrase("its other two axes also fit the other way around")
        fix = Fix(join_phrases(texts, ", and "), edits=tuple(edits), loses=doubt)
        yield Reading(join_phrases(causes, ", and "), fix, new, is_settled)


def _has_another_order(shape: Shape, order: Sequence[int], dims: Dims) -> bool:
    """Whether it also fits with its elements in another order. An axis of 1 moves none."""
    fitting = (
        other
        for other in itertools.permutations(order)
        if fits(tuple(shape[axis] for axis in other), dims)
    )
    return len({tuple(axis for axis in other if shape[axis] != 1) for other in fitting}) > 1


def _regrouped(name: str, shape: Shape, dims: Dims) -> Iterator[Reading]:
    """Flatten axes, or split a flat one. The order of the elements is then a guess."""
    open_axes = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    if open_axes not in ([], [0]):
        return
    for batch in dict.fromkeys((1, *shape[:1])):
        new = tuple(dim if isinstance(dim, int) else batch for dim in dims)
        if math.prod(new) == math.prod(shape) and not mixes_axes(shape, new):
            doubt = phrase("nothing shows that the model expects the elements in this order")
            cause = phrase("it has the right number of elements, on other axes")
            yield Reading(cause, _reshape(name, new, doubt), new)


def _is_one_image(dims: Dims) -> bool:
    has_batch = dims[0] == 1 or _BATCH.search(str(dims[0]))
    return len(dims) == 3 and not has_batch and not {dims[0], dims[2]}.isdisjoint(_COLOR_CHANNELS)


def _is_a_photo(shape: Shape) -> bool:
    return len(shape) == 3 and shape[2] in _COLOR_CHANNELS and min(shape[:2]) > max(_COLOR_CHANNELS)


def _missing(axes: Sequence[int]) -> Phrase:
    if axes[1:]:
        return phrase("axes {axes} are missing", axes=public(list(axes)))
    likely = phrase(", most likely the batch") if axes[0] == 0 else phrase("")
    return phrase("axis {axis} is missing{likely}", axis=public(axes[0]), likely=likely)


def _reshape(name: str, shape: Shape, doubt: Phrase | None = None) -> Fix:
    text = phrase("reshape it to {shape}", shape=public(shape_text(shape)))
    return Fix(text, edits=(Edit("reshape", name, {"shape": shape}),), loses=doubt)
