"""The ways to scale and size an image: by name, or from a `preprocessor_config.json`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import join_words
from onnxscope.graph import Graph
from onnxscope.graph.io import user_path
from onnxscope.inputs.extras import SetupError
from onnxscope.inputs.tokenizer_files import file_beside

CONFIG_FILE = "preprocessor_config.json"
_BICUBIC = 3  # As Pillow numbers its filters.
# ConvNeXt's processor, which ResNet's shares, crops only below this size.
_LARGEST_CROPPED = 384


@dataclass(frozen=True, slots=True)
class Preprocessing:
    """A pixel p of 0 to 255 becomes (p / 255 - mean) / std.

    `size` is the height and width, if the model's input leaves them open. With `short_side`, the
    image keeps its proportions, and its short side is resized to that before any crop. Without
    it, the image is stretched, unless it `crops` to fit.
    """

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crops: bool = False
    size: tuple[int, int] | None = None
    short_side: int | None = None
    resample: int = _BICUBIC
    is_bgr: bool = False

    def scale_and_offset(self, channels: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each channel, the a and b that make a pixel a * p + b."""
        mean, std = (
            np.array(values) if len(values) == channels else np.full(channels, np.mean(values))
            for values in (self.mean, self.std)
        )
        return 1 / (255 * std), -mean / std

    @property
    def range(self) -> tuple[float, float]:
        scale, offset = self.scale_and_offset(len(self.mean))
        return float(offset.min()), float((255 * scale + offset).max())


PRESETS = {
    "imagenet": Preprocessing("imagenet", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), crops=True),
    "unit": Preprocessing("unit", (0.0,), (1.0,)),
    "signed": Preprocessing("signed", (0.5,), (0.5,)),
    "raw": Preprocessing("raw", (0.0,), (1 / 255,)),
}


def find_preprocessing(
    graph: Graph, given: str | os.PathLike[str] | None = None
) -> Preprocessing | None:
    """The preprocessing that was named, or that a file beside the model gives, or None."""
    if isinstance(given, str) and given.lower() in PRESETS:
        return PRESETS[given.lower()]
    path, config = find_config(graph, given)
    if not config.keys() & {"image_mean", "do_rescale", "rescale_factor", "image_processor_type"}:
        return None
    try:
        return _from_config(config, path.name if path else CONFIG_FILE)
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise SetupError(f"Cannot use {str(path)!r}: {error!r}.") from None


def find_config(
    graph: Graph, given: str | os.PathLike[str] | None = None
) -> tuple[Path | None, dict[str, Any]]:
    """The path and content of the named `preprocessor_config.json`, or of the model's own."""
    path = file_beside(graph, CONFIG_FILE) if given is None else user_path(given)
    if path is None:
        return None, {}
    path = path / CONFIG_FILE if path.is_dir() else path
    if not path.is_file():
        names = join_words([*PRESETS, f"a {CONFIG_FILE}"], most=5, last="or")
        raise SetupError(f"The preprocessing is {names}; not {str(given)!r}.")
    graph.weights.files_read.add(path.absolute())
    try:
        return path, dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise SetupError(f"Cannot read {str(path)!r}: {error}.") from None


def _from_config(config: dict[str, Any], name: str) -> Preprocessing:
    gain = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    normalizes = config.get("do_normalize", "image_mean" in config)
    mean = np.ravel(config["image_mean"] if normalizes else 0.0) / gain
    std = np.ravel(config["image_std"] if normalizes else 1.0) / gain
    if not std.all():
        raise ValueError("image_std is 0")
    size = config.get("size") if config.get("do_resize", True) else None
    crop = _height_and_width(config.get("crop_size")) if config.get("do_center_crop") else None
    short_side = size.get("shortest_edge") if isinstance(size, dict) else None
    # Older files give one number: a short side if they crop or limit the long one, else a square.
    if isinstance(size, int) and (crop or config.keys() & {"crop_pct", "max_size"}):
        short_side = size
    if short_side and config.get("crop_pct") and not crop:
        crop = short_side, short_side
        short_side = int(short_side / config["crop_pct"]) if short_side < _LARGEST_CROPPED else None
    elif crop and not short_side and (resized := _height_and_width(size)):
        short_side = min(resized)
    return Preprocessing(
        name,
        tuple(mean.tolist()),
        tuple(std.tolist()),
        crops=bool(crop and short_side),
        size=crop or (None if short_side else _height_and_width(size)),
        short_side=short_side and int(short_side),
        resample=int(config.get("resample", _BICUBIC)),
        is_bgr=bool(config.get("do_flip_channel_order")),
    )


def _height_and_width(size: Any) -> tuple[int, int] | None:
    if isinstance(size, dict):
        return (int(size["height"]), int(size["width"])) if "height" in size else None
    return None if size is None else (int(np.ravel(size)[0]), int(np.ravel(size)[-1]))
