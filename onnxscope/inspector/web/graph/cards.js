// What a closed item says, and how large that makes it.

import { compact, count, dimsText } from "../format.js";
import { isTerminal, titleOf, typeOf } from "../model.js";
import { FONTS, fitted, textWidth } from "./text.js";

export const HEADER = 26;
export const ROW = 16;
const WIDEST_TEXT = 190;
const MOST_ROWS = 5;

/**
 * @param {Item} item
 * @param {Scene} scene
 */
export function cardOf(item, scene) {
  const title = fitted(
    titleOf(item),
    FONTS.title,
    WIDEST_TEXT + 30,
    item.kind === "group" ? "start" : "end",
  );
  const titleWidth = textWidth(title, FONTS.title);
  if (isTerminal(item)) return { title, width: Math.max(64, titleWidth + 28), height: HEADER };
  const wanted = item.kind === "repeat" ? `×${item.children.length}` : item.op && item.label;
  const note = fitted(wanted ?? "", FONTS.small, 130);
  const headerWidth = titleWidth + (note ? textWidth(note, FONTS.small) + 8 : 0);
  if (item.children.length) {
    const caption = captionOf(item, scene.model);
    const width = Math.max(150, headerWidth + 54, textWidth(caption, FONTS.small) + 24);
    return { title, note, caption, headerWidth, width: roundUp(width), height: 52 };
  }
  const rows = operandRows(item, scene);
  const rowWidths = rows.map((row) => textWidth(row.role + row.text, FONTS.small) + 14);
  const width = roundUp(Math.max(64, headerWidth, ...rowWidths) + 20);
  return { title, note, rows, width, height: HEADER + (rows.length ? rows.length * ROW + 6 : 0) };
}

/**
 * @param {Item} item
 * @param {Model} model
 */
export function captionOf(item, model) {
  if (item.children.every(isTerminal)) return count(item.children.length, "tensor");
  item.caption ??= [count(item.opCount - (item.op ? 1 : 0), "node"), model.parameterCount(item)]
    .filter(Boolean)
    .map((part, at) => (at ? `${compact(part)} params` : part))
    .join(" · ");
  return item.caption;
}

// Similar layers then get the same widths, and so share a layout.
const roundUp = (width) => Math.ceil(width / 8) * 8;

/**
 * The operands that have no edge: constants, weights, and the results of hidden nodes.
 * @param {Item} item
 * @param {Scene} scene
 */
function operandRows(item, scene) {
  const rows = [];
  for (const [at, read] of item.reads.entries()) {
    const tensor = scene.carried(read);
    if (!tensor || tensor.writers.some((writer) => !scene.isHidden(writer))) continue;
    const role = fitted(item.op.inputs[at], FONTS.small, 80, "start");
    const folded = tensor !== read && tensor.isStored ? read.writers[0] : undefined;
    const dtype = folded
      ? (typeOf(folded.reads[0])?.dtype ?? folded.reads[2]?.declared?.dtype)
      : "";
    // A float constant that is quantized as the model runs is not itself of that dtype.
    const isFloat = folded && folded.reads[0] !== tensor;
    const parts = isFloat
      ? [operandText(tensor), dtype && `via ${dtype}`]
      : [dtype, operandText(tensor)];
    const text = parts.filter(Boolean).join(" ");
    rows.push({
      role,
      tensor,
      folded,
      text: fitted(text, FONTS.small, folded ? 160 : 130, "start"),
    });
  }
  if (rows.length <= MOST_ROWS) return rows;
  return [
    ...rows.slice(0, MOST_ROWS - 1),
    { role: `${rows.length - MOST_ROWS + 1} more`, text: "" },
  ];
}

/** @param {Tensor} tensor */
function operandText(tensor) {
  if (tensor.kind === "missing") return "missing";
  if (!tensor.isStored) return "computed";
  if (tensor.text === undefined) return dimsText(tensor.declared?.shape ?? []);
  // Exporters spell "to the end" as the largest int64.
  return `= ${tensor.text.replace(/922337203685477580[78]/g, "max")}`;
}
