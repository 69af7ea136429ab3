// A heatmap of one slice. Zooming fetches the window in more detail.

import { h } from "../dom.js";
import { indexText } from "../format.js";
import { valueText } from "../panels/operands.js";
import { plot, plotText, removePlot, themeColor } from "./plotly.js";

const PIXELS_PER_CELL = 2.5;
const FEWEST_CELLS = 32;
const NARROW_PIXELS = 330;
const MOST_LABELLED_CELLS = 160;
// Both are safe for colour-blind readers: viridis, and blue to orange through the background.
const diverging = (isDark) =>
  (isDark
    ? ["#9ecbff", "#3b76c4", "#22262e", "#bd6a1c", "#ffc887"]
    : ["#17468f", "#6aa3d8", "#f6f6f4", "#f0a24e", "#9c4400"]
  ).map((color, at) => [at / 4, color]);

/** The rows and columns of a slice. */
export function sliceSize({ summary, rows, columns }) {
  return [summary.shape[rows] ?? 1, summary.shape[columns] ?? 1];
}

/** The whole index of a slice's cell. */
export function elementAt({ index, rows, columns }, row, column) {
  return index.map((at, axis) => (axis === rows ? row : axis === columns ? column : at));
}

export class Heatmap {
  element = h("div.plot");
  /** @type {any} The tile that is drawn. */
  tile = null;
  window = [];
  #turn = 0;
  #isListening = false;

  /**
   * `view` is what a value view is given. `range` fixes the ends of the colour scale, and
   * `onZoom` gets each window that the user chooses, to pass to the `show` of other heatmaps.
   * @param {App} app
   * @param {{source?: string, title?: string, diverging?: boolean, range?: number[], onZoom?: (window: number[]) => void}} options
   */
  constructor(app, view, options = {}) {
    this.app = app;
    this.view = view;
    this.options = options;
    const [height, width] = sliceSize(view);
    this.whole = [0, height, 0, width];
    // More room can show more detail, and less room must not drop a cell.
    this.resizing = new ResizeObserver(() => {
      const isOutdated = this.tile && String(this.#steps()) !== String(this.tile.steps);
      if (isOutdated && this.element.clientWidth) app.attempt(() => this.show(this.window));
    });
    this.resizing.observe(this.element);
  }

  /** Draws a window (top, bottom, left, right), or the whole slice. */
  async show(window = this.whole) {
    const turn = ++this.#turn;
    const { app, view, element } = this;
    const most = this.#mostCells();
    const source = this.options.source ?? "value";
    const [tile, summary] = await Promise.all([
      app.values.tile({ ...view, source, window, most }),
      app.values.summary({ ...view, source }),
    ]);
    if (turn !== this.#turn) return;
    Object.assign(this, { window, tile });
    await plot(app, element, this.#traces(summary.dtype), this.#layout());
    if (this.#isListening || !element.on) return;
    this.#isListening = true;
    element.on("plotly_relayout", (change) =>
      "xaxis.range[0]" in change || "yaxis.range[0]" in change ? this.#zoomed() : null,
    );
    element.on("plotly_doubleclick", () => this.#choose(this.whole));
    element.on(
      "plotly_click",
      ({ points: [point] }) => point.customdata && view.pick(point.customdata),
    );
  }

  remove() {
    this.#turn++;
    this.resizing.disconnect();
    removePlot(this.element);
  }

  #mostCells() {
    const room = [this.element.clientHeight - 50, this.element.clientWidth - 120];
    return room.map((pixels) => Math.max(FEWEST_CELLS, Math.floor(pixels / PIXELS_PER_CELL)));
  }

  #steps() {
    const [top, bottom, left, right] = this.window;
    const [rows, columns] = this.#mostCells();
    return [Math.ceil((bottom - top) / rows), Math.ceil((right - left) / columns)];
  }

  #zoomed() {
    const { xaxis, yaxis } = this.element.layout;
    const bounds = (range, size) => {
      const start = Math.min(size - 1, Math.max(0, Math.round(Math.min(...range))));
      return [start, Math.max(start + 1, Math.min(size, Math.round(Math.max(...range)) + 1))];
    };
    this.#choose([...bounds(yaxis.range, this.whole[1]), ...bounds(xaxis.range, this.whole[3])]);
  }

  #choose(window) {
    this.app.attempt(() => this.show(window));
    this.options.onZoom?.(window);
  }

  #traces(dtype) {
    const { app, view, tile, window, options } = this;
    const [height, width] = tile.shape;
    const [down, across] = tile.steps;
    const numbers = Array.from(tile.values, Number);
    const indices = numbers.map((_, at) => elementAt(view, tile.rows[at], tile.columns[at]));
    const hover = indices.map(
      (index, at) => `${indexText(index)} = ${valueText(tile.values[at], dtype, 7)}`,
    );
    const grid = (flat) =>
      Array.from({ length: height }, (_, row) => flat.slice(row * width, (row + 1) * width));
    const finite = numbers.filter(Number.isFinite);
    const seen = [
      finite.reduce((a, b) => Math.min(a, b), Infinity),
      finite.reduce((a, b) => Math.max(a, b), -Infinity),
    ];
    const [low, high] = options.range ?? (finite.length ? seen : [0, 0]);
    const isSigned = options.diverging ?? (low < 0 && high > 0);
    const reach = Math.max(-low, high) || 1;
    const isLabelled =
      down * across === 1 &&
      numbers.length <= MOST_LABELLED_CELLS &&
      this.element.clientWidth / width > 60 &&
      height <= 12;
    const cells = {
      type: "heatmap",
      z: grid(numbers.map((value) => (Number.isFinite(value) ? value : null))),
      x: Array.from({ length: width + 1 }, (_, at) => window[2] + at * across - 0.5),
      y: Array.from({ length: height + 1 }, (_, at) => window[0] + at * down - 0.5),
      customdata: grid(indices),
      hovertext: grid(hover),
      hoverinfo: "text",
      hoverongaps: false,
      colorscale: isSigned ? diverging(app.isDark) : "Viridis",
      zmin: isSigned ? -reach : low === high ? Math.min(0, low) : low,
      zmax: isSigned ? reach : low === high ? Math.max(0, high) || (low ? 0 : 1) : high,
      colorbar: { thickness: 10, outlinewidth: 0, xpad: 4, ypad: 0, exponentformat: "e" },
      ...(isLabelled && {
        xgap: 1,
        ygap: 1,
        texttemplate: "%{text}",
        text: grid(
          numbers.map((v, at) => (Number.isFinite(v) ? valueText(tile.values[at], dtype, 3) : "")),
        ),
      }),
    };
    const bad = [...numbers.keys()].filter((at) => !Number.isFinite(numbers[at]));
    const markers = {
      type: "scatter",
      mode: "markers",
      x: bad.map((at) => tile.columns[at]),
      y: bad.map((at) => tile.rows[at]),
      customdata: bad.map((at) => indices[at]),
      hovertext: bad.map((at) => hover[at]),
      hoverinfo: "text",
      cliponaxis: false,
      marker: { symbol: "x", size: bad.length < 300 ? 10 : 4, color: themeColor(app, "error") },
    };
    // Thousands of markers are slow to draw; the red background then shows through the gaps.
    this.hasManyBad = bad.length > 2000;
    return bad.length && !this.hasManyBad
      ? [cells, markers]
      : [{ ...cells, hoverongaps: this.hasManyBad }];
  }

