"""Counts the photos that get a warning of wrong preprocessing, on ResNet-18 in four forms.

python -m benchmarks.preprocessing [PHOTOS]

The exit status is 1 if a photo that was prepared rightly gets one.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

import onnxscope
from benchmarks.export_resnet18 import CALIBRATION, MEAN, STD, UNSEEN, photo, resnet18
from benchmarks.models import resnet18_folder


class TakesRawPixels(nn.Module):
    """It scales its own input, as Keras's EfficientNet does."""

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        mean, std = (torch.from_numpy(values)[:, None, None] for values in (MEAN, STD))
        return (pixels / 255 - mean) / std


def unfolded(path: Path, *layers: nn.Module) -> Path:
    """Without constant folding, the export keeps each BatchNormalization."""
    if not path.exists():
        net, example = nn.Sequential(*layers, resnet18()).eval(), (torch.zeros(1, 3, 224, 224),)
        options = {"input_names": ["pixels"], "do_constant_folding": False, "dynamo": False}
        torch.onnx.export(net, example, path, **options)
    return path


def preparations(filename: str, right: str) -> dict[str, np.ndarray]:
    unit = photo(filename, normalized=False)["pixels"]
    scaled = {"imagenet": photo(filename)["pixels"], "raw": (unit * 255).round(), "unit": unit}
    return scaled | {"reshaped": scaled[right].transpose(0, 2, 3, 1).reshape(unit.shape)}


def main(most: int) -> int:
    folder, names = resnet18_folder(), (*UNSEEN, *CALIBRATION)[:most]
    models = {
        "with BatchNormalization": (unfolded(folder / "resnet18_unfolded.onnx"), "imagenet"),
        "folded": (folder / "resnet18.onnx", "imagenet"),
        "static QDQ": (folder / "resnet18_int8.onnx", "imagenet"),
        "for raw pixels": (unfolded(folder / "resnet18_raw.onnx", TakesRawPixels()), "raw"),
    }
    alarms = 0
    for label, (path, right) in models.items():
        graph, warned = onnxscope.load(path), dict.fromkeys(preparations(names[0], right), 0)
        for name in names:
            for how, pixels in preparations(name, right).items():
                warned[how] += bool(onnxscope.sweep(graph, [{"pixels": pixels}]).warnings)
        alarms += warned[right]
        print(
            f"{label}, which takes {right}: warnings on {len(names)} photos: {warned}", flush=True
        )
    return int(alarms > 0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 12))
