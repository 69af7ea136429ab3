// What the panels share, and all that a feature may use. docs/inspector-features.md lists it.

import { h } from "./dom.js";
import { reach } from "./graph/reach.js";
import { ancestors, homeOf, isTerminal, splitAddress } from "./model.js";
import { Notices } from "./panels/notices.js";
import { Values } from "./values/client.js";

/**
 * Things that features add. An entry with a lower `order` comes first; the default is 50.
 * @template {Entry} Added
 */
class Registry {
  /** @type {Added[]} */
  entries = [];

  constructor(changed) {
    this.refresh = changed;
  }

  /**
   * Adds an entry, in place of any with the same `id`.
   * @param {Added} entry
   */
  add(entry) {
    const others = this.entries.filter((other) => !entry.id || other.id !== entry.id);
    this.entries = [...others, entry].sort((a, b) => (a.order ?? 50) - (b.order ?? 50));
    this.refresh();
  }

  remove(id) {
    this.entries = this.entries.filter((entry) => entry.id !== id);
    this.refresh();
  }
}

export class App {
  #listeners = new Map();
  #queued = new Set();
  /** @type {Selected | null} */
  selection = null;
  /** @type {Lit | null} */
  lit = null;
  /** @type {State} */
  state = null;
  overlayId = "op";
  isDark = false;
  /** What clicking a cell of a value does, if a feature listens for "cell". */
  cellHint = "";
  /** @type {Promise<any> | null} */
  plotlyLoading = null;
  /** @type {import("./graph/view.js").GraphView} The graph view and the panels, once they are mounted. */
  graph;
  /** @type {import("./panels/drawer.js").Drawer} */
  drawer;
  /** @type {import("./values/panel.js").ValuePanel} */
  valuePanel;

  /**
   * @param {HTMLElement} element
   * @param {Host} host
   * @param {Model} model
   */
  constructor(element, host, model) {
    this.element = element;
    this.host = host;
    this.model = model;
    /** Whether Python can answer. Hide the controls that need it if not. */
    this.live = host.live;
    this.notices = new Notices();
    this.values = new Values(this);
    /** @type {(event: AppEvent) => Registry<any>} */
    const registry = (event) => new Registry(() => this.emitSoon(event));
    /** @type {Registry<Overlay>} */
    this.overlays = registry("overlays");
    /** @type {Registry<Registries["edgeLabels"]>} */
    this.edgeLabels = registry("labels");
    /** @type {Registry<Registries["toolbar"]>} */
    this.toolbar = registry("toolbar");
    /** @type {Registry<Registries["exports"]>} */
    this.exports = registry("toolbar");
    /** @type {Registry<Registries["sidebar"]>} */
    this.sidebar = registry("sidebar");
    /** @type {Registry<Registries["findingActions"]>} */
    this.findingActions = registry("sidebar");
    /** @type {Registry<Registries["details"]>} */
    this.details = registry("details");
    /** @type {Registry<Registries["tensorRows"]>} */
    this.tensorRows = registry("details");
    /** @type {Registry<Registries["valueViews"]>} */
    this.valueViews = registry("valueViews");
    /** @type {Registry<Registries["histogramBands"]>} */
    this.histogramBands = registry("valueViews");
  }

  /**
   * @template {string} Text
   * @param {Text & AppEvents<Text>} events
   */
  on(events, listener) {
    for (const event of events.split(" ")) {
      this.#listeners.set(event, [...(this.#listeners.get(event) ?? []), listener]);
    }
  }

