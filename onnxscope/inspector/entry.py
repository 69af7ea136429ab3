"""`inspect` and `heatmap`, which import the widget and plotly only when they are called."""

from typing import TYPE_CHECKING, Any

from onnxscope.inspector.subject import Subject

if TYPE_CHECKING:
    from collections.abc import Sequence

    from plotly.graph_objects import Figure

    from onnxscope.graph import Address
    from onnxscope.inspector.widget import Inspector


def inspect(*results: object, selection: str | None = None, height: int = 680) -> "Inspector":
    """Show a model, or any results about it, as a Jupyter widget that needs no server.

    A model followed by its inputs is diagnosed first. The widget's `selection` is the id of a
    node, the address of a tensor, the path of a module or None; read, set or observe it.

    >>> view = onnxscope.inspect(onnxscope.diagnose("model.onnx", inputs))
    >>> view.selection = "/embeddings/Add"
    """
    from onnxscope.inspector.widget import Inspector  # A page needs no widget stack.

    return Inspector(Subject(results), selection=selection, height=height)


def heatmap(
    result: Any,
    name: "str | Address | None" = None,
    *,
    axes: tuple[int, int] | None = None,
    at: "Sequence[int] | None" = None,
) -> "Figure":
    """A plotly heatmap of the tensor or weight `name` of a result, or of a bare array.

    `axes` are those for the rows and the columns, and `at` is an index into each other axis. By
    default it shows the last two axes longer than 1, at the slice with the most extreme value.
    A large slice is reduced to the most extreme element of each block.

    >>> onnxscope.heatmap(run, "/attention/Softmax_output_0", at=(0, 3))
    """
    from onnxscope.inspector.figures import figure_of

    return figure_of(result, name, axes, at)
