// Token ids as tokens: as a view of their own, and as the names along another tensor's axes.

import { h } from "../dom.js";
import { indexText, product } from "../format.js";

/**
 * @param {ValueView} view
 * @param {Side[]} sides
 */
export async function tokens(element, view, sides = [{ source: "value" }]) {
  const { app, key, summary } = view;
  const shown = sides.filter(({ diverging }) => !diverging);
  const sources = shown.length > 1 ? ["dequantized", "reference"] : ["value"];
  const all = await Promise.all(sources.map((source) => app.values.tokens(key, source)));
  const { shape } = summary;
  const length = shape.findLast((size) => size > 1) ?? 1;
  const indexOf = (flat) =>
    shape.map((size, axis) => Math.floor(flat / product(shape.slice(axis + 1))) % size);
  const chip = (flat) => {
    const differs = all.some(({ ids }) => ids[flat] !== all[0].ids[flat]);
    const isUnknown = !all[0].texts[flat];
    const properties = {
      title: `${indexText(indexOf(flat))}${isUnknown ? " is not in the vocabulary" : ""}`,
      "data-tone": differs ? "error" : isUnknown && "warning",
      onclick: () => view.pick(indexOf(flat)),
    };
    const lines = all.map(({ ids, texts }) => [
      h("b", {}, texts[flat] || "?"),
      h("span", {}, ids[flat]),
    ]);
    return h("button.token", properties, lines);
  };
  const sequence = (_, row) =>
    h(
      "div.token-row",
      {},
      Array.from({ length }, (_, at) => chip(row * length + at)),
    );
  const rows = Array.from({ length: product(shape) / length }, sequence);
  const note = all.length > 1 && h("div.map-note", {}, "each token is above its reference");
  element.append(h("div.table-view", {}, h("div.table-scroll.token-rows", {}, rows), note));
}

/**
 * By axis, the names of its positions: a map's keys, or the tokens that it runs along.
 * @param {ValueView} view
 * @returns {Promise<Record<number, string[]>>}
 */
export async function axisNames({ app, summary, index, rows, columns }) {
  const { shape, labels, meaning } = summary;
  const names = labels ? { [shape.length - 1]: labels } : {};
  // Along the batch, each position has tokens of its own.
  if (shape[0] > 1 && (rows === 0 || columns === 0)) return names;
  for (const { axis, ids, start } of meaning?.tokenAxes ?? []) {
    // A page may have left the ids out, and then the positions keep their numbers.
    const fed = await app.values.tokens(ids, "value").catch(() => null);
    if (!fed) continue;
    const [batch, length] = fed.shape;
    const first = Math.floor((index[0] * batch) / shape[0]) * length;
    const cached = Array.from({ length: start }, (_, at) => String(at));
    names[axis] = [...cached, ...fed.texts.slice(first, first + length)];
  }
  return names;
}
