// A tensor's figures by channel: each one's range, mean and standard deviation.

import { fields, h, select } from "../dom.js";
import { numberText, product } from "../format.js";
import { endsOf } from "./canvas.js";
import { plot, removePlot, themeColor } from "./plotly.js";

const MOST_LISTED = 6;

/**
 * @param {ValueView} view
 * @param {Side[]} sides
 */
export async function byChannel(element, view, sides = [{ source: "value" }]) {
  const { app, summary, options } = view;
  const { shape } = summary;
  const axisOption = `axis of ${shape}`;
  const axis = options[axisOption] ?? summary.meaning.channelAxis;
  const choose = (chosen) => view.setOption(axisOption, chosen);
  const axes = shape.flatMap((size, at) => (size > 1 ? [[at, `axis ${at} (${size})`]] : []));
  const found = h("div");
  view.addControls(
    h("label.picker", {}, h("span", {}, "along"), select("along", axes, axis, choose)),
    found,
  );
  const all = await Promise.all(
    sides.map(({ source }) => app.values.channels({ ...view, source, axis })),
  );
  const plots = sides.map(() => h("div.plot"));
  const map = (/** @type {Side} */ { title }, at) =>
    h("div.map", {}, title && h("div.map-head", {}, h("b", {}, title)), plots[at]);
  const note = h("div.map-note", {}, "pale: min to max · dark: one std around the mean");
  element.append(h("div.heatmaps", {}, h("div.maps", {}, sides.map(map)), note));
  view.onRemove(() => plots.forEach(removePlot));

  const each = product(shape) / shape[axis];
  const { min, max, zeros, bad } = all[0];
  const reach = (at) => Math.max(-min[at], max[at]) || 0;
  const channels = [...min.keys()];
  const widest = channels.reduce((a, b) => (reach(b) > reach(a) ? b : a));
  found.append(
    fields([
      ["widest", `channel ${widest}, up to ${numberText(reach(widest), 3)}`],
      ["all zero", listed(channels.filter((at) => zeros[at] === each))],
      ["NaN or Inf", listed(channels.filter((at) => bad[at] > 0))],
    ]),
  );
  // A value and its reference are only comparable on one scale.
  const ends = all.filter((_, at) => !sides[at].diverging).flatMap((f) => [f.min, f.max]);
  const [low, high] = endsOf(ends);
  const margin = (high - low) / 20 || 1;
  const draw = (figures, at) =>
    plot(app, plots[at], tracesOf(app, figures, each), {
      hovermode: "x",
      xaxis: { title: { text: `axis ${axis}`, standoff: 4 }, showgrid: false },
      yaxis: {
        exponentformat: "e",
        ...(!sides[at].diverging && { range: [low - margin, high + margin] }),
      },
    });
  await Promise.all(all.map(draw));
}

/** With its noun, since a bare number after "NaN or Inf" reads as a count. */
function listed(channels) {
  if (!channels.length) return "";
  const noun = channels.length > 1 ? "channels" : "channel";
  const rest = channels.length > MOST_LISTED ? ` and ${channels.length - MOST_LISTED} more` : "";
  return `${noun} ${channels.slice(0, MOST_LISTED).join(", ")}${rest}`;
}

/** @param {App} app */
function tracesOf(app, figures, each) {
  const { min, max, mean, std, zeros, bad } = figures;
  const x = [...min.keys()];
  const color = themeColor(app, "accent");
  // One filled outline is quick to draw, where a bar for each of thousands of channels is not.
  const band = (lower, upper, opacity) => {
    const edge = (end) => x.flatMap((at) => [-0.5, 0.5].map((side) => [at + side, end(at) || 0]));
    const outline = [...edge(upper), ...edge(lower).reverse()];
    return {
      x: outline.map(([at]) => at),
      y: outline.map(([, y]) => y),
      mode: "none",
      fill: "toself",
      fillcolor: color,
      opacity,
      hoverinfo: "skip",
    };
  };
  const hover = (at) =>
    [
      `<b>${at}</b>`,
      ...["min", "max", "mean", "std"].map((name) => `${name} ${numberText(figures[name][at])}`),
      `zeros ${numberText((100 * zeros[at]) / each, 3)}%`,
      ...(bad[at] ? [`NaN or Inf ${bad[at]}`] : []),
    ].join("<br>");
  const spoiled = x.filter((at) => bad[at] > 0);
  return [
    band(
      (at) => min[at],
      (at) => max[at],
      0.22,
    ),
    band(
      (at) => Math.max(min[at], mean[at] - std[at]),
      (at) => Math.min(max[at], mean[at] + std[at]),
      0.5,
    ),
    {
      x,
      y: x.map((at) => mean[at] || 0),
      mode: "lines",
      line: { shape: "hvh", width: 1, color: themeColor(app, "text") },
      hovertext: x.map(hover),
      hoverinfo: "text",
    },
    {
      x: spoiled,
      y: spoiled.map((at) => mean[at] || 0),
      mode: "markers",
      marker: { symbol: "x", size: 9, color: themeColor(app, "error") },
      hoverinfo: "skip",
    },
  ];
}
