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
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "(\.[^"]+)";', re.MULTILINE)
_EXPORT = re.compile(
    r"^export (default )?(?=(?:async function|function|class|const) (\w+))", re.MULTILINE
)
_EXPORT_LIST = re.compile(r"\bexport ?\{([^}]*)\};\s*$")  # How a minified library ends.
_TYPED_ARRAYS = {
    *("float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
}


def pack_bytes(data: bytes, level: int = 6) -> str:
    return base64.b64encode(gzip.compress(data, level, mtime=0)).decode()


def pack(data: Any) -> str:
    """Strict JSON, gzipped, as base64: it can hold no markup, whatever a model's names are."""
    text = json.dumps(data, allow_nan=False, check_circular=False, separators=(",", ":"))
    return pack_bytes(text.encode(), 4)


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
    """One script for the core, one for each of these features, and the styles.

    A browser takes longer to load eighty modules one by one than to draw the graph.
    """
    names = [name for name in features if (WEB / "features" / name / "index.js").exists()]
    core: dict[str, str] = {}
    _link("main.js", core, ())
    scripts = {"main.js": _script(core.values())}
    for name in names:
        modules = dict.fromkeys(core, "")
        _link(path := f"features/{name}/index.js", modules, ())
        scripts[path] = _script(filter(None, modules.values()))
    folders = [WEB / "styles", *(WEB / "features" / name for name in names)]
    sheets = [sheet for folder in folders for sheet in sorted(folder.glob("*.css"))]
    styles = "\n".join(sheet.read_text(encoding="utf-8") for sheet in sheets)
    return pack({"scripts": scripts, "styles": styles})


def plotly_source() -> bytes:
    """The installed plotly's own JavaScript, found without importing plotly."""
    spec = find_spec("plotly")
    path = Path(spec.origin).parent / "package_data/plotly.min.js" if spec and spec.origin else None
    if path is None or not path.exists():
        raise OnnxscopeError("Plots need plotly, with its plotly.min.js. Install plotly.")
    return path.read_bytes()


def _script(modules: Iterable[str]) -> str:
    return "export default ($modules) => {\n" + "\n".join(modules) + "\n};"


def _link(path: str, modules: dict[str, str], importers: Iterable[str]) -> None:
    """Add a module after those that it imports, as a statement that puts it in `$modules`."""
    if path in modules:
        return
    if path in importers:
        raise OnnxscopeError(f"The inspector's module {path} is in an import cycle.")
    exported: list[str] = []

    def imported(match: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
        _link(target, modules, (*importers, path))
        return f'const {match[1].replace(" as ", ": ")} = $modules["{target}"];'

    def declared(match: re.Match[str]) -> str:
        exported.append(f"default: {match[2]}" if match[1] else match[2])
        return ""

    def listed(match: re.Match[str]) -> str:
        exported.extend(": ".join(name.split(" as ")[::-1]) for name in match[1].split(","))
        return ""

    text = _EXPORT_LIST.sub(listed, _EXPORT.sub(declared, _IMPORT.sub(imported, _text(path))))
    returned = ", ".join(exported)
    modules[path] = f'$modules["{path}"] ??= (() => {{\n{text}\nreturn {{ {returned} }};\n}})();'


def _text(path: str) -> str:
    return (WEB / path).read_text(encoding="utf-8")
