// Folded quantizers: a Q and DQ pair is a mark on its edge, and a weight's is a row in its reader.

import { svg } from "../dom.js";
import { briefType } from "../format.js";
import { contains, typeOf } from "../model.js";

const SIZE = 4.5;
const INSET = 10;

/**
 * The dtype that a quantizer makes. Unless the file declares it, it is that of the zero point.
 * @param {Item} quantizer
 */
export function quantizedDtype({ reads, writes }) {
  return (typeOf(writes[0]) ?? reads[2]?.declared)?.dtype ?? "quantized";
}

/**
 * The quantizer that every drawn reader gets this tensor through, if there is one.
 * @param {Tensor} tensor
 * @param {Scene} scene
 */
export function soleQuantizer(tensor, scene) {
  const readers = tensor.readers.filter((reader) => reader.fold || !scene.isHidden(reader));
  const [first] = readers;
  return readers.length === 1 && first.fold === "pair" && scene.isHidden(first) ? first : undefined;
}

/**
 * Where a wire has a mark, and for which node. It is at the start if it is true of all branches.
 * @param {Scene} scene
 */
export function markOn(wire, scene) {
  const { from, to, tensors, xs } = wire;
  for (const tensor of tensors) {
    const sole = soleQuantizer(tensor, scene);
    if (sole && from.item && !from.inside && tensors.length === 1) {
      return { item: sole, x: xs[0], y: from.y + from.height + INSET };
    }
    if (sole || !to.item || to.inside) continue;
    const leadsThere = (/** @type {Item} */ reader) =>
      reader.fold === "pair" &&
      scene.isHidden(reader) &&
      scene.readersOf(reader.writes[0]).some((end) => contains(to.item, end));
    const item = tensor.readers.find(leadsThere);
    if (item) return { item, x: xs.at(-1), y: to.y - INSET - 3 };
  }
  return null;
}

/** @param {{item: Item, x: number, y: number}} mark */
export function drawMark({ item, x, y }) {
  const [, scale, zeroPoint] = item.reads.map((t) => t?.text ?? briefType(t?.declared));
  const lines = [
    `Quantized to ${quantizedDtype(item)} and back`,
    `scale ${scale}${zeroPoint ? `, zero point ${zeroPoint}` : ""}`,
    item.id,
  ];
  return svg(
    "g",
    { class: "quantizer-mark", "data-family": "quantize", "data-id": item.id },
    svg("title", {}, lines.join("\n")),
    svg("path", { d: `M${x} ${y - SIZE}l${SIZE} ${SIZE}l-${SIZE} ${SIZE}l-${SIZE}-${SIZE}z` }),
  );
}

/**
 * The folded nodes from this one on, which one mark or row stands for.
 * @param {Item} item
 */
export function foldedWith(item) {
  return [item, ...item.writes[0].readers.filter((reader) => reader.fold === item.fold)];
}
