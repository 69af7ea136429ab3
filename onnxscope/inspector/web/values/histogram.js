// The histogram of a whole tensor.

import { h } from "../dom.js";
import { count, exactText, numberText } from "../format.js";
import { plot, removePlot, themeColor } from "./plotly.js";

/** @param {ValueView} view */
export async function histogram(element, view) {
  const { app, summary } = view;
  const target = h("div.plot");
  const apart = [
    summary.fills && count(summary.fills, "mask fill"),
    summary.nan && count(summary.nan, "NaN"),
    summary.inf && count(summary.inf, "Inf"),
  ].filter(Boolean);
  const note = apart.length > 0 && h("div.map-note", {}, `Left out: ${apart.join(", ")}`);
  const bands = app.histogramBands.entries.map((entry) => entry.band(view)).filter(Boolean);
  const labels = bands.map(({ label }) => h("div.map-note", {}, `Shaded: ${label}`));
  element.append(h("div.heatmaps", {}, h("div.map", {}, target), note, labels));
  view.onRemove(() => removePlot(target));
  const [low, high] = summary.range.map(Number);
  const { start, width, counts, isExact } = await app.values.histogram({ ...view, low, high });
  const y = Array.from(counts);
  // Enough digits to tell one bin's ends apart.
  const digits = Math.min(17, 2 + Math.ceil(Math.log10(Math.max(-low, high) / width)));
  const edge = (at) => numberText(start + at * width, digits);
  const spans = y.map((_, at) =>
    isExact ? exactText(start + at, summary.dtype) : `${edge(at)} to ${edge(at + 1)}`,
  );
  const isSingle = y.length === 1;
  const bars = {
    type: "bar",
    x: y.map((_, at) => (isSingle ? 0 : start + (isExact ? at : at + 0.5) * width)),
    y,
    hovertext: spans.map((span, at) => `${span}: ${y[at].toLocaleString("en")}`),
    hoverinfo: "text",
    marker: { color: themeColor(app, "accent") },
  };
  // On a linear scale, a lone outlier's bar would have no height.
  const most = Math.max(...y);
  const yaxis =
    most > 100
      ? { type: "log", range: [-0.5, Math.log10(most) + 0.1], dtick: 1 }
      : { dtick: most <= 8 ? 1 : undefined };
  const title = { text: most > 100 ? "elements (log)" : "elements", standoff: 4 };
  const ticks = isExact && y.length <= 12 && { tickvals: bars.x, ticktext: spans };
  await plot(app, target, [bars], {
    bargap: 0.08,
    shapes: (isSingle ? [] : bands).map((band) => ({
      type: "rect",
      layer: "below",
      x0: band.low,
      x1: band.high,
      yref: "paper",
      y0: 0,
      y1: 1,
      fillcolor: themeColor(app, "good"),
      opacity: 0.18,
      line: { width: 0 },
    })),
    xaxis: { exponentformat: "e", ...ticks, ...(isSingle && { range: [-4, 4] }) },
    yaxis: { ...yaxis, title },
  });
}
