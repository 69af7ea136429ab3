// The host in a notebook: Python answers over the widget's messages.

import { joinBuffers } from "./buffers.js";

const PATIENCE_MS = 2500;
const WAITING = "Waiting for Python to be free. If its kernel has gone, run this cell again.";
const GONE = "Python is no longer connected. Run this cell again to see values.";

export class NotebookHost {
  live = true;
  ownsWindow = false;
  // Replies reach every view of a widget, so each view has ids of its own.
  #prefix = Math.random().toString(36).slice(2);
  #sent = 0;
  #pending = new Map();
  #overdue = new Set();
  #listeners = [];
  #app;

  constructor({ widget, unpack, restart }) {
    this.restart = restart;
    this.widget = widget;
    this.unpack = unpack;
  }

  read(name) {
    return this.unpack(this.widget.get(`_${name}`)).json();
  }

  /** The id that Python has selected. */
  get selection() {
    return this.widget.get("selection");
  }

  /** @param {App} app */
  connect(app) {
    this.#app = app;
    const resize = () =>
      app.element.style.setProperty("--height", `${this.widget.get("height")}px`);
    let newest = 0;
    resize();
    this.#listen("change:height", resize);
    this.#listen("msg:custom", (message, buffers) => this.#receive(message, buffers));
    this.#listen("change:_state", async () => {
      if (!this.widget.get("_state")) return; // Python has put the widget away.
      const turn = ++newest;
      const state = await this.read("state");
      if (turn !== newest) return;
      if (state.drawing === app.state.drawing) app.setState(state);
      else await this.restart();
    });
    this.#listen("change:selection", () => {
      if (this.selection !== (app.selection?.id ?? null)) app.select(this.selection);
    });
    app.on("selection", () => {
      if (this.selection === (app.selection?.id ?? null)) return;
      this.widget.set("selection", app.selection?.id ?? null);
      try {
        this.widget.save_changes();
      } catch {
        // Without a kernel, the graph can still be explored.
      }
    });
  }

  disconnect() {
    for (const [event, listener] of this.#listeners) this.widget.off(event, listener);
    for (const { timer } of this.#pending.values()) clearTimeout(timer);
  }

  /** @param {string} feature */
  request(feature, method, args) {
    const id = `${this.#prefix}-${this.#sent++}`;
    return new Promise((resolve, reject) => {
      try {
        this.widget.send({ id, feature, method, args });
      } catch {
        reject(new Error(GONE));
        return;
      }
      const timer = setTimeout(() => {
        this.#overdue.add(id);
        this.#app.notices.show(WAITING, { key: "waiting", tone: "busy" });
      }, PATIENCE_MS);
      this.#pending.set(id, { resolve, reject, timer });
    });
  }

  #listen(event, listener) {
    this.widget.on(event, listener);
    this.#listeners.push([event, listener]);
  }

  #receive({ id, result, error }, buffers) {
    const waiting = this.#pending.get(id);
    if (!waiting) return;
    this.#pending.delete(id);
    clearTimeout(waiting.timer);
    this.#overdue.delete(id);
    if (!this.#overdue.size) this.#app.notices.hide("waiting");
    if (error === undefined) waiting.resolve(joinBuffers(result, (at) => buffers[at]));
    else waiting.reject(new Error(error));
  }
}
