"""Plain plotly figures of tensors."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
from plotly import graph_objects

from onnxscope.display import shape_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Address
from onnxscope.inspector import arrays
from onnxscope.inspector.subject import Subject

MOST_CELLS = (160, 240)
_BAD = "#e11d48"

Axes = tuple[int | None, int | None]


def figure_of(
    result: Any, name: str | Address | None, axes: tuple[int, int] | None, at: Sequence[int] | None
) -> graph_objects.Figure:
    title = "" if name is None else str(name)
    if isinstance(result, np.ndarray):
        value: Any = result
    elif name is None:
        raise OnnxscopeError("Name the tensor to show: heatmap(result, name).")
    elif isinstance(result, dict):
        if title not in result:
            raise OnnxscopeError(f"There is no {title!r} among {list(result)[:10]}.")
        value = result[title]
    else:
        subject = Subject([result])
        for feature in subject.features.values():
            if (figure := feature.heatmap(title, axes, at)) is not None:
                return figure
        value = subject.read(title)
    grid = arrays.as_grid(value)
    chosen, index = choose_slice(grid.array, axes, at)
    figure = graph_objects.Figure(heatmap_traces(grid.array, chosen, index))
    figure.update_layout(
        title={"text": f"{html.escape(title, quote=False)}{slice_text(chosen, index)}"},
        template="plotly_white",
        showlegend=False,
        xaxis=axis_layout(grid.array, chosen[1]),
        yaxis=axis_layout(grid.array, chosen[0], reverse=True),
    )
    return figure


def choose_slice(
    array: arrays.Array, axes: tuple[int, int] | None, at: Sequence[int] | None
) -> tuple[Axes, list[int]]:
    """The axes to show and a full index, from `heatmap`'s arguments."""
    shape = shape_text(array.shape)
    if arrays.is_text(array) or not array.size:
        what = "holds text" if array.size else "is empty"
        raise OnnxscopeError(f"This {shape} tensor {what}, so it has no heatmap.")
    chosen = arrays.default_axes(array.shape)
    if axes is not None:
        if len(axes) != 2 or not all(-array.ndim <= axis < array.ndim for axis in axes):
            raise OnnxscopeError(f"`axes` must be two axes of {shape}, not {axes}.")
        chosen = axes[0] % array.ndim, axes[1] % array.ndim
    if at is None:
        return chosen, arrays.summarize(arrays.Grid(array))["extreme"]
    others = [axis for axis in range(array.ndim) if axis not in chosen]
    if len(at) != len(others):
        raise OnnxscopeError(f"`at` needs an index for each of the axes {others} of {shape}.")
    given = dict(zip(others, at, strict=True))
    return chosen, [int(given.get(axis, 0)) for axis in range(array.ndim)]


def slice_text(axes: Axes, index: Sequence[int]) -> str:
    return shape_text(":" if axis in axes else at for axis, at in enumerate(index))


def axis_layout(array: arrays.Array, axis: int | None, *, reverse: bool = False) -> dict[str, Any]:
    size = 1 if axis is None else array.shape[axis]
    return {
        "title": {"text": f"axis {axis}"},
        "visible": axis is not None,
        "range": [size - 0.5, -0.5] if reverse else [-0.5, size - 0.5],
        "dtick": 1 if size <= 12 else None,
        "showgrid": False,
        "zeroline": False,
    }


def heatmap_traces(
    array: arrays.Array, axes: Axes, index: Sequence[int], **style: Any
) -> list[Any]:
    """A slice's heatmap, and markers on its NaN and Inf. `style` overrides the heatmap's own."""
    cut = arrays.plane(array, *axes, index)
    tile = arrays.tile(cut, (0, cut.shape[0], 0, cut.shape[1]), MOST_CELLS)
    values = arrays.as_numbers(tile.values)
    finite = np.isfinite(values)
    signed = finite.any() and values[finite].min() < 0 < values[finite].max()
    places = {axes[0]: "%{customdata[0]}", axes[1]: "%{customdata[1]}"}
    element = shape_text(places.get(axis, at) for axis, at in enumerate(index))
    where = np.stack([tile.rows, tile.columns], axis=-1).astype(np.int32)
    down, across = tile.steps
    cells = graph_objects.Heatmap(
        z=values if finite.all() else np.where(finite, values, np.nan),
        x0=(across - 1) / 2,
        dx=across,
        y0=(down - 1) / 2,
        dy=down,
        customdata=where,
        hovertemplate=f"{element} = %{{z}}<extra></extra>",
        hoverongaps=False,
        colorscale="PuOr_r" if signed else "Viridis",
        zmid=0 if signed else None,
    ).update(style)
    if finite.all():
        return [cells]
    markers = graph_objects.Scatter(
        x=tile.columns[~finite],
        y=tile.rows[~finite],
        customdata=where[~finite],
        text=list(map(str, values[~finite])),
        hovertemplate=f"{element} = %{{text}}<extra></extra>",
        mode="markers",
        marker={"symbol": "x", "color": _BAD, "size": 9 if (~finite).sum() < 200 else 4},
        name="NaN or Inf",
    )
    return [cells, markers]
