// A tensor as a picture, in color and with square pixels.

import { h, replace } from "../dom.js";
import { exactText, indexText, numberText } from "../format.js";
import { colorsOf, endsOf, painted, planeOf, scaleOf } from "./canvas.js";
import { choice } from "./pickers.js";
import { legend } from "./scales.js";

const LONGEST_SIDE = 640;

/**
 * @param {ValueView} view
 * @param {Side[]} sides
 */
export async function image(element, view, sides = [{ source: "value" }]) {
  const { app, summary, options } = view;
  const axes = summary.meaning.image;
  const wanted = { ...view, axes, side: LONGEST_SIDE };
  const all = await Promise.all(
    sides.map(({ source, diverging }) =>
      app.values.planes({ ...wanted, source, isPhoto: !diverging }),
    ),
  );
  const [count, height, width] = all[0].shape;
  const planes = all.map((one) => Array.from({ length: count }, (_, at) => planeOf(one, at)));
  const photos = planes.filter((_, at) => !sides[at].diverging);
  const [black, white] = levels(endsOf(photos.flatMap((photo) => photo.slice(0, 3))), count);
  const order = count === 1 ? [0, 0, 0] : options.colors === "BGR" ? [2, 1, 0] : [0, 1, 2];
  if (count > 1) view.addControls(choice(view, "colors", ["RGB", "BGR"]));

  const photo = (channels) => (at) => {
    const values = order.map((channel) => channels[channel][at]);
    const isGood = values.every(Number.isFinite);
    return isGood ? values.map((value) => (255 * (value - black)) / (white - black)) : null;
  };
  const [down, across] = all[0].steps;
  const about = [
    `black is ${numberText(black, 3)}, white is ${numberText(white, 3)}`,
    down * across > 1 && `reduced ${down} to 1`,
    count === 4 && "the fourth channel is not drawn",
    summary.nan + summary.inf > 0 && "NaN and Inf are magenta",
  ];
  const idle = about.filter(Boolean).join(" · ");
  const note = h("div.map-note", {}, idle);

  const show = (/** @type {Side} */ { title, diverging }, side) => {
    const channels = planes[side];
    const worst = diverging && channels[0].map((_, at) => largest(channels, at));
    const scale = worst && scaleOf(app, [worst], undefined, true);
    const color = scale && colorsOf(scale);
    const canvas = painted(
      ...all[side].shape.slice(1),
      worst ? (at) => color(worst[at]) : photo(channels),
    );
    const indexAt = (pixel, channel) => {
      const places = [channel, pixel[0] * down, pixel[1] * across];
      return view.index.map((at, axis) => (axes.includes(axis) ? places[axes.indexOf(axis)] : at));
    };
    canvas.addEventListener("pointermove", (event) => {
      const place = pixelAt(canvas, event);
      if (!place) return replace(note, idle);
      const values = channels.map((c) =>
        exactText(c[place[0] * canvas.width + place[1]], summary.dtype),
      );
      const is = down * across > 1 ? "and near it:" : "=";
      return replace(note, `${indexText(indexAt(place, ":"))} ${is} ${values.join(", ")}`);
    });
    canvas.addEventListener("pointerleave", () => replace(note, idle));
    canvas.addEventListener("click", (event) => {
      const place = pixelAt(canvas, event);
      const bad =
        place && channels.findIndex((c) => !Number.isFinite(c[place[0] * width + place[1]]));
      if (place) view.pick(indexAt(place, Math.max(0, bad)));
    });
    canvas.classList.toggle("is-small", Math.max(height, width) < 128);
    const head = title && h("div.map-head", {}, h("b", {}, title), scale && legend(scale));
    return h("div.map", {}, head, h("div.picture", {}, canvas));
  };
  element.append(h("div.heatmaps", {}, h("div.pictures", {}, sides.map(show)), note));
}

/** The values of black and white. A normalized image is stretched, all channels alike. */
function levels(ends, channels) {
  const [low = 0, high = 1] = ends;
  const usual = high <= 1 ? 1 : 255;
  // A mask or a depth map that fills little of the usual range would be all but black.
  const isUsual = low >= 0 && high <= usual && high > usual / (channels > 1 ? 8 : 2);
  if (isUsual || (low === 0 && high === 0)) return [0, usual];
  return low < high ? [low, high] : [Math.min(0, low), Math.max(0, high)];
}

/** Of the channels at one place, a NaN or else the value of the largest magnitude. */
function largest(channels, at) {
  const values = channels.map((channel) => channel[at]);
  return values.reduce((a, b) => (Number.isNaN(b) || Math.abs(b) > Math.abs(a) ? b : a));
}

/** The row and column under the pointer. The picture is centered in its canvas's box. */
function pixelAt(canvas, { offsetX, offsetY }) {
  const { width, height, clientWidth, clientHeight } = canvas;
  const zoom = Math.min(clientWidth / width, clientHeight / height);
  const row = Math.floor((offsetY - clientHeight / 2) / zoom + height / 2);
  const column = Math.floor((offsetX - clientWidth / 2) / zoom + width / 2);
  return row >= 0 && row < height && column >= 0 && column < width ? [row, column] : null;
}
