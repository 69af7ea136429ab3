"""The inspector's views that fit a tensor, as plain plotly figures."""

import html
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from plotly import graph_objects
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots
from plotly.utils import image_array_to_data_uri

from onnxscope.display import join_words, number_text, shape_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Address
from onnxscope.inspector import arrays
from onnxscope.inspector.channels import channel_figures, planes
from onnxscope.inspector.figures import PLAIN_LAYOUT, choose_slice, figure_of
from onnxscope.inspector.meanings import Meaning, Naming, by_shape
from onnxscope.inspector.rankings import top_classes
from onnxscope.inspector.subject import COMPARED, DIFFERENCE, Subject
from onnxscope.inspector.tree_paths import TreePaths

_COLORS = ("#2563eb", "#f08a24", "#d92d3a")
_MAGENTA = (255, 0, 200)
_LONGEST_SIDE, _MOST_GRID_PIXELS, _MOST_POINTS = 640, 250_000, 4000
_TOP_MARGINS, _BAR_HEIGHT = 120, 24
_MOST_NUMBERED = 64  # More tiles are too small for a number. Hovering gives it.
_NUMBER_STYLE: dict[str, Any] = {
    "showarrow": False,
    "xanchor": "left",
    "yanchor": "top",
    "font": {"size": 10, "color": "white"},
    "bgcolor": "rgba(0, 0, 0, 0.45)",
}
_SORTS = ("index", "energy", "error")


@dataclass(frozen=True, slots=True)
class _Shown:
    """`sides` has the value; in a comparison, also its reference and their difference."""

    key: str
    sides: dict[str, arrays.Grid]
    meaning: Meaning
    subject: Subject | None
    at: Sequence[int] | None
    bgr: bool
    sort: str | None

    @property
    def value(self) -> arrays.Grid:
        return self.sides["value"]

    @property
    def values(self) -> dict[str, arrays.Grid]:
        return {name: grid for name, grid in self.sides.items() if name != DIFFERENCE}

    def index(self, axes: Sequence[int], default: Sequence[int] | None = None) -> list[int]:
        """A whole index, from `at`. Without that it is the slice of the worst or oddest element."""
        shape = self.value.array.shape
        others = [axis for axis in range(len(shape)) if axis not in axes]
        if self.at is None:
            leader = self.sides.get(DIFFERENCE, self.value)
            return list(default or arrays.summarize(leader).get("extreme") or [0] * len(shape))
        given = dict(zip(others, self.at, strict=False))
        if len(self.at) != len(others) or not all(-shape[a] <= given[a] < shape[a] for a in given):
            raise OnnxscopeError(
                f"`at` needs an index within each of the axes {others} of {shape_text(shape)}."
            )
        return [given.get(axis, 0) % size for axis, size in enumerate(shape)]


def fitted_figure(
    result: Any,
    name: str | Address | None,
    view: str | None,
    at: Sequence[int] | None,
    naming: Naming,
    *,
    bgr: bool,
    sort: str | None,
) -> Figure:
    key, subject = "" if name is None else str(name), None
    if isinstance(result, np.ndarray | dict) or name is None:
        if not isinstance(result, np.ndarray) and not (isinstance(result, dict) and key in result):
            raise OnnxscopeError("Name a tensor of the result: plot(result, name).")
        value = result if isinstance(result, np.ndarray) else result[key]
        sides = {"value": arrays.with_fill(arrays.as_grid(value))}
        meaning = by_shape(sides["value"].array)
    else:
        subject = Subject([result, naming])
        sides = _sides(subject, key)
        meaning = subject.meanings.of(key, subject.grid(key), subject.run)
    shown = _Shown(key, sides, meaning, subject, at, bgr, sort)
    fitting = [kind for kind, (needs, _) in _VIEWS.items() if needs in meaning]
    view = view or meaning.get("best", "heatmap")
    if view == "heatmap":
        return _with_tokens(figure_of(result, name, None, at), shown)
    if view not in fitting:
        shape, names = shape_text(shown.value.array.shape), map(repr, [*fitting, "heatmap"])
        raise OnnxscopeError(
            f"This {shape} tensor has no view {view!r}. It has {join_words(names)}."
        )
    figure, where = _VIEWS[view][1](shown)
    return figure.update_layout(title={"text": _text(key + where)}, **PLAIN_LAYOUT)


def _sides(subject: Subject, key: str) -> dict[str, arrays.Grid]:
    own = subject.grid(key)
    try:
        value, reference = (subject.grid(key, source) for source in COMPARED)
    except OnnxscopeError:  # It was not compared.
        return {"value": own}
    if value.array.shape != reference.array.shape:
        shapes = f"{shape_text(value.array.shape)}, not {shape_text(reference.array.shape)}"
        raise OnnxscopeError(f"{key!r} has shape {shapes}. `heatmap` can show the two.")
    sides = {"value": value, "reference": reference}
    is_plain = not (value.labels or value.length or arrays.is_text(value.array))
    return sides | ({DIFFERENCE: subject.grid(key, DIFFERENCE)} if is_plain else {})


