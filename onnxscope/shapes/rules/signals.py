"""Fourier transforms and their windows."""

from typing import Any

from onnxscope.shapes.algebra import floordiv
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts
from onnxscope.shapes.rules.elementwise import dtype_of
from onnxscope.shapes.step import Step, UndecidedError, rule


def _one_side(length: Any) -> Any:
    return None if length is None else floordiv(length, 2) + 1


@rule("STFT")
def _stft(step: Step) -> Facts:
    batch, length = step.ranked(0, 2, 3)[:2]
    hop, frame = step.scalar(1), step.shape(2)[0] if step.has(2) else step.scalar(3)
    frames: Any = None
    if hop is not None and frame is not None:
        window = step.side(2, 0) if step.has(2) else Side(frame, step.node.inputs[3], None, 0)
        step.require("at_least", step.side(0, 1), window, "signal's length")
        frames = floordiv(length - frame, hop) + 1
    bins = _one_side(frame) if step.attribute("onesided", 1) else frame
    return Facts(step.dtype, (batch, frames, bins, 2))


@rule("DFT")
def _dft(step: Step) -> Facts:
    shape: list[Any] = list(step.ranked(0, 2))
    axis = step.scalar(2, -2) if step.opset >= 20 else step.attribute("axis", 1)
    if not isinstance(axis, int):
        raise UndecidedError("its axis is not constant")
    axis, is_half = step.axis(axis, len(shape)), step.attribute("onesided")
    if is_half and step.attribute("inverse"):
        shape[axis], shape[-1] = step.scalar(1, (shape[axis] - 1) * 2), 1
    else:
        length = step.scalar(1, shape[axis])
        shape[axis], shape[-1] = _one_side(length) if is_half else length, 2
    return Facts(step.dtype, tuple(shape))


@rule("BlackmanWindow HammingWindow HannWindow")
def _window(step: Step) -> Facts:
    return Facts(dtype_of(step.attribute("output_datatype", 1)), (step.scalar(0),))


@rule("MelWeightMatrix")
def _mel_weights(step: Step) -> Facts:
    shape = _one_side(step.scalar(1)), step.scalar(0)
    return Facts(dtype_of(step.attribute("output_datatype", 1)), shape)
