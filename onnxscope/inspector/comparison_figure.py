"""The figure that `heatmap` gives for a comparison: value, reference and difference."""

import html
from collections.abc import Sequence

import numpy as np
from plotly import graph_objects
from plotly.subplots import make_subplots

from onnxscope.comparison import Comparison, extent_text
from onnxscope.inspector import arrays
from onnxscope.inspector.figures import (
    PLAIN_LAYOUT,
    Axes,
    axis_layout,
    choose_slice,
    heatmap_traces,
    slice_text,
)
from onnxscope.verification import masked_tensors


def comparison_figure(
    comparison: Comparison, key: str, axes: tuple[int, int] | None, at: Sequence[int] | None
) -> graph_objects.Figure:
    """The three zoom together. By default they show the slice with the worst element, ringed."""
    address = comparison.graph.address(key)
    found = comparison.tensors[str(address)]
    panels = {
        name: arrays.with_fill(
            arrays.as_grid(side), lambda: address.id in masked_tensors(comparison.graph)
        )
        for name, side in zip(("value", "reference"), comparison.values(key), strict=True)
    }
    value, reference, guide = panels["value"].array, panels["reference"].array, None
    is_linked = value.shape == reference.shape
    if is_linked and not arrays.is_text(value):
        is_tensor = comparison.run.type(key).kind == "tensor"
        guide = comparison.error(key) if is_tensor else value - reference
        panels["difference"] = arrays.Grid(guide)
    slices = {name: choose_slice(grid, axes, at) for name, grid in panels.items()}
    worst = found.worst_index if len(found.worst_index or ()) == value.ndim else None
    if is_linked:
        chosen, index = slices["difference"]
        slices = dict.fromkeys(panels, (chosen, list(worst) if worst and at is None else index))
    titles = [name if is_linked else f"{name}{slice_text(*slices[name])}" for name in panels]
    figure = make_subplots(cols=len(panels), subplot_titles=titles, horizontal_spacing=0.09)
    for column, (name, grid) in enumerate(panels.items(), start=1):
        array, (chosen, index) = grid.array, slices[name]
        scale = "coloraxis2" if name == "difference" else "coloraxis"
        for trace in heatmap_traces(grid, chosen, index, guide=guide, coloraxis=scale, name=name):
            figure.add_trace(trace, row=1, col=column)
        across, down = axis_layout(array, chosen[1]), axis_layout(array, chosen[0], reverse=True)
        if column > 1 and is_linked:
            across, down = {**across, "matches": "x"}, {**down, "matches": "y", "title": None}
        figure.update_xaxes(across, row=1, col=column)
        figure.update_yaxes(down, row=1, col=column)
    if worst and is_linked and (ring := _ring(worst, *slices["difference"])):
        figure.add_trace(ring, row=1, col=len(panels))
    where = slice_text(*slices["value"]) if is_linked else ""
    return figure.update_layout(
        title={
            "text": html.escape(f"{key}{where} {extent_text(found)}", quote=False),
            "font": {"size": 14},
        },
        **PLAIN_LAYOUT,
        showlegend=False,
        coloraxis=_color_axis(figure, "coloraxis", x=0.64 if is_linked else 1.0),
        coloraxis2=_color_axis(figure, "coloraxis2", x=1.0),
    )


def _color_axis(figure: graph_objects.Figure, name: str, *, x: float) -> dict[str, object]:
    cells = [np.ravel(t.z) for t in figure.data if getattr(t, "coloraxis", None) == name]
    shown = np.concatenate([np.zeros(0), *cells])
    shown = shown[np.isfinite(shown)]
    low, high = (float(shown.min()), float(shown.max())) if shown.size else (0.0, 0.0)
    bar = {"x": x, "thickness": 10, "xpad": 4, "exponentformat": "e"}
    if name == "coloraxis" and not low < 0 < high:
        return {"colorscale": "Viridis", "cmin": low, "cmax": high, "colorbar": bar}
    reach = max(-low, high) or 1.0
    return {"colorscale": "PuOr_r", "cmin": -reach, "cmid": 0, "cmax": reach, "colorbar": bar}


def _ring(worst: Sequence[int], axes: Axes, index: Sequence[int]) -> graph_objects.Scatter | None:
    if any(at != index[axis] for axis, at in enumerate(worst) if axis not in axes):
        return None
    y, x = (0 if axis is None else worst[axis] for axis in axes)
    marker = {"symbol": "circle-open", "size": 16, "color": "black", "line": {"width": 1.5}}
    return graph_objects.Scatter(
        x=[x], y=[y], mode="markers", marker=marker, hoverinfo="skip", name="worst element"
    )
