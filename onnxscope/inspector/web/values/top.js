// The highest of a row of scores, with the names of their classes.

import { h } from "../dom.js";
import { exactText, numberText } from "../format.js";
import { axisNames } from "./tokens.js";

const ROWS_AT_ONCE = 16; // As in features/meanings.py.

/**
 * @param {ValueView} view
 * @param {Side[]} sides
 */
export async function top(element, view, sides = [{ source: "value" }]) {
  const { app, key, summary, index } = view;
  const shown = sides.filter(({ diverging }) => !diverging);
  const sources = shown.length > 1 ? ["dequantized", "reference"] : ["value"];
  const row = index.slice(0, -1).reduce((flat, at, axis) => flat * summary.shape[axis] + at, 0);
  const page = Math.floor(row / ROWS_AT_ONCE);
  const reply = await app.host.request("meanings", "top", { key, sources, page });
  const ranking = reply.rows[row % ROWS_AT_ONCE];
  const { classes, names } = ranking;
  const hasShares = ranking.sides.every(({ shares }) => shares);
  const lengths = ranking.sides.map(({ scores, shares }) => (hasShares ? shares : scores));
  const longest = Math.max(...lengths.flatMap((list) => [...list]).filter(Number.isFinite));

  const cells = (at) =>
    ranking.sides.map(({ scores, ranks, shares }, side) => {
      const share = Math.max(0, lengths[side][at] / longest) || 0;
      const tone = (!Number.isFinite(scores[at]) && "error") || undefined;
      const hasMoved = ranks[at] !== ranking.sides[0].ranks[at];
      return [
        side > 0 && h("td.number", { "data-tone": hasMoved && "warning" }, ranks[at]),
        h(
          "td.number",
          { "data-tone": tone, title: exactText(scores[at], summary.dtype) },
          numberText(scores[at], 4),
        ),
        hasShares && h("td.number", {}, percent(shares[at])),
        h("td.bar", {}, h("span", { "data-side": side, style: `--share: ${share}` })),
      ];
    });
  const line = (number, at) =>
    h(
      "tr",
      { onclick: () => view.pick(index.with(-1, number)) },
      h("td.number.muted", {}, ranking.sides[0].ranks[at]),
      h("td.number", {}, number),
      names && h("td.class-name", { title: names[at] }, names[at]),
      cells(at),
    );
  const heading = (text) => h("th.number", {}, text);
  const head = h(
    "tr",
    {},
    ["rank", "index"].map(heading),
    names && h("th", {}, "name"),
    shown.map(({ title }, side) => [
      side > 0 && heading("rank"),
      heading(title ?? "value"),
      hasShares && heading("softmax"),
      h("th"),
    ]),
  );
  const before = index.length === 3 && (await axisNames(view))[1]?.[index[1]];
  const notes = [
    `the highest of ${summary.shape.at(-1).toLocaleString("en")}`,
    before && `at the token ${before}`,
    reply.note ?? (!names && "to name the classes, give --labels, or labels= in Python"),
  ];
  const table = h("table.ranking", {}, h("thead", {}, head), h("tbody", {}, classes.map(line)));
  const note = h("div.map-note", {}, notes.filter(Boolean).join(" · "));
  element.append(h("div.table-view", {}, h("div.table-scroll", {}, table), note));
}

function percent(share) {
  return share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}
