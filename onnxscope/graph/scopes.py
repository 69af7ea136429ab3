"""The module that a node came from, and the line of source that made it."""

import re
from dataclasses import dataclass

import onnx

from onnxscope.findings import Location

_QUOTED = re.compile(r"'([^']*)'")
_PYTHON_FRAME = re.compile(r'File "([^"\n]*)", line (\d{1,9}), in ([^\n]*)(?:\n {4}([^\n]*))?')
_TORCHSCRIPT_FRAME = re.compile(r"^([^\n(]*\.py)\((\d{1,9})\): ([^\n]*)$()", re.MULTILINE)
_SCRIPTED_FRAME = re.compile(
    r'File "([^"\n]*)", line (\d{1,9})()\n(?:[^\n]*\n){0,8}?([^\n]*)\n *~+ <--- HERE'
)
_TRACED_KEYS = ("pkg.torch.", "pkg.onnxscript.", "namespace")
_INSTALLED = re.compile(r"(site|dist)-packages[/\\]")
# A user's own folder may be called torch too, so PyTorch is known by what follows that name.
_TORCH_INTERNALS = re.compile(
    r"-packages[/\\]torch[/\\]|(^|[/\\])torch[/\\](_\w+|ao|autograd|export|functional|fx|jit|nn|onnx|utils)\b"
    r"|^runtime_assert\.py$|^<(?!ipython|stdin)"
)
_EXPORTER = re.compile(r"torch[/\\](onnx|jit)[/\\]")


@dataclass(frozen=True, slots=True)
class SourceLine:
    """One frame of the stack trace that the exporter recorded."""

    file: str
    line: int
    function: str
    code: str

    def __str__(self) -> str:
        name = re.split(r"[/\\]", self.file)[-1]
        return f"{name}:{self.line}" + (f"  {self.code}" if self.code else "")


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Consecutive lines of source, and the number of the first."""

    first: int
    lines: tuple[str, ...]


def notes_of(proto: onnx.ModelProto | onnx.GraphProto | onnx.NodeProto) -> list[tuple[str, str]]:
    """The doc string, under the name "", and the metadata. What PyTorch traced is left out."""

    def text(value: str | bytes) -> str:
        return value if isinstance(value, str) else value.decode(errors="backslashreplace")

    doc = text(proto.doc_string).strip()
    is_node = isinstance(proto, onnx.NodeProto)
    is_trace = is_node and doc and (_TORCHSCRIPT_FRAME.search(doc) or "<--- HERE" in doc)
    traced = _TRACED_KEYS if not isinstance(proto, onnx.ModelProto) else ()
    entries = [(e.key, text(e.value)) for e in proto.metadata_props if not e.key.startswith(traced)]
    return [("", doc), *entries] if doc and not is_trace else entries


def recorded_excerpt(node: onnx.NodeProto) -> Excerpt | None:
    """The lines around a scripted node's own, which TorchScript writes into its doc string."""
    doc = node.doc_string
    if not isinstance(doc, str) or not (found := _SCRIPTED_FRAME.search(doc)):
        return None
    before = doc[found.end(3) + 1 : found.end(4)].split("\n")
    after = doc[found.end() :].partition('File "')[0].rstrip().split("\n")[1 : 1 + len(before)]
    return Excerpt(int(found[2]) - len(before) + 1, (*before, *after))


def metadata(node: onnx.NodeProto) -> dict[str, str]:
    return {e.key: e.value for e in node.metadata_props if isinstance(e.value, str)}


def scope_of(node: onnx.NodeProto) -> tuple[str, ...]:
    """Module names, outermost first, such as `("encoder", "layer.0", "attention")`."""
    if node.metadata_props and (recorded := metadata(node).get("pkg.torch.onnx.name_scopes")):
        return _from_qualified_names(_QUOTED.findall(recorded)[:-1])
    # TensorFlow's converters join the names of fused ops with semicolons.
    return tuple(part for part in node.name.partition(";")[0].split("/")[:-1] if part)


def _from_qualified_names(names: list[str]) -> tuple[str, ...]:
    scope, outer = [], ""
    for name in names:
        if name and name != outer and not name.startswith("_empty_nn_module_stack"):
            scope.append(name.removeprefix(f"{outer}."))
            outer = name
    return tuple(scope)


def stack_trace_of(node: onnx.NodeProto) -> tuple[SourceLine, ...]:
    """The recorded frames, outermost first."""
    if recorded := metadata(node).get("pkg.torch.onnx.stack_trace"):
        frames = _PYTHON_FRAME.findall(recorded)
    elif isinstance(node.doc_string, str):
        frames = _TORCHSCRIPT_FRAME.findall(node.doc_string)[::-1]
        # Tracing records the whole stack. What called the exporter is no part of the model.
        calls = [at for at, frame in enumerate(frames) if _EXPORTER.search(frame[0])]
        frames = frames[calls[0] if calls else 0 :] or _SCRIPTED_FRAME.findall(node.doc_string)[:1]
    else:
        frames = []
    return tuple(
        SourceLine(file, int(line), name, code.strip()) for file, line, name, code in frames
    )


def own_frames(trace: tuple[SourceLine, ...]) -> tuple[SourceLine, ...]:
    """The frames in the model's own code, innermost first."""
    return tuple(frame for frame in trace[::-1] if not _TORCH_INTERNALS.search(frame.file))


def own_line(trace: tuple[SourceLine, ...]) -> SourceLine | None:
    """The innermost frame in the model's own code, rather than in PyTorch's."""
    return next(iter(own_frames(trace)), None)


def is_installed(file: str) -> bool:
    """Whether a source file belongs to an installed library."""
    return bool(_INSTALLED.search(file))


def location_of(trace: tuple[SourceLine, ...]) -> Location | None:
    """The innermost frame of the user's own code, or else of the library that holds the model."""
    inner = own_line(trace)
    if inner is None:
        return None
    made = Location(inner.file, inner.line, inner.code or None)
    users = own_line(tuple(frame for frame in trace if not is_installed(frame.file)))
    if users is None or users is inner:
        return made
    return Location(users.file, users.line, users.code or None, library=made)
