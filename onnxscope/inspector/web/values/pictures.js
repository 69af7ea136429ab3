// Tiles from the reduced pictures that a page has of a value that did not fit. See pictures.py.

import { indexText } from "../format.js";

export const MORE_ROOM =
  'To keep more, save the page with a larger budget: --budget 32MB, or budget="32MB" in Python.';

/** The part of the finest picture that covers the window. `read` gives a stored array. */
export async function tileFromPictures(pictures, { rows, columns, index, window }, read) {
  const [top, bottom, left, right] = window;
  const sliceOf = ({ axes, index }) =>
    indexText(index.map((at, axis) => (axes.includes(axis) ? ":" : at)));
  const wanted = sliceOf({ axes: [rows, columns], index });
  const covers = ({ window: w }) => w[0] <= top && bottom <= w[1] && w[2] <= left && right <= w[3];
  const picture = pictures.find((p) => p.axes[0] === rows && sliceOf(p) === wanted && covers(p));
  if (!picture) {
    const slices = [...new Set(pictures.map(sliceOf))];
    const named = slices.slice(0, 4).join(", ") + (slices.length > 4 ? " and a few more" : "");
    throw new Error(`Of this value, the page has only a reduced picture of ${named}. ${MORE_ROOM}`);
  }
  const { steps, shape, guide } = picture;
  const blocks = (side) => {
    const [start, end] = window.slice(2 * side).map((at) => at - picture.window[2 * side]);
    const first = Math.floor(start / steps[side]);
    return Array.from({ length: Math.ceil(end / steps[side]) - first }, (_, at) => first + at);
  };
  const [down, across] = [blocks(0), blocks(1)];
  const places = down.flatMap((row) => across.map((column) => row * shape[1] + column));
  const cut = async (stored) => {
    const all = await read(stored);
    return places.map((at) => all[at]);
  };
  return {
    shape: [down.length, across.length],
    steps,
    corner: [picture.window[0] + down[0] * steps[0], picture.window[2] + across[0] * steps[1]],
    guide,
    isPicture: steps[0] * steps[1] > 1,
    rows: await cut(picture.rows),
    columns: await cut(picture.columns),
    values: await cut(picture.values),
  };
}
