// Rolls an overlay's data up over modules, and scales it to a color.

import { numberText } from "../format.js";
import { ancestors, homeOf } from "../model.js";

const TONES = ["muted", "good", "accent", "warning", "error"];
const LOG_DECADES = 6;

const rolledUp = new WeakMap();

/**
 * Each item's mark. A box has its nodes' worst tone, and the count of their badges.
 * @param {Overlay} overlay
 * @param {Model} model
 */
export function marksOf(overlay, model) {
  if (rolledUp.has(overlay)) return rolledUp.get(overlay);
  const marks = new Map();
  const combine = overlay.rollup === "sum" ? (a, b) => a + b : Math.max;
  for (const [id, entry] of Object.entries(overlay.nodes ?? {})) {
    // A Constant node or an input has no item by its id, but its tensor has a home.
    const tensor = model.constantsByNode.get(id) ?? model.tensorsById.get(id);
    const item = model.item(id) ?? (tensor && entry.tone && homeOf(tensor));
    if (!item) continue;
    // JSON spells NaN and infinity as text. Both are as bad as a value can be.
    const value =
      typeof entry.value === "string" || Number.isNaN(entry.value) ? Infinity : entry.value;
    for (const holder of [item, ...ancestors(item)]) {
      const mark = marks.get(holder) ?? { count: 0 };
      if (typeof value === "number")
        mark.value = mark.value === undefined ? value : combine(mark.value, value);
      if (TONES.indexOf(entry.tone) > TONES.indexOf(mark.tone)) mark.tone = entry.tone;
      if (entry.badge) Object.assign(mark, { count: mark.count + 1, badge: entry.badge });
      marks.set(holder, mark);
    }
  }
  rolledUp.set(overlay, marks);
  return marks;
}

/**
 * @param {Overlay} overlay
 * @param {Item} item
 */
export function badgeOf(overlay, mark, item) {
  if (mark.badge && !item.children.length) return mark.badge;
  if (mark.value !== undefined) return formatOf(overlay)(mark.value);
  return mark.count > 1 ? String(mark.count) : mark.badge;
}

/** @param {Overlay} overlay */
export function formatOf(overlay) {
  return overlay.format ?? ((value) => numberText(value, 2));
}

/**
 * A scale over the values in view: its `low` and `high` ends, and `heat` from 0 to 1.
 * @param {Overlay} overlay
 */
export function scaleOf(overlay, values) {
  const isLog = overlay.scale === "log";
  const finite = values.filter((value) => Number.isFinite(value) && (!isLog || value > 0));
  if (!finite.length && !overlay.domain) return { heat: (value) => (value === Infinity ? 1 : 0) };
  const top = Math.max(...finite);
  const least = isLog
    ? Math.max(Math.min(...finite), top / 10 ** LOG_DECADES)
    : Math.min(0, ...finite);
  const [low, high] = overlay.domain ?? [least, top];
  const place = isLog ? (value) => Math.log(Math.max(value, Number.MIN_VALUE)) : (value) => value;
  const heat = (value) => {
    if (low === high) return value >= high && value !== 0 ? 1 : 0;
    return Math.min(1, Math.max(0, (place(value) - place(low)) / (place(high) - place(low))));
  };
  return { low, high, heat };
}
