// A tensor's value, its reference and their difference, side by side and zoomed together.

import { h } from "../../dom.js";
import { indexText } from "../../format.js";
import { Heatmap } from "../../values/heatmap.js";

// A mask's fill would leave no colour for anything else.
const FILL = -1e9;

export function sideBySide(tensors) {
  // The zoom outlasts a move to another slice of the same tensor.
  const zoom = { place: "", window: undefined };
  return {
    id: "comparison",
    label: "Compare",
    order: 10,
    applies: ({ key, summary }) => tensors.has(key) && summary.zeros !== undefined,
    render: (element, view) => render(element, view, tensors.get(view.key), zoom),
  };
}

async function render(element, view, found, zoom) {
  const { app, key, summary } = view;
  if (found.problem)
    throw new Error(`This cannot be set beside the reference: it has ${found.problem}.`);
  const worst = found.worst_index?.length === summary.shape.length && found.worst_index;
  if (worst && !view.element) return view.jumpTo(worst);

  const own = found.dequantized ? "dequantized" : "value";
  const sources = found.identical ? ["value"] : [own, "reference"];
  const summaries = await Promise.all(
    sources.map((source) => app.values.summary({ ...view, source })),
  );
  const ends = summaries.flatMap(({ min, max }) => [Number(min), Number(max)]);
  const hasRange = ends.every((end) => Number.isFinite(end) && end > FILL);
  const range = hasRange ? [Math.min(...ends), Math.max(...ends)] : undefined;

  const place = String([key, view.rows, view.columns]);
  if (zoom.place !== place) Object.assign(zoom, { place, window: undefined });
  const maps = [];
  const add = (options) => {
    const onZoom = (window) => {
      zoom.window = window;
      for (const other of maps) if (other !== map) app.attempt(() => other.show(window));
    };
    const map = new Heatmap(app, view, { ...options, onZoom });
    maps.push(map);
    view.onRemove(() => map.remove());
  };
  for (const source of sources) {
    const title = found.identical ? "value, identical to the reference" : source;
    add({ source, title, range });
  }
  const isTensor = !summary.length && !summary.labels;
  if (!found.identical && isTensor)
    add({ source: "difference", title: "difference", diverging: true });

  const jump = () => {
    zoom.window = undefined;
    view.jumpTo(worst);
  };
  const foot = h(
    "div.comparison-foot",
    {},
    worst && h("button.plain", { onclick: jump }, `Go to the worst element, ${indexText(worst)}`),
    h("span.muted", {}, "Drag to zoom, double-click to zoom out"),
  );
  const row = h(
    "div.comparison-maps",
    {},
    maps.map((map) => map.element),
  );
  element.append(h("div.comparison-view", {}, row, foot));
  return Promise.all(maps.map((map) => map.show(zoom.window)));
}
