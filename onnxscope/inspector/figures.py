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
# plotly's own margins leave half of the height that JupyterLab gives a figure.
PLAIN_LAYOUT: dict[str, Any] = {
    "template": "plotly_white",
    "margin": {"t": 64, "b": 24, "l": 24, "r": 24},
}
_BAD, _FILL = "#e11d48", "#c5cad3"

Axes = tuple[int | None, int | None]


def figure_of(
    result: Any, name: str | Address | None, axes: tuple[int, int] | None, at: Sequence[int] | None
) -> graph_objects.Figure:
    title = "" if name is None else str(name)
    if isinstance(result, np.ndarray):
        grid = arrays.with_fill(arrays.as_grid(result))
    elif name is None:
        raise OnnxscopeError("Name the tensor to show: heatmap(result, name).")
    elif isinstance(result, dict):
        if title not in result:
            raise OnnxscopeError(f"There is no {title!r} among {list(result)[:10]}.")
        grid = arrays.with_fill(arrays.as_grid(result[title]))
    else:
        subject = Subject([result])
        for feature in subject.features.values():
            if (figure := feature.heatmap(title, axes, at)) is not None:
                return figure
        grid = subject.grid(title)
    chosen, index = choose_slice(grid, axes, at)
    figure = graph_objects.Figure(heatmap_traces(grid, chosen, index))
    figure.update_layout(
        title={"text": f"{html.escape(title, quote=False)}{slice_text(chosen, index)}"},
        **PLAIN_LAYOUT,
        showlegend=False,
        xaxis=axis_layout(grid.array, chosen[1]),
        yaxis=axis_layout(grid.array, chosen[0], reverse=True),
    )
    return figure


def choose_slice(
    grid: arrays.Grid, axes: tuple[int, int] | None, at: Sequence[int] | None
) -> tuple[Axes, list[int]]:
    """The axes to show and a full index, from `heatmap`'s arguments."""
    array = grid.array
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
        return chosen, arrays.summarize(grid)["extreme"]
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
    grid: arrays.Grid,
    axes: Axes,
    index: Sequence[int],
    *,
    guide: arrays.Array | None = None,
    **style: Any,
) -> list[Any]:
    """A slice's heatmap, its fills in gray, and markers on its NaN and Inf.

    Where it is reduced, `guide` picks the elements. `style` overrides the heatmap's own.
    """
    cut = arrays.plane(grid.array, *axes, index)
    whole = (0, cut.shape[0], 0, cut.shape[1])
    if guide is None:
        tile = arrays.tile(cut, whole, MOST_CELLS, fill=grid.fill)
    else:
        tile = arrays.guided_tile(cut, arrays.plane(guide, *axes, index), whole, MOST_CELLS)
    values = arrays.as_numbers(tile.values)
    bad, fills = ~np.isfinite(values), arrays.is_fill(values, grid.fill)
    scaled = ~(bad | fills)
    signed = scaled.any() and values[scaled].min() < 0 < values[scaled].max()
    places = {axes[0]: "%{customdata[0]}", axes[1]: "%{customdata[1]}"}
    element = shape_text(places.get(axis, at) for axis, at in enumerate(index))
    down, across = tile.steps
    blocks = {"x0": (across - 1) / 2, "dx": across, "y0": (down - 1) / 2, "dy": down}
    cells = graph_objects.Heatmap(
        z=values if scaled.all() else np.where(scaled, values, np.nan),
        text=None if scaled.all() else values.astype(str),
        customdata=np.stack([tile.rows, tile.columns], axis=-1).astype(np.int32),
        hovertemplate=f"{element} = %{{{'z' if scaled.all() else 'text'}}}<extra></extra>",
        colorscale="PuOr_r" if signed else "Viridis",
        zmid=0 if signed else None,
        **blocks,
    ).update(style)
    traces = [cells]
    # Only the cells answer a hover. A marker would answer for its neighbors too.
    if fills.any():
        traces.append(
            graph_objects.Heatmap(
                z=np.where(fills, 1, np.nan),
                colorscale=[_FILL, _FILL],
                showscale=False,
                hoverinfo="skip",
                name="mask fill",
                **blocks,
            )
        )
    if bad.any():
        traces.append(
            graph_objects.Scatter(
                x=tile.columns[bad],
                y=tile.rows[bad],
                hoverinfo="skip",
                mode="markers",
                marker={"symbol": "x", "color": _BAD, "size": 9 if bad.sum() < 200 else 4},
                name="NaN or Inf",
            )
        )
    return traces
