// The host in an offline page: it answers from what was recorded.

import { histogramOf, tileOf } from "../values/stored.js";
import { joinBuffers, typedArray } from "./buffers.js";

const LEFT_OUT =
  "Only the statistics of this value fit in this page. Save it with a larger budget, or use a notebook.";

const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

export class PageHost {
  live = false;
  selection = null;
  #parts = new Map();

  constructor({ part, unpack }) {
    this.part = part;
    this.unpack = unpack;
  }

  read(name) {
    return this.unpack(this.part(name)).json();
  }

  connect() {}

  disconnect() {}

  /** @param {string} feature */
  async request(feature, method, args) {
    if (feature === "values" && method === "plotly") return this.#later("plotly", "arrayBuffer");
    if (feature === "values" && method !== "iterations") return this.#value(method, args);
    const { replies } = await this.#later("recording", "json");
    const sorted = Object.entries(args).sort(([a], [b]) => (a < b ? -1 : 1));
    const reply = replies[`${feature}.${method}${JSON.stringify(sorted)}`];
    if (!reply) throw new Error("That needs Python. Open this model in a notebook.");
    if ("error" in reply) throw new Error(reply.error);
    return joinBuffers(reply.result, fromBase64);
  }

  /** A large part, which the browser may still be reading when the graph is first drawn. */
  #later(name, form) {
    const load = async () => {
      if (document.readyState === "loading") {
        await new Promise((done) => document.addEventListener("DOMContentLoaded", done));
      }
      return this.unpack(this.part(name))[form]();
    };
    if (!this.#parts.has(name)) this.#parts.set(name, load());
    return this.#parts.get(name);
  }

  async #value(method, args) {
    const values = (await this.#later("recording", "json")).values[args.source] ?? {};
    if (!Object.hasOwn(values, args.key)) throw new Error("This page has no value for it.");
    if (typeof values[args.key] === "string") throw new Error(values[args.key]);
    const entry = values[args.key][args.item];
    if (method === "summary") return { ...entry.summary, isLeftOut: !entry.stored };
    if (!entry.stored) throw new Error(LEFT_OUT);
    const { offset, bytes, dtype } = entry.stored;
    const view = new Uint8Array(await this.#later("data", "arrayBuffer"), offset, bytes);
    entry.flat ??=
      dtype === "string" ? JSON.parse(new TextDecoder().decode(view)) : typedArray(dtype, view);
    if (method === "tile") return tileOf(entry.flat, entry.summary.shape, args);
    return histogramOf(entry.flat, !dtype.startsWith("float"), args);
  }
}
