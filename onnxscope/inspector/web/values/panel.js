// The values panel: pickers for the iteration, the axes and the slice, over one of the views.

import { h, nameText, replace, select } from "../dom.js";
import { indexText, product } from "../format.js";
import { addressOf } from "../model.js";
import { statistics } from "../panels/operands.js";
import { addValueViews } from "./views.js";

const LARGEST_FOR_A_TABLE = 16;
const NOT_MADE = "The run gave this tensor no value.";

/** The last two axes that are longer than 1, or else the last two. arrays.py has the same rule. */
function defaultAxes(shape) {
  const ranked = [...shape.keys()].sort(
    (a, b) => Number(shape[a] > 1) - Number(shape[b] > 1) || a - b,
  );
  return [null, null, ...ranked.slice(-2).sort((a, b) => a - b)].slice(-2);
}

export class ValuePanel {
  #head = h("div.value-head");
  #pickers = h("div.pickers");
  #body = h("div.value-body");
  #content = h(
    "div.value-panel",
    {},
    this.#head,
    h("div.value-main", {}, this.#pickers, this.#body),
  );
  #cleanups = [];
  #turn = 0;
  /** The view that the user last chose. */
  #preferred = null;
  /** @type {any} What is shown: `key`, `item`, `summary`, `rows`, `columns`, `index`, `element`. */
  shown = null;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    addValueViews(app);
    const whileOpen = (action) => () => app.drawer.id === "values" && this.shown && action();
    app.on(
      "theme valueViews",
      whileOpen(() => this.#render()),
    );
    app.on(
      "state",
      whileOpen(() => this.show(this.shown.key, { item: this.shown.item })),
    );
    app.on(
      "selection",
      whileOpen(() => this.#follow()),
    );
  }

  /**
   * Opens the panel on a tensor. `element` is an index to show and mark, and `view` a view's id.
   */
  async show(address, { element = undefined, view = undefined, item = 0 } = {}) {
    const { app } = this;
    const turn = ++this.#turn;
    const tensor = app.model.tensor(address);
    this.#preferred = view ?? this.#preferred;
    app.drawer.show({ id: "values", content: this.#content, onClose: () => this.#clear() });
    try {
      const key = await app.values.locate(address);
      const [summary, addresses] = await Promise.all([
        app.values.summary({ key, item }),
        app.values.addresses(tensor),
      ]);
      if (turn !== this.#turn) return;
      const { shape } = summary;
      const before = String(this.shown?.summary?.shape) === String(shape) && this.shown;
      const [rows, columns] = before ? [before.rows, before.columns] : defaultAxes(shape);
      const marked = element?.length === shape.length ? element : undefined;
      const firstBad = summary.nan > 0 && summary.extreme;
      const index = [...(marked || firstBad || before.index || shape.map(() => 0))];
      this.shown = { tensor, key, item, summary, addresses, rows, columns, index, element: marked };
      await this.#render();
    } catch (error) {
      if (turn !== this.#turn) return;
      this.#clear();
      this.shown = { tensor, key: address, item };
      replace(this.#head, h("b", {}, nameText(address)));
      replace(this.#pickers);
      // Python says why a value is missing. A page knows only that it has none.
      const wasNotMade = !app.live && app.state.run && !tensor?.isStored && !tensor?.observed;
      replace(this.#body, h("p.empty", {}, wasNotMade ? NOT_MADE : error.message));
    }
  }

  #follow() {
    const { item, tensor = item?.writes[0], at } = this.app.selection ?? {};
    if (tensor && tensor !== this.shown.tensor) this.show(addressOf(tensor, at));
  }

  #clear() {
    for (const cleanup of this.#cleanups.splice(0)) cleanup();
  }

  #views() {
    const { app, shown } = this;
    const views = app.valueViews.entries.filter((view) =>
      app.attempt(() => view.applies?.(shown) ?? true),
    );
    const isSmall =
      product(shown.summary.shape) <= LARGEST_FOR_A_TABLE && views[0].id === "heatmap";
    const wanted = this.#preferred ?? (isSmall ? "table" : null);
    return { views, chosen: views.find((view) => view.id === wanted) ?? views[0] };
  }

  #render() {
    const { key, summary } = this.shown;
    if (!summary) return undefined;
    const { views, chosen } = this.#views();
    const tab = ({ id, label }) => {
      const onclick = () => {
        this.#preferred = id;
        this.#render();
      };
      return h(
        "button",
        { role: "tab", "aria-selected": String(id === chosen.id), onclick },
        label,
      );
    };
    const hadFocus = this.#content.contains(document.activeElement);
    const type = h("span.type-text", {}, `${summary.dtype} ${indexText(summary.shape)}`);
    const hint = this.app.cellHint && h("span.muted.cell-hint", {}, this.app.cellHint);
    replace(
      this.#head,
      h("b", {}, nameText(key)),
      type,
      h("div.tabs", { role: "tablist" }, views.map(tab)),
      hint,
    );
    replace(
      this.#pickers,
      this.#valuePickers(),
      !chosen.isWhole && this.#slicePickers(),
      statistics(summary),
    );
    if (hadFocus) this.app.graph.element.focus({ preventScroll: true });
    return this.#draw();
  }

  async #draw() {
    const { app, shown } = this;
    const element = h("div.value-view");
    this.#clear();
    replace(this.#body, element);
    const view = {
      ...shown,
      app,
      index: [...shown.index],
      onRemove: (cleanup) => this.#cleanups.push(cleanup),
      pick: (index) => app.emit("cell", { key: shown.key, index, summary: shown.summary }),
      jumpTo: (index) => this.#jumpTo(index),
    };
    try {
      if (!product(shown.summary.shape)) throw new Error("This tensor has no elements.");
      await this.#views().chosen.render(element, view);
    } catch (error) {
      replace(element, h("p.empty", {}, error.message));
    }
  }

  #jumpTo(index) {
    Object.assign(this.shown, { index: [...index], element: index });
    this.#render();
  }

  #valuePickers() {
    const { key, item, summary, addresses, tensor } = this.shown;
    const iteration = (at) => addresses[at].slice(tensor.id.length + 1);
    const items = (at) => this.show(key, { item: at });
    return [
      addresses.length > 0 &&
        slider(
          "iteration",
          addresses.length,
          Math.max(0, addresses.indexOf(key)),
          (at) => this.show(addresses[at]),
          iteration,
        ),
      summary.length && slider("item", summary.length, item, items, String),
    ];
  }

  #slicePickers() {
    const { shown } = this;
    const { shape, extreme, nan, inf } = shown.summary;
    const options = shape.map((size, axis) => [axis, `axis ${axis} (${size})`]);
    const axisPicker = (side, other) => {
      const choose = (axis) => {
        if (shown[other] === axis) shown[other] = shown[side];
        shown[side] = axis;
        this.#render();
      };
      return h("label.picker", {}, h("span", {}, side), select(side, options, shown[side], choose));
    };
    const sliders = shape.map((size, axis) => {
      const move = (at) => {
        shown.index[axis] = at;
        this.#draw();
      };
      return (
        size > 1 &&
        axis !== shown.rows &&
        axis !== shown.columns &&
        slider(`axis ${axis}`, size, shown.index[axis], move)
      );
    });
    const target = nan ? "first NaN" : inf ? "first Inf" : "extreme";
    return [
      shape.length > 1 && [axisPicker("rows", "columns"), axisPicker("columns", "rows")],
      sliders,
      extreme &&
        product(shape) > LARGEST_FOR_A_TABLE &&
        h("button.plain", { onclick: () => this.#jumpTo(extreme) }, `Go to the ${target}`),
    ];
  }
}

/** A slider over `size` positions, with a box to type one in, unless `spell` names them. */
function slider(label, size, value, onchange, spell) {
  const limits = { min: 0, max: size - 1, value };
  const range = h("input", { type: "range", "aria-label": label, ...limits });
  const number = spell
    ? h("output", {}, spell(value))
    : h("input", { type: "number", "aria-label": `Index of ${label}`, ...limits });
  range.addEventListener("input", () => {
    number.value = spell ? spell(range.valueAsNumber) : range.value;
  });
  for (const input of [range, number]) {
    input.addEventListener("change", () => {
      const at = Math.min(size - 1, Math.max(0, Math.floor(input.valueAsNumber) || 0));
      range.value = at;
      number.value = spell ? spell(at) : at;
      onchange(at);
    });
  }
  return h("label.picker", {}, h("span", {}, label), range, number);
}
