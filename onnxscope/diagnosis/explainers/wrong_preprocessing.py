"""suspicious_value: an input that runs, but is not scaled or ordered as the model was trained.

Each warning needs evidence from the model or the image, and a second run on the corrected input.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import input_scale as scale
from onnxscope.diagnosis.explainers import saturated_logits as logits
from onnxscope.diagnosis.explainers.input_scale import LARGE, Array, rms
from onnxscope.diagnosis.explainers.scrambled_images import scrambled_image
from onnxscope.findings import Edit, Finding, Source
from onnxscope.graph import Graph, Node, is_float
from onnxscope.graph.analysis import NORMALIZATION_OPS, ImageLayout, image_inputs
from onnxscope.inputs import PRESETS, Preprocessing
from onnxscope.phrases import Phrase, join_phrases, phrase, public
from onnxscope.runtime import Run
from onnxscope.runtime.capture import capture
from onnxscope.transforms import Feeds, apply_edits
from onnxscope.verification import Evidence

# On ResNet-18, the z-score is 0.56 to 1.24 for photos, and 42 to 92 for their raw pixels.
# Without the mean and std it is 0.17 to 0.36.
_FAR_OFF, _PLAUSIBLE, _NEAR = 8, 3, 1.6
# With the statistics folded in, its first Conv has an RMS of 2 to 3, and 113 to 160.
_OVERDRIVEN = 16
# A model that takes raw pixels hardly tells a rescaled image from a blank. As a share of its
# output's spread, ResNet-18 responds by 0.7 to 1.8, and by 0.05 to 0.26 if made for raw pixels.
_RESPONSIVE = 0.4
_FEWEST_SAMPLES = 64  # A shorter row is features, not a flattened image or a waveform.
_GUESSED = phrase("which scaling the model was trained with is a guess: check its training code")


@dataclass(frozen=True, slots=True)
class _Rescaling:
    text: Phrase
    edit: Edit


def explain(context: Context) -> Iterator[Finding | None]:
    if context.run.failure or context.run.caveats:
        return
    for name, layout in inputs_to_check(context.graph, context.feeds):
        if name in context.mattering and layout:
            yield scrambled_image(context, name, layout)
            yield _misscaled_image(context, name, layout)
        elif name in context.mattering:
            divisions = list(_usual_divisions(name, context.feeds[name]))
            yield _too_large(context, name, divisions, is_image=False)


def inputs_to_check(graph: Graph, feeds: Feeds) -> Iterator[tuple[str, ImageLayout | None]]:
    """The images with their layouts, and the large floats whose scale can be judged."""
    layouts = image_inputs(graph)
    for tensor in graph.inputs:
        name, array = tensor.name, feeds.get(tensor.name)
        if not isinstance(array, np.ndarray) or not array.size:
            continue
        layout = layouts.get(name)
        is_numbers = is_float(array.dtype) or (layout and array.dtype == np.uint8)
        if not is_numbers or not np.isfinite(array).all():
            continue
        if layout and array.ndim == len(layout.axes):
            yield name, layout
        elif float(np.abs(array).max()) > LARGE and (
            any(_usual_divisions(name, array)) or scale.first_batch_norm(graph, name)
        ):
            yield name, None


def _misscaled_image(context: Context, name: str, layout: ImageLayout) -> Finding | None:
    array = context.feeds[name]
    images = scale.as_nchw(array, layout)
    seen = scale.preprocessing_seen(images)
    expected = scale.expected_preprocessing(context.run, name, images) if seen else None
    if not (seen and expected):
        if float(np.abs(images).max()) <= LARGE or array.dtype == np.uint8:
            return None
        names = ("imagenet", "unit", "signed") if images.shape[1] == 3 else ("unit", "signed")
        tried = [_rescaling(name, array, layout, PRESETS["raw"], PRESETS[to]) for to in names]
        return _too_large(context, name, tried if seen else [], is_image=True)
    if array.dtype == np.uint8 or not _departs(seen, images, expected):
        return None
    change = _rescaling(name, array, layout, PRESETS[seen], expected.how)
    after = _rerun(context, change)
    outcome = phrase("it is then in the range that the model takes")
    details = [("evidence", expected.evidence)]
    if after is None:
        return None
    if norm := scale.first_batch_norm(context.graph, name):
        was, now = scale.z_score(context.run, norm), scale.z_score(after, norm)
        is_better = _distance(was) > max(np.log(_NEAR), _distance(now))
        # Statistics alone must show a gain, unless they show a mean that only raw pixels have.
        needs_gain = seen == "raw" or (expected.node is norm and expected.how.name != "raw")
        if not now < _PLAUSIBLE or (needs_gain and not is_better):
            return None
        details.append(("z-score", _z_text(was)))
        outcome = phrase("the z-score is then {z:.2f}", z=public(now))
    low, high = (public(float(f"{end + 0.0:.3g}")) for end in expected.how.range)
    evidence = Evidence(True, None, (change.edit,), context.feeds)
    return Finding(
        kind="suspicious_value",
        severity="warning",
        **(expected.node.place() if expected.node else {}),
        message=phrase(
            "{name} seems to hold {seen}, but the model takes {low:g} to {high:g}",
            name=public(name),
            seen=_SEEN[seen],
            low=low,
            high=high,
        ),
        cause=phrase("the image is not normalized as it was in training"),
        details=(("range", _range_text(array)), *details),
        sources=(Source("input", name),),
        fix=evidence.fix(change.text, outcome, proof=outcome, loses=expected.doubt),
    )


_SEEN = {
    "raw": phrase("unscaled pixels of 0 to 255"),
    "unit": phrase("pixels of 0 to 1"),
    "signed": phrase("pixels of -1 to 1"),
    "imagenet": phrase("pixels normalized with a mean and std"),
}


def _distance(z: float) -> float:
    return abs(float(np.log(z + 1e-9)))


def _departs(seen: str, images: Array, expected: scale.Expected) -> bool:
    low, high = expected.how.range
    if scale.has_levels(images, expected.how) and (seen == "raw") == (high > LARGE):
        return False
    if (seen == "raw") != (high > LARGE):
        return True
    if seen in ("raw", "unit"):
        return seen == "unit" and low < -0.3
    if low > -0.1:
        return bool(images.min() < -0.1)
    # Both are centered. Statistics cannot tell those apart, but a file or a quantizer can.
    if expected.node in NORMALIZATION_OPS:
        return False
    return high > 1.5 if seen == "signed" else float(np.abs(images).max()) > 1.5 * max(-low, high)


def _too_large(
    context: Context, name: str, changes: list[_Rescaling], *, is_image: bool
) -> Finding | None:
    """Where the model does not say what it takes, what large values do to it must show it."""
    run, graph = context.run, context.graph
    if norm := scale.first_batch_norm(graph, name):
        return _far_from_statistics(context, name, changes, norm)
    layer = scale.first_layer(graph, name)
    if not (changes and layer and layer.outputs[0] in run):
        return None
    if not is_float(run.type(layer.outputs[0]).dtype):
        return None
    level = rms(run[layer.outputs[0]])
    after = _rerun(context, changes[0]) if level > _OVERDRIVEN else None
    if after is None or (calm := rms(after[layer.outputs[0]])) > level / LARGE:
        return None
    details = [("first layer", phrase("its output has an RMS of {rms:.3g}", rms=level))]
    outcome = phrase("the first layer's RMS is then {rms:.2g}", rms=calm)
    scores = logits.class_scores(run)
    saturation = (
        scores and not logits.saturation(after, *scores) and logits.saturation(run, *scores)
    )
    divided = _rerun(context, _division(name, 255)) if is_image else after
    if divided is None:
        return None
    if (
        scores
        and saturation
        and (logits.is_one_class(run, *scores) or logits.is_decided(divided, *scores))
    ):
        details.append(("output", saturation))
        outcome = join_phrases([outcome, phrase("the output is not saturated")], ", and ")
    elif is_image and _responds(context, changes[0], after, divided, scores and scores[0]):
        outcome = join_phrases([outcome, phrase("the output still follows the image")], ", and ")
    else:
        return None
    return _unscaled(context, name, layer, details, changes[0], outcome, is_image=is_image)


def _far_from_statistics(
    context: Context, name: str, changes: list[_Rescaling], norm: Node
) -> Finding | None:
    if norm.inputs[0] not in context.run or not (z := scale.z_score(context.run, norm)) > _FAR_OFF:
        return None
    # Without a usual scaling to try, a smaller copy shows that this input is the cause.
    array = context.feeds[name]
    shrink = _division(name, rms(array)).edit
    text = phrase("standardize {name} as the training data was", name=public(name))
    runs = ((c, _rerun(context, c)) for c in changes or [_Rescaling(text, shrink)])
    scores = [(scale.z_score(after, norm), change) for change, after in runs if after is not None]
    best = min(scores, key=lambda pair: _distance(pair[0]), default=None)
    if best is None or best[0] > _PLAUSIBLE:
        return None
    outcome = phrase("the z-score is then {z:.2f}", z=public(best[0]))
    is_image = name in image_inputs(context.graph) and bool(changes)
    details = [("z-score", _z_text(z))]
    return _unscaled(context, name, norm, details, best[1], outcome, is_image=is_image)


def _unscaled(
    context: Context,
    name: str,
    node: Node,
    details: list[tuple[str, Phrase]],
    change: _Rescaling,
    outcome: Phrase,
    *,
    is_image: bool,
) -> Finding:
    seen = _SEEN["raw"] if is_image else phrase("unscaled values")
    evidence = Evidence(True, True, (change.edit,), context.feeds)
    return Finding(
        kind="suspicious_value",
        severity="warning",
        **node.place(),
        message=phrase("{name} seems to hold {seen}", name=public(name), seen=seen),
        cause=phrase(
            "the model seems to be trained on normalized values, and does not scale its input"
        ),
        details=(("range", _range_text(context.feeds[name])), *details),
        sources=(Source("input", name),),
        fix=evidence.fix(change.text, outcome, loses=_GUESSED),
    )


def _responds(
    context: Context, change: _Rescaling, after: Run, divided: Run, scores: str | None
) -> bool:
    """Whether the scale matters to the model, and it still sees the image once that is scaled."""
    run, name = context.run, change.edit.target
    floats = (t.id for t in run.graph.outputs if t.id in run and is_float(run.type(t.id).dtype))
    if (id := scores or next(floats, None)) is None or not isinstance(run[id], np.ndarray):
        return False
    fed = context.feeds[name]
    blank = {**context.feeds, name: np.full_like(fed, fed.mean(dtype=np.float64))}
    blank_run = capture(run.graph, apply_edits(run.graph, blank, [change.edit])[1], run.options)
    if blank_run.failure:
        return False
    raw, scaled, empty, small = (r[id].astype(np.float32) for r in (run, after, blank_run, divided))
    if len({array.shape for array in (raw, scaled, empty, small)}) > 1 or not raw.size:
        return False
    limit = _RESPONSIVE * rms(raw - raw.mean())
    return bool(limit) and rms(scaled - empty) > limit and rms(raw - small) > limit


def _rerun(context: Context, change: _Rescaling) -> Run | None:
    feeds = apply_edits(context.graph, context.feeds, [change.edit])[1]
    after = capture(context.graph, feeds, context.run.options)
    return None if after.failure else after


def _rescaling(
    name: str, array: Array, layout: ImageLayout, seen: Preprocessing, wanted: Preprocessing
) -> _Rescaling:
    axis = layout.channel_axis
    (a, b), (c, d) = (how.scale_and_offset(array.shape[axis]) for how in (seen, wanted))
    arguments = {"scale": (c / a).tolist(), "offset": (d - b * c / a).tolist(), "axis": axis}
    mean, std = (public([round(v, 4) for v in values]) for values in (wanted.mean, wanted.std))
    text = {
        "raw": phrase("feed the pixels as they are, from 0 to 255"),
        "unit": phrase("divide the pixels by 255, and nothing else"),
        "signed": phrase("normalize the image: pixels / 127.5 - 1"),
    }.get(wanted.name) or phrase(
        "normalize the image: (pixels / 255 - {mean}) / {std}", mean=mean, std=std
    )
    return _Rescaling(text, Edit("rescale", name, arguments))


def _usual_divisions(name: str, array: Array) -> Iterator[_Rescaling]:
    """Whole numbers in long rows are a flattened image's pixels, or 16-bit audio samples."""
    if array.ndim and array[0].size >= _FEWEST_SAMPLES and np.array_equal(array, array.round()):
        low, high = float(array.min()), float(array.max())
        full = 255 if low >= 0 and high <= 255 else 32768 if -32768 <= low < 0 < high < 32768 else 0
        if full:
            yield _division(name, full)


def _division(name: str, by: float) -> _Rescaling:
    edit = Edit("rescale", name, {"scale": [1 / by], "offset": [0.0], "axis": 0})
    return _Rescaling(phrase("divide it by {by:,}", by=public(by)), edit)


def _range_text(array: Array) -> Phrase:
    return phrase("{low:.3g} to {high:.3g}", low=float(array.min()), high=float(array.max()))


def _z_text(z: float) -> Phrase:
    return phrase(
        "{z:.2f} at the first BatchNormalization, where its training data gave 1", z=public(z)
    )
