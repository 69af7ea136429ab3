// All that something depends on, or that depends on it, into, around and out of subgraphs.

import { isTerminal } from "../model.js";

/**
 * The tensors that one is directly made from. graph/analysis/traversal.py has the rule.
 * @param {Tensor} tensor
 */
function sourcesOf(tensor) {
  return tensor.sources ?? tensor.writers.filter((item) => item.op).flatMap((item) => item.reads);
}

/** @param {Tensor} tensor */
function targetsOf(tensor) {
  const plain = tensor.readers.filter((item) => item.op && !item.children.length);
  return [...plain.flatMap((item) => item.writes), ...(tensor.targets ?? [])];
}

/**
 * @param {Model} model
 * @param {Partial<Selected>} start
 * @param {"upstream" | "downstream"} direction
 */
export function reach(model, { item, tensor }, direction) {
  const isUp = direction === "upstream";
  const items = new Set(item ? model.within(item) : []);
  const ends = (/** @type {Item} */ inner) =>
    isTerminal(inner) ? model.tensorsById.get(inner.id) : isUp ? inner.reads : inner.writes;
  const starts = tensor ? [tensor] : [...items].flatMap(ends);
  const tensors = new Set(starts.filter(Boolean));
  for (const found of tensors) {
    for (const next of isUp ? sourcesOf(found) : targetsOf(found)) if (next) tensors.add(next);
  }
  for (const found of tensors) {
    for (const other of isUp ? found.writers : found.readers) items.add(other);
    // A loop's next iteration is entered through an input that no drawn edge leads to.
    const entries = isUp ? [] : found.writers.filter((other) => other.kind === "input");
    for (const other of entries) items.add(other);
    const exits = isUp ? (found.sources ?? []).flatMap((source) => source.readers) : [];
    for (const other of exits) if (other.kind === "output" && other.writes.length) items.add(other);
  }
  return { items, tensors };
}
