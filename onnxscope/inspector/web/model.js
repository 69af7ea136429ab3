// The model's structure, indexed. An item is a node, an input, an output or a box around others.

export class Model {
  constructor(structure) {
    this.name = structure.name;
    this.about = structure.about;
    /** @type {Note[]} */
    this.notes = structure.notes;
    this.nodeCount = structure.nodeCount;
    /** @type {Tensor[]} */
    this.tensors = structure.tensors;
    /** @type {Item[]} */
    this.items = structure.items;
    this.root = this.items[0];
    /** @type {Map<string, Tensor>} */
    this.tensorsById = new Map();
    /** @type {Map<string, Item>} */
    this.itemsById = new Map();
    /** @type {Map<string, Tensor>} */
    this.constantsByNode = new Map();
    for (const tensor of structure.tensors) this.#indexTensor(tensor, structure);
    for (const [number, item] of structure.items.entries())
      this.#indexItem(item, number, structure);
    for (const item of this.items.toReversed()) {
      if (item.children.length && item.kind !== "op") {
        item.isShapeArithmetic = item.children.every((child) => child.isShapeArithmetic);
      }
      if (!item.parent) continue;
      item.parent.end = Math.max(item.parent.end, item.end);
      item.parent.opCount += item.opCount;
    }
  }

  /** @param {Tensor & {type?: number, from?: number[]}} tensor */
  #indexTensor(tensor, { types }) {
    tensor.declared = types[tensor.type];
    tensor.isStored = tensor.kind === "initializer" || tensor.kind === "constant";
    tensor.sources = tensor.from?.map((at) => this.tensors[at]);
    for (const source of tensor.sources ?? []) {
      source.targets ??= [];
      source.targets.push(tensor);
    }
    tensor.writers = [];
    tensor.readers = [];
    this.tensorsById.set(tensor.id, tensor);
    if (tensor.constantNode) this.constantsByNode.set(tensor.constantNode, tensor);
  }

  /** @param {any} item As it was sent, with numbers where an Item has objects. */
  #indexItem(item, number, { ops, lines }) {
    item.number = number;
    item.end = number + 1;
    item.parent = this.items[item.parent] ?? null;
    item.parent?.children.push(item);
    item.children = [];
    item.opCount = item.kind === "op" ? 1 : 0;
    item.op = ops[item.op];
    item.line = lines[item.line];
    item.reads = (item.reads ?? []).map((at) => this.tensors[at]);
    item.writes = (item.writes ?? []).map((at) => this.tensors[at]);
    for (const tensor of new Set(item.reads)) tensor?.readers.push(item);
    for (const tensor of item.writes) tensor?.writers.push(item);
    if (!isTerminal(item)) this.itemsById.set(item.id, item);
  }

  /** The node or module with this id. */
  item(id) {
    return this.itemsById.get(id);
  }

  /** The tensor with this id, or at this address. */
  tensor(address) {
    return this.tensorsById.get(address) ?? this.tensorsById.get(splitAddress(address).id);
  }

  /**
   * An item and all inside it.
   * @param {Item} item
   */
  within(item) {
    return this.items.slice(item.number, item.end);
  }

  /** @param {Item} item */
  parameterCount(item) {
    const holders = new Set(this.within(item).flatMap((inner) => [inner, ...inner.reads]));
    return [...holders].reduce((sum, holder) => sum + (holder?.parameters ?? 0), 0);
  }
}

/**
 * The best known type of a tensor. A declaration that inference contradicts is never given as fact.
 * @param {Tensor} tensor
 */
export function typeOf(tensor) {
  const { observed, inferred, declared, isMisdeclared } = tensor;
  return observed ?? (isMisdeclared || inferred?.shape ? inferred : declared);
}

/** `"h@4,0"` is the id `h` in the iterations `"@4,0"`. */
export function splitAddress(address) {
  const match = /^(.*)(@\d+(?:,\d+)*)$/s.exec(address);
  return match ? { id: match[1], at: match[2] } : { id: address, at: "" };
}

/** @param {Item} item */
export function isTerminal(item) {
  return item.kind === "input" || item.kind === "output";
}

export function contains(outer, inner) {
  return outer.number <= inner.number && inner.number < outer.end;
}

/**
 * The boxes around an item, outermost first.
 * @param {Item} item
 */
export function ancestors(item) {
  return item.parent ? [...ancestors(item.parent), item.parent] : [];
}

/**
 * The item that stands for a tensor: its node, its input, or a constant's first reader.
 * @param {Tensor} tensor
 */
export function homeOf(tensor) {
  return tensor.writers[0] ?? tensor.readers[0];
}

/**
 * How many Loop and Scan nodes an item is inside.
 * @param {Item} item
 */
export function loopDepth(item) {
  return ancestors(item).filter((outer) => ["Loop", "Scan"].includes(outer.op?.type)).length;
}

/**
 * A tensor's address, seen from a node in the iterations `at`, such as `"@4,0"`.
 * @param {Tensor} tensor
 */
export function addressOf(tensor, at) {
  const depth = at && !tensor.isStored && tensor.writers[0] ? loopDepth(tensor.writers[0]) : 0;
  return depth ? tensor.id + at.split(",").slice(0, depth).join(",") : tensor.id;
}

/** @param {Item} item */
export function titleOf(item) {
  return item.kind === "op" ? item.op.type : item.label;
}
