// The form for a new breakpoint.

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
