// The views of a value. To add one, give it a module beside these, and list it here.

import { byChannel } from "./figures.js";
import { grid } from "./grid.js";
import { showHeatmaps } from "./heatmap.js";
import { histogram } from "./histogram.js";
import { image } from "./image.js";
import { line } from "./line.js";
import { table } from "./table.js";
import { tokens } from "./tokens.js";
import { top } from "./top.js";

/**
 * Each is offered if the tensor's meaning has its id, and draws the axes that `drawn` gives.
 * @type {Array<Registries["valueViews"] & {drawn(meaning: any, shape: number[]): number[]}>}
 */
const FITTED = [
  { id: "tokens", label: "Tokens", render: tokens, drawn: (_, shape) => [...shape.keys()] },
  { id: "top", label: "Top 10", render: top, drawn: (_, shape) => [shape.length - 1] },
  { id: "image", label: "Image", render: image, drawn: (axes) => axes },
  { id: "grid", label: "Grid", render: grid, drawn: ({ axes }) => axes },
  { id: "line", label: "Line", render: line, drawn: (axis) => [axis] },
];

/**
 * The view that a tensor opens on: the first one that fits it best, or that is for any tensor.
 * @param {Registries["valueViews"][]} views
 * @param {Summary} summary
 */
export function defaultView(views, { meaning, isLeftOut, previewAt }) {
  const isAtHand = !isLeftOut || previewAt || !["image", "grid"].includes(meaning?.best);
  return views.find(({ id, isFitted }) => !isFitted || (id === meaning?.best && isAtHand));
}

/** @param {App} app */
export function addValueViews(app) {
  for (const { drawn, ...view } of FITTED) {
    app.valueViews.add({
      ...view,
      order: 15,
      isFitted: true,
      compares: true,
      applies: ({ summary }) => summary.meaning?.[view.id] !== undefined,
      axes: ({ summary }) => drawn(summary.meaning[view.id], summary.shape),
    });
  }
  app.valueViews.add({
    id: "heatmap",
    label: "Heatmap",
    order: 20,
    compares: true,
    applies: ({ summary }) => summary.zeros !== undefined,
    render: showHeatmaps,
  });
  app.valueViews.add({
    id: "histogram",
    label: "Histogram",
    order: 30,
    applies: ({ summary }) => summary.range !== undefined,
    render: histogram,
    isWhole: true,
  });
  app.valueViews.add({
    id: "figures",
    label: "By channel",
    order: 32,
    compares: true,
    applies: ({ summary }) => summary.meaning?.channelAxis !== undefined,
    axes: ({ summary }) => [...summary.shape.keys()],
    render: byChannel,
  });
  app.valueViews.add({ id: "table", label: "Table", order: 40, render: table });
}
