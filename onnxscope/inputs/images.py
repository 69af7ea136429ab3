"""Images as a model's input: sized, scaled and laid out as the model takes them."""

import re
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import join_words
from onnxscope.errors import InputError
from onnxscope.graph import element_type, numpy_dtype
from onnxscope.graph.analysis import ImageLayout
from onnxscope.inputs.extras import SetupError, library
from onnxscope.inputs.naming import Side
from onnxscope.inputs.preprocessing import CONFIG_FILE, PRESETS, Preprocessing

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_SIGNS = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\x00|MM\x00\*|BM....\x00{4}", re.DOTALL
)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def starts_as_image(head: bytes) -> bool:
    return bool(_SIGNS.match(head))


def is_image(value: object) -> bool:
    """Whether it is a PIL image, without importing Pillow."""
    return hasattr(value, "getbands")


def open_image(file: BinaryIO) -> Any:
    pillow = library("PIL.Image")
    try:
        image = pillow.open(file)
        image.load()
    except (OSError, pillow.DecompressionBombError) as error:
        raise ValueError(f"it is a damaged or oversized image ({error})".split(" <")[0]) from None
    return image


def image_input_for(side: Side, stem: str = "") -> str:
    """The input that an image without a name is meant for."""
    if (name := side.by_spelling(stem)) in side.images:
        return str(name)
    if len(side.images) == 1:
        return next(iter(side.images))
    if side.images:
        names = join_words(map(repr, side.images))
        raise SetupError(f"The model takes several images: {names}. Say which, as NAME=FILE.")
    raise SetupError(
        f"An image is given, but no {side.word} has an axis of 1, 3 or 4 colors beside a height "
        f"and a width: {side.typed_summary}."
    )


def image_array(images: Sequence[Any], name: str, side: Side) -> NDArray[Any]:
    """One image, or several as a batch, for the input of this name."""
    declared, layout = side.declared(name), side.images.get(name)
    if declared is None or layout is None:
        raise SetupError(f"{name!r} takes no image: {side.typed_summary}.")
    how = _chosen(side, name, declared.dtype)
    channels = layout.channels or 3
    resized = [_resized(_in_mode(image, _MODES[channels]), layout, how) for image in images]
    if len({image.size for image, _ in resized}) > 1:
        raise InputError("The images differ in size, so they are no batch. Run them with `sweep`.")
    pixels = np.stack([np.asarray(image).reshape(*image.size[::-1], -1) for image, _ in resized])
    scale, offset = how.scale_and_offset(channels)
    values = (pixels[..., ::-1] if how.is_bgr else pixels) * scale + offset
    values = values.round() if declared.dtype == "uint8" else values
    if "N" not in layout.axes and len(images) > 1:
        raise InputError(f"{name!r} takes one image. Run several with `sweep`.")
    values, axes = (values, "NHWC") if "N" in layout.axes else (values[0], "HWC")
    low, high = how.range
    side.note(
        f"{name}: read as {'BGR' if how.is_bgr else _MODES[channels].replace('L', 'gray')}, "
        f"{resized[0][1]}, scaled to between {low + 0.0:.3g} and {high:.3g} ({how.name}), "
        f"and laid out as {layout.axes}."
    )
    dtype = numpy_dtype(element_type(declared.dtype))
    return values.transpose([axes.index(letter) for letter in layout.axes]).astype(dtype)


def _chosen(side: Side, name: str, dtype: str | None) -> Preprocessing:
    if dtype == "uint8" and side.request.preprocess is None:
        return PRESETS["raw"]
    if (how := side.preprocessing) is None:
        raise SetupError(
            f"Nothing says how to scale the pixels for {name!r}: no {CONFIG_FILE} beside the model "
            "does. Add --preprocess with imagenet (ImageNet's mean and std), unit (0 to 1), signed "
            "(-1 to 1) or raw (0 to 255). In Python: onnxscope.Inputs(image, preprocess='imagenet')."
        )
    if dtype == "uint8" and not np.allclose(how.range, (0, 255)):
        raise SetupError(f"{name!r} is uint8, which holds only raw pixels, not {how.name}.")
    return how


def _in_mode(image: Any, mode: str) -> Any:
    pillow = library("PIL.Image")
    image = library("PIL.ImageOps").exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit gray at 255.
        image = pillow.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        raise InputError("The image holds floats, whose range is unknown. Save it as an array.")
    if image.has_transparency_data and mode != "RGBA":  # What is transparent has any color.
        image = pillow.alpha_composite(
            pillow.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
    return image.convert(mode)


def _resized(image: Any, layout: ImageLayout, how: Preprocessing) -> tuple[Any, str]:
    """The image at the model's size, and what that took, in words that fit any image."""
    height, width = layout.height, layout.width
    if how.size:
        height, width = height or how.size[0], width or how.size[1]
    if how.short_side and (how.crops or not (height or width)):
        is_other_size = how.size and how.size != (height, width)
        side = how.short_side
        if is_other_size and how.size and height and width:
            side = round(side * min(height, width) / min(how.size))
        size = [max(side, int(side * own / min(image.size))) for own in image.size]
        image = image.resize(size, how.resample)
        done = f"resized to a short side of {side}"
        if not (height and width):
            return image, done
        left, top = (image.width - width) // 2, (image.height - height) // 2
        box = left, top, left + width, top + height
        return image.crop(box), f"{done}, cropped at the center to {height} x {width}"
    if height and width and how.crops:
        fitted = library("PIL.ImageOps").fit(image, (width, height), how.resample)
        return fitted, f"resized and cropped at the center to {height} x {width}"
    if height and width:
        return image.resize((width, height), how.resample), f"resized to {height} x {width}"
    if not (height or width):
        return image, "kept at its own size"
    factor = height / image.height if height else (width or 1) / image.width
    size = [max(1, round(own * factor)) for own in image.size]
    done = f"a height of {height}" if height else f"a width of {width}"
    return image.resize(size, how.resample), f"resized to {done}"
