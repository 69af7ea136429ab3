"""Says what a file is, when it is not what was asked for."""

import re
from typing import NamedTuple

from onnxscope.graph.io.text_formats import encoding_of

HEAD_BYTES = 4096


class Format(NamedTuple):
    """`advice` is for someone who took it for a model. `is_stand_in`: it holds for any file."""

    name: str
    advice: str
    is_stand_in: bool = False


_INPUTS = "The model comes first, and then its inputs."
_CONVERT = "Convert it to ONNX first."
NPY = Format("a NumPy array", _INPUTS)
NPZ = Format("a NumPy .npz archive", _INPUTS)
SAFETENSORS = Format("a safetensors file", "It has weights, but no graph.")
CHECKPOINT = Format("a PyTorch checkpoint", "Export it with torch.onnx.export first.")
PICKLE = Format("a Python pickle, such as a PyTorch checkpoint", "Export it to ONNX first.")
_TEXTS = {
    r"\s*version https://git-lfs": Format(
        "a Git LFS pointer, not the file itself", "Run `git lfs pull`, or download the file.", True
    ),
    r"(?i)\s*+(?><!--.*?-->\s*)*+<(!doctype html|html|head|body|meta|title|script|\?xml)": Format(
        "a saved web page", "Download the raw file, not the page that shows it.", True
    ),
}
_BINARIES = {
    rb"....ORTM": Format(
        "in onnxruntime's .ort format", "Use the .onnx file that it was converted from."
    ),
    rb"....TFL3": Format("a TensorFlow Lite model", _CONVERT),
    rb"PK\x03\x04.{26}manifest\.json": Format(
        "an onnxscope snapshot", "Open it with `onnxscope.load_snapshot`, and pass that."
    ),
    rb"PK\x03\x04.{26}[^\x00]{0,255}\.npy": NPZ,
    rb"PK\x03\x04.*(data\.pkl|\.format_version|/byteorder)": CHECKPOINT,
    rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": CHECKPOINT,
    rb'....\x00\x00\x00\x00\{\s*["}]': SAFETENSORS,
    rb"\x80[\x02-\x05]": PICKLE,
    rb"PK\x03\x04": Format("a zip archive", "Unpack it first.", True),
    rb"\x1f\x8b\x08": Format("a gzip archive", "Unpack it first.", True),
    rb"\x93NUMPY": NPY,
    rb"\x89HDF": Format("an HDF5 file, such as a Keras model", _CONVERT),
    rb"GGUF": Format("a GGUF model", _CONVERT),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": Format("an image", _INPUTS),
}


def format_of(head: bytes) -> Format | None:
    """The format of a file that starts with these bytes, if it is one that we know of."""
    text = head.decode(encoding_of(head), errors="replace")
    found = [format for sign, format in _TEXTS.items() if re.match(sign, text, re.DOTALL)]
    found += [format for sign, format in _BINARIES.items() if re.match(sign, head, re.DOTALL)]
    return found[0] if found else None


def recognize(head: bytes) -> str | None:
    """What a file that should be a model is instead, to follow the word "is"."""
    format = format_of(head)
    return format and f"{format.name}. {format.advice}"
