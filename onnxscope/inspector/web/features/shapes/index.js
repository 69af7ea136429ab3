// The Dims section of the sidebar, and inferred shapes everywhere else.

import { h, nameText, prose, select } from "../../dom.js";
import { count, shortName } from "../../format.js";
import { showFinding } from "../../panels/findings.js";
import { Inferred } from "./inferred.js";
import { edgeLabel, tensorRows, tensorType } from "./labels.js";
import { lightInputs, originCard } from "./origin.js";

const MOST_CAUSES = 8;
const EDGE_CHOICES = [
  [true, "Edges: observed"],
  [false, "Edges: inferred"],
];

/**
 * @param {App} app
 * @param {Feature<"shapes">} feature
 */
export default function shapes(app, feature) {
  /** @type {Inferred} */
  let inferred = null;
  /** The name of the dim whose origin is shown. */
  let opened = null;
  let showsObserved = true;
  let newest = 0;
  // Kept between renders, with what was typed in them.
  const boxes = new Map();
  const problem = h("p.dim-problem", { role: "alert" });

  const refreshEdges = () =>
    app.edgeLabels.add({
      id: "shapes",
      label: (tensor) => edgeLabel(app, inferred, tensor, showsObserved),
    });
  const show = (reply) => {
    inferred = new Inferred(app.model, reply);
    refreshEdges();
    app.tensorRows.add({
      id: "shapes",
      rows: (tensor) => tensorRows(app, inferred, tensor),
      type: (tensor) => tensorType(app, inferred, tensor),
    });
    const marks = reply.clashes.map(({ node_id }) => [node_id, { tone: "error", badge: "!" }]);
    app.overlays.add({ id: "shapes", nodes: Object.fromEntries(marks) });
    app.sidebar.add({ id: "dims", title: "Dims", order: 20, render });
  };

  const bind = async () => {
    const turn = ++newest;
    const typed = [...boxes].map(([name, box]) => [name, box.value.trim()]);
    const sizes = typed
      .filter(([, text]) => text)
      .map(([name, text]) => [name, /^\d+$/.test(text) ? Number(text) : text]);
    const wholeShapes = Object.entries(inferred.reply.bound).filter(([name]) => !boxes.has(name));
    try {
      const dims = Object.fromEntries([...wholeShapes, ...sizes]);
      const reply = await feature.request("infer", { dims });
      if (turn !== newest) return;
      const root = /** @type {Document} */ (problem.getRootNode());
      const focused = [...boxes.values()].find((box) => box === root.activeElement);
      problem.textContent = "";
      if (app.state.run) showsObserved = false; // The sizes of the run would hide the change.
      show(reply);
      app.emit("dims", dims);
      requestAnimationFrame(() => focused?.focus());
    } catch (error) {
      if (turn === newest) problem.textContent = error.message;
    }
  };

  /** @param {Tensor} tensor */
  const observedSize = (name, tensor) => {
    const axis = tensor && inferred.typeOf(tensor)?.shape?.indexOf(name);
    const size = tensor?.observed?.shape?.[axis];
    return size !== undefined && h("span.muted.dim-observed", {}, `${size} in this run`);
  };
  const sizeBox = ({ name, tensor }) => {
    const size = Object.hasOwn(inferred.reply.bound, name) ? inferred.reply.bound[name] : "";
    if (!app.live && size === "") return observedSize(name, app.model.tensor(tensor));
    if (!app.live) return h("span.dim-size", {}, String(size));
    if (!boxes.has(name)) {
      const properties = { "aria-label": `Size of ${name}`, inputmode: "numeric", onchange: bind };
      boxes.set(name, h("input.dim-size", { ...properties, placeholder: "any" }));
      boxes.get(name).value = size;
    }
    return boxes.get(name);
  };
  const lightAll = (names, start, tone) => {
    const tensors = inferred.tensorsWith(names).map((tensor) => tensor.id);
    const label = names.length ? `${names.join(", ")}: ${count(tensors.length, "tensor")}` : "";
    const focus = app.model.tensor(start)?.writers[0]?.id;
    app.light({ tensors: [start, ...tensors], focus, tone, label });
  };
  const toggle = (dim) => {
    opened = opened === dim.name ? null : dim.name;
    if (opened) lightInputs(app, dim);
    else app.light(null);
    app.sidebar.refresh();
  };
  const originOf = (dim) => {
    const { bound } = inferred.reply;
    return originCard(app, dim, {
      size: Object.hasOwn(bound, dim.name) ? bound[dim.name] : undefined,
      users: inferred.tensorsWith([dim.name]).length,
      lightUsers: () => lightAll([dim.name], dim.tensor, "accent"),
    });
  };
  const dimRow = (dim) => [
    h(
      "div.dim-row",
      {},
      h(
        "button.link",
        { "aria-expanded": String(opened === dim.name), onclick: () => toggle(dim) },
        nameText(dim.declared ?? dim.name),
      ),
      sizeBox(dim),
    ),
    dim.limits.map(([words, node]) =>
      h("button.dim-limit", { title: node, onclick: () => app.select(node) }, words),
    ),
    opened === dim.name && originOf(dim),
  ];
  const causeRow = ({ origin, node, tensor, symbols, tensors, message }) =>
    h(
      "button.entry.dim-cause",
      { title: message, onclick: () => lightAll(symbols, tensor, "warning") },
      h("b", {}, origin === "data" ? "from data" : "unknown"),
      nameText(shortName(node ?? tensor)),
      h("span.muted", {}, count(tensors, "tensor")),
    );
  /** @param {Finding} finding */
  const clashRow = (finding) =>
    h(
      "button.dim-problem",
      { onclick: () => showFinding(app, finding) },
      prose(`${finding.message}, at ${shortName(finding.node)}`),
    );
  const chooseEdges = (choice) => {
    showsObserved = choice;
    refreshEdges();
  };
  const render = () => {
    const { dims, causes, clashes } = inferred.reply;
    const others = causes.filter((cause) => cause.origin !== "input" || !cause.symbols.length);
    if (!dims.length && !others.length && !clashes.length) return null;
    return h(
      "div.dims",
      {},
      dims.map(dimRow),
      problem,
      clashes.map(clashRow),
      others.slice(0, MOST_CAUSES).map(causeRow),
      others.length > MOST_CAUSES && h("p.muted", {}, `and ${others.length - MOST_CAUSES} more`),
      app.state.run && select("Shapes on edges", EDGE_CHOICES, showsObserved, chooseEdges),
    );
  };

  // Ask only once the graph has been painted.
  requestAnimationFrame(() =>
    setTimeout(() => app.attempt(async () => show(await feature.request("infer")))),
  );
}
