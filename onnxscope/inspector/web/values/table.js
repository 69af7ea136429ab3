// A slice as a table, a page at a time.

import { h, replace } from "../dom.js";
import { exactText, indexText } from "../format.js";
import { MORE_ROOM } from "./pictures.js";
import { elementAt, isFill, sliceSize } from "./slices.js";
import { axisNames } from "./tokens.js";

const PAGE = { rows: 50, columns: 32 };

/** @param {ValueView} view */
export async function table(element, view) {
  const { app, summary } = view;
  const size = sliceSize(view);
  const pageOf = (at, length) => Math.floor((at ?? 0) / length) * length;
  const corner = [
    pageOf(view.element?.[view.rows], PAGE.rows),
    pageOf(view.element?.[view.columns], PAGE.columns),
  ];
  const range = (start, end) => Array.from({ length: end - start }, (_, at) => start + at);
  const names = await axisNames(view);
  const heading = (axis, at) => (axis === null ? "" : names[axis]?.[at] || String(at));

  const pager = (side, noun, length) => {
    const onchange = (event) => {
      corner[side] = Math.min(
        size[side] - 1,
        Math.max(0, Math.floor(event.target.valueAsNumber) || 0),
      );
      event.target.value = corner[side];
      app.attempt(draw);
    };
    const input = h("input", {
      type: "number",
      min: 0,
      step: length,
      value: corner[side],
      "aria-label": `First ${noun}`,
      onchange,
    });
    return (
      size[side] > length &&
      h("label", {}, `From ${noun}`, input, `of ${size[side].toLocaleString("en")}`)
    );
  };
  const toneOf = (value) =>
    typeof value === "number" &&
    (!Number.isFinite(value) ? "error" : isFill(value, summary.fill) && "muted");
  const grid = h("div.table-scroll");
  const pagers = [pager(0, "row", PAGE.rows), pager(1, "column", PAGE.columns)];
  replace(
    element,
    h("div.table-view", {}, grid, pagers.some(Boolean) && h("div.pagers", {}, pagers)),
  );

  async function draw() {
    const [top, left] = corner;
    const [bottom, right] = [
      Math.min(size[0], top + PAGE.rows),
      Math.min(size[1], left + PAGE.columns),
    ];
    const { values, isPicture } = await app.values.tile({
      ...view,
      window: [top, bottom, left, right],
      most: [PAGE.rows, PAGE.columns],
    });
    if (isPicture) throw new Error(`The page has only a heatmap of this value. ${MORE_ROOM}`);
    const cell = (row, column) => {
      const value = values[(row - top) * (right - left) + column - left];
      const index = elementAt(view, row, column);
      const properties = {
        title: `${indexText(index)} = ${exactText(value, summary.dtype)}`,
        "data-tone": toneOf(value),
        "aria-selected": String(index) === String(view.element) && "true",
        onclick: (event) => {
          grid.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
          event.target.setAttribute("aria-selected", "true");
          view.pick(index);
        },
      };
      return h("td", properties, exactText(value, summary.dtype));
    };
    const head = h(
      "tr",
      {},
      h("th"),
      range(left, right).map((column) => h("th", {}, heading(view.columns, column))),
    );
    const rows = range(top, bottom).map((row) =>
      h(
        "tr",
        {},
        h("th", {}, heading(view.rows, row)),
        range(left, right).map((column) => cell(row, column)),
      ),
    );
    replace(grid, h("table.value-table", {}, h("thead", {}, head), h("tbody", {}, rows)));
    const chosen = grid.querySelector("[aria-selected]");
    if (chosen)
      grid.scrollTo(
        chosen.offsetLeft - grid.clientWidth / 2,
        chosen.offsetTop - grid.clientHeight / 2,
      );
  }
  await draw();
}
