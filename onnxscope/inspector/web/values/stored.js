// Tiles and histograms of the values stored in an offline page. They match arrays.py.

import { isFill } from "./slices.js";

const BINS = 64;
const RARE_FILLS = 0.01;

/** `leader` has the values of the `guide`, if there is one. */
export function tileOf(
  flat,
  { shape, fill },
  { rows, columns, index, window, most, guide },
  leader,
) {
  const strides = shape.map((_, axis) =>
    shape.slice(axis + 1).reduce((size, dim) => size * dim, 1),
  );
  const base = index.reduce(
    (sum, at, axis) => (axis === rows || axis === columns ? sum : sum + at * strides[axis]),
    0,
  );
  const [rowStride, columnStride] = [strides[rows] ?? 0, strides[columns] ?? 0];
  const reader = (values) => (row, column) =>
    values[base + row * rowStride + column * columnStride];
  const [read, lead] = [reader(flat), reader(leader ?? flat)];
  const [top, bottom, left, right] = window;
  const down = Math.max(1, Math.ceil((bottom - top) / most[0]));
  const across = Math.max(1, Math.ceil((right - left) / most[1]));
  const isReduced = down * across > 1 && !Array.isArray(flat);
  const distance = isReduced && (leader ? Math.abs : distanceFromMean(read, window, fill));
  const tile = {
    shape: [Math.ceil((bottom - top) / down), Math.ceil((right - left) / across)],
    steps: [down, across],
    corner: [top, left],
    guide,
    rows: [],
    columns: [],
    values: [],
  };
  for (let row = top; row < bottom; row += down) {
    for (let column = left; column < right; column += across) {
      const block = [row, Math.min(bottom, row + down), column, Math.min(right, column + across)];
      const [pickedRow, pickedColumn] = isReduced ? oddest(lead, block, distance) : [row, column];
      tile.rows.push(pickedRow);
      tile.columns.push(pickedColumn);
      tile.values.push(read(pickedRow, pickedColumn));
    }
  }
  return tile;
}

/** A function that says how odd a value is. A fill comes last, unless fills are rare. */
function distanceFromMean(read, [top, bottom, left, right], fill) {
  let [total, finite, fills] = [0, 0, 0];
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      const value = Number(read(row, column));
      if (isFill(value, fill)) fills++;
      else if (Number.isFinite(value)) {
        total += value;
        finite++;
      }
    }
  }
  const mean = finite && Number.isFinite(total) ? total / finite : 0;
  const ofFill = fills < RARE_FILLS * (bottom - top) * (right - left) ? Number.MAX_VALUE : -0.5;
  return (value) => (isFill(value, fill) ? ofFill : Math.abs(value - mean));
}

/** The place of a block's first NaN, or else of its value at the greatest distance. */
function oddest(read, block, distanceOf) {
  const [top, bottom, left, right] = block;
  let [farthest, place] = [-1, [top, left]];
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      const distance = distanceOf(Number(read(row, column)));
      if (Number.isNaN(distance)) return [row, column];
      if (distance > farthest) [farthest, place] = [distance, [row, column]];
    }
  }
  return place;
}

export function histogramOf(flat, isInteger, { low, high }, fill) {
  const isExact = low === high || (isInteger && high - low < BINS);
  const width = isExact ? 1 : high / BINS - low / BINS;
  const counts = new Float64Array(isExact ? high - low + 1 : BINS);
  for (const stored of flat) {
    const value = Number(stored);
    if (!Number.isFinite(value) || isFill(value, fill)) continue;
    counts[Math.min(counts.length - 1, Math.max(0, Math.floor(value / width - low / width)))]++;
  }
  return { start: low, width, counts, isExact };
}
