// A Debugger's controls: moves, breakpoints and overrides.

import { h, icon, iconButton } from "../../dom.js";
import { showFinding } from "../../panels/findings.js";
import { link } from "../../panels/links.js";
import { breakpointForm } from "./forms.js";
import { overriddenItems, overrideForm, overrideList } from "./overrides.js";

const MOVES = [
  ["resume", "Continue", "M4.5 3v10l8-5z"],
  ["step", "Step", "M2.5 9a5.5 5.5 0 0 1 10.5-1.5M13.5 4v4h-4M8 12.5v.1"],
  ["step_into", "Into", "M8 2v8M5 7l3 3l3-3M8 13.5v.1"],
  ["step_out", "Out", "M8 10v-8M5 5l3-3l3 3M8 13.5v.1"],
  ["restart", "Restart", "M3.5 5a5.2 5.2 0 1 1-.7 4M3 2v3.5h3.5"],
];

const iterationsOf = ({ iterations }) => (iterations.length ? `@${iterations.join(",")}` : "");

/**
 * @param {App} app
 * @param {Feature<"debugger">} feature
 */
export default function debuggerControls(app, feature) {
  let place;
  // Each click waits for the one before it, so that quick clicks all count, in their order.
  /** @type {Promise<unknown>} */
  let last = Promise.resolve();
  /** @type {(...request: Call<"debugger">) => Promise<unknown>} */
  const send = (method, args) => {
    last = last.then(() => app.attempt(() => feature.request(method, /** @type {any} */ (args))));
    return last;
  };
  const follow = () => {
    const { state } = feature;
    if (!state) {
      place = undefined;
      return app.overlays.remove("debugger");
    }
    stop.hidden = !state.can_stop;
    app.overlays.add({
      id: "debugger",
      order: 5,
      nodes: marks(state, overriddenItems(app, state.overridden)),
    });
    status.replaceChildren(...statusOf(app, state));
    for (const [at, [how]] of MOVES.entries())
      buttons[at].disabled = state.finished && how !== "restart";
    const now = JSON.stringify([state.node_id, state.iterations, state.has_run]);
    if (now === place) return;
    place = now;
    const failure = app.state.findings.find((finding) => finding.node_id === state.node_id);
    if (failure && state.has_run) return showFinding(app, failure);
    app.light(null);
    if (state.node_id) app.select(state.node_id, { at: iterationsOf(state) });
  };
  const status = h("span.debug-status");
  const buttons = MOVES.map(([how, text, path], at) =>
    h(
      at ? "button.plain" : "button.primary",
      { onclick: () => send("move", { how }) },
      icon(path),
      text,
    ),
  );
  const leave = { title: "Go back to the finished run", onclick: () => send("stop", {}) };
  const stop = h("button.plain", leave, icon("M4 4h8v8h-8z"), "Stop");
  const bar = h("div.actions.debug-bar", {}, app.live && [buttons, stop], status);
  app.toolbar.add({ id: "debugger", order: 10, render: () => feature.state && bar });
  let wasOn = Boolean(feature.state);
  app.on("state", () => {
    if (wasOn !== Boolean(feature.state)) app.toolbar.refresh();
    wasOn = Boolean(feature.state);
  });
  app.on("state", follow);
  follow();
  if (!app.live) return;

  const form = breakpointForm(app, send);
  const listed = ({ text }) =>
    h(
      "div.breakpoint",
      {},
      h("span", {}, text.replace("breakpoint ", "")),
      iconButton("close", "Remove", () => send("clear", { text })),
    );
  const render = () => feature.state && [feature.state.breakpoints.map(listed), form];
  app.sidebar.add({ id: "breakpoints", title: "Breakpoints", order: 20, render });
  app.sidebar.add({
    id: "overrides",
    title: "Overrides",
    order: 9,
    render: () => feature.state && overrideList(app, feature.state.overridden, send),
  });
  app.details.add({
    order: 10,
    title: "Debug",
    render: (selection) => feature.state && controlsFor(feature.state, selection, send),
  });
  app.details.add({
    order: 10,
    title: "",
    render: (selection) => !feature.state && startButton(selection, send),
  });
}

/** @param {Partial<Selected>} selection */
function startButton({ item, tensor }, send) {
  if (tensor || (item && !item.op)) return null;
  const onclick = () => send("start", item ? { node: item.id } : {});
  const title = "Run again under the debugger, with breakpoints and overrides";
  const text = item ? "Step from here" : "Step through";
  return h("button.plain", { onclick, title }, icon(MOVES[1][2]), text);
}

/** @param {Features["debugger"]["state"]} state */
function marks(state, overridden) {
  const points = state.breakpoints.filter((point) => point.node);
  const nodes = new Map(points.map(({ node }) => [node, { tone: "warning", badge: "break" }]));
  for (const id of overridden) nodes.set(id, { tone: "warning", badge: "overridden" });
  if (state.node_id && !state.has_failed) {
    nodes.set(state.node_id, { tone: "good", badge: state.has_run ? "just ran" : "next" });
  }
  return Object.fromEntries(nodes);
}

/** @param {App} app */
function statusOf(app, state) {
  if (state.finished) {
    const missing = state.missing_outputs.join(", ");
    const lack =
      missing && h("span.debug-missing", { title: missing }, `with no value for ${missing}`);
    return [h("b", {}, "Finished"), lack].filter(Boolean);
  }
  const at = iterationsOf(state);
  const reason = ["step", "start", "reached"].includes(state.reason) ? "" : state.reason;
  return [
    h("b", {}, state.has_run ? "After" : "Before"),
    link(app, state.node_id, { text: state.node_id + at, at }),
    h("span.muted", { title: reason }, reason),
  ];
}

/**
 * @param {Features["debugger"]["state"]} state
 * @param {Partial<Selected>} selection
 */
function controlsFor(state, { item, tensor, at }, send) {
  const button = (text, method, args) =>
    h("button.plain", { onclick: () => send(method, args) }, text);
  if (tensor)
    return (
      (tensor.observed || tensor.isStored) && overrideForm(tensor, at || iterationsOf(state), send)
    );
  if (item?.kind === "module" && item.parent)
    return button(
      "Break on entering",
      "break_at",
      item.entry ? { node: item.entry } : { scope: item.id },
    );
  if (!item?.op) return null;
  const point = state.breakpoints.find(({ node }) => node === item.id);
  return h(
    "div.actions",
    {},
    button("Run to here", "move", { how: "run_to", node: item.id }),
    point
      ? button("Remove breakpoint", "clear", { text: point.text })
      : button("Break here", "break_at", { node: item.id }),
  );
}
