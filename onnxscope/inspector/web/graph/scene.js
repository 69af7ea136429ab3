// Which boxes are open and which nodes are hidden, and so which edges each level has.

import { ancestors, contains } from "../model.js";

export class Scene {
  /** @type {Set<Item>} */
  open = new Set();
  hidesShapeArithmetic = true;
  /** Shape arithmetic that is shown anyway, because it was selected or lit. */
  #pinned = new Set();
  #boundaries = new Map();
  /** Each open box's layout, until something in it changes. */
  layouts = new Map();

  /**
   * @param {Model} model
   * @param {(tensors: Tensor[]) => number} labelRoom The width to keep free beside their edge.
   */
  constructor(model, labelRoom) {
    this.labelRoom = labelRoom;
    this.model = model;
    this.open.add(model.root);
  }

  /** @param {Item} item */
  isHidden(item) {
    return this.hidesShapeArithmetic && item.isShapeArithmetic && !this.#pinned.has(item);
  }

  /** @param {Item} item */
  setOpen(item, isOpen) {
    if (!item.parent || !item.children.length || this.open.has(item) === isOpen) return;
    if (isOpen) this.open.add(item);
    else this.open.delete(item);
    for (const outer of ancestors(item)) this.layouts.delete(outer);
  }

  hideShapeArithmetic(hide) {
    this.hidesShapeArithmetic = hide;
    this.#pinned.clear();
    this.#forget();
  }

  /** Shows these items even if they are shape arithmetic. */
  pin(items) {
    const hidden = items.filter((item) => this.isHidden(item));
    for (const item of hidden)
      for (const shown of [...ancestors(item), item]) this.#pinned.add(shown);
    if (hidden.length) this.#forget();
  }

  /**
   * Opens all around an item. Hidden shape arithmetic comes with the rest of its calculation.
   * @param {Item} item
   */
  expose(item) {
    if (this.isHidden(item)) {
      for (const [out, next] of [
        ["reads", "writers"],
        ["writes", "readers"],
      ]) {
        const chain = new Set(this.model.within(item));
        for (const link of chain) {
          const others = link[out].flatMap((tensor) => tensor?.[next] ?? []);
          for (const other of others) if (other.isShapeArithmetic) chain.add(other);
        }
        this.pin([...chain]);
      }
    }
    for (const outer of ancestors(item)) this.setOpen(outer, true);
  }

  /** @param {Item} item */
  visibleChildren(item) {
    return item.children.filter((child) => !this.isHidden(child));
  }

  /**
   * The tensors that enter an item from outside it, and those that leave it.
   * @param {Item} item
   */
  boundary(item) {
    if (this.#boundaries.has(item)) return this.#boundaries.get(item);
    const isOutside = (other) => !contains(item, other) && !this.isHidden(other);
    const boundary = { reads: new Set(), writes: new Set() };
    for (const inner of this.model.within(item)) {
      if (this.isHidden(inner)) continue;
      for (const tensor of inner.reads)
        if (tensor?.writers.some(isOutside)) boundary.reads.add(tensor);
      for (const tensor of inner.writes)
        if (tensor?.readers.some(isOutside)) boundary.writes.add(tensor);
    }
    this.#boundaries.set(item, boundary);
    return boundary;
  }

  /**
   * A box's contents as a small graph. A vertex is an `item`, or a `port` on the box's border
   * for a tensor that enters or leaves. A link carries all the tensors between two vertices.
   */
  level(box) {
    const own = this.boundary(box);
    const vertices = [];
    const writers = new Map();
    const links = new Map();
    const add = (vertex) => vertices[vertices.push({ ...vertex, number: vertices.length }) - 1];
    /** @param {Tensor} tensor */
    const connect = (tensor, to) => {
      if (!writers.has(tensor) && own.reads.has(tensor))
        writers.set(tensor, [add({ port: "in", tensor })]);
      for (const from of writers.get(tensor) ?? []) {
        const key = `${from.number} ${to.number}`;
        if (!links.has(key)) links.set(key, { from, to, tensors: [] });
        links.get(key).tensors.push(tensor);
      }
    };
    const units = this.visibleChildren(box).map((item) => add({ item }));
    for (const unit of units) {
      for (const tensor of this.boundary(unit.item).writes) {
        writers.set(tensor, [...(writers.get(tensor) ?? []), unit]);
      }
    }
    for (const tensor of own.writes)
      if (writers.has(tensor)) connect(tensor, add({ port: "out", tensor }));
    for (const unit of units)
      for (const tensor of this.boundary(unit.item).reads) connect(tensor, unit);
    return { vertices, links: [...links.values()] };
  }

  #forget() {
    this.#boundaries.clear();
    this.layouts.clear();
  }
}
