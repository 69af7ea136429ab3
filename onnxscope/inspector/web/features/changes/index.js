// The nodes that were added, removed, changed or fused: against another model, or by onnxruntime.

import { fields } from "../../dom.js";
import { count } from "../../format.js";
import { groupBy, opsText, summary } from "./summary.js";

/**
 * @param {App} app
 * @param {Feature<"changes">} feature
 */
export default function changes(app, feature) {
  const { other, first } = feature.state;
  const labels = {
    other: other && "changes",
    optimized: (app.live || first === "optimized") && "fusions",
  };
  for (const [against, label] of Object.entries(labels)) {
    if (!label) continue;
    const id = `changes-${against}`;
    const isOptimized = against === "optimized";
    let shown;
    const show = async () => {
      const request = feature.request("changes", { against });
      const diff = await app.notices.during("Comparing the graphs…", request);
      const notes = notesOf(diff, isOptimized);
      app.overlays.add({ id, label, nodes: Object.fromEntries(notes), onChoose });
      const title = isOptimized ? "In onnxruntime" : "Changes";
      const render = () => summary(app, diff, isOptimized ? null : other);
      app.sidebar.add({ id, title, order: 25, render });
      app.details.add({
        id,
        title,
        order: 45,
        render: ({ item }) => fields(notes.get(item?.id)?.rows ?? []),
      });
    };
    const onChoose = () => {
      shown ??= show().catch((error) => {
        shown = undefined;
        throw error;
      });
      return shown;
    };
    app.overlays.add({ id, label, nodes: {}, onChoose });
    if (first === against) app.attempt(() => onChoose().then(() => app.colorBy(id)));
  }
}

/** For each drawn node, its mark, and the rows that the node panel shows. The first mark wins. */
function notesOf({ added, removed, changed, groups }, isOptimized) {
  const notes = new Map();
  const note = (id, tone, badge, ...rows) => {
    if (!id) return;
    if (!notes.has(id)) notes.set(id, { tone, badge, rows: [] });
    notes.get(id).rows.push(...rows);
  };
  const [drawn, undrawn] = isOptimized ? [removed, added] : [added, removed];
  for (const { op, drawn: ids, others } of groups) {
    const rows = isOptimized
      ? [
          ["runs as", opsText(others)],
          ids.length > 1 && ["fused with", count(ids.length - 1, "other node")],
        ]
      : [["replaces", opsText(others)]];
    for (const id of ids)
      note(id, isOptimized ? "accent" : "good", isOptimized ? op : "added", ...rows);
  }
  for (const { at, folded } of drawn) {
    if (!isOptimized) note(at, "good", "added", ["added", "only this model has it"]);
    else if (folded) note(at, "muted", "folded", ["folded", "it only computes constants or sizes"]);
    else note(at, "muted", "removed", ["removed", "onnxruntime does without it"]);
  }
  for (const { at, texts } of changed) {
    note(at, "warning", "changed", ...texts.map((text) => ["changed", text]));
  }
  const near = groupBy(undrawn, ({ at }) => at);
  for (const [at, nodes] of near) {
    if (notes.get(at)?.rows.some((row) => row[0] === "replaces")) continue;
    const [tone, sign, label] = isOptimized ? ["good", "+", "added"] : ["error", "−", "removed"];
    note(at, tone, `${sign}${nodes.length}`, [
      `${label} above`,
      opsText(nodes.map(({ op }) => op)),
    ]);
  }
  return notes;
}
