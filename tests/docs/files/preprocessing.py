import numpy as np
import onnx

from tests.support.photos import fed, with_statistics


def write(folder):
    onnx.save(with_statistics("imagenet"), folder / "classifier.onnx")
    np.savez(folder / "inputs.npz", **fed("raw"))