def _text(text: object) -> str:
    """plotly reads tags in its text."""
    return html.escape(str(text), quote=False)


def _slice_text(axes: Sequence[int], index: Sequence[int]) -> str:
    return shape_text(":" if axis in axes else at for axis, at in enumerate(index))


def _panels(shown: _Shown) -> Figure:
    titles = list(shown.sides) if len(shown.sides) > 1 else None
    return make_subplots(cols=len(shown.sides), subplot_titles=titles, horizontal_spacing=0.04)


def _with_square_pixels(figure: Figure, panels: int) -> Figure:
    for column in range(1, panels + 1):
        hidden = {"visible": False, "constrain": "domain"}
        anchor = "x" if column == 1 else f"x{column}"
        figure.update_xaxes(hidden, col=column)
        figure.update_yaxes(hidden, autorange="reversed", scaleanchor=anchor, col=column)
    return figure


def _image(shown: _Shown) -> tuple[Figure, str]:
    axes = shown.meaning["image"]
    index, figure = shown.index(axes), _panels(shown)
    cubes = {
        name: planes(grid, axes, index, _LONGEST_SIDE, is_photo=name != DIFFERENCE)["values"]
        for name, grid in shown.sides.items()
    }
    count = len(cubes["value"])
    black, white = _levels(np.stack([cubes[name][:3] for name in shown.values]), count)
    order = [0, 0, 0] if count == 1 else [2, 1, 0] if shown.bgr else [0, 1, 2]
    for column, (name, cube) in enumerate(cubes.items(), start=1):
        if name == DIFFERENCE:
            worst = np.take_along_axis(cube, np.abs(cube).argmax(axis=0)[None], 0)[0]
            trace = graph_objects.Heatmap(z=worst, colorscale="PuOr_r", zmid=0, name=name)
        else:
            pixels = np.moveaxis(cube[order].astype(np.float64), 0, -1)
            colors = 255 * (pixels - black) / (white - black)
            colors[~np.isfinite(pixels).all(axis=-1)] = _MAGENTA
            # plotly draws a PNG at once, and an array one pixel at a time.
            png = image_array_to_data_uri(colors.round().astype(np.uint8))
            trace = graph_objects.Image(source=png, name=name)
        figure.add_trace(trace, row=1, col=column)
    return _with_square_pixels(figure, len(cubes)), _slice_text(axes, index)


