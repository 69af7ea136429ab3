// The plain views of a value. To add one, give it a module beside these, and list it here.

import { showHeatmaps } from "./heatmap.js";
import { histogram } from "./histogram.js";
import { table } from "./table.js";

/** @param {App} app */
export function addValueViews(app) {
  app.valueViews.add({
    id: "heatmap",
    label: "Heatmap",
    order: 20,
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
  app.valueViews.add({ id: "table", label: "Table", order: 40, render: table });
}
