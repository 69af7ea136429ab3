"""`inspect`, `plot` and `heatmap`, which import the widget and plotly only when they are called."""

from __future__ import annotations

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
) -> Inspector:
    """Show a model, or any results about it, as a Jupyter widget that needs no server.

    Args:
        *results: A model, or results about one model. A model followed by its inputs is diagnosed.
        selection: What to select: a node's id, a tensor's address or a module's path.
        height: The widget's height, in pixels.
        labels: The names of the classes, as for `plot`.
        tokenizer: What names the tokens, as for `plot`.

    Returns:
        The widget. Read, set or observe its `selection`.

    >>> from onnxscope import example
    >>> view = onnxscope.inspect(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> view.selection = "node_relu"
    """
    from onnxscope.inspector.widget import Inspector  # A page needs no widget stack.

    return Inspector(
        Subject([*results, Naming(labels, tokenizer)]), selection=selection, height=height
    )


def heatmap(
    result: Any,
    name: str | Address | None = None,
    *,
    axes: tuple[int, int] | None = None,
    at: Sequence[int] | None = None,
) -> Figure:
    """Plot one slice of a tensor as a heatmap.

    A large slice is reduced to the most extreme element of each block.

    Args:
        result: A run or another result, or a bare array.
        name: The tensor or weight.
        axes: The axes for the rows and the columns. By default, the last two longer than 1.
        at: An index into each other axis. By default, the slice with the most extreme value.

    Returns:
        A plain plotly figure.

    >>> from onnxscope import example
    >>> run = onnxscope.run(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> onnxscope.heatmap(run, "relu", at=(0, 3))
    """
    from onnxscope.inspector.figures import figure_of

    return figure_of(result, name, axes, at)


def plot(
    result: Any,
    name: str | Address | None = None,
    *,
    view: str | None = None,
    at: Sequence[int] | None = None,
    labels: Any = None,
    tokenizer: Any = None,
    bgr: bool = False,
    sort: str | None = None,
) -> Figure:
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

    >>> from onnxscope import example
    >>> run = onnxscope.run(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> onnxscope.plot(run, "relu", view="grid")
    """
    from onnxscope.inspector.fitted_figures import fitted_figure

    return fitted_figure(result, name, view, at, Naming(labels, tokenizer), bgr=bgr, sort=sort)
