// Kernel time, as a coloring that sums over modules, and as a table.

import { select } from "../../dom.js";
import { link } from "../../panels/links.js";
import { totalsPanel } from "../../panels/totals.js";

const SESSIONS = [
  [true, "Optimized session"],
  [false, "Node by node"],
];

function timeText(seconds) {
  const [unit, size] =
    seconds >= 0.9995 ? ["s", 1] : seconds >= 0.9995e-3 ? ["ms", 1e-3] : ["µs", 1e-6];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

/**
 * @param {App} app
 * @param {Feature<"timing">} feature
 */
export default function timing(app, feature) {
  let profile = feature.state.given;
  const canMeasure = () => app.live && feature.state.canMeasure;
  if (!profile && !canMeasure()) return;

  const measure = (args) => app.notices.during("Timing…", feature.request("measure", args));
  const chooseSession = (optimized) =>
    app.attempt(async () => {
      try {
        profile = await measure({ optimized });
      } finally {
        await onChoose();
      }
    });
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
    profile ??= await measure();
    addOverlay();
    const content = totalsPanel(app, {
      title: "kernel time",
      values: profile.seconds,
      calls: profile.calls,
      format: timeText,
      notes: notesOn(app, profile),
      controls: canMeasure() && select("Session", SESSIONS, profile.isOptimized, chooseSession),
    });
    app.drawer.show({ id: "time", content });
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

/**
 * @param {App} app
 * @param {NodeTimes} profile
 */
function notesOn(app, { measured, fused, unfused }) {
  const left = unfused.map(({ pattern, nodes }) => {
    const first = app.model.item(nodes[0]);
    return [
      `Not fused: ${pattern} ×${nodes.length}`,
      first && [", first at ", link(app, first)],
      ".",
    ];
  });
  const fusions = Object.entries(fused).map(([op, times]) => `${op} ×${times}`);
  return [`Measured: ${measured}.`, fusions.length > 0 && `Fused: ${fusions.join(", ")}.`, ...left];
}
