// The sidebar's account of what differs between two graphs.

import { h, nameText } from "../../dom.js";
import { count } from "../../format.js";

const MOST_LISTED = 200;

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

/** `Add ×2, Mul`. */
export function opsText(ops) {
  const tally = [...groupBy(ops, (op) => op)];
  return tally.map(([op, all]) => (all.length > 1 ? `${op} ×${all.length}` : op)).join(", ");
}

/**
 * `other` names the older model. Without it, the other graph is onnxruntime's.
 * @param {App} app
 */
export function summary(app, diff, other) {
  const { before, after, ends, added, removed, changed, groups } = diff;
  const sizes = `${count(before, "node")} ${other ? "became" : "become"} ${after.toLocaleString("en")}`;
  const fusions = other ? [] : [...groupBy(groups, ({ op }) => op)];
  const nodes = (label, tone, entries) =>
    list(label, tone, entries, ({ at, op, name }) => row(app, at ? [at] : [], op, name));
  const isSame = ![ends, added, removed, changed, groups].some((entries) => entries.length);
  return h(
    "div.changes",
    {},
    h("p", {}, other ? `Since ${other}: ${isSame ? "no change" : sizes}` : sizes),
    ends.map((text) => h("p.muted", {}, text)),
    fusions.map(([op, all]) =>
      list(op, "accent", all, ({ drawn }) =>
        row(app, drawn, count(drawn.length, "node"), drawn.at(-1)),
      ),
    ),
    nodes("added", "good", added),
    nodes("changed", "warning", changed),
    nodes(
      "removed",
      other ? "error" : "muted",
      removed.filter(({ folded }) => !folded),
    ),
    nodes(
      "folded",
      "muted",
      removed.filter(({ folded }) => folded),
    ),
  );
}

function list(label, tone, entries, render) {
  const hidden = entries.length - MOST_LISTED;
  return (
    entries.length > 0 &&
    h(
      "details",
      {},
      h(
        "summary",
        {},
        h("span.swatch", { "data-tone": tone }),
        label,
        h("span.number", {}, entries.length.toLocaleString("en")),
      ),
      entries.slice(0, MOST_LISTED).map(render),
      hidden > 0 && h("p.muted", {}, `and ${hidden.toLocaleString("en")} more`),
    )
  );
}

/** @param {App} app */
function row(app, ids, kind, name) {
  const onclick = () => app.select(ids.at(-1));
  return h(
    "button.changes-row",
    { title: name, disabled: !ids.length, onclick },
    h("span.muted", {}, kind),
    nameText(name),
  );
}
