// The forms for a new breakpoint and for an override.

import { h, select } from "../../dom.js";

/** @param {App} app */
export function breakpointForm(app, send) {
  const ops = [...new Set(app.model.items.filter((item) => item.op).map((item) => item.op.type))];
  const options = [
    [null, "Add a breakpoint…"],
    [{ when: "nan" }, "on the first NaN"],
    [{ when: "inf" }, "on the first Inf"],
    [{ when: "non_finite" }, "on a NaN or an Inf"],
    ...ops.sort().map((op) => [{ op }, `at each ${op}`]),
  ];
  const menu = select("Add a breakpoint", options, null, (where) => {
    menu.selectedIndex = 0;
    if (where) send("break_at", where);
  });
  return h("div.debug-form", {}, menu);
}

export function overrideForm(key, send) {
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
  const onsubmit = (event) => {
    event.preventDefault();
    send("override", {
      key,
      text: value.value,
      index: place.value.match(/-?\d+/g)?.map(Number) ?? null,
    });
  };
  return h("form.debug-form", { onsubmit }, value, place, h("button.plain", {}, "Override"));
}
