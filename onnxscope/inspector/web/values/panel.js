// The values panel: pickers for the iteration, the axes and the slice, beside one of the views.

import { h, nameText, replace } from "../dom.js";
import { indexText, product } from "../format.js";
import { addressOf } from "../model.js";
import { statistics } from "../panels/operands.js";
import { slicePickers, slider } from "./pickers.js";
import { defaultAxes, pictureAxes, windowAround } from "./slices.js";
import { addValueViews, defaultView } from "./views.js";

const LARGEST_FOR_A_TABLE = 16;
const NOT_MADE = "The run gave this tensor no value.";

export class ValuePanel {
  #head = h("div.value-head");
  #pickers = h("div.pickers");
  #controls = h("div.view-controls");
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
  /** What the user has chosen within views, such as the order of a grid. */
  #options = {};
  /** The iterations last shown, such as `"@4,0"`. Another tensor of that loop opens at them. */
  #at = "";
  /** @type {Shown | null} */
  shown = null;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    addValueViews(app);
    const whileOpen = (action) => () => this.isOpen && action();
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

  get isOpen() {
    return this.app.drawer.id === "values" && this.shown !== null;
  }

  /**
   * Opens the panel on a tensor. `element` is an index to show and mark, and `view` a view's id.
   */
  async show(address, { element = undefined, view = undefined, item = 0 } = {}) {
    const { app } = this;
    const turn = ++this.#turn;
    const tensor = app.model.tensor(address);
    this.#preferred = view ?? this.#preferred;
    const onClose = () => {
      this.#at = "";
      this.#clear();
    };
    app.drawer.show({ id: "values", content: this.#content, onClose });
    try {
      const addresses = await app.values.addresses(tensor);
      const same = address === tensor.id && addressOf(tensor, this.#at);
      const key = addresses.includes(same) ? same : await app.values.locate(address);
      const summary = await app.values.summary({ key, item });
      if (turn !== this.#turn) return;
      this.#at = key.slice(tensor.id.length) || this.#at;
      this.shown = {
        tensor,
        key,
        item,
        summary,
        addresses,
        options: this.#options,
        isSliceOpen: !view && this.shown?.tensor === tensor && this.shown.isSliceOpen,
        ...this.#place(tensor, summary, element),
      };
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

  /**
   * A tensor of the same shape keeps the axes and the slice, and the same tensor also the zoom.
   * @param {Summary} summary
   */
  #place(tensor, summary, element) {
    const { shape, nan, extreme } = summary;
    const isAlike = String(this.shown?.summary?.shape) === String(shape);
    const before = isAlike ? this.shown : null;
    // A page's reduced pictures are of the default axes.
    const natural = (!summary.isLeftOut && pictureAxes(summary)) || defaultAxes(shape);
    const [rows, columns] = before ? [before.rows, before.columns] : natural;
    const marked = element?.length === shape.length ? element : undefined;
    const isSame = before?.tensor === tensor && !marked;
    const start = marked || (nan > 0 && !(isSame && before.zoom.window) && extreme);
    const lastToken = summary.meaning?.top?.startsAtEnd ? shape.length - 2 : -1;
    const first = shape.map((size, axis) => (axis === lastToken ? size - 1 : 0));
    const index = [...(start || summary.previewAt || before?.index || first)];
    return { rows, columns, index, element: marked, zoom: isSame ? before.zoom : {} };
  }

  #follow() {
    const { item, tensor = item?.writes[0], at } = this.app.selection ?? {};
    const address = tensor && addressOf(tensor, at);
    const isNew = tensor !== this.shown.tensor || (at && address !== this.shown.key);
    if (tensor && isNew) this.show(address);
  }

  #clear() {
    for (const cleanup of this.#cleanups.splice(0)) cleanup();
  }

  #views() {
    const { app, shown } = this;
    const views = app.valueViews.entries.filter((view) =>
      app.attempt(() => (view.applies ? view.applies(shown) : true)),
    );
    const named = (id) => views.find((view) => view.id === id);
    const first = defaultView(views, shown.summary);
    const isSmall = product(shown.summary.shape) <= LARGEST_FOR_A_TABLE && first.id === "heatmap";
    const usual = isSmall ? named("table") : first;
    const chosen = named(this.#preferred) ?? usual;
    return {
      views,
      usual,
      chosen: shown.isSliceOpen && chosen.isFitted ? named("heatmap") : chosen,
    };
  }

  #render() {
    const { key, summary } = this.shown;
    if (!summary) return undefined;
    const { views, usual, chosen } = this.#views();
    const tab = ({ id, label }) => {
      const onclick = () => {
        // Going back to a tensor's own view lets the next tensor open on its own, too.
        this.#preferred = id === usual.id && usual.isFitted ? null : id;
        this.shown.isSliceOpen = false;
        this.#render();
      };
      return h(
        "button",
        { role: "tab", "aria-selected": String(id === chosen.id), onclick },
        label,
      );
    };
    const type = h("span.type-text", {}, `${summary.dtype} ${indexText(summary.shape)}`);
    const hint = this.app.cellHint && h("span.muted.cell-hint", {}, this.app.cellHint);
    replace(
      this.#head,
      h("b", {}, nameText(key)),
      type,
      h("div.tabs", { role: "tablist" }, views.map(tab)),
      hint,
    );
    const onAxes = () => {
      this.shown.zoom = {};
      this.#render();
    };
    replace(
      this.#pickers,
      this.#valuePickers(),
      !chosen.isWhole &&
        slicePickers(
          this.shown,
          { onAxes, onSlice: () => this.#draw() },
          chosen.axes?.(this.shown),
        ),
      this.#controls,
    );
    return this.#draw();
  }

  async #draw() {
    const { app, shown } = this;
    const { chosen } = this.#views();
    const element = h("div.value-view");
    this.#clear();
    replace(this.#body, element);
    const showsElements = !chosen.isWhole && !chosen.axes;
    replace(this.#controls, showsElements && this.#jumpButton(), statistics(shown.summary));
    /** @type {ValueView} */
    const view = {
      .../** @type {Required<Shown>} */ (shown),
      app,
      index: [...shown.index],
      onRemove: (cleanup) => (element.isConnected ? this.#cleanups.push(cleanup) : cleanup()),
      setControls: (...controls) => element.isConnected && replace(this.#controls, controls),
      addControls: (...controls) =>
        element.isConnected && replace(this.#controls, controls, [...this.#controls.children]),
      setOption: (name, value) => {
        this.#options[name] = value;
        this.#render();
      },
      openSlice: (rows, columns, index) => {
        Object.assign(shown, { rows, columns, index, zoom: {}, isSliceOpen: true });
        this.#render();
      },
      pick: (index) => {
        shown.element = view.element = index;
        app.emit("cell", { key: shown.key, index, summary: shown.summary });
      },
      jumpTo: (index, options) => element.isConnected && this.#jumpTo(index, options),
    };
    try {
      if (!product(shown.summary.shape)) throw new Error("This tensor has no elements.");
      await chosen.render(element, view);
    } catch (error) {
      replace(element, h("p.empty", {}, error.message));
    }
  }

  #jumpTo(index, { zoom = false } = {}) {
    Object.assign(this.shown, { index: [...index], element: index });
    if (zoom) this.shown.zoom = { window: windowAround(this.shown, index) };
    return this.#render();
  }

  #jumpButton() {
    const { shape, extreme, nan, inf } = this.shown.summary;
    const target = nan ? "first NaN" : inf ? "first Inf" : "extreme";
    const onclick = () => this.#jumpTo(extreme, { zoom: true });
    const isLarge = extreme && product(shape) > LARGEST_FOR_A_TABLE;
    return isLarge && h("button.plain", { onclick }, `Go to the ${target}`);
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
}
