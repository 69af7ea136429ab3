// The controls beside a view: the iteration, a sequence's item, the axes and the slice.

import { h, select } from "../dom.js";

/** A slider over `size` positions, with a box to type one in, unless `spell` names them. */
export function slider(label, size, value, onchange, spell) {
  const limits = { min: 0, max: size - 1, value };
  const range = h("input", { type: "range", "aria-label": label, ...limits });
  const number = spell
    ? h("output", {}, spell(value))
    : h("input", { type: "number", "aria-label": `Index of ${label}`, ...limits });
  range.addEventListener("input", () => {
    number.value = spell ? spell(range.valueAsNumber) : range.value;
  });
  for (const input of [range, number]) {
    input.addEventListener("change", () => {
      const at = Math.min(size - 1, Math.max(0, Math.floor(input.valueAsNumber) || 0));
      range.value = at;
      number.value = spell ? spell(at) : at;
      onchange(at);
    });
  }
  return h("label.picker", {}, h("span", {}, label), range, number);
}

/**
 * A few words to choose from, for one of a view's options. The first is the default.
 * @param {ValueView} view
 */
export function choice(view, option, words, label = option) {
  const chosen = view.options[option] ?? words[0];
  const onchange = (word) => view.setOption(option, word === words[0] ? undefined : word);
  const options = words.map((word) => [word, word]);
  return h("label.picker", {}, h("span", {}, label), select(label, options, chosen, onchange));
}

/**
 * Pickers that change the axes and the index of `shown`, and then call back.
 * @param {Shown} shown
 * @param {{onAxes: () => void, onSlice: () => void}} callbacks
 * @param {number[]} [drawn] The axes that a view draws, if they are not the user's to choose.
 */
export function slicePickers(shown, { onAxes, onSlice }, drawn = undefined) {
  const { shape } = shown.summary;
  const options = shape.map((size, axis) => [axis, `axis ${axis} (${size})`]);
  const axisPicker = (side, other) => {
    const choose = (axis) => {
      if (shown[other] === axis) shown[other] = shown[side];
      shown[side] = axis;
      onAxes();
    };
    return h("label.picker", {}, h("span", {}, side), select(side, options, shown[side], choose));
  };
  const sliders = shape.map((size, axis) => {
    const move = (at) => {
      shown.index[axis] = at;
      onSlice();
    };
    const isFixed = size > 1 && !(drawn ?? [shown.rows, shown.columns]).includes(axis);
    return isFixed && slider(`axis ${axis}`, size, shown.index[axis], move);
  });
  return [
    !drawn && shape.length > 1 && [axisPicker("rows", "columns"), axisPicker("columns", "rows")],
    sliders,
  ];
}
