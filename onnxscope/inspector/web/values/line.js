// A vector or a waveform, as a line. Zooming fetches more detail.

import { h, replace } from "../dom.js";
import { exactText, indexText } from "../format.js";
import { onSingleClick, plot, removePlot, themeColor } from "./plotly.js";
import { isFill } from "./slices.js";

const MOST_POINTS = 4000;
const MOST_MARKED = 64;
const COLORS = ["accent", "hot", "error"];

/**
 * @param {ValueView} view
 * @param {Side[]} sides
 */
export async function line(element, view, sides = [{ source: "value" }], guide = undefined) {
  const { app, summary } = view;
  const axis = summary.meaning.line;
  const size = summary.shape[axis];
  // These are the heatmap's axes, so a page's reduced pictures serve the line too.
  const rows = view.columns === axis ? view.rows : null;
  const row = view.index[rows] ?? 0;
  const [target, note] = [h("div.plot"), h("div.map-note")];
  element.append(h("div.heatmaps", {}, h("div.map", {}, target), note));
  view.onRemove(() => removePlot(target));
  const hasDifference = sides.some(({ diverging }) => diverging);
  let turn = 0;

  /** @param {Tile} tile */
  const tracesOf = (tile, at) => {
    const { title, diverging } = sides[at];
    const numbers = Array.from(tile.values, Number);
    const x = Array.from(tile.columns);
    const isDrawn = (y) => Number.isFinite(y) && (diverging || !isFill(y, summary.fill));
    const indices = x.map((column) => view.index.with(axis, column));
    const texts = indices.map(
      (index, place) =>
        `${title ?? ""}${indexText(index)} = ${exactText(tile.values[place], summary.dtype)}`,
    );
    const common = { x, customdata: indices, hovertext: texts, hoverinfo: "text" };
    const yaxis = diverging ? "y2" : "y";
    const drawn = {
      ...common,
      yaxis,
      name: title,
      mode: x.length <= MOST_MARKED ? "lines+markers" : "lines",
      y: numbers.map((y) => (isDrawn(y) ? y : null)),
      line: { width: 1, color: themeColor(app, COLORS[at]) },
      marker: { size: 4 },
      opacity: at === 1 ? 0.7 : 1,
    };
    const bad = {
      ...common,
      yaxis,
      showlegend: false,
      mode: "markers",
      y: numbers.map((y) => (Number.isFinite(y) ? null : 0)),
      marker: { symbol: "x", size: 9, color: themeColor(app, "error") },
    };
    return numbers.every(Number.isFinite) ? [drawn] : [drawn, bad];
  };

  async function draw() {
    const mine = ++turn;
    const zoomed = view.columns === axis && view.zoom.window?.slice(2);
    const [left, right] = zoomed || [0, size];
    const window = [row, row + 1, left, right];
    const wanted = { ...view, rows, columns: axis, window, most: [1, MOST_POINTS], guide };
    const tiles = await Promise.all(
      sides.map(({ source }) => app.values.tile({ ...wanted, source })),
    );
    if (mine !== turn) return;
    const [down, across] = tiles[0].steps;
    if (down > 1) throw new Error("The page has only a heatmap of this value.");
    const notes = [
      across > 1 && `each point: the ${guide ? `largest ${guide}` : "most extreme"} of ${across}`,
      tiles[0].isPicture && "reduced to fit the page; a larger --budget keeps more",
      right - left < size ? "double-click to zoom out" : "drag to zoom",
    ];
    replace(note, notes.filter(Boolean).join(" · "));
    const vertical = { fixedrange: true, exponentformat: "e" };
    await plot(app, target, tiles.flatMap(tracesOf), {
      margin: { l: 48, r: 12, t: sides[0].title ? 26 : 12, b: 34 },
      showlegend: Boolean(sides[0].title),
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      xaxis: {
        title: { text: `axis ${axis}`, standoff: 4 },
        range: [left - 0.5, right - 0.5],
        anchor: hasDifference ? "y2" : "y",
      },
      yaxis: { ...vertical, domain: [hasDifference ? 0.38 : 0, 1] },
      ...(hasDifference && {
        yaxis2: {
          ...vertical,
          domain: [0, 0.3],
          zeroline: false,
          gridcolor: themeColor(app, "line"),
        },
      }),
      config: { doubleClick: false },
    });
  }

  const zoom = (columns) => {
    view.zoom.window = columns && [0, summary.shape[view.rows] ?? 1, ...columns];
    app.attempt(draw);
  };
  await draw();
  target.on?.("plotly_doubleclick", () => zoom(undefined));
  target.on?.("plotly_relayout", (change) => {
    if (!("xaxis.range[0]" in change)) return;
    const left = Math.min(size - 1, Math.max(0, Math.floor(change["xaxis.range[0]"])));
    zoom([left, Math.max(left + 1, Math.min(size, Math.ceil(change["xaxis.range[1]"]) + 1))]);
  });
  if (target.on) onSingleClick(view, target, (index) => view.pick(index));
}
