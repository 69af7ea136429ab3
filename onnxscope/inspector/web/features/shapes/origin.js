// Where an input dim comes from, and how to bind it.

import { h } from "../../dom.js";
import { count } from "../../format.js";

const MOST_LISTED = 6;

/**
 * Each input axis that is this dim.
 * @param {Model} model
 * @param {DimSymbol} dim
 */
export function inputAxes(model, dim) {
  const inputs = model.tensors.filter((tensor) => tensor.kind === "input" && !tensor.sources);
  const isIt = (/** @type {Tensor} */ tensor, size, axis) =>
    size === (dim.declared ?? dim.name) || (tensor.id === dim.tensor && axis === dim.axis);
  return inputs.flatMap((tensor) =>
    (tensor.declared?.shape ?? []).flatMap((size, axis) =>
      isIt(tensor, size, axis) ? [{ tensor, axis }] : [],
    ),
  );
}

/**
 * @param {App} app
 * @param {DimSymbol} dim
 */
export function lightInputs(app, dim) {
  const axes = inputAxes(app.model, dim);
  const ids = [...new Set(axes.map(({ tensor }) => tensor.id))];
  const where =
    axes.length === 1 ? `axis ${dim.axis} of ${dim.tensor}` : `on ${count(ids.length, "input")}`;
  app.light({ tensors: ids, focus: dim.tensor, label: `${dim.declared ?? dim.name} is ${where}` });
}

/**
 * @param {App} app
 * @param {DimSymbol} dim
 * @param {{size?: unknown, users: number, lightUsers: () => void}} facts
 */
export function originCard(app, dim, { size, users, lightUsers }) {
  const axes = inputAxes(app.model, dim);
  const line = ({ tensor, axis }) =>
    h(
      "button.dim-axis",
      { onclick: () => app.select(tensor) },
      `axis ${axis} of `,
      h("b", {}, tensor.id),
    );
  const rest = axes.slice(MOST_LISTED);
  const onclick = () => more.replaceWith(...rest.map(line));
  const more = h("button.plain", { onclick }, `Show ${rest.length} more`);
  // A symbol's name is always an identifier, so it needs no quoting in Python or in a shell.
  const ways = [
    h(
      "p",
      {},
      `Unbound: the model leaves its size open. To bind it, ${app.live ? "type a size above, or " : ""}give one in place of N:`,
    ),
    h("pre.code", {}, `onnxscope shapes MODEL --set ${dim.name}=N`),
    h("pre.code", {}, `infer_shapes(model, dims={"${dim.name}": N})`),
  ];
  return h(
    "div.dim-origin",
    {},
    axes.slice(0, MOST_LISTED).map(line),
    rest.length > 0 && more,
    size === undefined
      ? ways
      : h("p", {}, `Bound to ${size} here. The model leaves its size open.`),
    users > 0 && h("button.plain", { onclick: lightUsers }, `Light its ${count(users, "tensor")}`),
  );
}
