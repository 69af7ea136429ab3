// Tiles and histograms of the values stored in an offline page. They match arrays.py.

const BINS = 64;

export function tileOf(flat, shape, { rows, columns, index, window, most }) {
  const strides = shape.map((_, axis) =>
    shape.slice(axis + 1).reduce((size, dim) => size * dim, 1),
  );
  const base = index.reduce(
    (sum, at, axis) => (axis === rows || axis === columns ? sum : sum + at * strides[axis]),
    0,
  );
  const [rowStride, columnStride] = [strides[rows] ?? 0, strides[columns] ?? 0];
  const read = (row, column) => flat[base + row * rowStride + column * columnStride];
  const [top, bottom, left, right] = window;
  const down = Math.max(1, Math.ceil((bottom - top) / most[0]));
  const across = Math.max(1, Math.ceil((right - left) / most[1]));
  const isReduced = down * across > 1 && !Array.isArray(flat);
  const center = isReduced ? finiteMean(read, window) : 0;
  const tile = {
    shape: [Math.ceil((bottom - top) / down), Math.ceil((right - left) / across)],
    steps: [down, across],
    rows: [],
    columns: [],
    values: [],
  };
  for (let row = top; row < bottom; row += down) {
    for (let column = left; column < right; column += across) {
      const block = [row, Math.min(bottom, row + down), column, Math.min(right, column + across)];
      const [pickedRow, pickedColumn] = isReduced ? oddest(read, block, center) : [row, column];
      tile.rows.push(pickedRow);
      tile.columns.push(pickedColumn);
      tile.values.push(read(pickedRow, pickedColumn));
    }
  }
  return tile;
}

function finiteMean(read, [top, bottom, left, right]) {
  let [total, finite] = [0, 0];
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      const value = Number(read(row, column));
      if (!Number.isFinite(value)) continue;
      total += value;
      finite++;
    }
  }
  return finite && Number.isFinite(total) ? total / finite : 0;
}

/** The place of a block's first NaN, or else of its value farthest from the centre. */
function oddest(read, block, center) {
  const [top, bottom, left, right] = block;
  let [farthest, place] = [-1, [top, left]];
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      const distance = Math.abs(Number(read(row, column)) - center);
      if (Number.isNaN(distance)) return [row, column];
      if (distance > farthest) [farthest, place] = [distance, [row, column]];
    }
  }
  return place;
}

export function histogramOf(flat, isInteger, { low, high }) {
  const hasBinForEach = isInteger && high - low < BINS;
  const start = hasBinForEach ? low - 0.5 : low;
  const width = hasBinForEach ? 1 : high / BINS - low / BINS || 1;
  const counts = new Float64Array(hasBinForEach ? high - low + 1 : high > low ? BINS : 1);
  for (const stored of flat) {
    const place = Math.floor(Number(stored) / width - start / width);
    if (Number.isFinite(place)) counts[Math.min(counts.length - 1, Math.max(0, place))]++;
  }
  return { start, width, counts };
}
