// What the edges say, and the legend of the short names in it.

import { h, replace, svg } from "../dom.js";
import { briefType, count } from "../format.js";
import { typeOf } from "../model.js";
import { LABEL_INSET } from "./exits.js";
import { quantizedDtype, soleQuantizer } from "./marks.js";
import { FONTS, fittedType, textWidth } from "./text.js";

// A rank-6 shape of long names fits. Anything longer is a declaration that nobody could read.
const WIDEST_LABEL = 420;
const SPACE_AFTER = 4;

/**
 * A feature's label for an edge's tensors, or else their type.
 * @param {App} app
 * @param {Tensor[]} tensors
 * @returns {EdgeLabel}
 */
export function labelOf(app, tensors) {
  const label = typeLabel(app, mainTensor(tensors));
  if (tensors.length > 1) {
    // Not `+2`, which after a named dim reads as a sum.
    const text = label.text
      ? `${label.text} (1 of ${tensors.length})`
      : count(tensors.length, "tensor");
    return { ...label, text };
  }
  const quantizer = soleQuantizer(tensors[0], app.graph.scene);
  // After a QuantizeLinear that is drawn, the mark is only its way back.
  if (!quantizer || tensors[0].writers[0]?.fold === "pair") return label;
  return { ...label, text: `${label.text} via ${quantizedDtype(quantizer)}`.trim() };
}

/**
 * The one whose type stands for several on one edge: the last to be made, unless it is only a size.
 * @param {Tensor[]} tensors
 */
export function mainTensor(tensors) {
  const place = (/** @type {Tensor} */ { writers }) =>
    writers[0] && !writers[0].isShapeArithmetic ? writers[0].number : -1;
  return tensors.reduce((main, tensor) => (place(tensor) > place(main) ? tensor : main));
}

/**
 * @param {App} app
 * @param {Tensor} tensor
 * @returns {EdgeLabel}
 */
function typeLabel(app, tensor) {
  for (const entry of app.edgeLabels.entries) {
    const label = app.attempt(() => entry.label(tensor));
    if (label) return label;
  }
  return { text: briefType(typeOf(tensor)) };
}

/**
 * The room beside an edge for its label. It is rounded, so that similar layers share a layout.
 * @param {App} app
 * @param {Tensor[]} tensors
 */
export function labelRoom(app, tensors) {
  const text = tensors.length ? labelOf(app, tensors).text : "";
  const width = Math.min(WIDEST_LABEL, textWidth(text, FONTS.small));
  return text ? Math.ceil((LABEL_INSET + width + SPACE_AFTER) / 8) * 8 : 0;
}

/**
 * @param {App} app
 * @param {Drawing} drawing
 */
export function paintLabels(app, drawing) {
  for (const drawn of drawing.labels) {
    const { element, tensors, room } = drawn;
    const { text, tone = "", title = text, aliases = [] } = labelOf(app, tensors);
    const typed = (tensor) => `${tensor.id}  ${typeOf(tensor)?.text ?? ""}`;
    const tip = tensors.length > 1 ? tensors.map(typed) : [tensors[0].id, title];
    const look = JSON.stringify([text, tone, tip]);
    drawn.aliases = aliases;
    if (look === drawn.look) continue;
    drawn.look = look;
    element.dataset.tone = tone;
    const shown = fittedType(text, FONTS.small, Math.min(room, WIDEST_LABEL));
    replace(element, shown, svg("title", {}, tip.join("\n")));
  }
}

/**
 * The aliases in these labels, each with what it stands for.
 * @returns {Array<[string, string]>}
 */
export function aliasesIn(labels) {
  const aliases = new Map(labels.flatMap((label) => label.aliases ?? []));
  return [...aliases].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
}

/** Spells out the aliases of the labels that are in view. */
export class AliasLegend {
  #list = h("dl");
  #shown = "";
  element = h(
    "details.alias-legend",
    { open: true, hidden: true },
    h("summary", {}, "Long dims"),
    this.#list,
  );

  /** @param {Drawing} drawing */
  follow(drawing, { x, y, width, height }) {
    const isInView = ({ place }) =>
      place.x + place.width > x && place.x < x + width && place.y > y && place.y < y + height;
    const aliases = aliasesIn(drawing.labels.filter((l) => l.aliases?.length && isInView(l)));
    if (JSON.stringify(aliases) === this.#shown) return;
    this.#shown = JSON.stringify(aliases);
    this.element.hidden = !aliases.length;
    replace(
      this.#list,
      aliases.map(([alias, dim]) => [h("dt", {}, alias), h("dd", {}, dim)]),
    );
  }
}
