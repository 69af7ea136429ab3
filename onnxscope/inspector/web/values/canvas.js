// Paints the channels of a value, one pixel to an element.

import { h } from "../dom.js";
import { colorScale } from "./scales.js";
import { isFill } from "./slices.js";

const BAD = [255, 0, 200]; // Magenta is in no color scale, and rare in a photo.
const FILL = [152, 160, 173];
const SHADES = 256;

/** One channel's elements, row by row. */
export function planeOf({ shape, values }, channel) {
  const size = shape[1] * shape[2];
  return Float64Array.from(values.subarray(channel * size, (channel + 1) * size), Number);
}

/** The least and the greatest finite number of these lists that is no fill, or else none. */
export function endsOf(lists, fill = undefined) {
  let [low, high] = [Infinity, -Infinity];
  for (const list of lists) {
    for (const stored of list) {
      const value = Number(stored);
      if (!Number.isFinite(value) || isFill(value, fill)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return low <= high ? [low, high] : [];
}

/** @param {App} app */
export function scaleOf(app, lists, fill, diverging = false) {
  return colorScale(app, endsOf(lists, fill), diverging);
}

/** A canvas whose pixel at each place has the `[red, green, blue]` of `colorAt`, or marks a NaN. */
export function painted(height, width, colorAt) {
  const image = new ImageData(width, height);
  for (let at = 0; at < height * width; at++) {
    const color = colorAt(at) ?? BAD;
    for (let part = 0; part < 3; part++) image.data[4 * at + part] = color[part];
    image.data[4 * at + 3] = 255;
  }
  const canvas = h("canvas", { width, height });
  // This keeps it off the GPU, which hundreds of small canvases would slow down.
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
  return canvas;
}

/** A function from a number to its color on the scale; null for a NaN or an Inf. */
export function colorsOf({ low, high, colors }, fill = undefined) {
  const shades = shadesOf(colors);
  return (value) => {
    if (!Number.isFinite(value)) return null;
    if (isFill(value, fill)) return FILL;
    return shades[Math.round(((value - low) / (high - low)) * (SHADES - 1))];
  };
}

const knownShades = new WeakMap();

function shadesOf(colors) {
  if (!knownShades.has(colors)) {
    const stops = colors.map((hex) => hex.match(/\w\w/g).map((part) => Number.parseInt(part, 16)));
    const shade = (_, at) => {
      const place = (at / SHADES) * (stops.length - 1);
      const [from, to] = stops.slice(Math.floor(place));
      return from.map((part, side) => part + (to[side] - part) * (place % 1));
    };
    knownShades.set(colors, Array.from({ length: SHADES }, shade));
  }
  return knownShades.get(colors);
}
