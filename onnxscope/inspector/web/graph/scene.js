// Which boxes are open and which nodes are hidden, and so which edges each level has.

import { ancestors, contains } from "../model.js";

export class Scene {
  /** @type {Set<Item>} */
  open = new Set();
  hidesShapeArithmetic = true;
  foldsQuantizers = true;
  /** What is shown anyway, because it was selected or lit. */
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
    const hides = item.fold
      ? this.foldsQuantizers
      : this.hidesShapeArithmetic && item.isShapeArithmetic;
    return hides && !this.#pinned.has(item);
  }

  /**
   * The tensor that is drawn for this one: itself, or the one that enters its folded quantizers.
   * @param {Tensor} tensor
   */
  carried(tensor) {
    const passed = new Set(); // A broken graph may have a cycle.
    let source = tensor;
    while (source?.writers[0]?.fold && this.isHidden(source.writers[0]) && !passed.has(source)) {
      passed.add(source);
      source = source.writers[0].reads[0];
    }
    return source;
  }

  /**
   * A tensor's readers, with those behind its folded quantizers in their place.
   * @param {Tensor} tensor
   */
  readersOf(tensor) {
    const isFolded = (/** @type {Item} */ reader) => reader.fold && this.isHidden(reader);
    if (!tensor.readers.some(isFolded)) return tensor.readers;
    const readers = new Set(tensor.readers);
    for (const reader of readers)
      if (isFolded(reader)) for (const next of reader.writes[0].readers) readers.add(next);
    return [...readers].filter((reader) => !isFolded(reader));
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

  foldQuantizers(fold) {
    this.foldsQuantizers = fold;
    this.#pinned.clear();
    this.#forget();
  }

  /** Shows these items even if they are shape arithmetic or folded quantizers. */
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
          for (const other of others)
            if (item.fold ? other.fold : other.isShapeArithmetic) chain.add(other);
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
      for (const tensor of inner.reads.map((read) => this.carried(read)))
        if (tensor?.writers.some(isOutside)) boundary.reads.add(tensor);
      for (const tensor of inner.writes)
        if (tensor && this.readersOf(tensor).some(isOutside)) boundary.writes.add(tensor);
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
