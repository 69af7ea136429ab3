// The plotly traces and layout that draw one tile.

import { exactText, indexText, valueText } from "../format.js";
import { plotText, themeColor } from "./plotly.js";
import { elementAt, isFill, pictureAxes } from "./slices.js";

const MOST_LABELED_CELLS = 200;
const LABEL_PIXELS = { width: 52, height: 14 };
const TICK_PIXELS = 12;
const MOST_SQUARE_STRETCH = 8; // A longer strip would be too thin to read.
const MOST_MARKERS = 300; // More are slow to draw, and hide each other.

/**
 * @param {App} app
 * @param {ValueView} view
 * @param {{tile: Tile, summary: Summary}} content
 * @param {{width: number, height: number}} room In pixels.
 * @param {Record<number, string[]>} names Of the positions along an axis.
 */
export function cellTraces(app, view, { tile, summary }, scale, room, names) {
  const [height, width] = tile.shape;
  const [down, across] = tile.steps;
  const [top, left] = tile.corner;
  const numbers = Array.from(tile.values, Number);
  const isBad = (at) => !Number.isFinite(numbers[at]);
  const isFilled = (at) => isFill(numbers[at], summary.fill);
  const isScaled = (at) => !isBad(at) && !isFilled(at);
  const indexOf = (at) => elementAt(view, tile.rows[at], tile.columns[at]);
  const grid = (cell) =>
    Array.from({ length: height }, (_, row) =>
      Array.from({ length: width }, (_, column) => cell(row * width + column)),
    );
  const edges = {
    type: "heatmap",
    x: Array.from({ length: width + 1 }, (_, at) => left + at * across - 0.5),
    y: Array.from({ length: height + 1 }, (_, at) => top + at * down - 0.5),
    showscale: false,
  };
  const isSquare = hasSquarePixels(view, height * down, width * across);
  const isLabeled =
    down * across === 1 &&
    numbers.length <= MOST_LABELED_CELLS &&
    (isSquare ? Math.min(room.width / width, room.height / height) : room.width / width) >
      LABEL_PIXELS.width &&
    room.height / height > LABEL_PIXELS.height;
  const gaps = isLabeled && { xgap: 1, ygap: 1 };
  const named = (at) => {
    const both = [names[view.rows]?.[tile.rows[at]], names[view.columns]?.[tile.columns[at]]];
    return both.some(Boolean) ? `<br>${plotText(both.filter(Boolean).join(" → "))}` : "";
  };
  const hover = (at) =>
    `${indexText(indexOf(at))} = ${exactText(tile.values[at], summary.dtype)}${isFilled(at) ? " (mask fill)" : ""}${named(at)}`;
  const cells = {
    ...edges,
    ...gaps,
    z: grid((at) => (isScaled(at) ? numbers[at] : null)),
    customdata: grid(indexOf),
    hovertext: grid(hover),
    hoverinfo: "text",
    hoverongaps: true,
    colorscale: scale.colors.map((color, at) => [at / (scale.colors.length - 1), color]),
    zmin: scale.low,
    zmax: scale.high,
    ...(isLabeled && {
      texttemplate: "%{text}",
      text: grid((at) => (isScaled(at) ? valueText(tile.values[at], summary.dtype, 3) : "")),
    }),
  };
  // Only the cells answer a hover or a click. A marker would answer for its neighbors too.
  const flat = (color, covers) => ({
    ...edges,
    ...gaps,
    z: grid((at) => (covers(at) ? 1 : null)),
    colorscale: [0, 1].map((end) => [end, themeColor(app, color)]),
    hoverinfo: "skip",
  });
  const bad = [...numbers.keys()].filter(isBad);
  const markers = {
    type: "scatter",
    mode: "markers",
    x: bad.map((at) => tile.columns[at]),
    y: bad.map((at) => tile.rows[at]),
    hoverinfo: "skip",
    marker: { symbol: "x", size: 10, color: themeColor(app, "error") },
  };
  return [
    cells,
    numbers.some((_, at) => isFilled(at)) && flat("edge", isFilled),
    bad.length > 0 && (bad.length > MOST_MARKERS ? flat("error", isBad) : markers),
  ].filter(Boolean);
}

/**
 * @param {App} app
 * @param {ValueView} view
 */
export function cellLayout(app, view, window, room, { namesRows, names }) {
  const [top, bottom, left, right] = window;
  const stretch = (right - left) / (bottom - top);
  const isSquare = hasSquarePixels(view, bottom - top, right - left);
  const ticks = (number, start, end, pixels) => {
    const step = Math.ceil(((end - start) * TICK_PIXELS) / Math.max(pixels, TICK_PIXELS));
    const tickvals = [...names[number].keys()].slice(start, end).filter((_, at) => at % step === 0);
    return { tickvals, ticktext: tickvals.map((at) => plotText(names[number][at])), title: "" };
  };
  const [across, down] = isSquare
    ? [Math.min(room.width, room.height * stretch), room.height]
    : [room.width, room.height];
  const axis = (number, start, end, pixels, isNamed) => ({
    visible: number !== null,
    ...(isNamed && { title: { text: `axis ${number}`, standoff: 4 } }),
    showgrid: false,
    ...(end - start <= 12 && { dtick: Math.ceil(((end - start) * 28) / Math.max(pixels, 28)) }),
  });
  return {
    margin: { l: namesRows ? 44 : 8, r: 8, t: 7, b: 34 },
    xaxis: {
      ...axis(view.columns, left, right, room.width, true),
      ...(names[view.columns] && ticks(view.columns, left, right, across)),
      ...(isSquare && { constrain: "domain" }),
      range: [left - 0.5, right - 0.5],
    },
    yaxis: {
      ...axis(view.rows, top, bottom, 2 * room.height, namesRows),
      ...(names[view.rows] && ticks(view.rows, top, bottom, down)),
      ...(isSquare && { constrain: "domain", scaleanchor: "x" }),
      showticklabels: namesRows,
      range: [bottom - 0.5, top - 0.5],
    },
    shapes: outline(app, view, window, { width: across, height: down }),
    config: { doubleClick: false },
  };
}

/**
 * A frame around the element in focus, large enough to be seen.
 * @param {App} app
 * @param {ValueView} view
 */
function outline(app, view, [top, bottom, left, right], room) {
  if (!view.element) return [];
  const [y, x] = [view.element[view.rows] ?? 0, view.element[view.columns] ?? 0];
  if (String(elementAt(view, y, x)) !== String(view.element)) return [];
  const dy = Math.max(0.5, (5 * (bottom - top)) / room.height);
  const dx = Math.max(0.5, (5 * (right - left)) / room.width);
  const line = { color: themeColor(app, "text"), width: 2.5 };
  return [{ type: "rect", x0: x - dx, x1: x + dx, y0: y - dy, y1: y + dy, line }];
}

/** @param {ValueView} view */
function hasSquarePixels({ summary, rows, columns }, height, width) {
  const isPicture = String(pictureAxes(summary)) === String([rows, columns]);
  return isPicture && Math.max(height / width, width / height) <= MOST_SQUARE_STRETCH;
}
