// A tensor's value, its reference and their difference, side by side and zoomed together.

import { fields, h } from "../../dom.js";
import { indexText } from "../../format.js";
import { statistics } from "../../panels/operands.js";
import { showHeatmaps } from "../../values/heatmap.js";
import { errorRows, verdictText } from "./figures.js";

/**
 * @param {(key: string) => any} find The figures of a tensor or a weight, if it was compared.
 * @returns {Registries["valueViews"]}
 */
export function sideBySide(find) {
  return {
    id: "comparison",
    label: "Compare",
    order: 10,
    applies: ({ key, summary }) => Boolean(find(key)) && summary.zeros !== undefined,
    render: (element, view) => render(element, view, find(view.key)),
  };
}

/** @param {ValueView} view */
async function render(element, view, found) {
  const { app, summary } = view;
  if (found.problem)
    throw new Error(`This cannot be set beside the reference: it has ${found.problem}.`);
  if (found.identical)
    return showHeatmaps(element, view, [{ source: "value", title: "identical to the reference" }]);

  const hasDifference = !summary.length && !summary.labels;
  const own = found.dequantized ? "dequantized" : "value";
  const summaryOf = (source) => app.values.summary({ ...view, source });
  const worst = hasDifference && (found.worst_index ?? (await summaryOf("difference")).extreme);
  if (worst && !view.element && !view.zoom.window) return view.jumpTo(worst);

  const onclick = () => view.jumpTo(worst, { zoom: true });
  view.setControls(
    worst && h("button.plain", { onclick, title: indexText(worst) }, "Go to the worst element"),
    fields([["error", verdictText(found)], ...errorRows(found).slice(0, 2)]),
    statistics(await summaryOf(own), found.dequantized && "dequantized"),
  );
  const maps = [own, "reference"].map((source) => ({ source, title: source }));
  if (!hasDifference) return showHeatmaps(element, view, maps);
  const difference = { source: "difference", title: "difference", diverging: true };
  return showHeatmaps(element, view, [...maps, difference], "difference");
}
