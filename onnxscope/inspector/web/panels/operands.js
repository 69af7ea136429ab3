// A tensor in the node panel: its name, its types and its statistics.

import { fields, h, icon, replace } from "../dom.js";
import { numberText, product, valueText } from "../format.js";
import { addressOf, typeOf } from "../model.js";
import { link } from "./links.js";

/**
 * One operand, under the name that the op's schema gives it.
 * @param {App} app
 * @param {Tensor} tensor
 */
export function operandCard(app, tensor, { role = "", at = "", isLink = true } = {}) {
  const address = addressOf(tensor, at);
  const type = typeOf(tensor);
  const how = ["observed", "inferred", "declared"].filter(
    (way) => type && tensor[way]?.text === type.text,
  );
  const linked = app.tensorRows.entries
    .map((entry) => app.attempt(() => entry.type?.(tensor)))
    .find(Boolean);
  const typeText = h("span.type-text", { title: how.join(", ") }, linked ?? type?.text);
  const values = h("div");
  const hasValue = tensor.isStored || tensor.observed;
  const show = h(
    "button.show-values",
    { onclick: () => app.valuePanel.show(address) },
    icon("grid"),
    "Values",
  );
  const extra = app.tensorRows.entries.flatMap(
    (entry) => app.attempt(() => entry.rows(tensor, address)) ?? [],
  );
  if (tensor.text !== undefined) replace(values, h("div.constant", {}, `= ${tensor.text}`));
  else if (hasValue) fillStatistics(app, address, values, typeText);
  else if (app.state.run)
    replace(
      values,
      h("div.muted", {}, tensor.kind === "missing" ? "Nothing makes it" : "No value"),
    );
  return h(
    "div.operand-card",
    { "data-tensor": tensor.id },
    h("div.operand-head", {}, role && h("b", {}, role), typeText, hasValue && show),
    isLink && link(app, tensor, { at: address.slice(tensor.id.length) }),
    fields(extra),
    values,
  );
}

/** @param {App} app */
async function fillStatistics(app, address, element, typeText) {
  try {
    const key = await app.values.locate(address);
    const summary = await app.values.summary({ key });
    const tensor = app.model.tensor(key);
    // In a loop, each iteration may have a shape of its own.
    if (key !== tensor.id && !tensor.observed.kind) {
      replace(
        typeText,
        `${summary.dtype} [${summary.shape.join(", ")}]`,
        h("span.muted", {}, ` ${key.slice(tensor.id.length)}`),
      );
    }
    const size = product(summary.shape);
    if (
      size > 0 &&
      size <= 8 &&
      summary.shape.slice(0, -1).every((length) => length === 1) &&
      !summary.isLeftOut &&
      !summary.length
    ) {
      const slice = {
        rows: null,
        columns: summary.shape.length ? summary.shape.length - 1 : null,
        index: summary.shape.map(() => 0),
      };
      const { values } = await app.values.tile({
        key,
        ...slice,
        window: [0, 1, 0, size],
        most: [1, size],
      });
      const text = [...values].map((value) => valueText(value, summary.dtype, 5)).join(", ");
      const nested = summary.shape.reduce((inner) => `[${inner}]`, text);
      replace(element, h("div.constant", {}, `= ${nested}`));
    } else
      replace(
        element,
        summary.length && h("div.muted", {}, `Item 0 of ${summary.length}`),
        statistics(summary),
      );
  } catch (error) {
    replace(element, h("div.muted", {}, error.message));
  }
}

/**
 * @param {Summary} summary
 * @param {string | false} [title] What they are of, if not of the tensor as it is stored.
 */
export function statistics(summary, title = false) {
  if (summary.zeros === undefined) return null;
  const cell = (label, text, title, isBad = false) =>
    h(
      "div.statistic",
      { title, "data-tone": isBad && "error" },
      h("span", {}, label),
      h("b", {}, text),
    );
  const measure = (name) => cell(name, numberText(summary[name], 3), summary[name]);
  const counted = (label, number, isBad) => cell(label, number.toLocaleString("en"), null, isBad);
  const { nan, inf, zeros } = summary;
  return h(
    "div.statistics",
    {},
    title && h("span.muted", {}, title),
    summary.min !== undefined && [
      h("div", {}, ["min", "max"].map(measure)),
      h("div", {}, ["mean", "std"].map(measure)),
    ],
    h(
      "div",
      {},
      counted("NaN", nan, nan > 0),
      counted("Inf", inf, inf > 0),
      counted("zeros", zeros),
    ),
    summary.fills &&
      h(
        "div",
        {},
        counted("mask fills", summary.fills),
        summary.range &&
          cell("others", summary.range.map((end) => numberText(end, 3)).join(" to ")),
      ),
  );
}
