// Every channel of a feature map, or every head of attention, at once. A click opens one.

import { h } from "../dom.js";
import { count, numberText } from "../format.js";
import { colorsOf, painted, planeOf, scaleOf } from "./canvas.js";
import { choice } from "./pickers.js";
import { legend } from "./scales.js";

const MOST_PIXELS = 600_000; // Of all the channels together, which is 2.4 MB to send.
const SIDES = { least: 16, most: 192 };
const WIDTHS = { least: 44, most: 260 };
const MOST_STRETCH = 4;
const [GAP, CAPTION, PADDING] = [6, 15, 24];

/**
 * @param {ValueView} view
 * @param {Side[]} sides
 * @param {string} [guide] The source that picks the element which each reduced pixel shows.
 */
export async function grid(element, view, sides = [{ source: "value" }], guide = undefined) {
  const { app, summary } = view;
  const { axes, noun } = summary.meaning.grid;
  const [total, height, width] = axes.map((axis) => summary.shape[axis]);
  const fitting = Math.floor(Math.sqrt(MOST_PIXELS / total / sides.length));
  const side = Math.min(SIDES.most, Math.max(SIDES.least, fitting));
  const all = await Promise.all(
    sides.map(({ source }) =>
      app.values.planes({ ...view, source, axes, side, isPhoto: false, guide }),
    ),
  );
  const differenceAt = sides.findIndex(({ diverging }) => diverging);
  const figures = { energy: all[0].energy, error: all[differenceAt]?.energy };
  const [sortOption, orders] = figures.error
    ? ["order", ["error", "energy", "index"]]
    : ["sort", ["index", "energy"]];
  const sortedBy = figures[view.options[sortOption] ?? orders[0]];
  const isShared = view.options.scale === "shared";
  view.addControls(
    choice(view, sortOption, orders, "sort by"),
    choice(view, "scale", [`per ${noun}`, "shared"]),
  );

  const channels = [...all[0].energy.keys()];
  const rank = (at) => (Number.isFinite(sortedBy[at]) ? sortedBy[at] : Number.MAX_VALUE);
  if (sortedBy) channels.sort((a, b) => rank(b) - rank(a));
  const withoutDifference = (list) => list.filter((_, at) => at !== differenceAt);
  const values = all.map((one) => one.values);
  const shared = scaleOf(app, withoutDifference(values), summary.fill);
  // Errors always share a scale, so that the worst channel looks the worst.
  const errors = differenceAt >= 0 && scaleOf(app, [values[differenceAt]], undefined, true);

  const cell = (channel) => {
    const planes = all.map((one) => planeOf(one, channel));
    const own = isShared
      ? shared
      : scaleOf(app, withoutDifference(planes), summary.fill, shared.low < 0 && shared.high > 0);
    const canvases = planes.map((plane, at) => {
      const color = at === differenceAt ? colorsOf(errors) : colorsOf(own, summary.fill);
      return painted(all[at].shape[1], all[at].shape[2], (place) => color(plane[place]));
    });
    const measured = Object.entries(figures).filter(([, list]) => list);
    const about = measured.map(([name, list]) => `${name} ${numberText(list[channel], 3)}`);
    const index = view.index.with(axes[0], channel);
    const properties = {
      "aria-label": `${noun} ${channel}`,
      title: `${noun} ${channel}: ${about.join(", ")} (root mean square)`,
      "data-tone": !Number.isFinite(figures.energy[channel]) && "error",
      onclick: () => view.openSlice(axes[1], axes[2], index),
    };
    const figure = sortedBy && h("span", {}, numberText(sortedBy[channel], 2));
    const caption = h("span.caption", {}, h("b", {}, String(channel)), figure);
    return h("button.channel", properties, h("span.thumbnails", {}, canvases), caption);
  };
  const cells = h("div.channel-grid", {}, channels.map(cell));
  const [down, across] = all[0].steps;
  const notes = [
    `${channels.length < total ? `the first ${channels.length} of ` : ""}${count(total, noun)}`,
    sides.length > 1 && sides.map(({ title }) => title).join(" | "),
    down * across > 1 &&
      `each pixel: the largest${all[0].isGuided ? " difference" : ""} of ${down}×${across}`,
    "click one to open it",
  ];
  const note = h(
    "div.map-note",
    {},
    h("span", {}, notes.filter(Boolean).join(" · ")),
    isShared && legend(shared),
    errors && legend(errors),
  );
  element.append(h("div.heatmaps", {}, cells, note));

  const ratio = Math.min(MOST_STRETCH, Math.max(1 / MOST_STRETCH, width / height));
  cells.style.setProperty("--ratio", ratio);
  const fit = () => {
    const each = widthToFit(cells, channels.length, sides.length, ratio);
    cells.style.setProperty("--cell", `${each * sides.length}px`);
  };
  const resizing = new ResizeObserver(fit);
  fit();
  resizing.observe(element);
  view.onRemove(() => resizing.disconnect());
}

/** The widest picture at which all of them fit without scrolling, within limits. */
function widthToFit({ clientWidth, clientHeight }, cells, pictures, ratio) {
  let width = WIDTHS.most;
  for (; width > WIDTHS.least; width -= 2) {
    const columns = Math.floor((clientWidth - PADDING + GAP) / (width * pictures + GAP));
    const needed = Math.ceil(cells / columns) * (width / ratio + CAPTION + GAP);
    if (columns > 0 && needed <= clientHeight - GAP) break;
  }
  return width;
}
