// The form for an override, and the list of those in force.

import { h, iconButton, replace } from "../../dom.js";
import { addressOf, homeOf, loopDepth } from "../../model.js";
import { link } from "../../panels/links.js";

const integers = (text) => text.match(/-?\d+/g)?.map(Number) ?? null;

/**
 * `at` are the iterations that the form starts with, such as `"@4,0"`.
 * @param {Tensor} tensor
 */
export function overrideForm(tensor, at, send) {
  const value = h("input", {
    "aria-label": "New value",
    placeholder: "0, or [[1, 2]]",
    required: true,
  });
  const place = h("input", {
    "aria-label": "Index",
    placeholder: "at: all",
    pattern: "[\\d\\s,\\[\\]\\-]*",
    title: "An index, such as 0, 3",
  });
  const depth = !tensor.isStored && tensor.writers[0] ? loopDepth(tensor.writers[0]) : 0;
  const known = integers(addressOf(tensor, at).slice(tensor.id.length)) ?? [];
  const iteration =
    depth > 0 &&
    h("input", {
      "aria-label": "Iteration to override",
      value: Array.from({ length: depth }, (_, level) => known[level] ?? 0).join(", "),
      pattern: `\\s*\\d+(\\s*,\\s*\\d+){${depth - 1}}\\s*`,
      title: "One number for each loop around it, outermost first",
      required: true,
    });
  const question = h("div.debug-question", { role: "alert" });
  const submit = async (args) => {
    replace(question);
    const doubt = await send("override", args);
    if (!doubt) return;
    const anyway = () => submit({ ...args, confirmed: true });
    replace(
      question,
      h("p", {}, doubt),
      h(
        "div.actions",
        {},
        h("button.plain", { onclick: anyway }, "Override anyway"),
        h("button.plain", { onclick: () => replace(question) }, "Cancel"),
      ),
    );
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const key = tensor.id + (iteration ? `@${integers(iteration.value).join(",")}` : "");
    submit({ key, text: value.value, index: integers(place.value) });
  };
  return [
    h(
      "form",
      { onsubmit, oninput: () => replace(question) },
      iteration && h("label.debug-iteration", {}, h("span.muted", {}, "In iteration"), iteration),
      h("div.debug-form", {}, value, place, h("button.plain", {}, "Override")),
    ),
    question,
  ];
}

/** @param {App} app */
export function overrideList(app, keys, send) {
  const row = (key) => {
    const tensor = app.model.tensor(key);
    const undo = () => send("undo_override", { key });
    return h(
      "div.override",
      {},
      link(app, tensor, { text: key, at: key.slice(tensor.id.length) }),
      iconButton("M5.5 3l-3 3l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7h-2", `Undo ${key}`, undo),
    );
  };
  return keys.length > 0 && keys.map(row);
}

/**
 * The ids of the items that stand for the overridden tensors.
 * @param {App} app
 */
export function overriddenItems(app, keys) {
  return keys.map((key) => homeOf(app.model.tensor(key))?.id).filter(Boolean);
}
