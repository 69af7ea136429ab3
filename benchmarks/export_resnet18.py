"""Exports timm's ResNet-18, and quantizes it per tensor on the photos that scikit-image ships.

python -m benchmarks.export_resnet18 FOLDER

| File | Holds |
|---|---|
| resnet18.onnx | the float32 model, with module scopes and a dynamic batch |
| resnet18_int8.onnx | its static QDQ form |
| resnet18_unnormalized.onnx | the same, calibrated by mistake on pixels between 0 and 1 |
| resnet18.inputs.npz, resnet18.inputs2.npz | one photo each, which the calibration has not seen |
| resnet18.photos/ | every photo, as one sample each |
"""

import logging
import sys
import warnings
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import skimage.data
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import nn

CALIBRATION = (
    "astronaut.png", "rocket.jpg", "motorcycle_left.png", "camera.png", "ihc.png", "retina.jpg",
    "hubble_deep_field.jpg", "coins.png", "brick.png", "grass.png",
)  # fmt: skip
UNSEEN = ("coffee.png", "chelsea.png", "clock_motion.png", "gravel.png", "moon.png", "page.png")
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class BasicBlock(nn.Module):
    """A residual block, under timm's names. timm itself would bring in torchvision."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        self.act1, self.act2 = nn.ReLU(), nn.ReLU()
        self.downsample = None
        if stride > 1:
            narrow = nn.Conv2d(before, after, 1, stride, bias=False)
            self.downsample = nn.Sequential(narrow, nn.BatchNorm2d(after))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x)))))
        return self.act2(y + (x if self.downsample is None else self.downsample(x)))


def resnet18() -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act1=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    for number, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        blocks = BasicBlock(before, after), BasicBlock(after, after)
        layers[f"layer{number}"] = nn.Sequential(*blocks)
    layers["global_pool"] = nn.Sequential(
        OrderedDict(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    )
    layers["fc"] = nn.Linear(512, 1000)
    net = nn.Sequential(layers)
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return net.eval()


def photo(filename: str, normalized: bool = True) -> dict[str, np.ndarray]:
    image = Image.open(Path(skimage.data.__file__).with_name(filename)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(image, (224, 224)), np.float32) / 255
    pixels = (pixels - MEAN) / STD if normalized else pixels
    return {"pixels": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])}


class Photos(CalibrationDataReader):
    def __init__(self, feeds: Iterable[dict[str, np.ndarray]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def export(folder: Path) -> None:
    (folder / "resnet18.photos").mkdir(parents=True, exist_ok=True)
    for filename in (*UNSEEN, *CALIBRATION):
        np.savez(folder / "resnet18.photos" / Path(filename).stem, **photo(filename))
    for which, filename in zip(("inputs", "inputs2"), UNSEEN, strict=False):
        np.savez(folder / f"resnet18.{which}.npz", **photo(filename))
    torch.onnx.export(
        resnet18(),
        (torch.zeros(1, 3, 224, 224),),
        folder / "resnet18.onnx",
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_axes={"pixels": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    for name, normalized in (("int8", True), ("unnormalized", False)):
        quantize_static(
            folder / "resnet18.onnx",
            folder / f"resnet18_{name}.onnx",
            Photos(photo(filename, normalized) for filename in CALIBRATION),
            activation_type=QuantType.QUInt8,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    export(Path(sys.argv[1]))