  /** @param {AppEvent} event */
  emit(event, detail = undefined) {
    for (const listener of this.#listeners.get(event) ?? []) this.attempt(() => listener(detail));
  }

  /**
   * Emits once, however often it is called in this turn.
   * @param {AppEvent} event
   */
  emitSoon(event) {
    if (this.#queued.has(event)) return;
    this.#queued.add(event);
    queueMicrotask(() => this.#queued.delete(event) && this.emit(event));
  }

  /** Runs an action, plain or async. If it fails, the error is shown, and spoils nothing else. */
  attempt(action) {
    const report = (error) => this.notices.show(error?.message ?? String(error), { tone: "error" });
    try {
      const result = action();
      return result instanceof Promise ? result.catch(report) : result;
    } catch (error) {
      report(error);
      return undefined;
    }
  }

  /** @param {State} state */
  setState(state) {
    this.state = state;
    const { run } = state;
    for (const [at, tensor] of this.model.tensors.entries()) {
      tensor.observed = run?.types[run.observed[at]];
    }
    this.values.forget();
    for (const error of state.errors) this.notices.show(error, { tone: "error" });
    this.emit("state");
  }

  /** Selects a node or module by id, a tensor by address, or an item or tensor itself. */
  select(target, { reveal = true, at = "" } = {}) {
    this.selection = target ? this.#resolve(target, at) : null;
    const item = this.selectedItem;
    if (item && reveal) this.graph.reveal(item);
    this.emit("selection");
  }

  /** The item that shows the selection: for a tensor, where it is made. */
  get selectedItem() {
    const { item, tensor } = this.selection ?? {};
    return item ?? (tensor && homeOf(tensor));
  }

  #resolve(target, at) {
    if (typeof target === "string") {
      const { model } = this;
      const find = (id) =>
        model.item(id) ?? model.tensorsById.get(id) ?? model.constantsByNode.get(id);
      const address = find(target) ? { id: target, at } : splitAddress(target);
      const found = find(address.id);
      return found ? { ...this.#resolve(found, address.at), id: target } : null;
    }
    if (!target.children) return { id: target.id + at, tensor: target, at };
    const tensor = isTerminal(target) ? this.model.tensorsById.get(target.id) : undefined;
    return { id: target.id + (tensor ? at : ""), item: target, tensor, at };
  }

  /**
   * Lights a path, or with null puts it out. `tensors` are addresses, and `nodes` are ids; the
   * node that makes each tensor is lit too. The view opens on `focus`, a node or a tensor, or on the end.
   * @param {{tensors?: string[], nodes?: string[], focus?: string, tone?: Tone, label?: string} | null} path
   */
  light(path) {
    if (!path) return this.setLit(null);
    const { model } = this;
    const tensors = new Set((path.tensors ?? []).map((id) => model.tensor(id)).filter(Boolean));
    const named = (path.nodes ?? []).map((id) => model.item(id)).filter(Boolean);
    const items = new Set([...[...tensors].flatMap((tensor) => tensor.writers), ...named]);
    // A constant is drawn inside the node that reads it.
    for (const tensor of tensors) {
      const isDrawn = tensor.readers.some((reader) => items.has(reader));
      if (tensor.isStored && !isDrawn && homeOf(tensor)) items.add(homeOf(tensor));
    }
    const start = path.focus && model.tensor(path.focus);
    const focus = model.item(path.focus) ?? (start ? homeOf(start) : null) ?? [...items].at(-1);
    if (focus) this.graph.revealPath([...items], focus);
    return this.setLit(
      focus ? { items, tensors, tone: path.tone ?? "accent", label: path.label ?? "" } : null,
    );
  }

  /** Lights all that the selection depends on ("upstream"), or that depends on it. */
  lightReach(direction) {
    if (!this.selection) return;
    this.setLit({
      ...reach(this.model, this.selection, direction),
      isReach: true,
      tone: "accent",
      label: `All ${direction} of ${this.selection.id}`,
    });
  }

  /** @param {Lit | null} lit */
  setLit(lit) {
    this.lit = lit;
    this.emit("lit");
  }

  /** Colors the graph by the overlay with this id; "op" is the plain coloring. */
  colorBy(id) {
    this.overlayId = id;
    this.attempt(() => this.overlays.entries.find((overlay) => overlay.id === id)?.onChoose?.());
    this.emitSoon("overlays");
  }

  /** The boxes around the selection, outermost first. */
  get trail() {
    return this.selectedItem ? ancestors(this.selectedItem) : [];
  }

  /** @param {BlobPart} content */
  download(filename, content, type = "application/octet-stream") {
    const href = URL.createObjectURL(new Blob([content], { type }));
    h("a", { href, download: filename }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
