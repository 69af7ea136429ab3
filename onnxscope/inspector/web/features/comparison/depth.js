// Each tensor's error against its depth in the graph. Clicking a point opens that tensor.

import { h } from "../../dom.js";
import { plot, plotText, removePlot, themeColor } from "../../values/plotly.js";
import { decibelText, toNumber } from "./decibels.js";

const MOST_POINTS = 2500;

/** Of a very large graph's points, the worst in each stretch. */
function thinned(points) {
  const step = Math.ceil(points.length / MOST_POINTS);
  const worst = (a, b) => (b.snr < a.snr ? b : a);
  return Array.from({ length: Math.ceil(points.length / step) || 0 }, (_, at) =>
    points.slice(at * step, (at + 1) * step).reduce(worst),
  );
}

/** @param {App} app */
export function showDepthPlot(app, { tensors, blame }, open) {
  const point = (key, name, snr) => ({
    key,
    name,
    snr: toNumber(snr),
    depth: tensors.get(key).depth,
  });
  const total = [...tensors]
    .filter(([, found]) => !found.identical)
    .map(([key, found]) => point(key, key, found.scaled_snr_db));
  const own = blame
    .filter((entry) => tensors.has(entry.tensor))
    .map((entry) => point(entry.tensor, entry.node_id, entry.own_snr_db));
  // An infinite error is drawn just above the largest finite one.
  const levels = [...total, ...own].map(({ snr }) => snr).filter(Number.isFinite);
  const top = Math.max(-40, levels.reduce((a, b) => Math.min(a, b), levels[0] ?? 0) - 3);
  const trace = (name, points, marker) => ({
    type: "scatter",
    mode: "markers",
    name,
    x: points.map(({ depth }) => depth),
    y: points.map(({ snr }) => Math.max(snr, top)),
    customdata: points.map(({ key }) => key),
    hovertext: points.map((p) => `${plotText(p.name)}<br>${name}: ${decibelText(p.snr)}`),
    hoverinfo: "text",
    marker,
  });
  const traces = [
    trace("total", thinned(total), { size: 6, color: themeColor(app, "accent"), opacity: 0.6 }),
    trace("own", thinned(own), { size: 8, symbol: "diamond", color: themeColor(app, "error") }),
  ];
  const target = h("div.plot");
  const head = h(
    "div.value-head",
    {},
    h("b", {}, "Error by depth"),
    h("span.muted", {}, "The worst are at the top. Click a point to see its values."),
  );
  app.drawer.show({
    id: "error-by-depth",
    content: h(
      "div.value-panel",
      {},
      head,
      h("div.value-body", {}, h("div.value-view", {}, target)),
    ),
    onClose: () => removePlot(target),
  });
  return app.attempt(async () => {
    await plot(app, target, traces, {
      showlegend: true,
      hovermode: "closest",
      xaxis: { title: { text: "depth (nodes from an input)", standoff: 4 } },
      yaxis: { title: { text: "SNR (dB)", standoff: 4 }, autorange: "reversed" },
    });
    // plotly is still handling the click, and opening the values removes its plot.
    target.on?.("plotly_click", ({ points: [clicked] }) =>
      setTimeout(() => app.attempt(() => open(app, clicked.customdata))),
    );
  });
}
