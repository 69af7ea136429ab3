"""Says what a file is, when it is not an ONNX model."""

import re

HEAD_BYTES = 4096
_EXPORT = "Export it with torch.onnx.export first."
_SIGNATURES = [
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the file.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)*<(!doctype html|html|head|body|\?xml)",
        "a saved web page, not a model. Download the raw file, not the page that shows it.",
    ),
    (rb"....ORTM", "in onnxruntime's .ort format. Use the .onnx file that it was converted from."),
    (rb"....TFL3", "a TensorFlow Lite model. Convert it to ONNX first."),
    (rb"PK\x03\x04.*(data\.pkl|\.format_version|/byteorder)", f"a PyTorch checkpoint. {_EXPORT}"),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", f"a PyTorch checkpoint. {_EXPORT}"),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, such as a PyTorch checkpoint. Export it to ONNX first.",
    ),
    (rb"PK\x03\x04.*\.npy", "a NumPy .npz archive. The model comes first, and then its inputs."),
    (rb"PK\x03\x04", "a zip archive, not an ONNX model. Unpack it first."),
    (rb"\x1f\x8b\x08", "a gzip archive, not an ONNX model. Unpack it first."),
    (rb"\x93NUMPY", "a NumPy array. The model comes first, and then its inputs."),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model. Convert it to ONNX first."),
    (rb"GGUF", "a GGUF model, not an ONNX model."),
    (rb'....\x00\x00\x00\x00\{ *"', "a safetensors file: it has weights, but no graph."),
]


def recognize(head: bytes) -> str | None:
    """What a file that starts with these bytes is, to follow the word "is"."""
    return next((what for sign, what in _SIGNATURES if re.match(sign, head, re.DOTALL)), None)
