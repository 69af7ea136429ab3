// Places in a slice. A window is its top, bottom, left and right; the second of each is exclusive.

const AROUND = { rows: 5, columns: 7 };

/** The last two axes that are longer than 1, or else the last two. arrays.py has the same rule. */
export function defaultAxes(shape) {
  const ranked = [...shape.keys()].sort(
    (a, b) => Number(shape[a] > 1) - Number(shape[b] > 1) || a - b,
  );
  return [null, null, ...ranked.slice(-2).sort((a, b) => a - b)].slice(-2);
}

/**
 * The axes of the rows and the columns of an image, a feature map or attention; or else nothing.
 * @param {Summary} summary
 */
export function pictureAxes({ meaning }) {
  return { image: meaning?.image, grid: meaning?.grid?.axes }[meaning?.best]?.slice(1);
}

/** The rows and columns of a slice. */
export function sliceSize({ summary, rows, columns }) {
  return [summary.shape[rows] ?? 1, summary.shape[columns] ?? 1];
}

/** The whole index of a slice's cell. */
export function elementAt({ index, rows, columns }, row, column) {
  return index.map((at, axis) => (axis === rows ? row : axis === columns ? column : at));
}

export function wholeWindow(view) {
  const [height, width] = sliceSize(view);
  return [0, height, 0, width];
}

/** A window on an element, small enough to show each of its neighbors. */
export function windowAround(view, element) {
  const size = sliceSize(view);
  return ["rows", "columns"].flatMap((side, at) => {
    const middle = element[view[side]] ?? 0;
    return [Math.max(0, middle - AROUND[side]), Math.min(size[at], middle + AROUND[side] + 1)];
  });
}

/** Whether a value is a mask's fill. `fill` is the highest one, from the tensor's summary. */
export function isFill(value, fill) {
  return fill !== undefined && value <= fill && Number.isFinite(value);
}
