"""What a model shows of the scale that it was trained on, and what a run shows of the one it got."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.errors import InputError
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import (
    CAST_OPS,
    CONV_OPS,
    LAYOUT_OPS,
    MATMUL_OPS,
    NORMALIZATION_OPS,
    SHAPE_OPS,
    Dependence,
    ImageLayout,
    dependence_of,
    final_uses,
    op_set,
)
from onnxscope.inputs import PRESETS, Preprocessing, find_preprocessing
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import Run

Array = NDArray[Any]

# No normalized image reaches this: ImageNet's statistics end at 2.64, and MNIST's at 2.82.
LARGE = 8
_LEARNED = CONV_OPS | MATMUL_OPS | op_set("ConvInteger MatMulInteger QLinearConv")
_AFFINE = op_set("Add Sub Mul Div")
_KEEP_SCALE = LAYOUT_OPS | CAST_OPS | op_set("Resize")
# Neighbors differ by 1.13 standard deviations in noise, and by 0.04 to 0.56 in the sample photos.
_SMOOTH = 0.8
_MEAN_OF_PHOTOS = 0.45
_MOST_ABOVE_MEDIAN = 4


@dataclass(frozen=True, slots=True)
class Expected:
    """The preprocessing that a model takes, and why. If that is not certain, there is a `doubt`."""

    how: Preprocessing
    evidence: Phrase
    node: Node | None = None
    doubt: Phrase | None = None


def rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64)))) if array.size else 0.0


def roughness(images: Array) -> float:
    """The mean difference between neighbors in NCHW images, in standard deviations."""
    spread = rms(images - images.mean(axis=(2, 3), keepdims=True))
    return mean_step(images) / spread if spread and min(images.shape[2:]) > 1 else np.inf


def mean_step(images: Array) -> float:
    """The mean difference between neighbors in NCHW images, down and across."""
    return float(np.mean([np.abs(np.diff(images, axis=axis)).mean() for axis in (2, 3)]))


def is_smooth(images: Array) -> bool:
    return roughness(images) < _SMOOTH


def as_nchw(array: Array, layout: ImageLayout) -> Array:
    turned = array.transpose(layout.order_to("NCHW")).astype(np.float32)
    return turned if turned.ndim == 4 else turned[None]


def preprocessing_seen(images: Array) -> str | None:
    """Which preset made these NCHW values. None for small noise, or if their range does not say."""
    low, high = float(images.min()), float(images.max())
    if low >= 0 and LARGE < high <= 255:
        return "raw"
    if high - low < 0.05 or np.array_equal(images, images.round()) or not is_smooth(images):
        return None
    # Pixels have 256 levels, which only the preset that made them brings back.
    for name in ("signed", "unit", "imagenet"):
        if has_levels(images, PRESETS[name]):
            return name
    if 0 <= low < 0.25 and high <= 1:  # A bright image between -1 and 1 is positive too.
        return "unit"
    first, last = PRESETS["imagenet"].range
    is_in_range = first - 0.01 <= low < 0 and high <= last + 0.01
    return "imagenet" if is_in_range and max(-low, high) > 1.05 else None


def has_levels(images: Array, how: Preprocessing) -> bool:
    """Whether undoing this preprocessing gives whole pixels of 0 to 255."""
    scale, offset = (v[:, None, None] for v in how.scale_and_offset(images.shape[1]))
    pixels = (images - offset) / scale
    is_whole = np.abs(pixels - pixels.round()).max() < 0.01
    return bool(is_whole and pixels.min() > -0.5 and pixels.max() < 255.5)


def first_layer(graph: Graph, id: str) -> Node | None:
    """The nearest node with learned weights that an input's values reach."""
    uses = final_uses(graph, id, lambda node, _: node not in _LEARNED and node not in SHAPE_OPS)
    return next((node for node, _ in uses if node in _LEARNED and node.graph is graph), None)


def first_batch_norm(graph: Graph, id: str) -> Node | None:
    """The first normalization, if it is a BatchNormalization with trained statistics."""
    stops = NORMALIZATION_OPS | SHAPE_OPS
    uses = final_uses(graph, id, lambda node, _: node not in stops)
    node = next((node for node, _ in uses if node not in SHAPE_OPS), None)
    if not node or node.standard_op != "BatchNormalization" or node.graph is not graph:
        return None
    statistics = [graph.tensor(id).origin for id in node.inputs[3:5]]
    if len(statistics) < 2 or any(tensor.stored is None for tensor in statistics):
        return None
    return node if statistics[0].value().any() and not node.attribute("training_mode", 0) else None


def z_score(run: Run, norm: Node) -> float:
    """The RMS distance of a BatchNormalization's input from its statistics: about 1 in training."""
    data = run[norm.inputs[0]].astype(np.float32)
    mean, variance = (
        run[id].astype(np.float32).reshape(-1, *[1] * (data.ndim - 2)) for id in norm.inputs[3:5]
    )
    z = (data - mean) / np.sqrt(np.abs(variance) + norm.attribute("epsilon", 1e-5))
    by_channel = [rms(channel) for channel in np.moveaxis(z, 1, 0)]
    # A channel that never varied in training has no variance, and must not speak for all.
    return min(rms(z), _MOST_ABOVE_MEDIAN * float(np.median(by_channel)))


