"""Opens a model from a path, bytes or a ModelProto."""

import io
import os
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import DecodeError, EncodeError

from onnxscope.display import join_words
from onnxscope.errors import ModelError
from onnxscope.graph.graph import Graph
from onnxscope.graph.indexing import index_model
from onnxscope.graph.io import wire
from onnxscope.graph.io.files import BytesInMemory, ByteSource, WatchedFile, user_path
from onnxscope.graph.io.recognition import HEAD_BYTES, recognize
from onnxscope.graph.io.text_fields import names_are_text
from onnxscope.graph.io.text_formats import TextFormatError, is_text_model, parse_text_model
from onnxscope.graph.io.weights import Weights

# A file up to this size is read whole: that is faster, and it then survives being overwritten.
SMALL_FILE_BYTES = 8_000_000
_IR_VERSION_TAG = b"\x08"


def load(model: Graph | onnx.ModelProto | str | os.PathLike[str] | bytes) -> Graph:
    """Index a bare model. For what a user passes, which may be a result too, use `resolve`."""
    if isinstance(model, Graph):
        return model
    if isinstance(model, onnx.ModelProto):
        return _from_proto(model, None)
    if isinstance(model, bytes | bytearray | memoryview):
        return _from_bytes(bytes(model), None)
    return _from_path(user_path(model))


def load_named(data: bytes, name: str) -> Graph:
    """A model that was sent as bytes, under the name that it had."""
    graph = load(data)
    graph.index.name = name
    return graph


def load_read(data: bytes, path: Path | None) -> Graph:
    """A model that was read from `path` earlier. Its external data is still looked for there."""
    return _from_bytes(data, path)


def load_ir(model: Any) -> Graph:
    """An onnx_ir Model, which is left as it is."""
    import onnx_ir

    proto = onnx_ir.to_proto(model)
    stored = (
        value.const_value for graph in model.graphs() for value in graph.initializers.values()
    )
    if external := next((t for t in stored if isinstance(t, onnx_ir.ExternalTensor)), None):
        try:
            onnx.load_external_data_for_model(proto, os.fspath(external.base_dir))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"Cannot read the model's external data: {error}") from None
    return _from_proto(proto, None)


def models_in(folder: Path) -> list[Path]:
    """The .onnx files in a folder; or else in its `onnx/`, where the Hub keeps them."""
    for place in (folder, folder / "onnx"):
        found = (path for path in place.glob("*.[oO][nN][nN][xX]") if path.is_file())
        if models := sorted(path for path in found if not path.name.startswith(".")):
            return models
    return []


def _only_model_in(folder: Path) -> Path:
    models = models_in(folder)
    if len(models) == 1:
        return models[0]
    if not models:
        raise ModelError(f"{str(folder)!r} is a folder without an .onnx file.")
    names = join_words(path.name for path in models)
    raise ModelError(
        f"{str(folder)!r} is a folder with several models: {names}. "
        f"Name one, such as {str(models[0])!r}."
    )


def _from_path(path: Path) -> Graph:
    try:
        if path.is_dir():
            path = _only_model_in(path)
        if not path.is_file() or path.stat().st_size <= SMALL_FILE_BYTES:
            return _from_bytes(path.read_bytes(), path)
        source = WatchedFile(path.resolve())
        with source.path.open("rb") as file, source.unchanged():
            return _from_file(file, source, path)
    except FileNotFoundError:
        raise ModelError(f"The model {str(path)!r} does not exist.") from None
    except OSError as error:
        raise ModelError(f"Cannot read the model {str(path)!r}: {error.strerror}.") from error


def _from_proto(model: onnx.ModelProto, path: Path | None) -> Graph:
    if not model.HasField("graph"):
        raise ModelError("The ModelProto has no graph.")
    try:
        return _from_bytes(model.SerializeToString(), path)
    except (EncodeError, ValueError):  # Over 2 GB.
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        return _indexed(copy, None, path)


def _from_bytes(data: bytes, path: Path | None) -> Graph:
    return _from_file(io.BytesIO(data), BytesInMemory(data), path)


def _from_file(file: BinaryIO, source: ByteSource, path: Path | None) -> Graph:
    name = repr(str(path)) if path else "The model"
    head = file.read(HEAD_BYTES)
    if not head:
        raise ModelError(f"{name} is empty.")
    if not head.startswith(_IR_VERSION_TAG) and (what := recognize(head)):
        raise ModelError(f"{name} is {what}")
    file.seek(0)
    if is_text_model(head):
        return _from_text(file.read(), name, path)
    try:
        small = source.size <= SMALL_FILE_BYTES
        data = file.read() if small else wire.without_weights(file, source.size)
        model = onnx.ModelProto.FromString(data)
    except (DecodeError, wire.MalformedError) as error:
        raise ModelError(f"{name} is {_unreadable(file, source.size, head, error)}") from None
    if not model.HasField("graph"):
        hint = " It may be truncated." if model.ir_version else ""
        raise ModelError(
            f"{name} is {recognize(head) or f'not an ONNX model: it has no graph.{hint}'}"
        )
    if not names_are_text(data):
        raise ModelError(f"{name} is damaged: a name in it is not UTF-8 text.")
    if not model.opset_import and model.ir_version >= 3:
        # The opsets come last in a file, so this is what a cut just after the graph looks like.
        raise ModelError(f"{name} names no opset: it is truncated, or was saved without one.")
    return _indexed(model, source, path)


def _from_text(data: bytes, name: str, path: Path | None) -> Graph:
    try:
        model = parse_text_model(data)
    except TextFormatError as error:
        raise ModelError(f"{name} is {error}") from None
    if not model.HasField("graph"):
        raise ModelError(f"{name} is not an ONNX model: it has no graph. It may be truncated.")
    return _from_proto(model, path)


def _unreadable(file: BinaryIO, size: int, head: bytes, error: Exception) -> str:
    if what := recognize(head):
        return what
    if "depth" in str(error).lower() or "nested" in str(error):
        return (
            f"nested too deeply: the limit is {wire.MOST_NESTING} protobuf messages, "
            "or about 30 subgraphs inside each other."
        )
    if not head.startswith(_IR_VERSION_TAG):
        return "not an ONNX model: it does not start as one."
    try:
        for _ in wire.fields(file, 0, size):
            pass
    except wire.TruncatedError as cut:
        return (
            f"truncated: it has {size:,} bytes, and needs at least {cut.needed:,}. "
            "Download or export it again."
        )
    except wire.MalformedError as malformed:
        error = malformed
    return f"damaged, or not an ONNX model: {error}."


def _indexed(model: onnx.ModelProto, source: ByteSource | None, path: Path | None) -> Graph:
    path = path and path.absolute()
    name = path.name if path else str(model.graph.name or "model")
    return index_model(model, Weights(source, path), path, name)
