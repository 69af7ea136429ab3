// A comparison: the graph colored by error, a summary, and each tensor beside its reference.

import { fields, h, wrapping } from "../../dom.js";
import { count, nameInLayer } from "../../format.js";
import { splitAddress } from "../../model.js";
import { decibelText, noisePower, powerText, toNumber } from "./decibels.js";
import { showDepthPlot } from "./depth.js";
import { errorRows, verdictText } from "./figures.js";
import { sideBySide } from "./heatmaps.js";

const MOST_BLAMED = 6;

/**
 * @param {App} app
 * @param {Feature<"comparison">} feature
 */
export default function comparison(app, feature) {
  app.attempt(async () => {
    const data = await feature.request("errors");
    const errors = { ...data, tensors: new Map(Object.entries(data.tensors)) };
    addOverlays(app, errors);
    app.sidebar.add({
      id: "comparison",
      title: "Comparison",
      order: 20,
      render: () => summary(app, feature.state, errors),
    });
    app.details.add({ title: "Error", order: 40, render: ({ item }) => ofNode(item, errors) });
    // A page does not hold the references of weights that were only rounded.
    const weights = Object.entries(data.weights).filter(([, found]) => app.live || !found.rounding);
    const compared = new Map([...errors.tensors, ...weights]);
    const iterations = Map.groupBy(errors.tensors.keys(), (key) => app.model.tensor(key)?.id);
    app.tensorRows.add({
      rows: (tensor, address) => ofTensor(app, address, compared, iterations.get(tensor.id) ?? []),
    });
    // An overridden value is not the one that the difference was taken from.
    app.valueViews.add(sideBySide(app, (key) => !feature.state.is_outdated && compared.get(key)));
  });
}

/** @param {App} app */
function addOverlays(app, { tensors, blame }) {
  const own = blame.map((entry) => [entry.node_id, { value: noisePower(entry.own_snr_db) }]);
  const total = new Map();
  for (const { node, identical, scaled_snr_db } of tensors.values()) {
    if (!node || identical) continue;
    total.set(node, { value: Math.max(noisePower(scaled_snr_db), total.get(node)?.value ?? 0) });
  }
  const effects = blame
    .filter((entry) => entry.effect_snr_db !== null)
    .map((entry) => [entry.node_id, { value: noisePower(entry.effect_snr_db) }]);
  const add = (id, label, rollup, entries) =>
    app.overlays.add({
      id,
      label,
      rollup,
      scale: "log",
      format: powerText,
      nodes: Object.fromEntries(entries),
    });
  add("own-error", "own error", "sum", own);
  add("total-error", "total error", "max", total);
  if (effects.length) add("effect", "effect on the outputs", "sum", effects);
  if (own.length || total.size) app.colorBy(own.length ? "own-error" : "total-error");
}

/** @param {App} app */
function open(app, key) {
  app.select(key);
  return app.valuePanel.show(key, { view: "comparison" });
}

/** @param {App} app */
function summary(app, state, errors) {
  const entry = (label, key, text, target = key) =>
    h(
      "button.comparison-entry",
      { title: target, onclick: () => app.attempt(() => open(app, key)) },
      label && h("span.muted", {}, label),
      h("span.place", {}, wrapping(nameInLayer(target))),
      h("span.number", {}, text),
    );
  const tensor = (label, key) => {
    const found = errors.tensors.get(key);
    return found && entry(label, key, verdictText(found), (label !== "ends" && found.node) || key);
  };
  const ends = state.outputs.slice(0, 3);
  const blamed = errors.blame.filter((blame) => blame.significant).slice(0, MOST_BLAMED);
  const byEffect = blamed.every((blame) => blame.effect_snr_db !== null);
  const level = (blame) => (byEffect ? blame.effect_snr_db : blame.own_snr_db);
  return h(
    "div.comparison",
    {},
    h(
      "p",
      {},
      h("b", { "data-tone": state.match ? "good" : "error" }, state.match ? "Match" : "Mismatch"),
      ` against ${state.reference}: ${count(state.compared, "tensor")} compared`,
      state.unmatched > 0 && `, ${state.unmatched.toLocaleString("en")} unmatched`,
    ),
    state.is_outdated && h("p.muted", {}, "All errors are those of the run without overrides."),
    tensor("starts", state.first),
    state.worst !== state.first && tensor("worst", state.worst),
    ends.map((key) => tensor("ends", key)),
    blamed.length > 0 &&
      h("p.muted", {}, byEffect ? "Largest effect on the outputs" : "Largest own error"),
    blamed.map((blame) => entry("", blame.tensor, decibelText(level(blame)), blame.node_id)),
    state.worst &&
      h("button.plain", { onclick: () => showDepthPlot(app, errors, open) }, "Error by depth"),
  );
}

/** @param {Item} item */
function ofNode(item, { blame, changes }) {
  const rank = blame.findIndex((entry) => entry.node_id === item?.id);
  const own = blame[rank];
  const group = own?.others > 0 ? `, with ${count(own.others, "other node")}` : "";
  return fields([
    own && ["own", `${decibelText(own.own_snr_db)} (${rank + 1} of ${blame.length}${group})`],
    own && ["inherited", decibelText(own.inherited_snr_db)],
    own && own.effect_snr_db !== null && ["on the outputs", decibelText(own.effect_snr_db)],
    ...changes.filter(({ node }) => node === item?.id).map(({ text }) => ["changed", text]),
  ]);
}

/**
 * `addresses` are those at which the tensor was compared. In a loop, a bare id means the last.
 * @param {App} app
 */
function ofTensor(app, address, compared, addresses) {
  const isLastIteration = !splitAddress(address).at && !compared.has(address);
  const key = isLastIteration ? addresses.at(-1) : address;
  const found = compared.get(key);
  if (!found) return [];
  const link = (at) =>
    h(
      "button.link",
      { onclick: () => app.attempt(() => app.valuePanel.show(at, { view: "comparison" })) },
      [verdictText(compared.get(at)), splitAddress(at).at].join(" ").trim(),
    );
  const level = (at) =>
    compared.get(at).identical ? Infinity : toNumber(compared.get(at).scaled_snr_db);
  const worst = addresses.reduce((a, b) => (level(b) < level(a) ? b : a), key);
  return [
    ["error", link(key)],
    ["worst iteration", worst !== key && link(worst)],
    ["reference", ![key, splitAddress(key).id].includes(found.reference) && found.reference],
    ...errorRows(found),
  ].filter(([, content]) => content);
}
