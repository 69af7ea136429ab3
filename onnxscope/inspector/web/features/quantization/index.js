// Quantized tensors: their figures, their range on the histogram, and their ranges by channel.

import { h } from "../../dom.js";
import { count, numberText } from "../../format.js";
import { plot, removePlot, themeColor } from "../../values/plotly.js";
import { decibelText } from "../comparison/decibels.js";

const spanText = ([low, high]) => `${numberText(low, 3)} to ${numberText(high, 3)}`;
const shareText = (share) => `${(100 * share).toPrecision(2)}%`;

/**
 * @param {App} app
 * @param {Feature<"quantization">} feature
 */
export default function quantization(app, feature) {
  app.attempt(async () => {
    const byKey = new Map(Object.entries(await feature.request("tensors")));
    const byEncoded = new Map([...byKey.values()].map((found) => [found.tensor, found]));
    app.tensorRows.add({
      rows: (tensor) => figureRows(byKey.get(tensor.id) ?? byEncoded.get(tensor.id)),
    });
    app.histogramBands.add({
      band({ tensor }) {
        const found = byKey.get(tensor.id);
        // The histogram of a quantized tensor itself shows its levels, not real numbers.
        if (!found || found.tensor === tensor.id) return null;
        const [low, high] = found.representable;
        const clipped = found.clipped ? `, and clips ${shareText(found.clipped)}` : "";
        return { low, high, label: `${found.dtype} holds ${spanText([low, high])}${clipped}` };
      },
    });
    app.valueViews.add({
      id: "channels",
      label: "Clipping",
      order: 35,
      isWhole: true,
      applies: ({ tensor }) => byKey.has(tensor.id) && (app.live || byKey.get(tensor.id).recorded),
      async render(element, view) {
        const key = view.tensor.id;
        await showChannels(
          element,
          view,
          byKey.get(key),
          await feature.request("channels", { key }),
        );
      },
    });
  });
}

function figureRows(found) {
  if (!found) return [];
  const clipping = `${shareText(found.clipped)}, at ${decibelText(found.clipping_snr_db)}`;
  return [
    [`${found.dtype} holds`, spanText(found.representable)],
    ["real values", spanText(found.observed)],
    ["clipped", found.clipped > 0 && clipping],
    ["rounding", `${decibelText(found.rounding_snr_db)}, step ${numberText(found.step, 3)}`],
    ["all zeros", found.zero_channels.length > 0 && count(found.zero_channels.length, "channel")],
  ].filter(([, text]) => text);
}

/** @param {ValueView} view */
async function showChannels(element, view, found, { axis, group, min, max, low, high }) {
  const { app } = view;
  const target = h("div.plot");
  const zeros = new Set(found.zero_channels.map((index) => Math.floor(index / group)));
  const isClipped = (at) => min[at] < low[at] - found.step || max[at] > high[at] + found.step;
  const x = Array.from(min, (_, at) => at * group);
  const note = [
    `Each bar spans ${group > 1 ? `${group} channels` : "a channel"}. The dashed lines are what ${found.dtype} holds.`,
    x.some((_, at) => isClipped(at)) && "Red bars are clipped.",
    zeros.size > 0 && "Crosses round to zero.",
  ];
  const caption = h("div.map-note", {}, note.filter(Boolean).join(" "));
  element.append(h("div.heatmaps", {}, h("div.map", {}, target), caption));
  view.onRemove(() => removePlot(target));
  const bars = {
    type: "bar",
    x,
    base: Array.from(min),
    opacity: 0.65,
    y: x.map((_, at) => max[at] - min[at]),
    hovertext: x.map((index, at) => `${index}: ${spanText([min[at], max[at]])}`),
    hoverinfo: "text",
    marker: { color: x.map((_, at) => themeColor(app, isClipped(at) ? "error" : "accent")) },
  };
  const limit = (values) => ({
    mode: "lines",
    x: [-group / 2, ...x, x.at(-1) + group / 2],
    y: [values[0], ...values, values.at(-1)],
    hoverinfo: "skip",
    line: { color: themeColor(app, "text"), dash: "dash", width: 1, shape: "hvh" },
  });
  const crosses = {
    mode: "markers",
    x: [...zeros].map((at) => at * group),
    y: [...zeros].map(() => 0),
    hoverinfo: "skip",
    marker: { color: themeColor(app, "error"), symbol: "x", size: 7 },
  };
  await plot(app, target, [bars, limit(low), limit(high), crosses], {
    bargap: x.length > 128 ? 0 : 0.2,
    xaxis: { title: { text: `axis ${axis}`, standoff: 4 }, dtick: x.length <= 12 ? 1 : undefined },
  });
}
