"""Says what is wrong with an ONNX model, and where it came from.

    Why does it fail?            diagnose, record, sweep
    Why are its numbers wrong?   compare, generate, crosscheck
    What is inside it?           inspect, info, load, run, trace, plot, Debugger
    Will it import elsewhere?    check, infer_shapes
    How do I fix or report it?   fix, extract, save

>>> report = onnxscope.diagnose("model.onnx", {"input_ids": ids})
>>> onnxscope.inspect(report)
"""

import lazy_loader

__version__ = "0.2.0"

# Each name in __init__.pyi is imported on first use, so that `import onnxscope` costs nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for `%load_ext onnxscope`, which adds `%onnxscope`."""
    from onnxscope.inspector import add_magic

    add_magic(shell)
