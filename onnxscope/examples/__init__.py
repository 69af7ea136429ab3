"""Small exports with real faults, which the manual, the notebooks and `onnxscope demo` use."""

from pathlib import Path

from onnxscope.errors import OnnxscopeError


def example(name: str) -> Path:
    """The path of an example file that comes with the package.

    Args:
        name: A file name that the manual uses. `onnxscope demo --files FOLDER` copies them all.

    Returns:
        The path inside the installed package, for reading.

    >>> onnxscope.diagnose(onnxscope.example("bert_swapped_inputs.onnx"))
    """
    files = example_files()
    if name not in files:
        raise OnnxscopeError(f"There is no example named {name!r}. There are: {', '.join(files)}.")
    return files[name]


def example_files() -> dict[str, Path]:
    paths = sorted(Path(__file__).parent.iterdir())
    return {path.name: path for path in paths if path.is_file() and path.suffix != ".py"}
