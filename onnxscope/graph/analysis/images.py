"""Whether a tensor is an image, and in which layout."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.graph import Graph, Node, is_float
from onnxscope.graph.analysis.decoders import decoder_of
from onnxscope.graph.analysis.ops import (
    ARITHMETIC_OPS,
    CONV_OPS,
    CONVERSION_OPS,
    QUANTIZE_OPS,
    op_set,
)
from onnxscope.graph.analysis.roles import role_of
from onnxscope.graph.analysis.traversal import final_uses, upstream

COLOR_CHANNELS = (1, 3, 4)  # Gray, RGB and RGBA.
_KEEP_AXES = ARITHMETIC_OPS | CONVERSION_OPS | QUANTIZE_OPS | op_set("Clip Pad Resize")

Dims = Sequence[int | str | None]


@dataclass(frozen=True, slots=True)
class ImageLayout:
    """The axes of an image, as NCHW, NHWC, CHW or HWC. A size that is dynamic is None."""

    axes: str
    batch: int | None
    channels: int | None
    height: int | None
    width: int | None

    @property
    def channel_axis(self) -> int:
        return self.axes.index("C")

    def order_to(self, axes: str) -> tuple[int, ...]:
        """The transposition from this layout to `axes`, less any axis that this one lacks."""
        return tuple(self.axes.index(letter) for letter in axes if letter in self.axes)


def image_layout(shape: Dims) -> ImageLayout | None:
    """The layout that a shape alone suggests, or None if it has no axis of colors.

    >>> image_layout([1, 224, 224, 3]).axes
    'NHWC'
    """
    for axes in {4: ("NCHW", "NHWC"), 3: ("CHW", "HWC")}.get(len(shape), ()):
        layout = _layout(axes, shape)
        sides = [side for side in (layout.height, layout.width) if side is not None]
        # At rank 3, a leading 1 is far more often a batch than a gray channel.
        colors = COLOR_CHANNELS if len(shape) == 4 else (3,)
        if layout.channels in colors and all(side > max(COLOR_CHANNELS) for side in sides):
            return layout
    return None


def image_inputs(graph: Graph) -> dict[str, ImageLayout]:
    """The model's inputs that take an image, by name, judged by their shapes and first readers.

    >>> image_inputs(graph)["pixel_values"].height
    224
    """
    found = {}
    for tensor in graph.inputs:
        declared = tensor.declared
        if not declared or declared.kind != "tensor" or role_of(tensor.name) == "mask":
            continue
        if is_float(declared.dtype) or declared.dtype == "uint8":
            shape = declared.shape or ()
            if layout := image_layout(shape) or _by_convolution(graph, tensor.id, shape):
                found[tensor.name] = layout
    decoder = decoder_of(graph) if found else None
    caches = {cache.past for cache in decoder.caches} if decoder else ()
    return {name: layout for name, layout in found.items() if name not in caches}


def _layout(axes: str, shape: Dims) -> ImageLayout:
    sizes = {
        letter: size if isinstance(size, int) and size > 0 else None
        for letter, size in zip(axes, shape, strict=True)
    }
    return ImageLayout(axes, sizes.get("N", 1), sizes["C"], sizes["H"], sizes["W"])


def _by_convolution(graph: Graph, id: str, shape: Dims) -> ImageLayout | None:
    """Where the declared shape does not say, the first Conv's weight does."""
    if len(shape) != 4:
        return None
    for node, position in final_uses(graph, id, lambda node, _: node in _KEEP_AXES):
        axes, readers = "NCHW", [(node, position)]
        if node.standard_op == "Transpose" and list(node.attribute("perm", ())) == [0, 3, 1, 2]:
            axes = "NHWC"
            readers = list(final_uses(graph, node.outputs[0], lambda node, _: node in _KEEP_AXES))
        for reader, at in readers:
            if at == 0 and (channels := _channels_read_by(reader)) in COLOR_CHANNELS:
                pairs = zip(axes, shape, strict=True)
                return _layout(axes, [channels if axis == "C" else dim for axis, dim in pairs])
    return None


def _channels_read_by(node: Node) -> int | None:
    if node not in CONV_OPS or node.op_type == "ConvTranspose" or not node.input(1):
        return None
    converts = lambda maker, at: at == 0 and maker in CONVERSION_OPS  # noqa: E731
    for id in upstream(node.graph, [node.inputs[1]], converts):
        if (stored := node.graph.tensor(id).stored) is not None and len(stored.dims) == 4:
            return stored.dims[1] * node.attribute("group", 1)
    return None