def expected_preprocessing(run: Run, id: str, images: Array) -> Expected | None:
    """By the graph's own arithmetic, its quantizer, the file beside it, or its statistics."""
    graph = run.graph
    dependence = dependence_of(graph)

    def is_affine(node: Node, position: int) -> bool:
        others = (read for at, read in enumerate(node.inputs) if read and at != position)
        is_fixed = all(dependence[read] != Dependence.VALUES for read in others)
        return is_fixed and (node in _AFFINE or (node in _KEEP_SCALE and position == 0))

    uses = (n for n, at in final_uses(graph, id, is_affine) if at == 0 and n not in SHAPE_OPS)
    reader = next((node for node in uses if node.graph is graph), None)
    if reader is None or reader.inputs[0] not in run:
        return None
    data = run[reader.inputs[0]]
    if not isinstance(data, np.ndarray) or data.ndim != 4 or data.shape[1] != images.shape[1]:
        return None
    spreads = [float(a.astype(np.float32).std(axis=(2, 3)).mean()) for a in (data, images)]
    if not all(spreads):
        return None
    gain = spreads[0] / spreads[1]
    offset = float(data.mean(dtype=np.float64) - gain * images.mean())
    if abs(gain - 1) > 0.2 or abs(offset) > 0.2:
        return _by_arithmetic(gain, offset, graph.producer(reader.inputs[0]))
    return _by_config(graph) or _by_quantizer(run, reader) or _by_statistics(run, id, reader)


def _by_arithmetic(gain: float, offset: float, node: Node | None) -> Expected | None:
    if gain < 1 / 30:
        evidence = phrase("the model itself divides it by about {by:.0f}", by=public(1 / gain))
        return Expected(PRESETS["raw"], evidence, node)
    if abs(gain - 1) <= 0.2 and -255 < offset < -30:
        return Expected(PRESETS["raw"], phrase("the model itself subtracts a mean pixel"), node)
    if gain > 1.5 and 0.2 < -offset / gain < 0.7:
        evidence = phrase("the model itself subtracts a mean and divides by a std")
        return Expected(PRESETS["unit"], evidence, node)
    return None


def _by_config(graph: Graph) -> Expected | None:
    try:
        how = find_preprocessing(graph)
    except InputError:  # The inputs were given as arrays, so a damaged file is no obstacle.
        return None
    if how is None:
        return None
    return Expected(how, phrase("the {file} beside it says so", file=public(how.name)))


def _by_quantizer(run: Run, node: Node) -> Expected | None:
    if node.standard_op != "QuantizeLinear" or not node.input(2):
        return None
    scale, zero = run[node.inputs[1]], run[node.inputs[2]]
    if scale.size != 1 or zero.dtype.kind not in "iu":
        return None
    limits = np.iinfo(zero.dtype)
    low, high = (float(scale.item()) * (end - zero.item()) for end in (limits.min, limits.max))
    how = min(PRESETS.values(), key=lambda how: abs(how.range[0] - low) + abs(how.range[1] - high))
    if not np.allclose(how.range, (low, high), rtol=0.3, atol=0.1):
        return None
    evidence = phrase(
        "its quantizer was calibrated for {low:.3g} to {high:.3g}", low=low, high=high
    )
    return Expected(how, evidence, node, phrase("the calibration may be what is wrong"))


def _by_statistics(run: Run, id: str, conv: Node) -> Expected | None:
    """A channel's running mean is its kernel's sum times the mean training pixel, plus its bias."""
    norm = first_batch_norm(run.graph, id)
    if not norm or conv.standard_op != "Conv" or norm.inputs[0] != conv.outputs[0]:
        return None
    mean, variance, kernels = (run[id].astype(float) for id in (*norm.inputs[3:5], conv.inputs[1]))
    spread = np.sqrt(np.abs(variance) + norm.attribute("epsilon", 1e-5))
    seen = (mean - (run[conv.inputs[2]] if conv.input(2) else 0)) / spread
    per_unit = kernels.reshape(len(kernels), -1).sum(axis=1) / spread
    if not per_unit.any():
        return None
    pixel = float(per_unit @ seen / (per_unit @ per_unit))
    # In standard errors. ResNet-18's statistics give -0.002, give or take 0.007.
    error = rms(seen - pixel * per_unit) / float(np.linalg.norm(per_unit))
    for name, middle in (
        ("imagenet", 0),
        ("unit", _MEAN_OF_PHOTOS),
        ("raw", 255 * _MEAN_OF_PHOTOS),
    ):
        # MNIST's mean pixel is 0.13 of the range, so near 0 only a close fit tells centered pixels.
        if abs(pixel - middle) + 3 * error < (0.5 * middle or 0.06):
            evidence = phrase(
                "its statistics show a mean training pixel of {mean:.2f}", mean=abs(pixel)
            )
            doubt = phrase("the mean and std of its training may differ from ImageNet's")
            return Expected(PRESETS[name], evidence, norm, None if middle else doubt)
    return None
