// The three plain views of a value: heatmap, histogram and table.

import { h, replace } from "../dom.js";
import { indexText, numberText } from "../format.js";
import { valueText } from "../panels/operands.js";
import { elementAt, Heatmap, sliceSize } from "./heatmap.js";
import { plot, removePlot, themeColor } from "./plotly.js";

const PAGE = { rows: 50, columns: 32 };

/** @param {App} app */
export function addValueViews(app) {
  const hasNumbers = ({ summary }) => summary.zeros !== undefined;
  const hasRange = ({ summary }) => summary.min !== undefined;
  app.valueViews.add({
    id: "heatmap",
    label: "Heatmap",
    order: 20,
    applies: hasNumbers,
    render: heatmap,
  });
  app.valueViews.add({
    id: "histogram",
    label: "Histogram",
    order: 30,
    applies: hasRange,
    render: histogram,
    isWhole: true,
  });
  app.valueViews.add({ id: "table", label: "Table", order: 40, render: table });
}

function heatmap(element, view) {
  const map = new Heatmap(view.app, view);
  element.append(map.element);
  view.onRemove(() => map.remove());
  return map.show();
}

async function histogram(element, view) {
  const { app, summary } = view;
  const target = element.appendChild(h("div.plot"));
  view.onRemove(() => removePlot(target));
  const { start, width, counts } = await app.values.histogram({
    ...view,
    low: Number(summary.min),
    high: Number(summary.max),
  });
  const y = Array.from(counts);
  const x = y.map((_, at) => start + (at + 0.5) * width);
  const span = (middle) =>
    width === 1
      ? numberText(middle)
      : `${numberText(middle - width / 2)} to ${numberText(middle + width / 2)}`;
  const hovertext = x.map((middle, at) => `${span(middle)}: ${y[at].toLocaleString("en")}`);
  const bars = {
    type: "bar",
    x,
    y,
    hovertext,
    hoverinfo: "text",
    marker: { color: themeColor(app, "accent") },
  };
  // On a linear scale, a lone outlier's bar would have no height.
  const most = Math.max(...y);
  const yaxis = most > 100 ? { type: "log", range: [-0.5, Math.log10(most) + 0.1], dtick: 1 } : {};
  const title = { text: most > 100 ? "elements (log)" : "elements", standoff: 4 };
  await plot(app, target, [bars], {
    bargap: 0.08,
    xaxis: { exponentformat: "e" },
    yaxis: { ...yaxis, title },
  });
}

async function table(element, view) {
  const { app, summary } = view;
  const size = sliceSize(view);
  const pageOf = (at, length) => Math.floor((at ?? 0) / length) * length;
  const corner = [
    pageOf(view.element?.[view.rows], PAGE.rows),
    pageOf(view.element?.[view.columns], PAGE.columns),
  ];
  const range = (start, end) => Array.from({ length: end - start }, (_, at) => start + at);
  const heading = (axis, at) =>
    axis === null ? "" : (axis === summary.shape.length - 1 && summary.labels?.[at]) || String(at);

  const pager = (side, noun, length) => {
    const onchange = (event) => {
      corner[side] = Math.min(
        size[side] - 1,
        Math.max(0, Math.floor(event.target.valueAsNumber) || 0),
      );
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
    const { values } = await app.values.tile({
      ...view,
      window: [top, bottom, left, right],
      most: [PAGE.rows, PAGE.columns],
    });
    const cell = (row, column) => {
      const value = values[(row - top) * (right - left) + column - left];
      const index = elementAt(view, row, column);
      const properties = {
        title: `${indexText(index)} = ${valueText(value, summary.dtype, summary.dtype === "float64" ? 17 : 9)}`,
        "data-tone": typeof value === "number" && !Number.isFinite(value) && "error",
        "aria-selected": String(index) === String(view.element) && "true",
        onclick: (event) => {
          grid.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
          event.target.setAttribute("aria-selected", "true");
          view.pick(index);
        },
      };
      return h("td", properties, valueText(value, summary.dtype, 5));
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
