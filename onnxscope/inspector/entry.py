"""`inspect`, `plot` and `heatmap`, which import the widget and plotly only when they are called."""

from typing import TYPE_CHECKING, Any

from onnxscope.inspector.meanings import Naming
from onnxscope.inspector.subject import Subject

if TYPE_CHECKING:
    from collections.abc import Sequence

    from plotly.graph_objects import Figure

    from onnxscope.graph import Address
    from onnxscope.inspector.widget import Inspector


def inspect(
    *results: object,
    selection: str | None = None,
    height: int = 680,
    labels: Any = None,
    tokenizer: Any = None,
) -> "Inspector":
    """Show a model, or any results about it, as a Jupyter widget that needs no server.

    A model followed by its inputs is diagnosed first. The widget's `selection` is the id of a
    node, the address of a tensor, the path of a module or None; read, set or observe it.
    `labels` and `tokenizer` are as for `plot`.

    >>> view = onnxscope.inspect(onnxscope.diagnose("model.onnx", inputs))
    >>> view.selection = "/embeddings/Add"
    """
    from onnxscope.inspector.widget import Inspector  # A page needs no widget stack.

    return Inspector(
        Subject([*results, Naming(labels, tokenizer)]), selection=selection, height=height
    )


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


def plot(
    result: Any,
    name: "str | Address | None" = None,
    *,
    view: str | None = None,
    at: "Sequence[int] | None" = None,
    labels: Any = None,
    tokenizer: Any = None,
    bgr: bool = False,
    sort: str | None = None,
) -> "Figure":
    """A plotly figure that fits a tensor: the view that the inspector would open it on.

    Args:
        result: A run or another result, or a bare array. A comparison also shows the reference.
        name: The tensor or weight.
        view: "image", "grid", "line", "top", "tokens", "trees", "channels" or "heatmap".
        at: An index into each axis that the view does not show.
        labels: The names of the classes: a list, a mapping from index to name, or a file.
            By default, those in the model's metadata or in a `config.json` beside it.
        tokenizer: A tokenizer or its file. By default, the `tokenizer.json` beside the model.
        bgr: Whether an image has blue first.
        sort: The order of a grid: "index", "energy" or, in a comparison, "error".

    Returns:
        A plain plotly figure.

    >>> onnxscope.plot(run, "logits", labels="imagenet_classes.txt")
    """
    from onnxscope.inspector.fitted_figures import fitted_figure

    return fitted_figure(result, name, view, at, Naming(labels, tokenizer), bgr=bgr, sort=sort)
