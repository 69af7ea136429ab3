// The host in an offline page: it answers from what was recorded.

import { indexText } from "../format.js";
import { channelFiguresOf, planesOf } from "../values/channels.js";
import { MORE_ROOM, tileFromPictures } from "../values/pictures.js";
import { histogramOf, tileOf } from "../values/stored.js";
import { joinBuffers, typedArray } from "./buffers.js";
import { followAddress } from "./location.js";

const LEFT_OUT = `Only the statistics of this value fit in this page. ${MORE_ROOM}`;

const kept = ({ stored, preview }) => ({ isLeftOut: !stored, previewAt: preview?.index });
const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

export class PageHost {
  live = false;
  ownsWindow = true;
  selection = null;
  #parts = new Map();

  constructor({ part, unpack }) {
    this.part = part;
    this.unpack = unpack;
  }

  read(name) {
    return this.unpack(this.part(name)).json();
  }

  /** @param {App} app */
  connect(app) {
    followAddress(app);
  }

  disconnect() {}

  /** @param {string} feature */
  async request(feature, method, args) {
    if (feature === "values" && method === "plotly") return this.#later("plotly", "arrayBuffer");
    if (feature === "values" && method !== "iterations") return this.#value(method, args);
    const { replies } = await this.#later("recording", "json");
    const sorted = Object.entries(args).sort(([a], [b]) => (a < b ? -1 : 1));
    const reply = replies[`${feature}.${method}${JSON.stringify(sorted)}`];
    if (!reply) throw new Error("That needs Python. Run `onnxscope MODEL`, or use a notebook.");
    if ("error" in reply) throw new Error(reply.error);
    return joinBuffers(reply.result, fromBase64);
  }

  /** All the elements of a value, with the dtype that they are stored in. */
  async whole(name) {
    const { summary, stored } = await this.#entry(name, "value");
    if (!stored) throw new Error(`This page does not have all of this value. ${MORE_ROOM}`);
    return { summary, dtype: stored.dtype, flat: await this.#array(stored) };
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
    const entry = await this.#entry(args, args.source);
    const { summary, stored, pictures } = entry;
    if (method === "summary") {
      const difference = await this.#entry(args, "difference").catch(() => undefined);
      return { ...summary, ...kept(entry), compared: difference && kept(difference) };
    }
    if (method === "histogram" && entry.histogram) return joinBuffers(entry.histogram, fromBase64);
    const leader = args.guide && (await this.#entry(args, args.guide));
    if (!stored || (leader && !leader.stored)) {
      if (method === "planes" || method === "channels") return this.#preview(entry, method, args);
      const usable = pictures?.filter(({ guide }) => !args.guide || guide === args.guide);
      if (!usable?.length) throw new Error(LEFT_OUT);
      return tileFromPictures(usable, args, (part) => this.#array(part));
    }
    const flat = await this.#array(stored);
    const leading = leader && (await this.#array(leader.stored));
    if (method === "tile") return tileOf(flat, summary, args, leading);
    if (method === "planes") return planesOf(flat, summary, args, leading);
    if (method === "channels") return channelFiguresOf(flat, summary, args);
    return histogramOf(flat, !stored.dtype.startsWith("float"), args, summary.fill);
  }

  /** Of an image or a grid of channels that did not fit, the page has one reduced slice. */
  async #preview({ preview }, method, { axes, axis, index }) {
    const sliceOf = (at) => indexText(at.map((one, a) => (preview.axes.includes(a) ? ":" : one)));
    if (
      !preview ||
      (method === "planes" ? String(axes) !== String(preview.axes) : axis !== preview.axes[0])
    )
      throw new Error(`This page does not have all of this value. ${MORE_ROOM}`);
    if (method === "planes" && sliceOf(index) !== sliceOf(preview.index))
      throw new Error(`Of this value, the page has only ${sliceOf(preview.index)}. ${MORE_ROOM}`);
    const read = async ([name, part]) => [name, await this.#array(part)];
    const arrays = await Promise.all(Object.entries(preview.stored).map(read));
    return { ...preview, ...Object.fromEntries(arrays) };
  }

  async #entry({ key, item }, source) {
    const values = (await this.#later("recording", "json")).values[source] ?? {};
    if (!Object.hasOwn(values, key)) throw new Error("This page has no value for it.");
    if (typeof values[key] === "string") throw new Error(values[key]);
    return values[key][item];
  }

  async #array(stored) {
    const { offset, bytes, dtype } = stored;
    const view = new Uint8Array(await this.#later("data", "arrayBuffer"), offset, bytes);
    stored.flat ??=
      dtype === "string" ? JSON.parse(new TextDecoder().decode(view)) : typedArray(dtype, view);
    return stored.flat;
  }
}
