// Shows the selection, the run, the lit path, overlays and edge labels on a drawing.

import { svg } from "../dom.js";
import { ancestors, contains, isTerminal } from "../model.js";
import { foldedWith } from "./marks.js";
import { badgeOf, marksOf, scaleOf } from "./overlays.js";
import { FONTS, fitted, textWidth } from "./text.js";

/** These items, and every box around them. */
function withAncestors(items) {
  const all = new Set(items);
  for (const item of all) if (item.parent) all.add(item.parent);
  return all;
}

/**
 * @param {App} app
 * @param {Drawing} drawing
 */
export function paintSelection(app, drawing) {
  const { item, tensor } = app.selection ?? {};
  const holders = new Set(app.selectedItem ? ancestors(app.selectedItem) : []);
  for (const ring of drawing.element.querySelectorAll(".ring")) ring.remove();
  for (const [drawn, { element, isOpen, width, height }] of drawing.items) {
    const isSelected = drawn === item || (!isOpen && holders.has(drawn));
    element.classList.toggle("is-selected", isSelected);
    if (!isSelected) continue;
    // A ring, since the outline's color already tells of a path or a finding.
    const size = { width: width + 6, height: height + 6, rx: isTerminal(drawn) ? 16 : 9 };
    element.append(svg("rect", { class: "ring", x: -3, y: -3, ...size }));
  }
  const own = item ? drawing.scene.boundary(item) : { reads: new Set(), writes: new Set([tensor]) };
  for (const { element, tensors, to } of drawing.wires) {
    const leadsHere = Boolean(item && to && contains(to, item));
    const isEnd = tensors.some((t) => own.writes.has(t) || (leadsHere && own.reads.has(t)));
    element.classList.toggle("is-selected", isEnd && !app.lit?.items.has(item)); // The path says more.
  }
  for (const operand of drawing.operands) {
    operand.element.classList.toggle("is-selected", operand.tensor === tensor);
  }
  for (const fold of drawing.folds.filter((drawn) => drawn.item.fold === "pair")) {
    fold.element.classList.toggle("is-selected", foldedWith(fold.item).includes(app.selectedItem));
  }
}

/**
 * @param {App} app
 * @param {Drawing} drawing
 */
export function paintLit(app, drawing) {
  const { lit } = app;
  const items = withAncestors(lit?.items ?? []);
  drawing.element.classList.toggle("has-lit", Boolean(lit));
  drawing.element.classList.toggle("has-reach", Boolean(lit?.isReach));
  app.graph.element.style.setProperty("--lit", `var(--${lit?.tone ?? "accent"})`);
  for (const [item, { element }] of drawing.items)
    element.classList.toggle("is-lit", items.has(item));
  for (const { element, tensors, to } of drawing.wires) {
    const carries = tensors.some((tensor) => lit?.tensors.has(tensor));
    const leadsOn = to ? items.has(to) : tensors.some((t) => t.readers.some((r) => items.has(r)));
    element.classList.toggle("is-lit", carries && leadsOn);
  }
  for (const { element, tensor } of drawing.operands) {
    element.classList.toggle("is-lit", Boolean(lit?.tensors.has(tensor)));
  }
}

/**
 * @param {App} app
 * @param {Drawing} drawing
 */
export function paintRun(app, drawing) {
  const { model } = app;
  const { run } = app.state;
  const skipped = new Set(run?.notRun);
  /** @param {Tensor} tensor */
  const hasNoValue = (tensor) => Boolean(run) && !tensor.isStored && !tensor.observed;
  /** @param {Item} item */
  const isIdle = (item) => {
    if (isTerminal(item)) return hasNoValue(model.tensorsById.get(item.id));
    if (item.op || !item.opCount) return skipped.has(item.id);
    return model
      .within(item)
      .every((inner) => !inner.op || inner.isShapeArithmetic || skipped.has(inner.id));
  };
  for (const [item, { element }] of drawing.items) {
    element.classList.toggle("did-not-run", skipped.size > 0 && isIdle(item));
  }
  for (const { element, tensors } of [...drawing.wires, ...drawing.labels]) {
    element.classList.toggle("did-not-run", tensors.every(hasNoValue));
  }
}

/**
 * Returns the scale of the overlay that colors the graph, for its legend.
 * @param {App} app
 * @param {Drawing} drawing
 */
export function paintOverlays(app, drawing) {
  const chosen = app.overlays.entries.find((overlay) => overlay.id === app.overlayId);
  const shown = [
    ...app.overlays.entries.filter((overlay) => !overlay.label),
    ...(chosen ? [chosen] : []),
  ];
  const colors = chosen ? marksOf(chosen, app.model) : new Map();
  const closed = [...drawing.items].filter(([, { isOpen }]) => !isOpen);
  const scale =
    chosen &&
    scaleOf(
      chosen,
      closed.map(([item]) => colors.get(item)?.value),
    );
  drawing.element.classList.toggle("has-overlay", Boolean(chosen));
  for (const [item, { element, width, isOpen }] of drawing.items) {
    const value = colors.get(item)?.value;
    if (chosen) element.style.setProperty("--heat", value === undefined ? 0 : scale.heat(value));
    element.querySelector(":scope > .badges")?.remove();
    const marks = shown.map((overlay) => [overlay, marksOf(overlay, app.model).get(item)]);
    // An open box leaves tones and counts to the nodes inside it, and keeps its total.
    const own = marks.filter(
      ([o, mark]) => mark && (!isOpen || mark.value !== undefined || o.nodes[item.id]),
    );
    element.dataset.tone =
      own.find(([o, mark]) => mark.tone && (!isOpen || o.nodes[item.id]))?.[1].tone ?? "";
    let right = width + (isOpen ? -10 : 8);
    const badges = own.map(([overlay, mark]) => {
      const text = fitted(badgeOf(overlay, mark, item) ?? "", FONTS.small, 120, "start");
      if (!text) return null;
      const length = Math.max(16, textWidth(text, FONTS.small) + 11);
      right -= length + 3;
      return svg(
        "g",
        { class: "mark", "data-tone": mark.tone, transform: `translate(${right} -10)` },
        svg("rect", { width: length, height: 16, rx: 8 }),
        svg("text", { x: length / 2, y: 11.7 }, text),
      );
    });
    if (badges.some(Boolean)) element.append(svg("g", { class: "badges" }, badges));
  }
  for (const { element, item } of drawing.folds) {
    const marks = shown.flatMap((o) => foldedWith(item).map((i) => marksOf(o, app.model).get(i)));
    element.dataset.tone = marks.find((mark) => mark?.tone)?.tone ?? "";
    const values = foldedWith(item).map((inner) => colors.get(inner)?.value);
    const heats = values.filter((value) => value !== undefined).map((value) => scale.heat(value));
    element.style.setProperty("--heat", Math.max(0, ...heats));
  }
  return chosen && { overlay: chosen, ...scale };
}
