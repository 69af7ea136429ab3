// Heatmaps of one slice, side by side and zoomed together. Zooming fetches more detail.

import { h, replace } from "../dom.js";
import { cellLayout, cellTraces } from "./cells.js";
import { onSingleClick, plot, removePlot } from "./plotly.js";
import { colorScale, legend } from "./scales.js";
import { isFill, wholeWindow } from "./slices.js";
import { axisNames } from "./tokens.js";

const PIXELS_PER_CELL = 2.5;
const FEWEST_CELLS = 32;
const MARGINS = { width: 52, height: 36 };

/**
 * Fills `element` with a map for each of `maps`. All share one color scale, except a `diverging`
 * one. Where they are reduced, each shows the elements at which the source `guide` is largest.
 * @param {HTMLElement} element
 * @param {ValueView} view
 * @param {Side[]} maps
 * @param {string} [guide]
 */
export function showHeatmaps(element, view, maps = [{ source: "value" }], guide = undefined) {
  const heatmaps = new Heatmaps(view, maps, guide);
  element.append(heatmaps.element);
  view.onRemove(() => heatmaps.remove());
  return heatmaps.show();
}

class Heatmaps {
  #note = h("div.map-note");
  #turn = 0;
  #contents = [];
  #fetchedSteps = "";
  #names = {};

  /** @param {ValueView} view */
  constructor(view, maps, guide) {
    this.view = view;
    this.guide = guide;
    this.maps = maps.map((map) => ({ ...map, head: h("div.map-head"), plot: h("div.plot") }));
    const row = this.maps.map(({ head, plot }) => h("div.map", {}, head, plot));
    this.element = h("div.heatmaps", {}, h("div.maps", {}, row), this.#note);
    // More room can show more detail, and less room must not drop a cell.
    this.resizing = new ResizeObserver(() => {
      const isOutdated = this.#contents.length && this.#steps() !== this.#fetchedSteps;
      if (isOutdated && this.element.clientWidth) view.app.attempt(() => this.show());
    });
    this.resizing.observe(this.maps[0].plot);
  }

  get #window() {
    return this.view.zoom.window ?? wholeWindow(this.view);
  }

  async show() {
    const turn = ++this.#turn;
    const { view, guide } = this;
    const { values } = view.app;
    const wanted = { ...view, guide, window: this.#window, most: this.#mostCells() };
    this.#fetchedSteps = this.#steps();
    const contents = await Promise.all(
      this.maps.map(async ({ source }) => {
        const named = { ...wanted, source };
        const [tile, summary] = await Promise.all([values.tile(named), values.summary(named)]);
        return { tile, summary };
      }),
    );
    this.#names = await axisNames(view);
    if (turn !== this.#turn) return;
    this.#contents = contents;
    await this.#draw();
  }

  remove() {
    this.#turn++;
    this.resizing.disconnect();
    for (const map of this.maps) removePlot(map.plot);
  }

  async #draw() {
    const { view, maps } = this;
    const { app } = view;
    const scaled = this.#contents.map(({ tile, summary }) =>
      Array.from(tile.values, Number).filter((v) => Number.isFinite(v) && !isFill(v, summary.fill)),
    );
    const shared = colorScale(app, scaled.filter((_, at) => !maps[at].diverging).flat());
    const room = this.#room();
    this.#explain();
    const draw = async (map, at) => {
      const scale = map.diverging ? colorScale(app, scaled[at], true) : shared;
      replace(map.head, map.title && h("b", {}, map.title), scaled[at].length > 0 && legend(scale));
      const traces = cellTraces(app, view, this.#contents[at], scale, room, this.#names);
      const layout = cellLayout(app, view, this.#window, room, {
        namesRows: at === 0,
        names: this.#names,
      });
      await plot(app, map.plot, traces, layout);
      this.#listen(map);
    };
    await Promise.all(maps.map(draw));
  }

  #explain() {
    const { steps, guide, isPicture } = this.#contents[0].tile;
    const hasFills = this.#contents.some(({ tile, summary }) =>
      tile.values.some((value) => isFill(value, summary.fill)),
    );
    const kept = guide ? `largest ${guide}` : "most extreme";
    const notes = [
      steps[0] * steps[1] > 1 && `each cell: the ${kept} of ${steps.join("×")}`,
      isPicture && "reduced to fit the page; a larger --budget keeps more",
      String(this.#window) === String(wholeWindow(this.view))
        ? "drag to zoom"
        : "double-click to zoom out",
    ];
    const fills = hasFills && h("span.fill-key", {}, "mask fill, off the scale");
    replace(this.#note, fills, h("span", {}, notes.filter(Boolean).join(" · ")));
  }

  #listen(map) {
    if (map.isListening || !map.plot.on) return;
    map.isListening = true;
    map.plot.on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change || "yaxis.range[0]" in change) this.#zoomed(map.plot.layout);
    });
    map.plot.on("plotly_doubleclick", () => this.#zoom(undefined));
    onSingleClick(this.view, map.plot, (index) => {
      this.view.pick(index);
      return this.#draw();
    });
  }

  #room() {
    const { clientWidth, clientHeight } = this.maps[0].plot;
    return {
      width: Math.max(1, clientWidth - MARGINS.width),
      height: Math.max(1, clientHeight - MARGINS.height),
    };
  }

  #mostCells() {
    const { height, width } = this.#room();
    return [height, width].map((size) =>
      Math.max(FEWEST_CELLS, Math.floor(size / PIXELS_PER_CELL)),
    );
  }

  #steps() {
    const [top, bottom, left, right] = this.#window;
    const [rows, columns] = this.#mostCells();
    return String([Math.ceil((bottom - top) / rows), Math.ceil((right - left) / columns)]);
  }

  #zoomed({ xaxis, yaxis }) {
    const [, height, , width] = wholeWindow(this.view);
    const bounds = (range, size) => {
      const start = Math.min(size - 1, Math.max(0, Math.round(Math.min(...range))));
      return [start, Math.max(start + 1, Math.min(size, Math.ceil(Math.max(...range) + 0.5)))];
    };
    this.#zoom([...bounds(yaxis.range, height), ...bounds(xaxis.range, width)]);
  }

  #zoom(window) {
    this.view.zoom.window = window;
    this.view.app.attempt(() => this.show());
  }
}