def _levels(numbers: arrays.Array, channels: int) -> tuple[float, float]:
    """The values of black and white. web/values/image.js has the same rule, with its reasons."""
    finite = numbers[np.isfinite(numbers)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    usual = 1 if high <= 1 else 255
    if (low >= 0 and usual / (8 if channels > 1 else 2) < high <= usual) or low == high == 0:
        return 0, usual
    return (low, high) if low < high else (min(0, low), max(0, high))


def _grid(shown: _Shown) -> tuple[Figure, str]:
    axes, noun = shown.meaning["grid"]["axes"], shown.meaning["grid"]["noun"]
    sorts = _SORTS if DIFFERENCE in shown.sides else _SORTS[:-1]
    sort = shown.sort or ("error" if DIFFERENCE in shown.sides else "index")
    if sort not in sorts:
        raise OnnxscopeError(f"`sort` is one of {list(sorts)} here, not {sort!r}.")
    index, figure = shown.index(axes), _panels(shown)
    side = max(8, math.isqrt(_MOST_GRID_PIXELS // shown.value.array.shape[axes[0]]))
    guide = shown.sides.get(DIFFERENCE)
    found = {
        n: planes(grid, axes, index, side, is_photo=False, guide=guide)
        for n, grid in shown.sides.items()
    }
    count, height, width = found["value"]["shape"]
    energy = found[DIFFERENCE if sort == "error" else "value"]["energy"]
    order = np.argsort(np.where(np.isnan(energy), -np.inf, -energy), kind="stable")
    order = np.arange(count) if sort == "index" else order
    wide = 2 if len(found) == 1 else 1
    down = max(1, round(math.sqrt(count * width / height / wide)))
    across, gap = -(-count // min(down, count)), max(1, width // 12)
    down = -(-count // across)

    def tiled(cube: arrays.Array) -> arrays.Array:
        padding = ((0, down * across - count), (0, gap), (0, gap))
        tiles = np.pad(cube, padding, constant_values=np.nan).reshape(
            down, across, height + gap, -1
        )
        return tiles.transpose(0, 2, 1, 3).reshape(down * (height + gap), -1)

    numbers = tiled(np.broadcast_to(order[:, None, None], (count, height, width)).astype("f4"))
    for column, (name, cubes) in enumerate(found.items(), start=1):
        z = tiled(cubes["values"][order].astype(np.float32))
        figure.add_heatmap(
            z=np.where(np.isfinite(z) & ~arrays.is_fill(z, shown.sides[name].fill), z, np.nan),
            customdata=numbers,
            hovertemplate=f"{noun} %{{customdata}}: %{{z}}<extra></extra>",
            hoverongaps=False,
            coloraxis="coloraxis2" if name == DIFFERENCE else "coloraxis",
            name=name,
            row=1,
            col=column,
        )
        if (spoiled := np.flatnonzero(~np.isfinite(cubes["energy"][order]))).size:
            x = spoiled % across * (width + gap) + (width - 1) / 2
            y = spoiled // across * (height + gap) + (height - 1) / 2
            figure.add_trace(_bad_markers(x, y), row=1, col=column)
    for at, channel in enumerate(order.tolist() if count <= _MOST_NUMBERED else ()):
        corner = {"x": at % across * (width + gap) - 0.5, "y": at // across * (height + gap) - 0.5}
        figure.add_annotation(text=str(channel), **corner, **_NUMBER_STYLE)
    beside = {"x": -0.08} if DIFFERENCE in found else {}
    figure.update_layout(
        coloraxis={"colorscale": "Viridis", "colorbar": {**beside, "thickness": 10}},
        coloraxis2={"colorscale": "PuOr_r", "cmid": 0, "colorbar": {"thickness": 10}},
    )
    where = f"{_slice_text(axes, index)}: {noun}s by {sort}"
    return _with_square_pixels(figure, len(found)), where


def _bad_markers(x: Any, y: Any) -> graph_objects.Scatter:
    marker = {"symbol": "x", "color": _COLORS[2], "size": 9}
    return graph_objects.Scatter(
        x=x, y=y, mode="markers", marker=marker, name="NaN or Inf", showlegend=False
    )


def _line(shown: _Shown) -> tuple[Figure, str]:
    axis = shown.meaning["line"]
    index, has_difference = shown.index([axis]), DIFFERENCE in shown.sides
    figure = make_subplots(rows=1 + has_difference, shared_xaxes=True, vertical_spacing=0.05)
    cuts = {name: arrays.plane(g.array, None, axis, index) for name, g in shown.sides.items()}
    whole, most = (0, 1, 0, cuts["value"].size), (1, _MOST_POINTS)
    for color, (name, cut) in zip(_COLORS, cuts.items(), strict=False):
        fill = shown.sides[name].fill
        if has_difference:
            tile = arrays.guided_tile(cut, cuts[DIFFERENCE], whole, most)
        else:
            tile = arrays.tile(cut, whole, most, fill=fill)
        x, y, row = tile.columns[0], arrays.as_numbers(tile.values[0]), 1 + (name == DIFFERENCE)
        bad = ~np.isfinite(y)
        drawn = np.where(bad | arrays.is_fill(y, fill), np.nan, y)
        line = {"width": 1, "color": color}
        figure.add_scatter(x=x, y=drawn, mode="lines", line=line, name=name, row=row, col=1)
        if bad.any():
            figure.add_trace(_bad_markers(x[bad], np.zeros(bad.sum())), row=row, col=1)
    figure.update_xaxes(title=f"axis {axis}", row=1 + has_difference)
    return figure, _slice_text([axis], index)


def _top(shown: _Shown) -> tuple[Figure, str]:
    assert shown.subject is not None
    shape = shown.value.array.shape
    last = len(shape) - 1
    start = [0] * len(shape)
    if shown.meaning["top"]["startsAtEnd"] and last:
        start[-2] = shape[-2] - 1
    index = shown.index([last], None if DIFFERENCE in shown.sides else start)
    names, why = shown.subject.meanings.class_names(shown.key, shown.value)
    if why and shown.subject.meanings.has_given_labels:
        raise OnnxscopeError(f"Cannot name the classes of {shown.key!r}: {why}.")
    ranking = top_classes([grid.array[tuple(index[:-1])] for grid in shown.values.values()], names)
    places, figure = list(range(len(ranking["classes"]))), Figure()
    # Bars of negative logits would be longest for the least likely class.
    has_shares = all(side["shares"] is not None for side in ranking["sides"])
    for color, name, side in zip(_COLORS, shown.values, ranking["sides"], strict=False):
        figure.add_bar(
            x=side["shares" if has_shares else "scores"],
            y=places,
            text=[
                f"score {score:.4g}" if has_shares else f"{score:.4g}" for score in side["scores"]
            ],
            orientation="h",
            name=name,
            marker_color=color,
        )
    if has_shares:
        figure.update_xaxes(title="softmax", tickformat="~%")
    labels = zip(ranking["names"] or [""] * len(places), ranking["classes"], strict=True)
    ticks = [_text(f"{name} ({at})" if name else at) for name, at in labels]
    figure.update_yaxes(tickvals=places, ticktext=ticks, autorange="reversed", ticksuffix=" ")
    figure.update_layout(height=_TOP_MARGINS + _BAR_HEIGHT * len(places) * len(figure.data))
    return figure, _slice_text([last], index)


def _channels(shown: _Shown) -> tuple[Figure, str]:
    axis, figure = shown.meaning["channelAxis"], _panels(shown)
    for column, grid in enumerate(shown.sides.values(), start=1):
        found = channel_figures(grid, axis)
        low, high, mean, std = (found[name] for name in ("min", "max", "mean", "std"))
        common = {"showlegend": column == 1, "marker_color": _COLORS[0], "row": 1, "col": column}
        figure.add_bar(base=low, y=high - low, name="min to max", opacity=0.25, **common)
        figure.add_scatter(
            y=mean, error_y={"array": std, "width": 0}, mode="markers", name="mean ± std", **common
        )
        if (bad := np.flatnonzero(found["bad"])).size:
            figure.add_trace(_bad_markers(bad, np.nan_to_num(mean[bad])), row=1, col=column)
    return figure.update_xaxes(title=f"axis {axis}"), " by channel"


def _table(columns: dict[str, Sequence[object]], widths: Sequence[int] | None = None) -> Figure:
    cells = [[_text(cell) for cell in column] for column in columns.values()]
    header = {"values": list(columns), "align": "left"}
    body = {"values": cells, "align": "left"}
    return Figure(graph_objects.Table(header=header, cells=body, columnwidth=widths))


def _tokens(shown: _Shown) -> tuple[Figure, str]:
    assert shown.subject is not None
    columns: dict[str, Sequence[object]] = {
        "index": [shape_text(index) for index in np.ndindex(shown.value.array.shape)]
    }
    for name, grid in shown.values.items():
        ids, prefix = grid.array.ravel().tolist(), "" if name == "value" else f"{name} "
        columns[f"{prefix}id"] = ids
        columns[f"{prefix}token"] = [shown.subject.meanings.token_text(id) for id in ids]
    return _table(columns), ""


def _trees(shown: _Shown) -> tuple[Figure, str]:
    assert shown.subject is not None
    rank = shown.value.array.ndim
    row = shown.index(range(1, rank), None if DIFFERENCE in shown.sides else [0] * rank)[0]
    trees = TreePaths(shown.subject).of(shown.key, row, "reference" in shown.sides)["trees"]
    columns: dict[str, Sequence[object]] = {"tree": [paths[0]["tree"] for paths in trees]}
    for side, prefix in enumerate(("", "reference ")[: len(shown.values)]):
        columns[f"{prefix}leaf"] = [paths[side]["leaf"] for paths in trees]
        columns[f"{prefix}path"] = [
            ", ".join(f"x[{s['feature']}] {s['value']} {s['test']}" for s in paths[side]["steps"])
            for paths in trees
        ]
    return _table(columns, [1, *[3, 10] * len(shown.values)]), f", row {number_text(row)}"


def _with_tokens(figure: Figure, shown: _Shown) -> Figure:
    """Name the heatmap's axes that run along tokens."""
    subject, named = shown.subject, shown.meaning.get("tokenAxes", ())
    if subject is None or not named:
        return figure
    axes, index = choose_slice(shown.sides.get(DIFFERENCE, shown.value), None, shown.at)
    batch = shown.value.array.shape[0]
    for entry in () if batch > 1 and 0 in axes else named:
        if entry["axis"] in axes:
            ids = subject.grid(entry["ids"]).array
            fed = ids[index[0] % batch * len(ids) // batch].tolist()
            update = figure.update_yaxes if entry["axis"] == axes[0] else figure.update_xaxes
            update(
                tickvals=list(range(entry["start"], entry["start"] + len(fed))),
                ticktext=[_text(subject.meanings.token_text(id)) for id in fed],
            )
    return figure


# For each view, what a tensor's meaning must have, and the figure with the rest of its title.
_VIEWS: dict[str, tuple[str, Callable[[_Shown], tuple[Figure, str]]]] = {
    "image": ("image", _image),
    "grid": ("grid", _grid),
    "line": ("line", _line),
    "top": ("top", _top),
    "tokens": ("tokens", _tokens),
    "trees": ("trees", _trees),
    "channels": ("channelAxis", _channels),
}
