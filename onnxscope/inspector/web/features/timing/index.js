// Kernel time, as a colouring that sums over modules, and as a table.

import { h, replace } from "../../dom.js";
import { ancestors } from "../../model.js";
import { link } from "../../panels/links.js";

const MOST_ROWS = 100;

function timeText(seconds) {
  const [unit, size] =
    seconds >= 0.9995 ? ["s", 1] : seconds >= 0.9995e-3 ? ["ms", 1e-3] : ["µs", 1e-6];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

/** What each table sums a node's time into. */
/** @type {Record<string, (item: Item) => any[]>} */
const GROUPINGS = {
  Nodes: (item) => [item],
  Modules: (item) => ancestors(item).filter((box) => box.parent && box.kind !== "group"),
  Ops: (item) => [item.op.type],
};

/**
 * @param {App} app
 * @param {Feature<"timing">} feature
 */
export default function timing(app, feature) {
  let profile = feature.state.given;
  if (!profile && !(app.live && feature.state.canMeasure)) return;

  const addOverlay = () => {
    const nodes = Object.entries(profile?.seconds ?? {}).map(([id, value]) => [id, { value }]);
    app.overlays.add({
      id: "time",
      label: "time",
      rollup: "sum",
      format: timeText,
      nodes: Object.fromEntries(nodes),
      onChoose,
    });
  };
  async function onChoose() {
    profile ??= await app.notices.during("Timing each node…", feature.request("measure"));
    addOverlay();
    app.drawer.show({ id: "time", content: timePanel(app, profile) });
  }
  addOverlay();
  if (profile) app.colorBy("time");
  app.on("state", () => {
    if (feature.state.given || !profile) return;
    profile = null; // It measured a run that has since changed.
    addOverlay();
    if (app.overlayId === "time") app.colorBy("op");
    if (app.drawer.id === "time") app.drawer.close();
  });
}

/** @param {App} app */
function timePanel(app, profile) {
  const total = Object.values(profile.seconds).reduce((sum, seconds) => sum + seconds, 0);
  const tabs = h("div.tabs", { role: "tablist" });
  const body = h("div.time-table");
  const show = (chosen) => {
    const tab = (name) =>
      h(
        "button",
        { role: "tab", "aria-selected": String(name === chosen), onclick: () => show(name) },
        name,
      );
    replace(tabs, Object.keys(GROUPINGS).map(tab));
    replace(body, timeTable(app, profile, total, GROUPINGS[chosen]));
  };
  show("Nodes");
  const head = h(
    "div.value-head",
    {},
    h("b", {}, "Kernel time"),
    h("span.type-text", {}, timeText(total)),
    tabs,
  );
  return h("div.value-panel", {}, head, body);
}

/** @param {App} app */
function timeTable(app, profile, total, groupsOf) {
  const sums = new Map();
  for (const [id, seconds] of Object.entries(profile.seconds)) {
    const item = app.model.item(id);
    for (const group of item ? groupsOf(item) : []) {
      const sum = sums.get(group) ?? { seconds: 0, calls: 0 };
      sums.set(group, { seconds: sum.seconds + seconds, calls: sum.calls + profile.calls[id] });
    }
  }
  const sorted = [...sums].sort(([, a], [, b]) => b.seconds - a.seconds).slice(0, MOST_ROWS);
  const row = ([group, { seconds, calls }]) =>
    h(
      "tr",
      {},
      h("td.number", {}, timeText(seconds)),
      h("td.number", {}, `${((100 * seconds) / (total || 1)).toFixed(1)}%`),
      h(
        "td.time-bar",
        { style: `--share: ${seconds / (sorted[0][1].seconds || 1)}` },
        h("div.share-bar"),
      ),
      h("td.number", {}, calls.toLocaleString("en")),
      h("td", {}, group.op?.type ?? group.kind ?? group),
      h("td.time-name", {}, group.id && link(app, group)),
    );
  const head = h(
    "tr",
    {},
    h("th.number", {}, "time"),
    h("th.number", {}, "share"),
    h("th"),
    h("th.number", {}, "calls"),
    h("th"),
    h("th"),
  );
  return h("table.data-table", {}, h("thead", {}, head), h("tbody", {}, sorted.map(row)));
}
