// A tensor's value, its reference and their difference, side by side and zoomed together.

import { fields, h, select } from "../../dom.js";
import { indexText } from "../../format.js";
import { statistics } from "../../panels/operands.js";
import { defaultView } from "../../values/views.js";
import { errorRows, verdictText } from "./figures.js";

/**
 * @param {App} app
 * @param {(key: string) => any} find The figures of a tensor or a weight, if it was compared.
 * @returns {Registries["valueViews"]}
 */
export function sideBySide(app, find) {
  return {
    id: "comparison",
    label: "Compare",
    order: 10,
    applies: ({ key, summary }) => Boolean(find(key)) && summary.zeros !== undefined,
    axes: (shown) => waysOf(app, shown).way.axes?.(shown),
    render: (element, view) => render(element, view, find(view.key)),
  };
}

/**
 * The views that can set this tensor beside its reference, and the one to use.
 * @param {App} app
 * @param {Shown} shown
 */
function waysOf(app, shown) {
  const ways = app.valueViews.entries.filter((view) => view.compares && view.applies(shown));
  const wanted = shown.isSliceOpen ? "heatmap" : shown.options.compareAs;
  const usual = defaultView(ways, { ...shown.summary, ...shown.summary.compared });
  return { ways, usual, way: ways.find(({ id }) => id === wanted) ?? usual };
}

/** @param {ValueView} view */
async function render(element, view, found) {
  const { app, summary } = view;
  if (found.problem)
    throw new Error(`This cannot be set beside the reference: it has ${found.problem}.`);
  const { ways, usual, way } = waysOf(app, view);
  const choose = (id) => {
    app.valuePanel.shown.isSliceOpen = false;
    view.setOption("compareAs", id === usual.id ? undefined : id);
  };
  const names = ways.map(({ id, label }) => [id, label]);
  const picker =
    ways.length > 1 &&
    h("label.picker", {}, h("span", {}, "show as"), select("show as", names, way.id, choose));
  const draw = async (sides, guide) => {
    try {
      await way.render(element, view, sides, guide);
    } finally {
      view.addControls(picker); // Also after an error, since another way may work.
    }
  };
  if (found.identical) {
    if (way.id !== "heatmap") view.addControls(fields([["error", verdictText(found)]]));
    return draw([{ source: "value", title: "identical to the reference" }]);
  }

  const hasDifference = !summary.length && !summary.labels;
  const own = found.dequantized ? "dequantized" : "value";
  const summaryOf = (source) => app.values.summary({ ...view, source });
  const worst = hasDifference && (found.worst_index ?? (await summaryOf("difference")).extreme);
  if (worst && !view.element && !view.zoom.window) return view.jumpTo(worst);

  const onclick = () => view.jumpTo(worst, { zoom: true });
  view.setControls(
    worst &&
      !way.axes &&
      h("button.plain", { onclick, title: indexText(worst) }, "Go to the worst element"),
    fields([["error", verdictText(found)], ...errorRows(found).slice(0, 2)]),
    statistics(await summaryOf(own), found.dequantized && "dequantized"),
  );
  const maps = [own, "reference"].map((source) => ({ source, title: source }));
  if (!hasDifference) return draw(maps);
  const difference = { source: "difference", title: "difference", diverging: true };
  return draw([...maps, difference], "difference");
}
