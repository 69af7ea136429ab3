// The channels of a value that is stored in an offline page. They match channels.py.

import { product } from "../format.js";
import { isFill } from "./slices.js";

const MOST_CHANNELS = 4096;

/** `leader` has the values of the `guide`, if there is one. */
export function planesOf(flat, { shape, fill }, { axes, index, side, isPhoto }, leader) {
  const strides = shape.map((_, axis) => product(shape.slice(axis + 1)));
  const base = index.reduce(
    (sum, at, axis) => sum + (axes.includes(axis) ? 0 : at * strides[axis]),
    0,
  );
  const [total, height, width] = axes.map((axis) => shape[axis]);
  const [channelStride, rowStride, columnStride] = axes.map((axis) => strides[axis]);
  const count = Math.min(total, MOST_CHANNELS);
  const steps = [height, width].map((size) =>
    Math.ceil((isPhoto ? Math.max(height, width) : size) / side),
  );
  const [rows, columns] = [Math.ceil(height / steps[0]), Math.ceil(width / steps[1])];
  const values = new Float64Array(count * rows * columns);
  const ranks = new Float64Array(values.length).fill(-Infinity);
  const energy = new Float64Array(count);
  for (let channel = 0; channel < count; channel++) {
    for (let row = 0; row < height; row++) {
      const start = base + channel * channelStride + row * rowStride;
      const firstBlock = (channel * rows + Math.floor(row / steps[0])) * columns;
      for (let column = 0; column < width; column++) {
        const value = Number(flat[start + column * columnStride]);
        const isFilled = isFill(value, fill);
        if (!isFilled) energy[channel] += value * value;
        const lead = leader ? Number(leader[start + column * columnStride]) : value;
        const size = isFilled && !leader ? -1 : Math.abs(lead);
        const rank = !Number.isFinite(lead) ? Infinity : isPhoto ? 0 : size;
        const block = firstBlock + Math.floor(column / steps[1]);
        if (rank <= ranks[block]) continue;
        ranks[block] = rank;
        values[block] = value;
      }
    }
    energy[channel] = Math.sqrt(energy[channel] / (height * width));
  }
  return { shape: [count, rows, columns], steps, isGuided: Boolean(leader), values, energy };
}

export function channelFiguresOf(flat, { shape, fill }, { axis }) {
  const [count, stride] = [shape[axis], product(shape.slice(axis + 1))];
  const list = (start = 0) => new Float64Array(count).fill(start);
  const [min, max] = [list(Infinity), list(-Infinity)];
  const [mean, squares, sizes, zeros, bad] = [list(), list(), list(), list(), list()];
  for (let place = 0; place < flat.length; place++) {
    const [at, value] = [Math.floor(place / stride) % count, Number(flat[place])];
    if (!Number.isFinite(value)) bad[at]++;
    if (!Number.isFinite(value) || isFill(value, fill)) continue;
    if (value === 0) zeros[at]++;
    min[at] = Math.min(min[at], value);
    max[at] = Math.max(max[at], value);
    // Welford's update, which loses no digits when the mean is far from zero.
    const offset = value - mean[at];
    mean[at] += offset / ++sizes[at];
    squares[at] += offset * (value - mean[at]);
  }
  const known = (figures) => figures.map((figure, at) => (sizes[at] ? figure : Number.NaN));
  const std = squares.map((sum, at) => Math.sqrt(sum / sizes[at]));
  return { min: known(min), max: known(max), mean: known(mean), std, zeros, bad };
}
