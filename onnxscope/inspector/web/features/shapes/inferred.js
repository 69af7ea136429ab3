// One reply from Python, indexed: each tensor's inferred type, and the origins of its dims.

import { shortDims } from "./aliases.js";

/** Stands for a missing rank, which has an origin as a symbol does. */
export const NO_RANK = "?";
const NAME = /[A-Za-z_]\w*(?![\w(])/g;
const DOUBT = { input: 0, data: 1, no_rule: 2 };

export class Inferred {
  /**
   * @param {Model} model
   * @param {InferredShapes} reply
   */
  constructor(model, reply) {
    this.model = model;
    this.reply = reply;
    this.places = new Map(model.tensors.map((tensor, place) => [tensor, place]));
    this.symbols = new Map(reply.symbols.map((symbol) => [symbol.name, symbol]));
    this.steps = new Map(reply.steps);
    this.short = shortDims(reply);
    const misdeclared = new Set(reply.misdeclared);
    for (const tensor of model.tensors) {
      tensor.inferred = this.typeOf(tensor);
      tensor.isMisdeclared = misdeclared.has(tensor.id);
    }
  }

  /** @param {Tensor} tensor */
  typeOf(tensor) {
    return this.reply.types[this.reply.inferred[this.places.get(tensor)]];
  }

  /** The symbols in some dims, the least certain first. */
  symbolsIn(dims) {
    const names = new Set(dims.flatMap((dim) => String(dim).match(NAME) ?? []));
    const found = [...names].map((name) => this.symbols.get(name)).filter(Boolean);
    return found.sort((a, b) => DOUBT[b.origin] - DOUBT[a.origin]);
  }

  /**
   * The ids of the tensors that brought a symbol to this one, from where it was born.
   * @param {Tensor} tensor
   */
  pathTo(tensor, name) {
    const pairs = this.steps.get(name) ?? [];
    const previous = new Map();
    for (let at = 0; at < pairs.length; at += 2) previous.set(pairs[at], pairs[at + 1]);
    const path = [];
    for (let at = this.places.get(tensor); at !== undefined; at = previous.get(at)) {
      path.push(this.model.tensors[at].id);
    }
    return path.reverse();
  }

  /** Every tensor whose shape has one of these symbols. */
  tensorsWith(names) {
    const hasOne = this.reply.types.map((type) =>
      this.symbolsIn(type.shape ?? []).some((symbol) => names.includes(symbol.name)),
    );
    return this.model.tensors.filter((_, place) => hasOne[this.reply.inferred[place]]);
  }
}

export function toneOf(symbol) {
  return symbol.origin === "input" ? "accent" : "warning";
}

export function originText(symbol) {
  const { name, origin, tensor, axis, node, reason } = symbol;
  if (origin === "input") return `${name} is axis ${axis} of ${tensor}`;
  return origin === "data"
    ? `${name} depends on the values at ${node}`
    : `${name} is unknown at ${node}: ${reason}`;
}
