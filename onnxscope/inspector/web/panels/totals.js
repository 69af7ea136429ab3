// A table of one figure by node, by module or by op, with the largest first.

import { h, replace } from "../dom.js";
import { ancestors } from "../model.js";
import { link } from "./links.js";

const MOST_ROWS = 100;

/** What each table sums a node's value into. */
/** @type {Record<string, (item: Item) => any[]>} */
const GROUPINGS = {
  Nodes: (item) => [item],
  Modules: (item) => ancestors(item).filter((box) => box.parent && box.kind !== "group"),
  Ops: (item) => [item.op.type],
};

/**
 * `values` and `calls` are by node id. `notes` stand above the table.
 * @typedef {{
 *   title: string,
 *   values: Record<string, number>,
 *   format: (value: number) => string,
 *   notes: any[],
 *   calls?: Record<string, number>,
 *   controls?: any,
 * }} Totals
 */

/**
 * @param {App} app
 * @param {Totals} totals
 */
export function totalsPanel(app, totals) {
  const total = Object.values(totals.values).reduce((sum, value) => sum + value, 0);
  const tabs = h("div.tabs", { role: "tablist" });
  const body = h("div.totals-table");
  const notes = totals.notes.filter(Boolean).map((note) => [note, " "]);
  const show = (chosen) => {
    const tab = (name) =>
      h(
        "button",
        { role: "tab", "aria-selected": String(name === chosen), onclick: () => show(name) },
        name,
      );
    replace(tabs, Object.keys(GROUPINGS).map(tab));
    const table = totalsTable(app, totals, total, GROUPINGS[chosen]);
    replace(body, notes.length > 0 && h("p.muted.totals-notes", {}, notes), table);
  };
  show("Nodes");
  const head = h(
    "div.value-head",
    {},
    h("b.totals-title", {}, totals.title),
    h("span.type-text", {}, totals.format(total)),
    tabs,
    totals.controls,
  );
  return h("div.value-panel", {}, head, body);
}

/**
 * @param {App} app
 * @param {Totals} totals
 */
function totalsTable(app, { title, values, format, calls }, total, groupsOf) {
  const sums = new Map();
  for (const [id, value] of Object.entries(values)) {
    const item = app.model.item(id);
    for (const group of item ? groupsOf(item) : []) {
      const sum = sums.get(group) ?? { value: 0, calls: 0 };
      sums.set(group, { value: sum.value + value, calls: sum.calls + (calls?.[id] ?? 0) });
    }
  }
  const sorted = [...sums].sort(([, a], [, b]) => b.value - a.value).slice(0, MOST_ROWS);
  const row = ([group, sum]) =>
    h(
      "tr",
      {},
      h("td.number", {}, format(sum.value)),
      h("td.number", {}, `${((100 * sum.value) / (total || 1)).toFixed(1)}%`),
      h(
        "td.totals-bar",
        { style: `--share: ${sum.value / (sorted[0][1].value || 1)}` },
        h("div.share-bar"),
      ),
      calls && h("td.number", {}, sum.calls.toLocaleString("en")),
      h("td", {}, group.op?.type ?? group.kind ?? group),
      h("td.totals-name", {}, group.id && link(app, group)),
    );
  const head = h(
    "tr",
    {},
    h("th.number", {}, title),
    h("th.number", {}, "share"),
    h("th"),
    calls && h("th.number", {}, "calls"),
    h("th"),
    h("th"),
  );
  return h("table.data-table", {}, h("thead", {}, head), h("tbody", {}, sorted.map(row)));
}
