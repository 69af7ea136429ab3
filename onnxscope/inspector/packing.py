"""How code and data travel to the browser."""

import base64
import gzip
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.display import jsonable
from onnxscope.errors import OnnxscopeError

WEB = Path(__file__).parent / "web"
_IMPORT = re.compile(r'^((?:import|export)\b[^;"]*?\bfrom )"(\.[^"]+)";', re.MULTILINE)
_TYPED_ARRAYS = {
    *("float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
}


def pack_bytes(data: bytes, level: int = 6) -> str:
    return base64.b64encode(gzip.compress(data, level, mtime=0)).decode()


def pack(data: Any) -> str:
    """Strict JSON, gzipped, as base64: it can hold no markup, whatever a model's names are."""
    return pack_bytes(json.dumps(data, allow_nan=False, separators=(",", ":")).encode(), 4)


def split_buffers(reply: Any, keep: Callable[[bytes], Any]) -> Any:
    """A reply as JSON. Arrays and bytes go to `keep`, and reach the browser as typed arrays."""
    if isinstance(reply, bytes):
        return {"$buffer": keep(reply), "dtype": "uint8"}
    if isinstance(reply, np.ndarray) and reply.dtype.name in _TYPED_ARRAYS:
        little = reply.astype(reply.dtype.newbyteorder("<"), copy=False)
        return {"$buffer": keep(little.tobytes()), "dtype": reply.dtype.name}
    if isinstance(reply, Mapping):
        return {str(key): split_buffers(item, keep) for key, item in reply.items()}
    if isinstance(reply, list | tuple):
        return [split_buffers(item, keep) for item in reply]
    return jsonable(reply)


def loader_source() -> str:
    return _text("loader.js")


@cache
def packed_code(features: tuple[str, ...]) -> str:
    """The modules that these features need, each after those it imports, and the styles."""
    entries = {name: f"features/{name}/index.js" for name in features}
    entries = {name: path for name, path in entries.items() if (WEB / path).exists()}
    modules: dict[str, str] = {}
    for path in ("main.js", *entries.values()):
        _link(path, modules, ())
    folders = [WEB / "styles", *(WEB / "features" / name for name in entries)]
    sheets = [sheet for folder in folders for sheet in sorted(folder.glob("*.css"))]
    styles = "\n".join(sheet.read_text(encoding="utf-8") for sheet in sheets)
    return pack({"modules": list(modules.items()), "features": entries, "styles": styles})


def plotly_source() -> bytes:
    """The installed plotly's own JavaScript, found without importing plotly."""
    spec = find_spec("plotly")
    path = Path(spec.origin).parent / "package_data/plotly.min.js" if spec and spec.origin else None
    if path is None or not path.exists():
        raise OnnxscopeError("Plots need plotly, with its plotly.min.js. Install plotly.")
    return path.read_bytes()


def _link(path: str, modules: dict[str, str], importers: Iterable[str]) -> None:
    """Rewrite a module's relative imports to "onnxscope:PATH", which the loader resolves."""
    if path in modules:
        return
    if path in importers:
        raise OnnxscopeError(f"The inspector's module {path} is in an import cycle.")

    def resolve(match: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
        _link(target, modules, (*importers, path))
        return f'{match[1]}"onnxscope:{target}";'

    modules[path] = _IMPORT.sub(resolve, _text(path))


def _text(path: str) -> str:
    return (WEB / path).read_text(encoding="utf-8")