  #layout() {
    const { app, view, tile, options } = this;
    const [top, bottom, left, right] = this.window;
    const axis = (number, start, end) => ({
      visible: number !== null,
      title: { text: `axis ${number}`, standoff: 4 },
      showgrid: false,
      ...(end - start <= 12 && { dtick: 1 }),
      ...(view.summary.labels &&
        number === view.summary.shape.length - 1 &&
        end - start <= 60 && {
          tickvals: [...view.summary.labels.keys()],
          ticktext: view.summary.labels.map(plotText),
        }),
    });
    const [down, across] = tile.steps;
    const block = `${down}×${across}`;
    const isNarrow = this.element.clientWidth < NARROW_PIXELS;
    const isZoomed = this.window.some((side, at) => side !== this.whole[at]);
    const notes = [
      options.title && `<b>${plotText(options.title)}</b>`,
      down * across > 1 &&
        (isNarrow ? `extremes of ${block}` : `each cell: the most extreme of ${block}`),
      down * across > 1 && !isZoomed && !options.title && "drag to zoom",
      isZoomed && !options.title && "double-click to zoom out",
    ];
    return {
      margin: { l: 44, r: 12, t: 22, b: 34 },
      title: {
        text: notes.filter(Boolean).join(" · "),
        font: { size: 11 },
        x: isNarrow ? 0.03 : 0,
        xref: isNarrow ? "container" : "paper",
        y: 1,
        yanchor: "top",
        pad: { t: 6 },
      },
      plot_bgcolor: this.hasManyBad ? themeColor(app, "error") : "rgba(0,0,0,0)",
      xaxis: { ...axis(view.columns, left, right), range: [left - 0.5, right - 0.5] },
      yaxis: { ...axis(view.rows, top, bottom), range: [bottom - 0.5, top - 0.5] },
      shapes: this.#outline(),
      config: { doubleClick: false },
    };
  }

  /** A frame around the element in focus, large enough to be seen. */
  #outline() {
    const { view } = this;
    if (!view.element) return [];
    const [y, x] = [view.element[view.rows] ?? 0, view.element[view.columns] ?? 0];
    if (String(elementAt(view, y, x)) !== String(view.element)) return [];
    const [top, bottom, left, right] = this.window;
    const dy = Math.max(0.5, (5 * (bottom - top)) / this.element.clientHeight);
    const dx = Math.max(0.5, (5 * (right - left)) / this.element.clientWidth);
    const line = { color: themeColor(this.app, "text"), width: 2.5 };
    return [{ type: "rect", x0: x - dx, x1: x + dx, y0: y - dy, y1: y + dy, line }];
  }
}
