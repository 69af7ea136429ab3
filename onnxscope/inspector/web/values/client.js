// Asks the host for values. A value is named by `key` (its address), `source` and `item`.

import { loopDepth } from "../model.js";

export class Values {
  #cache = new Map();

  /** @param {App} app */
  constructor(app) {
    this.app = app;
  }

  /** The run has changed, so what was fetched may be out of date. */
  forget() {
    this.#cache.clear();
  }

  /**
   * Its dtype, shape and statistics.
   * @returns {Promise<Summary>}
   */
  summary({ key, source = "value", item = 0 }) {
    return this.#cached("summary", { key, source, item });
  }

  /**
   * The addresses of a tensor in each iteration of the loops around it; none outside a loop.
   * @param {Tensor} tensor
   */
  async addresses(tensor) {
    if (tensor.isStored || !tensor.writers[0] || !loopDepth(tensor.writers[0])) return [];
    if (!tensor.observed) return [];
    const iterations = await this.#cached("iterations", { id: tensor.id });
    return iterations.map((at) => `${tensor.id}@${at.join(",")}`);
  }

  /** An address with a value: inside a loop, a bare id stands for its last iteration. */
  async locate(address) {
    const tensor = this.app.model.tensorsById.get(address);
    return (tensor && (await this.addresses(tensor)).at(-1)) ?? address;
  }

  /**
   * A window (top, bottom, left, right) of a slice, reduced to at most `most` rows and columns.
   * With `guide`, each cell has the element at which that source is largest.
   */
  tile({ key, source = "value", item = 0, rows, columns, index, window, most, guide = undefined }) {
    return this.app.host.request("values", "tile", {
      key,
      source,
      item,
      rows,
      columns,
      index,
      window,
      most,
      guide,
    });
  }

  /**
   * Every channel of a slice, at most `side` high and wide. `axes` are the channels', the rows'
   * and the columns'. `guide` is as for a tile.
   */
  planes({ key, source, item, axes, index, side, isPhoto, guide = undefined }) {
    return this.app.host.request("values", "planes", {
      key,
      source,
      item,
      axes,
      index,
      side,
      isPhoto,
      guide,
    });
  }

  /** @returns {Promise<ChannelFigures>} */
  channels({ key, source, item, axis }) {
    return this.#cached("channels", { key, source, item, axis });
  }

  /** @returns {Promise<Tokens>} */
  tokens(key, source) {
    return this.#cached("tokens", { key, source }, "meanings");
  }

  histogram({ key, source = "value", item = 0, low, high }) {
    return this.#cached("histogram", { key, source, item, low, high });
  }

  /** @param {any} feature */
  #cached(method, args, feature = "values") {
    const name = method + JSON.stringify(args);
    if (!this.#cache.has(name)) {
      const reply = this.app.host.request(feature, method, args);
      reply.catch(() => this.#cache.delete(name));
      this.#cache.set(name, reply);
    }
    return this.#cache.get(name);
  }
}
